"""What each choice would be worth in each state, given how a policy goes on afterwards."""

import numpy as np

from toc_opt.chains.long_run import LongRun
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.queries import NOBODY
from toc_opt.core.streams import Stream
from toc_opt.support.arrays import FloatArray, one_hot, ratio, row_sums


def slopes(
    evaluation: Evaluation, stream: Stream, weights: FloatArray, passing: FloatArray | None = None
) -> tuple[FloatArray, FloatArray]:
    """Return the advantage of each (state, query) and of each (state, signal, action).

    With the visits as the `weights` of the pairs, that is the gradient of the stream's total in
    the table's joint probabilities. Under the average, `passing` weighs changes in the long run
    that is reached; it defaults to the policy's own visits before the long run.
    """
    core, chain, earned = evaluation.core, evaluation.chain, evaluation.earned(stream)

    def advantage(worth: FloatArray) -> FloatArray:
        return np.asarray(worth - row_sums(worth * evaluation.acting)[:, None])

    worth = core.ahead(chain.values(earned))
    amounts = weights[:, None] * advantage(
        worth if stream.by_action is None else worth + stream.by_action
    )
    if isinstance(chain, LongRun) and np.ptp(gains := chain.gains(earned)):
        passing = core.arrival.T @ chain.passing(core.start) if passing is None else passing
        amounts += passing[:, None] * advantage(core.ahead(gains))
    cells = (core.signal_matrix.T @ amounts).reshape(core.shape)
    if stream.by_signal is not None:
        heard = stream.by_signal * (weights[:, None] * core.says)[:, :, None]
        cells += (core.by_state @ heard.reshape(core.pairs, -1)).reshape(*core.shape[:2], -1)
    asking = 0.0 if stream.by_query is None else stream.by_query
    return (core.by_state @ weights)[:, None] * np.broadcast_to(
        asking, core.open_query.shape
    ), cells


def choice_values(evaluation: Evaluation) -> tuple[FloatArray, FloatArray]:
    """Return the advantage of each query before its cost, and of each action on each signal.

    They are for one visit to the state. Choices that are not open are worth minus infinity.
    """
    core = evaluation.core
    belief = ratio(evaluation.visits, evaluation.state_visits[core.pair_state], core.usual_belief)
    cells = np.where(
        core.open_action, slopes(evaluation, core.reward, belief, 1e6 * belief)[1], -np.inf
    )
    if core.fresh and core.criterion.open_ended:  # a free loop ties with moving on
        heading = one_hot(core.mdp.heading.action, core.shape[2])
        cells += 1e-4 * evaluation.gap_scale.resolution * heading
    return cells.max(axis=2) @ core.queries.membership, cells


def ask_gain(evaluation: Evaluation) -> FloatArray:
    """Return what each (state, query) gains over the best action alone, before its cost."""
    worth = choice_values(evaluation)[0]
    return np.asarray(worth - worth[:, [NOBODY]])


def completed(evaluation: Evaluation) -> PolicyTable:
    """Return the table with the best choice in each rule that adds nothing to its totals."""
    core, table = evaluation.core, evaluation.table
    worth, cells = choice_values(evaluation)
    heard = (core.signal_matrix.T @ evaluation.visits).reshape(core.shape[:2])
    used = heard * table.ask[:, core.queries.of_signal] > 0
    # After a signal that cannot be heard, all actions tie; the best one alone is then sound.
    layers = core.shape[2] // len(core.actions)
    alone = np.tile(cells[:, NOBODY].reshape(len(cells), layers, -1).max(axis=1), layers)
    cells = np.where(core.possible[:, :, None], cells, cells + np.nan_to_num(alone)[:, None] / 2)
    if not core.criterion.average:  # a state that is never visited needs no ask
        worth = np.where((np.arange(worth.shape[1]) == NOBODY), np.inf, worth)
    query = np.where(core.open_query, worth, -np.inf).argmax(axis=1)
    return PolicyTable(
        np.where(evaluation.state_visits[:, None] > 0, table.ask, one_hot(query, worth.shape[1])),
        np.where(used[:, :, None], table.act, one_hot(cells.argmax(axis=2), core.shape[2])),
    )
