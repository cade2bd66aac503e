"""Solving ``(I - discount * chain) x = b`` to rounding error, for chains of any size.

No one method suits every chain. Fast-mixing chains fill in under factorisation but yield to a few
dozen products; slow-mixing ones are the reverse. The solver tries the cheap way and watches.
"""

import threading
from collections.abc import Callable

import numpy as np
from scipy import sparse

from toc_opt.arrays import FloatArray, IntArray, Sparse, entry_rows, row_sums, typical
from toc_opt.errors import MOST_STEPS, LostDigitsError

Direct = Callable[[FloatArray, bool], FloatArray]

EXACT = 1e-13
_SMALL = 150
_WIDEST_BAND = 60
_SLOW_RATE = 0.8
_WORTH_THREADS = 1_000_000
_STEPS_WORTH_REFINING = 1e3


class Halves:
    """A matrix, or its transpose, whose products with vectors are shared between two threads.

    A small matrix, or work that already has a thread of its own, multiplies as usual.
    """

    def __init__(self, matrix: Sparse, transposed: bool = False) -> None:
        self._whole = matrix.T if transposed else matrix
        self._split, self._transposed = matrix.shape[0] // 2, transposed
        self._parts: list[Sparse] = []
        if matrix.nnz >= _WORTH_THREADS:
            for rows in (matrix.indptr[: self._split + 1], matrix.indptr[self._split :]):
                shape = (len(rows) - 1, matrix.shape[1])
                part = sparse.csc_array(shape[::-1]) if transposed else sparse.csr_array(shape)
                # The constructor would copy these views.
                part.data, part.indices = (
                    x[rows[0] : rows[-1]] for x in (matrix.data, matrix.indices)
                )
                part.indptr = rows - rows[0]
                self._parts.append(part)

    def __matmul__(self, vector: FloatArray) -> FloatArray:
        if not self._parts or threading.current_thread() is not threading.main_thread():
            return np.asarray(self._whole @ vector)
        pieces = np.split(vector, [self._split]) if self._transposed else [vector, vector]
        second: list[FloatArray] = []
        thread = threading.Thread(target=lambda: second.append(self._parts[1] @ pieces[1]))
        thread.start()
        first = self._parts[0] @ pieces[0]
        thread.join()
        return (
            np.asarray(first + second[0]) if self._transposed else np.concatenate([first, *second])
        )


