"""The `global` backend: good policies first, then ever dearer bounds until the gap closes.

1. A crude bound, and the first few local ascents.
2. On a small problem, branching for as long as it closes the gap quickly.
3. All the cheaper methods in turns, whose lengths double.
4. The dense SDP if it fits, once the rest have cost as much as it needs to be of use.
5. Branching to the end.

Sizes and counted work choose among these. The clock only stops them.
"""

import math
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property

from toc_opt.core.gaps import DEFAULT_GAP
from toc_opt.models.beliefs import belief_size
from toc_opt.solvers.bounds import rlt_dual
from toc_opt.solvers.bounds.all_policies import falling_bounds
from toc_opt.solvers.bounds.branching import BranchAndBound
from toc_opt.solvers.bounds.driver import Bound, Turn
from toc_opt.solvers.bounds.informed import bounds_near_prices
from toc_opt.solvers.bounds.lifted_relaxations import DenseSdp, Rlt
from toc_opt.solvers.bounds.proof import Proof, climb_work
from toc_opt.solvers.bounds.range_relaxation import RangeRelaxation
from toc_opt.solvers.bounds.splitting import Splitting
from toc_opt.solvers.interface import Answer, Task
from toc_opt.solvers.local.multistart import multistart
from toc_opt.solvers.local.starts import cautious, starting_table
from toc_opt.solvers.priced import dp
from toc_opt.support.parallel import one_blas_thread, usable_cores

_PAIRS_WORTH_THREADS = 12
_PAIRS_WORTH_COPIES = 30
"""On fewer pairs, threads cost more than they save, and the RLT dual is slower than branching."""

_MOST_PAIRS_TO_BRANCH_FIRST = 90
"""A round of tightening grows as the cube of the pairs, and at this size takes a few seconds."""

_MOST_LP_NONZEROS = 1_000_000
_MOST_SDP_ENTRIES = 2000
"""Beyond these, the first belief LP or the first few hundred steps of the SDP take minutes."""

_FIRST_STARTS = 3
"""These come before any dear bound, since a small problem's first LP often proves one of them."""

_TURN_WORK = 5e8
"""The length of a first turn: about half a second."""

_CLIMBING_WORK = _TURN_WORK / 4
"""Further starts seldom find a better policy, and so get shorter turns."""

_QUICK_RATIO = 0.7
"""Branching is quick while each spell of it leaves less than this share of the gap."""

_LP_WORK_PER_CUBED_PAIR = 10
"""The factors of the belief LP fill in, so that its first solve grows about as the pairs cubed."""

_STEPS_TO_BE_OF_USE = 60
"""Splitting gives a useful bound only after its set-up and about so many steps. It waits until
the methods that give one sooner have done that much work."""

_MOST_SPLITTING_STEPS = 5000
_RLT_PRECISION = 0.2
_SDP_PRECISION = 0.03
"""Splitting ends when its own error is this share of the gap that is left."""

_LONGEST_RLT_RUN = 16_000

_CRUDE_BOUND_GRACE = 1.0
"""Seconds. Even with no time, a moment is spent on a bound that is worth having."""


def solve(task: Task) -> Answer:
    """Return the best policy found and the best bound proved by the time either limit is met."""
    starts = task.settings.checked_options("global", starts=16)["starts"]
    if task.core.fresh:  # convex: there is nothing to branch on
        return dp.solve(replace(task, settings=replace(task.settings, options={})))
    proof = Proof(task)
    best = proof.best
    nodes = prove(task, proof, starts)
    with one_blas_thread():
        multipliers = proof.prices() if best.table and not proof.deadline.interrupted else None
    return Answer(
        stop=proof.stop("converged" if proof.driver.proved else "limit"),
        formulation="policy space",
        table=best.table,
        bound=proof.bound,
        bound_source=proof.driver.least.source,
        claimed=best.reward if best.table else None,
        multipliers=multipliers,
        details={"nodes": nodes},
    )


def prove(task: Task, proof: Proof, starts: int) -> int:
    """Work on a nonconvex task until the proof's driver is done, and return the nodes solved."""
    with ThreadPoolExecutor(usable_cores()) as pool, one_blas_thread():
        threads = pool if task.core.pairs >= _PAIRS_WORTH_THREADS else None
        search = _GlobalSearch(task, proof, starts, threads)
        search.run()
    return search.nodes


