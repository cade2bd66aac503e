"""From a Pyomo or CVXPY model back to the problem that it states."""

from typing import Any

from toc_opt.errors import InputError
from toc_opt.models.occupation import Formulation
from toc_opt.models.views.additions import Addition, ModelSource
from toc_opt.models.views.limits import with_additions
from toc_opt.problems.problem import Problem

_EXACT_FORMULATIONS = ("lp", "product", "printed", "mip")


def problem_from(model: Any) -> Problem:
    """Return the problem that a model states, with each constraint that you added as a limit.

    Parameters
    ----------
    model : Pyomo model, CVXPY view or CVXPY problem
        From `toc_opt.to_pyomo` or `toc_opt.to_cvxpy`. Bounded and fixed variables count as
        constraints. Any other change is refused by name.
    """
    problem, _ = read_model(model)
    return problem


def to_solve(model: Any, formulation: str | None = None) -> tuple[Problem, str | None]:
    """Return a model's problem, and the formulation that a backend must use, if any.

    One exact formulation serves for another, so a model of one leaves the backend free.
    """
    problem, models_formulation = read_model(model)
    if formulation:
        return problem, formulation
    if models_formulation in _EXACT_FORMULATIONS:
        return problem, None
    return problem, models_formulation


def read_model(model: Any) -> tuple[Problem, str | None]:
    """Return the problem that a model states and its formulation. A problem stands for itself."""
    if isinstance(model, Problem):
        return model, None
    source, additions = _source_and_additions(model)
    return with_additions(source, additions), source.name


def _source_and_additions(model: Any) -> tuple[ModelSource, list[Addition]]:
    """Tell the kinds of model apart by their attributes, since either library is slow to import."""
    if isinstance(model, Formulation):
        source = ModelSource.of(model)
        if source is not None:
            return source, []
    elif hasattr(model, "component_data_objects"):
        from toc_opt.models.views import pyomo_additions

        return pyomo_additions.additions_to(model)
    elif hasattr(model, "constraints"):
        from toc_opt.models.views import cvxpy_additions

        return cvxpy_additions.additions_to(model)
    kind = type(model).__name__
    raise InputError(f"expected a problem, or a model from to_pyomo or to_cvxpy, not a {kind}")
