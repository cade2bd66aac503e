"""Making several moves in turn, for many rows at once and within the limits on size.

A *key* is the codes of several variables as one whole number, as `row_keys` makes it.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from toc_opt.core import dynamics
from toc_opt.errors import InputError
from toc_opt.problems.indexing import sorted_distinct
from toc_opt.problems.moves import CHOICE, Columns, ListedOutcomes, Move
from toc_opt.support.arrays import FloatArray, IntArray
from toc_opt.tables.factors import distinct_rows, row_keys

SOURCE = "#source"
"""The column with the position of the key that each row came from."""

KEY = "#key"
"""The column with the key that each row leads to."""

MOST_PAIRS = 5_000_000
"""The manual's limit on reachable pairs."""

_MOST_AT_ONCE = 1 << 19
"""Outcomes are made in parts of about this many rows, which bounds the memory for counting them."""

_FEW_KEYS = 30
_MOST_SINGLY = 300
"""Fewer keys than the first, with no more outcomes than this, are followed without arrays."""

_LARGEST_COUNT_SHOWN = 10**18
"""A product of many factors could otherwise fill the message, or be infinite."""


class MissingRows(NamedTuple):
    """Rows for which a move has no outcome."""

    move: Move
    columns: Columns


def decoded(keys: Any, sizes: Sequence[int]) -> list[Any]:
    """Return the codes that make up a key, or an array of keys. This undoes `row_keys`."""
    codes = []
    for size in reversed(sizes):
        codes.append(keys % size)
        keys = keys // size
    return codes[::-1]


def _check_transitions(count: float) -> None:
    if count > dynamics.MOST_CELLS:
        shown = int(min(count, _LARGEST_COUNT_SHOWN))
        raise InputError(
            f"the factors multiply out to at least {shown:,} transitions, over the "
            f"limit of {dynamics.MOST_CELLS:,}"
        )


def check_pairs(count: int) -> None:
    if count > MOST_PAIRS:
        raise InputError(
            f"over {MOST_PAIRS:,} pairs of a state and a hidden value can be reached, which is "
            "the limit"
        )


