"""The `global` backend: good policies first, then ever dearer bounds until the gap closes."""

from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property

import numpy as np

from toc_opt.core.informed import InformedBound
from toc_opt.deadline import Deadline, Stop
from toc_opt.models.beliefs import belief_size
from toc_opt.models.lifting import Lifting
from toc_opt.solvers.bounds import informed, rlt_dual
from toc_opt.solvers.bounds.all_policies import falling_bounds
from toc_opt.solvers.bounds.branching import BranchAndBound
from toc_opt.solvers.bounds.range_lp import RangeRelaxation
from toc_opt.solvers.bounds.splitting import DenseSdp, Rlt, Splitting
from toc_opt.solvers.interface import Answer, Task
from toc_opt.solvers.local.ascent import Ascent
from toc_opt.solvers.local.incumbent import Incumbent
from toc_opt.solvers.local.multistart import multistart
from toc_opt.solvers.local.starts import cautious, starting_table
from toc_opt.solvers.priced import dp
from toc_opt.support.arrays import FloatArray
from toc_opt.support.parallel import one_blas_thread, usable_cores

_MOST_LP_NONZEROS = 1_000_000
_MOST_SDP_SECONDS = 120
_MOST_SPLITTING_STEPS = 5000
_PAIRS_WORTH_THREADS = 12
_PAIRS_WORTH_COPIES = 30
_SECONDS_PER_ROUND = 1.2e-5
"""Times the cube of the pairs: roughly one round of tightening on two cores."""


