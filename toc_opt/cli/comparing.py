"""The commands frontier and compare, which solve at several budgets or by several backends."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import toc_opt
from toc_opt.answers.reconciling import reconciled
from toc_opt.answers.references import baselines
from toc_opt.answers.time_limits import finite_seconds, seconds_for
from toc_opt.cli import flags
from toc_opt.cli.running import command_clock, finish, print_json
from toc_opt.cli.source import ProblemSource, takes_problem
from toc_opt.deadline import Deadline
from toc_opt.display.terminal import progress, say, show
from toc_opt.models.views.reading import Stated, to_solve
from toc_opt.policies.policy_file import SUFFIXES
from toc_opt.problems.classes import problem_class
from toc_opt.problems.problem import Problem
from toc_opt.support.files import write_json
from toc_opt.support.wording import shown
from toc_opt.tables.write import write_table

if TYPE_CHECKING:
    from toc_opt import Comparison, Frontier

_SHARE_BEFORE_PLOT = 0.8
_SHARE_BEFORE_TARGET = 0.6
"""How much of its time the frontier takes, where a plot or the search for a target follows."""

_LEAST_SHARE_FOR_BASELINES = 1 / 3
"""The baselines of a plot leave time to draw it, but get at least this share of what is left."""


def _budgets(_: click.Context, __: click.Parameter, text: str | None) -> list[float] | None:
    if text is None:
        return None
    try:
        return [float(part) for part in text.split(",") if part.strip()]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of numbers such as 0,0.5,1") from None


def _names(_: click.Context, __: click.Parameter, text: str | None) -> list[str] | None:
    if text is None:
        return None
    return [name.strip() for name in text.split(",") if name.strip()]


def _write_rows(result: "Frontier | Comparison", path: Path | None) -> None:
    """Write a result as JSON, Parquet or CSV, by the name of any file."""
    if path is None:
        return
    if path.suffix.lower() == ".json":
        write_json(path, result.to_dict())
    else:
        write_table(result.to_table(), path)


def _say_title(problem: Problem, detail: str = "") -> None:
    unit = ", per step" if problem.rules.average else ""
    say(f"{problem.name} ({problem_class(problem)}){detail}{unit}")


@click.command()
@click.option(
    "--budgets",
    callback=_budgets,
    metavar="0,0.5,1",
    help="By default the breakpoints, or eleven even steps.",
)
@click.option(
    "--target", type=float, help="Also find the least budget that reaches this value or objective."
)
@flags.time_limit()
@flags.confidence
@flags.gap()
@flags.output(
    "--out",
    "Write the points to a .csv or .parquet file, or with their policies to .json.",
    *SUFFIXES,
)
@flags.plot("the curve")
@flags.json
@takes_problem
@flags.takes_workers
def frontier(
    source: ProblemSource,
    *,
    target: float | None,
    time_limit: float | None,
    out: Path | None,
    plot: Path | None,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Trace value against budget, with the price of a further ask at each point."""
    if plot is not None:
        from toc_opt.display import plots  # before the clock starts, since it is slow to import
    start = Deadline()
    least_budget = None
    with progress("tracing the frontier"):
        stated = to_solve(source.load_model())
        seconds = seconds_for(stated.problem, time_limit, extension=stated.extension)
        with command_clock(seconds, since=start) as clock:
            searches = clock.part(1.0 if plot is None else _SHARE_BEFORE_PLOT)
            tracing = searches.part(1.0 if target is None else _SHARE_BEFORE_TARGET)
            curve = toc_opt.frontier(stated, time_limit=seconds, clock=tracing, **arguments)
            if target is not None:
                point = curve.least_budget(target, time_limit=seconds, clock=searches)
                least_budget = None if point is None else point.budget
            if plot is not None:
                before_drawing = clock.remaining - plots.DRAWING_SECONDS
                spare = max(before_drawing, _LEAST_SHARE_FOR_BASELINES * clock.remaining)
                references = baselines(
                    stated, confidence=curve.confidence, clock=clock.part(1.0, at_most=spare)
                )
                curve, references = reconciled(curve, references, clock)
            _write_rows(curve, out)
            if plot is not None:
                plots.save_plot(plots.frontier_plot(curve, references), plot)
    if as_json:
        on_target = {} if target is None else {"target": target, "least_budget": least_budget}
        print_json(curve.to_dict() | on_target)
    else:
        _say_title(curve.problem)
        show(curve.listing())
        say(_on_target(target, least_budget))
    has_policy = any(point.policy for point in curve.points)
    missed_target = target is not None and least_budget is None
    finish(answered=has_policy and not missed_target)


def _on_target(target: float | None, least_budget: float | None) -> str:
    if target is None:
        return ""
    if least_budget is None:
        return f"No budget was found to reach {shown(target)}."
    return f"The least budget found to reach {shown(target)} is {shown(least_budget)}."


@click.command()
@flags.budget
@click.option(
    "--backends", callback=_names, metavar="A,B", help="By default all that suit the problem."
)
@flags.time_limit("Seconds in all, shared evenly among the backends; by default 60 for each.")
@flags.confidence
@flags.gap()
@flags.formulation
@flags.preset
@flags.output("--out", "Write the rows to a .csv, .parquet or .json file.", *SUFFIXES)
@flags.plot("gap against time")
@flags.json
@takes_problem
@flags.takes_workers
def compare(
    source: ProblemSource,
    *,
    budget: float | None,
    backends: list[str] | None,
    time_limit: float | None,
    preset: Path | None,
    out: Path | None,
    plot: Path | None,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Run several backends on one problem, and flag any claim that another disproves."""
    if plot is not None:
        from toc_opt.display import plots  # before the clock starts, since it is slow to import
    seconds = None if time_limit is None else finite_seconds(time_limit)
    clock = Deadline(seconds)
    with progress("comparing"):
        stated = to_solve(source.load_model())
        options = flags.read_preset(preset)
        seconds_each = None if seconds is None else seconds / _turns(stated, backends)
        comparison = toc_opt.compare(
            stated,
            budget=budget,
            backends=backends,
            time_limit=seconds_each,
            options=options,
            clock=clock,
            **arguments,
        )
    _write_rows(comparison, out)
    if plot is not None:
        plots.save_plot(plots.comparison_plot(comparison), plot)
    if as_json:
        print_json(comparison.to_dict())
    else:
        _say_title(comparison.problem, f" at budget {shown(comparison.budget)}")
        show(comparison.listing())
    finish(answered=any(row.policy for row in comparison.rows))


def _turns(stated: Stated, backends: Sequence[str] | None) -> int:
    """Return how many solves share the time: one for each backend, and one for any margin."""
    from toc_opt.answers.comparison import suitable

    running = set(backends or suitable(stated.problem, stated.extension))
    is_estimated = stated.problem.counts is not None
    return len(running) + 1 if is_estimated else len(running)
