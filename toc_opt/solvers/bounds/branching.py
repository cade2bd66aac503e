"""Branch and bound over belief ranges.

Were every belief known, the problem would be an LP. So a node is a range for each belief, and its
bound is the LP of `range_relaxation`. Before a node is split it is *tightened*: each floor is
raised as far as it holds for the policies that would beat the incumbent.
"""

import heapq
import math
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from toc_opt.core.evaluation import PolicyTable
from toc_opt.deadline import Deadline
from toc_opt.solvers.bounds.driver import Bound
from toc_opt.solvers.bounds.range_lp import NodeSolution, RangeLP
from toc_opt.solvers.bounds.range_relaxation import Floors, NewFloor, RangeRelaxation
from toc_opt.solvers.bounds.rlt_dual import Certificate
from toc_opt.support.arrays import FloatArray, IntArray, Sparse

SOURCE = "LP duals over belief ranges"


class _Payoff(NamedTuple):
    """A round of tightening pays if it shrinks the gap, or the belief ranges, to these shares."""

    gap: float
    width: float


_PAYS_WELL = _Payoff(gap=0.7, width=0.0)
_PAYS_AT_ROOT = _Payoff(gap=0.9, width=0.95)
_PAYS_BELOW = _Payoff(gap=0.75, width=0.8)

_CUT_ROUNDING = 1e-9
"""Added to the limit of a certificate's inequality, which the LP holds only to its tolerance."""

_MOST_CUTS = 500
"""Older ones are dropped, since each slows every LP."""

_NO_MULTIPLIER = 1e-9
"""A floor with a smaller multiplier does not hold up the bound."""

_WORK_BETWEEN_PAUSES = 1e8
"""A round of tightening can be very long, so it yields whenever each LP has done so much."""

_FIRST_NODES = 8
_NODES_PER_CLIMB = 16
"""A climb starts from each of the first nodes, and then from one in so many."""

_NARROWEST_RANGE = 1e-7
"""A narrower range is within the LP's tolerance of a point."""

_TIE_BREAK = 1e-12
"""The weight of a range's width in its score, so that the widest is split if none is violated."""

_STATE_WEIGHT = 0.1
_LEAST_WEIGHT = 0.3
"""A range is weighed by its multipliers, and a little by those of its state. One that was never
split has none, and must not wait for ever."""

_PULL_TO_POINT = 0.75
_LEAST_PART = 0.1
"""A range is split between its middle and the point's belief, but never near an end."""

_OVERLAP = 1e-15
"""The two children overlap by this, so that rounding leaves no belief out."""


class PolicySearch(Protocol):
    """The side of a proof that finds policies, in terms of the relaxation's objective."""

    @property
    def cutoff(self) -> float:
        """What a policy must exceed to matter."""

    def offer(self, table: PolicyTable) -> bool:
        """Try a table, and return whether it is the best so far."""

    def climb(self, start: PolicyTable) -> float:
        """Try the local optimum that a table leads to, and return the work that it took."""


@dataclass(order=True)
class _Node:
    """Policies whose shares are above `floors`. Nodes sort best bound first."""

    rank: float
    floors: Floors = field(compare=False)
    basis: Any = field(compare=False, default=None)
    depth: int = field(compare=False, default=0)

    @property
    def bound(self) -> float:
        return -self.rank


