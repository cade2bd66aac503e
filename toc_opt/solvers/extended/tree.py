"""Branch and bound on the added integers, best bound first.

A region is dropped as soon as its bound is no more than the cutoff. For each, in order:

1. Climb on its core, and solve its convex relaxation if that is cheap.
2. If no policy found on the core beats the cutoff, bound the core, with `global`'s methods.
3. If an integer is free, split the region.
4. Otherwise branch on belief ranges, with the added rows in the LP.

A region that all of those leave open is *unsettled*, and keeps its bound.
"""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

from toc_opt.core.evaluation import PolicyTable
from toc_opt.solvers.bounds.driver import Bound
from toc_opt.solvers.extended.regions import Region, Search

FIRST_PROOF_WORK = 5e8
"""What a bound on a core is first given: about half a second."""

PROOF_GROWTH = 4
"""A bound on a core starts afresh each time, with this much more work, so little is done twice."""

MOST_PAIRS_TO_RELAX_EACH = 90
"""On more pairs, the relaxation costs far more than a climb."""

NO_POINT = Bound(-math.inf, "the ranges that the added rows imply")


@dataclass(order=True)
class _Node:
    """Nodes sort best bound first, and then newest first."""

    rank: float
    order: int
    region: Region = field(compare=False)
    start: PolicyTable | None = field(compare=False)
    proof_work: float = field(compare=False, default=FIRST_PROOF_WORK)
    over_beliefs: Iterator[Bound] | None = field(compare=False, default=None)


class Tree:
    """The regions that are left.

    Attributes
    ----------
    nodes : int
        How many have been made.
    """

    def __init__(self, search: Search, root: Region) -> None:
        self.search = search
        self.nodes = 0
        self._root = root
        self._order = count(0, -1)
        self._open: list[_Node] = []
        self._closed = NO_POINT  # the highest bound of a region that has left the heap
        self._add(root, None)

    @property
    def bound(self) -> Bound:
        bounds = [self._closed, *(node.region.bound for node in self._open)]
        return min(self._root.bound, max(bounds))

    def bounds(self) -> Iterator[Bound]:
        """Work on the region with the highest bound, until none is left."""
        while self._open:
            node = self._open[0]
            work, halves = self._advance(node)
            heapq.heappop(self._open)
            if halves is None:
                node.rank = -node.region.bound.value
                heapq.heappush(self._open, node)
            for half in reversed(halves or []):
                half.inherit(node.region)
                best = node.region.best
                self._add(half, best.table if best else node.start)
            yield self.bound._replace(work=work)

    def _add(self, region: Region, start: PolicyTable | None) -> None:
        self.nodes += 1
        heapq.heappush(self._open, _Node(-region.bound.value, next(self._order), region, start))

    def _advance(self, node: _Node) -> tuple[float, list[Region] | None]:
        """Take a node's next step. Return the work, and the regions that replace it if it ends."""
        region = node.region
        search = self.search
        region.inherit(self._root)
        if region.bound.value <= search.cutoff:
            return 0.0, self._close(region)
        if not region.explored:
            return region.explore(node.start), None
        if not region.relaxed and self._is_worth_relaxing(region):
            return region.relax(), None

        is_first_proof = node.proof_work == FIRST_PROOF_WORK
        if region.core_may_suffice and (region.is_leaf or is_first_proof):
            is_whole_model = region.is_leaf and region is self._root
            work = region.bound_core(math.inf if is_whole_model else node.proof_work)
            node.proof_work *= PROOF_GROWTH
            return work, None
        if not region.is_leaf:
            halves = search.space.halves(region.box, region.guide)
            return 0.0, [search.region(half) for half in halves]

        node.over_beliefs = node.over_beliefs or region.bounds_over_beliefs()
        step = next(node.over_beliefs, None)
        if step is None:
            return 0.0, self._close(region)
        region.lower_bound_to(step)
        return step.work, None

    def _is_worth_relaxing(self, region: Region) -> bool:
        if not region.can_relax or (region.is_leaf and region.core_may_suffice):
            return False
        core = region.projected.core
        return region.is_leaf or core.fresh or core.pairs <= MOST_PAIRS_TO_RELAX_EACH

    def _close(self, region: Region) -> list[Region]:
        self._closed = max(self._closed, region.bound)
        return []
