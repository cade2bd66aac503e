"""Deterministic policies as a mixed-integer linear program, in every class."""

import numpy as np
from scipy import sparse

from toc_opt.arrays import FloatArray, Sparse, one_hot
from toc_opt.models.beliefs import belief_ranges, belief_rows
from toc_opt.models.linear_forms import fresh_parts
from toc_opt.models.occupation import Formulation, Index, cell_index, state_index, with_actions
from toc_opt.models.pairs import pair_layout
from toc_opt.models.product_forms import action_rows, choice_columns, choice_rows
from toc_opt.models.program import Rows, selectors
from toc_opt.policies.evaluation import policy_of
from toc_opt.policies.full_information import step_limit
from toc_opt.policies.policy import Policy
from toc_opt.problems.problem import Problem


def integer_form(problem: Problem, budget: float) -> Formulation:
    """Return the program in which only the one chosen action of each rule may carry occupation.

    A binary choice times the visits is linear, so Eqs. 10-11 need no products. It is exact for
    deterministic stationary memoryless policies.
    """
    cells, actions = np.flatnonzero(problem.heard), len(problem.actions)
    choices = choice_columns(problem, cells, integer=True)
    if problem.draw is not None:
        columns, occupation, rows = fresh_parts(problem, choices)
    else:
        layout = pair_layout(problem, choices, every_advice=True)
        columns, occupation = layout.columns, layout.occupation
        rows = [*layout.rows, *belief_rows(layout, *belief_ranges(problem))]
    x, steps, states = selectors(columns), step_limit(problem)[0], state_index(problem)

    def only_if(name: str, index: Index, used: Sparse) -> Rows:
        return Rows(
            f"only_{name}", index, sparse.csr_array(used - steps * x[f"p_{name}"]), 0.0, False
        )

    rows += [
        *choice_rows(problem, cells, x),
        only_if("alone", with_actions(problem, states), occupation.alone),
        only_if("ask", states, occupation.asks),
        only_if(
            "advised",
            with_actions(problem, cell_index(problem, cells)),
            occupation.advised[action_rows(problem, cells)],
        ),
    ]

    def policy(point: FloatArray) -> Policy:
        alone = (x["p_alone"] @ point).reshape(-1, actions)
        advised = np.zeros(problem.shape)
        advised[problem.heard] = (x["p_advised"] @ point).reshape(-1, actions)
        picks = [
            one_hot(np.where(allowed, weights, -1).argmax(axis=-1), actions)
            for weights, allowed in ((alone, problem.allowed), (advised, problem.allowed_advised))
        ]
        return policy_of(problem, np.round(x["p_ask"] @ point), *picks)

    return Formulation(
        "mip", "exact", problem, budget, occupation.program(budget, columns, rows), policy
    )
