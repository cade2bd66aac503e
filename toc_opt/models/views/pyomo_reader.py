"""Transcribing what a user changed in a Pyomo model, and loading a point into one."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyomo.environ as pyo
from pyomo.core.expr.visitor import identify_variables
from pyomo.repn import generate_standard_repn

from toc_opt.errors import InputError, UnsuitableError
from toc_opt.models.extension import ConvexPart, Objective, UserRows
from toc_opt.models.views.additions import ModelSource, unreadable
from toc_opt.models.views.changes import Changes
from toc_opt.models.views.pyomo_own_parts import OwnParts
from toc_opt.models.views.pyomo_variables import (
    PointColumns,
    added_bounds,
    check_fixed_values,
    index_of_members,
    integer_twins,
    twin_name,
    user_components,
    user_variables,
)
from toc_opt.support.arrays import FloatArray

_READABLE_COMPONENTS = (
    pyo.Block,
    pyo.BooleanVar,
    pyo.BuildAction,
    pyo.BuildCheck,
    pyo.Constraint,
    pyo.Expression,
    pyo.Objective,
    pyo.Param,
    pyo.RangeSet,
    pyo.Set,
    pyo.SetOf,
    pyo.Suffix,
    pyo.Var,
)

_DISJUNCTION_HINT = "first apply TransformationFactory('gdp.bigm') or 'gdp.hull' to the model"
_HINTS = {
    "SOSConstraint": "state it with binary variables, as a Piecewise does with pw_repn='INC'",
    "Disjunct": _DISJUNCTION_HINT,
    "Disjunction": _DISJUNCTION_HINT,
    "LogicalConstraint": "first apply TransformationFactory('core.logical_to_linear') to the model",
}


class _Member(NamedTuple):
    """A constraint's member or an objective, with Pyomo's split of its expression."""

    data: Any
    terms: Any
    low: float = -np.inf
    high: float = np.inf


def source_of(model: Any) -> ModelSource:
    """Return what a model was made from."""
    source: ModelSource | None = getattr(model, "_source", None)
    if source is None:
        raise InputError("this Pyomo model was not made by to_pyomo from a problem")
    return source


def changes_to(model: Any) -> Changes:
    """Return the user's variables, active constraints and objective."""
    source = source_of(model)
    program = source.formulation.program
    _check_components(model)
    own = OwnParts(model, program)
    missing = own.missing_rows()
    candidates = user_components(model, own.variables)
    check_fixed_values([*own.variables, *(x for block in candidates for x in block.values())])

    constraints = _user_constraints(model, own)
    goal = _active_objective(model)
    keeps_reward = goal is not None and own.is_reward(goal.expr)
    changed_goal = None if goal is None or keeps_reward else _split(goal, "objective")
    members = [member for block in constraints.values() for member in block]
    components = _in_use(candidates, [*members, *filter(None, [changed_goal])], own.variables)

    # A variable of the formulation that was made an integer is held equal to a new one that is.
    point = [*own.variables, *(x for block in components for x in block.values())]
    twinned = own.made_integer()
    columns = PointColumns({id(x): at for at, x in enumerate(point)}, len(point) + len(twinned))
    variables = [user_variables(block) for block in components]
    rows = [*added_bounds(own, program, columns), *_linear_rows(constraints, columns)]
    if twinned:
        twins, ties = integer_twins(twinned, columns)
        variables.append(twins)
        rows.append(ties)

    objective = None
    if changed_goal is not None:
        slopes = columns.matrix([changed_goal]).toarray()[0]
        objective = Objective(goal.name, _sign(goal), slopes, float(changed_goal.terms.constant))
    elif keeps_reward:
        slopes = np.pad(program.objective, (0, columns.width - len(own.variables)))
        objective = Objective(goal.name, _sign(goal), slopes)
    return Changes(
        source=source,
        missing=missing,
        variables=variables,
        rows=rows,
        objective=objective,
        convex=_convex_part(changed_goal, constraints, columns),
    )


def load(model: Any, x: FloatArray, variables: Mapping[str, float]) -> None:
    """Give values to the formulation's variables and, by name, to the user's."""
    own = OwnParts(model, source_of(model).formulation.program).variables
    values = list(zip(own, x.tolist(), strict=True))
    for block in user_components(model, own):
        values += [(z, variables[z.name]) for z in block.values() if z.name in variables]
    for variable, value in values:
        if not variable.fixed:
            variable.set_value(value, skip_validation=True)  # it may be a rounding error outside


def user_values(model: Any) -> dict[str, float | None]:
    """Return the present values of the user's variables by name."""
    own = OwnParts(model, source_of(model).formulation.program)
    values = {
        z.name: z.value for block in user_components(model, own.variables) for z in block.values()
    }
    return values | {twin_name(x): x.value for x in own.made_integer()}


