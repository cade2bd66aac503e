"""A problem, or a model with all that was added to it, as a program within any margin."""

from dataclasses import replace
from typing import Any

from toc_opt.answers.margins import confidence_for, margin_for_model
from toc_opt.models.catalogue import formulation_within
from toc_opt.models.occupation import Formulation
from toc_opt.models.views.reading import read_model
from toc_opt.problems.problem import Problem


def formulation_of(
    problem: Problem | Any,
    budget: float | None = None,
    name: str | None = None,
    *,
    confidence: float | None = None,
) -> Formulation:
    """Return what `toc_opt.formulate` does for a problem or a model."""
    stated = read_model(problem, prefer_limits=True).overridden(name, confidence)
    problem = stated.problem
    extension = stated.extension
    unlimited = budget is None and stated.formulation == "always-ask"
    budget = 1.0 if unlimited else problem.budget_in_force(budget)
    confidence = confidence_for(problem, stated.confidence)
    margin = margin_for_model(problem, budget, confidence, extension=extension)
    formulation = formulation_within(problem, budget, stated.formulation, margin)
    return replace(formulation, extension=extension)


def as_formulation(given: Formulation | Problem | Any) -> Formulation:
    """Return a formulation as it is, and the default one of anything else."""
    return given if isinstance(given, Formulation) else formulation_of(given)
