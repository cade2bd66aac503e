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
from toc_opt.support.arrays import FloatArray, typical

_STEPS_ROUNDING = 1e-12
"""The relative error of a chance of ending, and of a count of steps."""

_MANY_STEPS = 1e6
"""A limit above this is of little use to a bound, so a tighter one is sought."""

_BONUS_SHARES = (0.5, 0.05, 1e-3, 1e-5)
"""The bonuses to try, as shares of a typical reward. A larger one gives a tighter limit."""

_FLOOR_DEPTH = 100
"""The floor lies this many times the amounts in play below the best value."""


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
        ending = self.ending_chance
        rewards = np.broadcast_to(self.reward.by_action, ending.shape)
        if not self.open_action.all():
            rewards = rewards[self.open_move]
            ending = ending[self.open_move]
        same_steps = self.criterion.steps is not None or _all_alike(ending)
        return RewardRange.of(rewards, shiftable=same_steps)

    @cached_property
    def step_limit(self) -> StepLimit:
        """The most steps that matter. They are infinite where a loop costs nothing."""
        criterion = self.criterion
        if not criterion.open_ended:
            return StepLimit((criterion.steps or criterion.most_steps) * (1 + _STEPS_ROUNDING))
        try:
            limit = StepLimit(optimise(self.mdp, STEPS).bound)
        except NoValueError:  # some policy goes on for ever
            limit = StepLimit(math.inf)
        assert self.reward.by_action is not None
        usual_reward = typical(self.reward.by_action)
        if limit.steps <= _MANY_STEPS or not usual_reward:
            return limit
        for share in _BONUS_SHARES:
            with suppress(NoValueError):  # a loop gains with this bonus, so try a smaller
                return min(limit, self._steps_of_good_policies(share * usual_reward))
        return limit

    def _steps_of_good_policies(self, bonus: float) -> StepLimit:
        """Return the limit that follows if all loops still lose with a bonus at each step.

        Then ``reward + bonus * steps <= bound`` for every policy. So one whose reward is at least
        ``bound - depth`` takes at most ``depth / bonus`` steps.
        """
        best = optimise(self.mdp, self.reward + STEPS * bonus)
        steps = float(self.start @ best.chain.values(np.where(best.values != 0, 1.0, 0.0)))
        ask_cost = Stream(by_query=self.reward.by_query).largest
        in_play = abs(best.bound) + (bonus + ask_cost) * max(steps, 1)
        depth = _FLOOR_DEPTH * float(in_play)
        return StepLimit(depth / bonus, floor=best.bound - depth)


def _all_alike(chances: FloatArray) -> bool:
    return bool(np.ptp(chances) <= _STEPS_ROUNDING * chances.max())
