"""Iterative solvers for ``(I - discount * chain) x = right``, each judged by its true residual."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from toc_opt.chains.factorisations import Factors
from toc_opt.chains.products import Halves
from toc_opt.support.arrays import FloatArray, IntArray, Sparse

_FINEST_RESIDUAL = 1e-15
"""No residual can be computed to less than this share of the solution."""

_SLOW_RATE = 0.8
"""Plain steps that shrink the residual by less than this would number over a hundred."""

_QUICK_RATE = 0.3
_QUICKENING = 0.999
"""GMRES would add nothing to steps that shrink the residual to that share, or by ever more."""

_RESTART = 20
"""The most vectors that GMRES holds."""

_MOST_REPEATS = 8

_FINEST_REDUCTION = 1e-9
"""What one cycle of GMRES can take off a residual before its own rounding tells."""

_STALLED_RATIO = 0.95
_MOST_STALLED_CYCLES = 10
"""GMRES is given up after so many cycles in a row that each leave that share of the residual."""


@dataclass(frozen=True, eq=False)
class Equations:
    """A right-hand side, for the system or its transpose, and the relative residual to reach."""

    right: FloatArray
    transposed: bool
    tolerance: float

    def goal(self, point: FloatArray) -> float:
        """Return the sum of residuals to reach: as asked, but no finer than rounding allows."""
        asked = self.tolerance * np.abs(self.right).sum()
        return float(max(asked, _FINEST_RESIDUAL * np.abs(point).sum()))


def iterate_plainly(
    chain: Sparse, discount: float, equations: Equations, point: FloatArray, *, closed: bool
) -> bool:
    """Improve `point` by ``x <- right + discount * chain @ x``, and give up if that proves slow.

    If the chain is `closed`, so that no probability leaves it, its slowest mode is the constant
    vector. That is removed exactly.
    """
    right = equations.right
    matrix = Halves(chain, transposed=equations.transposed)
    if closed and equations.transposed and point.sum() > 0:
        point *= right.sum() / (1 - discount) / point.sum()
    norm = np.inf
    step = 0
    while True:
        residual = matrix @ point
        residual *= discount
        residual += right
        residual -= point
        point += residual
        if closed and not equations.transposed:
            point += residual.mean() * discount / (1 - discount)
        if step % 8 < 2:
            goal = equations.goal(point)
        if np.abs(residual, out=residual).sum() <= goal:
            return True
        if step % 4 == 1:
            # The sum of a local residual only falls once it has spread out, but its norm does.
            last_norm = norm
            norm = float(np.sqrt(np.einsum("i,i", residual, residual)))
            if not norm < last_norm * _SLOW_RATE**4:
                return False
        step += 1


class Relaxation(Protocol):
    """A linear step whose fixed point is the solution, over the points in its own `order`."""

    order: IntArray | None
    work: float

    def residual(self, point: FloatArray, right: FloatArray, transposed: bool) -> FloatArray: ...

    def relax(self, point: FloatArray, right: FloatArray, transposed: bool) -> FloatArray: ...


class OlderFactors:
    """Corrections by the factors of a similar chain. If k rows differ, GMRES needs k + 1."""

    def __init__(self, chain: Sparse, discount: float, factors: Factors, work: float) -> None:
        self.order: IntArray | None = None
        self.work = work
        self._chain = chain
        self._discount = discount
        self._factors = factors

    def residual(self, point: FloatArray, right: FloatArray, transposed: bool) -> FloatArray:
        matrix = self._chain.T if transposed else self._chain
        return np.asarray(right + self._discount * (matrix @ point) - point)

    def relax(self, point: FloatArray, right: FloatArray, transposed: bool) -> FloatArray:
        return point + self._factors(self.residual(point, right, transposed), transposed)


class Accelerated:
    """Restarted GMRES on the fixed point of a relaxation, within an allowance of work.

    A relaxation maps x to ``G x + c``. GMRES solves ``(I - G) x = c``, which is never slower than
    repeating the map, and removes its few slow modes at a step each. Restarts spoil that where an
    error has far to drift, so after a cycle that falls short, each step repeats the map more often.

    Attributes
    ----------
    work : float
        What all solves so far have taken, in entries.
    """

    def __init__(self, relaxation: Relaxation, allowance: float) -> None:
        self.relaxation = relaxation
        self.work = 0.0
        self._allowance = allowance

    @property
    def unspent(self) -> float:
        return max(self._allowance - self.work, 0.0)

    def improve(self, equations: Equations, point: FloatArray) -> bool:
        """Improve `point`, and return whether it solves the equations."""
        order = slice(None) if self.relaxation.order is None else self.relaxation.order
        ordered = point[order]
        with np.errstate(all="ignore"):
            right = equations.right[order]
            solved = self._repeated(equations, right, ordered) or self._cycles(
                equations, right, ordered
            )
        point[order] = ordered
        return solved

    def _repeated(self, equations: Equations, right: FloatArray, point: FloatArray) -> bool:
        """Repeat the map while it is quick, or ever quicker, as it is where errors drain away."""
        size = np.inf
        rate = 1.0
        while self.unspent > 0:
            self.work += self.relaxation.work
            point[:] = self.relaxation.relax(point, right, equations.transposed)
            last_size = size
            size = np.abs(self.relaxation.residual(point, right, equations.transposed)).sum()
            if size <= equations.goal(point):
                return True
            if last_size < np.inf:
                last_rate = rate
                rate = size / last_size
                if not rate < max(_QUICK_RATE, _QUICKENING * last_rate):
                    break
        return False

    def _cycles(self, equations: Equations, right: FloatArray, point: FloatArray) -> bool:
        lowest = np.inf
        stalled_cycles = 0
        repeats = 1
        while True:
            residual = self.relaxation.residual(point, right, equations.transposed)
            size = float(np.abs(residual).sum())
            goal = equations.goal(point)
            made_progress = size < _STALLED_RATIO * lowest
            if size <= goal or (not made_progress and size <= 10 * goal):
                return True
            stalled_cycles = 0 if made_progress else stalled_cycles + 1
            lowest = min(lowest, size)
            steps_left = self.unspent / (repeats * self.relaxation.work)
            if steps_left < 1 or stalled_cycles > _MOST_STALLED_CYCLES or not np.isfinite(size):
                return False
            reduction = max(goal / size / 2, _FINEST_REDUCTION)
            steps = int(min(_RESTART, steps_left))
            correction, reached = self._cycle(
                residual, equations.transposed, reduction, steps, repeats
            )
            point += correction
            if not reached:
                repeats = min(2 * repeats, _MOST_REPEATS)

    def _cycle(
        self, residual: FloatArray, transposed: bool, reduction: float, steps: int, repeats: int
    ) -> tuple[FloatArray, bool]:
        """Return the solution for a residual after one cycle, and whether it met the reduction."""
        from scipy.sparse.linalg import LinearOperator, gmres

        zeros = np.zeros(len(residual))
        latest = zeros

        def relaxed(point: FloatArray, right: FloatArray) -> FloatArray:
            for _ in range(repeats):
                self.work += self.relaxation.work
                point = self.relaxation.relax(point, right, transposed)
            return point

        def less_relaxed(point: FloatArray) -> FloatArray:
            nonlocal latest
            latest = relaxed(point, zeros)
            return point - latest

        constant = relaxed(zeros, residual)
        operator = LinearOperator((len(zeros), len(zeros)), less_relaxed, dtype=float)
        _, unmet = gmres(operator, constant, rtol=reduction, restart=steps, maxiter=1)
        # GMRES ends by applying the operator to its solution x, which gives G x + c for nothing.
        return latest + constant, not unmet
