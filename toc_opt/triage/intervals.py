"""The mean of some amount over the queue, and how far off it may be.

Errors are rare and stakes are skewed, so Student's interval is too short on the dear side. A bound
here is a quantile of Rubin's Bayesian bootstrap, in which each id's weight is drawn from an
exponential distribution, and there is room for one more case at the worst. For amounts of 0 or 1
that is the bound of Clopper and Pearson.

The quantile is not sampled. If each id adds e to the error of the mean, that error has the
variance ``sum(e**2)`` and the third cumulant ``2 * sum(e**3)``, and so a gamma distribution nearly.

An ask adds its *displacement* to its case's error, since the budget is fixed: a sample with more
cases worth asking about must leave out others that the queue would ask about.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from toc_opt.support.arrays import FloatArray
from toc_opt.triage.cases import Cases
from toc_opt.triage.sampling import totals_by_id

_UPPER_QUANTILE = 0.975
"""That of an interval which covers 95%."""


@dataclass(frozen=True)
class CostEstimate:
    """A mean cost per case, with its 95% interval."""

    cost: float
    low: float
    high: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Amounts:
    """What each of some shuffled `cases` counts as, in the mean of a cost.

    Attributes
    ----------
    value : ndarray of shape (cases,)
    least, most : ndarray of shape (cases, labels) or (cases, 1)
        They differ from `value` only for a case of whose truth or advice nothing is known. Each
        truth then has its column, so that two ways of deciding are compared under the same.
    floor, ceiling : ndarray of shape (cases,)
        What the best and the worst action would have cost.
    displacement : ndarray of shape (cases,)
        What the last ask that fits its budget saves, for a case that asks; else zero.
    leverage : ndarray of shape (cases,)
        How many times a surprise in the case counts: for itself, and for some with no truth.
    """

    cases: Cases
    value: FloatArray
    least: FloatArray
    most: FloatArray
    floor: FloatArray
    ceiling: FloatArray
    displacement: FloatArray
    leverage: FloatArray

    def __neg__(self) -> "Amounts":
        return Amounts(
            cases=self.cases,
            value=-self.value,
            least=-self.most,
            most=-self.least,
            floor=-self.ceiling,
            ceiling=-self.floor,
            displacement=-self.displacement,
            leverage=self.leverage,
        )

    def __sub__(self, other: "Amounts") -> "Amounts":
        return Amounts(
            cases=self.cases,
            value=self.value - other.value,
            least=self.least - other.most,
            most=self.most - other.least,
            floor=self.floor - other.ceiling,
            ceiling=self.ceiling - other.floor,
            displacement=self.displacement - other.displacement,
            leverage=self.leverage,
        )

    def mean(self) -> float:
        """Return the weighted mean."""
        return self._possible(np.average(self.value, weights=self.cases.weight))

    def estimate(self) -> CostEstimate:
        """Return the mean with its 95% interval."""
        return CostEstimate(
            cost=self.mean(),
            low=-(-self).at_most(_UPPER_QUANTILE),
            high=self.at_most(_UPPER_QUANTILE),
        )

    def at_most(self, confidence: float) -> float:
        """Return what the mean over new cases is at most, with some confidence."""
        share = self.cases.weight / self.cases.weight.sum()
        most = self.most.max(axis=1)
        mean = share @ most
        influence = most + self.displacement
        errors = totals_by_id(self.cases, share * (influence - share @ influence))
        # A case that could add more is that much likelier to be what the mean lacks.
        could_add = totals_by_id(self.cases, share * self.leverage * (self.ceiling - mean).clip(0))
        worst = could_add @ could_add / could_add.sum() if could_add.any() else 0.0
        squares = errors**2
        variance = squares.sum() + worst**2
        if variance == 0:
            return self._possible(mean)
        skewness = 2 * (squares @ errors + worst**3) / variance**1.5
        deviations = _gamma_quantile(stdtrit(len(errors) - 1, confidence), skewness)
        return self._possible(mean + worst + deviations * np.sqrt(variance))

    def _possible(self, mean: float) -> float:
        return float(np.clip(mean, self.floor.min(), self.ceiling.max()))


def _gamma_quantile(normal_quantile: float, skewness: float) -> float:
    """Return the like quantile of a standardised gamma distribution (Wilson and Hilferty, 1931)."""
    bend = skewness / 6
    shifted = normal_quantile - bend
    return shifted + bend * shifted**2 + bend**2 * shifted**3 / 3
