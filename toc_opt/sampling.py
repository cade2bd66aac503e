"""Drawing from many distributions at once, and summing up what was drawn."""

from bisect import bisect
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from toc_opt.arrays import FloatArray, IntArray, Sparse
from toc_opt.errors import InputError

MOST_STEPS = 100_000
MOST_EPISODES = 10_000_000


class Sampler:
    """Draws a column for each given row of a matrix whose rows are distributions."""

    def __init__(self, rows: Sparse | FloatArray) -> None:
        self._rows = sparse.csr_array(rows)
        self._running = np.append(0, np.cumsum(self._rows.data))
        self._lists: dict[int, tuple[list[float], list[int]]] = {}

    def draw(self, rows: IntArray, random: np.random.Generator) -> IntArray:
        first, last = self._rows.indptr[rows], self._rows.indptr[rows + 1]
        low = self._running[first]
        point = low + random.random(len(rows)) * (self._running[last] - low)
        entry = np.clip(np.searchsorted(self._running, point, "right") - 1, first, last - 1)
        return np.asarray(self._rows.indices[entry])

    def draw_one(self, row: int, uniform: float) -> int:
        """Return one column, given a uniform number; far quicker than `draw` for just one."""
        if row not in self._lists:
            entries = slice(*self._rows.indptr[row : row + 2])
            weights = self._rows.data[entries]
            self._lists[row] = (
                (np.cumsum(weights) / weights.sum())[:-1].tolist(),
                self._rows.indices[entries].tolist(),
            )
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
    reach = float(stdtrit(len(samples) - 1, 0.975) * error + bias + 1e-12 * abs(estimate))
    return Interval(estimate, estimate - reach, estimate + reach)


def steps_to_run(discount: float, episodes: int, steps: int | None) -> int:
    """Return the steps after which to cut an episode: by default, once a millionth is left."""
    if not 2 <= episodes <= MOST_EPISODES:
        raise InputError(f"episodes is {episodes}; expected 2 to {MOST_EPISODES:,}")
    if steps is not None and steps < 1:
        raise InputError(f"steps is {steps}; expected at least 1")
    fading = np.inf if discount == 1 else np.log(1e-6) / np.log(max(discount, 1e-300))
    return steps or int(min(np.ceil(fading), MOST_STEPS))
