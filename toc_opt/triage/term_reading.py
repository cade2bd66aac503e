"""Reading the terms from the options of `fit`.

They are put to a problem of one case, so that they are checked as those of any problem are.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from toc_opt.errors import InputError, unknown
from toc_opt.problems.limits import limit_schema
from toc_opt.problems.margins import checked_confidence
from toc_opt.problems.option_reading import check_keys, with_rules
from toc_opt.problems.options import CostLimit
from toc_opt.problems.problem import Problem
from toc_opt.support.validation import checked_number
from toc_opt.tables.labels import label
from toc_opt.tables.read import read_table
from toc_opt.tables.table import Labels, Schema, Table
from toc_opt.triage.batch import one_step_problem
from toc_opt.triage.cases import Cases, Job
from toc_opt.triage.columns import matched, matched_values, spelt_as
from toc_opt.triage.terms import MeanLimit, Terms

_ONLY_STATE = ("case",)
_LIMIT_COLUMNS = ("truth", "human", "advice", "action")


def read_terms(
    job: Job,
    *,
    budget: float | None,
    ask_cost: float,
    obey: bool,
    humans: Mapping[str, Mapping[str, float]],
    groups: Mapping[str, float],
    limits: Mapping[str, Any],
    confidence: float | None,
) -> Terms:
    """Return the terms that these options of `fit` state."""
    for name, mapping in (("limits", limits), ("groups", groups), ("humans", humans)):
        if not isinstance(mapping, Mapping):
            raise InputError(f"{name} is {mapping!r}; expected a mapping from names")
    for name, own in humans.items():
        check_keys(f"humans.{name}", own, ("budget", "ask_cost"))
    ask_cost = checked_number("ask_cost", ask_cost, 0)
    one_case = _one_case(job, obey=obey)
    options = with_rules(
        one_case,
        limits={name: _on_one_case(name, entry, job, obey=obey) for name, entry in limits.items()},
        budget=budget,
        ask_cost=ask_cost,
        obey=obey,
        humans=humans,
    ).rules
    return Terms(
        budget=one_case.budget_in_force(options.budget),
        ask_cost=ask_cost,
        obey=options.obey,
        humans={name: _given_amounts(own) for name, own in humans.items()},
        groups={
            label(name): checked_number(f"the budget of group {name!r}", share, 0, 1)
            for name, share in groups.items()
        },
        limits={limit.name: _mean_limit(limit, job) for limit in options.limits},
        confidence=checked_confidence(confidence),
    )


def with_past_groups(terms: Terms, past: Cases) -> Terms:
    """Return the terms, having checked that each group has past cases, since it may be misspelt.

    A past group such as ``1.10``, beside ``1.1`` with a budget, gets a budget of one. That limits
    nothing, but keeps it from being taken for the other in a batch that has only it.
    """
    if past.groups is None:
        return terms
    for name, members in terms.members(past).items():
        if not members.any():
            raise unknown("group", name, past.groups.used())
    named = list(terms.groups)
    is_near = (matched(past.groups, named) >= 0) & (matched_values(past.groups, named) < 0)
    near = sorted(past.groups[is_near].used())
    return replace(terms, groups={**terms.groups, **dict.fromkeys(near, 1.0)})


def _one_case(job: Job, *, obey: bool) -> Problem:
    """Return the problem of a case in which every truth and every signal is equally likely."""
    labels = len(job.labels)
    signals = len(job.signals(obey=obey))
    belief = np.full((1, labels), 1 / labels)
    says = np.full((signals * len(job.humans), labels, 1), 1 / signals)
    one = np.ones(1)
    return one_step_problem(
        job, _ONLY_STATE, belief=belief, says=says, stake=one, weight=one, obey=obey
    )


def _on_one_case(name: str, entry: Any, job: Job, *, obey: bool) -> dict[str, Any]:
    """Return a limit whose table speaks of the truth as one on a problem with one state."""
    check_keys(f"limits.{name}", entry, ("table", "at_most", "at_least"), ("table",))
    usual = limit_schema(name)
    schema = Schema(
        usual.name, _LIMIT_COLUMNS, usual.numbers, optional=_LIMIT_COLUMNS, blank=usual.blank
    )
    table = read_table(entry["table"], schema)
    known = {
        "truth": job.labels,
        "human": job.humans,
        "advice": job.signals(obey=obey),
        "action": job.actions,
    }
    columns = {heading: spelt_as(own, known[heading]) for heading, own in table.labels.items()}
    if "truth" in columns:
        columns["hidden"] = columns.pop("truth")
        columns["state"] = Labels(np.zeros(len(table), dtype=np.int32), _ONLY_STATE)
    return {**entry, "table": Table(table.name, columns, table.numbers)}


def _given_amounts(amounts: Mapping[str, float | None]) -> dict[str, float]:
    return {key: float(amount) for key, amount in amounts.items() if amount is not None}


def _mean_limit(limit: CostLimit, job: Job) -> MeanLimit:
    """Return a limit on one case. If it leaves no room, the worst truth counts for every case.

    No truth can be ruled out, so such a limit is kept only by never doing what could break it.
    """
    cost = limit.cost.reshape(len(limit.cost), -1, len(job.actions))
    if limit.at_most is not None and limit.at_most <= cost.min():
        cost = cost.max(axis=0, keepdims=True)
    elif limit.at_least is not None and limit.at_least >= cost.max():
        cost = cost.min(axis=0, keepdims=True)
    return MeanLimit(cost, at_most=limit.at_most, at_least=limit.at_least)
