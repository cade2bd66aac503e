"""How scores and features become inputs of about unit size."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from toc_opt.errors import InputError, listing
from toc_opt.support.arrays import FloatArray, one_hot
from toc_opt.tables.table import Labels
from toc_opt.triage.cases import Cases, Job
from toc_opt.triage.columns import matched_values

_KNOT_QUANTILES = np.linspace(0.01, 0.99, 25)
"""Where a numeric feature has knots. Beyond the last it is flat, so outliers have no pull."""

MOST_LEVELS = 30
_LEAST_CASES_PER_LEVEL = 5
"""Only the commonest values of a categorical feature get weights of their own."""

_LOWEST_FLOOR = 1e-30
_HIGHEST_FLOOR = 0.005
"""A score of zero counts as half the least other, within these: at most half a hundredth."""

_NEW_CATEGORIES = 0.1
"""However few of the past cases had a rare category, this share of new ones may well have."""

_NO_ACCIDENT = 2e-5
"""A batch with no known category is refused if chance would make one so seldom."""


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
    rare_shares : mapping
        For each categorical feature, the share of its past values that were none of those.
    """

    floor: float
    knots: Mapping[str, FloatArray]
    levels: Mapping[str, tuple[str, ...]]
    rare_shares: Mapping[str, float]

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

    def unknown_categories(self, cases: Cases) -> dict[str, int]:
        """Return how many cases have a category that is unknown, for features that had few such.

        Raise if no category of a feature is known, and that can be no accident.
        """
        counts = {}
        for name, levels in self.levels.items():
            unknown, filled = _unknown_cells(cases.categories[name], levels)
            usual_share = max(self.rare_shares[name], _NEW_CATEGORIES)
            if unknown == filled and usual_share**filled < _NO_ACCIDENT:
                found = [word for word in cases.categories[name].used() if word]
                raise InputError(
                    f"cases: the rule knows none of the values of {name!r}: they are "
                    f"{listing(found, most=4)}, and were {listing(levels, most=4)}. Spell them as "
                    "they were; if they are new, leave them blank or fit the rule again"
                )
            if unknown and self.rare_shares[name] < _NEW_CATEGORIES:
                counts[name] = unknown
        return counts


def encoding_of(job: Job, cases: Cases) -> Encoding:
    """Return the encoding that suits some cases. It makes no use of their truth or advice."""
    least_score = cases.scores[cases.scores > 0].min()
    numeric = zip(job.numeric, cases.numbers.T, strict=True)
    levels = {name: _common_levels(cases.categories[name]) for name in job.categorical}
    rare_shares = {}
    for name, own_levels in levels.items():
        unknown, filled = _unknown_cells(cases.categories[name], own_levels)
        rare_shares[name] = unknown / filled if filled else 1.0
    return Encoding(
        floor=float(np.clip(least_score / 2, _LOWEST_FLOOR, _HIGHEST_FLOOR)),
        knots={name: _normal_scores(values) for name, values in numeric},
        levels=levels,
        rare_shares=rare_shares,
    )


def _unknown_cells(column: Labels, levels: tuple[str, ...]) -> tuple[int, int]:
    """Return how many cells hold something other than a level, and how many hold anything."""
    filled = ~column.blank()
    unknown = filled & (matched_values(column, levels) < 0)
    return int(unknown.sum()), int(filled.sum())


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


def _common_levels(column: Labels) -> tuple[str, ...]:
    counts = np.bincount(column.codes)
    common = np.flatnonzero(counts >= _LEAST_CASES_PER_LEVEL).tolist()
    commonest_first = sorted(common, key=lambda code: (-counts[code], column.names[code]))
    return tuple(column.names[code] for code in commonest_first[:MOST_LEVELS])
