"""Moves and rewards that depend on who was asked, as a *layer* of actions for each kind of query.

A table with a `human` column gives each query a block of actions, and one without it gives a single
block that holds for all. Queries whose blocks are equal share a layer. A table's *choice* is a
place among its blocks: ``query * actions + action``, or just the action.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.dynamics import check_size
from toc_opt.core.queries import NOBODY, SOLE_HUMAN
from toc_opt.core.streams import Stream
from toc_opt.errors import InputError, unknown
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, Sparse
from toc_opt.tables.table import Labels, Table

_WORDS_FOR_BLANK = frozenset({"nobody", "none", "null", "nan", "na", "<na>", "n/a", "#n/a", "-"})
"""What people and their tools write in an empty cell. A human may still have such a name."""


def asked(table: Table, humans: tuple[str, ...]) -> IntArray:
    """Return the query that each row names in the column `human`; refuse an unknown human."""
    cells = table.labels["human"]
    query_of_name = Labels(np.arange(len(cells.names)), cells.names).positions(("", *humans))
    means_blank = np.array([name.casefold() in _WORDS_FOR_BLANK for name in cells.names], bool)
    query: IntArray = np.where(means_blank & (query_of_name < 0), NOBODY, query_of_name)[
        cells.codes
    ]
    if query.min(initial=0) < 0:
        row = int(query.argmin())
        error = unknown("human", cells.at(row), humans)
        hint = "; to name a human, list them as humans.NAME" if humans == (SOLE_HUMAN,) else ""
        raise InputError(
            f"{table.name}: in the row {table.describe(row)}: {error} (a blank is nobody){hint}"
        )
    return query


def with_known_humans(table: Table, humans: tuple[str, ...]) -> Table:
    """Return the table with any column `human` in one spelling, as `asked` reads it."""
    if "human" not in table:
        return table
    column = Labels(asked(table, humans), ("", *humans))
    return replace(table, labels={**table.labels, "human": column})


def describe_human(name: str) -> str:
    """Return a cell of the column `human`, for a message."""
    return f"human {name!r}" if name else "human blank (nobody asked)"


def choice_columns(
    choice: IntArray, actions: tuple[str, ...], humans: Sequence[str]
) -> dict[str, Labels]:
    """Return the labels of some choices. With no `humans` to tell apart, they are just actions."""
    if not humans:
        return {"action": Labels(choice, actions)}
    query, action = np.divmod(choice, len(actions))
    return {"human": Labels(query, ("", *humans)), "action": Labels(action, actions)}


def forbidden_choices(forbidden: BoolArray, actions: int, choices: int) -> BoolArray:
    """Return which of a table's choices need no rows, for each row of `Options.forbidden`.

    A table with no column `human` needs every action that is allowed after some query.
    """
    by_query = forbidden.reshape(len(forbidden), -1, actions)
    if choices == actions:
        return np.asarray(by_query.all(axis=1))
    shape = (len(forbidden), choices // actions, actions)
    return np.broadcast_to(by_query, shape).reshape(len(forbidden), choices)


def in_layers(core: Core, query_layer: IntArray) -> Core:
    """Return the core with its choices and limits spread from plain actions over the layers."""
    actions = len(core.actions)
    layer, action = np.divmod(np.arange((query_layer.max() + 1) * actions), actions)
    signal_layer = query_layer[core.queries.of_signal]
    everywhere = slice(None)
    in_each_layer = partial(Stream.taken, state=everywhere, pair=everywhere, action=action)
    return replace(
        core,
        open_action=core.open_action.take(action, axis=2) & (layer == signal_layer[:, None]),
        signal_layer=signal_layer,
        constraints=tuple(limit.mapped(in_each_layer) for limit in core.constraints),
    )


class Layers(NamedTuple):
    """The fields of a `Problem` that have a layer of actions for each kind of query."""

    query_layer: IntArray | None
    transition: Sparse
    ending: Sparse
    reward: FloatArray

    @classmethod
    def of(cls, transition: Sparse, ending: Sparse, reward: FloatArray, actions: int) -> "Layers":
        """Return the fewest layers. The moves, and the rewards, have one block or one per query."""
        pairs = len(reward)
        if transition.shape[0] == reward.size == pairs * actions:
            return cls(None, transition, ending, reward)
        rows = np.arange(transition.shape[0]).reshape(pairs, -1, actions)
        amounts = reward.reshape(pairs, -1, actions)
        moves_differ = rows.shape[1] > 1
        rows, amounts = np.broadcast_arrays(rows, amounts)

        def are_alike(one: int, other: int) -> bool:
            if not np.array_equal(amounts[:, one], amounts[:, other]):
                return False
            return not moves_differ or all(
                (matrix[rows[:, one].ravel()] != matrix[rows[:, other].ravel()]).nnz == 0
                for matrix in (transition, ending)
            )

        first_alike = [
            next((earlier for earlier in range(query) if are_alike(earlier, query)), query)
            for query in range(rows.shape[1])
        ]
        distinct, query_layer = np.unique(first_alike, return_inverse=True)
        kept = rows[:, distinct].ravel()
        check_size("transitions for each human", np.diff(transition.indptr)[kept].sum())
        return cls(
            query_layer=query_layer if len(distinct) > 1 else None,
            transition=transition[kept],
            ending=ending[kept],
            reward=np.ascontiguousarray(amounts[:, distinct]).reshape(pairs, -1),
        )

    def moves_differ(self) -> bool:
        """Return whether the layers differ in their moves."""
        first = self._in_first_layer()
        return any((moves[first] != moves).nnz for moves in (self.transition, self.ending))

    def rewards_differ(self) -> bool:
        """Return whether the layers differ in their rewards."""
        return not np.array_equal(self.reward.ravel()[self._in_first_layer()], self.reward.ravel())

    def _in_first_layer(self) -> IntArray:
        """Return the cell of the first layer that has the pair and the action of each cell."""
        assert self.query_layer is not None
        cells = np.arange(self.reward.size).reshape(
            len(self.reward), self.query_layer.max() + 1, -1
        )
        return np.broadcast_to(cells[:, :1], cells.shape).ravel()
