"""The belief LP of one node, kept warm in HiGHS. Every number it returns is a safe dual bound."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from toc_opt.deadline import Deadline
from toc_opt.models.beliefs import WIDENING
from toc_opt.models.program import Program
from toc_opt.solvers.adapters import highs
from toc_opt.solvers.bounds.range_relaxation import Floors, NewFloor, RangeRelaxation
from toc_opt.support.arrays import FloatArray, IntArray, Sparse
from toc_opt.support.work import CALL_WORK

_DUAL_SIMPLEX = 1
_PRIMAL_SIMPLEX = 4
"""HiGHS's `simplex_strategy`. The dual method suits new floors, and the primal a new objective."""

_FEASIBILITY_TOLERANCE = 1e-8
_PROVED = 1e-7
"""A floor counts as proved if the visits can fall short of it by only this, which is then kept as
its slack. It must be above the LP's tolerance."""

_TRIAL_SHARES = (0.98, 0.95, 0.86, 0.71, 0.5)
"""How far each attempt goes, from a floor towards the least share that has been seen."""

_LEAST_RISE = 100 * WIDENING
_LEAST_RELATIVE_RISE = 0.03
"""A floor is left alone if it could rise by less than this, or this part of the range seen."""

_CALLS_PER_LOAD = 800
_CALLS_PER_RUN = 200
_CALLS_PER_PIVOT = 4
_PASSES_PER_PIVOT = 7
_PIVOTS_PER_BARRIER_STEP = 100
"""The work of HiGHS, as fitted to its times on these LPs."""


@dataclass(frozen=True, eq=False)
class NodeSolution:
    """A node's bound in reward and, if its LP was solved, the rest.

    Attributes
    ----------
    multipliers : ndarray of shape (shares,), optional
        The sum of those of the cuts that each share's floor is in.
    """

    bound: float
    point: FloatArray | None = None
    multipliers: FloatArray | None = None


class RangeLP:
    """One instance of HiGHS.

    Attributes
    ----------
    work : float
        That of all its solves.
    """

    def __init__(self, relaxation: RangeRelaxation) -> None:
        self.relaxation = relaxation
        self.work = 0.0
        self._solver: Any = None
        self._columns = np.arange(len(relaxation.base.objective), dtype=np.int32)

    def solve(self, floors: Floors, basis: Any, deadline: Deadline) -> tuple[NodeSolution, Any]:
        """Maximise reward over the node, and return the basis too."""
        relaxation = self.relaxation
        program = relaxation.program(floors, cutoff=None)
        self._load(program, basis, _DUAL_SIMPLEX)
        if basis is None:
            highs.configure(self._solver, {"solver": highs.best_method(program)})
            highs.heed(self._solver, deadline)
        scaled_bound, solution = self._run(program, program.objective, deadline)
        self._solver.clearCallbacks()
        bound = scaled_bound * relaxation.unit
        if solution is None:
            return NodeSolution(bound), basis

        by_cut = np.maximum(solution.row_dual[len(relaxation.base.limit) : -1], 0)
        share = np.append(relaxation.cut_share, relaxation.cut_choice)
        by_share = np.bincount(share, np.tile(by_cut, 2), len(floors.floor)).astype(float)
        return NodeSolution(bound, np.array(solution.col_value), by_share), self._solver.getBasis()

    def tighten(
        self,
        floors: Floors,
        shares: IntArray,
        cutoff: float | None,
        point: FloatArray,
        basis: Any,
        deadline: Deadline,
    ) -> Iterator[NewFloor | None]:
        """Yield, for each share, a higher floor that holds for policies worth `cutoff`, or None.

        The least share is a ratio, found by Dinkelbach's method: test a floor a little under the
        least share seen, and either prove it or see a smaller one.
        """
        if not len(shares):
            return
        relaxation = self.relaxation
        program = relaxation.program(floors, cutoff)
        self._load(program, basis, _PRIMAL_SIMPLEX)
        least_seen = relaxation.shares(point)
        most_seen = least_seen.copy()
        for share in shares:
            floor = floors.floor[share]
            part = _dense_row(relaxation.parts, share)
            whole = _dense_row(relaxation.wholes, share)
            proved = None
            for trial_share in _TRIAL_SHARES:
                room = np.fmin(least_seen[share], 1.0) - floor
                seen_range = np.nan_to_num(most_seen[share] - floor)
                if deadline.passed or room < max(_LEAST_RELATIVE_RISE * seen_range, _LEAST_RISE):
                    break
                trial = floor + trial_share * room
                objective = trial * whole - part
                self._solver.changeColsCost(len(objective), self._columns, objective)
                shortfall, solution = self._run(program, objective, deadline)
                if solution is not None:
                    seen = relaxation.shares(np.array(solution.col_value))
                    least_seen = np.fmin(least_seen, seen)
                    most_seen = np.fmax(most_seen, seen)
                if shortfall < _PROVED:
                    proved = NewFloor(share, trial, slack=max(shortfall, 0.0))
                if proved or solution is None:
                    break
            yield proved

    def _load(self, program: Program, basis: Any, method: int) -> None:
        self._solver = highs.holding(program, self._solver)
        options = {
            "simplex_strategy": method,
            "presolve": "off",
            "solver": "simplex",
            "primal_feasibility_tolerance": _FEASIBILITY_TOLERANCE,
        }
        highs.configure(self._solver, options)
        if basis is not None and basis.valid:
            self._solver.setBasis(basis)
        self.work += _CALLS_PER_LOAD * CALL_WORK

    def _run(
        self, program: Program, objective: FloatArray, deadline: Deadline
    ) -> tuple[float, Any]:
        """Return a safe bound, minus infinity if provably infeasible, and the solution if any."""
        stop = highs.run(self._solver, deadline.remaining)
        if stop == "failed":
            self._solver.clearSolver()
            stop = highs.run(self._solver, deadline.remaining)
        self._count_work(program)

        if stop == "infeasible":
            ray = highs.ray(self._solver)
            proved = ray is not None and program.dual_bound(ray, objective=0 * objective) < 0
            return (-np.inf if proved else np.inf), None
        solution = self._solver.getSolution()
        if not solution.dual_valid:
            return np.inf, None
        bound = program.dual_bound(np.array(solution.row_dual), objective=objective)
        return bound, solution if stop == "converged" else None

    def _count_work(self, program: Program) -> None:
        counts = self._solver.getInfo()
        pivots = max(counts.simplex_iteration_count, 0)
        pivots += _PIVOTS_PER_BARRIER_STEP * max(counts.ipm_iteration_count, 0)
        pivot_work = _CALLS_PER_PIVOT * CALL_WORK + _PASSES_PER_PIVOT * program.matrix.nnz
        self.work += _CALLS_PER_RUN * CALL_WORK + pivots * pivot_work


def _dense_row(matrix: Sparse, row: int) -> FloatArray:
    entries = slice(matrix.indptr[row], matrix.indptr[row + 1])
    return np.asarray(np.bincount(matrix.indices[entries], matrix.data[entries], matrix.shape[1]))
