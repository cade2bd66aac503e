"""Restating a user's rows and objective in numbers that a solver's tolerances do not swamp.

A row over the reward has the problem's rewards as its coefficients. Those may all lie far from
zero, or hold a few huge penalties.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from toc_opt.core.streams import Stream
from toc_opt.models.extension import Extension, UserRows
from toc_opt.solvers.extended.interface import ExtendedTask
from toc_opt.support.arrays import BoolArray, FloatArray

_FAR_FROM_ZERO = 10.0
"""Amounts that are this many times their own range lose a digit, and so are centred."""

_SAME_AMOUNT = 1e-13
"""Amounts within this share of each other differ only by rounding."""

_PENALTY_RATIO = 1e4
"""A loss of this many times a row's usual coefficient is a penalty, which few optima incur."""


def centred(task: ExtendedTask) -> ExtendedTask:
    """Return the same task, with any large amount that every step shares moved into a constant.

    Where all policies take the same steps, ``total(a) = total(a - c) + c * steps``. So a row's
    tolerance, and the gap, are measured against what a policy can change.
    """
    core = task.formulation.core
    steps = core.criterion.steps
    if steps is None:
        return task
    own_steps = task.formulation.occupation.total(Stream(by_action=np.ones((1, 1))))
    each_step = np.append(own_steps, np.zeros(len(task.lower)))
    in_use = np.flatnonzero((own_steps > 0) & (task.formulation.program.upper > 0))

    def shared(coefficients: FloatArray) -> float:
        return _shared_amount(coefficients[in_use] / each_step[in_use])

    def centred_block(block: UserRows) -> UserRows:
        amounts = np.zeros(len(block.names))
        for at in np.flatnonzero(np.diff(block.matrix.indptr) >= len(in_use)).tolist():
            amounts[at] = shared(block.matrix[[at]].toarray().ravel())
        if not amounts.any():
            return block
        taken = sparse.csr_array(amounts[:, None]) @ sparse.csr_array(each_step[None, :])
        low = block.low - amounts * steps
        high = block.high - amounts * steps
        return replace(block, matrix=sparse.csr_array(block.matrix - taken), low=low, high=high)

    extension = task.extension
    objective = extension.objective
    if objective is not None and (amount := shared(objective.slopes)):
        slopes = objective.slopes - amount * each_step
        objective = replace(objective, slopes=slopes, constant=objective.constant + amount * steps)
    rows = tuple(map(centred_block, extension.rows))
    return replace(task, extension=replace(extension, rows=rows, objective=objective))


def _shared_amount(amounts: FloatArray) -> float:
    """Return what to take from amounts that are far from zero. It leaves none of them tiny."""
    spread = float(np.ptp(amounts))
    nearest = float(amounts[np.abs(amounts).argmin()])
    if not _SAME_AMOUNT * abs(nearest) < spread < abs(nearest) / _FAR_FROM_ZERO:
        return 0.0
    return nearest - float(np.sign(nearest)) * spread


def with_capped_penalties(task: ExtendedTask) -> tuple[Extension, BoolArray]:
    """Return a relaxation in which no penalty is huge, and the variables whose penalties it cut.

    The formulation's variables are never negative, so a smaller loss on one only widens a row.
    """
    penalised = np.zeros(task.width, dtype=bool)

    def capped(gains: FloatArray, columns: np.ndarray) -> FloatArray:
        on_own = (columns < task.width) & (gains != 0)
        if not on_own.any():
            return gains
        least = -_PENALTY_RATIO * np.median(np.abs(gains[on_own]))
        is_penalty = on_own & (gains < least)
        penalised[columns[is_penalty]] = True
        return np.where(is_penalty, least, gains)

    def capped_block(block: UserRows) -> UserRows:
        matrix = block.matrix.copy()
        sides = np.isinf(block.high).astype(float) - np.isinf(block.low)
        for at in np.flatnonzero(sides).tolist():
            entries = slice(matrix.indptr[at], matrix.indptr[at + 1])
            gains = sides[at] * matrix.data[entries]
            matrix.data[entries] = sides[at] * capped(gains, matrix.indices[entries])
        return replace(block, matrix=matrix)

    extension = task.extension
    objective = extension.objective
    if objective is not None:
        gains = capped(objective.sign * objective.slopes, np.arange(len(objective.slopes)))
        objective = replace(objective, slopes=objective.sign * gains)
    rows = tuple(map(capped_block, extension.rows))
    return replace(extension, rows=rows, objective=objective), penalised
