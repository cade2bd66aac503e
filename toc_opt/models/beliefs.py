"""Belief ranges, and the linear cuts that they give.

A policy's choice cannot depend on the hidden value, so the occupation of each choice is spread
over a state's pairs just as the visits are. Any bound on that spread, the *belief*, therefore
holds for each choice separately.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from toc_opt.arrays import (
    FloatArray,
    IntArray,
    Sparse,
    csr,
    entry_rows,
    ranges,
    row_sums,
    scale_rows,
)
from toc_opt.models.occupation import Formulation, open_advised, open_alone
from toc_opt.models.pairs import PairLayout, pair_layout, shared_cells
from toc_opt.models.program import Rows
from toc_opt.problems.problem import Problem, derived
from toc_opt.tables.table import Labels

WIDENING = 1e-8
"""Added to each side of a range. Much less, and solvers call feasible programs infeasible."""


def posteriors(problem: Problem, arrivals: Sparse) -> tuple[Sparse, IntArray, IntArray]:
    """Split rows over pairs by state; return the parts, and the row and the state of each."""
    arrivals = sparse.csr_array(arrivals).sorted_indices()
    row, state = entry_rows(arrivals), problem.pair_state[arrivals.indices]
    first = np.flatnonzero(
        np.append(True, (row[1:] != row[:-1]) | (state[1:] != state[:-1]))[: len(row)]
    )
    parts = (arrivals.data, arrivals.indices, np.append(first, arrivals.nnz))
    return sparse.csr_array(parts, shape=(len(first), problem.pairs)), row[first], state[first]


@derived
def belief_ranges(problem: Problem) -> tuple[FloatArray, FloatArray]:
    """Return the least and the most probability of each pair given its state, under any policy.

    The belief is a mixture of what the start and each move into the state would give.
    """
    if problem.draw is not None:
        return np.maximum(problem.draw - WIDENING, 0), np.minimum(problem.draw + WIDENING, 1)
    moves = np.flatnonzero((problem.allowed[problem.pair_state] & problem.live[:, None]).ravel())
    moves = moves if problem.discount > 0 else moves[:0]
    parts, _, state = posteriors(
        problem, sparse.vstack([problem.initial[None, :], problem.transition[moves]])
    )
    parts = scale_rows(parts, 1 / row_sums(parts))
    low, high = np.ones(problem.pairs), np.zeros(problem.pairs)
    np.minimum.at(low, parts.indices, parts.data)
    np.maximum.at(high, parts.indices, parts.data)
    ways = np.bincount(state, minlength=len(problem.states))[problem.pair_state]
    low[(np.bincount(parts.indices, minlength=problem.pairs) < ways) | (ways == 0)] = 0
    high[ways == 0] = 1
    return np.maximum(low - WIDENING, 0), np.minimum(high + WIDENING, 1)


@dataclass(frozen=True, eq=False)
class Choices:
    """The occupation of each choice at each pair of its state.

    Attributes
    ----------
    state : ndarray of shape (choices,)
        Sorted.
    first : ndarray of shape (choices + 1,)
        Where each choice's rows of `spread` begin; it has one for each pair of its state.
    spread : sparse array of shape (rows, variables)
    """

    problem: Problem
    state: IntArray
    first: IntArray
    spread: Sparse

    @classmethod
    def of(cls, layout: PairLayout) -> "Choices":
        problem = layout.occupation.problem
        actions, size = len(problem.actions), np.diff(problem.first_pair)
        stacked = sparse.vstack([layout.x["alone"], layout.asks, layout.x["advised"]], format="csr")
        # Each choice as (state, row of its first pair in `stacked`); later pairs are looked up.
        alone_state, action = np.nonzero(open_alone(problem))
        ask_state = np.flatnonzero(problem.may_ask)
        cells = shared_cells(problem)
        cell, advised_action = np.nonzero(open_advised(problem)[cells])
        state = np.concatenate([alone_state, ask_state, cells[cell] // len(problem.advice)])
        choice = np.repeat(np.arange(len(state)), size[state])
        pair = ranges(problem.first_pair[state], size[state])
        kind = np.searchsorted(
            [len(alone_state), len(alone_state) + len(ask_state)], choice, "right"
        )
        row = np.empty(len(pair), dtype=np.int64)
        row[kind == 0] = pair[kind == 0] * actions + action[choice[kind == 0]]
        row[kind == 1] = problem.reward.size + pair[kind == 1]
        own = choice[kind == 2] - len(alone_state) - len(ask_state)
        keys = layout.pair.astype(np.int64) * problem.heard.size + layout.cell
        run = np.searchsorted(keys, pair[kind == 2] * problem.heard.size + cells[cell[own]])
        row[kind == 2] = problem.reward.size + problem.pairs + run * actions + advised_action[own]
        order = np.argsort(state[choice], kind="stable")
        state = np.sort(state)
        return cls(problem, state, np.append(0, np.cumsum(size[state])), stacked[row[order]])

    def cuts(self, normals: Sparse, state: IntArray) -> tuple[Sparse, IntArray, IntArray]:
        """Return ``normal @ occupation`` for each normal over pairs and each choice in its state.

        Also returns the normal and the choice of each row.
        """
        begin = np.searchsorted(self.state, state)
        counts = np.searchsorted(self.state, state, "right") - begin
        normal, choice = np.repeat(np.arange(len(state)), counts), ranges(begin, counts)
        rows = normals[normal]
        shift = (self.first[choice] - self.problem.first_pair[state[normal]])[entry_rows(rows)]
        placed = csr(
            rows.data, entry_rows(rows), rows.indices + shift, (len(choice), self.spread.shape[0])
        )
        return placed @ self.spread, normal, choice


def range_normals(problem: Problem, pair: IntArray, edge: FloatArray, side: float) -> Sparse:
    """Return normals over pairs for ``side * (belief[pair] - edge) <= 0``."""
    own = csr(1.0, np.arange(len(pair)), pair, (len(pair), problem.pairs))
    return sparse.csr_array(
        side * (own - scale_rows(problem.by_state[problem.pair_state[pair]], edge))
    )


def belief_rows(layout: PairLayout, low: FloatArray, high: FloatArray) -> list[Rows]:
    """Return the cuts that hold each choice's occupation to the belief ranges."""
    problem, choices, blocks = layout.occupation.problem, Choices.of(layout), []
    for name, edge, side, useful in (
        ("belief_low", low, -1, low > 0),
        ("belief_high", high, 1, high < 1),
    ):
        pair = np.flatnonzero(useful & (np.diff(problem.first_pair) > 1)[problem.pair_state])
        state = problem.pair_state[pair]
        matrix, normal, choice = choices.cuts(range_normals(problem, pair, edge[pair], side), state)
        number = choice - np.searchsorted(choices.state, state[normal])
        index = {key: axis[pair[normal]] for key, axis in problem.pair_labels().items()}
        index["choice"] = Labels(number, tuple(map(str, range(number.max(initial=0) + 1))))
        blocks.append(Rows(name, index, matrix, 0.0, False))
    return blocks


def belief_size(problem: Problem) -> float:
    """Return about how many nonzeros the belief LP has."""
    pairs, actions = np.diff(problem.first_pair).astype(float), len(problem.actions)
    shared = np.bincount(shared_cells(problem) // len(problem.advice), minlength=len(pairs))
    return float(2 * pairs**2 @ (actions * (2 + shared)) + 2 * problem.transition.nnz)


def belief_lp(problem: Problem, budget: float) -> Formulation:
    """Return the relaxation that keeps, of Eqs. 10-11, only the belief cuts."""
    layout = pair_layout(problem, [], every_advice=True)
    rows = [*layout.rows, *belief_rows(layout, *belief_ranges(problem))]
    program = layout.occupation.program(budget, layout.columns, rows)
    return Formulation("belief", "relaxation", problem, budget, program, layout.occupation.policy)
