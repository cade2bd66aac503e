"""The way in: refuse, scale, solve, and keep only a bound that holds."""

import math
from dataclasses import replace
from typing import get_args

import numpy as np

from toc_opt.deadline import Deadline, Progress
from toc_opt.errors import UnsuitableError
from toc_opt.models.cones import ConeKind
from toc_opt.models.program import Program
from toc_opt.models.quadratic_program import QuadraticProgram
from toc_opt.models.ranges import with_least_big_m
from toc_opt.solvers.adapters import open_ranges, trust
from toc_opt.solvers.adapters.catalogue import ADAPTERS
from toc_opt.solvers.adapters.interface import SOLVER_GAP_SHARE, Result
from toc_opt.solvers.adapters.running import run
from toc_opt.solvers.adapters.scaling import CentredProgram, ScaledProgram
from toc_opt.solvers.settings import Settings
from toc_opt.support.arrays import Sparse

_OWN_PROOF = "the solver's own proof, with an allowance for its tolerances"

_LEAST_GAP = 1e-9
"""The tightest tolerance that HiGHS is given. Solving again would close no smaller gap."""

_RELAXATION_SHARE = 0.5
"""The most of the time left that the linear relaxation may take, as a solve of its own."""

_MOST_UNITS = 4
"""The most times that one program is solved, each in another unit."""

_SAME_UNIT_RATIO = 1.5
"""A unit within this factor of one already tried would give the same answer."""

_OVERSIZED_UNIT_RATIO = 100
"""A unit this many times the coefficients in use costs them two digits."""


def solve_program(
    adapter: str, program: Program, settings: Settings, *, called: str = "this program"
) -> Result:
    """Solve a program with an outside solver, and return a result in the program's own units.

    The bound is valid, or None. It rests on multipliers that are checked here, or on the solver's
    own proof where the data are within what its tolerances can be trusted with. Failing both, it
    is that of the linear relaxation. The point is only the solver's claim. The stop is "unbounded"
    only for a program that a user extended, and in which a feasible point was found.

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
        what = f"has {kind} cones" if kind in get_args(ConeKind) else f"is {kind}"
        raise UnsuitableError(f"{ADAPTERS[adapter].name} cannot solve {called}, which {what}")
    if program.extended:
        return _solve_extended(adapter, program, settings)
    result = _solve_with_bound(adapter, program, settings)
    return replace(result, stop="failed") if result.stop == "unbounded" else result


def solve_quadratic(program: Program, quadratic: Sparse, settings: Settings) -> Result:
    """Solve a convex program through CVXPY, with ``x @ quadratic @ x / 2`` in its objective.

    The bound is that of the objective's tangent at the solver's point, from the same multipliers.
    This proves neither infeasibility nor unboundedness, and so those stops become "failed".
    """
    centred = CentredProgram.of(program)
    scaled = centred.in_units_of(centred.first_unit())
    given = QuadraticProgram.of(scaled.program, quadratic / scaled.unit)
    result = scaled.unscaled(run("through_cvxpy", given, settings))
    if result.stop in ("infeasible", "unbounded"):
        return Result("failed", result.message)
    if result.point is None:
        return result
    slopes, constant = QuadraticProgram.of(program, quadratic).tangent(result.point)
    result = _with_checked_bound(replace(program, objective=slopes), result)
    return result if result.bound is None else replace(result, bound=result.bound + constant)


def _solve_extended(adapter: str, program: Program, settings: Settings) -> Result:
    """Solve a program whose variables are first put in good units, and its big-M rows cut down."""
    if (program.lower > program.upper).any():
        source = "a variable's own bounds"
        return Result("infeasible", "", bound=-math.inf, bound_source=source)
    units = open_ranges.variable_units(program)
    program = open_ranges.in_units(program, units)
    if program.integer.any():
        program = with_least_big_m(program)
    if settings.start is not None:
        settings = replace(settings, start=settings.start / units[: len(settings.start)])

    if _has_gaining_ray(program, settings):
        result = Result("unbounded", "the objective improves without end along a ray")
    else:
        result = _solve_with_bound(adapter, program, settings)
    if result.stop == "unbounded":
        return _unbounded_if_feasible(adapter, program, settings, result.message)
    return result if result.point is None else replace(result, point=result.point * units)


def _has_gaining_ray(program: Program, settings: Settings) -> bool:
    """Solvers often say only "infeasible or unbounded", or branch for ever, so this goes first."""
    rays = open_ranges.ray_program(program)
    if rays is None:
        return False
    scaled, _, _ = rays.scaled()
    result = run("highs", scaled, Settings(settings.deadline.part(1.0), settings.gap))
    return open_ranges.gains_for_ever(scaled, result.point)


def _unbounded_if_feasible(
    adapter: str, program: Program, settings: Settings, message: str
) -> Result:
    """Return the outcome of a program whose objective has no end, if it has a point at all."""
    any_point = replace(program, objective=np.zeros(len(program.objective)))
    silent = replace(settings, deadline=settings.deadline.part(1.0))
    result = _solve_with_bound(adapter, any_point, silent)
    if result.stop in ("converged", "local_optimum"):
        return Result("unbounded", message)
    if result.stop == "infeasible":
        return result
    return Result("failed" if result.stop == "unbounded" else result.stop, result.message)


def _solve_with_bound(adapter: str, program: Program, settings: Settings) -> Result:
    """Solve, with the linear relaxation's bound where the solver has none to trust."""
    # Where the relaxation may be the only bound, it goes first, before the time is used up.
    relaxation = None
    if _proof_is_in_doubt(adapter, program, settings):
        relaxation = _solve_relaxation(program, settings)
        settings = _reporting_at_least(relaxation.bound, settings)
    result = _solve_in_fitting_units(adapter, program, settings)
    if relaxation is None and _relaxation_could_help(adapter, program, result, settings.gap):
        relaxation = _solve_relaxation(program, settings)
    if relaxation is not None:
        result = _merged(result, relaxation)

    unproved_infeasibility = result.stop == "infeasible" and result.bound != -math.inf
    return replace(result, stop="failed") if unproved_infeasibility else result


