"""Solving any problem."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import Any

from toc_opt.answers import solving
from toc_opt.answers.solution import Solution
from toc_opt.answers.solving import with_memory_rules
from toc_opt.deadline import Deadline, Progress
from toc_opt.learning.margins import confidence_for
from toc_opt.problems.problem import Problem
from toc_opt.problems.rules import checked_number


def solve(
    problem: Problem,
    budget: float | None = None,
    backend: str = "auto",
    time_limit: float | None = None,
    gap: float = 1e-4,
    *,
    memory: bool | None = None,
    max_memory: int | None = None,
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
    budget : float, optional
        The largest share of steps with an ask. It defaults to the problem's, and else to 1.
    time_limit : float, optional
        Seconds; by default 60 for nonconvex and integer programs, and otherwise none. At the
        limit, or on Ctrl-C, the best policy so far is returned.
    gap : float
        The relative gap at which a solution is optimal.
    memory : bool, optional
        Whether to optimise, and bound, over all policies. It defaults to the problem's rule.
    max_memory : int, optional
        The most memory values, apart from the counts for a horizon or a cap. It implies `memory`.
    formulation : str, optional
        For backends that take a program; by default the simplest exact one.
    options : mapping, optional
        The backend's own.
    confidence : float, optional
        For an estimated problem: the probability with which the budget, and each other limit,
        holds in truth. It is 0.95 by default, and 0.5 leaves no margin. The solution's `margin`
        says by how much each was tightened; status and bound are for the tightened problem.
    executor : concurrent.futures.Executor, optional
        Runs the starts of a multistart, and resamples.
    progress : callable, optional
        Called with a `Progress` as value and bound improve.
    clock : Deadline, optional
        That of a larger task, whose deadline and Ctrl-C this solve shares.
    """

    def solver(task: Problem, share: float, deadline: Deadline | None) -> Solution:
        return solving.solve(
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

    problem = with_memory_rules(problem, memory, max_memory)
    budget, confidence = problem.budget_in_force(budget), confidence_for(problem, confidence)
    if confidence is None:
        return solver(problem, budget, clock)
    from toc_opt.learning.margin_search import MarginSearch

    search = MarginSearch(problem, confidence, int(checked_number("seed", seed, 0)), executor)
    seconds = solving.seconds_for(problem, time_limit, backend, formulation)
    deadline = (clock or Deadline()).part(1.0, seconds)
    with deadline.catching_interrupt():
        return search.solution(budget, solver, deadline)


def solve_with_confidence(
    problem: Problem, confidence: float, budget: float | None = None, **arguments: Any
) -> Solution:
    """Return ``solve(problem, budget, confidence=confidence, **arguments)``."""
    return solve(problem, budget, confidence=confidence, **arguments)
