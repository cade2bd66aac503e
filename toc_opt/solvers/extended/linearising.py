"""Local search on an extended program, by a sequence of convex programs in a trust region.

Each product ``p * v`` is replaced by its tangent at the policy in hand, and the added rows and
cones stay as they are. The next policy is read from the solution and evaluated exactly. Its error
in any row is of second order in the step, so the rows come to hold as the region shrinks.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import sparse

from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.errors import NoValueError
from toc_opt.models.blocks import Ranges, spans
from toc_opt.models.program import Program
from toc_opt.models.step_costs import point_of
from toc_opt.solvers.extended.candidates import Candidates
from toc_opt.solvers.extended.relaxation import solve_convex
from toc_opt.solvers.extended.space import SearchSpace
from toc_opt.support.arrays import FloatArray, csr
from toc_opt.support.work import CALL_WORK

_MOST_STEPS = 40

_FIRST_RADIUS = 0.5
"""How far a probability may move in the first step."""

_WIDENING = 1.5
"""Gentler than the halving on a turn, so that an oscillation dies out."""

_DECAY = 0.85
"""The widest radius shrinks by this at each step, so that the last errors are rounding."""

_SETTLED_SHARE = 0.02
"""The search ends once a step promises only this share of the gap."""

_CALLS_PER_SOLVE = 5000
_PASSES_PER_ROW = 3
"""A solver takes a few pivots for each row, and each touches about every entry."""


def convex_work(program: Program) -> float:
    """Return the typical work of solving a convex program once."""
    pivots = _PASSES_PER_ROW * len(program.limit)
    return float(_CALLS_PER_SOLVE * CALL_WORK + pivots * program.matrix.nnz)


def climb(space: SearchSpace, box: Ranges, start: PolicyTable, candidates: Candidates) -> float:
    """Offer the policies on the way from a table to a local optimum, and return the work done.

    The box must fix every integer.
    """
    formulation = space.task.formulation
    settings = space.task.settings
    program = space.within(box)
    here = np.zeros(len(program.objective))
    last_change = np.zeros(space.width)
    radius = np.full(space.width, _FIRST_RADIUS)
    table = start
    work = 0.0
    with suppress(NoValueError):  # a step led to a policy with no value
        here[: space.width] = point_of(formulation, Evaluation(formulation.core, table))
        for step in range(_MOST_STEPS):
            tangent = _linearised(program, here)
            there = solve_convex(_near(tangent, here, radius), settings)
            if there.stop == "infeasible":  # the rows are further off than the region reaches
                there = solve_convex(tangent, settings)
            work += convex_work(tangent)
            if there.point is None or there.stop != "converged":
                break

            table = formulation.table(there.point[: space.width])
            found = candidates.offer_table(table, space.users(there.point))
            point = point_of(formulation, Evaluation(formulation.core, table))
            if found is not None:
                promised = program.objective @ there.point
                before = program.objective @ here
                enough = found.gap_scale.allowance(_SETTLED_SHARE * settings.gap)
                if max(abs(promised - before), abs(promised - found.score)) <= enough:
                    break

            change = point - here[: space.width]
            radius = np.where(change * last_change < 0, radius / 2, radius * _WIDENING)
            radius = np.minimum(radius, _DECAY**step)
            last_change = change
            here = np.append(point, there.point[space.width :])
    return work


def _linearised(program: Program, point: FloatArray) -> Program:
    """Return the program with ``u * v`` as ``u0 * v + v0 * u - u0 * v0``, about a point."""
    terms = program.products
    shape = program.matrix.shape
    on_left = csr(terms.coefficient * point[terms.right], terms.row, terms.left, shape)
    on_right = csr(terms.coefficient * point[terms.left], terms.row, terms.right, shape)
    matrix = sparse.csr_array(program.matrix + on_left + on_right)
    limit = program.limit + on_left @ point
    rows = [
        replace(block, matrix=matrix[span], limit=limit[span], products=())
        for block, span in spans(program.rows)
    ]
    return replace(program, rows=rows)


def _near(program: Program, point: FloatArray, radius: FloatArray) -> Program:
    """Return the program with each probability held near its value at a point.

    The printed form has none, and there each occupation is held within a share of the largest.
    """
    has_probabilities = any(block.name.startswith("p_") for block in program.columns)
    scale = 1.0 if has_probabilities else point[: len(radius)].max()
    columns = []
    for block, span in spans(program.columns):
        is_held = block.name.startswith("p_") if has_probabilities else span.stop <= len(radius)
        if is_held:
            upper = np.minimum(block.upper, point[span] + scale * radius[span])
            lower = np.clip(point[span] - scale * radius[span], 0, upper)
            columns.append(replace(block, lower=lower, upper=upper))
        else:
            columns.append(block)
    return replace(program, columns=columns)
