"""Plans: a controller for a POMDP, or for a problem's agent with memory, with a bound."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from toc_opt.answers.time_limits import finite_seconds
from toc_opt.core.evaluation import PolicyTable
from toc_opt.core.gaps import Status, Verdict
from toc_opt.core.informed import doomed
from toc_opt.core.mdp_solver import optimise
from toc_opt.core.optimum import GainingLoopError
from toc_opt.core.streams import Stream
from toc_opt.deadline import Deadline, Progress, Stop
from toc_opt.errors import LostDigitsError, NoValueError, UnsuitableError, unknown
from toc_opt.pomdps.agents import agent_core, pomdp_for
from toc_opt.pomdps.controller import Controller
from toc_opt.pomdps.pomdp import Pomdp
from toc_opt.problems.problem import Problem
from toc_opt.solvers.interface import Task
from toc_opt.solvers.memory.backend import TIDYING_SHARE, search_share
from toc_opt.solvers.memory.column_generation import MemorySearch
from toc_opt.solvers.memory.controllers import controller_of
from toc_opt.solvers.memory.evaluation import MemoryEvaluation
from toc_opt.solvers.memory.planned import AgentPlanner
from toc_opt.solvers.memory.time_shares import TimeShares
from toc_opt.solvers.planner.blocks import CompiledPomdp, OutOfTimeError
from toc_opt.solvers.planner.controllers import planned_controller, reactive_controller
from toc_opt.solvers.planner.schedule import Planning
from toc_opt.solvers.planner.sooner import soonest_controller
from toc_opt.solvers.planner.underlying_mdp import UnderlyingMdp
from toc_opt.solvers.settings import Settings
from toc_opt.support.arrays import one_hot
from toc_opt.support.parallel import one_blas_thread
from toc_opt.support.validation import checked_number

METHODS = ("auto", "exact", "point-based")

_COMPILING_SHARE = 0.7
"""The rest of the time is kept back for a hurried answer, should the POMDP not be ready by then."""


@dataclass(frozen=True, eq=False)
class Plan:
    """A controller with its exact worth, and a bound on every policy, with or without memory.

    The bound is None where none was proved, and `notes` tells of any that was dropped.
    """

    pomdp: Pomdp
    policy: Controller
    status: Status
    stop: Stop
    method: str
    value: float
    bound: float | None
    seconds: float
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "value": self.value,
            "bound": self.bound,
            "stop": self.stop,
            "method": self.method,
            "seconds": self.seconds,
            "sense": "minimise" if self.pomdp.minimise else "maximise",
            "nodes": len(self.policy.actions),
            "notes": list(self.notes),
        }


def plan(
    model: Pomdp | Problem,
    time_limit: float | None = None,
    gap: float = 1e-4,
    *,
    agent: str = "choose",
    method: str = "auto",
    seed: int = 0,
    progress: Callable[[Progress], None] | None = None,
) -> Plan:
    """Return the best controller found within `time_limit` seconds, by default 60.

    Parameters
    ----------
    model : Pomdp or Problem
    time_limit : float, optional
    gap : float
        The relative gap at which a controller is optimal.
    agent : {"choose", "never", "always"}
        For a problem, when it asks, as in `to_pomdp`.
    method : {"auto", "exact", "point-based"}
        "exact" is incremental pruning, which "auto" tries first on a small model.
    seed : int
        For the beliefs that are sampled.
    progress : callable, optional
        Called with a `Progress` as value and bound improve.
    """
    seconds = finite_seconds(time_limit)
    deadline = Deadline(seconds, progress, model.sign)
    with deadline.catching_interrupt():
        if isinstance(model, Pomdp):
            return plan_within(model, deadline, gap, method, seed)
        return plan_for_agent(model, agent, Settings(deadline, gap, seed=seed), method)


def plan_within(
    pomdp: Pomdp, deadline: Deadline, gap: float, method: str = "auto", seed: int = 0
) -> Plan:
    """Plan on a POMDP until a deadline."""
    gap = checked_number("gap", gap, 0)
    _check_method(method, pomdp)
    with one_blas_thread(), _refusing_if_nothing_ends():
        found = _soonest(_planned(pomdp, deadline, gap, method, seed), pomdp, deadline, gap)
    return found.as_plan(pomdp, deadline)


def plan_for_agent(
    problem: Problem,
    agent: str,
    settings: Settings,
    method: str = "auto",
    table: PolicyTable | None = None,
) -> Plan:
    """Search for a problem's agent as `solve` does with memory, and return a controller.

    The planner is one activity of that search. Growth starts from the best table without memory,
    which is sought if none is given.
    """
    core = agent_core(problem, agent)
    pomdp = pomdp_for(problem, agent, core)
    settings = replace(settings, gap=checked_number("gap", settings.gap, 0))
    _check_method(method, pomdp)
    with one_blas_thread(), _refusing_if_nothing_ends():
        if settings.deadline.passed:  # the planner has an answer that needs no search
            found = _planned(pomdp, settings.deadline, settings.gap, method, settings.seed)
        else:
            found = _searched(Task(core.constrained(()), settings, start=table), pomdp, method)
        found = _soonest(found, pomdp, settings.deadline, settings.gap)
    settings.deadline.report(found.verdict.value, found.verdict.bound)
    return found.as_plan(pomdp, settings.deadline)


class _Found(NamedTuple):
    """A controller that surely ends, and what is proved of it in maximised reward."""

    controller: Controller
    verdict: Verdict
    method: str
    cut_short: bool

    def as_plan(self, pomdp: Pomdp, deadline: Deadline) -> Plan:
        verdict = self.verdict
        stop: Stop
        if self.cut_short:
            stop = "interrupted" if deadline.interrupted else "time_limit"
        elif verdict.status == "optimal":
            stop = "converged"
        else:
            stop = "limit"
        return Plan(
            pomdp=pomdp,
            policy=self.controller,
            status=verdict.status,
            stop=stop,
            method=self.method,
            value=pomdp.sign * verdict.value + 0.0,  # which turns -0.0 into 0.0
            bound=None if verdict.bound is None else pomdp.sign * verdict.bound + 0.0,
            seconds=deadline.elapsed,
            notes=verdict.notes,
        )


def _check_method(method: str, pomdp: Pomdp) -> None:
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    if method == "exact" and pomdp.queries:
        raise UnsuitableError(
            "incremental pruning needs every action to be discounted; use point-based"
        )


@contextmanager
def _refusing_if_nothing_ends() -> Iterator[None]:
    try:
        yield
    except LostDigitsError:
        raise
    except NoValueError:
        raise UnsuitableError(
            "no policy is sure to end or to reach a goal, a state that is never left and earns "
            "nothing; give a discount below 1"
        ) from None


def _searched(task: Task, pomdp: Pomdp, method: str) -> _Found:
    """Run the search with memory, and return its table or the planner's controller."""
    settings = task.settings
    deadline = settings.deadline
    shares = TimeShares()
    with shares.part(deadline, search_share(task)) as part:
        search = MemorySearch(task, part, draws=False)
        planner = AgentPlanner(
            search.core, pomdp, part, settings.gap, method=method, seed=settings.seed
        )
        search.run(planner)
    planning = planner.planning
    grown = None
    if not planner.proved:
        with shares.part(deadline, TIDYING_SHARE) as part:
            table = search.tidied(part)
        grown = None if table is None else MemoryEvaluation(search.core, table)
    cut_short = shares.cut_short or planner.cut_short

    if grown is not None and grown.reward > planner.controller_reward:
        controller = controller_of(task.core, pomdp, grown.table)
        verdict = Verdict("feasible", grown.reward)
        found = _Found(controller, verdict, "growth from the best table", cut_short)
    elif planning is not None:
        found = _outcome(planning, deadline, cut_short=cut_short)
    else:  # the time ran out before either had a policy
        found = _planned(pomdp, deadline, settings.gap, method, settings.seed)
        found = found._replace(cut_short=True)
    if found.verdict.status == "optimal" or not search.has_opened:
        return found
    bounds = [search.bound.value, found.verdict.bound]
    verdict = Verdict.of(found.verdict.value, bounds, search.gap_scale, settings.gap)
    return found._replace(verdict=replace(verdict, notes=found.verdict.notes + verdict.notes))


