"""Solving a problem: reduce it, run a backend, lift the policy, and check it."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from toc_opt.answers.fallback import Fallback, on_time
from toc_opt.answers.solution import Solution, check_answer, remembers
from toc_opt.answers.time_limits import (
    NONCONVEX_SECONDS as NONCONVEX_SECONDS,
    finite_seconds as finite_seconds,
    seconds_for as seconds_for,
)
from toc_opt.core.evaluation import PolicyTable
from toc_opt.deadline import Deadline, Progress
from toc_opt.errors import InputError
from toc_opt.problems.problem import Problem, budgeted
from toc_opt.reductions.centring import centred
from toc_opt.solvers.auto import automatic, repair_and_merge, run_backend
from toc_opt.solvers.interface import Answer, Task
from toc_opt.solvers.settings import Settings
from toc_opt.support.overtime import OverdueError
from toc_opt.support.validation import checked_number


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
    clock: Deadline | None = None,
) -> Solution:
    """Solve the problem just as it is stated. The arguments are those of `toc_opt.solve`."""
    budget, gap = problem.budget_in_force(budget), checked_number("gap", gap, 0)
    clock, seconds = clock or Deadline(), seconds_for(problem, time_limit, backend, formulation)
    deadline = clock.part(1.0, seconds).relayed(progress, problem.sign)
    settings = Settings(
        deadline, gap, options or {}, int(checked_number("seed", seed, 0)), executor
    )
    with deadline.catching_interrupt():
        solution = solve_within(problem, budget, backend, settings, formulation)
        if solution.status == "infeasible":
            from toc_opt.answers.infeasibility import explained

            solution = explained(solution, deadline, solve_auto)
    return solution


def with_memory_rules(problem: Problem, memory: bool | None, max_memory: int | None) -> Problem:
    """Return the problem with those of the two rules on memory that are given."""
    if memory is False and max_memory is not None:
        raise InputError("max_memory implies memory; leave out memory=False")
    changes: dict[str, Any] = {} if memory is None else {"memory": memory}
    if max_memory is not None or memory is False:
        changes["max_memory"] = max_memory
    rules = replace(problem.rules, **changes)
    same = (rules.memory, rules.max_memory) == (problem.rules.memory, problem.rules.max_memory)
    return problem if same else replace(problem, rules=rules)


def solve_auto(problem: Problem, budget: float, deadline: Deadline, gap: float = 1e-4) -> Solution:
    """Solve automatically within a deadline, as a step of some larger task."""
    return solve_within(problem, budget, "auto", Settings(deadline, gap))


def solve_within(
    problem: Problem,
    budget: float,
    backend: str,
    settings: Settings,
    formulation: str | None = None,
    start: PolicyTable | None = None,
) -> Solution:
    """Solve with settings that are already checked.

    With memory, a table to `start` from asks only for a better policy, and no bound.
    """
    fallback = Fallback(problem, budget, backend, settings.gap, settings.deadline)
    try:
        solution = _solved(problem, budget, backend, settings, formulation, start, fallback)
    except OverdueError:
        return fallback.or_better(None)
    cut_short = solution.stop in ("time_limit", "interrupted") and solution.status != "infeasible"
    return fallback.or_better(solution) if cut_short else solution


def _solved(
    problem: Problem,
    budget: float,
    backend: str,
    settings: Settings,
    formulation: str | None,
    start: PolicyTable | None,
    fallback: Fallback,
) -> Solution:
    deadline = settings.deadline
    with on_time(problem, deadline):
        core, offset = centred(problem.reduced.core)
    fallback.offset = offset

    def shifted(number: float | None) -> float | None:
        return None if number is None else number + offset

    if offset:
        inner = deadline.relayed(
            lambda seen: deadline.report(shifted(seen.value), shifted(seen.bound))
        )
        settings = replace(settings, deadline=inner)
    task = Task(
        budgeted(core, budget),
        settings,
        formulation,
        memory=remembers(problem) or backend == "memory",
        max_memory=problem.rules.max_memory,
        start=start,
        wants_bound=start is None,
        keep=fallback.keep,
    )
    fallback.backend = automatic(task) if backend == "auto" else backend
    with on_time(problem, deadline, fallback.search_lateness):
        name, answer, given_up = run_backend(backend, task)
    answer = replace(answer, bound=shifted(answer.bound), claimed=shifted(answer.claimed))
    with on_time(problem, deadline):
        solution = repair_and_check(
            problem, budget, name, answer, replace(settings, deadline=deadline)
        )
    return replace(solution, given_up=given_up)


def repair_and_check(
    problem: Problem, budget: float, backend: str, answer: Answer, settings: Settings
) -> Solution:
    """Return the checked solution of an answer, which is repaired first unless it needs none."""
    if answer.tidy:
        solution = check_answer(problem, budget, backend, answer, settings.gap, settings.deadline)
        if solution.policy or not answer.table:
            return solution
    answer = repair_and_merge(Task(budgeted(problem.reduced.core, budget), settings), answer)[0]
    return check_answer(problem, budget, backend, answer, settings.gap, settings.deadline)
