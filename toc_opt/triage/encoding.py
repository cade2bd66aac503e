"""How scores and features become inputs of about unit size."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from toc_opt.support.arrays import FloatArray, one_hot
from toc_opt.triage.cases import Cases, Job
from toc_opt.triage.columns import matched_values
from toc_opt.triage.vocabulary import common_values

_KNOT_QUANTILES = np.linspace(0.01, 0.99, 25)
"""Where a numeric feature has knots. Beyond the last it is flat, so outliers have no pull."""

MOST_LEVELS = 30
"""Only the commonest values of a categorical feature get weights of their own."""

_LOWEST_FLOOR = 1e-30
_HIGHEST_FLOOR = 0.005
"""A score of zero counts as half the least other, within these: at most half a hundredth."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Encoding:
    """How scores and features become inputs of about unit size.

    Attributes
    ----------
    floor : float
        What a score of zero counts as.
    knots : mapping
        For each numeric feature, some of its values and what each becomes, as two rows.
    levels : mapping
        For each categorical feature, the values that are told apart.
    """

    floor: float
    knots: Mapping[str, FloatArray]
    levels: Mapping[str, tuple[str, ...]]

    def log_scores(self, cases: Cases) -> FloatArray:
        return np.log(np.maximum(cases.scores, self.floor))

    def features(self, cases: Cases) -> FloatArray:
        """Return two inputs for each number, its size and whether it is blank, and one a level.

        The shape is (inputs, cases).
        """
        inputs = [np.zeros((0, len(cases)))]
        for values, knots in zip(cases.numbers.T, self.knots.values(), strict=True):
            inputs.append(np.nan_to_num(np.interp(values, knots[0], knots[1])))
            inputs.append(np.isnan(values).astype(float))
        for name, levels in self.levels.items():
            level = matched_values(cases.categories[name], levels)
            inputs.append(one_hot(level, len(levels)).T)
        return np.vstack(inputs)


def encoding_of(job: Job, cases: Cases) -> Encoding:
    """Return the encoding that suits some cases. It makes no use of their truth or advice."""
    least_score = cases.scores[cases.scores > 0].min()
    numeric = zip(job.numeric, cases.numbers.T, strict=True)
    return Encoding(
        floor=float(np.clip(least_score / 2, _LOWEST_FLOOR, _HIGHEST_FLOOR)),
        knots={name: _normal_scores(values) for name, values in numeric},
        levels={name: common_values(own)[:MOST_LEVELS] for name, own in cases.categories.items()},
    )


def _normal_scores(values: FloatArray) -> FloatArray:
    """Return some quantiles, and under each the standard normal quantile of its middle rank."""
    from scipy.special import ndtri

    known = np.sort(values[~np.isnan(values)])
    if len(known) == 0:
        known = np.zeros(1)
    knots = np.unique(np.quantile(known, _KNOT_QUANTILES, method="nearest"))
    below = np.searchsorted(known, knots)
    up_to = np.searchsorted(known, knots, side="right")
    return np.array([knots, ndtri((below + up_to) / (2 * len(known)))])
