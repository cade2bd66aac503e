"""Optimization models for budgeted transfer of control: when should an agent ask a human?

Each name below is imported on first use, so that a command loads only what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    pass

_HOMES = {
    "errors": ["InputError", "NotInstalledError", "UnsuitableError"],
    "problems.problem": ["Problem"],
    "problems.problem_file": ["load", "save"],
    "problems.build": ["from_frames"],
    "problems.from_arrays": ["from_arrays"],
    "problems.options": ["with_rules"],
    "problems.structure": ["problem_class"],
    "policies.policy": ["Policy"],
    "policies.evaluation": ["Evaluation", "evaluate"],
    "policies.policy_file": ["load_policy", "save_policy"],
    "policies.runtime": ["Agent"],
    "policies.simulation": ["Simulation", "simulate"],
    "models.occupation": ["Formulation"],
    "models.catalogue": ["formulate"],
    "models.pyomo_model": ["to_pyomo"],
    "models.cvxpy_model": ["to_cvxpy"],
    "models.exporting": ["export"],
    "answers.solution": ["Solution"],
    "answers.solving": ["solve"],
    "answers.own_solver": ["solution_from"],
    "answers.references": ["baselines"],
    "answers.comparison": ["Comparison", "compare"],
    "answers.curve": ["Frontier", "frontier"],
    "display.page": ["report"],
    "planning.planner": ["plan"],
    "planning.causal": ["CausalModel"],
    "planning.diagnosis": ["diagnose"],
    "planning.elicit": ["elicit"],
    "learning.estimation": ["estimate"],
    "learning.resampling": ["uncertainty", "solve_with_confidence"],
}
_HOME = {name: home for home, names in _HOMES.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _HOME:
        raise AttributeError(f"module 'toc_opt' has no attribute {name!r}")
    return getattr(import_module(f"toc_opt.{_HOME[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOME)
