"""Moving a table that is just outside its constraints onto them, by Newton's method.

Each step is the least change in proportion to the probabilities that meets the linearised rows. So
a choice that is never made stays so, and a limit that must hold exactly is met to rounding.
"""

import numpy as np
from scipy.optimize import nnls

from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.gains import slopes
from toc_opt.core.streams import Stream
from toc_opt.core.tolerances import RESTORE_TOLERANCE
from toc_opt.support.arrays import FloatArray

_MOST_STEPS = 8


def _slope(evaluation: Evaluation, stream: Stream) -> FloatArray:
    """Return the gradient of a total in the asks and the actions, less its mean in each rule."""
    core, table = evaluation.core, evaluation.table
    by_query, by_cell = slopes(evaluation, stream, evaluation.visits)
    ask = by_query + (by_cell * table.act).sum(axis=2) @ core.queries.membership
    act = by_cell * table.ask[:, core.queries.of_signal, None]
    parts = ((ask, table.ask), (act, table.act))
    return np.concatenate([(x - (x * p).sum(axis=-1, keepdims=True)).ravel() for x, p in parts])


def restored(evaluation: Evaluation) -> Evaluation:
    """Return the evaluation of a table nearby, which keeps the constraints if one can."""
    core = evaluation.core
    for _ in range(_MOST_STEPS):
        if max(map(evaluation.excess, core.constraints)) <= RESTORE_TOLERANCE:
            break
        table = evaluation.table
        chances = np.append(table.ask, table.act)
        rows = np.array([_slope(evaluation, row.stream) for row in core.rows]) * np.sqrt(chances)
        excess = np.array([evaluation.total(row.stream) - row.limit for row in core.rows])
        sizes = np.linalg.norm(rows, axis=1)
        if not (movable := sizes > 0).any() or excess[movable].max() <= 0:
            break
        rows, excess = rows[movable] / sizes[movable, None], excess[movable] / sizes[movable]
        # The least distance to the rows, as non-negative least squares (Lawson and Hanson).
        system = np.vstack([-rows.T, excess / excess.max()])
        weights = nnls(system, np.eye(1, len(system), len(system) - 1)[0])[0]
        direction, reach = (system @ weights)[:-1], system[-1] @ weights
        if reach > 1 - 1e-9:
            break
        moved = chances + np.sqrt(chances) * direction * (excess.max() / (1 - reach))
        ask, act = np.split(moved, [table.ask.size])
        nearby = PolicyTable.of(core, ask.reshape(table.ask.shape), act.reshape(table.act.shape))
        evaluation = Evaluation(core, nearby, like=evaluation)
    return evaluation
