"""Reading modelling options in the user's labels, into `Options`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from numbers import Real
from typing import Any

import numpy as np

from toc_opt.errors import InputError, listing, unknown
from toc_opt.problems.estimates import keeping_limits_from_log
from toc_opt.problems.indexing import PairIndex, repeated
from toc_opt.problems.limits import limit_cost, limit_schema
from toc_opt.problems.options import (
    CostLimit,
    Group,
    HumanOptions,
    Options,
    set_fields,
    simplest_forbidden,
)
from toc_opt.problems.problem import NO_ADVICE, Problem
from toc_opt.problems.selection import picked_states, read_option_table
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray
from toc_opt.support.validation import checked_number
from toc_opt.tables.factors import with_factor_columns
from toc_opt.tables.frames import is_column, is_pandas
from toc_opt.tables.labels import label, label_among
from toc_opt.tables.read import read_table
from toc_opt.tables.table import Schema, fold, label_list

OPTIONS = tuple(option.name for option in fields(Options))
HUMAN_KEYS = tuple(option.name for option in fields(HumanOptions) if option.name != "name")
LIMIT_KEYS = ("at_most", "at_least", "per_step")
ASK_COST = Schema("ask_cost", labels=("state",), numbers=("cost",))
FORBIDDEN = Schema(
    "forbidden",
    labels=("state", "human", "action"),
    numbers=(),
    optional=("state", "human"),
    blank=("human",),
)


def check_keys(where: str, given: Any, known: Sequence[str], required: Sequence[str] = ()) -> None:
    """Refuse anything but a mapping with known keys, the required ones among them."""
    if not isinstance(given, Mapping):
        raise InputError(f"{where} is {given!r}; expected the keys {', '.join(known)}")
    for key in given:
        if key not in known:
            raise InputError(f"{where}: {unknown('key', str(key), known)}")
    for key in required:
        if key not in given:
            raise InputError(f"{where}: the key {key!r} is missing")


def with_rules(problem: Problem, **options: Any) -> Problem:
    """Return the problem with some modelling options changed. None clears an option.

    Where states have factors, a list of states may hold, or be, a mapping from factor to values,
    such as ``{"gauge": ["high", "top"]}``. A table may have any factors in place of state.

    Parameters
    ----------
    problem : Problem
    **options
        Any of those below.
    budget : float
        The largest share of steps with an ask.
    ask_cost : float, mapping from state to cost, or table (state, cost)
        States left out cost nothing. It replaces the humans' own costs, unless `humans` sets them.
    max_asks : float
        The most expected discounted asks per episode.
    limits : mapping from name to ``{"table": table, "at_most": x, "at_least": y}``
        The table has the columns [state], [hidden], [human], [advice], action, cost; rows left
        out cost nothing. With ``"per_step": True`` the limits are on the mean over the steps.
    groups : mapping from name to ``{"states": [...], "budget": share}``
        A budget for the steps spent in some states.
    forbidden : mapping from state to actions, or table (state, [human], action)
        The actions that are not allowed. With `human`, a row holds only after that human is asked,
        or if it is blank when nobody is; `state` may then be left out, for every state.
    must_ask, never_ask : list of states
        Where the agent always asks, and where it never does.
    obey : bool
        An ask hands control to the human.
    deterministic : bool
        Allow no random choices.
    horizon : int
        The number of steps after which every episode ends.
    cap, cap_every : int
        The most asks that an episode ever has, or with `cap_every` each block of so many steps.
    average : bool
        Judge by the long-run average per step, in place of the discounted total.
    memory : bool
        Optimise, and bound, over all policies, and not only over tables.
    max_memory : int
        The most memory values that a policy may have. It implies `memory`.
    humans : mapping from name to ``{"budget": x, "ask_cost": y, "cap": n, "cap_every": m}``
        Each human's own options. Those left out stay as they are.
    """
    if not options:
        return problem
    rules = read_options(PairIndex.of(problem), problem.rules, options)
    return replace(problem, rules=rules, given_options=problem.given_options.union(options))


def with_added(problem: Problem, **options: Any) -> Problem:
    """Return the problem with more in `must_ask`, `never_ask` or `forbidden`, beside its own."""
    if not options:
        return problem
    index = PairIndex.of(problem)
    masks: dict[str, Any] = {}
    for name, given in options.items():
        added = getattr(read_options(index, problem.rules, {name: given}), name)
        own = getattr(problem.rules, name)
        masks[name] = added if own is None else _either(added, own)
    return replace(problem, rules=replace(problem.rules, **masks))


def _either(one: BoolArray, other: BoolArray) -> BoolArray:
    """Return the union of two masks. Of what is forbidden, either may have an axis of queries."""
    if max(one.ndim, other.ndim) < 3:
        return one | other
    by_query = (len(one), -1, one.shape[-1])
    return simplest_forbidden(one.reshape(by_query) | other.reshape(by_query))


def read_options(index: PairIndex, before: Options, given: Mapping[str, Any]) -> Options:
    """Return the options from `before`, with those `given` read against a problem's labels."""
    check_keys("options", given, OPTIONS)
    changes: dict[str, Any] = {}
    if "cap" in given and given["cap"] is None:
        changes["cap_every"] = None
    if "ask_cost" in given:
        changes["humans"] = tuple(replace(human, ask_cost=None) for human in before.humans)

    for name, value in given.items():
        if value is None:
            changes[name] = getattr(Options, name)
        elif name == "humans":  # the only option that is merged with what was there
            changes[name] = _read_humans(index, changes.get(name, before.humans), value)
        elif name in READERS:
            changes[name] = READERS[name](index, name, value)
        else:
            changes[name] = value
    if "limits" in changes:
        changes["limits"] = keeping_limits_from_log(before, changes["limits"])
    options = replace(before, **changes)
    _check_someone_to_ask(index, options)
    return options


