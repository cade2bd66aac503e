"""Finding the linear rows that a user added to a Pyomo model, and refusing any other change."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.repn import generate_standard_repn

from toc_opt.errors import InputError, UnsuitableError
from toc_opt.models.program import Block, Program
from toc_opt.models.views.additions import SAME_COEFFICIENT, Addition, ModelSource, unreadable
from toc_opt.models.views.pyomo_model import keys_of
from toc_opt.support.arrays import FloatArray

_READABLE_COMPONENTS = (
    pyo.Block,
    pyo.Constraint,
    pyo.Expression,
    pyo.Objective,
    pyo.Param,
    pyo.RangeSet,
    pyo.Set,
    pyo.Suffix,
    pyo.Var,
)

_PROBE_LOW = 1
_PROBE_HIGH = 2
"""Rows are compared at a random point in this range, where every term counts about equally."""


def additions_to(model: Any) -> tuple[ModelSource, list[Addition]]:
    """Return what a model was made from, and the bounds and constraints that were added to it."""
    source = getattr(model, "_source", None)
    if source is None:
        raise InputError("this Pyomo model was not made by to_pyomo")
    program = source.formulation.program
    model = model.clone()  # the checks below overwrite the values of its variables
    for component in model.component_objects(active=True):
        if component.ctype not in _READABLE_COMPONENTS:
            raise unreadable(repr(component.name), "it is not a linear constraint")
    _check_values(model)
    variables = _members(model, program.columns)
    own_rows = _members(model, program.rows)
    bounds = list(_added_bounds(variables, program))

    # Two different polynomials almost surely differ at a random point.
    probe = np.random.default_rng(0).uniform(_PROBE_LOW, _PROBE_HIGH, len(variables))
    for variable, value in zip(variables, probe.tolist(), strict=True):
        variable.unfix()
        variable.set_value(value, skip_validation=True)
    _check_objective(model, program, probe)
    _check_own_rows(own_rows, program, probe)
    return source, [*bounds, *_added_rows(model, variables, own_rows)]


def _check_values(model: Any) -> None:
    """Refuse a variable that ``fix()`` has held at its present value, where it had none."""
    for variable in model.component_data_objects(pyo.Var, active=True):
        if variable.fixed and variable.value is None:
            raise UnsuitableError(
                f"the variable {variable.name!r} is fixed, but has no value; give one, as in "
                "fix(0). toc_opt.solve puts no values into a model"
            )


def _members(model: Any, blocks: Sequence[Block]) -> list[Any]:
    """Return the model's members of some of the program's blocks, none of which may be gone."""
    members = []
    for block in blocks:
        component = model.component(block.name)
        for key in keys_of(block):
            if component is None or key not in component:
                raise unreadable(f"the model without {block.name!r}", "its own parts must stay")
            members.append(component[key])
    return members


def _added_bounds(variables: list[Any], program: Program) -> Iterator[Addition]:
    """Yield the bounds and fixed values that the user gave to variables."""
    as_made = zip(variables, program.upper.tolist(), program.integer.tolist(), strict=True)
    for column, (variable, upper, integer) in enumerate(as_made):
        low = variable.lb
        high = np.inf if variable.ub is None else variable.ub
        may_be_negative = low is None or low < 0
        if may_be_negative or variable.is_integer() != integer:
            raise unreadable(f"the variable {variable.name!r}", "its domain was changed")
        if high > upper:
            raise unreadable(f"the variable {variable.name!r}", "its upper bound was lifted")
        if variable.fixed:
            low = variable.value
            high = variable.value
        if low > 0 or high < upper:
            yield Addition(
                variable.name,
                columns=np.array([column]),
                coefficients=np.ones(1),
                low=None if low == 0 else low,
                high=high if high < upper else None,
            )


def _has_value(expression: Any, expected: Any, size: Any) -> bool:
    """Return whether an expression is as expected, but for rounding in terms of that total size."""
    value = pyo.value(expression, exception=False)
    return value is not None and bool(abs(value - expected) <= SAME_COEFFICIENT * size)


def _check_objective(model: Any, program: Program, probe: FloatArray) -> None:
    objectives = list(model.component_data_objects(pyo.Objective, active=True))
    if len(objectives) == 1:
        sign = 1 if objectives[0].sense == pyo.maximize else -1
        size = np.abs(program.objective) @ probe
        if _has_value(sign * objectives[0].expr, program.objective @ probe, size):
            return
    raise unreadable("the objective", "it is no longer the problem's reward")


def _check_own_rows(rows: list[Any], program: Program, probe: FloatArray) -> None:
    activity = program.activity(probe)
    products = program.products
    product_sizes = np.bincount(products.row, np.abs(products.coefficient), minlength=len(rows))
    sizes = abs(program.matrix) @ probe + _PROBE_HIGH**2 * product_sizes
    for at, row in enumerate(rows):
        high = program.limit[at]
        low = high if program.equal[at] else None
        same_sides = row.active and (row.lb, row.ub) == (low, high)
        if not (same_sides and _has_value(row.body, activity[at], sizes[at])):
            raise unreadable(f"the constraint {row.name!r}", "the model's own rows must not change")


def _added_rows(model: Any, variables: list[Any], own_rows: list[Any]) -> Iterator[Addition]:
    """Yield the active constraints that are not the program's."""
    column_of = {id(variable): column for column, variable in enumerate(variables)}
    own = {id(row) for row in own_rows}
    for row in model.component_data_objects(pyo.Constraint, active=True):
        if id(row) in own:
            continue
        if row.lb is None and row.ub is None:
            continue
        what = f"the constraint {row.name!r}"
        terms = generate_standard_repn(row.body, quadratic=False)
        if not terms.is_linear():
            raise unreadable(what, "it is not linear")
        for variable in terms.linear_vars:
            if id(variable) not in column_of:
                raise unreadable(what, f"it has a new variable, {variable.name!r}")
        yield Addition(
            row.name,
            columns=np.array([column_of[id(x)] for x in terms.linear_vars], dtype=int),
            coefficients=np.array(terms.linear_coefs, dtype=float),
            low=None if row.lb is None else row.lb - terms.constant,
            high=None if row.ub is None else row.ub - terms.constant,
        )
