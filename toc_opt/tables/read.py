"""Reading a table from rows, a data frame, or a CSV, Parquet or Excel file."""

import codecs
import csv
import io
import os
import zipfile
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from toc_opt.errors import InputError
from toc_opt.support.files import PathLike, reading
from toc_opt.tables.cells import assemble
from toc_opt.tables.frames import aligned, is_pandas, raw_column, with_index_as_columns
from toc_opt.tables.labels import label
from toc_opt.tables.table import MOST_ROWS, Schema, Table, fold

_SEPARATORS = ",;\t|"

_HEADER_WITHIN = 50
"""The header is looked for in so many first rows, since a title or notes may stand above it."""

_LONGEST_HEADER = 100_000
"""In characters. A file without line breaks is not read whole in the search for its header."""

_CSV_BLOCK_BYTES = 1 << 24
"""How much Arrow parses at once. No row can be longer."""

_LONGEST_ROW_SHOWN = 200
"""In characters, in a message."""

_MOST_WORKBOOK_BYTES = 1_000_000_000
"""A workbook is a zip archive, which can unpack to far more than its size."""


@dataclass(frozen=True)
class Unread:
    """A table that is read once its schema is known."""

    read: Callable[[Schema], Table]


def read_table(source: Any, schema: Schema) -> Table:
    """Return the table in a file, a data frame, a mapping of columns or a list of records."""
    if isinstance(source, Unread):
        return source.read(schema)
    if isinstance(source, Table):
        schema.locate([*source.labels, *source.numbers])
        return source
    if isinstance(source, str | os.PathLike):
        return _from_file(source, schema)
    if _is_list_of_records(source):
        header = list(dict.fromkeys(key for record in source for key in record))
        rows = [[record.get(key) for key in header] for record in source]
        return from_rows(header, rows, schema)
    if isinstance(source, Mapping):
        return _from_columns(list(source), source, schema)
    if is_pandas(source) and hasattr(source, "reset_index"):
        source = with_index_as_columns(source, schema)
    if hasattr(source, "columns"):
        header = getattr(source, "column_names", source.columns)  # the first is Arrow's name
        return _from_columns(list(header), source, schema)
    raise InputError(f"{schema.name}: expected a data frame or a path, not {type(source).__name__}")


def _is_list_of_records(source: Any) -> bool:
    if not isinstance(source, list) or not source:
        return False
    return all(isinstance(row, Mapping) for row in source)


def from_rows(header: Sequence[Any], rows: Sequence[Any], schema: Schema) -> Table:
    """Return the table with this header and these rows."""
    schema.locate(header)  # a fault in the header is reported before any in the rows
    may_stop_short = schema.may_stop_short(header)
    cells: list[Any] = []
    for row in rows:
        absent = len(header) - len(row) if isinstance(row, list | tuple) else None
        if absent == 0:
            cells += row
        elif absent == 1 and may_stop_short:
            cells += [*row, None]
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
    return assemble(schema, columns)


def _refuse_nested(header: Sequence[Any], cells: list[Any], schema: Schema) -> None:
    """Refuse the first row that has a list or a mapping for a cell."""
    cell_types = set(map(type, cells))
    if any(issubclass(cell_type, list | dict) for cell_type in cell_types):
        nested = next(at for at, cell in enumerate(cells) if isinstance(cell, list | dict))
        row_start = nested - nested % len(header)
        raise _misfit(header, cells[row_start : row_start + len(header)], schema)


def _misfit(header: Sequence[Any], row: Any, schema: Schema) -> InputError:
    return InputError(f"{schema.name}: the row {row!r} does not fit the columns {header}")


def _from_columns(header: list[Any], source: Any, schema: Schema) -> Table:
    """Return the table in a data frame or a mapping, which gives each column by its heading."""
    given = {name: source[header[at]] for name, at in schema.locate(header).items()}
    columns = {name: partial(raw_column, values) for name, values in aligned(given).items()}
    return assemble(schema, columns)


def _from_file(source: PathLike, schema: Schema) -> Table:
    with reading(source) as path:
        schema = replace(schema, name=f"{schema.name} ({path.name})")
        suffix = path.suffix.lower()
        if suffix in (".parquet", ".pq"):
            return _from_parquet(path, schema)
        if suffix in (".xlsx", ".xlsm"):
            return _from_workbook(path, schema)
        return _from_csv(path, schema)


