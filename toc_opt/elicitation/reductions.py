"""Reinforcement learning as elicitation (Obs. 1), and planning from reward differences (Obs. 3)."""

from collections.abc import Iterable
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


def from_reinforcement_learning(problem: Elicitation, bernoulli: bool = False) -> Elicitation:
    """Return the problem in which the only query, free and once a step, is the last reward.

    Its states remember the last state and action, and its optimum is the Bayes-optimal learner's.
    With `bernoulli`, a reward is seen as a 0 or 1 with that mean.
    """
    if bernoulli and not 0 <= problem.reward.min() <= problem.reward.max() <= 1:
        raise InputError("Bernoulli rewards must lie in [0, 1]")
    count, actions, moves = len(problem.states), len(problem.actions), problem.transition
    last = entry_rows(moves)
    current = np.append(np.arange(count), moves.indices)
    names = [*problem.states]
    names += [
        joint_label(
            problem.states[row // actions], problem.actions[row % actions], problem.states[then]
        )
        for row, then in zip(last, moves.indices, strict=True)
    ]
    earned = dict(
        zip(names[count:], problem.reward.reshape(len(problem.prior), -1).T[last], strict=True)
    )
    arrivals = csr(moves.data, last, count + np.arange(moves.nnz), (moves.shape[0], len(names)))
    levels = np.array([0.0, 1.0]) if bernoulli else np.unique(problem.reward)

    def response(history: History) -> FloatArray:
        mean = earned[history[-1]][:, None]
        return np.hstack([1 - mean, mean]) if bernoulli else np.asarray(mean == levels, dtype=float)

    query = Query(
        "(last reward)",
        list(map(repr, levels.tolist())),
        lambda history: 0.0 if history[-1] in earned else np.inf,
        response,
        False,
    )
    return replace(
        problem,
        states=names,
        start=np.append(problem.start, np.zeros(moves.nnz)),
        transition=arrivals[(current[:, None] * actions + np.arange(actions)).ravel()],
        reward=problem.reward[:, current],
        queries=[query],
        window=0,
        budget=None,
    )


def from_differences(
    problem: Elicitation, differences: Iterable[tuple[Cell, Cell, float]]
) -> Problem:
    """Return the MDP on these dynamics whose rewards differ as given, with the first set to zero.

    Each difference is ``((state, action), (state, action), first reward minus second)``. Its
    optimal policies are those of the true reward; its value is off by a constant.
    """
    actions, size = len(problem.actions), len(problem.states) * len(problem.actions)

    def position(cell: Cell) -> int:
        for kind, name, known in (
            ("state", cell[0], problem.states),
            ("action", cell[1], problem.actions),
        ):
            if name not in known:
                raise unknown(kind, name, known)
        return problem.states.index(cell[0]) * actions + problem.actions.index(cell[1])

    def name(at: int) -> Cell:
        return problem.states[at // actions], problem.actions[at % actions]

    given = [(position(one), position(other), float(apart)) for one, other, apart in differences]
    step = {(a, b): apart for a, b, apart in given} | {(b, a): -apart for a, b, apart in given}
    ends = np.array(list(step), dtype=int).reshape(-1, 2)
    order, parent = breadth_first_order(csr(1.0, ends[:, 0], ends[:, 1], (size, size)), 0)
    reward = np.full(size, np.nan)
    reward[0] = 0
    for at in order[1:].tolist():
        reward[at] = reward[parent[at]] + step[at, parent[at]]
    if np.isnan(reward).any():
        raise InputError(
            f"no chain of differences links {name(int(np.isnan(reward).argmax()))} to {name(0)}"
        )
    for a, b, apart in given:
        if abs(reward[a] - reward[b] - apart) > 1e-9 * np.abs(reward).max():
            raise InputError(
                f"{name(a)} minus {name(b)} is given as {apart:g}, but other differences make "
                f"it {reward[a] - reward[b]:g}"
            )
    return problem.with_reward(reward.reshape(-1, actions))
