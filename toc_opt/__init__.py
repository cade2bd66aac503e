"""Optimization models for budgeted transfer of control: when should an agent ask a human?

Each name below is imported on first use, so that a command loads only what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from toc_opt.answers.comparison import Comparison as Comparison, compare as compare
    from toc_opt.answers.curve import Frontier as Frontier, frontier as frontier
    from toc_opt.answers.own_solver import solution_from as solution_from
    from toc_opt.answers.references import baselines as baselines
    from toc_opt.answers.solution import Solution as Solution
    from toc_opt.answers.solving import solve as solve
    from toc_opt.display.page import report as report
    from toc_opt.elicitation.elicitation_file import load_elicitation as load_elicitation
    from toc_opt.elicitation.model import Elicitation as Elicitation, Query as Query
    from toc_opt.elicitation.solving import elicit as elicit
    from toc_opt.errors import (
        InputError as InputError,
        NotInstalledError as NotInstalledError,
        UnsuitableError as UnsuitableError,
    )
    from toc_opt.learning.estimation import estimate as estimate
    from toc_opt.learning.online import learn as learn
    from toc_opt.learning.partial import value_range as value_range
    from toc_opt.learning.resampling import (
        solve_with_confidence as solve_with_confidence,
        uncertainty as uncertainty,
    )
    from toc_opt.models.catalogue import formulate as formulate
    from toc_opt.models.cvxpy_model import to_cvxpy as to_cvxpy
    from toc_opt.models.exporting import export as export
    from toc_opt.models.occupation import Formulation as Formulation
    from toc_opt.models.pyomo_model import to_pyomo as to_pyomo
    from toc_opt.planning.cassandra import load_pomdp as load_pomdp, save_pomdp as save_pomdp
    from toc_opt.planning.causal import CausalModel as CausalModel
    from toc_opt.planning.controller import (
        Controller as Controller,
        Runner as Runner,
        simulate_controller as simulate_controller,
    )
    from toc_opt.planning.diagnosis import diagnose as diagnose
    from toc_opt.planning.memory import to_pomdp as to_pomdp
    from toc_opt.planning.planner import plan as plan
    from toc_opt.planning.pomdp import BeliefFilter as BeliefFilter, Pomdp as Pomdp
    from toc_opt.policies.evaluation import Evaluation as Evaluation, evaluate as evaluate
    from toc_opt.policies.policy import Policy as Policy
    from toc_opt.policies.policy_file import load_policy as load_policy, save_policy as save_policy
    from toc_opt.policies.runtime import Agent as Agent
    from toc_opt.policies.simulation import Simulation as Simulation, simulate as simulate
    from toc_opt.problems.build import from_frames as from_frames
    from toc_opt.problems.from_arrays import from_arrays as from_arrays
    from toc_opt.problems.options import with_rules as with_rules
    from toc_opt.problems.problem import Problem as Problem
    from toc_opt.problems.problem_file import load as load, save as save
    from toc_opt.problems.structure import problem_class as problem_class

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
    "planning.cassandra": ["load_pomdp", "save_pomdp"],
    "planning.pomdp": ["BeliefFilter", "Pomdp"],
    "planning.memory": ["to_pomdp"],
    "planning.controller": ["Controller", "Runner", "simulate_controller"],
    "elicitation.model": ["Elicitation", "Query"],
    "elicitation.elicitation_file": ["load_elicitation"],
    "elicitation.solving": ["elicit"],
    "learning.estimation": ["estimate"],
    "learning.partial": ["value_range"],
    "learning.online": ["learn"],
    "learning.resampling": ["uncertainty", "solve_with_confidence"],
}
_HOME = {name: home for home, names in _HOMES.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _HOME:
        raise AttributeError(f"module 'toc_opt' has no attribute {name!r}")
    return getattr(import_module(f"toc_opt.{_HOME[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOME)