def _headings_in(row: Iterable[Any], schema: Schema) -> int:
    """Return how many of a row's cells are headings. The header is the row with the most."""
    return len({fold(cell) for cell in row} & schema.headings().keys())


def _check_row_count(count: int, schema: Schema) -> None:
    if count > MOST_ROWS:
        raise InputError(f"{schema.name}: {count:,} rows are over the limit of {MOST_ROWS:,}")


class _CsvHeader(NamedTuple):
    """The header of a CSV file, and the position in bytes at which the rows after it begin."""

    cells: list[str]
    separator: str
    end: int


def _from_csv(path: Path, schema: Schema) -> Table:
    header = _csv_header(path, schema)
    located = schema.locate(header.cells)
    if header.end >= path.stat().st_size:
        return from_rows(header.cells, [], schema)
    texts = _csv_columns(path, header, located.values(), schema)
    # Popping lets each column's text go as soon as it has been converted.
    columns = {name: partial(texts.pop, at) for name, at in located.items()}
    return assemble(schema, columns, from_csv=True)


def _csv_header(path: Path, schema: Schema) -> _CsvHeader:
    """Return the line and the separator that give the most headings."""
    with path.open("rb") as binary:
        has_byte_order_mark = binary.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8
    end = len(codecs.BOM_UTF8) if has_byte_order_mark else 0
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = [file.readline(_LONGEST_HEADER) for _ in range(_HEADER_WITHIN)]
    candidates = []
    for line in lines:
        end += len(line.encode())
        if not line.strip():
            continue
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            candidates.append(_CsvHeader(cells, separator, end))
    if not candidates:
        raise InputError(f"{schema.name}: the file is empty")
    return max(candidates, key=lambda candidate: _headings_in(candidate.cells, schema))


def _with_last_cells(path: Path, header: _CsvHeader) -> bytes:
    """Return the rows of a CSV file, with a blank cell added to those that are one short."""
    padded = io.StringIO(newline="")
    writer = csv.writer(padded, delimiter=header.separator)
    with path.open("rb") as binary:
        binary.seek(header.end)
        text = io.TextIOWrapper(binary, encoding="utf-8", newline="")
        try:
            for row in csv.reader(text, delimiter=header.separator, skipinitialspace=True):
                writer.writerow([*row, ""] if len(row) == len(header.cells) - 1 else row)
        except csv.Error as error:  # such as a quote that is never closed
            raise InputError(f"{path} is not a readable CSV file: {error}") from None
    return padded.getvalue().encode()


def _csv_columns(
    path: Path, header: _CsvHeader, wanted: Collection[int], schema: Schema, *, padded: bool = False
) -> dict[int, Any]:
    """Return the text of some columns. Rows are `padded` only at need, since that is slow."""
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    ragged_rows: list[str] = []

    def on_ragged_row(row: Any) -> str:
        is_blank = not row.text.strip(f" \t{header.separator}")
        if is_blank:
            return "skip"
        ragged_rows.append(row.text)
        return "error"

    width = len(header.cells)
    names = [str(position) for position in range(width)]
    # A Python row handler must not be called from Arrow's own threads at exit.
    how_to_read = arrow_csv.ReadOptions(
        column_names=names, block_size=_CSV_BLOCK_BYTES, use_threads=False
    )
    how_to_parse = arrow_csv.ParseOptions(
        delimiter=header.separator, newlines_in_values=True, invalid_row_handler=on_ragged_row
    )
    how_to_convert = arrow_csv.ConvertOptions(
        column_types=dict.fromkeys(names, pa.string()),
        include_columns=[names[position] for position in wanted],
    )
    stream = pa.BufferReader(_with_last_cells(path, header)) if padded else pa.OSFile(str(path))
    with stream:
        stream.seek(0 if padded else header.end)
        try:
            data = arrow_csv.read_csv(stream, how_to_read, how_to_parse, how_to_convert)
        except pa.ArrowException as error:
            if ragged_rows and not padded and schema.may_stop_short(header.cells):
                return _csv_columns(path, header, wanted, schema, padded=True)
            if ragged_rows:
                row = ragged_rows[0][:_LONGEST_ROW_SHOWN]
                cause = f"the row {row!r} does not have the header's {width} cells"
            elif "UTF8" in str(error):
                cause = "the file is not UTF-8 text; save it again as UTF-8"
            else:
                cause = str(error)
            raise InputError(f"{schema.name}: {cause}") from None
    _check_row_count(len(data), schema)
    return dict(zip(map(int, data.column_names), data.columns, strict=True))


