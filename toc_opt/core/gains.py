"""What each choice would be worth in each state, given how a policy goes on afterwards."""

import numpy as np

from toc_opt.chains.long_run import LongRun
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.queries import NOBODY
from toc_opt.core.streams import Stream
from toc_opt.support.arrays import FloatArray, one_hot, ratio, row_sums

_LONG_RUN_WEIGHT = 1e6
"""Makes the long run that a choice leads to count for far more than what it earns on the way."""

_TIE_BREAK = 1e-4
"""A bonus for heading for the end, as a share of what rounding can explain."""


def slopes(
    evaluation: Evaluation, stream: Stream, weights: FloatArray, passing: FloatArray | None = None
) -> tuple[FloatArray, FloatArray]:
    """Return the advantage of each (state, query) and of each (state, signal, action).

    With the visits as the `weights` of the pairs, that is the gradient of the stream's total in
    the table's joint probabilities (the policy gradient theorem). Under the average, `passing`
    weighs changes in the long run that is reached; it defaults to the policy's own visits before
    the long run.
    """
    core = evaluation.core
    chain = evaluation.chain
    earned = evaluation.earned(stream)

    action_values = core.ahead(chain.values(earned))
    if stream.by_action is not None:
        action_values = action_values + stream.by_action
    by_pair = weights[:, None] * _advantage(evaluation, action_values)
    if isinstance(chain, LongRun):
        gains = chain.gains(earned)
        if np.ptp(gains):
            if passing is None:
                passing = core.arrival.T @ chain.passing(core.start)
            by_pair += passing[:, None] * _advantage(evaluation, core.ahead(gains))

    by_cell = (core.signal_matrix.T @ by_pair).reshape(core.shape)
    if stream.by_signal is not None:
        heard = stream.by_signal * (weights[:, None] * core.says)[:, :, None]
        by_cell += (core.by_state @ heard.reshape(core.pairs, -1)).reshape(*core.shape[:2], -1)

    amounts = 0.0 if stream.by_query is None else stream.by_query
    by_query = (core.by_state @ weights)[:, None] * np.broadcast_to(amounts, core.open_query.shape)
    return by_query, by_cell


def _advantage(evaluation: Evaluation, action_values: FloatArray) -> FloatArray:
    """Return how much more each (pair, action) is worth than what the policy does there."""
    return np.asarray(action_values - row_sums(action_values * evaluation.acting)[:, None])


def choice_values(evaluation: Evaluation) -> tuple[FloatArray, FloatArray]:
    """Return the advantage of each query before its cost, and of each action on each signal.

    They are for one visit to the state. Choices that are not open are worth minus infinity.
    """
    core = evaluation.core
    belief = ratio(evaluation.visits, evaluation.state_visits[core.pair_state], core.usual_belief)
    _, cells = slopes(evaluation, core.reward, belief, passing=_LONG_RUN_WEIGHT * belief)
    cells = np.where(core.open_action, cells, -np.inf)
    if core.fresh and core.criterion.open_ended:  # a free loop ties with moving on
        heading = one_hot(core.mdp.heading.action, core.shape[2])
        cells += _TIE_BREAK * evaluation.gap_scale.resolution * heading
    return cells.max(axis=2) @ core.queries.membership, cells


def ask_gain(evaluation: Evaluation) -> FloatArray:
    """Return what each (state, query) gains over the best action alone, before its cost."""
    worth = choice_values(evaluation)[0]
    return np.asarray(worth - worth[:, [NOBODY]])


def completed(evaluation: Evaluation) -> PolicyTable:
    """Return the table with the best choice wherever its own is never made."""
    core = evaluation.core
    table = evaluation.table
    states, signals, actions = core.shape
    by_query, by_cell = choice_values(evaluation)

    if not core.criterion.average:  # a state that is never visited needs no ask
        by_query[:, NOBODY] = np.inf
    best_query = np.where(core.open_query, by_query, -np.inf).argmax(axis=1)
    visited = evaluation.state_visits > 0
    ask = np.where(visited[:, None], table.ask, one_hot(best_query, len(core.queries)))

    # After a signal that cannot be heard, all actions tie; the best one alone is then sound.
    alone = by_cell[:, NOBODY].reshape(states, core.layers, -1).max(axis=1)
    tie_break = np.nan_to_num(np.tile(alone, core.layers))[:, None] / 2
    by_cell = np.where(core.possible[:, :, None], by_cell, by_cell + tie_break)
    heard = (core.signal_matrix.T @ evaluation.visits).reshape(states, signals)
    used = heard * table.ask[:, core.queries.of_signal] > 0
    act = np.where(used[:, :, None], table.act, one_hot(by_cell.argmax(axis=2), actions))
    return PolicyTable(ask, act)
