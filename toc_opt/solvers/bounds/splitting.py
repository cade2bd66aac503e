"""Operator splitting for the relaxations of the products of a `Lifting`.

The matrix of products lies in two sets that are each easy to project on. In the first, it is
non-negative and has symmetric blocks. In the second, its rows and columns meet the linear
equations. Over-relaxed Douglas-Rachford steps (ADMM) alternate between them in single precision:

    X = first(Z),    Z += over_relaxation * (second(2 X - Z + step * objective) - X).

No bound rests on their convergence: it is computed in double precision from the multipliers
``(X - Z) / step``, whatever those are. The relaxations themselves are in `lifted_relaxations`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.deadline import Deadline
from toc_opt.models.lifting import Lifting, lifted_size
from toc_opt.solvers.bounds.driver import Bound
from toc_opt.support.arrays import FloatArray, IntArray, typical

MOST_ENTRIES = 3000
"""The longest lifted vector. Setting up takes a dense decomposition with about that side."""

_OVER_RELAXATION = 1.8

_FIRST_STEP = 0.5
_SHORTEST_STEP = 0.03
_LONGEST_STEP = 10.0
_ERROR_RATIOS = (0.3, 3)
_STEP_DAMPING = 0.4
"""Each bound multiplies the step by the ratio of the errors, in that range, to this power."""

_LEAST_ERROR = 1e-9
"""In units of the objective. It keeps the ratio of the errors finite."""

_ONE_SCALE = 2 / 3
_VISITS_SCALE = 1.5
_RARE_VISITS = 0.2
"""Each entry is divided by a scale: the number one by the first of these, a factor by one, and an
occupation by the second times the geometric mean of its state's visits and the average visits. A
state counts as visited at least the third times the average."""

_WORST_RELEVANT_REWARD = 1e3
"""In typical rewards. Raising a penalty to this keeps the bound valid, and the other rewards within
single precision."""

_INFEASIBLE_FACTOR = 1.01
_INFEASIBLE_MARGIN = 1e-9
"""A bound must be clearly below the worst conceivable total to prove that there is no policy."""

_STEPS_PER_CERTIFICATE = 12
"""Computing a bound takes about as long as so many steps."""

_RESERVE = 1.5
"""Steps stop when the time left is so many times that of computing a bound."""


class Splitting(ABC):
    """Maximises the reward over products of the entries `rows` with the entries `columns`.

    Parameters
    ----------
    good : Evaluation, optional
        That of a good policy, whose visits only scale the variables.

    Attributes
    ----------
    blocks : list of ndarray
        For each state, the flat positions of the square blocks that must be symmetric.
    estimate : float
        The dual objective behind the last bound. Like `claimed`, it proves nothing.
    cut_short : bool
        Whether the clock has stopped the steps.
    """

    source: str
    steps_per_bound: int

    def __init__(self, lifting: Lifting, good: Evaluation | None) -> None:
        self.lifting = lifting
        self.rows, self.columns = self._sides(lifting)
        self.scale = _scales(lifting, good)

        reward = lifting.total(lifting.core.reward)
        self.reward = np.maximum(reward, -_WORST_RELEVANT_REWARD * typical(reward))
        self.objective = np.zeros((len(self.rows), len(self.columns)))
        self.objective[:, 0] = (self.reward * self.scale)[self.rows] * self.scale[0]
        self.unit = 1.0

        self.blocks = _symmetric_blocks(lifting, self.rows, self.columns)
        self._entries = np.concatenate([block.ravel() for block in self.blocks])
        self._mirrors = np.concatenate([block.swapaxes(1, 2).ravel() for block in self.blocks])

        self.point = np.zeros(self.objective.shape, np.float32)
        self.step = _FIRST_STEP
        self.iterations = 0
        self.estimate = np.inf
        self.cut_short = False

    @staticmethod
    def fits(core: Core, most_entries: float = math.inf) -> bool:
        """Return whether the lifted vector is short enough, and there is a limit on the steps."""
        short = sum(lifted_size(core)) <= min(most_entries, MOST_ENTRIES)
        return short and core.step_limit.steps < math.inf

    @staticmethod
    @abstractmethod
    def step_work(core: Core) -> float:
        """Return the work of one step."""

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

    def bounds(self, deadline: Deadline) -> Iterator[Bound]:
        """Yield a bound after every `steps_per_bound` steps, and one as the time ends."""
        work = (self.steps_per_bound + _STEPS_PER_CERTIFICATE) * self.step_work(self.lifting.core)
        reserve = None
        while not self.cut_short:
            if not self._advance_within(deadline, reserve):
                return
            began = deadline.elapsed
            bound = self.bound()
            reserve = _RESERVE * (deadline.elapsed - began)
            yield Bound(bound, self.source, work)
            if not np.isfinite(bound):
                return
            self._balance_errors(bound)

    def _advance_within(self, deadline: Deadline, reserve: float | None) -> bool:
        """Take the steps before a bound, and return whether to compute it.

        They are cut short to keep back `reserve` seconds for that. Until a bound has been timed,
        the steps themselves show how long it will take.
        """
        began = deadline.elapsed
        kept_back = reserve or 0.0
        for taken in range(self.steps_per_bound):
            if deadline.remaining <= kept_back:
                self.cut_short = True
                return taken > 0 and not deadline.interrupted
            self.advance()
            if reserve is None:
                kept_back = _STEPS_PER_CERTIFICATE * (deadline.elapsed - began) / (taken + 1)
        return True

    def _balance_errors(self, bound: float) -> None:
        """A longer step brings the multipliers nearer to feasible, and a shorter one the point."""
        least = _LEAST_ERROR * self.unit
        dual_error = max(bound - self.estimate, least)
        primal_error = max(self.claimed - self.estimate, least)
        ratio = np.clip(dual_error / primal_error, *_ERROR_RATIOS)
        step = self.step * float(ratio**_STEP_DAMPING)
        step = min(max(step, _SHORTEST_STEP), _LONGEST_STEP)

        signed = self._signed(self.point)
        self.point = signed + (self.point - signed) * (step / self.step)  # keeps the multipliers
        self.step = step

    def bound(self) -> float:
        """Return the bound that the present multipliers prove.

        Were they feasible, the surplus would be positive only at the constant entry, `estimate`.
        The rest is bounded over the rows for each column, and then over the columns.
        """
        lifting = self.lifting
        multipliers = (self._signed(self.point) - self.point).astype(float) / self.step
        surplus = self._symmetric(self._surplus(multipliers))
        surplus *= self.unit / np.outer(self.scale[self.rows], self.scale[self.columns])
        self.estimate = float(surplus[0, 0])
        surplus[0, 0] = 0

        weights = np.zeros((lifting.size, len(self.columns)))
        weights[self.rows] = np.maximum(surplus, 0)
        by_column = np.zeros((lifting.size, 1))
        by_column[self.columns, 0] = lifting.most(weights)
        bound = self.estimate + float(lifting.most(by_column)[0])

        steps, floor = lifting.core.step_limit
        worst_total = -steps * lifting.core.reward.largest
        if bound < _INFEASIBLE_FACTOR * worst_total - _INFEASIBLE_MARGIN:
            return floor
        return np.inf if np.isnan(bound) else max(bound, floor)

    def error(self, bound: float) -> float:
        """Return about how far a bound is from the relaxation's optimum."""
        return float(np.ptp([bound, self.estimate, self.claimed]))

    def _vector(self) -> FloatArray:
        """Return the lifted vector at the present point: the products with the number one."""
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


