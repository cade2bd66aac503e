"""SCIP, for any program without semidefinite cones, by spatial branch and bound."""

import math
from typing import Any

import numpy as np
import pyscipopt
from pyscipopt.scip import Expr, Term

from toc_opt.deadline import Deadline, Stop
from toc_opt.errors import InputError
from toc_opt.models.program import Program
from toc_opt.solvers.adapters.dialects import DIALECTS
from toc_opt.solvers.adapters.interface import SEED_RANGE, SOLVER_INFINITY, Result
from toc_opt.solvers.adapters.statuses import PROOF_TOLERANCE, SCIP_STOPS
from toc_opt.solvers.settings import Settings

_NEW_POINT = pyscipopt.SCIP_EVENTTYPE.BESTSOLFOUND
_NEW_BOUND = pyscipopt.SCIP_EVENTTYPE.DUALBOUNDIMPROVED


def solve(program: Program, settings: Settings) -> Result:
    """Solve to the gap, and return SCIP's best point and its own bound."""
    deadline = settings.deadline
    model = pyscipopt.Model()
    model.hideOutput()
    x = _add_variables(model, program)
    model.setMaximize()
    for row in range(len(program.limit)):
        if deadline.passed:
            return Result(deadline.stop("time_limit"), "the model was not yet built")
        model.addCons(_relation(x, program, row))
    for batch in program.vector_cones:
        for relation in batch.relations(x, pyscipopt.log):
            model.addCons(relation)
    _configure(model, program, settings)

    def on_event(_: Any, event: Any) -> None:
        if solving:  # SCIP also sends events while it frees its tree
            _report(model, x, event, deadline)

    model.attachEventHandlerCallback(on_event, [_NEW_POINT, _NEW_BOUND])
    solving = True
    try:
        model.optimizeNogil()  # lets progress and the watch on a parent process run
    except Exception as error:  # PySCIPOpt raises nothing narrower for numerical trouble
        return Result("failed", str(error))
    finally:
        solving = False
    status = model.getStatus()
    stop = SCIP_STOPS.get(status, "failed")
    if stop == "interrupted":  # SCIP catches Ctrl-C itself
        deadline.interrupt()
    return _result(model, x, stop, status)


def _add_variables(model: Any, program: Program) -> list[Any]:
    kinds = np.where(program.integer, "I", "C").tolist()
    lower = np.maximum(program.lower, -model.infinity()).tolist()
    upper = np.minimum(program.upper, model.infinity()).tolist()
    columns = zip(kinds, lower, upper, program.objective.tolist(), strict=True)
    return [model.addVar(vtype=kind, lb=lb, ub=ub, obj=gain) for kind, lb, ub, gain in columns]


def _relation(x: list[Any], program: Program, row: int) -> Any:
    """Return one row of the program as an equation or an inequality."""
    matrix = program.matrix
    entries = slice(matrix.indptr[row], matrix.indptr[row + 1])
    linear = zip(matrix.indices[entries].tolist(), matrix.data[entries].tolist(), strict=True)
    body = {Term(x[column]): coefficient for column, coefficient in linear}
    terms = program.products
    for at in range(program.first_product[row], program.first_product[row + 1]):
        body[Term(x[terms.left[at]], x[terms.right[at]])] = float(terms.coefficient[at])
    limit = float(program.limit[row])
    return Expr(body) == limit if program.equal[row] else Expr(body) <= limit


def _configure(model: Any, program: Program, settings: Settings) -> None:
    options = {"randomization/randomseedshift": settings.seed % SEED_RANGE}
    options |= DIALECTS["scip"].options(settings.options, settings, program)
    for name, value in options.items():
        try:
            model.setParam(name, value)
        except (KeyError, ValueError, TypeError, OverflowError):
            raise InputError(f"SCIP rejects the option {name} = {value!r}") from None


def _report(model: Any, x: list[Any], event: Any, deadline: Deadline) -> None:
    """Pass on a new point or bound, and stop the search after Ctrl-C."""
    if deadline.keep is not None and event.getType() == _NEW_POINT:
        deadline.keep(_result(model, x, "limit", message=""))
    value = model.getSolObjVal(model.getBestSol()) if model.getNSols() else None
    deadline.report(value, _dual_bound(model))
    if deadline.interrupted:
        model.interruptSolve()


def _result(model: Any, x: list[Any], stop: Stop, message: str) -> Result:
    point = None
    if model.getNSols():
        best = model.getBestSol()
        point = np.array([best[variable] for variable in x])
    if stop in ("failed", "unbounded"):
        bound = None
    elif stop == "infeasible":
        bound = -math.inf
    else:
        bound = _dual_bound(model)
    return Result(stop, message, point, bound, tolerance=PROOF_TOLERANCE)


def _dual_bound(model: Any) -> float:
    bound = float(model.getDualbound())
    return bound if abs(bound) < SOLVER_INFINITY else math.copysign(math.inf, bound)
