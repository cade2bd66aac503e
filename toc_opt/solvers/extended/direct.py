"""The direct route: an outside solver takes the whole extended program."""

import math
from dataclasses import replace

import numpy as np
from scipy import sparse

from toc_opt.core.gaps import FINEST_GAP
from toc_opt.deadline import Progress
from toc_opt.models.extended import ExtendedProgram, extended_program
from toc_opt.models.extension import UserRows
from toc_opt.solvers.adapters import Result, solve_program
from toc_opt.solvers.backends import installed
from toc_opt.solvers.circulation import idle_states
from toc_opt.solvers.extended.candidates import Candidates
from toc_opt.solvers.extended.interface import ExtendedAnswer, ExtendedCandidate, ExtendedTask
from toc_opt.solvers.extended.scores import rounded_down
from toc_opt.solvers.settings import Settings
from toc_opt.support.arrays import BoolArray, FloatArray

_NARROWER_GAP_SHARE = 0.5
"""Of the gap that would just do, which is asked for on a second solve."""


def solve_directly(task: ExtendedTask, backend: str) -> ExtendedAnswer:
    """Solve with a backend that is an outside solver, such as ``highs`` or ``cvxpy:CLARABEL``."""
    adapter = installed(backend).adapter
    assert adapter is not None
    extended = extended_program(task.formulation, task.extension)
    build_seconds = task.settings.deadline.elapsed
    settings = _with_only_bounds_reported(replace(task.settings, solver=backend.partition(":")[2]))
    candidates = Candidates(task)

    def solve(program: ExtendedProgram, settings: Settings) -> Result:
        result = solve_program(adapter, program.program, settings, called="this model")
        if result.point is not None and result.stop not in ("infeasible", "unbounded"):
            candidates.offer_point(result.point)
        return result

    result = solve(extended, settings)
    if gap := _narrower_gap(task, extended, result, candidates.best):
        again = solve(extended, replace(settings, gap=gap))
        is_tighter = again.bound is not None and again.bound < _or_infinite(result.bound)
        result = again if is_tighter else replace(result, stop=settings.deadline.stop(result.stop))

    # Until the end, flow round a loop that no policy enters may be all that keeps a row.
    closed = np.zeros(len(task.formulation.core.states), dtype=bool)
    latest = result
    while (idle := _idle(task, latest, candidates.best) & ~closed).any():
        closed |= idle
        silent = replace(settings, deadline=settings.deadline.part(1.0))
        latest = solve(_staying_out(task, closed), silent)

    answer = _answer(task, backend, extended, result, candidates)
    return replace(answer, build_seconds=build_seconds)


def _with_only_bounds_reported(settings: Settings) -> Settings:
    """A solver's own objective is unchecked, so progress does not show it as a value."""

    def report(seen: Progress) -> None:
        if seen.bound is not None:
            settings.deadline.report(None, seen.bound)

    return replace(settings, deadline=settings.deadline.relayed(report))


def _or_infinite(bound: float | None) -> float:
    return math.inf if bound is None else bound


def _bound(task: ExtendedTask, extended: ExtendedProgram, result: Result) -> float | None:
    """Return the bound on the model that a result proves."""
    bound = None if task.formulation.role == "restriction" else extended.bound(result.bound)
    return None if bound is None else rounded_down(task, bound)


def _narrower_gap(
    task: ExtendedTask, extended: ExtendedProgram, result: Result, best: ExtendedCandidate | None
) -> float | None:
    """Return the gap to ask for again, if a search stopped at one that our own scale finds wide."""
    gap = task.settings.gap
    bound = _bound(task, extended, result)
    stopped_at_gap = extended.program.branching and result.stop == "converged"
    if not stopped_at_gap or best is None or bound is None or best.is_within(gap, bound):
        return None
    if task.settings.deadline.passed or best.gap_scale.scale >= abs(best.score):
        return None
    return max(_NARROWER_GAP_SHARE * gap * best.gap_scale.scale / abs(best.score), FINEST_GAP)


def _idle(task: ExtendedTask, result: Result, best: ExtendedCandidate | None) -> BoolArray:
    """Return the states that have flow which no policy has, if a result is short for that."""
    formulation = task.formulation
    core = formulation.core
    is_settled = best is not None and best.is_within(task.settings.gap, result.bound)
    may_go_on = core.criterion.open_ended and not task.settings.deadline.passed
    if result.point is None or is_settled or not may_go_on:
        return np.zeros(len(core.states), dtype=bool)
    own = result.point[: task.width]
    return idle_states(core, formulation.table(own), formulation.occupation.by_cell(own))


def _staying_out(task: ExtendedTask, closed: BoolArray) -> ExtendedProgram:
    """Return the program with no visits to some states."""
    formulation = task.formulation
    visits = closed[formulation.core.pair_state].astype(float) @ formulation.occupation.visits
    matrix = sparse.csr_array(np.append(visits, np.zeros(len(task.lower)))[None, :])
    row = UserRows(
        "closed", {}, names=("closed",), matrix=matrix, low=np.full(1, -np.inf), high=np.zeros(1)
    )
    return extended_program(formulation, replace(task.extension, rows=(*task.extension.rows, row)))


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
    claimed = float(extended.program.objective @ result.point)
    answer = replace(answer, claimed=claimed)
    if best is None or not best.is_within(task.settings.gap, claimed):
        return replace(answer, message=_shortfall(task, result.point, candidates) or answer.message)
    if result.duals is None or extended.program.branching:
        return answer
    duals = extended.duals(result.duals) + 0.0
    if task.extension.objective is None:  # the score is the reward, and the value may be a cost
        duals = task.formulation.core.sign * duals + 0.0
    return replace(
        answer,
        duals=dict(zip(task.row_names, duals.tolist(), strict=True)),
        multipliers=task.formulation.prices(result.duals),
    )


def _shortfall(task: ExtendedTask, point: FloatArray, candidates: Candidates) -> str:
    """Return why no policy has the solver's objective, if that is known."""
    formulation = task.formulation
    criterion = formulation.core.criterion
    own = point[: task.width]
    if (criterion.average or criterion.open_ended) and _circulates(task, own):
        return "the solver's best flow goes round states that its policy does not lead to"
    if candidates.best is None and candidates.fault:
        return f"the solver's policy was dropped: {candidates.fault}"
    return ""


def _circulates(task: ExtendedTask, own: FloatArray) -> bool:
    formulation = task.formulation
    table = formulation.table(own)
    return bool(idle_states(formulation.core, table, formulation.occupation.by_cell(own)).any())
