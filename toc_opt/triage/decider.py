"""Deciding cases, given fitted models and prices.

Let b be the belief in each truth t of a case, and c the cost of each action a with the limits
priced in. The *gain* of asking a human, whose signal s has the chance P(s | t), is

    min_a sum_t b(t) c(t, a)  -  sum_s min_a sum_t b(t) P(s | t) c(t, s, a)  -  the cost of the ask.

A batch gives its asks to the largest gains, net of the prices of their budgets. Each case then
takes the action that attains the minimum for what it has heard.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from toc_opt.core.streams import constraint_name
from toc_opt.policies.quotas import admitted, net_gains
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray
from toc_opt.tables.table import Labels, Table
from toc_opt.triage.cases import Cases, Job, advice_heard, asks_where
from toc_opt.triage.models import Models
from toc_opt.triage.reading import read_new
from toc_opt.triage.terms import Terms
from toc_opt.triage.unreviewed import Region, traits_of

_CELLS_AT_ONCE = 400_000
_LEAST_CASES_AT_ONCE = 64
"""Cases are taken in chunks whose arrays have a few megabytes, however many cases there are."""

_PRICE_MARKUP = 1e-4
"""A limit is charged a little more than its price, so that cases which tie at the price keep it."""

_GAIN_RESOLUTION = 1e-11
"""Gains are rounded to this share of the largest cost: rounding must not ask, or break a tie."""


@dataclass(frozen=True, eq=False)
class Decisions:
    """What a batch was told.

    Attributes
    ----------
    table : Table
        A row for each case: any id, `ask`, `action` and perhaps `unfamiliar`, blank where absent.
    asks, waiting, unfamiliar : int
        The cases that ask; of those, the ones with no advice yet, and the ones that are unlike any
        case that their human reviewed.
    """

    table: Table
    asks: int
    waiting: int
    unfamiliar: int

    def counts(self) -> dict[str, int]:
        return {
            "cases": len(self.table),
            "asks": self.asks,
            "waiting": self.waiting,
            "unfamiliar": self.unfamiliar,
        }


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Decider:
    """The part of a `Rule` that decides. It is what a rule file holds and what a stream runs."""

    models: Models
    terms: Terms
    prices: Mapping[str, float] = field(default_factory=dict)
    unreviewed: tuple[Region, ...] = ()

    @property
    def job(self) -> Job:
        return self.models.job

    def read(
        self, source: Any, columns: Mapping[str, str] | None = None
    ) -> tuple[Cases, str | None]:
        """Return the new cases in a file or data frame, and the heading of their ids."""
        return read_new(source, self.job, columns=columns, grouped=bool(self.terms.groups))

    def decisions(self, source: Any, *, columns: Mapping[str, str] | None = None) -> Decisions:
        """Return whom each case in a file or data frame asks, and how it acts."""
        cases, id_heading = self.read(source, columns)
        belief = self.beliefs(cases)
        priority = self.priorities(cases, self.gains(cases, belief))
        asked = admitted(priority, self.terms.quotas(self.job, cases))
        action = self.actions(cases, belief, asked, advice_heard(cases.advice, asked))
        labels = {}
        if id_heading is not None and cases.ids is not None:
            labels[id_heading] = cases.ids
        labels["ask"] = Labels(asked + 1, ("", *self.job.humans))
        labels["action"] = Labels(action + 1, ("", *self.job.actions))
        unfamiliar_asks = 0
        if self.unreviewed:
            unfamiliar = asks_where(self.unfamiliar(cases), asked)
            labels["unfamiliar"] = Labels(unfamiliar.astype(np.int32), ("", "yes"))
            unfamiliar_asks = int(unfamiliar.sum())
        return Decisions(
            Table("decisions", labels, {}),
            asks=int(np.count_nonzero(asked >= 0)),
            waiting=int(np.count_nonzero(action < 0)),
            unfamiliar=unfamiliar_asks,
        )

    def beliefs(self, cases: Cases) -> FloatArray:
        """Return the chance of each truth, of shape (cases, labels)."""
        belief = np.empty(cases.scores.shape, order="F")
        for chunk in _slices(len(cases), _CELLS_AT_ONCE // len(self.job.labels)):
            belief[chunk] = self.models.belief(cases[chunk])
        return belief

    def gains(self, cases: Cases, belief: FloatArray) -> FloatArray:
        """Return the cost that asking each human is expected to save, of shape (cases, humans)."""
        cost_alone = (self._priced_cost[0] @ belief.T).min(axis=0)
        gain = cost_alone[:, None] - self.terms.ask_costs(self.job)
        for chunk in self.chunks(len(cases)):
            for human in range(len(self.job.humans)):
                costs = self._costs_by_signal(human, cases[chunk], belief[chunk])
                if self.terms.obey:
                    gain[chunk, human] -= np.trace(costs)  # each signal names its action
                else:
                    gain[chunk, human] -= costs.min(axis=1).sum(axis=0)
        largest_cost = np.abs(self._priced_cost).max() or 1.0
        resolution = _GAIN_RESOLUTION * largest_cost
        return np.asarray((gain / resolution).round() * resolution)

    def priorities(self, cases: Cases, gain: FloatArray) -> FloatArray:
        """Return what orders the asks of a batch: their gains, less the prices."""
        # With one human the quotas nest, so the order of gains is right at any batch's prices.
        prices = self.prices if len(self.job.humans) > 1 else {}
        return net_gains(gain, self.terms.quotas(self.job, cases), prices)

    def actions(
        self, cases: Cases, belief: FloatArray, asked: IntArray, advice: IntArray
    ) -> IntArray:
        """Return each case's action, or -1 where someone is asked and the advice is not in."""
        action: IntArray = (belief @ self._priced_cost[0].T).argmin(axis=1)
        action[asked >= 0] = -1
        for human in range(len(self.job.humans)):
            answered = np.flatnonzero((asked == human) & (advice >= 0))
            if self.terms.obey:
                action[answered] = self.job.obeying_action[advice[answered]]
                continue
            for chunk in self.chunks(len(answered)):
                rows = answered[chunk]
                costs = self._costs_by_signal(human, cases[rows], belief[rows])
                action[rows] = costs[advice[rows], :, np.arange(len(rows))].argmin(axis=1)
        return action

    def unfamiliar(self, cases: Cases) -> BoolArray:
        """Return which cases are unlike any that each human reviewed, of shape (cases, humans)."""
        unfamiliar = np.zeros(cases.advice.shape, dtype=bool)
        if not self.unreviewed:
            return unfamiliar
        traits = traits_of(self.models, cases)
        for region in self.unreviewed:
            unfamiliar[:, self.job.humans.index(region.human)] |= region.contains(traits)
        return unfamiliar

    def chunks(self, count: int) -> Iterator[slice]:
        """Return slices of so many cases, each small enough to weigh all advice on at once."""
        cells_per_case = len(self.job.words) * max(self.job.cost.shape)
        return _slices(count, max(_CELLS_AT_ONCE // cells_per_case, _LEAST_CASES_AT_ONCE))

    @cached_property
    def _priced_cost(self) -> FloatArray:
        """Each action's cost with the limits priced in, of shape (signals, actions, labels).

        Signal 0 is that of asking nobody. Those of each human follow in turn.
        """
        job = self.job
        signals = 1 + len(job.humans) * len(job.signals(obey=self.terms.obey))
        cost = np.repeat(job.cost[:, None], signals, axis=1)
        for name, limit in self.terms.limits.items():
            charge = self.prices.get(constraint_name("at_most", name), 0.0)
            rebate = self.prices.get(constraint_name("at_least", name), 0.0)
            cost += (1 + _PRICE_MARKUP) * (charge - rebate) * limit.cost
        return np.ascontiguousarray(cost.transpose(1, 2, 0))

    def _costs_by_signal(self, human: int, cases: Cases, belief: FloatArray) -> FloatArray:
        """Return ``sum_t b(t) P(s | t) c(t, s, a)``, of shape (signals, actions, cases)."""
        joint = self.models.signal_chances(human, cases, belief, obey=self.terms.obey)
        joint *= belief.T
        signals = len(joint)
        first = 1 + human * signals
        return np.asarray(self._priced_cost[first : first + signals] @ joint)


def _slices(count: int, size: int) -> Iterator[slice]:
    return (slice(first, first + size) for first in range(0, count, size))
