"""Whether some path through a graph asks more often than a cap allows, in all or in one block.

In general this is a longest-path search, which takes a pass over the links for each step. But a
policy that keeps a cap does so by counting: all paths to one of its points have asked equally
often. The longest path is then also the shortest, which takes one pass in all.
"""

from typing import NamedTuple

import numpy as np

from toc_opt.chains.graph import distances_to
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, Sparse, entry_rows
from toc_opt.support.overtime import checkpoint


class _Links(NamedTuple):
    source: IntArray
    target: IntArray
    asks: IntArray

    def only(self, kept: BoolArray | IntArray) -> "_Links":
        return _Links(self.source[kept], self.target[kept], self.asks[kept])

    def shortest(self, starts: BoolArray, lengths: IntArray) -> FloatArray:
        """Return the length of the shortest path to each point; infinity where none leads."""
        order = np.argsort(self.target, kind="stable")
        backwards = self.only(order)
        return distances_to(
            np.flatnonzero(starts),
            tails=backwards.target,
            heads=backwards.source,
            lengths=lengths[order].astype(float),
            size=len(starts),
        )

    def one_step_on(self, asks: FloatArray) -> FloatArray:
        """Return the most asks at each point a step later; minus infinity where none leads."""
        checkpoint()
        later = np.full(len(asks), -np.inf)
        np.maximum.at(later, self.target, asks[self.source] + self.asks)
        return later


def some_path_exceeds(
    links: list[Sparse], asking: BoolArray, starts: BoolArray, *, most: int, every: int | None
) -> bool:
    """Return whether a path can come to a point that is `asking` after `most` asks.

    `links` has the links without an ask, and then those with one. With `every`, the count starts
    again after each block of so many steps.
    """
    joined = _Links(
        source=np.concatenate([entry_rows(part) for part in links]),
        target=np.concatenate([part.indices for part in links]),
        asks=np.repeat([0, 1], [part.nnz for part in links]),
    )
    counts = _fixed_counts(joined, starts, every)
    if counts is not None:
        return bool((counts[asking] >= most).any())
    if every is None:
        return _exceeds_in_episode(joined, most, asking, starts)
    return _exceeds_in_block(joined, most, every, asking, starts)


def _fixed_counts(links: _Links, starts: BoolArray, every: int | None) -> FloatArray | None:
    """Return the asks so far at each point, or None if they depend on the path to it.

    They are minus infinity where no path leads.
    """
    steps = links.shortest(starts, np.ones_like(links.asks))
    reached = np.isfinite(steps)
    links = links.only(reached[links.source])
    if every is not None:
        step_in_block = np.where(reached, steps, 0) % every
        next_step = (step_in_block[links.source] + 1) % every
        if (step_in_block[links.target] != next_step).any():
            return None
        starts = reached & (step_in_block == 0)
        links = links.only(next_step > 0)
    fewest = links.shortest(starts, links.asks)
    if (fewest[links.target] != fewest[links.source] + links.asks).any():
        return None
    return np.where(reached, fewest, -np.inf)


def _exceeds_in_episode(links: _Links, most: int, asking: BoolArray, starts: BoolArray) -> bool:
    # More asks than points can only come from a loop, which can be repeated.
    most = min(most, len(starts) + 1)
    asks = np.where(starts, 0, -np.inf)
    while not (asks[asking] >= most).any():
        later = np.maximum(asks, links.one_step_on(asks))
        if np.array_equal(later, asks):
            return False
        asks = later
    return True


def _exceeds_in_block(
    links: _Links, most: int, steps: int, asking: BoolArray, starts: BoolArray
) -> bool:
    """Follow one block from every point at which a block can start, until no more are found."""
    while True:
        asks = np.where(starts, 0, -np.inf)
        for _ in range(steps):
            if (asks[asking] >= most).any():
                return True
            later = links.one_step_on(asks)
            if np.array_equal(later, asks):
                break
            asks = later
        next_starts = asks >= 0
        if starts[next_starts].all():
            return False
        starts = starts | next_starts
