"""The `global` backend: good policies first, then ever dearer bounds until the gap closes."""

from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from toc_opt.arrays import FloatArray
from toc_opt.models.beliefs import belief_size
from toc_opt.parallel import one_blas_thread
from toc_opt.policies.full_information import step_limit
from toc_opt.solvers.ascent import Ascent
from toc_opt.solvers.incumbent import Incumbent
from toc_opt.solvers.interface import Answer, Task
from toc_opt.solvers.local import multistart, starting_policy
from toc_opt.solvers.outside import solve_with
from toc_opt.solvers.proof import copies
from toc_opt.solvers.proof.informed import InformedBound
from toc_opt.solvers.proof.pricing import priced
from toc_opt.solvers.proof.range_lp import Relaxation
from toc_opt.solvers.proof.search import Search
from toc_opt.watch import Stop, Watch

_MOST_LP_NONZEROS = 1_000_000
_MOST_COPY_CELLS = 60_000_000
_PAIRS_WORTH_THREADS = 12
_PAIRS_WORTH_COPIES = 30
_SECONDS_PER_ROUND = 1.2e-5
"""Times the cube of the pairs: roughly one round of tightening on two cores."""


class _Run:
    """The state of one solve: the incumbent, and the best bound with its source."""

    def __init__(self, task: Task, threads: Executor | None) -> None:
        self.task, self.threads, self.watch = task, threads, task.settings.watch
        self.problem, self.best = task.problem, Incumbent(task.problem, task.budget)
        self.bound, self.source, self.nodes = np.inf, "", 0

    @property
    def done(self) -> bool:
        closed = self.best.found is not None and self.best.gap(self.bound) <= self.task.settings.gap
        return closed or self.bound <= step_limit(self.problem)[1] or self.watch.over

    def record(self, bound: float, source: str) -> None:
        if bound < self.bound:
            self.bound, self.source = bound, source
        self.watch.report(
            self.best.reward, max(self.bound, self.best.reward, step_limit(self.problem)[1])
        )

    def prices(self) -> FloatArray:
        """Return the multipliers of the constraints at the incumbent."""
        ascent = Ascent(self.problem, self.best.constraints, self.watch.part(0.1))
        if self.best.policy and self.best.constraints:
            self.best.offer(ascent.climb(self.best.policy))
        return ascent.prices

    def climb(self, numbers: range, fraction: float) -> None:
        if not self.done:
            multistart(self.task, self.best, numbers, self.watch.part(fraction), self.bound)

    def informed(self, watch: Watch, sweeps: float = np.inf) -> None:
        """Record the cheap bound, without prices and then, if time is left, with them."""
        backup, tolerance = InformedBound(self.problem), min(self.task.settings.gap, 1e-4)
        # Prices on steps could make a loop profitable, and the bound infinite.
        dear = sweeps == np.inf and step_limit(self.problem)[1] == -np.inf
        prices = self.prices() if dear else np.zeros(len(self.best.constraints))
        for factor in (1.0, 4.0, 16.0) if prices.any() else (0.0,):
            before = self.bound
            lagrangian = priced(self.problem, self.best.constraints, factor * prices)
            for sweep, bound in enumerate(backup.bounds(lagrangian, tolerance, watch), 1):
                self.record(bound, "the fast informed bound")
                if sweep >= sweeps:
                    return
            if watch.over or self.bound == before:
                return

    def rlt(self, iterations: int, watch: Watch) -> copies.Certificate | None:
        """Record the RLT bound, in runs of growing length that start with `iterations`."""
        prices = self.prices()
        if self.done or self.best.policy is None or self.best.found is None:
            return None
        dual = copies.Copies(self.best.constraints, self.best.policy, self.best.found, prices)
        while True:
            dual.improve(iterations, watch.part(0.97), self.threads)
            certificate = dual.certificate(self.watch, self.threads)
            self.record(certificate.bound, "the RLT dual, certified by Bellman residuals")
            if (
                self.done
                or watch.remaining < 0.1 * watch.elapsed
                or iterations > 20_000
                or self.rounds_fit
            ):
                return certificate
            iterations *= 8

    @property
    def rounds_fit(self) -> bool:
        return bool(_SECONDS_PER_ROUND * self.problem.pairs**3 < self.watch.remaining / 2)

    def prove(self, starts: int) -> None:
        problem, watch = self.problem, self.watch
        self.best.offer(starting_policy(problem, self.task.budget, 0, 0))
        # Even with no time left, a moment is spent on a bound that is worth having.
        self.informed(Watch(max(min(watch.remaining / 3, 10.0), 1.0)), sweeps=1)
        few = min(3, starts)
        self.climb(range(few), 0.4)
        search = None
        if not self.done and belief_size(problem) <= _MOST_LP_NONZEROS:
            search = Search(
                Relaxation(problem, self.task.budget),
                self.best,
                self.task.settings.gap,
                self.threads,
                lambda bound: self.record(bound, "LP duals over belief ranges"),
            )
            search.start(watch.part(0.3), tighten=self.rounds_fit)
        self.climb(range(few, starts), 0.05 if search else 0.3)
        if not self.done and (search is None or search.bound == np.inf):
            self.informed(watch.part(0.5 if copies.size(problem) <= _MOST_COPY_CELLS else 0.9))
        if (
            not self.done
            and problem.pairs >= _PAIRS_WORTH_COPIES
            and copies.size(problem) <= _MOST_COPY_CELLS
        ):
            certificate = self.rlt(500, watch.part(1.0))
            if search and certificate and not self.done:
                search.add(certificate)
        if search and not self.done:
            search.run(watch, lambda: self.done)
        self.nodes = search.nodes if search else 0


def solve(task: Task) -> Answer:
    """Return the best policy found and the best bound proved by the time either limit is met."""
    starts = task.settings.counts("global", starts=16)["starts"]
    if task.problem.draw is not None:  # convex: there is nothing to branch on
        convex = replace(task, settings=replace(task.settings, options={}))
        return solve_with("highs", convex)
    with ThreadPoolExecutor(2) as threads, one_blas_thread():
        run = _Run(task, threads if task.problem.pairs >= _PAIRS_WORTH_THREADS else None)
        run.prove(starts)
        price = (
            float(run.prices()[0])
            if 0 < task.budget < 1 and run.best.policy and not run.watch.over
            else None
        )
    closed = run.best.gap(run.bound) <= task.settings.gap and run.best.found is not None
    stop: Stop = "infeasible" if run.bound == -np.inf else "converged"
    if not closed and stop == "converged":  # the last step leaves a little time to certify
        late = run.watch.remaining < run.watch.elapsed / 5
        stop = run.watch.stop("time_limit" if late else "limit")
    return Answer(
        stop,
        "policy space",
        run.best.policy,
        run.bound,
        run.source,
        claimed=run.best.reward if run.best.found else None,
        price=price,
        details={"nodes": run.nodes},
    )
