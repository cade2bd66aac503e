"""Reinforcement learning as elicitation (Obs. 1), and planning from reward differences (Obs. 3)."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import breadth_first_order

from toc_opt.elicitation.model import Elicitation
from toc_opt.elicitation.queries import History, Query
from toc_opt.errors import InputError, unknown
from toc_opt.pomdps.pomdp import joint_label
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import FloatArray, csr, entry_rows

Cell = tuple[str, str]
"""A state and an action."""

_AGREEMENT = 1e-9
"""Differences that agree to this share of the largest reward differ only by rounding."""


def from_reinforcement_learning(problem: Elicitation, bernoulli: bool = False) -> Elicitation:
    """Return the problem in which the only query, free and once a step, is the last reward.

    Its states remember the last state and action, and its optimum is the Bayes-optimal learner's.
    With `bernoulli`, a reward is seen as a 0 or 1 with that mean.
    """
    if bernoulli and not 0 <= problem.reward.min() <= problem.reward.max() <= 1:
        raise InputError("Bernoulli rewards must lie in [0, 1]")
    # The new states are the old ones, to start in, and then one for each move that can be made.
    states = len(problem.states)
    actions = len(problem.actions)
    moves = problem.transition
    last_choice = entry_rows(moves)
    last_state, last_action = np.divmod(last_choice, actions)
    move_labels = [
        joint_label(problem.states[state], problem.actions[action], problem.states[next_state])
        for state, action, next_state in zip(last_state, last_action, moves.indices, strict=True)
    ]
    last_rewards = dict(zip(move_labels, problem.reward[:, last_state, last_action].T, strict=True))
    current_state = np.append(np.arange(states), moves.indices)
    shape = (moves.shape[0], len(current_state))
    arrivals = csr(moves.data, last_choice, states + np.arange(moves.nnz), shape)
    choices = current_state[:, None] * actions + np.arange(actions)
    levels = np.array([0.0, 1.0]) if bernoulli else np.unique(problem.reward)
    return replace(
        problem,
        states=[*problem.states, *move_labels],
        start=np.append(problem.start, np.zeros(moves.nnz)),
        transition=arrivals[choices.ravel()],
        reward=problem.reward[:, current_state],
        queries=[_reward_query(last_rewards, levels, bernoulli=bernoulli)],
        window=0,
        budget=None,
    )


def _reward_query(
    last_rewards: Mapping[str, FloatArray], levels: FloatArray, *, bernoulli: bool
) -> Query:
    """Return the look at the last reward, given that of each hypothesis in each state with one."""

    def cost(history: History) -> float:
        return 0.0 if history[-1] in last_rewards else np.inf

    def response(history: History) -> FloatArray:
        reward = last_rewards[history[-1]][:, None]
        if bernoulli:
            return np.hstack([1 - reward, reward])
        return np.asarray(reward == levels, dtype=float)

    responses = [repr(level) for level in levels.tolist()]
    return Query("(last reward)", responses, cost, response, repeatable=False)


def from_differences(
    problem: Elicitation, differences: Iterable[tuple[Cell, Cell, float]]
) -> Problem:
    """Return the MDP on these dynamics whose rewards differ as given, with the first set to zero.

    Each difference is ``((state, action), (state, action), first reward minus second)``. Its
    optimal policies are those of the true reward; its value is off by a constant.
    """
    cells = [(state, action) for state in problem.states for action in problem.actions]
    given = [
        (_position(problem, one), _position(problem, other), float(difference))
        for one, other, difference in differences
    ]
    reward = _rewards_along_a_tree(len(cells), given)
    unlinked = np.isnan(reward)
    if unlinked.any():
        raise InputError(f"no chain of differences links {cells[unlinked.argmax()]} to {cells[0]}")
    tolerance = _AGREEMENT * np.abs(reward).max()
    for one, other, difference in given:
        implied = reward[one] - reward[other]
        if abs(implied - difference) > tolerance:
            raise InputError(
                f"{cells[one]} minus {cells[other]} is given as {difference:g}, but other "
                f"differences make it {implied:g}"
            )
    return problem.with_reward(reward.reshape(-1, len(problem.actions)))


def _position(problem: Elicitation, cell: Cell) -> int:
    state, action = cell
    if state not in problem.states:
        raise unknown("state", state, problem.states)
    if action not in problem.actions:
        raise unknown("action", action, problem.actions)
    return problem.states.index(state) * len(problem.actions) + problem.actions.index(action)


def _rewards_along_a_tree(cells: int, given: list[tuple[int, int, float]]) -> FloatArray:
    """Return each cell's reward by a shortest chain of differences from the first; NaN if none."""
    difference_of = {(one, other): difference for one, other, difference in given}
    difference_of |= {(other, one): -difference for one, other, difference in given}
    source, target = np.array(list(difference_of), dtype=int).reshape(-1, 2).T
    order, parent = breadth_first_order(csr(1.0, source, target, (cells, cells)), 0)
    reward = np.full(cells, np.nan)
    reward[0] = 0
    for cell in order[1:].tolist():
        reward[cell] = reward[parent[cell]] + difference_of[cell, parent[cell]]
    return reward
