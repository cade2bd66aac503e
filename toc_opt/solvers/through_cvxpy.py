"""Any solver that CVXPY can drive."""

import math
import warnings
from typing import Any

import cvxpy as cp
import numpy as np

from toc_opt.errors import InputError, NotInstalledError
from toc_opt.models.cvxpy_model import cvxpy_model
from toc_opt.models.program import Program
from toc_opt.solvers.interface import Result, Settings
from toc_opt.watch import Stop

STOPS: dict[str, Stop] = {
    "optimal": "converged",
    "optimal_inaccurate": "limit",
    "user_limit": "limit",
    "infeasible": "infeasible",
    "infeasible_inaccurate": "infeasible",
}
_TIME_OPTION = {
    "CLARABEL": "time_limit",
    "SCS": "time_limit_secs",
    "HIGHS": "time_limit",
    "OSQP": "time_limit",
    "GUROBI": "TimeLimit",
}
_NESTED_TIME_OPTION = {
    "SCIP": ("scip_params", "limits/time"),
    "MOSEK": ("mosek_params", "MSK_DPAR_OPTIMIZER_MAX_TIME"),
    "SCIPY": ("scipy_options", "time_limit"),
    "CPLEX": ("cplex_params", "timelimit"),
}
_ACCURACY: dict[str, dict[str, Any]] = {
    "SCS": {"eps_abs": 1e-7, "eps_rel": 1e-7},
    "CLARABEL": {
        "tol_feas": 1e-10,
        "tol_gap_abs": 1e-9,
        "tol_gap_rel": 1e-9,
        "accept_unknown": True,
    },
}


def installed() -> list[str]:
    return list(cp.installed_solvers())


def _options(name: str, settings: Settings) -> dict[str, Any]:
    options = _ACCURACY.get(name, {}) | dict(settings.options)
    seconds = max(settings.watch.remaining, 0.01)
    if seconds < math.inf and name in _TIME_OPTION:
        options.setdefault(_TIME_OPTION[name], seconds)
    elif seconds < math.inf and name in _NESTED_TIME_OPTION:
        group, key = _NESTED_TIME_OPTION[name]
        options[group] = {key: seconds} | options.get(group, {})
    return options


def solve(program: Program, settings: Settings) -> Result:
    """Solve with the solver that `settings.solver` names. Its status is never taken as proof."""
    name = settings.solver.upper()
    if name not in installed():
        raise NotInstalledError(f"CVXPY finds no solver {name!r}; it has {', '.join(installed())}")
    model = cvxpy_model(program)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            data, chain, inverse = model.problem.get_problem_data(
                name, solver_opts=_options(name, settings)
            )
        except cp.SolverError as error:
            raise InputError(f"cvxpy:{name} cannot take this program: {error}") from None
        try:
            raw = chain.solve_via_data(model.problem, data, solver_opts=_options(name, settings))
            model.problem.unpack_results(raw, chain, inverse)
        except cp.SolverError as error:
            return Result(settings.watch.stop("failed"), str(error))
        except (TypeError, ValueError, KeyError, AttributeError) as error:
            if not settings.options:
                raise
            raise InputError(
                f"{name} rejects the options {dict(settings.options)}: {error}"
            ) from None
    status = str(model.problem.status)
    stop = STOPS.get(status, "failed")
    stop = stop if stop == "infeasible" else settings.watch.stop(stop)
    point = model.point() if model.problem.status in cp.settings.SOLUTION_PRESENT else None
    duals = [row.dual_value for row in (*model.constraints.values(), *model.cones)]
    if program.integer.any() or any(dual is None for dual in duals):
        return Result(stop, status, point)
    rows = len(model.constraints)
    cones = tuple(
        matrix for batch in duals[rows:] for matrix in np.reshape(batch, (-1, *batch.shape[-2:]))
    )
    return Result(
        stop,
        status,
        point,
        duals=np.concatenate([np.ravel(d) for d in duals[:rows]]),
        cone_duals=cones,
    )
