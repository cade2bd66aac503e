"""Solving a problem or a model at the budgets of a frontier."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from toc_opt.answers.fallback import unsolved
from toc_opt.answers.loading import with_user_names
from toc_opt.answers.margin_search import MarginSearch
from toc_opt.answers.monotone import (
    SolveAt,
)
from toc_opt.answers.overuse import Bootstrap
from toc_opt.answers.pipeline import solve_within
from toc_opt.answers.solution import Solution
from toc_opt.answers.tracing import Tracer, late, traceable
from toc_opt.deadline import Deadline
from toc_opt.models.views.reading import Stated
from toc_opt.problems.margins import Margin
from toc_opt.problems.problem import Problem
from toc_opt.solvers.settings import Settings
from toc_opt.support.parallel import results_in_order

_POINTS_SHARE = 0.9
"""Of the time limit, for separate solves. The rest is for the points to improve one another."""


def is_plain(stated: Stated) -> bool:
    """Return whether a model says no more than its problem does."""
    return stated.extension is None and stated.formulation is None


def unsolved_point(stated: Stated, budget: float, deadline: Deadline) -> Solution:
    """Return a point that says only that time ran out."""
    return replace(unsolved(stated.problem, budget, "auto", deadline), extension=stated.extension)


def solve_point(stated: Stated, gap: float, budget: float, deadline: Deadline) -> Solution:
    settings = Settings(deadline, gap)
    solution = solve_within(
        stated.problem, budget, "auto", settings, stated.formulation, extension=stated.extension
    )
    return with_user_names(solution, stated)


def solve_with_margin(
    stated: Stated,
    bootstrap: Bootstrap,
    confidence: float,
    gap: float,
    budget: float,
    deadline: Deadline,
) -> Solution:
    """Return a point of an estimated problem, or one with no policy if the time is up."""
    if deadline.passed:
        empty = unsolved_point(stated, budget, deadline)
        return replace(empty, margin=Margin(confidence, cut_short=True))

    def solver(problem: Problem, budget: float, deadline: Deadline) -> Solution:
        return solve_point(stated._replace(problem=problem), gap, budget, deadline)

    return MarginSearch(bootstrap, confidence, budget).solution(solver, deadline)


def solved_in_turn(
    solve_at: SolveAt, budgets: Sequence[float], deadline: Deadline
) -> list[Solution]:
    """Solve at each budget here, with an even share of the time that is left."""
    return [
        solve_at(budget, deadline.part(1 / (len(budgets) - done)))
        for done, budget in enumerate(budgets)
    ]


def solved_as_stated(
    stated: Stated, budgets: Sequence[float], settings: Settings
) -> list[Solution]:
    """Solve at each budget: by one search of prices where that suits, and else separately."""
    if is_plain(stated) and traceable(stated.problem.reduced.core):
        return Tracer(stated.problem, settings).at_budgets(budgets)
    deadline = settings.deadline
    seconds_each = _POINTS_SHARE * deadline.remaining / len(budgets)
    work = partial(_solve_for_seconds, stated, settings.gap, seconds_each)
    points = list(results_in_order(work, budgets, deadline, settings.executor))
    for budget in budgets[len(points) :]:
        if late(deadline):
            points.append(unsolved_point(stated, budget, deadline))
        else:
            points.append(solve_point(stated, settings.gap, budget, deadline))
    return points


def _solve_for_seconds(
    stated: Stated, gap: float, seconds: float, budget: float, deadline: Deadline
) -> Solution:
    return solve_point(stated, gap, budget, deadline.part(1.0, seconds))
