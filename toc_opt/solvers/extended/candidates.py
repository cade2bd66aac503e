"""From a solver's point, or a table and values of the user's variables, to a checked candidate."""

import numpy as np

from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.gaps import GapScale
from toc_opt.core.tolerances import REPAIR_TOLERANCE
from toc_opt.errors import NoValueError
from toc_opt.models.step_costs import point_of
from toc_opt.solvers.extended.interface import ExtendedCandidate, ExtendedTask
from toc_opt.support.arrays import FloatArray

ROW_TOLERANCE = 1e-6
"""How far a user's row may be broken, as a share of the size of its terms."""


class Candidates:
    """Checks what a search comes across, and keeps the `best` that passes."""

    def __init__(self, task: ExtendedTask) -> None:
        self.task = task
        self.best: ExtendedCandidate | None = None

    def offer_point(self, point: FloatArray) -> ExtendedCandidate | None:
        """Return the candidate in a solver's point, whose auxiliary variables are ignored."""
        task = self.task
        table = task.formulation.table(point[: task.width])
        return self.offer_table(table, point[task.width : task.width + len(task.lower)])

    def offer_table(self, table: PolicyTable, values: FloatArray) -> ExtendedCandidate | None:
        """Return the candidate of a table on the formulation's core, with the user's variables."""
        task = self.task
        core = task.formulation.core
        try:
            evaluation = Evaluation(core, table)
        except NoValueError:
            return None
        values = np.where(task.integer, np.round(values), values)
        point = np.concatenate([point_of(task.formulation, evaluation), values])
        activity = task.matrix @ point
        excess = np.maximum(task.low - activity, activity - task.high)
        if (excess > ROW_TOLERANCE * (abs(task.matrix) @ np.abs(point))).any():
            return None
        if any(evaluation.excess(limit) > REPAIR_TOLERANCE for limit in core.constraints):
            return None
        objective = task.extension.objective
        found = ExtendedCandidate(evaluation, point, evaluation.reward, evaluation.gap_scale)
        if objective is not None:
            score = objective.sign * float(objective.slopes @ point + objective.constant)
            found = ExtendedCandidate(evaluation, point, score, GapScale(abs(score), 1e-9))
        if self.best is None or found.score > self.best.score:
            self.best = found
        return found
