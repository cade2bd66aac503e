"""Picking states, by their labels or by the values of their factors."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from toc_opt.core.dynamics import check_size
from toc_opt.errors import InputError, listing
from toc_opt.problems.indexing import PairIndex
from toc_opt.support.arrays import BoolArray, ranges
from toc_opt.tables.factors import Factors, row_keys, with_factor_columns
from toc_opt.tables.read import read_table
from toc_opt.tables.table import Labels, Schema, Table, label


def choices_in(
    where: str, given: Any, factors: Factors, states: Collection[str]
) -> tuple[list[str], list[dict[str, BoolArray]]]:
    """Return the labels in a list of states, and the values that its other entries pick.

    Those are mappings from factor to values, or text such as ``gauge=high,load=light`` that is
    not among the `states`. One mapping may stand for the list.
    """
    entries = [given] if isinstance(given, Mapping) and factors else given
    if isinstance(entries, str | Mapping) or not isinstance(entries, Iterable):
        raise InputError(f"{where} is {given!r}; expected a list of labels")
    labels, choices = [], []
    for entry in entries:
        choice = entry if isinstance(entry, Mapping) else _typed(label(entry), factors, states)
        if choice is None:
            labels.append(label(entry))
        else:
            choices.append(factors.chosen(where, choice))
    return labels, choices


def _typed(text: str, factors: Factors, states: Collection[str]) -> dict[str, list[str]] | None:
    """Return what ``factor=value,...`` picks, or None if the text is a label."""
    terms = [term.partition("=") for term in text.split(",")] if factors and "=" in text else []
    if not terms or text in states or not all(equals for _, equals, _ in terms):
        return None
    if not states and terms[0][0].strip() not in factors.names:
        return None
    choice: dict[str, list[str]] = {}
    for name, _, value in terms:
        choice.setdefault(name.strip(), []).append(value)
    return choice


def members(index: PairIndex, where: str, given: Any) -> BoolArray:
    """Return which states a list picks."""
    labels, choices = choices_in(where, given, index.factors, index.state_set)
    named = Table(where, {"state": Labels.of(labels)}, {}).positions("state", index.states)
    inside = np.bincount(named, minlength=len(index.states)) > 0
    for choice in choices:
        inside |= np.logical_and.reduce(
            [picked[index.state_columns[name].codes] for name, picked in choice.items()]
        )
    return inside


def rule_table(index: PairIndex, source: Any, schema: Schema) -> Table:
    """Read a rule's table. A row that names factors becomes one for each state that fits it."""
    if not index.factors:
        return read_table(source, schema)
    hidden = index.hidden_factors.names * ("hidden" in schema.labels)
    table = read_table(source, with_factor_columns(schema, index.factors.names + hidden))
    if "state" in table:
        table = _typed_rows(index, table)
    named = [name for name in (*index.factors.names, *hidden) if name in table]
    if not named:
        if "state" not in table and "state" not in schema.optional:
            known = listing(("state", *index.factors.names))
            raise InputError(f"{table.name}: no column to pick states by; give one of {known}")
        return table
    places = {"state": Labels(np.arange(len(index.states)), index.states)}
    columns = places | index.state_columns
    if any(name in table for name in ("hidden", *hidden)):
        columns = {name: column[index.pair_state] for name, column in columns.items()}
        own = {"hidden": Labels(np.arange(len(index.hidden)), index.hidden)}
        own |= index.hidden_factors.columns(index.hidden)
        columns |= {name: column[index.pair_hidden] for name, column in own.items()}
    return _matched(table, columns)


def _typed_rows(index: PairIndex, table: Table) -> Table:
    """Return the table with a row for each state that text such as ``gauge=high`` picks."""
    cells = table.labels["state"]
    if not any(_typed(text, index.factors, index.state_set) for text in cells.names):
        return table
    picked = [np.flatnonzero(members(index, table.name, [text])) for text in cells.tolist()]
    table = table.take(np.repeat(np.arange(len(table)), list(map(len, picked))))
    states = Labels(np.concatenate(picked), index.states)
    return Table(table.name, {**table.labels, "state": states}, table.numbers)


def _matched(table: Table, columns: Mapping[str, Labels]) -> Table:
    """Return a copy of each row for each row of `columns` that agrees with it."""
    shared = [name for name in columns if name in table]
    sizes = [len(columns[name].names) for name in shared]
    wanted = [table.positions(name, columns[name].names) for name in shared]
    keys = row_keys([columns[name].codes for name in shared], sizes, len(columns["state"]))
    order, own = np.argsort(keys, kind="stable"), row_keys(wanted, sizes, len(table))
    first = np.searchsorted(keys[order], own)
    counts = np.searchsorted(keys[order], own, side="right") - first
    check_size(f"{table.name}: the rows for every state", counts.sum())
    table, place = (
        table.take(np.repeat(np.arange(len(table)), counts)),
        order[ranges(first, counts)],
    )
    labels = {name: columns[name][place] for name in ("state", "hidden") if name in columns}
    labels |= {name: cells for name, cells in table.labels.items() if name not in columns}
    return Table(table.name, labels, table.numbers)
