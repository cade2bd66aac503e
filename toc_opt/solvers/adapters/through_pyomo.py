"""Any solver that Pyomo can drive."""

import logging
import math
from dataclasses import replace
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.log import LoggingIntercept
from pyomo.solvers.plugins.solvers.persistent_solver import PersistentSolver

from toc_opt.deadline import Stop
from toc_opt.errors import NotInstalledError
from toc_opt.models.program import Program
from toc_opt.models.views.pyomo_model import point_of, pyomo_model, rows_of, variables_of
from toc_opt.solvers.adapters.dialects import DIALECTS, Dialect, failure, own_bound, within_gap
from toc_opt.solvers.adapters.interface import Result
from toc_opt.solvers.settings import Settings

STOPS: dict[str, Stop] = {
    "optimal": "converged",
    "globallyOptimal": "converged",
    "locallyOptimal": "local_optimum",
    "infeasible": "infeasible",
    "infeasibleOrUnbounded": "infeasible",
    "maxTimeLimit": "time_limit",
    "maxIterations": "limit",
    "maxEvaluations": "limit",
    "feasible": "limit",
    "userInterrupt": "interrupted",
}
_GLOBAL = ("scip", "gurobi", "baron")
"""Solvers whose bound holds on a nonconvex program. The others are taken to be local there."""

_REPORT_BOUNDS = ("highs", "scip", "gurobi", "xpress", "baron")
"""Solvers whose ``upper_bound`` is their bound. For others it may be just the objective."""

_LOCAL = ("ipopt", "cyipopt", "knitro", "conopt", "snopt", "minos", "bonmin")


def _solver(name: str) -> Any:
    with LoggingIntercept(module="pyomo", level=logging.WARNING):
        try:
            solver = pyo.SolverFactory(name)
            if solver.available(exception_flag=False):
                return solver
        except Exception:  # each plugin fails in its own way
            pass
    raise NotInstalledError(
        f"Pyomo finds no solver {name!r}; highs and scip_direct need no further install"
    )


def _options(family: str, program: Program, settings: Settings) -> dict[str, Any]:
    dialect = (
        DIALECTS.get(family, Dialect())
        if family != "mosek"
        else Dialect(("dparam.optimizer_max_time",))
    )
    options = dialect.options(settings.options, settings, program)
    if family == "cplex":
        return {name.replace(".", "_"): value for name, value in options.items()}
    if family == "glpk" and "tmlim" in options:
        options["tmlim"] = max(int(float(options["tmlim"])), 1)
    return options


def _outcome(
    family: str, solver: Any, results: Any, program: Program, settings: Settings
) -> Result:
    """Return the solver's stop, message and own bound."""
    message = str(results.solver.termination_condition)
    result = Result(STOPS.get(message, "failed"), message)
    read, native = DIALECTS.get(family, Dialect()).outcome, getattr(solver, "_solver_model", None)
    proves = family in _GLOBAL or not (program.nonconvex or family in _LOCAL)
    if not proves:
        local: dict[Stop, Stop] = {"converged": "local_optimum", "infeasible": "local_infeasible"}
        return replace(result, stop=local.get(result.stop, result.stop))
    if read and native is not None:
        result = read(native)
    elif family in _REPORT_BOUNDS and program.branching:
        result = replace(result, bound=results.problem.upper_bound)
    elif family in ("glpk", "cbc") and result.stop == "converged" and not settings.options:
        # Their "optimal" is within the gap that we set, which is none for GLPK.
        gap = settings.gap / 2 * (family == "cbc")
        result = replace(result, bound=within_gap(results.problem.lower_bound, gap))
    return replace(result, bound=own_bound(result.stop, result.bound))


def solve(program: Program, settings: Settings) -> Result:
    """Solve with the solver that `settings.solver` names."""
    name, seconds = settings.solver, settings.deadline.remaining
    family = name.removeprefix("appsi_").partition("_")[0]
    solver, model = _solver(name), pyomo_model(program)
    variables = variables_of(model, program)
    if settings.start is not None:
        for variable, value in zip(variables, settings.start.tolist(), strict=True):
            variable.set_value(value, skip_validation=True)
    if program.linear and family != "scip":
        model.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    options = _options(family, program, settings)
    limit = {} if family in DIALECTS or seconds == math.inf else {"timelimit": max(seconds, 0.01)}
    with LoggingIntercept(module="pyomo", level=logging.WARNING):
        try:
            if isinstance(solver, PersistentSolver):
                solver.set_instance(model)
            results = solver.solve(model, load_solutions=False, options=options, **limit)
            if loaded := len(results.solution) > 0:
                # Pyomo calls some limits errors, and would not load the best point so far.
                results.solver.status = pyo.SolverStatus.ok
                model.solutions.load_from(results)
            result = _outcome(family, solver, results, program, settings)
        except Exception as error:  # as above
            return failure(name, error, settings)
    if result.stop == "infeasible" or not (loaded and any(v.value is not None for v in variables)):
        return result
    result = replace(result, point=point_of(model, program))
    if not len(getattr(model, "dual", ())):
        return result
    duals = np.array([model.dual.get(row, 0.0) for row in rows_of(model, program)])
    # Solvers disagree on the sign of a maximisation's duals. Either gives a valid bound.
    return replace(result, duals=min((duals, -duals), key=program.dual_bound))
