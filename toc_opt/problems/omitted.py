"""Filling in the columns that a problem's tables may leave out, where they play no part."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from toc_opt.core.dynamics import check_size
from toc_opt.errors import InputError
from toc_opt.tables.table import Labels, Table

NOTHING_SEEN = "any"
"""The one state of a problem in which the agent sees nothing unless it asks."""

NOTHING_HIDDEN = "none"
"""The one hidden value of a problem in which the agent sees everything."""

ONLY_ACTION = "proceed"
"""The one action of a problem in which the only decision is whom to ask."""


def with_states(tables: Mapping[str, Table]) -> dict[str, Table]:
    """Return flat tables that all have states: the one `NOTHING_SEEN`, if none names any."""
    columns = {
        key: ("state", "next_state") if key == "transition" else ("state",) for key in tables
    }
    sees_something = any(name in tables[key] for key in tables for name in columns[key])
    filled = {}
    for key, table in tables.items():
        lacking = [name for name in columns[key] if name not in table]
        if lacking and sees_something:
            present = ", ".join([*table.labels, *table.numbers])
            raise InputError(f"{table.name}: no column {lacking[0]!r} among: {present}")
        if lacking:
            same = Labels(np.zeros(len(table), dtype=np.int32), (NOTHING_SEEN,))
            table = replace(table, labels={**dict.fromkeys(lacking, same), **table.labels})
        filled[key] = table
    return filled


def has_column(table: Table, column: str) -> bool:
    """Return whether a table has a column for the present value, or for the next."""
    return column in table or f"next_{column}" in table


def advice_stands_in(tables: Mapping[str, Table], human_keys: Collection[str]) -> bool:
    """Return whether advice takes the place of hidden values in a table that is no human's."""
    others = (table for key, table in tables.items() if key not in human_keys)
    return any(has_column(table, "advice") for table in others)


def certain_table(name: str, column: str, value: str, tables: Mapping[str, Table]) -> Table:
    """Return a table that gives one value for certain: in each state, if the `tables` are flat."""
    labels = {}
    rows = 1
    if "transition" in tables:
        cells = tables["transition"].labels["state"]
        labels["state"] = Labels(np.flatnonzero(np.bincount(cells.codes)), cells.names)
        rows = len(labels["state"])
    labels[column] = Labels(np.zeros(rows, dtype=int), (value,))
    return Table(name, labels, {"probability": np.ones(rows)})


def actions_in(moves: list[Table], payoff: Table) -> tuple[str, ...]:
    """Return the actions of some tables of moves and then of the payoff, as they first appear."""
    tables = [*moves, payoff]
    columns = [table.labels["action"] for table in tables if "action" in table]
    if columns:
        return tuple(dict.fromkeys(action for column in columns for action in column.used()))
    if any("human" in table for table in tables):
        return (ONLY_ACTION,)
    raise InputError(f"neither {payoff.name} nor any table of moves has a column 'action'")


def for_each_action(table: Table, actions: tuple[str, ...]) -> Table:
    """Return a table that has no column of actions, with a copy of each row for each."""
    check_size(f"{table.name}: the rows for every action", len(table) * len(actions))
    row, action = np.divmod(np.arange(len(table) * len(actions), dtype=np.int32), len(actions))
    copies = table.take(row)
    return replace(copies, labels={**copies.labels, "action": Labels(action, actions)})
