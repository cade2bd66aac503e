"""The upper bound: the fast informed bound, lowered at beliefs by sawtooth interpolation.

The optimal value is convex. So with a bound c(s) at each corner of the simplex, and a bound v_i at
each of some beliefs b_i, it is at most

    b @ c + min_i fit_i(b) * (v_i - b_i @ c),    where fit_i(b) = min_s b(s) / b_i(s)

is how much of b_i fits inside b.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from toc_opt.core.informed import DOOMED, InformedBound, doomed
from toc_opt.core.mdp_solver import optimise
from toc_opt.core.optimum import GainingLoopError
from toc_opt.core.streams import Stream
from toc_opt.deadline import Deadline
from toc_opt.solvers.planner.blocks import CompiledPomdp
from toc_opt.solvers.planner.meter import WorkMeter
from toc_opt.support.arrays import BoolArray, FloatArray

_INFORMED_TOLERANCE = 1e-7
"""How far above its limit the informed bound may be left, as a share of the smallest reward."""

_LEAST_PROBABILITY = 1e-300
"""Its reciprocal is still a finite number."""

_BELIEF_ROUNDING = 1e-14
"""A belief whose probabilities each change by less than this share has not moved."""


def informed_bounds(
    model: CompiledPomdp, meter: WorkMeter, deadline: Deadline
) -> Iterator[FloatArray]:
    """Yield ever tighter bounds on the total after each (state, action), if any is finite.

    The first comes even if time is up. Raises as `InformedBound.bounds` does.
    """
    full = model.mdp.full
    reward = Stream(model.mdp.reward)
    known = None
    with suppress(GainingLoopError):  # the informed agent may not be able to follow it
        known = optimise(full, reward, deadline)
    meter.add(calls=2000, entries=200 * full.moves.nnz)
    if (
        known
        and known.upper_values is not None
        and deadline.passed
        and not full.criterion.open_ended
    ):
        yield full.ahead(known.upper_values)
        return
    informed = InformedBound(full, model.arrivals())
    meter.add(calls=1000, entries=100 * model.outcome_count)
    allowance = _INFORMED_TOLERANCE * model.mdp.finest
    for ceiling in informed.bounds(reward, deadline, allowance, known):
        meter.add(entries=ceiling.work)
        if ceiling.ahead is not None:
            yield ceiling.ahead


class Sawtooth:
    """The upper bound in one block.

    Attributes
    ----------
    informed : ndarray of shape (states, actions)
        A belief times this bounds the value of each action.
    corners : ndarray of shape (states,)
    beliefs, values : ndarray of shapes (points, states) and (points,)
    """

    def __init__(self, states: int, meter: WorkMeter) -> None:
        self.meter = meter
        self.informed = np.full((states, 1), np.inf)
        self.corners = np.full(states, np.inf)
        self.beliefs = np.zeros((0, states))
        self.values = np.zeros(0)
        self._reciprocals = np.zeros((states, 0))  # NaN where a point rules a state out
        self._point_at: dict[bytes, int] = {}

    def inform(self, informed: FloatArray) -> None:
        """Take in an informed bound that is tighter than the last."""
        self.informed = informed
        corners = informed.max(axis=1)
        # Zero bounds a doomed corner too, and does not swamp the others.
        self.corners = np.minimum(self.corners, np.where(doomed(corners), 0.0, corners))

    def value(self, beliefs: FloatArray) -> FloatArray:
        bound = beliefs @ self.corners
        self.meter.add(calls=4, entries=beliefs.size)
        if len(self.values):
            fit = np.full((len(beliefs), len(self.values)), np.inf)
            for chances, reciprocals in zip(beliefs.T, self._reciprocals, strict=True):
                np.fmin(fit, chances[:, None] * reciprocals, out=fit)
            below_corners = self.values - self.beliefs @ self.corners
            bound += np.minimum((fit * below_corners).min(axis=1), 0)
            states = len(self.corners)
            self.meter.add(calls=6 + 1.5 * states, entries=fit.size * states + self.beliefs.size)
        return np.asarray(np.minimum(bound, (beliefs @ self.informed).max(axis=1)))

    def add(self, belief: FloatArray, value: float) -> None:
        """Take in a bound at a belief. It replaces one at a belief that is all but the same."""
        if np.count_nonzero(belief) == 1 and not doomed(value):
            corner = belief.argmax()
            self.corners[corner] = min(self.corners[corner], value)
            return
        point = self._point_at.setdefault(belief.astype(np.float32).tobytes(), len(self.values))
        if point == len(self.values):
            self.beliefs = np.vstack([self.beliefs, belief])
            self.values = np.append(self.values, value)
            self._reciprocals = np.ascontiguousarray(np.column_stack([self._reciprocals, belief]))
        self.beliefs[point] = belief
        self.values[point] = value
        reciprocals = 1 / np.maximum(belief, _LEAST_PROBABILITY)
        self._reciprocals[:, point] = np.where(belief > 0, reciprocals, np.nan)
        self.meter.add(calls=10, entries=self.beliefs.size)


class UpperBackup(NamedTuple):
    """The best action at a belief, each branch's bound, and each group's successors."""

    action: int
    branch_values: FloatArray
    successors: list[FloatArray]


class UpperBound:
    """A bound on the optimal value at every belief. Beliefs need not sum to one.

    Parameters
    ----------
    ahead : ndarray of shape (states, actions)
        The first of the `informed_bounds`.
    """

    def __init__(self, model: CompiledPomdp, meter: WorkMeter, ahead: FloatArray) -> None:
        self.model = model
        self.meter = meter
        self.blocks = [Sawtooth(len(support.states), meter) for support in model.blocks]
        self.inform(ahead)

    def inform(self, ahead: FloatArray) -> None:
        """Take in a later one of the `informed_bounds`."""
        for support, sawtooth in zip(self.model.blocks, self.blocks, strict=True):
            action_values = support.reward + ahead[support.states]
            sawtooth.inform(np.where(support.barred == 0, action_values, DOOMED))
        self.meter.add(calls=6 * len(self.blocks), entries=4 * ahead.size)

    def value(self, block: int, beliefs: FloatArray) -> FloatArray:
        return self.blocks[block].value(beliefs)

    def value_at(self, block: int, belief: FloatArray) -> float:
        return float(self.value(block, belief[None])[0])

    def at_start(self) -> float:
        return sum((self.value_at(root.block, root.belief) for root in self.model.roots), 0.0)

    def tighten(self, block: int, belief: FloatArray, value: float) -> None:
        """Take in another bound at a belief."""
        if value < self.value_at(block, belief):
            self.blocks[block].add(belief, value)

    def back_up(self, block: int, belief: FloatArray) -> UpperBackup:
        """Lower the bound at a belief to that of its best action."""
        support = self.model.blocks[block]
        successors = support.successors_of_one(belief)
        branch_values = np.zeros(len(support.action))
        for group, beliefs in zip(support.groups, successors, strict=True):
            possible = beliefs.any(axis=1)
            branch_values[group.branches][possible] = self.value(group.block, beliefs[possible])
        action_values = support.action_values(belief, branch_values)
        if self.model.mdp.most_steps == np.inf:
            action_values[self._idle_actions(block, belief, successors)] = -np.inf
        backed_up = max(float(action_values.max()), DOOMED)
        self.blocks[block].add(belief, min(backed_up, self.value_at(block, belief)))
        self.meter.add(calls=10 + 4 * len(support.groups), entries=support.onward.size)
        return UpperBackup(int(action_values.argmax()), branch_values, successors)

    def _idle_actions(
        self, block: int, belief: FloatArray, successors: list[FloatArray]
    ) -> BoolArray:
        """Return the undiscounted actions that leave the belief as it is, which no policy needs."""
        support = self.model.blocks[block]
        idle: BoolArray = belief @ self.model.mdp.ending[support.states] == 0
        for group, beliefs in zip(support.groups, successors, strict=True):
            if group.block == block:
                unmoved = np.outer(beliefs.sum(axis=1), belief)
                moved = (np.abs(beliefs - unmoved) > _BELIEF_ROUNDING * beliefs).any(axis=1)
            else:
                moved = beliefs.any(axis=1)
            idle[support.action[group.branches][moved]] = False
        self.meter.add(calls=10 + 2 * len(support.groups))
        return idle
