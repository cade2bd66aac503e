"""Solving a POMDP: exactly where it is small, and otherwise with two bounds, anytime."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from toc_opt.answers.solution import Status
from toc_opt.answers.solving import finite_seconds
from toc_opt.errors import UnsuitableError, unknown
from toc_opt.parallel import one_blas_thread
from toc_opt.planning.blocks import Compiled
from toc_opt.planning.controller import Controller
from toc_opt.planning.lower import Lower
from toc_opt.planning.memory import to_pomdp
from toc_opt.planning.point_based import PointBased
from toc_opt.planning.pomdp import Pomdp
from toc_opt.planning.pruning import TooManyError, exact_bounds
from toc_opt.planning.upper import Upper
from toc_opt.problems.problem import Problem
from toc_opt.problems.rules import checked_number
from toc_opt.watch import Progress, Stop, Watch

METHODS = ("auto", "exact", "point-based")
_MOST_EXACT_STATES = 16


@dataclass(frozen=True, eq=False)
class Plan:
    """A controller with its exact worth, and a bound on every policy, with or without memory."""

    pomdp: Pomdp
    policy: Controller
    status: Status
    stop: Stop
    method: str
    value: float
    bound: float
    seconds: float

    def to_dict(self) -> dict[str, Any]:
        facts = {
            name: getattr(self, name)
            for name in ("status", "value", "bound", "stop", "method", "seconds")
        }
        return facts | {
            "sense": "minimise" if self.pomdp.minimise else "maximise",
            "nodes": len(self.policy.actions),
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
    watch = Watch(seconds, progress, model.sign)
    with watch.catching_interrupt():
        return plan_within(
            model if isinstance(model, Pomdp) else to_pomdp(model, agent), watch, gap, method, seed
        )


def plan_within(
    pomdp: Pomdp, watch: Watch, gap: float, method: str = "auto", seed: int = 0
) -> Plan:
    """Plan against a running watch."""
    gap = checked_number("gap", gap, 0)
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    if method == "exact" and pomdp.queries:
        raise UnsuitableError(
            "incremental pruning needs every action to be discounted; use point-based"
        )
    with one_blas_thread():
        model = Compiled(pomdp)
        lower, upper, bound, used = (
            Lower(model),
            Upper(model, watch.part(0.2)),
            np.inf,
            "point-based",
        )
        sizes = np.abs(pomdp.reward[pomdp.allowed])
        floor = 1e-3 * max(gap, 1e-6) * float(sizes.min(where=sizes > 0, initial=sizes.max()))

        def allowed() -> float:
            return max(gap * abs(lower.at_start()), floor, 1e3 * lower.noise)

        def closed() -> bool:
            watch.report(lower.at_start(), min(bound, upper.at_start()))
            return min(bound, upper.at_start()) - lower.at_start() <= allowed()

        small = (
            max(len(block.states) for block in model.blocks) <= _MOST_EXACT_STATES
            and len(pomdp.states) <= 200
        )
        if method == "exact" or (method == "auto" and small and not pomdp.queries):
            # "Exact" means to rounding: go on past the gap for as long as that is quick.
            with suppress(TooManyError):
                fine = max(min(gap, 1e-7) * abs(upper.at_start()), floor / 100, 1e3 * lower.noise)
                for found in exact_bounds(
                    lower, fine, watch.part(0.25, 2.0) if method == "auto" else watch.part(0.9)
                ):
                    bound = min(bound, found)
                    if closed() and (bound - lower.at_start() <= fine or watch.elapsed > 1):
                        break
            used = "incremental pruning" if closed() else used
        if not closed():
            PointBased(lower, upper, allowed, seed).run(watch.part(0.95), closed)
    value, optimal = lower.at_start(), closed()
    bound = max(min(bound, upper.at_start()), value)
    stop: Stop = "converged" if optimal else "interrupted" if watch.interrupted else "time_limit"
    return Plan(
        pomdp,
        Controller.of(lower),
        "optimal" if optimal else "feasible",
        stop,
        used,
        pomdp.sign * value + 0.0,
        pomdp.sign * bound + 0.0,
        watch.elapsed,
    )
