"""Relaxations of the products of a `Lifting`, solved by operator splitting.

The matrix of products lies in two sets that are each easy to project on. In the first, it is
non-negative and has symmetric blocks. In the second, its rows and columns meet the linear
equations. Over-relaxed Douglas-Rachford steps (ADMM) alternate between them in single precision.
No bound rests on their convergence: it is computed in double precision from the multipliers,
whatever those are.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import linalg, sparse

from toc_opt.core.core import Core
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.deadline import Deadline
from toc_opt.models.lifting import Lifting, lifted_size
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, typical

MOST_ENTRIES = 3000
_RANK_TOLERANCE = 1e-7
_OVER_RELAXATION = 1.8


def _bases(equations: Sparse, scale: FloatArray) -> tuple[FloatArray, FloatArray, float]:
    """Return bases of the scaled equations' row space and null space, and their rounding error."""
    # Dividing by a row's own norm could make an equation of what is only rounding error.
    matrix = equations.toarray() * scale / ((equations != 0) @ scale**2)[:, None] ** 0.5
    _, sizes, basis = linalg.svd(matrix)
    rank = np.count_nonzero(sizes > _RANK_TOLERANCE * sizes[0])
    return basis[:rank].T, basis[rank:].T, 1e-14 * sizes[0] / sizes[rank - 1]


def _root(matrix: Any) -> Any:
    """Return a factor of the semidefinite part of a symmetric matrix."""
    sizes, vectors = linalg.eigh(matrix.T, driver="evd", overwrite_a=True, check_finite=False)
    first = np.searchsorted(sizes, 0)
    return vectors[:, first:] * np.sqrt(sizes[first:])


