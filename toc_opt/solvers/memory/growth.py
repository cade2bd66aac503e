"""Policy iteration on a table with memory, at given prices, that also adds and merges values.

The visits to a memory value are a belief over pairs. A point-based backup at that belief, of the
ask and the act together, gives its next rules. A belief that some step leads to, and that no value
serves well, becomes a new value. Every change is judged by exact evaluation.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.streams import Stream, priced
from toc_opt.deadline import Deadline
from toc_opt.errors import NoValueError
from toc_opt.solvers.memory.tables import MemoryEvaluation, MemoryTable
from toc_opt.support.arrays import FloatArray, IntArray, csr, normalised, ranges

_CELLS_AT_ONCE = 500_000


def backed_up(
    core: Core, reward: Stream, values: FloatArray, beliefs: FloatArray
) -> tuple[IntArray, IntArray, FloatArray]:
    """Return the best query, choices and worth of each (belief, state), given each memory's values.

    Beliefs are weights on all pairs. After a signal that a belief rules out, the choice is the best
    one without advice.
    """
    (states, signals, actions), count = core.shape, len(values)
    worth = (core.transition @ (core.criterion.discount * values.T)).reshape(
        core.pairs, actions, -1
    )
    worth = worth.transpose(0, 2, 1).copy()
    if reward.by_action is not None:
        worth += reward.by_action[:, None]
    best = np.zeros((len(beliefs), states, signals))
    choice, sizes = np.zeros(best.shape, dtype=int), np.diff(core.first_pair)
    cells = signals * count * actions
    for size in np.unique(sizes):
        alike, step = np.flatnonzero(sizes == size), 1 + _CELLS_AT_ONCE // (cells * len(beliefs))
        for own in np.split(alike, np.arange(step, len(alike), step)):
            pair = core.first_pair[own, None] + np.arange(size)
            ahead = worth[pair].reshape(len(own), size, -1)
            for low in range(0, len(beliefs), many := 1 + _CELLS_AT_ONCE // cells):
                belief = beliefs[low : low + many, pair].transpose(1, 0, 2)[:, :, None]
                heard = belief * core.says[pair].transpose(0, 2, 1)[:, None]
                possible = heard.any(axis=3)
                heard = np.where(possible[..., None], heard, belief)
                scores = heard.reshape(len(own), -1, size) @ ahead
                scores = scores.reshape(*possible.shape, count, actions)
                if reward.by_signal is not None:
                    amounts = np.broadcast_to(reward.by_signal, (core.pairs, signals, actions))
                    scores += np.einsum("sbgh,shga->sbga", heard, amounts[pair])[:, :, :, None]
                if not core.open_action[own].all():
                    scores += np.where(core.open_action[own], 0, -np.inf)[:, None, :, None]
                scores = scores.reshape(*possible.shape, -1)
                top = scores.argmax(axis=3)
                most = np.take_along_axis(scores, top[..., None], axis=3)[..., 0] * possible
                choice[low : low + many, own] = top.transpose(1, 0, 2)
                best[low : low + many, own] = most.transpose(1, 0, 2)
    by_query = best @ core.queries.membership
    if reward.by_query is not None:
        by_query += _by_state(core, beliefs)[..., None] * reward.by_query
    by_query = np.where(core.open_query, by_query, -np.inf)
    most = by_query.max(axis=2, keepdims=True)
    return (by_query >= most - 1e-13 * np.abs(most)).argmax(axis=2), choice, most[..., 0]


def _by_state(core: Core, amounts: FloatArray) -> FloatArray:
    return np.add.reduceat(amounts, core.first_pair[:-1], axis=-1)


class Growth:
    """One table under improvement. Each table that it moves to is passed to `offer`.

    Attributes
    ----------
    beliefs : ndarray of shape (memories, pairs)
        The visits, and a trace of what was last believed wherever there are none.
    """

    def __init__(
        self, start: MemoryEvaluation, offer: Callable[[MemoryEvaluation], None], seed: int = 0
    ) -> None:
        self.core, self.offer, self.random = start.core, offer, np.random.default_rng(seed)
        self.beliefs = np.tile(self.core.usual_belief, (len(start.table), 1))
        self._share = 1.0
        self._move(start)

    def _move(self, to: MemoryEvaluation) -> None:
        core, self.now = self.core, to
        visits = _by_state(core, to.visits)
        self._visited = visits > 1e-12 * visits.sum()
        trace = (
            1e-7
            * visits.sum()
            * normalised(
                self.beliefs
                + 1e-9
                * core.usual_belief
                * (self.beliefs.sum(axis=1, keepdims=True) * (_by_state(core, self.beliefs) == 0))[
                    :, core.pair_state
                ]
            )
        )
        self.beliefs = np.where(self._visited[:, core.pair_state], to.visits, trace)
        self.offer(to)

    def _tried(self, table: MemoryTable) -> MemoryEvaluation | None:
        with suppress(NoValueError):
            return MemoryEvaluation(self.core, table, self.now)
        return None

    def _reward(self, prices: FloatArray) -> Stream:
        return priced(self.core.reward, self.core.rows, prices)[0]

    def climb(self, prices: FloatArray, steps: int, least: float, deadline: Deadline) -> None:
        """Take steps of policy iteration, while each gains at least `least`."""
        core = self.core
        for _ in range(steps):
            if deadline.passed:
                return
            values, before = self.now.values(prices), self.now.priced(prices)
            query, choice, best = backed_up(core, self._reward(prices), values, self.beliefs)
            greedy = MemoryTable.sure(core, query, choice, int((values @ core.initial).argmax()))
            if core.criterion.average:  # values are relative, and say nothing of the start
                greedy, best = (
                    replace(greedy, start=self.now.table.start),
                    best - before * _by_state(core, self.beliefs),
                )
            gain = best - _by_state(core, self.beliefs * values)
            better = gain > 1e-9 * _by_state(core, self.beliefs * np.abs(values))
            ranked = np.sort(gain[better & self._visited])[::-1]
            if not better.any():
                return
            # Beliefs shift with the rules, so all changes together can lose where the best gain.
            share = min(3 * self._share, 1.0)
            for attempt in range(5):
                count = int(np.ceil(share * len(ranked)))
                change = better & (gain >= (ranked[count - 1] if count else np.inf))
                trial = self._tried(
                    self.now.table.but(change | (better & ~self._visited & (attempt < 2)), greedy)
                )
                if trial and trial.priced(prices) >= before - 1e-12 * abs(before):
                    break
                if deadline.passed or attempt == 4 or (count <= 1 and attempt > 1):
                    return
                share /= 3
            assert trial
            self._share = share
            self._move(trial)
            if trial.priced(prices) - before < least:
                return

    def make_sure(self, prices: FloatArray, adopt: bool) -> None:
        """Offer the table of the best rules that draw nothing; `adopt` it even at a loss."""
        values = self.now.values(prices)
        query, choice, _ = backed_up(self.core, self._reward(prices), values, self.beliefs)
        first = int((values @ self.core.initial).argmax())
        if trial := self._tried(MemoryTable.sure(self.core, query, choice, first)):
            (self._move if adopt else self.offer)(trial)

    def _next_beliefs(
        self, reward: Stream, values: FloatArray, count: int
    ) -> tuple[FloatArray, FloatArray]:
        """Draw beliefs that one step leads to, mostly by the table's choices, and their weights."""
        core, (states, signals, actions) = self.core, self.core.shape
        heard = (core.signal_matrix.T @ self.beliefs.T).T.reshape(-1, states, signals)
        heard *= np.where(self._visited.any(axis=1), 1.0, 1e4)[:, None, None]
        flow = heard * (self.now.table.ask + 0.1 * core.open_query)[..., core.queries.of_signal]
        cells = np.flatnonzero(flow)
        cells = cells[np.argsort(-self.random.gumbel(size=len(cells)) - np.log(flow.flat[cells]))]
        cells = np.resize(cells[:count], min(count, len(cells) * actions))
        memory, state, signal = np.unravel_index(cells, flow.shape)
        action = backed_up(core, reward, values, self.beliefs)[1].flat[cells] % actions
        other = self.random.random((len(cells), actions)) * core.open_action[state, signal]
        strays = self.random.random(len(cells)) < 0.15
        action = np.where(strays, other.argmax(axis=1), action)
        sizes = np.diff(core.first_pair)[state]
        pair, row = ranges(core.first_pair[state], sizes), np.repeat(np.arange(len(cells)), sizes)
        acting = csr(
            self.beliefs[memory[row], pair] * core.says[pair, signal[row]],
            row,
            pair * actions + action[row],
            (len(cells), core.transition.shape[0]),
        )
        beliefs = normalised(np.vstack([(acting @ core.transition).toarray(), core.initial]))
        return beliefs, np.append(flow.flat[cells] * np.where(strays, 0.2, 1.0), 1.0)

    def grow(self, prices: FloatArray, count: int) -> None:
        """Add up to so many memory values, which nothing leads to yet."""
        core, reward, table = self.core, self._reward(prices), self.now.table
        values = self.now.values(prices)
        beliefs, weights = self._next_beliefs(reward, values, 16 + 4 * count)
        unseen = (_by_state(core, beliefs) == 0)[:, core.pair_state]
        beliefs += 1e-12 * core.usual_belief * unseen
        query, choice, best = backed_up(core, reward, values, beliefs)
        gain = best.sum(axis=1) - (beliefs @ values.T).max(axis=1)
        gain -= self.now.priced(prices) * core.criterion.average
        # Where no single step gains, two may; so chance has a say.
        order = np.argsort(-weights * (gain + 1e-9 * self.random.random(len(gain))))
        distinct = np.unique(beliefs[order].round(9), axis=0, return_index=True)[1]
        new = order[np.sort(distinct)][:count]
        size, old = len(table) + len(new), table.choices
        rows = np.ones(choice[new].size), choice[new].ravel(), np.arange(choice[new].size + 1)
        width = size * core.shape[2]
        grown = MemoryTable(
            np.append(table.start, np.zeros(len(new))),
            np.concatenate([table.ask, np.eye(len(core.queries))[query[new]]]),
            sparse.vstack(
                [
                    sparse.csr_array((old.data, old.indices, old.indptr), (old.shape[0], width)),
                    sparse.csr_array(rows, (choice[new].size, width)),
                ],
                format="csr",
            ),
        )
        if trial := self._tried(grown):
            self.beliefs = np.vstack([self.beliefs, beliefs[new]])
            self._move(trial)

    def merge(self, prices: FloatArray, allowance: float, most: int | None = None) -> float | None:
        """Merge pairs of memory values, and return the loss; or None if none can be merged.

        The loss is within `allowance`, unless there are over `most` values. In each state the
        merged value keeps the rule that serves both better.
        """
        core, table, count = self.core, self.now.table, len(self.now.table)
        values, before = self.now.values(prices), self.now.priced(prices)
        lacks = np.array(
            [_by_state(core, b * (v - values)) for b, v in zip(self.beliefs, values, strict=True)]
        )
        one, other = np.triu_indices(count, 1)
        loss = np.minimum(lacks, lacks.transpose(1, 0, 2)).clip(0).sum(axis=2)[one, other]
        forced = 0 if most is None else max(count - most, 0)
        merges, busy, hoped = list[tuple[int, int]](), set[int](), 0.0
        for at in np.argsort(loss, kind="stable").tolist():
            if len(merges) >= (forced + 1) // 2 and (forced or hoped + loss[at] > allowance):
                break
            if busy.isdisjoint(ends := (int(one[at]), int(other[at]))):
                merges.append(ends)
                busy.update(ends)
                hoped += loss[at]
        while merges:
            kept, gone = np.array(merges).T
            source, target = np.tile(np.arange(count)[:, None], len(core.states)), np.arange(count)
            source[kept] = np.where(
                lacks[kept, gone] < lacks[gone, kept], gone[:, None], kept[:, None]
            )
            target[gone] = kept
            left, target = np.unique(target, return_inverse=True)
            trial = self._tried(table.regrouped(source[left], target))
            if trial and (forced or before - trial.priced(prices) <= allowance):
                self.beliefs[kept] += self.beliefs[gone]
                self.beliefs = self.beliefs[left]
                self._move(trial)
                return before - trial.priced(prices)
            merges = merges[: len(merges) // 2]
        return None
