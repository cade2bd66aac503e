"""Holding a point to the user's rows, and fitting the user's variables to a policy."""

import numpy as np
from scipy import sparse

from toc_opt.solvers.extended.interface import ExtendedTask
from toc_opt.support.arrays import BoolArray, FloatArray, entry_rows, ratio

ROW_TOLERANCE = 1e-6
"""How far a user's row may be broken, as a share of the size of its terms: a solver's usual."""

ROW_AIM = 1e-9
"""A row that is broken by more than this share is mended, where that can be done."""

_LEAST_SHARE_OF_STEPS = 1e-4
"""A row whose side is zero has no size of its own, so its terms count as at least this share of the
steps. With `ROW_TOLERANCE`, that forgives the 1e-10 of them by which linear solves can differ."""

_LEAST_FITTING_SECONDS = 0.3
"""Fitting makes a policy usable after its search ran out of time, so it has this long even then."""


def row_excess(task: ExtendedTask, point: FloatArray, steps: float) -> FloatArray:
    """Return how far each of the user's linear rows is broken, as a share of its terms.

    It is negative where there is room to spare.
    """
    activity = task.matrix @ point
    under = task.low - activity
    over = activity - task.high
    excess = np.maximum(under, over)
    side = np.where(over > under, task.high, task.low)
    least_size = _LEAST_SHARE_OF_STEPS * steps * task.finest_coefficients
    size = task.sizes @ np.abs(point) + np.where(side == 0, least_size, np.abs(side))
    return ratio(excess, size)


def convex_excess(task: ExtendedTask, point: FloatArray) -> dict[str, float]:
    """Return the same for the convex rows, by name. Outside a row's domain it is infinite."""
    convex = task.extension.convex
    shares = {} if convex is None else convex.excess_at(point)
    return {name: np.inf if np.isnan(share) else share for name, share in shares.items()}


def broken_rows(task: ExtendedTask, point: FloatArray, steps: float) -> list[str]:
    """Return the names of the user's rows that a point breaks."""
    linear = np.flatnonzero(row_excess(task, point, steps) > ROW_TOLERANCE)
    convex = [name for name, share in convex_excess(task, point).items() if share > ROW_TOLERANCE]
    return [*(task.row_names[at] for at in linear), *convex]


def settled(task: ExtendedTask, values: FloatArray) -> FloatArray:
    """Return values of the user's variables within their bounds, and whole where they must be."""
    within = np.clip(values, task.lower, task.upper)
    return np.asarray(np.where(task.integer, np.round(within), within) + 0.0)


def barred_variables(task: ExtendedTask, values: FloatArray) -> BoolArray:
    """Return the formulation's variables that the rows hold at zero, given the user's values.

    Those variables are never negative. So they are zero where a sum of them has no room left.
    """
    on_x = sparse.csr_array(task.matrix[:, : task.width])
    taken = task.matrix[:, task.width :] @ values
    row = entry_rows(on_x)
    rises = np.bincount(row, on_x.data > 0, len(taken)) > 0
    falls = np.bincount(row, on_x.data < 0, len(taken)) > 0
    no_room = (~falls & (taken >= task.high)) | (~rises & (taken <= task.low))
    barred = np.zeros(task.width, dtype=bool)
    barred[on_x.indices[no_room[row] & (on_x.data != 0)]] = True
    return barred


def nearest_values(task: ExtendedTask, point: FloatArray) -> FloatArray | None:
    """Return the user's values after the least change of the continuous ones that keeps their rows.

    The LP is in the rise and the fall of each, in units of the worst breach. A breach is often
    far below a solver's tolerances.
    """
    from scipy.optimize import Bounds, LinearConstraint, milp

    values = point[task.width :]
    free = np.flatnonzero(~task.integer & (task.lower < task.upper))
    on_free = sparse.csr_array(task.matrix[:, task.width + free])
    rows = np.diff(on_free.indptr) > 0
    activity = (task.matrix @ point)[rows]
    low = task.low[rows] - activity
    high = task.high[rows] - activity
    unit = np.maximum(low, -high).max(initial=0.0)
    if not unit:
        return None
    room = np.concatenate([(task.upper - values)[free], (values - task.lower)[free]])
    result = milp(
        np.ones(len(room)),
        constraints=LinearConstraint(
            sparse.hstack([on_free[rows], -on_free[rows]]), low / unit, high / unit
        ),
        bounds=Bounds(0, room / unit),
    )
    if result.x is None:
        return None
    rise, fall = np.split(unit * result.x, 2)
    moved = values.copy()
    moved[free] += rise - fall
    return settled(task, moved)


def best_values(task: ExtendedTask, own: FloatArray) -> FloatArray | None:
    """Return the user's values that suit the formulation's `own` best, by the linear parts."""
    from scipy.optimize import Bounds, LinearConstraint, milp

    if not len(task.lower):
        return np.zeros(0)
    on_values = sparse.csr_array(task.matrix[:, task.width :])
    rows = np.diff(on_values.indptr) > 0
    taken = task.matrix[:, : task.width] @ own
    objective = task.extension.objective
    costs = np.zeros(len(task.lower))
    if objective is not None:
        costs = -objective.sign * objective.slopes[task.width :]
    result = milp(
        costs,
        constraints=LinearConstraint(
            on_values[rows], (task.low - taken)[rows], (task.high - taken)[rows]
        ),
        bounds=Bounds(task.lower, task.upper),
        integrality=task.integer,
        options={"time_limit": max(task.settings.deadline.remaining, _LEAST_FITTING_SECONDS)},
    )
    return None if result.x is None else settled(task, result.x)
