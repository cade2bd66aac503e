"""The prices of a fleet's capacity, and the bound that they give on every way of dispatching.

Charge ``price[t, human] >= 0`` for each ask, and pay it for each unit of capacity. No dispatcher
loses by that, and the units no longer depend on each other (Hawkins 2003; Adelman and Mersereau
2008). So for any prices::

    value <= sum over kinds of count * ceiling(prices) + sum of discount**t * price[t] @ capacity

where a ceiling bounds what one unit earns net of the prices. Units start together, so the first
steps each have their own prices, and the *tail* after them has one for each human.
"""

import math
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from toc_opt.deadline import Deadline
from toc_opt.fleets.early_prices import StackedPlans
from toc_opt.fleets.fleet import Fleet
from toc_opt.fleets.places import fully_informed, with_beliefs
from toc_opt.fleets.priced_unit import EarlyOptimum, PricedUnit, SteadyOptimum
from toc_opt.fleets.steady_prices import SteadyPrices, steady_prices
from toc_opt.fleets.units import UnitModel
from toc_opt.support.arrays import FloatArray, IntArray
from toc_opt.support.parallel import results_in_order

_ENTRIES_OF_A_FLEET = 6_000_000
_ENTRIES_OF_A_KIND = 3_000_000
"""The moves that the MDPs over beliefs may have. A million take about a second to build."""

_REFINEMENTS = ((0.03, 5e-2), (0.1, 2e-2), (1.0, 1e-3))
"""The share of those entries in each round of places, and the gap to which it is then priced."""

_GAP = _REFINEMENTS[-1][1]

_WEIGHT_OF_THE_TAIL = 0.02
_MOST_EARLY_STEPS = 200
"""Steps have their own prices until the discount has fallen so far, or there are so many."""

_TEMPERATURES = ((0.2, 0.04), (0.01,), (0.002, 0.0004))
"""As shares of what an ask gains, for each pass. Each adds plans, and the first prices the tail."""

_PASSES_IF_CUT = 2
"""A fleet whose early steps had to be cut loses more by that than the last pass would gain."""

_WORK_OF_A_DESCENT = 6e8
_FEWEST_SWEEPS = 12
_MOST_SWEEPS = 60
"""Each temperature gets about half a second. If that is too few sweeps, the steps are cut."""


@dataclass(frozen=True, eq=False, kw_only=True)
class CapacityPrices:
    """Prices of capacity, and what they prove. All amounts are maximised reward.

    Attributes
    ----------
    by_step : ndarray of shape (early steps + 1, humans)
        The price of one ask at each step, undiscounted. The last row holds for ever after.
    ceiling : float
        No policies of the units earn more in total, net of those prices.
    rent : ndarray of shape (humans,)
        The discounted sum of each human's prices: what one more adds to the bound.
    capacity : ndarray of shape (humans,)
    shares : tuple of ndarray of shape (early steps + 1, states, queries)
        For each kind, the chance that a unit of the relaxation is in a state of its core, and makes
        a query. The last row has the discounted visits from then on.
    stopped : bool
        Whether the deadline cut the search short.
    kinds : tuple of PricedUnit
    """

    by_step: FloatArray
    ceiling: float
    rent: FloatArray
    capacity: FloatArray
    shares: tuple[FloatArray, ...] = field(repr=False)
    stopped: bool = False
    kinds: tuple[PricedUnit, ...] = field(repr=False)

    @property
    def bound(self) -> float:
        """What no way of dispatching beats, in total over the units."""
        return self.bound_at(self.capacity)

    def bound_at(self, capacity: FloatArray) -> float:
        """Return the bound that these prices give for any capacity."""
        return self.ceiling + float(self.rent @ capacity)


def priced_capacity(
    fleet: Fleet,
    deadline: Deadline,
    executor: Executor | None = None,
    *,
    start: CapacityPrices | None = None,
) -> CapacityPrices:
    """Return prices with nearly the least bound. The bound is valid however soon time is up.

    `start` is the result for the same units at another capacity, whose work is reused.
    """
    search = _Search(fleet, deadline, executor)
    steady = search.one_price(start)
    best = search.by_step(steady)
    return replace(best, stopped=deadline.passed)


def bounding_kinds(fleet: Fleet, deadline: Deadline) -> list[PricedUnit]:
    """Return the MDP by which `priced_capacity` bounds each kind."""
    search = _Search(fleet, deadline, None)
    search.one_price(None)
    return search.kinds


