"""Trying a way of deciding on past cases, and counting what it costs them.

Some cases may lack a truth or advice. Each case therefore counts as what the models expect of it,
corrected by the surprises in the cases that stand for it (Robins, Rotnitzky and Zhao, 1994):

    expected  +  f (expected given the truth - expected)  +  g (real - expected given the truth),

with f and g the factors of `evidence.Observed` for the truth and for the advice that is asked. With
nothing missing that is the real cost. Otherwise its mean is right, even if the models are not.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from toc_opt.policies.quotas import admitted
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray
from toc_opt.triage.cases import Cases, Job, actions_taken, advice_heard, asks_where
from toc_opt.triage.decider import Decider
from toc_opt.triage.evidence import Evidence
from toc_opt.triage.intervals import Amounts
from toc_opt.triage.models import Models
from toc_opt.triage.terms import Terms

_MARGINAL_SHARE = 0.1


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


class _ByTruth(NamedTuple):
    """A cost under each truth, as (cases, labels): over all advice its mean, least and most."""

    expected: FloatArray
    least: FloatArray
    most: FloatArray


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

    def costs(self, run: Run, terms: Terms) -> Amounts:
        """Return what each case costs: its action times its stake, and its ask."""
        table = np.broadcast_to(self.job.cost[:, None], terms.shape(self.job))
        errors = self._amounts(run, terms, table)
        stake = self.cases.stake
        fee = np.where(run.asked < 0, 0.0, terms.ask_costs(self.job)[run.asked])
        saving = self._marginal_savings(run, terms, table) * stake - fee
        return replace(
            errors,
            value=errors.value * stake + fee,
            least=errors.least * stake[:, None] + fee[:, None],
            most=errors.most * stake[:, None] + fee[:, None],
            floor=errors.floor * stake + fee,
            ceiling=errors.ceiling * stake + fee,
            displacement=self._displacement(run, saving),
        )

    def amounts(self, run: Run, terms: Terms, cost: FloatArray) -> Amounts:
        """Return what each case counts as, for a cost that broadcasts to `Terms.shape`."""
        table = np.broadcast_to(cost, terms.shape(self.job))
        displacement = self._displacement(run, self._marginal_savings(run, terms, table))
        return replace(self._amounts(run, terms, table), displacement=displacement)

    def expected_mean(self, run: Run, terms: Terms, cost: FloatArray) -> float:
        """Return the mean of a cost if the models are right."""
        table = np.broadcast_to(cost, terms.shape(self.job))
        expected = self._over_truths(self._by_truth(run, terms, table).expected)
        return float(np.average(expected, weights=self.cases.weight))

    def _amounts(self, run: Run, terms: Terms, table: FloatArray) -> Amounts:
        """Return the amounts, with no displacement."""
        cases = self.cases
        action = actions_taken(run.plan, cases.advice, run.asked)
        signal = terms.signals(self.job, run.asked, advice_heard(cases.advice, run.asked))
        is_real = (cases.truth >= 0) & (action >= 0)
        real = table[cases.truth, np.where(is_real, signal, 0), action]
        floor, ceiling = self._extremes(table)
        amounts = Amounts(
            cases=cases,
            value=real,
            least=real[:, None],
            most=real[:, None],
            floor=floor,
            ceiling=ceiling,
            displacement=np.zeros(len(cases)),
            leverage=self.evidence.truth.factor,
        )
        if is_real.all():
            return amounts
        return self._completed(amounts, run, self._by_truth(run, terms, table))

    def _marginal_savings(self, run: Run, terms: Terms, table: FloatArray) -> FloatArray:
        """Return what each marginal ask is expected to save, and zero for the other cases."""
        saving = np.zeros(len(run.asked))
        for rows, belief, asking in self._costs_of_asks(run, terms, table, among=run.marginal):
            alone = table[:, 0, run.alone[rows]].T
            saving[rows] = np.einsum("it,it->i", belief, alone - asking.expected)
        return saving

    def _displacement(self, run: Run, saving: FloatArray) -> FloatArray:
        """Return for each ask the mean saving of the marginal asks of its human."""
        displacement = np.zeros(len(run.asked))
        for human in np.unique(run.asked[run.marginal]):
            asking = run.asked == human
            displacement[asking] = saving[asking & run.marginal].mean()
        return displacement

    def _extremes(self, table: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return each case's least and most cost. A truth that never occurred may be anyone's."""
        truth = self.cases.truth
        least = table.min(axis=(1, 2))
        most = table.max(axis=(1, 2))
        unseen = np.bincount(truth[truth >= 0], minlength=len(table)) == 0
        floor = np.minimum(least[truth], least[unseen].min(initial=np.inf))
        ceiling = np.maximum(most[truth], most[unseen].max(initial=-np.inf))
        return np.where(truth < 0, least.min(), floor), np.where(truth < 0, most.max(), ceiling)

    def _completed(self, real: Amounts, run: Run, by_truth: _ByTruth) -> Amounts:
        """Return the amounts by the module's equation, given the real ones where there are any."""
        rows = np.arange(len(run.asked))
        truth = self.cases.truth

        def corrected(cost: FloatArray) -> FloatArray:
            expected = self._over_truths(cost)
            return expected + self.evidence.truth.factor * (cost[rows, truth] - expected)

        advice_factors = np.column_stack([own.factor for own in self.evidence.advice])
        advice_factor = np.where(run.asked < 0, 0.0, advice_factors[rows, run.asked])
        surprise = real.value - by_truth.expected[rows, truth]
        value = corrected(by_truth.expected) + advice_factor * surprise
        guessed = asks_where(self.evidence.guessed(), run.asked)
        least = np.where(guessed, corrected(by_truth.least), value)[:, None]
        most = np.where(guessed, corrected(by_truth.most), value)[:, None]
        if self.evidence.truth.unknown.any():
            least = np.where(self.evidence.truth.unknown[:, None], by_truth.least, least)
            most = np.where(self.evidence.truth.unknown[:, None], by_truth.most, most)
        return replace(real, value=value, least=least, most=most)

    def _over_truths(self, cost: FloatArray) -> FloatArray:
        """Return each case's expected cost, given that under each truth."""
        expected = np.empty(len(cost))
        for part in self.parts:
            expected[part.rows] = np.einsum("it,it->i", part.belief, cost[part.rows])
        return expected

    def _by_truth(self, run: Run, terms: Terms, table: FloatArray) -> _ByTruth:
        alone = table[:, 0, run.alone].T
        found = _ByTruth(alone, alone.copy(), alone.copy())
        for rows, _, asking in self._costs_of_asks(run, terms, table, among=run.asked >= 0):
            for whole, own in zip(found, asking, strict=True):
                whole[rows] = own
        return found

    def _costs_of_asks(
        self, run: Run, terms: Terms, table: FloatArray, *, among: BoolArray
    ) -> Iterator[tuple[IntArray, FloatArray, _ByTruth]]:
        """Yield the rows, beliefs and costs of some of the cases that ask, a chunk at a time."""
        words = np.arange(len(self.job.words))
        for part, human in product(self.parts, range(len(self.job.humans))):
            signals = terms.signals(self.job, np.array(human), words)
            asking = np.flatnonzero(((run.asked == human) & among)[part.rows])
            for chunk in self.job.advice_chunks(len(asking)):
                own = asking[chunk]
                rows = part.rows[own]
                chances = part.models.word_chances(human, part.cases[own], part.belief[own])
                cost = table[:, signals[:, None], run.plan[rows].T]  # truth, word, case
                expected = np.einsum("wti,twi->it", chances, cost)
                costs = _ByTruth(expected, cost.min(axis=1).T, cost.max(axis=1).T)
                yield rows, part.belief[own], costs
