"""Turning raw columns, from Python or from Arrow, into labels and numbers."""

import math
import re
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np

from toc_opt.errors import InputError
from toc_opt.support.arrays import FloatArray, IntArray
from toc_opt.tables.table import (
    Labels,
    Schema,
    Table,
    TypedFloat,
    first_appearances,
    label,
    missing,
)

_THOUSANDS = r"^[+-]?[1-9]\d{0,2}(,\d{3})+$"
ESCAPED = re.compile(r"'*[=+\-@]")
"""The start of a label that a spreadsheet would run. In CSV it gains a leading apostrophe."""


def number(cell: Any) -> float:
    """Return a number typed as ``0.25``, ``1/4`` or ``25%``; NaN when blank."""
    if isinstance(cell, bool):
        raise ValueError(cell)
    if missing(cell):
        return math.nan
    if not isinstance(cell, str):
        return float(cell)
    text = cell.strip().replace("\N{MINUS SIGN}", "-")
    if text.endswith("%"):
        return float(text[:-1]) / 100
    top, slash, bottom = text.partition("/")
    return float(top) / float(bottom) if slash else float(text or "nan")


def assemble(schema: Schema, columns: Mapping[str, Callable[[], Any]], escaped: bool) -> Table:
    """Return the table of these raw columns, without its empty rows.

    Columns are fetched two at a time, so a large file is never in memory twice.
    """
    names = [name for name in schema.labels if name in columns]
    parts = [name for name in columns if name not in schema.labels + schema.numbers]
    names = parts + names
    with ThreadPoolExecutor(2) as threads:
        encoded = threads.map(lambda name: _labels(columns[name](), escaped), names[::-1])
        labels = dict(zip(names, list(encoded)[::-1], strict=True))
    context = Table(schema.name, labels, {})
    raw = {name: columns[name]() for name in schema.numbers if name in columns}
    _settle_commas(schema.name, raw)
    numbers = {name: _numbers(raw.pop(name), name, context) for name in list(raw)}
    if len({*map(len, labels.values()), *map(len, numbers.values())}) > 1:
        raise InputError(f"{schema.name}: the columns differ in length")
    table = Table(schema.name, labels, numbers)
    if all("" in column.names for column in labels.values()):
        empty = [c.blank() for c in labels.values()] + [np.isnan(x) for x in numbers.values()]
        table = table.take(~np.logical_and.reduce(empty))
    for name, column in table.labels.items():
        if (schema.in_parts if name in parts else name) not in schema.blank:
            table.refuse(column.blank(), f"{name} is blank")
    for name, values in table.numbers.items():
        table.refuse(np.isinf(values), "is not finite", name)
        if name not in schema.blank:
            table.refuse(np.isnan(values), f"{name} is blank or NaN")
    return table


def _labels(column: Any, escaped: bool) -> Labels:
    if isinstance(column, list | tuple):
        return Labels.of(column)
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_dictionary(column.type) and (column.null_count or not len(column)):
        column = column.cast(column.type.value_type)
    is_coded = pa.types.is_dictionary(column.type)
    cell_type = column.type.value_type if is_coded else column.type
    if pa.types.is_null(cell_type) or pa.types.is_nested(cell_type):
        return Labels.of(column.to_pylist())
    codes, distinct = _recoded(column) if is_coded else _coded(column)
    if escaped:  # Arrow keeps the quotes of a cell that has a space before them
        bare = pc.replace_substring_regex(distinct.fill_null(""), r'^\s+"(.*)"\s*$', r"\1")
        text = pc.replace_substring_regex(
            pc.utf8_trim_whitespace(bare), f"^'({ESCAPED.pattern})", r"\1"
        )
    elif pa.types.is_integer(distinct.type) or _is_text(distinct):
        text = pc.utf8_trim_whitespace(distinct.cast(pa.string()).fill_null(""))
    else:
        text = pa.array([label(cell) for cell in distinct.to_pylist()], pa.string())
    if not pa.types.is_integer(distinct.type) and not text.equals(distinct):
        merged = text.dictionary_encode()
        codes, text = merged.indices.to_numpy()[codes], merged.dictionary
    return Labels(codes, tuple(text.to_pylist()))


def _coded(column: Any) -> tuple[IntArray, Any]:
    """Return each cell's code, and the distinct cells in order of first appearance."""
    import pyarrow.compute as pc

    encoded = pc.dictionary_encode(column, null_encoding="encode").combine_chunks()
    return encoded.indices.to_numpy(), encoded.dictionary


def _recoded(column: Any) -> tuple[IntArray, Any]:
    """Return what `_coded` does, from chunks with a dictionary each, without spelling them out."""
    import pyarrow as pa

    entry_codes, distinct = _coded(pa.chunked_array([x.dictionary for x in column.chunks]))
    codes = np.empty(len(column), dtype=np.int32)
    row = 0
    entry = 0
    for chunk in column.chunks:
        codes[row : row + len(chunk)] = entry_codes[entry:][chunk.indices.to_numpy()]
        row += len(chunk)
        entry += len(chunk.dictionary)
    used = first_appearances(codes, len(distinct))
    if np.array_equal(used, np.arange(len(distinct))):
        return codes, distinct
    new_code = np.empty(len(distinct), dtype=np.int32)
    new_code[used] = np.arange(len(used))
    return new_code[codes], distinct.take(used)


def _is_text(column: Any) -> bool:
    return str(getattr(column, "type", "")) in ("string", "large_string")


def _settle_commas(table: str, columns: dict[str, Any]) -> None:
    """Rewrite decimal commas as points, unless a comma might be grouping thousands."""
    texts = {name: column for name, column in columns.items() if _is_text(column)}
    if not texts:
        return
    import pyarrow.compute as pc

    def having(mark: str) -> list[Any]:
        marked = (c.filter(pc.match_substring(c, mark)) for c in texts.values())
        return [pc.utf8_trim_whitespace(cells) for cells in marked if len(cells)]

    if not (commas := having(",")):
        return
    example = commas[0][0].as_py()
    if points := having("."):
        raise InputError(
            f"{table}: the numbers mix commas ({example!r}) and points ({points[0][0].as_py()!r});"
            " use one decimal mark and no thousands separator"
        )
    if all(pc.all(pc.match_substring_regex(cells, _THOUSANDS)).as_py() for cells in commas):
        raise InputError(
            f"{table}: the comma in {example!r} could mark decimals or thousands;"
            " use a decimal point and no thousands separator"
        )
    columns.update({name: pc.replace_substring(c, ",", ".") for name, c in texts.items()})


def _numbers(column: Any, name: str, context: Table) -> FloatArray:
    if isinstance(column, list | tuple):
        if set(map(type, column)) <= {float, TypedFloat, int}:
            with suppress(OverflowError):  # the loop below names the cell
                return np.array(column, dtype=float)
        cells = column
        codes = np.arange(len(column))
    else:
        import pyarrow as pa
        import pyarrow.compute as pc

        if _is_text(column):
            column = pc.utf8_trim_whitespace(column)
            column = pc.if_else(pc.equal(column, ""), None, column)
        try:
            return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(), dtype=float)
        except pa.ArrowException:
            distinct = _labels(column, escaped=False)
            cells, codes = tuple(distinct.names), np.asarray(distinct.codes)
    values = np.empty(len(cells))
    for position, cell in enumerate(cells):
        try:
            values[position] = number(cell)
        except (ValueError, TypeError, ArithmeticError):
            where = context.describe(int(np.argmax(codes == position)))
            raise InputError(
                f"{context.name}: {name} {cell!r} is not a number in the row {where}"
            ) from None
    return values[codes]
