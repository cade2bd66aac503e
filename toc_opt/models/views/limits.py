"""Turning the rows that a user added to a model into limits of its problem.

A row that `step_costs` can state as a cost per step of the reduced core is carried over to the
core as given. The result is an ordinary problem, which every backend solves and to which the
checker holds a policy.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.dynamics import MOST_CELLS, check_size
from toc_opt.core.queries import NOBODY
from toc_opt.errors import UnsuitableError
from toc_opt.models.step_costs import NotOnStepsError, Row, StepCosts
from toc_opt.models.views.additions import SAME_COEFFICIENT, ModelSource
from toc_opt.problems.options import CostLimit
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import FloatArray


class LimitNames(NamedTuple):
    """The way between the names of the user's rows and those of the limits that they became.

    Attributes
    ----------
    row_of_limit : mapping
        The row that each new limit came from.
    limit_of_row : mapping
        The limit whose price is each row's dual. A row over probabilities has none, since its limit
        is the row times the visits.
    """

    row_of_limit: Mapping[str, str]
    limit_of_row: Mapping[str, str]


def with_limits(source: ModelSource, rows: Sequence[Row]) -> tuple[Problem, LimitNames]:
    """Return a model's problem with limits in place of the user's rows, and their names."""
    problem = source.problem
    if not rows:
        return problem, LimitNames({}, {})
    reader = StepCosts(source.formulation)
    reduced_steps = np.prod(reader.shape, dtype=float)
    given_steps = problem.core.says.size * len(problem.actions)
    cells = len(rows) * max(reduced_steps, given_steps)
    if cells > MOST_CELLS:
        raise UnsuitableError(f"{len(rows):,} added constraints are too many to state as limits")

    limits = {limit.name: limit for limit in problem.rules.limits}
    row_of_limit = {}
    limit_of_row = {}
    for row in rows:
        for limit in reader.limits(row):
            cost = _in_given_core(row.name, limit.costs, reader.core, problem.core)
            same_after_every_signal = (cost == cost[:, :1]).all()
            if same_after_every_signal:
                cost = cost[:, 0].copy()
            name = limit.name
            while name in limits:
                name += "'"
            limits[name] = CostLimit(name, cost, limit.high, limit.low)
            row_of_limit[name] = row.name
            if reader.count_steps(row.columns):
                limit_of_row[row.name] = name
    options = replace(problem.rules, limits=tuple(limits.values()))
    return replace(problem, rules=options), LimitNames(row_of_limit, limit_of_row)


def _in_given_core(name: str, costs: FloatArray, reduced: Core, given: Core) -> FloatArray:
    """Return costs on the steps of the reduced core as costs on those of the given one.

    Every policy has the same total under both.
    """
    table = _by_given_labels(name, costs, reduced, given)
    # A step that no policy takes gets a neighbour's cost, so that nothing seems to be hidden.
    neighbours = np.nan_to_num(np.fmax.reduce(table, axis=1, keepdims=True))
    table = np.where(np.isnan(table), neighbours, table)
    (heading,) = reduced.hidden
    if heading in given.hidden:
        return np.asarray(table[given.pair_state, given.hidden[heading].codes])

    # Hidden values were summed out, and a pair stood for the advice that would have been given.
    # So acting alone costs the mean over that advice.
    lifted = neighbours[given.pair_state, 0]
    difference = (table - neighbours)[given.pair_state, :, NOBODY]
    lifted[:, NOBODY] += np.einsum("ph,phx->px", given.says[:, NOBODY + 1 :], difference)
    return np.asarray(lifted)


def _by_given_labels(name: str, costs: FloatArray, reduced: Core, given: Core) -> FloatArray:
    """Return costs by given state, hidden value, signal and action, with NaN for steps never taken.

    A counter or a memory makes copies of each given state and action, which must all cost the same.
    The actions are the plain ones, since the signal tells the layer.
    """
    (hidden,) = reduced.hidden.values()
    states, signals, _ = given.shape
    actions = len(given.actions)
    shape = (states, len(hidden.names), signals, actions)
    check_size("states times hidden values times choices", np.prod(shape, dtype=float))

    can_hear = reduced.live[:, None] & (reduced.says > 0)
    pair, signal, action = np.nonzero(reduced.open_choice[reduced.pair_state] & can_hear[..., None])
    cell = (reduced.pair_state[pair] % states, hidden.codes[pair], signal, action % actions)
    step_costs = costs[pair, signal, action]
    table = np.full(shape, np.nan)
    table[cell] = step_costs
    copies_agree = np.allclose(table[cell], step_costs, rtol=SAME_COEFFICIENT, atol=0)
    if not copies_agree:
        raise NotOnStepsError(
            f"the constraint {name!r}",
            "it treats a state differently by step, by the asks so far or by memory value",
        )
    return table
