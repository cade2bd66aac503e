"""Occupation variables for each pair: the linear part of every nonconvex formulation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.queries import NOBODY
from toc_opt.models.blocks import Columns, Rows, selectors
from toc_opt.models.choices import (
    Runs,
    ask_index,
    move_index,
    over_actions,
    silent_signals,
    summing,
)
from toc_opt.models.occupation import Occupation, counting_steps
from toc_opt.support.arrays import BoolArray, Sparse, scale_rows


def doubtful_cells(core: Core) -> BoolArray:
    """Return the (state, signal) cells that leave the hidden value in doubt, and all of silence."""
    return np.asarray((core.cell_pairs > 1) | silent_signals(core))


@dataclass(frozen=True, eq=False)
class PairLayout:
    """Variables ``alone[pair, action]`` and ``advised[pair, advice, action]``, with their rows.

    Under a policy, each is the visits to the pair times the probability of that choice. For
    `advised` this is the probability of asking and then of the action, were that advice given.
    Without Eqs. 10-11 nothing stops a choice from depending on the hidden value.

    Attributes
    ----------
    x : dict
        The selector of each block of variables.
    chosen : sparse array of shape (runs * actions, variables)
        The variables `alone` and `advised`.
    asks : sparse array of shape (pairs * humans, variables)
        The occupation of asking each human.
    """

    columns: list[Columns]
    rows: list[Rows]
    occupation: Occupation
    x: dict[str, Sparse]
    chosen: Sparse
    asks: Sparse

    @property
    def runs(self) -> Runs:
        return self.occupation.runs


def pair_layout(
    core: Core, extra: Sequence[Columns] = (), *, every_advice: bool = False
) -> PairLayout:
    """Return the layout, with the variables `extra` at its end.

    With `every_advice`, a pair has variables even for advice it never gives, so that belief cuts
    can be stated on them.
    """
    has_variables = core.says > 0
    if every_advice:
        has_variables |= doubtful_cells(core)[core.pair_state]
    runs = Runs.of_pairs(core, has_variables)
    assert runs.pair is not None
    columns = [*_pair_columns(runs), *extra]
    x = selectors(columns)
    chosen = runs.variables("", x)
    signal_chance = np.repeat(core.says[runs.pair, runs.signal], core.shape[2])
    occupation = Occupation.of(runs, scale_rows(chosen, signal_chance))
    advised_totals = over_actions(core, chosen)[np.flatnonzero(runs.advised)]

    if core.reveals:  # each human has one piece of advice at each pair, so its total is the asks
        asks = summing(runs.ask, core.pairs * len(core.queries.humans)) @ advised_totals
        return PairLayout(columns, occupation.flow_rows(), occupation, x, chosen, asks)

    # The flow is stated on the variables `acts`, so each transition stands once for all advice.
    on_acts = replace(occupation, acts=x["acts"])
    rows = [*on_acts.flow_rows(), _hears(runs, advised_totals, x), _adds_up(occupation, x)]
    return PairLayout(columns, rows, on_acts, x, chosen, x["asks"])


def _pair_columns(runs: Runs) -> list[Columns]:
    """Return ``alone`` and ``advised``; where advice leaves doubt, also ``asks`` and ``acts``."""
    core = runs.core
    make = counting_steps(core)
    if core.reveals:
        return runs.columns("", make)
    # An ask then counts in `advised` once for each piece of advice that it could bring.
    choices = runs.columns("", counting_steps(core, overlap=core.shape[1]))
    may_ask = core.open_query[core.pair_state, NOBODY + 1 :]
    asks = make("asks", ask_index(core, core.pair_labels()), may_ask)
    acts = make("acts", move_index(core), True)
    return [*choices, asks, acts]


def _hears(runs: Runs, advised_totals: Sparse, x: dict[str, Sparse]) -> Rows:
    """``sum over a of advised[p, h, a] = asks[p]``: some action follows any advice."""
    matrix = sparse.csr_array(advised_totals - x["asks"][runs.ask])
    return Rows("hears", runs.index(advised=True), matrix)


def _adds_up(occupation: Occupation, x: dict[str, Sparse]) -> Rows:
    """``alone[p, a] + sum over h of P(h | p) * advised[p, h, a] = acts[p, a]``."""
    matrix = sparse.csr_array(occupation.acts - x["acts"])
    return Rows("adds_up", move_index(occupation.core), matrix)
