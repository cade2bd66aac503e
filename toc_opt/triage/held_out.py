"""What the rule and its rivals cost on cases that the models have not seen."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from scipy.special import stdtrit

from toc_opt.core.streams import constraint_name
from toc_opt.errors import InputError
from toc_opt.support.arrays import FloatArray
from toc_opt.support.validation import checked_number
from toc_opt.triage.cases import Cases, asks_where
from toc_opt.triage.decider import Decider
from toc_opt.triage.folds import CaseCosts, Folds, HeldOutRun
from toc_opt.triage.terms import Terms

RULE = "this rule"
BY_CONFIDENCE = "threshold on confidence"
BY_EXPECTED_COST = "threshold on expected cost"
THRESHOLDS = (BY_CONFIDENCE, BY_EXPECTED_COST)

_UPPER_QUANTILE = 0.975
"""That of an interval which covers 95%."""


@dataclass(frozen=True)
class CostEstimate:
    """A mean cost per case, with its 95% interval."""

    cost: float
    low: float
    high: float


def _estimate(costs: CaseCosts, possible: tuple[float, float]) -> CostEstimate:
    """Return the mean, and a t interval around its least and most.

    Errors are rare and costs skewed, so each side also allows for one more case at that end of
    the `possible` costs.
    """
    cheapest, dearest = possible
    least, error_below = _mean_and_error(np.append(costs.least, cheapest))
    most, error_above = _mean_and_error(np.append(costs.most, dearest))
    return CostEstimate(
        cost=float(costs.realised.mean()),
        low=float(np.clip(least - error_below, cheapest, dearest)),
        high=float(np.clip(most + error_above, cheapest, dearest)),
    )


def _mean_and_error(sample: FloatArray) -> tuple[float, float]:
    """Return the middle and the half-width of Student's interval."""
    size = len(sample)
    error = stdtrit(size - 1, _UPPER_QUANTILE) * sample.std(ddof=1) / np.sqrt(size)
    return float(sample.mean()), float(error)


