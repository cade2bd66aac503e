"""What a reader finds in a model, and the one way from that to an `Extension`.

A reader only transcribes its library's objects. What they mean, and which are refused, is here.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.errors import UnsuitableError
from toc_opt.models.blocks import Columns, spans
from toc_opt.models.extension import ConvexPart, Extension, Objective, UserRows
from toc_opt.models.views.additions import SAME_COEFFICIENT, ModelSource, unreadable
from toc_opt.support.arrays import BoolArray, FloatArray, csr
from toc_opt.tables.table import Labels

_ROUNDING = 1e-9
"""How far a constant row may miss its side, or an integer's bound a whole number, by rounding.

It covers a long sum of fixed values, and is below every solver's tolerance.
"""


@dataclass(frozen=True, eq=False, kw_only=True)
class UserVariables:
    """One of the user's variables, with its members' names, bounds and integrality."""

    name: str
    index: dict[str, Labels]
    names: tuple[str, ...]
    lower: FloatArray
    upper: FloatArray
    integer: BoolArray


@dataclass(frozen=True, eq=False, kw_only=True)
class Changes:
    """A model as a reader found it. Its rows and objective are over a point of an `Extension`.

    Attributes
    ----------
    missing : sequence of str
        The formulation's own blocks of rows that are gone, in whole or in part.
    objective : Objective, optional
        None if the model has none, and so only asks for a policy that meets its rows.
    """

    source: ModelSource
    missing: Sequence[str]
    variables: Sequence[UserVariables]
    rows: Sequence[UserRows]
    objective: Objective | None
    convex: ConvexPart | None


def index_of(name: str, keys: Sequence[tuple[Any, ...]]) -> dict[str, Labels]:
    """Return the axes of a component's keys, or one axis of positions if they make no table."""
    texts = [tuple(map(str, key)) for key in keys]
    makes_table = len(set(map(len, texts))) == 1 and len(set(texts)) == len(texts)
    if not makes_table:
        texts = [(str(at),) for at in range(len(keys))]
    index = {}
    for axis, cells in enumerate(zip(*texts, strict=True), start=1):
        code_of = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
        codes = np.array([code_of[cell] for cell in cells], dtype=np.int32)
        index[f"{name}.{axis}"] = Labels(codes, tuple(code_of))
    return index


def unused_name(name: str, taken: set[str]) -> str:
    """Return a name, with a number after it if it is taken, and add it to those."""
    chosen = name
    number = 1
    while chosen in taken:
        number += 1
        chosen = f"{name}_{number}"
    taken.add(chosen)
    return chosen


def budget_of(changes: Changes) -> float:
    """Return a model's budget, which is 1 without that row. No other row of its own may go."""
    for name in changes.missing:
        if name != "budget":
            raise unreadable(f"the model without {name!r}", "its own parts must stay")
    return 1.0 if changes.missing else changes.source.budget


def extension_of(changes: Changes) -> Extension:
    """Return the changes to a model in a form that every solver can take."""
    program = changes.source.formulation.program
    own_width = len(program.objective)
    variables = [_with_whole_bounds(block) for block in changes.variables]
    width = own_width + sum(len(block.names) for block in variables)

    # The names of blocks are those of an exported file, where the formulation's own are taken.
    taken = {block.name for block in program.columns}
    columns = [_columns(block, unused_name(block.name, taken)) for block in variables]
    rows = [*changes.rows, *_crossed_bounds(variables, columns, own_width, width)]
    rows = [block for block in map(_binding_members, rows) if block.names]
    taken = {block.name for block in program.rows}
    return Extension(
        formulation=changes.source.name,
        columns=tuple(columns),
        variable_names=tuple(name for block in variables for name in block.names),
        rows=tuple(replace(block, name=unused_name(block.name, taken)) for block in rows),
        objective=_own_objective(changes, width),
        convex=changes.convex,
    )


def is_reward(slopes: FloatArray, reward: FloatArray) -> bool:
    """Return whether slopes over a point are those of the formulation's own objective."""
    on_own, on_users = np.split(slopes, [len(reward)])
    return not on_users.any() and np.allclose(on_own, reward, rtol=SAME_COEFFICIENT, atol=0)


