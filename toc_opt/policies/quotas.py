"""Sharing out asks among those who want them, within budgets that must hold in every batch.

An *asker* is anything that may ask one human at most, such as a case or a machine of a fleet.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from toc_opt.core.streams import constraint_name
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray

_COUNT_ROUNDING = 1e-11
"""The share by which room is stretched, since 0.29 * 100 is a little under 29 in floating point."""

_PRICE_ROUNDS = 2
"""Prices that are right on average need only so many rounds to suit one batch."""

_TIE_BREAK = 1e-9
"""The share of a gain that settles ties: far above rounding, and far below any real difference."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Quota:
    """A budget: at most `share` of some askers may ask any of some humans.

    Attributes
    ----------
    kind, label : str
        Those of the `Constraint` that keeps the same budget on average.
    humans : ndarray of shape (humans,)
    askers : ndarray of shape (askers,)
        True for those whose asks count.
    """

    kind: str
    label: str = ""
    share: float
    humans: BoolArray
    askers: BoolArray

    @property
    def name(self) -> str:
        """The name of its constraint, and so of its price."""
        return constraint_name(self.kind, self.label)

    def room(self, askers: float) -> float:
        """Return how much of so many askers may ask."""
        return self.share * askers * (1 + _COUNT_ROUNDING)


def net_gains(gain: FloatArray, quotas: Sequence[Quota], prices: Mapping[str, float]) -> FloatArray:
    """Return each ask's gain less the prices of its quotas; minus infinity if it gains nothing.

    Both `gain` and the result have the shape (askers, humans).
    """
    net = np.where(gain > 0, gain, -np.inf)
    for quota in quotas:
        price = prices.get(quota.name, 0.0)
        net -= np.outer(quota.askers, price * quota.humans)
    return net


def admitted(
    net: FloatArray,
    quotas: Sequence[Quota],
    *,
    sizes: FloatArray | None = None,
    made: IntArray | None = None,
) -> IntArray:
    """Return whom each asker asks, or -1: the largest net gains first, while their quotas last.

    At a batch's own prices these are the asks of its optimum, but for those that the optimum makes
    at random. At any other prices they still keep every quota. Ties go to the earlier asker.

    Each pass queues those who wait by their best open ask, and admits them until a quota is full.
    That closes the quota's asks, so there is at most one pass for each quota, and a last one.

    Parameters
    ----------
    net : ndarray of shape (askers, humans)
        What orders the asks. Minus infinity marks one that is never made.
    quotas : sequence of Quota
        One or more.
    sizes : ndarray of shape (askers,), optional
        How many askers each stands for.
    made : ndarray of shape (askers,), optional
        Whom each has asked already, or -1. Those asks stand, and count against their quotas.
    """
    open_net = net.copy()
    asked = np.full(len(net), -1) if made is None else made.copy()
    size = np.ones(len(net)) if sizes is None else sizes

    def usage(askers: IntArray, humans: IntArray) -> FloatArray:
        counted = [quota.askers[askers] & quota.humans[humans] for quota in quotas]
        return np.asarray(np.array(counted) * size[askers])

    room = np.array([quota.room(size[quota.askers].sum()) for quota in quotas])
    standing = np.flatnonzero(asked >= 0)
    room = np.maximum(room - usage(standing, asked[standing]).sum(axis=1), 0)
    while True:
        best_net = open_net.max(axis=1)
        waiting = np.flatnonzero((asked < 0) & (best_net > -np.inf))
        if len(waiting) == 0:
            return asked
        queue = waiting[np.argsort(-best_net[waiting], kind="stable")]
        wanted = open_net[queue].argmax(axis=1)
        used = usage(queue, wanted).cumsum(axis=1)
        overflows = used > room[:, None]
        fitting = np.count_nonzero(~overflows.any(axis=0))
        asked[queue[:fitting]] = wanted[:fitting]
        if fitting == len(queue):
            return asked
        if fitting:
            room -= used[:, fitting - 1]
        for full in compress(quotas, overflows[:, fitting]):
            open_net[np.ix_(full.askers, full.humans)] = -np.inf


