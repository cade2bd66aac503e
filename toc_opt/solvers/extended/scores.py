"""The user's objective at a point, and what a gap in it is measured against."""

import math

import numpy as np

from toc_opt.core.evaluation import Evaluation
from toc_opt.core.gaps import FINEST_GAP, GapScale
from toc_opt.models.program import SUM_ROUNDING
from toc_opt.solvers.extended.interface import ExtendedTask
from toc_opt.support.arrays import FloatArray

_SOLVER_RESOLUTION = 1e-7
"""Of an objective's unit: what a solver can tell from zero, where the optimum is zero."""


def score_at(task: ExtendedTask, point: FloatArray) -> float:
    """Return the maximised objective at any point, whether or not a policy has it."""
    objective = task.extension.objective
    if objective is None:
        return float(task.formulation.program.objective @ point[: task.width])
    linear = float(objective.slopes @ point) + objective.constant
    return objective.sign * (linear + _curved(task, point))


def _curved(task: ExtendedTask, point: FloatArray) -> float:
    convex = task.extension.convex
    return 0.0 if convex is None else convex.objective_at(point)


def scored(task: ExtendedTask, evaluation: Evaluation, point: FloatArray) -> tuple[float, GapScale]:
    """Return the maximised objective, and its gap scale.

    The scale is the smaller of the objective and of the size of its terms, so that a constant
    cannot hide a gap.
    """
    objective = task.extension.objective
    if objective is None:
        return evaluation.reward, evaluation.gap_scale
    score = score_at(task, point)
    curved = _curved(task, point)
    varying = float(np.abs(objective.slopes) @ np.abs(point)) + abs(curved)
    unit = _unit(task, point, evaluation.steps, curved)
    resolution = FINEST_GAP * varying + _SOLVER_RESOLUTION * unit + SUM_ROUNDING * abs(score)
    return score, GapScale(min(abs(score), varying), resolution)


def _unit(task: ExtendedTask, point: FloatArray, steps: float, curved: float) -> float:
    """Return a small change in the objective: from one state's steps, or from one of a variable."""
    assert task.extension.objective is not None
    move = np.ones(len(point))
    move[: task.width] = steps / len(task.formulation.core.states)
    changes = np.abs(task.extension.objective.slopes * move)
    changes = np.append(changes, abs(_curved(task, point + move) - curved))
    changes = changes[np.isfinite(changes) & (changes > 0)]
    return float(changes.min()) if len(changes) else 1.0


def rounded_down(task: ExtendedTask, bound: float) -> float:
    """Return a bound on the score, less its fraction if the objective only counts whole things."""
    objective = task.extension.objective
    if objective is None or task.extension.convex is not None or not math.isfinite(bound):
        return bound
    is_whole = np.append(np.zeros(task.width, dtype=bool), task.integer)
    slopes = objective.slopes
    if slopes[~is_whole].any() or (slopes != np.round(slopes)).any():
        return bound
    constant = objective.sign * objective.constant
    whole = math.floor(bound - constant + FINEST_GAP * (1 + abs(bound)))
    return min(bound, whole + constant)
