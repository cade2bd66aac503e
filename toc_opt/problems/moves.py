"""Moves, each of which sets one variable from its parents, and making several in turn."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from toc_opt.arrays import FloatArray, IntArray, ranges
from toc_opt.core import dynamics
from toc_opt.errors import InputError
from toc_opt.tables.factors import row_keys

Outcomes: TypeAlias = tuple[Sequence[int], Sequence[float]]
Rows: TypeAlias = dict[str, Any]
"""A column of codes for each variable."""

SOURCE, KEY = "#source", "#key"
"""The columns with the position of the key that each row came from, and the key it leads to."""

MOST_PAIRS = 5_000_000
_FEW_KEYS = 30
_MOST_AT_ONCE = 1 << 19
_MOST_SINGLY = 300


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

    def look_up(self, rows: Rows) -> tuple[IntArray, IntArray, IntArray, FloatArray]:
        """Return where each row's outcomes begin, how many it has, and all codes and weights."""
        columns, count = [rows[name] for name in self.parents], len(rows[SOURCE])
        sizes = [int(column.max()) + 1 for column in columns]
        keys = row_keys(columns, sizes, count)
        if math.prod(sizes) <= 4 * count:  # quicker than sorting
            example = np.full(math.prod(sizes), -1)
            example[keys] = np.arange(count)
            example, kind = example[example >= 0], (np.cumsum(example >= 0) - 1)[keys]
        else:
            _, example, kind = np.unique(keys, return_index=True, return_inverse=True)
        cases = zip(*(column[example].tolist() for column in columns), strict=True)
        answers = [self.outcomes(case) for case in (cases if columns else [()])]
        counts = np.array([len(codes) for codes, _ in answers])
        return (
            (np.cumsum(counts) - counts)[kind],
            counts[kind],
            np.array([code for codes, _ in answers for code in codes], dtype=np.int32),
            np.array([weight for _, weights in answers for weight in weights], dtype=float),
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


class Stage:
    """Moves that lead from keys of the `inputs` to keys of the `outputs`."""

    def __init__(
        self,
        inputs: Sequence[str],
        moves: Sequence[Move],
        outputs: Sequence[str],
        sizes: Mapping[str, int],
    ) -> None:
        self._inputs, self._moves, self._outputs = inputs, moves, outputs
        self._input_sizes = [sizes[name] for name in inputs]
        self._output_sizes = [sizes[name] for name in outputs]
        largest = max(math.prod(self._input_sizes), math.prod(self._output_sizes))
        self.key_type = np.int64 if largest < 2**63 else object
        self.least = math.prod(move.least for move in moves)
        place = {name: at for at, name in enumerate([*inputs, *(move.output for move in moves)])}
        self._parent_places = [[place[name] for name in move.parents] for move in moves]
        self._output_places = [(place[name], sizes[name]) for name in outputs]
        self._made, self._expected = 0, 0.0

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
        for part, _ in self._applied(rows, np.ones(len(keys)), 0, {SOURCE}, []):
            self._made += len(part[SOURCE])
            _check_size(self._made)
            reached.update(np.unique(self._keys(part)).tolist())
            check_pairs(len(reached))
        return reached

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
                fewest *= move.look_up(case)[1] if known else move.least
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
        cuts = np.flatnonzero(np.diff(np.cumsum(counts) // _MOST_AT_ONCE)) + 1
        for part in np.split(np.arange(len(counts)), cuts):
            row, outcome = np.repeat(part, counts[part]), ranges(first[part], counts[part])
            more = {name: rows[name][row] for name in needed} | {move.output: codes[outcome]}
            yield from self._applied(more, weight[row] * weights[outcome], done + 1, kept, gaps)
