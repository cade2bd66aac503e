"""The formulations by name, and the choice among them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from toc_opt.core.core import Core
from toc_opt.errors import UnsuitableError, unknown
from toc_opt.models.beliefs import belief_lp
from toc_opt.models.integer_form import integer_form
from toc_opt.models.linear_forms import always_ask_lp, autonomous_lp, exact_lp
from toc_opt.models.moments import moment_form, rlt_form
from toc_opt.models.occupation import Formulation
from toc_opt.models.product_forms import printed_form, product_form
from toc_opt.problems.margins import Margin, tightened
from toc_opt.problems.problem import Problem, budgeted
from toc_opt.reductions.memory import FixedMemory

FORMULATIONS: dict[str, Callable[[Core], Formulation]] = {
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


def formulation_of(core: Core, name: str | None = None) -> Formulation:
    """Return a reduced problem as a program: by default the simplest exact one."""
    name = name or _simplest_exact(core)
    if name not in FORMULATIONS:
        raise unknown("formulation", name, list(FORMULATIONS))
    if core.deterministic and name != "mip":
        raise UnsuitableError(f"the formulation {name} cannot keep a policy deterministic; use mip")
    if name == "mip" and not core.deterministic:
        raise UnsuitableError(
            "the formulation mip is for deterministic policies; set the option deterministic"
        )
    return FORMULATIONS[name](core)


def _simplest_exact(core: Core) -> str:
    if core.deterministic:
        return "mip"
    if core.fresh:
        return "lp"
    return "product"


def _memory_can_help(core: Core) -> bool:
    """Return False for a fresh problem, where some randomised table is best among all policies."""
    return core.deterministic or not core.fresh


def fixed_memory(problem: Problem, budget: float) -> FixedMemory | None:
    """Return the product of state and memory, if the options ask for one and it could add value."""
    core = budgeted(problem.reduced.core, budget)
    memory_values = problem.rules.max_memory
    if memory_values and _memory_can_help(core):
        return FixedMemory(core, memory_values)
    return None


def formulation_within(
    problem: Problem, budget: float, name: str | None, margin: Margin | None
) -> Formulation:
    """Return the program of a problem and budget as stated, with any margin taken off."""
    tight_problem, tight_budget = tightened(problem, budget, margin.amounts if margin else {})
    core = budgeted(tight_problem.reduced.core, tight_budget)
    with_memory = fixed_memory(tight_problem, tight_budget)
    if with_memory is not None:
        core = with_memory.core
    elif problem.rules.memory and _memory_can_help(core):
        raise UnsuitableError(
            "a formulation needs a fixed number of memory values; set max_memory (--max-memory)"
        )
    return replace(formulation_of(core, name), problem=problem, budget=budget, margin=margin)
