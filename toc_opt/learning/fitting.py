"""Counts as a problem over (state, advice) pairs (Eqs. 4-5)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.core.dynamics import check_size
from toc_opt.core.queries import SOLE_HUMAN, Queries
from toc_opt.learning.counts import Counts
from toc_opt.problems.options import Options
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import (
    FloatArray,
    IntArray,
    Sparse,
    csr,
    entry_rows,
    ranges,
    ratio,
    row_sums,
    scale_rows,
)

NOT_ASKED = "(not asked)"
"""The advice in a state where the log never has any. Asking there is forbidden."""

TRACE = 1e-9
"""The weight of the whole log within a resample, which settles only what the resample lacks."""


def shares(matrix: Sparse) -> Sparse:
    """Return `matrix` with each row that has entries scaled to sum to one."""
    return scale_rows(sparse.csr_array(matrix), ratio(1.0, row_sums(matrix)))


@dataclass(frozen=True, eq=False, kw_only=True)
class ProblemFitter:
    """Fits problems with fixed labels and pairs to the counts, or to resamples of them."""

    counts: Counts
    pair_state: IntArray
    pair_advice: IntArray
    persistent: bool
    human: str = SOLE_HUMAN

    @cached_property
    def lookup(self) -> IntArray:
        """The pair of each state and advice. Its last column, for no advice, is -1 except in a
        state where nobody ever asked.
        """
        counts = self.counts
        check_size(
            "states times advice times actions",
            len(counts.states) * len(counts.advice_labels) * len(counts.actions),
        )
        table = np.full(
            (len(counts.states) + len(counts.terminal), len(counts.advice_labels) + 1), -1
        )
        table[self.pair_state, self.pair_advice] = np.arange(len(self.pair_state))
        if NOT_ASKED in counts.advice_labels:
            table[:, -1] = table[:, counts.advice_labels.index(NOT_ASKED)]
        return table

    @cached_property
    def pair(self) -> IntArray:
        return np.asarray(self.lookup[self.counts.state, self.counts.advice])

    def per_cell(self, amounts: FloatArray) -> FloatArray:
        """Return the totals of `amounts` by (pair, action), over the rows whose pair is known."""
        known, actions = self.pair >= 0, len(self.counts.actions)
        cell = self.pair[known] * actions + self.counts.action[known]
        return (
            np.bincount(cell, amounts[known], len(self.pair_state) * actions)
            .astype(float)
            .reshape(-1, actions)
        )

    def by_pair(self, amounts: FloatArray) -> FloatArray:
        """Return each pair's share of the total of `amounts` in its state."""
        totals = self.per_cell(amounts).sum(axis=1)
        return ratio(totals, np.bincount(self.pair_state, totals)[self.pair_state])

    def outcomes(
        self, counts: Counts, rows: Any, cell: IntArray, cells: int
    ) -> tuple[FloatArray, Sparse, FloatArray]:
        """Return, for each cell, its rows, its next states and its mean reward.

        Parameters
        ----------
        counts : Counts
        rows : mask or slice
            The rows of `counts` to use.
        cell : ndarray
            The cell of every row, below `cells`.
        cells : int
        """
        count, weight, reward = (
            np.bincount(cell[rows], x[rows], cells).astype(float)
            for x in (counts.count, counts.weight, counts.reward)
        )
        arrives = csr(
            counts.weight[rows], cell[rows], counts.next_state[rows], (cells, len(self.lookup))
        )
        return count, shares(arrives), ratio(reward, weight)

    def cells(self, counts: Counts) -> tuple[FloatArray, Sparse, FloatArray]:
        """Return the advice's probabilities, and each (pair, action)'s next states and reward.

        A cell that a resample lacks takes its state and action's average over advice, which
        favours no advice, and failing that its state's.
        """
        actions, states, state = len(counts.actions), len(counts.states), self.pair_state
        draw = self.by_pair(counts.count + TRACE * self.counts.count)
        count, moves, reward = self.outcomes(
            counts, self.pair >= 0, self.pair * actions + counts.action, len(state) * actions
        )
        group = (state[:, None] * actions + np.arange(actions)).ravel()
        by_action, every = counts.state * np.int64(actions) + counts.action, slice(None)
        lacking = (count == 0) & (self.per_cell(self.counts.count).ravel() > 0)
        for source, cell, size, own in (
            (counts, by_action, states * actions, group),
            (counts, counts.state, states, group // actions),
            (self.counts, by_action, states * actions, group),
        ):
            if lacking.any():
                seen, pooled_moves, pooled_reward = self.outcomes(source, every, cell, size)
                filled = lacking & (seen[own] > 0)
                moves, reward = (
                    moves + scale_rows(pooled_moves[own], 1.0 * filled),
                    np.where(filled, pooled_reward[own], reward),
                )
                lacking &= ~filled
        if (self.pair < 0).any() and not self.persistent:
            # Steps without an ask measure the mean over advice. Least squares shares out the news.
            alone, alone_moves, alone_reward = self.outcomes(
                counts, self.pair < 0, by_action, states * actions
            )
            chance = np.repeat(draw, actions)
            mean = csr(chance, group, np.arange(len(group)), (states * actions, len(group)))
            doubt = chance / np.maximum(count, 0.5)
            usable = (alone > 0) & (mean @ (row_sums(moves) == 0) == 0)
            gain = doubt * ratio(1.0 * usable, ratio(1.0, alone) + mean @ doubt)[group]
            reward = reward + gain * (alone_reward - mean @ reward)[group]
            moves = sparse.csr_array(
                moves + scale_rows(sparse.csr_array(alone_moves - mean @ moves)[group], gain)
            )
            moves = shares(moves.maximum(0))
        return draw, sparse.csr_array(moves), reward.reshape(-1, actions)

    def _with_next_advice(self, counts: Counts, moves: Sparse, draw: FloatArray) -> Sparse:
        """Split each move by the advice that follows it.

        Where none was heard, that which follows the same advice into that state is used, and
        failing that the state's usual advice.
        """
        actions, states = len(counts.actions), len(counts.states)
        first = np.searchsorted(self.pair_state, np.arange(states + 1))
        sizes = np.diff(first)[moves.indices]
        entry = np.repeat(np.arange(moves.nnz), sizes)
        row, target = entry_rows(moves)[entry], ranges(first[moves.indices], sizes)
        following = self.lookup[counts.next_state, counts.next_advice]
        known, chance = (self.pair >= 0) & (following >= 0), draw[target]
        for source, wanted, size in (
            (counts.advice, self.pair_advice[row // actions], len(counts.advice_labels)),
            (self.pair * actions + counts.action, row, moves.shape[0]),
        ):
            kept = known & (source >= 0)
            seen = csr(counts.weight[kept], source[kept], following[kept], (size, len(draw)))[
                wanted, target
            ]
            chance = ratio(seen, np.bincount(entry, seen)[entry], chance)
        return csr(moves.data[entry] * chance, row, target, (moves.shape[0], len(draw)))

    def problem(
        self, discount: float, rules: Options, name: str, times: FloatArray | None = None
    ) -> Problem:
        """Return the fitted problem.

        Parameters
        ----------
        discount, rules, name
            Those of the problem.
        times : ndarray of shape (blocks,), optional
            How often to take each block; by default once.
        """
        counts = self.counts if times is None else self.counts.weighted(times)
        states, state = len(counts.states), self.pair_state
        draw, moves, reward = self.cells(counts)
        if times is not None and (discount == 1 or rules.average):
            # A trace of every move keeps a resample from trapping the process.
            moves = shares(moves + TRACE * self._whole)
        starts = counts.starts if counts.starts.any() else self.counts.starts
        start = (np.bincount(counts.state, starts, states) / starts.sum())[state]
        transition, opening = moves[:, :states], draw
        if self.persistent:
            transition, heard = (
                self._with_next_advice(counts, transition, draw),
                self.by_pair(starts),
            )
            opening = np.where(np.bincount(state, heard)[state] > 0, heard, draw)
        return Problem(
            name=name,
            discount=discount,
            states=counts.states,
            terminal=counts.terminal,
            hidden=counts.advice_labels,
            queries=Queries((self.human,), (counts.advice_labels,)),
            actions=counts.actions,
            pair_state=state,
            pair_hidden=self.pair_advice,
            initial=start * opening,
            draw=None if self.persistent else draw,
            transition=transition,
            ending=moves[:, states:],
            says=np.eye(len(counts.advice_labels))[self.pair_advice],
            reward=reward,
            rules=rules,
            factors=counts.factors,
        )

    @cached_property
    def _whole(self) -> Sparse:
        return self.cells(self.counts)[1]
