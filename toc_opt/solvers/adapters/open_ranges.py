"""Care for a user's variables, which may come in any unit and have no finite range."""

import math
from dataclasses import replace

import numpy as np
from scipy import sparse

from toc_opt.models.blocks import Columns, Ranges, Rows, numbered, spans
from toc_opt.models.program import SUM_ROUNDING, Program
from toc_opt.models.ranges import implied_ranges
from toc_opt.solvers.adapters.interface import Result
from toc_opt.support.arrays import BoolArray, FloatArray, Sparse, entry_rows

_WIDE = 1e3
"""A variable with a vast range is searched out to this many times the largest value in sight."""

_MOST_BOX_COST = 1e-3
"""A bound from such a box counts only within this share of the solver's value.

Further off, the residuals are no rounding, and the objective may go on rising outside the box.
"""

_LEAST_BOX_GAIN = 1e-6
"""A bound without the box is preferred unless it is looser by this share, far below a usual gap."""

BOX_CAVEAT = f", among points within {_WIDE:,.0f} times the largest value seen"

_LEAST_RESCALING = 64
"""A variable keeps its unit unless another differs by this factor. Solvers cope with less."""

_RAY_TOLERANCE = 1e-9
"""A ray's sums count as zero within this share of the sizes of their terms."""


def bound_in_ranges(program: Program, result: Result) -> tuple[float, str]:
    """Return the bound that multipliers prove within implied ranges, and any caveat.

    Points below a floor do not matter to a bound above it, so the floor narrows the ranges too.
    """
    assert result.duals is not None
    if result.point is None:
        return math.inf, ""
    value = float(program.objective @ result.point)
    slope_sizes = np.abs(program.objective) * program.varies  # a constant sets no scale
    floor = value - float(slope_sizes @ np.abs(result.point) + slope_sizes.max())
    ranges = implied_ranges(program, floor)
    bound = program.dual_bound(result.duals, result.cone_duals, within=ranges)
    box = boxed(ranges, np.abs(result.point).max())
    in_box = program.dual_bound(result.duals, result.cone_duals, within=box)
    scale = value - floor
    if in_box - value <= _MOST_BOX_COST * scale and bound - in_box > _LEAST_BOX_GAIN * scale:
        return max(in_box, floor), BOX_CAVEAT
    return max(bound, floor), ""


def refutes_in_ranges(program: Program, result: Result) -> tuple[bool, str]:
    """Return whether a certificate proves infeasibility within implied ranges, and any caveat."""
    assert result.duals is not None
    zero = np.zeros(len(program.objective))
    ranges = implied_ranges(program)
    ends = np.abs(np.concatenate([*program.ranges, program.limit]))
    box = boxed(ranges, ends[np.isfinite(ends)].max())
    for within, caveat in ((ranges, ""), (box, BOX_CAVEAT)):
        if program.dual_bound(result.duals, result.cone_duals, zero, within=within) < 0:
            return True, caveat
    return False, ""


def boxed(ranges: Ranges, largest_value: float) -> Ranges:
    """Return the ranges with each infinite end far beyond the largest value seen."""
    radius = _WIDE * max(largest_value, 1.0)
    least = np.maximum(ranges.least, np.minimum(ranges.most, 0) - radius)
    most = np.minimum(ranges.most, np.maximum(ranges.least, 0) + radius)
    return Ranges(least, most)


def _in_curved_rows(program: Program) -> BoolArray:
    """Return which variables lie in a product or a cone."""
    curved = np.zeros(len(program.objective), dtype=bool)
    curved[program.products.left] = True
    curved[program.products.right] = True
    for batch in program.vector_cones:
        curved[batch.columns] = True
    for cone in program.cones:
        curved[cone.indices] = True
    return curved


def variable_units(program: Program) -> FloatArray:
    """Return a unit for each variable, in which a user's weighs in its rows as ours do.

    Ours include those in cones. Each unit is a power of two, so that changing to it rounds nothing.
    """
    matrix = program.matrix
    row = entry_rows(matrix)
    sizes = np.abs(matrix.data)
    settled = np.isfinite(program.each) | _in_curved_rows(program)
    ours = settled[matrix.indices]
    largest_of_ours = np.zeros(len(program.limit))
    np.maximum.at(largest_of_ours, row[ours], sizes[ours])

    can_change = ~settled & ~program.integer
    telling = can_change[matrix.indices] & (largest_of_ours[row] > 0)
    column = matrix.indices[telling]
    logarithms = np.log2(largest_of_ours[row[telling]] / sizes[telling])
    width = len(program.objective)
    counts = np.maximum(np.bincount(column, minlength=width), 1)
    exponents = np.round(np.bincount(column, logarithms, minlength=width) / counts)
    return np.where(np.abs(exponents) >= math.log2(_LEAST_RESCALING), 2.0**exponents, 1.0)


def in_units(program: Program, units: FloatArray) -> Program:
    """Return the program over ``x / units``. Its rows keep their multipliers."""
    if (units == 1).all():
        return program
    columns = [
        replace(block, lower=block.lower / units[span], upper=block.upper / units[span])
        for block, span in spans(program.columns)
    ]
    scaling = sparse.diags_array(units)
    rows = [replace(block, matrix=block.matrix @ scaling) for block in program.rows]
    return replace(program, objective=program.objective * units, columns=columns, rows=rows)


def ray_program(program: Program) -> Program | None:
    """Return the LP of directions in which a point can move for ever, unless none could gain.

    Variables in products and cones stay where they are, and the others move by at most one.
    """
    least, most = implied_ranges(program)
    straight = ~_in_curved_rows(program)
    lower = np.where(straight & np.isinf(least), -1.0, 0.0)
    upper = np.where(straight & np.isinf(most), 1.0, 0.0)
    if not (np.maximum(program.objective * lower, program.objective * upper) > 0).any():
        return None
    moving = np.flatnonzero(lower < upper)
    directions = Columns("ray", numbered(len(moving)), lower=lower[moving], upper=upper[moving])
    matrix = _without_remainders(program)[:, moving]
    rows = [
        Rows(block.name, block.index, matrix[span], equal=block.equal)
        for block, span in spans(program.rows)
    ]
    return Program(program.objective[moving], [directions], rows, extended=True)


def _without_remainders(program: Program) -> Sparse:
    """Return the matrix without what rounding leaves of ``1 - sum(chances)`` in its equations.

    That is the coefficient of a step that surely stays put, and it would hide the ray of its loop.
    """
    matrix = program.matrix.copy()
    row = entry_rows(matrix)
    largest = abs(matrix).max(axis=1).toarray().ravel()
    is_remainder = np.abs(matrix.data) <= SUM_ROUNDING * np.minimum(largest, 1)[row]
    matrix.data[is_remainder & program.equal[row]] = 0
    matrix.eliminate_zeros()
    return matrix


def gains_for_ever(rays: Program, direction: FloatArray | None) -> bool:
    """Return whether a solver's direction meets the rows of a `ray_program`, and gains."""
    if direction is None:
        return False
    change = rays.matrix @ direction
    excess = np.where(rays.equal, np.abs(change), change)
    holds = excess <= _RAY_TOLERANCE * (abs(rays.matrix) @ np.abs(direction))
    least_gain = _RAY_TOLERANCE * (np.abs(rays.objective) @ np.abs(direction))
    return bool(holds.all() and rays.objective @ direction > least_gain)
