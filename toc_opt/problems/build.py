"""Building a problem from its tables, flat or by factor."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from toc_opt.core.queries import SOLE_HUMAN, Queries
from toc_opt.errors import InputError
from toc_opt.problems.builder import Builder
from toc_opt.problems.factored import Declared, FactorTables, read_moves
from toc_opt.problems.indexing import PairIndex
from toc_opt.problems.option_reading import HUMAN_KEYS, check_keys, forbidden_actions, label_list
from toc_opt.problems.problem import FactoredSource, Problem
from toc_opt.problems.product import FlatProcess
from toc_opt.support.validation import checked_number
from toc_opt.tables.read import read_table
from toc_opt.tables.table import Schema, Table, fold, label

_SEEN = ("hidden", "advice")
_NEXT = ("next_hidden", "next_advice")
SCHEMAS = {
    schema.name: schema
    for schema in (
        Schema("start", ("state", *_SEEN), ("probability",), _SEEN, _SEEN),
        Schema("hidden", ("state", "hidden"), ("probability",)),
        Schema("human", ("state", *_SEEN), ("probability",), ("hidden",)),
        Schema(
            "transition",
            ("state", *_SEEN, "action", "next_state", *_NEXT),
            ("probability",),
            _SEEN + _NEXT,
            _NEXT,
        ),
        Schema("reward", ("state", *_SEEN, "action"), ("reward",), _SEEN),
        Schema("cost", ("state", *_SEEN, "action"), ("cost",), _SEEN),
    )
}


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
        Where episodes begin, and where each action leads.
    human : table, optional
        The chance of each piece of advice. With no human, the agent never asks.
    humans : mapping from name to a table, or to ``{"table": table, "budget": x, ...}``
        In place of `human`. The other keys are `budget`, `ask_cost`, `cap` and `cap_every`.
    hidden : table, optional
        The chance of each hidden value, where it is drawn afresh.
    reward, cost : table
        One of them: to maximise, or to minimise.
    factors : mapping, optional
        ``{"seen": [...], "hidden": [...]}`` names the columns that take the place of state and
        hidden. A further key, "values", maps any of them to its values in their order.
    next : mapping from factor to table
        Each factor's moves, in place of `transition` and `hidden`.
    terminal : list of states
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
    given = {"start": start, "hidden": hidden, "human": human, "transition": transition}
    given |= {"reward": reward, "cost": cost}
    sources = {key: (x, SCHEMAS[key]) for key, x in given.items() if x is not None}
    keys = {SOLE_HUMAN: "human"}
    if humans is not None:
        if human is not None:
            raise InputError("humans takes the place of human; give one of them")
        said, options["humans"] = _split_humans(humans)
        keys = {who: "human" if len(said) == 1 else f"humans.{who}" for who in said}
        for who, source in said.items():
            sources[keys[who]] = source, replace(SCHEMAS["human"], name=f"humans.{who}")
    declared = None if factors is None else Declared.read(factors)
    if declared and next is not None:
        tables = {key: read_table(x, _small(declared, own)) for key, (x, own) in sources.items()}
        moves = read_moves(declared, next)
        _check_tables(*tables.values(), *moves.values())
        small = FactorTables(declared, tables, moves, terminal)
        parts = {"factors": small.seen, "hidden_factors": small.hidden}
        builder = _multiplied_out(FlatProcess(small.process), keys, options, **parts)
        problem = builder.problem(name, discount, options)
        return replace(problem, origin=FactoredSource.of(problem, moves, tables))
    read = declared.read_flat if declared else read_table
    tables = {key: read(source, schema) for key, (source, schema) in sources.items()}
    _check_tables(*tables.values())
    builder = Builder(tables, tuple(label_list("terminal", terminal).names), keys)
    if declared:
        builder.index = replace(
            builder.index,
            factors=declared.of_labels(declared.seen, builder.states),
            hidden_factors=declared.of_labels(declared.hidden, builder.index.hidden),
        )
    return builder.problem(name, discount, options)


def checked_discount(discount: float | None, options: Mapping[str, Any]) -> float:
    """Return the discount, which is 1 under the option `average`."""
    if (discount is None) != bool(options.get("average")):
        both = "average takes the place of discount; give one of them"
        raise InputError("give a discount, or average = true" if discount is None else both)
    return 1.0 if discount is None else checked_number("discount", discount, 0, 1)


def _multiplied_out(
    product: FlatProcess, humans: Mapping[str, str], options: Mapping[str, Any], **factors: Any
) -> Builder:
    """Return the builder of a product's tables. `humans` gives the key of each one's table."""
    forbidden = None
    if options.get("forbidden") is not None:
        none, actions = np.zeros(0, dtype=int), tuple(product.process.values["action"])
        index = PairIndex(
            product.states, (), actions, none, none, "hidden", Queries((), ()), **factors
        )
        forbidden = forbidden_actions(index, options["forbidden"])
    builder = Builder(product.tables(forbidden), tuple(product.terminal), humans)
    builder.index = replace(builder.index, **factors)
    return builder


def _small(declared: Declared, flat: Schema) -> Schema:
    """Return the schema of a table that names only the factors on which it depends."""
    own = [] if "advice" in flat.optional else ["advice"]
    parents = ["action"] * ("action" in flat.labels)
    return declared.small_schema(flat.name, own, flat.numbers[0], *parents)


def _check_tables(*tables: Table) -> None:
    for table in tables:
        if not len(table):
            raise InputError(f"{table.name}: the table has no rows")
        if "probability" in table:
            table.refuse(table.numbers["probability"] < 0, "is negative", "probability")


def _split_humans(humans: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return each human's table, and each one's own rules."""
    if (
        not isinstance(humans, Mapping)
        or not humans
        or len({*map(label, humans)} - {""}) < len(humans)
    ):
        raise InputError("humans needs a name of its own for each, as humans.NAME")
    tables, rules = {}, {}
    for name, entry in zip(map(label, humans), humans.values(), strict=True):
        if not isinstance(entry, Mapping) or {"state", "probability"} & {*map(fold, entry)}:
            entry = {"table": entry}
        check_keys(f"humans.{name}", entry, ("table", *HUMAN_KEYS), ("table",))
        tables[name] = entry["table"]
        rules[name] = {key: value for key, value in entry.items() if key != "table"}
    return tables, rules
