"""What a gap is measured against, so that neither a penalty nor a shift of rewards can hide one."""

from dataclasses import dataclass

import numpy as np

from toc_opt.support.arrays import FloatArray


@dataclass(frozen=True)
class GapScale:
    """The size of a policy's value, and the difference in it that rounding could explain."""

    scale: float
    resolution: float

    def gap(self, excess: float) -> float:
        """Return the relative gap of a bound that is `excess` above the value."""
        if excess <= self.resolution and self.resolution > 1e-8 * self.scale:
            return 0.0
        return max(excess, 0.0) / max(self.scale, self.resolution)

    def allowance(self, gap: float) -> float:
        """Return an excess that is within a relative gap."""
        return max(min(gap, 1e9) * self.scale, 0.5 * self.resolution)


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
        low, high, sizes = float(rewards.min()), float(rewards.max()), np.abs(rewards)
        runner_up = float(np.where(rewards < high, rewards, low).max())
        finest = float(np.where(sizes > 0, sizes, np.inf).min())
        return cls(low, runner_up, high, finest if finest < np.inf else 1.0, shiftable)

    def gap_scale(self, value: float, gross: float, steps: float) -> GapScale:
        """Return the yardstick of a policy, whose `gross` total counts every reward as positive.

        The scale is the smaller of the value and the range of rewards times the steps. Rewards
        far below what the policy earns are no part of that range.
        """
        near = max(10 * (self.high - value / steps), self.high - self.runner_up)
        spread = (self.shiftable and steps * min(self.high - self.low, near)) or np.inf
        resolution = 1e-9 * min(gross or self.finest, spread) + 1e-12 * gross
        return GapScale(min(abs(value), spread), resolution)
