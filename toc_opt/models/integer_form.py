"""Deterministic policies as a mixed-integer linear program, in every class."""

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.evaluation import PolicyTable
from toc_opt.models.beliefs import belief_ranges, belief_rows
from toc_opt.models.choices import Runs, ask_index, per_action, summing
from toc_opt.models.linear_forms import FreshLayout
from toc_opt.models.occupation import Formulation, counting_steps, exact_unless_average
from toc_opt.models.pairs import pair_layout
from toc_opt.models.policy_space import PolicySpace
from toc_opt.models.program import Rows, selectors
from toc_opt.support.arrays import FloatArray, IntArray

_STEPS_WITHOUT_LIMIT = 1e3
"""For each pair, where a free loop leaves the steps without a limit."""


def integer_form(core: Core) -> Formulation:
    """Return the program in which only the one chosen action of each rule may carry occupation.

    A binary choice times the visits is linear, so Eqs. 10-11 need no products. It is exact for
    deterministic stationary memoryless policies. Where a loop costs nothing, it covers only those
    that take at most a thousand steps for each pair, and so is a restriction.
    """
    cells = Runs.of_cells(core, core.possible)
    space = PolicySpace(cells)
    if core.fresh:
        fresh = FreshLayout.of(core)
        columns = [*fresh.columns(counting_steps(core)), *space.columns(integer=True)]
        x = selectors(columns)
        occupation, asks = fresh.occupation(x), x["asks"]
        rows = [*occupation.flow_rows(by_landing=True), fresh.hears(x)]
    else:
        layout = pair_layout(core, space.columns(integer=True), every_advice=True)
        columns, occupation, x = layout.columns, layout.occupation, layout.x
        rows = [*layout.rows, *belief_rows(layout, *belief_ranges(core))]
        asks = sparse.kron(core.by_state, sparse.eye_array(len(core.queries.humans))) @ layout.asks
    limited = core.step_limit.steps < np.inf
    steps = core.step_limit.steps if limited else _STEPS_WITHOUT_LIMIT * core.pairs
    runs = occupation.runs
    by_cell = (
        per_action(core, summing(runs.cell, core.possible.size)[cells.cell]) @ occupation.heard
    )
    excess = sparse.csr_array(by_cell - steps * cells.variables("p_", x))

    def only_if(at: IntArray) -> Rows:
        return Rows("", {}, excess[at], 0.0, False)

    def table(point: FloatArray) -> PolicyTable:
        return space.table(x, point).likeliest()

    states = ask_index(core, {"state": core.states})
    rows += [
        *space.rows(x),
        *cells.rows("only_", only_if),
        Rows("only_ask", states, sparse.csr_array(asks - steps * x["p_ask"]), 0.0, False),
    ]
    role = exact_unless_average(core) if limited else "restriction"
    return occupation.formulation("mip", role, columns, rows, table=table)
