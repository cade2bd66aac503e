"""The exact nonconvex programs: the product form, and Eqs. 9-11 as printed."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from toc_opt.arrays import FloatArray, IntArray, Sparse
from toc_opt.errors import UnsuitableError
from toc_opt.models.occupation import (
    Formulation,
    Index,
    cell_index,
    occupation_columns,
    open_advised,
    open_alone,
    over_actions,
    per_action,
    state_index,
    with_actions,
)
from toc_opt.models.pairs import pair_layout, shared_cells
from toc_opt.models.program import Columns, Products, Rows
from toc_opt.policies.evaluation import Evaluation
from toc_opt.policies.full_information import step_limit
from toc_opt.policies.policy import Policy
from toc_opt.problems.problem import Problem


def choice_columns(problem: Problem, cells: IntArray, integer: bool = False) -> list[Columns]:
    """Return the policy as variables: the probability of each whole choice in each state."""
    states = state_index(problem)
    blocks = {
        "p_alone": (with_actions(problem, states), open_alone(problem)),
        "p_ask": (states, problem.may_ask),
        "p_advised": (
            with_actions(problem, cell_index(problem, cells)),
            open_advised(problem)[cells],
        ),
    }
    return [
        Columns(name, index, allowed.ravel().astype(float), integer=integer)
        for name, (index, allowed) in blocks.items()
    ]


def choice_rows(problem: Problem, cells: IntArray, x: dict[str, Sparse]) -> list[Rows]:
    """Return the rows that make `choice_columns` a policy."""
    after = over_actions(problem, x["p_advised"]) - x["p_ask"][cells // len(problem.advice)]
    return [
        Rows(
            "chooses", state_index(problem), over_actions(problem, x["p_alone"]) + x["p_ask"], 1.0
        ),
        Rows("chooses_advised", cell_index(problem, cells), after),
    ]


def action_rows(problem: Problem, member: IntArray) -> IntArray:
    """Return the positions of every action of each member, in a block indexed by action."""
    actions = len(problem.actions)
    return np.asarray((member[:, None] * actions + np.arange(actions)).ravel())


def _product(name: str, index: Index, result: Sparse, left: Sparse, right: Sparse) -> Rows:
    return Rows(name, index, result, products=[Products.of(-left, right)])


def product_form(problem: Problem, budget: float) -> Formulation:
    """Return Eqs. 6 and 9-11 with occupation = probability * visits.

    It is exact for stationary memoryless policies, in every class.
    """
    cells, pairs = shared_cells(problem), problem.pair_labels()
    visits = occupation_columns(problem, "visits", pairs)
    layout = pair_layout(problem, [visits, *choice_columns(problem, cells)])
    x, occupation = layout.x, layout.occupation
    every = np.repeat(np.arange(problem.pairs), len(problem.actions))
    doubtful = np.flatnonzero(np.isin(layout.cell, cells))
    rule = action_rows(problem, np.searchsorted(cells, layout.cell[doubtful]))
    # One action of each run is implied by the others; stating it would make the rows dependent.
    stated = np.arange(len(rule)) % len(problem.actions) > 0
    picked = action_rows(problem, doubtful)[stated]
    rows = [
        *layout.rows,
        Rows("counts", pairs, sparse.csr_array(occupation.visits - x["visits"])),
        *choice_rows(problem, cells, x),
        _product(
            "blind_alone",
            with_actions(problem, pairs),
            x["alone"],
            x["p_alone"][action_rows(problem, problem.pair_state)],
            x["visits"][every],
        ),
        _product(
            "blind_advised",
            {name: axis[picked] for name, axis in with_actions(problem, layout.index).items()},
            x["advised"][picked],
            x["p_advised"][rule[stated]],
            x["visits"][layout.pair[picked // len(problem.actions)]],
        ),
    ]
    steps, floor = step_limit(problem)
    columns = layout.columns
    if floor == -np.inf:  # spatial branching needs bounded variables
        columns = [
            replace(block, upper=np.minimum(block.upper, steps * (1 + 1e-6))) for block in columns
        ]

    def point(policy: Policy, found: Evaluation) -> FloatArray:
        alone = (1 - policy.ask)[:, None] * policy.alone
        advised = (policy.ask[:, None, None] * policy.advised).reshape(-1, len(problem.actions))
        visited = found.visits[:, None]
        parts = {
            "alone": visited * alone[problem.pair_state],
            "advised": visited[layout.pair] * advised[layout.cell],
            "asks": found.visits * policy.ask[problem.pair_state],
            "acts": visited * found.process.acting,
            "visits": visited,
            "p_alone": alone,
            "p_ask": policy.ask,
            "p_advised": advised[cells],
        }
        return np.concatenate([parts[block.name].ravel() for block in columns])

    program = occupation.program(budget, columns, rows)
    return Formulation("product", "exact", problem, budget, program, occupation.policy, point)


def printed_form(problem: Problem, budget: float) -> Formulation:
    """Return Eqs. 6 and 9-11 as the paper prints them, cross-multiplied.

    The rows are redundant and lose their force where occupation is small, so solvers do badly
    on them. The form is for export and comparison.
    """
    if not problem.reveals:
        raise UnsuitableError(
            "Eqs. 9-11 need state and advice to be Markov, and this problem has a persistent "
            "hidden value; use the product form"
        )
    layout = pair_layout(problem, [])
    occupation, pairs, state = layout.occupation, problem.pair_labels(), problem.pair_state
    alone = over_actions(problem, layout.x["alone"])
    every = np.repeat(np.arange(problem.pairs), len(problem.actions))
    by_action = (per_action(problem, problem.by_state) @ layout.x["alone"])[
        action_rows(problem, state)
    ]

    def in_state(rows: Sparse) -> Sparse:
        return (problem.by_state @ rows)[state]

    def proportion(name: str, index: Index, a: Sparse, b: Sparse, c: Sparse, d: Sparse) -> Rows:
        """State ``a / b = c / d``."""
        return Rows(
            name, index, sparse.csr_array(a.shape), products=[Products.of(a, d), Products.of(-b, c)]
        )

    visits = occupation.visits
    rows = [
        *layout.rows,
        proportion(
            "eq10",
            with_actions(problem, pairs),
            layout.x["alone"],
            alone[every],
            by_action,
            in_state(alone)[every],
        ),
        proportion("eq11_alone", pairs, alone, visits, in_state(alone), in_state(visits)),
        proportion("eq11_ask", pairs, layout.asks, visits, in_state(layout.asks), in_state(visits)),
    ]
    program = occupation.program(budget, layout.columns, rows)
    return Formulation("printed", "exact", problem, budget, program, occupation.policy)