def _soonest(found: _Found, pomdp: Pomdp, deadline: Deadline, gap: float) -> _Found:
    """Return an optimal controller that ends sooner, if there is one."""
    if pomdp.discount < 1 or found.verdict.status != "optimal" or deadline.passed:
        return found
    part = deadline.part(TIDYING_SHARE)
    mdp = UnderlyingMdp(pomdp, part)
    controller, verdict = soonest_controller(mdp, found.controller, found.verdict, part, gap)
    cut_short = found.cut_short or part.passed
    return found._replace(controller=controller, verdict=verdict, cut_short=cut_short)


def _planned(pomdp: Pomdp, deadline: Deadline, gap: float, method: str, seed: int) -> _Found:
    """Run the planner alone."""
    mdp = UnderlyingMdp(pomdp, deadline)
    try:
        model = CompiledPomdp(mdp, deadline.part(_COMPILING_SHARE))
    except OutOfTimeError:
        if hurried := _hurried(mdp, deadline, gap, [mdp.crude_bound], cut_short=True):
            return hurried
        model = CompiledPomdp(mdp, Deadline())
    planning = Planning(model, deadline, gap)
    planning.run(method, seed)
    return _outcome(planning, deadline, cut_short=not planning.finished)


def _outcome(planning: Planning, deadline: Deadline, *, cut_short: bool) -> _Found:
    """Return the planner's controller or, if that may never end, a hurried one."""
    if planning.has_policy:
        controller = planned_controller(planning.lower)
        return _Found(controller, planning.verdict(planning.gap), planning.method, cut_short)
    mdp = planning.model.mdp
    hurried = _hurried(mdp, deadline, planning.gap, planning.bounds(), cut_short=cut_short)
    if hurried is None:
        raise _none_found(cut_short=cut_short)
    return hurried


def _hurried(
    mdp: UnderlyingMdp, deadline: Deadline, gap: float, bounds: list[float], *, cut_short: bool
) -> _Found | None:
    """Return a controller that goes by the last observation, if that tells what is allowed."""
    rank = np.argsort(mdp.preferred_actions).astype(float)
    reactive = reactive_controller(mdp, votes=np.broadcast_to(-rank, mdp.reward.shape))
    if reactive is not None and doomed(reactive[1]):
        towards_the_end = mdp.full.heading.action[:, 0]
        reactive = reactive_controller(mdp, votes=one_hot(towards_the_end, len(rank)))
    if reactive is None:
        return None
    controller, value = reactive
    if doomed(value):
        raise _none_found(cut_short=cut_short)
    if not deadline.passed:
        # Full information only adds a bound. If a loop gains or digits are lost, it adds none.
        with suppress(GainingLoopError, LostDigitsError):
            bounds = [*bounds, optimise(mdp.full, Stream(mdp.reward), deadline).bound]
    verdict = mdp.gap_scale.verdict(value, abs(value), bounds, gap)
    return _Found(controller, verdict, "a rule for each observation", cut_short)


def _none_found(*, cut_short: bool) -> UnsuitableError:
    remedy = "more time or a lower discount" if cut_short else "a lower discount"
    return UnsuitableError(f"no controller that is sure to end was found; give {remedy}")
