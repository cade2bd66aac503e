"""Picking states, by their labels or by the values of their factors."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from toc_opt.core.dynamics import check_size
from toc_opt.errors import InputError, listing
from toc_opt.problems.indexing import PairIndex
from toc_opt.support.arrays import BoolArray, ranges
from toc_opt.tables.factors import Factors, row_keys, with_factor_columns
from toc_opt.tables.labels import label_among, listed
from toc_opt.tables.read import read_table
from toc_opt.tables.table import Labels, Schema, Table


def labels_and_choices(
    where: str, given: Any, factors: Factors, states: Collection[str]
) -> tuple[list[str], list[dict[str, BoolArray]]]:
    """Return the labels in a list of states, and the values that its other entries pick.

    Those are mappings from factor to values, or text such as ``gauge=high,load=light`` that is
    not among the `states`. One entry may stand for the list.
    """
    if isinstance(given, Mapping) and not factors:
        raise InputError(f"{where} is {given!r}; expected a list of labels")
    labels = []
    choices = []
    for entry in listed(given, states):
        text = label_among(entry, states)
        choice = entry if isinstance(entry, Mapping) else _choice_in(text, factors, states)
        if choice is None:
            labels.append(text)
        else:
            choices.append(factors.chosen(where, choice))
    return labels, choices


def _choice_in(text: str, factors: Factors, states: Collection[str]) -> dict[str, list[str]] | None:
    """Return what ``factor=value,...`` picks, or None if the text is a label."""
    if not factors or "=" not in text or text in states:
        return None
    choice: dict[str, list[str]] = {}
    for term in text.split(","):
        name, equals, value = term.partition("=")
        if not equals:
            return None
        choice.setdefault(name.strip(), []).append(value)
    first_name = next(iter(choice))
    may_be_label = not states and first_name not in factors.names  # the states are not yet known
    return None if may_be_label else choice


def picked_states(index: PairIndex, where: str, given: Any) -> BoolArray:
    """Return which states a list picks."""
    labels, choices = labels_and_choices(where, given, index.factors, index.state_set)
    named = Table(where, {"state": Labels.of(labels)}, {}).positions("state", index.states)
    picked = np.bincount(named, minlength=len(index.states)) > 0
    for choice in choices:
        fits = [wanted[index.state_columns[factor].codes] for factor, wanted in choice.items()]
        picked |= np.logical_and.reduce(fits)
    return picked


def read_option_table(index: PairIndex, source: Any, schema: Schema) -> Table:
    """Read an option's table. A row that names factors becomes one for each state that fits it."""
    hidden_factors = index.hidden_factors.names if "hidden" in schema.labels else ()
    factors = index.factors.names + hidden_factors
    if not factors:
        return read_table(source, schema)
    table = read_table(source, with_factor_columns(schema, factors))
    if "state" in table:
        table = _with_choices_spelt_out(index, table)
    if any(name in table for name in factors):
        by_pair = any(name in table for name in ("hidden", *hidden_factors))
        return _joined_with(table, _pair_columns(index) if by_pair else _state_columns(index))
    if "state" not in table and "state" not in schema.optional:
        known = listing(("state", *index.factors.names))
        raise InputError(f"{table.name}: no column to pick states by; give one of {known}")
    return table


def _state_columns(index: PairIndex) -> dict[str, Labels]:
    """Return the label of each state, and its value of each factor."""
    return {"state": Labels(np.arange(len(index.states)), index.states)} | index.state_columns


def _pair_columns(index: PairIndex) -> dict[str, Labels]:
    """Return the state and the hidden value of each pair, and its value of each factor."""
    of_hidden = {"hidden": Labels(np.arange(len(index.hidden)), index.hidden)}
    of_hidden |= index.hidden_factors.columns(index.hidden)
    columns = {name: column[index.pair_state] for name, column in _state_columns(index).items()}
    return columns | {name: column[index.pair_hidden] for name, column in of_hidden.items()}


def _with_choices_spelt_out(index: PairIndex, table: Table) -> Table:
    """Return the table with a row for each state that text such as ``gauge=high`` picks."""
    cells = table.labels["state"]
    if not any(_choice_in(text, index.factors, index.state_set) for text in cells.names):
        return table
    picked = [np.flatnonzero(picked_states(index, table.name, [text])) for text in cells.tolist()]
    copies = [len(states) for states in picked]
    table = table.take(np.repeat(np.arange(len(table)), copies))
    states = Labels(np.concatenate(picked), index.states)
    return Table(table.name, {**table.labels, "state": states}, table.numbers)


def _joined_with(table: Table, columns: Mapping[str, Labels]) -> Table:
    """Return a copy of each row for each state or pair of `columns` that agrees with it."""
    shared = [name for name in columns if name in table]
    sizes = [len(columns[name].names) for name in shared]
    wanted_codes = [table.positions(name, columns[name].names) for name in shared]
    wanted_keys = row_keys(wanted_codes, sizes, len(table))
    keys = row_keys([columns[name].codes for name in shared], sizes, len(columns["state"]))
    order = np.argsort(keys, kind="stable")
    keys = keys[order]

    first = np.searchsorted(keys, wanted_keys)
    counts = np.searchsorted(keys, wanted_keys, side="right") - first
    check_size(f"{table.name}: the rows for every state", counts.sum())
    table = table.take(np.repeat(np.arange(len(table)), counts))
    match = order[ranges(first, counts)]
    labels = {name: columns[name][match] for name in ("state", "hidden") if name in columns}
    labels |= {name: cells for name, cells in table.labels.items() if name not in columns}
    return Table(table.name, labels, table.numbers)
