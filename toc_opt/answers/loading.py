"""From a solution back to the user's model: their names, and the values of its variables."""

from dataclasses import replace
from typing import Any

import numpy as np

from toc_opt.answers.solution import Solution, remembers
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.policy import Policy
from toc_opt.models.catalogue import fixed_memory
from toc_opt.models.occupation import Formulation
from toc_opt.models.program import Program
from toc_opt.models.step_costs import point_of
from toc_opt.models.views.reading import Stated, load_point, source_of
from toc_opt.problems.problem import Problem
from toc_opt.reductions.memory import FixedMemory
from toc_opt.support.arrays import FloatArray


def with_user_names(solution: Solution, stated: Stated) -> Solution:
    """Return a solution in the user's own names, where their rows became limits."""
    if stated.priced is None:
        return solution
    if solution.policy is None:
        return replace(solution, conflict=stated.priced.conflict(solution.conflict))
    gains = stated.priced.duals(solution.prices)
    duals = {row: solution.sign * gain + 0.0 for row, gain in gains.items()}
    variables = {**solution.variables, **stated.priced.variables}
    return replace(solution, variables=variables, duals={**solution.duals, **duals})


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
    table = _table(formulation, solution)
    if table is None or table.act.shape != formulation.core.shape:
        return None
    return point_of(formulation, Evaluation(formulation.core, table))


def _table(formulation: Formulation, solution: Solution) -> PolicyTable | None:
    """Return a solution's policy as a table over states and any memory that the model has."""
    problem = formulation.problem
    policy = solution.policy
    assert problem is not None and policy is not None
    fixed = fixed_memory(problem, formulation.budget)
    if fixed is None:
        table_is_best = formulation.core.fresh and not formulation.core.deterministic
        return solution.table if table_is_best or not remembers(solution.problem) else None
    starts_in_one = np.count_nonzero(policy.start) == 1
    if problem.reduced.counter or len(policy.start) > fixed.count or not starts_in_one:
        return None
    return _over_memory(fixed, policy)


def _over_memory(fixed: FixedMemory, policy: Policy) -> PolicyTable:
    """Return a policy as a table of the product of state and memory, whose first is the start."""
    states, signals, actions = fixed.base.shape
    memories = len(policy.start)
    renamed = (np.arange(memories) - policy.start.argmax()) % memories
    node = renamed[policy.node_memory] * states + policy.node_state
    ask = np.zeros((fixed.count * states, policy.asks.shape[1]))
    ask[node] = policy.asks
    act = np.zeros((len(ask), signals, fixed.count, actions))
    choices = policy.choices.toarray().reshape(len(node), signals, memories, actions)
    act[node, :, :memories] = choices[:, :, np.argsort(renamed)]
    return PolicyTable.of(fixed.core, ask, act.reshape(fixed.core.shape))