class MoveStage:
    """Moves that lead from keys of the `inputs` to keys of the `outputs`.

    It counts the outcomes of all calls to `reached`, and refuses too many as soon as that is sure.

    Attributes
    ----------
    key_type : type
        That of an array of keys: Python's own integers where 64 bits are too few.
    fewest : int
        A lower bound on the outcomes of a key that has any.
    """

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
        self._input_sizes = [sizes[name] for name in inputs]
        self._output_sizes = [sizes[name] for name in outputs]
        used = {*outputs, *(name for move in moves for name in move.parents)}
        self._used_input_sizes = {name: sizes[name] for name in inputs if name in used}
        most_keys = max(math.prod(self._input_sizes), math.prod(self._output_sizes))
        self.key_type = np.int64 if most_keys < 2**63 else object
        self.fewest = math.prod(move.fewest for move in moves)

        # Without arrays, a row is a tuple: the inputs, and then each move's output.
        variables = [*inputs, *(move.output for move in moves)]
        place = {name: at for at, name in enumerate(variables)}
        self._parent_places = [[place[name] for name in move.parents] for move in moves]
        self._output_places = [(place[name], sizes[name]) for name in outputs]

        self._outcomes_made = 0
        self._outcomes_expected = 0.0

    def sets(self, variable: str) -> bool:
        """Return whether one of the moves sets a variable."""
        return any(move.output == variable for move in self._moves)

    def expect(self, keys: set[int]) -> None:
        """Count keys that are yet to be followed, and refuse if their outcomes will be too many."""
        if len(keys) >= _FEW_KEYS:
            columns = self._columns_of(np.array(list(keys), dtype=self.key_type))
            self._outcomes_expected += self._fewest_outcomes(columns)
            _check_transitions(self._outcomes_expected)

    def reached(self, keys: set[int], onward: int) -> set[int]:
        """Return the keys that these lead to.

        Each key reached is known to have at least `onward` transitions of its own.
        """
        are_few = len(keys) < _FEW_KEYS
        if are_few and (singly := self._reached_singly(keys)) is not None:
            return singly
        columns = self._columns_of(np.array(sorted(keys), dtype=self.key_type))
        _check_transitions(self.fewest * max(onward, 1))
        if are_few:  # `expect` has passed over them
            _check_transitions(self._outcomes_made + self._fewest_outcomes(columns))
        columns, copies = self._without_copies(columns)
        reached: set[int] = set()
        for part, _ in self._outcomes(columns, np.ones(len(copies)), kept={SOURCE}, missing=[]):
            self._outcomes_made += int(copies.take(part[SOURCE]).sum())
            _check_transitions(self._outcomes_made)
            reached.update(sorted_distinct(self._output_keys(part)).tolist())
            check_pairs(len(reached))
        return reached

    def table(self, keys: Any, *kept: str) -> tuple[Columns, FloatArray, list[MissingRows]]:
        """Return every outcome of the keys, with its `SOURCE`, `KEY` and `kept` columns."""
        missing: list[MissingRows] = []
        empty = np.zeros(0, dtype=np.int32)
        pieces: dict[str, list[Any]] = {name: [empty] for name in (SOURCE, *kept, KEY)}
        weights = [np.zeros(0)]
        parts = self._outcomes(
            self._columns_of(keys), np.ones(len(keys)), kept={SOURCE, *kept}, missing=missing
        )
        for part, weight in parts:
            part[KEY] = self._output_keys(part)
            weights.append(weight)
            for name, own in pieces.items():
                own.append(part[name])
        # Each column's pieces are let go of before the next is joined.
        columns = {name: np.concatenate(pieces.pop(name)) for name in list(pieces)}
        return columns, np.concatenate(weights), missing

    def _columns_of(self, keys: Any) -> Columns:
        codes = (column.astype(np.int32) for column in decoded(keys, self._input_sizes))
        columns = dict(zip(self._inputs, codes, strict=True))
        return columns | {SOURCE: np.arange(len(keys), dtype=np.int32)}

    def _output_keys(self, columns: Columns) -> Any:
        outputs = [columns[name] for name in self._outputs]
        return row_keys(outputs, self._output_sizes, len(columns[SOURCE]))

    def _without_copies(self, columns: Columns) -> tuple[Columns, IntArray]:
        """Return one of the rows that agree on all that matters here, and how many there are."""
        rows = len(columns[SOURCE])
        used = self._used_input_sizes
        # A function gives values their codes as it meets them, so its rows stay as they come.
        all_listed = all(isinstance(move.outcomes, ListedOutcomes) for move in self._moves)
        if not all_listed or len(used) == len(self._inputs):
            return columns, np.ones(rows, dtype=int)
        example, kind = distinct_rows([columns[name] for name in used], list(used.values()), rows)
        distinct = {name: columns[name][example] for name in used}
        return distinct | {SOURCE: np.arange(len(example))}, np.bincount(kind)

    def _reached_singly(self, keys: set[int]) -> set[int] | None:
        """Return `reached`, or None if there are too many outcomes to make one at a time.

        On a long chain, with a few new keys at a time, arrays cost more than they save.
        """
        rows = [tuple(decoded(key, self._input_sizes)) for key in keys]
        for move, places in zip(self._moves, self._parent_places, strict=True):
            outcomes = move.outcomes
            codes = [outcomes(tuple([row[at] for at in places]))[0] for row in rows]
            if sum(map(len, codes)) > _MOST_SINGLY:
                return None
            rows = [(*row, code) for row, own in zip(rows, codes, strict=True) for code in own]
        self._outcomes_made += len(rows)
        _check_transitions(self._outcomes_made)
        reached = set()
        for row in rows:
            key = 0
            for at, size in self._output_places:
                key = key * size + row[at]
            reached.add(key)
        return reached

    def _fewest_outcomes(self, columns: Columns) -> float:
        """Return a lower bound on the number of outcomes, without making any.

        A move whose parents are inputs, the action or the query, is counted exactly.
        """
        _check_transitions(self.fewest)
        rows = len(columns[SOURCE])
        moves = self._moves
        by_choice = [columns]
        while moves and moves[0].output in CHOICE:
            choice, *moves = moves
            codes, _ = choice.outcomes(())
            by_choice = [
                known | {choice.output: np.broadcast_to(code, rows)}
                for known in by_choice
                for code in codes
            ]
        total = 0.0
        for known in by_choice:
            outcomes = np.ones(rows)
            for move in moves:
                if all(name in known for name in move.parents):
                    outcomes *= move.look_up(known, rows).counts
                else:
                    outcomes *= move.fewest
            total += float(outcomes.sum())
        return total

    def _outcomes(
        self,
        columns: Columns,
        weight: FloatArray,
        *,
        kept: set[str],
        missing: list[MissingRows],
        moves_made: int = 0,
    ) -> Iterator[tuple[Columns, FloatArray]]:
        """Yield the rows after the remaining moves, with their weights, in parts of a bounded size.

        Only the outputs and the `kept` columns stay. Rows with no outcome are added to `missing`.
        """
        if not len(weight):
            return
        if moves_made == len(self._moves):
            yield columns, weight
            return
        move, *later_moves = self._moves[moves_made:]
        found = move.look_up(columns, len(weight))
        if not found.counts.all():
            lacking = found.counts == 0
            missing.append(MissingRows(move, {name: x[lacking] for name, x in columns.items()}))
        needed = {*kept, *self._outputs, *(name for later in later_moves for name in later.parents)}
        for row, outcome in _expansions(found.first, found.counts):
            after = {name: column[row] for name, column in columns.items() if name in needed}
            after[move.output] = found.codes.take(outcome)
            weight_after = weight[row] * found.weights.take(outcome)
            yield from self._outcomes(
                after, weight_after, kept=kept, missing=missing, moves_made=moves_made + 1
            )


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