def discounted_steps(fleet: Fleet, first: int) -> float:
    """Return the discounted steps in which a unit may run from step `first` on, seen from there."""
    if fleet.average:
        return 1.0
    left = max(_longest_horizon(fleet) - first, 0)
    if fleet.discount == 1:
        return float(left)
    return float((1 - fleet.discount**left) / (1 - fleet.discount))


def early_steps(fleet: Fleet) -> int:
    """Return how many steps are worth prices of their own. Under the average, none counts."""
    if fleet.average:
        return 0
    steps = min(_MOST_EARLY_STEPS, _longest_horizon(fleet))
    if fleet.discount == 0:
        return 1
    if fleet.discount < 1:
        steps = min(steps, math.ceil(math.log(_WEIGHT_OF_THE_TAIL, fleet.discount)))
    return int(steps)


def _longest_horizon(fleet: Fleet) -> float:
    return max(kind.problem.rules.horizon or math.inf for kind in fleet.kinds)


class _PlacesJob(NamedTuple):
    unit: UnitModel
    prices: FloatArray
    most_entries: float


def _with_beliefs(job: _PlacesJob, deadline: Deadline) -> PricedUnit:
    return with_beliefs(job.unit, job.prices, job.most_entries, deadline)


class _EarlyJob(NamedTuple):
    kind: PricedUnit
    by_step: FloatArray
    tail: SteadyOptimum


def _induced(job: _EarlyJob, _: Deadline) -> EarlyOptimum:
    return job.kind.early(job.by_step, job.tail)


