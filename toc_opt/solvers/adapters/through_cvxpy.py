"""Any solver that CVXPY can drive."""

import warnings
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from typing import Any

import cvxpy as cp
import numpy as np

from toc_opt.deadline import Stop
from toc_opt.errors import InputError, NotInstalledError, UnsuitableError
from toc_opt.models.program import Program
from toc_opt.models.views.cvxpy_model import CvxpyModel, cvxpy_model
from toc_opt.solvers.adapters.dialects import dialect_of
from toc_opt.solvers.adapters.interface import SOLVER_GAP_SHARE, Result
from toc_opt.solvers.adapters.statuses import (
    HIGHS_PROOF_TOLERANCE,
    bound_within_gap,
    failure,
    own_bound,
)
from toc_opt.solvers.settings import Settings

STOPS: dict[str, Stop] = {
    "optimal": "converged",
    "optimal_inaccurate": "limit",
    "user_limit": "limit",
    "infeasible": "infeasible",
    "unbounded": "unbounded",
    "unbounded_inaccurate": "unbounded",
    "infeasible_or_unbounded": "infeasible",
    "infeasible_inaccurate": "limit",  # also what CVXPY calls a limit reached without a point
}
"""By CVXPY's status."""

_REQUIRED_GROUPS = {"MOSEK": "mosek_params", "SCIPY": "scipy_options", "CPLEX": "cplex_params"}
"""The keywords under which CVXPY takes some solvers' own options."""

_OPTIONAL_GROUPS = {"SCIP": "scip_params", "HIGHS": "highs_options"}
"""The same for solvers whose options it also takes directly."""


def solve(program: Program, settings: Settings) -> Result:
    """Solve with the solver that `settings.solver` names.

    It goes through the three steps of ``Problem.solve``, to keep the solver's raw output.
    """
    name = settings.solver.upper()
    installed = cp.installed_solvers()
    if name not in installed:
        raise NotInstalledError(f"CVXPY finds no solver {name!r}; it has {', '.join(installed)}")
    model = cvxpy_model(program)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            options = _options(name, program, settings)
            data, chain, inverse = model.problem.get_problem_data(name, solver_opts=options)
        except cp.SolverError as error:
            raise UnsuitableError(f"cvxpy:{name} cannot take this program: {error}") from None
        try:
            options = _options(name, program, settings)  # compiling has used some of the time
            raw = chain.solve_via_data(model.problem, data, solver_opts=options)
        except Exception as error:  # each solver raises its own kinds
            return failure(name, error, settings)
        # Without a point CVXPY may raise, though the solver has a reason to give and a bound.
        with suppress(cp.SolverError, ValueError, KeyError):
            model.problem.unpack_results(raw, chain, inverse)
    result = _outcome(name, raw, model, settings)
    if model.problem.status in cp.settings.SOLUTION_PRESENT:
        result = replace(result, point=model.point())
    return result if program.branching else _with_duals(result, model)


def _options(name: str, program: Program, settings: Settings) -> dict[str, Any]:
    """Return the user's options with ours, at the level where CVXPY looks for them."""
    dialect = dialect_of(name.lower())
    given = dict(settings.options)
    if name in _REQUIRED_GROUPS:
        group = _REQUIRED_GROUPS[name]
        given[group] = dialect.options(given.get(group, {}), settings, program)
        return given
    if name in _OPTIONAL_GROUPS:
        grouped = given.pop(_OPTIONAL_GROUPS[name], {})
        given = grouped | given
    elif name == "XPRESS":
        given = _xpress_controls(given)
    return dialect.options(given, settings, program)


def _xpress_controls(given: dict[str, Any]) -> dict[str, Any]:
    """Return options in lower case. CVXPY would silently skip any others, and unknown ones."""
    controls = vars(import_module("xpress").controls)
    for name, value in given.items():
        is_for_cvxpy = name in ("write_mps", "save_iis")
        if not is_for_cvxpy and name.lower() not in controls:
            raise InputError(f"XPRESS rejects the option {name} = {value!r}")
    return {name.lower(): value for name, value in given.items()}


def _outcome(name: str, raw: Any, model: CvxpyModel, settings: Settings) -> Result:
    """Return the solver's stop and message, and its own bound on an integer program."""
    status = model.problem.status or "solver_error"
    result = Result(STOPS.get(status, "failed"), status)
    read_outcome = dialect_of(name.lower()).outcome
    # CVXPY hands every solver a minimisation, so a solver's own bound is the negative of ours.
    if name == "XPRESS":  # CVXPY keeps neither its model nor its bound
        met_our_gap = result.stop == "converged" and not settings.options
        gap = SOLVER_GAP_SHARE * settings.gap
        bound = bound_within_gap(model.problem.value, gap) if met_our_gap else None
    elif read_outcome is not None:
        result = read_outcome(raw["model"])
        bound = _negated(result.bound)
    elif name == "HIGHS":
        result = replace(result, tolerance=HIGHS_PROOF_TOLERANCE)
        bound = _negated(raw["info"].mip_dual_bound)
    elif name == "SCIPY":
        bound = _negated(raw.get("mip_dual_bound"))
    else:
        return result
    if not (model.program.branching or model.program.vector_cones):
        bound = None
    return replace(result, bound=own_bound(result.stop, bound))


def _negated(bound: float | None) -> float | None:
    return None if bound is None else -bound


def _with_duals(result: Result, model: CvxpyModel) -> Result:
    """Return the result with the multipliers of rows and cones, if the solver gave them all."""
    by_block = [rows.dual_value for rows in model.constraints.values()]
    by_batch = [cones.dual_value for cones in model.cones]
    if any(duals is None for duals in (*by_block, *by_batch)):
        return result
    duals = np.concatenate([np.ravel(block) for block in by_block])
    matrices = []
    for batch in by_batch:
        side = batch.shape[-1]
        matrices += list(np.reshape(batch, (-1, side, side)))
    return replace(result, duals=duals, cone_duals=tuple(matrices))
