"""Moves, each of which sets one variable from its parents.

A variable's values have whole-number *codes*. A *case* of a move is a code for each of its parents,
and its *outcomes* are the codes that the variable can then take, each with a weight.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from toc_opt.support.arrays import FloatArray, IntArray
from toc_opt.tables.factors import MOST_KEYS_PER_ROW, distinct_rows, row_keys

Outcomes: TypeAlias = tuple[Sequence[int], Sequence[float]]
"""Codes, and their weights."""

Columns: TypeAlias = dict[str, Any]
"""Some rows, as a column of codes for each variable."""

CHOICE = ("human", "action")
"""The variables that the agent sets: whom it asks, where 0 is nobody, and what it does."""

_FEW_CASES = 1 << 16
"""An array over so many costs nothing, however few of them are listed."""


class RowOutcomes(NamedTuple):
    """Each row's outcomes: `counts` of them, which begin at `first` among `codes` and `weights`."""

    first: IntArray
    counts: IntArray
    codes: IntArray
    weights: FloatArray


class ListedOutcomes:
    """The outcomes that a table lists, sorted by the key of their parents' codes.

    Parameters
    ----------
    keys : ndarray of shape (outcomes,)
        The case of each outcome, as `row_keys` gives it.
    sizes : sequence of int
        How many values each parent has.
    codes, weights : ndarray of shape (outcomes,)
    """

    def __init__(
        self, keys: Any, sizes: Sequence[int], codes: IntArray, weights: FloatArray
    ) -> None:
        order = np.argsort(keys, kind="stable")
        self._sizes = sizes
        self._keys = keys[order]
        self._codes = codes[order].astype(np.int32)
        self._weights = weights[order]
        self._by_case: dict[tuple[int, ...], Outcomes] = {}
        self._first_of_key = None
        if math.prod(sizes) <= max(MOST_KEYS_PER_ROW * len(keys), _FEW_CASES):
            self._first_of_key = np.searchsorted(self._keys, np.arange(math.prod(sizes) + 1))

    @classmethod
    def without_parents(cls, codes: IntArray, weights: FloatArray) -> "ListedOutcomes":
        return cls(np.zeros_like(codes), (), codes, weights)

    @property
    def fewest(self) -> int:
        """The fewest outcomes of any case that has some."""
        _, counts = np.unique(self._keys, return_counts=True)
        return int(counts.min()) if len(counts) else 1

    def __call__(self, case: tuple[int, ...]) -> Outcomes:
        if case not in self._by_case:
            key = 0
            for code, size in zip(case, self._sizes, strict=True):
                key = key * size + code
            own = slice(self._keys.searchsorted(key), self._keys.searchsorted(key, side="right"))
            self._by_case[case] = (self._codes[own].tolist(), self._weights[own].tolist())
        return self._by_case[case]

    def look_up(self, parents: Sequence[IntArray], rows: int) -> RowOutcomes:
        keys = row_keys(parents, self._sizes, rows)
        if self._first_of_key is None:
            first = self._keys.searchsorted(keys)
            last = self._keys.searchsorted(keys, side="right")
        else:
            first = self._first_of_key.take(keys)
            last = self._first_of_key[1:].take(keys)
        return RowOutcomes(first, last - first, self._codes, self._weights)


@dataclass(frozen=True, eq=False)
class Move:
    """How the variable `output` follows from its `parents`.

    Attributes
    ----------
    name : str
        That of its table or function, for messages.
    outcomes : callable
        From a case to its outcomes, of which there are none if it has no row.
    fewest : int
        A lower bound on the number of outcomes, where there are any.
    listed : mapping
        Each parent's values that have rows, for messages.
    """

    name: str
    parents: tuple[str, ...]
    output: str
    outcomes: Callable[[tuple[int, ...]], Outcomes]
    fewest: int = 1
    listed: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def depends_on(self, variables: Sequence[str]) -> bool:
        """Return whether any of these is a parent."""
        return any(parent in variables for parent in self.parents)

    def look_up(self, columns: Columns, rows: int) -> RowOutcomes:
        """Return each row's outcomes. A function is called once for each distinct case."""
        parents = [columns[name] for name in self.parents]
        if isinstance(self.outcomes, ListedOutcomes):
            return self.outcomes.look_up(parents, rows)
        sizes = [int(column.max()) + 1 for column in parents]
        example, case_of_row = distinct_rows(parents, sizes, rows)
        cases = zip(*(column[example].tolist() for column in parents), strict=True)
        by_case = [self.outcomes(case) for case in cases] if parents else [self.outcomes(())]
        counts = np.array([len(codes) for codes, _ in by_case])
        first = np.cumsum(counts) - counts
        return RowOutcomes(
            first=first[case_of_row],
            counts=counts[case_of_row],
            codes=np.array([code for codes, _ in by_case for code in codes], dtype=np.int32),
            weights=np.array([weight for _, weights in by_case for weight in weights], dtype=float),
        )
