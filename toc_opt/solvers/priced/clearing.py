"""The price at which asks would just meet their limit, were visits and values to stay put."""

from dataclasses import dataclass

import numpy as np

from toc_opt.core.backups import Payoff
from toc_opt.core.mdp import Mdp
from toc_opt.solvers.priced.two_policies import TwoPolicyMix, price_of
from toc_opt.support.arrays import FloatArray, best_columns

_NO_GAIN = 1e-14
"""An ask that gains less than this share of the value gains only rounding."""

_FEW_TO_SORT = 2000
_BINS = 256


@dataclass(frozen=True, eq=False)
class AskMarket:
    """A row that only counts queries, as a choice at each place between a cheap and a dear one.

    Attributes
    ----------
    least, step : ndarray of shape (places,)
        What the cheapest query uses of the row, and how much more the dearest does.
    only_dear, only_cheap : ndarray of shape (places, queries)
        Zero at those queries, and minus infinity at the others.
    """

    least: FloatArray
    step: FloatArray
    only_dear: FloatArray
    only_cheap: FloatArray

    @classmethod
    def of(cls, mdp: Mdp, use: Payoff) -> "AskMarket | None":
        """Return the market of a row, or None if the row counts more than queries."""
        if use.by_action is not None or use.by_signal is not None:
            return None
        least = -best_columns(np.where(mdp.open_query, -use.by_query, -np.inf))[1]
        most = best_columns(np.where(mdp.open_query, use.by_query, -np.inf))[1]
        dear = use.by_query > least[:, None]
        return cls(least, most - least, np.where(dear, 0.0, -np.inf), np.where(dear, -np.inf, 0.0))

    def bids(self, worth: FloatArray, price: float) -> FloatArray:
        """Return the highest price at which each place asks, given its queries' worth at one."""
        dear = best_columns(worth + self.only_dear)[1]
        cheap = best_columns(worth + self.only_cheap)[1]
        bids = price + (dear - cheap) / np.where(self.step > 0, self.step, 1.0)
        return np.asarray(np.where(bids > _NO_GAIN * np.abs(cheap), bids, 0.0))

    def clearing_price(self, bids: FloatArray, visits: FloatArray, limit: float) -> float:
        """Return the bid at which the keener places fill the limit, or zero if all fit."""
        keen = np.flatnonzero(bids)
        room = limit - float(visits @ self.least)
        return _weighted_quantile(bids[keen], visits[keen] * self.step[keen], room)

    def price_between(self, mix: TwoPolicyMix, limit: float) -> float | None:
        """Return the price at which a mix's own values would have its places just fill the limit.

        Values depend on the price, so that is a fixed point. This is the secant's estimate of it,
        from the clearing prices at the values of the two policies.
        """
        visits = mix.mixture.visits
        misses = []
        for column in (mix.over, mix.under):
            if column.worth is None:
                return None
            bids = self.bids(column.worth, price_of(column))
            misses.append(self.clearing_price(bids, visits, limit) - price_of(column))
        low = price_of(mix.over)
        high = price_of(mix.under)
        rise = max(misses[0], 0.0)
        fall = max(-misses[1], 0.0)
        if not rise + fall:
            return mix.price
        return low + (high - low) * rise / (rise + fall)


def _weighted_quantile(bids: FloatArray, weights: FloatArray, room: float) -> float:
    """Return the highest bid that, with those above it, weighs more than `room`, by histograms."""
    lowest = 0.0
    while len(bids) and weights.sum() > room:
        if len(bids) < _FEW_TO_SORT or not np.ptp(bids):
            order = np.argsort(-bids)
            last = int(np.searchsorted(np.cumsum(weights[order]), room, "right"))
            return float(bids[order[min(last, len(order) - 1)]])
        lowest = bids.min()
        bins = ((bids.max() - bids) * ((_BINS - 1) / np.ptp(bids))).astype(np.intp)
        filled = np.cumsum(np.bincount(bins, weights))
        cut = min(int(np.searchsorted(filled, room, "right")), len(filled) - 1)
        room -= filled[cut - 1] if cut else 0
        inside = bins == cut
        bids = bids[inside]
        weights = weights[inside]
    return float(lowest)
