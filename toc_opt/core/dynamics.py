"""The step: see the state, choose a query, hear its signal, act, move."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.chains.graph import reachable
from toc_opt.chains.products import Halves, mixed_rows
from toc_opt.core.criteria import Criterion
from toc_opt.core.mdp import Mdp
from toc_opt.core.queries import NOBODY, Queries
from toc_opt.errors import InputError, listing
from toc_opt.support.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    Sparse,
    csr,
    entry_rows,
    row_sums,
)
from toc_opt.support.overtime import checkpoint
from toc_opt.tables.table import Labels

MOST_CELLS = 100_000_000
"""The most stored transitions, and the most cells in any one table over states or pairs."""

_TRACE = 1e-12
"""A weight for the pairs that nothing leads to, so that every state has a belief."""


def check_size(what: str, count: float) -> None:
    """Refuse a size over the limit, before anything of that size is made."""
    if count > MOST_CELLS:
        raise InputError(f"{what} come to {int(count):,}, over the limit of {MOST_CELLS:,}")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Dynamics:
    """What can happen, and which choices are open.

    The process moves between *pairs* of a state, which the agent sees, and a hidden value, which
    it does not. Pairs are sorted by state. A *cell* is a state with a signal, numbered in C order.

    Attributes
    ----------
    states : Labels
        Of each state.
    hidden : dict
        The labels of each pair's hidden value, under the heading "hidden" or "advice".
    actions : tuple of str
        There is a *layer* of these for each kind of query that changes the step or a cap's count,
        and where memory is part of the state, for each way to update it.
    initial : ndarray of shape (pairs,)
        Alpha. What it lacks of one starts in a terminal state.
    draw : ndarray of shape (pairs,), optional
        The probability of each hidden value on arriving in its state, where that is fixed.
    moves : sparse array or CopiedMoves of shape (pairs * actions, landings)
        A *landing* is a state where there is a `draw`, and otherwise a pair.
    ending : sparse array of shape (pairs * actions, terminal)
    says : ndarray of shape (pairs, signals)
    open_query : ndarray of shape (states, queries)
    open_action : ndarray of shape (states, signals, actions)
        Every cell keeps an open action, even that of a closed query.
    signal_layer : ndarray of shape (signals,), optional
        The only layer of actions that exists after each signal.
    """

    criterion: Criterion
    states: Labels
    terminal: tuple[str, ...]
    hidden: dict[str, Labels]
    actions: tuple[str, ...]
    queries: Queries
    pair_state: IntArray
    initial: FloatArray
    draw: FloatArray | None
    moves: Sparse
    ending: Sparse
    says: FloatArray
    open_query: BoolArray
    open_action: BoolArray
    signal_layer: IntArray | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {part.name: getattr(self, part.name) for part in fields(self)}

    @property
    def shape(self) -> tuple[int, int, int]:
        """The numbers of states, of signals and of actions in all layers."""
        return len(self.states), self.says.shape[1], self.open_action.shape[2]

    @property
    def layers(self) -> int:
        return self.shape[2] // len(self.actions)

    @cached_property
    def query_layer(self) -> IntArray:
        """The layer of actions that follows each query."""
        layer = np.zeros(len(self.queries), dtype=int)
        if self.signal_layer is not None:
            layer[self.queries.of_signal] = self.signal_layer
        return layer

    @cached_property
    def layered_action(self) -> IntArray:
        """The place among all layers of each action after each signal: (signals, actions)."""
        first = self.query_layer[self.queries.of_signal] * len(self.actions)
        return np.asarray(first[:, None] + np.arange(len(self.actions)))

    @property
    def pairs(self) -> int:
        return len(self.pair_state)

    @property
    def fresh(self) -> bool:
        return self.draw is not None

    @cached_property
    def transition(self) -> Sparse:
        """The moves, written out. Solving by prices and evaluating never need that."""
        check_size("transitions with their counts or memory", self.moves.nnz)
        return self.moves.tocsr()

    @cached_property
    def first_pair(self) -> IntArray:
        """Where each state's pairs begin, and at the end their number."""
        return np.append(0, np.cumsum(np.bincount(self.pair_state, minlength=len(self.states))))

    @cached_property
    def by_state(self) -> Sparse:
        """The (states, pairs) matrix that sums over each state's pairs."""
        pairs = np.arange(self.pairs, dtype=np.int32)
        return sparse.csr_array((np.ones(self.pairs), pairs, self.first_pair.astype(np.int32)))

    @cached_property
    def arrival(self) -> Sparse:
        """The (landings, pairs) matrix of the probabilities of each pair on landing."""
        if self.draw is None:
            return sparse.eye_array(self.pairs, format="csr")
        return csr(self.draw, self.pair_state, np.arange(self.pairs), self.by_state.shape)

    @cached_property
    def landing(self) -> IntArray:
        """The landing of each pair."""
        return np.arange(self.pairs) if self.draw is None else self.pair_state

    @cached_property
    def start(self) -> FloatArray:
        """The probability of starting at each landing."""
        return np.bincount(self.landing, self.initial).astype(float)

    @cached_property
    def ending_chance(self) -> FloatArray:
        """The probability that each (pair, action) ends the episode."""
        return row_sums(self.ending).reshape(self.pairs, -1)

    @cached_property
    def signal_matrix(self) -> Sparse:
        """`says` as a (pairs, cells) matrix."""
        states, signals, _ = self.shape
        checkpoint()
        entry = np.flatnonzero(self.says != 0)
        pair, signal = np.divmod(entry.astype(np.int32), np.int32(signals))
        first = np.append(0, np.cumsum(np.bincount(pair, minlength=self.pairs))).astype(np.int32)
        checkpoint()
        cell = (self.pair_state[pair] * signals + signal).astype(np.int32)
        chances = self.says.reshape(-1)[entry]
        return sparse.csr_array((chances, cell, first), shape=(self.pairs, states * signals))

    @cached_property
    def cell_pairs(self) -> IntArray:
        """How many pairs can give each signal in each state, of shape (states, signals)."""
        counts = np.bincount(self.signal_matrix.indices, minlength=self.signal_matrix.shape[1])
        return counts.reshape(self.shape[:2])

    @property
    def possible(self) -> BoolArray:
        """Which signals can be heard in each state."""
        return self.cell_pairs > 0

    @cached_property
    def reveals(self) -> bool:
        """Whether every human's advice, with the state, tells the hidden value and nothing more."""
        certain = self.signal_matrix.nnz == self.pairs * len(self.queries)
        return bool(certain and np.delete(self.cell_pairs, NOBODY, axis=1).max() == 1)

    @cached_property
    def asks_only_inform(self) -> bool:
        """Whether all that can be done after an ask can be done alone, with the same effect."""
        alone = self.open_action[:, [NOBODY]]
        return self.signal_layer is None and bool((self.open_action <= alone).all())

    @cached_property
    def open_choice(self) -> BoolArray:
        """Which (state, signal, action) a policy may come to."""
        return np.asarray(self.open_action & self.open_query[:, self.queries.of_signal, None])

    @cached_property
    def open_move(self) -> BoolArray:
        """Which (pair, action) a policy may come to."""
        return np.asarray(self.signal_matrix @ self.open_choice.reshape(-1, self.shape[2]) > 0)

    @cached_property
    def live(self) -> BoolArray:
        """The pairs that some policy reaches."""
        seen = self.start > 0
        if not seen.all():
            seen = reachable(self.chain(self.open_move.astype(float)), seen)
        return seen if self.draw is None else seen[self.pair_state] & (self.draw > 0)

    @cached_property
    def usual_belief(self) -> FloatArray:
        """A distribution over each state's pairs, for states that a policy never visits."""
        if self.draw is not None:
            return self.draw
        weights = self.initial + self.moves.T @ np.ones(self.moves.shape[0]) + _TRACE
        return np.asarray(weights / (self.by_state @ weights)[self.pair_state])

    def move_weights(self, acting: FloatArray) -> Sparse:
        """Return each landing's weights on the moves, when each pair acts as in `acting`."""
        checkpoint()
        flat = acting.ravel()
        size = self.moves.shape[1]
        rows = np.flatnonzero(flat != 0).astype(np.int32)
        pair = rows // acting.shape[1]
        weights = flat[rows] if self.draw is None else flat[rows] * self.draw[pair]
        first = np.append(0, np.cumsum(np.bincount(self.landing[pair], minlength=size)))
        return sparse.csr_array((weights, rows, first.astype(np.int32)), shape=(size, len(flat)))

    def chain(self, acting: FloatArray) -> Sparse:
        """Return the chain over landings when each pair acts as in `acting` (pairs, actions)."""
        return mixed_rows(self.move_weights(acting), self.moves)

    @cached_property
    def _halves(self) -> Halves:
        return Halves(self.moves)

    def ahead(self, values: FloatArray) -> FloatArray:
        """Return the discounted next value of each (pair, action), given a value per landing."""
        return np.asarray(self._halves @ (self.criterion.discount * values)).reshape(self.pairs, -1)

    @cached_property
    def mdp(self) -> Mdp:
        """The MDP over landings: exact if the problem is fresh, and else one that sees the pair."""
        state = np.arange(len(self.states)) if self.fresh else self.pair_state
        return Mdp(
            criterion=self.criterion,
            start=self.start,
            state=state,
            belief=self.arrival,
            says=self.says,
            signal_query=self.queries.of_signal,
            moves=self.moves,
            ending=self.ending_chance.ravel(),
            open_query=self.open_query.take(state, axis=0),
            open_action=None if self.open_action.all() else self.open_action.take(state, axis=0),
        )

    def hearings(self) -> tuple[IntArray, IntArray]:
        """Return the pair and the signal of each entry of `signal_matrix`."""
        return entry_rows(self.signal_matrix), self.signal_matrix.indices % self.shape[1]

    def pair_labels(self) -> dict[str, Labels]:
        """Return the state and the hidden value of each pair."""
        return {"state": self.states[self.pair_state], **self.hidden}

    def named(self, states: Any) -> str:
        """Return some states, given as a mask or as positions, for a message."""
        return listing(self.states[states].used())
