"""Turning raw columns, from Python or from Arrow, into labels and numbers."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np

from toc_opt.errors import InputError
from toc_opt.support.arrays import FloatArray, IntArray
from toc_opt.tables.labels import TypedFloat, label, missing
from toc_opt.tables.table import Labels, Schema, Table, first_appearances
from toc_opt.tables.times import nanoseconds, read_times

FORMULA_START = r"'*[=+\-@]"
"""The start of a label that a spreadsheet would run. In CSV it gains a leading apostrophe."""

_GROUPED_THOUSANDS = r"^[+-]?[1-9]\d{0,2}(,\d{3})+$"

_COLUMNS_AT_ONCE = 2
"""Columns of labels are fetched so few at a time that a large file is never in memory twice."""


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
    if "/" in text:
        numerator, _, denominator = text.partition("/")
        return float(numerator) / float(denominator)
    return float(text) if text else math.nan


def assemble(
    schema: Schema, columns: Mapping[str, Callable[[], Any]], *, from_csv: bool = False
) -> Table:
    """Return the table of some raw columns, without its empty rows.

    Parameters
    ----------
    columns : mapping
        For each column, a function that fetches it as a list, an Arrow chunked array or `Labels`.
        One that the schema does not list is a factor of `schema.in_parts`.
    from_csv : bool
        Whether labels may still have the quotes and apostrophes of a CSV file.
    """
    factors = [name for name in columns if name not in schema.labels + schema.numbers]
    label_columns = [*factors, *(name for name in schema.labels if name in columns)]

    def read_labels(name: str) -> Labels:
        return _labels(columns[name](), from_csv=from_csv)

    last_first = label_columns[::-1]
    with ThreadPoolExecutor(_COLUMNS_AT_ONCE) as threads:
        converted = dict(zip(last_first, threads.map(read_labels, last_first), strict=True))
    labels = {name: converted[name] for name in label_columns}

    raw = {name: columns[name]() for name in schema.numbers if name in columns}
    for name in raw.keys() & schema.times:
        raw[name] = _with_times_as_numbers(raw[name], f"{schema.name}: {name}")
    raw = _with_decimal_points(schema.name, raw)
    only_labels = Table(schema.name, labels, {})
    # Each raw column is let go as soon as it has been converted.
    numbers = {name: _numbers(raw.pop(name), name, only_labels) for name in list(raw)}

    lengths = {*map(len, labels.values()), *map(len, numbers.values())}
    if len(lengths) > 1:
        raise InputError(f"{schema.name}: the columns differ in length")
    table = _without_empty_rows(Table(schema.name, labels, numbers))
    _check_cells(table, schema, factors)
    return table


def _without_empty_rows(table: Table) -> Table:
    if any("" not in column.names for column in table.labels.values()):
        return table
    blanks = [column.blank() for column in table.labels.values()]
    blanks += [np.isnan(values) for values in table.numbers.values()]
    return table.take(~np.logical_and.reduce(blanks))


def _check_cells(table: Table, schema: Schema, factors: Sequence[str]) -> None:
    """Refuse infinite numbers, and blank cells where the schema allows none."""
    for name, column in table.labels.items():
        name_in_schema = schema.in_parts if name in factors else name
        if name_in_schema not in schema.blank:
            table.refuse(column.blank(), f"{name} is blank")
    for name, values in table.numbers.items():
        table.refuse(np.isinf(values), "is not finite", column=name)
        if name not in schema.blank:
            table.refuse(np.isnan(values), f"{name} is blank or NaN")


def _labels(column: Any, *, from_csv: bool = False) -> Labels:
    """Return a raw column as labels. Only its distinct cells are ever turned into text."""
    if isinstance(column, Labels):
        return column
    if isinstance(column, list | tuple):
        return Labels.of(column)
    import pyarrow as pa

    is_coded = pa.types.is_dictionary(column.type)
    cell_type = column.type.value_type if is_coded else column.type
    has_code_for_every_cell = is_coded and len(column) > 0 and column.null_count == 0
    if is_coded and not has_code_for_every_cell:
        column = column.cast(cell_type)
    is_extension = isinstance(cell_type, pa.BaseExtensionType)
    if is_extension and cell_type.extension_name.startswith("pandas."):
        return categories(column.to_pandas())
    if is_extension or pa.types.is_null(cell_type) or pa.types.is_nested(cell_type):
        return Labels.of(column.to_pylist())

    codes, distinct = _recoded(column) if has_code_for_every_cell else _coded(column)
    names = _unescaped(distinct) if from_csv else _as_text(distinct)
    some_may_coincide = not pa.types.is_integer(distinct.type) and not names.equals(distinct)
    if some_may_coincide:  # such as "a" and " a"
        merged = names.dictionary_encode()
        codes = merged.indices.to_numpy()[codes]
        names = merged.dictionary
    return Labels(codes, tuple(names.to_pylist()))


def categories(values: Any) -> Labels:
    """Return a pandas column as labels. An ordered categorical keeps its order, and all of it."""
    import pandas as pd

    is_ordered = bool(getattr(values.dtype, "ordered", False))
    if is_ordered:
        categorical = pd.Categorical(values)
        codes = categorical.codes
        distinct = list(categorical.categories)
        if (codes < 0).any():
            distinct.append(None)  # a blank has the code -1
    else:
        codes, distinct = pd.factorize(values, use_na_sentinel=False)
    names = Labels.of(distinct)
    return Labels(names.codes[codes], names.names, ordered=is_ordered)


def _as_text(cells: Any) -> Any:
    """Return what `label` does for each cell of an Arrow array."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_integer(cells.type) or _is_text(cells):
        return pc.utf8_trim_whitespace(cells.cast(pa.string()).fill_null(""))
    return pa.array([label(cell) for cell in cells.to_pylist()], pa.string())


