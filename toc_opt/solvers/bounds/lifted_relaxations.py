"""The three relaxations that `Splitting` solves, from the cheapest to the tightest."""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from toc_opt.core.core import Core
from toc_opt.core.evaluation import Evaluation
from toc_opt.models.lifting import Lifting, lifted_size
from toc_opt.solvers.bounds import rlt_dual
from toc_opt.solvers.bounds.splitting import Splitting
from toc_opt.support.arrays import FloatArray, IntArray, Sparse
from toc_opt.support.work import CALL_WORK

_RANK_TOLERANCE = 1e-7
"""A singular value below this share of the largest is dropped, which only relaxes the equations."""

_BASIS_ROUNDING = 1e-14
"""Times the condition number: the error of a computed basis, which every bound allows for."""

_CALLS_PER_STEP = 20
_PRODUCTS_PER_ENTRY = 100
"""A dense product does so many multiplications in the time that it takes to touch an entry."""


class _Bases(NamedTuple):
    """Orthonormal columns that span the rows of some equations, and their solutions."""

    row_space: FloatArray
    null_space: FloatArray
    error: float


def _bases(equations: Sparse, scale: FloatArray) -> _Bases:
    """Return the bases of some equations, over entries that have been divided by `scale`."""
    # Dividing by a row's own norm could make an equation of what is only rounding error.
    norms = np.sqrt((equations != 0) @ scale**2)
    _, sizes, basis = np.linalg.svd(equations.toarray() * scale / norms[:, None])
    rank = np.count_nonzero(sizes > _RANK_TOLERANCE * sizes[0])
    return _Bases(basis[:rank].T, basis[rank:].T, _BASIS_ROUNDING * sizes[0] / sizes[rank - 1])


def _root(matrix: Any) -> Any:
    """Return a factor of the semidefinite part of a symmetric matrix."""
    sizes, vectors = linalg.eigh(matrix.T, driver="evd", overwrite_a=True, check_finite=False)
    first = np.searchsorted(sizes, 0)
    return vectors[:, first:] * np.sqrt(sizes[first:])


def _projected(matrix: Any, down: Any, across: Any) -> Any:
    """Make a matrix's columns orthogonal to `down`, and its rows to `across`, in place."""
    matrix -= down @ (down.T @ matrix)
    matrix -= (matrix @ across) @ across.T
    return matrix


class Rlt(Splitting):
    """The products of occupations with factors: the RLT relaxation."""

    source = rlt_dual.SOURCE
    steps_per_bound = 250

    def __init__(self, lifting: Lifting, good: Evaluation | None) -> None:
        super().__init__(lifting, good)
        down = _bases(lifting.balances[:, self.rows], self.scale[self.rows])
        across = _bases(lifting.policy_equations[:, self.columns], self.scale[self.columns])
        self._exact = (down.row_space, across.row_space)
        self._rough = (down.row_space.astype(np.float32), across.row_space.astype(np.float32))
        self._error = down.error + across.error
        self._slope = self._normalise(_projected(self.objective.copy(), *self._exact))

    @staticmethod
    def step_work(core: Core) -> float:
        occupations, factors = lifted_size(core)
        per_entry = 5 + occupations / _PRODUCTS_PER_ENTRY  # five passes, and the projection
        return occupations * factors * per_entry + _CALLS_PER_STEP * CALL_WORK

    @staticmethod
    def _sides(lifting: Lifting) -> tuple[IntArray, IntArray]:
        first_occupation = 1 + lifting.factors
        rows = np.append(0, np.arange(first_occupation, lifting.size))
        return rows, np.arange(first_occupation)

    def _balanced(self, matrix: Any) -> Any:
        return _projected(matrix, *self._rough) + self.step * self._slope

    def _surplus(self, multipliers: FloatArray) -> FloatArray:
        lagrangian = self.objective + multipliers
        rounding = self._error * np.abs(lagrangian).max()
        return np.asarray(_projected(lagrangian, *self._exact) - multipliers + rounding)


class BlockSdp(Rlt):
    """RLT in which the blocks are semidefinite too: each corner's moments in its own state.

    The first set is then an intersection. Each step takes one round of Dykstra's projection on it.
    """

    source = "the SDP's dual, certified by Bellman residuals"

    def __init__(self, lifting: Lifting, good: Evaluation | None) -> None:
        super().__init__(lifting, good)
        self._cones = [
            np.concatenate([block for block in self.blocks if block.shape[1] == side])
            for side in {block.shape[1] for block in self.blocks}
        ]
        self._roots = [np.zeros(cone.shape) for cone in self._cones]
        self._cone_multipliers = np.zeros_like(self.point)

    def _signed(self, matrix: Any) -> Any:
        return super()._signed(matrix + self.step * self._cone_multipliers)

    def advance(self) -> None:
        uncorrected = (self._signed(self.point) / self.step - self._cone_multipliers).reshape(-1)
        for cone, root in zip(self._cones, self._roots, strict=True):
            sizes, vectors = np.linalg.eigh(uncorrected[cone])
            root[:] = vectors * np.sqrt(np.maximum(-sizes, 0))[:, None]
            self._cone_multipliers.reshape(-1)[cone] = root @ root.swapaxes(1, 2)
        super().advance()

    def _surplus(self, multipliers: FloatArray) -> FloatArray:
        surplus = super()._surplus(multipliers)
        for cone, root in zip(self._cones, self._roots, strict=True):
            surplus.reshape(-1)[cone] += root @ root.swapaxes(1, 2)
        return surplus


class DenseSdp(Splitting):
    """The products of all entries, as one matrix that is also semidefinite.

    The second set holds the matrices ``N Y N'``, where N spans the solutions of the equations and Y
    is semidefinite.
    """

    source = "the dense SDP's dual, certified by Bellman residuals"
    steps_per_bound = 100

    def __init__(self, lifting: Lifting, good: Evaluation | None) -> None:
        super().__init__(lifting, good)
        self.objective = (self.objective + self.objective.T) / 2
        bases = _bases(sparse.vstack([lifting.policy_equations, lifting.balances]), self.scale)
        self._exact = bases.null_space
        self._rough = bases.null_space.astype(np.float32)
        self._error = bases.error
        self._slope = self._normalise(self._exact.T @ self.objective @ self._exact)

    @staticmethod
    def step_work(core: Core) -> float:
        side = sum(lifted_size(core))
        per_entry = 20 + 5.5 * side / _PRODUCTS_PER_ENTRY  # as measured, mostly for eigenvectors
        return side**2 * per_entry + _CALLS_PER_STEP * CALL_WORK

    @staticmethod
    def _sides(lifting: Lifting) -> tuple[IntArray, IntArray]:
        return np.arange(lifting.size), np.arange(lifting.size)

    def _reduced(self, matrix: Any) -> Any:
        return self._rough.T @ matrix @ self._rough + self.step * self._slope

    def _balanced(self, matrix: Any) -> Any:
        root = self._rough @ _root(self._reduced(matrix))
        return root @ root.T

    def _surplus(self, multipliers: FloatArray) -> FloatArray:
        basis = self._exact
        lagrangian = self.objective + multipliers
        rounding = self._error * np.abs(lagrangian).max()
        reflected = 2 * self._signed(self.point) - self.point
        root = basis @ _root(-self._reduced(reflected) / self.step)  # of the cone's multiplier
        surplus = basis @ (basis.T @ lagrangian @ basis) @ basis.T - multipliers + root @ root.T
        return np.asarray((surplus + surplus.T) / 2 + rounding)