def _proof_is_in_doubt(adapter: str, program: Program, settings: Settings) -> bool:
    if not (ADAPTERS[adapter].proves and program.branching):
        return False
    scaled, _, _ = program.scaled()
    return trust.doubt(scaled, settings.options) is not None


def _relaxation_could_help(adapter: str, program: Program, result: Result, gap: float) -> bool:
    if program.cones:  # a cone's bound is far tighter than a linear one
        return False
    if adapter == "highs" and program.linear:  # that was the relaxation
        return False
    finished = result.stop in ("converged", "infeasible")
    return finished and not _is_settled(program, result, gap)


def _is_settled(program: Program, result: Result, gap: float) -> bool:
    """Return whether the bound settles the matter, if the point is what the solver says it is."""
    if result.bound is None or result.point is None:
        return result.bound == -math.inf
    value = float(program.objective @ result.point)
    return result.bound - value <= max(gap, _LEAST_GAP) * abs(value)


def _solve_relaxation(program: Program, settings: Settings) -> Result:
    """Return HiGHS's checked bound on the program without its products, cones and integrality."""
    columns = [replace(block, integer=False) for block in program.columns]
    rows = [block for block in program.rows if not block.products]
    if not rows:
        return Result("failed", "no row is linear")
    relaxed = Program(program.objective, columns, rows, extended=program.extended)
    without_options = Settings(settings.deadline.part(_RELAXATION_SHARE), settings.gap)
    result = _solve_in_fitting_units("highs", relaxed, without_options)
    return replace(result, bound_source=f"the linear relaxation: {result.bound_source}")


def _reporting_at_least(known_bound: float | None, settings: Settings) -> Settings:
    """Return settings under which progress shows a known bound until the solver has its own."""

    def report(seen: Progress) -> None:
        settings.deadline.report(seen.value, known_bound if seen.bound is None else seen.bound)

    return replace(settings, deadline=settings.deadline.relayed(report))


def _merged(result: Result, other: Result) -> Result:
    """Return the result with the tighter of two solves' bounds.

    If the clock cut the other solve short, more time could have given another answer. So the
    result says that too, unless it is a proof of infeasibility.
    """
    other_is_tighter = other.bound is not None and (
        result.bound is None or other.bound < result.bound
    )
    if other_is_tighter:
        result = replace(result, bound=other.bound, bound_source=other.bound_source)
    cut_short = other.stop in ("time_limit", "interrupted")
    if cut_short and result.stop != "interrupted" and result.bound != -math.inf:
        result = replace(result, stop=other.stop)
    return result


def _solve_in_fitting_units(adapter: str, program: Program, settings: Settings) -> Result:
    """Solve, and solve again if the point shows that the objective's unit was a bad guess."""
    centred = CentredProgram.of(program)
    settings = replace(settings, gap=settings.gap * centred.gap_factor())

    def value(result: Result) -> float:
        return -math.inf if result.point is None else float(centred.objective @ result.point)

    scaled = centred.in_units_of(centred.first_unit())
    tried = [scaled.unit]
    latest = _solve_scaled(adapter, scaled, settings)
    best = latest
    while len(tried) < _MOST_UNITS and not _is_settled(program, best, settings.gap):
        unit = _better_unit(scaled, latest, tried)
        if unit is None:
            break
        if settings.deadline.passed:
            return replace(best, stop=settings.deadline.stop(best.stop))
        tried.append(unit)
        scaled = centred.in_units_of(unit)
        latest = _solve_scaled(adapter, scaled, settings)
        best = _merged(latest, best) if value(latest) > value(best) else _merged(best, latest)
    if narrower := _gap_for_offset(centred, best, settings.gap):
        again = _solve_scaled(adapter, scaled, replace(settings, gap=narrower))
        best = _merged(again, best) if value(again) > value(best) else _merged(best, again)
    return best


