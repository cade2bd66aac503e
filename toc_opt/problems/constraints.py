"""The rules as streams, constraints and caps. A new kind of constraint needs only a row here."""

import numpy as np

from toc_opt.core.queries import NOBODY, Queries
from toc_opt.core.streams import STEPS, Constraint, Stream
from toc_opt.problems.options import Options
from toc_opt.reductions.counters import Cap
from toc_opt.support.arrays import BoolArray, FloatArray


def _asking(queries: Queries, human: str | None = None) -> BoolArray:
    """Return which queries ask a human, or any human."""
    query = np.arange(len(queries))
    return np.asarray(
        query != NOBODY if human is None else query == 1 + queries.humans.index(human)
    )


def asks(queries: Queries, human: str | None = None) -> Stream:
    """Return the stream that counts the asks of one human, or of all."""
    return Stream(by_query=_asking(queries, human)[None, :].astype(float))


def ask_costs(rules: Options, queries: Queries) -> Stream:
    """Return what asks cost. A human's own cost takes the place of the general one."""
    usual: FloatArray = np.zeros(1) if rules.ask_cost is None else rules.ask_cost
    costs = usual[:, None] * _asking(queries)
    for human in rules.humans:
        if human.ask_cost is not None:
            costs[:, _asking(queries, human.name)] = human.ask_cost
    return Stream(by_query=costs if costs.any() else None)


def budget_constraints(queries: Queries, budget: float) -> list[Constraint]:
    """Return Eq. 9, or nothing at a budget of 1."""
    return [Constraint("budget", "", asks(queries), budget, STEPS)] if budget < 1 else []


def constraints_of(rules: Options, queries: Queries) -> tuple[Constraint, ...]:
    """Return every constraint but the overall budget, which each solve sets."""
    constraints = [
        Constraint("human_budget", human.name, asks(queries, human.name), human.budget, STEPS)
        for human in rules.humans
        if human.budget is not None and human.budget < 1
    ]
    if rules.max_asks is not None:
        constraints.append(Constraint("max_asks", "", asks(queries), rules.max_asks))
    for group in rules.groups:
        inside = group.members[:, None].astype(float)
        used, steps = Stream(by_query=inside * _asking(queries)), Stream(by_query=inside)
        constraints.append(Constraint("group", group.name, used, group.budget, steps))
    for limit in rules.limits:
        amount = Stream(limit.cost) if limit.cost.ndim == 2 else Stream(by_signal=limit.cost)
        per = STEPS if limit.per_step else None
        for kind, side in (("at_most", 1.0), ("at_least", -1.0)):
            if (level := getattr(limit, kind)) is not None:
                constraints.append(Constraint(kind, limit.name, amount, level, per, side))
    return tuple(constraints)


def caps_of(rules: Options, queries: Queries) -> list[Cap]:
    """Return the hard caps: that on all asks, and each human's own."""
    caps = [] if rules.cap is None else [Cap("", _asking(queries), rules.cap, rules.cap_every)]
    return caps + [
        Cap(human.name, _asking(queries, human.name), human.cap, human.cap_every)
        for human in rules.humans
        if human.cap is not None
    ]
