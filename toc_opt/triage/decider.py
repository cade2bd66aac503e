"""Deciding cases, given fitted models and prices.

Let b be the belief in each truth t of a case, and c the cost of each action a: times the case's
stake, and with the limits priced in. The *gain* of asking a human, whose signal s has the chance
P(s | t), is

    min_a sum_t b(t) c(t, a)  -  sum_s min_a sum_t b(t) P(s | t) c(t, s, a)  -  the cost of the ask.

A batch gives its asks to the largest gains, net of the prices of their budgets. Each case then
takes the action that attains the minimum for what it has heard.

Many cases may tie at the price of a limit. So each is charged a slightly different *markup* on
that price, by its place in the batch, and the price can be set to send any share of them each way.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from toc_opt.policies.quotas import net_gains
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray
from toc_opt.triage.cases import Cases, Job
from toc_opt.triage.models import Models
from toc_opt.triage.reading import read_new
from toc_opt.triage.terms import Terms
from toc_opt.triage.unreviewed import Region, traits_of
from toc_opt.triage.vocabulary import Vocabulary

WIDEST_MARKUP = 1e-3
"""Far above rounding, and far below the error of any fitted chance."""

_ASKING_BASE = 2
_ACTING_BASE = 3
"""Of the sequences of markups. They differ so that a case's ask says nothing of its action's."""

_GAIN_RESOLUTION = 1e-11
"""Gains are rounded to this share of the largest cost: rounding must not ask, or break a tie."""

_LEAST_STAKE = 1e-100
"""A case with nothing at stake still takes the action that would be best if it had."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Decider:
    """The part of a `Rule` that decides. It is what a rule file holds and what a stream runs.

    Attributes
    ----------
    markups : pair of float
        The least and the most by which a case raises the limits' prices, as a share of them.
    vocabularies : mapping
        The past values of each categorical feature, and of the groups.
    """

    models: Models
    terms: Terms
    prices: Mapping[str, float] = field(default_factory=dict)
    markups: tuple[float, float] = (0.0, WIDEST_MARKUP)
    unreviewed: tuple[Region, ...] = ()
    vocabularies: Mapping[str, Vocabulary] = field(default_factory=dict)

    @property
    def job(self) -> Job:
        return self.models.job

    def read(
        self, source: Any, columns: Mapping[str, str] | None = None, *, further: Sequence[str] = ()
    ) -> tuple[Cases, str | None]:
        """Return the new cases in a file or data frame, and the heading of their ids."""
        grouped = bool(self.terms.groups)
        return read_new(source, self.job, columns=columns, grouped=grouped, further=further)

    def gains(self, cases: Cases, belief: FloatArray) -> FloatArray:
        """Return the cost that asking each human is expected to save, of shape (cases, humans)."""
        gain = np.tile(-self.terms.ask_costs(self.job), (len(cases), 1))
        for chunk in self.job.advice_chunks(len(cases)):
            some = cases[chunk]
            cost_alone = self._costs(-1, some, belief[chunk], _ASKING_BASE)[0].min(axis=0)
            for human in range(len(self.job.humans)):
                costs = self._costs(human, some, belief[chunk], _ASKING_BASE)
                # To be obeyed, each signal names its action.
                by_signal = costs.diagonal().T if self.terms.obey else costs.min(axis=1)
                gain[chunk, human] += cost_alone - by_signal.sum(axis=0)
        largest_cost = np.abs(self.job.cost).max() or 1.0
        stake = np.maximum(cases.stake, self.models.usual_stake)
        resolution = _GAIN_RESOLUTION * largest_cost * stake[:, None]
        return np.asarray((gain / resolution).round() * resolution)

    def priorities(self, cases: Cases, gain: FloatArray) -> FloatArray:
        """Return what orders the asks of a batch: their gains, less the prices."""
        # With one human the quotas nest, so the order of gains is right at any batch's prices.
        prices = self.prices if len(self.job.humans) > 1 else {}
        return net_gains(gain, self.terms.quotas(self.job, cases), prices)

    def actions_alone(self, cases: Cases, belief: FloatArray) -> IntArray:
        """Return the action that each case takes if it asks nobody."""
        action = np.empty(len(cases), dtype=np.int16)
        for chunk in self.job.chunks(len(cases)):
            (costs,) = self._costs(-1, cases[chunk], belief[chunk], _ACTING_BASE)
            action[chunk] = costs.argmin(axis=0)
        return action

    def plans(self, cases: Cases, belief: FloatArray, asked: IntArray, alone: IntArray) -> IntArray:
        """Return each case's action after each word of advice, of shape (cases, words).

        A case that asks nobody has its action `alone` in every column.
        """
        plan = np.repeat(alone[:, None], len(self.job.words), axis=1)
        if self.terms.obey:
            plan[asked >= 0] = self.job.obeying_action
            return plan
        for human in range(len(self.job.humans)):
            asking = np.flatnonzero(asked == human)
            for chunk in self.job.advice_chunks(len(asking)):
                rows = asking[chunk]
                costs = self._costs(human, cases[rows], belief[rows], _ACTING_BASE)
                plan[rows] = costs.argmin(axis=1).T
        return plan

    def unfamiliar(self, cases: Cases) -> BoolArray:
        """Return which cases are unlike those that each human reviewed, as (cases, humans)."""
        unfamiliar = np.zeros(cases.advice.shape, dtype=bool)
        if not self.unreviewed:
            return unfamiliar
        traits = traits_of(self.models, cases)
        for region in self.unreviewed:
            unfamiliar[:, self.job.humans.index(region.human)] |= region.contains(traits)
        return unfamiliar

    @cached_property
    def _charges(self) -> FloatArray:
        """What the limits charge for each action, of shape (signals, actions, labels)."""
        charges = self.terms.charges(self.job, self.prices)
        return np.ascontiguousarray(charges.transpose(1, 2, 0))

    def _costs(self, human: int, cases: Cases, belief: FloatArray, base: int) -> FloatArray:
        """Return ``sum_t b(t) P(s | t) c(t, s, a)``, of shape (signals, actions, cases).

        The human -1 is nobody, who has one signal.
        """
        if human < 0:
            joint = belief.T[None]
            first_signal = 0
        else:
            joint = self.models.signal_chances(human, cases, belief, obey=self.terms.obey)
            joint *= belief.T
            first_signal = 1 + human * len(joint)
        costs: FloatArray = self.job.cost.T @ joint
        if self.job.stake is not None:
            costs *= np.maximum(cases.stake, _LEAST_STAKE)
        if self.terms.limits:
            least, most = self.markups
            markup = most - (most - least) * _van_der_corput(cases.serial, base)
            costs += self._charges[first_signal : first_signal + len(joint)] @ joint * (1 + markup)
        return costs


def _van_der_corput(places: IntArray, base: int) -> FloatArray:
    """Return the places with their digits mirrored behind the point: 0, 1/2, 1/4, 3/4 in base 2.

    Of the first n, at least the share x lie below x. So a batch of any size splits a tie evenly,
    and errs towards the higher markups, which keep the limit.
    """
    mirrored = np.zeros(len(places))
    place_value = 1.0
    while places.any():
        places, digit = np.divmod(places, base)
        place_value /= base
        mirrored += digit * place_value
    return mirrored
