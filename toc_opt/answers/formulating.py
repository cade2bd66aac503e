"""A problem as a program, a model or a file for the user's own solver, within any margin."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from toc_opt.answers.margins import confidence_for, margin_for_model
from toc_opt.errors import UnsuitableError
from toc_opt.models.catalogue import formulation_within
from toc_opt.models.exporting import Export, default_formulation, write_formulation
from toc_opt.models.occupation import Formulation
from toc_opt.models.views.reading import read_model
from toc_opt.problems.problem import Problem
from toc_opt.support.files import PathLike

if TYPE_CHECKING:
    from toc_opt.models.views.cvxpy_model import CvxpyModel


def formulate(
    problem: Problem | Any,
    budget: float | None = None,
    name: str | None = None,
    *,
    confidence: float | None = None,
) -> Formulation:
    """Return the problem as a program. Under `max_memory`, it is over state and memory.

    Parameters
    ----------
    problem : Problem, or a model from `toc_opt.to_pyomo` or `toc_opt.to_cvxpy`
        A model brings its budget, formulation and confidence, and all that you added. What no
        limit can state is the formulation's `extension`.
    budget : float, optional
        It defaults to the problem's, except that "always-ask" then has none.
    name : str, optional
        The formulation; by default the simplest exact one.
    confidence : float, optional
        As for `solve`. The program of an estimated problem has the tighter limits, and the
        formulation's `margin` says by how much.
    """
    stated = read_model(problem, prefer_limits=True).overridden(name, confidence)
    problem = stated.problem
    extension = stated.extension
    unlimited = budget is None and stated.formulation == "always-ask"
    budget = 1.0 if unlimited else problem.budget_in_force(budget)
    confidence = confidence_for(problem, stated.confidence)
    margin = margin_for_model(problem, budget, confidence, extension=extension)
    formulation = formulation_within(problem, budget, stated.formulation, margin)
    return replace(formulation, extension=extension)


def export(
    problem: Problem | Any,
    path: PathLike,
    budget: float | None = None,
    formulation: str | None = None,
    *,
    confidence: float | None = None,
) -> Export:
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
    default = default_formulation(path)
    stated = read_model(problem, prefer_limits=True)
    if stated.extension is not None:
        default = None
    chosen = formulate(stated, budget, formulation or default, confidence=confidence)
    return write_formulation(chosen, path)


def to_pyomo(formulation: Formulation | Problem) -> Any:
    """Return the formulation as a ``ConcreteModel`` that maximises ``objective``.

    Variables and constraints are indexed by labels: ``model.asks["low"]``, ``model.flow["low"]``,
    ``model.budget``. Add variables, constraints or an objective and pass it to `toc_opt.solve`, or
    solve it yourself and pass it to `toc_opt.solution_from`.

    Parameters
    ----------
    formulation : Formulation or Problem
        From `toc_opt.formulate`. A problem stands for ``formulate(problem)``.
    """
    from toc_opt.models.views.pyomo_model import pyomo_view

    return pyomo_view(_unextended(formulation))


def to_cvxpy(formulation: Formulation | Problem) -> "CvxpyModel":
    """Return a convex or mixed-integer formulation as a CVXPY problem that maximises.

    Parameters
    ----------
    formulation : Formulation or Problem
        From `toc_opt.formulate`. A problem stands for ``formulate(problem)``.
    """
    from toc_opt.models.views.cvxpy_model import cvxpy_view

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


def as_formulation(given: Formulation | Problem | Any) -> Formulation:
    """Return a formulation as it is, and the default one of anything else."""
    return given if isinstance(given, Formulation) else formulate(given)
