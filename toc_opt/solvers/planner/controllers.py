"""The controllers that the planner's results describe."""

from functools import cache
from itertools import filterfalse

import numpy as np
from scipy import sparse

from toc_opt.pomdps.controller import Controller
from toc_opt.solvers.planner.lower import Lower
from toc_opt.solvers.planner.underlying_mdp import UnderlyingMdp
from toc_opt.support.arrays import (
    FloatArray,
    IntArray,
    Sparse,
    csr,
    entry_rows,
    row_sums,
    scale_rows,
)


def planned_controller(lower: Lower) -> Controller:
    """Return the nodes that the best start can reach."""
    model, pomdp = lower.model, lower.model.pomdp
    first = {
        "" if pomdp.first is None else pomdp.observations[seen]: int(
            lower.numbers[block][lower.best(block, belief)]
        )
        for seen, block, belief in model.roots
    }
    waiting = list(dict.fromkeys(first.values()))
    number, actions, onward = {node: at for at, node in enumerate(waiting)}, [], []

    @cache
    def observations(block: int, action: int) -> list[str]:
        own = model.blocks[block]
        return [pomdp.observations[seen] for seen in own.observation[own.action == action]]

    for node in map(lower.nodes.__getitem__, waiting):  # grows as nodes are reached
        for then in filterfalse(number.__contains__, following := node.onward.tolist()):
            number[then] = len(waiting)
            waiting.append(then)
        actions.append(pomdp.actions[node.action])
        seen = observations(node.block, node.action)
        onward.append(dict(zip(seen, map(number.__getitem__, following), strict=True)))
    return Controller(tuple(actions), tuple(onward), {o: number[node] for o, node in first.items()})


def reactive_controller(
    dynamics: UnderlyingMdp, votes: FloatArray
) -> tuple[Controller, float] | None:
    """Return a controller that goes by the last observation alone, and its net worth.

    It takes the action with most votes, which have shape (states, actions), from the states that
    could give that observation. There is none if the observation does not tell what is allowed.
    """
    pomdp, discount = dynamics.pomdp, dynamics.full.criterion.discount
    (size, count), onward, steps = votes.shape, [], []
    node_of = np.zeros(count, dtype=int)
    actions: list[int] = []

    def follow(observe: Sparse, arrives: IntArray) -> tuple[dict[int, int], Sparse] | None:
        """Return the node for each observation, and each state's chance of each (node, state)."""
        seen = scale_rows(observe, np.bincount(arrives, minlength=size).clip(0, 1) * 1.0)
        possible = np.flatnonzero(row_sums(seen.T))
        closed = seen.T @ ~pomdp.allowed > 0
        if closed[possible].all(axis=1).any():
            return None
        choice = np.where(closed, -np.inf, seen.T @ votes).argmax(axis=1)
        actions.extend(a for a in np.unique(choice[possible]).tolist() if a not in actions)
        node_of[actions], state = np.arange(len(actions)), entry_rows(seen)
        column = node_of[choice[seen.indices]] * size + state
        links = dict(zip(possible.tolist(), node_of[choice[possible]].tolist(), strict=True))
        return links, csr(seen.data, state, column, (size, size * count))

    first = sparse.csr_array(np.ones((size, 1))) if pomdp.first is None else pomdp.first
    if (opening := follow(first, np.flatnonzero(pomdp.start))) is None:
        return None
    for action in actions:  # grows as actions are needed
        if (after := follow(pomdp.observe[action], dynamics.moves[action].indices)) is None:
            return None
        onward.append({pomdp.observations[seen]: node for seen, node in after[0].items()})
        steps.append(discount * dynamics.moves[action] @ after[1])
    values = dynamics.worth(
        sparse.vstack(steps, format="csr")[:, : size * len(actions)],
        dynamics.reward[:, actions].T.ravel(),
        dynamics.ending[:, actions].T.ravel(),
    )
    start = {"" if pomdp.first is None else pomdp.observations[o]: n for o, n in opening[0].items()}
    controller = Controller(tuple(pomdp.actions[a] for a in actions), tuple(onward), start)
    return controller, float((pomdp.start @ opening[1])[: len(values)] @ values)
