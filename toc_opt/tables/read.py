"""Reading a table from rows, a data frame, or a CSV, Parquet or Excel file."""

import csv
import os
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from toc_opt.errors import InputError
from toc_opt.support.files import reading
from toc_opt.tables.cells import assemble
from toc_opt.tables.table import MOST_ROWS, Schema, Table, fold, label

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50
_MOST_WORKBOOK_BYTES = 1_000_000_000


@dataclass(frozen=True)
class Unread:
    """A table that is read once its schema is known."""

    read: Callable[[Schema], Table]


def read_table(source: Any, schema: Schema) -> Table:
    """Return the table in a file, a data frame, a mapping of columns or a list of records."""
    if isinstance(source, Unread):
        return source.read(schema)
    if isinstance(source, Table):
        columns = [*source.labels, *source.numbers]
        schema.locate(columns)
        return source
    if isinstance(source, str | os.PathLike):
        with reading(source) as path:
            readers = {".parquet": _parquet, ".pq": _parquet, ".xlsx": _excel, ".xlsm": _excel}
            named = replace(schema, name=f"{schema.name} ({path.name})")
            return readers.get(path.suffix.lower(), _csv)(path, named)
    if isinstance(source, list) and source and all(isinstance(row, Mapping) for row in source):
        header = list(dict.fromkeys(key for row in source for key in row))
        return from_rows(header, [[row.get(key) for key in header] for row in source], schema)
    if isinstance(source, Mapping) or hasattr(source, "columns"):
        header = list(
            source
            if isinstance(source, Mapping)
            else getattr(source, "column_names", source.columns)
        )
        located = schema.locate(header)
        given = _aligned({name: source[header[at]] for name, at in located.items()}, schema)
        columns_ = {name: partial(_column, values) for name, values in given.items()}
        return assemble(schema, columns_, escaped=False)
    raise InputError(f"{schema.name}: expected a data frame or a path, not {type(source).__name__}")


def from_rows(header: Sequence[Any], rows: Sequence[Any], schema: Schema) -> Table:
    """Return the table with this header and these rows."""
    schema.locate(header)
    cells: list[Any] = []
    for row in rows:
        if isinstance(row, list | tuple) and len(row) == len(header):
            cells += row
        elif row != []:
            _refuse_nested(header, cells, schema)  # an earlier row comes first
            raise _misfit(header, row, schema)
    return from_cells(header, cells, schema)


def from_cells(header: Sequence[Any], cells: list[Any], schema: Schema) -> Table:
    """Return the table with this header, whose rows are laid end to end in `cells`."""
    located = schema.locate(header)
    _refuse_nested(header, cells, schema)

    def column(at: int) -> list[Any]:
        return cells[at :: len(header)]

    columns = {name: partial(column, at) for name, at in located.items()}
    return assemble(schema, columns, escaped=False)


def _refuse_nested(header: Sequence[Any], cells: list[Any], schema: Schema) -> None:
    """Refuse the first row that has a list or a mapping for a cell."""
    if any(issubclass(kind, list | dict) for kind in set(map(type, cells))):
        nested = next(at for at, cell in enumerate(cells) if isinstance(cell, list | dict))
        first = nested - nested % len(header)
        raise _misfit(header, cells[first : first + len(header)], schema)


def _misfit(header: Sequence[Any], row: Any, schema: Schema) -> InputError:
    return InputError(f"{schema.name}: the row {row!r} does not fit the columns {header}")


def _aligned(columns: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """Return the columns, with those that map rows to cells, as `DataFrame.to_dict`'s, as lists."""
    for name, values in columns.items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise InputError(f"{schema.name}: the column {name!r} is {values!r}; expected a list")
    by_row = {name: values for name, values in columns.items() if isinstance(values, Mapping)}
    rows = dict.fromkeys(row for values in by_row.values() for row in values)
    return columns | {name: [values.get(row) for row in rows] for name, values in by_row.items()}


def _column(values: Any) -> Any:
    if isinstance(values, list | tuple):
        return values
    import pyarrow as pa

    try:
        column = pa.array(values, from_pandas=True)
    except pa.ArrowException:  # mixed types, such as 0.5 beside "1/3"
        return list(values)
    return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])


def _recognised(row: Iterable[Any], schema: Schema) -> int:
    """Return how many of a row's cells are headings; the header is the row with the most."""
    return len({fold(cell) for cell in row} & schema.headings().keys())


