"""One constraint: column generation whose master is a line, and whose prices can be aimed.

At a fixed price the optimum is a line over the limit that no feasible policy can beat, and its
policy is a point under all such lines. Two policies that straddle the limit mix to meet it.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from toc_opt.arrays import FloatArray, best_columns
from toc_opt.core.core import Core
from toc_opt.core.mdp import Backup
from toc_opt.core.policy_iteration import PRECISION, Optimum
from toc_opt.core.streams import priced
from toc_opt.solvers.priced.columns import MARGIN, Column, Mixture, Pricing

_STEERED_SWEEPS = 8
_STATES_WORTH_STEERING = 50


def searchable(core: Core) -> bool:
    """Return whether a fresh problem has one constraint, and no price makes its MDP awkward."""
    return len(core.rows) == 1 and not core.criterion.open_ended and not core.criterion.average


def _use(column: Column) -> float:
    return float(column.totals[1])


def _price(column: Column) -> float:
    return float(column.prices[0])


@dataclass(frozen=True, eq=False)
class Straddle:
    """The policy that takes `weight` of its occupation from `over`, and the rest from `under`."""

    over: Column
    under: Column
    weight: float

    @property
    def mixture(self) -> Mixture:
        return Mixture((self.over, self.under), np.array([self.weight, 1 - self.weight]))

    @property
    def slope(self) -> float:
        """What a unit of the limit is worth, between the two."""
        if self.over is self.under:
            return 0.0
        return max((self.over.reward - self.under.reward) / (_use(self.over) - _use(self.under)), 0)

    @classmethod
    def meeting(cls, over: Column, under: Column, limit: float) -> "Straddle":
        inside = limit - MARGIN * max(under.gross[1], abs(limit))
        return cls(
            over, under, float(np.clip((inside - _use(under)) / (_use(over) - _use(under)), 0, 1))
        )


class PriceSearch(Pricing):
    """Chooses the prices to try. Columns are kept, so that other limits can reuse them."""

    def straddle(self, limit: float) -> Straddle | None:
        """Return the best mix of neighbouring columns that meets the limit, if any does."""
        within = [c for c in self.columns if _use(c) <= limit + 1e-13 * c.gross[1]]
        if not within:
            return None
        under = max(within, key=lambda c: (_use(c), c.reward))
        beyond = (c for c in self.columns if c not in within)
        over = min(beyond, key=lambda c: (_use(c), -c.reward), default=None)
        if over is None or over.reward <= under.reward:
            best = max(within, key=lambda c: (c.reward, -_use(c)))
            return Straddle(best, best, 0.0)
        return Straddle.meeting(over, under, limit)

    def bound_at(self, limit: float) -> float:
        return self.bound(np.array([limit]))

    def at_price(self, price: float, tolerance: float) -> Column:
        """Add the column of a price, starting along the line through the nearest ones."""
        near = sorted(self.columns, key=lambda column: abs(_price(column) - price))[:2]
        values = near[0].values if near else None
        if len(near) == 2 and values is not None and near[1].values is not None:
            span = _price(near[1]) - _price(near[0])
            if span and (along := (price - _price(near[0])) / span) > -3:
                values = values + along * (near[1].values - values)
        return self.column_at(
            np.array([price]), tolerance, values, near[0].visits if near else None
        )

    def solve(self, limit: float, tolerance: float) -> Straddle | None:
        """Try prices until the best mix is within a relative tolerance of the bound."""
        if not self.columns:
            self._first(limit, tolerance / 2)
        last_gap = np.inf
        for attempt in range(200):
            mix = self.straddle(limit)
            gap = np.inf if mix is None else self.bound_at(limit) - mix.mixture.reward
            closed = mix is not None and gap <= tolerance * abs(mix.mixture.reward)
            if mix and closed and (tolerance > PRECISION or self._slope_is_right(mix)):
                return mix
            if self.deadline.passed or (mix is None and attempt > 8):
                return mix
            price = self._next_price(limit, mix, attempt, gap < last_gap / 3)
            if any(abs(_price(column) - price) <= 1e-14 * price for column in self.columns):
                return mix
            last_gap = gap
            self.at_price(price, 0.7 * tolerance)
        return mix

    def _slope_is_right(self, mix: Straddle) -> bool:
        """Whether the mix's slope is the slope to the right, even where the limit is at a kink."""
        if mix.over is mix.under:
            return min(map(_price, self.columns)) == 0
        middle = (mix.over.totals + mix.under.totals) / 2
        return bool(
            mix.weight > 1e-6
            or self.bound_at(middle[1]) - middle[0] <= 100 * PRECISION * abs(middle[0])
        )

    @cached_property
    def _levels(self) -> tuple[FloatArray, FloatArray, FloatArray] | None:
        """Where the row only counts queries: each place's least amount, the step up to its
        greatest, and what closes the cheap queries and the dear ones.
        """
        amounts, open_ = self.payoffs[1], self.mdp.open_query
        if amounts.by_action is not None or amounts.by_signal is not None:
            return None
        low = -best_columns(np.where(open_, -amounts.by_query, -np.inf))[1]
        high = best_columns(np.where(open_, amounts.by_query, -np.inf))[1]
        dear = amounts.by_query > low[:, None]
        return low, high - low, np.where([dear, ~dear], 0.0, -np.inf)

    def _clearing_price(
        self, worth: FloatArray, price: float, visits: FloatArray, limit: float
    ) -> float:
        """Return the price at which queries would just meet the limit, were visits to stay put."""
        assert self._levels
        low, step, closing = self._levels
        dear, cheap = (best_columns(worth + closed)[1] for closed in closing)
        keen = np.flatnonzero(dear - cheap + price * step > 0)
        gain = price + (dear[keen] - cheap[keen]) / step[keen]
        weight, room, least = visits[keen] * step[keen], limit - visits @ low, 0.0
        while len(gain) and weight.sum() > room:  # a weighted quantile, by histograms
            if len(gain) < 2000 or not np.ptp(gain):
                order = np.argsort(-gain)
                last = int(np.searchsorted(np.cumsum(weight[order]), room, "right"))
                return float(gain[order[min(last, len(order) - 1)]])
            least = gain.min()
            bins = ((gain.max() - gain) * (255 / np.ptp(gain))).astype(np.intp)
            filled = np.cumsum(np.bincount(bins, weight))
            cut = min(int(np.searchsorted(filled, room, "right")), len(filled) - 1)
            room -= filled[cut - 1] if cut else 0
            gain, weight = gain[bins == cut], weight[bins == cut]
        return float(least)

    def _first(self, limit: float, tolerance: float) -> None:
        """Add the first column, at a price that rough sweeps have steered towards the limit."""
        mdp, price, criterion = self.mdp, 0.0, self.mdp.criterion
        if self._levels is None or len(mdp.start) < _STATES_WORTH_STEERING:
            self.at_price(price, tolerance)
            return
        values, visits = np.zeros(len(mdp.start)), mdp.start * criterion.most_steps
        payoff = self.payoffs[0]
        for turn in range(_STEERED_SWEEPS):
            backup = mdp.backup(values, payoff)
            before, price = price, self._clearing_price(backup.worth, price, visits, limit)
            worth = backup.worth - (price - before) * self.payoffs[1].by_query
            strategy, best = Backup(worth, backup.action).greedy()
            last = self.last
            if self.deadline.passed or (
                last and mdp.differs(strategy, last.course.strategy).sum() <= 2
            ):
                break
            payoff = mdp.payoff(priced(self.core.reward, self.core.rows, [price])[0])
            course = mdp.course(strategy)
            chain = mdp.chain(course, last.chain if last else None)
            earned, change = course.earned(payoff), best - values
            error = 0.01 * np.abs(change - change.mean()).sum() / (np.abs(earned).sum() or 1.0)
            values = chain.values(earned, best, float(np.clip(error, 1e-12, 1e-2)))
            visits = chain.visits(mdp.start, visits, 0.2 ** (turn + 1))
            self.last = Optimum(course, chain, values, backup)
        self.column_at(np.array([price]), tolerance, values, visits)

    def _next_price(
        self, limit: float, mix: Straddle | None, attempt: int, going_well: bool
    ) -> float:
        near = min(
            self.columns, key=lambda c: (abs(_use(c) - limit), _price(c) * np.sign(limit - _use(c)))
        )
        aim, guess, prices = limit, -1.0, list(map(_price, self.columns))
        if mix is None or mix.over is mix.under:  # aim a state or so past the limit, to straddle it
            past = (0.04 * abs(_use(near) - limit) + near.visits.mean()) * 4.0 ** min(attempt, 3)
            aim += past if mix else -past
        if self._levels and near.worth is not None and attempt < 3:
            guess = self._clearing_price(near.worth, _price(near), near.visits, aim)
        if mix is None:  # nothing yet is within the limit
            if guess > max(prices):
                return guess * (1 + 1e-9)
            unit = near.gross[0] / near.visits.sum() / (self.core.rows[0].stream.largest or 1.0)
            return float(max(prices) * (1 + 0.02 * 4 ** min(attempt, 5)) or 0.01 * unit or 1.0)
        if mix.over is mix.under:  # nothing yet is beyond it
            if 0 <= guess < min(prices):
                return guess * (1 - 1e-9)
            return max(min(prices) * (1 - 0.02 * 4**attempt), 0.0)
        over, under = mix.over, mix.under
        if (
            going_well
            and mix.weight > 0
            and np.count_nonzero(over.strategy.query != under.strategy.query) > 8
        ):
            # Among many small kinks the curve is smooth, and interpolation beats the crossing.
            if attempt == 0 and _price(over) < guess < _price(under):
                return guess
            return _price(under) + (0.5 + (mix.weight - 0.5) * 0.98) * (
                _price(over) - _price(under)
            )
        return mix.slope

    def narrowed(self, mix: Straddle, limit: float) -> Straddle:
        """Return a mix of two strategies that differ in one state, found between this one's two."""
        over, under, mdp = mix.over, mix.under, self.mdp
        if over is under or not mix.weight:
            return mix
        # A strategy may be poor where it never goes, so there it defers to the other.
        over = replace(over, strategy=over.strategy.but(over.visits == 0, under.strategy))
        under = replace(under, strategy=under.strategy.but(under.visits == 0, over.strategy))
        for attempt in range(200):
            differing = np.flatnonzero(mdp.differs(over.strategy, under.strategy))
            if len(differing) <= 1 or self.deadline.passed:
                break
            part = 0.5 if attempt % 3 == 2 else (limit - _use(under)) / (_use(over) - _use(under))
            sizes = np.cumsum((over.visits + under.visits)[differing])
            where = np.zeros(len(mdp.start), dtype=bool)
            where[
                differing[: np.clip(np.searchsorted(sizes, part * sizes[-1]), 1, len(sizes) - 1)]
            ] = True
            course = mdp.course(under.strategy.but(where, over.strategy))
            chain = mdp.chain(course, self.last.chain if self.last else None)
            between = self.measured(
                course, chain, under.visits + part * (over.visits - under.visits)
            )
            over, under = (
                (between, under) if _use(between) > max(limit, _use(under)) else (over, between)
            )
        narrow = Straddle.meeting(over, under, limit)
        lost = mix.mixture.reward - narrow.mixture.reward
        return narrow if lost <= PRECISION * abs(mix.mixture.reward) else mix
