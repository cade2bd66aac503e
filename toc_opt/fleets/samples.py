"""The totals of simulated episodes, and the interval that they give."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from toc_opt.support.arrays import FloatArray
from toc_opt.support.sampling import Interval, mean_interval


@dataclass(frozen=True, eq=False, kw_only=True)
class Sample:
    """Independent episodes of one way to dispatch, in maximised reward.

    Attributes
    ----------
    totals : ndarray of shape (episodes,)
    below, above : float
        How far the true value may lie from the expectation of `totals`, for what was not
        simulated: the later steps, or the rest of a large fleet.
    asks : ndarray of shape (humans,)
        The mean in a step.
    steps : int
        Those of the longest episode.
    cut_short : bool
        Whether the clock stopped some episodes, or left some out.
    """

    totals: FloatArray
    below: float
    above: float
    asks: FloatArray
    steps: int
    cut_short: bool = False

    @classmethod
    def pooled(cls, samples: Sequence["Sample"]) -> "Sample":
        """Return the episodes of several batches as one sample."""
        sizes = [len(sample.totals) for sample in samples]
        return cls(
            totals=np.concatenate([sample.totals for sample in samples]),
            below=float(np.average([sample.below for sample in samples], weights=sizes)),
            above=float(np.average([sample.above for sample in samples], weights=sizes)),
            asks=np.average([sample.asks for sample in samples], axis=0, weights=sizes),
            steps=max(sample.steps for sample in samples),
            cut_short=any(sample.cut_short for sample in samples),
        )

    @property
    def mean(self) -> float:
        return float(self.totals.mean())

    @property
    def has_ended(self) -> bool:
        """Whether what was not simulated is bounded. With no discount, every unit must end."""
        return bool(np.isfinite(self.below + self.above))

    def interval(self) -> Interval:
        """Return Student's 95% interval, widened by what was not simulated."""
        noise = mean_interval(self.totals)
        return Interval(noise.estimate, noise.low - self.below, noise.high + self.above)

    def widened(self, allowance: float) -> "Sample":
        return replace(self, below=self.below + allowance, above=self.above + allowance)

    def less(self, other: "Sample") -> "Sample":
        """Return the differences from episodes that met the same luck."""
        common = min(len(self.totals), len(other.totals))
        return Sample(
            totals=self.totals[:common] - other.totals[:common],
            below=self.below + other.above,
            above=self.above + other.below,
            asks=self.asks - other.asks,
            steps=max(self.steps, other.steps),
            cut_short=self.cut_short or other.cut_short,
        )

    def stopped(self) -> "Sample":
        return replace(self, cut_short=True)
