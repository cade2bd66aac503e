"""A Pyomo model's variables: the user's own, and what they changed in the formulation's."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyomo.environ as pyo
from pyomo.core.base.block import SubclassOf

from toc_opt.errors import UnsuitableError
from toc_opt.models.blocks import spans
from toc_opt.models.extension import UserRows
from toc_opt.models.program import Program
from toc_opt.models.views.changes import UserVariables, index_of
from toc_opt.models.views.pyomo_own_parts import OwnParts
from toc_opt.support.arrays import FloatArray, Sparse, csr


class PointColumns(NamedTuple):
    """The position in a point of each of the model's variables, by its id."""

    column_of: dict[int, int]
    width: int

    def matrix(self, members: Sequence[Any]) -> Sparse:
        """Return the coefficients of the linear `terms` of some rows or objectives."""
        lengths = [len(member.terms.linear_vars) for member in members]
        columns = [self.column_of[id(x)] for member in members for x in member.terms.linear_vars]
        slopes = [slope for member in members for slope in member.terms.linear_coefs]
        rows = np.repeat(np.arange(len(members)), lengths)
        return csr(np.array(slopes, dtype=float), rows, columns, (len(members), self.width))

    def picking(self, variables: Sequence[Any]) -> Sparse:
        """Return the matrix that picks some variables from a point."""
        columns = [self.column_of[id(x)] for x in variables]
        return csr(1.0, np.arange(len(variables)), columns, (len(variables), self.width))


def user_components(model: Any, own: Sequence[Any]) -> list[Any]:
    """Return the user's variables. One in a deactivated block may still be used outside it."""
    own_ids = {id(x.parent_component()) for x in own}
    every = model.component_objects(pyo.Var, descend_into=SubclassOf(pyo.Block))
    return [block for block in every if id(block) not in own_ids and not block.is_reference()]


def check_fixed_values(variables: Sequence[Any]) -> None:
    """Refuse a variable that ``fix()`` has held at its present value, where it had none."""
    for variable in variables:
        if variable.fixed and variable.value is None:
            raise UnsuitableError(
                f"the variable {variable.name!r} is fixed, but has no value; give one, as in fix(0)"
            )


def user_variables(block: Any) -> UserVariables:
    """Return one of the user's variables, with its domain as bounds and integrality."""
    members = list(block.values())
    for x in members:
        if not (x.fixed or x.is_continuous() or x.is_integer()):
            raise UnsuitableError(
                f"the domain of the variable {x.name!r} is no range of reals or of integers; "
                "choose among its values with binary variables"
            )
    lower, upper = _bounds(members)
    return UserVariables(
        name=block.name,
        index=index_of_members(block.name, members),
        names=tuple(x.name for x in members),
        lower=lower,
        upper=upper,
        integer=np.array([x.is_integer() and not x.fixed for x in members]),
    )


def added_bounds(own: OwnParts, program: Program, columns: PointColumns) -> Iterator[UserRows]:
    """Yield as rows the bounds and fixed values that the user gave the formulation's variables."""
    lower, upper = _bounds(own.variables)
    low = np.where(lower == 0, -np.inf, lower)
    high = np.where(upper < program.upper, upper, np.inf)
    bounded = np.isfinite(low) | np.isfinite(high)
    for block, span in spans(program.columns):
        members = np.flatnonzero(bounded[span])
        if len(members):
            variables = [own.variables[span.start + at] for at in members]
            yield UserRows(
                f"{block.name}_bounds",
                {axis: labels[members] for axis, labels in block.index.items()},
                names=tuple(x.name for x in variables),
                matrix=columns.picking(variables),
                low=low[span][members],
                high=high[span][members],
            )


def integer_twins(twinned: Sequence[Any], columns: PointColumns) -> tuple[UserVariables, UserRows]:
    """Return an integer for each of some variables, in the last columns, and the equations."""
    count = len(twinned)
    names = tuple(map(twin_name, twinned))
    index = index_of("integer", [(x.name,) for x in twinned])
    lower, upper = _bounds(twinned)
    twins = UserVariables(
        name="integer",
        index=index,
        names=names,
        lower=lower,
        upper=upper,
        integer=np.ones(count, dtype=bool),
    )
    members = np.arange(count)
    last = csr(1.0, members, columns.width - count + members, (count, columns.width))
    matrix = columns.picking(twinned) - last
    zeros = np.zeros(count)
    return twins, UserRows("is_integer", index, names=names, matrix=matrix, low=zeros, high=zeros)


def twin_name(variable: Any) -> str:
    return f"integer({variable.name})"


def index_of_members(name: str, members: Sequence[Any]) -> dict[str, Any]:
    """Return the axes of some members of a component."""
    keys = [member.index() for member in members]
    if keys == [None]:
        return {}
    return index_of(name, [key if isinstance(key, tuple) else (key,) for key in keys])


def _bounds(variables: Sequence[Any]) -> tuple[FloatArray, FloatArray]:
    """Return the lower and upper bounds, which for a fixed variable are its value."""
    sides = [(x.value, x.value) if x.fixed else x.bounds for x in variables]
    lower = [-np.inf if low is None else low for low, _ in sides]
    upper = [np.inf if high is None else high for _, high in sides]
    return np.array(lower, dtype=float), np.array(upper, dtype=float)
