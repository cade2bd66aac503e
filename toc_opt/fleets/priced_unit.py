"""One kind of unit as an MDP that bounds it, and that MDP's optimum when asks have prices."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from toc_opt.core.backups import DeterministicPolicy
from toc_opt.core.ceilings import BACKUP_ROUNDING
from toc_opt.core.mdp import Mdp
from toc_opt.core.mdp_solver import optimise
from toc_opt.core.optimum import Optimum
from toc_opt.core.streams import Stream
from toc_opt.deadline import Deadline
from toc_opt.fleets.fleet import naming_unit
from toc_opt.fleets.units import UnitModel
from toc_opt.support.arrays import FloatArray, IntArray, one_hot

_TOLERANCE = 1e-8
"""Relative to a unit's value, of which its gain from asking may be a thousandth."""

_VISITS_TOLERANCE = 1e-8
"""Visits only steer the prices, so no bound rests on them."""


@dataclass(frozen=True, eq=False)
class SteadyOptimum:
    """A kind's best policy when each human has one price for all steps.

    Attributes
    ----------
    ceiling : float
        No policy earns more, net of the prices, from the start that was given.
    values, upper_values : ndarray of shape (places,)
        The policy's values, and a bound on those of every policy. The average has no such bound.
    worth : ndarray of shape (places, queries)
    visits : ndarray of shape (places, queries)
        Discounted, from the start that was given.
    reward : float
        What the policy earns from there, before the prices.
    """

    ceiling: float
    values: FloatArray
    upper_values: FloatArray | None
    policy: DeterministicPolicy
    worth: FloatArray
    visits: FloatArray
    reward: float


class EarlyOptimum(NamedTuple):
    """A kind's ceiling under prices by step, and the `plans` that it takes to earn that."""

    ceiling: float
    plans: IntArray


@dataclass(frozen=True, eq=False)
class PricedUnit:
    """A kind of unit, and an MDP that earns at least what one can, whatever the prices."""

    unit: UnitModel
    mdp: Mdp
    reward: Stream

    def _priced_reward(self, prices: FloatArray) -> Stream:
        return self.reward + Stream(by_query=-self.unit.by_query(prices)[None, :])

    def optimum(
        self, prices: FloatArray, deadline: Deadline, guess: FloatArray | None = None
    ) -> Optimum:
        """Return the MDP's optimum at one price for each human."""
        with naming_unit(self.unit.name):
            reward = self._priced_reward(prices)
            return optimise(self.mdp, reward, deadline, _TOLERANCE, guess=guess)

    def steady(
        self,
        prices: FloatArray,
        deadline: Deadline,
        *,
        start: FloatArray | None = None,
        guess: FloatArray | None = None,
    ) -> SteadyOptimum:
        """Return that optimum with its totals, from the MDP's own start or from another."""
        best = self.optimum(prices, deadline, guess)
        ceiling = best.bound
        if start is None:
            start = self.mdp.start
        elif best.upper_values is not None:
            ceiling = float(start @ best.upper_values)
        policy = best.weights.policy
        visits = best.chain.visits(start, tolerance=_VISITS_TOLERANCE).clip(0)
        return SteadyOptimum(
            ceiling=ceiling,
            values=best.values,
            upper_values=best.upper_values,
            policy=policy,
            worth=best.backup.worth,
            visits=visits[:, None] * one_hot(policy.query, len(self.unit.query_human)),
            reward=float(visits @ best.weights.earned(self.mdp.payoff(self.reward))),
        )

    @property
    def choices(self) -> Mdp:
        """The MDP without any choices that risk never ending, where only ending has a value."""
        return self.mdp.ending_surely[0] if self.mdp.criterion.open_ended else self.mdp

    def early(self, by_step: FloatArray, tail: SteadyOptimum) -> EarlyOptimum:
        """Return the optimum by backward induction from the bounds of the tail.

        ``v[t] = max over queries of (worth against v[t + 1]) - price[t]``. A backup keeps order, so
        a bound on the values of step t + 1 gives one on those of step t.
        """
        assert tail.upper_values is not None
        mdp = self.choices
        payoff = mdp.payoff(self.reward)
        values = tail.upper_values
        action = tail.policy.action
        plans = [self.plans(action)]
        for prices in self.unit.by_query(by_step)[::-1]:
            backup = mdp.backup(values, payoff)
            values = (backup.worth - prices).max(axis=1)
            values += BACKUP_ROUNDING * np.abs(values)
            changed = ((backup.action != action) & mdp.possible).any(axis=1)
            action = backup.action
            if changed.any():
                plans.append(self.plans(action, np.flatnonzero(changed)))
        return EarlyOptimum(float(mdp.start @ values), np.unique(np.vstack(plans), axis=0))

    def plans(self, action: IntArray, places: IntArray | None = None) -> IntArray:
        """Return a row for each open query at some places, given an action for each signal.

        A *plan* is a place, a query, and the action on each signal, or -1 if it cannot be heard.
        """
        mdp = self.choices
        if places is None:
            places = np.arange(len(action))
        at, query = np.nonzero(mdp.open_query[places])
        place = places[at]
        heard = mdp.possible[place] & (mdp.signal_query == query[:, None])
        return np.column_stack([place, query, np.where(heard, action[place], -1)])

    def asks(self, by_query: FloatArray, humans: int) -> FloatArray:
        """Return amounts by query, on the last axis, as amounts by the fleet's humans."""
        return np.asarray(by_query @ one_hot(self.unit.query_human, humans))

    def by_state(self, by_place: FloatArray) -> FloatArray:
        """Return amounts of shape (steps, places, queries), summed over each state's places."""
        steps, _, queries = by_place.shape
        summed = np.zeros((len(self.unit.core.states), steps, queries))
        np.add.at(summed, self.mdp.state, by_place.swapaxes(0, 1))
        return summed.swapaxes(0, 1)
