"""HiGHS, for linear and mixed-integer programs."""

import math
from typing import Any

import highspy
import numpy as np

from toc_opt.deadline import Deadline, Stop
from toc_opt.errors import InputError
from toc_opt.models.program import Program
from toc_opt.solvers.adapters.interface import Result
from toc_opt.solvers.settings import Settings
from toc_opt.support.arrays import FloatArray, Sparse

STOPS: dict[str, Stop] = {
    "kOptimal": "converged",
    "kInfeasible": "infeasible",
    "kUnboundedOrInfeasible": "infeasible",
    "kTimeLimit": "time_limit",
    "kInterrupt": "interrupted",
    "kHighsInterrupt": "interrupted",
    "kIterationLimit": "limit",
    "kSolutionLimit": "limit",
    "kMemoryLimit": "limit",
}
_TIGHT = {"primal_feasibility_tolerance": 1e-9, "dual_feasibility_tolerance": 1e-9}
_TOLERANCE = 1e-8

_STURDIER_METHODS = (
    {"presolve": "off", "solver": "ipm", "run_crossover": "off"},
    {"solver": "simplex"},
)
"""For an LP on which HiGHS fails. In a chain that mixes slowly, the occupations span so many orders
of magnitude that presolve and a basis lose their digits."""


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
    """Return a silent HiGHS instance, or `highs`, holding this maximisation."""
    if highs is None:
        highs = highspy.Highs()
        configure(highs, {"output_flag": False, "small_matrix_value": 1e-12, **_TIGHT})
    rows, columns = matrix.shape
    highs.passModel(
        columns,
        rows,
        matrix.nnz,
        int(highspy.MatrixFormat.kRowwise),
        int(highspy.ObjSense.kMaximize),
        0.0,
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
    """Return a silent HiGHS instance, or `highs`, holding the program."""
    row_lower = np.where(program.equal, program.limit, -np.inf)
    zeros = np.zeros(len(program.objective))
    return loaded(
        program.objective,
        zeros,
        program.upper,
        program.matrix,
        row_lower,
        program.limit,
        program.integer,
        highs,
    )


def configure(highs: Any, options: Any) -> None:
    for name, value in options.items():
        typed = value if isinstance(value, bool) else str(value)
        if highs.setOptionValue(name, typed) != highspy.HighsStatus.kOk:
            raise InputError(f"HiGHS rejects the option {name} = {value!r}")


def run(highs: Any, seconds: float = math.inf) -> Stop:
    """Run for at most `seconds`, by default with no time limit, and return why HiGHS stopped."""
    # HiGHS counts its limit across runs.
    highs.setOptionValue("time_limit", highs.getRunTime() + seconds)
    highs.run()
    return STOPS.get(highs.getModelStatus().name, "failed")


def best_method(program: Program) -> str:
    """Return the interior-point method for large LPs, on which it is several times faster."""
    return "ipm" if program.matrix.nnz > 20_000 and program.linear else "choose"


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


def _so_far(search: Any) -> Result:
    point = np.array(search.mip_solution)
    return Result("limit", "", point, search.mip_dual_bound, tolerance=_TOLERANCE)


def solve(program: Program, settings: Settings) -> Result:
    """Solve an LP or a mixed-integer program."""
    highs, deadline, integer = holding(program), settings.deadline, bool(program.integer.any())
    chosen = {
        "mip_rel_gap": min(settings.gap / 2, 1e9),
        "mip_abs_gap": 0.0,
        "mip_feasibility_tolerance": 1e-9,
        # Presolve has cut off the optimum of integer programs with coefficients as large as 3e-4.
        "presolve": "off" if integer else "choose",
    }
    configure(
        highs,
        {
            "solver": best_method(program),
            "random_seed": settings.seed % 2**31,
            **chosen,
            **settings.options,
        },
    )
    heed(highs, deadline)
    highs.cbMipInterrupt.subscribe(
        lambda event: deadline.report(None, event.data_out.mip_dual_bound)
    )
    if keep := deadline.keep:
        highs.cbMipImprovingSolution.subscribe(lambda event: keep(_so_far(event.data_out)))
    allowed = highs.getOptions().time_limit
    stop = run(highs, min(deadline.remaining, allowed))
    for method in () if integer or settings.options else _STURDIER_METHODS:
        if stop != "failed" or deadline.passed:
            break
        highs.clearSolver()
        configure(highs, method)
        stop = run(highs, deadline.remaining)
    message = highs.modelStatusToString(highs.getModelStatus())
    if stop == "infeasible":
        return Result(
            stop, message, bound=-np.inf if integer else None, duals=None if integer else ray(highs)
        )
    solution = highs.getSolution()
    point = np.array(solution.col_value) if solution.value_valid else None
    if integer:
        proved = stop != "failed" and np.isfinite(highs.getInfo().mip_dual_bound)
        bound = highs.getInfo().mip_dual_bound if proved else None
        return Result(stop, message, point, bound, tolerance=_TOLERANCE)
    return Result(
        stop, message, point, duals=np.array(solution.row_dual) if solution.dual_valid else None
    )
