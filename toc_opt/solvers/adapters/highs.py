"""HiGHS, for linear and mixed-integer programs.

`solve` is the adapter. Our own methods use the other public functions for their many small LPs.
"""

import math
from collections.abc import Mapping
from typing import Any

import highspy
import numpy as np

from toc_opt.deadline import Deadline, Stop
from toc_opt.errors import InputError
from toc_opt.models.program import Program
from toc_opt.solvers.adapters.interface import SEED_RANGE, SOLVER_GAP_SHARE, Result
from toc_opt.solvers.adapters.statuses import HIGHS_PROOF_TOLERANCE, HIGHS_STOPS
from toc_opt.solvers.settings import Settings
from toc_opt.support.arrays import FloatArray, Sparse

_FEASIBILITY_TOLERANCE = 1e-9
"""Tighter than HiGHS's default, since a dual bound pays for each residual at every step."""

_BASE_OPTIONS = {
    "output_flag": False,
    "small_matrix_value": 1e-12,  # by default it drops coefficients of 1e-9, such as rare events
    "primal_feasibility_tolerance": _FEASIBILITY_TOLERANCE,
    "dual_feasibility_tolerance": _FEASIBILITY_TOLERANCE,
}

_WIDEST_GAP = 1e9
"""Stands in for a gap that is infinite."""

_MOST_NONZEROS_FOR_SIMPLEX = 20_000

_STURDIER_METHODS = (
    {"presolve": "off", "solver": "ipm", "run_crossover": "off"},
    {"solver": "simplex"},
)
"""For an LP on which HiGHS fails. In a chain that mixes slowly, the occupations span so many orders
of magnitude that presolve and a basis lose their digits."""


def solve(program: Program, settings: Settings) -> Result:
    """Solve an LP or a mixed-integer program."""
    deadline = settings.deadline
    highs = holding(program)
    configure(highs, _options(program, settings))
    heed(highs, deadline)
    _report_progress(highs, deadline)
    if settings.start is not None and program.integer.any():
        every_column = np.arange(len(settings.start), dtype=np.int32)
        highs.setSolution(len(every_column), every_column, settings.start)
    users_limit = highs.getOptions().time_limit
    stop = run(highs, min(deadline.remaining, users_limit))
    if program.integer.any():
        return _integer_result(highs, stop)
    if stop == "failed" and not settings.options:
        stop = _run_sturdier_methods(highs, deadline)
    return _linear_result(highs, stop)


def _options(program: Program, settings: Settings) -> dict[str, Any]:
    method = best_method(program)
    # Presolve has cut off the optimum of integer programs with coefficients as large as 3e-4.
    # Before the interior-point method it removes little, and can double the time.
    skips_presolve = program.integer.any() or method == "ipm"
    return {
        "solver": method,
        "random_seed": settings.seed % SEED_RANGE,
        "mip_rel_gap": min(SOLVER_GAP_SHARE * settings.gap, _WIDEST_GAP),
        "mip_abs_gap": 0.0,
        "mip_feasibility_tolerance": _FEASIBILITY_TOLERANCE,
        "presolve": "off" if skips_presolve else "choose",
        **settings.options,
    }


def _report_progress(highs: Any, deadline: Deadline) -> None:
    """Pass on each bound of a branch and bound, and each better point if it may be killed."""

    def report_bound(event: Any) -> None:
        deadline.report(None, event.data_out.mip_dual_bound)

    def keep_point(event: Any) -> None:
        assert deadline.keep is not None
        point = np.array(event.data_out.mip_solution)
        bound = event.data_out.mip_dual_bound
        deadline.keep(Result("limit", "", point, bound, tolerance=HIGHS_PROOF_TOLERANCE))

    highs.cbMipInterrupt.subscribe(report_bound)
    if deadline.keep is not None:
        highs.cbMipImprovingSolution.subscribe(keep_point)


def _run_sturdier_methods(highs: Any, deadline: Deadline) -> Stop:
    """Solve a failed LP afresh by each method in turn, until one does not fail."""
    for method in _STURDIER_METHODS:
        if deadline.passed:
            return deadline.stop("failed")
        highs.clearSolver()
        configure(highs, method)
        stop = run(highs, deadline.remaining)
        if stop != "failed":
            return stop
    return "failed"


