"""Moving a table that is just outside its constraints onto them, by Newton's method.

With p the table's probabilities, G the gradients of the rows and e their excesses, a step d solves

    minimise sum(d**2 / p)  subject to  e + G d <= 0.

So a choice that is never made stays so, and a limit that must hold exactly is met to rounding.
"""

import numpy as np
from scipy.optimize import nnls

from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.gains import slopes
from toc_opt.core.streams import Stream
from toc_opt.core.tolerances import RESTORE_TOLERANCE
from toc_opt.support.arrays import FloatArray

_MOST_STEPS = 8
"""Each step about squares the excess, so a few reach rounding if any number does."""

_LEAST_RESIDUAL = 1e-9
"""Where the least squares below leave less than this, the rows contradict each other."""

_OUT_OF_REACH = 1e12
"""No step comes to a row that is so many times further off than the worst is broken. To hold such a
row nearer changes nothing, and keeps the ratio from overflowing where the excess is tiny."""


def restored(evaluation: Evaluation) -> Evaluation:
    """Return the evaluation of a table nearby, which keeps the constraints if one can."""
    core = evaluation.core
    for _ in range(_MOST_STEPS):
        if max(map(evaluation.excess, core.constraints)) <= RESTORE_TOLERANCE:
            break
        table = _after_newton_step(evaluation)
        if table is None:
            break
        evaluation = Evaluation(core, table, like=evaluation)
    return evaluation


def _after_newton_step(evaluation: Evaluation) -> PolicyTable | None:
    """Return the table after one step, or None if no step helps. It solves for ``d / sqrt(p)``."""
    core = evaluation.core
    table = evaluation.table
    chances = np.append(table.ask, table.act)
    rows = np.array([_gradient(evaluation, row.stream) for row in core.rows]) * np.sqrt(chances)
    excess = np.array([evaluation.total(row.stream) - row.limit for row in core.rows])
    step = _shortest_step(rows, excess)
    if step is None:
        return None
    ask, act = np.split(chances + np.sqrt(chances) * step, [table.ask.size])
    return PolicyTable.of(core, ask.reshape(table.ask.shape), act.reshape(table.act.shape))


def _shortest_step(rows: FloatArray, excess: FloatArray) -> FloatArray | None:
    """Return the shortest x with ``excess + rows @ x <= 0``, leaving out rows that are all zero.

    Lawson and Hanson reduce this to non-negative least squares. If r is the residual of the best
    ``[-rows.T; excess] @ u = (0, ..., 0, 1)`` with u >= 0, then ``x = -r[:-1] / r[-1]``.
    """
    lengths = np.linalg.norm(rows, axis=1)
    movable = lengths > 0
    rows = rows[movable] / lengths[movable, None]
    distances = excess[movable] / lengths[movable]
    farthest = distances.max(initial=0.0)
    if not farthest:
        return None

    distances = np.maximum(distances, -_OUT_OF_REACH * farthest)
    system = np.vstack([-rows.T, distances / farthest])
    target = np.zeros(len(system))
    target[-1] = 1.0
    weights, _ = nnls(system, target)
    residual = system @ weights - target
    if -residual[-1] < _LEAST_RESIDUAL:
        return None
    return np.asarray(residual[:-1] * (farthest / -residual[-1]))


def _gradient(evaluation: Evaluation, stream: Stream) -> FloatArray:
    """Return the gradient of a total in the asks and then the actions.

    It has mean zero under each distribution, so that a step in proportion leaves the sums at one.
    """
    queries = evaluation.core.queries
    table = evaluation.table
    by_query, by_cell = slopes(evaluation, stream, evaluation.visits)
    in_asks = by_query + (by_cell * table.act).sum(axis=2) @ queries.membership
    in_acts = by_cell * table.ask[:, queries.of_signal, None]
    return np.append(_less_mean(in_asks, table.ask), _less_mean(in_acts, table.act))


def _less_mean(amounts: FloatArray, chances: FloatArray) -> FloatArray:
    return np.asarray(amounts - (amounts * chances).sum(axis=-1, keepdims=True))