def _unescaped(cells: Any) -> Any:
    """Return cells of a CSV file as labels, without the apostrophe that guards a formula."""
    import pyarrow.compute as pc

    # Arrow keeps the quotes of a cell that has a space before them.
    unquoted = pc.replace_substring_regex(cells.fill_null(""), r'^\s+"(.*)"\s*$', r"\1")
    trimmed = pc.utf8_trim_whitespace(unquoted)
    return pc.replace_substring_regex(trimmed, f"^'({FORMULA_START})", r"\1")


def _coded(column: Any) -> tuple[IntArray, Any]:
    """Return each cell's code, and the distinct cells in order of first appearance."""
    import pyarrow.compute as pc

    encoded = pc.dictionary_encode(column, null_encoding="encode").combine_chunks()
    return encoded.indices.to_numpy(), encoded.dictionary


def _recoded(column: Any) -> tuple[IntArray, Any]:
    """Return what `_coded` does, from chunks with a dictionary each, without spelling them out."""
    import pyarrow as pa

    dictionaries = pa.chunked_array([chunk.dictionary for chunk in column.chunks])
    entry_codes, distinct = _coded(dictionaries)
    codes = np.empty(len(column), dtype=np.int32)
    first_row = 0
    first_entry = 0
    for chunk in column.chunks:
        own_codes = entry_codes[first_entry:]
        codes[first_row : first_row + len(chunk)] = own_codes[chunk.indices.to_numpy()]
        first_row += len(chunk)
        first_entry += len(chunk.dictionary)

    # A dictionary may be in any order, and may have entries that no cell uses.
    used = first_appearances(codes, len(distinct))
    if np.array_equal(used, np.arange(len(distinct))):
        return codes, distinct
    new_code = np.empty(len(distinct), dtype=np.int32)
    new_code[used] = np.arange(len(used))
    return new_code[codes], distinct.take(used)


