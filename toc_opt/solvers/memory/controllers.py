"""A table with memory as a controller for the agent's POMDP."""

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.queries import NOBODY
from toc_opt.pomdps.controller import Controller
from toc_opt.pomdps.pomdp import Pomdp
from toc_opt.pomdps.steps import observation_labels
from toc_opt.solvers.memory.tables import MemoryTable


def controller_of(core: Core, pomdp: Pomdp, table: MemoryTable) -> Controller:
    """Return a table of an agent's core that draws nothing, as a controller for its POMDP."""
    (states, signals, actions), count = core.shape, len(core.actions)
    cells = np.flatnonzero(core.possible & (np.arange(signals) != NOBODY))
    seen, advised = observation_labels(core, cells)
    heard, asked = dict(zip(cells.tolist(), advised, strict=True)), table.ask.argmax(axis=2)
    choice = table.choices.indices.reshape(len(table), states, signals)
    moves = core.transition @ (core.arrival @ core.by_state.T)
    leads = sparse.kron(core.by_state, sparse.eye_array(actions), format="csr") @ moves
    number: dict[tuple[int, int, int], int] = {}
    waiting: list[tuple[int, int, int]] = []

    def node(state: int, memory: int, action: int) -> int:
        """Return the node that acts and then has a memory, or for action -1 asks with it."""
        if number.setdefault(key := (state, int(memory), int(action)), len(number)) == len(waiting):
            waiting.append(key)
        return number[key]

    def answers(state: int, memory: int) -> dict[str, int]:
        own = np.flatnonzero(
            core.possible[state] & (core.queries.of_signal == asked[memory, state])
        )
        return {
            heard.get(state * signals + signal, seen[state]): node(
                state, *divmod(choice[memory, state, signal], actions)
            )
            for signal in own.tolist()
        }

    def arriving(where: list[int], memory: int) -> dict[str, int]:
        links: dict[str, int] = {}
        for state in where:
            asks = pomdp.queries and asked[memory, state] != NOBODY
            links |= {seen[state]: node(state, memory, -1)} if asks else answers(state, memory)
        return links

    start = arriving(
        np.flatnonzero(core.by_state @ core.initial).tolist(), int(table.start.argmax())
    )
    names, onward = [], []
    for state, memory, action in waiting:  # grows as nodes are reached
        if action < 0:
            names.append(pomdp.actions[count - 1 + asked[memory, state]])
            onward.append(answers(state, memory))
        else:
            names.append(core.actions[action % count])
            row = slice(*leads.indptr[state * actions + action :][:2])
            onward.append(arriving(leads.indices[row].tolist(), memory))
    return Controller(tuple(names), tuple(onward), start)
