"""One kind's part of the linear program in `model`: its variables, flow and hearing."""

import numpy as np
from scipy import sparse

from toc_opt.chains.graph import reachable
from toc_opt.core.queries import NOBODY
from toc_opt.fleets.priced_unit import PricedUnit
from toc_opt.models.blocks import Rows
from toc_opt.models.choices import Index
from toc_opt.support.arrays import BoolArray, IntArray, csr
from toc_opt.tables.table import Labels

LATER = "later"
"""The label of all steps after the early ones."""

BLOCKS = {
    "alone": ("kind", "step", "place", "action"),
    "asks": ("kind", "step", "place", "human"),
    "advised": ("kind", "step", "place", "human", "advice", "action"),
}
_ALONE, ASKS, _ADVISED = range(len(BLOCKS))


class Choices:
    """One step of one kind. A *choice* is an action alone, an ask, or an action on some advice.

    Attributes
    ----------
    block, place, query, signal, action, reward : ndarray of shape (choices,)
        The signal and the action of an ask are unused.
    leaving, arriving : sparse array of shape (places, choices)
    hearing : sparse array of shape (cells, choices)
        For each `cell_place` and `cell_signal` of some advice, its actions less its share of asks.
    """

    def __init__(self, kind: PricedUnit) -> None:
        self.kind = kind
        mdp = kind.choices
        places, signals, actions = mdp.shape
        payoff = mdp.payoff(kind.reward)
        heard = mdp.possible & mdp.open_query[:, mdp.signal_query]
        is_open = np.ones(mdp.shape, dtype=bool) if mdp.open_action is None else mdp.open_action
        place, signal, action = np.nonzero(heard[:, :, None] & is_open)
        ask_place, human = np.nonzero(mdp.open_query[:, NOBODY + 1 :])
        acts = np.arange(len(place))
        asks = len(acts) + np.arange(len(human))
        unused = np.zeros(len(asks), dtype=int)
        self.block = np.append(np.where(signal == NOBODY, _ALONE, _ADVISED), unused + ASKS)
        self.place = np.append(place, ask_place)
        self.query = np.append(mdp.signal_query[signal], human + 1)
        self.signal = np.append(signal, unused)
        self.action = np.append(action, unused)
        count = len(self.block)

        chance = mdp.belief @ mdp.says
        pairs = mdp.cell_weights[place * signals + signal].tocoo()
        posterior = pairs.data / chance[place, signal][pairs.row]
        move = pairs.col * np.int64(actions) + action[pairs.row]
        on_moves = csr(posterior, pairs.row, move, (count, mdp.moves.shape[0]))
        self.arriving = sparse.csr_array((on_moves @ mdp.moves.tocsr()).T)
        leaves = self.block != _ADVISED
        self.leaving = csr(leaves, self.place, np.arange(count), (places, count))
        self.reward = leaves * payoff.by_query[self.place, self.query]
        if payoff.by_action is not None:
            self.reward += on_moves @ payoff.by_action.ravel()
        if payoff.by_signal is not None:
            self.reward[acts] += payoff.by_signal[place, signal, action] / chance[place, signal]

        heard[:, NOBODY] = False
        self.cell_place, self.cell_signal = np.nonzero(heard)
        cells = np.arange(len(self.cell_place))
        cell_of = np.cumsum(heard).reshape(heard.shape) - 1
        ask_of = np.zeros(mdp.open_query.shape, dtype=int)
        ask_of[ask_place, human + 1] = asks
        cell_ask = ask_of[self.cell_place, mdp.signal_query[self.cell_signal]]
        advised = np.flatnonzero(self.block == _ADVISED)
        shape = (len(cells), count)
        acted = csr(1.0, cell_of[place[advised], signal[advised]], advised, shape)
        self.hearing = acted - csr(chance[heard], cells, cell_ask, shape)

    def reached(self, steps: int) -> BoolArray:
        """Return the places at which a unit can be at each early step, and at any later one."""
        made_at = csr(1.0, self.place, np.arange(len(self.place)), self.leaving.shape)
        links = made_at @ self.arriving.T
        reached = [self.kind.mdp.start > 0]
        for _ in range(steps):
            reached.append(reached[-1].astype(float) @ links > 0)
        reached[-1] = reachable(sparse.csr_array(links), reached[-1])
        return np.array(reached)


class KindProgram:
    """One kind's variables and equations over all steps, at the places that it can reach."""

    def __init__(self, choices: Choices, steps: int) -> None:
        self._choices = choices
        self._steps = steps
        kind = choices.kind
        core = kind.unit.core
        criterion = kind.mdp.criterion
        reached = choices.reached(steps)
        kept = reached[:, choices.place]
        columns = np.flatnonzero(kept)
        step, choice = np.nonzero(kept)
        self.step = step
        self.block = choices.block[choice]
        self.human = kind.unit.query_human[choices.query[choice]]
        self.objective = criterion.discount**step * choices.reward[choice]
        self.index = self._index(step, choices.place[choice], choices.signal[choice])
        self.index["human"] = _query_labels(kind)[choices.query[choice]]
        self.index["action"] = Labels(choices.action[choice] % len(core.actions), core.actions)

        each_step = sparse.eye_array(steps + 1)
        from_before = sparse.eye_array(steps + 1, k=-1).tolil()
        from_before[steps, steps] = criterion.discount
        flow = sparse.kron(each_step, choices.leaving) - sparse.kron(from_before, choices.arriving)
        inflow = np.zeros(reached.shape)
        if not criterion.average:
            inflow[0] = kind.unit.count * kind.mdp.start
        flow = sparse.csr_array(flow)[np.flatnonzero(reached)][:, columns]
        self.rows = [Rows("flow", self._index(*np.nonzero(reached)), flow, inflow[reached])]

        audible = reached[:, choices.cell_place]
        hearing = sparse.csr_array(sparse.kron(each_step, choices.hearing))
        cell_step, cell = np.nonzero(audible)
        index = self._index(cell_step, choices.cell_place[cell], choices.cell_signal[cell])
        self.rows.append(Rows("hearing", index, hearing[np.flatnonzero(audible)][:, columns]))
        if criterion.average:
            units = sparse.csr_array((self.block != _ADVISED)[None, :].astype(float))
            total = kind.unit.count * float(kind.mdp.start.sum())
            self.rows.append(Rows("total", {"kind": Labels.of([kind.unit.name])}, units, total))

    def _index(self, step: IntArray, place: IntArray, signal: IntArray | None = None) -> Index:
        kind = self._choices.kind
        queries = kind.unit.core.queries
        index = {
            "kind": Labels(np.zeros(len(step), dtype=int), (kind.unit.name,)),
            "step": step_labels(step, self._steps),
            "place": _place_labels(kind)[place],
        }
        if signal is not None:
            index["human"] = _query_labels(kind)[queries.of_signal[signal]]
            index["advice"] = queries.signal_advice[signal]
        return index


def step_labels(step: IntArray, steps: int) -> Labels:
    return Labels(step, (*map(str, range(steps)), LATER))


def _query_labels(kind: PricedUnit) -> Labels:
    return Labels.of(["", *kind.unit.core.queries.humans])


def _place_labels(kind: PricedUnit) -> Labels:
    """Return each place's state, with the place's number if a state has several."""
    states = kind.unit.states
    state = kind.mdp.state % len(states)
    if len(np.unique(state)) == len(state):
        return Labels(state, states)
    return Labels.of(f"{states[own]}.{place}" for place, own in enumerate(state.tolist()))
