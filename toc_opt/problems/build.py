"""Building a problem from its tables, flat or by factor."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from toc_opt.core.queries import SOLE_HUMAN, Queries
from toc_opt.errors import InputError
from toc_opt.problems.acting_humans import with_advice_tables
from toc_opt.problems.builder import Builder
from toc_opt.problems.factored import DeclaredFactors, FactorTables, read_moves
from toc_opt.problems.factored_source import FactoredSource
from toc_opt.problems.indexing import PairIndex
from toc_opt.problems.omitted import with_states
from toc_opt.problems.option_reading import (
    HUMAN_KEYS,
    check_keys,
    forbidden_has_human,
    read_forbidden,
)
from toc_opt.problems.problem import Problem
from toc_opt.problems.product import FlatProcess
from toc_opt.support.validation import checked_number
from toc_opt.tables.labels import label
from toc_opt.tables.read import read_table
from toc_opt.tables.table import Schema, Table, fold, label_list

_HIDDEN = ("hidden", "advice")
"""Either may head the hidden values."""

_NEXT_HIDDEN = ("next_hidden", "next_advice")
_CHANCE = ("probability",)

_PAIR = ("state", *_HIDDEN)

_STEP = (*_PAIR, "human", "action")
"""What a move or a reward may depend on. A blank human is nobody."""


SCHEMAS = {
    schema.name: schema
    for schema in (
        Schema("start", _PAIR, _CHANCE, optional=_PAIR, blank=_HIDDEN),
        Schema("hidden", ("state", "hidden"), _CHANCE, optional=("state",)),
        Schema("human", _PAIR, _CHANCE, optional=("state", "hidden")),
        Schema(
            "transition",
            (*_STEP, "next_state", *_NEXT_HIDDEN),
            _CHANCE,
            optional=(*_STEP, "next_state", *_NEXT_HIDDEN),
            blank=("human", *_NEXT_HIDDEN),
        ),
        Schema("reward", _STEP, ("reward",), optional=_STEP, blank=("human",)),
        Schema("cost", _STEP, ("cost",), optional=_STEP, blank=("human",)),
    )
}


class _GivenTable(NamedTuple):
    """A table in any form that can be read, and the columns that it may have."""

    source: Any
    schema: Schema


def from_frames(
    *,
    discount: float | None = None,
    start: Any,
    transition: Any = None,
    human: Any = None,
    humans: Mapping[str, Any] | None = None,
    hidden: Any = None,
    reward: Any = None,
    cost: Any = None,
    factors: Mapping[str, Any] | None = None,
    next: Mapping[str, Any] | None = None,
    terminal: Any = (),
    name: str = "problem",
    **options: Any,
) -> Problem:
    """Build a problem from tables with the columns of a problem file.

    Each table is a data frame, a mapping from column to values, a list of records or a path.

    Parameters
    ----------
    discount : float
        Give it, or the option ``average=True``.
    start, transition : table
        Where episodes begin, and where each action leads. `transition`, `next`, `reward` and
        `cost` may have a column `human`, for who was asked on the step; it is blank for nobody.
    human : table, optional
        The chance of each piece of advice. With none, and no column `human`, the agent never asks.
    humans : mapping from name to a table, or to ``{"table": table, "budget": x, ...}``
        In place of `human`. The other keys are `budget`, `ask_cost`, `cap` and `cap_every`.
        One who only acts needs no table, so that ``{}`` will do.
    hidden : table, optional
        The chance of each hidden value, where it is drawn afresh.
    reward, cost : table
        One of them: to maximise, or to minimise.
    factors : mapping, optional
        ``{"seen": [...], "hidden": [...]}`` names the columns that take the place of state and
        hidden, and either may be left out. A further key, "values", maps any of them to its values
        in their order.
    next : mapping from factor to table
        Each factor's moves, in place of `transition` and `hidden`.
    terminal : state, or list of states
        With `next`, it may pick them by seen factors, as the lists of `with_rules` do.
    name : str
        What reports call the problem.
    **options
        Those of `with_rules`.
    """
    discount = checked_discount(discount, options)
    if (reward is None) == (cost is None):
        raise InputError("a problem needs either a reward table or a cost table")
    if next is None and transition is None:
        raise InputError("a problem needs a transition table, or factors and their tables next")
    if next is not None and (factors is None or transition is not None or hidden is not None):
        raise InputError("next needs factors, and takes the place of transition and hidden")
    sources = {
        "start": start,
        "hidden": hidden,
        "human": human,
        "transition": transition,
        "reward": reward,
        "cost": cost,
    }
    given = {
        key: _GivenTable(source, SCHEMAS[key])
        for key, source in sources.items()
        if source is not None
    }
    human_keys = {SOLE_HUMAN: "human"}
    if humans is not None:
        if human is not None:
            raise InputError("humans takes the place of human; give one of them")
        human_tables, options["humans"] = _split_humans(humans)
        human_keys = {
            who: "human" if len(humans) == 1 else f"humans.{who}" for who in options["humans"]
        }
        given |= {human_keys[who]: table for who, table in human_tables.items()}

    declared = None if factors is None else DeclaredFactors.read(factors)
    tables, moves = _read_tables(given, declared, next)
    if any(key not in tables for key in human_keys.values()):
        can_act = any("human" in table for table in (*tables.values(), *moves.values()))
        seen = () if declared is None else declared.seen
        can_act = can_act or forbidden_has_human(options.get("forbidden"), seen)
        tables = with_advice_tables(tables, human_keys, can_act=can_act, listed=humans is not None)
    if declared is None or next is None:
        builder = _flat_builder(tables, declared, terminal, human_keys)
        return builder.problem(name, discount, options)
    small_tables = FactorTables(declared, tables, moves, terminal, tuple(human_keys))
    builder = _factored_builder(small_tables, human_keys, options.get("forbidden"))
    problem = builder.problem(name, discount, options)
    return replace(problem, origin=FactoredSource.of(problem, moves, tables))


def checked_discount(discount: float | None, options: Mapping[str, Any]) -> float:
    """Return the discount, which is 1 under the option `average`."""
    if options.get("average"):
        if discount is not None:
            raise InputError("average takes the place of discount; give one of them")
        return 1.0
    if discount is None:
        raise InputError("give a discount, or average = true")
    return checked_number("discount", discount, 0, 1)


def _read_tables(
    given: Mapping[str, _GivenTable], declared: DeclaredFactors | None, next_tables: Any
) -> tuple[dict[str, Table], dict[str, Table]]:
    """Return the given tables, and each factor's moves if there are any."""
    if declared is None or next_tables is None:
        read = read_table if declared is None else declared.read_flat
        tables = with_states({key: read(*table) for key, table in given.items()})
        moves = {}
    else:
        tables = {key: declared.read_small(*table) for key, table in given.items()}
        moves = read_moves(declared, next_tables)
    _check_tables(*tables.values(), *moves.values())
    return tables, moves


