"""Deciding past cases, each by models that were fitted without it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from toc_opt.policies.quotas import admitted
from toc_opt.support.arrays import FloatArray, IntArray
from toc_opt.triage.batch import prices_of
from toc_opt.triage.cases import Cases
from toc_opt.triage.fitting import fit_models, folds
from toc_opt.triage.rule import Rule
from toc_opt.triage.terms import Terms

FOLDS = 5
_MOST_CELLS = 5_000_000


@dataclass(frozen=True, eq=False)
class Run:
    """One way of deciding, on each held-out case.

    Attributes
    ----------
    asked, advice, action : ndarray of shape (cases,)
        The first two are -1 where nobody is asked.
    cost : ndarray of shape (cases, 3)
        As it fell, at least and at most. These differ where the advice could only be guessed.
    """

    asked: IntArray
    advice: IntArray
    action: IntArray
    cost: FloatArray


@dataclass(frozen=True, eq=False)
class _Fold:
    """Some `rows` of the held-out cases, and the rule that was fitted on the `rest` of the past."""

    rule: Rule
    rows: IntArray
    rest: IntArray


class Folds:
    """The held-out `cases` as one batch, with what the models of their folds make of them.

    Attributes
    ----------
    advice : ndarray of shape (cases, humans)
        The real advice, and where there is none a draw from the fitted model, given the truth.
    guessed : ndarray of shape (cases, humans)
        Where that draw is for a case unlike any that the human reviewed.
    """

    def __init__(self, rule: Rule, past: Cases, *, estimator: Any, backend: str, seed: int) -> None:
        self._job, self._past, self._backend = rule.job, past, backend
        self._ask_costs = np.append(rule.terms.ask_costs(rule.job), 0)
        random = np.random.default_rng(seed)
        tried = np.sort(random.permutation(len(past))[: _MOST_CELLS // len(rule.job.labels)])
        self.cases = cases = past[tried]
        self.guessed = rule.unfamiliar(cases) & (cases.advice < 0)
        self.advice, self._belief = cases.advice.copy(), np.empty(cases.scores.shape)
        self._gain, self._folds = np.empty(cases.advice.shape), []
        for rest, held in folds(len(past), FOLDS, seed):
            own = replace(rule, models=fit_models(rule.job, past[rest], estimator, seed), prices={})
            rows = np.flatnonzero(np.isin(tried, held))
            self._folds.append(_Fold(own, rows, rest))
            self._belief[rows] = own.beliefs(cases[rows])
            self._gain[rows] = own.gains(cases[rows], self._belief[rows])
            for human, advice in enumerate(self.advice.T):
                lacking = rows[advice[rows] < 0]
                for some in (lacking[part] for part in own.parts(len(lacking))):
                    says = own.models.says(human, cases[some], self._belief[some])
                    below = says[:, cases.truth[some], np.arange(len(some))].cumsum(axis=0)[:-1]
                    advice[some] = (below < random.random(len(some))).sum(axis=0)

    def by_rule(self, terms: Terms) -> Run:
        """Return the run of the folds' rules under these terms."""
        cases, net, rules = self.cases, np.empty_like(self._gain), []
        for fold in self._folds:
            rule, rows = replace(fold.rule, terms=terms), fold.rows
            if terms.limits or (len(self._job.humans) > 1 and (terms.humans or terms.groups)):
                prices = prices_of(rule.models, terms, self._past[fold.rest], self._backend)
                rule = replace(rule, prices=prices)
            gain = rule.gains(cases[rows], self._belief[rows]) if terms.limits else self._gain[rows]
            net[rows] = rule.merits(cases[rows], gain)
            rules.append((rule, rows))
        asked = admitted(net, terms.quotas(self._job, cases))
        advice, action = self._heard(asked), np.empty_like(asked)
        for rule, rows in rules:
            action[rows] = rule.actions(cases[rows], self._belief[rows], asked[rows], advice[rows])
        return self._run(asked, action)

    def by_threshold(self, doubt: FloatArray, terms: Terms) -> Run:
        """Return the run that sends the most doubtful cases to the best human who has room."""
        paid = self._job.cost[self.cases.truth[:, None], self._job.obeyed[self.advice]]
        record = np.argsort(np.argsort(paid.mean(axis=0) + self._ask_costs[:-1]))
        place = np.argsort(np.argsort(-doubt, kind="stable"))
        order = place[:, None] + record / len(record)
        return self.obeying(admitted(-order, terms.quotas(self._job, self.cases)))

    def obeying(self, asked: IntArray) -> Run:
        """Return the run that obeys where it asks, and elsewhere trusts the scores."""
        alone = (self.cases.scores @ self._job.cost).argmin(axis=1)
        return self._run(asked, np.where(asked < 0, alone, self._job.obeyed[self._heard(asked)]))

    def _heard(self, asked: IntArray) -> IntArray:
        return np.where(asked < 0, -1, self.advice[np.arange(len(asked)), asked])

    def _run(self, asked: IntArray, action: IntArray) -> Run:
        costs, truth = self._job.cost, self.cases.truth
        cost = np.repeat(costs[truth, action][:, None], 3, axis=1)
        rows = (asked >= 0) & self.guessed[np.arange(len(asked)), asked]
        cost[rows, 1:] = np.column_stack([costs.min(axis=1), costs.max(axis=1)])[truth[rows]]
        return Run(asked, self._heard(asked), action, cost + self._ask_costs[asked, None])
