"""Reading the table of a limit: what actions cost, perhaps by who was asked and their advice."""

import numpy as np

from toc_opt.core.dynamics import check_size
from toc_opt.errors import InputError
from toc_opt.problems.indexing import PairIndex, repeated
from toc_opt.support.arrays import FloatArray, IntArray, ranges
from toc_opt.tables.table import Labels, Schema, Table


def limit_schema(name: str) -> Schema:
    labels = ("state", "hidden", "human", "advice", "action")
    return Schema(f"limits.{name}", labels, ("cost",), labels, ("human", "advice", "action"))


def limit_cost(index: PairIndex, table: Table) -> FloatArray:
    """Return the cost by (pair, action), or with a `human` column by (pair, signal, action).

    What the table leaves out costs nothing.
    """
    if "human" in table:
        return _by_signal(index, table)
    if "action" not in table:
        raise InputError(f"{table.name}: no column 'action' or 'human'")
    if "advice" in table and index.column != "advice":
        raise InputError(f"{table.name}: an advice column needs a human column, for who gave it")
    if "state" in table:
        return np.nan_to_num(index.by_action(table, "cost"))
    for column in table.labels.keys() - {"action"}:
        raise InputError(f"{table.name}: the column {column!r} needs a state column beside it")
    action = table.positions("action", index.actions)
    table.refuse(repeated(action), "a duplicate")
    each = np.bincount(action, table.numbers["cost"], len(index.actions)).astype(float)
    return np.tile(each, (len(index.pair_state), 1))


def _by_signal(index: PairIndex, table: Table) -> FloatArray:
    """A blank human is acting alone. Blank advice is any, and so is a blank action."""
    queries, rows, actions = index.queries, np.arange(len(table)), len(index.actions)
    pair = 0 * rows
    if "hidden" in table and ("state" not in table or index.column != "hidden"):
        raise InputError(f"{table.name}: a hidden column needs hidden values, and a state column")
    if "state" in table:
        places = {name: table.labels[name] for name in ("state", "hidden") if name in table}
        spread, pair = index.spread(Table(table.name, places, {}))
        rows = rows[spread]
    blank = Labels(np.zeros(len(table), dtype=int), ("",))
    table = Table(table.name, {"advice": blank, "action": blank, **table.labels}, table.numbers)
    query = table.positions("human", ("", *queries.humans))
    word = table.positions("advice", queries.signal_advice.names)
    signal_of = np.full((len(queries), len(queries.signal_advice.names)), -1)
    signal_of[queries.of_signal, queries.signal_advice.codes] = np.arange(len(queries.of_signal))
    table.refuse(
        (word > 0) & (signal_of[query, word] < 0), "that advice is never heard from that human"
    )
    action = table.positions("action", ("", *index.actions)) - 1
    shape = (len(index.pair_state) if "state" in table else 1, len(queries.of_signal), actions)
    check_size(f"{table.name}: pairs times advice times actions", np.prod(shape, dtype=float))
    sizes = np.bincount(queries.of_signal)
    spans = [
        (
            np.where(word > 0, signal_of[query, word], (np.cumsum(sizes) - sizes)[query]),
            np.where(word > 0, 1, sizes[query]),
        ),
        (np.maximum(action, 0), np.where(action < 0, actions, 1)),
    ]
    cell: IntArray = pair.astype(np.int64)
    for (first, counts), width in zip(spans, shape[1:], strict=True):
        cell = np.repeat(cell * width, counts[rows]) + ranges(first[rows], counts[rows])
        rows = np.repeat(rows, counts[rows])
    table.take(rows).refuse(repeated(cell), "a duplicate")
    return (
        np.bincount(cell, table.numbers["cost"][rows], np.prod(shape)).astype(float).reshape(shape)
    )
