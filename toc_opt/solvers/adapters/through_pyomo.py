"""Any solver that Pyomo can drive. A solver's *family* is its name without Pyomo's affixes."""

import logging
import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.common.log import LoggingIntercept
from pyomo.solvers.plugins.solvers.persistent_solver import PersistentSolver

from toc_opt.deadline import Stop
from toc_opt.errors import NotInstalledError, UnsuitableError
from toc_opt.models.program import Program
from toc_opt.models.views.pyomo_model import point_of, pyomo_model, rows_of, variables_of
from toc_opt.solvers.adapters.dialects import DIALECTS, SHORTEST_LIMIT, Dialect, dialect_of
from toc_opt.solvers.adapters.interface import SOLVER_GAP_SHARE, Result
from toc_opt.solvers.adapters.statuses import bound_within_gap, failure, own_bound
from toc_opt.solvers.settings import Settings
from toc_opt.support.arrays import FloatArray

STOPS: dict[str, Stop] = {
    "optimal": "converged",
    "globallyOptimal": "converged",
    "locallyOptimal": "local_optimum",
    "infeasible": "infeasible",
    "unbounded": "unbounded",
    "infeasibleOrUnbounded": "infeasible",
    "maxTimeLimit": "time_limit",
    "maxIterations": "limit",
    "maxEvaluations": "limit",
    "feasible": "limit",
    "userInterrupt": "interrupted",
}
"""By Pyomo's termination condition."""

_STOPS_IF_LOCAL: dict[Stop, Stop] = {"converged": "local_optimum", "infeasible": "local_infeasible"}

_GLOBAL_FAMILIES = ("scip", "gurobi", "baron")
"""Solvers whose bound holds on a nonconvex program. The others are taken to be local there."""

_LOCAL_FAMILIES = ("ipopt", "cyipopt", "knitro", "conopt", "snopt", "minos", "bonmin")
"""Solvers that are taken to be local on every program."""

_FAMILIES_THAT_REPORT_BOUNDS = ("highs", "scip", "gurobi", "xpress", "baron")
"""Solvers whose ``upper_bound`` is their bound. For others it may be just the objective."""

_FAMILIES_WITHOUT_CONES = ("highs", "glpk", "cbc")
_FAMILIES_WITH_ONLY_QUADRATIC_CONES = ("gurobi", "cplex", "xpress", "mosek")
"""What Pyomo's interfaces to these solvers take. Any other solver is tried."""

_MOSEK_IN_PYOMO = Dialect(seconds=("dparam.optimizer_max_time",))


def solve(program: Program, settings: Settings) -> Result:
    """Solve with the solver that `settings.solver` names."""
    name = settings.solver
    family = name.removeprefix("appsi_").partition("_")[0]
    solver = _available_solver(name)
    _check_takes_cones(name, family, program)
    model = _model(family, program, settings.start)
    arguments = _solve_arguments(family, program, settings)
    with _without_warnings():
        try:
            if isinstance(solver, PersistentSolver):
                solver.set_instance(model)
            results = solver.solve(model, load_solutions=False, **arguments)
            has_solution = len(results.solution) > 0
            if has_solution:
                # Pyomo calls some limits errors, and would not load the best point so far.
                results.solver.status = pyo.SolverStatus.ok
                model.solutions.load_from(results)
            result = _outcome(family, solver, results, program, settings)
        except Exception as error:  # each plugin raises its own kinds
            return failure(name, error, settings)
    if result.stop == "infeasible" or not has_solution:
        return result
    if all(variable.value is None for variable in variables_of(model, program)):
        return result
    return replace(result, point=point_of(model, program), duals=_duals(model, program))


def _check_takes_cones(name: str, family: str, program: Program) -> None:
    for batch in program.vector_cones:
        too_curved = batch.kind != "second-order" and family in _FAMILIES_WITH_ONLY_QUADRATIC_CONES
        if too_curved or family in _FAMILIES_WITHOUT_CONES:
            raise UnsuitableError(f"pyomo:{name} takes no {batch.kind} cones; use the backend scip")


def _without_warnings() -> Any:
    return LoggingIntercept(module="pyomo", level=logging.WARNING)


def _available_solver(name: str) -> Any:
    with _without_warnings(), suppress(Exception):  # each plugin fails in its own way
        solver = pyo.SolverFactory(name)
        if solver.available(exception_flag=False):
            return solver
    raise NotInstalledError(
        f"Pyomo finds no solver {name!r}; highs and scip_direct need no further install"
    )


def _model(family: str, program: Program, start: FloatArray | None) -> Any:
    """Return the Pyomo model at its start, with a request for multipliers where there are any."""
    model = pyomo_model(program)
    if start is not None:
        for variable, value in zip(variables_of(model, program), start.tolist(), strict=True):
            variable.set_value(value, skip_validation=True)
    if program.linear and family != "scip":
        model.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    return model


def _solve_arguments(family: str, program: Program, settings: Settings) -> dict[str, Any]:
    """Return the solver's options as Pyomo spells them, or else Pyomo's own time limit."""
    dialect = _MOSEK_IN_PYOMO if family == "mosek" else dialect_of(family)
    options = dialect.options(settings.options, settings, program)
    if family == "cplex":
        options = {name.replace(".", "_"): value for name, value in options.items()}
    elif family == "glpk" and "tmlim" in options:  # it takes only whole seconds
        options["tmlim"] = max(int(float(options["tmlim"])), 1)
    seconds = settings.deadline.remaining
    if family in DIALECTS or seconds == math.inf:
        return {"options": options}
    return {"options": options, "timelimit": max(seconds, SHORTEST_LIMIT)}


def _outcome(
    family: str, solver: Any, results: Any, program: Program, settings: Settings
) -> Result:
    """Return the solver's stop, message and own bound."""
    message = str(results.solver.termination_condition)
    stop = STOPS.get(message, "failed")
    if _is_local(family, program):
        return Result(_STOPS_IF_LOCAL.get(stop, stop), message)

    read_outcome = dialect_of(family).outcome
    native_model = getattr(solver, "_solver_model", None)
    if read_outcome is not None and native_model is not None:
        result = read_outcome(native_model)
    elif family in _FAMILIES_THAT_REPORT_BOUNDS and program.branching:
        result = Result(stop, message, bound=results.problem.upper_bound)
    elif family in ("glpk", "cbc") and stop == "converged" and not settings.options:
        # Their "optimal" is within the gap that we set, which is none for GLPK.
        gap = SOLVER_GAP_SHARE * settings.gap if family == "cbc" else 0.0
        result = Result(stop, message, bound=bound_within_gap(results.problem.lower_bound, gap))
    else:
        result = Result(stop, message)
    return replace(result, bound=own_bound(result.stop, result.bound))


def _is_local(family: str, program: Program) -> bool:
    if program.nonconvex:
        return family not in _GLOBAL_FAMILIES
    return family in _LOCAL_FAMILIES


def _duals(model: Any, program: Program) -> FloatArray | None:
    """Return the multipliers, if the solver gave any."""
    if not len(getattr(model, "dual", ())):
        return None
    duals: FloatArray = np.array([model.dual.get(row, 0.0) for row in rows_of(model, program)])
    # Solvers disagree on the sign of a maximisation's duals. Either gives a valid bound.
    return min(duals, -duals, key=program.dual_bound)
