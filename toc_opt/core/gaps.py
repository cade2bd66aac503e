"""From a value and its bounds to a status: what a gap is measured against, and the verdict."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from toc_opt.support.arrays import FloatArray

Status: TypeAlias = Literal["optimal", "feasible", "infeasible", "unknown"]

DEFAULT_GAP = 1e-4

FINEST_GAP = 1e-9
"""The least relative gap that linear solves can show. A finer one is taken as this."""

_NEAR_ZERO = 1e-8
"""Where rounding is more than this share of a value, a relative gap says nothing."""

_SUM_ROUNDING = 1e-12
"""The relative error of a total, which counts where a shift puts all rewards far from zero."""

_WIDEST_GAP = 1e9
"""Stands for an infinite gap, whose product with a scale of zero would be no number."""

_RELEVANT_SHORTFALLS = 10
"""A reward that is short of the best by more than this many times a policy's own is a penalty."""


@dataclass(frozen=True)
class GapScale:
    """The size of a policy's value, and the difference in it that rounding could explain."""

    scale: float
    resolution: float

    def gap(self, excess: float) -> float:
        """Return the relative gap of a bound that is `excess` above the value."""
        value_is_near_zero = self.resolution > _NEAR_ZERO * self.scale
        if value_is_near_zero and excess <= self.resolution:
            return 0.0
        return max(excess, 0.0) / max(self.scale, self.resolution)

    def allowance(self, gap: float) -> float:
        """Return an excess that is within a relative gap."""
        return max(min(gap, _WIDEST_GAP) * self.scale, self.resolution / 2)


@dataclass(frozen=True)
class RewardRange:
    """The rewards that one step can earn.

    Attributes
    ----------
    runner_up : float
        The highest reward below `high`.
    finest : float
        The size of the smallest reward that is not zero.
    shiftable : bool
        Whether all policies take the same steps, so that adding to every reward changes nothing.
    """

    low: float
    runner_up: float
    high: float
    finest: float
    shiftable: bool

    @classmethod
    def of(cls, rewards: FloatArray, shiftable: bool) -> "RewardRange":
        """Return the range of the rewards of all allowed actions."""
        low = float(rewards.min())
        high = float(rewards.max())
        runner_up = float(np.where(rewards < high, rewards, low).max())
        sizes = np.abs(rewards)
        finest = float(np.where(sizes > 0, sizes, np.inf).min())
        return cls(low, runner_up, high, finest if finest < np.inf else 1.0, shiftable)

    def gap_scale(self, value: float, gross: float, steps: float) -> GapScale:
        """Return the gap scale of a policy, whose `gross` total counts every reward as positive.

        The scale is the smaller of the value and the range of rewards times the steps. Rewards
        far below what the policy earns are no part of that range. So neither a shift of the
        rewards nor a huge penalty can hide a gap.
        """
        spread = math.inf
        if self.shiftable and self.high > self.low:
            shortfall = self.high - value / steps
            relevant = max(_RELEVANT_SHORTFALLS * shortfall, self.high - self.runner_up)
            spread = steps * min(self.high - self.low, relevant)
        resolution = FINEST_GAP * min(gross or self.finest, spread) + _SUM_ROUNDING * gross
        return GapScale(min(abs(value), spread), resolution)


@dataclass(frozen=True)
class Verdict:
    """What a checked value and some bounds prove, in maximised reward.

    Attributes
    ----------
    value : float
        Minus infinity where no policy is known.
    bound : float, optional
        The tightest bound that the value does not beat.
    gap : float, optional
        The relative distance from the value to that bound.
    notes : tuple of str
        A sentence on each bound that was dropped.
    """

    status: Status
    value: float
    bound: float | None = None
    gap: float | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        value: float,
        bounds: Iterable[float | None],
        scale: GapScale,
        gap: float,
        *,
        rounding: float | None = None,
    ) -> "Verdict":
        """Return the verdict on a policy: optimal if a sound bound is within `gap` of its value.

        Parameters
        ----------
        bounds : iterable
            Those that are None or plus infinity are passed over.
        rounding : float, optional
            How far the value may be above a sound bound; by default the scale's resolution.
        """
        least_sound = value - (scale.resolution if rounding is None else rounding)
        claimed = _claimed(bounds)
        notes = tuple(
            f"a checked policy beats a bound by {value - bound:.3g}, so the bound was dropped"
            for bound in claimed
            if bound < least_sound
        )
        sound = [bound for bound in claimed if bound >= least_sound]
        if not sound:
            return cls("feasible", value, notes=notes)
        bound = max(min(sound), value)
        distance = float(scale.gap(bound - value))
        status: Status = "optimal" if distance <= max(gap, FINEST_GAP) else "feasible"
        return cls(status, value, bound, distance, notes)

    @classmethod
    def without_policy(cls, bounds: Iterable[float | None]) -> "Verdict":
        """Return the verdict where no policy is known. A bound of minus infinity proves none is."""
        bound = min(_claimed(bounds), default=None)
        if bound == -math.inf:
            return cls("infeasible", -math.inf)
        return cls("unknown", -math.inf, bound)


def _claimed(bounds: Iterable[float | None]) -> list[float]:
    return [float(bound) for bound in bounds if bound is not None and bound < math.inf]
