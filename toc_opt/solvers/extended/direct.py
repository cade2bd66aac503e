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
from toc_opt.solvers.extended.conditioning import with_capped_penalties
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
    formulation = task.formulation
    extended = extended_program(formulation, task.extension)
    build_seconds = task.settings.deadline.elapsed
    settings = _with_only_bounds_reported(replace(task.settings, solver=backend.partition(":")[2]))
    candidates = Candidates(task)

    def solve(program: ExtendedProgram, settings: Settings) -> Result:
        result = solve_program(adapter, program.program, settings, called="this model")
        if result.point is not None and result.stop not in ("infeasible", "unbounded"):
            candidates.offer_point(result.point)
        return result

    def is_open(result: Result) -> bool:
        bound = _bound(task, extended, result)
        best = candidates.best
        is_proved = bound == -math.inf or (best is not None and best.is_within(settings.gap, bound))
        return not (is_proved or result.stop == "unbounded" or settings.deadline.passed)

    result = solve(extended, settings)
    if is_open(result) and (gap := _narrower_gap(task, extended, result, candidates.best)):
        result = _tighter(result, solve(extended, replace(settings, gap=gap)))

    # Beside a huge penalty, the rest of a row is below the solver's tolerances. With the penalties
    # capped it gives a bound, and with them avoided a policy.
    restricting = replace(settings, deadline=settings.deadline.part(1.0))
    if is_open(result):
        relaxed, penalised = with_capped_penalties(task)
        if penalised.any():
            result = _tighter(result, solve(extended_program(formulation, relaxed), settings))
        if penalised.any() and is_open(result):
            solve(_with_none_of(replace(task, extension=relaxed), 1.0 * penalised), restricting)

    # Until the end, flow round a loop that no policy enters may be all that keeps a row.
    closed = np.zeros(len(formulation.core.states), dtype=bool)
    latest = result
    while formulation.core.criterion.open_ended and is_open(result):
        idle = _idle(task, latest) & ~closed
        if not idle.any():
            break
        closed |= idle
        visits = closed[formulation.core.pair_state].astype(float) @ formulation.occupation.visits
        latest = solve(_with_none_of(task, visits), restricting)

    answer = _answer(task, backend, extended, result, candidates)
    return replace(answer, build_seconds=build_seconds)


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


def _narrower_gap(
    task: ExtendedTask, extended: ExtendedProgram, result: Result, best: ExtendedCandidate | None
) -> float | None:
    """Return the gap to ask for again, if a search stopped at one that our own scale finds wide."""
    stopped_at_gap = extended.program.branching and result.stop == "converged"
    if not stopped_at_gap or best is None or best.gap_scale.scale >= abs(best.score):
        return None
    gap = task.settings.gap * best.gap_scale.scale / abs(best.score)
    return max(_NARROWER_GAP_SHARE * gap, FINEST_GAP)


def _idle(task: ExtendedTask, result: Result) -> BoolArray:
    """Return the states that have flow in a result, though its policy never comes to them."""
    formulation = task.formulation
    if result.point is None:
        return np.zeros(len(formulation.core.states), dtype=bool)
    own = result.point[: task.width]
    return idle_states(
        formulation.core, formulation.table(own), formulation.occupation.by_cell(own)
    )


def _with_none_of(task: ExtendedTask, amounts: FloatArray) -> ExtendedProgram:
    """Return the program in which a sum of the formulation's variables is held at zero."""
    formulation = task.formulation
    matrix = sparse.csr_array(np.append(amounts, np.zeros(len(task.lower)))[None, :])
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
        return replace(answer, message=_shortfall(task, result, candidates) or answer.message)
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


def _shortfall(task: ExtendedTask, result: Result, candidates: Candidates) -> str:
    """Return why no policy has the solver's objective, if that is known."""
    criterion = task.formulation.core.criterion
    if (criterion.average or criterion.open_ended) and _idle(task, result).any():
        return "the solver's best flow goes round states that its policy does not lead to"
    if candidates.best is None and candidates.fault:
        return f"the solver's policy was dropped: {candidates.fault}"
    return ""
