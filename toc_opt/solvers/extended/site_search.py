"""Branch and bound over sites, with dynamic programming at every node.

A node of HiGHS's tree factorises the whole flow matrix, and its big-M relaxation is weak. A node
here is a few warm MDP solves, with the bounds of `site_bounds`. Those are of a relaxation, so the
search gives up at a choice whose best policy breaks one of the user's other rows.
"""

import heapq
import itertools
import math
from dataclasses import dataclass, field, replace

import numpy as np

from toc_opt.core.queries import NOBODY
from toc_opt.solvers.extended.candidates import Candidates
from toc_opt.solvers.extended.interface import ExtendedAnswer, ExtendedTask
from toc_opt.solvers.extended.site_bounds import Cut, SiteBounds
from toc_opt.solvers.extended.sites import Choice, Sites
from toc_opt.solvers.interface import Answer, Task
from toc_opt.solvers.priced import dp
from toc_opt.solvers.settings import Settings
from toc_opt.support.arrays import BoolArray

SOURCE = "branching on the sites, with Bellman residuals at each node"

_PRUNING_SHARE = 0.9
"""Of the gap. The rest is left for the checker's own rounding."""

_LEAF_GAP_SHARE = 0.1
"""Of the gap, for `dp` at one choice of sites. It must be well within the share for pruning."""

_SOLVES_PER_SQUARED_STATE = 1.0
"""The search's allowance of MDP solves. HiGHS's nodes grow dearer with about the square of the
states, so it soon takes over a small model, where its cuts are cheap, and a large one late."""

_TRIAL_SHARE = 0.04
_SHORTEST_TRIAL = 1000
_LEAST_PROGRESS = 0.1
"""After that share of the allowance, and so many solves, the search must have closed this share of
its first gap. Where many sites can open it has not, and HiGHS's relaxation is the better bound."""

_STALE_SHARE = 0.7
"""A cut is made anew once only this share of its free sites is left, since it is then tighter."""

_MOST_RANKINGS = 10
"""Ranking the sites by their estimates settles, or begins to cycle, within a few rounds."""

_SWAP_WIDTH = 4
"""So many of the weakest open sites are tried against as many of the strongest closed ones."""


@dataclass(order=True)
class _Node:
    """A choice that is still to be searched. The one with the highest bound sorts first."""

    minus_bound: float
    choice: Choice = field(compare=False)
    cut: Cut | None = field(compare=False, default=None)


def search_sites(task: ExtendedTask) -> ExtendedAnswer | None:
    """Return the best choice found and a bound, or None if the model is not one of sites.

    The stop is "limit" where another solver should take over.
    """
    sites = Sites.of(task)
    root = None if sites is None else sites.propagated(sites.given)
    if sites is None or root is None:
        return None
    return _SiteSearch(task, sites).run(root)


