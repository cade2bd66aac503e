"""Moves, each of which sets one variable from its parents, and making several in turn."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from toc_opt.core import dynamics
from toc_opt.errors import InputError
from toc_opt.support.arrays import FloatArray, IntArray
from toc_opt.tables.factors import MOST_KEYS_PER_ROW, distinct_rows, row_keys

Outcomes: TypeAlias = tuple[Sequence[int], Sequence[float]]
Rows: TypeAlias = dict[str, Any]
"""A column of codes for each variable."""

SOURCE, KEY = "#source", "#key"
"""The columns with the position of the key that each row came from, and the key it leads to."""

MOST_PAIRS = 5_000_000
_FEW_KEYS = 30
_MOST_AT_ONCE = 1 << 19
_FEW_CASES = 1 << 16  # an array over so many costs nothing, however few of them are listed
_MOST_SINGLY = 300


class Found(NamedTuple):
    """Each row's outcomes: `counts` of them, which begin at `first` among `codes` and `weights`."""

    first: IntArray
    counts: IntArray
    codes: IntArray
    weights: FloatArray


class ListedOutcomes:
    """The outcomes that a table lists, sorted by the key of their parents' codes."""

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

    @property
    def least(self) -> int:
        """The fewest outcomes of any case that has some."""
        counts = np.unique(self._keys, return_counts=True)[1]
        return int(counts.min()) if len(counts) else 1

    def __call__(self, case: tuple[int, ...]) -> Outcomes:
        if case not in self._by_case:
            key = 0
            for code, size in zip(case, self._sizes, strict=True):
                key = key * size + code
            own = slice(self._keys.searchsorted(key), self._keys.searchsorted(key, "right"))
            self._by_case[case] = self._codes[own].tolist(), self._weights[own].tolist()
        return self._by_case[case]

    def look_up(self, columns: Sequence[IntArray], rows: int) -> Found:
        keys = row_keys(columns, self._sizes, rows)
        if self._first_of_key is None:
            first = self._keys.searchsorted(keys)
            last = self._keys.searchsorted(keys, "right")
        else:
            first = self._first_of_key.take(keys)
            last = self._first_of_key[1:].take(keys)
        return Found(first, last - first, self._codes, self._weights)


@dataclass(frozen=True, eq=False)
class Move:
    """How one variable follows from others.

    Attributes
    ----------
    outcomes : callable
        From the parents' codes to the output's codes and their weights; none if it has no row.
    least : int
        A lower bound on the number of outcomes, where there are any.
    listed : mapping
        Each parent's values that have rows, for messages.
    """

    name: str
    parents: tuple[str, ...]
    output: str
    outcomes: Callable[[tuple[int, ...]], Outcomes]
    least: int = 1
    listed: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def look_up(self, rows: Rows) -> Found:
        """Return each row's outcomes. A function is called once for each distinct case."""
        columns = [rows[name] for name in self.parents]
        count = len(rows[SOURCE])
        if isinstance(self.outcomes, ListedOutcomes):
            return self.outcomes.look_up(columns, count)
        sizes = [int(column.max()) + 1 for column in columns]
        example, kind = distinct_rows(columns, sizes, count)
        cases = zip(*(column[example].tolist() for column in columns), strict=True)
        answers = [self.outcomes(case) for case in (cases if columns else [()])]
        counts = np.array([len(codes) for codes, _ in answers])
        return Found(
            first=(np.cumsum(counts) - counts)[kind],
            counts=counts[kind],
            codes=np.array([code for codes, _ in answers for code in codes], dtype=np.int32),
            weights=np.array([x for _, weights in answers for x in weights], dtype=float),
        )


class Gap(NamedTuple):
    """Rows for which a move has no outcome."""

    move: Move
    rows: Rows


def decoded(keys: Any, sizes: Sequence[int]) -> list[Any]:
    """Return the codes that make up a key, or an array of keys. This undoes `row_keys`."""
    codes = []
    for size in reversed(sizes):
        codes.append(keys % size)
        keys = keys // size
    return codes[::-1]


