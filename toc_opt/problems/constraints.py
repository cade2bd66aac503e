"""The table of modelling options: what each requires of a policy, and how to lift or tighten it.

Any limit on the total of a cost per step can already be stated through the option `limits`. To give
a kind of constraint an option of its own:

1. Give `Options` a field for it, in `options.py`, and check it in `__post_init__`. A limit on a
   total is on its expected, discounted amount, and is refused there under the average.
2. Unless it is a plain number or a switch, give it a reader in `READERS` of `option_reading.py`,
   and for `save` the reverse in `WRITERS` of `to_tables.py`.
3. Add an `OptionRow` to `OPTION_TABLE` below, with a function that makes its `Constraint` from
   streams. Copy that of `max_asks` for a limit on asks, and `_cost_limit` for one on actions. The
   function sees no labels of states or actions: a cost that needs them is built by the reader of
   step 2, and kept in the field, as `limits.py` does.
4. For a flag, give it an option and a place in `_REPLACING_FLAGS`, both in ``cli/source.py``.
   Describe it in the docstring of `with_rules`.

Solvers, models, prices and the checker see only the `Constraint`. Margins, baselines, the planner
and the search for a conflict read the `OptionRow`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from toc_opt.core.queries import NOBODY, Queries
from toc_opt.core.streams import STEPS, Constraint, Stream, constraint_name
from toc_opt.problems.option_fields import Entries, Field, HumanField, OptionField
from toc_opt.problems.options import CostLimit, Group, HumanOptions, Options
from toc_opt.reductions.counters import Cap
from toc_opt.support.arrays import BoolArray, FloatArray


def _asking(queries: Queries, human: str | None = None) -> BoolArray:
    """Return which queries ask a human, or any human."""
    query = np.arange(len(queries))
    if human is None:
        return np.asarray(query != NOBODY)
    return np.asarray(query == 1 + queries.humans.index(human))


def asks(queries: Queries, human: str | None = None) -> Stream:
    """Return the stream that counts the asks of one human, or of all."""
    return Stream(by_query=_asking(queries, human)[None, :].astype(float))


def ask_costs(options: Options, queries: Queries) -> Stream:
    """Return what asks cost. A human's own cost takes the place of the general one."""
    general: FloatArray = np.zeros(1) if options.ask_cost is None else options.ask_cost
    costs = general[:, None] * _asking(queries)
    for human in options.humans:
        if human.ask_cost is not None:
            costs[:, _asking(queries, human.name)] = human.ask_cost
    return Stream(by_query=costs if costs.any() else None)


def budget_constraints(queries: Queries, budget: float) -> list[Constraint]:
    """Return Eq. 9, or nothing at a budget of 1. It is not in the table: each solve sets it."""
    if budget >= 1:
        return []
    return [Constraint("budget", "", asks(queries), budget, per=STEPS)]


def _human_budget(human: HumanOptions, queries: Queries) -> dict[str, Constraint]:
    assert human.budget is not None
    if human.budget >= 1:
        return {}
    own_asks = asks(queries, human.name)
    return {"budget": Constraint("human_budget", human.name, own_asks, human.budget, per=STEPS)}


def _max_asks(options: Options, queries: Queries) -> dict[str, Constraint]:
    assert options.max_asks is not None
    return {"max_asks": Constraint("max_asks", "", asks(queries), options.max_asks)}


def _group_budget(group: Group, queries: Queries) -> dict[str, Constraint]:
    inside = group.members[:, None].astype(float)
    asks_inside = Stream(by_query=inside * _asking(queries))
    steps_inside = Stream(by_query=inside)
    return {"budget": Constraint("group", group.name, asks_inside, group.budget, per=steps_inside)}


def _cost_limit(limit: CostLimit, queries: Queries) -> dict[str, Constraint]:
    cost = Stream(by_signal=limit.cost) if limit.by_signal else Stream(by_action=limit.cost)
    per = STEPS if limit.per_step else None
    sides = {}
    if limit.at_most is not None:
        sides["at_most"] = Constraint("at_most", limit.name, cost, limit.at_most, per=per)
    if limit.at_least is not None:
        sides["at_least"] = Constraint(
            "at_least", limit.name, cost, limit.at_least, per=per, side=-1.0
        )
    return sides


def _overall_cap(options: Options, queries: Queries) -> Cap:
    assert options.cap is not None
    return Cap("", _asking(queries), options.cap, options.cap_every)


def _human_cap(human: HumanOptions, queries: Queries) -> Cap:
    assert human.cap is not None
    return Cap(human.name, _asking(queries, human.name), human.cap, human.cap_every)


def _always(holder: Any, *, ever_asks: bool) -> bool:
    return True