class Resolvent:
    """The inverse of ``I - discount * chain``, for a matrix whose rows sum to at most one.

    Parameters
    ----------
    like : Resolvent, optional
        One for a chain of the same kind, whose findings are reused.
    leak : ndarray, optional
        What each row lacks of one, known more exactly than a subtraction gives it. Pass it where
        the chain may take very many steps. Values are then refined to full accuracy, or else
        `LostDigitsError` is raised.

    Attributes
    ----------
    visit_error : float
        The error in `visits`, as a share of their sum.
    """

    def __init__(
        self,
        chain: Sparse,
        discount: float,
        like: "Resolvent | None" = None,
        leak: FloatArray | None = None,
    ) -> None:
        self.chain, self.discount, self.visit_error = chain, discount, EXACT
        self.size: int = chain.shape[0]
        self._slow: bool = like is not None and like._slow
        self._order: IntArray | None = like._order if like else None
        self._closed: bool | None = like._closed if like else None
        self._direct: Direct | None = None
        self._leak: FloatArray | None = None
        try:
            if self.size <= _SMALL or chain.nnz > self.size**2 / 15:
                self._direct = self._dense()
            elif self._slow:
                self._direct = self._banded()
            if leak is not None:
                self._guard(leak)
        except np.linalg.LinAlgError:
            raise LostDigitsError from None

    def _guard(self, leak: FloatArray) -> None:
        with np.errstate(all="ignore"):
            steps = self._solve(np.ones(self.size), False, None, 1e-3 / self.size)
        if not 0.9 < steps.min() <= steps.max() < MOST_STEPS:
            raise LostDigitsError
        if steps.max() > _STEPS_WORTH_REFINING:
            self._leak = 1 - self.discount + self.discount * leak
            self.visit_error = max(EXACT, 1e-15 * steps.max())

    def values(
        self, reward: FloatArray, guess: FloatArray | None = None, tolerance: float = EXACT
    ) -> FloatArray:
        """Return the discounted sum of `reward` from each starting point."""
        point = self._solve(reward, False, guess, tolerance)
        if tolerance > EXACT:
            return point
        if self._direct is None and np.abs(point).max() > 1e5 * typical(point):
            point = self._each_to_rounding(reward, point)
        return point if self._leak is None else self._refined(reward, point, self._leak)

    def _each_to_rounding(self, right: FloatArray, point: FloatArray) -> FloatArray:
        """Iterate until small values have their digits too, beside the huge ones of a penalty."""
        for turn in range(0 if self._slow or self.size < 2000 else 20_000):
            last, point = point, right + self.discount * (self.chain @ point)
            if turn % 50 == 0 and (abs(point - last) <= 1e-15 * (abs(right) + abs(point))).all():
                return np.asarray(point)
        self._direct = self._factorised("COLAMD")
        return self._direct(right, False)

    def _refined(self, right: FloatArray, point: FloatArray, leak: FloatArray) -> FloatArray:
        """Correct by residuals in differences of values, which lose nothing to cancellation."""
        rows, chain = entry_rows(self.chain), self.chain
        for _ in range(8):
            drift = np.bincount(rows, chain.data * (point[chain.indices] - point[rows]), self.size)
            step = self._solve(right - leak * point + self.discount * drift, False, None, 1e-9)
            point = point + step
            if (np.abs(step) <= 1e-14 * np.abs(point)).all():
                return point
        if np.abs(step).max() > 1e-9 * np.abs(point).max() + self.visit_error * np.abs(right).max():
            raise LostDigitsError
        return point

    def visits(
        self, start: FloatArray, guess: FloatArray | None = None, tolerance: float = EXACT
    ) -> FloatArray:
        """Return the discounted visits to each point, from the distribution `start`."""
        point = self._solve(start, True, guess, tolerance)
        for _ in range(8 * (self._leak is not None and tolerance <= EXACT)):
            step = self._solve(start + self._net_inflow(point), True, None, 1e-9)
            point = point + step
            if np.abs(step).sum() <= 1e-14 * point.sum():
                break
        return np.maximum(point, 0.0)

    def _net_inflow(self, visits: FloatArray) -> FloatArray:
        """Return what flows into each point less what leaves it, with no loss to cancellation.

        Each flow is split into a multiple of one unit, whose sums are exact, and a tiny rest.
        """
        assert self._leak is not None
        rows, columns = entry_rows(self.chain), self.chain.indices
        flow = self.discount * self.chain.data * visits[rows]
        unit = 2.0 ** (np.frexp(np.abs(flow).sum())[1] - 50)
        whole = np.round(flow / unit) * unit
        coarse, fine = (
            np.bincount(columns, part, self.size) - np.bincount(rows, part, self.size)
            for part in (whole, flow - whole)
        )
        return np.asarray(coarse + fine - self._leak * visits)

    def _solve(
        self, right: FloatArray, transposed: bool, guess: FloatArray | None, tolerance: float
    ) -> FloatArray:
        if self._direct is None:
            matrix = Halves(self.chain, transposed)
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
        self, matrix: Halves, right: FloatArray, point: FloatArray, transposed: bool, tol: float
    ) -> bool:
        """Improve `point` by fixed-point steps, and give up once they prove slow.

        When no probability leaves the chain, its slowest mode is known and is removed exactly.
        """
        if self._closed is None:
            self._closed = self.discount < 1 and row_sums(self.chain).min() > 1 - 1e-14
        if self._closed and transposed and point.sum() > 0:
            point *= right.sum() / (1 - self.discount) / point.sum()
        size, turn = np.inf, 0
        while True:
            residual = matrix @ point
            residual *= self.discount
            residual += right
            residual -= point
            point += residual
            if self._closed and not transposed:
                point += residual.mean() * self.discount / (1 - self.discount)
            if turn % 8 < 2:
                goal = self._goal(right, point, tol)
            if np.abs(residual, out=residual).sum() <= goal:
                return True
            if turn % 4 == 1:
                # The sum of a local residual only falls once it has spread out, but its norm does.
                before, size = size, float(np.sqrt(np.einsum("i,i", residual, residual)))
                if not size < before * _SLOW_RATE**4:
                    return False
            turn += 1

    def _krylov(self, matrix: Halves, right: FloatArray, point: FloatArray, tol: float) -> bool:
        """Improve `point` by restarted BiCGSTAB, judged by its true residual."""
        from scipy.sparse.linalg import LinearOperator, bicgstab

        system = LinearOperator(
            self.chain.shape, lambda x: x - self.discount * (matrix @ x), dtype=float
        )
        last = np.inf
        for _ in range(12):
            residual = right - system @ point
            size, goal = np.abs(residual).sum(), self._goal(right, point, tol)
            if size <= goal or not size < last / 2:
                return bool(size <= 10 * goal)
            with np.errstate(all="ignore"):
                step, _ = bicgstab(
                    system, residual / size, rtol=max(goal / size / 2, 1e-9), maxiter=300
                )
            point += size * step
            last = size
        return False

    def _dense(self) -> Direct:
        """Factorise the transpose, in which no rows are swapped, so huge values stay apart."""
        system = np.eye(self.size) - self.discount * self.chain.toarray().T
        if self.size <= _SMALL:  # spares small problems the import of scipy.linalg
            inverse = np.linalg.inv(system)
            return lambda b, flip: np.asarray(inverse @ b if flip else b @ inverse)
        from scipy.linalg.lapack import dgetrf, dgetrs

        factors, pivots, singular = dgetrf(system, overwrite_a=True)
        if singular:
            raise np.linalg.LinAlgError
        return lambda b, flip: np.asarray(dgetrs(factors, pivots, b, trans=int(not flip))[0])

    def _banded(self) -> Direct | None:
        """Factorise the system if it is triangular, or narrow enough in some order of points."""
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        rows, columns = entry_rows(self.chain), self.chain.indices
        offset = columns - rows
        if offset.min(initial=0) >= 0:
            return self._factorised("NATURAL")
        if self._order is None and np.abs(offset).max() > _WIDEST_BAND // 4:
            self._order = np.empty(self.size, dtype=columns.dtype)
            order = reverse_cuthill_mckee(self.chain + self.chain.T, symmetric_mode=True)
            self._order[order] = np.arange(self.size)
        if (place := self._order) is not None:
            rows = place[rows]
            offset = place[columns] - rows
        if (width := int(np.abs(offset).max())) > _WIDEST_BAND:  # a grid fills in little
            return self._factorised("COLAMD") if width**2 <= 9 * self.size else None
        direct = _band_solver(rows, offset, self.discount * self.chain.data, self.size)
        if direct is None or place is None:
            return direct

        def reordered(right: FloatArray, transposed: bool) -> FloatArray:
            ordered = np.empty_like(right)
            ordered[place] = right
            return direct(ordered, transposed)[place]

        return reordered

    def _factorised(self, ordering: str) -> Direct:
        from scipy.sparse.linalg import splu

        system = sparse.csc_array(sparse.eye_array(self.size) - self.discount * self.chain)
        try:
            factors = splu(system, permc_spec=ordering, diag_pivot_thresh=0.0)
        except RuntimeError:
            raise LostDigitsError from None
        return lambda b, flip: np.asarray(factors.solve(b, "T" if flip else "N"))


