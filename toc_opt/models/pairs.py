"""Occupation variables for each pair: the linear part of every nonconvex formulation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.queries import NOBODY
from toc_opt.models.choices import Runs, ask_index, move_index, over_actions, summing
from toc_opt.models.occupation import Occupation, counting_steps
from toc_opt.models.program import Columns, Rows, selectors
from toc_opt.support.arrays import BoolArray, Sparse, scale_rows


def doubtful_cells(core: Core) -> BoolArray:
    """Return the (state, signal) cells that leave the hidden value in doubt, and all of silence."""
    return np.asarray((core.cell_pairs > 1) | (np.arange(core.shape[1]) == NOBODY))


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
    asks : sparse array of shape (pairs * humans, variables)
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
    core: Core, extra: Sequence[Columns] = (), every_advice: bool = False
) -> PairLayout:
    """Return the layout, with the variables `extra` at its end.

    With `every_advice`, a pair has variables even for advice it never gives, so that belief cuts
    can be stated on them.
    """
    runs = Runs.of_pairs(
        core, (core.says > 0) | (every_advice & doubtful_cells(core)[core.pair_state])
    )
    assert runs.pair is not None
    columns, make = (
        runs.columns("", counting_steps(core, 1 if core.reveals else core.shape[1])),
        counting_steps(core),
    )
    if not core.reveals:
        columns.append(
            make("asks", ask_index(core, core.pair_labels()), core.open_query[core.pair_state, 1:])
        )
        columns.append(make("acts", move_index(core), True))
    columns += extra
    x = selectors(columns)
    chosen = runs.variables("", x)
    likely = np.repeat(core.says[runs.pair, runs.signal], core.shape[2])
    occupation = Occupation.of(runs, scale_rows(chosen, likely))
    heard = over_actions(core, chosen)[np.flatnonzero(runs.advised)]
    if core.reveals:
        asks = summing(runs.ask, core.pairs * len(core.queries.humans)) @ heard
        return PairLayout(columns, occupation.flow_rows(), occupation, x, chosen, asks)
    rows = [
        Rows("hears", runs.index(True), sparse.csr_array(heard - x["asks"][runs.ask])),
        Rows("adds_up", move_index(core), sparse.csr_array(occupation.acts - x["acts"])),
    ]
    occupation = Occupation(runs, occupation.heard, x["acts"])
    return PairLayout(columns, [*occupation.flow_rows(), *rows], occupation, x, chosen, x["asks"])
