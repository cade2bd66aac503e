"""Deciding past cases, each by models that were fitted without it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from toc_opt.policies.quotas import admitted
from toc_opt.support.arrays import FloatArray, IntArray
from toc_opt.triage.batch import prices_of
from toc_opt.triage.cases import Cases, advice_heard, asks_where
from toc_opt.triage.decider import Decider
from toc_opt.triage.fitting import fit_models, split_rows
from toc_opt.triage.terms import Terms

FOLDS = 5

_MOST_SCORES = 5_000_000
"""Past cases with more scores than this are measured on a sample, which bounds the memory."""


@dataclass(frozen=True, eq=False)
class CaseCosts:
    """What each case cost as it fell, at least and at most.

    The three differ only where the advice could only be guessed.
    """

    realised: FloatArray
    least: FloatArray
    most: FloatArray

    def __sub__(self, other: "CaseCosts") -> "CaseCosts":
        return CaseCosts(
            realised=self.realised - other.realised,
            least=self.least - other.most,
            most=self.most - other.least,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class HeldOutRun:
    """One way of deciding, on each held-out case.

    Attributes
    ----------
    asked, advice, action : ndarray of shape (cases,)
        The first two are -1 where nobody is asked.
    """

    asked: IntArray
    advice: IntArray
    action: IntArray
    costs: CaseCosts


@dataclass(frozen=True, eq=False)
class _Fold:
    """Some `rows` of the held-out cases, and a decider fitted on `training` rows of the past."""

    decider: Decider
    rows: IntArray
    training: IntArray


class Folds:
    """The held-out `cases` as one batch, with what the models of their folds make of them.

    Attributes
    ----------
    advice : ndarray of shape (cases, humans)
        The real advice, and where there is none a draw from the fitted model, given the truth.
    guessed : ndarray of shape (cases, humans)
        Where that draw is for a case unlike any that the human reviewed.
    """

    def __init__(
        self, decider: Decider, past: Cases, *, estimator: Any, backend: str, seed: int
    ) -> None:
        self._job = decider.job
        self._ask_costs = decider.terms.ask_costs(self._job)
        self._past = past
        self._backend = backend
        random = np.random.default_rng(seed)
        most_cases = _MOST_SCORES // len(self._job.labels)
        measured = np.sort(random.permutation(len(past))[:most_cases])
        self.cases = past[measured]
        self.guessed = decider.unfamiliar(self.cases) & (self.cases.advice < 0)
        self.advice = self.cases.advice.copy()
        self._belief = np.empty(self.cases.scores.shape)
        self._unpriced_gain = np.empty(self.cases.advice.shape)
        self._folds: list[_Fold] = []
        for training, held_out in split_rows(len(past), FOLDS, seed):
            models = fit_models(self._job, past[training], estimator=estimator, seed=seed)
            rows = np.flatnonzero(np.isin(measured, held_out))
            fold = _Fold(Decider(models=models, terms=decider.terms), rows, training)
            self._folds.append(fold)
            self._belief[rows] = fold.decider.beliefs(self.cases[rows])
            self._unpriced_gain[rows] = fold.decider.gains(self.cases[rows], self._belief[rows])
            for human in range(len(self._job.humans)):
                self._draw_missing_advice(fold, human, random)

    def _draw_missing_advice(self, fold: _Fold, human: int, random: np.random.Generator) -> None:
        missing = fold.rows[self.advice[fold.rows, human] < 0]
        for chunk in fold.decider.chunks(len(missing)):
            rows = missing[chunk]
            cases = self.cases[rows]
            chances = fold.decider.models.word_chances(human, cases, self._belief[rows])
            given_truth = chances[:, cases.truth, np.arange(len(rows))]
            cumulative = given_truth.cumsum(axis=0)[:-1]
            self.advice[rows, human] = (cumulative < random.random(len(rows))).sum(axis=0)

    def by_rule(self, terms: Terms) -> HeldOutRun:
        """Return the run of the folds' rules under these terms."""
        folds = [self._under(terms, fold) for fold in self._folds]
        priority = np.empty_like(self._unpriced_gain)
        for fold in folds:
            cases = self.cases[fold.rows]
            if terms.limits:  # their prices change what each action costs
                gain = fold.decider.gains(cases, self._belief[fold.rows])
            else:
                gain = self._unpriced_gain[fold.rows]
            priority[fold.rows] = fold.decider.priorities(cases, gain)
        asked = admitted(priority, terms.quotas(self._job, self.cases))
        advice = advice_heard(self.advice, asked)
        action = np.empty_like(asked)
        for fold in folds:
            rows = fold.rows
            action[rows] = fold.decider.actions(
                self.cases[rows], self._belief[rows], asked[rows], advice[rows]
            )
        return self._run(asked, action)

    def _under(self, terms: Terms, fold: _Fold) -> _Fold:
        """Return a fold under other terms, with prices only where they can change a decision."""
        decider = replace(fold.decider, terms=terms)
        budgets_compete = len(self._job.humans) > 1 and bool(terms.humans or terms.groups)
        if terms.limits or budgets_compete:
            prices = prices_of(decider.models, terms, self._past[fold.training], self._backend)
            decider = replace(decider, prices=prices)
        return replace(fold, decider=decider)

    def by_threshold(self, doubt: FloatArray, terms: Terms) -> HeldOutRun:
        """Return the run that sends the most doubtful cases to the best human who has room."""
        job = self._job
        cost_of_obeying = job.cost[self.cases.truth[:, None], job.obeying_action[self.advice]]
        human_rank = np.argsort(np.argsort(cost_of_obeying.mean(axis=0) + self._ask_costs))
        case_rank = np.argsort(np.argsort(-doubt, kind="stable"))
        turn = case_rank[:, None] + human_rank / len(human_rank)
        return self.obeying(admitted(-turn, terms.quotas(job, self.cases)))

    def obeying(self, asked: IntArray) -> HeldOutRun:
        """Return the run that obeys where it asks, and elsewhere trusts the scores."""
        alone = (self.cases.scores @ self._job.cost).argmin(axis=1)
        advised = self._job.obeying_action[advice_heard(self.advice, asked)]
        return self._run(asked, np.where(asked < 0, alone, advised))

    def _run(self, asked: IntArray, action: IntArray) -> HeldOutRun:
        cost = self._job.cost
        truth = self.cases.truth
        paid = cost[truth, action]
        ask_cost = np.where(asked < 0, 0.0, self._ask_costs[asked])
        guessed = asks_where(self.guessed, asked)
        costs = CaseCosts(
            realised=paid + ask_cost,
            least=np.where(guessed, cost.min(axis=1)[truth], paid) + ask_cost,
            most=np.where(guessed, cost.max(axis=1)[truth], paid) + ask_cost,
        )
        advice = advice_heard(self.advice, asked)
        return HeldOutRun(asked=asked, advice=advice, action=action, costs=costs)
