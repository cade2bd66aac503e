"""The exact nonconvex programs: the product form, and Eqs. 9-11 as printed."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.evaluation import Evaluation
from toc_opt.core.queries import NOBODY
from toc_opt.errors import UnsuitableError
from toc_opt.models.choices import (
    Index,
    Runs,
    action_rows,
    ask_index,
    over_actions,
    per_action,
    taken,
)
from toc_opt.models.occupation import Formulation, counting_steps, exact_unless_average
from toc_opt.models.pairs import PairLayout, doubtful_cells, pair_layout
from toc_opt.models.policy_space import PolicySpace
from toc_opt.models.program import Products, Rows
from toc_opt.support.arrays import FloatArray, IntArray, Sparse


def _product(result: Sparse, left: Sparse, right: Sparse) -> Rows:
    return Rows("", {}, result, products=[Products.of(-left, right)])


def _blind_rows(layout: PairLayout, space: PolicySpace) -> list[Rows]:
    """Return Eqs. 10-11: the occupation of each choice is its probability times the visits."""
    runs, x, core = layout.runs, layout.x, layout.runs.core
    doubtful = np.flatnonzero(doubtful_cells(core)[runs.state, runs.signal])
    runs, chosen = runs[doubtful], layout.chosen[action_rows(core, doubtful)]
    chance = space.cells.variables("p_", x)[
        action_rows(core, space.cells.find(runs.state, runs.signal))
    ]
    pair = np.repeat(np.asarray(runs.pair), core.shape[2])

    def blind(at: IntArray) -> Rows:
        return _product(chosen[at], chance[at], x["visits"][pair[at]])

    # One human's asks are implied by the others', and so is one action after each piece of advice.
    # Stating them would make the rows dependent.
    stated = ~runs.advised[:, None] | (np.arange(core.shape[2]) % len(core.actions) > 0)
    humans = len(core.queries.humans)
    later = np.flatnonzero(np.arange(core.pairs * humans) % humans)
    whom = core.pair_state[later // humans] * humans + later % humans
    asks = _product(layout.asks[later], x["p_ask"][whom], x["visits"][later // humans])
    asks = replace(asks, name="blind_ask", index=taken(ask_index(core, core.pair_labels()), later))
    return [*runs.rows("blind_", blind, stated), asks]


def product_form(core: Core) -> Formulation:
    """Return Eqs. 6 and 9-11 with occupation = probability * visits.

    It is exact for stationary memoryless policies, in every class.
    """
    space, pairs = PolicySpace(Runs.of_cells(core, doubtful_cells(core))), core.pair_labels()
    layout = pair_layout(core, [counting_steps(core)("visits", pairs, True), *space.columns()])
    x, runs, occupation, columns = layout.x, layout.runs, layout.occupation, layout.columns
    rows = [
        *layout.rows,
        Rows("counts", pairs, sparse.csr_array(occupation.visits - x["visits"])),
        *space.rows(x),
        *_blind_rows(layout, space),
    ]
    if core.step_limit.floor == -np.inf:  # spatial branching needs bounded variables
        most = max(core.step_limit.steps, 1) * (1 + 1e-6)
        columns = [replace(block, upper=np.minimum(block.upper, most)) for block in columns]

    def point(evaluation: Evaluation) -> FloatArray:
        table, visits = evaluation.table, evaluation.visits[:, None]
        joint = table.joint(core)
        total = (visits[runs.pair] * joint[runs.state, runs.signal]).ravel() @ layout.chosen
        total += visits.ravel() @ x["visits"] + space.vector(x, table.ask, joint)
        if not core.reveals:
            total += (visits * table.ask[core.pair_state, NOBODY + 1 :]).ravel() @ x["asks"]
            total += (visits * evaluation.acting).ravel() @ x["acts"]
        return np.asarray(total)

    return occupation.formulation("product", exact_unless_average(core), columns, rows, point=point)


def printed_form(core: Core) -> Formulation:
    """Return Eqs. 6 and 9-11 as the paper prints them, cross-multiplied.

    The rows are redundant and lose their force where occupation is small, so solvers do badly
    on them. The form is for export and comparison.
    """
    if not core.reveals or len(core.queries.humans) > 1:
        raise UnsuitableError(
            "Eqs. 9-11 need one human, whose advice is Markov with the state, and this problem has "
            "several or a persistent hidden value; use the product form"
        )
    layout, pairs, state = pair_layout(core), core.pair_labels(), core.pair_state
    silent, visits = layout.runs[: core.pairs], layout.occupation.visits
    chosen = layout.chosen[: core.pairs * core.shape[2]]
    alone, by_action = (
        over_actions(core, chosen),
        (per_action(core, core.by_state) @ chosen)[action_rows(core, state)],
    )

    def in_state(rows: Sparse) -> Sparse:
        return (core.by_state @ rows)[state]

    def proportion(name: str, index: Index, a: Sparse, b: Sparse, c: Sparse, d: Sparse) -> Rows:
        """State ``a / b = c / d``."""
        products = [Products.of(a, d), Products.of(-b, c)]
        return Rows(name, index, sparse.csr_array(a.shape), products=products)

    def eq10(at: IntArray) -> Rows:
        pair = at // core.shape[2]
        return proportion("", {}, chosen[at], alone[pair], by_action[at], in_state(alone)[pair])

    rows = [
        *layout.rows,
        replace(silent.rows("", eq10)[0], name="eq10"),
        proportion("eq11_alone", pairs, alone, visits, in_state(alone), in_state(visits)),
        proportion("eq11_ask", pairs, layout.asks, visits, in_state(layout.asks), in_state(visits)),
    ]
    return layout.occupation.formulation(
        "printed", exact_unless_average(core), layout.columns, rows
    )
