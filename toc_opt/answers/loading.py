"""From a solution back to the user's model: their names, and the values of its variables."""

from dataclasses import replace
from typing import Any

import numpy as np

from toc_opt.answers.solution import Solution
from toc_opt.core.evaluation import Evaluation
from toc_opt.models.occupation import Formulation
from toc_opt.models.program import Program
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
    formulation = source_of(model).formulation
    own = _own_variables(formulation, solution)
    if own is not None:
        load_point(model, _with_passing_flow(formulation.program, own), solution.variables)


def _with_passing_flow(program: Program, own: FloatArray) -> FloatArray:
    """Return the variables with a flow from the start to their long run, where the LP has one."""
    is_passing = [block.name.startswith("passing_") for block in program.columns]
    if not any(is_passing):
        return own
    from scipy.optimize import linprog

    passing = np.repeat(is_passing, [len(block) for block in program.columns])
    equations = program.matrix[program.equal]
    result = linprog(
        np.ones(passing.sum()),
        A_eq=equations[:, passing],
        b_eq=program.limit[program.equal] - equations @ own,
        bounds=np.column_stack([np.zeros(passing.sum()), program.upper[passing]]),
    )
    filled = own.copy()
    filled[passing] = 0.0 if result.x is None else result.x
    return filled


def _own_variables(formulation: Formulation, solution: Solution) -> FloatArray | None:
    if solution.point is not None:
        return solution.point[: len(formulation.program.objective)]
    table = solution.table
    if table is None or table.act.shape != formulation.core.shape or solution.backend == "memory":
        return None
    return point_of(formulation, Evaluation(formulation.core, table))
