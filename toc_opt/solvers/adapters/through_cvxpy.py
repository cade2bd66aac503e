"""Any solver that CVXPY can drive."""

import warnings
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import cvxpy as cp
import numpy as np

from toc_opt.deadline import Stop
from toc_opt.errors import InputError, NotInstalledError, UnsuitableError
from toc_opt.models.program import Program
from toc_opt.models.views.cvxpy_model import CvxpyModel, cvxpy_model
from toc_opt.solvers.adapters.dialects import DIALECTS, Dialect, failure, own_bound, within_gap
from toc_opt.solvers.adapters.interface import Result
from toc_opt.solvers.settings import Settings

STOPS: dict[str, Stop] = {
    "optimal": "converged",
    "optimal_inaccurate": "limit",
    "user_limit": "limit",
    "infeasible": "infeasible",
    "infeasible_or_unbounded": "infeasible",
    "infeasible_inaccurate": "limit",  # also what CVXPY calls a limit reached without a point
}
_GROUPS = {
    "SCIP": "scip_params",
    "MOSEK": "mosek_params",
    "SCIPY": "scipy_options",
    "CPLEX": "cplex_params",
    "HIGHS": "highs_options",
}
"""The keywords under which CVXPY takes some solvers' own options."""


def _options(name: str, program: Program, settings: Settings) -> dict[str, Any]:
    dialect, given = DIALECTS.get(name.lower(), Dialect()), dict(settings.options)
    group = _GROUPS.get(name)
    if name in ("HIGHS", "SCIP"):  # these take options at either level
        given = given.pop(str(group), {}) | given
    if name == "XPRESS":
        given = _xpress_controls(given)
    if group is None or name in ("HIGHS", "SCIP"):
        return dialect.options(given, settings, program)
    return given | {group: dialect.options(given.get(group, {}), settings, program)}


def _xpress_controls(given: dict[str, Any]) -> dict[str, Any]:
    """Return options in lower case. CVXPY would silently skip any others, and unknown ones."""
    controls = vars(import_module("xpress").controls)
    for name, value in given.items():
        if name not in ("write_mps", "save_iis") and name.lower() not in controls:
            raise InputError(f"XPRESS rejects the option {name} = {value!r}")
    return {name.lower(): value for name, value in given.items()}


def _outcome(name: str, raw: Any, model: CvxpyModel, settings: Settings) -> Result:
    """Return the solver's stop and message, and its own bound on an integer program."""
    status = model.problem.status or "solver_error"
    result, least = Result(STOPS.get(status, "failed"), status), None
    if name == "XPRESS":  # CVXPY keeps neither its model nor its bound
        plain = result.stop == "converged" and not settings.options
        most = within_gap(model.problem.value, settings.gap / 2) if plain else None
        least = None if most is None else -most
    elif read := DIALECTS.get(name.lower(), Dialect()).outcome:
        result = read(raw["model"])
        least = result.bound
    elif name == "HIGHS":
        result, least = replace(result, tolerance=1e-8), raw["info"].mip_dual_bound
    elif name == "SCIPY":
        least = raw.get("mip_dual_bound")
    else:
        return result
    # CVXPY hands every solver a minimisation.
    bound = -least if model.program.branching and least is not None else None
    return replace(result, bound=own_bound(result.stop, bound))


def _with_solution(result: Result, model: CvxpyModel) -> Result:
    if model.problem.status in cp.settings.SOLUTION_PRESENT:
        result = replace(result, point=model.point())
    duals = [row.dual_value for row in (*model.constraints.values(), *model.cones)]
    if model.program.branching or any(dual is None for dual in duals):
        return result
    rows = len(model.constraints)
    cones = tuple(
        matrix for batch in duals[rows:] for matrix in np.reshape(batch, (-1, *batch.shape[-2:]))
    )
    return replace(
        result, duals=np.concatenate([np.ravel(d) for d in duals[:rows]]), cone_duals=cones
    )


def solve(program: Program, settings: Settings) -> Result:
    """Solve with the solver that `settings.solver` names."""
    name = settings.solver.upper()
    if name not in (installed := cp.installed_solvers()):
        raise NotInstalledError(f"CVXPY finds no solver {name!r}; it has {', '.join(installed)}")
    model, options = cvxpy_model(program), partial(_options, name, program, settings)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            data, chain, inverse = model.problem.get_problem_data(name, solver_opts=options())
        except cp.SolverError as error:
            raise UnsuitableError(f"cvxpy:{name} cannot take this program: {error}") from None
        try:
            raw = chain.solve_via_data(model.problem, data, solver_opts=options())
        except Exception as error:  # each solver raises its own kinds
            return failure(name, error, settings)
        # Without a point CVXPY may raise, though the solver has a reason to give and a bound.
        with suppress(cp.SolverError, ValueError, KeyError):
            model.problem.unpack_results(raw, chain, inverse)
    return _with_solution(_outcome(name, raw, model, settings), model)
