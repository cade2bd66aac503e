"""The situations in which a controller makes a query, found by following its likeliest paths."""

import heapq
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from toc_opt.chains.graph import reachable
from toc_opt.deadline import Deadline
from toc_opt.elicitation.model import ElicitationPomdp
from toc_opt.pomdps.controller import Controller
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, Sparse, csr

_MOST_SITUATIONS = 1500
_QUICK_SITUATIONS = 500
"""The walk visits at most the first number of situations, and the second even if time is up."""

_NEGLIGIBLE_CHANCE = 1e-9

_BELIEF_DIGITS = 6
"""Beliefs that agree to so many decimals are shown as one."""


@dataclass(frozen=True)
class Ask:
    """A situation in which the policy makes a query, and how often (discounted) it does."""

    state: str
    belief: dict[str, float]
    query: str
    probability: float
    frequency: float


class _Situation(NamedTuple):
    """A node of the controller, and the discounted chance of being at it in each of some states."""

    node: int
    states: IntArray
    chances: FloatArray


class _Walk:
    """The situations that wait to be visited, likeliest first. Only those that may ask count."""

    def __init__(self, reduced: ElicitationPomdp, policy: Controller) -> None:
        pomdp = reduced.pomdp
        self.pomdp = pomdp
        self.policy = policy
        self._arrivals = [move.T.tocsr() for move in pomdp.transition]
        self._observe = [observe.tocsc() for observe in pomdp.observe]
        self._column = {name: at for at, name in enumerate(pomdp.observations)}
        self._may_ask = self._nodes_that_may_ask()
        self._order = count()
        self._waiting: list[tuple[float, int, _Situation]] = []
        self._split(pomdp.start, pomdp.first_or_blank.tocsc(), policy.start)

    def next_situation(self) -> _Situation | None:
        """Return the likeliest that waits, if any does, and add those that follow it."""
        if not self._waiting:
            return None
        _, _, situation = heapq.heappop(self._waiting)
        action = self.pomdp.actions.index(self.policy.actions[situation.node])
        discounted = self.pomdp.discounts[action] * situation.chances
        leaving = np.bincount(situation.states, discounted, len(self.pomdp.states))
        arriving = self._arrivals[action] @ leaving
        self._split(arriving, self._observe[action], self.policy.onward[situation.node])
        return situation

    def _split(self, chances: FloatArray, observe: Sparse, links: Mapping[str, int]) -> None:
        """Add a situation for each observation, given the chance of each state."""
        for observation, node in links.items():
            if not self._may_ask[node]:
                continue
            column = self._column[observation]
            entries = slice(observe.indptr[column], observe.indptr[column + 1])
            states = observe.indices[entries]
            joint = chances[states] * observe.data[entries]
            if joint.sum() > _NEGLIGIBLE_CHANCE:
                situation = _Situation(node, states[joint > 0], joint[joint > 0])
                heapq.heappush(self._waiting, (-joint.sum(), next(self._order), situation))

    def _nodes_that_may_ask(self) -> BoolArray:
        """Return the nodes that make a query, or that lead to one that does."""
        nodes = len(self.policy.actions)
        links = [
            (node, next_node)
            for node, onward in enumerate(self.policy.onward)
            for next_node in onward.values()
        ]
        source, target = np.array(links).reshape(-1, 2).T
        queries = np.array(self.pomdp.actions)[self.pomdp.is_query]
        asks = np.isin(self.policy.actions, queries)
        return reachable(csr(1.0, target, source, (nodes, nodes)), asks)


def likeliest_asks(
    reduced: ElicitationPomdp, policy: Controller, deadline: Deadline
) -> tuple[Ask, ...]:
    """Return the situations in which a controller asks, most frequent first."""
    pomdp = reduced.pomdp
    walk = _Walk(reduced, policy)
    frequencies: dict[tuple[bytes, bytes, str], float] = defaultdict(float)
    for visited in range(_MOST_SITUATIONS):
        situation = walk.next_situation()
        out_of_time = visited >= _QUICK_SITUATIONS and deadline.passed
        if situation is None or out_of_time:
            break
        action = policy.actions[situation.node]
        if pomdp.is_query[pomdp.actions.index(action)]:
            frequency = situation.chances.sum()
            belief = (situation.chances / frequency).round(_BELIEF_DIGITS)
            key = (situation.states.astype(int).tobytes(), belief.tobytes(), action)
            frequencies[key] += frequency
    asks = []
    for (states_key, belief_key, query), frequency in frequencies.items():
        states = np.frombuffer(states_key, dtype=int)
        chances = reduced.belief(states, np.frombuffer(belief_key))
        asks.append(Ask(reduced.context(states), chances, query, 1.0, frequency))
    return by_frequency(asks)


def by_frequency(asks: list[Ask]) -> tuple[Ask, ...]:
    return tuple(sorted(asks, key=lambda ask: -ask.frequency))
