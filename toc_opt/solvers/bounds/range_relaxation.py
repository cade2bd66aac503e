"""The belief LP over given belief ranges, which is the relaxation at each node of the search.

A node puts a floor under each *share* of a state's visits: first that of each pair, then that of
all other pairs (the two ends of a belief range), then that of each choice. With ``y`` the visits,
``x`` the occupation of one choice, and floors ``b`` on a belief share and ``c`` on the choice's,

    part(x) - b * whole(x)  >=  c * (part(y) - b * whole(y)).

That is the product of the two floors. It is a linear *cut*, whose error shrinks with the product of
the two ranges.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.models.beliefs import ChoiceSpread, belief_ranges
from toc_opt.models.blocks import Rows
from toc_opt.models.pairs import PairLayout, pair_layout
from toc_opt.models.program import Program
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, Sparse, csr, scale_rows
from toc_opt.tables.table import Labels

_UNVISITED = 1e-9
"""Visits below this are within the LP's tolerance of none, and give no share."""


class NewFloor(NamedTuple):
    """A share, its new floor, and the slack with which that floor is proved."""

    share: int
    floor: float
    slack: float = 0.0


@dataclass(frozen=True, eq=False)
class Floors:
    """Inequalities ``part >= floor * whole - slack``, one for each share."""

    floor: FloatArray
    slack: FloatArray

    def raised(self, new_floors: list[NewFloor]) -> "Floors":
        raised = Floors(self.floor.copy(), self.slack.copy())
        for new in new_floors:
            raised.floor[new.share] = new.floor
            raised.slack[new.share] = new.slack
        return raised


class RangeRelaxation:
    """What all nodes share. The objective is reward over `unit`.

    Parameters
    ----------
    layout : PairLayout
        With variables for every advice.
    program : Program
        The LP over its variables, without the cuts.

    Attributes
    ----------
    beliefs : int
        How many shares are ends of belief ranges. They come first.
    opposite : ndarray of shape (beliefs,)
        The share at the other end of each range.
    state : ndarray of shape (shares,)
    parts, wholes : sparse arrays of shape (shares, variables)
        Each share is the ratio of these.
    cut_part, cut_whole : sparse arrays of shape (cuts, variables)
        The same within one choice's occupation.
    cut_share, cut_choice : ndarrays of shape (cuts,)
        The belief share and the choice share of each cut.
    root : Floors
        Those that hold for every policy.
    """

    def __init__(self, layout: PairLayout, program: Program) -> None:
        occupation = layout.occupation
        core = occupation.core
        self.core = core
        self.layout = layout
        self._plain, self.unit, _ = program.scaled()
        self.base = self._plain

        pair, is_rest, self.opposite = _belief_shares(core)
        self.beliefs = len(pair)
        state = core.pair_state[pair]
        whole = core.by_state[state]
        own = sparse.eye_array(core.pairs, format="csr")[pair]
        part = sparse.csr_array(own + scale_rows(whole - 2 * own, is_rest.astype(float)))
        part.eliminate_zeros()

        choices = ChoiceSpread.of(self.layout)
        self.state = np.concatenate([state, choices.state])
        self.parts = sparse.vstack([part @ occupation.visits, _totals(choices)], format="csr")
        self.wholes = (core.by_state @ occupation.visits)[self.state]
        self.cut_part, self.cut_share, choice = choices.cuts(part, state)
        self.cut_whole, _, _ = choices.cuts(whole, state)
        self.cut_choice = self.beliefs + choice

        low, high = belief_ranges(core)
        floor = np.zeros(len(self.state))
        floor[: self.beliefs] = np.where(is_rest, 1 - high[pair], low[pair])
        self.root = Floors(floor, np.zeros(len(floor)))

    @classmethod
    def of(cls, core: Core) -> "RangeRelaxation":
        """Return the relaxation of a core, with its reward and its constraints."""
        layout = pair_layout(core, every_advice=True)
        return cls(layout, layout.occupation.program(layout.columns, layout.rows))

    def strengthen(self, matrix: Sparse, limit: FloatArray) -> None:
        """Add inequalities that hold for every policy, in place of any that were added before."""
        valid = _unnamed("valid", matrix, limit, equal=False)
        self.base = replace(self._plain, rows=[*self._plain.rows, valid])

    def program(self, floors: Floors, cutoff: float | None) -> Program:
        """Return the LP; its last rows are the cuts and then ``reward >= cutoff``, or no row."""
        base = self.base
        floor = floors.floor
        cuts = scale_rows(self.cut_whole, floor[self.cut_share]) - self.cut_part
        if floor[self.beliefs :].any():
            on_visits = scale_rows(self.wholes, floor) - self.parts
            cuts = cuts - scale_rows(on_visits[self.cut_share], floor[self.cut_choice])
        slack = floors.slack[self.cut_share] + floors.slack[self.cut_choice]

        # The row stays, empty, so that one basis serves both programs.
        loss = sparse.csr_array((1, len(base.objective)))
        most_loss = 0.0
        if cutoff is not None:
            loss = sparse.csr_array(-base.objective[None, :])
            most_loss = -cutoff / self.unit

        matrix = sparse.vstack([base.matrix, cuts, loss], format="csr")
        limit = np.concatenate([base.limit, slack, [most_loss]])
        equal = np.append(base.equal, np.zeros(len(slack) + 1, dtype=bool))
        return Program(base.objective, base.columns, [_unnamed("all", matrix, limit, equal=equal)])

    def shares(self, point: FloatArray) -> FloatArray:
        """Return the shares at a point, or NaN in states that it does not visit."""
        whole = self.wholes @ point
        return np.asarray((self.parts @ point) / np.where(whole > _UNVISITED, whole, np.nan))

    def widths(self, floors: Floors) -> FloatArray:
        """Return the width of the belief range that each belief share is an end of."""
        return np.asarray(1 - floors.floor[: self.beliefs] - floors.floor[self.opposite])


def _belief_shares(core: Core) -> tuple[IntArray, BoolArray, IntArray]:
    """Return each belief share's pair, whether it is of the rest of the state, and its opposite."""
    pairs_in_state = np.diff(core.first_pair)[core.pair_state]
    own = np.flatnonzero(pairs_in_state > 1)
    rest = np.flatnonzero(pairs_in_state > 2)
    pair = np.concatenate([own, rest])
    is_rest = np.arange(len(pair)) >= len(own)

    opposite = np.where(is_rest, np.searchsorted(own, pair), len(own) + np.searchsorted(rest, pair))
    # Among two pairs, the rest is the other pair and needs no share of its own.
    one_of_two = pairs_in_state[pair] == 2
    other_pair = 2 * core.first_pair[core.pair_state[pair]] + 1 - pair
    return pair, is_rest, np.where(one_of_two, np.searchsorted(own, other_pair), opposite)


def _totals(choices: ChoiceSpread) -> Sparse:
    """Return the occupation of each choice, over all the pairs of its state."""
    sizes = np.diff(choices.first)
    choice = np.repeat(np.arange(len(sizes)), sizes)
    return csr(1.0, choice, np.arange(len(choice)), (len(sizes), len(choice))) @ choices.spread


def _unnamed(name: str, matrix: Sparse, limit: Any, *, equal: Any) -> Rows:
    index = {"row": Labels(np.zeros(matrix.shape[0], dtype=np.int8), ("",))}
    return Rows(name, index, matrix, limit, equal)
