"""The two sides of one solve over tables: the best policy so far, and the least bound."""

import math
from concurrent.futures import Executor
from functools import cached_property

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.evaluation import PolicyTable
from toc_opt.core.informed import InformedBound
from toc_opt.deadline import Deadline, Stop
from toc_opt.models.lifting import Lifting
from toc_opt.solvers.bounds.driver import Bound, BoundDriver
from toc_opt.solvers.bounds.informed import informed_bounds
from toc_opt.solvers.bounds.rlt_dual import RltDual
from toc_opt.solvers.bounds.splitting import Splitting
from toc_opt.solvers.interface import Task
from toc_opt.solvers.local.ascent import Ascent
from toc_opt.solvers.local.incumbent import Incumbent
from toc_opt.support.arrays import FloatArray
from toc_opt.support.overtime import InThread, OverdueError, enforced
from toc_opt.support.work import CALL_WORK

GRACE_SECONDS = 0.2
"""What a policy, its prices and a crude bound are each given, even when the time is up."""

CUTOFF_SHARE = 0.95
"""Of the gap that was asked for, the part that a proof may use. The rest is room for rounding."""

_CALLS_PER_CLIMB = 4000
_PASSES_PER_CLIMB = 1000
_WORK_PER_CHOICE = 80_000
_MOST_COUNTED_CHOICES = 2500
"""As fitted to the times of climbs. Each step has several linear solves, and an LP over the choices
unless there are too many."""


def climb_work(core: Core) -> float:
    """Return the typical work of one local ascent."""
    solves = _CALLS_PER_CLIMB * CALL_WORK + _PASSES_PER_CLIMB * core.transition.nnz
    return float(solves + _WORK_PER_CHOICE * min(math.prod(core.shape), _MOST_COUNTED_CHOICES))


class Proof:
    """What `global`, `rlt` and `sdp` share: an incumbent, a driver, and ways to start the bounds.

    Parameters
    ----------
    threshold : float, optional
        Seek no optimum, but only whether any policy earns more than this.
    most_work : float
        Stop once the driver has done so much.

    Attributes
    ----------
    best : Incumbent
    driver : BoundDriver
        It is done once its bound is within the gap of `best`, and it reports the progress of both.
    """

    def __init__(
        self, task: Task, *, threshold: float | None = None, most_work: float = math.inf
    ) -> None:
        self.threshold = threshold
        self.core = task.core
        self.deadline = task.settings.deadline
        self.gap = task.settings.gap
        self.best = Incumbent(task.core, task.keep)
        self.driver = BoundDriver(self.deadline, self._suffices, self._report, most_work=most_work)
        self._passed_on = math.inf
        self._prices: tuple[float, FloatArray] | None = None
        self._iterating: list[Splitting | RltDual] = []

    @property
    def bound(self) -> float:
        return self.driver.least.value

    @property
    def closed(self) -> bool:
        """Whether there is a policy, and it is proved to be within the gap."""
        return self.best.table is not None and self.best.gap(self.bound) <= self.gap

    def _suffices(self, bound: float) -> bool:
        if bound <= self.core.step_limit.floor:
            return True
        if self.threshold is None:
            return self.closed
        return bound <= self.threshold or self.best.reward > self.threshold

    @property
    def cutoff(self) -> float:
        """The reward that a policy must exceed to matter."""
        if self.threshold is not None:
            return self.threshold
        return self.best.reward + self.allowance(CUTOFF_SHARE * self.gap)

    def offer(self, table: PolicyTable) -> bool:
        """Return whether a table, repaired if need be, is the best so far."""
        return self.best.offer(table)

    def _report(self, least: Bound) -> None:
        if least.value < self._passed_on:
            self._passed_on = least.value
            self.best.pass_on(least.value, least.source)
        self.deadline.report(self.best.reward, max(least.value, self.best.reward))

    def allowance(self, gap: float) -> float:
        """Return the reward that a relative gap amounts to, or zero if there is no policy yet."""
        evaluation = self.best.evaluation
        return evaluation.gap_scale.allowance(gap) if evaluation else 0.0

    def stop(self, otherwise: Stop) -> Stop:
        """Return why the solve ended, given the reason that holds if the clock cut nothing."""
        if self.bound == -math.inf:
            return "infeasible"
        if any(method.cut_short for method in self._iterating):
            otherwise = "time_limit"
        return self.deadline.stop(otherwise)

    def with_grace(self, seconds: float = GRACE_SECONDS) -> Deadline:
        """Return the deadline, or a later one if it leaves less than so many seconds."""
        return self.deadline if self.deadline.remaining >= seconds else Deadline(seconds)

    def climb(self, start: PolicyTable) -> float:
        """Offer the local optimum that a table leads to, and return the work that it took."""
        self.best.offer(Ascent(self.core, self.with_grace()).climb(start))
        return climb_work(self.core)

    def prices(self) -> FloatArray:
        """Return the multipliers of the constraints at the incumbent."""
        if self.best.table is None or not self.core.rows:
            return np.zeros(len(self.core.rows))
        if self._prices is None or self._prices[0] != self.best.reward:
            ascent = Ascent(self.core, self.with_grace())
            self.best.offer(ascent.climb(self.best.table))
            self._prices = (self.best.reward, ascent.prices)
        return self._prices[1]

    @cached_property
    def informed(self) -> InformedBound:
        return InformedBound(self.core.mdp)

    def bound_crudely(self, grace: float = GRACE_SECONDS) -> None:
        """Take the cheapest bound, one informed sweep with no prices, even if the time is up."""
        free = np.zeros(len(self.core.rows))
        deadline = self.with_grace(grace)
        self.driver.step(informed_bounds(self.informed, self.core, free, 0.0, deadline))

    def splitting(self, kind: type[Splitting]) -> Splitting | None:
        """Return a relaxation that is ready for its first step, or None if the time ran out."""
        if self.deadline.passed:
            return None
        lifting = Lifting(self.core)
        try:
            with enforced(self.deadline, lateness=0.0):  # a dense decomposition cannot be polled
                relaxation = InThread(lambda: kind(lifting, self.best.evaluation)).result
        except OverdueError:
            return None
        self._iterating.append(relaxation)
        return relaxation

    def rlt_dual(self, threads: Executor | None = None) -> RltDual | None:
        """Return the RLT dual at the incumbent and its prices, or None if there is no incumbent."""
        prices = self.prices()
        if self.best.evaluation is None:
            return None
        dual = RltDual(self.best.evaluation, prices, threads)
        self._iterating.append(dual)
        return dual