class Splitting(ABC):
    """Maximises the reward over products of the entries `rows` with the entries `columns`.

    Parameters
    ----------
    good : Evaluation, optional
        That of a good policy, whose visits only scale the variables.

    Attributes
    ----------
    estimate : float
        The dual objective behind the last bound. Like `claimed`, it proves nothing.
    """

    source: str
    steps_per_bound: int

    def __init__(self, lifting: Lifting, good: Evaluation | None) -> None:
        self.lifting = lifting
        self.rows, self.columns = rows, columns = self._sides(lifting)
        core = lifting.core
        even = np.full(len(core.states), core.step_limit.steps / len(core.states))
        visits = good.state_visits if good else even
        usual = 1.5 * visits.mean()
        by_state = usual * np.sqrt(np.maximum(visits / visits.mean(), 0.2))
        self.scale = np.where(lifting.state < 0, usual, by_state[lifting.state])
        self.scale[: 1 + lifting.factors], self.scale[0] = 1.0, 2 / 3
        reward = lifting.total(core.reward)
        # Raising a huge penalty keeps the bound valid, and the other rewards within the precision.
        self.reward = np.maximum(reward, -1e3 * typical(reward))
        self.objective = np.zeros((len(rows), len(columns)))
        self.objective[:, 0] = (self.reward * self.scale)[rows] * self.scale[0]
        self.unit = 1.0
        place = np.full((2, lifting.size), -1)
        place[0, rows], place[1, columns] = np.arange(len(rows)), np.arange(len(columns))
        self.blocks = []
        for runs in lifting.runs:
            down, across = (part[part[:, 0] >= 0] for part in place[:, runs])
            block = down[:, None, :, None] * len(columns) + across[None, :, None, :]
            self.blocks.append(block.reshape(-1, *block.shape[2:]))
        self._entries = np.concatenate([block.ravel() for block in self.blocks])
        self._mirrors = np.concatenate([block.swapaxes(1, 2).ravel() for block in self.blocks])
        self.point = np.zeros(self.objective.shape, np.float32)
        self.step, self.iterations, self.estimate = 0.5, 0, np.inf

    @staticmethod
    @abstractmethod
    def step_seconds(core: Core) -> float:
        """Return about how long a step takes, or infinity where the method does not apply."""

    @classmethod
    def fits(cls, core: Core, seconds: float = np.inf, steps: int = 1) -> bool:
        """Return whether the method applies, and can take some steps in some seconds."""
        return steps * cls.step_seconds(core) < seconds

    @staticmethod
    @abstractmethod
    def _sides(lifting: Lifting) -> tuple[IntArray, IntArray]:
        """Return the entries of the rows and of the columns. Both begin with the number one."""

    @abstractmethod
    def _balanced(self, matrix: Any) -> Any:
        """Return the point of the second set nearest to `matrix` plus a step up the objective."""

    @abstractmethod
    def _surplus(self, multipliers: FloatArray) -> FloatArray:
        """Return a matrix whose product with any policy's matrix is at least the objective's."""

    def _normalise(self, slope: FloatArray) -> Any:
        """Set the unit by the part of the objective that the equations leave free."""
        self.unit = float(np.linalg.norm(slope) / np.sqrt(len(self.rows))) or 1.0
        self.objective /= self.unit
        return (slope / self.unit).astype(np.float32)

    def _symmetric(self, matrix: Any) -> Any:
        """Make the blocks symmetric, in place."""
        flat = matrix.reshape(-1)
        flat[self._entries] = (flat[self._entries] + flat[self._mirrors]) / 2
        return matrix

    def _signed(self, matrix: Any) -> Any:
        """Return the nearest point of the first set."""
        nearest = self._symmetric(matrix.copy())
        np.maximum(nearest, 0, out=nearest)
        nearest[0, 0] = self.scale[0] ** -2
        return nearest

    def advance(self) -> None:
        """Take one step."""
        signed = self._signed(self.point)
        move = self._balanced(2 * signed - self.point)
        move -= signed
        move *= _OVER_RELAXATION
        self.point += move
        self.iterations += 1

    def bounds(self, deadline: Deadline) -> Iterator[float]:
        """Yield a bound now and then, and one as the time ends."""
        reserve = 12 * self.step_seconds(self.lifting.core)
        while deadline.remaining > reserve:
            for _ in range(self.steps_per_bound):
                if deadline.remaining > reserve:
                    self.advance()
            if deadline.interrupted:
                return
            began, bound = deadline.elapsed, self.bound()
            reserve = 1.5 * (deadline.elapsed - began)
            yield bound
            if not np.isfinite(bound):
                return
            # A longer step brings the multipliers nearer to feasible, and a shorter one the point.
            dual, primal = (max(x - self.estimate, 1e-9 * self.unit) for x in (bound, self.claimed))
            self._set_step(self.step * float(np.clip(dual / primal, 0.3, 3) ** 0.4))

    def _set_step(self, step: float) -> None:
        signed, step = self._signed(self.point), min(max(step, 0.03), 10.0)
        self.point, self.step = signed + (self.point - signed) * (step / self.step), step

    def bound(self) -> float:
        """Return the bound that the present multipliers prove.

        Were they feasible, the surplus would be positive only at the constant entry, `estimate`.
        The rest is bounded over the rows for each column, and then over the columns.
        """
        lifting, rows, columns = self.lifting, self.rows, self.columns
        multipliers = (self._signed(self.point) - self.point).astype(float) / self.step
        surplus = self._symmetric(self._surplus(multipliers))
        surplus *= self.unit / np.outer(self.scale[rows], self.scale[columns])
        self.estimate, surplus[0, 0] = float(surplus[0, 0]), 0
        weights, by_column = np.zeros((lifting.size, len(columns))), np.zeros((lifting.size, 1))
        weights[rows] = np.maximum(surplus, 0)
        by_column[columns, 0] = lifting.most(weights)
        bound = self.estimate + float(lifting.most(by_column)[0])
        steps, floor = lifting.core.step_limit
        if bound < -1.01 * steps * lifting.core.reward.largest - 1e-9:  # no policy earns so little
            return floor
        return np.inf if np.isnan(bound) else max(bound, floor)

    def error(self, bound: float) -> float:
        """Return about how far a bound is from the relaxation's optimum."""
        return float(np.ptp([bound, self.estimate, self.claimed]))

    def _vector(self) -> FloatArray:
        vector = np.zeros(self.lifting.size)
        vector[self.rows] = self._signed(self.point)[:, 0] * self.scale[self.rows] * self.scale[0]
        return vector

    @property
    def claimed(self) -> float:
        """The objective at the present point, which need not be feasible."""
        return float(self.reward @ self._vector())

    def table(self) -> PolicyTable:
        """Return the policy that divides each state's occupation as the present point does."""
        return PolicyTable.following(self.lifting.core, self.lifting.by_cell(self._vector()))


