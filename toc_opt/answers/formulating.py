"""A problem as a program, a model or a file for the user's own solver, within any margin."""

from typing import TYPE_CHECKING, Any

from toc_opt.answers.margins import confidence_for, margin_for_model
from toc_opt.models.catalogue import formulation_within
from toc_opt.models.exporting import Export, default_formulation, write_formulation
from toc_opt.models.occupation import Formulation
from toc_opt.models.views.reading import problem_from, read_model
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
        A model brings its budget, formulation and confidence, and the constraints that you added.
    budget : float, optional
        It defaults to the problem's, except that "always-ask" then has none.
    name : str, optional
        The formulation; by default the simplest exact one.
    confidence : float, optional
        As for `solve`. The program of an estimated problem has the tighter limits, and the
        formulation's `margin` says by how much.
    """
    stated = read_model(problem, prefer_limits=True).overridden(name, confidence)
    problem = stated.problem if stated.extension is None else problem_from(problem)
    name = stated.formulation
    confidence = stated.confidence
    unlimited = budget is None and name == "always-ask"
    budget = 1.0 if unlimited else problem.budget_in_force(budget)
    margin = margin_for_model(problem, budget, confidence_for(problem, confidence))
    return formulation_within(problem, budget, name, margin)


def export(
    problem: Problem | Any,
    path: PathLike,
    budget: float | None = None,
    formulation: str | None = None,
    *,
    confidence: float | None = None,
) -> Export:
    """Write the problem's program to a model file.

    Parameters
    ----------
    problem, budget, confidence
        As for `formulate`. Any margin is the result's ``formulation.margin``.
    path : str or Path
        It ends in ``.mps``, ``.lp``, ``.nl`` or ``.dat-s`` (SDPA).
    formulation : str, optional
        By default the simplest exact one, or "sdp" for an SDPA file.
    """
    default = default_formulation(path)
    chosen = formulate(problem, budget, formulation or default, confidence=confidence)
    return write_formulation(chosen, path)


def to_pyomo(formulation: Formulation | Problem) -> Any:
    """Return the formulation as a ``ConcreteModel`` that maximises ``objective``.

    Variables and constraints are indexed by labels: ``model.asks["low"]``, ``model.flow["low"]``,
    ``model.budget``. Add linear constraints and pass it to `toc_opt.solve`, or solve it yourself
    and pass it to `toc_opt.solution_from`.

    Parameters
    ----------
    formulation : Formulation or Problem
        From `toc_opt.formulate`. A problem stands for ``formulate(problem)``.
    """
    from toc_opt.models.views.pyomo_model import pyomo_view

    return pyomo_view(as_formulation(formulation))


def to_cvxpy(formulation: Formulation | Problem) -> "CvxpyModel":
    """Return a convex or mixed-integer formulation as a CVXPY problem that maximises.

    Parameters
    ----------
    formulation : Formulation or Problem
        From `toc_opt.formulate`. A problem stands for ``formulate(problem)``.
    """
    from toc_opt.models.views.cvxpy_model import cvxpy_view

    return cvxpy_view(as_formulation(formulation))


def as_formulation(given: Formulation | Problem | Any) -> Formulation:
    """Return a formulation as it is, and the default one of anything else."""
    return given if isinstance(given, Formulation) else formulate(given)
