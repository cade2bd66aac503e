"""Solving ``(I - discount * chain) x = b`` to rounding error, for chains of any size.

No one method suits every chain. Fast-mixing chains fill in under factorisation but yield to a few
dozen products; slow-mixing ones are the reverse. The solver tries the cheap way and watches.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from toc_opt.arrays import FloatArray, IntArray, Sparse, entry_rows, row_sums

Direct = Callable[[FloatArray, bool], FloatArray]

EXACT = 1e-13
_SMALL = 150
_WIDEST_BAND = 60
_SLOW_RATE = 0.8


class Resolvent:
    """The inverse of ``I - discount * chain``, for a matrix whose rows sum to at most one.

    Parameters
    ----------
    like : Resolvent, optional
        One for a chain of the same kind, whose findings are reused.
    """

    def __init__(self, chain: Sparse, discount: float, like: "Resolvent | None" = None) -> None:
        self.chain, self.discount = chain, discount
        self.size: int = chain.shape[0]
        self._slow: bool = like is not None and like._slow
        self._order: IntArray | None = like._order if like else None
        self._closed: bool | None = like._closed if like else None
        self._direct: Direct | None = None
        if self.size <= _SMALL or chain.nnz > self.size**2 / 15:
            self._direct = self._dense()
        elif self._slow:
            self._direct = self._banded()

    def values(
        self, reward: FloatArray, guess: FloatArray | None = None, tolerance: float = EXACT
    ) -> FloatArray:
        """Return the discounted sum of `reward` from each starting point."""
        return self._solve(reward, False, guess, tolerance)

    def visits(
        self, start: FloatArray, guess: FloatArray | None = None, tolerance: float = EXACT
    ) -> FloatArray:
        """Return the discounted visits to each point, from the distribution `start`."""
        return np.maximum(self._solve(start, True, guess, tolerance), 0.0)

    def _solve(
        self, right: FloatArray, transposed: bool, guess: FloatArray | None, tolerance: float
    ) -> FloatArray:
        if self._direct is None:
            matrix = self.chain.T if transposed else self.chain
            point = right.copy() if guess is None else guess.copy()
            if not self._slow:
                if self._iterate(matrix, right, point, transposed, tolerance):
                    return point
                self._slow = True
                self._direct = self._banded()
            if self._direct is None:
                if self._krylov(matrix, right, point, tolerance):
                    return point
                self._direct = self._factorised("COLAMD")
        return self._direct(right, transposed)

    @staticmethod
    def _goal(right: FloatArray, point: FloatArray, tolerance: float) -> float:
        """Return the residual to reach: as asked, but no finer than rounding allows."""
        return float(max(tolerance * np.abs(right).sum(), 1e-15 * np.abs(point).sum()))

    def _iterate(
        self, matrix: Sparse, right: FloatArray, point: FloatArray, transposed: bool, tol: float
    ) -> bool:
        """Improve `point` by fixed-point steps, and give up once they prove slow.

        When no probability leaves the chain, its slowest mode is known and is removed exactly.
        """
        if self._closed is None:
            self._closed = self.discount < 1 and row_sums(self.chain).min() > 1 - 1e-14
        if self._closed and transposed and point.sum() > 0:
            point *= right.sum() / (1 - self.discount) / point.sum()
        sizes: list[float] = []
        while len(sizes) < 6 or sizes[-1] < sizes[-5] * _SLOW_RATE**4:
            residual = matrix @ point
            residual *= self.discount
            residual += right
            residual -= point
            point += residual
            if self._closed and not transposed:
                point += residual.mean() * self.discount / (1 - self.discount)
            if len(sizes) % 8 < 2:
                goal = self._goal(right, point, tol)
            sizes.append(float(np.abs(residual, out=residual).sum()))
            if sizes[-1] <= goal:
                return True
        return False

    def _krylov(self, matrix: Sparse, right: FloatArray, point: FloatArray, tol: float) -> bool:
        """Improve `point` by restarted BiCGSTAB, judged by its true residual."""
        from scipy.sparse.linalg import LinearOperator, bicgstab

        system = LinearOperator(matrix.shape, lambda x: x - self.discount * (matrix @ x), dtype=float)
        last = np.inf
        for _ in range(12):
            residual = right - system @ point
            size, goal = np.abs(residual).sum(), self._goal(right, point, tol)
            if size <= goal or not size < last / 2:
                return bool(size <= 10 * goal)
            with np.errstate(all="ignore"):
                step, _ = bicgstab(system, residual / size, rtol=max(goal / size / 2, 1e-9), maxiter=300)
            point += size * step
            last = size
        return False

    def _dense(self) -> Direct:
        system = np.eye(self.size) - self.discount * self.chain.toarray()
        if self.size <= _SMALL:  # spares small problems the import of scipy.linalg
            return lambda b, flip: np.asarray(np.linalg.solve(system.T if flip else system, b), float)
        from scipy.linalg import lu_factor, lu_solve

        factors = lu_factor(system, overwrite_a=True, check_finite=False)
        return lambda b, flip: np.asarray(lu_solve(factors, b, trans=flip, check_finite=False))

    def _banded(self) -> Direct | None:
        """Factorise the system if it is triangular, or narrow in some order of its points."""
        from scipy.linalg.lapack import dgbtrf, dgbtrs
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        rows, columns = entry_rows(self.chain), self.chain.indices
        if self._order is None:
            if (columns >= rows).all():
                return self._factorised("NATURAL")
            self._order = np.arange(self.size, dtype=columns.dtype)
            if np.abs(columns - rows).max() > _WIDEST_BAND // 4:
                # Ties to near neighbours vary with the policy, so order by the two-way pattern.
                order = reverse_cuthill_mckee(self.chain + self.chain.T, symmetric_mode=True)
                self._order[order] = np.arange(self.size)
        place = self._order
        columns = place[columns]
        offset = place[rows] - columns
        below, above = int(offset.max(initial=0)), -int(offset.min(initial=0))
        if max(below, above) > _WIDEST_BAND:
            return None
        height = 2 * below + above + 1
        cells = columns.astype(np.int64) * height + (offset + below + above)
        band = np.bincount(cells, self.chain.data, self.size * height).reshape(-1, height).T
        band *= -self.discount
        band[below + above] += 1
        factors, pivots, _ = dgbtrf(band, below, above, overwrite_ab=True)

        def solve(right: FloatArray, transposed: bool) -> FloatArray:
            ordered = np.empty_like(right)
            ordered[place] = right
            found, _ = dgbtrs(factors, below, above, ordered, pivots, trans=int(transposed))
            return np.asarray(found[place])

        return solve

    def _factorised(self, ordering: str) -> Direct:
        from scipy.sparse.linalg import splu

        system = sparse.csc_array(sparse.eye_array(self.size) - self.discount * self.chain)
        factors = splu(system, permc_spec=ordering, diag_pivot_thresh=0.0)
        return lambda b, flip: np.asarray(factors.solve(b, "T" if flip else "N"))
