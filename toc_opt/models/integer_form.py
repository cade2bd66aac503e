"""Deterministic policies as a mixed-integer linear program, in every class of problem."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.evaluation import PolicyTable
from toc_opt.models.beliefs import belief_ranges, belief_rows
from toc_opt.models.blocks import Columns, Rows, selectors
from toc_opt.models.choices import Runs, ask_index, per_action, state_index, summing
from toc_opt.models.linear_forms import FreshLayout
from toc_opt.models.occupation import (
    Formulation,
    Occupation,
    counting_steps,
    exact_unless_average,
)
from toc_opt.models.pairs import pair_layout
from toc_opt.models.policy_space import PolicySpace
from toc_opt.support.arrays import FloatArray, Sparse

_STEPS_WITHOUT_LIMIT = 1e3
"""For each pair, where a free loop leaves the steps without a limit."""


def integer_form(core: Core) -> Formulation:
    """Return the program in which only the one chosen action of each cell may carry occupation.

    With binary probabilities, Eqs. 10-11 become ``occupation <= M * probability``, where M is the
    most steps. It is exact for deterministic stationary memoryless policies, and under the average
    is a relaxation. Where a loop costs nothing, it covers only the policies that take at most a
    thousand steps for each pair, and so is a restriction.
    """
    space = PolicySpace(Runs.of_cells(core, core.possible))
    binaries = space.columns(integer=True)
    flow = _flow_by_state(core, binaries) if core.fresh else _flow_by_pair(core, binaries)
    role = exact_unless_average(core)
    most_steps = core.step_limit.steps
    if most_steps == np.inf:
        role = "restriction"
        most_steps = _STEPS_WITHOUT_LIMIT * core.pairs
    rows = [
        *flow.rows,
        *space.rows(flow.x),
        *_only_chosen_actions(flow, space, most_steps),
        _only_chosen_asks(flow, most_steps),
    ]

    def table(point: FloatArray) -> PolicyTable:
        return space.table(flow.x, point).likeliest()

    return flow.occupation.formulation("mip", role, flow.columns, rows, table=table)


class _FlowPart(NamedTuple):
    """All the variables, the rows without binaries, and the `asks` of each (state, human)."""

    columns: list[Columns]
    x: dict[str, Sparse]
    rows: list[Rows]
    occupation: Occupation
    asks: Sparse


def _flow_by_state(core: Core, binaries: list[Columns]) -> _FlowPart:
    """Return the exact LP's variables and rows."""
    layout = FreshLayout.of(core)
    columns = [*layout.columns(counting_steps(core)), *binaries]
    x = selectors(columns)
    occupation = layout.occupation(x)
    rows = [*occupation.flow_rows(by_landing=True), layout.hears(x)]
    return _FlowPart(columns, x, rows, occupation, layout.asks(x))


def _flow_by_pair(core: Core, binaries: list[Columns]) -> _FlowPart:
    """Return the belief LP's variables and rows. Its cuts only tighten the linear relaxation."""
    layout = pair_layout(core, extra=binaries, every_advice=True)
    rows = [*layout.rows, *belief_rows(layout, *belief_ranges(core))]
    over_pairs = sparse.kron(core.by_state, sparse.eye_array(len(core.queries.humans)))
    return _FlowPart(layout.columns, layout.x, rows, layout.occupation, over_pairs @ layout.asks)


def _only_chosen_actions(flow: _FlowPart, space: PolicySpace, most_steps: float) -> list[Rows]:
    """``alone[s, a] <= M * p_alone[s, a]`` and ``advised[s, h, a] <= M * p_advised[s, h, a]``."""
    core = space.core
    over_pairs = summing(flow.occupation.runs.cell, core.possible.size)[space.cells.cell]
    occupation = per_action(core, over_pairs) @ flow.occupation.heard
    excess = sparse.csr_array(occupation - most_steps * space.probabilities(flow.x))
    return [
        Rows(block.name, block.labels, excess[block.positions], equal=False)
        for block in space.cells.blocks("only_")
    ]


def _only_chosen_asks(flow: _FlowPart, most_steps: float) -> Rows:
    """``asks[s] <= M * p_ask[s]``."""
    core = flow.occupation.core
    excess = sparse.csr_array(flow.asks - most_steps * flow.x["p_ask"])
    return Rows("only_ask", ask_index(core, state_index(core)), excess, equal=False)
