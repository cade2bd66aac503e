"""A program as a Pyomo model, indexed by the user's labels."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.expr import LinearExpression, MonomialTermExpression
from pyomo.repn import generate_standard_repn

from toc_opt.errors import InputError, UnsuitableError
from toc_opt.models.occupation import Formulation
from toc_opt.models.program import Block, Program, spans
from toc_opt.models.views.additions import Addition, ModelSource, unreadable
from toc_opt.support.arrays import FloatArray


def to_pyomo(formulation: Formulation) -> Any:
    """Return the formulation as a ``ConcreteModel`` that maximises ``objective``.

    Variables and constraints are indexed by labels: ``model.asks["low"]``, ``model.flow["low"]``,
    ``model.budget``. Add linear constraints and pass it to `toc_opt.solve`, or solve it yourself
    and pass it to `toc_opt.solution_from`.

    Parameters
    ----------
    formulation : Formulation
        From `toc_opt.formulate`.
    """
    origin = ModelSource.of(formulation)
    model = pyomo_model(formulation.program, origin.problem.name if origin else "")
    model._origin = origin
    return model


def _keys(block: Block) -> list[Any]:
    return [key[0] if len(key) == 1 else key or None for key in block.members()]


def variables_of(model: Any, program: Program) -> list[Any]:
    """Return the model's variables in the program's order."""
    return [model.component(block.name)[key] for block in program.columns for key in _keys(block)]


def rows_of(model: Any, program: Program) -> list[Any]:
    """Return the model's constraints in the program's order."""
    return [model.component(block.name)[key] for block in program.rows for key in _keys(block)]


def pyomo_model(program: Program, name: str = "toc_opt") -> Any:
    """Return any program without cones as a Pyomo model."""
    if program.cones:
        raise UnsuitableError("Pyomo has no semidefinite constraints; use CVXPY or SDPA's format")
    model = pyo.ConcreteModel(name="".join(c if c.isascii() and c.isalnum() else "_" for c in name))
    for block in program.columns:
        domain = pyo.NonNegativeIntegers if block.integer else pyo.NonNegativeReals
        model.add_component(block.name, pyo.Var(_keys(block), domain=domain))
    x = variables_of(model, program)
    for column in np.flatnonzero(np.isfinite(program.upper)):
        x[column].setub(float(program.upper[column]))

    def linear(columns: Any, values: Any) -> Any:
        terms = zip(values.tolist(), columns.tolist(), strict=True)
        return LinearExpression([MonomialTermExpression((value, x[at])) for value, at in terms])

    matrix, terms = program.matrix, program.products
    quadratic = np.searchsorted(terms.row, np.arange(len(program.limit) + 1))

    def row(at: int) -> Any:
        entries, products = slice(*matrix.indptr[at : at + 2]), range(*quadratic[at : at + 2])
        body = linear(matrix.indices[entries], matrix.data[entries])
        if products:
            body += sum(
                float(terms.coefficient[t]) * x[terms.left[t]] * x[terms.right[t]] for t in products
            )
        elif entries.start == entries.stop:
            body = linear(np.zeros(1, dtype=int), np.zeros(1))
        limit = float(program.limit[at])
        return body == limit if program.equal[at] else body <= limit

    model.objective = pyo.Objective(
        expr=linear(np.arange(len(x)), program.objective), sense=pyo.maximize
    )
    for block, span in spans(program.rows):
        rows = [row(at) for at in range(span.start, span.stop)]
        keys = _keys(block)
        constraint = (
            pyo.Constraint(keys, rule=dict(zip(keys, rows, strict=True)))
            if block.index
            else pyo.Constraint(expr=rows[0])
        )
        model.add_component(block.name, constraint)
    return model


def point_of(model: Any, program: Program) -> FloatArray:
    """Return the values of a solved model's variables."""
    values = [variable.value for variable in variables_of(model, program)]
    if all(value is None for value in values):
        raise InputError("the model holds no solution; solve it first")
    return np.array([value or 0.0 for value in values], dtype=float)