def _band_solver(rows: IntArray, offset: IntArray, entries: FloatArray, size: int) -> Direct | None:
    """Factorise the identity less these entries, each `offset` to the right of the diagonal.

    The transpose is factorised. Its columns are diagonally dominant, so no rows are swapped, and
    each solve is two plain triangular ones.
    """
    from scipy.linalg.blas import dtbsv
    from scipy.linalg.lapack import dgbtrf

    below, above = int(offset.max(initial=0)), -int(offset.min(initial=0))
    height = 2 * below + above + 1
    cells = np.multiply(rows, height, dtype=np.int64)
    cells += offset + (below + above)
    band = np.bincount(cells, -entries, size * height).reshape(-1, height).T
    band[below + above] += 1
    factors, pivots, failed = dgbtrf(band, below, above, overwrite_ab=True)
    if failed or (pivots != np.arange(size)).any():
        return None
    upper, lower = (
        np.asfortranarray(factors[below : below + above + 1]),
        np.asfortranarray(factors[below + above :]),
    )

    def solve(right: FloatArray, transposed: bool) -> FloatArray:
        if transposed:
            return np.asarray(dtbsv(above, upper, dtbsv(below, lower, right, lower=1, diag=1)))
        return np.asarray(
            dtbsv(below, lower, dtbsv(above, upper, right, trans=1), lower=1, diag=1, trans=1)
        )

    return solve
