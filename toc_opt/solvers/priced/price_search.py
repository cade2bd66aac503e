"""The fast path for one constraint: the master needs no LP, and its prices can be aimed.

At a fixed price the optimum is a line over the limit that no feasible policy can beat, and its
policy is a point under all such lines. Two policies that straddle the limit mix to meet it.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from toc_opt.core.backups import Backup
from toc_opt.core.core import Core
from toc_opt.core.mdp import FAR_SIGHTED_DISCOUNT
from toc_opt.core.optimum import PRECISION, GainingLoopError, MdpEvaluator
from toc_opt.core.rough_iteration import MANY_PLACES, RoughIteration, suits_rough_iteration
from toc_opt.core.streams import priced
from toc_opt.errors import LostDigitsError
from toc_opt.solvers.priced.clearing import AskMarket
from toc_opt.solvers.priced.columns import Column
from toc_opt.solvers.priced.pricing import Pricing
from toc_opt.solvers.priced.right_slopes import HAIR, LEAST_SIZE
from toc_opt.solvers.priced.two_policies import TwoPolicyMix, price_of, use_of
from toc_opt.support.arrays import FloatArray

_MOST_PRICES = 200
_MOST_PRICES_TO_FIT = 8
"""If so many rising prices give no policy within the limit, there may be none."""

_AIMED_PRICES = 3
"""The first few prices come from the bids. After that, the columns tell more."""

_AIM_PROGRESS = 0.8
"""An aim that leaves this share of the way to the limit shows that visits do not stay put."""

_FARTHEST_ALONG = -3
"""Further out, the line through two columns is a worse guess than the nearer of them."""

_SAME_PRICE = 1e-14
_TIGHTENING = 0.1
"""Where the best price has been tried and the gap is still open, it is solved this much finer."""

_STEERED_ROUNDS = 8
_STEERING_TOLERANCE = 1e-3
"""Visits that are this near the truth put the price near enough."""

_STEERING_PACE = 0.2
"""Each round of steering solves its visits this much more finely than the last."""

_STATES_WORTH_STEERING = 50
_FEW_CHANGES = 2
_MANY_KINKS = 8

_AT_A_KINK = 1e-6
"""A mix with less weight on one of its two policies is, in effect, the other."""

_FINEST_SLOPE_GAP = 100 * PRECISION
"""Two columns' totals show their slope to no finer a gap than this."""

_AGREEMENT = 0.5
"""Times the square root of the gap. Two slopes that differ by less are within 1% at the default."""

_MOST_SHARPENINGS = 6
"""Prices that are tried for the slope alone. One or two are nearly always enough."""

_GOOD_PROGRESS = 1 / 3
"""A price that leaves less than this share of the excess was well chosen."""

_FIRST_PRICE = 0.01
"""With no bids to go by, as a share of a step's reward for each unit of the row."""

_FIRST_STEP = 0.02
_STEP_GROWTH = 4
_MOST_GROWINGS = 5
"""Until two columns straddle the limit, the price moves by a share that grows at each attempt."""

_OVERSHOOT = 0.04
"""An aim goes past the limit by this share of the way to it."""

_SHY_OF_ENDS = 0.98
"""Keeps an interpolated price from being either of the two that it lies between."""


def searchable(core: Core) -> bool:
    """Return whether a fresh problem has one constraint, and a search of its price suits it.

    Without a discount the best flow may need loops, which only column generation can add. A large
    problem is searched first all the same, since that is much the quicker where it does not.
    """
    undiscounted = core.criterion.open_ended or core.criterion.average
    return len(core.rows) == 1 and (not undiscounted or len(core.states) > MANY_PLACES)


