"""Counts as a problem over (state, advice) pairs (Eqs. 4-5)."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from toc_opt.core.dynamics import check_size
from toc_opt.core.queries import SOLE_HUMAN, Queries
from toc_opt.learning.counts import Counts
from toc_opt.problems.options import Options
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import (
    BoolArray,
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

_FEWEST_ROWS = 0.5
"""A cell with no rows of its own is as uncertain as if it had so many."""


def shares(matrix: Sparse) -> Sparse:
    """Return `matrix` with each row that has entries scaled to sum to one."""
    return scale_rows(sparse.csr_array(matrix), ratio(1.0, row_sums(matrix)))


class CellEstimates(NamedTuple):
    """For each of some cells: its rows of the log, its next states and its mean reward."""

    rows: FloatArray
    moves: Sparse
    reward: FloatArray

    def at(self, cells: IntArray) -> "CellEstimates":
        return CellEstimates(self.rows[cells], self.moves[cells], self.reward[cells])

    def filled_from(
        self, pooled: "CellEstimates", pool: IntArray, lacking: BoolArray
    ) -> tuple["CellEstimates", BoolArray]:
        """Give `lacking` cells the estimates of their `pool`, and return those still lacking."""
        filled = lacking & (pooled.rows[pool] > 0)
        moves = self.moves + scale_rows(pooled.moves[pool], filled.astype(float))
        reward = np.where(filled, pooled.reward[pool], self.reward)
        return CellEstimates(self.rows, moves, reward), lacking & ~filled


def cell_estimates(
    counts: Counts, cell: IntArray, cells: int, used: BoolArray | slice = slice(None)
) -> CellEstimates:
    """Return the weighted means over the `used` rows of `counts`, given the `cell` of each row."""
    cell = cell[used]

    def totals(amounts: FloatArray) -> FloatArray:
        return np.bincount(cell, amounts[used], cells).astype(float)

    destinations = len(counts.states) + len(counts.terminal)
    arrivals = csr(counts.weight[used], cell, counts.next_state[used], (cells, destinations))
    reward = ratio(totals(counts.reward), totals(counts.weight))
    return CellEstimates(totals(counts.count), shares(arrivals), reward)


@dataclass(frozen=True, eq=False, kw_only=True)
class ProblemFitter:
    """Fits problems with fixed labels and pairs to the counts, or to resamples of them.

    With `ask_effects`, the steps alone and those with an ask each give a layer of the actions.
    """

    counts: Counts
    pair_state: IntArray
    pair_advice: IntArray
    persistent: bool
    human: str = SOLE_HUMAN
    ask_effects: bool = False

    @cached_property
    def lookup(self) -> IntArray:
        """The pair of each state and advice, or -1.

        Its last column, for no advice, is -1 except in a state where nobody ever asked.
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
        """The pair of each row of the counts, or -1 where its advice is not known."""
        return np.asarray(self.lookup[self.counts.state, self.counts.advice])

    @cached_property
    def silent(self) -> BoolArray:
        """The states in which nobody asked."""
        counts = self.counts
        asks = counts.count * (counts.advice >= 0)
        return np.asarray(np.bincount(counts.state, asks, len(counts.states)) == 0)

    @cached_property
    def row_group(self) -> IntArray:
        """The *group* of each row of the counts: its state and action, whatever the advice."""
        return self.counts.state * np.int64(len(self.counts.actions)) + self.counts.action

    @cached_property
    def cell_group(self) -> IntArray:
        """The group of each (pair, action)."""
        actions = len(self.counts.actions)
        return (self.pair_state[:, None] * actions + np.arange(actions)).ravel()

    @property
    def groups(self) -> int:
        return len(self.counts.states) * len(self.counts.actions)

    @cached_property
    def rows_alone(self) -> FloatArray:
        """The rows without an ask, of shape (states, actions)."""
        counts = self.counts
        rows = np.zeros((len(counts.states), len(counts.actions)))
        np.add.at(rows, (counts.state, counts.action), counts.count * (counts.advice < 0))
        return rows

    def per_cell(self, amounts: FloatArray) -> FloatArray:
        """Return the totals of `amounts` by (pair, action), over the rows whose pair is known."""
        known = self.pair >= 0
        actions = len(self.counts.actions)
        cell = self.pair[known] * actions + self.counts.action[known]
        totals = np.bincount(cell, amounts[known], len(self.cell_group)).astype(float)
        return totals.reshape(-1, actions)

    def by_pair(self, amounts: FloatArray) -> FloatArray:
        """Return each pair's share of the total of `amounts` in its state."""
        totals = self.per_cell(amounts).sum(axis=1)
        return ratio(totals, np.bincount(self.pair_state, totals)[self.pair_state])

    def own_estimates(self, counts: Counts) -> CellEstimates:
        """Return the estimates of each (pair, action) from its own rows alone."""
        cell = self.pair * len(counts.actions) + counts.action
        return cell_estimates(counts, cell, len(self.cell_group), used=self.pair >= 0)

    def cells(self, counts: Counts) -> tuple[FloatArray, Sparse, FloatArray]:
        """Return the advice's probabilities, and each (pair, action)'s next states and reward."""
        draw = self.by_pair(counts.count + TRACE * self.counts.count)
        own = self.own_estimates(counts)
        in_log = self.per_cell(self.counts.count).ravel() > 0
        if self.ask_effects:
            is_ask = counts.advice >= 0
            alone = cell_estimates(counts, self.row_group, self.groups, used=~is_ask)
            alone_in_log = self.rows_alone.ravel()[self.cell_group] > 0
            return draw, *self.in_layers(
                self._with_gaps_filled(counts, alone.at(self.cell_group), alone_in_log, ~is_ask),
                self._with_gaps_filled(counts, own, in_log, is_ask),
            )
        estimates = self._with_gaps_filled(counts, own, in_log, slice(None))
        if (self.pair < 0).any() and not self.persistent:
            estimates = self._with_steps_alone(counts, estimates, draw)
        reward = estimates.reward.reshape(-1, len(counts.actions))
        return draw, sparse.csr_array(estimates.moves), reward

    def in_layers(self, alone: CellEstimates, asked: CellEstimates) -> tuple[Sparse, FloatArray]:
        """Return the next states and rewards by (pair, layer, action), from two by cell."""
        pairs = len(self.pair_state)
        order = np.arange(2 * len(self.cell_group)).reshape(2, pairs, -1).swapaxes(0, 1).ravel()
        moves = sparse.csr_array(sparse.vstack([alone.moves, asked.moves], format="csr")[order])
        return moves, np.append(alone.reward, asked.reward)[order].reshape(pairs, -1)

    def _with_gaps_filled(
        self, counts: Counts, estimates: CellEstimates, in_log: BoolArray, used: BoolArray | slice
    ) -> CellEstimates:
        """Fill the cells that are `in_log` and that a resample lacks, from its `used` rows.

        Each takes its group's average, which favours no advice, failing that its state's, and
        failing that its group's in the whole log.
        """
        states = len(counts.states)
        cell_state = self.cell_group // len(counts.actions)
        lacking = (estimates.rows == 0) & in_log
        for source, row_pool, pools, cell_pool in (
            (counts, self.row_group, self.groups, self.cell_group),
            (counts, counts.state, states, cell_state),
            (self.counts, self.row_group, self.groups, self.cell_group),
        ):
            if lacking.any():
                pooled = cell_estimates(source, row_pool, pools, used)
                estimates, lacking = estimates.filled_from(pooled, cell_pool, lacking)
        return estimates

    def _with_steps_alone(
        self, counts: Counts, own: CellEstimates, draw: FloatArray
    ) -> CellEstimates:
        """Update the cells by the steps without an ask, which measure their mean over advice.

        With ``p`` the chance of a cell's advice, ``n`` its rows and ``m`` its group's rows alone,
        least squares adds to the cell ``(p / n) / (1 / m + sum(p**2 / n))`` times the amount by
        which the steps alone differ from the group's mean.
        """
        group = self.cell_group
        alone = cell_estimates(counts, self.row_group, self.groups, used=self.pair < 0)
        chance = np.repeat(draw, len(counts.actions))
        mean = csr(chance, group, np.arange(len(group)), (self.groups, len(group)))
        covariance = chance / np.maximum(own.rows, _FEWEST_ROWS)
        variance = ratio(1.0, alone.rows) + mean @ covariance
        has_empty_cell = mean @ (row_sums(own.moves) == 0) > 0
        usable = (alone.rows > 0) & ~has_empty_cell
        gain = covariance * ratio(usable.astype(float), variance)[group]
        reward = own.reward + gain * (alone.reward - mean @ own.reward)[group]
        surprise = sparse.csr_array(alone.moves - mean @ own.moves)[group]
        moves = sparse.csr_array(own.moves + scale_rows(surprise, gain))
        return CellEstimates(own.rows, shares(moves.maximum(0)), reward)

    def _with_next_advice(self, counts: Counts, moves: Sparse, draw: FloatArray) -> Sparse:
        """Split each move by the advice that follows it.

        Where none was heard, that which follows the same advice into that state is used, and
        failing that the state's usual advice.
        """
        actions = len(counts.actions)
        first_pair = np.searchsorted(self.pair_state, np.arange(len(counts.states) + 1))
        pairs_there = np.diff(first_pair)[moves.indices]
        entry = np.repeat(np.arange(moves.nnz), pairs_there)
        cell = entry_rows(moves)[entry]
        target = ranges(first_pair[moves.indices], pairs_there)

        next_pair = self.lookup[counts.next_state, counts.next_advice]
        both_heard = (self.pair >= 0) & (next_pair >= 0)
        chance = draw[target]
        # From the coarser evidence to the finer, each replacing the last where it has any.
        for row_key, wanted_key, keys in (
            (counts.advice, self.pair_advice[cell // actions], len(counts.advice_labels)),
            (self.pair * actions + counts.action, cell, moves.shape[0]),
        ):
            kept = both_heard & (row_key >= 0)
            evidence = csr(counts.weight[kept], row_key[kept], next_pair[kept], (keys, len(draw)))
            seen = evidence[wanted_key, target]
            chance = ratio(seen, np.bincount(entry, seen)[entry], chance)
        return csr(moves.data[entry] * chance, cell, target, (moves.shape[0], len(draw)))

    def problem(
        self, discount: float, options: Options, name: str, times: FloatArray | None = None
    ) -> Problem:
        """Return the fitted problem.

        Parameters
        ----------
        discount, options, name
            Those of the problem.
        times : ndarray of shape (blocks,), optional
            How often to take each block; by default once.
        """
        counts = self.counts if times is None else self.counts.weighted(times)
        states = len(counts.states)
        state = self.pair_state
        draw, moves, reward = self.cells(counts)
        if times is not None and (discount == 1 or options.average):
            # A trace of every move keeps a resample from trapping the process.
            moves = shares(moves + TRACE * self._moves_in_whole_log)
        starts = counts.starts if counts.starts.any() else self.counts.starts
        start = (np.bincount(counts.state, starts, states) / starts.sum())[state]
        transition = moves[:, :states]
        first_advice = draw
        if self.persistent:
            transition = self._with_next_advice(counts, transition, draw)
            heard = self.by_pair(starts)
            first_advice = np.where(np.bincount(state, heard)[state] > 0, heard, draw)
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
            initial=start * first_advice,
            draw=None if self.persistent else draw,
            transition=transition,
            ending=moves[:, states:],
            says=np.eye(len(counts.advice_labels))[self.pair_advice],
            reward=reward,
            query_layer=np.arange(2) if self.ask_effects else None,
            rules=options,
            factors=counts.factors,
        )

    @cached_property
    def _moves_in_whole_log(self) -> Sparse:
        return self.cells(self.counts)[1]