def _check_someone_to_ask(index: PairIndex, options: Options) -> None:
    if index.queries.all_advice != (NO_ADVICE,):
        return
    needs_someone = {
        "must_ask": options.must_ask is not None and options.must_ask.any(),
        "obey": options.obey,
        "forbidden: the column 'human'": options.forbids_by_query,
    }
    for name, needs in needs_someone.items():
        if needs:
            raise InputError(f"{name} needs someone to ask, and the table 'human' is missing")


def _read_ask_cost(index: PairIndex, name: str, given: Any) -> FloatArray:
    if isinstance(given, Real):
        return np.full(len(index.states), checked_number(name, given, 0))
    if is_pandas(given) and given.ndim == 1 and not _is_indexed_by_factors(index, given):
        given = {"state": given.index, "cost": given}
    elif isinstance(given, Mapping) and not any(map(is_column, given.values())):
        states = label_list(name, list(given), index.state_set)
        given = {"state": states.tolist(), "cost": list(given.values())}
    table = read_option_table(index, given, ASK_COST)
    state = table.positions("state", index.states)
    table.refuse(repeated(state), "a duplicate")
    table.refuse(table.numbers["cost"] < 0, "is negative", "cost")
    return np.bincount(state, table.numbers["cost"], len(index.states)).astype(float)


def _is_indexed_by_factors(index: PairIndex, series: Any) -> bool:
    return set(series.index.names) <= set(index.factors.names)


def read_forbidden(index: PairIndex, name: str, given: Any) -> BoolArray:
    """Return the actions that a table, or a mapping from state to actions, forbids.

    They are by state, and also by query if that makes a difference.
    """
    if isinstance(given, Mapping) and not _has_headings_of_forbidden(index, given):
        columns: dict[str, list[Any]] = {"state": [], "action": []}
        for value, listed in given.items():
            actions = label_list(f"{name}[{value!r}]", listed, index.actions).names
            columns["state"] += [label_among(value, index.state_set)] * len(actions)
            columns["action"] += actions
        given = columns
    table = read_option_table(index, given, FORBIDDEN)
    state: IntArray | slice = slice(None)
    if "state" in table:
        state = table.positions("state", index.states)
    elif "human" not in table and len(index.states) > 1:
        known = listing(("state", *index.factors.names))
        raise InputError(f"{table.name}: no column to pick states by; give one of {known}")
    forbidden = np.zeros((len(index.states), index.choices(table)), dtype=bool)
    forbidden[state, index.choice_of_rows(table)] = True
    return simplest_forbidden(forbidden.reshape(len(index.states), -1, len(index.actions)))


def forbidden_has_human(given: Any, factors: Sequence[str]) -> bool:
    """Return whether the option `forbidden` has a column `human`, before any labels are known."""
    if given is None:
        return False
    if isinstance(given, Mapping):
        return {"human", "action"} <= set(map(fold, given))
    return "human" in read_table(given, with_factor_columns(FORBIDDEN, factors))


def _has_headings_of_forbidden(index: PairIndex, given: Mapping[Any, Any]) -> bool:
    headings = set(map(fold, given))
    other_headings = {"state", "human", *map(fold, index.factors.names)}
    return "action" in headings and not headings.isdisjoint(other_headings)


def _named_entries(name: str, given: Any) -> list[tuple[str, Any]]:
    if not isinstance(given, Mapping):
        raise InputError(f"{name} is {given!r}; expected a name for each, as {name}.NAME")
    return [(label(key), entry) for key, entry in given.items()]


def _read_groups(index: PairIndex, name: str, given: Any) -> tuple[Group, ...]:
    groups = []
    for group, entry in _named_entries(name, given):
        where = f"{name}.{group}"
        check_keys(where, entry, ("states", "budget"), required=("states", "budget"))
        groups.append(Group(group, picked_states(index, where, entry["states"]), entry["budget"]))
    return tuple(groups)


def _read_limits(index: PairIndex, name: str, given: Any) -> tuple[CostLimit, ...]:
    limits = []
    for limit, entry in _named_entries(name, given):
        check_keys(f"{name}.{limit}", entry, ("table", *LIMIT_KEYS), required=("table",))
        table = read_option_table(index, entry["table"], limit_schema(limit))
        settings = {key: entry[key] for key in LIMIT_KEYS if key in entry}
        limits.append(CostLimit(limit, limit_cost(index, table), **settings))
    return tuple(limits)


def _read_humans(
    index: PairIndex, before: Sequence[HumanOptions], given: Any
) -> tuple[HumanOptions, ...]:
    """Return the own options of those humans who have any."""
    given = dict(_named_entries("humans", given))
    check_keys("humans", given, index.queries.humans)
    humans = {human.name: human for human in before}
    for name, entry in given.items():
        check_keys(f"humans.{name}", entry, HUMAN_KEYS)
        humans[name] = replace(humans.get(name, HumanOptions(name)), **entry)
    return tuple(human for human in humans.values() if set_fields(human))


READERS: dict[str, Callable[[PairIndex, str, Any], Any]] = {
    "ask_cost": _read_ask_cost,
    "limits": _read_limits,
    "groups": _read_groups,
    "forbidden": read_forbidden,
    "must_ask": picked_states,
    "never_ask": picked_states,
}
"""From a problem's labels, an option's name and the user's value to the field of `Options`.

A plain number or a switch needs no reader.
"""
