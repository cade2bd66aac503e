"""The terms on which humans are asked: budgets, the costs of asks, and limits on other costs."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from toc_opt.policies.quotas import Quota
from toc_opt.support.arrays import BoolArray, FloatArray
from toc_opt.triage.cases import Cases, Job
from toc_opt.triage.columns import matched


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

    def ask_costs(self, job: Job) -> FloatArray:
        """Return the cost of asking each human. Their own takes the place of the general one."""
        own_terms = [self.humans.get(name, {}) for name in job.humans]
        return np.array([own.get("ask_cost", self.ask_cost) for own in own_terms], dtype=float)

    def members(self, cases: Cases) -> dict[str, BoolArray]:
        """Return which cases are in each group."""
        if not self.groups:
            return {}
        assert cases.groups is not None
        group = matched(cases.groups, list(self.groups))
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
