"""The terms on which humans are asked: budgets, the costs of asks, and limits on other costs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from toc_opt.core.streams import constraint_name
from toc_opt.policies.quotas import Quota
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray
from toc_opt.triage.cases import Cases, Job
from toc_opt.triage.columns import matched_values


@dataclass(frozen=True, eq=False)
class MeanLimit:
    """Limits on the mean of `cost`, whose shape is (labels or 1, signals or 1, actions)."""

    cost: FloatArray
    at_most: float | None = None
    at_least: float | None = None

    def levels(self) -> dict[str, float]:
        """Return the levels that are set, by the kind of their constraint."""
        levels = {"at_most": self.at_most, "at_least": self.at_least}
        return {kind: level for kind, level in levels.items() if level is not None}


@dataclass(frozen=True, eq=False, kw_only=True)
class Terms:
    """The options of `toc_opt.triage.fit` that say what a rule may do."""

    budget: float = 1.0
    ask_cost: float = 0.0
    obey: bool = False
    humans: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    groups: Mapping[str, float] = field(default_factory=dict)
    limits: Mapping[str, MeanLimit] = field(default_factory=dict)
    confidence: float

    def with_asks(self, asks: int | None, cases: int) -> "Terms":
        """Return the terms whose budget allows any given number of asks among so many cases."""
        if asks is None:
            return self
        return replace(self, budget=min(asks, cases) / max(cases, 1))

    def budgets_compete(self, job: Job) -> bool:
        """Return whether the prices of the budgets can change who is asked."""
        return len(job.humans) > 1 and bool(self.humans or self.groups)

    def shape(self, job: Job) -> tuple[int, int, int]:
        """Return (labels, signals, actions): the shape of a cost that depends on all three."""
        signals = 1 + len(job.humans) * len(job.signals(obey=self.obey))
        return len(job.labels), signals, len(job.actions)

    def signals(self, job: Job, asked: IntArray, word: IntArray) -> IntArray:
        """Return the signal of each ask and its advice: 0 for no ask, then each human's in turn."""
        own_signal = job.obeying_action[word] if self.obey else word
        return np.where(asked < 0, 0, 1 + asked * len(job.signals(obey=self.obey)) + own_signal)

    def charges(self, job: Job, prices: Mapping[str, float]) -> FloatArray:
        """Return the sum of the limits' costs times their prices, in the full `shape`."""
        charges = np.zeros(self.shape(job))
        for name, limit in self.limits.items():
            charge = prices.get(constraint_name("at_most", name), 0.0)
            rebate = prices.get(constraint_name("at_least", name), 0.0)
            # Only the differences matter, and a large price must not drown the costs in rounding.
            charges += charge * (limit.cost - limit.cost.min())
            charges += rebate * (limit.cost.max() - limit.cost)
        return charges

    def ask_costs(self, job: Job) -> FloatArray:
        """Return the cost of asking each human. Their own takes the place of the general one."""
        own_terms = [self.humans.get(name, {}) for name in job.humans]
        return np.array([own.get("ask_cost", self.ask_cost) for own in own_terms], dtype=float)

    def members(self, cases: Cases) -> dict[str, BoolArray]:
        """Return which cases are in each group."""
        if not self.groups:
            return {}
        assert cases.groups is not None
        group = matched_values(cases.groups, list(self.groups))
        return {name: np.asarray(group == index) for index, name in enumerate(self.groups)}

    def quotas(self, job: Job, cases: Cases) -> list[Quota]:
        """Return the budgets of a batch: that on all asks, each human's, and each group's."""
        anyone = np.ones(len(job.humans), dtype=bool)
        every_case = np.ones(len(cases), dtype=bool)
        overall = Quota(kind="budget", share=self.budget, humans=anyone, askers=every_case)
        by_human = [
            Quota(
                kind="human_budget",
                label=name,
                share=own["budget"],
                humans=np.array(job.humans) == name,
                askers=every_case,
            )
            for name, own in self.humans.items()
            if "budget" in own
        ]
        by_group = [
            Quota(kind="group", label=name, share=self.groups[name], humans=anyone, askers=members)
            for name, members in self.members(cases).items()
        ]
        return [overall, *by_human, *by_group]
