"""One box of the added variables: the ways to find a policy in it, and to bound its score."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.gaps import FINEST_GAP
from toc_opt.models.beliefs import belief_size
from toc_opt.models.blocks import Ranges
from toc_opt.models.ranges import implied_ranges
from toc_opt.solvers import global_search
from toc_opt.solvers.adapters.open_ranges import BOX_CAVEAT, boxed
from toc_opt.solvers.auto import run_backend
from toc_opt.solvers.bounds.branching import BranchAndBound
from toc_opt.solvers.bounds.driver import Bound
from toc_opt.solvers.bounds.proof import CUTOFF_SHARE, Proof, climb_work
from toc_opt.solvers.bounds.range_relaxation import RangeRelaxation
from toc_opt.solvers.extended import linearising
from toc_opt.solvers.extended.candidates import Candidates
from toc_opt.solvers.extended.feasibility import aimed_at_worst_row
from toc_opt.solvers.extended.projection import ProjectedCore, Projection
from toc_opt.solvers.extended.relaxation import Relaxation, solve_convex, tangents
from toc_opt.solvers.extended.scores import rounded_down
from toc_opt.solvers.extended.space import SearchSpace
from toc_opt.solvers.interface import Answer, Task
from toc_opt.solvers.local.ascent import Ascent
from toc_opt.solvers.local.incumbent import Incumbent
from toc_opt.solvers.local.multistart import multistart
from toc_opt.solvers.local.starts import cautious, starting_table
from toc_opt.solvers.settings import Settings
from toc_opt.support.arrays import FloatArray

_MOST_RELAXATION_NONZEROS = 1_000_000
"""Beyond this, one solve of the relaxation takes minutes."""

_STARTS_IN_PROOF = 3
"""A proof has the region's best table to begin with, and finds better ones from its relaxations."""


class Search:
    """What all regions share.

    Attributes
    ----------
    candidates : Candidates
        Holds the incumbent.
    """

    def __init__(self, space: SearchSpace) -> None:
        self.space = space
        self.settings = space.task.settings
        self.projection = Projection(space)
        self.candidates = Candidates(space.task)
        self._leaves: dict[bytes, Region] = {}

    @property
    def score(self) -> float:
        best = self.candidates.best
        return -math.inf if best is None else best.score

    @property
    def cutoff(self) -> float:
        """What a point must score to matter."""
        best = self.candidates.best
        if best is None:
            return -math.inf
        gap = max(self.settings.gap, FINEST_GAP)
        return best.score + best.gap_scale.allowance(CUTOFF_SHARE * gap)

    def region(self, box: Ranges) -> "Region":
        """Return the region of a box. Those with no free integer are made only once."""
        if self.space.free_integers(box).any():
            return Region(self, box)
        key = (box.least[self.space.program.integer] + 0.0).tobytes()
        return self._leaves.setdefault(key, Region(self, box))


