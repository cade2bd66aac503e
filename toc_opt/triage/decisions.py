"""Deciding a batch of new cases, and the table that says what was decided."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from toc_opt.policies.quotas import admitted
from toc_opt.support.arrays import FloatArray, IntArray
from toc_opt.tables.table import Labels, Table
from toc_opt.triage.cases import Cases, actions_taken, asks_where, of_asked
from toc_opt.triage.decider import Decider
from toc_opt.triage.vocabulary import category_columns

_GAIN_DIGITS = 6
"""More than any fitted chance is good for, and enough to order a queue."""

_PRICE_SCALES = (1.0, 0.9, 0.7, 0.4, 0.0)
"""The prices were fitted for the budget. Another capacity takes the best of these multiples."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Decisions:
    """What a batch was told.

    Attributes
    ----------
    table : Table
        A row for each case: any id, `ask`, `action`, perhaps `unfamiliar`, and `gain`.
    asks, waiting, unfamiliar : int
        The cases that ask; of those, the ones with no advice yet, and the ones that are unlike the
        cases that their human reviewed.
    asks_kept : int or None
        The asks that the batch came with, if it has the column `ask`.
    unused_advice : int
        The answers of humans who were not asked about that case.
    unknown_categories : mapping
        For some features and the groups, how many cases have a value that the rule does not know.
    """

    table: Table
    asks: int
    waiting: int
    unfamiliar: int
    asks_kept: int | None
    unused_advice: int
    unknown_categories: Mapping[str, int]

    def counts(self) -> dict[str, Any]:
        return {
            "cases": len(self.table),
            "asks": self.asks,
            "waiting": self.waiting,
            "unfamiliar": self.unfamiliar,
            "unused_advice": self.unused_advice,
            "unknown_categories": dict(self.unknown_categories),
        }


def decided(rule: Decider, cases: Cases, id_heading: str | None, asks: int | None) -> Decisions:
    """Return whom each case asks, and how it acts. Any `asks` replace the overall budget."""
    unknown_categories = _unknown_categories(rule, cases)
    belief = rule.models.belief(cases)
    gain = rule.gains(cases, belief)
    asked = _asked(rule, cases, gain, asks)
    plan = rule.plans(cases, belief, asked, rule.actions_alone(cases, belief))
    action = actions_taken(plan, cases.advice, asked)
    unfamiliar = asks_where(rule.unfamiliar(cases), asked)
    labels = {}
    if id_heading is not None and cases.ids is not None:
        labels[id_heading] = cases.ids
    labels["ask"] = Labels(asked + 1, ("", *rule.job.humans))
    labels["action"] = Labels(action + 1, ("", *rule.job.actions))
    if rule.unreviewed:
        labels["unfamiliar"] = Labels(unfamiliar.astype(np.int32), ("", "yes"))
    own_gain = of_asked(gain, asked, otherwise=gain.max(axis=1))
    has_advice = cases.advice >= 0
    return Decisions(
        table=Table("decisions", labels, {"gain": _rounded(own_gain)}),
        asks=int(np.count_nonzero(asked >= 0)),
        waiting=int(np.count_nonzero(action < 0)),
        unfamiliar=int(unfamiliar.sum()),
        asks_kept=None if cases.asked is None else int(np.count_nonzero(cases.asked >= 0)),
        unused_advice=int(has_advice.sum() - asks_where(has_advice, asked).sum()),
        unknown_categories=unknown_categories,
    )


def _asked(rule: Decider, cases: Cases, gain: FloatArray, asks: int | None) -> IntArray:
    """Return whom each case asks. Asks already made stand, and only `asks` can add to them."""
    if cases.asked is not None and asks is None:
        return cases.asked
    terms = rule.terms.with_asks(asks, len(cases))
    quotas = terms.quotas(rule.job, cases)

    def asked_at(scale: float) -> IntArray:
        prices = {name: scale * price for name, price in rule.prices.items()}
        priority = replace(rule, terms=terms, prices=prices).priorities(cases, gain)
        return admitted(priority, quotas, made=cases.asked)

    def total_gain(asked: IntArray) -> float:
        return float(of_asked(gain, asked, otherwise=0.0).sum())

    if asks is None or not terms.budgets_compete(rule.job):
        return asked_at(1.0)
    return max(map(asked_at, _PRICE_SCALES), key=total_gain)


def _unknown_categories(rule: Decider, cases: Cases) -> dict[str, int]:
    """Return how many cases have an unknown value, where few did. Raise if all are respelt."""
    counts = {}
    for heading, column in category_columns(cases).items():
        if vocabulary := rule.vocabularies.get(heading):
            known, unknown = vocabulary.count(column)
            vocabulary.check(heading, column, known=known, unknown=unknown)
            if unknown and vocabulary.is_closed:
                counts[heading] = unknown
    return counts


def _rounded(gain: FloatArray) -> FloatArray:
    """Return the gains to a few significant digits, which a file shows as no more than those."""
    magnitude = np.floor(np.log10(np.abs(gain), out=np.zeros_like(gain), where=gain != 0))
    scale = 10.0 ** np.maximum(_GAIN_DIGITS - 1 - magnitude, 0)
    return np.asarray((gain * scale).round() / scale + 0.0)  # zero has no sign