def _sizes(core: Core) -> tuple[float, float]:
    occupations, factors = lifted_size(core)
    fits = occupations + factors <= MOST_ENTRIES and core.step_limit.steps < np.inf
    return (occupations, factors) if fits else (np.inf, np.inf)


class Rlt(Splitting):
    """The products of occupations with factors: the RLT relaxation."""

    source = "the RLT dual, certified by Bellman residuals"
    steps_per_bound = 250

    def __init__(self, lifting: Lifting, good: Evaluation | None) -> None:
        super().__init__(lifting, good)
        rows, factors = self.rows, self.columns
        down, _, error = _bases(lifting.balances[:, rows], self.scale[rows])
        across, _, other = _bases(lifting.policy_equations[:, factors], self.scale[factors])
        self._exact, self._error = (down, across), error + other
        self._fast = down.astype(np.float32), across.astype(np.float32)
        self._slope = self._normalise(self._within(self.objective.copy(), *self._exact))

    @staticmethod
    def step_seconds(core: Core) -> float:
        occupations, factors = _sizes(core)
        return occupations * factors * (5e-9 + 1e-11 * occupations)

    @staticmethod
    def _sides(lifting: Lifting) -> tuple[IntArray, IntArray]:
        first = 1 + lifting.factors
        return np.append(0, np.arange(first, lifting.size)), np.arange(first)

    @staticmethod
    def _within(matrix: Any, down: Any, across: Any) -> Any:
        matrix -= down @ (down.T @ matrix)
        matrix -= (matrix @ across) @ across.T
        return matrix

    def _balanced(self, matrix: Any) -> Any:
        return self._within(matrix, *self._fast) + self.step * self._slope

    def _surplus(self, multipliers: FloatArray) -> FloatArray:
        priced = self.objective + multipliers
        rounding = self._error * np.abs(priced).max()
        return np.asarray(self._within(priced, *self._exact) - multipliers + rounding)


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
        self._push = np.zeros_like(self.point)

    def _signed(self, matrix: Any) -> Any:
        return super()._signed(matrix + self.step * self._push)

    def advance(self) -> None:
        inside = (self._signed(self.point) / self.step - self._push).reshape(-1)
        for cone, root in zip(self._cones, self._roots, strict=True):
            sizes, vectors = np.linalg.eigh(inside[cone])
            root[:] = vectors * np.sqrt(np.maximum(-sizes, 0))[:, None]
            self._push.reshape(-1)[cone] = root @ root.swapaxes(1, 2)
        super().advance()

    def _surplus(self, multipliers: FloatArray) -> FloatArray:
        surplus = super()._surplus(multipliers)
        for cone, root in zip(self._cones, self._roots, strict=True):
            surplus.reshape(-1)[cone] += root @ root.swapaxes(1, 2)
        return surplus


class DenseSdp(Splitting):
    """The products of all entries, as one matrix that is also semidefinite."""

    source = "the dense SDP's dual, certified by Bellman residuals"
    steps_per_bound = 100

    def __init__(self, lifting: Lifting, good: Evaluation | None) -> None:
        super().__init__(lifting, good)
        self.objective = (self.objective + self.objective.T) / 2
        equations = sparse.vstack([lifting.policy_equations, lifting.balances])
        _, self._exact, self._error = _bases(equations, self.scale)
        self._fast = self._exact.astype(np.float32)
        self._slope = self._normalise(self._exact.T @ self.objective @ self._exact)

    @staticmethod
    def step_seconds(core: Core) -> float:
        side = sum(_sizes(core))
        return side**2 * (2e-8 + 5.5e-11 * side)

    @staticmethod
    def _sides(lifting: Lifting) -> tuple[IntArray, IntArray]:
        return np.arange(lifting.size), np.arange(lifting.size)

    def _reduced(self, matrix: Any) -> Any:
        return self._fast.T @ matrix @ self._fast + self.step * self._slope

    def _balanced(self, matrix: Any) -> Any:
        root = self._fast @ _root(self._reduced(matrix))
        return root @ root.T

    def _surplus(self, multipliers: FloatArray) -> FloatArray:
        basis, priced = self._exact, self.objective + multipliers
        reflected = 2 * self._signed(self.point) - self.point
        root = basis @ _root(-self._reduced(reflected) / self.step)
        surplus = basis @ (basis.T @ priced @ basis) @ basis.T - multipliers + root @ root.T
        return np.asarray((surplus + surplus.T) / 2 + self._error * np.abs(priced).max())
