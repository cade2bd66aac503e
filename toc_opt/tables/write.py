"""Writing a table as CSV or Parquet."""

from functools import partial
from pathlib import Path
from typing import Any

from toc_opt.support.files import TABLES, PathLike, atomic, check_writable
from toc_opt.tables.cells import ESCAPED
from toc_opt.tables.table import Table

ROWS_AT_ONCE = 1 << 20  # Arrow's usual row group; it bounds the memory that labels take as text


def write_table(table: Table, path: PathLike) -> None:
    """Write the table atomically: as CSV or Parquet by its name."""
    check_writable(path, TABLES)
    import pyarrow.csv
    import pyarrow.parquet

    parquet = Path(path).suffix.lower() == ".parquet"
    # Without Arrow's own schema in the file, readers see coded labels as plain text.
    parquet_writer = partial(pyarrow.parquet.ParquetWriter, store_schema=False)
    writer = parquet_writer if parquet else pyarrow.csv.CSVWriter
    texts = _texts(table, escape=not parquet)
    schema = _arrow(table.take(slice(0)), texts, coded=parquet).schema
    with atomic(path) as scratch, writer(str(scratch), schema) as out:
        for first in range(0, len(table), ROWS_AT_ONCE):
            part = table.take(slice(first, first + ROWS_AT_ONCE))
            out.write_table(_arrow(part, texts, coded=parquet))


def _texts(table: Table, *, escape: bool) -> dict[str, Any]:
    """Return each column's names, made safe for spreadsheets if asked."""
    import pyarrow as pa
    import pyarrow.compute as pc

    texts = {name: pa.array(column.names, pa.string()) for name, column in table.labels.items()}
    if not escape:
        return texts
    pattern = f"^({ESCAPED.pattern})"
    return {name: pc.replace_substring_regex(text, pattern, r"'\1") for name, text in texts.items()}


def _arrow(table: Table, texts: dict[str, Any], *, coded: bool) -> Any:
    """Return an Arrow table. If `coded`, each label column holds the names it uses only once."""
    import pyarrow as pa

    columns = {}
    for name, column in table.labels.items():
        if coded:
            used = pa.array(column.codes).dictionary_encode()
            names = texts[name].take(used.dictionary)
            columns[name] = pa.DictionaryArray.from_arrays(used.indices, names)
        else:
            columns[name] = texts[name].take(column.codes)
    for name, numbers in table.numbers.items():
        columns[name] = pa.array(numbers, from_pandas=True)
    return pa.table(columns)