_HARMLESS = (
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


def _own(model: Any, blocks: Any) -> list[Any]:
    """Return the members of some of the program's blocks, none of which may be gone."""
    members = []
    for block in blocks:
        component = model.component(block.name)
        for key in _keys(block):
            if component is None or key not in component:
                raise unreadable(f"the model without {block.name!r}", "its own parts must stay")
            members.append(component[key])
    return members


def _bounds(variables: list[Any], program: Program) -> Iterator[Addition]:
    """Yield the bounds and fixed values that the user gave to variables."""
    for at, (x, upper, integer) in enumerate(
        zip(variables, program.upper.tolist(), program.integer.tolist(), strict=True)
    ):
        if x.is_integer() != integer or x.lb is None or x.lb < 0:
            raise unreadable(f"the variable {x.name!r}", "its domain was changed")
        high = np.inf if x.ub is None else x.ub
        if high > upper:
            raise unreadable(f"the variable {x.name!r}", "its upper bound was lifted")
        low, high = (x.value, x.value) if x.fixed else (x.lb, high)
        if low > 0 or high < upper:
            yield Addition(
                x.name, np.array([at]), np.ones(1), low or None, high if high < upper else None
            )


def _check_unchanged(model: Any, variables: list[Any], rows: list[Any], program: Program) -> None:
    """Compare the objective and the model's own rows with the program's, at a random point."""
    point = np.random.default_rng(0).uniform(1, 2, len(variables))
    for x, value in zip(variables, point.tolist(), strict=True):
        x.set_value(value, skip_validation=True)

    def differs(expression: Any, expected: Any, size: Any) -> bool:
        value = pyo.value(expression, exception=False)
        return value is None or not abs(value - expected) <= 1e-12 * size

    objectives = list(model.component_data_objects(pyo.Objective, active=True))
    if len(objectives) != 1 or differs(
        -int(objectives[0].sense) * objectives[0].expr,
        program.objective @ point,
        np.abs(program.objective) @ point,
    ):
        raise unreadable("the objective", "it is no longer the problem's reward")
    activity, limits = program.activity(point), program.limit
    sizes = abs(program.matrix) @ point + 4 * np.bincount(
        program.products.row, np.abs(program.products.coefficient), len(rows)
    )
    for at, row in enumerate(rows):
        sides = (limits[at] if program.equal[at] else None, limits[at])
        if (
            not row.active
            or (row.lb, row.ub) != sides
            or differs(row.body, activity[at], sizes[at])
        ):
            raise unreadable(f"the constraint {row.name!r}", "the model's own rows must not change")


def additions_to(model: Any) -> tuple[ModelSource, list[Addition]]:
    """Return what a model was made from, and the constraints that were added to it."""
    if (origin := getattr(model, "_origin", None)) is None:
        raise InputError("this Pyomo model was not made by to_pyomo")
    model, program = model.clone(), origin.formulation.program
    for component in model.component_objects(active=True):
        if component.ctype not in _HARMLESS:
            raise unreadable(f"{component.name!r}", "it is not a linear constraint")
    variables, rows = _own(model, program.columns), _own(model, program.rows)
    additions = list(_bounds(variables, program))
    for x in variables:
        x.unfix()
    _check_unchanged(model, variables, rows, program)
    position, known = {id(x): at for at, x in enumerate(variables)}, set(map(id, rows))
    for row in model.component_data_objects(pyo.Constraint, active=True):
        if id(row) in known or (row.lb is None and row.ub is None):
            continue
        terms = generate_standard_repn(row.body, quadratic=False)
        if not terms.is_linear():
            raise unreadable(f"the constraint {row.name!r}", "it is not linear")
        for x in (x for x in terms.linear_vars if id(x) not in position):
            raise unreadable(f"the constraint {row.name!r}", f"it has a new variable, {x.name!r}")
        columns = np.array([position[id(x)] for x in terms.linear_vars], dtype=int)
        low, high = (None if side is None else side - terms.constant for side in (row.lb, row.ub))
        additions.append(
            Addition(row.name, columns, np.array(terms.linear_coefs, float), low, high)
        )
    return origin, additions