def _csv(path: Path, schema: Schema) -> Table:
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = list(islice(iter(partial(file.readline, 100_000), ""), _HEADER_WITHIN))
    if not any(line.strip() for line in lines):
        raise InputError(f"{schema.name}: the file is empty")
    readings = [
        (next(csv.reader([line], delimiter=separator, skipinitialspace=True)), at, separator)
        for at, line in enumerate(lines)
        for separator in _SEPARATORS
        if line.strip()
    ]
    header, at, separator = max(readings, key=lambda reading: _recognised(reading[0], schema))
    located = schema.locate(header)
    ragged: list[str] = []

    def uneven(row: Any) -> str:
        if row.text.strip(f" \t{separator}"):
            ragged.append(row.text)
            return "error"
        return "skip"

    names = [str(position) for position in range(len(header))]
    with pa.OSFile(str(path)) as stream:
        skipped = len("".join(lines[: at + 1]).encode())
        stream.seek(skipped + 3 * (stream.read(3) == b"\xef\xbb\xbf"))
        if stream.tell() >= stream.size():
            return from_rows(header, [], schema)
        try:
            data = arrow_csv.read_csv(
                stream,
                # A Python row handler must not be called from Arrow's own threads at exit.
                arrow_csv.ReadOptions(column_names=names, block_size=1 << 24, use_threads=False),
                arrow_csv.ParseOptions(
                    delimiter=separator, newlines_in_values=True, invalid_row_handler=uneven
                ),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    include_columns=[str(position) for position in located.values()],
                ),
            )
        except pa.ArrowException as error:
            cause = (
                "the file is not UTF-8 text; save it again as UTF-8"
                if "UTF8" in str(error)
                else str(error)
            )
            if ragged:
                cause = (
                    f"the row {ragged[0][:200]!r} does not have the header's {len(header)} cells"
                )
            raise InputError(f"{schema.name}: {cause}") from None
    _check_rows(len(data), schema)
    columns = dict(zip(data.column_names, data.columns, strict=True))
    del data
    return assemble(schema, {n: partial(columns.pop, str(at)) for n, at in located.items()}, True)


def _parquet(path: Path, schema: Schema) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            _check_rows(file.metadata.num_rows, schema)
            header = [name for name in file.schema_arrow.names if not name.startswith("__index")]
            text_types = (pa.string(), pa.large_string())
            text_columns = {field.name for field in file.schema_arrow if field.type in text_types}

            def column(name: str, at: int) -> Any:
                pa.default_memory_pool().release_unused()
                is_label = header[at] in text_columns and name not in schema.numbers
                coded = [header[at]] if is_label else None
                # One reader cannot serve two threads.
                with pq.ParquetFile(path, read_dictionary=coded) as own:
                    return own.read([header[at]]).column(0)

            located = schema.locate(header)
            columns = {name: partial(column, name, at) for name, at in located.items()}
            return assemble(schema, columns, escaped=False)
    except pa.ArrowInvalid as error:
        raise InputError(f"{schema.name}: not a readable Parquet file: {error}") from None


def _excel(path: Path, schema: Schema) -> Table:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > _MOST_WORKBOOK_BYTES:
                raise InputError(f"{schema.name}: the workbook unpacks to over 1 GB; use CSV")
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, SyntaxError):
        raise InputError(f"{schema.name}: not a readable .xlsx workbook") from None
    try:
        headers = []
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # the stored size is often wrong
            top = enumerate(islice(sheet.values, _HEADER_WITHIN))
            if best := max(top, key=lambda row: _recognised(row[1], schema), default=None):
                headers.append((_recognised(best[1], schema), sheet, *best))
        if not headers:
            raise InputError(f"{schema.name}: the workbook is empty")
        score, sheet, at, header = max(headers, key=lambda candidate: candidate[0])
        schema.locate(header)
        if len(rivals := [other.title for fit, other, *_ in headers if fit == score]) > 1:
            raise InputError(f"{schema.name}: the sheets {rivals} all hold such a table; keep one")
        rows = sheet.iter_rows(min_row=at + 2, max_col=len(header), values_only=True)
        return from_rows(header, [row for row in rows if any(map(label, row))], schema)
    finally:
        book.close()


def _check_rows(count: int, schema: Schema) -> None:
    if count > MOST_ROWS:
        raise InputError(f"{schema.name}: {count:,} rows are over the limit of {MOST_ROWS:,}")
