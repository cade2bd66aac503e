"""The controllers that the planner's results describe."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from toc_opt.pomdps.controller import Controller
from toc_opt.pomdps.pomdp import Pomdp
from toc_opt.solvers.planner.lower import LowerBound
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


def planned_controller(lower: LowerBound) -> Controller:
    """Return the nodes that the best start can reach, numbered in the order they are met."""
    pomdp = lower.model.pomdp
    reached: list[int] = []
    position: dict[int, int] = {}

    def renumbered(links: dict[int, int]) -> dict[int, int]:
        for number in links.values():
            if number not in position:
                position[number] = len(reached)
                reached.append(number)
        return {observation: position[number] for observation, number in links.items()}

    start = renumbered(lower.first_nodes())
    actions = []
    onward = []
    for number in reached:  # grows as nodes are reached
        node = lower.nodes[number]
        actions.append(pomdp.actions[node.action])
        onward.append(_by_label(pomdp, renumbered(lower.next_nodes(node))))
    return Controller(tuple(actions), tuple(onward), _start_by_label(pomdp, start))


def reactive_controller(mdp: UnderlyingMdp, votes: FloatArray) -> tuple[Controller, float] | None:
    """Return a controller that goes by the last observation alone, and its net value.

    It takes the action with most votes, which have shape (states, actions), from the states that
    could give that observation. There is none if the observation does not tell what is allowed.
    """
    pomdp = mdp.pomdp
    rule = _ReactiveRule(pomdp, votes)
    opening = rule.reaction(pomdp.first_or_blank, np.flatnonzero(pomdp.start))
    if opening is None:
        return None
    onward = []
    steps = []
    for action in rule.actions:  # grows as actions are needed
        reaction = rule.reaction(pomdp.observe[action], mdp.moves[action].indices)
        if reaction is None:
            return None
        onward.append(_by_label(pomdp, reaction.nodes))
        steps.append(mdp.full.criterion.discount * mdp.moves[action] @ reaction.chances)
    points = len(rule.actions) * len(pomdp.states)
    values = mdp.chain_values(
        sparse.vstack(steps, format="csr")[:, :points],
        mdp.reward[:, rule.actions].T.ravel(),
        mdp.ending[:, rule.actions].T.ravel(),
    )
    start_chances = (pomdp.start @ opening.chances)[:points]
    actions = tuple(pomdp.actions[action] for action in rule.actions)
    controller = Controller(actions, tuple(onward), _start_by_label(pomdp, opening.nodes))
    return controller, float(start_chances @ values)


class _Reaction(NamedTuple):
    """The node for each observation, and for each state its chance of each (node, state)."""

    nodes: dict[int, int]
    chances: Sparse


class _ReactiveRule:
    """Chooses an action by the observation. Each of the `actions` that it has chosen is a node."""

    def __init__(self, pomdp: Pomdp, votes: FloatArray) -> None:
        self.pomdp = pomdp
        self.votes = votes
        self.actions: list[int] = []
        self._node_of_action = np.zeros(len(pomdp.actions), dtype=int)

    def reaction(self, observe: Sparse, arrivals: IntArray) -> _Reaction | None:
        """Return what follows an arrival in some states, unless no action is safe for all."""
        states, actions = self.votes.shape
        can_arrive = np.bincount(arrivals, minlength=states) > 0
        seen = scale_rows(observe, can_arrive.astype(float))
        possible = np.flatnonzero(row_sums(seen.T))
        may_be_forbidden = seen.T @ ~self.pomdp.allowed > 0
        if may_be_forbidden[possible].all(axis=1).any():
            return None
        choice = np.where(may_be_forbidden, -np.inf, seen.T @ self.votes).argmax(axis=1)
        for action in np.unique(choice[possible]).tolist():
            if action not in self.actions:
                self._node_of_action[action] = len(self.actions)
                self.actions.append(action)
        node = self._node_of_action[choice]
        state = entry_rows(seen)
        point = node[seen.indices] * states + state
        nodes = dict(zip(possible.tolist(), node[possible].tolist(), strict=True))
        return _Reaction(nodes, csr(seen.data, state, point, (states, states * actions)))


def _by_label(pomdp: Pomdp, links: dict[int, int]) -> dict[str, int]:
    return {pomdp.observations[observation]: node for observation, node in links.items()}


def _start_by_label(pomdp: Pomdp, links: dict[int, int]) -> dict[str, int]:
    """Return the first nodes. Where nothing is observed at first, the one label is empty."""
    labels = ("",) if pomdp.first is None else pomdp.observations
    return {labels[observation]: node for observation, node in links.items()}
