"""Belief ranges, and the linear cuts that they give.

A policy's choice cannot depend on the hidden value, so the occupation of each choice is spread
over a state's pairs just as the visits are. Any bound on that spread, the *belief*, therefore
holds for each choice separately.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.informed import Arrivals
from toc_opt.models.choices import taken
from toc_opt.models.occupation import Formulation
from toc_opt.models.pairs import PairLayout, doubtful_cells, pair_layout
from toc_opt.models.program import Rows
from toc_opt.support.arrays import (
    FloatArray,
    IntArray,
    Sparse,
    csr,
    entry_rows,
    ranges,
    row_sums,
    scale_rows,
)
from toc_opt.tables.table import Labels

WIDENING = 1e-8
"""Added to each side of a range. Much less, and solvers call feasible programs infeasible."""


def belief_ranges(core: Core) -> tuple[FloatArray, FloatArray]:
    """Return the least and the most probability of each pair given its state, under any policy.

    The belief is a mixture of what the start and each move into the state would give.
    """
    if core.draw is not None:
        return np.maximum(core.draw - WIDENING, 0), np.minimum(core.draw + WIDENING, 1)
    taken_moves = (core.open_move & core.live[:, None]).ravel() & (core.criterion.discount > 0)
    arrivals = Arrivals.by_state(core.mdp)
    parts = arrivals.weights[np.flatnonzero(np.append(taken_moves, True)[arrivals.move])]
    parts, state = (
        scale_rows(parts, 1 / row_sums(parts)),
        core.pair_state[parts.indices[parts.indptr[:-1]]],
    )
    low, high = np.ones(core.pairs), np.zeros(core.pairs)
    np.minimum.at(low, parts.indices, parts.data)
    np.maximum.at(high, parts.indices, parts.data)
    ways = np.bincount(state, minlength=len(core.states))[core.pair_state]
    low[(np.bincount(parts.indices, minlength=core.pairs) < ways) | (ways == 0)] = 0
    high[ways == 0] = 1
    return np.maximum(low - WIDENING, 0), np.minimum(high + WIDENING, 1)


def belief_corners(core: Core) -> tuple[Sparse, Sparse]:
    """Return the (corners, pairs) matrix of beliefs that mix to all others, and its inverse.

    A state has a corner for each pair, which gives every other pair its least probability.
    """
    state, low = core.pair_state, belief_ranges(core)[0]
    low = low * (1 - 1e-4) / np.maximum(core.by_state @ low, 1 - 1e-4)[state]
    free = 1 - (core.by_state @ low)[state]
    floors = core.by_state.T @ core.by_state @ sparse.diags_array(low)
    inverse = sparse.diags_array(1 / free) @ (sparse.eye_array(core.pairs) - floors)
    return sparse.csr_array(floors + sparse.diags_array(free)), sparse.csr_array(inverse)


@dataclass(frozen=True, eq=False)
class ChoiceSpread:
    """The occupation of each choice at each pair of its state.

    Attributes
    ----------
    state : ndarray of shape (choices,)
        Sorted.
    first : ndarray of shape (choices + 1,)
        Where each choice's rows of `spread` begin; it has one for each pair of its state.
    spread : sparse array of shape (rows, variables)
    """

    core: Core
    state: IntArray
    first: IntArray
    spread: Sparse

    @classmethod
    def of(cls, layout: PairLayout) -> "ChoiceSpread":
        core, runs = layout.runs.core, layout.runs
        (_, _, actions), humans, size = (
            core.shape,
            len(core.queries.humans),
            np.diff(core.first_pair),
        )
        state, signal, action = np.nonzero(core.open_choice & doubtful_cells(core)[:, :, None])
        pair, choice = (
            ranges(core.first_pair[state], size[state]),
            np.repeat(np.arange(len(state)), size[state]),
        )
        acts = runs.find(pair, signal[choice]) * actions + action[choice]
        asking, human = np.nonzero(core.open_query[:, 1:])
        asks = ranges(core.first_pair[asking], size[asking]) * humans + np.repeat(
            human, size[asking]
        )
        state = np.append(state, asking)
        order = np.argsort(np.repeat(state, size[state]), kind="stable")
        spread = sparse.vstack([layout.chosen[acts], layout.asks[asks]], format="csr")[order]
        state = np.sort(state)
        return cls(core, state, np.append(0, np.cumsum(size[state])), spread)

    def cuts(self, normals: Sparse, state: IntArray) -> tuple[Sparse, IntArray, IntArray]:
        """Return ``normal @ occupation`` for each normal over pairs and each choice in its state.

        Also returns the normal and the choice of each row.
        """
        begin = np.searchsorted(self.state, state)
        counts = np.searchsorted(self.state, state, "right") - begin
        normal, choice = np.repeat(np.arange(len(state)), counts), ranges(begin, counts)
        rows = normals[normal]
        shift = (self.first[choice] - self.core.first_pair[state[normal]])[entry_rows(rows)]
        placed = csr(
            rows.data, entry_rows(rows), rows.indices + shift, (len(choice), self.spread.shape[0])
        )
        return placed @ self.spread, normal, choice


def range_normals(core: Core, pair: IntArray, edge: FloatArray, side: float) -> Sparse:
    """Return normals over pairs for ``side * (belief[pair] - edge) <= 0``."""
    own = csr(1.0, np.arange(len(pair)), pair, (len(pair), core.pairs))
    return sparse.csr_array(side * (own - scale_rows(core.by_state[core.pair_state[pair]], edge)))


def belief_rows(layout: PairLayout, low: FloatArray, high: FloatArray) -> list[Rows]:
    """Return the cuts that hold each choice's occupation to the belief ranges."""
    core, choices, blocks = layout.runs.core, ChoiceSpread.of(layout), []
    for name, edge, side, useful in (
        ("belief_low", low, -1, low > 0),
        ("belief_high", high, 1, high < 1),
    ):
        pair = np.flatnonzero(useful & (np.diff(core.first_pair) > 1)[core.pair_state])
        state = core.pair_state[pair]
        matrix, normal, choice = choices.cuts(range_normals(core, pair, edge[pair], side), state)
        number = choice - np.searchsorted(choices.state, state[normal])
        index = taken(core.pair_labels(), pair[normal])
        index["choice"] = Labels(number, tuple(map(str, range(number.max(initial=0) + 1))))
        blocks.append(Rows(name, index, matrix, 0.0, False))
    return blocks


def belief_size(core: Core) -> float:
    """Return about how many nonzeros the belief LP has."""
    pairs, choices = (
        np.diff(core.first_pair).astype(float),
        len(core.actions) * (1 + doubtful_cells(core).sum(axis=1)),
    )
    return float(2 * pairs**2 @ choices + 2 * core.transition.nnz)


def belief_lp(core: Core) -> Formulation:
    """Return the relaxation that keeps, of Eqs. 10-11, only the belief cuts."""
    layout = pair_layout(core, every_advice=True)
    rows = [*layout.rows, *belief_rows(layout, *belief_ranges(core))]
    return layout.occupation.formulation("belief", "relaxation", layout.columns, rows)
