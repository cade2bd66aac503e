"""The belief LP of one node, kept warm in HiGHS. Every number it returns is a safe dual bound."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.deadline import Deadline
from toc_opt.models.beliefs import WIDENING, ChoiceSpread, belief_ranges
from toc_opt.models.pairs import pair_layout
from toc_opt.models.program import Program, Rows
from toc_opt.solvers.adapters import highs
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, csr, scale_rows
from toc_opt.tables.table import Labels

Move = tuple[int, float, float]
"""A share, its new floor, and the slack with which that floor is proved."""

_PROVED = 1e-7


@dataclass(frozen=True, eq=False)
class Floors:
    """Inequalities ``part >= floor * whole - slack``, one for each share of `RangeRelaxation`."""

    floor: FloatArray
    slack: FloatArray

    def raised(self, moves: list[Move]) -> "Floors":
        new = Floors(self.floor.copy(), self.slack.copy())
        for share, floor, slack in moves:
            new.floor[share], new.slack[share] = floor, slack
        return new


def _unnamed(name: str, matrix: Sparse, limit: Any, equal: Any) -> Rows:
    return Rows(
        name, {"row": Labels(np.zeros(matrix.shape[0], dtype=np.int8), ("",))}, matrix, limit, equal
    )


class RangeRelaxation:
    """What all nodes share. The objective is reward over `unit`.

    A node puts a floor under each *share* of a state's visits: first that of each pair, then that
    of all other pairs (the two ends of a belief range), then that of each choice. A belief floor
    times a choice floor is a linear cut, whose error shrinks with the product of the two ranges.
    """

    def __init__(self, core: Core) -> None:
        self.core, self.layout = core, pair_layout(core, every_advice=True)
        occupation = self.layout.occupation
        self.base, self.unit, _ = occupation.program(self.layout.columns, self.layout.rows).scaled()
        self.choices = choices = ChoiceSpread.of(self.layout)
        count = np.diff(core.first_pair)[core.pair_state]
        # Among two pairs, "all others" is the other pair and needs no share of its own.
        self.pair = np.concatenate([np.flatnonzero(count > 1), np.flatnonzero(count > 2)])
        self.beliefs = len(self.pair)
        others = np.arange(self.beliefs) >= np.count_nonzero(count > 1)
        state = core.pair_state[self.pair]
        whole, own = (
            core.by_state[state],
            sparse.eye_array(core.pairs, format="csr")[self.pair],
        )
        flipped = others.astype(float)
        part = sparse.csr_array(scale_rows(whole - 2 * own, flipped) + own)
        part.eliminate_zeros()
        first = core.first_pair[state]
        twin = np.where(count[self.pair] == 2, 2 * first + 1 - self.pair, self.pair)
        low_share, high_share = (
            np.searchsorted(self.pair[side], twin) for side in (~others, others)
        )
        self.opposite = np.where(
            others | (count[self.pair] == 2), low_share, high_share + np.count_nonzero(~others)
        )
        sizes = np.diff(choices.first)
        taken = csr(
            1.0,
            np.repeat(np.arange(len(sizes)), sizes),
            np.arange(sizes.sum()),
            (len(sizes), sizes.sum()),
        )
        self.state = np.concatenate([state, choices.state])
        self.parts = sparse.vstack([part @ occupation.visits, taken @ choices.spread], format="csr")
        self.wholes = (core.by_state @ occupation.visits)[self.state]
        self.cut_part, self.cut_share, choice = choices.cuts(part, state)
        self.cut_whole, self.cut_choice = choices.cuts(whole, state)[0], choice + self.beliefs
        low, high = belief_ranges(core)
        floor = np.append(
            np.where(others, 1 - high[self.pair], low[self.pair]), np.zeros(len(sizes))
        )
        self.root = Floors(floor, np.zeros(len(floor)))

    def add(self, matrix: Sparse, limit: FloatArray) -> None:
        """Add inequalities that hold for every policy."""
        self.base = replace(
            self.base, rows=[*self.base.rows, _unnamed("valid", matrix, limit, False)]
        )

    def program(self, floors: Floors, cutoff: float | None) -> Program:
        """Return the LP; its last rows are the cuts and then ``reward >= cutoff``."""
        base, floor = self.base, floors.floor
        cuts = scale_rows(self.cut_whole, floor[self.cut_share]) - self.cut_part
        if floor[self.beliefs :].any():
            on_visits = scale_rows(self.wholes, floor) - self.parts
            cuts = cuts - scale_rows(on_visits[self.cut_share], floor[self.cut_choice])
        worth = sparse.csr_array(-base.objective[None, :] * (cutoff is not None))
        matrix = sparse.vstack([base.matrix, cuts, worth], format="csr")
        slack = floors.slack[self.cut_share] + floors.slack[self.cut_choice]
        limit = np.concatenate([base.limit, slack, [-(cutoff or 0) / self.unit]])
        equal = np.append(base.equal, np.zeros(len(slack) + 1, dtype=bool))
        return Program(base.objective, base.columns, [_unnamed("all", matrix, limit, equal)])

    def shares(self, point: FloatArray) -> FloatArray:
        """Return the shares at a point, or NaN in states that it does not visit."""
        whole = self.wholes @ point
        return np.asarray((self.parts @ point) / np.where(whole > 1e-9, whole, np.nan))

    def widths(self, floors: Floors) -> FloatArray:
        """Return the width of the belief range that each belief share is an end of."""
        return np.asarray(1 - floors.floor[: self.beliefs] - floors.floor[self.opposite])


@dataclass(frozen=True, eq=False)
class Solved:
    """A node's bound in reward, its point, and the multipliers on each share's floor."""

    bound: float
    point: FloatArray | None = None
    pressure: FloatArray | None = None


class RangeLP:
    """One solver instance."""

    def __init__(self, relaxation: RangeRelaxation) -> None:
        self.relaxation = relaxation
        self.solver: Any = None
        self.columns = np.arange(len(relaxation.base.objective), dtype=np.int32)

    def _load(self, program: Program, basis: Any, primal: bool) -> Any:
        self.solver = solver = highs.holding(program, self.solver)
        highs.configure(
            solver,
            {
                "simplex_strategy": 4 if primal else 1,
                "presolve": "off",
                "solver": "simplex",
                "primal_feasibility_tolerance": 1e-8,
            },
        )
        if basis is not None and basis.valid:
            solver.setBasis(basis)
        return solver

    def _run(
        self, program: Program, objective: FloatArray, deadline: Deadline
    ) -> tuple[float, Any]:
        """Return a safe bound, minus infinity if provably infeasible, and the solution if any."""
        stop = highs.run(self.solver, deadline.remaining)
        if stop == "failed":
            self.solver.clearSolver()
            stop = highs.run(self.solver, deadline.remaining)
        if stop == "infeasible":
            ray = highs.ray(self.solver)
            proved = ray is not None and program.dual_bound(ray, objective=0 * objective) < 0
            return (-np.inf if proved else np.inf), None
        solution = self.solver.getSolution()
        if not solution.dual_valid:
            return np.inf, None
        bound = program.dual_bound(np.array(solution.row_dual), objective=objective)
        return bound, solution if stop == "converged" else None

    def solve(self, floors: Floors, basis: Any, deadline: Deadline) -> tuple[Solved, Any]:
        """Maximise reward over the node, and return the basis too."""
        relaxation = self.relaxation
        program = relaxation.program(floors, None)
        solver = self._load(program, basis, primal=False)
        if basis is None:
            highs.configure(solver, {"solver": highs.best_method(program)})
            highs.heed(solver, deadline)
        bound, solution = self._run(program, program.objective, deadline)
        solver.clearCallbacks()
        if solution is None:
            return Solved(bound * relaxation.unit), basis
        duals = np.maximum(solution.row_dual[len(relaxation.base.limit) : -1], 0)
        pressure = np.bincount(
            np.append(relaxation.cut_share, relaxation.cut_choice),
            np.tile(duals, 2),
            len(floors.floor),
        )
        return Solved(
            bound * relaxation.unit, np.array(solution.col_value), pressure.astype(float)
        ), solver.getBasis()

    def tighten(
        self,
        floors: Floors,
        shares: IntArray,
        cutoff: float | None,
        point: FloatArray,
        basis: Any,
        deadline: Deadline,
    ) -> list[Move]:
        """Return the floors that can rise among policies worth `cutoff` or more.

        The least share is a ratio, found by Dinkelbach's method: test a floor a little under the
        least share seen, and either prove it or see a smaller one.
        """
        relaxation, moves = self.relaxation, []
        program = relaxation.program(floors, cutoff)
        solver = self._load(program, basis, primal=True)
        least = most = relaxation.shares(point)
        for share in shares:
            floor = floors.floor[share]
            part, whole = (_row(rows, share) for rows in (relaxation.parts, relaxation.wholes))
            for attempt in range(5):
                room = np.fmin(least[share], 1.0) - floor
                if deadline.passed or room < max(
                    0.03 * np.nan_to_num(most[share] - floor), 100 * WIDENING
                ):
                    break
                trial = floor + room * (0.98 - 0.03 * attempt**2)
                objective = trial * whole - part
                solver.changeColsCost(len(objective), self.columns, objective)
                shortfall, solution = self._run(program, objective, deadline)
                if solution is not None:
                    seen = relaxation.shares(np.array(solution.col_value))
                    least, most = np.fmin(least, seen), np.fmax(most, seen)
                if shortfall < _PROVED:
                    moves.append((share, trial, max(shortfall, 0.0)))
                if shortfall < _PROVED or solution is None:
                    break
        return moves


def _row(matrix: Sparse, row: int) -> FloatArray:
    entries = slice(matrix.indptr[row], matrix.indptr[row + 1])
    return np.asarray(np.bincount(matrix.indices[entries], matrix.data[entries], matrix.shape[1]))
