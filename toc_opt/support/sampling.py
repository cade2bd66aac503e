"""Drawing from many distributions at once, and summing up what was drawn."""

from bisect import bisect
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from toc_opt.errors import InputError
from toc_opt.support.arrays import FloatArray, IntArray, Sparse

MOST_STEPS = 100_000
MOST_EPISODES = 10_000_000
LONGEST_SCAN = 8  # a step of bisection costs about three of a scan, so they break even here

_UPPER_QUANTILE = 0.975
"""That of a two-sided 95% interval."""

_MEAN_ROUNDING = 1e-12
"""The relative error of a mean, so that an interval with no noise still holds the truth."""

NEGLIGIBLE_WEIGHT = 1e-6
"""An episode is cut once the discount has left this weight to its later steps."""


def _upper_edges(rows: Sparse) -> FloatArray:
    """Return the share of its row that lies in or before each entry; infinity for a row's last."""
    counts = np.diff(rows.indptr)
    running = np.zeros(rows.nnz + 1)
    np.cumsum(rows.data, out=running[1:])
    before_row = running[rows.indptr]
    totals = np.diff(before_row)
    edges = running[1:]
    edges -= np.repeat(before_row[:-1], counts)
    edges /= np.repeat(np.where(totals > 0, totals, 1), counts)
    edges[rows.indptr[1:][counts > 0] - 1] = np.inf
    return edges


class Sampler:
    """Draws a column for each given row of a matrix whose rows are distributions.

    The entry drawn is the first whose upper edge is above a uniform number. The search stays
    within the row, so the work does not grow with the matrix.
    """

    def __init__(self, rows: Sparse | FloatArray) -> None:
        self._rows = sparse.csr_array(rows)
        self._longest = int(np.diff(self._rows.indptr).max(initial=0))
        self._lists: dict[int, tuple[list[float], list[int]]] = {}

    @cached_property
    def _edges(self) -> FloatArray:
        return _upper_edges(self._rows)

    def draw(self, rows: IntArray, random: np.random.Generator) -> IntArray:
        uniform = random.random(len(rows))
        # NumPy would convert narrower positions at every look-up.
        entry = self._rows.indptr.take(rows).astype(np.intp, copy=False)
        if self._longest <= LONGEST_SCAN:
            for _ in range(self._longest - 1):
                entry += self._edges.take(entry, mode="clip") <= uniform
        else:
            last = self._rows.indptr.take(rows + 1) - 1
            for power in reversed(range((self._longest - 1).bit_length())):
                stride = 1 << power
                probe = np.minimum(entry + (stride - 1), last)
                entry += stride * (self._edges.take(probe) <= uniform)
        columns: IntArray = self._rows.indices.take(entry, mode="clip")
        return columns.astype(np.intp, copy=False)

    def draw_one(self, row: int, uniform: float) -> int:
        """Return one column, given a uniform number; far quicker than `draw` for just one."""
        if row not in self._lists:
            entries = slice(*self._rows.indptr[row : row + 2])
            weights = self._rows.data[entries]
            inner_edges = (np.cumsum(weights) / weights.sum())[:-1]
            self._lists[row] = inner_edges.tolist(), self._rows.indices[entries].tolist()
        edges, columns = self._lists[row]
        return columns[bisect(edges, uniform)]


@dataclass(frozen=True)
class Interval:
    """An estimate with a 95% confidence interval."""

    estimate: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.estimate:.6g} (95% interval {self.low:.6g} to {self.high:.6g})"

    def __contains__(self, value: float) -> bool:
        return self.low <= value <= self.high


def mean_interval(
    samples: FloatArray, per: FloatArray | None = None, bias: float = 0.0
) -> Interval:
    """Return the mean of independent samples, or its ratio to the mean of `per`.

    The interval is widened by a known bound on the `bias`.
    """
    from scipy.special import stdtrit

    per = np.ones(len(samples)) if per is None else per
    estimate = float(samples.sum() / per.sum())
    error = (samples - estimate * per).std(ddof=1) / np.sqrt(len(samples)) / per.mean()
    noise = stdtrit(len(samples) - 1, _UPPER_QUANTILE) * error
    reach = float(noise + bias + _MEAN_ROUNDING * abs(estimate))
    return Interval(estimate, estimate - reach, estimate + reach)


def steps_to_run(discount: float, episodes: int, steps: int | None) -> int:
    """Return the steps after which to cut an episode: by default, once a millionth is left."""
    if not 2 <= episodes <= MOST_EPISODES:
        raise InputError(f"episodes is {episodes}; expected 2 to {MOST_EPISODES:,}")
    if steps is not None and steps < 1:
        raise InputError(f"steps is {steps}; expected at least 1")
    if steps is not None:
        return steps
    if discount == 1:
        return MOST_STEPS
    fading = np.log(NEGLIGIBLE_WEIGHT) / np.log(max(discount, np.finfo(float).tiny))
    return int(min(np.ceil(fading), MOST_STEPS))