def _own_objective(changes: Changes, width: int) -> Objective | None:
    """Return the user's objective, or None if it is still to maximise the reward."""
    objective = changes.objective
    if objective is None:
        return Objective("feasibility", sign=1.0, slopes=np.zeros(width))
    if not (np.isfinite(objective.slopes).all() and np.isfinite(objective.constant)):
        raise _not_finite(f"the objective {objective.name!r}")
    has_convex_term = changes.convex is not None and changes.convex.in_objective
    if has_convex_term or objective.constant or objective.sign < 0:
        return objective
    reward = changes.source.formulation.program.objective
    return None if is_reward(objective.slopes, reward) else objective


def _not_finite(what: str) -> UnsuitableError:
    return UnsuitableError(f"{what} has a number in it that is NaN or infinite")


def _with_whole_bounds(block: UserVariables) -> UserVariables:
    """Return a variable with the bounds of its integer members rounded inwards."""
    unusable = ~((block.lower < np.inf) & (block.upper > -np.inf))
    if unusable.any():
        raise _not_finite(f"the bound of {block.names[unusable.argmax()]!r}")
    lower = np.where(block.integer, np.ceil(block.lower - _ROUNDING) + 0.0, block.lower)
    upper = np.where(block.integer, np.floor(block.upper + _ROUNDING), block.upper)
    return replace(block, lower=lower, upper=upper)


def _columns(block: UserVariables, name: str) -> Columns:
    upper = np.maximum(block.lower, block.upper)  # `_crossed_bounds` has any that this lifts
    return Columns(
        name, block.index, lower=block.lower, upper=upper, integer=block.integer, each=np.inf
    )


def _crossed_bounds(
    variables: Sequence[UserVariables], columns: Sequence[Columns], own_width: int, width: int
) -> Iterator[UserRows]:
    """Yield as rows the upper bounds that lie below the lower, so that a conflict can name them."""
    for block, (_, span) in zip(variables, spans(columns), strict=True):
        crossed = block.lower > block.upper
        if crossed.any():
            members = np.arange(len(crossed))
            yield UserRows(
                f"{block.name}_bounds",
                block.index,
                names=block.names,
                matrix=csr(1.0, members, own_width + span.start + members, (len(members), width)),
                low=np.full(len(members), -np.inf),
                high=np.where(crossed, block.upper, np.inf),
            )


def _is_ordinary(block: UserRows) -> bool:
    """Return whether each member has finite terms and a finite side. Sparse algebra costs more."""
    has_terms = np.diff(block.matrix.indptr) > 0
    has_side = np.isfinite(block.low) | np.isfinite(block.high)
    can_be_met = (block.low < np.inf) & (block.high > -np.inf)
    return bool((has_terms & has_side & can_be_met).all() and np.isfinite(block.matrix.data).all())


def _binding_members(block: UserRows) -> UserRows:
    """Return a constraint without the members whose sides are both infinite.

    One that no finite value meets, as ``x <= -inf``, becomes ``0 <= -1``.
    """
    if _is_ordinary(block):
        return block
    finite_terms = np.isfinite(abs(block.matrix).sum(axis=1))
    unusable = ~finite_terms | np.isnan(block.low) | np.isnan(block.high)
    if unusable.any():
        raise _not_finite(f"the constraint {block.names[unusable.argmax()]!r}")

    impossible = (block.low == np.inf) | (block.high == -np.inf)
    matrix = sparse.csr_array(sparse.diags_array(1.0 - impossible) @ block.matrix)
    matrix.eliminate_zeros()
    low = np.where(impossible, -np.inf, block.low)
    high = np.where(impossible, -1.0, block.high)

    constant = np.diff(matrix.indptr) == 0
    low[constant & (np.abs(low) <= _ROUNDING)] = 0.0
    high[constant & (np.abs(high) <= _ROUNDING)] = 0.0

    binding = np.isfinite(low) | np.isfinite(high)
    return UserRows(
        block.name,
        {axis: labels[binding] for axis, labels in block.index.items()},
        names=tuple(compress(block.names, binding)),
        matrix=matrix[np.flatnonzero(binding)],
        low=low[binding],
        high=high[binding],
    )