def _distinct(keys: Any) -> Any:
    """Return what `np.unique` does, whose hash table is several times slower than a sort."""
    keys = np.sort(keys)
    return keys[np.append(True, keys[1:] != keys[:-1])]


def _check_size(transitions: float) -> None:
    if transitions > dynamics.MOST_CELLS:
        count = int(min(transitions, 10**18))
        raise InputError(
            f"the factors multiply out to at least {count:,} transitions, over the "
            f"limit of {dynamics.MOST_CELLS:,}"
        )


def check_pairs(count: int) -> None:
    if count > MOST_PAIRS:
        raise InputError(
            f"over {MOST_PAIRS:,} pairs of a state and a hidden value can be reached, which is "
            "the limit"
        )


class MoveStage:
    """Moves that lead from keys of the `inputs` to keys of the `outputs`."""

    def __init__(
        self,
        inputs: Sequence[str],
        moves: Sequence[Move],
        outputs: Sequence[str],
        sizes: Mapping[str, int],
    ) -> None:
        self._inputs = inputs
        self._moves = moves
        self._outputs = outputs
        read = {*outputs, *(name for move in moves for name in move.parents)}
        self._relevant = {name: sizes[name] for name in inputs if name in read}
        self._input_sizes = [sizes[name] for name in inputs]
        self._output_sizes = [sizes[name] for name in outputs]
        largest = max(math.prod(self._input_sizes), math.prod(self._output_sizes))
        self.key_type = np.int64 if largest < 2**63 else object
        self.least = math.prod(move.least for move in moves)
        place = {name: at for at, name in enumerate([*inputs, *(move.output for move in moves)])}
        self._parent_places = [[place[name] for name in move.parents] for move in moves]
        self._output_places = [(place[name], sizes[name]) for name in outputs]
        self._made = 0
        self._expected = 0.0

    def expect(self, keys: set[int]) -> None:
        """Count keys that are yet to be followed, and refuse if their outcomes will be too many."""
        if len(keys) >= _FEW_KEYS:
            self._expected += self._fewest(self._rows(np.array([*keys], dtype=self.key_type)))
            _check_size(self._expected)

    def reached(self, keys: set[int], onward: int) -> set[int]:
        """Return the keys that these lead to, and refuse too many outcomes over all calls.

        Each key reached is known to have at least `onward` transitions of its own.
        """
        if len(keys) < _FEW_KEYS and (few := self._reached_singly(keys)) is not None:
            return few
        rows = self._rows(np.array(sorted(keys), dtype=self.key_type))
        _check_size(self.least * max(onward, 1))
        if len(keys) < _FEW_KEYS:  # more would have been expected
            _check_size(self._made + self._fewest(rows))
        reached: set[int] = set()
        rows, copies = self._without_copies(rows)
        for part, _ in self._applied(rows, np.ones(len(copies)), 0, {SOURCE}, []):
            self._made += int(copies.take(part[SOURCE]).sum())
            _check_size(self._made)
            reached.update(_distinct(self._keys(part)).tolist())
            check_pairs(len(reached))
        return reached

    def _without_copies(self, rows: Rows) -> tuple[Rows, IntArray]:
        """Return one of the rows that agree on all that matters here, and how many there are."""
        count = len(rows[SOURCE])
        # A function gives values their codes as it meets them, so its rows stay as they come.
        all_listed = all(isinstance(move.outcomes, ListedOutcomes) for move in self._moves)
        if not all_listed or len(self._relevant) == len(self._inputs):
            return rows, np.ones(count, dtype=int)
        columns = [rows[name] for name in self._relevant]
        example, kind = distinct_rows(columns, list(self._relevant.values()), count)
        distinct = {name: rows[name][example] for name in self._relevant}
        return distinct | {SOURCE: np.arange(len(example))}, np.bincount(kind)

    def _reached_singly(self, keys: set[int]) -> set[int] | None:
        """On a long chain, with a few new keys at a time, arrays cost more than they save."""
        rows = [tuple(decoded(key, self._input_sizes)) for key in keys]
        for move, places in zip(self._moves, self._parent_places, strict=True):
            outcomes = move.outcomes
            codes = [outcomes(tuple([row[at] for at in places]))[0] for row in rows]
            if sum(map(len, codes)) > _MOST_SINGLY:
                return None
            rows = [(*row, code) for row, own in zip(rows, codes, strict=True) for code in own]
        self._made += len(rows)
        _check_size(self._made)
        reached = set()
        for row in rows:
            key = 0
            for at, size in self._output_places:
                key = key * size + row[at]
            reached.add(key)
        return reached

    def _fewest(self, rows: Rows) -> float:
        """Return a lower bound on the number of outcomes, without making any."""
        _check_size(self.least)
        moves, cases = self._moves, [rows]
        if moves and moves[0].output == "action":
            choice, *moves = moves
            each = (np.broadcast_to(code, len(rows[SOURCE])) for code in choice.outcomes(())[0])
            cases = [rows | {"action": column} for column in each]
        total = 0.0
        for case in cases:
            fewest = np.ones(len(rows[SOURCE]))
            for move in moves:
                known = all(name in case for name in move.parents)
                fewest *= move.look_up(case).counts if known else move.least
            total += float(fewest.sum())
        return total

    def table(self, keys: Any, *kept: str) -> tuple[Rows, FloatArray, list[Gap]]:
        """Return every outcome of the keys, with its `SOURCE`, `KEY` and `kept` columns."""
        gaps: list[Gap] = []
        none = np.zeros(0, dtype=np.int32)
        columns: dict[str, list[Any]] = {name: [none] for name in (SOURCE, *kept, KEY)}
        weights = [np.zeros(0)]
        every = self._applied(self._rows(keys), np.ones(len(keys)), 0, {SOURCE, *kept}, gaps)
        for part, weight in every:
            part[KEY] = self._keys(part)
            weights.append(weight)
            for name, pieces in columns.items():
                pieces.append(part[name])
        rows = {name: np.concatenate(columns.pop(name)) for name in list(columns)}
        return rows, np.concatenate(weights), gaps

    def _rows(self, keys: Any) -> Rows:
        codes = (column.astype(np.int32) for column in decoded(keys, self._input_sizes))
        rows = dict(zip(self._inputs, codes, strict=True))
        return rows | {SOURCE: np.arange(len(keys), dtype=np.int32)}

    def _keys(self, rows: Rows) -> Any:
        columns = [rows[name] for name in self._outputs]
        return row_keys(columns, self._output_sizes, len(rows[SOURCE]))

    def _applied(
        self, rows: Rows, weight: FloatArray, done: int, kept: set[str], gaps: list[Gap]
    ) -> Iterator[tuple[Rows, FloatArray]]:
        """Yield the rows after the remaining moves, in parts of a bounded size."""
        if not len(weight):
            return
        if done == len(self._moves):
            yield rows, weight
            return
        move = self._moves[done]
        first, counts, codes, weights = move.look_up(rows)
        if not counts.all():
            gaps.append(Gap(move, {name: x[counts == 0] for name, x in rows.items()}))
        later = {name for other in self._moves[done + 1 :] for name in other.parents}
        needed = [name for name in rows if name in later | kept or name in self._outputs]
        for row, outcome in _expansions(first, counts):
            more = {name: rows[name][row] for name in needed}
            more[move.output] = codes.take(outcome)
            onward = weight[row] * weights.take(outcome)
            yield from self._applied(more, onward, done + 1, kept, gaps)


def _expansions(first: IntArray, counts: IntArray) -> Iterator[tuple[IntArray | slice, IntArray]]:
    """Yield the row and the position of every outcome, in parts of a bounded size."""
    if len(counts) < _MOST_AT_ONCE and (counts == 1).all():
        yield slice(None), first
        return
    ends = np.cumsum(counts)
    begins = ends - counts
    shift = first - begins
    cuts = np.searchsorted(ends, np.arange(_MOST_AT_ONCE, ends[-1] + 1, _MOST_AT_ONCE))
    for low, high in pairwise(sorted({0, *cuts.tolist(), len(counts)})):
        row = np.repeat(np.arange(low, high), counts[low:high])
        yield row, np.arange(begins[low], ends[high - 1]) + shift.take(row)
