"""The way from an estimated problem to a policy or a model, which is through `MarginSearch`.

Each function here passes a problem that was not estimated straight through, without the cost of
importing that search.
"""

from concurrent.futures import Executor
from typing import TYPE_CHECKING

from toc_opt.answers.solution import Solution
from toc_opt.answers.time_limits import seconds_for
from toc_opt.deadline import Deadline
from toc_opt.errors import InputError, UnsuitableError
from toc_opt.models.extension import Extension
from toc_opt.problems.margins import USUAL_CONFIDENCE, Margin, checked_confidence
from toc_opt.problems.problem import Problem

if TYPE_CHECKING:
    from toc_opt.answers.margin_search import MarginSearch, Solver


def confidence_for(problem: Problem, confidence: float | None) -> float | None:
    """Return the confidence in force, or None for a problem that was not estimated."""
    if confidence is None:
        return None if problem.counts is None else USUAL_CONFIDENCE
    confidence = checked_confidence(confidence)
    if problem.counts is None:
        raise InputError("confidence needs a problem from toc-opt estimate, which keeps its counts")
    return confidence


def solved_with_margin(
    solver: "Solver",
    problem: Problem,
    budget: float,
    confidence: float | None,
    deadline: Deadline,
    *,
    seed: int = 0,
    executor: Executor | None = None,
    extension: Extension | None = None,
) -> Solution:
    """Return a solver's solution, within the margin that its policy needs."""
    if confidence is None:
        return solver(problem, budget, deadline)
    return _search(problem, budget, confidence, seed, executor, extension).solution(
        solver, deadline
    )


def solved_from_margin(
    solver: "Solver",
    problem: Problem,
    budget: float,
    margin: Margin | None,
    deadline: Deadline,
    *,
    solve_share: float = 1.0,
    seed: int = 0,
    extension: Extension | None = None,
) -> Solution:
    """Return a solver's solution within another policy's margin, widened if its own needs more.

    Where there is a margin, each solve gets `solve_share` of the time that is left.
    """
    if margin is None:
        return solver(problem, budget, deadline)
    search = _search(problem, budget, margin.confidence, seed, extension=extension)
    return search.resumed(solver, solve_share, margin, deadline)


def margin_for_model(
    problem: Problem, budget: float, confidence: float | None, *, extension: Extension | None = None
) -> Margin | None:
    """Return the margin for a solver that is not ours: that of a quickly found policy."""
    if confidence is None:
        return None
    search = _search(problem, budget, confidence, extension=extension)
    margin = search.margin(Deadline(seconds_for(problem, None, extension=extension)))
    if search.no_room:
        raise UnsuitableError(search.no_room)
    return margin


def _search(
    problem: Problem,
    budget: float,
    confidence: float,
    seed: int = 0,
    executor: Executor | None = None,
    extension: Extension | None = None,
) -> "MarginSearch":
    from toc_opt.answers.margin_search import MarginSearch
    from toc_opt.answers.overuse import Bootstrap

    return MarginSearch(Bootstrap(problem, seed, executor, extension=extension), confidence, budget)