class _GlobalSearch:
    """The order of the methods. Each is a generator, which does nothing until it is first run."""

    def __init__(self, task: Task, proof: Proof, starts: int, threads: Executor | None) -> None:
        self.task = task
        self.core = task.core
        self.proof = proof
        self.driver = proof.driver
        self.deadline = proof.deadline
        self.threads = threads
        self._search: BranchAndBound | None = None
        self._uses_copies = self.core.pairs >= _PAIRS_WORTH_COPIES and rlt_dual.applies(self.core)
        self._climbs = self._climbing(starts)
        self._informed = self._informed_bounds()
        self._copies = self._rlt_dual_bounds()
        self._tree = self._tree_bounds()

    def run(self) -> None:
        core = self.core
        driver = self.driver
        self.proof.best.offer(starting_table(cautious(core)))
        self.proof.bound_crudely(_CRUDE_BOUND_GRACE)
        driver.run(self._climbs, work=0.0)
        if driver.done:
            return
        if core.pairs <= _MOST_PAIRS_TO_BRANCH_FIRST and self._can_branch:
            self._branch_first()
        if driver.done:
            return

        turns = self._turns()
        if DenseSdp.fits(core, _MOST_SDP_ENTRIES):
            driver.take_turns(turns, until_work=_STEPS_TO_BE_OF_USE * DenseSdp.step_work(core))
            driver.run(self._splitting_bounds(DenseSdp, _SDP_PRECISION))
        else:
            driver.take_turns(turns)
        if self._can_branch:
            driver.run(self._tree)
        driver.take_turns(turns)

    @cached_property
    def _can_branch(self) -> bool:
        core = self.core
        return belief_size(core) <= _MOST_LP_NONZEROS and core.step_limit.steps < math.inf

    def _branch_first(self) -> None:
        """Tighten the root, and then branch for as long as each spell takes much off the gap."""
        proof = self.proof
        driver = self.driver
        driver.run(self._branching.root_bounds(self.deadline))
        driver.run(self._climbs)
        criterion = self.core.criterion
        if criterion.average or criterion.open_ended:  # the LP's flow may circulate apart
            driver.run(self._informed)
        if self._uses_copies:
            driver.run(self._copies, work=0.0)

        spell = _TURN_WORK
        gap = proof.bound - proof.best.reward
        while driver.run(self._tree, spell):
            last_gap = gap
            gap = proof.bound - proof.best.reward
            if not gap < _QUICK_RATIO * last_gap:
                return
            spell *= 2

    def _turns(self) -> list[Turn]:
        """Return the methods that share the work, with those that give a bound soonest in front."""
        core = self.core
        turns = [Turn(self._informed, _TURN_WORK), Turn(self._climbs, _CLIMBING_WORK, patient=True)]
        if self._uses_copies:  # far tighter than any of the rest
            return [*turns, Turn(self._copies, _TURN_WORK, patient=True)]
        if Rlt.fits(core):
            rlt = self._splitting_bounds(Rlt, _RLT_PRECISION)
            turns.append(Turn(rlt, _TURN_WORK, debt=_STEPS_TO_BE_OF_USE * Rlt.step_work(core)))
        turns.append(Turn(self._bounds_on_all_policies(), _TURN_WORK))
        if self._can_branch:
            root_work = _LP_WORK_PER_CUBED_PAIR * float(core.pairs) ** 3
            turns.append(Turn(self._tree, _TURN_WORK / 2, debt=root_work, patient=True))
        return turns

    def _climbing(self, starts: int) -> Iterator[Bound]:
        """Climb from each start, in batches that workers can share. Only the work is yielded."""
        proof = self.proof
        work = climb_work(self.core)
        affordable = max(int(_TURN_WORK / work), 1)
        numbers = range(min(affordable, _FIRST_STARTS, starts))
        batch = max(int(_CLIMBING_WORK / work), 1)
        while numbers:
            multistart(self.task, proof.best, numbers, self.deadline, proof.bound)
            yield Bound(work=len(numbers) * work)
            numbers = range(numbers.stop, min(numbers.stop + batch, starts))
            batch *= 2

    def _informed_bounds(self) -> Iterator[Bound]:
        proof = self.proof
        allowance = proof.allowance(min(proof.gap, DEFAULT_GAP) / 2)
        prices = proof.prices()
        yield from bounds_near_prices(proof.informed, self.core, prices, allowance, self.deadline)

    def _bounds_on_all_policies(self) -> Iterator[Bound]:
        proof = self.proof
        return falling_bounds(
            self.core, self.deadline, proof.prices, lambda: proof.allowance(proof.gap / 4)
        )

    def _rlt_dual_bounds(self) -> Iterator[Bound]:
        """Yield the bounds of the RLT dual, and hand its inequalities on to the branching."""
        dual = self.proof.rlt_dual(self.threads)
        if dual is None:
            return
        for bound in dual.bounds(self.deadline, _LONGEST_RLT_RUN):
            if self._can_branch and dual.last is not None:
                self._branching.strengthen(dual.last)
            yield bound

    def _splitting_bounds(self, kind: type[Splitting], precision: float) -> Iterator[Bound]:
        """Yield a relaxation's bounds, and climb from its policy whenever its steps double."""
        best = self.proof.best
        relaxation = self.proof.splitting(kind)
        if relaxation is None:
            return
        last_climb = 0
        for bound in relaxation.bounds(self.deadline):
            yield bound
            gap = bound.value - best.reward if best.table else 0.0
            precise = relaxation.error(bound.value) < precision * gap
            finished = precise or relaxation.iterations >= _MOST_SPLITTING_STEPS
            if finished or relaxation.iterations >= 2 * last_climb:
                last_climb = relaxation.iterations
                yield Bound(work=self.proof.climb(relaxation.table()))
            if finished:
                return

    @property
    def _branching(self) -> BranchAndBound:
        if self._search is None:
            self._search = BranchAndBound(RangeRelaxation.of(self.core), self.proof, self.threads)
        return self._search

    @property
    def nodes(self) -> int:
        return self._search.nodes if self._search else 0

    def _tree_bounds(self) -> Iterator[Bound]:
        yield from self._branching.bounds(self.deadline)
