"""The commands estimate and reproduce."""

from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import toc_opt
from toc_opt.cli import shared
from toc_opt.deadline import Deadline
from toc_opt.display.terminal import progress, say, show, show_facts
from toc_opt.errors import InputError
from toc_opt.problems.problem import problem_class
from toc_opt.support.wording import Listing, shown

if TYPE_CHECKING:
    from toc_opt.paper.reproduction import Reproduction


def _headings(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in entry for entry in given):
        raise click.BadParameter("expected NAME=HEADING, such as action=treatment")
    return {name.strip(): heading for name, _, heading in (entry.partition("=") for entry in given)}


@click.command()
@click.argument("log", type=shared.PATH)
@click.option("--discount", type=float, required=True)
@shared.out_flag("--out", "The problem file to write.", ".toml")
@click.option(
    "--randomised", is_flag=True, help="Overrides were made at random, not from what the human saw."
)
@click.option(
    "--obey",
    is_flag=True,
    help="The human's word was final, and will be: estimate the problem in which asking hands "
    "over control.",
)
@click.option("--human", metavar="NAME", help="Whose advice to estimate, where several gave it.")
@click.option("--pool-humans", is_flag=True, help="Treat all humans as one, mixed as in the log.")
@click.option(
    "--column",
    "columns",
    multiple=True,
    callback=_headings,
    metavar="NAME=HEADING",
    help="Your heading for a column.",
)
@click.option(
    "--factor",
    "factors",
    multiple=True,
    metavar="NAME",
    help="A column that is a part of the state, with next_NAME; by default all such pairs.",
)
@click.option("--terminal", multiple=True, metavar="STATE", help="A state that ends the episode.")
@click.option(
    "--forbid-unseen", is_flag=True, help="Forbid the actions that the log does not identify."
)
@click.option(
    "--bounds",
    type=float,
    nargs=2,
    metavar="LOW HIGH",
    help="Give worst and best cases instead, for rewards in this range.",
)
@click.option("--budget", type=float, help="To store in the file, or for --bounds.")
@shared.json_flag
def estimate(
    log: Path,
    discount: float,
    out: Path | None,
    obey: bool,
    forbid_unseen: bool,
    bounds: tuple[float, float] | None,
    budget: float | None,
    as_json: bool,
    **reading: Any,
) -> None:
    """Estimate a problem from LOG, a CSV, Parquet or Excel file.

    Its columns are state, advice, action, reward and next_state, and optionally episode, step,
    human, probability and ask_probability. A log that cannot tell what each choice leads to is
    refused, with what to do about it.
    """
    if bounds and obey:
        raise InputError("--bounds is for an agent that may override the human; leave out --obey")
    if bounds:
        budget = 1.0 if budget is None else budget
        with progress("bounding"):
            low, high = toc_opt.value_range(log, discount, bounds, budget, **reading)
        if as_json:
            shared.print_json({"budget": budget, "worst_case": low, "best_case": high})
        else:
            say(
                f"At budget {shown(budget)} the optimal value is between {shown(low)} and "
                f"{shown(high)}, if advice is fresh.",
                "No problem file was written." if out else "",
            )
        return
    if out is None:
        raise InputError("name the problem file to write, as --out PROBLEM.toml")
    with progress("estimating"):
        estimated = toc_opt.estimate(
            log, discount, obey=obey, forbid_unseen=forbid_unseen, name=out.stem, **reading
        )
        problem = replace(estimated.problem, rules=replace(estimated.problem.rules, budget=budget))
        toc_opt.save(
            problem,
            out,
            "\n".join([f"Estimated from {estimated.rows:,} logged steps.", *estimated.notes]),
        )
    if as_json:
        shared.print_json(
            {
                "out": str(out),
                "rows": estimated.rows,
                "class": problem_class(problem),
                "fresh_p_value": estimated.fresh_p_value,
                "notes": estimated.notes,
            }
        )
    else:
        say(f"Wrote {out}, from {estimated.rows:,} rows.", *estimated.notes)
        show_facts({"class": problem_class(problem)} | problem.facts())


@click.command()
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="reproduction",
    show_default=True,
    help="Folder for the figures and the table.",
)
@click.option(
    "--seeds",
    type=click.IntRange(1, 10_000),
    default=20,
    show_default=True,
    help="Runs of each online learner.",
)
@click.option("--episodes", type=click.IntRange(5, 100_000), default=250, show_default=True)
@shared.json_flag
@shared.takes_workers
def reproduce(
    out: Path, seeds: int, episodes: int, as_json: bool, executor: Executor | None
) -> None:
    """Run Experiments 1 to 3 of Zhang and Bareinboim (2022), and draw Figures 1 and 3."""
    from toc_opt.paper import reproduction

    clock = Deadline()
    with progress("running the experiments"), clock.catching_interrupt():
        result = reproduction.reproduce(
            out, seeds=seeds, episodes=episodes, executor=executor, clock=clock
        )
    if result is None:
        raise KeyboardInterrupt
    if as_json:
        shared.print_json(result.to_dict())
    else:
        _show_reproduction(result, out)


def _show_reproduction(result: "Reproduction", out: Path) -> None:
    def to_hundredths(figure: float | None) -> str:
        return shown(None if figure is None else round(figure, 2))

    say(
        "Table 3 is read as printed (the chance of state 0), and as the chance of state 1. "
        "Nothing is tuned to match."
    )
    rows = result.rows()
    header = [heading.replace("_", " ") for heading in rows[0]]
    show(Listing(header, [[shown(cell) for cell in row.values()] for row in rows]))
    effect = result.warm_start
    say(
        f"\nThe warm start saves {to_hundredths(effect.episodes_saved)} episodes (standard error "
        f"{to_hundredths(effect.standard_error)}, {effect.seeds} seeds)."
    )
    if result.interrupted:
        say(
            f"Interrupted: the table in {out} has the seeds done so far, and figures were left "
            "undrawn."
        )
    else:
        say(f"Wrote the figures and the table to {out}.")
