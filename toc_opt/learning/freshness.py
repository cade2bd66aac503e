"""Testing whether a log's advice is fresh."""

import numpy as np

from toc_opt.learning.counts import Counts
from toc_opt.support.arrays import (
    FloatArray,
    IntArray,
)

_RARE_ADVICE = 0.05
"""Kinds of next advice with under this share of a state's arrivals are merged."""

_LEAST_EXPECTED = 5
"""The usual least expected count of a cell, for Pearson's statistic to be near chi-square."""


def freshness(counts: Counts) -> float | None:
    """Return the p-value of fresh advice, or None where `counts` has no successive advice.

    Given the next state, the next advice is tested for independence of the advice before it, and
    of the whole step before it, by Pearson's test with Bonferroni's correction.
    """
    rows = np.flatnonzero((counts.advice >= 0) & (counts.next_advice >= 0))
    if not len(rows):
        return None
    test = _IndependenceTest(
        outcome=counts.next_advice[rows].astype(np.int64),
        stratum=counts.next_state[rows].astype(np.int64),
        count=counts.count[rows],
    )
    advice = counts.advice[rows].astype(np.int64)
    pair = counts.state[rows] * np.int64(len(counts.advice_labels)) + advice
    step = pair * len(counts.actions) + counts.action[rows]
    p_values = [test.p_value(advice), test.p_value(step)]
    return min(len(p_values) * min(p_values), 1.0)


def advice_after_asks(counts: Counts) -> float | None:
    """Return the p-value that advice is the same whether or not the step before was an ask."""
    rows = np.flatnonzero((counts.next_advice >= 0) & (counts.count > 0))
    if not len(rows):
        return None
    test = _IndependenceTest(
        outcome=counts.next_advice[rows].astype(np.int64),
        stratum=counts.next_state[rows].astype(np.int64),
        count=counts.count[rows],
    )
    return test.p_value((counts.advice[rows] >= 0).astype(np.int64))


class _IndependenceTest:
    """Pearson's test, summed over strata. Each stratum has a table, whose columns are outcomes.

    All arrays are by observation, and an observation stands for `count` alike.
    """

    def __init__(self, outcome: IntArray, stratum: IntArray, count: FloatArray) -> None:
        self.stratum = stratum
        self.count = count
        self.strata = int(stratum.max()) + 1
        in_stratum = self._total_alike(stratum)
        self.column = self._merged(outcome, least=_RARE_ADVICE * in_stratum)
        self.column_share = self._total_alike(self.column) / in_stratum

    def p_value(self, cause: IntArray) -> float:
        """Return the p-value of the outcome's independence of a cause, which gives the rows.

        The statistic is ``sum((seen - expected)**2 / expected)``, which equals
        ``sum(seen**2 / expected) - sum(seen)`` and so needs no empty cells.
        """
        from scipy.special import chdtrc

        rarest_column = np.full(self.strata, np.inf)
        np.minimum.at(rarest_column, self.stratum, self.column_share)
        row = self._merged(cause, least=_LEAST_EXPECTED / rarest_column[self.stratum])
        freedom = int(self._all_but_one(row) @ self._all_but_one(self.column))
        if not freedom:
            return 1.0
        key = row * (self.column.max() + 1) + self.column
        _, one_of_each, cell = np.unique(key, return_index=True, return_inverse=True)
        seen = np.bincount(cell, self.count)
        expected = (self._total_alike(row) * self.column_share)[one_of_each]
        statistic = (seen**2 / expected).sum() - seen.sum()
        return float(chdtrc(freedom, max(statistic, 0)))

    def _total_alike(self, group: IntArray) -> FloatArray:
        return np.asarray(np.bincount(group, self.count)[group], dtype=float)

    def _merged(self, values: IntArray, least: FloatArray) -> IntArray:
        """Number the values within each stratum, merging those seen under `least` times."""
        _, number = np.unique(values * self.strata + self.stratum, return_inverse=True)
        is_rare = self._total_alike(number) < least
        _, merged = np.unique(np.where(is_rare, -1 - self.stratum, number), return_inverse=True)
        return merged

    def _all_but_one(self, numbers: IntArray) -> IntArray:
        """Return for each stratum one less than its count of distinct numbers."""
        _, one_of_each = np.unique(numbers, return_index=True)
        return np.maximum(np.bincount(self.stratum[one_of_each]) - 1, 0)