def _flat_builder(
    tables: dict[str, Table],
    declared: DeclaredFactors | None,
    terminal: Any,
    human_keys: Mapping[str, str],
) -> Builder:
    """Return the builder of tables with a row for each state, which may be written as factors."""
    arrivals = tables["transition"].labels["next_state"].names
    ends = label_list("terminal", terminal, arrivals)
    builder = Builder(tables, tuple(ends.names), human_keys)
    if declared is not None:
        builder.index = replace(
            builder.index,
            factors=declared.of_labels(declared.seen, builder.states),
            hidden_factors=declared.of_labels(declared.hidden, builder.index.hidden),
        )
    return builder


def _factored_builder(
    small_tables: FactorTables, human_keys: Mapping[str, str], forbidden: Any
) -> Builder:
    """Return the builder of the tables that the factors multiply out to."""
    flat = FlatProcess(small_tables.process)
    if forbidden is not None:  # it is read ahead of the other options, since it excuses rows
        no_pairs = np.zeros(0, dtype=int)
        states_and_choices = PairIndex(
            states=flat.states,
            hidden=(),
            actions=flat.actions,
            pair_state=no_pairs,
            pair_hidden=no_pairs,
            column="hidden",
            queries=Queries(tuple(human_keys), ((),) * len(human_keys)),
            factors=small_tables.seen,
        )
        forbidden = read_forbidden(states_and_choices, "forbidden", forbidden)
    builder = Builder(flat.tables(forbidden), flat.terminal, human_keys)
    builder.index = replace(
        builder.index, factors=small_tables.seen, hidden_factors=small_tables.hidden
    )
    return builder


def _check_tables(*tables: Table) -> None:
    for table in tables:
        if not len(table):
            raise InputError(f"{table.name}: the table has no rows")
        if "probability" in table:
            table.refuse(table.numbers["probability"] < 0, "is negative", "probability")


def _split_humans(humans: Any) -> tuple[dict[str, _GivenTable], dict[str, Any]]:
    """Return the table of each human who has one, and each one's own options."""
    names = [label(name) for name in humans] if isinstance(humans, Mapping) else []
    are_distinct = len(set(names)) == len(names)
    if not names or "" in names or not are_distinct:
        raise InputError("humans needs a name of its own for each, as humans.NAME")
    tables = {}
    options = {}
    for name, entry in zip(names, humans.values(), strict=True):
        where = f"humans.{name}"
        if _is_bare_table(entry):
            entry = {"table": entry}
        check_keys(where, entry, ("table", *HUMAN_KEYS))
        if "table" in entry:
            tables[name] = _GivenTable(entry["table"], replace(SCHEMAS["human"], name=where))
        options[name] = {key: value for key, value in entry.items() if key != "table"}
    return tables, options


def _is_bare_table(entry: Any) -> bool:
    """Return whether a human's entry is just a table, which may be a mapping of columns."""
    if not isinstance(entry, Mapping):
        return True
    return any(fold(heading) in ("state", "probability") for heading in entry)
