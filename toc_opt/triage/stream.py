"""Running a rule on one case at a time."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from toc_opt.errors import InputError, unknown
from toc_opt.policies.quotas import Quota, net_gains
from toc_opt.support.arguments import checks_arguments
from toc_opt.support.arrays import FloatArray
from toc_opt.tables.labels import label
from toc_opt.tables.table import Labels
from toc_opt.triage.cases import Cases
from toc_opt.triage.columns import matched
from toc_opt.triage.decider import Decider
from toc_opt.triage.own_types import values_of
from toc_opt.triage.vocabulary import category_columns

_PRICE_STEP = 0.05
"""How far the log of a price moves for each ask that is wanted ahead of its budget."""

_LEAST_PRICE = 1e-4
"""As a share of the most that an action can cost over another. A price of zero could never rise."""


class Stream:
    """Takes one case at a time, and paces the asks.

    After any number of cases, the asks so far are within every budget. A case asks if the gain
    beats the prices. A price rises while asks are wanted faster than its budget allows, and
    otherwise falls, so the budget still goes to the best cases when the stream drifts.

    Attributes
    ----------
    cases, asks : int
        How many there have been.
    prices : dict
        The current price of each budget.
    """

    @checks_arguments
    def __init__(self, rule: Decider) -> None:
        self.rule = rule
        self.cases = 0
        self.asks = 0
        self.prices: dict[str, float] = {}
        self._cases_in_quota: Counter[str] = Counter()
        self._asks_in_quota: Counter[str] = Counter()
        self._actions = 0
        self._recognised: set[str] = set()
        self._unknown_at: dict[str, set[int]] = defaultdict(set)
        self._least_price = _LEAST_PRICE * rule.job.largest_regret * rule.models.usual_stake

    def ask(self, case: Any) -> str | None:
        """Return the name of the human to ask about the next case, or None. Call it once a case.

        A case is a mapping from heading to value, or a row of a data frame.
        """
        rule = self.rule
        batch = self._read(case, serial=self.cases)
        gain = rule.gains(batch, rule.models.belief(batch))
        quotas = self._join_quotas(batch)
        net = net_gains(gain, quotas, self.prices)[0]
        self._move_prices(quotas, wanted=_best_human(net))
        for quota in quotas:
            if self._is_full(quota):
                net[quota.humans] = -np.inf
        human = _best_human(net)
        if human is None:
            return None
        self.asks += 1
        self._asks_in_quota.update(quota.name for quota in quotas if quota.humans[human])
        return rule.job.humans[human]

    def act(self, case: Any, advice: Any = None, human: str | None = None) -> Any:
        """Return the action for a case, given the advice if any was heard.

        Advice may come at any time after the ask. Where there are several humans, name the one.
        """
        job = self.rule.job
        batch = self._read(case, serial=self._actions)
        asked = -1
        word = 0  # without an ask, every word has the same action
        if label(advice):
            asked = self._human_position(human)
            word = self._word_position(advice)
        belief = self.rule.models.belief(batch)
        alone = self.rule.actions_alone(batch, belief)
        (plan,) = self.rule.plans(batch, belief, np.array([asked]), alone)
        self._actions += 1
        return values_of(job.actions, job.label_type)[plan[word]]

    def _read(self, case: Any, *, serial: int) -> Cases:
        """Return a batch of one case. Its place in the stream splits ties at a limit."""
        if not isinstance(case, Mapping) and not hasattr(case, "to_dict"):
            raise InputError(f"a case is a mapping from heading to value, not {case!r}")
        batch, _ = self.rule.read([dict(case)])
        self._check_spelling(batch, serial)
        return replace(batch, serial=np.array([serial]))

    def _check_spelling(self, batch: Cases, serial: int) -> None:
        """Raise if the stream is well under way, and no value of some column has been known yet."""
        for heading, column in category_columns(batch).items():
            vocabulary = self.rule.vocabularies.get(heading)
            if vocabulary is None or heading in self._recognised:
                continue
            known, others = vocabulary.count(column)
            if known:
                self._recognised.add(heading)
            elif others:
                self._unknown_at[heading].add(serial)
                vocabulary.check(heading, column, known=0, unknown=len(self._unknown_at[heading]))

    def _join_quotas(self, batch: Cases) -> list[Quota]:
        """Count a new case, and return the quotas that can hold it back, each with a price."""
        every_quota = self.rule.terms.quotas(self.rule.job, batch)
        quotas = [quota for quota in every_quota if quota.askers[0] and quota.share < 1]
        self.cases += 1
        for quota in quotas:
            self._cases_in_quota[quota.name] += 1
            fitted_price = self.rule.prices.get(quota.name, 0.0)
            self.prices.setdefault(quota.name, max(fitted_price, self._least_price))
        return quotas

    def _move_prices(self, quotas: Sequence[Quota], wanted: int | None) -> None:
        """Multiply each price by ``exp(step * (demand - share))``, where demand is 0 or 1."""
        for quota in quotas:
            demand = 0 if wanted is None else int(quota.humans[wanted])
            price = self.prices[quota.name] * math.exp(_PRICE_STEP * (demand - quota.share))
            self.prices[quota.name] = max(price, self._least_price)

    def _is_full(self, quota: Quota) -> bool:
        return self._asks_in_quota[quota.name] + 1 > quota.room(self._cases_in_quota[quota.name])

    def _human_position(self, human: str | None) -> int:
        humans = self.rule.job.humans
        if human is None:
            if len(humans) > 1:
                raise InputError("say which human gave the advice")
            return 0
        if human not in humans:
            raise unknown("human", human, humans)
        return humans.index(human)

    def _word_position(self, advice: Any) -> int:
        words = self.rule.job.words
        (position,) = matched(Labels.of([advice]), words)
        if position < 0:
            raise unknown("advice", label(advice), words)
        return int(position)


def _best_human(net: FloatArray) -> int | None:
    """Return the human whose net gain is largest, unless none is positive."""
    return int(net.argmax()) if net.max() > 0 else None
