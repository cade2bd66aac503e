"""From a solver's point, or a table and values of the user's variables, to a checked candidate.

The table is moved within the problem's own limits and evaluated exactly. That gives the
formulation's variables as the policy really has them, and the user's rows are held to those. Where
noise breaks a row, the user's continuous variables move first, and then the table.
"""

import math
from contextlib import suppress

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.policy import with_the_rest_alone
from toc_opt.core.tolerances import REPAIR_TOLERANCE
from toc_opt.errors import NoValueError, listing
from toc_opt.models.step_costs import NotOnStepsError, Row, point_of
from toc_opt.solvers.extended import rows
from toc_opt.solvers.extended.interface import ExtendedCandidate, ExtendedTask
from toc_opt.solvers.extended.scores import score_at, scored
from toc_opt.solvers.extended.tables import tables_at, with_sound_unused_choices
from toc_opt.solvers.local.repair import repaired, worst_excess
from toc_opt.support.arrays import FloatArray

_ATTAINED_GAP = 1e-7
"""A policy that is this near a point's score has that point, to a solver's tolerances."""

_NEWTON_REACH = 1e-2
"""A row that is broken by more than this share is broken by more than noise."""

_MOST_MENDINGS = 4
"""Mending some rows can break others, which are then held too, up to this many times."""

_FEW_ROWS = 30
"""Each row that is mended takes linear solves. Beyond this many, the tolerance is aim enough."""


class Candidates:
    """Checks what a search comes across, and keeps the `best` that passes.

    Attributes
    ----------
    fault : str
        Why the first table that did not pass was dropped.
    """

    def __init__(self, task: ExtendedTask) -> None:
        self.task = task
        self.best: ExtendedCandidate | None = None
        self.fault = ""

    def offer_point(self, point: FloatArray) -> ExtendedCandidate | None:
        """Return the candidate in a solver's point, whose auxiliary variables are ignored."""
        task = self.task
        own = point[: task.width]
        values = rows.settled(task, point[task.width : task.width + len(task.lower)])
        claimed = score_at(task, np.append(own, values))
        found = None
        for table in tables_at(task, own, rows.barred_variables(task, values)):
            other = self.offer_table(table, values)
            if other is not None and _is_better(other, found):
                found = other
            if found is not None and found.is_within(_ATTAINED_GAP, claimed):
                break
        return found

    def offer_table(
        self, table: PolicyTable, values: FloatArray | None = None
    ) -> ExtendedCandidate | None:
        """Return the candidate of a table on the formulation's core, if it passes.

        Without `values` for the user's variables, it takes those that suit the table best.
        """
        try:
            found = self._checked(table, values)
        except NoValueError as error:
            self._note(str(error))
            return None
        if found is not None and _is_better(found, self.best):
            self.best = found
        return found

    def _note(self, fault: str) -> None:
        self.fault = self.fault or fault

    def _checked(self, table: PolicyTable, values: FloatArray | None) -> ExtendedCandidate | None:
        task = self.task
        evaluation = _within_limits(task.formulation.core, table)
        if evaluation is None:
            self._note("it breaks the problem's own limits")
            return None
        own = point_of(task.formulation, evaluation)
        if values is None:
            values = rows.best_values(task, own)
        if values is None:
            self._note("no values of the added variables suit it")
            return None
        point = np.append(own, rows.settled(task, values))
        point = _with_fitted_values(task, point, evaluation.steps)
        with suppress(NoValueError, NotOnStepsError):
            evaluation, point = _mended(task, evaluation, point)
        if broken := rows.broken_rows(task, point, evaluation.steps):
            self._note(f"it breaks {listing(broken, most=3)}")
            return None
        return _candidate(task, evaluation, point)


