"""Any solver that Pyomo can drive."""

import logging
import math
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.log import LoggingIntercept

from toc_opt.errors import InputError, NotInstalledError
from toc_opt.models.program import Program
from toc_opt.models.pyomo_model import point_of, pyomo_model, rows_of, variables_of
from toc_opt.solvers.interface import Result, Settings
from toc_opt.watch import Stop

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
PROVERS = ("scip", "gurobi", "baron", "couenne", "antigone")
"""Solvers whose bound holds on a nonconvex program. The others are local there."""

_LOCAL = ("ipopt", "knitro", "conopt", "snopt", "minos", "bonmin")
_TIME_OPTION = {"glpk": "tmlim", "cbc": "sec"}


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


def solve(program: Program, settings: Settings) -> Result:
    """Solve with the solver that `settings.solver` names."""
    name, watch = settings.solver, settings.watch
    solver, model = _solver(name), pyomo_model(program)
    if settings.start is not None:
        for variable, value in zip(
            variables_of(model, program), settings.start.tolist(), strict=True
        ):
            variable.set_value(value, skip_validation=True)
    if program.linear and not name.startswith("scip"):
        model.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    options, arguments = dict(settings.options), {}
    if watch.remaining < math.inf and name in _TIME_OPTION:
        options[_TIME_OPTION[name]] = math.ceil(watch.remaining)
    elif watch.remaining < math.inf:
        arguments["timelimit"] = max(watch.remaining, 0.01)
    with LoggingIntercept(module="pyomo", level=logging.WARNING):
        try:
            results = solver.solve(model, load_solutions=False, options=options, **arguments)
            if loaded := len(results.solution) > 0:
                model.solutions.load_from(results)
        except Exception as error:  # as above
            if settings.options:
                raise InputError(
                    f"{name} failed with the options {dict(settings.options)}: {error}"
                ) from None
            return Result("failed", f"{type(error).__name__}: {error}")
    message = str(results.solver.termination_condition)
    stop = STOPS.get(message, "failed")
    proves = name.startswith(PROVERS) or not (program.nonconvex or name.startswith(_LOCAL))
    if not proves:
        local: dict[Stop, Stop] = {"converged": "local_optimum", "infeasible": "local_infeasible"}
        stop = local.get(stop, stop)
    if stop == "infeasible":
        return Result(stop, message, bound=-np.inf)
    point = (
        point_of(model, program)
        if loaded and any(v.value is not None for v in variables_of(model, program))
        else None
    )
    if point is not None and len(getattr(model, "dual", ())):
        duals = np.array([model.dual.get(row, 0.0) for row in rows_of(model, program)])
        # Solvers disagree on the sign of a maximisation's duals. Either gives a valid bound.
        return Result(stop, message, point, duals=min((duals, -duals), key=program.dual_bound))
    ends = [
        end for end in (results.problem.lower_bound, results.problem.upper_bound) if end is not None
    ]
    trusted = proves and (stop == "converged" or name.startswith(PROVERS))
    return Result(stop, message, point, float(max(ends)) if trusted and len(ends) == 2 else None)
