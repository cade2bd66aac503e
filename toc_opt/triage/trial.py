"""Trying a way of deciding on past cases, as one batch. `tally.py` counts what that costs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from toc_opt.policies.quotas import admitted
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray
from toc_opt.triage.cases import Cases, Job
from toc_opt.triage.decider import Decider
from toc_opt.triage.evidence import Evidence
from toc_opt.triage.models import Models
from toc_opt.triage.terms import Terms

_MARGINAL_SHARE = 0.1
"""So many of the last asks stand for the very last, which alone would be too noisy."""


@dataclass(frozen=True, eq=False)
class Run:
    """One way of deciding, on each case.

    Attributes
    ----------
    asked : ndarray of shape (cases,)
    plan : ndarray of shape (cases, words)
        As `Decider.plans` gives it.
    alone : ndarray of shape (cases,)
        The action that each case would take without asking.
    marginal : ndarray of shape (cases,)
        The asks that only just fit their budgets, as `marginal_asks` finds them.
    """

    asked: IntArray
    plan: IntArray
    alone: IntArray
    marginal: BoolArray


def marginal_asks(priority: FloatArray, asked: IntArray) -> BoolArray:
    """Return the last few of each human's asks, if some case would ask them but finds no room."""
    marginal = np.zeros(len(asked), dtype=bool)
    for human, own_priority in enumerate(priority.T):
        asking = np.flatnonzero(asked == human)
        is_turned_away = (own_priority > -np.inf) & (asked < 0)
        if is_turned_away.any():
            last_first = asking[np.argsort(own_priority[asking], kind="stable")]
            marginal[last_first[: math.ceil(_MARGINAL_SHARE * len(asking))]] = True
    return marginal


@dataclass(frozen=True, eq=False)
class Part:
    """Some `rows` of a trial: their `cases`, and the `models` and `belief` that decide them."""

    models: Models
    rows: IntArray
    cases: Cases
    belief: FloatArray

    def first(self, count: int) -> "Part":
        """Return the part that lies in the first rows of the trial."""
        kept = slice(np.count_nonzero(self.rows < count))
        return Part(self.models, self.rows[kept], self.cases[kept], self.belief[kept])


@dataclass(frozen=True, eq=False)
class Trial:
    """Some shuffled past cases as one batch, in `parts` that each have their own models."""

    cases: Cases
    evidence: Evidence
    parts: tuple[Part, ...]

    @property
    def job(self) -> Job:
        return self.parts[0].models.job

    def first(self, count: int) -> "Trial":
        """Return the trial of a sample."""
        parts = tuple(part.first(count) for part in self.parts)
        return Trial(self.cases[:count], self.evidence.first(count), parts)

    def by_rule(self, terms: Terms, prices: Mapping[str, float]) -> Run:
        """Return the run of each part's rule under these terms and prices."""
        deciders = [Decider(models=part.models, terms=terms, prices=prices) for part in self.parts]
        priority = np.empty(self.cases.advice.shape)
        for part, decider in zip(self.parts, deciders, strict=True):
            gain = decider.gains(part.cases, part.belief)
            priority[part.rows] = decider.priorities(part.cases, gain)
        asked = self.admitted(priority, terms)
        plan = np.empty((len(asked), len(self.job.words)), dtype=np.int16)
        alone = np.empty_like(asked)
        for part, decider in zip(self.parts, deciders, strict=True):
            own_alone = decider.actions_alone(part.cases, part.belief)
            alone[part.rows] = own_alone
            plan[part.rows] = decider.plans(part.cases, part.belief, asked[part.rows], own_alone)
        return Run(asked, plan, alone, marginal_asks(priority, asked))

    def admitted(self, priority: FloatArray, terms: Terms) -> IntArray:
        """Return whom each case asks, where each uses up the budgets by its weight."""
        return admitted(priority, terms.quotas(self.job, self.cases), sizes=self.cases.weight)