class _Run:
    """The state of one solve: the incumbent, and the best bound with its source."""

    def __init__(self, task: Task, threads: Executor | None) -> None:
        self.task, self.threads, self.deadline = task, threads, task.settings.deadline
        self.core, self.best = task.core, Incumbent(task.core, task.keep)
        self.bound, self.source, self.nodes = np.inf, "", 0
        self._prices: tuple[float, FloatArray] | None = None

    @property
    def closed(self) -> bool:
        return self.best.table is not None and self.best.gap(self.bound) <= self.task.settings.gap

    @property
    def done(self) -> bool:
        return self.closed or self.bound <= self.core.step_limit.floor or self.deadline.passed

    def record(self, bound: float, source: str) -> None:
        if bound < self.bound:
            self.bound = bound
            self.source = source
            self.best.pass_on(bound, source)
        self.deadline.report(self.best.reward, max(self.bound, self.best.reward))

    def prices(self) -> FloatArray:
        """Return the multipliers of the constraints at the incumbent."""
        if self._prices is None or self._prices[0] != self.best.reward:
            ascent = Ascent(
                self.core,
                Deadline(max(0.1 * self.deadline.remaining, 0.2))
                if self.deadline.remaining < 2
                else self.deadline.part(0.1),
            )
            if self.best.table and self.core.rows:
                self.best.offer(ascent.climb(self.best.table))
            self._prices = self.best.reward, ascent.prices
        return self._prices[1]

    def climb(self, numbers: range, fraction: float) -> None:
        if not self.done:
            multistart(self.task, self.best, numbers, self.deadline.part(fraction), self.bound)

    @cached_property
    def _informed(self) -> InformedBound:
        return InformedBound(self.core.mdp)

    def informed(self, deadline: Deadline, sweeps: float = np.inf) -> None:
        """Record the cheap bound, without prices and then, if time is left, with them."""
        evaluation = self.best.evaluation
        allowance = (
            evaluation.gap_scale.allowance(min(self.task.settings.gap, 1e-4) / 2)
            if evaluation
            else 0.0
        )
        prices = self.prices() if sweeps == np.inf else np.zeros(len(self.core.rows))
        for factor in (1.0, 4.0, 16.0, 0.0) if prices.any() else (0.0,):
            before, bound = self.bound, np.inf
            for sweep, (bound, _, _) in enumerate(
                informed.informed_bounds(
                    self._informed, self.core, factor * prices, allowance, deadline
                ),
                1,
            ):
                self.record(bound, informed.SOURCE)
                if sweep >= sweeps:
                    return
            if deadline.passed or self.closed or before <= bound < np.inf:
                return

    def all_policies(self, deadline: Deadline) -> bool:
        """Record bounds that cover memory too, and return whether any was the best so far."""
        before, evaluation = self.bound, self.best.evaluation
        if self.done:
            return False
        allowance = evaluation.gap_scale.allowance(self.task.settings.gap / 4) if evaluation else 0
        for bound in falling_bounds(self.core, deadline, self.prices, lambda: allowance):
            self.record(bound.value, bound.source)
            if self.done:
                break
        return self.bound < before

    def rlt(self, iterations: int, deadline: Deadline) -> rlt_dual.Certificate | None:
        """Record the RLT bound, in runs of growing length that start with `iterations`."""
        prices = self.prices()
        if self.done or self.best.evaluation is None:
            return None
        dual = rlt_dual.RltDual(self.best.evaluation, prices)
        while True:
            dual.improve(iterations, deadline.part(0.97), self.threads)
            certificate = dual.certificate(self.deadline, self.threads)
            self.record(certificate.bound, Rlt.source)
            if (
                self.done
                or deadline.remaining < 0.1 * deadline.elapsed
                or iterations > 20_000
                or self.rounds_fit
                or self.sdp_fits
            ):
                return certificate
            iterations *= 8

    @property
    def rounds_fit(self) -> bool:
        return bool(_SECONDS_PER_ROUND * self.core.pairs**3 < self.deadline.remaining / 2)

    @property
    def sdp_fits(self) -> bool:
        return DenseSdp.fits(self.core, min(self.deadline.remaining, _MOST_SDP_SECONDS), steps=250)

    def search_while_quick(self, search: BranchAndBound) -> None:
        """Branch in short spells, for as long as each takes a good part off the gap."""
        seconds = max(100 * min(DenseSdp.step_seconds(self.core), 0.02), 0.5)
        while not self.done and search.open:
            before = self.bound - self.best.reward
            search.run(self.deadline.part(0.1, seconds), lambda: self.done)
            if not self.bound - self.best.reward < 0.7 * before:
                return

    def split(self, kind: type[Splitting], deadline: Deadline, precision: float) -> None:
        """Record a relaxation's bounds until its error is a share of the gap, and round it."""
        if self.done or not kind.fits(self.core, deadline.remaining, steps=200):
            return
        relaxation, rounded = kind(Lifting(self.core), self.best.evaluation), 0
        for bound in relaxation.bounds(deadline):
            self.record(bound, kind.source)
            left = bound - self.best.reward if self.best.table else 0.0
            finished = relaxation.error(bound) < precision * left
            finished |= relaxation.iterations >= _MOST_SPLITTING_STEPS
            if not self.done and (finished or relaxation.iterations >= 2 * rounded):
                rounded = relaxation.iterations
                self.best.offer(Ascent(self.core, deadline.part(0.1)).climb(relaxation.table()))
            if self.done or finished:
                return

    def prove(self, starts: int) -> None:
        core, deadline = self.core, self.deadline
        self.best.offer(starting_table(cautious(core)))
        # Even with no time left, a moment is spent on a bound that is worth having.
        self.informed(Deadline(max(min(deadline.remaining / 3, 10.0), 1.0)), sweeps=1)
        few, copies = min(3, starts), core.pairs >= _PAIRS_WORTH_COPIES and rlt_dual.applies(core)
        self.climb(range(few), 0.4)
        search = None
        if (
            not self.done
            and belief_size(core) <= _MOST_LP_NONZEROS
            and core.step_limit.steps < np.inf
        ):
            search = BranchAndBound(
                RangeRelaxation(core),
                self.best,
                self.task.settings.gap,
                self.threads,
                lambda bound: self.record(
                    max(bound, core.step_limit.floor), "LP duals over belief ranges"
                ),
            )
            search.start(deadline.part(0.3), tighten=self.rounds_fit)
        self.climb(range(few, starts), 0.05 if search else 0.3)
        searching = search is not None and search.bound < np.inf
        if not (searching or copies):
            self.all_policies(deadline.part(0.4 if Rlt.fits(core) else 0.9))
        if not self.done and (not searching or core.criterion.average or core.criterion.open_ended):
            self.informed(deadline.part(0.5 if copies or Rlt.fits(core) else 0.9))
        if not self.done and copies:
            certificate = self.rlt(500, deadline.part(1.0))
            if search and certificate and not self.done:
                search.add(certificate)
        if search and (self.sdp_fits or not copies):
            self.search_while_quick(search)
        if not copies:
            self.split(Rlt, deadline.part(0.05 if self.sdp_fits else 0.6), precision=0.2)
            if searching and self.all_policies(deadline.part(0.04, at_most=3.0)):
                self.all_policies(deadline.part(0.3, at_most=20.0))
        if self.sdp_fits:
            self.split(DenseSdp, deadline.part(0.99), precision=0.03)
        if search and not self.done:
            search.run(deadline, lambda: self.done)
        self.nodes = search.nodes if search else 0


def solve(task: Task) -> Answer:
    """Return the best policy found and the best bound proved by the time either limit is met."""
    starts = task.settings.counts("global", starts=16)["starts"]
    if task.core.fresh:  # convex: there is nothing to branch on
        return dp.solve(replace(task, settings=replace(task.settings, options={})))
    with ThreadPoolExecutor(usable_cores()) as threads, one_blas_thread():
        run = _Run(task, threads if task.core.pairs >= _PAIRS_WORTH_THREADS else None)
        run.prove(starts)
        prices = run.prices() if run.best.table and not run.deadline.interrupted else None
    stop: Stop = "infeasible" if run.bound == -np.inf else "converged"
    if not run.closed and stop == "converged":  # the last step leaves a little time to certify
        late = run.deadline.remaining < run.deadline.elapsed / 5
        stop = run.deadline.stop("time_limit" if late else "limit")
    return Answer(
        stop=stop,
        formulation="policy space",
        table=run.best.table,
        bound=run.bound,
        bound_source=run.source,
        claimed=run.best.reward if run.best.table else None,
        prices=prices,
        details={"nodes": run.nodes},
    )
