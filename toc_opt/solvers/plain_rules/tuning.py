"""Tuning the choices of a list whose conditions are fixed, by sequential linear programming.

With g the gradient of the reward, G those of the rows and e their excesses, a step d solves

    maximise g d  subject to  e + G d <= 0,  |d| <= box,  and choices + d being choices.

That program has a few variables for each rule, however many states there are. What costs is the
exact evaluation after it, so a climb goes a step at a time and can be dropped when it falls behind.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from toc_opt.deadline import Deadline
from toc_opt.errors import NoValueError
from toc_opt.solvers.adapters import highs
from toc_opt.solvers.plain_rules.choices import PlainRules, as_rows
from toc_opt.support.arrays import FloatArray, typical

_ELASTIC = 1e4  # the cost of a unit of excess, far above any price since gradients are scaled to 1
_STEEPEST = 1e6  # scaled gradients are cut here, so that a huge penalty leaves the rest its digits
_PENALTY_RATIO = 1.5  # an excess must cost more than its price, or steps would not remove it
_ACCEPTED_SHARE = 0.05  # a step is taken if it gains this share of what was predicted
_WIDENING = 1.5  # gentler than the halving on a turn, so that an oscillation dies out
_CUT_RANGE = (0.1, 0.5)  # the usual safeguard on backtracking by a parabola
_CREDIBLE = 2.0  # at the peak of a parabola, the slope promises twice what is gained
_SMALLEST_BOX = 1e-12  # a smaller step is lost in the rounding of a probability


class Step(NamedTuple):
    """A change of choices, and the prices of the rows in the program that gave it."""

    change: FloatArray
    prices: FloatArray


class StepProgram:
    """The linear program of a step. It keeps one solver, which is slow to make."""

    def __init__(self, deadline: Deadline) -> None:
        self.deadline = deadline
        self._highs: Any = None

    def solve(self, here: PlainRules, box: FloatArray, excess: FloatArray) -> Step | None:
        """Return the best step in the box that removes an excess, or else that comes nearest."""
        partition = here.partition
        balance = partition.balance
        rows = len(excess)
        units = _units(here)
        scaled = np.maximum(here.gradients / units[:, None], -_STEEPEST)
        ceiling = as_rows(partition.open.ask, partition.open.act).ravel()
        # Steps are measured in units of the box, so that solver tolerances shrink with it.
        size = box.max()
        limits = np.hstack([scaled[1:], -np.eye(rows)])
        row, column = np.nonzero(limits)
        ends = balance.nnz + np.cumsum(np.bincount(row, minlength=rows))
        parts = (
            np.append(balance.data, limits[row, column]),
            np.append(balance.indices, column),
            np.append(balance.indptr, ends),
        )
        zeros = np.zeros(balance.shape[0])
        self._highs = highs.loaded(
            objective=np.append(scaled[0], np.full(rows, -_ELASTIC)),
            lower=np.append(np.maximum(-box, -here.choices) / size, np.zeros(rows)),
            upper=np.append(np.minimum(box, ceiling - here.choices) / size, np.full(rows, np.inf)),
            matrix=sparse.csr_array(parts, shape=(len(zeros) + rows, limits.shape[1])),
            row_lower=np.append(zeros, np.full(rows, -np.inf)),
            row_upper=np.append(zeros, -excess / units[1:] / size),
            highs=self._highs,
        )
        self._highs.setOptionValue("presolve", "off")
        if highs.run(self._highs, self.deadline.remaining) != "converged":
            return None
        solution = self._highs.getSolution()
        prices = np.maximum(solution.row_dual[len(zeros) :], 0) * units[0] / units[1:]
        return Step(size * np.array(solution.col_value[: len(box)]), prices)


def _units(here: PlainRules) -> FloatArray:
    """Return the size of each gradient. A huge penalty on a choice that is not made has no say."""
    reward = here.gradients[0]
    in_play = (here.choices > 0) | (reward > 0)
    units = np.abs(here.gradients).max(axis=1)
    units[0] = np.abs(reward).max(where=in_play, initial=0) or typical(reward)
    return np.where(units > np.finfo(float).tiny ** 0.5, units, 1.0)


class Climb:
    """One ascent of ``reward - penalty @ max(excess, 0)``, in a box that adapts to each choice.

    Parameters
    ----------
    ceiling : float
        A reward that rules are not expected to pass, such as that of the best table.

    Attributes
    ----------
    here : PlainRules
        The point reached, which may be a little outside the constraints.
    hoped : float
        What the last step was predicted to gain.
    """

    def __init__(
        self, start: PlainRules, prices: FloatArray, ceiling: float, program: StepProgram
    ) -> None:
        self.here = start
        self._ceiling = ceiling
        self.prices = prices
        self.hoped = np.inf
        self._program = program
        self._first_prices = prices
        self._penalty = _PENALTY_RATIO * prices
        self._box = np.ones(len(start.choices))
        self._last_change = np.zeros(len(start.choices))

    @property
    def outlook(self) -> float:
        """About what the point is worth once it is brought within the constraints.

        Far outside them a row's own price may be near zero, so it counts no less than at first.
        """
        prices = np.maximum(self.prices, self._first_prices)
        return float(self.here.reward - prices @ np.maximum(self.here.excess, 0))

    def step(self, tolerance: float) -> bool:
        """Try one step, and return False if none can gain this share of the value."""
        here = self.here
        step = self._planned()
        if step is not None and self.hoped > (credible := self._credible_gain()):
            self._box = np.minimum(self._box, np.abs(step.change).max()) * credible / self.hoped
            step = self._planned()
        if step is None or self.hoped <= tolerance * here.scale:
            return False
        merit = self._merit(here.reward, here.excess)
        there = here.moved(step.change)
        gained = -np.inf if there is None else self._merit(there.reward, there.excess) - merit
        if there is not None and gained > _ACCEPTED_SHARE * self.hoped:
            turned = step.change * self._last_change < 0
            self._box = np.where(turned, self._box / 2, np.minimum(self._box * _WIDENING, 1.0))
            self._last_change = step.change
            self.here = there
        else:
            # The parabola with the predicted slope and the gain found peaks at this share.
            peak = self.hoped / (2 * (self.hoped - gained))
            self._box = np.minimum(self._box, np.abs(step.change).max()) * np.clip(
                peak, *_CUT_RANGE
            )
        return True

    def _planned(self) -> Step | None:
        """Return the best step in the box, and set the prices and the hope by it."""
        here = self.here
        if self._box.max() < _SMALLEST_BOX:
            return None
        try:
            step = self._program.solve(here, self._box, here.excess)
        except NoValueError:  # the gradients have no digits left
            return None
        if step is None:
            return None
        self.prices = step.prices
        least_penalty = _PENALTY_RATIO * step.prices
        self._penalty = np.maximum(least_penalty, (self._penalty + least_penalty) / 2)
        change = here.gradients @ step.change
        predicted = self._merit(here.reward + change[0], here.excess + change[1:])
        self.hoped = predicted - self._merit(here.reward, here.excess)
        return step

    def _credible_gain(self) -> float:
        """Return the most that a step can promise before its box is plainly too wide."""
        here = self.here
        room = self._ceiling - self._merit(here.reward, here.excess)
        return _CREDIBLE * room if room > 0 else np.inf

    def _merit(self, reward: float, excess: FloatArray) -> float:
        return float(reward - self._penalty @ np.maximum(excess, 0))