class _SiteSearch:
    def __init__(self, task: ExtendedTask, sites: Sites) -> None:
        self.core = task.formulation.core
        self.sites = sites
        self.gap = task.settings.gap
        self.deadline = task.settings.deadline
        self.candidates = Candidates(task)
        self.bounds = SiteBounds(self.core, sites, task.settings)
        self.queue: list[_Node] = []
        self.first_bound = math.inf
        self.closed_bound = -math.inf
        """The highest bound of the choices that have left the queue for good."""
        self.tried: dict[bytes, float] = {}
        """The bound of each set of open sites that was evaluated."""

    @property
    def cutoff(self) -> float:
        """A choice whose bound is no higher than this need not be searched."""
        best = self.candidates.best
        if best is None:
            return -math.inf
        return best.score + _PRUNING_SHARE * best.gap_scale.allowance(self.gap)

    @property
    def bound(self) -> float:
        of_queue = -self.queue[0].minus_bound if self.queue else -math.inf
        return max(self.closed_bound, of_queue)

    def run(self, root: Choice) -> ExtendedAnswer:
        self._set_prices(self._solved(root.possible))
        self.first_bound = self.bounds.with_all_open(root)
        self.queue.append(_Node(-self.first_bound, root))
        self._rank(root)
        while self._may_go_on() and self._swapped(root):
            pass
        nodes = 0
        while self._may_go_on():
            self._branch(heapq.heappop(self.queue))
            nodes += 1
            self._report()

        best = self.candidates.best
        is_proved = best is not None and self.bound <= self.cutoff
        return ExtendedAnswer(
            backend="dp",
            stop="converged" if is_proved else self.deadline.stop("limit"),
            best=best,
            bound=self.bound if math.isfinite(self.bound) else None,
            bound_source=SOURCE,
            details={"nodes": nodes},
        )

    def _may_go_on(self) -> bool:
        if self.candidates.best is None or self.deadline.passed:
            return False
        can_be_proved = self.closed_bound <= self.cutoff
        return can_be_proved and self.bound > self.cutoff and self._has_work_left()

    def _has_work_left(self) -> bool:
        allowance = _SOLVES_PER_SQUARED_STATE * len(self.core.states) ** 2
        progress = self.first_bound - self.bound
        if progress < _LEAST_PROGRESS * (self.first_bound - self.cutoff):
            allowance = min(allowance, max(_TRIAL_SHARE * allowance, _SHORTEST_TRIAL))
        return self.bounds.solves < allowance

    def _report(self) -> None:
        best = self.candidates.best
        self.deadline.report(None if best is None else best.score, self.bound)

    def _solved(self, opened: BoolArray) -> Answer:
        """Return the best policy within the problem's limits, with just these sites open."""
        open_query = self.core.open_query.copy()
        closed = self.sites.closed_asks(opened)
        open_query[:, NOBODY + 1 :] &= ~closed.reshape(len(open_query), -1)
        settings = Settings(self.deadline.relayed(None), _LEAF_GAP_SHARE * self.gap)
        return dp.solve(Task(replace(self.core, open_query=open_query), settings))

    def _set_prices(self, answer: Answer) -> None:
        if answer.multipliers is not None:
            self.bounds.set_prices(answer.multipliers)

    def _evaluated(self, opened: BoolArray) -> float:
        """Offer the best policy with these sites open, and return a bound on its score."""
        key = opened.tobytes()
        if key in self.tried:
            return self.tried[key]
        bound = self.bounds.with_all_open(Choice(opened, opened))
        if bound > self.cutoff:
            answer = self._solved(opened)
            if answer.bound is not None:
                of_sites = float(self.sites.worth @ opened) + self.sites.constant
                bound = min(bound, answer.bound + of_sites)
            if answer.table is not None and bound > self.cutoff:
                found = self.candidates.offer_table(answer.table, opened.astype(float))
                if found is not None and found is self.candidates.best:
                    self._set_prices(answer)
                if bound > self.cutoff:  # a row that the relaxation leaves out is in the way
                    self.closed_bound = max(self.closed_bound, bound)
        self.tried[key] = bound
        return bound

    def _rank(self, root: Choice) -> None:
        """Open the sites that gain most under the last choice's visits, until a choice repeats."""
        opened: BoolArray | None = root.possible
        for _ in range(_MOST_RANKINGS):
            assert opened is not None
            opened = self.sites.rounded(root, self.bounds.estimates(opened))
            if opened is None or opened.tobytes() in self.tried:
                return
            self._evaluated(opened)
            self._report()
            if not self._may_go_on():
                return

    def _swapped(self, root: Choice) -> bool:
        """Try to open a site, close one, or both. Return whether that found a better choice."""
        best = self.candidates.best
        assert best is not None
        opened = best.point[-len(root.sure) :] > 0
        order = np.argsort(self.bounds.estimates(opened) + self.sites.worth, kind="stable")
        order = order[root.free[order]]
        weakest = order[opened[order]][:_SWAP_WIDTH]
        strongest = order[~opened[order]][::-1][:_SWAP_WIDTH]
        for flipped in [*itertools.product(weakest, strongest), *zip(weakest), *zip(strongest)]:
            other = opened.copy()
            other[list(flipped)] ^= True
            if self.sites.allows(other) and not self.deadline.passed:
                self._evaluated(other)
            if self.candidates.best is not best:
                return True
        return False

    def _branch(self, node: _Node) -> None:
        """Settle a node, or tighten its bound, or split it on the site that may gain most."""
        choice = node.choice
        bound = -node.minus_bound
        free = choice.free
        if (self.sites.worth[free] >= 0).all() and self.sites.allows(choice.possible):
            self._close(min(bound, self._evaluated(choice.possible)))
        elif node.cut is None or free.sum() < _STALE_SHARE * node.cut.free:
            bound = min(bound, self.bounds.with_all_open(choice))
            self._add(choice, bound, self.bounds.cut(choice) if bound > self.cutoff else None)
        else:
            site = int(np.where(free, node.cut.slopes, -np.inf).argmax())
            self._add(choice.fixed(site, is_open=False), bound, node.cut)
            self._add(choice.fixed(site, is_open=True), bound, node.cut, is_stale=True)

    def _add(
        self, choice: Choice, bound: float, cut: Cut | None, *, is_stale: bool = False
    ) -> None:
        """Queue what is left of a choice, once a cut has ruled out the sites that it can."""
        narrower = self.sites.propagated(choice)
        if narrower is None:
            return
        if cut is not None:
            of_free_sites, reduced = self.sites.most(narrower, cut.slopes)
            of_cut = cut.constant + float(cut.slopes @ narrower.sure) + of_free_sites
            bound = min(bound, of_cut)
            if_open = of_cut + np.minimum(reduced, 0)
            hopeless = narrower.free & (if_open <= self.cutoff)
            if bound > self.cutoff and hopeless.any():
                self._close(float(if_open[hopeless].max()))
                rest = Choice(narrower.sure, narrower.possible & ~hopeless)
                self._add(rest, bound, cut, is_stale=is_stale)
                return
        if bound <= self.cutoff:
            self._close(bound)
        else:
            heapq.heappush(self.queue, _Node(-bound, narrower, None if is_stale else cut))

    def _close(self, bound: float) -> None:
        self.closed_bound = max(self.closed_bound, bound)
