"""The report's curve, with its points placed where it bends."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from toc_opt.answers.curve import Frontier, frontier
from toc_opt.answers.curve_points import unsolved_point
from toc_opt.answers.references import model_of
from toc_opt.answers.solution import Solution
from toc_opt.answers.tracing import has_corners
from toc_opt.core.gaps import DEFAULT_GAP
from toc_opt.deadline import Deadline
from toc_opt.problems.classes import outline

_MOST_STATES_FOR_CORNERS = 300
"""A larger problem has more corners than can be seen, and each takes a check."""

_FIRST_BUDGETS = (0.0, 0.15, 0.3, 0.6, 1.0)
"""They are closer at the low end, where most curves bend."""

_REFINEMENTS = 4
_REFINEMENTS_WITH_MARGINS = 2
_POINTS_A_ROUND = 4

_ROUNDS_SHARE = 0.9
"""Of the time, for solving. The rest is for the points to improve one another."""

_VISIBLE = 0.003
"""The share of the curve's height by which a chord can be seen to miss it."""

_NEAREST_BUDGETS = 1e-3
"""Points nearer than this would be drawn as one."""


def fine_curve(
    solution: Solution, deadline: Deadline, executor: Executor | None
) -> tuple[Frontier, bool]:
    """Return the frontier through a solution, and whether the deadline cut any of it short."""
    core = outline(solution.problem)
    few_corners = has_corners(core) and len(core.states) <= _MOST_STATES_FOR_CORNERS
    is_plain = solution.margin is None and solution.extension is None
    if few_corners and is_plain and not deadline.passed:
        curve = frontier(solution.problem, clock=deadline)
    else:
        curve = _refined_curve(solution, deadline, executor)
    return curve, deadline.passed or any(point.cut_short for point in curve.points)


def _refined_curve(solution: Solution, deadline: Deadline, executor: Executor | None) -> Frontier:
    """Solve at a few budgets, and then for some rounds wherever the curve is least sure."""
    own = [] if solution.rules else [solution]  # plain rules are not the best at their budget
    curve = Frontier(
        solution.problem, (), confidence=solution.confidence, extension=solution.extension
    )
    points = own
    budgets = sorted(set(_FIRST_BUDGETS) - {point.budget for point in own})
    refinements = _REFINEMENTS if solution.margin is None else _REFINEMENTS_WITH_MARGINS
    for rounds_after in range(refinements, -1, -1):
        if deadline.passed or not budgets:
            break
        # A later round may have few points or none, so each is reckoned at half of this one.
        share = _ROUNDS_SHARE / (1 + rounds_after / 2)
        curve = frontier(
            model_of(solution),
            budgets,
            confidence=solution.confidence,
            executor=executor,
            clock=deadline.part(share),
        )
        points = sorted([*points, *curve.points], key=lambda point: point.budget)
        budgets = _next_budgets(points)
    points = points or [solution]
    points = [*points, *_placeholders(solution, points, deadline)]
    return replace(curve, points=tuple(points)).including(points[0], deadline)


def _placeholders(
    solution: Solution, points: Sequence[Solution], deadline: Deadline
) -> list[Solution]:
    """Return empty points at the ends, and at the solution's share, where there was no time.

    They can still get the policy of another point, or of a baseline.
    """
    missing = {0.0, 1.0} - {point.budget for point in points}
    share = solution.ask_share
    if share is not None and solution.margin is None and _is_new(share, points):
        missing.add(share)
    return [unsolved_point(model_of(solution), budget, deadline) for budget in missing]


def _is_new(budget: float, points: Sequence[Solution]) -> bool:
    return all(abs(budget - point.budget) > _NEAREST_BUDGETS for point in points)


def _next_budgets(points: Sequence[Solution]) -> list[float]:
    """Return the new budgets at which a point would tell most, the best first."""
    solved = [point for point in points if point.policy is not None]
    if not solved:
        return []
    wanted = []
    without_policy = [point.budget for point in points if point.budget < solved[0].budget]
    if without_policy:  # where the rules can first be met
        wanted.append((without_policy[-1] + solved[0].budget) / 2)
    if solved[-1].budget == 1:  # where the budget stops binding
        wanted.append(solved[-1].ask_share or 0.0)
    if len(solved) > 1:
        wanted += _middles_of_unsure_chords(solved)
    new = [round(budget, 4) for budget in wanted if _is_new(budget, points)]
    return new[:_POINTS_A_ROUND]


def _middles_of_unsure_chords(points: Sequence[Solution]) -> list[float]:
    """Return the middle of each chord that the curve may visibly leave, the furthest first.

    A concave curve stays under the lines that extend a chord's neighbours. So at the middle it is
    above the chord by at most half the width, times the lesser change of slope at the two ends.
    """
    budget = np.array([point.budget for point in points])
    value = np.array([point.objective for point in points], dtype=float)
    widths = np.diff(budget)
    slopes = np.abs(np.diff(value)) / widths
    slope_changes = np.abs(np.diff(slopes, prepend=math.inf, append=0.0))
    heights = widths * np.minimum(slope_changes[:-1], slope_changes[1:]) / 2
    scale = points[0].gap_scale
    noise = 0.0 if scale is None else scale.allowance(DEFAULT_GAP)  # all that a flat curve has
    visible = np.count_nonzero(heights > max(_VISIBLE * np.ptp(value), noise))
    chords = np.argsort(-heights)[:visible]
    return [float(budget[chord] + budget[chord + 1]) / 2 for chord in chords]
