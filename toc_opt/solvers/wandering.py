"""Among optimal policies, one that ends soon and asks little.

Until the end, a safe move that costs nothing can be repeated at no loss, so an optimal policy may
take an astronomical number of steps. We then solve again with a cost on each step and each ask.
The highest cost whose policy is still optimal gives the soonest end.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.criteria import Criterion
from toc_opt.core.gaps import DEFAULT_GAP, GapScale
from toc_opt.core.mdp import Mdp
from toc_opt.core.mdp_solver import optimise
from toc_opt.core.queries import NOBODY
from toc_opt.core.streams import Stream
from toc_opt.deadline import Deadline
from toc_opt.errors import NoValueError

_COSTS = (1e-2, 1e-4, 1e-6, 1e-8, 1e-10)
"""What one step for each place is made to cost, as a share of the value, in the order tried."""

_SOONER = 0.5
"""Another policy is worth seeking, and taking, only if it needs under this share of the steps."""

_SPARE_SHARE = 0.5
"""A sooner policy may be this share of the gap below the bound, or of the default gap if finer."""

_MOST_STEPS_FOR_A_TRIFLE = 1e4
"""In steps for each place. An exact optimum that takes fewer gives up no more than rounding."""

AnyPolicy = TypeVar("AnyPolicy")


@dataclass(frozen=True, eq=False)
class Timed(Generic[AnyPolicy]):
    """A policy in any form, with its true reward and its expected steps."""

    policy: AnyPolicy
    reward: float
    steps: float


@dataclass(frozen=True, eq=False, kw_only=True)
class TieBreak:
    """The search for an optimal policy that ends sooner.

    Attributes
    ----------
    mdp, reward
        Those of an agent that sees everything. Where even it gains nothing by a cost, none will.
    bound, scale, gap
        What proves a policy optimal.
    """

    mdp: Mdp
    reward: Stream
    bound: float
    scale: GapScale
    gap: float
    deadline: Deadline

    def soonest(
        self, found: Timed[AnyPolicy], solve_at: Callable[[float], Timed[AnyPolicy] | None]
    ) -> AnyPolicy:
        """Return the policy found or a sooner one, given a way to solve at a cost for each step."""
        places = len(self.mdp.start)
        is_optimal = self.scale.gap(self.bound - found.reward) <= self.gap
        is_exact = self.bound - found.reward <= self.scale.resolution
        if found.steps <= places or not (is_optimal or is_exact):
            return found.policy
        least_reward = self._least_reward(found, is_exact=is_exact)
        most_steps = _SOONER * found.steps
        for share in _COSTS:
            cost = share * max(self.scale.scale, self.scale.resolution) / places
            informed = None if self.deadline.passed else self._informed(cost)
            if informed is None or informed.steps > most_steps:  # a lower cost is no sooner
                break
            if informed.reward < least_reward:
                continue
            other = solve_at(cost)
            if other is None or other.steps > most_steps:
                break
            if other.reward >= least_reward:
                return other.policy
        return found.policy

    def _least_reward(self, found: Timed[AnyPolicy], *, is_exact: bool) -> float:
        if is_exact and found.steps <= _MOST_STEPS_FOR_A_TRIFLE * len(self.mdp.start):
            spare = _SPARE_SHARE * self.scale.resolution
        else:
            spare = _SPARE_SHARE * self.scale.allowance(min(self.gap, DEFAULT_GAP))
        return min(found.reward, self.bound - spare)

    def _informed(self, cost: float) -> Timed[None] | None:
        """Return the totals of the agent that sees everything, at a cost for each step."""
        mdp = self.mdp
        try:
            best = optimise(mdp, self.reward + Stream(by_query=np.array([[-cost]])), self.deadline)
            visits = best.chain.visits(mdp.start)
        except NoValueError:  # a loop gains that no real agent can follow, or that a limit bars
            return None
        reward = visits @ best.weights.earned(mdp.payoff(self.reward))
        return Timed(None, float(reward), float(visits.sum()))


def may_wander(criterion: Criterion, places: int) -> bool:
    """Return whether steps are not discounted, and a policy may take more than there are places."""
    return criterion.discount == 1 and criterion.steps is None and criterion.most_steps > places


def with_step_cost(core: Core, cost: float) -> Core:
    """Return the core in which each step costs so much more, and each ask as much again."""
    is_ask = np.arange(len(core.queries)) != NOBODY
    costs = Stream(by_action=np.full((1, 1), cost), by_query=cost * is_ask[None, :])
    return replace(core, reward=core.reward + costs * -1)