class HeldOut:
    """Costs on past cases, each decided by a rule that was fitted on the other folds.

    Advice that is missing is drawn from the fitted model of that human, given the truth. Where the
    case is unlike any that they reviewed, intervals reach from the best to the worst outcome.

    Attributes
    ----------
    costs : dict
        A `CostEstimate` for the rule, each threshold, the model alone and each human alone.
    best_threshold : str
    saving : CostEstimate
        The best threshold's cost less the rule's, case by case.
    past, with_truth : int
        How many past cases there are, and how many of them have a truth.
    """

    def __init__(
        self, rule: Decider, past: Cases, *, estimator: Any, backend: str, seed: int
    ) -> None:
        self.job = rule.job
        self.terms = rule.terms
        self.unreviewed = rule.unreviewed
        known = past[past.truth >= 0]
        self.past = len(past)
        self.with_truth = len(known)
        self._folds = Folds(rule, known, estimator=estimator, backend=backend, seed=seed)
        self._cases = self._folds.cases
        dearest = self.job.cost.max() + self.terms.ask_costs(self.job).max()
        self._possible_costs = (float(self.job.cost.min()), float(dearest))
        self._runs = self._runs_within(self.terms) | self._runs_alone()
        self.costs = {
            name: _estimate(run.costs, self._possible_costs) for name, run in self._runs.items()
        }
        self.best_threshold = min(THRESHOLDS, key=lambda name: self.costs[name].cost)
        self.saving = self._saving_over(self.best_threshold)

    def __len__(self) -> int:
        return len(self._cases)

    def __repr__(self) -> str:
        return f"<HeldOut: the rule costs {self.costs[RULE].cost:.4g}, {self.verdict}>"

    def _runs_within(self, terms: Terms) -> dict[str, HeldOutRun]:
        """Return the runs that keep some budgets: the rule's and each threshold's."""
        confidence = self._cases.scores.max(axis=1)
        expected_cost = (self._cases.scores @ self.job.cost).min(axis=1)
        return {
            RULE: self._folds.by_rule(terms),
            BY_CONFIDENCE: self._folds.by_threshold(-confidence, terms),
            BY_EXPECTED_COST: self._folds.by_threshold(expected_cost, terms),
        }

    def _runs_alone(self) -> dict[str, HeldOutRun]:
        """Return the runs that leave every case to the model, or to one human."""
        runs = {"model alone": self._folds.obeying(np.full(len(self), -1))}
        for human, name in enumerate(self.job.humans):
            title = f"reviewer {name} alone" if len(self.job.humans) > 1 else "reviewer alone"
            runs[title] = self._folds.obeying(np.full(len(self), human))
        return runs

    def _saving_over(self, rival: str) -> CostEstimate:
        cheapest, dearest = self._possible_costs
        widest = dearest - cheapest
        saved = self._runs[rival].costs - self._runs[RULE].costs
        return _estimate(saved, (-widest, widest))

    @property
    def verdict(self) -> str:
        """One of "better" than both thresholds, "worse" than the best, and "cannot be told"."""
        if all(self._saving_over(name).low > 0 for name in THRESHOLDS):
            return "better"
        if self.saving.high < 0:
            return "worse"
        return "cannot be told"

    def rows(self) -> list[dict[str, Any]]:
        """Return each way of deciding: its cost, its share of asks, and the asks with no advice.

        The rule comes first.
        """
        return [
            {
                "method": name,
                **asdict(self.costs[name]),
                "ask_share": float((run.asked >= 0).mean()),
                "asks": int((run.asked >= 0).sum()),
                "modelled": int(asks_where(self._cases.advice < 0, run.asked).sum()),
                "unfamiliar": int(asks_where(self._folds.guessed, run.asked).sum()),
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
        truth = self._cases.truth
        obeying_action = job.obeying_action[run.advice]
        saving = job.cost[truth, obeying_action] - job.cost[truth, run.action]
        has_real_advice = asks_where(self._cases.advice >= 0, run.asked)
        overridden = has_real_advice & (run.action != obeying_action)
        kinds = np.column_stack([run.asked, run.advice, run.action])[overridden]
        rows: list[dict[str, Any]] = []
        for human, word, action in np.unique(kinds, axis=0):
            heard = has_real_advice & (run.asked == human) & (run.advice == word)
            savings = saving[heard & (run.action == action)]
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
        usage = {}
        for quota in self.terms.quotas(self.job, self._cases):
            asks = asks_where(np.outer(quota.askers, quota.humans), asked).sum()
            share = float(asks / max(quota.askers.sum(), 1))
            usage[quota.name] = (share, quota.share)
        return usage

    def limit_usage(self) -> dict[str, tuple[float, float]]:
        """Return the mean of the cost under each side of each limit, and its level."""
        job = self.job
        run = self._runs[RULE]
        signals_per_human = len(job.signals(obey=self.terms.obey))
        own_signal = job.obeying_action[run.advice] if self.terms.obey else run.advice
        signal = np.where(run.asked < 0, 0, 1 + run.asked * signals_per_human + own_signal)
        shape = (len(job.labels), 1 + signals_per_human * len(job.humans), len(job.actions))
        usage = {}
        for name, limit in self.terms.limits.items():
            cost = np.broadcast_to(limit.cost, shape)[self._cases.truth, signal, run.action]
            for kind, level in limit.levels().items():
                usage[constraint_name(kind, name)] = (float(cost.mean()), level)
        return usage

    def curve(self, budgets: Sequence[float]) -> dict[str, dict[float, CostEstimate]]:
        """Return the cost of the rule and of each threshold at some overall budgets.

        A budget at which the limits cannot be kept is left out.
        """
        curves: dict[str, dict[float, CostEstimate]] = {name: {} for name in (RULE, *THRESHOLDS)}
        for budget in budgets:
            terms = replace(self.terms, budget=checked_number("budget", budget, 0, 1))
            with suppress(InputError):
                for name, run in self._runs_within(terms).items():
                    curves[name][budget] = _estimate(run.costs, self._possible_costs)
        return curves

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as plain data for JSON."""
        usage = self.usage().items()
        return {
            "cases": self.past,
            "held_out": len(self),
            "budget": self.terms.budget,
            "methods": self.rows(),
            "best_threshold": self.best_threshold,
            "saving": asdict(self.saving),
            "verdict": self.verdict,
            "constraints": {name: {"used": used, "limit": limit} for name, (used, limit) in usage},
            "overrides": self.overrides(),
            "unreviewed": [
                {"human": region.human, "where": str(region)} for region in self.unreviewed
            ],
        }