class PriceSearch(Pricing):
    """Chooses the prices to try. Columns are kept, so that other limits can reuse them."""

    def bound_at(self, limit: float) -> float:
        return self.bound(np.array([limit]))

    def at_price(self, price: float, tolerance: float) -> Column:
        """Add the column of a price, starting along the line through the nearest ones."""
        newest_first = self.columns[::-1]
        near = sorted(newest_first, key=lambda column: abs(price_of(column) - price))[:2]
        if not near:
            return self.column_at(np.array([price]), tolerance)
        values = near[0].values
        visits = near[0].visits
        span = price_of(near[-1]) - price_of(near[0])
        along = (price - price_of(near[0])) / span if span else 0.0
        if along > _FARTHEST_ALONG and values is not None and near[-1].values is not None:
            values = values + along * (near[-1].values - values)
        return self.column_at(np.array([price]), tolerance, values, visits)

    def solve(self, limit: float, gap: float) -> TwoPolicyMix | None:
        """Try prices until the best mix is within a gap of the bound, or nothing more helps.

        It is None where no mix keeps the limit, or a loop gains at some price.
        """
        tolerance = self.tolerance_for(gap)
        if not self.columns:
            self._first(limit, tolerance)
        last_excess = math.inf
        mix = None
        sharpenings = 0
        for attempt in range(_MOST_PRICES):
            if any(column.loop for column in self.columns):
                return None
            mix = TwoPolicyMix.best(self.columns, limit)
            excess = math.inf
            sharper = None
            if mix is not None:
                self.offer(mix.mixture, self.bound_at(limit))
                excess = self.bound_at(limit) - mix.mixture.reward
                if excess <= self.allowance(mix.mixture, gap) and self._slope_is_right(mix, gap):
                    sharper = self._sharper_price(mix, limit, gap, sharpenings)
                    if sharper is None:
                        break
                    sharpenings += 1
            nothing_fits = mix is None and attempt > _MOST_PRICES_TO_FIT
            if nothing_fits or self.deadline.passed:
                break
            going_well = excess < _GOOD_PROGRESS * last_excess
            price = sharper or self._next_price(limit, mix, attempt, going_well=going_well)
            if self._has_tried(price):
                if tolerance <= PRECISION:
                    break
                tolerance = max(_TIGHTENING * tolerance, self.tolerance_for(PRECISION))
            last_excess = excess
            self.at_price(price, tolerance)
        return mix

    def price(self, mix: TwoPolicyMix, limit: float, gap: float) -> float:
        """Return what one more unit of the limit is worth, at a mix that is within a gap.

        The chord between two policies can miss the curve's slope by the square root of the gap.
        What the places would bid is then a far better guide.
        """
        if gap <= PRECISION or mix.over is mix.under or self._market is None:
            return mix.price
        size = max(abs(limit), LEAST_SIZE * mix.under.visits.sum())
        by_bids = self._market.price_between(mix, limit + HAIR * size)
        if by_bids is None:
            return mix.price
        if mix.weight <= _AT_A_KINK:  # a concave curve starts no flatter than its chord
            return max(by_bids, mix.price)
        return by_bids

    def _sharper_price(
        self, mix: TwoPolicyMix, limit: float, gap: float, sharpenings: int
    ) -> float | None:
        """Return a price to try once the gap is closed, if the slope is still in doubt.

        It is not where the chord agrees with the bids or, for want of bids, with both its ends.
        """
        if gap <= PRECISION or mix.over is mix.under or sharpenings >= _MOST_SHARPENINGS:
            return None
        price = self.price(mix, limit, gap)
        others = [price] if self._market else [price_of(mix.over), price_of(mix.under)]
        if np.allclose(others, mix.price, rtol=_AGREEMENT * math.sqrt(gap), atol=0):
            return None
        # Where visits do not stay put the bids lead nowhere, so the chord has every second turn.
        in_turn = (mix.price, price) if sharpenings % 2 else (price, mix.price)
        return next((each for each in in_turn if each > 0 and not self._has_tried(each)), None)

    def _has_tried(self, price: float) -> bool:
        return any(abs(price_of(column) - price) <= _SAME_PRICE * price for column in self.columns)

    def _slope_is_right(self, mix: TwoPolicyMix, gap: float) -> bool:
        """Whether the mix's slope is the slope to the right, even where the limit is at a kink."""
        if mix.over is mix.under:
            return min(map(price_of, self.columns)) == 0
        if mix.weight > _AT_A_KINK:
            return True
        reward, use = (mix.over.totals + mix.under.totals) / 2
        return bool(self.bound_at(use) - reward <= max(gap, _FINEST_SLOPE_GAP) * abs(reward))

    @cached_property
    def _market(self) -> AskMarket | None:
        return AskMarket.of(self.mdp, self.payoffs[1])

    def _first(self, limit: float, tolerance: float) -> None:
        """Add the first column, at a price that rough rounds have steered towards the limit."""
        worth_steering = len(self.mdp.start) >= _STATES_WORTH_STEERING and not self.mdp.stages
        can_steer = worth_steering and suits_rough_iteration(
            MdpEvaluator(self.mdp), self.payoffs[0]
        )
        if not can_steer or self._market is None:
            self.at_price(0.0, tolerance)
            return
        try:
            price, values, visits = self._steered(self._market, limit, tolerance)
        except (GainingLoopError, LostDigitsError):
            self.at_price(0.0, tolerance)
            return
        self.column_at(np.array([price]), tolerance, values, visits)

    def _steered(
        self, market: AskMarket, limit: float, tolerance: float
    ) -> tuple[float, FloatArray, FloatArray]:
        """Return a price, values and visits, after rounds that each clear the market anew."""
        average = self.mdp.criterion.average
        evaluator = MdpEvaluator(self.mdp.far_sighted if average else self.mdp)
        rough = RoughIteration(evaluator, tolerance)
        mdp = rough.mdp
        to_totals = 1 - FAR_SIGHTED_DISCOUNT if average else 1.0
        # A change loses little, so the loss in all goes with the square of their share.
        few_changes = max(_FEW_CHANGES, math.sqrt(tolerance) * len(mdp.start))
        price = 0.0
        payoff = self.payoffs[0]
        values = rough.first_values(payoff)
        backup = mdp.backup(values, payoff)
        visits = None
        for rounds in range(1, _STEERED_ROUNDS + 1):
            bids = market.bids(backup.worth, price)
            if rough.last and bids.any():
                roughness = max(_STEERING_PACE**rounds, _STEERING_TOLERANCE)
                visits = rough.last.chain.visits(mdp.start, visits, roughness)
            steps = min(mdp.criterion.most_steps, 1 / (1 - FAR_SIGHTED_DISCOUNT))
            likely = mdp.start * steps if visits is None else visits
            last_price = price
            price = market.clearing_price(bids, to_totals * likely, limit)
            repriced = backup.worth - (price - last_price) * self.payoffs[1].by_query
            policy, worth = Backup(repriced, backup.action).greedy()
            if rough.last:
                changes = mdp.differs(policy, rough.last.weights.policy).sum()
                if changes <= few_changes or self.deadline.passed:
                    break
            payoff = mdp.payoff(priced(self.core.reward, self.core.rows, [price])[0])
            best = rough.evaluate(policy, payoff, values, worth)
            self.offer_alone(best)
            values = best.values
            backup = best.backup
        assert rough.last
        self.last = replace(rough.last, far_sighted=rough.last) if average else rough.last
        return price, values, to_totals * likely

    def _next_price(
        self, limit: float, mix: TwoPolicyMix | None, attempt: int, *, going_well: bool
    ) -> float:
        near = self._nearest(limit)
        aimed = self._aimed_price(near, limit, mix, attempt)
        if mix is None:
            return self._higher_price(near, aimed, attempt)
        if mix.over is mix.under:
            return self._lower_price(aimed, attempt)
        kinks = np.count_nonzero(mix.over.policy.query != mix.under.policy.query)
        is_smooth = going_well and mix.weight > 0 and kinks > _MANY_KINKS
        if not is_smooth:
            return mix.price
        # Among many small kinks, interpolation beats the price at which the two tie.
        low = price_of(mix.over)
        high = price_of(mix.under)
        if attempt == 0 and aimed is not None and low < aimed < high:
            return aimed
        share = 0.5 + (mix.weight - 0.5) * _SHY_OF_ENDS
        return high + share * (low - high)

    def _higher_price(self, near: Column, aimed: float | None, attempt: int) -> float:
        """Return the next price while no column is within the limit."""
        highest = max(map(price_of, self.columns))
        if aimed is not None and aimed > highest:
            return aimed * (1 + PRECISION)
        if highest > 0:
            return float(highest * (1 + _FIRST_STEP * _STEP_GROWTH ** min(attempt, _MOST_GROWINGS)))
        step_reward = near.gross[0] / near.visits.sum()
        unit_price = step_reward / (self.core.rows[0].stream.largest or 1.0)
        return float(_FIRST_PRICE * unit_price or 1.0)

    def _lower_price(self, aimed: float | None, attempt: int) -> float:
        """Return the next price while no column is beyond the limit."""
        lowest = min(map(price_of, self.columns))
        if aimed is not None and aimed < lowest:
            return aimed * (1 - PRECISION)
        return float(max(lowest * (1 - _FIRST_STEP * _STEP_GROWTH**attempt), 0.0))

    def _nearest(self, limit: float) -> Column:
        """Return the column whose use is nearest the limit, and among equals, whose price is."""

        def distance(column: Column) -> tuple[float, float]:
            shortfall = limit - use_of(column)
            return abs(shortfall), price_of(column) * np.sign(shortfall)

        return min(self.columns, key=distance)

    def _aimed_price(
        self, near: Column, limit: float, mix: TwoPolicyMix | None, attempt: int
    ) -> float | None:
        """Return the price that clears the market at a column's values and visits."""
        if self._market is None or near.worth is None or attempt >= _AIMED_PRICES:
            return None
        misses = [abs(use_of(column) - limit) for column in self.columns[-2:]]
        if attempt and misses[-1] > _AIM_PROGRESS * misses[0]:
            return None
        aim = limit
        if mix is None or mix.over is mix.under:  # aim a state or so past the limit, to straddle it
            past = _OVERSHOOT * abs(use_of(near) - limit) + near.visits.mean()
            past *= float(_STEP_GROWTH) ** attempt
            aim += past if mix else -past
        bids = self._market.bids(near.worth, price_of(near))
        return self._market.clearing_price(bids, near.visits, aim)
