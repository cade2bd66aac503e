"""Reading the table of a limit: what actions cost, perhaps by who was asked and their advice."""

import math
from typing import NamedTuple

import numpy as np

from toc_opt.core.dynamics import check_size
from toc_opt.core.queries import Queries
from toc_opt.errors import InputError
from toc_opt.problems.indexing import PairIndex, repeated
from toc_opt.problems.layers import asked
from toc_opt.support.arrays import FloatArray, IntArray, ranges
from toc_opt.tables.table import Labels, Schema, Table


class _Span(NamedTuple):
    """The run of positions along one axis that each row of a table stands for."""

    first: IntArray
    length: IntArray


def limit_schema(name: str) -> Schema:
    labels = ("state", "hidden", "human", "advice", "action")
    return Schema(
        f"limits.{name}",
        labels=labels,
        numbers=("cost",),
        optional=labels,
        blank=("human", "advice", "action"),
    )


def limit_cost(index: PairIndex, table: Table) -> FloatArray:
    """Return the cost by (pair, action), or with a `human` column by (pair, signal, action).

    What the table leaves out costs nothing.
    """
    if "human" in table:
        return _cost_by_signal(index, table)
    if "action" not in table:
        raise InputError(f"{table.name}: no column 'action' or 'human'")
    if "advice" in table and index.column != "advice":
        raise InputError(f"{table.name}: an advice column needs a human column, for who gave it")
    if "state" in table:
        return np.nan_to_num(index.by_action(table, "cost"))
    for column in table.labels:
        if column != "action":
            raise InputError(f"{table.name}: the column {column!r} needs a state column beside it")
    action = table.positions("action", index.actions)
    table.refuse(repeated(action), "a duplicate")
    by_action = np.bincount(action, table.numbers["cost"], len(index.actions)).astype(float)
    return np.tile(by_action, (len(index.pair_state), 1))


def _cost_by_signal(index: PairIndex, table: Table) -> FloatArray:
    """A blank human is acting alone. Blank advice is any, and so is a blank action."""
    rows, pair = _rows_and_pairs(index, table)
    blank = Labels(np.zeros(len(table), dtype=int), ("",))
    table = Table(table.name, {"advice": blank, "action": blank, **table.labels}, table.numbers)
    spans = [_signal_span(index.queries, table), _action_span(index.actions, table)]
    pairs = len(index.pair_state) if "state" in table else 1
    shape = (pairs, len(index.queries.of_signal), len(index.actions))
    check_size(f"{table.name}: pairs times advice times actions", math.prod(shape))

    cell: IntArray = pair.astype(np.int64)
    for span, width in zip(spans, shape[1:], strict=True):
        copies = span.length[rows]
        cell = np.repeat(cell * width, copies) + ranges(span.first[rows], copies)
        rows = np.repeat(rows, copies)
    table.take(rows).refuse(repeated(cell), "a duplicate")
    cost = np.bincount(cell, table.numbers["cost"][rows], math.prod(shape))
    return cost.astype(float).reshape(shape)


def _rows_and_pairs(index: PairIndex, table: Table) -> tuple[IntArray, IntArray]:
    """Return a row for each pair that it speaks of. With no state, pair 0 stands for all."""
    if "hidden" in table and ("state" not in table or index.column != "hidden"):
        raise InputError(f"{table.name}: a hidden column needs hidden values, and a state column")
    rows = np.arange(len(table))
    if "state" not in table:
        return rows, np.zeros_like(rows)
    # Here the advice is what was heard, and never stands for the hidden value.
    columns = {name: table.labels[name] for name in ("state", "hidden") if name in table}
    copied, pair = index.rows_and_pairs(Table(table.name, columns, {}))
    return rows[copied], pair


def _signal_span(queries: Queries, table: Table) -> _Span:
    words = queries.signal_advice
    query = asked(table, queries.humans)
    word = table.positions("advice", words.names)
    names_advice = word > 0
    signal_of = np.full((len(queries), len(words.names)), -1)
    signal_of[queries.of_signal, words.codes] = np.arange(len(queries.of_signal))
    signal = signal_of[query, word]
    table.refuse(names_advice & (signal < 0), "that advice is never heard from that human")

    signals_of_query = np.bincount(queries.of_signal)
    first_of_query = np.cumsum(signals_of_query) - signals_of_query
    return _Span(
        first=np.where(names_advice, signal, first_of_query[query]),
        length=np.where(names_advice, 1, signals_of_query[query]),
    )


def _action_span(actions: tuple[str, ...], table: Table) -> _Span:
    action = table.positions("action", ("", *actions)) - 1
    is_blank = action < 0
    return _Span(first=np.where(is_blank, 0, action), length=np.where(is_blank, len(actions), 1))
