"""Time and memory to estimate a problem from ten million synthetic rows."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import csv, parquet

from suites.coverage import medical_log
from suites.measure import COMMAND, in_process, table


def _rows(count: int) -> Iterator[list[Any]]:
    log = pa.Table.from_pandas(medical_log(count, 0))
    with tempfile.TemporaryDirectory() as folder:
        for name, write in (("log.csv", csv.write_csv), ("log.parquet", parquet.write_table)):
            path = Path(folder) / name
            write(log, path)
            seconds, memory, _ = in_process(
                [*COMMAND, "estimate", path, "--discount", 0.99, "--out", path.with_suffix(".toml")]
            )
            yield [name, f"{count:,}", seconds, memory]


def run(quick: bool, plots: Path) -> None:
    table(
        "toc-opt estimate, with all eight columns",
        ["file", "rows", "seconds", "peak GB"],
        _rows(5000 if quick else 10_000_000),
    )
