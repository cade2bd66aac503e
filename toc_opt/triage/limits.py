"""Prices at which the limits hold on new cases, with some confidence.

The fitted models would put a limit's price where they expect it to be just kept. But they err, and
most of all in the tails, where a limit bites. So each price is set by trial on the past cases: it
is the least at which an upper bound on the real mean keeps the level (Bates and others, 2021,
"Distribution-free, risk-controlling prediction sets").
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from toc_opt.core.streams import constraint_name
from toc_opt.errors import InputError
from toc_opt.problems.margins import NO_MARGIN
from toc_opt.support.arrays import FloatArray
from toc_opt.support.wording import percent
from toc_opt.triage.decider import WIDEST_MARKUP
from toc_opt.triage.sampling import distinct_cases
from toc_opt.triage.tally import Tally
from toc_opt.triage.terms import MeanLimit, Terms
from toc_opt.triage.trial import Run, Trial
from toc_opt.triage.unreviewed import described

_MOST_CELLS = 2_000_000
_LEAST_CASES = 5000
"""Prices are tried on a sample with so many words times labels times cases, or of so many cases."""

_PRICE_RANGE = 1e6
"""At its highest price, a unit of a limit costs so many times the dearest error."""

_FIRST_STEP = 1.25
"""A margin seldom moves a price by more than this factor from the models' own."""

_PRICE_PRECISION = WIDEST_MARKUP / 200
"""As a share of the price. It splits a tie to within half a percent of its cases."""

_CLOSE_ENOUGH = 0.002
"""The search stops sooner where a lower price could use only this share more of the level."""

_MOST_ROOM_FOR_UNKNOWN = 0.5
"""The share of a limit that may be set aside for cases whose truth is never known."""

_MOST_ROUNDS = 30
_OVERSHOOT = 0.01
"""Limits that push each other up would creep. Each further round raises a price this much more."""


class LimitError(InputError):
    """The past cases cannot show that a limit holds, at any price."""


@dataclass(frozen=True, eq=False)
class _Side:
    """One side of a limit, as ``mean(cost) <= level``. Both are negated for `at_least`."""

    limit: str
    kind: str
    cost: FloatArray
    level: float

    @property
    def name(self) -> str:
        return constraint_name(self.kind, self.limit)

    @property
    def room(self) -> float:
        """How far the level is above the least cost. With none, every other cost is barred."""
        return self.level - float(self.cost.min())

    @property
    def sign(self) -> int:
        return 1 if self.kind == "at_most" else -1


def _sides(terms: Terms) -> list[_Side]:
    sides = []
    for name, limit in terms.limits.items():
        if limit.at_most is not None:
            sides.append(_Side(name, "at_most", limit.cost, limit.at_most))
        if limit.at_least is not None:
            sides.append(_Side(name, "at_least", -limit.cost, -limit.at_least))
    return sides