def margins(
    gain: FloatArray, prices: FloatArray, capacity: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return each ask's net gain, and its *margin*: its gain less the asker's best other net gain.

    The askers of largest margin are those that a human should take, if the other humans' prices
    are right. So the prices first move together, until as many askers would pay as there is room
    for. Then each in turn moves to between the last margin that fits and the next.

    Askers that are alike leave a price exactly at their margin. Such ties go to the larger gain, so
    they try the dearer human first, and those who are turned away still have the other.

    Parameters
    ----------
    gain : ndarray of shape (humans, batches, askers)
        Positive, or minus infinity for an ask that is never made.
    prices : ndarray of shape (humans,)
    capacity : ndarray of shape (humans, batches)
    """
    if len(gain) == 1:
        return gain, gain
    price = prices[:, None, None]
    margin = np.empty_like(gain)
    for _ in range(_PRICE_ROUNDS):
        shift = _cutoff((gain - price).max(axis=0), capacity.sum(axis=0), least=-price.max())
        price = np.maximum(price + shift, 0.0)
        net = gain - price
        for human, own_gain in enumerate(gain):
            net[human] = 0.0  # which stands for asking nobody
            margin[human] = own_gain - net.max(axis=0)
            price[human] = _cutoff(margin[human], capacity[human], least=0.0)
            net[human] = own_gain - price[human]
    lean = _TIE_BREAK * gain
    return net + lean, margin + lean


def _cutoff(scores: FloatArray, room: IntArray, *, least: float) -> FloatArray:
    """Return a column of the levels halfway between the last score that fits and the next."""
    places = np.maximum(room[:, None] + np.arange(2), 1)
    around = np.maximum(_largest(scores, places), least)
    return np.asarray((around[:, :1] + around[:, 1:]) / 2)


def filled(preference: FloatArray, priority: FloatArray, capacity: IntArray) -> IntArray:
    """Return whom each asker asks, or -1, in many batches that each have their own capacity.

    This is Gale and Shapley's deferred acceptance. Each asker goes to the human that it prefers,
    who keeps those of highest priority. One that is turned away goes to its next choice, where it
    may displace another. Ties go to the earlier asker.

    Parameters
    ----------
    preference, priority : ndarray of shape (humans, batches, askers)
        A preference of minus infinity marks an ask that is never made.
    capacity : ndarray of shape (humans, batches)
    """
    offers = np.where(capacity[:, :, None] > 0, preference, -np.inf)
    while True:
        asked = np.full(offers.shape[1:], -1)
        best = offers.max(axis=0)
        waiting = best > -np.inf
        turned_away = np.zeros_like(waiting)
        for human, own_offers in enumerate(offers):
            queued = waiting & (own_offers == best)
            waiting &= ~queued
            fits = _would_fit(queued, priority[human], capacity[human])
            asked[queued & fits] = human
            turned_away |= queued & ~fits
            own_offers[~fits] = -np.inf
        if not (turned_away & (offers > -np.inf)).any():
            return asked


def _would_fit(queued: BoolArray, priority: FloatArray, room: IntArray) -> BoolArray:
    """Return the askers that come no later than the last of each batch's queue that fits."""
    least = _largest(np.where(queued, priority, -np.inf), np.maximum(room, 1)[:, None])
    above = priority > least
    tied = priority == least
    left = room - (queued & above).sum(axis=1)
    queued_tie = queued & tied
    ahead = queued_tie.cumsum(axis=1) - queued_tie
    return np.asarray(above | (tied & (ahead < left[:, None])))


def _largest(scores: FloatArray, places: IntArray) -> FloatArray:
    """Return each row's scores at some places from the top, counting from 1, or minus infinity."""
    batches, askers = scores.shape
    rising = np.concatenate([np.full((batches, 1), -np.inf), scores], axis=1)
    rising.sort(axis=1)
    position = np.maximum(askers + 1 - places, 0)
    return np.asarray(rising[np.arange(batches)[:, None], position])