def _check_components(model: Any) -> None:
    """Refuse an active component that is neither data nor algebra."""
    for component in model.component_objects(active=True):
        if component.ctype in _READABLE_COMPONENTS:
            continue
        members = component.values() if component.is_indexed() else [component]
        if any(member.active for member in members):
            kind = component.ctype.__name__
            hint = _HINTS.get(kind, "state it with variables and constraints")
            raise UnsuitableError(f"the {kind} {component.name!r} cannot be solved; {hint}")


def _user_constraints(model: Any, own: OwnParts) -> dict[Any, list[_Member]]:
    """Return the active members of each of the user's constraints."""
    constraints: dict[Any, list[_Member]] = {}
    for row in model.component_data_objects(pyo.Constraint, active=True):
        if id(row) not in own.row_ids:
            constraints.setdefault(row.parent_component(), []).append(_split(row, "constraint"))
    return constraints


def _active_objective(model: Any) -> Any:
    objectives = list(model.component_data_objects(pyo.Objective, active=True))
    if len(objectives) > 1:
        names = " and ".join(repr(objective.name) for objective in objectives)
        raise UnsuitableError(
            f"the model has several objectives, {names}; keep one, as with "
            f"model.{objectives[0].name}.deactivate()"
        )
    return objectives[0] if objectives else None


def _sign(objective: Any) -> float:
    return 1.0 if objective.sense == pyo.maximize else -1.0


def _split(data: Any, kind: str) -> _Member:
    """Return a constraint or objective with its parameters and fixed variables at their values."""
    try:
        if kind == "objective":
            return _Member(data, generate_standard_repn(data.expr, quadratic=False))
        lower, body, upper = data.to_bounded_expression()
        terms = generate_standard_repn(body, quadratic=False)
        low = -np.inf if lower is None else float(pyo.value(lower))
        high = np.inf if upper is None else float(pyo.value(upper))
        return _Member(data, terms, low - terms.constant, high - terms.constant)
    except (ArithmeticError, TypeError, ValueError) as error:
        why = " ".join(str(error).split()).rstrip(".")
        raise UnsuitableError(f"the {kind} {data.name!r} cannot be evaluated: {why}") from None


def _in_use(candidates: Sequence[Any], members: Sequence[_Member], own: Sequence[Any]) -> list[Any]:
    """Return the user's variables of which some member is fixed, or in a row or the objective."""
    known = {id(x) for x in own} | {id(x) for block in candidates for x in block.values()}
    used = set()
    for member in members:
        variables = list(member.terms.linear_vars)
        if member.terms.nonlinear_expr is not None:
            variables += identify_variables(member.terms.nonlinear_expr, include_fixed=False)
        for variable in variables:
            if id(variable) not in known:
                why = f"its variable {variable.name!r} is not part of this model"
                raise unreadable(repr(member.data.name), why)
            used.add(id(variable))
    return [block for block in candidates if any(x.fixed or id(x) in used for x in block.values())]


def _linear_rows(
    constraints: Mapping[Any, list[_Member]], columns: PointColumns
) -> Iterator[UserRows]:
    for block, members in constraints.items():
        linear = [member for member in members if member.terms.is_linear()]
        if linear:
            yield UserRows(
                block.name,
                index_of_members(block.name, [member.data for member in linear]),
                names=tuple(member.data.name for member in linear),
                matrix=columns.matrix(linear),
                low=np.array([member.low for member in linear], dtype=float),
                high=np.array([member.high for member in linear], dtype=float),
            )


def _convex_part(
    goal: _Member | None, constraints: Mapping[Any, list[_Member]], columns: PointColumns
) -> ConvexPart | None:
    """Return the nonlinear terms, if there are any. Only then is CVXPY imported."""
    blocks = {
        block.name: [member for member in members if not member.terms.is_linear()]
        for block, members in constraints.items()
    }
    goal_is_linear = goal is None or goal.terms.is_linear()
    if goal_is_linear and not any(blocks.values()):
        return None
    from toc_opt.models.views.convex import CvxpyPart
    from toc_opt.models.views.pyomo_convex import Translator

    translator = Translator(columns.column_of, columns.width)
    term = None
    if goal is not None and not goal_is_linear:
        term = translator.objective(goal.data.name, _sign(goal.data), goal.terms.nonlinear_expr)
    rows = []
    for members in blocks.values():
        for side, levels in ((1.0, [m.high for m in members]), (-1.0, [m.low for m in members])):
            sided = np.flatnonzero(side * np.array(levels) != np.inf)
            chosen = [members[at] for at in sided]
            if chosen:
                names = [member.data.name for member in chosen]
                curved = [side * member.terms.nonlinear_expr for member in chosen]
                high = side * np.array(levels)[sided]
                rows.append(translator.rows(names, curved, side * columns.matrix(chosen), high))
    return CvxpyPart.of(translator.point, term, rows)
