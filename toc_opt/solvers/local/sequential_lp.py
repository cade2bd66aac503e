"""Sequential linear programming with a trust region (Fletcher and Sainz de la Maza's method).

The reward and the rows are smooth in a policy's *choices*: the probabilities of its queries, and of
its actions jointly with the query before them. With g the gradient of the reward, G those of the
rows and e their excesses, a step d solves

    maximise g d  subject to  e + G d <= 0,  |d| <= box,  and choices + d being choices.

A step is judged by the merit ``reward - penalty @ max(excess, 0)``. The box has a width for each
choice, and shrinks along those that oscillate, which lets an ascent settle on randomised optima.

Tables by state (`ascent`) and lists of plain rules (`plain_rules.tuning`) both climb in this way.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from toc_opt.core.evaluation import Evaluation
from toc_opt.deadline import Deadline
from toc_opt.solvers.adapters import highs
from toc_opt.support.arrays import FloatArray, Sparse, typical

UNVISITED_WEIGHT = 1e-7
"""A share of the steps that lets unvisited states prepare for visits, and moves no gradient."""

ACCEPTED_SHARE = 0.05
"""A step is taken if it gains this share of what was predicted."""

_ELASTIC_COST = 1e4
"""The cost of a unit of excess. Gradients are scaled to 1, so it is far above any usual price."""

_STEEPEST = 1e6
"""Scaled gradients are cut here, so that a huge penalty leaves the rest its digits."""

_FLAT = np.finfo(float).tiny ** 0.5
"""A gradient below this is none, and to divide by it could overflow."""

_PENALTY_RATIO = 1.5
"""An excess must cost more than its price, or steps would not remove it."""

_WIDENING = 1.5
"""Gentler than the halving on a turn, so that an oscillation dies out."""

_SMALLEST_BOX = 1e-13
"""A smaller step is all but lost in the rounding of a probability."""


def gradient_weights(evaluation: Evaluation) -> FloatArray:
    """Return the visits to each pair, with a trace of weight on the states that have none."""
    core = evaluation.core
    unvisited = (evaluation.state_visits == 0)[core.pair_state]
    trace = UNVISITED_WEIGHT * evaluation.steps / len(core.states)
    return np.asarray(evaluation.visits + trace * unvisited * core.usual_belief)


class Linearisation(NamedTuple):
    """Some choices, the ways in which they may change, and what that would do to first order.

    Attributes
    ----------
    choices : ndarray of shape (choices,)
    ceiling : ndarray of shape (choices,), or float
        One for each choice that is open, and zero for the others.
    balance : sparse array of shape (equations, choices)
        A change keeps the probabilities consistent if it leaves these rows at zero.
    gradients : ndarray of shape (1 + rows, choices)
        Those of the reward, and then of each row's total.
    """

    choices: FloatArray
    ceiling: FloatArray | float
    balance: Sparse
    gradients: FloatArray

    def units(self) -> FloatArray:
        """Return the size of each gradient. A penalty on a choice that is not made has no say."""
        reward = self.gradients[0]
        in_play = (self.choices > 0) | (reward > 0)
        units = np.abs(self.gradients).max(axis=1)
        units[0] = np.abs(reward).max(where=in_play, initial=0) or typical(reward)
        return np.where(units > _FLAT, units, 1.0)


class Step(NamedTuple):
    """A change of choices, and the prices of the rows in the program that gave it."""

    change: FloatArray
    prices: FloatArray


class StepProgram:
    """The linear program of a step. It keeps one solver, which is slow to make.

    Parameters
    ----------
    warm : bool
        Whether to start from the last basis, for which all programs must have one shape.
    margin : float
        How far inside the limits to aim, in units of each row's gradient.
    most_pivots : float
        The simplex iterations that all programs may take together.
    """

    def __init__(
        self,
        deadline: Deadline,
        *,
        warm: bool = False,
        margin: float = 0.0,
        most_pivots: float = math.inf,
    ) -> None:
        self.deadline = deadline
        self._warm = warm
        self._margin = margin
        self._pivots_left = most_pivots
        self._highs: Any = None

    def solve(self, here: Linearisation, box: FloatArray, excess: FloatArray) -> Step | None:
        """Return the best step in the box that removes an excess, or else that comes nearest."""
        rows = len(excess)
        equations = here.balance.shape[0]
        units = here.units()
        scaled = np.maximum(here.gradients / units[:, None], -_STEEPEST)
        room = -excess / units[1:] - self._margin * (excess != 0)
        lowest = np.maximum(-box, -here.choices)
        highest = np.minimum(box, here.ceiling - here.choices)

        # Steps are measured in units of the box, so that solver tolerances shrink with it. After
        # the choices comes one variable for each row, which is the excess that is left.
        size = box.max()
        basis = self._highs.getBasis() if self._warm and self._highs else None
        self._highs = highs.loaded(
            objective=np.append(scaled[0], np.full(rows, -_ELASTIC_COST)),
            lower=np.append(lowest / size, np.zeros(rows)),
            upper=np.append(highest / size, np.full(rows, np.inf)),
            matrix=_stacked(here.balance, np.hstack([scaled[1:], -np.eye(rows)])),
            row_lower=np.append(np.zeros(equations), np.full(rows, -np.inf)),
            row_upper=np.append(np.zeros(equations), room / size),
            highs=self._highs,
        )
        if not self._converges_from(basis):
            return None
        solution = self._highs.getSolution()
        change = size * np.array(solution.col_value[: len(box)])
        prices = np.maximum(solution.row_dual[equations:], 0) * units[0] / units[1:]
        return Step(change, prices)

    def _converges_from(self, basis: Any) -> bool:
        solver = self._highs
        solver.setOptionValue("presolve", "off")
        if basis and basis.valid:
            solver.setBasis(basis)
        is_counted = self._pivots_left < math.inf
        if is_counted:
            highs.configure(solver, {"simplex_iteration_limit": max(int(self._pivots_left), 0)})
        stop = highs.run(solver, self.deadline.remaining)
        if is_counted:
            self._pivots_left -= solver.getInfo().simplex_iteration_count
        return stop == "converged"


def _stacked(top: Sparse, bottom: FloatArray) -> Sparse:
    """Return sparse rows over dense ones, which may be longer. `sparse.vstack` is far slower."""
    row, column = np.nonzero(bottom)
    row_ends = top.nnz + np.cumsum(np.bincount(row, minlength=len(bottom)))
    data = np.append(top.data, bottom[row, column])
    indices = np.append(top.indices, column)
    indptr = np.append(top.indptr, row_ends)
    shape = (top.shape[0] + len(bottom), bottom.shape[1])
    return sparse.csr_array((data, indices, indptr), shape=shape)


class TrustRegion:
    """How far each choice may move in a step, and the penalty by which a step is judged."""

    def __init__(self, choices: int, radius: float, prices: FloatArray) -> None:
        self.box = np.full(choices, radius)
        self._penalty = _PENALTY_RATIO * prices
        self._last_change = np.zeros(choices)

    @property
    def collapsed(self) -> bool:
        return bool(self.box.max() < _SMALLEST_BOX)

    def reprice(self, prices: FloatArray) -> None:
        """Raise the penalty to the prices at once, or lower it half-way (Powell's rule)."""
        least_penalty = _PENALTY_RATIO * prices
        self._penalty = np.maximum(least_penalty, (self._penalty + least_penalty) / 2)

    def fine(self, excess: FloatArray) -> float:
        """Return what the merit takes from the reward for some excess."""
        return float(self._penalty @ np.maximum(excess, 0))

    def gain(self, reward_gained: float, excess_before: FloatArray, excess: FloatArray) -> float:
        """Return the change in merit."""
        removed = np.maximum(excess_before, 0) - np.maximum(excess, 0)
        return float(reward_gained + self._penalty @ removed)

    def accept(self, change: FloatArray) -> None:
        """Halve the box of the choices that turned back, and widen that of the others."""
        turned = change * self._last_change < 0
        self.box = np.where(turned, self.box / 2, np.minimum(self.box * _WIDENING, 1.0))
        self._last_change = change

    def shrink(self, change: FloatArray, factor: float) -> None:
        """Cut the box to a factor of a step that went too far."""
        self.box = np.minimum(self.box, np.abs(change).max()) * factor
