"""The ranges that a program's rows imply for its variables, and big-M coefficients cut to them.

Both are from Savelsbergh, "Preprocessing and probing techniques for mixed integer programming
problems" (1994). Each sum is widened by its rounding, so no feasible point is lost.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from toc_opt.models.blocks import Ranges, spans
from toc_opt.models.program import SUM_ROUNDING, Program
from toc_opt.support.arrays import FloatArray, Sparse, entry_rows
from toc_opt.support.overtime import checkpoint

_ROUNDS = 6
"""Each round carries a range through one more row. Few definitions are nested deeper than this."""

_ROUNDING = 100 * SUM_ROUNDING
"""Allowed for in a row's sum, relative to the sizes of its terms, of which there can be many."""

_WORTH_CUTTING = 2
"""A coefficient within this factor of enough stays as it is, which is often a whole number."""


def implied_ranges(program: Program, floor: float = -np.inf) -> Ranges:
    """Return ranges that hold at every feasible point whose objective is at least `floor`.

    A row ``a'x <= b`` leaves each of its terms at most b less the least of the others.
    """
    matrix, limit = _inequalities(program, floor)
    least = program.ranges.least.copy()
    most = program.ranges.most.copy()
    for _ in range(_ROUNDS):
        checkpoint()
        before = np.concatenate([least, most])
        narrow_by_rows(matrix, limit, least, most)
        _narrow_by_cones(program, least, most)
        if (least > most).any():  # there is no such point, and any ranges hold
            return Ranges(*np.split(before, 2))
        if np.array_equal(before, np.concatenate([least, most])):
            break
    return Ranges(least, most)


def narrow_by_rows(matrix: Sparse, limit: FloatArray, least: FloatArray, most: FloatArray) -> None:
    """Narrow ranges in place, by one pass over ``matrix @ x <= limit``, which stores no zeros."""
    row = entry_rows(matrix)
    column = matrix.indices
    rising = matrix.data > 0
    terms = matrix.data * np.where(rising, least[column], most[column])
    endless = np.isinf(terms)
    terms[endless] = 0
    sums = np.bincount(row, terms, minlength=len(limit))
    sizes = np.bincount(row, np.abs(terms), minlength=len(limit)) + np.abs(limit)
    room = (limit - sums + _ROUNDING * sizes)[row] + terms
    others_endless = np.bincount(row, endless, minlength=len(limit))[row] > endless
    room[others_endless] = np.inf
    np.minimum.at(most, column[rising], (room / matrix.data)[rising])
    np.maximum.at(least, column[~rising], (room / matrix.data)[~rising])


def _inequalities(program: Program, floor: float) -> tuple[Sparse, FloatArray]:
    """Return the linear rows as ``A x <= b``, with the floor on the objective as one more."""
    linear = np.diff(program.first_product) == 0
    equations = linear & program.equal
    matrices = [program.matrix[linear], -program.matrix[equations]]
    limits = [program.limit[linear], -program.limit[equations]]
    if floor > -np.inf:
        matrices.append(sparse.csr_array(-program.objective[None, :]))
        limits.append(np.array([-floor]))
    return sparse.csr_array(sparse.vstack(matrices, format="csr")), np.concatenate(limits)


def _narrow_by_cones(program: Program, least: FloatArray, most: FloatArray) -> None:
    """Narrow the ranges in place, by what each kind of cone implies."""
    for batch in program.vector_cones:
        columns = batch.columns
        if batch.kind == "second-order":  # |u| <= t
            inner = columns[:, 1:]
            size = most[columns[:, :1]]
        elif batch.kind == "power":  # |z| <= max(x, y)
            inner = columns[:, 2]
            size = most[columns[:, :2]].max(axis=1)
        else:  # x <= z
            most[columns[:, 0]] = np.minimum(most[columns[:, 0]], most[columns[:, 2]])
            continue
        most[inner] = np.minimum(most[inner], size)
        least[inner] = np.maximum(least[inner], -size)


def with_least_big_m(program: Program) -> Program:
    """Return the program with the same feasible points, and no needlessly large coefficient.

    Let an inequality's left side exceed its limit by at most d. If a whole variable has a larger
    coefficient than that, one step from its worst end meets the row. A coefficient of d does too.
    """
    least, most = implied_ranges(program)
    least = np.where(program.integer, np.ceil(least), least)
    most = np.where(program.integer, np.floor(most), most)
    # The new rows may no longer imply the whole variables' ranges, so those become their bounds.
    lower = np.where(program.integer, least, program.lower)
    upper = np.where(program.integer, most, program.upper)
    if (lower > upper).any():  # the solver is left to find that there is no point
        return program
    columns = [
        replace(block, lower=lower[span], upper=upper[span])
        for block, span in spans(program.columns)
    ]
    rows = []
    for block, span in spans(program.rows):
        if block.equal or block.products:
            rows.append(block)
            continue
        matrix = program.matrix[span].copy()
        limit = program.limit[span]
        row = entry_rows(matrix)
        worst = np.where(matrix.data > 0, most[matrix.indices], least[matrix.indices])
        terms = matrix.data * worst
        sizes = np.bincount(row, np.abs(terms), minlength=len(limit)) + np.abs(limit)
        excess = np.bincount(row, terms, minlength=len(limit)) - limit + _ROUNDING * sizes
        smallest = np.full(len(limit), np.inf)
        np.minimum.at(smallest, row, np.abs(matrix.data))
        enough = np.maximum(excess, smallest)[row]  # a tiny coefficient is as bad as a huge one
        cut = program.integer[matrix.indices] & (np.abs(matrix.data) > _WORTH_CUTTING * enough)
        smaller = np.copysign(enough[cut], matrix.data[cut])
        removed = np.bincount(row[cut], terms[cut], minlength=len(limit))
        added = np.bincount(row[cut], smaller * worst[cut], minlength=len(limit))
        matrix.data[cut] = smaller
        rows.append(replace(block, matrix=matrix, limit=limit - removed + added))
    return replace(program, columns=columns, rows=rows)
