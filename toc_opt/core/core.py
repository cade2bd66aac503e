"""A problem as solvers see it: dynamics, a stream to maximise, and constraints."""

import math
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from toc_opt.core.dynamics import Dynamics
from toc_opt.core.gaps import RewardRange
from toc_opt.core.mdp_solver import optimise
from toc_opt.core.streams import STEPS, Constraint, LinearLimit, Stream
from toc_opt.errors import NoValueError
from toc_opt.support.arrays import typical


class StepLimit(NamedTuple):
    """No policy worth `floor` or more takes over `steps` discounted steps."""

    steps: float
    floor: float = -math.inf


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Core(Dynamics):
    """Maximise the total of `reward`, subject to `constraints`.

    Attributes
    ----------
    reward : Stream
        Net of the costs of asking.
    sign : float
        What turns a maximised reward into the user's value.
    """

    reward: Stream
    constraints: tuple[Constraint, ...] = ()
    deterministic: bool = False
    sign: float = 1.0

    def constrained(self, constraints: Sequence[Constraint]) -> "Core":
        """Return the core with other constraints. It shares the matrices made so far."""
        core = copy(self)
        core.__dict__.update(self.__dict__, constraints=tuple(constraints))
        core.__dict__.pop("rows", None)
        return core

    @cached_property
    def rows(self) -> tuple[LinearLimit, ...]:
        return tuple(constraint.row(self.criterion.steps) for constraint in self.constraints)

    @cached_property
    def reward_range(self) -> RewardRange:
        assert self.reward.by_action is not None
        rewards, ending = (
            np.broadcast_to(self.reward.by_action, self.ending_chance.shape),
            self.ending_chance,
        )
        if not self.open_action.all():
            rewards, ending = rewards[self.open_move], ending[self.open_move]
        shiftable = self.criterion.steps is not None or np.ptp(ending) <= 1e-12 * ending.max()
        return RewardRange.of(rewards, bool(shiftable))

    @cached_property
    def step_limit(self) -> StepLimit:
        """The most steps that matter. They are infinite where a loop costs nothing."""
        if not self.criterion.open_ended:
            return StepLimit((self.criterion.steps or self.criterion.most_steps) * (1 + 1e-12))
        limit = StepLimit(math.inf)
        with suppress(NoValueError):
            limit = StepLimit(optimise(self.mdp, STEPS).bound)
        assert self.reward.by_action is not None
        for bonus in typical(self.reward.by_action) * np.array([0.5, 0.05, 1e-3, 1e-5]):
            # If loops still lose with this bonus a step, reward + bonus * steps is bounded above.
            with suppress(NoValueError):
                if limit.steps > 1e6 and bonus:
                    best = optimise(self.mdp, self.reward + STEPS * bonus)
                    steps = self.start @ best.chain.values(np.where(best.values != 0, 1.0, 0.0))
                    asking = Stream(by_query=self.reward.by_query).largest
                    room = 100 * float(abs(best.bound) + (bonus + asking) * max(steps, 1))
                    return min(limit, StepLimit(room / bonus, best.bound - room))
        return limit
