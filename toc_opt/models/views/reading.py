"""From a Pyomo or CVXPY model back to the problem that it states."""

from typing import Any, NamedTuple

from toc_opt.errors import InputError
from toc_opt.models.occupation import Formulation
from toc_opt.models.views.additions import Addition, ModelSource
from toc_opt.models.views.limits import with_additions
from toc_opt.problems.problem import Problem

_EXACT_FORMULATIONS = ("lp", "product", "printed", "mip")


class Stated(NamedTuple):
    """What a model states. Its problem has no margin taken off, so none is taken off twice."""

    problem: Problem
    formulation: str | None = None
    confidence: float | None = None

    def overridden(self, formulation: str | None, confidence: float | None) -> "Stated":
        """Return it with those of the caller's own choices that are given."""
        if confidence is None:
            confidence = self.confidence
        return Stated(self.problem, formulation or self.formulation, confidence)


def problem_from(model: Any) -> Problem:
    """Return the problem that a model states, with each constraint that you added as a limit.

    Parameters
    ----------
    model : Pyomo model, CVXPY view or CVXPY problem
        From `toc_opt.to_pyomo` or `toc_opt.to_cvxpy`. Bounded and fixed variables count as
        constraints. Any other change is refused by name. The limits are as stated, without the
        margin of an estimated problem, which a solve finds anew.
    """
    return read_model(model).problem


def to_solve(model: Any) -> Stated:
    """Return what a model states, with only a formulation that a backend must use.

    One exact formulation serves for another, so a model of one leaves the backend free.
    """
    stated = read_model(model)
    if stated.formulation in _EXACT_FORMULATIONS:
        return stated._replace(formulation=None)
    return stated


def read_model(model: Any) -> Stated:
    """Return what a model states. A problem stands for itself."""
    if isinstance(model, Problem):
        return Stated(model)
    source, additions = _source_and_additions(model)
    confidence = source.margin.confidence if source.margin else None
    return Stated(with_additions(source, additions), source.name, confidence)


def _source_and_additions(model: Any) -> tuple[ModelSource, list[Addition]]:
    """Tell the kinds of model apart by their attributes, since either library is slow to import."""
    if isinstance(model, Formulation):
        source = ModelSource.of(model)
        if source is not None:
            return source, []
    elif hasattr(model, "component_data_objects"):
        from toc_opt.models.views import pyomo_reader

        return pyomo_reader.additions_to(model)
    elif hasattr(model, "constraints"):
        from toc_opt.models.views import cvxpy_reader

        return cvxpy_reader.additions_to(model)
    kind = type(model).__name__
    raise InputError(f"expected a problem, or a model from to_pyomo or to_cvxpy, not a {kind}")
