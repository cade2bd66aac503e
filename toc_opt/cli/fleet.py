"""The command fleet."""

from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path

import click

from toc_opt.cli import flags
from toc_opt.cli.fleet_work import FleetOutputs, planned
from toc_opt.cli.running import print_json
from toc_opt.deadline import Deadline
from toc_opt.display.terminal import say, show, show_facts
from toc_opt.fleets import text
from toc_opt.fleets.fleet_file import load_fleet
from toc_opt.fleets.priorities import priority_rows
from toc_opt.fleets.results import FleetPlan, Staffing
from toc_opt.support.files import TABLES

_MOST_STATES = 6
"""Of those that get help first: so few that all fits on a screen."""


def _capacity(
    _: click.Context, __: click.Parameter, given: Sequence[str]
) -> int | dict[str, int] | None:
    """Return the one number that was given, or else the asks of each human who was named."""
    entries = [entry.rpartition("=") for entry in given]
    if not all(asks.strip().isdecimal() for *_, asks in entries):
        raise click.BadParameter("expected a whole number of asks, such as 3 or nurse=3")
    by_human = {human.strip(): int(asks) for human, _, asks in entries}
    if len(by_human) < len(entries) or ("" in by_human and len(entries) > 1):
        raise click.BadParameter("give one number, or else each human once, such as nurse=3")
    return by_human.get("", by_human or None)


@click.command()
@click.argument("file", metavar="FLEET", type=flags.PATH)
@click.option(
    "--capacity",
    multiple=True,
    callback=_capacity,
    metavar="[HUMAN=]ASKS",
    help="Most asks in one step, in place of the file's.",
)
@flags.time_limit("Seconds in all; by default 60.")
@flags.output("--out", "Write the plan to a .json file, for a Dispatcher.", ".json")
@click.option("--staffing", is_flag=True, help="Also trace value against each human's capacity.")
@flags.output("--staffing-out", "Write that curve to a .csv or .parquet file.", *TABLES)
@flags.output("--report", "Write the answer and that curve as one HTML page.", ".html", ".htm")
@flags.seed
@flags.json
@flags.takes_workers
def fleet(
    file: Path,
    *,
    capacity: int | dict[str, int] | None,
    time_limit: float | None,
    out: Path | None,
    staffing: bool,
    staffing_out: Path | None,
    report: Path | None,
    seed: int,
    as_json: bool,
    executor: Executor | None,
) -> None:
    """Plan whom to help in a fleet of units that share their humans.

    Ctrl-C returns the best so far.
    """
    start = Deadline()
    stated = load_fleet(file)
    if capacity is not None:
        stated = stated.with_capacity(capacity)
    outputs = FleetOutputs(plan=out, curve=staffing_out, page=report)
    plan, curve = planned(
        stated, outputs, time_limit, since=start, staffing=staffing, seed=seed, executor=executor
    )
    if as_json:
        print_json(plan.to_dict() | ({} if curve is None else {"staffing": curve.to_dict()}))
        return
    _show(plan, curve)
    if written := outputs.written():
        print()
        say(*written)


def _show(plan: FleetPlan, curve: Staffing | None) -> None:
    say(f"{plan.fleet.name}, planned in {plan.seconds:.2f} s", *text.answer(plan))
    say(*text.caveats(plan))
    show(plan.listing())
    priorities = priority_rows(plan, _MOST_STATES)
    if priorities.rows:
        show(priorities)
    show(text.workload_rows(plan))
    show_facts(text.facts(plan))
    if curve is not None:
        if curve.points:
            show(curve.listing())
        say(*text.on_one_more(curve), *text.staffing_caveats(curve))
