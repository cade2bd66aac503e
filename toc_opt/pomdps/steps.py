"""A core as a POMDP (Prop. 12), in which an ask is an action that takes no discount."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.dynamics import check_size
from toc_opt.core.queries import NOBODY
from toc_opt.core.streams import Stream
from toc_opt.pomdps.pomdp import Pomdp, joint_label
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, Sparse, csr, entry_rows


@dataclass(frozen=True, eq=False)
class Steps:
    """The POMDP of a core whose landings are its pairs.

    Its observations are the states and then `cells`, those with advice that can be heard. Its
    actions are the core's and then an ask of each human, which moves to a copy of the pair.
    """

    core: Core
    pomdp: Pomdp
    cells: IntArray

    @classmethod
    def of(cls, core: Core, reward: Stream, name: str = "") -> "Steps":
        """Return the POMDP of a core under some reward."""
        layout = _StateLayout(core, reward)
        humans = range(1, len(core.queries))
        moves = layout.action_moves() + [layout.ask_moves(human) for human in humans]
        observe = layout.observe()
        state_labels, cell_labels = observation_labels(core, layout.cells)
        pomdp = Pomdp(
            name=name,
            discount=core.criterion.discount,
            states=layout.labels(cell_labels),
            actions=(*core.actions, *_ask_labels(core)),
            observations=state_labels + cell_labels,
            start=np.append(core.initial, np.zeros(layout.copies)),
            transition=tuple(moves),
            observe=(observe,) * len(moves),
            reward=layout.rewards(reward),
            minimise=core.sign < 0,
            first=observe,
            queries=len(humans),
            forbidden=~layout.allowed(),
        )
        return cls(core, pomdp, layout.cells)


class _StateLayout:
    """The states of the POMDP: the core's pairs, and then their copies after an ask.

    A copy remembers the advice only where that changes what is allowed or earned. Otherwise it
    remembers only who was asked.

    Attributes
    ----------
    pair, signal, query : ndarray of shape (pairs + copies,)
        What each state stands for. Before an ask, the last two are `NOBODY`.
    """

    def __init__(self, core: Core, reward: Stream) -> None:
        self.core = core
        signals = core.shape[1]
        self.cells = np.flatnonzero(core.possible & (np.arange(signals) != NOBODY))

        self._core_action = core.layered_action
        self._open_action = core.open_action[:, np.arange(signals)[:, None], self._core_action]
        advice_restricts = (self._open_action != self._open_action[:, :1]).any()
        self._remembers_advice = reward.by_signal is not None or advice_restricts

        # Each entry of `_hears` is a pair with advice that can be heard there, and has a copy.
        self._hears = core.signal_matrix[:, self.cells]
        entry_pair = entry_rows(self._hears)
        entry_signal = self.cells[self._hears.indices] % signals
        remembered = (
            entry_signal if self._remembers_advice else core.queries.of_signal[entry_signal]
        )
        _, self._entry_of_copy, self._copy_of_entry = np.unique(
            entry_pair * np.int64(signals) + remembered, return_index=True, return_inverse=True
        )
        self.copies = len(self._entry_of_copy)
        self.size = core.pairs + self.copies
        self.pair = np.append(np.arange(core.pairs), entry_pair[self._entry_of_copy])
        self.signal = np.append(np.full(core.pairs, NOBODY), entry_signal[self._entry_of_copy])
        self.query = core.queries.of_signal[self.signal]
        self._state = core.pair_state[self.pair]
        self._before_ask = (self.query == NOBODY)[:, None]

    def action_moves(self) -> list[Sparse]:
        """Return the moves of each action, which all lead to pairs."""
        transition = self.core.transition
        rows = self.pair[:, None] * self.core.shape[2] + self._core_action[self.signal]
        check_size("transitions after an ask", np.diff(transition.indptr)[rows].sum())
        to_pairs = (transition[action_rows] for action_rows in rows.T)
        shape = (self.size, self.size)
        return [sparse.csr_array((x.data, x.indices, x.indptr), shape=shape) for x in to_pairs]

    def ask_moves(self, human: int) -> Sparse:
        """Return the moves of asking a human, from each pair to its copies."""
        targets = np.flatnonzero(self.query == human)
        chance: FloatArray | float = 1.0
        if self._remembers_advice:
            chance = self._hears.data[self._entry_of_copy[targets - self.core.pairs]]
        return csr(chance, self.pair[targets], targets, (self.size, self.size))

    def observe(self) -> Sparse:
        """Return what is seen on arriving: the state at a pair, and the cell at a copy."""
        chance = 1.0 if self._remembers_advice else self._hears.data
        shape = (self.copies, len(self.cells))
        at_copies = csr(chance, self._copy_of_entry, self._hears.indices, shape)
        return sparse.csr_array(sparse.block_diag([self.core.by_state.T, at_copies], format="csr"))

    def rewards(self, reward: Stream) -> FloatArray:
        """Return the reward of each action and ask. Acting before any ask is asking nobody."""
        pair = self.pair[:, None]
        state = self._state[:, None]
        acting = Stream(by_action=reward.by_action, by_signal=reward.by_signal)
        by_action = acting.at(
            pair, state, self.query[:, None], self.signal[:, None], self._core_action[self.signal]
        )
        query = np.arange(len(self.core.queries))
        unused = np.zeros_like(query)
        by_query = Stream(by_query=reward.by_query).at(pair, state, query, unused, unused)
        return np.hstack([by_action + by_query[:, [NOBODY]] * self._before_ask, by_query[:, 1:]])

    def allowed(self) -> BoolArray:
        """Return which actions and asks are allowed in each state. There is one ask a step."""
        open_query = self.core.open_query[self._state]
        may_act = open_query[:, [NOBODY]] | ~self._before_ask
        actions = self._open_action[self._state, self.signal] & may_act
        return np.hstack([actions, open_query[:, 1:] & self._before_ask])

    def labels(self, cell_labels: tuple[str, ...]) -> tuple[str, ...]:
        """Return the label of each state. That of a copy adds what it remembers to its pair's."""
        core = self.core
        humans = core.queries.humans
        if self._remembers_advice:
            memories = [cell_labels[cell] for cell in self._hears.indices[self._entry_of_copy]]
        elif len(humans) == 1:
            memories = ["asked"] * self.copies
        else:
            memories = [joint_label("asked", humans[at - 1]) for at in self.query[core.pairs :]]
        pairs = pair_labels(core)
        copied = zip(self.pair[core.pairs :], memories, strict=True)
        return (*pairs, *(f"{pairs[pair]}|{memory}" for pair, memory in copied))


def _ask_labels(core: Core) -> list[str]:
    """Return a label for the ask of each human, in enough brackets to differ from the actions."""
    humans = core.queries.humans
    labels = ["(ask)"] if len(humans) == 1 else [f"(ask {human})" for human in humans]
    while set(labels) & set(core.actions):
        labels = [f"({label})" for label in labels]
    return labels


def pair_labels(core: Core) -> tuple[str, ...]:
    """Return a label for each pair, such as ``low|wait``."""
    columns = (axis.tolist() for axis in core.pair_labels().values())
    return tuple(joint_label(*parts) for parts in zip(*columns, strict=True))


def observation_labels(core: Core, cells: IntArray) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the labels of the states, and of some cells: with the human, if there are several."""
    states = core.states.tolist()
    several_humans = len(core.queries.humans) > 1
    heard = [words if several_humans else words[1:] for words in core.queries.signals()]
    cell_states, cell_signals = np.divmod(cells, core.shape[1])
    cell_labels = tuple(
        joint_label(states[state], *heard[signal])
        for state, signal in zip(cell_states, cell_signals, strict=True)
    )
    return tuple(map(joint_label, states)), cell_labels
