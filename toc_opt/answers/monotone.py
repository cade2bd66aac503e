"""What follows from the optimum never falling as the budget grows.

A policy keeps every budget that covers its share of asks, and a bound at one budget holds at every
smaller one. So the points of a frontier can improve one another, and the least budget that reaches
a value can be found by narrowing a bracket. Points compare by their `score`, which is the reward
unless the user's model has an objective of its own.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import TypeAlias

from toc_opt.answers.fallback import is_large, on_time
from toc_opt.answers.pipeline import repair_and_check
from toc_opt.answers.solution import Solution, remembers
from toc_opt.answers.tracing import late
from toc_opt.core.gaps import Verdict
from toc_opt.deadline import Deadline
from toc_opt.learning.unseen_advice import following_unseen_advice
from toc_opt.problems.classes import outline
from toc_opt.problems.problem import budgeted
from toc_opt.solvers.interface import Answer
from toc_opt.solvers.local.ascent import Ascent
from toc_opt.solvers.local.incumbent import Incumbent
from toc_opt.solvers.settings import Settings
from toc_opt.support.overtime import SEARCH_LATENESS, OverdueError

SolveAt: TypeAlias = Callable[[float, Deadline], Solution]
"""Solves one problem at a budget, by a deadline."""

_END_SHARE = 0.2
_TRIAL_SHARE = 0.1
"""Of the time that is left, for a solve at budget 0 or 1, and for one within the bracket."""

_MOST_TRIALS = 60
"""Every third trial bisects, so these narrow any bracket to a millionth or less."""

_LEAST_STEP = 1e-3
"""Of the bracket: how far a trial stays from either end, so that each one narrows it."""

_VALUE_ACCURACY = 1e-8
"""The relative surplus that counts as none. Solves are not much more accurate than this."""

_ROUNDING_SHARE = 0.1
"""Of the difference that rounding could explain: by so much a value may fall short and count."""


def assured(point: Solution) -> bool:
    """Return whether a point has a policy, with all the margin that it needs."""
    margin_failed = point.margin is not None and point.margin.failure is not None
    return point.policy is not None and not margin_failed


def never_falling(
    points: Sequence[Solution], gap: float, deadline: Deadline
) -> tuple[Solution, ...]:
    """Return the points, given in order of budget, with what their neighbours add to each."""
    points = _with_thrifty_policies(points, gap)
    rising: list[Solution] = []
    for at, point in enumerate(points):
        previous = rising[-1] if rising else point
        behind = _is_behind(point, previous)
        if point.status in ("optimal", "infeasible") and not behind:
            rising.append(point)
        elif restarted := _restarted_in_time(point, previous, points[at:], gap, deadline):
            rising.append(restarted)
        else:
            best = _with_policy_of(previous, point) if behind else point
            rising.append(_with_best_bound(best, points[at:], gap))
    return tuple(rising)


def _with_thrifty_policies(points: Sequence[Solution], gap: float) -> Sequence[Solution]:
    """Return the points, with each policy offered to the smaller budgets that it keeps too.

    One with a margin is not: its true share may be more than the fitted one.
    """
    for smaller, point in pairwise(tuple(points)):
        share = point.ask_share
        if point.margin is None and share is not None and share <= smaller.budget:
            points = no_worse_than(replace(point, budget=share), points, gap)
    return points


def no_worse_than(known: Solution, points: Sequence[Solution], gap: float) -> tuple[Solution, ...]:
    """Return the points, with a known policy at each that has the budget for it and is behind."""
    raised = list(points)
    for at, point in enumerate(points):
        if point.budget >= known.budget and _is_behind(point, known):
            raised[at] = _with_best_bound(_with_policy_of(known, point), points[at:], gap)
    return tuple(raised)


def _is_behind(point: Solution, previous: Solution) -> bool:
    """Return whether the policy of a smaller budget is better or safer than a point's own."""
    return assured(previous) and (not assured(point) or previous.score > point.score)


def _covers(wide: Solution, narrow: Solution) -> bool:
    """Return whether a point's limits, less its margin, allow all that a smaller budget's do."""
    if wide.margin is None:
        return True
    room = dict(narrow.margin.amounts) if narrow.margin else {}
    room["budget"] = room.get("budget", 0.0) + (wide.budget - narrow.budget)
    return all(amount <= room.get(name, 0.0) for name, amount in wide.margin.amounts.items())


def _tightest(point: Solution, onward: Sequence[Solution]) -> Solution | None:
    """Return the point with the least bound, of those whose bounds hold for this one."""
    bounded = [other for other in onward if other.bound is not None and _covers(other, point)]
    return min(bounded, key=lambda other: other.score_bound or 0.0, default=None)


def _with_policy_of(previous: Solution, point: Solution) -> Solution:
    """Return a point with the policy of a smaller budget, which needs no new check."""
    if not _covers(point, previous):
        margin = previous.margin
    elif point.margin is not None:
        margin = replace(point.margin, failure=None)
    else:
        margin = None
    return replace(
        point,
        policy=previous.policy,
        evaluation=previous.evaluation,
        table=previous.table,
        own_objective=previous.own_objective,
        own_gap_scale=previous.own_gap_scale,
        point=previous.point,
        row_usage=previous.row_usage,
        variables=previous.variables,
        margin=margin,
        duals=point.duals if point.status == "optimal" else {},
        prices=point.prices if point.status == "optimal" else {},
        multipliers=point.multipliers if point.status == "optimal" else {},
        message=previous.message,
    )