def _gap_for_offset(centred: CentredProgram, result: Result, gap: float) -> float | None:
    """Return the gap to ask for again, if a constant cancels much of the solver's value."""
    program = centred.program
    stopped_at_gap = result.stop == "converged" and result.bound_source == _OWN_PROOF
    if not (program.extended and stopped_at_gap) or _is_settled(program, result, gap):
        return None
    if result.point is None:
        return None
    seen = abs(centred.objective @ result.point)
    whole = abs(program.objective @ result.point)
    return max(float(gap * whole / seen), _LEAST_GAP) if whole < SOLVER_GAP_SHARE * seen else None


def _better_unit(scaled: ScaledProgram, result: Result, tried: list[float]) -> float | None:
    """Return the unit that suits a result's point, if the one in use did not and this one is new.

    A unit is too small if a capped penalty is incurred after all. It is too large if penalties
    were so many as to set it, and all that matters fell below the solver's tolerances.
    """
    if result.point is None:
        return None
    unit = scaled.centred.unit_at(result.point)
    was_too_small = result.point[scaled.capped].any()
    was_too_large = unit < scaled.unit / _OVERSIZED_UNIT_RATIO
    is_new = not any(1 / _SAME_UNIT_RATIO < unit / other < _SAME_UNIT_RATIO for other in tried)
    return unit if is_new and (was_too_small or was_too_large) else None


def _solve_scaled(adapter: str, scaled: ScaledProgram, settings: Settings) -> Result:
    """Run the adapter once, and return its result in the original units, with a valid bound."""
    deadline = _reporting_unscaled(scaled, settings)
    claim = run(adapter, scaled.program, replace(settings, deadline=deadline))
    result = _with_checked_bound(scaled.centred.program, scaled.unscaled(claim))
    if result.bound is None:
        return _with_own_proof(result, claim, scaled, settings)
    if scaled.program.vector_cones:  # a solver that branches has only rough multipliers for them
        return _merged(result, _with_own_proof(result, claim, scaled, settings))
    return result


def _reporting_unscaled(scaled: ScaledProgram, settings: Settings) -> Deadline:
    """Return a deadline that passes progress on in the original units, without doubtful bounds."""
    in_doubt = scaled.program.branching and trust.doubt(scaled.program, settings.options)

    def report(seen: Progress) -> None:
        value = None if seen.value is None else scaled.original_value(seen.value)
        bound = None if seen.bound is None or in_doubt else scaled.original_value(seen.bound)
        settings.deadline.report(value, bound)

    return settings.deadline.relayed(report)


def _with_checked_bound(program: Program, result: Result) -> Result:
    """Return the result with the bound that its multipliers prove, however inexact they are."""
    if result.duals is None or program.nonconvex:
        return result
    caveat = ""
    if result.stop == "infeasible":
        zero = np.zeros(len(program.objective))
        proved = program.dual_bound(result.duals, result.cone_duals, objective=zero) < 0
        if program.extended and not proved:
            proved, caveat = open_ranges.refutes_in_ranges(program, result)
        if proved:
            source = f"a checked certificate of infeasibility{caveat}"
            return replace(result, bound=-math.inf, bound_source=source)
        return result
    bound = program.dual_bound(result.duals, result.cone_duals)
    if program.extended and np.isinf(program.each).any():
        bound, caveat = min((bound, caveat), open_ranges.bound_in_ranges(program, result))
    if bound == math.inf:
        return result
    source = f"the dual solution, corrected for its residuals{caveat}"
    return replace(result, bound=bound, bound_source=source)


def _with_own_proof(
    result: Result, claim: Result, scaled: ScaledProgram, settings: Settings
) -> Result:
    """Return the result with the bound that the solver claims, if that can be trusted."""
    if claim.bound is None or math.isnan(claim.bound) or claim.bound == math.inf:
        return result
    if doubt := trust.doubt(scaled.program, settings.options, claim.tolerance, claim.point):
        return replace(result, message=f"{claim.message}; the solver's claim is no proof: {doubt}")
    if claim.bound == -math.inf:
        if claim.stop != "infeasible":
            return result
        return replace(result, bound=-math.inf, bound_source=_OWN_PROOF)
    allowance = trust.allowance(scaled.program, claim.bound, claim.tolerance, claim.point)
    bound = scaled.original_value(claim.bound + allowance) + scaled.centred.rounding
    return replace(result, bound=bound, bound_source=_OWN_PROOF)
