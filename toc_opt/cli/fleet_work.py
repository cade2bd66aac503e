"""Planning a fleet and writing its files, which the commands fleet and report share."""

from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path

import toc_opt
from toc_opt.answers.time_limits import finite_seconds
from toc_opt.cli.running import command_clock
from toc_opt.deadline import Deadline
from toc_opt.display.terminal import progress
from toc_opt.fleets.fleet import Fleet
from toc_opt.fleets.results import FleetPlan, Staffing
from toc_opt.tables.write import write_table

_SHARE_BEFORE_STAFFING = 0.4
"""Of the time, for the fleet's own plan, where a staffing curve of many more plans follows."""

_SHARE_BEFORE_PAGE = 0.9
"""Of the time that is then left, for that curve, where a page has still to be drawn."""


@dataclass(frozen=True)
class FleetOutputs:
    """The files that were asked for."""

    plan: Path | None = None
    curve: Path | None = None
    page: Path | None = None

    def written(self) -> list[str]:
        """Return a sentence for each."""
        paths = {"the plan": self.plan, "the staffing curve": self.curve, "the report": self.page}
        return [f"Wrote {what} to {path}." for what, path in paths.items() if path is not None]


def planned(
    fleet: Fleet,
    outputs: FleetOutputs,
    time_limit: float | None,
    *,
    since: Deadline,
    staffing: bool = False,
    seed: int = 0,
    executor: Executor | None = None,
) -> tuple[FleetPlan, Staffing | None]:
    """Return the plan, and the staffing curve if it or a file of it is wanted. Write the files."""
    wants_curve = staffing or outputs.curve is not None or outputs.page is not None
    seconds = finite_seconds(time_limit)
    with command_clock(seconds, since=since) as clock:
        with progress("planning") as listener:
            plan = toc_opt.plan_fleet(
                fleet,
                seconds,
                seed=seed,
                executor=executor,
                progress=listener,
                clock=clock.part(_SHARE_BEFORE_STAFFING if wants_curve else 1.0),
            )
        if outputs.plan is not None:
            plan.save(outputs.plan)
        if not wants_curve:
            return plan, None

        with progress("tracing the staffing curve"):
            tracing = clock.part(1.0 if outputs.page is None else _SHARE_BEFORE_PAGE)
            curve = toc_opt.staffing(
                fleet, time_limit=seconds, seed=seed, executor=executor, clock=tracing
            )
        if outputs.curve is not None:
            write_table(curve.to_table(), outputs.curve)
        if outputs.page is not None:
            toc_opt.report_fleet(plan, outputs.page, curve)
    return plan, curve
