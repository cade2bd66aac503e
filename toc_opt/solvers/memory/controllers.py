"""From a table with memory to a controller for the agent's POMDP, and from the planner's back.

The POMDP's actions are the core's and then, if it has queries, an ask of each human. Its
observations are the states and then the cells (state, signal) in which advice can be heard. An
agent that always asks may have no queries, and it then observes only the cells.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.queries import NOBODY
from toc_opt.pomdps.controller import Controller
from toc_opt.pomdps.pomdp import Pomdp
from toc_opt.pomdps.steps import observation_labels
from toc_opt.solvers.memory.sizes import most_values_before_merging
from toc_opt.solvers.memory.tables import MemoryTable
from toc_opt.solvers.planner.lower import LowerBound, Node
from toc_opt.support.arrays import IntArray


def _advice_cells(core: Core) -> IntArray:
    """Return ``state * signals + signal`` for each piece of advice that can be heard."""
    return np.flatnonzero(core.possible & (np.arange(core.shape[1]) != NOBODY))


class _ControllerNode(NamedTuple):
    """In a state, take an action and then have a memory; or, with no action, ask with that one."""

    state: int
    memory: int
    action: int | None


def controller_of(core: Core, pomdp: Pomdp, table: MemoryTable) -> Controller:
    """Return a table of an agent's core that draws nothing, as a controller for its POMDP."""
    return _ControllerBuilder(core, pomdp, table).build()


class _ControllerBuilder:
    """Numbers the nodes that the start leads to, breadth first."""

    def __init__(self, core: Core, pomdp: Pomdp, table: MemoryTable) -> None:
        states, signals, actions = core.shape
        self.core = core
        self.pomdp = pomdp
        self.first_memory = int(table.start.argmax())
        self.query = table.ask.argmax(axis=2)
        self.choice = table.choices.indices.reshape(len(table), states, signals)

        cells = _advice_cells(core)
        self.state_labels, advice_labels = observation_labels(core, cells)
        self.label_of_cell = dict(zip(cells.tolist(), advice_labels, strict=True))

        to_states = core.transition @ (core.arrival @ core.by_state.T)
        sum_over_pairs = sparse.kron(core.by_state, sparse.eye_array(actions), format="csr")
        self.next_states = sum_over_pairs @ to_states  # a row for each (state, action)

        self.nodes: list[_ControllerNode] = []
        self.numbers: dict[_ControllerNode, int] = {}

    def build(self) -> Controller:
        core = self.core
        first_states = np.flatnonzero(core.by_state @ core.initial).tolist()
        start = self._links_on_arrival(first_states, self.first_memory)
        names = []
        links = []
        for state, memory, action in self.nodes:  # grows as nodes are reached
            if action is None:
                human = self.query[memory, state] - 1
                names.append(self.pomdp.actions[len(core.actions) + human])
                links.append(self._links_on_signal(state, memory))
            else:
                names.append(core.actions[action % len(core.actions)])
                links.append(self._links_on_arrival(self._states_after(state, action), memory))
        return Controller(tuple(names), tuple(links), start)

    def _number(self, node: _ControllerNode) -> int:
        if node not in self.numbers:
            self.numbers[node] = len(self.nodes)
            self.nodes.append(node)
        return self.numbers[node]

    def _states_after(self, state: int, action: int) -> list[int]:
        row = state * self.core.shape[2] + action
        first, end = self.next_states.indptr[row : row + 2]
        return list(self.next_states.indices[first:end].tolist())

    def _links_on_arrival(self, states: list[int], memory: int) -> dict[str, int]:
        """Return the node for each observation that comes on arriving in one of some states."""
        links: dict[str, int] = {}
        for state in states:
            asks_first = self.pomdp.queries and self.query[memory, state] != NOBODY
            if asks_first:
                links[self.state_labels[state]] = self._number(_ControllerNode(state, memory, None))
            else:
                links |= self._links_on_signal(state, memory)
        return links

    def _links_on_signal(self, state: int, memory: int) -> dict[str, int]:
        """Return the node that acts, for each signal of the query that a memory makes."""
        core = self.core
        _, signals, actions = core.shape
        heard = core.possible[state] & (core.queries.of_signal == self.query[memory, state])
        links = {}
        for signal in np.flatnonzero(heard).tolist():
            label = self.label_of_cell.get(state * signals + signal, self.state_labels[state])
            next_memory, action = divmod(int(self.choice[memory, state, signal]), actions)
            links[label] = self._number(_ControllerNode(state, next_memory, action))
        return links


def table_of(core: Core, lower: LowerBound, most: int) -> MemoryTable | None:
    """Return the planner's controller as a table, unless over `most` of its nodes meet.

    Nodes meet if they follow the same observation. Those that do not can share a memory value.
    """
    return _TableBuilder(core, lower).build(most)


class _TableBuilder:
    """Numbers the memory values that the start leads to. Each is a node for every observation."""

    def __init__(self, core: Core, lower: LowerBound) -> None:
        states, signals, _ = core.shape
        self.core = core
        self.lower = lower
        cells = _advice_cells(core)
        sees_states = lower.model.pomdp.queries or core.open_query[:, NOBODY].any()
        if sees_states:
            cells = np.append(np.arange(states) * signals + NOBODY, cells)
        self.state_of_observation, self.signal_of_observation = np.divmod(cells, signals)
        self.memories: list[dict[int, int]] = []
        self.numbers: dict[tuple[tuple[int, int], ...], int] = {}

    def build(self, most: int) -> MemoryTable | None:
        core = self.core
        self._number(self.lower.first_nodes())
        queries = []
        choices = []
        most_in_all = most_values_before_merging(core)
        nodes_after: dict[int, set[int]] = defaultdict(set)
        for links in self.memories:  # grows as values are reached
            for observation, number in links.items():
                nodes_after[observation].add(number)
            too_many_meet = any(len(nodes_after[observation]) > most for observation in links)
            if too_many_meet or len(self.memories) > most_in_all:
                return None
            # Where the controller has no link, the first open query and action will do.
            query = core.open_query.argmax(axis=1)
            choice = core.open_action.argmax(axis=2)
            for observation, node in self._acting_nodes(links):
                state = self.state_of_observation[observation]
                signal = self.signal_of_observation[observation]
                query[state] = core.queries.of_signal[signal]
                choice[state, signal] = self._choice(node, signal)
            queries.append(query)
            choices.append(choice)
        return MemoryTable.deterministic(core, np.array(queries), np.array(choices), first_memory=0)

    def _number(self, links: dict[int, int]) -> int:
        if not links:  # the episode has ended, so any memory will do
            return 0
        key = tuple(links.items())
        if key not in self.numbers:
            self.numbers[key] = len(self.memories)
            self.memories.append(links)
        return self.numbers[key]

    def _acting_nodes(self, links: dict[int, int]) -> Iterator[tuple[int, Node]]:
        """Yield each node that acts, at once or after an ask, with the observation before it."""
        for observation, number in links.items():
            node = self.lower.nodes[number]
            if node.action < len(self.core.actions):
                yield observation, node
            else:
                yield from self._acting_nodes(self.lower.next_nodes(node))

    def _choice(self, node: Node, signal: int) -> int:
        core = self.core
        layer = 0 if core.signal_layer is None else core.signal_layer[signal]
        action = layer * len(core.actions) + node.action
        next_memory = self._number(self.lower.next_nodes(node))
        return int(next_memory * core.shape[2] + action)
