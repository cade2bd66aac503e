"""A problem or a fleet as a program, a model or a file for the user's own solver."""

from typing import TYPE_CHECKING, Any

from toc_opt.answers.formulating import as_formulation, formulation_of
from toc_opt.errors import InputError, UnsuitableError
from toc_opt.fleets.fleet import Fleet
from toc_opt.fleets.model import FleetFormulation, fleet_formulation
from toc_opt.models.exporting import (
    Export,
    checked_writer,
    default_formulation,
    write_formulation,
    write_linear,
)
from toc_opt.models.occupation import Formulation
from toc_opt.models.views.reading import read_model
from toc_opt.problems.problem import Problem
from toc_opt.support.files import PathLike

if TYPE_CHECKING:
    from toc_opt.models.views.cvxpy_model import CvxpyModel


def formulate(
    problem: Problem | Fleet | Any,
    budget: float | None = None,
    name: str | None = None,
    *,
    confidence: float | None = None,
) -> Formulation | FleetFormulation:
    """Return the problem as a program. Under `max_memory`, it is over state and memory.

    For a fleet it is the relaxation, in which the capacity holds only in expectation.

    Parameters
    ----------
    problem : Problem, Fleet, or a model from `toc_opt.to_pyomo` or `toc_opt.to_cvxpy`
        A model brings its budget, formulation and confidence, and all that you added. What no
        limit can state is the formulation's `extension`.
    budget : float, optional
        It defaults to the problem's, except that "always-ask" then has none.
    name : str, optional
        The formulation; by default the simplest exact one. A fleet has "by-step" and "steady".
    confidence : float, optional
        As for `solve`. The program of an estimated problem has the tighter limits, and the
        formulation's `margin` says by how much.
    """
    if isinstance(problem, Fleet | FleetFormulation):
        return _relaxation(problem, name, budget=budget, confidence=confidence)
    return formulation_of(problem, budget, name, confidence=confidence)


def export(
    problem: Problem | Fleet | Any,
    path: PathLike,
    budget: float | None = None,
    formulation: str | None = None,
    *,
    confidence: float | None = None,
) -> Export[Any]:
    """Write the problem's program to a model file, or a model with all that you added to it.

    Parameters
    ----------
    problem, budget, confidence
        As for `formulate`. Any margin is the result's ``formulation.margin``.
    path : str or Path
        It ends in ``.mps``, ``.lp``, ``.nl`` or ``.dat-s`` (SDPA).
    formulation : str, optional
        By default the simplest exact one, or "sdp" for an SDPA file. A model with variables or an
        objective of your own keeps its formulation.
    """
    if isinstance(problem, Fleet | FleetFormulation):
        checked_writer(path)
        relaxed = _relaxation(problem, formulation, budget=budget, confidence=confidence)
        return write_linear(relaxed, path, relaxed.fleet.name, sign=relaxed.fleet.sign)
    default = default_formulation(path)
    stated = read_model(problem, prefer_limits=True)
    if stated.extension is not None:
        default = None
    chosen = formulation_of(stated, budget, formulation or default, confidence=confidence)
    return write_formulation(chosen, path)


def to_pyomo(formulation: Formulation | Problem | FleetFormulation | Fleet) -> Any:
    """Return the formulation as a ``ConcreteModel`` that maximises ``objective``.

    Variables and constraints are indexed by labels: ``model.asks["low"]``, ``model.flow["low"]``,
    ``model.budget``. Add variables, constraints or an objective and pass it to `toc_opt.solve`, or
    solve it yourself and pass it to `toc_opt.solution_from`.

    Parameters
    ----------
    formulation : Formulation, Problem or Fleet
        From `toc_opt.formulate`. A problem or a fleet stands for its default formulation. A fleet's
        model is for your own solver, and is not read back.
    """
    from toc_opt.models.views.pyomo_model import pyomo_model, pyomo_view

    if isinstance(formulation, Fleet | FleetFormulation):
        relaxed = _relaxation(formulation)
        return pyomo_model(relaxed.program, relaxed.fleet.name)
    return pyomo_view(_unextended(formulation))


def to_cvxpy(formulation: Formulation | Problem | FleetFormulation | Fleet) -> "CvxpyModel":
    """Return a convex or mixed-integer formulation as a CVXPY problem that maximises.

    Parameters
    ----------
    formulation : Formulation, Problem or Fleet
        From `toc_opt.formulate`. A problem or a fleet stands for its default formulation. A fleet's
        model is for your own solver, and is not read back.
    """
    from toc_opt.models.views.cvxpy_model import cvxpy_model, cvxpy_view

    if isinstance(formulation, Fleet | FleetFormulation):
        return cvxpy_model(_relaxation(formulation).program)
    return cvxpy_view(_unextended(formulation))


def _unextended(given: Formulation | Problem) -> Formulation:
    """Return the formulation, unless a new model of it would lose what the user added."""
    formulation = as_formulation(given)
    if formulation.extension is not None:
        raise UnsuitableError(
            "this formulation has variables, rows or an objective of your own, which a new model "
            "would lose; go on with the model that you added them to"
        )
    return formulation


def _relaxation(
    given: Fleet | FleetFormulation,
    name: str | None = None,
    *,
    budget: float | None = None,
    confidence: float | None = None,
) -> FleetFormulation:
    if budget is not None or confidence is not None:
        raise InputError("a fleet takes no budget or confidence, since its capacity is the limit")
    if isinstance(given, Fleet):
        return fleet_formulation(given, name)
    return given if name in (None, given.name) else fleet_formulation(given.fleet, name)
