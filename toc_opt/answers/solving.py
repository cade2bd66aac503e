"""Solving any problem."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import fields, replace
from typing import Any

from toc_opt.answers import pipeline
from toc_opt.answers.margins import confidence_for, margin_of, tightened
from toc_opt.answers.pipeline import with_memory_rules
from toc_opt.answers.solution import Solution, remembers
from toc_opt.deadline import Deadline, Progress
from toc_opt.errors import InputError
from toc_opt.policies.evaluation import evaluate
from toc_opt.problems.problem import Problem
from toc_opt.support.validation import check_count, checked_number


def solve(
    problem: Problem | Any,
    budget: float | None = None,
    backend: str = "auto",
    time_limit: float | None = None,
    gap: float = 1e-4,
    *,
    memory: bool | None = None,
    max_memory: int | None = None,
    rules: int | None = None,
    formulation: str | None = None,
    options: Mapping[str, Any] | None = None,
    confidence: float | None = None,
    seed: int = 0,
    executor: Executor | None = None,
    progress: Callable[[Progress], None] | None = None,
    clock: Deadline | None = None,
) -> Solution:
    """Return the best policy found within the budget, with its exact value and a valid bound.

    Parameters
    ----------
    problem : Problem, or a model from `toc_opt.to_pyomo` or `toc_opt.to_cvxpy`
        A model brings its budget and the linear constraints that you added to it.
    budget : float, optional
        The largest share of steps with an ask. It defaults to the problem's, and else to 1.
    backend : str
        One that `toc-opt backends` lists, or "auto".
    time_limit : float, optional
        Seconds; by default 60 for nonconvex and integer programs, and otherwise none. At the
        limit, or on Ctrl-C, the best policy so far is returned.
    gap : float
        The relative gap at which a solution is optimal.
    memory : bool, optional
        Whether to optimise, and bound, over all policies. It defaults to the problem's rule.
    max_memory : int, optional
        The most memory values, apart from the counts for a horizon or a cap. It implies `memory`.
    rules : int, optional
        Return a policy of at most so many plain rules. The solution's `rules` has them in words,
        and `given_up` says what they lose against the best table.
    formulation : str, optional
        For backends that take a program; by default the simplest exact one.
    options : mapping, optional
        The backend's own.
    confidence : float, optional
        For an estimated problem: the probability with which the budget, and each other limit,
        holds in truth. It is 0.95 by default, and 0.5 leaves no margin. The solution's `margin`
        says by how much each was tightened; status and bound are for the tightened problem.
    seed : int
        For random starts and resamples.
    executor : concurrent.futures.Executor, optional
        Runs the starts of a multistart, and resamples.
    progress : callable, optional
        Called with a `Progress` as value and bound improve.
    clock : Deadline, optional
        That of a larger task, whose deadline and Ctrl-C this solve shares.
    """

    def solver(task: Problem, share: float, deadline: Deadline | None) -> Solution:
        return pipeline.solve(
            task,
            share,
            backend,
            time_limit,
            gap,
            formulation=formulation,
            options=options,
            seed=seed,
            executor=executor,
            progress=progress,
            clock=deadline,
        )

    if not isinstance(problem, Problem):
        from toc_opt.models.views.additions import to_solve

        problem, formulation = to_solve(problem, formulation)
    problem = with_memory_rules(problem, memory, max_memory)
    budget, confidence = problem.budget_in_force(budget), confidence_for(problem, confidence)
    if confidence is None and rules is None:
        return solver(problem, budget, clock)
    check_rules_wanted(problem, rules, backend)
    seconds = pipeline.seconds_for(problem, time_limit, backend, formulation)
    deadline = (clock or Deadline()).part(1.0, seconds)
    with deadline.catching_interrupt():
        first = deadline.part(1.0 if rules is None else 0.5)
        if confidence is None:
            solution = solver(problem, budget, first)
        else:
            from toc_opt.answers.margin_search import MarginSearch

            start = int(checked_number("seed", seed, 0))
            search = MarginSearch(problem, confidence, start, executor)
            solution = search.solution(budget, solver, first)
        if rules is None:
            return solution
        return with_plain_rules(
            solution, rules, gap, deadline.part(0.9, pipeline.NONCONVEX_SECONDS)
        )


def check_rules_wanted(problem: Problem, rules: int | None, backend: str = "auto") -> None:
    """Refuse a number of plain rules that is none, or that goes with memory."""
    check_count("rules", rules, 1)
    if rules is not None and (remembers(problem) or backend == "memory"):
        raise InputError("plain rules have no memory; give rules or memory, not both")


def with_plain_rules(solution: Solution, most: int, gap: float, deadline: Deadline) -> Solution:
    """Return a solution as at most so many plain rules, within any margins that it has."""
    from toc_opt.answers.plain_rules import in_plain_rules

    problem, budget, margin = solution.problem, solution.budget, margin_of(solution)
    tight, share = tightened(problem, budget, margin.amounts) if margin else (problem, budget)
    found = in_plain_rules(replace(solution, problem=tight, budget=share), most, gap, deadline)
    changes = {part.name: getattr(found, part.name) for part in fields(Solution)}
    changes["margin"] = margin
    changes |= {"problem": problem, "budget": budget, "seconds": solution.seconds + found.seconds}
    if margin and found.policy:
        changes["evaluation"] = evaluate(problem, found.policy)
    return replace(solution, **changes)


def solve_with_confidence(
    problem: Problem, confidence: float, budget: float | None = None, **arguments: Any
) -> Solution:
    """Return ``solve(problem, budget, confidence=confidence, **arguments)``.

    Parameters
    ----------
    problem, confidence, budget, **arguments
        As for `solve`.
    """
    return solve(problem, budget, confidence=confidence, **arguments)