class Region:
    """The feasible points within a box. Methods that do work return how much.

    Attributes
    ----------
    bound, core_bound : Bound
        The least that is known on their score, and on their reward in the projected core.
    best : Evaluation, optional
        The best policy known on the projected core. The added rows may not allow it.
    solved : Answer, optional
        That of a fresh core.
    relaxed_point : ndarray, optional
        The optimum of the convex relaxation.
    explored, relaxed : bool
        Whether `explore` and `relax` have been run.
    core_is_spent : bool
        Whether more work on the core could prove no more.
    """

    def __init__(self, search: Search, box: Ranges) -> None:
        self.search = search
        self.space = search.space
        self.box = box
        self.is_leaf = not self.space.free_integers(box).any()
        self.bound = Bound()
        self.core_bound = Bound()
        self.best: Evaluation | None = None
        self.relaxed_point: FloatArray | None = None
        self.solved: Answer | None = None
        self._last_table: PolicyTable | None = None
        self.explored = False
        self.relaxed = False
        self.core_is_spent = False

    @cached_property
    def projected(self) -> ProjectedCore:
        return self.search.projection.of(self.box)

    @property
    def task(self) -> Task:
        settings = self.search.settings
        quiet = settings.deadline.part(1.0)
        return Task(self.projected.core, Settings(quiet, settings.gap, seed=settings.seed))

    @property
    def core_may_suffice(self) -> bool:
        """Whether a bound on the core could rule the region out, as no policy known there wins."""
        if self.core_is_spent or self.projected.offset == math.inf:
            return False
        return self.best is None or self.best.reward + self.projected.offset <= self.search.cutoff

    @property
    def guide(self) -> FloatArray:
        """A point that says how the region is best split."""
        relaxed = self.relaxed_point
        if self.best is None or (relaxed is not None and self.projected.offset == math.inf):
            return self.space.finite_corner(self.box) if relaxed is None else relaxed
        point = self.space.point(self.best, self.box)
        if relaxed is not None:
            point[self.space.width :] = relaxed[self.space.width :]
        return point

    def lower_bound_to(self, bound: Bound) -> None:
        value = rounded_down(self.space.task, bound.value)
        if value < self.bound.value:
            self.bound = Bound(value, bound.source)

    def inherit(self, outer: "Region") -> None:
        """Take the bounds of a region that contains this one."""
        self.lower_bound_to(outer.bound)
        self._take_core_bound(outer.core_bound.value, outer.core_bound.source)

    def explore(self, start: PolicyTable | None, starts: range = range(0)) -> float:
        """Seek good policies, from any table and from some numbered starts, at least one in all."""
        if start is None and not starts:
            starts = range(1)
        self.explored = True
        task = self.task
        core = task.core
        if core.fresh:
            return self._solve_core(task.settings.gap)

        best = Incumbent(core)
        if start is not None:
            start = PolicyTable.of(core, start.ask, start.act)
            self._last_table = Ascent(core, task.settings.deadline).climb(start)
            best.offer(self._last_table)
        multistart(task, best, starts, task.settings.deadline)
        if best.table is None:
            best.offer(starting_table(cautious(core)))
        self._take(best.evaluation)
        work = (len(starts) + 1) * climb_work(core)
        if self.is_leaf and not self.core_may_suffice and self.best is not None:
            work += self.climb(start or self.best.table)
        return work

    def restart(self, number: int) -> float:
        """Seek a better policy in a leaf, from the start of some number."""
        if self.core_may_suffice:
            return self.explore(None, range(number, number + 1))
        seed = self.search.settings.seed
        return self.climb(starting_table(cautious(self.projected.core), seed, number))

    def climb(self, start: PolicyTable) -> float:
        """Climb from a table under the added rows and objective themselves."""
        return linearising.climb(self.space, self.box, start, self.search.candidates)

    def offer(self, table: PolicyTable) -> bool:
        """Try a table with the region's best values of z, and return whether it is the best yet."""
        before = self.search.score
        values = self.space.users(self.space.finite_corner(self.box))
        self.search.candidates.offer_table(table, values)
        return self.search.score > before

    @property
    def cutoff(self) -> float:
        return self.search.cutoff

    def _take(self, found: Evaluation | None) -> None:
        if found is None or (self.best is not None and found.reward <= self.best.reward):
            return
        found.lighten()
        self.best = found
        if self.is_leaf:
            self.offer(found.table)

    def _take_core_bound(self, value: float | None, source: str | None) -> None:
        if value is None or value >= self.core_bound.value:
            return
        self.core_bound = Bound(value, source or "")
        offset = 0.0 if value == -math.inf else self.projected.offset
        self.lower_bound_to(self.core_bound._replace(value=value + offset))

    def _solve_core(self, gap: float) -> float:
        """Solve a fresh core, which is convex."""
        task = self.task
        task = replace(task, settings=replace(task.settings, gap=gap))
        self.solved = run_backend("auto", task).answer
        self._take_core_bound(self.solved.bound, self.solved.bound_source)
        if self.solved.table is not None:
            self._take(Evaluation(task.core, self.solved.table, self.solved.visits))
        return climb_work(task.core)

    def bound_crudely(self) -> None:
        """Take the cheapest bound on a nonconvex core, even if the time is up."""
        proof = Proof(self.task)
        proof.bound_crudely()
        self._take_core_bound(proof.bound, proof.driver.least.source)

    def bound_core(self, most_work: float, *, to_optimum: bool = False) -> float:
        """Bound the core until the region is ruled out, or a policy there shows it cannot be.

        With `to_optimum`, go on until the core's own gap is closed.
        """
        task = self.task
        if task.core.fresh:
            self.core_is_spent = True
            return self._solve_core(FINEST_GAP)
        if self.best is None and len(self.projected.stated):
            return self._refute(most_work)
        threshold = None if to_optimum else self.search.cutoff - self.projected.offset
        proof = Proof(task, threshold=threshold, most_work=most_work)
        proof.best.evaluation = self.best
        try:
            global_search.prove(task, proof, _STARTS_IN_PROOF)
        finally:  # also where the search is abandoned in the middle of a step
            self._take_core_bound(proof.bound, proof.driver.least.source)
        is_beaten = threshold is not None and proof.best.reward > threshold
        self.core_is_spent = proof.driver.work < most_work and not is_beaten
        self._take(proof.best.evaluation)
        return proof.driver.work

    def _refute(self, most_work: float) -> float:
        """Seek a policy that keeps the core's constraints, or a proof that there is none."""
        core = self.projected.core
        table = self._last_table or starting_table(cautious(core))
        aiming, threshold = aimed_at_worst_row(core, table, among_last=len(self.projected.stated))
        task = replace(self.task, core=aiming)
        proof = Proof(task, threshold=threshold, most_work=most_work)
        global_search.prove(task, proof, _STARTS_IN_PROOF)
        if proof.bound <= threshold:
            self.lower_bound_to(Bound(-math.inf, proof.driver.least.source))
        work = proof.driver.work
        if proof.best.reward > threshold:
            work += self.explore(proof.best.table)
        self.core_is_spent = self.best is None and proof.driver.work < most_work
        return work

    @property
    def can_relax(self) -> bool:
        formulation = self.space.task.formulation
        if not formulation.program.nonconvex:
            return True
        is_small = belief_size(formulation.core) <= _MOST_RELAXATION_NONZEROS
        return is_small and self.space.most_steps < math.inf

    def _relaxation(self, box: Ranges) -> Relaxation:
        runs = self.space.task.formulation.occupation.runs
        return Relaxation(self.space.within(box), runs, self.projected.core)

    def relax(self) -> float:
        """Solve the convex relaxation, and in a leaf try its point."""
        self.relaxed = True
        settings = self.search.settings
        if self.space.program.nonconvex:
            relaxation = self._relaxation(self.box)
            program = relaxation.program
            result = relaxation.solve(settings)
        else:
            program = self.space.within(self.box)
            result = solve_convex(program, settings)
        if (bound := self.space.extended.bound(result.bound)) is not None:
            self.lower_bound_to(Bound(bound, f"the convex relaxation: {result.bound_source}"))
        if result.stop == "converged" and result.point is not None:
            self.relaxed_point = result.point
            if self.is_leaf:
                self.search.candidates.offer_point(result.point)
        return linearising.convex_work(program)

    def bounds_over_beliefs(self) -> Iterator[Bound]:
        """Branch on belief ranges in a leaf's relaxation, where that could settle the leaf.

        It could not if some probability is tied to more than its own state's steps, since the
        relaxation leaves probabilities free.
        """
        is_exact_in_the_limit = self.projected.is_on_steps and self.space.program.nonconvex
        if not (is_exact_in_the_limit and self.can_relax):
            return
        floor = self.cutoff
        box = implied_ranges(self.space.within(self.box), floor)
        caveat = ""
        if not np.isfinite(box).all():  # a dual solution bounds only finite ranges
            if self.relaxed_point is None:
                return
            box = boxed(box, np.abs(self.relaxed_point).max())
            caveat = BOX_CAVEAT
        relaxation = self._relaxation(box)
        program = relaxation.program
        ranges = RangeRelaxation(relaxation.layout, program)
        tree = BranchAndBound(ranges, self, None, cuts=lambda point: tangents(program, point))
        for bound in tree.bounds(self.task.settings.deadline):
            yield Bound(max(bound.value, floor), bound.source + caveat, bound.work)
