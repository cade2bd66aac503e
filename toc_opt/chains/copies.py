"""The moves of a process with a counter or a memory in its state, held once for all its values."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from toc_opt.chains.products import diagonal_block, mixed_rows
from toc_opt.support.arrays import FloatArray, IntArray, Sparse
from toc_opt.support.overtime import checkpoint

OVER = -1
"""In place of a next copy: the episode ends."""

_ENTRIES_WORTH_A_STAGE = 500
"""Python takes as long over a stage as over this many entries, times a few dozen sweeps."""


@dataclass(frozen=True, eq=False)
class Stage:
    """Some copies, all of whose moves lead to the next stage or end.

    Attributes
    ----------
    points, rows, next_points : slice
        Its columns and its rows of the whole matrix, and the columns that those rows lead to.
    moves : CopiedMoves
        From those rows to those columns.
    """

    points: slice
    rows: slice
    next_points: slice
    moves: "CopiedMoves"


@dataclass(frozen=True, eq=False)
class CopiedMoves:
    """A sparse matrix whose columns are several copies of those of `base`, one after another.

    It has the part of a SciPy matrix's interface that solving and evaluating need.

    Attributes
    ----------
    source, then : ndarray of shape (rows,)
        Each row is the row `source` of `base`, moved into the copy `then`, or empty for `OVER`.
        The rows of each copy come together, and are as many as any other's.
    """

    base: Sparse
    source: IntArray
    then: IntArray
    copies: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.source), self.copies * self.base.shape[1]

    @cached_property
    def nnz(self) -> int:
        """The entries that the matrix would have, if it were written out."""
        return int(np.diff(self.base.indptr)[self.source].sum(where=self.then != OVER))

    @property
    def T(self) -> "_Transpose":
        return _Transpose(self)

    def __matmul__(self, values: FloatArray) -> FloatArray:
        checkpoint()
        by_copy = np.zeros((self.copies + 1, self.base.shape[0]))  # the last row is for OVER
        by_copy[:-1] = (self.base @ values.reshape(self.copies, self.base.shape[1]).T).T
        return np.asarray(by_copy[self.then, self.source])

    def __getitem__(self, rows: IntArray | slice) -> Sparse:
        """Return some rows, written out."""
        checkpoint()
        source = self.source[rows]
        then = self.then[rows]
        going = then != OVER
        counts = np.diff(self.base.indptr)[source] * going
        picked = self.base[source[going]]
        index = np.int32 if max(picked.nnz, self.shape[1]) < 2**31 else np.int64
        columns = picked.indices + np.repeat(then.astype(index) * self.base.shape[1], counts)
        first = np.append(0, np.cumsum(counts)).astype(index)
        return sparse.csr_array((picked.data, columns, first), shape=(len(source), self.shape[1]))

    def tocsr(self) -> Sparse:
        return self[:]

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        """The stages in order, as under a horizon. There are none if they would not pay."""
        then = self.then.reshape(self.copies, -1)
        earliest = np.where(then == OVER, self.copies, then).min(axis=1)
        latest = then.max(axis=1)
        bounds = [0, int(earliest[0])]
        while bounds[-2] < bounds[-1] < self.copies:
            own = slice(*bounds[-2:])
            if earliest[own].min() < bounds[-1]:
                return ()
            bounds.append(int(latest[own].max()) + 1)
        in_stages = bounds[-1] == self.copies and latest[bounds[-2] :].max() == OVER
        if not in_stages or self.nnz < _ENTRIES_WORTH_A_STAGE * len(bounds):
            return ()
        return tuple(self._stages_between(bounds))

    def _stages_between(self, bounds: list[int]) -> Iterator[Stage]:
        width = self.base.shape[1]
        height = len(self.source) // self.copies
        for (first, last), following in zip(
            pairwise(bounds), [*bounds[2:], self.copies], strict=True
        ):
            rows = slice(first * height, last * height)
            then = np.where(self.then[rows] == OVER, OVER, self.then[rows] - last)
            yield Stage(
                points=slice(first * width, last * width),
                rows=rows,
                next_points=slice(last * width, following * width),
                moves=CopiedMoves(self.base, self.source[rows], then, following - last),
            )


@dataclass(frozen=True, eq=False)
class _Transpose:
    moves: CopiedMoves

    def __matmul__(self, flow: FloatArray) -> FloatArray:
        checkpoint()
        moves = self.moves
        height = moves.base.shape[0]
        cells = (moves.then - np.int64(OVER)) * height + moves.source
        by_copy = np.bincount(cells, flow, (moves.copies + 1) * height).reshape(-1, height)[1:]
        return np.asarray((moves.base.T @ by_copy.T).T.ravel())


def stages_of(moves: Sparse) -> tuple[Stage, ...]:
    """Return the stages of any moves, which are none if they are written out."""
    return moves.stages if isinstance(moves, CopiedMoves) else ()


class StagedChain:
    """The chain ``weights @ moves`` of a policy over stages, solved by one pass through them."""

    visit_error = 1e-13

    def __init__(self, weights: Sparse, moves: CopiedMoves, discount: float) -> None:
        self._weights = weights
        self._moves = moves
        self._discount = discount
        self._steps = [(x, diagonal_block(weights, x.points, x.rows)) for x in moves.stages]

    @cached_property
    def chain(self) -> Sparse:
        """The chain, written out."""
        return mixed_rows(self._weights, self._moves)

    def values(
        self, reward: FloatArray, guess: FloatArray | None = None, tolerance: float = 0.0
    ) -> FloatArray:
        """Return the discounted sum of `reward` from each starting point, from the end back."""
        values = reward.astype(float)
        for stage, weights in reversed(self._steps):
            ahead = stage.moves @ values[stage.next_points]
            values[stage.points] += self._discount * (weights @ ahead)
        return values

    def visits(
        self, start: FloatArray, guess: FloatArray | None = None, tolerance: float = 0.0
    ) -> FloatArray:
        """Return the discounted visits to each point, from the distribution `start` onwards."""
        visits = start.astype(float)
        for stage, weights in self._steps:
            flow = weights.T @ visits[stage.points]
            visits[stage.next_points] += self._discount * (stage.moves.T @ flow)
        return visits
