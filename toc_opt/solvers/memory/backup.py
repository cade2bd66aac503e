"""The point-based backup: the best rules at given beliefs, against a table's values.

With x a pair and b a belief, the choice of next memory m and action a after a signal is worth::

    sum_x b(x) says(signal | x) (reward(x, a) + discount * sum_y P(y | x, a) values(m, y))

A query is worth its own reward, plus the best such sum for each of its signals. Each state is
backed up by itself, since the agent sees it.
"""

from typing import NamedTuple

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.streams import Stream
from toc_opt.support.arrays import FloatArray, IntArray

_CELLS_AT_ONCE = 500_000
"""States and beliefs are taken in batches of about so many scores, to hold memory down."""

_TIE = 1e-13
"""Queries that are this near the best differ by rounding. The first is taken: nobody, if open."""


class GreedyRules(NamedTuple):
    """The best rule for each belief and state.

    Attributes
    ----------
    query : ndarray of shape (beliefs, states)
    choice : ndarray of shape (beliefs, states, signals)
    value : ndarray of shape (beliefs, states)
        Weighted by the belief's mass in that state.
    """

    query: IntArray
    choice: IntArray
    value: FloatArray


def sum_by_state(core: Core, amounts: FloatArray) -> FloatArray:
    """Return amounts whose last axis is by pair, summed over the pairs of each state."""
    return np.add.reduceat(amounts, core.first_pair[:-1], axis=-1)


def greedy_rules(
    core: Core, reward: Stream, values: FloatArray, beliefs: FloatArray
) -> GreedyRules:
    """Return the best rules at some beliefs, which are weights on all pairs.

    After a signal that a belief rules out, the choice is the best one without advice.

    Parameters
    ----------
    values : ndarray of shape (memories, pairs)
    beliefs : ndarray of shape (beliefs, pairs)
    """
    states, signals, actions = core.shape
    choice_values = _choice_values(core, reward, values)
    choice = np.zeros((len(beliefs), states, signals), dtype=int)
    signal_values = np.zeros(choice.shape)

    # States with the same number of pairs share one dense product.
    sizes = np.diff(core.first_pair)
    cells = signals * len(values) * actions
    states_at_once = 1 + _CELLS_AT_ONCE // (cells * len(beliefs))
    beliefs_at_once = 1 + _CELLS_AT_ONCE // cells
    for size in np.unique(sizes):
        alike = np.flatnonzero(sizes == size)
        for batch in np.split(alike, np.arange(states_at_once, len(alike), states_at_once)):
            pair = core.first_pair[batch, None] + np.arange(size)
            ahead = choice_values[pair]
            for first in range(0, len(beliefs), beliefs_at_once):
                run = slice(first, first + beliefs_at_once)
                best, value = _best_choices(core, reward, batch, pair, ahead, beliefs[run, pair])
                choice[run, batch] = best
                signal_values[run, batch] = value

    query_values = signal_values @ core.queries.membership
    if reward.by_query is not None:
        query_values += sum_by_state(core, beliefs)[..., None] * reward.by_query
    query_values = np.where(core.open_query, query_values, -np.inf)
    top = query_values.max(axis=2, keepdims=True)
    query = (query_values >= top - _TIE * np.abs(top)).argmax(axis=2)
    return GreedyRules(query, choice, top[..., 0])


def _choice_values(core: Core, reward: Stream, values: FloatArray) -> FloatArray:
    """Return the value of each (pair, choice), apart from what depends on the query or signal."""
    ahead = core.transition @ (core.criterion.discount * values.T)
    by_memory = ahead.reshape(core.pairs, core.shape[2], -1).transpose(0, 2, 1).copy()
    if reward.by_action is not None:
        by_memory += reward.by_action[:, None]
    return np.asarray(by_memory.reshape(core.pairs, -1))


def _best_choices(
    core: Core,
    reward: Stream,
    states: IntArray,
    pair: IntArray,
    ahead: FloatArray,
    beliefs: FloatArray,
) -> tuple[IntArray, FloatArray]:
    """Return the best choice by (belief, state, signal), and its value, for states of one size.

    Parameters
    ----------
    pair : ndarray of shape (states, hidden)
    ahead : ndarray of shape (states, hidden, choices)
    beliefs : ndarray of shape (beliefs, states, hidden)
    """
    _, signals, actions = core.shape
    # The axes are state, belief, signal, and then hidden value or choice.
    prior = beliefs.transpose(1, 0, 2)[:, :, None]
    posterior = prior * core.says[pair].transpose(0, 2, 1)[:, None]
    possible = np.asarray(posterior.any(axis=3))
    posterior = np.where(possible[..., None], posterior, prior)
    scores = posterior.reshape(len(states), -1, pair.shape[1]) @ ahead
    scores = scores.reshape(*possible.shape, -1, actions)
    if reward.by_signal is not None:
        amounts = np.broadcast_to(reward.by_signal, (core.pairs, signals, actions))
        scores += np.einsum("sbgh,shga->sbga", posterior, amounts[pair])[:, :, :, None]
    if not core.open_action[states].all():
        scores += np.where(core.open_action[states], 0, -np.inf)[:, None, :, None]
    scores = scores.reshape(*possible.shape, -1)
    best = scores.argmax(axis=3)
    value = np.take_along_axis(scores, best[..., None], axis=3)[..., 0] * possible
    return best.transpose(1, 0, 2), value.transpose(1, 0, 2)
