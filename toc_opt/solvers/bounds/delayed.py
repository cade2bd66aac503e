"""The bound of an agent that learns each pair two steps late, or one step late after an ask.

It suits states with many hidden values, where a grid of beliefs is out of reach. The places are
those of the fast informed bound. A *decision* is an action taken alone, or a human to ask. With
``Q[b, d]`` the value of decision d at the place of belief b, an action a that is taken alone has

    Q[b, a] = b @ r[:, a] + discount * sum over next states s of max over d of
              sum over pairs p of b[p] * P(s | p, a) * Q[place(p, a, s), d].

The fast informed bound has that maximum inside the sum over pairs, and so has an ask here.

Sweeps start from that bound, so each gives another. Where steps are limited they are also
extrapolated, and the bound then adds the most that any value rose in a sweep, times the steps.
"""

import math
from collections.abc import Iterator

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.informed import DOOMED, InformedBound, doomed
from toc_opt.core.queries import NOBODY
from toc_opt.core.streams import Stream
from toc_opt.solvers.bounds.driver import Bound
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, entry_rows
from toc_opt.support.work import CALL_WORK

SOURCE = "learning the hidden value two steps late"

_MOST_CELLS = 30_000_000
"""The largest array that is held, which takes 240 MB."""

_CELLS_AT_ONCE = 400_000
_FEWEST_PLACES_AT_ONCE = 16
"""Places are backed up in batches, which keeps the temporary arrays small."""

_CALLS_PER_BATCH = 200
"""Sparse slices and products each cost dozens of plain array calls."""

_MOST_COUNTED_STEPS = 1e3
"""A fall in one sweep is taken to recur on each step, but on no more than so many."""

_NO_FALL = 1e-14
"""A fall of this share of the total is rounding."""


def fits(core: Core, informed: InformedBound) -> bool:
    """Return whether the bound's arrays are small enough to hold."""
    actions = core.shape[2]
    decisions = actions + len(core.queries.humans)
    hidden = int(np.diff(core.first_pair).max())
    most_successors = int(np.diff(informed.moves.indptr).max())
    next_states = min(len(core.states), hidden * most_successors)
    cells = max(informed.belief.shape[0], hidden * actions * next_states)
    return bool(cells * decisions <= _MOST_CELLS)


def delayed_bounds(
    core: Core, informed: InformedBound, reward: Stream, ahead: FloatArray, allowance: float
) -> Iterator[Bound]:
    """Yield the best bound so far after each state is swept, given the informed bound's `ahead`."""
    decisions = _DecisionValues(core, informed, reward)
    steps = core.criterion.most_steps
    bound = math.inf
    for state in decisions.reached_states:
        yield Bound(bound, SOURCE, decisions.start(state, ahead))
    totals = [decisions.total()]
    while True:
        before = decisions.values.copy()
        for state in reversed(decisions.reached_states):  # a counter's later values come last
            yield Bound(bound, SOURCE, decisions.sweep(state))
        after = decisions.values
        fall = np.where(doomed(after) | doomed(before), 0.0, before - after)
        totals.append(decisions.total())

        # Only extrapolation can make a value rise, and it needs a limit on the steps.
        shortfall = max(-float(fall.min()), 0.0) * steps if steps < math.inf else 0.0
        bound = min(bound, totals[-1] + shortfall)
        yield Bound(bound, SOURCE, 10 * (CALL_WORK + fall.size))

        negligible = allowance / min(steps, _MOST_COUNTED_STEPS) + _NO_FALL * abs(totals[-1])
        if np.abs(fall).max() <= negligible:
            return
        if steps < math.inf and len(totals) > 3:
            earlier_drop, last_drop = -np.diff(totals[-3:])
            if shortfall < last_drop < earlier_drop:
                # Were the drops geometric, so many more would follow. Take half of them.
                drops_left = last_drop / (earlier_drop - last_drop)
                decisions.values -= min(drops_left / 2, steps) * np.maximum(fall, 0)
                totals = [decisions.total()]


