"""Gaussian elimination with no subtraction, for chains that take astronomically many steps.

Each pivot is found as the sum of what leaves its point, and never as one less what stays. Visits
and the chances of each ending then keep their digits however rare the moves that decide them
(Grassmann, Taksar and Heyman, *Regenerative Analysis and Steady State Distributions*, 1985).
"""

import numpy as np

from toc_opt.errors import LostDigitsError
from toc_opt.support.arrays import FloatArray, Sparse
from toc_opt.support.overtime import checkpoint

MOST_ELIMINATED_POINTS = 3000
"""The matrix is dense, and takes 72 MB at this size."""

_LEAST_PIVOT = 1e-280
"""Below this, the visits would overflow."""


class Elimination:
    """The inverse of ``I - chain``, given the `leak` that each row lacks of one."""

    visit_error = 1e-13

    def __init__(self, chain: Sparse, leak: FloatArray) -> None:
        moves = chain.toarray()
        leak = leak.copy()
        pivots = np.empty(len(leak))
        for point in range(len(leak)):
            checkpoint()
            later = point + 1
            sources = later + np.flatnonzero(moves[later:, point])
            targets = later + np.flatnonzero(moves[point, later:])
            pivots[point] = leak[point] + moves[point, targets].sum()
            if pivots[point] < _LEAST_PIVOT:
                raise LostDigitsError
            moves[sources, point] /= pivots[point]
            shares = moves[sources, point]
            moves[np.ix_(sources, targets)] += np.outer(shares, moves[point, targets])
            leak[sources] += shares * leak[point]
        self._factors = np.negative(moves, out=moves)
        np.fill_diagonal(self._factors, pivots)

    def values(self, reward: FloatArray, guess: None = None, tolerance: float = 0.0) -> FloatArray:
        """Return the sum of `reward` from each starting point."""
        return self._solve(reward, transposed=False)

    def visits(self, start: FloatArray) -> FloatArray:
        """Return the visits to each point, from the distribution `start`."""
        return self._solve(start, transposed=True)

    def _solve(self, right: FloatArray, *, transposed: bool) -> FloatArray:
        from scipy.linalg import lu_solve

        unswapped = np.arange(len(right), dtype=np.int32)
        solution = lu_solve((self._factors, unswapped), right, trans=int(transposed))
        if not np.isfinite(solution).all():
            raise LostDigitsError
        return np.asarray(solution)
