"""The direct route: an outside solver takes the whole extended program."""

import math
from dataclasses import replace

import numpy as np
from scipy import sparse

from toc_opt.core.gaps import FINEST_GAP
from toc_opt.deadline import Progress
from toc_opt.models.extended import ExtendedProgram, extended_program
from toc_opt.models.extension import Extension, UserRows
from toc_opt.solvers.adapters import Result, solve_program, solve_quadratic
from toc_opt.solvers.backends import installed
from toc_opt.solvers.circulation import idle_states
from toc_opt.solvers.extended.candidates import Candidates
from toc_opt.solvers.extended.conditioning import with_capped_penalties
from toc_opt.solvers.extended.interface import ExtendedAnswer, ExtendedTask
from toc_opt.solvers.extended.rows import row_excess
from toc_opt.solvers.extended.scores import rounded_down
from toc_opt.solvers.settings import Settings
from toc_opt.support.arrays import BoolArray, FloatArray

_NARROWER_GAP_SHARE = 0.5
"""Of the gap that would just do, which is asked for on a second solve."""

_SPARE_ROOM = 1e-4
"""A row with this share to spare does not bind. An interior point comes far nearer if it does."""


def solve_directly(task: ExtendedTask, backend: str) -> ExtendedAnswer:
    """Solve with a backend that is an outside solver, such as ``highs`` or ``cvxpy:CLARABEL``."""
    solves = _Solves(task, backend)
    build_seconds = task.settings.deadline.elapsed
    result = solves.as_quadratic()
    if result is None:
        result = solves.solve(solves.extended)
        result = solves.to_narrower_gap(result)
        result = solves.without_penalties(result)
        solves.without_idle_loops(result)
    answer = _answer(task, backend, solves.extended, result, solves.candidates)
    return replace(answer, build_seconds=build_seconds)


class _Solves:
    """The solve of a model's program, and those that may follow where it proves too little."""

    def __init__(self, task: ExtendedTask, backend: str) -> None:
        adapter = installed(backend).adapter
        assert adapter is not None
        self._adapter = adapter
        self._task = task
        self._settings = replace(task.settings, solver=backend.partition(":")[2])
        self.extended = extended_program(
            task.formulation, task.extension, quadratic=_suits_quadratic(task, backend)
        )
        self.candidates = Candidates(task)

    def as_quadratic(self) -> Result | None:
        """Solve with a quadratic objective as it is, in half the iterations that a cone takes.

        If that leaves something to prove, return None, and state it as a cone from here on.
        """
        extended = self.extended
        if extended.quadratic is None:
            return None
        if not extended.program.branching:
            result = solve_quadratic(extended.program, extended.quadratic, self._settings)
            if result.point is not None:
                self.candidates.offer_point(result.point)
            if not self._is_open(result):
                return result
        self.extended = extended_program(self._task.formulation, self._task.extension)
        return None

    def solve(self, extended: ExtendedProgram, settings: Settings | None = None) -> Result:
        """Solve a program, and offer its point."""
        settings = settings or _with_only_bounds_reported(self._settings)
        result = solve_program(self._adapter, extended.program, settings, called="this model")
        if result.point is not None and result.stop not in ("infeasible", "unbounded"):
            self.candidates.offer_point(result.point)
        return result

    def _solve_with_none_of(self, amounts: FloatArray, extension: Extension) -> Result:
        """Solve with a sum of the formulation's variables at zero. Its bound is not reported."""
        task = self._task
        matrix = sparse.csr_array(np.append(amounts, np.zeros(len(task.lower)))[None, :])
        low = np.full(1, -np.inf)
        row = UserRows("none", {}, names=("none",), matrix=matrix, low=low, high=np.zeros(1))
        restricted = replace(extension, rows=(*extension.rows, row))
        silent = replace(self._settings, deadline=self._settings.deadline.part(1.0))
        return self.solve(extended_program(task.formulation, restricted), silent)

    def _is_open(self, result: Result) -> bool:
        """Return whether a result leaves something to prove, and there is time to try."""
        bound = _bound(self._task, self.extended, result)
        best = self.candidates.best
        is_optimal = best is not None and best.is_within(self._settings.gap, bound)
        is_settled = is_optimal or bound == -math.inf or result.stop == "unbounded"
        return not is_settled and not self._settings.deadline.passed

    def to_narrower_gap(self, result: Result) -> Result:
        """Solve again if a search stopped at a gap that our own scale finds too wide."""
        best = self.candidates.best
        stopped_at_gap = self.extended.program.branching and result.stop == "converged"
        if not stopped_at_gap or best is None or not self._is_open(result):
            return result
        if best.gap_scale.scale >= abs(best.score):
            return result
        enough = self._settings.gap * best.gap_scale.scale / abs(best.score)
        narrower = replace(self._settings, gap=max(_NARROWER_GAP_SHARE * enough, FINEST_GAP))
        return _tighter(result, self.solve(self.extended, _with_only_bounds_reported(narrower)))

    def without_penalties(self, result: Result) -> Result:
        """Solve with huge penalties capped, for a bound, and then avoided, for a policy.

        Beside such a penalty, the rest of a row is below the solver's tolerances.
        """
        if not self._is_open(result):
            return result
        relaxed, penalised = with_capped_penalties(self._task)
        if not penalised.any():
            return result
        result = _tighter(result, self.solve(extended_program(self._task.formulation, relaxed)))
        if self._is_open(result):
            self._solve_with_none_of(penalised.astype(float), relaxed)
        return result

    def without_idle_loops(self, result: Result) -> None:
        """Until the end, close the loops that have flow though no policy enters them."""
        formulation = self._task.formulation
        core = formulation.core
        closed = np.zeros(len(core.states), dtype=bool)
        latest = result
        while core.criterion.open_ended and self._is_open(result):
            idle = _idle(self._task, latest) & ~closed
            if not idle.any():
                return
            closed |= idle
            visits = closed[core.pair_state].astype(float) @ formulation.occupation.visits
            latest = self._solve_with_none_of(visits, self._task.extension)


