"""A batch of cases as a fresh problem of one step, and the prices that solving it gives."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.core.dynamics import check_size
from toc_opt.core.queries import Queries
from toc_opt.errors import InputError
from toc_opt.problems.limits import limit_schema
from toc_opt.problems.option_reading import check_keys, with_rules
from toc_opt.problems.options import CostLimit
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import FloatArray, csr
from toc_opt.support.validation import checked_number
from toc_opt.tables.read import read_table
from toc_opt.tables.table import Labels, Schema, Table, label
from toc_opt.triage.cases import Cases, Job
from toc_opt.triage.models import Models
from toc_opt.triage.terms import Limit, Terms

_END = "(decided)"
_MOST_PRICED, _MOST_PRICED_CELLS = 10_000, 2_000_000


def _bare(
    job: Job, states: tuple[str, ...], *, belief: FloatArray, says: FloatArray, obey: bool
) -> Problem:
    """Return the problem with no rules, given `says` of shape (signals, labels, cases)."""
    count, labels = belief.shape
    cells = belief.size * len(job.actions)
    return Problem(
        name="triage",
        discount=1.0,
        states=states,
        terminal=(_END,),
        hidden=job.labels,
        queries=Queries(job.humans, (job.heard(obey),) * len(job.humans)),
        actions=job.actions,
        pair_state=np.repeat(np.arange(count), labels),
        pair_hidden=np.tile(np.arange(labels), count),
        initial=belief.ravel() / count,
        draw=belief.flatten(),
        transition=sparse.csr_array((cells, count)),
        ending=csr(1.0, np.arange(cells), 0, (cells, 1)),
        says=says.T.reshape(belief.size, -1),
        reward=np.tile(-job.cost, (count, 1)),
        minimise=True,
    )


def problem_of(models: Models, terms: Terms, cases: Cases) -> Problem:
    """Return the problem whose states are the cases, and whose hidden value is the truth."""
    job, states = models.job, tuple(map(str, range(1, len(cases) + 1)))
    if not len(cases):
        raise InputError("cases: the table has no rows")
    widest = max(len(job.actions), len(job.words) * len(job.humans))
    check_size("cases times labels times advice or actions", cases.scores.size * widest)
    if "id" in cases.texts and len({*(ids := cases.texts["id"].used())} - {"", _END}) == len(cases):
        states = ids
    belief = models.belief(cases)
    says = [models.heard(human, cases, belief, terms.obey) for human in range(len(job.humans))]
    problem = with_rules(
        _bare(job, states, belief=belief, says=np.concatenate(says), obey=terms.obey),
        budget=terms.budget,
        ask_cost=terms.ask_cost or None,
        obey=terms.obey,
        humans=terms.humans,
        groups={
            name: {"states": np.array(states, dtype=object)[members], "budget": terms.groups[name]}
            for name, members in terms.members(cases).items()
            if members.any()
        },
    )
    limits = []
    for name, limit in terms.limits.items():
        cost = np.tile(limit.cost, (len(cases), 1, 1)) if len(limit.cost) > 1 else limit.cost
        cost = cost[:, 0] if cost.shape[1] == 1 else cost
        limits.append(CostLimit(name, cost, limit.at_most, limit.at_least))
    return replace(problem, rules=replace(problem.rules, limits=tuple(limits)))


def read_terms(job: Job, limits: Mapping[str, Any], groups: Any, **options: Any) -> Terms:
    """Return the options, checked as those of any problem are."""
    count, signals = len(job.labels), len(job.heard(options["obey"])) * len(job.humans)
    one_case = _bare(
        job,
        ("case",),
        belief=np.full((1, count), 1 / count),
        says=np.full((signals, count, 1), len(job.humans) / signals),
        obey=options["obey"],
    )
    for name, mapping in (("limits", limits), ("groups", groups), ("humans", options["humans"])):
        if not isinstance(mapping, Mapping):
            raise InputError(f"{name} is {mapping!r}; expected a mapping from names")
    for name, entry in options["humans"].items():
        check_keys(f"humans.{name}", entry, ("budget", "ask_cost"))
    options["ask_cost"] = checked_number("ask_cost", options["ask_cost"], 0)
    tables = {name: _in_one_case(name, entry) for name, entry in limits.items()}
    rules = with_rules(one_case, limits=tables, **options).rules
    return Terms(
        budget=one_case.budget_in_force(rules.budget),
        ask_cost=options["ask_cost"],
        obey=rules.obey,
        humans={
            name: {key: float(x) for key, x in entry.items() if x is not None}
            for name, entry in options["humans"].items()
        },
        groups={
            label(name): checked_number(f"the budget of group {name!r}", share, 0, 1)
            for name, share in groups.items()
        },
        limits={
            x.name: Limit(x.cost.reshape(len(x.cost), -1, len(job.actions)), x.at_most, x.at_least)
            for x in rules.limits
        },
    )


def _in_one_case(name: str, entry: Any) -> dict[str, Any]:
    """Return a limit whose table speaks of the truth as one on a problem with one state."""
    check_keys(f"limits.{name}", entry, ("table", "at_most", "at_least"), ("table",))
    usual, columns = limit_schema(name), ("truth", "human", "advice", "action")
    table = read_table(
        entry["table"], Schema(usual.name, columns, usual.numbers, columns, usual.blank)
    )
    labels = dict(table.labels)
    if "truth" in labels:
        labels["hidden"] = labels.pop("truth")
        labels["state"] = Labels(np.zeros(len(table), dtype=np.int32), ("case",))
    return {**entry, "table": Table(table.name, labels, table.numbers)}


def prices_of(models: Models, terms: Terms, cases: Cases, backend: str) -> dict[str, float]:
    """Return the price of each constraint, from solving the problem of some cases."""
    from toc_opt.answers.solving import solve

    job = models.job
    cells = len(job.labels) * max(len(job.actions), len(job.words) * len(job.humans))
    cases = cases.at_most(min(_MOST_PRICED, max(_MOST_PRICED_CELLS // cells, 200)))
    problem = problem_of(models, terms, cases)
    solution = solve(problem, backend=backend, gap=1e-7)
    if solution.status == "infeasible":
        raise InputError(f"no rule keeps all of: {', '.join(solution.conflict)}")
    if solution.policy is None or (solution.usage and not solution.prices):
        raise InputError(
            f"the backend {solution.backend} gave no prices, and a rule needs them; try dp or highs"
        )
    return dict(solution.prices)