def _is_text(column: Any) -> bool:
    return str(getattr(column, "type", "")) in ("string", "large_string")


def _with_times_as_numbers(column: Any, where: str) -> Any:
    """Return a raw column in nanoseconds if it holds times, and otherwise as it is."""
    import pyarrow as pa

    if isinstance(column, pa.ChunkedArray):
        if pa.types.is_timestamp(column.type) or pa.types.is_duration(column.type):
            return pa.chunked_array([nanoseconds(column.to_pandas())])
        if isinstance(column.type, pa.BaseExtensionType):
            return _with_times_as_numbers(_labels(column), where)
        cells: Iterator[Any] = (cell.as_py() for cell in column)
    else:
        cells = iter(column.names if isinstance(column, Labels) else column)
    first = next(filter(None, map(label, cells)), "")
    with suppress(ValueError, ArithmeticError):
        number(first.replace(",", "."))
        return column
    texts = _labels(column)
    return pa.chunked_array([read_times(texts.names, where)[texts.codes]])


def _with_decimal_points(table_name: str, columns: dict[str, Any]) -> dict[str, Any]:
    """Return raw columns with decimal commas as points. Refuse commas that might be thousands."""
    texts = {name: column for name, column in columns.items() if _is_text(column)}
    if not texts:
        return columns
    import pyarrow.compute as pc

    def cells_with(mark: str) -> list[Any]:
        marked = (column.filter(pc.match_substring(column, mark)) for column in texts.values())
        return [pc.utf8_trim_whitespace(cells) for cells in marked if len(cells)]

    def all_like_thousands(cells: Any) -> bool:
        return bool(pc.all(pc.match_substring_regex(cells, _GROUPED_THOUSANDS)).as_py())

    with_commas = cells_with(",")
    if not with_commas:
        return columns
    comma_example = with_commas[0][0].as_py()
    if with_points := cells_with("."):
        point_example = with_points[0][0].as_py()
        raise InputError(
            f"{table_name}: the numbers mix commas ({comma_example!r}) and points"
            f" ({point_example!r}); use one decimal mark and no thousands separator"
        )
    if all(map(all_like_thousands, with_commas)):
        raise InputError(
            f"{table_name}: the comma in {comma_example!r} could mark decimals or thousands;"
            " use a decimal point and no thousands separator"
        )
    return columns | {name: pc.replace_substring(cells, ",", ".") for name, cells in texts.items()}


def _numbers(column: Any, name: str, labels: Table) -> FloatArray:
    """Return a raw column as numbers: in bulk if all are plain, and otherwise one by one."""
    if isinstance(column, Labels):
        return _parsed(column.names, column.codes, name, labels)
    if isinstance(column, list | tuple):
        cell_types = set(map(type, column))
        if cell_types <= {float, TypedFloat, int}:
            with suppress(OverflowError):  # `_parsed` names the cell
                return np.array(column, dtype=float)
        return _parsed(column, np.arange(len(column)), name, labels)
    import pyarrow as pa
    import pyarrow.compute as pc

    if _is_text(column):
        column = pc.utf8_trim_whitespace(column)
        column = pc.if_else(pc.equal(column, ""), None, column)
    with suppress(pa.ArrowException):
        return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(), dtype=float)
    distinct = _labels(column)
    return _parsed(distinct.names, distinct.codes, name, labels)


def _parsed(cells: Sequence[Any], codes: IntArray, name: str, labels: Table) -> FloatArray:
    """Return the number in ``cells[code]`` for each row. A refusal names its row by `labels`."""
    values = np.empty(len(cells))
    for code, cell in enumerate(cells):
        try:
            values[code] = number(cell)
        except (ValueError, TypeError, ArithmeticError):
            row = labels.describe(int(np.argmax(codes == code)))
            raise InputError(
                f"{labels.name}: {name} {cell!r} is not a number in the row {row}"
            ) from None
    return values[codes]
