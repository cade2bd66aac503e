"""Branch and bound over belief ranges."""

import heapq
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.deadline import Deadline
from toc_opt.solvers.bounds.range_lp import Floors, Move, RangeLP, RangeRelaxation, Solved
from toc_opt.solvers.bounds.rlt_dual import Certificate
from toc_opt.solvers.local.ascent import Ascent
from toc_opt.solvers.local.incumbent import Incumbent
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray

# A round of tightening pays if it shrinks the gap, or the belief ranges, to these fractions.
_PAYS_AT_ROOT = (0.9, 0.95)
_PAYS_BELOW = (0.75, 0.8)
_PAYS_WELL = (0.7, 0.0)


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
    """Rules out every policy that beats the incumbent by more than the gap.

    Parameters
    ----------
    report : callable
        Called with the bound whenever it, or the incumbent, may have improved.
    """

    def __init__(
        self,
        relaxation: RangeRelaxation,
        best: Incumbent,
        gap: float,
        threads: Executor | None,
        report: Callable[[float], None],
    ) -> None:
        self.relaxation, self.best, self.gap, self.threads, self.report = (
            relaxation,
            best,
            gap,
            threads,
            report,
        )
        self.lanes = [RangeLP(relaxation), RangeLP(relaxation)]
        self.open = [_Node(-np.inf, relaxation.root)]
        self.settled = -np.inf  # the most that any discarded policy can be worth
        self.nodes = 0

    @property
    def bound(self) -> float:
        return max(self.settled, self.open[0].bound if self.open else -np.inf)

    @property
    def cutoff(self) -> float:
        """The reward that a policy must exceed to matter."""
        best = self.best.evaluation
        return -np.inf if best is None else best.reward + best.gap_scale.allowance(0.95 * self.gap)

    def add(self, certificate: Certificate) -> None:
        """Strengthen every node with the inequalities of a certificate."""
        weights = np.concatenate([certificate.alone, certificate.advised], axis=1)
        rows = sparse.csr_array(weights.reshape(len(weights), -1)) @ self.relaxation.layout.chosen
        self.relaxation.add(sparse.csr_array(rows), certificate.limit + 1e-9)
        for node in self.open:
            node.basis = None

    def start(self, deadline: Deadline, tighten: bool) -> None:
        """Solve the root, and if asked tighten it for as long as that pays well."""
        self._tightened(self.open[0], deadline, _PAYS_WELL if tighten else None)

    def run(self, deadline: Deadline, done: Callable[[], bool]) -> None:
        """Tighten and split nodes, best bound first, until none is left."""
        while self.open and not (done() or deadline.passed):
            node, solved = self.open[0], Solved(np.inf)
            if node.bound > self.cutoff:
                solved = self._tightened(
                    node, deadline, _PAYS_BELOW if node.depth else _PAYS_AT_ROOT
                )
            heapq.heappop(self.open)
            if node.bound <= self.cutoff:
                self.settled = max(self.settled, node.bound)
            elif deadline.passed:  # a later run goes on from here
                heapq.heappush(self.open, node)
            else:
                self._branch(node, solved)
            self.report(self.bound)

    def _solve(self, node: _Node, deadline: Deadline) -> Solved:
        solved, node.basis = self.lanes[0].solve(node.floors, node.basis, deadline)
        node.rank = max(node.rank, -solved.bound)
        self.report(max(self.bound, *(other.bound for other in self.open[:3])))
        return solved

    def _round(self, solved: Solved, deadline: Deadline) -> None:
        """Try the policy nearest to the node's point, and now and then climb from it."""
        if solved.point is None:
            return
        policy = self.relaxation.layout.occupation.table(solved.point)
        if not self.best.offer(policy) and self.nodes > 8 and self.nodes % 16:
            return
        self.best.offer(Ascent(self.best.core, deadline).climb(policy))

    def _tightened(
        self, node: _Node, deadline: Deadline, pays: tuple[float, float] | None
    ) -> Solved:
        """Solve the node and raise its floors for as long as that pays."""
        self.nodes += 1
        solved, everywhere = self._solve(node, deadline), False
        self._round(solved, deadline)
        while pays and solved.point is not None and solved.pressure is not None:
            if node.bound <= self.cutoff or deadline.passed:
                break
            gap, width = node.bound - self.cutoff, self.relaxation.widths(node.floors).sum()
            pressed = solved.pressure > 1e-9
            self._raise(node, solved.point, pressed | everywhere | (not pressed.any()), deadline)
            solved = self._solve(node, deadline)
            stalled = not (
                node.bound - self.cutoff < gap * pays[0]
                or self.relaxation.widths(node.floors).sum() < width * pays[1]
            )
            if stalled and (everywhere or pays != _PAYS_AT_ROOT):
                if not node.depth:
                    self._round(solved, deadline)
                break
            everywhere = stalled
        return solved

    def _raise(self, node: _Node, point: FloatArray, wanted: BoolArray, deadline: Deadline) -> None:
        cutoff = self.cutoff if self.best.table else None
        shares = np.flatnonzero(wanted)
        shares = shares[np.argsort(self.relaxation.state[shares], kind="stable")]
        half = len(shares) // 2 if self.threads else 0

        def work(lane: RangeLP, own: IntArray) -> list[Move]:
            return (
                lane.tighten(node.floors, own, cutoff, point, node.basis, deadline)
                if len(own)
                else []
            )

        other = self.threads.submit(work, self.lanes[1], shares[:half]) if self.threads else None
        if moves := work(self.lanes[0], shares[half:]) + (other.result() if other else []):
            node.floors = node.floors.raised(moves)
            self.settled = max(self.settled, min(self.cutoff, node.bound))

    def _branch(self, node: _Node, solved: Solved) -> None:
        """Split the belief range on which the point's choices lean most, or else the widest."""
        relaxation, count = self.relaxation, self.relaxation.beliefs
        low, width = node.floors.floor[:count], relaxation.widths(node.floors)
        score, at = 1e-12 * width, low + width / 2
        if solved.point is not None and solved.pressure is not None:
            belief = np.nan_to_num(relaxation.shares(solved.point)[:count])
            fair = belief[relaxation.cut_share] * (relaxation.cut_whole @ solved.point)
            leaning = np.bincount(
                relaxation.cut_share, np.abs(relaxation.cut_part @ solved.point - fair), count
            )
            pressure, state = solved.pressure[:count], relaxation.state[:count]
            weight = (
                pressure + pressure[relaxation.opposite] + 0.1 * np.bincount(state, pressure)[state]
            )
            # A range that was never split has no pressure, and must not wait for ever.
            score = score + (weight / (weight.max() or 1.0) + 0.3) * leaning
            at = np.clip(0.75 * belief + 0.25 * at, low + 0.1 * width, low + 0.9 * width)
        if not (width > 1e-7).any():  # nothing is left to split: the bound stands as it is
            self.settled = max(self.settled, node.bound)
            return
        split = int(np.argmax(np.where(width > 1e-7, score, -1)))
        for move in (
            (split, at[split], 0.0),
            (relaxation.opposite[split], 1 - at[split] - 1e-15, 0.0),
        ):
            heapq.heappush(
                self.open, _Node(node.rank, node.floors.raised([move]), node.basis, node.depth + 1)
            )
