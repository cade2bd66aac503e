"""Solving a POMDP: exactly where it is small, and otherwise with two bounds, anytime."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from toc_opt.answers.solution import Status
from toc_opt.answers.solving import finite_seconds
from toc_opt.arrays import FloatArray, one_hot
from toc_opt.core.informed import doomed
from toc_opt.core.linear import LostDigitsError, NoValueError
from toc_opt.core.policy_iteration import GainingLoopError, optimise
from toc_opt.core.streams import Stream
from toc_opt.deadline import Deadline, Progress, Stop
from toc_opt.errors import UnsuitableError, listing, unknown
from toc_opt.parallel import one_blas_thread
from toc_opt.planning.belief_mdp import BeliefMdp
from toc_opt.planning.blocks import Compiled, OutOfTimeError
from toc_opt.planning.controller import Controller, reactive_controller
from toc_opt.planning.dynamics import Dynamics
from toc_opt.planning.lower import Lower
from toc_opt.planning.memory import to_pomdp
from toc_opt.planning.point_based import PointBased
from toc_opt.planning.pomdp import Pomdp
from toc_opt.planning.pruning import TooManyError, exact_bounds
from toc_opt.planning.upper import Upper
from toc_opt.planning.verdict import Verdict
from toc_opt.problems.problem import Problem
from toc_opt.problems.rules import checked_number

METHODS = ("auto", "exact", "point-based")
_MOST_EXACT_STATES = 16
_FINE_GAP = 1e-7
"""What "exact" means. The search goes on to this gap for as long as that is quick."""

_STEPS_FOR_BELIEF_MDP = 1e3
_QUICK_PLACES = 256
_PLACES_TO_CLEAR_A_LOOP = 2048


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

    For a problem, `agent` is "never", "always" or "choose", as in `to_pomdp`. The `method` is
    "exact" (incremental pruning), "point-based", or "auto", which tries the first if small.
    """
    seconds = finite_seconds(time_limit)
    deadline = Deadline(seconds, progress, model.sign)
    with deadline.catching_interrupt():
        return plan_within(
            model if isinstance(model, Pomdp) else to_pomdp(model, agent),
            deadline,
            gap,
            method,
            seed,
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
        dynamics = Dynamics(pomdp, deadline.part(0.3))
        policy, verdict, used = _planned(dynamics, deadline, gap, method, seed)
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


def _refusal(pomdp: Pomdp, shares: FloatArray) -> UnsuitableError:
    """Return the error for a loop that gains, given its share of each (state, action)."""
    rows = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares > 0)]
    steps = [
        f"{pomdp.actions[action]} in {pomdp.states[state]}"
        for state, action in zip(*np.divmod(rows, len(pomdp.actions)), strict=True)
    ]
    return UnsuitableError(
        f"the loop of {listing(steps)} can go on for ever and gains each time, so the value "
        "has no bound; " + ("give a discount below 1" if pomdp.discount == 1 else "make it cost")
    )


def _planned(
    dynamics: Dynamics, deadline: Deadline, gap: float, method: str, seed: int
) -> tuple[Controller, Verdict, str]:
    """Return a controller that surely ends, what is proved of it, and the method."""
    try:
        try:
            model = Compiled(dynamics, deadline.part(0.7))
        except OutOfTimeError:
            if hurried := _hurried(dynamics, deadline, gap, [dynamics.crude_bound]):
                return hurried
            model = Compiled(dynamics, Deadline())
        search = _Search(model, deadline, gap)
        used = search.run(method, seed)
    except LostDigitsError:
        raise
    except NoValueError:
        raise UnsuitableError(
            "no policy is sure to end or to reach a goal, a state that is never left and earns "
            "nothing; give a discount below 1"
        ) from None
    if not doomed(search.lower.at_start()[0]):
        return Controller.of(search.lower), search.verdict(gap), used
    if hurried := _hurried(dynamics, deadline, gap, search.bounds()):
        return hurried
    raise _none_found(deadline)


def _hurried(
    dynamics: Dynamics, deadline: Deadline, gap: float, bounds: list[float]
) -> tuple[Controller, Verdict, str] | None:
    """Return an answer that needs no blocks, if there is one."""
    full, reward = dynamics.full, Stream(dynamics.reward)
    ranks = np.broadcast_to(-1.0 * np.argsort(dynamics.liked), dynamics.reward.shape)
    answer = reactive_controller(dynamics, ranks)
    if answer and doomed(answer[1]):
        heading = full.ending_surely[2].action[:, 0]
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


