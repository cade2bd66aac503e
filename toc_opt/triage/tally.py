"""Counting what a way of deciding costs the cases of a trial.

Some cases may lack a truth or advice. Each case therefore counts as what the models expect of it,
corrected by the surprises in the cases that stand for it (Robins, Rotnitzky and Zhao, 1994):

    expected  +  f (expected given the truth - expected)  +  g (real - expected given the truth),

with f and g the factors of `evidence.Observed` for the truth and for the advice that is asked. With
nothing missing that is the real cost. Otherwise its mean is right even if the models are not,
provided that within each kind of case, those that were observed are like the others.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from toc_opt.support.arrays import BoolArray, FloatArray, IntArray
from toc_opt.triage.cases import actions_taken, advice_heard, asks_where, of_asked
from toc_opt.triage.intervals import Amounts
from toc_opt.triage.terms import Terms
from toc_opt.triage.trial import Run, Trial


class _ByTruth(NamedTuple):
    """A cost under each truth, as (cases, labels): over all advice its mean, least and most."""

    expected: FloatArray
    least: FloatArray
    most: FloatArray


@dataclass(frozen=True, eq=False)
class Tally:
    """The costs of a `run` of a `trial`, under some `terms`."""

    trial: Trial
    run: Run
    terms: Terms

    def costs(self) -> Amounts:
        """Return what each case costs: its action times its stake, and its ask."""
        table = self._in_full(self.trial.job.cost[:, None])
        errors = self._amounts(table)
        stake = self.trial.cases.stake
        asked = self.run.asked
        fee = np.where(asked < 0, 0.0, self.terms.ask_costs(self.trial.job)[asked])
        saving = self._marginal_savings(table) * stake - fee
        return replace(
            errors,
            value=errors.value * stake + fee,
            least=errors.least * stake[:, None] + fee[:, None],
            most=errors.most * stake[:, None] + fee[:, None],
            floor=errors.floor * stake + fee,
            ceiling=errors.ceiling * stake + fee,
            displacement=self._displacement(saving),
        )

    def amounts(self, cost: FloatArray) -> Amounts:
        """Return what each case counts as, for a cost that broadcasts to `Terms.shape`."""
        table = self._in_full(cost)
        displacement = self._displacement(self._marginal_savings(table))
        return replace(self._amounts(table), displacement=displacement)

    def expected_mean(self, cost: FloatArray) -> float:
        """Return the mean of a cost if the models are right."""
        table = self._in_full(cost)
        expected = self._over_truths(self._by_truth(table).expected)
        return float(np.average(expected, weights=self.trial.cases.weight))

    def _in_full(self, cost: FloatArray) -> FloatArray:
        return np.broadcast_to(cost, self.terms.shape(self.trial.job))

    def _amounts(self, table: FloatArray) -> Amounts:
        """Return the amounts, with no displacement."""
        cases = self.trial.cases
        asked = self.run.asked
        action = actions_taken(self.run.plan, cases.advice, asked)
        signal = self.terms.signals(self.trial.job, asked, advice_heard(cases.advice, asked))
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
            leverage=self.trial.evidence.truth.factor,
        )
        if is_real.all():
            return amounts
        return self._completed(amounts, self._by_truth(table))

    def _marginal_savings(self, table: FloatArray) -> FloatArray:
        """Return what each marginal ask is expected to save, and zero for the other cases."""
        saving = np.zeros(len(self.run.asked))
        for rows, belief, asking in self._costs_of_asks(table, among=self.run.marginal):
            alone = table[:, 0, self.run.alone[rows]].T
            saving[rows] = np.einsum("it,it->i", belief, alone - asking.expected)
        return saving

    def _displacement(self, saving: FloatArray) -> FloatArray:
        """Return for each ask the mean saving of the marginal asks of its human."""
        displacement = np.zeros(len(self.run.asked))
        for human in np.unique(self.run.asked[self.run.marginal]):
            asking = self.run.asked == human
            displacement[asking] = saving[asking & self.run.marginal].mean()
        return displacement

    def _extremes(self, table: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return each case's least and most cost. A truth that never occurred may be anyone's."""
        truth = self.trial.cases.truth
        least = table.min(axis=(1, 2))
        most = table.max(axis=(1, 2))
        unseen = np.bincount(truth[truth >= 0], minlength=len(table)) == 0
        floor = np.minimum(least[truth], least[unseen].min(initial=np.inf))
        ceiling = np.maximum(most[truth], most[unseen].max(initial=-np.inf))
        return np.where(truth < 0, least.min(), floor), np.where(truth < 0, most.max(), ceiling)

    def _completed(self, real: Amounts, by_truth: _ByTruth) -> Amounts:
        """Return the amounts by the module's equation, given the real ones where there are any."""
        asked = self.run.asked
        evidence = self.trial.evidence
        rows = np.arange(len(asked))
        truth = self.trial.cases.truth

        def corrected(cost: FloatArray) -> FloatArray:
            expected = self._over_truths(cost)
            return expected + evidence.truth.factor * (cost[rows, truth] - expected)

        advice_factors = np.column_stack([own.factor for own in evidence.advice])
        advice_factor = of_asked(advice_factors, asked, otherwise=0.0)
        surprise = real.value - by_truth.expected[rows, truth]
        value = corrected(by_truth.expected) + advice_factor * surprise
        guessed = asks_where(evidence.guessed(), asked)
        least = np.where(guessed, corrected(by_truth.least), value)[:, None]
        most = np.where(guessed, corrected(by_truth.most), value)[:, None]
        if evidence.truth.unknown.any():
            least = np.where(evidence.truth.unknown[:, None], by_truth.least, least)
            most = np.where(evidence.truth.unknown[:, None], by_truth.most, most)
        return replace(real, value=value, least=least, most=most)

    def _over_truths(self, cost: FloatArray) -> FloatArray:
        """Return each case's expected cost, given that under each truth."""
        expected = np.empty(len(cost))
        for part in self.trial.parts:
            expected[part.rows] = np.einsum("it,it->i", part.belief, cost[part.rows])
        return expected

    def _by_truth(self, table: FloatArray) -> _ByTruth:
        alone = table[:, 0, self.run.alone].T
        found = _ByTruth(alone, alone.copy(), alone.copy())
        for rows, _, asking in self._costs_of_asks(table, among=self.run.asked >= 0):
            for whole, own in zip(found, asking, strict=True):
                whole[rows] = own
        return found

    def _costs_of_asks(
        self, table: FloatArray, *, among: BoolArray
    ) -> Iterator[tuple[IntArray, FloatArray, _ByTruth]]:
        """Yield the rows, beliefs and costs of some of the cases that ask, a chunk at a time."""
        job = self.trial.job
        words = np.arange(len(job.words))
        for part, human in product(self.trial.parts, range(len(job.humans))):
            signals = self.terms.signals(job, np.array(human), words)
            asking = np.flatnonzero(((self.run.asked == human) & among)[part.rows])
            for chunk in job.advice_chunks(len(asking)):
                own = asking[chunk]
                rows = part.rows[own]
                chances = part.models.word_chances(human, part.cases[own], part.belief[own])
                cost = table[:, signals[:, None], self.run.plan[rows].T]  # truth, word, case
                expected = np.einsum("wti,twi->it", chances, cost)
                costs = _ByTruth(expected, cost.min(axis=1).T, cost.max(axis=1).T)
                yield rows, part.belief[own], costs