def with_limits_kept(trial: Trial, terms: Terms, prices: Mapping[str, float]) -> dict[str, float]:
    """Return some prices, with each limit's the least at which the trial shows that it holds."""
    prices = dict(prices)
    if not terms.limits:
        return prices
    cells_per_case = len(trial.job.words) * len(trial.job.labels)
    search = _Search(trial.first(max(_MOST_CELLS // cells_per_case, _LEAST_CASES)), terms)
    sides = [side for side in _sides(terms) if side.room > 0]
    prices |= {side.name: search.highest_price(side) for side in _sides(terms) if side.room <= 0}
    unsettled = sides
    for rounds_done in range(_MOST_ROUNDS):
        overshoot = _OVERSHOOT * max(rounds_done - 1, 0)
        for side in unsettled:
            prices[side.name] = search.least_price(side, prices) * (1 + overshoot)
        run = search.trial.by_rule(terms, prices)
        unsettled = [side for side in sides if search.bound(side, run) > side.level]
        if not unsettled:
            return prices
    raise search.failure(unsettled[0], prices)


def at_expected_levels(trial: Trial, terms: Terms, prices: Mapping[str, float]) -> Terms:
    """Return the terms with each limit at what the models expect of it at some prices.

    A limit that has no price there is dropped.
    """
    run = trial.by_rule(terms, prices)
    limits = {}
    for side in _sides(terms):
        if prices[side.name] > 0:
            limit = terms.limits[side.limit]
            level = Tally(trial, run, terms).expected_mean(limit.cost)
            limits[side.limit] = MeanLimit(limit.cost, **{side.kind: level})
    return replace(terms, limits=limits)


@dataclass(frozen=True, eq=False)
class _Search:
    trial: Trial
    terms: Terms

    def bound(self, side: _Side, run: Run) -> float:
        """Return the most that a side's mean may be on new cases."""
        amounts = Tally(self.trial, run, self.terms).amounts(side.cost)
        if self.terms.confidence == NO_MARGIN:
            return amounts.mean()
        return amounts.at_most(self.terms.confidence)

    def highest_price(self, side: _Side) -> float:
        """Return a price at which nothing that a case could lose outweighs the limit."""
        steps = np.diff(np.unique(side.cost))
        least_step = steps.min() if len(steps) else 1.0
        most_at_stake = self.trial.job.largest_regret * self.trial.cases.stake.max()
        return float(_PRICE_RANGE * most_at_stake / least_step)

    def least_price(self, side: _Side, prices: Mapping[str, float]) -> float:
        """Return the least price at which a side holds, with the other prices as they are."""

        def excess(price: float) -> float:
            run = self.trial.by_rule(self.terms, {**prices, side.name: price})
            return (self.bound(side, run) - side.level) / side.room

        if excess(0.0) <= 0:
            return 0.0
        highest = self.highest_price(side)
        guess = min(prices.get(side.name) or highest / _PRICE_RANGE, highest)
        price = _least_that_holds(excess, guess, highest)
        if price is None:
            raise self.failure(side, {**prices, side.name: highest})
        return price

    def failure(self, side: _Side, prices: Mapping[str, float]) -> LimitError:
        """Return the error for a side that does not hold at the best prices found."""
        names = [each.name for each in _sides(self.terms)]
        if len(names) > 1:
            claim = f"{', '.join(names)} hold together"
        else:
            bound = side.sign * self.bound(side, self.trial.by_rule(self.terms, prices)) + 0.0
            words = side.kind.replace("_", " ")
            level = side.sign * side.level
            claim = f"{side.limit!r} is {words} {level:g}; they show only {words} {bound:.3g}"
        return LimitError(
            f"{distinct_cases(self.trial.cases):,} past cases cannot show with "
            f"{percent(self.terms.confidence)} confidence that {claim}. "
            "Give more cases, loosen a limit, or lower --confidence"
        )


def _least_that_holds(
    excess: Callable[[float], float], guess: float, highest: float
) -> float | None:
    """Return about the least price at which a falling `excess` is not positive, if there is one.

    Steps that grow bracket it, and bisection of its logarithm closes in.
    """
    excess = cache(excess)
    lowest = highest / _PRICE_RANGE**3
    low = guess
    high = guess
    step = _FIRST_STEP
    while excess(high) > 0:
        if high >= highest:
            return None
        low = high
        high = min(high * step, highest)
        step **= 2
    while excess(low) <= 0:
        if low <= lowest:
            return low
        high = low
        low = max(low / step, lowest)
        step **= 2
    while high / low > 1 + _PRICE_PRECISION and excess(high) < -_CLOSE_ENOUGH:
        middle = math.sqrt(low * high)
        if excess(middle) > 0:
            low = middle
        else:
            high = middle
    return high


def refuse_limits_on_unknown_truth(trial: Trial, terms: Terms) -> None:
    """Raise if cases of a kind whose truth is never known could use up much of a limit.

    The limit could be kept, but only by treating every such case as the worst.
    """
    regions = trial.evidence.truth.regions
    if not regions or terms.confidence == NO_MARGIN:
        return
    unknown_share = np.average(trial.evidence.truth.unknown, weights=trial.cases.weight)
    for side in _sides(terms):
        at_worst = unknown_share * np.ptp(side.cost, axis=0).max()
        if 0 < _MOST_ROOM_FOR_UNKNOWN * side.room < at_worst:
            raise LimitError(
                f"the limit {side.limit!r} cannot be shown to hold, since next to no case has a "
                f"truth where {described(regions[0])}. Find the truth of a random sample of those, "
                "or trust the fitted model with --confidence 0.5"
            )