def _scales(lifting: Lifting, good: Evaluation | None) -> FloatArray:
    """Return what each entry of the vector is divided by."""
    core = lifting.core
    visits = np.full(len(core.states), core.step_limit.steps / len(core.states))
    if good is not None:
        visits = good.state_visits
    usual = _VISITS_SCALE * visits.mean()
    by_state = usual * np.sqrt(np.maximum(visits / visits.mean(), _RARE_VISITS))
    scale = np.where(lifting.state < 0, usual, by_state[lifting.state])
    scale[0] = _ONE_SCALE
    scale[1 : 1 + lifting.factors] = 1.0
    return np.asarray(scale)


def _symmetric_blocks(lifting: Lifting, rows: IntArray, columns: IntArray) -> list[IntArray]:
    """Return, for each state, the flat positions of the products of each two of its runs."""
    row_of = np.full(lifting.size, -1)
    row_of[rows] = np.arange(len(rows))
    column_of = np.full(lifting.size, -1)
    column_of[columns] = np.arange(len(columns))
    blocks = []
    for runs in lifting.runs:
        down = row_of[runs[row_of[runs[:, 0]] >= 0]]
        across = column_of[runs[column_of[runs[:, 0]] >= 0]]
        block = down[:, None, :, None] * len(columns) + across[None, :, None, :]
        blocks.append(block.reshape(-1, *block.shape[2:]))
    return blocks
