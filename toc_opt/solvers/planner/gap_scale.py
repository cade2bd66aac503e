"""What may be claimed of a value and its bounds, whatever the scale of the rewards."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from toc_opt.core.gaps import GapScale, RewardRange, Verdict
from toc_opt.support.arrays import FloatArray

_FAR_FROM_ZERO = 100


class PlannerGapScale:
    """Judges gaps. Its arguments are *net*: they leave out `constant`, which every policy earns.

    Parameters
    ----------
    rewards : ndarray
        What each allowed step can earn.
    steps : float
        The most discounted steps from the start.
    same_steps : bool
        Whether every policy takes just those.

    Attributes
    ----------
    offset : float
        What to take off each step's reward, so that no digits are spent on `constant`.
    """

    def __init__(self, rewards: FloatArray, steps: float, same_steps: bool) -> None:
        levels, bounded = np.unique(rewards if rewards.size else 0.0), 0 < steps < math.inf
        high, middle = float(levels[-1]), float(levels[min(len(levels) // 2, len(levels) - 2)])
        self.offset = high if same_steps and abs(high) > _FAR_FROM_ZERO * (high - middle) else 0.0
        self._steps = steps if bounded else 1.0
        self.constant = self.offset * steps if self.offset else 0.0
        self._given = RewardRange.of(levels, bounded)
        self._net = RewardRange.of(levels - self.offset, bounded)

    def _gap_scales(self, value: float, gross: float) -> tuple[GapScale, GapScale]:
        gross *= gross > 1e-14 * self._net.finest  # or else it is what rounding left of zero
        whole = value + self.constant
        return (
            self._given.gap_scale(whole, gross + abs(self.constant), self._steps),
            self._net.gap_scale(value, gross, self._steps),
        )

    def allowance(self, value: float, gross: float, gap: float) -> float:
        """Return how far above a value a bound may be, within a relative gap."""
        return min(gap_scale.allowance(gap) for gap_scale in self._gap_scales(value, gross))

    def verdict(self, value: float, gross: float, bounds: Iterable[float], gap: float) -> Verdict:
        """Return the claims, with `constant` put back. Infinite bounds are passed over."""
        given, centred = self._gap_scales(value, gross)
        finer = GapScale(min(given.scale, centred.scale), min(given.resolution, centred.resolution))
        net = Verdict.of(value, bounds, finer, gap, rounding=given.resolution)
        bound = None if net.bound is None else net.bound + self.constant
        return replace(net, value=value + self.constant, bound=bound)
