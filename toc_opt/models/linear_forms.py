"""The linear programs: exact for fresh problems, and for agents that never or always ask."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from toc_opt.arrays import FloatArray, Sparse
from toc_opt.errors import UnsuitableError
from toc_opt.models.occupation import (
    Formulation,
    Occupation,
    cell_index,
    occupation_columns,
    open_advised,
    open_alone,
    over_actions,
    pair_cells,
    per_action,
    state_index,
    with_actions,
)
from toc_opt.models.program import Columns, Rows, selectors
from toc_opt.policies.evaluation import Evaluation
from toc_opt.policies.policy import Policy
from toc_opt.problems.problem import Problem
from toc_opt.problems.structure import problem_class


def _require_fresh(problem: Problem, name: str) -> None:
    if problem.draw is None:
        raise UnsuitableError(
            f"the {name} needs fresh advice, and this problem has {problem_class(problem)}; "
            "use the product form"
        )


def _alone_columns(problem: Problem) -> Columns:
    return occupation_columns(
        problem, "alone", with_actions(problem, state_index(problem)), open_alone(problem)
    )


def _advised_columns(problem: Problem) -> Columns:
    cell = problem.hearing.indices
    index = with_actions(problem, cell_index(problem, cell))
    return occupation_columns(problem, "advised", index, open_advised(problem)[cell])


def _nothing(rows: int, like: Sparse) -> Sparse:
    return sparse.csr_array((rows, like.shape[1]))


def fresh_parts(
    problem: Problem, extra: list[Columns]
) -> tuple[list[Columns], Occupation, list[Rows]]:
    """Return the exact LP's variables, followed by `extra`, with its occupation and rows."""
    _require_fresh(problem, "exact LP")
    asks = occupation_columns(problem, "asks", state_index(problem), problem.may_ask)
    columns = [_alone_columns(problem), asks, _advised_columns(problem), *extra]
    x = selectors(columns)
    acts = per_action(problem, problem.arrival.T) @ x["alone"] + x["advised"]
    advised = per_action(problem, pair_cells(problem)) @ x["advised"]
    occupation = Occupation(problem, acts, x["asks"], x["alone"], advised)
    # Eqs. 10-11, which are linear when the advice has the same distribution at every visit.
    hears = over_actions(problem, x["advised"]) - problem.arrival.T @ x["asks"]
    rows = [
        occupation.state_flow(),
        Rows("hears", cell_index(problem, problem.hearing.indices), hears),
    ]
    return columns, occupation, rows


def exact_lp(problem: Problem, budget: float) -> Formulation:
    """Return the LP that is exact for a fresh problem, among all policies."""
    columns, occupation, rows = fresh_parts(problem, [])

    def point(policy: Policy, found: Evaluation) -> FloatArray:
        alone = (found.state_visits - found.state_asks)[:, None] * policy.alone
        rule = policy.advised.reshape(-1, len(problem.actions))[problem.hearing.indices]
        advised = (found.visits * policy.ask[problem.pair_state])[:, None] * rule
        return np.concatenate([alone.ravel(), found.state_asks, advised.ravel()])

    program = occupation.program(budget, columns, rows)
    return Formulation("lp", "exact", problem, budget, program, occupation.policy, point)


def autonomous_lp(problem: Problem, budget: float) -> Formulation:
    """Return Eq. 6 for the agent that never asks."""
    _require_fresh(problem, "autonomous LP")
    if problem.must_ask.any():
        raise UnsuitableError("the autonomous LP cannot keep the rule must_ask")
    columns = [_alone_columns(problem)]
    alone = selectors(columns)["alone"]
    occupation = Occupation(
        problem,
        per_action(problem, problem.arrival.T) @ alone,
        _nothing(len(problem.states), alone),
        alone,
        _nothing(int(np.prod(problem.shape)), alone),
    )
    program = occupation.program(1.0, columns, [occupation.state_flow()])
    return Formulation("autonomous", "restriction", problem, budget, program, occupation.policy)


def always_ask_lp(problem: Problem, budget: float) -> Formulation:
    """Return Eq. 6 for the agent that always asks."""
    if not problem.reveals:
        raise UnsuitableError(
            "with a persistent hidden value the always-ask agent is not Markov and has no LP; "
            "use the product form"
        )
    if not problem.may_ask.all():
        raise UnsuitableError("the always-ask LP cannot keep a rule that forbids asking")
    columns = [_advised_columns(problem)]
    acts = selectors(columns)["advised"]
    occupation = Occupation(
        problem,
        acts,
        problem.by_state @ over_actions(problem, acts),
        _nothing(problem.allowed.size, acts),
        per_action(problem, pair_cells(problem)) @ acts,
    )
    program = occupation.program(budget, columns, [occupation.pair_flow()])

    def policy(point: FloatArray) -> Policy:
        found = occupation.policy(point)
        return replace(found, ask=np.ones(len(found.ask)))

    return Formulation("always-ask", "restriction", problem, budget, program, policy)
