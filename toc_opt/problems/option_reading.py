"""Setting a problem's rules in the user's labels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from numbers import Real
from typing import Any

import numpy as np

from toc_opt.errors import InputError, unknown
from toc_opt.problems.indexing import PairIndex, repeated
from toc_opt.problems.limits import limit_cost, limit_schema
from toc_opt.problems.options import CostLimit, Group, HumanOptions, Options
from toc_opt.problems.problem import NO_ADVICE, Problem
from toc_opt.problems.selection import members, rule_table
from toc_opt.support.arrays import BoolArray, FloatArray
from toc_opt.support.validation import checked_number
from toc_opt.tables.table import Labels, Schema, fold

OPTIONS = tuple(option.name for option in fields(Options))
HUMAN_KEYS = tuple(option.name for option in fields(HumanOptions)[1:])
LIMIT_KEYS = ("at_most", "at_least", "per_step")
ASK_COST = Schema("ask_cost", ("state",), ("cost",))
FORBIDDEN = Schema("forbidden", ("state", "action"), ())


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
    forbidden : mapping from state to actions, or table (state, action)
        The actions that are not allowed.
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
        Each human's own rules. Those left out stay as they are.
    """
    if not options:
        return problem
    return replace(problem, rules=read_rules(PairIndex.of(problem), problem.rules, options))


def read_rules(index: PairIndex, rules: Options, options: Mapping[str, Any]) -> Options:
    """Return `rules` with the given options read against a problem's labels."""
    check_keys("options", options, OPTIONS)
    changes: dict[str, Any] = {}
    if "cap" in options and options["cap"] is None:
        changes["cap_every"] = None
    if "ask_cost" in options:
        rules = replace(rules, humans=tuple(replace(own, ask_cost=None) for own in rules.humans))
    for name, value in options.items():
        if value is None:
            value = getattr(Options(), name)
        elif name == "humans":
            value = _humans(index, rules.humans, value)
        elif name == "ask_cost":
            value = _ask_cost(index, value)
        elif name == "forbidden":
            value = forbidden_actions(index, value)
        elif name in ("must_ask", "never_ask"):
            value = members(index, name, value)
        elif name in ("limits", "groups"):
            if not isinstance(value, Mapping):
                raise InputError(f"{name} is {value!r}; expected a name for each, as {name}.NAME")
            read = _limit if name == "limits" else _group
            value = tuple(read(index, str(key), entry) for key, entry in value.items())
        changes[name] = value
    rules = replace(rules, **changes)
    required = rules.must_ask is not None and rules.must_ask.any()
    if index.queries.all_advice == (NO_ADVICE,) and (required or rules.obey):
        rule = "must_ask" if required else "obey"
        raise InputError(f"{rule} needs someone to ask, and the table 'human' is missing")
    return rules


def label_list(name: str, value: Any) -> Labels:
    """Return a list of labels as a column."""
    if not isinstance(value, list | tuple | set | range | np.ndarray):
        raise InputError(f"{name} is {value!r}; expected a list of labels")
    return Labels.of(value)


def _ask_cost(index: PairIndex, value: Any) -> FloatArray:
    if isinstance(value, Real):
        return np.full(len(index.states), checked_number("ask_cost", value, 0))
    if isinstance(value, Mapping) and all(
        isinstance(x, str) or not isinstance(x, Iterable) for x in value.values()
    ):
        value = {"state": list(value), "cost": list(value.values())}
    table = rule_table(index, value, ASK_COST)
    state = table.positions("state", index.states)
    table.refuse(repeated(state), "a duplicate")
    table.refuse(table.numbers["cost"] < 0, "is negative", "cost")
    return np.bincount(state, table.numbers["cost"], len(index.states)).astype(float)


def forbidden_actions(index: PairIndex, value: Any) -> BoolArray:
    """Return the actions that a table, or a mapping from state to actions, forbids by state."""
    headings = {*map(fold, value)} if isinstance(value, Mapping) else set()
    is_table = "action" in headings and headings & {"state", *map(fold, index.factors.names)}
    if isinstance(value, Mapping) and not is_table:
        cells = [
            (s, a)
            for s, actions in value.items()
            for a in label_list(f"forbidden[{s!r}]", actions).names
        ]
        value = {"state": [s for s, _ in cells], "action": [a for _, a in cells]}
    table = rule_table(index, value, FORBIDDEN)
    mask = np.zeros((len(index.states), len(index.actions)), dtype=bool)
    mask[table.positions("state", index.states), table.positions("action", index.actions)] = True
    return mask


def _group(index: PairIndex, name: str, entry: Any) -> Group:
    check_keys(f"groups.{name}", entry, ("states", "budget"), ("states", "budget"))
    return Group(name, members(index, f"groups.{name}", entry["states"]), entry["budget"])


def _limit(index: PairIndex, name: str, entry: Any) -> CostLimit:
    check_keys(f"limits.{name}", entry, ("table", *LIMIT_KEYS), ("table",))
    cost = limit_cost(index, rule_table(index, entry["table"], limit_schema(name)))
    return CostLimit(name, cost, **{key: entry[key] for key in LIMIT_KEYS if key in entry})


def _humans(
    index: PairIndex, before: Sequence[HumanOptions], changes: Any
) -> tuple[HumanOptions, ...]:
    rules = {human.name: human for human in before}
    check_keys("humans", changes, index.queries.humans)
    for name, entry in changes.items():
        check_keys(f"humans.{name}", entry, HUMAN_KEYS)
        rules[name] = replace(rules.get(name, HumanOptions(name)), **entry)
    return tuple(human for human in rules.values() if human != HumanOptions(human.name))
