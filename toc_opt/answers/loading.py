"""From a solution back to the user's model: their names, and the values of its variables."""

from dataclasses import replace
from typing import Any

from toc_opt.answers.solution import Solution
from toc_opt.core.evaluation import Evaluation
from toc_opt.models.occupation import Formulation
from toc_opt.models.step_costs import point_of
from toc_opt.models.views.reading import Stated, load_point, source_of
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import FloatArray


def with_user_names(solution: Solution, stated: Stated) -> Solution:
    """Return a solution with variables and duals by name, where the user's rows became limits."""
    if stated.priced is None or solution.policy is None:
        return solution
    gains = stated.priced.duals(solution.prices)
    duals = {row: solution.sign * gain + 0.0 for row, gain in gains.items()}
    return replace(solution, variables=stated.priced.variables, duals=duals)


def load_solution(model: Any, solution: Solution) -> None:
    """Put a solution into a model's variables, if those can state its policy."""
    if solution.policy is None or isinstance(model, Problem | Stated | Formulation):
        return
    own = _own_variables(source_of(model).formulation, solution)
    if own is not None:
        load_point(model, own, solution.variables)


def _own_variables(formulation: Formulation, solution: Solution) -> FloatArray | None:
    if solution.point is not None:
        return solution.point[: len(formulation.program.objective)]
    table = solution.table
    if table is None or table.act.shape != formulation.core.shape or solution.backend == "memory":
        return None
    return point_of(formulation, Evaluation(formulation.core, table))