def _none_found(deadline: Deadline) -> UnsuitableError:
    remedy = "" if _reason(deadline) == "limit" else "more time or "
    return UnsuitableError(
        f"no controller that is sure to end was found; give {remedy}a lower discount"
    )


class _Search:
    """Both bounds of one POMDP, and the order in which the methods work on them."""

    def __init__(self, model: Compiled, deadline: Deadline, gap: float) -> None:
        self.model, self.measure, self.gap = model, model.dynamics.measure, gap
        self.reports, self.deadline = deadline, deadline.part(0.95)
        self.lower = Lower(model, deadline.part(0.3))
        self.upper: Upper | None = None
        self.beliefs: BeliefMdp | None = None
        self.bound = math.inf

    def bounds(self) -> list[float]:
        bounds = [self.bound, self.model.dynamics.crude_bound]
        bounds += [self.upper.at_start()] if self.upper else []
        return bounds + ([self.beliefs.bound] if self.beliefs else [])

    def verdict(self, gap: float) -> Verdict:
        return self.measure.verdict(*self.lower.at_start(), self.bounds(), gap)

    def allowed(self, gap: float = math.inf) -> float:
        return self.measure.allowance(*self.lower.at_start(), min(gap, self.gap))

    def closed(self, gap: float = math.inf) -> bool:
        """Report progress, and return whether the gap asked for, and this one, are met."""
        verdict = self.verdict(min(gap, self.gap))
        ends = not doomed(verdict.value)
        self.reports.report(verdict.value if ends else None, verdict.bound)
        return ends and verdict.status == "optimal"

    def run(self, method: str, seed: int) -> str:
        """Improve the bounds until they meet or the time is up; return the method that did it."""
        model, pomdp, deadline = self.model, self.model.pomdp, self.deadline
        try:
            with suppress(LostDigitsError):
                self.upper = Upper.informed(model, deadline)
        except GainingLoopError as loop:
            self._clear(loop)
            return "the MDP over beliefs"
        if pomdp.discount > 1 - 1 / _STEPS_FOR_BELIEF_MDP or not self.upper:
            self.beliefs = BeliefMdp(self.lower, self.upper)
            while not self.closed(_FINE_GAP) and len(self.beliefs.places) < _QUICK_PLACES:
                if not self._grown():
                    break
            if self.closed(_FINE_GAP):
                return "the MDP over beliefs"
        small = (
            max(len(block.states) for block in model.blocks) <= _MOST_EXACT_STATES
            and len(pomdp.states) <= 200
        )
        if method == "exact" or (method == "auto" and small and not pomdp.queries):
            self._prune(deadline.part(0.25, 2.0) if method == "auto" else deadline.part(0.9))
            if self.closed():
                return "incremental pruning"
        points = self.upper and PointBased(self.lower, self.upper, self.allowed, seed)
        while not self.closed() and not deadline.passed:
            began, grown = deadline.elapsed, self._grown()
            if points and not self.closed() and not doomed(self.lower.at_start()[0]):
                points.run(
                    deadline.part(1, deadline.elapsed - began if grown else math.inf), self.closed
                )
            if not grown:
                break
        return "point-based" if points else "the MDP over beliefs"

    def _grown(self) -> bool:
        """Improve the MDP over beliefs, if there is one and it can be."""
        beliefs = self.beliefs
        if not beliefs or (beliefs.places and (self.deadline.passed or not beliefs.can_grow)):
            return False
        try:
            beliefs.improve(self.deadline)
        except GainingLoopError as loop:
            raise _refusal(self.model.pomdp, beliefs.by_state(loop)) from None
        return True

    def _clear(self, loop: GainingLoopError) -> None:
        """Solve despite a loop that gains if the state is known, or else raise it.

        That takes a search of every belief, to show that no real agent can follow the loop.
        """
        self.beliefs = beliefs = BeliefMdp(self.lower, None)
        while len(beliefs.places) < _PLACES_TO_CLEAR_A_LOOP and self._grown():
            pass
        if not beliefs.complete:
            raise _refusal(self.model.pomdp, loop.course.weights.T @ loop.visits) from None

    def _prune(self, deadline: Deadline) -> None:
        with suppress(TooManyError):
            for bound in exact_bounds(self.lower, lambda: self.allowed(_FINE_GAP), deadline):
                self.bound = min(self.bound, bound)
                if self.closed(_FINE_GAP) or (self.closed() and self.deadline.elapsed > 1):
                    return