def _suits_quadratic(task: ExtendedTask, backend: str) -> bool:
    """Return whether any quadratic objective is better kept as it is than made a cone."""
    return backend.upper() == "CVXPY:CLARABEL" and not task.formulation.program.cones


def _with_only_bounds_reported(settings: Settings) -> Settings:
    """A solver's own objective is unchecked, so progress does not show it as a value."""

    def report(seen: Progress) -> None:
        if seen.bound is not None:
            settings.deadline.report(None, seen.bound)

    return replace(settings, deadline=settings.deadline.relayed(report))


def _tighter(result: Result, again: Result) -> Result:
    """Return the second of two results unless its bound is worse, and say if it was cut short."""
    if again.bound is not None and (result.bound is None or again.bound <= result.bound):
        return again
    cut_short = again.stop in ("time_limit", "interrupted")
    return replace(result, stop=again.stop) if cut_short else result


def _bound(task: ExtendedTask, extended: ExtendedProgram, result: Result) -> float | None:
    """Return the bound on the model that a result proves."""
    bound = None if task.formulation.role == "restriction" else extended.bound(result.bound)
    return None if bound is None else rounded_down(task, bound)


def _idle(task: ExtendedTask, result: Result) -> BoolArray:
    """Return the states that have flow in a result, though its policy never comes to them."""
    formulation = task.formulation
    if result.point is None:
        return np.zeros(len(formulation.core.states), dtype=bool)
    own = result.point[: task.width]
    return idle_states(
        formulation.core, formulation.table(own), formulation.occupation.by_cell(own)
    )


def _answer(
    task: ExtendedTask,
    backend: str,
    extended: ExtendedProgram,
    result: Result,
    candidates: Candidates,
) -> ExtendedAnswer:
    best = candidates.best
    bound = _bound(task, extended, result)
    answer = ExtendedAnswer(
        backend=backend,
        stop=result.stop,
        best=best,
        bound=bound,
        bound_source=None if bound is None else result.bound_source,
        message=result.message,
    )
    if result.point is None or result.stop in ("infeasible", "unbounded"):
        return answer
    claimed = extended.score(result.point)
    answer = replace(answer, claimed=claimed)
    if best is None or not best.is_within(task.settings.gap, claimed):
        return replace(answer, message=_shortfall(task, result, candidates) or answer.message)
    if result.duals is None or extended.program.branching:
        return answer

    # An interior point leaves traces of a price on the rows that have room to spare.
    core = task.formulation.core
    binds = [best.evaluation.excess(limit) > -_SPARE_ROOM for limit in core.constraints]
    row_binds = row_excess(task, best.point, best.evaluation.steps) > -_SPARE_ROOM
    duals = extended.duals(result.duals) * row_binds + 0.0
    if task.extension.objective is None:  # the score is the reward, and the value may be a cost
        duals = core.sign * duals + 0.0
    return replace(
        answer,
        duals=dict(zip(task.row_names, duals.tolist(), strict=True)),
        multipliers=task.formulation.prices(result.duals) * binds,
    )


def _shortfall(task: ExtendedTask, result: Result, candidates: Candidates) -> str:
    """Return why no policy has the solver's objective, if that is known."""
    criterion = task.formulation.core.criterion
    if (criterion.average or criterion.open_ended) and _idle(task, result).any():
        return "the solver's best flow goes round states that its policy does not lead to"
    if candidates.best is None and candidates.fault:
        return f"the solver's policy was dropped: {candidates.fault}"
    return ""
