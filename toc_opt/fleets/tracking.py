"""What a unit's history says of its hidden value: Bayes's rule, for many units at once.

A *belief* is a row of chances over the landings of the unit's state, padded with zeros. These are
the state's pairs, or if hidden values are drawn afresh the state itself, which is certain. After
signal h and action x in state s, and on then seeing s', a belief b becomes::

    b'(u') ~ sum_u b(u) says(h | s, u) move(s', u' | s, u, x)
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.dynamics import check_size
from toc_opt.fleets.units import NO_HUMAN, UnitModel
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, entry_rows, normalised

NO_MOVE = -1
"""The last move of a unit that has made none."""

_DOUBT = 1e-100
"""Each belief gets this much of its state's usual one. That changes no digit of a decision, and
it is what remains after a state or advice that the rest of the belief rules out."""

_MISHEARD = 1e-200
"""The chance of advice that no hidden value gives. It is the same for all, so it tells nothing."""

_MOST_INDEXED = 1_000_000
"""Up to so many possible keys, a table finds an edge: several times as fast as a search."""


class Landings(NamedTuple):
    """Each landing's state, and its position among that state's."""

    state: IntArray
    position: IntArray
    states: int
    width: int

    @classmethod
    def of(cls, core: Core) -> "Landings":
        states = len(core.states)
        if core.fresh:
            return cls(np.arange(states), np.zeros(states, dtype=int), states, 1)
        position = np.arange(core.pairs) - core.first_pair[core.pair_state]
        return cls(core.pair_state.astype(int), position, states, int(position.max()) + 1)

    def by_state(self, amounts: FloatArray) -> FloatArray:
        """Return amounts of shape (landings, ...) in the shape (states, ..., width)."""
        padded = np.zeros((self.states, self.width, *amounts.shape[1:]))
        padded[self.state, self.position] = amounts
        return np.ascontiguousarray(np.moveaxis(padded, 1, -1))

    def edges(self, moves: sparse.csr_array) -> tuple[IntArray, IntArray, FloatArray]:
        """Cut moves of shape (landings * choices, landings) into a matrix for each edge.

        An *edge* is a state and a choice, numbered ``state * choices + choice``, with a next state
        that they can lead to. Return these two, in order, and the (edges, width, width) matrices.
        """
        choices = moves.shape[0] // len(self.state)
        landing, choice = np.divmod(entry_rows(moves), choices)
        source = self.state[landing] * choices + choice
        key = source * self.states + self.state[moves.indices]
        keys, edge = np.unique(key, return_inverse=True)
        check_size("moves between hidden values", len(keys) * self.width**2)
        matrices = np.zeros((len(keys), self.width, self.width))
        matrices[edge, self.position[landing], self.position[moves.indices]] = moves.data
        return keys // self.states, keys % self.states, matrices


@dataclass(frozen=True, eq=False, kw_only=True)
class Tracker:
    """All that is needed to follow units of one kind, in plain arrays.

    Its states and actions are those of the unit's core. A *move* is ``state * actions + action``.

    Attributes
    ----------
    query_human, counter_after
        As in `UnitModel`.
    signal_query : ndarray of shape (signals,)
    layered_action : ndarray of shape (queries, the problem's actions)
        The core's action for each of the problem's, after each query.
    open_query : ndarray of shape (states, queries)
    first, usual : ndarray of shape (states, width)
        The belief of a unit that starts in each state, and one that rules nothing out.
    says : ndarray of shape (states, signals, width)
    edge_key : ndarray of shape (edges,)
        ``move * seen_states + seen next state``, in order. There are none if nothing persists.
    edge_moves : ndarray of shape (edges, width, width)
    """

    query_human: IntArray
    counter_after: IntArray
    signal_query: IntArray
    layered_action: IntArray
    open_query: BoolArray
    first: FloatArray
    usual: FloatArray
    says: FloatArray
    edge_key: IntArray
    edge_moves: FloatArray

    @classmethod
    def of(cls, unit: UnitModel) -> "Tracker":
        core = unit.core
        landings = Landings.of(core)
        seen_states = len(unit.states)
        edge_key = np.zeros(0, dtype=int)
        edge_moves = np.zeros((0, 1, 1))
        usual = np.ones((landings.states, 1))
        if landings.width > 1:
            move, target, matrices = landings.edges(core.transition)
            key = move * seen_states + target % seen_states
            edge_key = np.sort(key)
            edge_moves = matrices[np.argsort(key)]
            usual = landings.by_state(core.usual_belief)
        return cls(
            query_human=unit.query_human,
            counter_after=unit.counter_after,
            signal_query=core.queries.of_signal,
            layered_action=core.layered_action[core.queries.membership.argmax(axis=0)],
            open_query=core.open_query,
            first=normalised(landings.by_state(core.start), otherwise=usual),
            usual=usual,
            says=landings.by_state(core.arrival @ core.says),
            edge_key=edge_key,
            edge_moves=edge_moves,
        )

    @property
    def width(self) -> int:
        return int(self.usual.shape[1])

    @cached_property
    def actions(self) -> int:
        """The number of actions in all layers."""
        return int(self.layered_action.max()) + 1

    @property
    def seen_states(self) -> int:
        """The number of the problem's own states."""
        return len(self.usual) // len(self.counter_after)

    @cached_property
    def minds_query(self) -> bool:
        """Whether a counter or the moves depend on who was asked."""
        return bool(self.counter_after.any()) or self.actions > self.layered_action.shape[1]

    def query(self, human: IntArray) -> IntArray:
        """Return the query that asks each of some humans, or `NO_HUMAN`."""
        return self._query_of_human.take(human + 1)

    @cached_property
    def _query_of_human(self) -> IntArray:
        humans = np.arange(NO_HUMAN, self.query_human.max() + 1)
        return np.asarray((humans[:, None] == self.query_human).argmax(axis=1))

    def heard(self, belief: FloatArray, state: IntArray, signal: IntArray) -> FloatArray:
        """Return the beliefs after a signal each."""
        if self.width == 1:
            return belief
        told = signal.nonzero()[0]  # silence, which is the first signal, changes nothing
        cell = state.take(told) * len(self.signal_query) + signal.take(told)
        after = belief.copy()
        after[told] = _rescaled(belief.take(told, axis=0) * self._likelihood.take(cell, axis=0))
        return after

    def arrived(self, belief: FloatArray, last_move: IntArray, state: IntArray) -> FloatArray:
        """Return the beliefs on seeing each state, given those at the last move, or `NO_MOVE`."""
        if self.width == 1:
            return np.ones((len(state), 1))
        is_new = last_move == NO_MOVE
        key = np.maximum(last_move, 0) * self.seen_states + state % self.seen_states
        matrices = self._moves_or_none.take(self._edge(key), axis=0)
        weights = np.einsum("nu,nuv->nv", belief, matrices)
        if is_new.any():
            weights[is_new] = self.first[state[is_new]]
        weights += self._doubt.take(state, axis=0)
        return _rescaled(weights)

    def _edge(self, key: IntArray) -> IntArray:
        """Return the position of each key's edge, or the number of edges if it has none."""
        if self._edge_of_key is None:
            return self._searched(key)
        return self._edge_of_key.take(key)

    def _searched(self, key: IntArray) -> IntArray:
        edge = np.searchsorted(self.edge_key, key)
        found = np.append(self.edge_key, -1)[edge] == key
        return np.where(found, edge, len(self.edge_key))

    @cached_property
    def _edge_of_key(self) -> IntArray | None:
        keys = len(self.usual) * self.actions * self.seen_states
        return self._searched(np.arange(keys)) if keys <= _MOST_INDEXED else None

    @cached_property
    def _moves_or_none(self) -> FloatArray:
        return np.concatenate([self.edge_moves, np.zeros((1, self.width, self.width))])

    @cached_property
    def _likelihood(self) -> FloatArray:
        return np.maximum(self.says, _MISHEARD).reshape(-1, self.width)

    @cached_property
    def _doubt(self) -> FloatArray:
        return _DOUBT * self.usual


def _rescaled(weights: FloatArray) -> FloatArray:
    """Scale rows of positive sums to sum to one, in place."""
    weights /= (weights @ np.ones(weights.shape[1]))[:, None]
    return weights
