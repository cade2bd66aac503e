"""Solving a problem: choose a backend, run it, and check what it returns."""

import math
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from itertools import chain
from typing import Any

from toc_opt.answers.solution import Solution, checked
from toc_opt.policies.constraints import budget_of
from toc_opt.problems.problem import Problem
from toc_opt.problems.rules import checked_number
from toc_opt.problems.structure import reduced
from toc_opt.solvers import table
from toc_opt.solvers.incumbent import Incumbent
from toc_opt.solvers.interface import Answer, Settings, Task
from toc_opt.watch import Progress, Watch

NONCONVEX_SECONDS = 60.0
_MOST_INTEGER_CELLS = 200_000


def solve(
    problem: Problem,
    budget: float | None = None,
    backend: str = "auto",
    time_limit: float | None = None,
    gap: float = 1e-4,
    *,
    formulation: str | None = None,
    options: Mapping[str, Any] | None = None,
    seed: int = 0,
    executor: Executor | None = None,
    progress: Callable[[Progress], None] | None = None,
    clock: Watch | None = None,
) -> Solution:
    """Solve the problem just as it is stated. The arguments are those of `toc_opt.solve`."""
    budget, gap = budget_of(problem, budget), checked_number("gap", gap, 0)
    clock, seconds = clock or Watch(), seconds_for(problem, time_limit, backend, formulation)
    watch = Watch(min(seconds, clock.remaining), progress, problem.sign)
    settings = Settings(watch, gap, options or {}, int(checked_number("seed", seed, 0)), executor)
    with watch.catching_interrupt():
        if clock.interrupted:
            watch.interrupt()
        solution = solve_within(problem, budget, backend, settings, formulation)
        if solution.status == "infeasible":
            from toc_opt.answers.infeasibility import explained

            solution = explained(solution, watch, attempt)
    if watch.interrupted:
        clock.interrupt()
    return solution


def finite_seconds(time_limit: float | None) -> float:
    """Return the time limit of work that always has one."""
    return NONCONVEX_SECONDS if time_limit is None else checked_number("time limit", time_limit, 0)


def seconds_for(
    problem: Problem,
    time_limit: float | None,
    backend: str = "auto",
    formulation: str | None = None,
) -> float:
    """Return the time limit in force."""
    if time_limit is not None:
        return math.inf if time_limit == math.inf else finite_seconds(time_limit)
    hard = reduced(problem).draw is None or problem.rules.deterministic
    hard |= backend in ("global", "local", "rlt", "sdp") or formulation not in (None, "lp")
    return NONCONVEX_SECONDS if hard else math.inf


def attempt(problem: Problem, budget: float, watch: Watch, gap: float = 1e-4) -> Solution:
    """Solve automatically within a watch, as a step of some larger task."""
    return solve_within(problem, budget, "auto", Settings(watch, gap))


def solve_within(
    problem: Problem,
    budget: float,
    backend: str,
    settings: Settings,
    formulation: str | None = None,
) -> Solution:
    """Solve with settings that are already checked."""
    core = reduced(problem)
    name = table.automatic(core, budget, formulation) if backend == "auto" else backend
    task = Task(core, budget, settings, formulation)
    if core.rules.deterministic:
        return _deterministic(problem, name, task, backend == "auto")
    if backend == "auto" and name == "highs" and not formulation:
        return _linear(problem, task)
    return checked(problem, budget, name, table.run(name, task), settings.gap, settings.watch)


def _linear(problem: Problem, task: Task) -> Solution:
    """Solve a fresh problem by its LP, with `dp` under single constraints as a cheap second way.

    If only one constraint binds, that is the optimum, so a large problem tries it first. And where
    the LP is cut short with neither a policy nor a bound, it supplies both.
    """

    def by_lp() -> Iterator[tuple[str, Answer]]:
        yield "highs", table.run("highs", task)

    def by_dp() -> Iterator[tuple[str, Answer]]:
        from toc_opt.solvers.dp import under_each_constraint

        alone = replace(task, settings=replace(task.settings, options={}))
        yield from (("dp", answer) for answer in under_each_constraint(alone))

    ways = (by_dp(), by_lp()) if table.worth_dp(task.problem) else (by_lp(), by_dp())
    tried: Answer | None = None
    for name, answer in chain(*ways):
        tried = answer if tried is None else _best_of(task, answer, tried)
        solution = checked(
            problem, task.budget, name, tried, task.settings.gap, task.settings.watch
        )
        if solution.status == "infeasible" or (
            solution.status == "optimal" and (name == "highs" or (solution.gap or 0) <= 1e-8)
        ):
            break
    return solution


def _best_of(task: Task, first: Answer, second: Answer) -> Answer:
    """Return the first answer with the better policy and the better bound of the two."""
    best = Incumbent(task.problem, task.budget)
    for answer in (first, second):
        best.offer(answer.policy)
    tighter = min((first, second), key=lambda a: math.inf if a.bound is None else a.bound)
    return replace(
        first,
        policy=best.policy,
        bound=tighter.bound,
        bound_source=tighter.bound_source,
        visits=None,
        tidy=False,
    )


def _deterministic(problem: Problem, name: str, task: Task, automatic: bool) -> Solution:
    """Solve the integer program, beside the randomised problem that shows the value given up."""
    settings, core = task.settings, task.problem
    table.check(name, task)
    relaxed = replace(core, rules=replace(core.rules, deterministic=False))
    loose = table.run(
        table.automatic(relaxed, task.budget),
        Task(relaxed, task.budget, Settings(settings.watch.part(0.3), settings.gap)),
    )
    if automatic and core.human.size * len(core.actions) > _MOST_INTEGER_CELLS:
        answer = replace(
            loose,
            stop="limit",
            message=(
                "the integer program is too large; this policy keeps the most useful asks of the "
                "randomised one"
            ),
        )
    else:
        answer = table.run(name, task)
    if automatic:
        answer = _best_of(task, answer, loose)
    solution = checked(
        problem, task.budget, name, replace(answer, price=None), settings.gap, settings.watch
    )
    randomised = Incumbent(relaxed, task.budget)
    if solution.evaluation is None or not randomised.offer(loose.policy):
        return solution
    return replace(solution, given_up=max(randomised.reward - solution.evaluation.reward, 0.0))
