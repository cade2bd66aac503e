"""The terms on which humans are asked, and sharing out a batch's asks within them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from toc_opt.policies.quotas import Quota
from toc_opt.support.arrays import BoolArray, FloatArray
from toc_opt.triage.cases import Cases, Job
from toc_opt.triage.columns import matched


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