class BranchAndBound:
    """Rules out every policy that is worth more than the cutoff of a search.

    Parameters
    ----------
    cuts : callable, optional
        Gives rows ``a @ x <= 0`` that hold for every policy, and that a point breaks.

    Attributes
    ----------
    open : list
        A heap of the nodes that are left. The first is the one in hand.
    nodes : int
        How many have been solved.
    """

    def __init__(
        self,
        relaxation: RangeRelaxation,
        search: PolicySearch,
        threads: Executor | None,
        *,
        cuts: Callable[[FloatArray], Sparse] | None = None,
    ) -> None:
        self._cuts = cuts
        self._cut_rows = sparse.csr_array((0, len(relaxation.base.objective)))
        self.relaxation = relaxation
        self.search = search
        self.open = [_Node(-math.inf, relaxation.root)]
        self.nodes = 0
        self._threads = threads
        self._lp = RangeLP(relaxation)
        self._second_lp = RangeLP(relaxation)
        self._discarded = -math.inf  # the most that any discarded policy can be worth
        self._certificate: Certificate | None = None
        self._climbing_work = 0.0
        self._work_yielded = 0.0

    @property
    def bound(self) -> float:
        # The bound of the node in hand may have fallen below that of either child in the heap.
        return max([self._discarded, *(node.bound for node in self.open[:3])])

    @property
    def cutoff(self) -> float:
        return self.search.cutoff

    def strengthen(self, certificate: Certificate) -> None:
        """Give every node the inequalities of a certificate, from the next one on."""
        self._certificate = certificate

    def root_bounds(self, deadline: Deadline) -> Iterator[Bound]:
        """Solve the root, and tighten it for as long as that pays well."""
        yield from self._tightened(self.open[0], deadline, _PAYS_WELL)

    def bounds(self, deadline: Deadline) -> Iterator[Bound]:
        """Tighten and split nodes, best bound first, until none is left."""
        while self.open:
            self._add_certificate()
            node = self.open[0]
            solution = NodeSolution(math.inf)
            if node.bound > self.cutoff:
                payoff = _PAYS_BELOW if node.depth else _PAYS_AT_ROOT
                solution = yield from self._tightened(node, deadline, payoff)
            heapq.heappop(self.open)
            if node.bound > self.cutoff:
                self._branch(node, solution)
            else:
                self._discarded = max(self._discarded, node.bound)
            yield self._progress()

    def _progress(self) -> Bound:
        """Return the bound, with the work since the last call."""
        core = self.relaxation.core
        work = self._lp.work + self._second_lp.work + self._climbing_work
        new_work = work - self._work_yielded
        self._work_yielded = work
        return Bound(max(self.bound, core.step_limit.floor), SOURCE, new_work)

    def _add_certificate(self) -> None:
        certificate = self._certificate
        if certificate is None:
            return
        self._certificate = None
        weights = np.concatenate([certificate.alone, certificate.advised], axis=1)
        rows = sparse.csr_array(weights.reshape(len(weights), -1)) @ self.relaxation.layout.chosen
        self._strengthen(sparse.csr_array(rows), certificate.limit + _CUT_ROUNDING)

    def _add_cuts(self, point: FloatArray | None) -> bool:
        """Give every node the cuts that a point breaks, and return whether there are any."""
        if self._cuts is None or point is None:
            return False
        rows = self._cuts(point)
        if not rows.shape[0]:
            return False
        self._cut_rows = sparse.vstack([self._cut_rows, rows], format="csr")[-_MOST_CUTS:]
        self._strengthen(self._cut_rows, np.zeros(self._cut_rows.shape[0]))
        return True

    def _strengthen(self, rows: Sparse, limit: FloatArray) -> None:
        self.relaxation.strengthen(rows, limit)
        for node in self.open:
            node.basis = None

    def _solve(self, node: _Node, deadline: Deadline) -> NodeSolution:
        """Solve the node, and again with more cuts for as long as they lower its bound much."""
        solution, node.basis = self._lp.solve(node.floors, node.basis, deadline)
        node.rank = max(node.rank, -solution.bound)
        while node.bound > self.cutoff and self._add_cuts(solution.point):
            gap = node.bound - self.cutoff
            solution, node.basis = self._lp.solve(node.floors, node.basis, deadline)
            node.rank = max(node.rank, -solution.bound)
            if not node.bound - self.cutoff < _PAYS_AT_ROOT.gap * gap:
                break
        return solution

    def _offer_policy(self, solution: NodeSolution) -> None:
        """Try the policy nearest to the node's point, and now and then climb from it."""
        if solution.point is None:
            return
        policy = self.relaxation.layout.occupation.table(solution.point)
        improved = self.search.offer(policy)
        if improved or self.nodes <= _FIRST_NODES or self.nodes % _NODES_PER_CLIMB == 0:
            self._climbing_work += self.search.climb(policy)

    def _tightened(
        self, node: _Node, deadline: Deadline, payoff: _Payoff
    ) -> Generator[Bound, None, NodeSolution]:
        """Solve the node, and raise its floors for as long as that pays."""
        self.nodes += 1
        solution = self._solve(node, deadline)
        self._offer_policy(solution)
        yield self._progress()

        every_share = False
        while node.bound > self.cutoff:
            if solution.point is None or solution.multipliers is None:
                break
            gap = node.bound - self.cutoff
            width = self.relaxation.widths(node.floors).sum()
            shares = np.flatnonzero(solution.multipliers > _NO_MULTIPLIER)
            if every_share or not len(shares):
                shares = np.arange(len(solution.multipliers))
            yield from self._raise_floors(node, solution.point, shares, deadline)
            solution = self._solve(node, deadline)
            yield self._progress()

            gap_shrank = node.bound - self.cutoff < payoff.gap * gap
            ranges_shrank = self.relaxation.widths(node.floors).sum() < payoff.width * width
            if gap_shrank or ranges_shrank:
                every_share = False
            elif payoff is _PAYS_AT_ROOT and not every_share:
                every_share = True  # what the root gains, all nodes do
            else:
                if not node.depth:
                    self._offer_policy(solution)
                break
        return solution

    def _raise_floors(
        self, node: _Node, point: FloatArray, shares: IntArray, deadline: Deadline
    ) -> Iterator[Bound]:
        """Tighten some of a node's shares. With threads, a second LP takes half of them."""
        cutoff = self.cutoff
        lp_cutoff = cutoff if cutoff > -math.inf else None
        shares = shares[np.argsort(self.relaxation.state[shares], kind="stable")]
        half = len(shares) // 2 if self._threads else 0
        own, other = (
            _Tightening(lp, lp.tighten(node.floors, part, lp_cutoff, point, node.basis, deadline))
            for lp, part in ((self._lp, shares[half:]), (self._second_lp, shares[:half]))
        )
        while True:
            beside = self._threads.submit(other.advance) if self._threads else None
            unfinished = own.advance()
            if beside is not None:
                unfinished |= beside.result()
            if not unfinished:
                break
            yield self._progress()
        new_floors = own.new_floors + other.new_floors
        if new_floors:
            node.floors = node.floors.raised(new_floors)
            self._discarded = max(self._discarded, min(cutoff, node.bound))

    def _branch(self, node: _Node, solution: NodeSolution) -> None:
        """Split the belief range that the point's choices violate most, or else the widest."""
        relaxation = self.relaxation
        low = node.floors.floor[: relaxation.beliefs]
        width = relaxation.widths(node.floors)
        splittable = width > _NARROWEST_RANGE
        if not splittable.any():  # the bound stands as it is
            self._discarded = max(self._discarded, node.bound)
            return

        score = _TIE_BREAK * width
        edge = low + width / 2
        if solution.point is not None and solution.multipliers is not None:
            belief = np.nan_to_num(relaxation.shares(solution.point)[: relaxation.beliefs])
            score += self._weights(solution.multipliers) * self._violations(solution.point, belief)
            edge = _PULL_TO_POINT * belief + (1 - _PULL_TO_POINT) * edge
            edge = np.clip(edge, low + _LEAST_PART * width, low + (1 - _LEAST_PART) * width)

        share = int(np.argmax(np.where(splittable, score, -1)))
        above = NewFloor(share, edge[share])
        below = NewFloor(relaxation.opposite[share], 1 - edge[share] - _OVERLAP)
        for side in (above, below):
            child = _Node(node.rank, node.floors.raised([side]), node.basis, node.depth + 1)
            heapq.heappush(self.open, child)

    def _violations(self, point: FloatArray, belief: FloatArray) -> FloatArray:
        """Return, for each belief share, how far the choices are from being spread as it is."""
        relaxation = self.relaxation
        in_proportion = belief[relaxation.cut_share] * (relaxation.cut_whole @ point)
        errors = np.abs(relaxation.cut_part @ point - in_proportion)
        return np.asarray(np.bincount(relaxation.cut_share, errors, relaxation.beliefs))

    def _weights(self, multipliers: FloatArray) -> FloatArray:
        """Return how much each belief range matters to the bound."""
        relaxation = self.relaxation
        own = multipliers[: relaxation.beliefs]
        state = relaxation.state[: relaxation.beliefs]
        weight = own + own[relaxation.opposite] + _STATE_WEIGHT * np.bincount(state, own)[state]
        return np.asarray(weight / (weight.max() or 1.0) + _LEAST_WEIGHT)


@dataclass
class _Tightening:
    """One LP's part in a round of tightening."""

    lp: RangeLP
    by_share: Iterator[NewFloor | None]
    new_floors: list[NewFloor] = field(default_factory=list)

    def advance(self) -> bool:
        """Go on until it is time to pause, and return whether there may be more to do."""
        pause_at = self.lp.work + _WORK_BETWEEN_PAUSES
        for new_floor in self.by_share:
            if new_floor is not None:
                self.new_floors.append(new_floor)
            if self.lp.work >= pause_at:
                return True
        return False