def _with_best_bound(point: Solution, onward: Sequence[Solution], gap: float) -> Solution:
    """Return a point with the least bound of its own and of larger budgets', and its status."""
    if point.gap_scale is None:
        return point
    tightest = _tightest(point, onward)
    bounds = [] if tightest is None else [tightest.score_bound]
    verdict = Verdict.of(point.score, bounds, point.gap_scale, gap)
    return replace(
        point,
        status=verdict.status,
        bound=None if verdict.bound is None else point.sign * verdict.bound + 0.0,
        bound_source=tightest.bound_source if tightest and verdict.bound is not None else None,
        gap=verdict.gap,
    )


def _can_restart(point: Solution) -> bool:
    """Return whether a new table would serve. It would lose any memory, and need a new margin."""
    if point.extension is not None:  # the ascent knows nothing of what the user added
        return False
    core = outline(point.problem)
    memory_helps = remembers(point.problem) and (core.deterministic or not core.fresh)
    policy_is_no_table = point.policy is not None and point.table is None
    return not (memory_helps or policy_is_no_table) and point.margin is None


def _restarted_in_time(
    point: Solution, previous: Solution, onward: Sequence[Solution], gap: float, deadline: Deadline
) -> Solution | None:
    """Return the point after a restart, if one would serve and there is time for it."""
    too_late = deadline.passed if is_large(point.problem) else late(deadline)
    if not too_late and not deadline.interrupted and _can_restart(point):
        with suppress(OverdueError), on_time(point.problem, deadline, SEARCH_LATENESS):
            return _restarted(point, previous, onward, gap, deadline)
    return None


def _restarted(
    point: Solution, previous: Solution, onward: Sequence[Solution], gap: float, deadline: Deadline
) -> Solution:
    """Return the best of a point's table, its neighbour's, and an ascent from its neighbour's."""
    problem = point.problem
    core = budgeted(problem.reduced.core, point.budget)
    stop = point.stop
    best = Incumbent(core)
    best.offer(point.table)
    best.offer(previous.table)
    if previous.table is not None and not core.fresh and not core.deterministic:
        best.offer(Ascent(core, deadline).climb(previous.table))
        stop = deadline.stop(stop)
    tightest = _tightest(point, onward) or point
    answer = Answer(
        stop=stop,
        formulation=point.formulation,
        table=best.table,
        bound=tightest.score_bound,
        bound_source=tightest.bound_source,
        tidy=True,
    )
    settings = Settings(Deadline(), gap)
    restarted = repair_and_check(problem, point.budget, point.backend, answer, settings)
    restarted = replace(restarted, prices=point.prices, multipliers=point.multipliers)
    return replace(with_unseen_advice(restarted), seconds=point.seconds)


def with_unseen_advice(point: Solution) -> Solution:
    """Return a solver's point, made to follow advice that its log never showed, if it has a log."""
    if point.problem.counts is None or point.policy is None:
        return point
    return replace(point, policy=following_unseen_advice(point.problem, point.policy))


def least_budget_for(
    score: float,
    points: Sequence[Solution],
    solve_at: SolveAt,
    resolution: float,
    deadline: Deadline,
) -> Solution | None:
    """Return the solution at the least budget found to reach a score, or None if none does.

    Parameters
    ----------
    points : sequence of Solution
        What is known already, in order of budget.
    resolution : float
        Budgets nearer than this are not told apart.
    """
    known = list(points)
    if all(_surplus(point, score) < 0 for point in known) and known[-1].budget < 1:
        known.append(solve_at(1.0, deadline.part(_END_SHARE)))
    if _surplus(known[0], score) >= 0 and known[0].budget > 0:
        known.insert(0, solve_at(0.0, deadline.part(_END_SHARE)))
    first = next((at for at, point in enumerate(known) if _surplus(point, score) >= 0), None)
    if first is None:
        return None
    if first == 0:
        return known[0]

    low = known[first - 1]
    high = known[first]
    for trial in range(_MOST_TRIALS):
        # Where an ask has a price the curve rises, so no smaller budget has the same value.
        just_reaches = _surplus(high, score) <= _VALUE_ACCURACY * abs(score) and high.price
        if just_reaches or high.budget - low.budget < resolution:
            break
        if deadline.passed:
            return replace(high, stop=deadline.stop("time_limit"))
        budget = _trial_budget(low, high, score, bisect=trial % 3 == 2)
        middle = solve_at(budget, deadline.part(_TRIAL_SHARE))
        if _surplus(middle, score) >= 0:
            high = middle
        else:
            low = middle
    return replace(high, stop=low.stop) if low.cut_short else high


def _surplus(point: Solution, score: float) -> float:
    """Return how much more than a score a point has, allowing for rounding."""
    if point.gap_scale is None or not assured(point):
        return -math.inf
    return point.score + _ROUNDING_SHARE * point.gap_scale.resolution - score


def _trial_budget(low: Solution, high: Solution, score: float, *, bisect: bool) -> float:
    """Return where the chord of a bracket reaches a score (regula falsi), or its middle."""
    step = 0.5
    if not bisect and assured(low):
        step = _surplus(high, score) / (_surplus(high, score) - _surplus(low, score))
        step = min(max(step, _LEAST_STEP), 1 - _LEAST_STEP)
    return high.budget - step * (high.budget - low.budget)
