"""SCIP, for any program without cones, by spatial branch and bound."""

from typing import Any

import numpy as np
import pyscipopt
from pyscipopt.scip import Expr, Term

from toc_opt.deadline import Deadline, Stop
from toc_opt.errors import InputError
from toc_opt.models.program import Program
from toc_opt.solvers.adapters.dialects import DIALECTS, SCIP_STOPS
from toc_opt.solvers.adapters.interface import Result
from toc_opt.solvers.settings import Settings


def _built(program: Program, deadline: Deadline) -> tuple[Any, list[Any]] | None:
    """Return the model and its variables, or None if time runs out first."""
    model = pyscipopt.Model()
    model.hideOutput()
    x = [
        model.addVar(vtype="I" if integer else "C", ub=None if upper == np.inf else upper, obj=gain)
        for integer, upper, gain in zip(
            program.integer, program.upper.tolist(), program.objective.tolist(), strict=True
        )
    ]
    model.setMaximize()
    matrix, terms = program.matrix, program.products
    quadratic = np.searchsorted(terms.row, np.arange(len(program.limit) + 1))
    for row, limit in enumerate(program.limit.tolist()):
        if deadline.passed:
            return None
        entries = slice(*matrix.indptr[row : row + 2])
        body = {
            Term(x[at]): value
            for at, value in zip(
                matrix.indices[entries].tolist(), matrix.data[entries].tolist(), strict=True
            )
        }
        for at in range(*quadratic[row : row + 2]):
            body[Term(x[terms.left[at]], x[terms.right[at]])] = float(terms.coefficient[at])
        model.addCons(Expr(body) == limit if program.equal[row] else Expr(body) <= limit)
    return model, x


def solve(program: Program, settings: Settings) -> Result:
    """Solve to the gap, and return SCIP's best point and its own bound."""
    deadline = settings.deadline
    if (built := _built(program, deadline)) is None:
        return Result(deadline.stop("time_limit"), "the model was not yet built")
    model, x = built
    options = DIALECTS["scip"].options(settings.options, settings, program)
    for name, value in {"randomization/randomseedshift": settings.seed % 2**31, **options}.items():
        try:
            model.setParam(name, value)
        except (KeyError, ValueError, TypeError, OverflowError):
            raise InputError(f"SCIP rejects the option {name} = {value!r}") from None

    def bound() -> float:
        claim = model.getDualbound()
        return float(claim if abs(claim) < 1e19 else np.sign(claim) * np.inf)

    def result(stop: Stop, message: str) -> Result:
        best = model.getBestSol() if model.getNSols() else None
        point = None if best is None else np.array([best[variable] for variable in x])
        own = None if stop == "failed" else -np.inf if stop == "infeasible" else bound()
        return Result(stop, message, point, own, tolerance=1e-7)

    def report(_: Any, event: Any) -> None:
        if not solving:  # SCIP also sends events while it frees its tree
            return
        if deadline.keep and event.getType() == events.BESTSOLFOUND:
            deadline.keep(result("limit", ""))
        deadline.report(
            model.getSolObjVal(model.getBestSol()) if model.getNSols() else None, bound()
        )
        if deadline.interrupted:
            model.interruptSolve()

    events = pyscipopt.SCIP_EVENTTYPE
    model.attachEventHandlerCallback(report, [events.BESTSOLFOUND, events.DUALBOUNDIMPROVED])
    solving = True
    try:
        model.optimizeNogil()  # lets progress and the watch on a parent process run
    except Exception as error:  # PySCIPOpt raises nothing narrower for numerical trouble
        return Result("failed", str(error))
    finally:
        solving = False
    status = model.getStatus()
    if status == "userinterrupt":
        deadline.interrupt()
    return result(SCIP_STOPS.get(status, "failed"), status)