def _within_limits(core: Core, table: PolicyTable) -> Evaluation | None:
    """Return the evaluation of a repaired table, unless it rests on what a policy cannot hold.

    A policy rounds away a trace of a chance of not asking, which may be the only way out of a loop.
    """
    evaluation = repaired(core, table)
    if evaluation is None:
        return None
    ask = with_the_rest_alone(evaluation.table.ask)
    if np.array_equal(ask > 0, evaluation.table.ask > 0):
        return evaluation
    evaluation = Evaluation(core, PolicyTable(ask, evaluation.table.act))
    return evaluation if worst_excess(evaluation) <= REPAIR_TOLERANCE else None


def _is_better(one: ExtendedCandidate, other: ExtendedCandidate | None) -> bool:
    return other is None or one.score > other.score


def _candidate(
    task: ExtendedTask, evaluation: Evaluation, point: FloatArray
) -> ExtendedCandidate | None:
    score, gap_scale = scored(task, evaluation, point)
    if not math.isfinite(score):  # as the logarithm of no asks is not
        return None
    return ExtendedCandidate(evaluation, point, score, gap_scale)


def _worst(task: ExtendedTask, point: FloatArray, steps: float) -> float:
    return float(rows.row_excess(task, point, steps).max(initial=0.0))


def _with_fitted_values(task: ExtendedTask, point: FloatArray, steps: float) -> FloatArray:
    """Return the point with the user's continuous variables moved to keep their rows, if needed."""
    if _worst(task, point, steps) <= rows.ROW_AIM or task.integer.all():
        return point
    values = rows.nearest_values(task, point)
    return point if values is None else np.append(point[: task.width], values)


def _mended(
    task: ExtendedTask, evaluation: Evaluation, point: FloatArray
) -> tuple[Evaluation, FloatArray]:
    """Return a table nearby that keeps the linear rows more nearly, with its point, if any does.

    With the user's variables fixed, each broken row is a limit on steps, which Newton's method can
    restore along with the problem's own.
    """
    from toc_opt.solvers.local.restoring import restored

    core = task.formulation.core
    values = point[task.width :]
    held = np.zeros(len(task.low), dtype=bool)
    excess = rows.row_excess(task, point, evaluation.steps)
    least = excess.max(initial=0.0)
    table = evaluation.table
    for _ in range(0 if core.deterministic else _MOST_MENDINGS):
        held |= excess > rows.ROW_AIM
        aim = rows.ROW_AIM if held.sum() <= _FEW_ROWS else rows.ROW_TOLERANCE
        if least <= aim or excess.max() > _NEWTON_REACH:
            break
        limits = [
            constraint
            for at in np.flatnonzero(held).tolist()
            for limit in task.step_costs.limits(_given_values(task, at, values))
            for constraint in limit.constraints()
        ]
        moved = restored(Evaluation(core.constrained([*core.constraints, *limits]), table))
        table = moved.table
        trial = Evaluation(core, table, moved.visits, like=moved)
        trial_point = np.append(point_of(task.formulation, trial), values)
        excess = rows.row_excess(task, trial_point, trial.steps)
        if excess.max() < least and worst_excess(trial) <= REPAIR_TOLERANCE:
            least = excess.max()
            evaluation = trial
            point = trial_point
    return evaluation, point


def _given_values(task: ExtendedTask, at: int, values: FloatArray) -> Row:
    """Return a row over the formulation's variables alone, with the user's at their values."""
    own, added = np.split(task.matrix[[at]].toarray().ravel(), [task.width])
    taken = float(added @ values)
    low = task.low[at] - taken if task.low[at] > -np.inf else None
    high = task.high[at] - taken if task.high[at] < np.inf else None
    columns = np.flatnonzero(own)
    return Row(task.row_names[at], columns, own[columns], low, high)


def finished(task: ExtendedTask, found: ExtendedCandidate) -> ExtendedCandidate:
    """Return a candidate with sound choices where its policy never goes, if no row objects."""
    values = found.point[task.width :]
    evaluation = found.evaluation
    with suppress(NoValueError):  # the slopes of the table may have no digits left
        table = with_sound_unused_choices(task, evaluation, rows.barred_variables(task, values))
        other = Candidates(task).offer_table(table, values)
        if other is not None and other.score >= found.score - found.gap_scale.resolution:
            return other
    return found
