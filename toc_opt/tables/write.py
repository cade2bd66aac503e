"""Writing a table as CSV or Parquet."""

from pathlib import Path
from typing import Any

from toc_opt.support.files import TABLES, PathLike, atomic, check_writable
from toc_opt.tables.cells import FORMULA_START
from toc_opt.tables.table import Table

ROWS_AT_ONCE = 1 << 20
"""Arrow's usual row group. It bounds the memory that labels take as text."""

_SIGNED_NUMBER = r"^[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
"""It starts as a formula does, but a spreadsheet takes it for the number that it is."""


def write_table(table: Table, path: PathLike) -> None:
    """Write the table atomically: as CSV or Parquet by its name."""
    check_writable(path, TABLES)
    import pyarrow as pa

    is_parquet = Path(path).suffix.lower() == ".parquet"
    names = {
        heading: pa.array(column.names, pa.string()) for heading, column in table.labels.items()
    }
    if not is_parquet:
        names = {heading: _escaped(texts) for heading, texts in names.items()}
    open_writer = _parquet_writer if is_parquet else _csv_writer
    schema = _to_arrow(table.take(slice(0)), names, coded=is_parquet).schema
    with atomic(path) as scratch, open_writer(scratch, schema) as writer:
        for first in range(0, len(table), ROWS_AT_ONCE):
            part = table.take(slice(first, first + ROWS_AT_ONCE))
            writer.write_table(_to_arrow(part, names, coded=is_parquet))


def _parquet_writer(path: Path, schema: Any) -> Any:
    import pyarrow.parquet

    # Without Arrow's own schema in the file, readers see coded labels as plain text.
    return pyarrow.parquet.ParquetWriter(str(path), schema, store_schema=False)


def _csv_writer(path: Path, schema: Any) -> Any:
    import pyarrow.csv

    return pyarrow.csv.CSVWriter(str(path), schema)


def _escaped(texts: Any) -> Any:
    """Return the texts with an apostrophe before each that a spreadsheet would run."""
    import pyarrow.compute as pc

    if not pc.any(pc.match_substring_regex(texts, f"^{FORMULA_START}")).as_py():
        return texts  # as is usual, and much quicker to find than to replace
    escaped = pc.replace_substring_regex(texts, f"^({FORMULA_START})", r"'\1")
    return pc.if_else(pc.match_substring_regex(texts, _SIGNED_NUMBER), texts, escaped)


def _to_arrow(table: Table, names: dict[str, Any], *, coded: bool) -> Any:
    """Return an Arrow table. If `coded`, each label column holds the names it uses only once."""
    import pyarrow as pa

    columns = {}
    for heading, column in table.labels.items():
        if coded:
            used = pa.array(column.codes).dictionary_encode()
            used_names = names[heading].take(used.dictionary)
            columns[heading] = pa.DictionaryArray.from_arrays(used.indices, used_names)
        else:
            columns[heading] = names[heading].take(column.codes)
    for heading, numbers in table.numbers.items():
        columns[heading] = pa.array(numbers, from_pandas=True)
    return pa.table(columns)
