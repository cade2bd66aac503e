"""The nonconvex programs: the product form, and Eqs. 9-11 as printed.

Both are exact for stationary memoryless policies, and under the average are relaxations.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.evaluation import Evaluation
from toc_opt.core.queries import NOBODY
from toc_opt.errors import UnsuitableError
from toc_opt.models.blocks import Columns, Products, Rows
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
from toc_opt.support.arrays import FloatArray, Sparse

_BOUND_SLACK = 1e-6
"""An upper bound is this share above the most steps, so that no policy's point lies on it."""


def product_form(core: Core) -> Formulation:
    """Return Eqs. 6 and 9, with Eqs. 10-11 as ``occupation = probability * visits``.

    It is exact for stationary memoryless policies, in every class of problem. A probability
    belongs to a state, which makes each choice blind to the hidden value.
    """
    space = PolicySpace(Runs.of_cells(core, doubtful_cells(core)))
    visits = counting_steps(core)("visits", core.pair_labels(), True)
    layout = pair_layout(core, extra=[visits, *space.columns()])
    rows = [
        *layout.rows,
        _counts(layout),
        *space.rows(layout.x),
        *_blind_choices(layout, space),
        _blind_asks(layout),
    ]
    return layout.occupation.formulation(
        "product",
        exact_unless_average(core),
        _with_upper_bounds(core, layout.columns),
        rows,
        point=partial(_product_point, layout, space),
    )


def _counts(layout: PairLayout) -> Rows:
    """``sum over a of phi[p, a] = visits[p]``."""
    matrix = sparse.csr_array(layout.occupation.visits - layout.x["visits"])
    return Rows("counts", layout.runs.core.pair_labels(), matrix)


def _blind_choices(layout: PairLayout, space: PolicySpace) -> list[Rows]:
    """``alone[p, a] = p_alone[s, a] * visits[p]``, and the same for ``advised``.

    Advice that reveals the pair needs no such row. After other advice the first action's row
    follows from the rest, and stating it would make the rows dependent.
    """
    core = layout.runs.core
    doubtful = np.flatnonzero(doubtful_cells(core)[layout.runs.state, layout.runs.signal])
    runs = layout.runs[doubtful]
    assert runs.pair is not None
    cell = space.cells.find(runs.state, runs.signal)
    occupation = layout.chosen[action_rows(core, doubtful)]
    probability = space.probabilities(layout.x)[action_rows(core, cell)]
    pair = np.repeat(runs.pair, core.shape[2])

    first_action = np.arange(core.shape[2]) % len(core.actions) == 0
    implied = runs.advised[:, None] & first_action
    return [
        _product_rows(name, labels, occupation[at], probability[at], layout.x["visits"][pair[at]])
        for name, labels, at in runs.blocks("blind_", only=~implied)
    ]


def _blind_asks(layout: PairLayout) -> Rows:
    """``asks[p, human] = p_ask[s, human] * visits[p]``. The first human's follows from the rest."""
    core = layout.runs.core
    humans = len(core.queries.humans)
    stated = np.flatnonzero(np.arange(core.pairs * humans) % humans > 0)
    pair, human = np.divmod(stated, humans)
    index = taken(ask_index(core, core.pair_labels()), stated)
    probability = layout.x["p_ask"][core.pair_state[pair] * humans + human]
    visits = layout.x["visits"][pair]
    return _product_rows("blind_ask", index, layout.asks[stated], probability, visits)


def _product_rows(name: str, index: Index, result: Sparse, left: Sparse, right: Sparse) -> Rows:
    """``result = left * right``."""
    return Rows(name, index, result, products=[Products.of(-left, right)])


def _with_upper_bounds(core: Core, columns: list[Columns]) -> list[Columns]:
    """Return the variables with the upper bounds that spatial branching needs.

    They get none where the limit on steps holds only for policies above some value.
    """
    if core.step_limit.floor > -np.inf:
        return columns
    most = max(core.step_limit.steps, 1) * (1 + _BOUND_SLACK)
    return [replace(block, upper=np.minimum(block.upper, most)) for block in columns]


def _product_point(layout: PairLayout, space: PolicySpace, evaluation: Evaluation) -> FloatArray:
    """Return the values of the product form's variables under an evaluated policy."""
    runs = layout.runs
    core = runs.core
    x = layout.x
    ask = evaluation.table.ask
    joint = evaluation.table.joint(core)
    visits = evaluation.visits[:, None]
    point = (visits[runs.pair] * joint[runs.state, runs.signal]).ravel() @ layout.chosen
    point += visits.ravel() @ x["visits"]
    point += space.vector(x, ask, joint)
    if not core.reveals:
        point += (visits * ask[core.pair_state, NOBODY + 1 :]).ravel() @ x["asks"]
        point += (visits * evaluation.acting).ravel() @ x["acts"]
    return np.asarray(point)


def printed_form(core: Core) -> Formulation:
    """Return Eqs. 6 and 9-11 as the paper prints them, cross-multiplied.

    It is exact for stationary memoryless policies. But the rows are redundant and lose their force
    where occupation is small, so solvers do badly on them. The form is for export and comparison.
    """
    if not core.reveals or len(core.queries.humans) > 1:
        raise UnsuitableError(
            "Eqs. 9-11 need one human, whose advice is Markov with the state, and this problem has "
            "several or a persistent hidden value; use the product form"
        )
    layout = pair_layout(core)
    alone = layout.chosen[: core.pairs * core.shape[2]]
    rows = [
        *layout.rows,
        _eq10(layout, alone),
        _eq11("eq11_alone", layout, over_actions(core, alone)),
        _eq11("eq11_ask", layout, layout.asks),
    ]
    role = exact_unless_average(core)
    return layout.occupation.formulation("printed", role, layout.columns, rows)


def _eq10(layout: PairLayout, alone: Sparse) -> Rows:
    """``alone[p, a] / alone[p] = alone[s, a] / alone[s]``, where a missing index is summed over.

    Alone, the agent takes each action as often at every pair of a state.
    """
    core = layout.runs.core
    by_pair = over_actions(core, alone)
    by_state = (core.by_state @ by_pair)[core.pair_state]
    by_state_action = (per_action(core, core.by_state) @ alone)[action_rows(core, core.pair_state)]
    (_, labels, at), _ = layout.runs[: core.pairs].blocks("")
    pair = at // core.shape[2]
    return _proportion_rows(
        "eq10", labels, (alone[at], by_pair[pair]), (by_state_action[at], by_state[pair])
    )


def _eq11(name: str, layout: PairLayout, part: Sparse) -> Rows:
    """``part[p] / visits[p] = part[s] / visits[s]``, for the steps alone or those with advice.

    The agent asks as often at every pair of a state.
    """
    core = layout.runs.core
    visits = layout.occupation.visits
    state_part = (core.by_state @ part)[core.pair_state]
    state_visits = (core.by_state @ visits)[core.pair_state]
    return _proportion_rows(name, core.pair_labels(), (part, visits), (state_part, state_visits))


def _proportion_rows(
    name: str, index: Index, left: tuple[Sparse, Sparse], right: tuple[Sparse, Sparse]
) -> Rows:
    """``a / b = c / d``, as ``a * d - b * c = 0``."""
    a, b = left
    c, d = right
    no_linear_part = sparse.csr_array(a.shape)
    return Rows(name, index, no_linear_part, products=[Products.of(a, d), Products.of(-b, c)])
