"""Running a rule on one case at a time."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from toc_opt.errors import InputError, unknown
from toc_opt.policies.quotas import net_gains
from toc_opt.tables.table import Labels, label
from toc_opt.triage.cases import Cases
from toc_opt.triage.columns import matched

if TYPE_CHECKING:
    from toc_opt.triage.rule import Rule

_STEP = 0.05
"""How far the log of a price moves for each ask that is wanted ahead of its budget."""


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

    def __init__(self, rule: "Rule") -> None:
        self.rule, self.cases, self.asks = rule, 0, 0
        self.prices: dict[str, float] = {}
        self._seen: dict[str, int] = defaultdict(int)
        self._used: dict[str, int] = defaultdict(int)
        self._span = float(np.ptp(rule.job.cost, axis=1).max()) or 1.0

    def _read(self, case: Any) -> Cases:
        if not isinstance(case, Mapping) and not hasattr(case, "to_dict"):
            raise InputError(f"a case is a mapping from heading to value, not {case!r}")
        return self.rule.read([dict(case)], None)[0]

    def ask(self, case: Any) -> str | None:
        """Return the name of the human to ask about the next case, or None. Call it once a case.

        A case is a mapping from heading to value, or a row of a data frame.
        """
        rule, cases = self.rule, self._read(case)
        quotas = [q for q in rule.terms.quotas(rule.job, cases) if q.cases[0] and q.share < 1]
        floor, gain = 1e-4 * self._span, rule.gains(cases, rule.beliefs(cases))
        for quota in quotas:
            self.prices.setdefault(quota.name, max(rule.prices.get(quota.name, 0.0), floor))
            self._seen[quota.name] += 1
        net = net_gains(gain, quotas, self.prices)[0]
        wanted = int(net.argmax()) if net.max() > 0 else None
        for quota in quotas:
            ahead = (wanted is not None and bool(quota.humans[wanted])) - quota.share
            self.prices[quota.name] = max(self.prices[quota.name] * math.exp(_STEP * ahead), floor)
            if self._used[quota.name] + 1 > quota.share * self._seen[quota.name] + 1e-9:
                net[quota.humans] = -np.inf
        self.cases += 1
        if net.max() <= 0:
            return None
        human = int(net.argmax())
        self.asks += 1
        for quota in quotas:
            self._used[quota.name] += int(quota.humans[human])
        return rule.job.humans[human]

    def act(self, case: Any, advice: Any = None, human: str | None = None) -> str:
        """Return the action for a case, given the advice if any was heard.

        Advice may come at any time after the ask. Where there are several humans, name the one.
        """
        job, cases = self.rule.job, self._read(case)
        asked, word = -1, -1
        if label(advice):
            if human is None and len(job.humans) > 1:
                raise InputError("say which human gave the advice")
            if human is not None and human not in job.humans:
                raise unknown("human", human, job.humans)
            asked = 0 if human is None else job.humans.index(human)
            if (word := int(matched(Labels.of([advice]), job.words)[0])) < 0:
                raise unknown("advice", label(advice), job.words)
        belief = self.rule.beliefs(cases)
        action = self.rule.actions(cases, belief, np.array([asked]), np.array([word]))
        return job.actions[int(action[0])]
