"""A million states from Parquet to a proved gap, against a tenth as many."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from suites.measure import COMMAND, in_process, table

_WRITE = (
    "import sys, toc_opt; from toc_opt.synthetic import fresh; "
    "toc_opt.save(fresh(int(sys.argv[1]), layout=sys.argv[2]), sys.argv[3])"
)


def _rows(sizes: tuple[int, ...]) -> Iterator[list[Any]]:
    for layout in ("random", "banded"):
        first = None
        for states in sizes:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder) / "problem.toml"
                in_process([sys.executable, "-c", _WRITE, states, layout, path])
                seconds, memory, printed = in_process([*COMMAND, "solve", path, "--budget", 0.3])
            first = first or seconds
            yield [
                layout,
                f"{states:,}",
                "Proved optimal" in printed,
                seconds,
                seconds / first,
                memory,
            ]


_SOLVE = (
    "import sys, toc_opt; from toc_opt import synthetic; "
    "solution = toc_opt.solve(getattr(synthetic, sys.argv[1])(int(sys.argv[2]))); "
    "print(solution.status, solution.seconds)"
)


def _structured_rows(states: int) -> Iterator[list[Any]]:
    for family in ("grid", "maintenance"):
        _, memory, printed = in_process([sys.executable, "-c", _SOLVE, family, states])
        status, seconds = printed.split()
        yield [family, f"{states:,}", status, float(seconds), memory]


def run(quick: bool, plots: Path) -> None:
    header = ["successors", "states", "proved", "seconds", "ratio", "peak GB"]
    table(
        "The whole command: loading, solving and baselines",
        header,
        _rows((50,) if quick else (100_000, 1_000_000)),
    )
    header = ["family", "states", "status", "seconds to solve", "peak GB, with building"]
    table("Structured problems", header, _structured_rows(500 if quick else 1_000_000))
