"""The one way in: refuse, scale, solve, and keep only a bound that holds."""

import math
from dataclasses import replace

import numpy as np

from toc_opt.deadline import Progress
from toc_opt.errors import UnsuitableError
from toc_opt.models.program import Program
from toc_opt.solvers.adapters import trust
from toc_opt.solvers.adapters.catalogue import ADAPTERS
from toc_opt.solvers.adapters.interface import Result
from toc_opt.solvers.adapters.running import run
from toc_opt.solvers.adapters.scaling import Centred, Scaled
from toc_opt.solvers.settings import Settings

_MOST_UNITS = 4
_OWN_PROOF = "the solver's own proof, with an allowance for its tolerances"


def solve_program(
    adapter: str, program: Program, settings: Settings, *, called: str = "this program"
) -> Result:
    """Solve a program with an outside solver, and return a result in the program's own units.

    The bound is valid, or None. It rests on multipliers that are checked here, or on the solver's
    own proof where the data are within what its tolerances can be trusted with. Failing both, it
    is that of the linear relaxation. The point is only the solver's claim.

    Parameters
    ----------
    adapter : str
        A key of `ADAPTERS`.
    program : Program
        As formulated, not scaled.
    called : str
        How a refusal names the program.
    """
    if kind := ADAPTERS[adapter].refused_kind(program):
        raise UnsuitableError(f"{ADAPTERS[adapter].name} cannot solve {called}, which is {kind}")
    # Where the relaxation may be the only bound, it goes first, before the time is used up.
    doubtful = (
        ADAPTERS[adapter].proves
        and program.branching
        and trust.doubt(program.scaled()[0], settings.options)
    )
    relaxed = _relaxation(program, settings) if doubtful else None
    known = relaxed.bound if relaxed else None

    def report(seen: Progress) -> None:
        settings.deadline.report(seen.value, known if seen.bound is None else seen.bound)

    reporting = replace(settings, deadline=settings.deadline.relayed(report))
    result = _in_fitting_units(adapter, program, reporting)
    # HiGHS on an LP is its own relaxation, and a cone's bound is far tighter than a linear one.
    relaxable = not program.cones and not (adapter == "highs" and program.linear)
    finished = result.stop in ("converged", "infeasible")
    if relaxable and finished and not _closed(program, result, settings.gap):
        relaxed = relaxed or _relaxation(program, settings)
    if relaxed:
        result = _with_tighter_bound(result, relaxed)
    if result.stop == "infeasible" and result.bound != -math.inf:
        return replace(result, stop="failed")
    return result


def _closed(program: Program, result: Result, gap: float) -> bool:
    """Return whether the bound settles the matter, if the point is what the solver says it is."""
    if result.bound is None or result.point is None:
        return result.bound == -math.inf
    value = float(program.objective @ result.point)
    return result.bound - value <= max(gap, 1e-9) * abs(value)


def _with_tighter_bound(result: Result, other: Result) -> Result:
    if other.bound is None or (result.bound is not None and result.bound <= other.bound):
        return result
    return replace(result, bound=other.bound, bound_source=other.bound_source)


def _relaxation(program: Program, settings: Settings) -> Result:
    """Return HiGHS's checked bound on the program without its products and integrality."""
    columns = [replace(block, integer=False) for block in program.columns]
    rows = [block for block in program.rows if not block.products]
    if not rows:
        return Result("failed", "no row is linear")
    plain = Settings(settings.deadline.part(0.5), settings.gap)
    result = _in_fitting_units("highs", Program(program.objective, columns, rows), plain)
    return replace(result, bound_source=f"the linear relaxation: {result.bound_source}")


def _in_fitting_units(adapter: str, program: Program, settings: Settings) -> Result:
    """Solve, and solve again if the point shows that the objective's unit was a bad guess.

    It is too small if a capped penalty is incurred after all. It is too large if penalties were so
    many as to set it, and all that matters fell below the solver's tolerances.
    """
    centred = Centred.of(program)
    settings = replace(settings, gap=settings.gap * centred.narrowness())

    def worth(result: Result) -> float:
        return -math.inf if result.point is None else float(centred.objective @ result.point)

    units = [centred.first_unit()]
    best = latest = _once(adapter, scaled := centred.in_units_of(units[0]), settings)
    while len(units) < _MOST_UNITS and latest.point is not None and not settings.deadline.passed:
        unit, incurred = centred.unit_at(latest.point), latest.point[scaled.capped].any()
        repeated = any(1 / 1.5 < unit / tried < 1.5 for tried in units)
        misfit = incurred or unit < units[-1] / 100
        if repeated or not misfit or _closed(program, best, settings.gap):
            break
        units.append(unit)
        latest = _once(adapter, scaled := centred.in_units_of(unit), settings)
        better = max(best, latest, key=worth)
        best = _with_tighter_bound(_with_tighter_bound(better, best), latest)
    return best


def _once(adapter: str, scaled: Scaled, settings: Settings) -> Result:
    program = scaled.centred.program
    doubt = trust.doubt(scaled.program, settings.options) if program.branching else None

    def report(seen: Progress) -> None:
        settings.deadline.report(
            None if seen.value is None else scaled.value(seen.value),
            None if seen.bound is None or doubt else scaled.value(seen.bound),
        )

    claim = run(
        adapter, scaled.program, replace(settings, deadline=settings.deadline.relayed(report))
    )
    result = _with_checked_bound(program, scaled.unscaled(claim))
    if result.bound is not None or claim.bound is None or not claim.bound < math.inf:
        return result
    if doubt := trust.doubt(scaled.program, settings.options, claim.tolerance):
        return replace(result, message=f"{claim.message}; the solver's claim is no proof: {doubt}")
    if claim.bound == -math.inf:
        proved = claim.stop == "infeasible"
        return replace(result, bound=-math.inf, bound_source=_OWN_PROOF) if proved else result
    slack = trust.allowance(scaled.program, claim.bound, claim.tolerance)
    bound = scaled.value(claim.bound + slack) + scaled.centred.rounding
    return replace(result, bound=bound, bound_source=_OWN_PROOF)


def _with_checked_bound(program: Program, result: Result) -> Result:
    """Return the result with the bound that its multipliers prove, however inexact they are."""
    if result.duals is None or program.nonconvex:
        return result
    if result.stop == "infeasible":
        nothing = np.zeros(len(program.objective))
        if program.dual_bound(result.duals, result.cone_duals, nothing) < 0:
            source = "a checked certificate of infeasibility"
            return replace(result, bound=-math.inf, bound_source=source)
    elif (bound := program.dual_bound(result.duals, result.cone_duals)) < math.inf:
        source = "the dual solution, corrected for its residuals"
        return replace(result, bound=bound, bound_source=source)
    return result
