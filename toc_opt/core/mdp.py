"""An MDP whose step is: choose a query, hear its signal, act, move.

The agent is at a *place*, where it has a fixed belief over *pairs*. The places of a fresh problem
are its states. With full information they are the pairs themselves, and for the informed bound
they are the beliefs that one move can lead to. An ordinary MDP has one query with one signal.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.chains.copies import CopiedMoves, Stage, StagedChain, stages_of
from toc_opt.chains.graph import ChoiceGraph, components, reachable
from toc_opt.chains.products import Halves, diagonal_block, for_each_action, mixed_rows
from toc_opt.core.backups import Backup, DeterministicPolicy, Payoff, PolicyWeights
from toc_opt.core.criteria import Chain, Criterion
from toc_opt.core.streams import Stream
from toc_opt.support.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    Sparse,
    best_columns,
    csr,
    entry_rows,
    one_hot,
    ratio,
    row_sums,
    scale_rows,
)
from toc_opt.support.overtime import checkpoint

_MOST_EXTRA_ENTRIES = 5_000_000
"""What `cell_weights` may hold beyond a few times the beliefs, and still be built."""

_CELLS_AT_ONCE = 500_000

_ROW_ROUNDING = 1e-14
"""A row that lacks less than this of one lacks it by rounding alone."""

FAR_SIGHTED_DISCOUNT = 1 - 1e-8
"""It looks a hundred million steps ahead, and leaves the values eight digits to differ in."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Mdp:
    """The dynamics of an MDP. Rewards are given apart, as streams.

    Attributes
    ----------
    start : ndarray of shape (places,)
    state : ndarray of shape (places,)
        Each place's row in the part `by_query` of a stream.
    belief : sparse array of shape (places, pairs)
    says : ndarray of shape (pairs, signals)
    signal_query : ndarray of shape (signals,)
    moves : sparse array or CopiedMoves of shape (pairs * actions, places)
    ending : ndarray of shape (pairs * actions,)
    open_query : ndarray of shape (places, queries)
    open_action : ndarray of shape (places, signals, actions), optional
        Every signal keeps an open action, even that of a closed query.
    """

    criterion: Criterion
    start: FloatArray
    state: IntArray
    belief: Sparse
    says: FloatArray
    signal_query: IntArray
    moves: Sparse
    ending: FloatArray
    open_query: BoolArray
    open_action: BoolArray | None = None

    @classmethod
    def plain(
        cls,
        criterion: Criterion,
        start: FloatArray,
        moves: Sparse,
        allowed: BoolArray,
        ending: FloatArray | None = None,
    ) -> "Mdp":
        """Return an ordinary MDP, whose `allowed` actions have shape (places, actions).

        By default, what a row of `moves` lacks of one ends the episode.
        """
        size = len(start)
        if ending is None:
            lacking = 1 - row_sums(moves)
            ending = np.where(lacking > _ROW_ROUNDING, lacking, 0.0)
        return cls(
            criterion=criterion,
            start=start,
            state=np.arange(size),
            belief=sparse.eye_array(size, format="csr"),
            says=np.ones((size, 1)),
            signal_query=np.zeros(1, dtype=int),
            moves=moves,
            ending=ending,
            open_query=np.ones((size, 1), dtype=bool),
            open_action=None if allowed.all() else allowed[:, None, :],
        )

    @property
    def shape(self) -> tuple[int, int, int]:
        """The numbers of places, signals and actions."""
        return len(self.start), len(self.signal_query), self.moves.shape[0] // len(self.says)

    @cached_property
    def compact(self) -> bool:
        """Whether `cell_weights` is small enough to build."""
        entries = np.count_nonzero(self.says, axis=1)[self.belief.indices].sum()
        return bool(entries <= 3 * self.belief.nnz + _MOST_EXTRA_ENTRIES)

    @cached_property
    def cell_weights(self) -> Sparse:
        """The probability of each pair together with each signal: (places * signals, pairs)."""
        checkpoint()
        places, signals, _ = self.shape
        told = sparse.csr_array(self.says)[self.belief.indices]
        entry = entry_rows(told)
        cell = entry_rows(self.belief)[entry] * np.int64(signals) + told.indices
        weight = self.belief.data[entry] * told.data
        pair = self.belief.indices[entry]
        return csr(weight, cell, pair, (places * signals, len(self.says)))

    @cached_property
    def _entry_cells(self) -> IntArray:
        return entry_rows(self.cell_weights).astype(np.intp)

    @cached_property
    def possible(self) -> BoolArray:
        """Which signals can be heard at each place."""
        return np.asarray(self.belief @ self.says > 0)

    @cached_property
    def _queries_of_signals(self) -> FloatArray:
        return one_hot(self.signal_query, self.open_query.shape[1])

    @cached_property
    def _halves(self) -> Halves:
        return Halves(self.moves)

    @cached_property
    def _closed_queries(self) -> IntArray:
        return np.flatnonzero(~self.open_query)

    @cached_property
    def _closed_actions(self) -> IntArray:
        if self.open_action is None:
            return np.zeros(0, dtype=int)
        return np.flatnonzero(~self.open_action)

    def payoff(self, stream: Stream) -> Payoff:
        """Return a stream by place."""
        checkpoint()
        places, signals, actions = self.shape
        pairs = len(self.says)
        by_action, by_query, by_signal = stream.parts
        if by_action is not None:
            by_action = np.ascontiguousarray(np.broadcast_to(by_action, (pairs, actions)))
        if by_query is None:
            by_query = np.zeros((1, 1))
        elif len(by_query) > 1:
            by_query = by_query.take(self.state, axis=0)
        if by_signal is not None:
            amounts = np.broadcast_to(by_signal * self.says[:, :, None], (pairs, signals, actions))
            by_signal = (self.belief @ amounts.reshape(pairs, -1)).reshape(self.shape)
        # Written out, since NumPy is slow to broadcast along a short last axis.
        by_query = np.repeat(by_query, self.open_query.shape[1] // by_query.shape[1], axis=1)
        return Payoff(by_action, np.repeat(by_query, places // len(by_query), axis=0), by_signal)

    def ahead(self, values: FloatArray) -> FloatArray:
        """Return the discounted next value of each (pair, action)."""
        by_move = self._halves @ (self.criterion.discount * values)
        return np.asarray(by_move).reshape(len(self.says), -1)

    def by_cell(self, worth: FloatArray) -> Iterator[tuple[int, FloatArray]]:
        """Yield the (cell, action) sums of a (pair, action) worth in runs, after their place."""
        if self.compact:
            yield 0, self.cell_weights @ worth
            return
        told = (self.says[:, :, None] * worth[:, None, :]).reshape(len(worth), -1)
        step = max(_CELLS_AT_ONCE // told.shape[1], 1)
        for first in range(0, len(self.start), step):
            yield first, (self.belief[first : first + step] @ told).reshape(-1, worth.shape[1])

    def backup(self, values: FloatArray, payoff: Payoff) -> Backup:
        """Return one Bellman backup. With ``Q = reward + discount * moves @ values`` by pair,

        worth[place, query] = its own reward + sum over its signals of
                              max over actions of (belief * says) @ Q
        """
        signals = len(self.signal_query)
        by_pair = self.ahead(values)
        if payoff.by_action is not None:
            by_pair += payoff.by_action
        runs = [self._best_actions(first, cells, payoff) for first, cells in self.by_cell(by_pair)]
        action, best = runs[0] if len(runs) == 1 else map(np.concatenate, zip(*runs, strict=True))
        by_query = best.reshape(-1, signals) @ self._queries_of_signals
        by_query += payoff.by_query
        by_query.reshape(-1)[self._closed_queries] = -np.inf
        return Backup(by_query, action.reshape(-1, signals))

    def _best_actions(
        self, first_place: int, cells: FloatArray, payoff: Payoff
    ) -> tuple[IntArray, FloatArray]:
        """Return the best open action of each cell in a run of `by_cell`, and its worth."""
        checkpoint()
        begin = first_place * len(self.signal_query) * cells.shape[1]
        end = begin + cells.size
        if payoff.by_signal is not None:
            cells += payoff.by_signal.reshape(-1)[begin:end].reshape(cells.shape)
        closed = self._closed_actions
        if len(closed):
            low, high = np.searchsorted(closed, (begin, end))
            cells.reshape(-1)[closed[low:high] - begin] = -np.inf
        return best_columns(cells)

    def used(self, policy: DeterministicPolicy) -> BoolArray:
        """Return the (place, signal) cells that a policy can come to."""
        own = self.signal_query == np.arange(self.open_query.shape[1])[:, None]
        return np.asarray(own.take(policy.query, axis=0) & self.possible)

    def differs(self, one: DeterministicPolicy, other: DeterministicPolicy) -> BoolArray:
        """Return the places at which two policies do not behave alike."""
        apart = one.query != other.query
        cells = np.flatnonzero((one.action != other.action) & self.used(one))
        apart[cells // len(self.signal_query)] = True
        return np.asarray(apart)

    def policy_weights(self, policy: DeterministicPolicy) -> PolicyWeights:
        """Return what a policy does."""
        checkpoint()
        places, signals, actions = self.shape
        used = self.used(policy).reshape(-1)
        every = self.cell_weights
        taken = used.take(self._entry_cells)
        entries = np.flatnonzero(taken)
        rows = every.indices.take(entries) * actions
        rows += policy.action.take(self._entry_cells.take(entries))
        first = np.insert(np.cumsum(taken, dtype=rows.dtype), 0, 0).take(every.indptr[::signals])
        weights = sparse.csr_array(
            (every.data.take(entries), rows, first), shape=(places, self.moves.shape[0])
        )
        if weights.nnz > self.belief.nnz:
            weights.sum_duplicates()
        return PolicyWeights(policy, np.flatnonzero(used), weights)

    def chain(self, weights: PolicyWeights, like: Chain | None = None) -> Chain:
        """Return the chain of a policy that ends, reusing what is known of one `like` it."""
        if stages_of(self.moves):
            return StagedChain(weights.on_moves, self.moves, self.criterion.discount)
        moves = mixed_rows(weights.on_moves, self.moves)
        return self.criterion.chain(
            moves, lambda: weights.on_moves @ self.ending, like=like, ranks=self.flow_ranks
        )

    def action_weights(self) -> Sparse:
        """Return each (place, action)'s weights on the moves. It has none if it is never open."""
        places, signals, actions = self.shape
        if self.open_action is None:
            return for_each_action(self.belief, actions)
        open_cells = self.open_action & self.open_query[:, self.signal_query, None]
        entry, action = np.nonzero(open_cells.reshape(-1, actions)[self._entry_cells])
        rows = self._entry_cells[entry] // signals * actions + action
        columns = self.cell_weights.indices[entry] * actions + action
        shape = (places * actions, self.moves.shape[0])
        weights = csr(self.cell_weights.data[entry], rows, columns, shape)
        return scale_rows(weights, ratio(1.0, row_sums(weights)))

    def flow_ranks(self) -> list[IntArray]:
        """Return the places in the order of the action with the most moves, if that seldom cycles.

        Parts only wear until they are replaced, and stock only falls until it is ordered. A policy
        that mixes such actions has cycles everywhere, and its own graph no longer shows the order.
        """
        return self._flow_ranks

    @cached_property
    def _flow_ranks(self) -> list[IntArray]:
        places, _, actions = self.shape
        if isinstance(self.moves, CopiedMoves):
            return []
        action = int(np.diff(self.moves.indptr).reshape(-1, actions).sum(axis=0).argmax())
        parts = (self.belief.data, self.belief.indices * actions + action, self.belief.indptr)
        weights = sparse.csr_array(parts, shape=(places, self.moves.shape[0]))
        component = components(mixed_rows(weights, self.moves))
        return [component] if component.max() > places / 2 else []

    @cached_property
    def stages(self) -> tuple[tuple[Stage, slice, "Mdp"], ...]:
        """Under a horizon: each stage, its pairs, and its MDP, which leads to the next's places."""
        actions = self.shape[2]
        stages = []
        for stage in stages_of(self.moves):
            places = stage.points
            pairs = slice(stage.rows.start // actions, stage.rows.stop // actions)
            part = replace(
                self,
                start=self.start[places],
                state=self.state[places],
                belief=diagonal_block(self.belief, places, pairs),
                says=self.says[pairs],
                moves=stage.moves,
                ending=self.ending[stage.rows],
                open_query=self.open_query[places],
                open_action=None if self.open_action is None else self.open_action[places],
            )
            stages.append((stage, pairs, part))
        return tuple(stages)

    @cached_property
    def far_sighted(self) -> "Mdp":
        """The MDP with a discount so near one that its optimum is near that of the average."""
        steps = float(self.start.sum()) / (1 - FAR_SIGHTED_DISCOUNT)
        return self._but(criterion=Criterion(FAR_SIGHTED_DISCOUNT, steps=steps))

    def _but(self, **changes: Any) -> "Mdp":
        """Return the MDP with another criterion or open choices. It shares the matrices made."""
        changed = replace(self, **changes)
        shared = {
            "compact",
            "cell_weights",
            "_entry_cells",
            "possible",
            "graph",
            "_halves",
            "_flow_ranks",
        }
        changed.__dict__.update({name: self.__dict__[name] for name in shared & vars(self).keys()})
        return changed

    @cached_property
    def graph(self) -> ChoiceGraph:
        """The step as a graph, whose nodes are the places, then the cells, then the moves."""
        places, signals, actions = self.shape
        queries = self.open_query.shape[1]
        chance = row_sums(self.cell_weights)
        cell = np.arange(places * signals)
        query = cell // signals * queries + self.signal_query[cell % signals]
        hears = csr(chance, query, cell, (places * queries, len(cell)))
        given = scale_rows(self.cell_weights, 1 / np.where(chance > 0, chance, 1))
        acts = for_each_action(given, actions)
        moves = self.moves.tocsr()
        checkpoint()
        successors = sparse.block_array(
            [[None, hears, None], [None, None, acts], [moves, None, None]], format="csr"
        )
        successors.eliminate_zeros()
        counts = np.repeat([queries, actions, 1], [places, len(cell), len(self.ending)])
        ending = np.append(np.zeros(counts.sum() - len(self.ending)), self.ending)
        return ChoiceGraph(np.repeat(np.arange(len(counts)), counts), successors, ending)

    def split(self, choices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return an array over the graph's choices as its queries, actions and moves."""
        queries, actions, moves = np.split(choices, [self.open_query.size, -len(self.ending)])
        return queries.reshape(self.open_query.shape), actions.reshape(self.shape), moves

    @cached_property
    def usable(self) -> BoolArray:
        """The graph's open choices."""
        actions = np.broadcast_to(self.possible[:, :, None], self.shape)
        if self.open_action is not None:
            actions = actions & self.open_action
        moves = np.ones(len(self.ending), dtype=bool)
        return np.concatenate([self.open_query.ravel(), actions.ravel(), moves])

    def narrowed(self, queries: BoolArray, actions: BoolArray) -> "Mdp":
        """Return the MDP with only these choices, except where that would leave none."""
        before = True if self.open_action is None else self.open_action
        return self._but(
            open_query=np.where(queries.any(axis=1, keepdims=True), queries, self.open_query),
            open_action=np.where(actions.any(axis=2, keepdims=True), actions, before),
        )

    @cached_property
    def ending_surely(self) -> tuple["Mdp", BoolArray]:
        """The MDP without choices that risk never ending, and the places that it can reach."""
        places, _, actions = self.shape
        weights = self.action_weights()
        by_action = mixed_rows(weights, self.moves)
        parts = (by_action.data, by_action.indices, by_action.indptr[::actions])
        links = sparse.csr_array(parts, shape=(places, places))
        can_end_at_once = (weights @ self.ending).reshape(places, actions).any(axis=1)
        if reachable(links.T, can_end_at_once).all():  # then no choice risks anything
            return self, reachable(links, self.start > 0)
        graph = self.graph
        usable = graph.surely_ending(self.usable)
        sources = np.append(self.start > 0, np.zeros(graph.nodes - places, dtype=bool))
        live = reachable(graph.edges(usable), sources) & graph.owners(usable)
        return self.narrowed(*self.split(usable)[:2]), live[:places]

    @cached_property
    def heading(self) -> DeterministicPolicy:
        """A policy that takes a likely short path to the end, wherever it can surely end."""
        safe = self.ending_surely[0]
        usable = self.graph.surely_ending(self.usable)
        # A choice that cannot end still comes before one that is closed.
        distances = np.minimum(self.graph.distances(usable), np.finfo(float).max)
        queries, actions, _ = self.split(distances)
        if safe.open_action is not None:
            actions = np.where(safe.open_action, actions, np.inf)
        queries = np.where(safe.open_query, queries, np.inf)
        return DeterministicPolicy(queries.argmin(axis=1), actions.argmin(axis=2))
