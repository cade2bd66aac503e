"""The terms on which humans are asked, and sharing out a batch's asks within them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from toc_opt.support.arrays import BoolArray, FloatArray, IntArray
from toc_opt.triage.cases import Cases, Job
from toc_opt.triage.columns import matched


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


@dataclass(frozen=True, eq=False)
class Limit:
    """Limits on the mean of `cost`, whose shape is (labels or 1, signals or 1, actions)."""

    cost: FloatArray
    at_most: float | None = None
    at_least: float | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Terms:
    """The options of `toc_opt.triage.fit` that say what a rule may do."""

    budget: float = 1.0
    ask_cost: float = 0.0
    obey: bool = False
    humans: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    groups: Mapping[str, float] = field(default_factory=dict)
    limits: Mapping[str, Limit] = field(default_factory=dict)

    def ask_costs(self, job: Job) -> FloatArray:
        own = (self.humans.get(name, {}) for name in job.humans)
        return np.array([entry.get("ask_cost", self.ask_cost) for entry in own], dtype=float)

    def members(self, cases: Cases) -> dict[str, BoolArray]:
        """Return which cases are in each group."""
        places = matched(cases.texts["group"], list(self.groups)) if self.groups else None
        return {name: np.asarray(places == at) for at, name in enumerate(self.groups)}

    def quotas(self, job: Job, cases: Cases) -> list[Quota]:
        anyone, every = np.ones(len(job.humans), dtype=bool), np.ones(len(cases), dtype=bool)
        quotas = [Quota("budget", self.budget, anyone, every)]
        for name, entry in self.humans.items():
            if "budget" in entry:
                alone = np.array(job.humans) == name
                quotas.append(Quota(f"human_budget[{name}]", entry["budget"], alone, every))
        for name, members in self.members(cases).items():
            quotas.append(Quota(f"group[{name}]", self.groups[name], anyone, members))
        return quotas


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