class _DecisionValues:
    """The value of each decision at each place, backed up one state at a time.

    Attributes
    ----------
    values : ndarray of shape (places, decisions)
        The actions taken alone, and then the humans.
    """

    def __init__(self, core: Core, informed: InformedBound, reward: Stream) -> None:
        self._core = core
        self._informed = informed
        self._by_step = Stream(reward.by_action, None, reward.by_signal)
        by_query = 0.0 if reward.by_query is None else reward.by_query
        self._by_query = np.broadcast_to(by_query, core.open_query.shape)

        belief = informed.belief
        self._place_state = core.pair_state[belief.indices[belief.indptr[:-1]]]
        order = np.argsort(self._place_state, kind="stable")
        firsts = np.searchsorted(self._place_state[order], np.arange(1, len(core.states)))
        self._places = np.split(order, firsts)
        self.reached_states = [state for state, own in enumerate(self._places) if len(own)]

        decisions = core.shape[2] + len(core.queries.humans)
        self.values = np.full((belief.shape[0], decisions), DOOMED)

    def total(self) -> float:
        """Return the value from the start."""
        return float(self._informed.start @ self.values.max(axis=1))

    def start(self, state: int, ahead: FloatArray) -> float:
        """Give a state's places the values of the fast informed bound, and return the work."""
        return self._back_up(state, ahead[self._pairs(state)], None)

    def sweep(self, state: int) -> float:
        """Back up a state's places from the present values, and return the work."""
        core = self._core
        states, _, actions = core.shape
        pairs = self._pairs(state)
        moves = self._informed.moves[pairs[0] * actions : (pairs[-1] + 1) * actions]
        move = entry_rows(moves)
        pair, action = np.divmod(move, actions)
        arriving = self.values[moves.indices] * (core.criterion.discount * moves.data[:, None])

        # After an ask, the next decision may depend on the pair.
        ahead = np.bincount(move, arriving.max(axis=1), moves.shape[0]).astype(float)

        # Alone, it may depend only on the branch: the action and the next state.
        next_state = self._place_state[moves.indices]
        branches, branch = np.unique(action * states + next_state, return_inverse=True)
        by_branch = np.zeros((len(pairs), self.values.shape[1], len(branches)))
        by_branch[pair, :, branch] = arriving
        branch_action = (branches // states)[:, None] == np.arange(actions)
        return self._back_up(state, ahead.reshape(-1, actions), (by_branch, branch_action))

    def _pairs(self, state: int) -> IntArray:
        return np.arange(*self._core.first_pair[state : state + 2])

    def _back_up(
        self, state: int, ahead: FloatArray, branches: tuple[FloatArray, FloatArray] | None
    ) -> float:
        """Set the values of a state's places, and return the work.

        Parameters
        ----------
        ahead : ndarray of shape (pairs, actions)
            The value after each action, to an agent that then learns the pair.
        branches : tuple, optional
            The values by pair, next decision and branch, and which action each branch is of.
            Without them, an action taken alone is also followed by `ahead`.
        """
        core = self._core
        _, signals, actions = core.shape
        pairs = self._pairs(state)
        unused = np.zeros((1, 1, 1), dtype=int)
        earned = self._by_step.at(
            pairs[:, None, None], unused, unused, np.arange(signals)[:, None], np.arange(actions)
        )
        heard = (earned + ahead[:, None]) * core.says[pairs, :, None]
        heard = heard.transpose(0, 2, 1).copy()  # by pair, action and signal
        closed = np.where(core.open_action[state].T, 0.0, DOOMED)

        places = self._places[state]
        beliefs = self._informed.belief[places][:, pairs[0] : pairs[-1] + 1]
        cells_per_place = heard[0].size if branches is None else 1 + branches[0][0].size
        batch = max(1 + _CELLS_AT_ONCE // cells_per_place, _FEWEST_PLACES_AT_ONCE)
        firsts = range(0, len(places), batch)
        for first in firsts:
            some = beliefs[first : first + batch]
            values = np.full((some.shape[0], self.values.shape[1]), DOOMED)
            if core.open_query[state, NOBODY + 1 :].any():
                values[:, actions:] = self._asking(state, some, heard, closed)
            if core.open_query[state, NOBODY]:
                if branches is None:
                    alone = some @ heard[:, :, NOBODY]
                else:
                    by_branch, branch_action = branches
                    best_next = _expected(some, by_branch).max(axis=1)
                    alone = some @ earned[:, NOBODY] + best_next @ branch_action
                values[:, :actions] = alone + self._by_query[state, NOBODY] + closed[:, NOBODY]
            self.values[places[first : first + batch]] = np.maximum(values, DOOMED)

        entries = (beliefs.nnz + 2 * len(places)) * (cells_per_place + heard[0].size)
        return float(entries + _CALLS_PER_BATCH * CALL_WORK * len(firsts))

    def _asking(
        self, state: int, beliefs: Sparse, heard: FloatArray, closed: FloatArray
    ) -> FloatArray:
        """Return the value of asking each human, at some beliefs."""
        core = self._core
        by_signal = (_expected(beliefs, heard) + closed).max(axis=1)
        by_query = by_signal @ core.queries.membership + self._by_query[state]
        return np.where(core.open_query[state], by_query, DOOMED)[:, NOBODY + 1 :]


def _expected(beliefs: Sparse, by_pair: FloatArray) -> FloatArray:
    """Return, for each belief, the mean of a three-dimensional array over its first axis."""
    means = beliefs @ by_pair.reshape(len(by_pair), -1)
    return np.asarray(means).reshape(beliefs.shape[0], by_pair.shape[1], -1)
