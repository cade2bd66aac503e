"""Writing a table as CSV or Parquet."""

from pathlib import Path
from typing import Any

from toc_opt.files import TABLES, PathLike, atomic, check_writable
from toc_opt.tables.cells import ESCAPED
from toc_opt.tables.table import Table


def write_table(table: Table, path: PathLike) -> None:
    """Write the table atomically: as CSV or Parquet by its name."""
    check_writable(path, TABLES)
    import pyarrow.csv
    import pyarrow.parquet

    parquet = Path(path).suffix.lower() == ".parquet"
    writer = pyarrow.parquet.ParquetWriter if parquet else pyarrow.csv.CSVWriter
    texts = _texts(table, escape=not parquet)
    schema = _arrow(table.take(slice(0)), texts).schema
    with atomic(path) as scratch, writer(str(scratch), schema) as out:
        for first in range(0, len(table), 1 << 20):
            out.write_table(_arrow(table.take(slice(first, first + (1 << 20))), texts))


def _texts(table: Table, escape: bool) -> dict[str, Any]:
    """Return each column's names, made safe for spreadsheets if asked."""
    import pyarrow as pa
    import pyarrow.compute as pc

    texts = {name: pa.array(column.names, pa.string()) for name, column in table.labels.items()}
    if not escape:
        return texts
    pattern = f"^({ESCAPED.pattern})"
    return {name: pc.replace_substring_regex(text, pattern, r"'\1") for name, text in texts.items()}


def _arrow(table: Table, texts: dict[str, Any]) -> Any:
    import pyarrow as pa

    labels = {name: texts[name].take(column.codes) for name, column in table.labels.items()}
    numbers = {name: pa.array(x, from_pandas=True) for name, x in table.numbers.items()}
    return pa.table(labels | numbers)
