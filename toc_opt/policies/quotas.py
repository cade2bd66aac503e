"""Sharing out asks within budgets that must hold in every batch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from toc_opt.support.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class Quota:
    """A budget: at most `share` of the `cases` may be sent to the `humans`.

    `name` is that of the constraint in the batch's problem.
    """

    name: str
    share: float
    humans: BoolArray
    cases: BoolArray

    @property
    def asks(self) -> int:
        return int(self.share * np.count_nonzero(self.cases) + 1e-9)


def net_gains(gain: FloatArray, quotas: list[Quota], prices: Mapping[str, Any]) -> FloatArray:
    """Return each ask's gain less the prices of its quotas; minus infinity if it gains nothing."""
    net = np.where(gain > 0, gain, -np.inf)
    for quota in quotas:
        net -= np.outer(quota.cases, prices.get(quota.name, 0.0) * quota.humans)
    return net


def admitted(net: FloatArray, quotas: list[Quota]) -> IntArray:
    """Return whom each case asks, or -1: the largest net gains first, while their quotas last.

    At the batch's own prices these are the asks of its problem's optimum, but for those that it
    makes at random. On another batch they still keep every quota. Ties go to the earlier case.
    """
    net, asked = net.copy(), np.full(len(net), -1)
    left = [quota.asks for quota in quotas]
    while True:
        for quota, room in zip(quotas, left, strict=True):
            if room == 0:
                net[np.ix_(quota.cases, quota.humans)] = -np.inf
        waiting = np.flatnonzero((asked < 0) & ((best := net.max(axis=1)) > -np.inf))
        if not len(waiting):
            return asked
        queue = waiting[np.argsort(-best[waiting], kind="stable")]
        human = net[queue].argmax(axis=1)
        used = np.array([np.cumsum(q.cases[queue] & q.humans[human]) for q in quotas])
        fits = np.count_nonzero((used <= np.array(left)[:, None]).all(axis=0))
        asked[queue[:fits]] = human[:fits]
        left = list(left - used[:, fits - 1])
