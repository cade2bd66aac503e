"""A core as a POMDP (Prop. 12), in which an ask is an action that takes no discount."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.dynamics import check_size
from toc_opt.core.queries import NOBODY
from toc_opt.core.streams import Stream
from toc_opt.pomdps.pomdp import Pomdp, joint_label
from toc_opt.support.arrays import IntArray, Sparse, csr, entry_rows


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
        (_, signals, width), count, queries = core.shape, len(core.actions), core.queries
        cells = np.flatnonzero(core.possible & (np.arange(signals) != NOBODY))
        hears = core.signal_matrix[:, cells]
        pair, signal = entry_rows(hears), cells[hears.indices] % signals
        layer = np.zeros(signals, dtype=int) if core.signal_layer is None else core.signal_layer
        own = layer[:, None] * count + np.arange(count)
        open_action = core.open_action[:, np.arange(signals)[:, None], own]
        # A copy remembers the advice only where that changes what is allowed or earned.
        recalls = reward.by_signal is not None or (open_action != open_action[:, :1]).any()
        key = pair * np.int64(signals) + (signal if recalls else queries.of_signal[signal])
        _, first, copy = np.unique(key, return_index=True, return_inverse=True)
        whose = np.append(np.arange(core.pairs), pair[first])
        heard = np.append(np.full(core.pairs, NOBODY), signal[first])
        size, state, query = len(whose), core.pair_state[whose], queries.of_signal[heard]
        rows = whose[:, None] * width + own[heard]
        check_size("transitions after an ask", np.diff(core.transition.indptr)[rows].sum())

        def move(action: int) -> Sparse:
            part = core.transition[rows[:, action]]
            return sparse.csr_array((part.data, part.indices, part.indptr), shape=(size, size))

        def ask(human: int) -> Sparse:
            at = np.flatnonzero(queries.of_signal[signal[first]] == human)
            chance = hears.data[first[at]] if recalls else 1.0
            return csr(chance, pair[first[at]], core.pairs + at, (size, size))

        after = csr(1.0 if recalls else hears.data, copy, hears.indices, (len(first), len(cells)))
        observe = sparse.csr_array(sparse.block_diag([core.by_state.T, after], format="csr"))
        at, humans = (whose[:, None], state[:, None]), np.arange(1, len(queries))
        acting = Stream(reward.by_action, None, reward.by_signal)
        earned = acting.at(*at, query[:, None], heard[:, None], own[heard])
        asking = Stream(by_query=reward.by_query).at(*at, *[np.arange(len(queries))] * 3)
        before = (query == NOBODY)[:, None]
        open_query = core.open_query[state]
        allowed = open_action[state, heard] & (open_query[:, [NOBODY]] | ~before)
        seen, advised = observation_labels(core, cells)
        names = ["(ask)"] if len(humans) == 1 else [f"(ask {human})" for human in queries.humans]
        while set(names) & set(core.actions):
            names = [f"({word})" for word in names]
        pairs = pair_labels(core)
        notes = (
            [advised[at] for at in hears.indices[first]]
            if recalls
            else [
                "asked" if len(humans) == 1 else joint_label("asked", queries.humans[at - 1])
                for at in query[core.pairs :]
            ]
        )
        pomdp = Pomdp(
            name=name,
            discount=core.criterion.discount,
            states=(*pairs, *(f"{pairs[p]}|{x}" for p, x in zip(pair[first], notes, strict=True))),
            actions=(*core.actions, *names),
            observations=seen + advised,
            start=np.append(core.initial, np.zeros(len(first))),
            transition=(*map(move, range(count)), *map(ask, humans.tolist())),
            observe=(observe,) * (count + len(humans)),
            reward=np.hstack([earned + asking[:, [NOBODY]] * before, asking[:, humans]]),
            minimise=core.sign < 0,
            first=observe,
            queries=len(humans),
            forbidden=~np.hstack([allowed, open_query[:, humans] & before]),
        )
        return cls(core, pomdp, cells)


def pair_labels(core: Core) -> tuple[str, ...]:
    columns = (axis.tolist() for axis in core.pair_labels().values())
    return tuple(joint_label(*parts) for parts in zip(*columns, strict=True))


def observation_labels(core: Core, cells: IntArray) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the labels of the states, and of some cells: with the human, if there are several."""
    states, several = core.states.tolist(), len(core.queries.humans) > 1
    said = [words if several else words[1:] for words in core.queries.signals()]
    return tuple(map(joint_label, states)), tuple(
        joint_label(states[state], *said[signal])
        for state, signal in zip(*np.divmod(cells, core.shape[1]), strict=True)
    )
