"""What the rule and its rivals cost on cases that the models have not seen."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from scipy.special import stdtrit

from toc_opt.errors import InputError
from toc_opt.support.arrays import BoolArray, FloatArray
from toc_opt.support.validation import checked_number
from toc_opt.triage.cases import Cases
from toc_opt.triage.folds import Folds, Run
from toc_opt.triage.rule import Rule
from toc_opt.triage.terms import Terms

RULE = "this rule"
THRESHOLDS = ("threshold on confidence", "threshold on expected cost")


@dataclass(frozen=True)
class CostEstimate:
    """A mean cost per case, with its 95% interval."""

    cost: float
    low: float
    high: float


def _estimate(cost: FloatArray, span: tuple[float, float]) -> CostEstimate:
    """Return the mean, and a t interval around its least and most.

    Errors are rare and costs skewed, so each side also allows for one more case at that end of
    the `span` of possible costs.
    """
    count, sides = len(cost), []
    for column, side, end in ((cost[:, 1], -1, span[0]), (cost[:, 2], 1, span[1])):
        padded = np.append(column, end)
        error = stdtrit(count, 0.975) * padded.std(ddof=1) / np.sqrt(count + 1)
        sides.append(np.clip(padded.mean() + side * error, *span))
    return CostEstimate(float(cost[:, 0].mean()), *map(float, sides))


def _asks_where(run: Run, mask: BoolArray) -> BoolArray:
    """Return which cases ask a human for whom the (cases, humans) mask holds."""
    return np.asarray(mask[np.arange(len(mask)), run.asked] & (run.asked >= 0))


class HeldOut:
    """Costs on past cases, each decided by a rule that was fitted on the other folds.

    Advice that is missing is drawn from the fitted model of that human, given the truth. Where the
    case is unlike any that they reviewed, intervals reach from the best to the worst outcome.

    Attributes
    ----------
    costs : dict
        An `CostEstimate` for the rule, each threshold, the model alone and each human alone.
    best_threshold : str
    saving : CostEstimate
        The best threshold's cost less the rule's, case by case.
    """

    def __init__(self, rule: Rule, past: Cases, *, estimator: Any, backend: str, seed: int) -> None:
        self.job, self.terms, self.unreviewed = rule.job, rule.terms, rule.unreviewed
        known = past[past.truth >= 0]
        self.past, self.with_truth = len(past), len(known)
        self._folds = Folds(rule, known, estimator=estimator, backend=backend, seed=seed)
        self._cases = self._folds.cases
        dearest = rule.job.cost.max() + rule.terms.ask_costs(rule.job).max()
        self._span = float(rule.job.cost.min()), float(dearest)
        self._runs = self._budgeted(rule.terms)
        humans = [f"reviewer {name}" for name in rule.job.humans]
        for human, name in enumerate(["model", *(humans if humans[1:] else ["reviewer"])], -1):
            self._runs[f"{name} alone"] = self._folds.obeying(np.full(len(self), human))
        self.costs = {name: _estimate(run.cost, self._span) for name, run in self._runs.items()}
        self.best_threshold = min(THRESHOLDS, key=lambda name: self.costs[name].cost)
        self.saving = self._saving(self.best_threshold)

    def _budgeted(self, terms: Terms) -> dict[str, Run]:
        scores = self._cases.scores
        doubts = -scores.max(axis=1), (scores @ self.job.cost).min(axis=1)
        return {RULE: self._folds.by_rule(terms)} | {
            name: self._folds.by_threshold(doubt, terms)
            for name, doubt in zip(THRESHOLDS, doubts, strict=True)
        }

    def _saving(self, rival: str) -> CostEstimate:
        widest = self._span[1] - self._span[0]
        saved = self._runs[rival].cost - self._runs[RULE].cost[:, [0, 2, 1]]
        return _estimate(saved, (-widest, widest))

    def __len__(self) -> int:
        return len(self._cases)

    def __repr__(self) -> str:
        return f"<HeldOut: the rule costs {self.costs[RULE].cost:.4g}, {self.verdict}>"

    @property
    def verdict(self) -> str:
        """One of "better" than both thresholds, "worse" than the best, and "cannot be told"."""
        if all(self._saving(name).low > 0 for name in THRESHOLDS):
            return "better"
        return "worse" if self.saving.high < 0 else "cannot be told"

    def rows(self) -> list[dict[str, Any]]:
        """Return each way of deciding: its cost, its share of asks, and the asks with no advice."""
        return [
            {
                "method": name,
                **asdict(self.costs[name]),
                "ask_share": float((run.asked >= 0).mean()),
                "asks": int((run.asked >= 0).sum()),
                "modelled": int(_asks_where(run, self._cases.advice < 0).sum()),
                "unfamiliar": int(_asks_where(run, self._folds.guessed).sum()),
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
        job, run = self.job, self._runs[RULE]
        real = _asks_where(run, self._cases.advice >= 0)
        truth, obeyed = self._cases.truth, job.obeyed[run.advice]
        saved = job.cost[truth, obeyed] - job.cost[truth, run.action]
        kinds, rows = np.column_stack([run.asked, run.advice, run.action]), []
        for human, word, action in np.unique(kinds[real & (run.action != obeyed)], axis=0):
            heard = real & (run.asked == human) & (run.advice == word)
            these = saved[heard & (run.action == action)]
            rows.append(
                {
                    "human": job.humans[human],
                    "advice": job.words[word],
                    "action": job.actions[action],
                    "cases": len(these),
                    "heard": int(heard.sum()),
                    "better": int((these > 0).sum()),
                    "worse": int((these < 0).sum()),
                    "saved": float(these.sum()),
                }
            )
        return sorted(rows, key=lambda row: -row["cases"])

    def usage(self) -> dict[str, tuple[float, float]]:
        """Return what the rule used of each budget and limit, and what is allowed."""
        job, terms, run = self.job, self.terms, self._runs[RULE]
        used = {}
        for quota in terms.quotas(job, self._cases):
            asks = _asks_where(run, np.outer(quota.cases, quota.humans)).sum()
            used[quota.name] = float(asks / max(quota.cases.sum(), 1)), quota.share
        word = job.obeyed[run.advice] if terms.obey else run.advice
        heard = len(job.heard(terms.obey))
        signal = np.where(run.asked < 0, 0, 1 + run.asked * heard + word)
        for name, limit in terms.limits.items():
            shape = len(job.labels), 1 + heard * len(job.humans), len(job.actions)
            cost = np.broadcast_to(limit.cost, shape)[self._cases.truth, signal, run.action]
            for kind, level in (("at_most", limit.at_most), ("at_least", limit.at_least)):
                if level is not None:
                    used[f"{kind}[{name}]"] = float(cost.mean()), level
        return used

    def curve(self, budgets: Sequence[float]) -> dict[str, dict[float, CostEstimate]]:
        """Return the cost of the rule and of each threshold at some overall budgets.

        A budget at which the limits cannot be kept is left out.
        """
        curves: dict[str, dict[float, CostEstimate]] = {name: {} for name in (RULE, *THRESHOLDS)}
        for budget in budgets:
            terms = replace(self.terms, budget=checked_number("budget", budget, 0, 1))
            with suppress(InputError):
                for name, run in self._budgeted(terms).items():
                    curves[name][budget] = _estimate(run.cost, self._span)
        return curves

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as plain data for JSON."""
        return {
            "cases": self.past,
            "held_out": len(self),
            "budget": self.terms.budget,
            "methods": self.rows(),
            "best_threshold": self.best_threshold,
            "saving": asdict(self.saving),
            "verdict": self.verdict,
            "constraints": {name: {"used": x, "limit": y} for name, (x, y) in self.usage().items()},
            "overrides": self.overrides(),
            "unreviewed": [{"human": x.human, "where": str(x)} for x in self.unreviewed],
        }