def _from_parquet(path: Path, schema: Schema) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            _check_row_count(file.metadata.num_rows, schema)
            stored = file.schema_arrow
        # pandas stores a frame's index under such a name.
        fields = [field for field in stored if not field.name.startswith("__index")]
        columns = {}
        for name, at in schema.locate([field.name for field in fields]).items():
            is_text = fields[at].type in (pa.string(), pa.large_string())
            coded = is_text and name not in schema.numbers
            if _needs_pandas(fields[at]):
                columns[name] = partial(_pandas_column, path, fields[at].name)
            else:
                columns[name] = partial(_parquet_column, path, fields[at].name, coded=coded)
        return assemble(schema, columns)
    except pa.ArrowInvalid as error:
        raise InputError(f"{schema.name}: not a readable Parquet file: {error}") from None


def _needs_pandas(field: Any) -> bool:
    """Return whether a column has periods or intervals, which Arrow alone takes for numbers."""
    extension: bytes = (field.metadata or {}).get(b"ARROW:extension:name", b"")
    return extension.startswith(b"pandas.")


def _pandas_column(path: Path, heading: str) -> Any:
    import pandas as pd

    frame = pd.read_parquet(path, columns=[heading])
    return raw_column(frame[heading] if heading in frame else frame.index.get_level_values(heading))


def _parquet_column(path: Path, heading: str, *, coded: bool) -> Any:
    """Return one column. If `coded`, it comes as codes and names, and is never spelled out."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    pa.default_memory_pool().release_unused()
    # Each column opens the file anew, since one reader cannot serve two threads.
    with pq.ParquetFile(path, read_dictionary=[heading] if coded else None) as file:
        return file.read([heading]).column(0)


class _SheetHeader(NamedTuple):
    """A row of a sheet that may be its header: its number from one, and its count of headings."""

    sheet: Any
    row_number: int
    cells: Sequence[Any]
    headings: int


def _from_workbook(path: Path, schema: Schema) -> Table:
    """Return the table on the one sheet whose header fits best."""
    with closing(_open_workbook(path, schema)) as book:
        headers = [header for sheet in book.worksheets if (header := _sheet_header(sheet, schema))]
        if not headers:
            raise InputError(f"{schema.name}: the workbook is empty")
        best = max(headers, key=lambda header: header.headings)
        schema.locate(best.cells)
        tied = [header.sheet.title for header in headers if header.headings == best.headings]
        if len(tied) > 1:
            raise InputError(f"{schema.name}: the sheets {tied} all hold such a table; keep one")
        rows = best.sheet.iter_rows(
            min_row=best.row_number + 1, max_col=len(best.cells), values_only=True
        )
        filled_rows = [row for row in rows if any(map(label, row))]
        return from_rows(best.cells, filled_rows, schema)


def _open_workbook(path: Path, schema: Schema) -> Any:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            unpacked_bytes = sum(part.file_size for part in archive.infolist())
        if unpacked_bytes > _MOST_WORKBOOK_BYTES:
            raise InputError(f"{schema.name}: the workbook unpacks to over 1 GB; use CSV")
        return openpyxl.load_workbook(path, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, SyntaxError):
        raise InputError(f"{schema.name}: not a readable .xlsx workbook") from None


def _sheet_header(sheet: Any, schema: Schema) -> _SheetHeader | None:
    """Return the row with the most headings, or None for an empty sheet."""
    sheet.reset_dimensions()  # the stored size is often wrong
    candidates = [
        _SheetHeader(sheet, number, cells, _headings_in(cells, schema))
        for number, cells in enumerate(islice(sheet.values, _HEADER_WITHIN), start=1)
    ]
    return max(candidates, key=lambda candidate: candidate.headings, default=None)
