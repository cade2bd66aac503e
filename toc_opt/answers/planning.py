"""Plans: a controller for a POMDP, or for a problem's agent with memory, with a bound."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from toc_opt.answers.pipeline import finite_seconds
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
from toc_opt.solvers.memory.backend import best_without_draws
from toc_opt.solvers.memory.controllers import controller_of
from toc_opt.solvers.planner.blocks import Compiled, OutOfTimeError
from toc_opt.solvers.planner.controllers import planned_controller, reactive_controller
from toc_opt.solvers.planner.schedule import Planning
from toc_opt.solvers.planner.underlying_mdp import UnderlyingMdp
from toc_opt.solvers.settings import Settings
from toc_opt.support.arrays import one_hot
from toc_opt.support.parallel import one_blas_thread
from toc_opt.support.validation import checked_number

METHODS = ("auto", "exact", "point-based")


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
        facts = {
            name: getattr(self, name)
            for name in ("status", "value", "bound", "stop", "method", "seconds")
        }
        return facts | {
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


def plan_for_agent(
    problem: Problem,
    agent: str,
    settings: Settings,
    method: str = "auto",
    table: PolicyTable | None = None,
) -> Plan:
    """Plan on a problem's POMDP and, unless that soon closes the gap, search as `solve` does.

    That search starts from the best table, which is sought if none is given.
    """
    deadline, core = settings.deadline, agent_core(problem, agent)
    pomdp, sign = pomdp_for(problem, agent, core), problem.sign
    part = deadline.part(*((0.15, 3.0) if method == "auto" else (0.7, math.inf)))
    first: Plan | None = None
    try:
        first = plan_within(pomdp, part, settings.gap, method, settings.seed)
    except _NoneFoundError:
        if deadline.passed:
            raise
    if first and (first.status == "optimal" or deadline.passed):
        deadline.report(sign * first.value, None if first.bound is None else sign * first.bound)
        return first
    search, best = best_without_draws(Task(core.constrained(()), settings, start=table))
    if best and (first is None or best.totals[0] > sign * first.value):
        value, policy = float(best.totals[0]), controller_of(core, pomdp, best.table)
        used = "growth from the best table"
    elif first:
        value, policy, used = sign * first.value, first.policy, first.method
    else:
        raise _none_found(deadline)
    bounds = [
        search.bound.value,
        *([sign * first.bound] if first and first.bound is not None else []),
    ]
    verdict = Verdict.of(value, bounds, search.gap_scale, settings.gap)
    return _plan(
        pomdp,
        policy,
        replace(verdict, notes=(first.notes if first else ()) + verdict.notes),
        used,
        deadline,
    )


def plan_within(
    pomdp: Pomdp, deadline: Deadline, gap: float, method: str = "auto", seed: int = 0
) -> Plan:
    """Plan until a deadline."""
    gap = checked_number("gap", gap, 0)
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    if method == "exact" and pomdp.queries:
        raise UnsuitableError(
            "incremental pruning needs every action to be discounted; use point-based"
        )
    with one_blas_thread():
        dynamics = UnderlyingMdp(pomdp, deadline.part(0.3))
        policy, verdict, used = _planned(dynamics, deadline, gap, method, seed)
    return _plan(pomdp, policy, verdict, used, deadline)


def _plan(
    pomdp: Pomdp, policy: Controller, verdict: Verdict, used: str, deadline: Deadline
) -> Plan:
    return Plan(
        pomdp=pomdp,
        policy=policy,
        status=verdict.status,
        stop="converged" if verdict.status == "optimal" else _reason(deadline),
        method=used,
        value=pomdp.sign * verdict.value + 0.0,
        bound=None if verdict.bound is None else pomdp.sign * verdict.bound + 0.0,
        seconds=deadline.elapsed,
        notes=verdict.notes,
    )


def _reason(deadline: Deadline) -> Stop:
    """Return why the gap is open. Some time is always kept back, to write the controller."""
    return deadline.stop("time_limit" if deadline.remaining < deadline.elapsed else "limit")


def _planned(
    dynamics: UnderlyingMdp, deadline: Deadline, gap: float, method: str, seed: int
) -> tuple[Controller, Verdict, str]:
    """Return a controller that surely ends, what is proved of it, and the method."""
    try:
        try:
            model = Compiled(dynamics, deadline.part(0.7))
        except OutOfTimeError:
            if hurried := _hurried(dynamics, deadline, gap, [dynamics.crude_bound]):
                return hurried
            model = Compiled(dynamics, Deadline())
        search = Planning(model, deadline, gap)
        used = search.run(method, seed)
    except LostDigitsError:
        raise
    except NoValueError:
        raise UnsuitableError(
            "no policy is sure to end or to reach a goal, a state that is never left and earns "
            "nothing; give a discount below 1"
        ) from None
    if not doomed(search.lower.at_start()[0]):
        return planned_controller(search.lower), search.verdict(gap), used
    if hurried := _hurried(dynamics, deadline, gap, search.bounds()):
        return hurried
    raise _none_found(deadline)


def _hurried(
    dynamics: UnderlyingMdp, deadline: Deadline, gap: float, bounds: list[float]
) -> tuple[Controller, Verdict, str] | None:
    """Return an answer that needs no blocks, if there is one."""
    full, reward = dynamics.full, Stream(dynamics.reward)
    ranks = np.broadcast_to(-1.0 * np.argsort(dynamics.liked), dynamics.reward.shape)
    answer = reactive_controller(dynamics, ranks)
    if answer and doomed(answer[1]):
        heading = full.heading.action[:, 0]
        answer = reactive_controller(dynamics, one_hot(heading, ranks.shape[1]))
    if answer is None:
        return None
    if not deadline.passed:
        with suppress(GainingLoopError, LostDigitsError):
            bounds = [*bounds, optimise(full, reward, deadline).bound]
    policy, value = answer
    if doomed(value):
        raise _none_found(deadline)
    verdict = dynamics.measure.verdict(value, abs(value), bounds, gap)
    return policy, verdict, "a rule for each observation"


class _NoneFoundError(UnsuitableError):
    """No controller that surely ends was found, though there may be one."""


def _none_found(deadline: Deadline) -> UnsuitableError:
    remedy = "" if _reason(deadline) == "limit" else "more time or "
    return _NoneFoundError(
        f"no controller that is sure to end was found; give {remedy}a lower discount"
    )