class _Search:
    """First one price for all steps, on ever better places, and then prices by step."""

    def __init__(self, fleet: Fleet, deadline: Deadline, executor: Executor | None) -> None:
        self.fleet = fleet
        self.deadline = deadline
        self.executor = executor
        # No more asks can be made than there are units.
        self.capacity = np.minimum(list(fleet.capacity.values()), float(fleet.size))
        self.kinds: list[PricedUnit] = []

    def one_price(self, start: CapacityPrices | None) -> SteadyPrices:
        """Choose the places of `kinds`, and return the best prices that are alike at all steps."""
        fleet = self.fleet
        if start is not None:
            self.kinds = list(start.kinds)
            return self._steady(start.by_step[-1], _GAP)
        self.kinds = [fully_informed(UnitModel.of(kind, fleet.humans)) for kind in fleet.kinds]
        prices = np.zeros(len(fleet.humans))
        hiding = [at for at, kind in enumerate(self.kinds) if not kind.unit.core.fresh]
        if not hiding:
            return self._steady(prices, _GAP)

        steady = self._steady(prices, _REFINEMENTS[0][1])
        entries = min(_ENTRIES_OF_A_KIND, _ENTRIES_OF_A_FLEET / len(hiding))
        for share, gap in _REFINEMENTS:
            if self.deadline.passed:
                break
            coarser = list(self.kinds)
            jobs = [_PlacesJob(coarser[at].unit, steady.prices, share * entries) for at in hiding]
            refined = results_in_order(_with_beliefs, jobs, self.deadline, self.executor)
            for at, kind in zip(hiding, refined, strict=False):
                self.kinds[at] = kind
            finer = self._steady(steady.prices, gap)
            # A solve that the clock cut short has a valid ceiling, but may be far from tight.
            if self.deadline.passed and self._bound(finer) > self._bound(steady):
                self.kinds = coarser
            else:
                steady = finer
        return steady

    def _bound(self, steady: SteadyPrices) -> float:
        return steady.ceiling + float(self._rent(steady.prices[None]) @ self.capacity)

    def _rent(self, by_step: FloatArray) -> FloatArray:
        """Return the discounted sum of each human's prices, whose last row holds for ever."""
        discount = self.fleet.discount
        steps = len(by_step) - 1
        rent: FloatArray = discount ** np.arange(steps) @ by_step[:-1]
        if by_step[-1].any():
            rent += discount**steps * discounted_steps(self.fleet, steps) * by_step[-1]
        return rent

    def _steady(
        self, first: FloatArray, gap: float, step: int = 0, starts: list[FloatArray] | None = None
    ) -> SteadyPrices:
        """Return the best prices from some step on. Over endless steps, only zero gives a bound."""
        steps = discounted_steps(self.fleet, step)
        if 0 < steps < math.inf:
            limits = steps * self.capacity
        else:
            limits = np.full(len(first), math.inf)
            first = np.zeros(len(first))
        return steady_prices(
            self.kinds, limits, self.deadline, self.executor, first=first, gap=gap, starts=starts
        )

    def by_step(self, steady: SteadyPrices) -> CapacityPrices:
        """Return the best prices by step that descent finds from the steady ones."""
        no_steps = [np.zeros((0, *visits.shape)) for visits in steady.visits]
        best = self._result(np.zeros((0, len(self.capacity))), steady, steady.ceiling, no_steps)
        gain = self._gain_of_an_ask(steady)
        crowded = bool((self.capacity < self.fleet.size).any())
        if not (gain and crowded and early_steps(self.fleet) and _has_upper_values(steady)):
            return best

        tail = steady
        pairs = zip(self.kinds, tail.optima, strict=True)
        plans = [kind.plans(optimum.policy.action) for kind, optimum in pairs]
        stacked = self._stacked(plans, tail)
        affordable = int(_WORK_OF_A_DESCENT / _FEWEST_SWEEPS / stacked.work_per_step)
        steps = min(early_steps(self.fleet), max(affordable, 1))
        early = np.tile(steady.prices, (steps, 1))
        passes = _TEMPERATURES if steps < affordable else _TEMPERATURES[:_PASSES_IF_CUT]
        for temperatures in passes:
            sweeps = _WORK_OF_A_DESCENT / (steps * stacked.work_per_step)
            most = int(np.clip(sweeps, _FEWEST_SWEEPS, _MOST_SWEEPS))
            for share in temperatures:
                early = stacked.descend(early, self.capacity, share * gain, most, self.deadline)
            if self.deadline.passed:
                break
            chances, arrived = stacked.occupation(early, temperatures[-1] * gain)
            if tail is steady:
                tail = self._steady(tail.prices, _GAP, steps, arrived)
            optima = self._induced(early, tail)
            if optima is None:
                break
            counts = [kind.unit.count for kind in self.kinds]
            ceiling = float(np.dot(counts, [optimum.ceiling for optimum in optima]))
            best = min(best, self._result(early, tail, ceiling, chances), key=lambda x: x.bound)
            plans = [
                np.unique(np.vstack([old, optimum.plans]), axis=0)
                for old, optimum in zip(plans, optima, strict=True)
            ]
            stacked = self._stacked(plans, tail)
        return best

    def _stacked(self, plans: list[IntArray], tail: SteadyPrices) -> StackedPlans:
        return StackedPlans(self.kinds, plans, [optimum.values for optimum in tail.optima])

    def _induced(self, early: FloatArray, tail: SteadyPrices) -> list[EarlyOptimum] | None:
        """Return each kind's optimum under prices by step, or None if some kind is without."""
        if not _has_upper_values(tail):
            return None
        pairs = zip(self.kinds, tail.optima, strict=True)
        jobs = [_EarlyJob(kind, early, optimum) for kind, optimum in pairs]
        optima = list(results_in_order(_induced, jobs, self.deadline, self.executor))
        return optima if len(optima) == len(jobs) else None

    def _gain_of_an_ask(self, steady: SteadyPrices) -> float:
        """Return the mean of what the relaxation's asks gain, with their own prices paid back."""
        gained = 0.0
        asks = 0.0
        for kind, optimum, visits in zip(self.kinds, steady.optima, steady.visits, strict=True):
            second, best = np.sort(optimum.worth, axis=1)[:, -2:].T
            lead = np.where(np.isfinite(second), best - second, 0.0)
            asked = kind.unit.count * visits[:, 1:]
            gained += float((asked * (lead[:, None] + kind.unit.by_query(steady.prices)[1:])).sum())
            asks += float(asked.sum())
        return gained / asks if asks else 0.0

    def _result(
        self, early: FloatArray, tail: SteadyPrices, ceiling: float, chances: list[FloatArray]
    ) -> CapacityPrices:
        by_step = np.vstack([early, tail.prices])
        shares = [
            kind.by_state(np.concatenate([own, visits[None]]))
            for kind, own, visits in zip(self.kinds, chances, tail.visits, strict=True)
        ]
        return CapacityPrices(
            by_step=by_step,
            ceiling=ceiling,
            rent=self._rent(by_step),
            capacity=self.capacity,
            shares=tuple(shares),
            kinds=tuple(self.kinds),
        )


def _has_upper_values(steady: SteadyPrices) -> bool:
    return all(optimum.upper_values is not None for optimum in steady.optima)
