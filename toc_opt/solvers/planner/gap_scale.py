"""What may be claimed of a value and its bounds, whatever the scale of the rewards."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from toc_opt.core.gaps import GapScale, RewardRange, Verdict
from toc_opt.reductions.centring import common_constant
from toc_opt.support.arrays import FloatArray

_ROUNDED_ZERO = 1e-14
"""A total below this share of the smallest reward is what rounding has left of zero."""


class PlannerGapScale:
    """Judges gaps. Its arguments are *net*: they leave out `constant`, which every policy earns.

    A `gross` total is one that counts every reward as positive.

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

    def __init__(self, rewards: FloatArray, steps: float, *, same_steps: bool) -> None:
        levels = np.unique(rewards) if rewards.size else np.zeros(1)
        steps_are_bounded = 0 < steps < math.inf
        self.offset = common_constant(levels, float(levels[-1])) if same_steps else 0.0
        self.constant = self.offset * steps if self.offset else 0.0
        self._steps = steps if steps_are_bounded else 1.0
        self._given = RewardRange.of(levels, shiftable=steps_are_bounded)
        self._net = RewardRange.of(levels - self.offset, shiftable=steps_are_bounded)

    def allowance(self, value: float, gross: float, gap: float) -> float:
        """Return how far above a value a bound may be, within a relative gap."""
        return min(gap_scale.allowance(gap) for gap_scale in self._gap_scales(value, gross))

    def verdict(
        self, value: float, gross: float, bounds: Iterable[float | None], gap: float
    ) -> Verdict:
        """Return the verdict, with `constant` put back. Infinite bounds are passed over."""
        given, net = self._gap_scales(value, gross)
        finer = GapScale(min(given.scale, net.scale), min(given.resolution, net.resolution))
        verdict = Verdict.of(value, bounds, finer, gap, rounding=given.resolution)
        bound = None if verdict.bound is None else verdict.bound + self.constant
        return replace(verdict, value=value + self.constant, bound=bound)

    def _gap_scales(self, value: float, gross: float) -> tuple[GapScale, GapScale]:
        """Return the gap scales of a policy under the rewards as given, and under the net ones."""
        if gross <= _ROUNDED_ZERO * self._net.finest:
            gross = 0.0
        whole_value = value + self.constant
        whole_gross = gross + abs(self.constant)
        given = self._given.gap_scale(whole_value, whole_gross, self._steps)
        net = self._net.gap_scale(value, gross, self._steps)
        return given, net
