"""Belief ranges, and the linear cuts that they give.

A policy's choice cannot depend on the hidden value, so the occupation of each choice is spread
over a state's pairs just as the visits are. Any bound on that spread, the *belief*, therefore
holds for each choice separately:

    low[pair] * occupation[state, choice]  <=  occupation[pair, choice]  <=  high[pair] * the same.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.informed import Arrivals
from toc_opt.core.queries import NOBODY
from toc_opt.models.blocks import Rows
from toc_opt.models.choices import taken
from toc_opt.models.occupation import Formulation
from toc_opt.models.pairs import PairLayout, doubtful_cells, pair_layout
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

CORNER_SPACING = 1e-4
"""Least probabilities shrink by this share, which keeps the corners of a narrow range apart."""


def belief_ranges(core: Core) -> tuple[FloatArray, FloatArray]:
    """Return the least and the most probability of each pair given its state, under any policy.

    The belief is a mixture of what the start and each move into the state would give.
    """
    if core.draw is not None:
        return _widened(core.draw, core.draw)
    can_be_made = (core.open_move & core.live[:, None]).ravel() & (core.criterion.discount > 0)
    with_start = np.append(can_be_made, True)
    arrivals = Arrivals.by_state(core.mdp)
    beliefs = arrivals.weights[np.flatnonzero(with_start[arrivals.move])]
    beliefs = scale_rows(beliefs, 1 / row_sums(beliefs))

    low = np.ones(core.pairs)
    high = np.zeros(core.pairs)
    np.minimum.at(low, beliefs.indices, beliefs.data)
    np.maximum.at(high, beliefs.indices, beliefs.data)

    # A pair that some arrival leaves out has no entry there, and so can have probability zero.
    state = core.pair_state[beliefs.indices[beliefs.indptr[:-1]]]
    ways_into_state = np.bincount(state, minlength=len(core.states))[core.pair_state]
    ways_into_pair = np.bincount(beliefs.indices, minlength=core.pairs)
    unreached = ways_into_state == 0
    low[(ways_into_pair < ways_into_state) | unreached] = 0
    high[unreached] = 1
    return _widened(low, high)


def _widened(low: FloatArray, high: FloatArray) -> tuple[FloatArray, FloatArray]:
    return np.maximum(low - WIDENING, 0), np.minimum(high + WIDENING, 1)


def belief_corners(core: Core) -> tuple[Sparse, Sparse]:
    """Return the (corners, pairs) matrix of beliefs that mix to all others, and its inverse.

    A state has a corner for each pair, which gives every other pair its least probability.
    """
    state = core.pair_state
    low, _ = belief_ranges(core)
    most_fixed = 1 - CORNER_SPACING
    low = low * most_fixed / np.maximum(core.by_state @ low, most_fixed)[state]
    free = 1 - (core.by_state @ low)[state]
    floors = core.by_state.T @ core.by_state @ sparse.diags_array(low)
    corners = floors + sparse.diags_array(free)
    inverse = sparse.diags_array(1 / free) @ (sparse.eye_array(core.pairs) - floors)
    return sparse.csr_array(corners), sparse.csr_array(inverse)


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
        """Return the choices that are made in doubt: the actions after some signals, and asks."""
        core = layout.runs.core
        pairs_in_state = np.diff(core.first_pair)

        def at_each_pair(state: IntArray) -> tuple[IntArray, IntArray]:
            """Return the pairs of the states of some choices, and the choice that each is for."""
            counts = pairs_in_state[state]
            return ranges(core.first_pair[state], counts), np.repeat(np.arange(len(state)), counts)

        acting, signal, action = np.nonzero(core.open_choice & doubtful_cells(core)[:, :, None])
        pair, choice = at_each_pair(acting)
        run = layout.runs.find(pair, signal[choice])
        acts = layout.chosen[run * core.shape[2] + action[choice]]

        asking, human = np.nonzero(core.open_query[:, NOBODY + 1 :])
        pair, choice = at_each_pair(asking)
        asks = layout.asks[pair * len(core.queries.humans) + human[choice]]

        state = np.append(acting, asking)
        by_state = np.argsort(np.repeat(state, pairs_in_state[state]), kind="stable")
        spread = sparse.vstack([acts, asks], format="csr")[by_state]
        state = np.sort(state)
        return cls(core, state, np.append(0, np.cumsum(pairs_in_state[state])), spread)

    def cuts(self, normals: Sparse, state: IntArray) -> tuple[Sparse, IntArray, IntArray]:
        """Return ``normal @ occupation`` for each normal over pairs and each choice in its state.

        Also returns the normal and the choice of each row.
        """
        first_choice = np.searchsorted(self.state, state)
        counts = np.searchsorted(self.state, state, "right") - first_choice
        normal = np.repeat(np.arange(len(state)), counts)
        choice = ranges(first_choice, counts)

        # Move each normal from its state's pairs to its choice's rows of `spread`.
        on_pairs = normals[normal]
        row = entry_rows(on_pairs)
        shift = self.first[choice] - self.core.first_pair[state[normal]]
        shape = (len(choice), self.spread.shape[0])
        placed = csr(on_pairs.data, row, on_pairs.indices + shift[row], shape)
        return placed @ self.spread, normal, choice


def range_normals(core: Core, pair: IntArray, edge: FloatArray, side: float) -> Sparse:
    """Return normals over pairs for ``side * (belief[pair] - edge) <= 0``."""
    own = csr(1.0, np.arange(len(pair)), pair, (len(pair), core.pairs))
    whole_state = core.by_state[core.pair_state[pair]]
    return sparse.csr_array(side * (own - scale_rows(whole_state, edge)))


def belief_rows(layout: PairLayout, low: FloatArray, high: FloatArray) -> list[Rows]:
    """Return the cuts that hold each choice's occupation to the belief ranges."""
    core = layout.runs.core
    choices = ChoiceSpread.of(layout)
    in_doubt = (np.diff(core.first_pair) > 1)[core.pair_state]

    def rows(name: str, pair: IntArray, edge: FloatArray, side: float) -> Rows:
        state = core.pair_state[pair]
        matrix, normal, choice = choices.cuts(range_normals(core, pair, edge[pair], side), state)
        number = choice - np.searchsorted(choices.state, state[normal])
        index = taken(core.pair_labels(), pair[normal])
        index["choice"] = Labels(number, tuple(map(str, range(number.max(initial=0) + 1))))
        return Rows(name, index, matrix, limit=0.0, equal=False)

    return [
        rows("belief_low", np.flatnonzero(in_doubt & (low > 0)), low, side=-1),
        rows("belief_high", np.flatnonzero(in_doubt & (high < 1)), high, side=1),
    ]


def belief_size(core: Core) -> float:
    """Return about how many nonzeros the belief LP has."""
    pairs = np.diff(core.first_pair).astype(float)
    choices = len(core.actions) * (1 + doubtful_cells(core).sum(axis=1))
    cuts = 2 * pairs**2 @ choices
    flow = 2 * core.transition.nnz
    return float(cuts + flow)


def belief_lp(core: Core) -> Formulation:
    """Return the relaxation that keeps, of Eqs. 10-11, only the belief cuts."""
    layout = pair_layout(core, every_advice=True)
    rows = [*layout.rows, *belief_rows(layout, *belief_ranges(core))]
    return layout.occupation.formulation("belief", "relaxation", layout.columns, rows)
