"""The command estimate."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

import toc_opt
from toc_opt.cli import flags
from toc_opt.cli.running import print_json
from toc_opt.display.terminal import progress, say, show_facts
from toc_opt.errors import InputError
from toc_opt.problems.classes import problem_class
from toc_opt.support.wording import shown


@click.command()
@click.argument("log", type=flags.PATH)
@click.option("--discount", type=float, required=True)
@flags.output("--out", "The problem file to write.", ".toml")
@click.option(
    "--randomised", is_flag=True, help="Overrides were made at random, not from what the human saw."
)
@click.option(
    "--obey",
    is_flag=True,
    help="The human's word was final, and will be: estimate the problem in which asking hands "
    "over control.",
)
@click.option(
    "--ask-effects/--no-ask-effects",
    default=None,
    help="Whether an ask itself changes the reward or the next state. By default it is tested.",
)
@click.option("--human", metavar="NAME", help="Whose advice to estimate, where several gave it.")
@click.option("--pool-humans", is_flag=True, help="Treat all humans as one, mixed as in the log.")
@flags.columns("Your heading for a column.", example="action=treatment")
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
@flags.json
def estimate(
    log: Path,
    *,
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
    if bounds:
        if obey:
            raise InputError(
                "--bounds is for an agent that may override the human; leave out --obey"
            )
        budget = 1.0 if budget is None else budget
        with progress("bounding"):
            worst, best = toc_opt.value_range(log, discount, bounds, budget, **reading)
        _show_range(budget, worst, best, out=out, as_json=as_json)
        return
    if out is None:
        raise InputError("name the problem file to write, as --out PROBLEM.toml")
    with progress("estimating"):
        estimated = toc_opt.estimate(
            log, discount, obey=obey, forbid_unseen=forbid_unseen, name=out.stem, **reading
        )
        problem = replace(estimated.problem, rules=replace(estimated.problem.rules, budget=budget))
        comment = "\n".join([f"Estimated from {estimated.rows:,} logged steps.", *estimated.notes])
        toc_opt.save(problem, out, comment)
    if as_json:
        print_json(
            {
                "out": str(out),
                "rows": estimated.rows,
                "class": problem_class(problem),
                "fresh_p_value": estimated.fresh_p_value,
                "ask_effect_p_value": estimated.ask_effect_p_value,
                "notes": estimated.notes,
            }
        )
    else:
        say(f"Wrote {out}, from {estimated.rows:,} rows.", *estimated.notes)
        show_facts({"class": problem_class(problem)} | problem.facts())


def _show_range(
    budget: float, worst: float, best: float, *, out: Path | None, as_json: bool
) -> None:
    if as_json:
        print_json({"budget": budget, "worst_case": worst, "best_case": best})
        return
    say(
        f"At budget {shown(budget)} the optimal value is between {shown(worst)} and "
        f"{shown(best)}, if advice is fresh."
    )
    if out is not None:
        say("No problem file was written.")
