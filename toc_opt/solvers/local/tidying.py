"""Changes that make a table plainer, and should cost nothing. The incumbent checks each one.

Each function of an evaluation returns None where it has nothing to change.
"""

import numpy as np

from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.gains import choice_values
from toc_opt.core.mdp_solver import optimise
from toc_opt.core.queries import NOBODY
from toc_opt.core.streams import Stream
from toc_opt.solvers.local.asks import gain_from_asks, optional_asks, with_asks_scaled
from toc_opt.solvers.local.starts import as_if_fresh
from toc_opt.support.arrays import BoolArray, normalised, one_hot

_NOISE = 1e-7
"""A probability below this is within an outside solver's tolerances of zero."""

_IDLE_GAIN = 1e-3
"""Asks are idle if, made on every step, they would gain under this share of the rounding error."""

_ASK_COST = 1 / 20
"""What asking on every step is made to cost, as a share of the rounding error: enough to break
ties, and less than the tenth of it that tidying may lose."""

_MOST_REPLANNED_MOVES = 1_000_000
"""An exact solve of an MDP with more transitions takes seconds, which tidying is not worth."""


def is_noisy(table: PolicyTable) -> bool:
    return any(((part > 0) & (part < _NOISE)).any() for part in (table.ask, table.act))


def without_noise(table: PolicyTable) -> PolicyTable:
    ask = normalised(table.ask * (table.ask >= _NOISE))
    act = normalised(table.act * (table.act >= _NOISE))
    return PolicyTable(ask, act)


def without_ignored_asks(evaluation: Evaluation) -> PolicyTable | None:
    """Return the table that acts alone, in just the same way, where advice changes nothing."""
    core = evaluation.core
    table = evaluation.table
    if not core.asks_only_inform:
        return None
    of_signal = core.queries.of_signal
    advice_heard = core.possible & (table.ask[:, of_signal] > 0) & (of_signal != NOBODY)
    most = np.where(advice_heard[:, :, None], table.act, 0).max(axis=1)
    least = np.where(advice_heard[:, :, None], table.act, 1).min(axis=1)
    ignored = optional_asks(core, table) & ((most - least).max(axis=1) < _NOISE)
    if not ignored.any():
        return None
    act = table.act.copy()
    act[ignored, NOBODY] = normalised((core.by_state @ evaluation.acting)[ignored])
    return with_asks_scaled(PolicyTable(table.ask, act), ignored, 0.0)


def without_idle_asks(evaluation: Evaluation) -> PolicyTable | None:
    """Return the table that takes the best action alone, where an ask gains nothing over it."""
    idle = _idle_asks(evaluation)
    if not idle.any():
        return None
    table = evaluation.table
    _, action_values = choice_values(evaluation)
    act = table.act.copy()
    act[idle, NOBODY] = one_hot(action_values[idle, NOBODY].argmax(axis=1), act.shape[2])
    return with_asks_scaled(PolicyTable(table.ask, act), idle, 0.0)


def replanned_with_ask_cost(evaluation: Evaluation) -> PolicyTable | None:
    """Return the optimum under a trace of a cost per ask, if idle asks are left.

    Dropping them all at once can close a loop, which this never does.
    """
    core = evaluation.core
    if not core.criterion.open_ended or core.moves.nnz > _MOST_REPLANNED_MOVES:
        return None
    if not _idle_asks(evaluation).any():
        return None
    is_ask = np.arange(len(core.queries)) != NOBODY
    cost = _ASK_COST * evaluation.gap_scale.resolution / evaluation.steps
    reward = core.reward + Stream(by_query=-cost * is_ask[None, :])
    plan = optimise(as_if_fresh(core).mdp, reward, tolerance=0.0).weights.policy
    return PolicyTable(one_hot(plan.query, len(core.queries)), one_hot(plan.action, core.shape[2]))


def _idle_asks(evaluation: Evaluation) -> BoolArray:
    """Return the states whose asks are optional, and gain nothing."""
    optional = optional_asks(evaluation.core, evaluation.table)
    if not optional.any():
        return optional
    least_gain = _IDLE_GAIN * evaluation.gap_scale.resolution / evaluation.steps
    return optional & (gain_from_asks(evaluation, evaluation.table) <= least_gain)
