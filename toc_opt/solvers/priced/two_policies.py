"""Two policies on either side of a limit, and the mix of them that meets it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from toc_opt.solvers.priced.columns import MARGIN, Column, Mixture
from toc_opt.solvers.priced.pricing import Pricing

_TOTAL_ROUNDING = 1e-13
"""The relative error in a column's totals."""

_MOST_SPLITS = 200


@dataclass(frozen=True, eq=False)
class TwoPolicyMix:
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
        rise = self.over.reward - self.under.reward
        return max(rise / (use_of(self.over) - use_of(self.under)), 0.0)

    @property
    def price(self) -> float:
        """The slope, within the two columns' prices. Rough columns can tilt it past those."""
        low, high = sorted([price_of(self.over), price_of(self.under)])
        return 0.0 if self.over is self.under else min(max(self.slope, low), high)

    @classmethod
    def meeting(cls, over: Column, under: Column, limit: float) -> "TwoPolicyMix":
        """Solve ``w * use(over) + (1 - w) * use(under) = target``, just inside the limit, for w."""
        scale = max(under.gross[1], abs(limit))
        target = limit - MARGIN * scale
        weight = (target - use_of(under)) / (use_of(over) - use_of(under))
        return cls(over, under, weight=float(np.clip(weight, 0, 1)))

    @classmethod
    def best(cls, columns: Sequence[Column], limit: float) -> "TwoPolicyMix | None":
        """Return the best mix of some columns that keeps the limit, if any does."""
        hull = upper_hull(columns)
        within = sum(use_of(column) <= limit + _TOTAL_ROUNDING * column.gross[1] for column in hull)
        if not within:
            return None
        if within == len(hull):
            return cls(hull[-1], hull[-1], weight=0.0)
        return cls.meeting(hull[within], hull[within - 1], limit)


def use_of(column: Column) -> float:
    """Return a column's use of the one row."""
    return float(column.totals[1])


def price_of(column: Column) -> float:
    """Return the price of the one row at which a column was found."""
    return float(column.prices[0])


def upper_hull(columns: Sequence[Column]) -> list[Column]:
    """Return the columns on the rising part of the upper concave hull, in order of use."""
    hull: list[Column] = []
    noise = 10 * _TOTAL_ROUNDING * min(column.gross[0] for column in columns)
    for column in sorted(columns, key=lambda column: (use_of(column), -column.reward)):
        if hull and column.reward <= hull[-1].reward + noise:
            continue
        while len(hull) > 1:
            reward, use = hull[-1].totals - hull[-2].totals
            next_reward, next_use = column.totals - hull[-2].totals
            if next_use > 0 and reward > next_reward * use / next_use + noise:
                break
            hull.pop()
        hull.append(column)
    return hull


def narrowed(pricing: Pricing, mix: TwoPolicyMix, limit: float) -> TwoPolicyMix:
    """Return a mix of two policies that differ in one state, found between a mix's two.

    The states where they differ are split by regula falsi, with a bisection every third time.
    """
    mdp = pricing.mdp
    if mix.over is mix.under or not mix.weight:
        return mix
    over = _deferring(mix.over, mix.under)
    under = _deferring(mix.under, over)
    chain = pricing.last.chain if pricing.last else None
    for split in range(_MOST_SPLITS):
        differing = np.flatnonzero(mdp.differs(over.policy, under.policy))
        if len(differing) <= 1 or pricing.deadline.passed:
            break
        share = (limit - use_of(under)) / (use_of(over) - use_of(under))
        if split % 3 == 2:
            share = 0.5
        sizes = np.cumsum((over.visits + under.visits)[differing])
        count = np.clip(np.searchsorted(sizes, share * sizes[-1]), 1, len(sizes) - 1)
        switched = np.zeros(len(mdp.start), dtype=bool)
        switched[differing[:count]] = True
        weights = mdp.policy_weights(under.policy.but(switched, over.policy))
        chain = mdp.chain(weights, like=chain)
        near = under.visits + share * (over.visits - under.visits)
        between = pricing.measured(weights, chain, near)
        if use_of(between) > max(limit, use_of(under)):
            over = between
        else:
            under = between
    return TwoPolicyMix.meeting(over, under, limit)


def _deferring(column: Column, other: Column) -> Column:
    """Return a column that follows another where it never goes, since it may be poor there."""
    return replace(column, policy=column.policy.but(column.visits == 0, other.policy))
