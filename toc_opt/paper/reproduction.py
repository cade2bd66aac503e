"""Running the experiments under both readings, and writing the table and figures to a folder."""

import math
from concurrent.futures import Executor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from toc_opt.deadline import Deadline
from toc_opt.display.plots import save_plot
from toc_opt.paper.experiments import ExperimentResults, run_experiments
from toc_opt.paper.figures import FIGURES
from toc_opt.paper.published import published_table
from toc_opt.support.files import check_writable
from toc_opt.tables.table import Table
from toc_opt.tables.write import write_table

_READINGS = {0: "", 1: "-as-state-1"}
"""For each state whose chance Table 3 may give, what the names of its figures end with."""


@dataclass(frozen=True)
class WarmStartEffect:
    """How many episodes sooner ctf+ converges than ctf, over some seeds, as Table 3 is printed."""

    episodes_saved: float | None
    standard_error: float | None
    seeds: int

    @classmethod
    def of(cls, results: ExperimentResults) -> "WarmStartEffect":
        saved = results.episodes_to_converge("ctf") - results.episodes_to_converge("ctf+")
        seeds = len(saved)
        return cls(
            episodes_saved=float(saved.mean()) if seeds > 0 else None,
            standard_error=float(saved.std(ddof=1) / math.sqrt(seeds)) if seeds > 1 else None,
            seeds=seeds,
        )


@dataclass(frozen=True, eq=False)
class Reproduction:
    """The published figures beside ours. If `interrupted`, some seeds and figures are missing."""

    table: Table
    warm_start: WarmStartEffect
    interrupted: bool

    def rows(self) -> list[dict[str, Any]]:
        """Return the rows of the table, with None for an absent figure."""
        rows = []
        for index in range(len(self.table)):
            row: dict[str, Any] = {
                heading: column.at(index) for heading, column in self.table.labels.items()
            }
            for heading, figures in self.table.numbers.items():
                row[heading] = None if math.isnan(figures[index]) else float(figures[index])
            rows.append(row)
        return rows

    def to_dict(self) -> dict[str, Any]:
        return {
            "rows": self.rows(),
            "warm_start": asdict(self.warm_start),
            "interrupted": self.interrupted,
        }


def reproduce(
    folder: Path, *, seeds: int, episodes: int, executor: Executor | None, clock: Deadline
) -> Reproduction | None:
    """Write the table and the figures. Return None if the clock was interrupted with no results."""
    table_path = folder / "table.csv"
    figure_paths = {
        (reading, name): folder / f"{name}{ending}.png"
        for reading, ending in _READINGS.items()
        for name in FIGURES
    }
    folder.mkdir(parents=True, exist_ok=True)
    for path in (table_path, *figure_paths.values()):
        check_writable(path)
    readings = [
        run_experiments(reading, seeds=seeds, episodes=episodes, executor=executor, clock=clock)
        for reading in _READINGS
    ]
    as_printed = readings[0]
    if as_printed is None:
        return None
    table = published_table(readings)
    write_table(table, table_path)
    for (reading, name), path in figure_paths.items():
        results = readings[reading]
        if results is None or clock.interrupted:
            break
        save_plot(FIGURES[name](results), path)
    return Reproduction(table, WarmStartEffect.of(as_printed), interrupted=clock.interrupted)
