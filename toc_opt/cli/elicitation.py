"""The command elicit."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import toc_opt
from toc_opt.answers.time_limits import finite_seconds
from toc_opt.cli import flags
from toc_opt.cli.running import print_json
from toc_opt.deadline import Deadline
from toc_opt.display.terminal import progress, say, show, show_facts
from toc_opt.support.files import write_json
from toc_opt.support.validation import checked_number
from toc_opt.support.wording import Listing, percent, shown

if TYPE_CHECKING:
    from toc_opt.elicitation.solving import Elicited

_MOST_SITUATIONS_SHOWN = 12

_CERTAIN = 1 - 1e-9
"""A query that is this likely is sure but for rounding, and is shown without its probability."""


@click.command()
@click.argument("file", type=flags.PATH)
@click.option("--budget", type=float, help="Most queries per step; needs noise-free queries.")
@flags.time_limit("Seconds in all; by default 60.")
@flags.gap(default=1e-7)
@flags.output("--out", "Write the policy to a .json file.", ".json")
@flags.output(
    "--export",
    "Write the LP over beliefs to a .mps or .lp file; needs noise-free queries.",
    ".mps",
    ".lp",
)
@flags.json
def elicit(
    file: Path,
    *,
    budget: float | None,
    time_limit: float | None,
    gap: float,
    out: Path | None,
    export: Path | None,
    as_json: bool,
) -> None:
    """Plan when to ask about preferences, for an elicitation FILE."""
    from toc_opt.elicitation.belief_lp import belief_graph
    from toc_opt.models.exporting import checked_writer, write_program

    seconds = finite_seconds(time_limit)
    if export is not None:
        checked_writer(export)
    with progress("planning"):
        problem = toc_opt.load_elicitation(file)
        clock = Deadline(seconds)
        if export is not None:
            limit = problem.budget if budget is None else checked_number("budget", budget, 0)
            write_program(belief_graph(problem).program(limit), export, problem.name)
        outcome = toc_opt.elicit(problem, budget, time_limit=clock.remaining, gap=gap)
    if out is not None:
        _save(outcome, out)
    if as_json:
        print_json(outcome.to_dict())
        return
    say(f"{problem.name}, by {outcome.method}")
    _show_values(outcome)
    _show_queries(outcome)
    say(*outcome.notes)
    say(*(f"Wrote {path}." for path in (out, export) if path is not None))


def _save(outcome: "Elicited", path: Path) -> None:
    """Write the controller with its figures, or only the figures if there is no controller."""
    if outcome.policy is None:
        write_json(path, {"format": 1} | outcome.to_dict())
    else:
        outcome.policy.save(path, outcome.to_dict() | {"agent": "elicit"})


def _show_values(outcome: "Elicited") -> None:
    facts: dict[str, Any] = {
        "status": outcome.status,
        "value": outcome.value,
        "bound": outcome.bound,
        "with no queries": outcome.no_queries,
        "with full knowledge": outcome.full_knowledge,
    }
    if outcome.budget is not None:
        facts["queries per step"] = f"{shown(outcome.query_share)} (budget {shown(outcome.budget)})"
    show_facts(facts)


def _show_queries(outcome: "Elicited") -> None:
    if not outcome.asks:
        say("\nThe policy makes no queries.")
        return
    rows = []
    for ask in outcome.asks[:_MOST_SITUATIONS_SHOWN]:
        belief = ", ".join(f"{name} {percent(chance)}" for name, chance in ask.belief.items())
        query = ask.query
        if ask.probability < _CERTAIN:
            query += f" ({percent(ask.probability)})"
        rows.append([ask.state, belief, query, f"{ask.frequency:.3g}"])
    note = ""
    if len(outcome.asks) > len(rows):
        note = f"These are the commonest of {len(outcome.asks)} situations."
    show(Listing(["in state", "believing", "ask", "expected times"], rows, note))