def _linear_result(highs: Any, stop: Stop) -> Result:
    message = _message(highs)
    if stop == "infeasible":
        return Result(stop, message, duals=ray(highs))
    solution = highs.getSolution()
    duals = np.array(solution.row_dual) if solution.dual_valid else None
    return Result(stop, message, _point(solution), duals=duals)


def _integer_result(highs: Any, stop: Stop) -> Result:
    message = _message(highs)
    if stop == "infeasible":
        return Result(stop, message, bound=-math.inf)
    bound = highs.getInfo().mip_dual_bound
    if stop == "failed" or not math.isfinite(bound):
        bound = None
    point = _point(highs.getSolution())
    return Result(stop, message, point, bound, tolerance=HIGHS_PROOF_TOLERANCE)


def _message(highs: Any) -> str:
    return str(highs.modelStatusToString(highs.getModelStatus()))


def _point(solution: Any) -> FloatArray | None:
    return np.array(solution.col_value) if solution.value_valid else None


def loaded(
    objective: FloatArray,
    lower: FloatArray,
    upper: FloatArray,
    matrix: Sparse,
    row_lower: FloatArray,
    row_upper: FloatArray,
    integer: Any = 0,
    highs: Any = None,
) -> Any:
    """Return a silent HiGHS instance, or `highs`, that holds this program.

    It maximises ``objective @ x`` subject to ``lower <= x <= upper`` and
    ``row_lower <= matrix @ x <= row_upper``. `integer` says which variables are whole numbers.
    """
    if highs is None:
        highs = highspy.Highs()
        configure(highs, _BASE_OPTIONS)
    rows, columns = matrix.shape
    offset = 0.0
    highs.passModel(
        columns,
        rows,
        matrix.nnz,
        int(highspy.MatrixFormat.kRowwise),
        int(highspy.ObjSense.kMaximize),
        offset,
        objective,
        lower,
        upper,
        row_lower,
        row_upper,
        matrix.indptr.astype(np.int32),
        matrix.indices.astype(np.int32),
        matrix.data,
        np.broadcast_to(integer, columns).astype(np.int32),
    )
    return highs


def holding(program: Program, highs: Any = None) -> Any:
    """Return a silent HiGHS instance, or `highs`, that holds the program."""
    return loaded(
        program.objective,
        lower=program.lower,
        upper=program.upper,
        matrix=program.matrix,
        row_lower=np.where(program.equal, program.limit, -np.inf),
        row_upper=program.limit,
        integer=program.integer,
        highs=highs,
    )


def configure(highs: Any, options: Mapping[str, Any]) -> None:
    """Set options, and raise for one that HiGHS rejects."""
    for name, value in options.items():
        # HiGHS parses text as whichever type of number the option has.
        setting = value if isinstance(value, bool) else str(value)
        if highs.setOptionValue(name, setting) != highspy.HighsStatus.kOk:
            raise InputError(f"HiGHS rejects the option {name} = {value!r}")


def run(highs: Any, seconds: float = math.inf) -> Stop:
    """Run for at most `seconds`, by default with no time limit, and return why HiGHS stopped."""
    # HiGHS counts its limit across runs.
    highs.setOptionValue("time_limit", highs.getRunTime() + seconds)
    highs.run()
    return HIGHS_STOPS.get(highs.getModelStatus().name, "failed")


def best_method(program: Program) -> str:
    """Return the interior-point method for large LPs, on which it is several times faster."""
    is_large = program.matrix.nnz > _MOST_NONZEROS_FOR_SIMPLEX
    return "ipm" if is_large and program.linear else "choose"


def heed(highs: Any, deadline: Deadline) -> None:
    """Make a run stop on Ctrl-C, which HiGHS would otherwise put off until its end."""

    def check(event: Any) -> None:
        if deadline.interrupted:
            event.interrupt()

    for callback in (highs.cbSimplexInterrupt, highs.cbIpmInterrupt, highs.cbMipInterrupt):
        callback.subscribe(check)


def ray(highs: Any) -> FloatArray | None:
    """Return multipliers that show the rows to be infeasible."""
    _, exists, values = highs.getDualRay()
    return -np.asarray(values) if exists else None
