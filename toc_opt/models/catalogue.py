"""The formulations by name, and the choice among them."""

from collections.abc import Callable
from functools import partial

from toc_opt.errors import UnsuitableError, unknown
from toc_opt.models.beliefs import belief_lp
from toc_opt.models.integer_form import integer_form
from toc_opt.models.linear_forms import always_ask_lp, autonomous_lp, exact_lp
from toc_opt.models.moments import moment_form, rlt_form
from toc_opt.models.occupation import Formulation
from toc_opt.models.product_forms import printed_form, product_form
from toc_opt.policies.constraints import budget_of
from toc_opt.problems.problem import Problem
from toc_opt.problems.structure import reduced

FORMULATIONS: dict[str, Callable[[Problem, float], Formulation]] = {
    "lp": exact_lp,
    "autonomous": autonomous_lp,
    "always-ask": always_ask_lp,
    "product": product_form,
    "printed": printed_form,
    "mip": integer_form,
    "belief": belief_lp,
    "rlt": rlt_form,
    "sdp": moment_form,
    "sdp2": partial(moment_form, order=2),
}


def simplest_exact(problem: Problem) -> str:
    """Return the name of the simplest formulation that is exact for the problem."""
    if problem.rules.deterministic:
        return "mip"
    return "lp" if reduced(problem).draw is not None else "product"


def formulate(
    problem: Problem, budget: float | None = None, name: str | None = None
) -> Formulation:
    """Return the problem as a program: by default the simplest exact one.

    The budget defaults to the problem's, except that "always-ask" then has none.
    """
    name = name or simplest_exact(problem)
    if name not in FORMULATIONS:
        raise unknown("formulation", name, list(FORMULATIONS))
    if problem.rules.deterministic != (name == "mip"):
        raise UnsuitableError(
            f"the formulation {name} cannot keep a policy deterministic; use mip"
            if problem.rules.deterministic
            else "the formulation mip is for deterministic policies; set the option deterministic"
        )
    budget = 1.0 if budget is None and name == "always-ask" else budget_of(problem, budget)
    return FORMULATIONS[name](reduced(problem), budget)
