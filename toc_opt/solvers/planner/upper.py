"""The upper bound: the fast informed bound, lowered at beliefs by sawtooth interpolation."""

from collections import deque
from contextlib import suppress

import numpy as np

from toc_opt.core.informed import DOOMED, InformedBound, doomed
from toc_opt.core.mdp_solver import optimise
from toc_opt.core.optimum import GainingLoopError
from toc_opt.core.streams import Stream
from toc_opt.deadline import Deadline
from toc_opt.solvers.planner.blocks import Compiled
from toc_opt.support.arrays import BoolArray, FloatArray


class _Points:
    """Beliefs in one block at which the bound is known to be below the plane of the corners."""

    def __init__(self, informed: FloatArray) -> None:
        self.informed, corners = informed, informed.max(axis=1)
        self.corners = np.where(doomed(corners), 0.0, corners)  # which would swamp the others
        self.beliefs, self.values = np.zeros((0, len(informed))), np.zeros(0)
        self.inverse = self.beliefs.T  # by state and belief; NaN where a state is ruled out
        self.known: dict[bytes, int] = {}

    def value(self, beliefs: FloatArray) -> FloatArray:
        bound = beliefs @ self.corners
        if len(self.values):
            # How much of each known belief fits inside each of these.
            fits = np.full((len(beliefs), len(self.values)), np.inf)
            for chances, inverse in zip(beliefs.T, self.inverse, strict=True):
                np.fmin(fits, chances[:, None] * inverse, out=fits)
            bound += np.minimum((fits * (self.values - self.beliefs @ self.corners)).min(axis=1), 0)
        return np.asarray(np.minimum(bound, (beliefs @ self.informed).max(axis=1)))

    def lower(self, belief: FloatArray, value: float) -> None:
        if np.count_nonzero(belief) == 1 and not doomed(value):
            self.corners[belief.argmax()] = min(self.corners[belief.argmax()], value)
            return
        at = self.known.setdefault(belief.astype(np.float32).tobytes(), len(self.values))
        if at == len(self.values):
            self.beliefs = np.vstack([self.beliefs, belief])
            self.inverse = np.ascontiguousarray(np.column_stack([self.inverse, belief]))
            self.values = np.append(self.values, value)
        self.beliefs[at], self.values[at] = belief, value
        self.inverse[:, at] = np.where(belief > 0, 1 / np.maximum(belief, 1e-300), np.nan)


class Upper:
    """A bound on the optimal value at every belief. Beliefs need not sum to one."""

    def __init__(self, model: Compiled, ahead: FloatArray) -> None:
        self.model = model
        self.points = [
            _Points(np.where(block.barred == 0, block.reward + ahead[block.states], DOOMED))
            for block in model.blocks
        ]

    @classmethod
    def informed(cls, model: Compiled, deadline: Deadline) -> "Upper | None":
        """Return the fast informed bound, if a finite one can be proved in time.

        Raises as `InformedBound.bounds` does.
        """
        dynamics, known = model.dynamics, None
        full, reward = dynamics.full, Stream(dynamics.reward)
        with suppress(GainingLoopError):  # the informed agent may not be able to follow it
            known = optimise(full, reward, deadline.part(0.6))
        if (
            known
            and known.ceiling is not None
            and deadline.passed
            and not full.criterion.open_ended
        ):
            return cls(model, full.ahead(known.ceiling))
        bounds = InformedBound(full, model.arrivals()).bounds(
            reward, deadline.part(0.2), 1e-7 * dynamics.finest, known
        )
        ahead = deque(bounds, maxlen=1)[0].ahead
        return None if ahead is None else cls(model, ahead)

    def lower(self, block: int, belief: FloatArray, value: float) -> None:
        """Take in another bound at a belief."""
        if value < self.value(block, belief[None])[0]:
            self.points[block].lower(belief, value)

    def value(self, block: int, beliefs: FloatArray) -> FloatArray:
        return self.points[block].value(beliefs)

    def at_start(self) -> float:
        return float(
            sum(self.value(block, belief[None])[0] for _, block, belief in self.model.roots)
        )

    def back_up(self, block: int, belief: FloatArray) -> tuple[int, FloatArray, list[FloatArray]]:
        """Lower the bound at a belief; return the best action, branches' worth and successors."""
        own = self.model.blocks[block]
        following, branches = (
            [part[0] for part in own.successors(belief[None])],
            np.zeros(len(own.action)),
        )
        for fan, beliefs in zip(own.fans, following, strict=True):
            possible = beliefs.any(axis=1)
            branches[fan.branches][possible] = self.value(fan.block, beliefs[possible])
        worth = own.worth(belief, branches)
        if self.model.dynamics.most_steps == np.inf:
            worth[_idle(self.model, block, belief, following)] = -np.inf
        most = max(worth.max(), DOOMED)
        self.points[block].lower(belief, float(min(most, self.value(block, belief[None])[0])))
        return int(worth.argmax()), branches, following


def _idle(
    model: Compiled, block: int, belief: FloatArray, following: list[FloatArray]
) -> BoolArray:
    """Return the undiscounted actions that leave the belief as it is, which no policy needs."""
    own = model.blocks[block]
    idle: BoolArray = belief @ model.dynamics.ending[own.states] == 0
    for fan, beliefs in zip(own.fans, following, strict=True):
        moved = beliefs.any(axis=1)
        if fan.block == block:
            moved = (np.abs(beliefs - np.outer(beliefs.sum(axis=1), belief)) > 1e-14 * beliefs).any(
                axis=1
            )
        idle[own.action[fan.branches][moved]] = False
    return idle
