"""The report's curve, with its points placed where it bends."""

import math
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from toc_opt.answers.curve import Frontier
from toc_opt.answers.curve_margins import frontier
from toc_opt.answers.margins import margin_of
from toc_opt.answers.solution import Solution
from toc_opt.answers.tracing import has_corners
from toc_opt.deadline import Deadline

_MOST_STATES_FOR_CORNERS = 300
_ROUNDS = 4
_POINTS_A_ROUND = 4
_VISIBLE = 0.003
"""The share of the curve's height by which a chord can be seen to miss it."""


def _unsure(points: list[Solution]) -> list[float]:
    """Return budgets within the chords that the curve may leave the most."""
    known = [point for point in points if point.value is not None]
    budget, value = np.array([(p.budget, p.value) for p in known]).reshape(-1, 2).T
    wanted = []
    if known and (lower := [p.budget for p in points if p.budget < budget[0]]):
        wanted += [(lower[-1] + budget[0]) / 2]  # where the rules can first be met
    if known and budget[-1] == 1:
        wanted += [known[-1].ask_share or 0.0]  # where the budget stops binding
    if len(known) > 1:
        slopes = np.abs(np.diff(value)) / np.diff(budget)
        bends = np.abs(np.diff(slopes, prepend=math.inf, append=0.0))
        heights = np.diff(budget) * np.minimum(bends[:-1], bends[1:]) / 2
        chords = np.argsort(-heights)[: np.count_nonzero(heights > _VISIBLE * np.ptp(value))]
        wanted += ((budget[chords] + budget[chords + 1]) / 2).tolist()
    new = [round(x, 4) for x in wanted if all(abs(x - p.budget) > 1e-3 for p in points)]
    return new[:_POINTS_A_ROUND]


def fine_curve(solution: Solution, deadline: Deadline, executor: Executor | None) -> Frontier:
    """Return the frontier through a solution: its corners if they are few, or else refined."""
    problem, margin, core = solution.problem, margin_of(solution), solution.problem.reduced.core
    own = [] if solution.rules else [solution]
    curve, points = Frontier(problem, (solution,)), own
    cornered = has_corners(core) and margin is None
    if cornered and len(core.states) <= _MOST_STATES_FOR_CORNERS and not deadline.passed:
        return frontier(problem, clock=deadline)
    budgets = sorted({0.0, 0.15, 0.3, 0.6, 1.0} - {point.budget for point in own})
    for left in range(_ROUNDS // 2 if margin else _ROUNDS, -1, -1):
        if deadline.passed or not budgets:
            break
        curve = frontier(
            problem,
            budgets,
            confidence=margin.confidence if margin else None,
            executor=executor,
            clock=deadline.part(0.9 / (1 + left / 2)),
        )
        points = sorted([*points, *curve.points], key=lambda point: point.budget)
        budgets = _unsure(points)
    if not points:
        return curve
    return replace(curve, points=tuple(points)).including((own or points)[0], deadline)
