"""What the rule and its rivals cost on cases that the models have not seen."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from toc_opt.core.streams import constraint_name
from toc_opt.errors import InputError
from toc_opt.support.validation import checked_number
from toc_opt.triage.batch import prices_of
from toc_opt.triage.cases import Cases, actions_taken, advice_heard, asks_where
from toc_opt.triage.decider import Decider
from toc_opt.triage.folds import calibrated_scores
from toc_opt.triage.intervals import CostEstimate
from toc_opt.triage.limits import LimitError, with_limits_kept
from toc_opt.triage.rivals import THRESHOLDS, Rivals
from toc_opt.triage.tally import Tally
from toc_opt.triage.terms import Terms
from toc_opt.triage.trial import Run, Trial

RULE = "this rule"


class HeldOut:
    """Costs on past cases, each decided by a rule that was fitted on the other folds.

    They are those of the whole queue: cases with a truth and advice stand for those without. Where
    no such case is alike, intervals reach from the best to the worst outcome.

    Attributes
    ----------
    costs : dict
        A `CostEstimate` for the rule, each threshold, the model alone and each human alone.
    savings : dict
        For each threshold, a `CostEstimate` of its cost less the rule's, case by case.
    best_threshold : str
    past, with_truth : int
        How many past cases there are, and how many of them have a truth. Of a great many, only a
        sample is measured.
    """

    def __init__(self, rule: Decider, trial: Trial, *, past: Cases, backend: str) -> None:
        self.job = rule.job
        self.terms = rule.terms
        self.unreviewed = rule.unreviewed
        self.past = len(past)
        self.with_truth = int(np.count_nonzero(past.truth >= 0))
        self.cases = trial.cases
        self.evidence = trial.evidence
        self._rule = rule
        self._trial = trial
        self._backend = backend
        self._rivals = Rivals(trial, self.terms, calibrated_scores(trial))
        prices = rule.prices
        with suppress(LimitError):  # the folds' models may just fail where the rule's just passed
            prices = with_limits_kept(trial, self.terms, prices)
        self._runs = self._runs_within(self.terms, prices) | self._rivals.alone
        own_costs = Tally(trial, self._runs[RULE], self.terms).costs()
        self.costs: dict[str, CostEstimate] = {}
        self.savings: dict[str, CostEstimate] = {}
        for name, run in self._runs.items():
            costs = own_costs if name == RULE else Tally(trial, run, self.terms).costs()
            self.costs[name] = costs.estimate()
            if name in THRESHOLDS:
                self.savings[name] = (costs - own_costs).estimate()
        self.best_threshold = min(THRESHOLDS, key=lambda name: self.costs[name].cost)

    def __len__(self) -> int:
        return len(self.cases)

    def __repr__(self) -> str:
        return f"<HeldOut: the rule costs {self.costs[RULE].cost:.4g}, {self.verdict}>"

    def _runs_within(self, terms: Terms, prices: Mapping[str, float]) -> dict[str, Run]:
        """Return the runs that keep some budgets: the rule's and each threshold's."""
        return {RULE: self._trial.by_rule(terms, prices)} | self._rivals.thresholds(terms)

    @property
    def saving(self) -> CostEstimate:
        """The best threshold's cost less the rule's."""
        return self.savings[self.best_threshold]

    @property
    def verdict(self) -> str:
        """One of "better" than every threshold, "worse" than the best, and "cannot be told"."""
        if all(saving.low > 0 for saving in self.savings.values()):
            return "better"
        if self.saving.high < 0:
            return "worse"
        return "cannot be told"

    def rows(self) -> list[dict[str, Any]]:
        """Return each way of deciding: its cost, its share of asks, and the asks with no advice.

        The rule comes first. Costs and shares are weighted, and counts are of rows.
        """
        return [
            {
                "method": name,
                **asdict(self.costs[name]),
                "ask_share": float(np.average(run.asked >= 0, weights=self.cases.weight)),
                "asks": int((run.asked >= 0).sum()),
                "modelled": int(asks_where(self.cases.advice < 0, run.asked).sum()),
                "unfamiliar": int(asks_where(self.evidence.guessed(), run.asked).sum()),
            }
            for name, run in self._runs.items()
        ]

    def to_frame(self) -> Any:
        """Return `rows` as a pandas data frame."""
        import pandas as pd

        return pd.DataFrame(self.rows()).set_index("method")

    def overrides(self) -> list[dict[str, Any]]:
        """Return each way in which the rule overrode real advice, the commonest first.

        `heard` counts the asks that got this advice, and `saved` is the total cost of obeying
        in these cases less that of the rule.
        """
        job = self.job
        run = self._runs[RULE]
        cases = self.cases
        advice = advice_heard(cases.advice, run.asked)
        taken = actions_taken(run.plan, cases.advice, run.asked)
        obeying = job.obeying_action[advice]
        saving = job.cost[cases.truth, obeying] - job.cost[cases.truth, taken]
        saving *= cases.stake * cases.weight
        can_be_judged = (advice >= 0) & (cases.truth >= 0)
        overridden = can_be_judged & (taken != obeying)
        kinds = np.column_stack([run.asked, advice, taken])[overridden]
        rows: list[dict[str, Any]] = []
        for human, word, action in np.unique(kinds, axis=0):
            heard = can_be_judged & (run.asked == human) & (advice == word)
            savings = saving[heard & (taken == action)]
            rows.append(
                {
                    "human": job.humans[human],
                    "advice": job.words[word],
                    "action": job.actions[action],
                    "cases": len(savings),
                    "heard": int(heard.sum()),
                    "better": int((savings > 0).sum()),
                    "worse": int((savings < 0).sum()),
                    "saved": float(savings.sum()),
                }
            )
        return sorted(rows, key=lambda row: -row["cases"])

    def usage(self) -> dict[str, tuple[float, float]]:
        """Return what the rule used of each budget and limit, and what is allowed."""
        return self.budget_usage() | self.limit_usage()

    def budget_usage(self) -> dict[str, tuple[float, float]]:
        """Return the share of its cases that asked under each budget, and the share allowed."""
        asked = self._runs[RULE].asked
        weight = self.cases.weight
        usage = {}
        for quota in self.terms.quotas(self.job, self.cases):
            asks = weight @ asks_where(np.outer(quota.askers, quota.humans), asked)
            usage[quota.name] = (float(asks / (weight @ quota.askers or 1.0)), quota.share)
        return usage

    def limit_usage(self) -> dict[str, tuple[float, float]]:
        """Return the mean of the cost under each side of each limit, and its level."""
        usage = {}
        for name, limit in self.terms.limits.items():
            mean = Tally(self._trial, self._runs[RULE], self.terms).amounts(limit.cost).mean()
            for kind, level in limit.levels().items():
                usage[constraint_name(kind, name)] = (mean, level)
        return usage

    def answers_heard(self) -> int:
        """Return how many of the rule's asks have both real advice and a truth to judge it by."""
        has_advice = asks_where(self.cases.advice >= 0, self._runs[RULE].asked)
        return int(np.count_nonzero(has_advice & (self.cases.truth >= 0)))

    def curve(self, budgets: Sequence[float]) -> dict[str, dict[float, CostEstimate]]:
        """Return the cost of the rule and of each threshold at some overall budgets.

        A budget at which the limits cannot be kept is left out.
        """
        curves: dict[str, dict[float, CostEstimate]] = {name: {} for name in (RULE, *THRESHOLDS)}
        for budget in budgets:
            terms = replace(self.terms, budget=checked_number("budget", budget, 0, 1))
            with suppress(InputError):
                for name, estimate in self._costs_within(terms).items():
                    curves[name][budget] = estimate
        return curves

    def _costs_within(self, terms: Terms) -> dict[str, CostEstimate]:
        if terms.budget == self.terms.budget:
            return {name: self.costs[name] for name in (RULE, *THRESHOLDS)}
        prices = self._rule.prices
        if terms.budgets_compete(self.job):
            prices = prices_of(self._rule.models, terms, self.cases, self._backend)
        runs = self._runs_within(terms, with_limits_kept(self._trial, terms, prices))
        return {
            name: Tally(self._trial, run, terms).costs().estimate() for name, run in runs.items()
        }

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as plain data for JSON."""
        usage = self.usage().items()
        return {
            "cases": self.past,
            "held_out": len(self),
            "with_truth": self.with_truth,
            "budget": self.terms.budget,
            "methods": self.rows(),
            "best_threshold": self.best_threshold,
            "saving": asdict(self.saving),
            "savings": {name: asdict(saving) for name, saving in self.savings.items()},
            "verdict": self.verdict,
            "constraints": {name: {"used": used, "limit": limit} for name, (used, limit) in usage},
            "overrides": self.overrides(),
            "unreviewed": [
                {"human": region.human, "where": str(region)} for region in self.unreviewed
            ],
        }
