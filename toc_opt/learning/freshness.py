"""Testing whether a log's advice is fresh."""

from typing import Any

import numpy as np

from toc_opt.learning.counts import Counts
from toc_opt.support.arrays import (
    IntArray,
)


def freshness(counts: Counts) -> float | None:
    """Return the p-value of fresh advice, or None where `counts` has no successive advice.

    Given the next state, the next advice is tested for independence of the advice before it, and
    of the whole step before it, by Pearson's test with Bonferroni's correction.
    """
    from scipy.special import chdtrc

    rows = np.flatnonzero((counts.advice >= 0) & (counts.next_advice >= 0))
    if not len(rows):
        return None
    kinds, weight = len(counts.advice_labels), counts.count[rows]
    arrives, then = counts.next_state[rows].astype(np.int64), counts.next_advice[rows]
    step = (counts.state[rows] * np.int64(kinds) + counts.advice[rows]) * len(
        counts.actions
    ) + counts.action[rows]

    def merged(inner: IntArray, stratum: IntArray, least: Any) -> IntArray:
        """Number the values within each stratum, merging those with under `least` observations."""
        value = np.unique(inner * len(counts.states) + stratum, return_inverse=True)[1]
        rare = np.bincount(value, weight)[value] < least
        return np.unique(np.where(rare, -1 - stratum, value), return_inverse=True)[1]

    total = np.bincount(arrives, weight)[arrives]
    column = merged(then.astype(np.int64), arrives, 0.05 * total)
    column_total = np.bincount(column, weight)[column]
    least = np.full(len(counts.states), np.inf)
    np.minimum.at(least, arrives, column_total / total)
    p_values = []
    for before in (counts.advice[rows].astype(np.int64), step):
        row = merged(before, arrives, 5 / least[arrives])
        _, some, cell = np.unique(
            row * (column.max() + 1) + column, return_index=True, return_inverse=True
        )
        expected = (np.bincount(row, weight)[row] * column_total / total)[some]
        statistic = (np.bincount(cell, weight) ** 2 / expected).sum() - weight.sum()
        sizes = [np.bincount(arrives[np.unique(x, return_index=True)[1]]) for x in (row, column)]
        freedom = (np.maximum(sizes[0] - 1, 0) * np.maximum(sizes[1] - 1, 0)).sum()
        p_values.append(float(chdtrc(freedom, max(statistic, 0))) if freedom else 1.0)
    return min(2 * min(p_values), 1.0)