def _never(holder: Any, *, ever_asks: bool) -> bool:
    return False


def _if_on_actions(limit: CostLimit, *, ever_asks: bool) -> bool:
    """A limit by signal is one on asking, unless it only rules out some actions taken alone."""
    return not limit.by_signal or (not ever_asks and limit.at_most == 0)


@dataclass(frozen=True)
class OptionRow:
    """What one option requires of a policy.

    An option that only closes choices has neither `constraints` nor a `cap`. `Problem.core` applies
    it.

    Attributes
    ----------
    name : str
        What `Solution.conflict` calls it.
    field : Field, HumanField or Entries
        Where `Options` holds it. To *lift* the option is to clear that field.
    constraints : callable, optional
        From the option's holder and the queries to its constraints, each under the name of the
        attribute that holds its limit. To *tighten* the option is to move that attribute.
    lowest_limit : float
        No limit is tightened to below this.
    cap : callable, optional
        From the holder and the queries to a hard cap, which a counter in the state enforces.
    binds_fixed_asking : callable
        From the holder and `ever_asks` to whether the agent that always asks, or the one that
        never does, is held to it. Leave the default for a limit on asking, which those baselines
        ignore, and give `_always` for one on actions.
    may_conflict : bool
        Whether it is lifted in the search for the cause of infeasibility.
    plannable : bool
        Whether `plan`, which solves a POMDP with no constraints, takes a problem that has it. Give
        False for a constraint, unless it is a budget: `plan` leaves those out and says so.
    """

    name: str
    field: OptionField
    constraints: Callable[[Any, Queries], dict[str, Constraint]] | None = None
    lowest_limit: float = 0.0
    cap: Callable[[Any, Queries], Cap] | None = None
    binds_fixed_asking: Callable[..., bool] = _never
    may_conflict: bool = True
    plannable: bool = True


# Constraints, caps and conflicts are listed in this order.
OPTION_TABLE = (
    OptionRow("deterministic", Field("deterministic"), binds_fixed_asking=_always),
    OptionRow("obey", Field("obey"), binds_fixed_asking=_always),
    OptionRow("never_ask", Field("never_ask")),
    OptionRow("must_ask", Field("must_ask")),
    OptionRow("human_budget", HumanField("budget"), constraints=_human_budget),
    OptionRow("max_asks", Field("max_asks"), constraints=_max_asks, plannable=False),
    OptionRow("cap", Field("cap", dependent=("cap_every",)), cap=_overall_cap),
    OptionRow("cap", HumanField("cap", dependent=("cap_every",)), cap=_human_cap),
    OptionRow("forbidden", Field("forbidden"), binds_fixed_asking=_always),
    OptionRow("group", Entries("groups"), constraints=_group_budget, plannable=False),
    OptionRow(
        "limit",
        Entries("limits"),
        constraints=_cost_limit,
        lowest_limit=-math.inf,
        binds_fixed_asking=_if_on_actions,
        plannable=False,
    ),
    OptionRow(
        "average", Field("average"), binds_fixed_asking=_always, may_conflict=False, plannable=False
    ),
    OptionRow(
        "max_memory",
        Field("max_memory"),
        binds_fixed_asking=_always,
        may_conflict=False,
        plannable=False,
    ),
)
"""`budget`, `ask_cost`, `horizon` and `memory` have no row: nothing lifts or refuses them."""


@dataclass(frozen=True, eq=False)
class Requirement:
    """A row of the table as a problem has it in force, for one `holder` such as a group."""

    row: OptionRow
    label: str
    holder: Any

    @property
    def name(self) -> str:
        return constraint_name(self.row.name, self.label)

    def constraints(self, queries: Queries) -> dict[str, Constraint]:
        """Return its constraints, by the attribute of the holder that is the limit of each."""
        if self.row.constraints is None:
            return {}
        return self.row.constraints(self.holder, queries)


def requirements_of(options: Options) -> list[Requirement]:
    """Return all that is in force, in the order of the table."""
    return [
        Requirement(row, label, holder)
        for row in OPTION_TABLE
        for label, holder in row.field.holders(options).items()
    ]


def constraints_of(options: Options, queries: Queries) -> tuple[Constraint, ...]:
    """Return every constraint but the overall budget, which each solve sets."""
    return tuple(
        constraint
        for requirement in requirements_of(options)
        for constraint in requirement.constraints(queries).values()
    )


def caps_of(options: Options, queries: Queries) -> list[Cap]:
    """Return the hard caps: that on all asks, and each human's own."""
    return [
        requirement.row.cap(requirement.holder, queries)
        for requirement in requirements_of(options)
        if requirement.row.cap is not None
    ]
