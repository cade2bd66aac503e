"""Finding the pairs and actions that a table's rows speak of."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from toc_opt.core.dynamics import check_size
from toc_opt.core.queries import Queries
from toc_opt.errors import InputError
from toc_opt.problems.layers import asked, describe_human
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, ranges
from toc_opt.tables.factors import NO_FACTORS, Factors
from toc_opt.tables.table import Labels, Table

TOLERANCE = 1e-5
"""How far a distribution may be from summing to one, and still be rescaled."""

_ROUNDING_ALLOWANCE = 1 + 1e-9
"""A sum that is typed as exactly `TOLERANCE` from one may come out just over it in binary."""

_MOST_CELLS_PER_PAIR = 20
"""Up to this, pairs are looked up in an array by state and hidden value, and not by searching."""


def rescaling(totals: FloatArray) -> tuple[BoolArray, FloatArray]:
    """Return which totals are too far from one, and the factors that make the others one."""
    wrong = np.abs(totals - 1) > TOLERANCE * _ROUNDING_ALLOWANCE
    return wrong, 1 / np.where(wrong, 1.0, totals)


def repeated(keys: IntArray) -> BoolArray:
    """Return which keys have occurred before."""
    again = np.zeros(len(keys), dtype=bool)
    is_increasing = (keys[1:] > keys[:-1]).all()
    if not is_increasing:
        order = np.argsort(keys, kind="stable")
        again[order[1:]] = keys[order[1:]] == keys[order[:-1]]
    return again


def sorted_distinct(keys: Any) -> Any:
    """Return what `np.unique` does, whose hash table is several times slower than a sort."""
    keys = np.sort(keys)
    is_first = np.ones(len(keys), dtype=bool)
    is_first[1:] = keys[1:] != keys[:-1]
    return keys[is_first]


@dataclass(frozen=True, eq=False)
class PairIndex:
    """The labels of a problem's pairs and actions.

    `column` is the heading under which tables give the hidden value: "hidden" or "advice".
    """

    states: tuple[str, ...]
    hidden: tuple[str, ...]
    actions: tuple[str, ...]
    pair_state: IntArray
    pair_hidden: IntArray
    column: str
    queries: Queries
    factors: Factors = NO_FACTORS
    hidden_factors: Factors = NO_FACTORS

    @classmethod
    def of(cls, problem: Problem) -> "PairIndex":
        return cls(
            states=problem.states,
            hidden=problem.hidden,
            actions=problem.actions,
            pair_state=problem.pair_state,
            pair_hidden=problem.pair_hidden,
            column=problem.hidden_column,
            queries=problem.queries,
            factors=problem.factors,
            hidden_factors=problem.hidden_factors,
        )

    @cached_property
    def state_columns(self) -> dict[str, Labels]:
        return self.factors.columns(self.states)

    @cached_property
    def state_set(self) -> Collection[str]:
        """The states, for looking up what a user names."""
        return frozenset(self.states)

    @cached_property
    def _first_pair(self) -> IntArray:
        """Where each state's pairs begin, and at the end their number."""
        return np.searchsorted(self.pair_state, np.arange(len(self.states) + 1))

    def pair(self, state: IntArray, hidden: IntArray) -> IntArray:
        """Return the pair of each state and hidden value, or -1 where there is none."""
        width = len(self.hidden)
        pairs = len(self.pair_state)
        if len(self.states) * width <= _MOST_CELLS_PER_PAIR * pairs:
            lookup = np.full((len(self.states), width), -1, dtype=np.int32)
            lookup[self.pair_state, self.pair_hidden] = np.arange(pairs)
            return lookup[state, hidden]
        keys = self.pair_state.astype(np.int64) * width + self.pair_hidden
        wanted = state.astype(np.int64) * width + hidden
        order = np.argsort(keys)
        nearest = order[np.minimum(np.searchsorted(keys, wanted, sorter=order), pairs - 1)]
        return np.where(keys[nearest] == wanted, nearest, -1)

    def named_pair(self, table: Table, state: IntArray, column: str) -> IntArray:
        """Return the pair of each row's state and its label in `column`; refuse unknown ones."""
        pair = self.pair(state, table.positions(column, self.hidden))
        table.refuse(pair < 0, f"that state has no such {self.column} value")
        return pair

    def rows_and_pairs(
        self, table: Table, state: IntArray | None = None
    ) -> tuple[IntArray | slice, IntArray]:
        """Return rows and their pairs. A row with no hidden value stands for all of its state's."""
        if state is None:
            state = table.positions("state", self.states)
        if self.column in table:
            return slice(None), self.named_pair(table, state, self.column)
        counts = self.pairs_per_row(table, state)
        return np.repeat(np.arange(len(table)), counts), ranges(self._first_pair[state], counts)

    def pairs_per_row(self, table: Table, state: IntArray) -> IntArray:
        """Return how many pairs each row's state has; refuse too many in all."""
        counts: IntArray = np.diff(self._first_pair)[state]
        check_size(f"{table.name}: the rows for every {self.column} value", counts.sum())
        return counts

    def describe(self, pair: int, table: Table) -> str:
        """Return a pair in the words of the table."""
        text = f"state {self.states[self.pair_state[pair]]!r}"
        if self.column in table:
            text += f", {self.column} {self.hidden[self.pair_hidden[pair]]!r}"
        return text

    def choices(self, table: Table) -> int:
        """Return how many *choices* a table tells apart: actions, for each query if it has any."""
        return len(self.actions) * (len(self.queries) if "human" in table else 1)

    def choice_of_rows(self, table: Table) -> IntArray:
        """Return each row's choice, which is ``query * actions + action``."""
        action = table.positions("action", self.actions)
        if "human" not in table:
            return action
        return asked(table, self.queries.humans) * np.int32(len(self.actions)) + action

    def describe_choice(self, pair: int, choice: int, table: Table) -> str:
        """Return a pair and a choice in the words of the table."""
        query, action = divmod(choice, len(self.actions))
        name = ("", *self.queries.humans)[query]
        who = f", {describe_human(name)}" if "human" in table else ""
        return f"{self.describe(pair, table)}{who}, action {self.actions[action]!r}"

    def by_action(self, table: Table, column: str, state: IntArray | None = None) -> FloatArray:
        """Return a table's numbers as a (pairs, choices) array, with NaN where it has no row."""
        other = "advice" if self.column == "hidden" else "hidden"
        if other in table:
            raise InputError(f"{table.name}: this problem has no column {other!r}")
        rows, pair = self.rows_and_pairs(table, state)
        cell = pair.astype(np.int64) * self.choices(table) + self.choice_of_rows(table)[rows]
        values = np.full((len(self.pair_state), self.choices(table)), np.nan)
        values.ravel()[cell] = table.numbers[column][rows]
        cells_filled = np.count_nonzero(~np.isnan(values))
        if cells_filled < len(cell):
            table.take(rows).refuse(repeated(cell), "a duplicate")
        return values
