"""The commands solve, frontier, compare and report."""

import math
import time
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import toc_opt
from toc_opt.answers.references import Baseline, baselines
from toc_opt.answers.solution import Solution
from toc_opt.answers.time_limits import finite_seconds, seconds_for
from toc_opt.cli import shared
from toc_opt.cli.shared import Source
from toc_opt.deadline import Deadline
from toc_opt.display.memory import on_memory
from toc_opt.display.sentences import baseline_rows, figures, numbered, verdict, worth_of_rules
from toc_opt.display.terminal import progress, say, show, show_facts
from toc_opt.display.usage import on_typical_averages, quick_long_run_share
from toc_opt.errors import InputError
from toc_opt.policies.describe import rule_rows
from toc_opt.policies.policy_file import SUFFIXES, save_policy
from toc_opt.problems.problem import problem_class
from toc_opt.support.wording import shown


def _backend_options(
    backend: str, preset: Path | None, order: int | None
) -> tuple[str, dict[str, Any]]:
    """Return the backend and its options. A preset for one backend, or --order, chooses it."""
    sections = shared.read_preset(preset)
    if order is not None:
        sections.setdefault("sdp", {})["order"] = order
    if backend == "auto" and len(sections) == 1:
        (backend,) = sections
    if sections and backend not in sections:
        raise InputError(
            f"the options given are for {', '.join(sections)}; choose one of those with --backend"
        )
    return backend, sections.get(backend, {})


def _show_solution(
    solution: Solution,
    references: dict[str, Baseline],
    long_run: float | None,
    paragraphs: list[list[str]],
) -> None:
    problem, policy = solution.problem, solution.policy
    say(
        f"{problem.name} ({problem_class(problem)}), by {solution.backend} in "
        f"{solution.seconds:.2f} s",
        verdict(solution),
    )
    if solution.rules:
        print()
        say(*numbered(solution.rules), worth_of_rules(solution))
    show_facts(figures(solution, long_run))
    for sentences in filter(None, paragraphs):
        print()
        say(*sentences)
    if references:
        show(baseline_rows(references, problem))
    if policy is not None and solution.evaluation is not None and not solution.rules:
        show(rule_rows(policy, solution.evaluation, 20 if len(policy.asks) <= 20 else 8, 3))


@click.command()
@shared.budget_flag
@click.option("--backend", default="auto", show_default=True, help="See: toc-opt backends.")
@shared.time_flag("Seconds in all; by default 60 for nonconvex problems, and else none.")
@shared.gap_flag
@shared.out_flag("--out", "Write the policy to a .json, .csv or .parquet file.", *SUFFIXES)
@shared.json_flag
@shared.rules_flag
@shared.formulation_flag
@shared.options_flag
@click.option("--order", type=click.IntRange(1, 2), help="Order of the backend sdp.")
@shared.confidence_flag
@click.option(
    "--resamples",
    type=click.IntRange(0),
    help="For an estimated problem: resamples for its intervals; 0 for none.",
)
@shared.seed_flag
@shared.takes_problem
@shared.takes_workers
def solve(
    source: Source,
    backend: str,
    time_limit: float | None,
    out: Path | None,
    as_json: bool,
    preset: Path | None,
    order: int | None,
    resamples: int | None,
    **arguments: Any,
) -> None:
    """Find the best policy within a budget. Ctrl-C returns the best so far."""
    backend, options = _backend_options(backend, preset, order)
    began = time.perf_counter()
    references: dict[str, Baseline] = {}
    doubt: list[str] = []
    averages: list[str] = []
    memory: list[str] = []
    with ExitStack() as command:
        with progress("solving") as listener:
            problem = source.load()
            seconds = seconds_for(problem, time_limit, backend, arguments["formulation"])
            clock = command.enter_context(shared.command_clock(seconds, began))
            resampled = problem.counts is not None and resamples != 0
            aside = 0.3 * seconds if resampled else min(0.1 * seconds, 3.0)
            solution = toc_opt.solve(
                problem,
                backend=backend,
                time_limit=seconds,
                options=options,
                progress=listener,
                clock=clock.part(1.0, clock.remaining - aside if seconds < math.inf else seconds),
                **arguments,
            )
            about: dict[str, Any] = {"problem": problem.name}
            try:
                about["long_run_share"] = quick_long_run_share(solution, clock)
                if not as_json:
                    averages = on_typical_averages(solution, clock.part(0.2))
                    memory = on_memory(solution, clock.part(0.2 if resampled else 0.5))
                if solution.policy is not None and not clock.interrupted:
                    references = baselines(
                        problem, 5.0, clock=clock.part(0.3 if resampled else 0.9)
                    )
                    about["baselines"] = {name: asdict(x) for name, x in references.items()}
                if solution.policy is not None and resampled:
                    from toc_opt.answers.resampling import uncertainty_or_reason

                    intervals, doubt = uncertainty_or_reason(
                        solution,
                        resamples,
                        seed=arguments["seed"],
                        executor=arguments["executor"],
                        clock=clock,
                    )
                    about["uncertainty"] = intervals and intervals.to_dict()
                    about["notes"] = [] if intervals else doubt
            finally:
                if out is not None and solution.policy is not None:
                    save_policy(solution.policy, out, about | solution.to_dict(policy=False))
        if as_json:
            shared.print_json(about | solution.to_dict())
        else:
            paragraphs = [memory, averages, doubt]
            _show_solution(solution, references, about["long_run_share"], paragraphs)
            say(f"Wrote the policy to {out}." if out and solution.policy else "")
    shared.finish(solution.policy is not None)


def _numbers(_: click.Context, __: click.Parameter, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",") if part.strip()]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of numbers such as 0,0.5,1") from None


@click.command()
@click.option(
    "--budgets",
    callback=_numbers,
    metavar="0,0.5,1",
    help="By default the breakpoints, or eleven even steps.",
)
@click.option("--target", type=float, help="Also find the least budget that reaches this value.")
@shared.time_flag("Seconds in all; by default 60 for nonconvex problems, and else none.")
@shared.confidence_flag
@shared.gap_flag
@shared.out_flag(
    "--out",
    "Write the points to a .csv or .parquet file, or with their policies to .json.",
    *SUFFIXES,
)
@shared.plot_flag("the curve")
@shared.json_flag
@shared.takes_problem
@shared.takes_workers
def frontier(
    source: Source,
    target: float | None,
    time_limit: float | None,
    out: Path | None,
    plot: Path | None,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Trace value against budget, with the break-even price of an ask at each point."""
    if plot is not None:
        from toc_opt.display import plots
    began = time.perf_counter()
    with progress("tracing the frontier"):
        problem = source.load()
        seconds = seconds_for(problem, time_limit)
        with shared.command_clock(seconds, began) as clock:
            searches = clock.part(1.0 if plot is None else 0.8)
            tracing = searches.part(1.0 if target is None else 0.6)
            curve = toc_opt.frontier(problem, time_limit=seconds, clock=tracing, **arguments)
            least = None if target is None else curve.least_budget(target, seconds, searches)
            shared.write_result(curve, out)
            if plot is not None:
                spare = max(clock.remaining - plots.DRAWING_SECONDS, clock.remaining / 3)
                references = baselines(problem, clock=clock.part(1.0, spare))
                plots.save_plot(plots.frontier_plot(curve, references), plot)
    if as_json:
        reached = (
            {} if target is None else {"target": target, "least_budget": least and least.budget}
        )
        shared.print_json(curve.to_dict() | reached)
    else:
        say(f"{problem.name} ({problem_class(problem)})" + ", per step" * problem.rules.average)
        show(curve.listing())
        if target is not None:
            say(
                f"The least budget found to reach {shown(target)} is {shown(least.budget)}."
                if least
                else f"No budget was found to reach {shown(target)}."
            )
    shared.finish(
        any(point.policy for point in curve.points) and (target is None or least is not None)
    )


@click.command()
@shared.budget_flag
@click.option("--backends", metavar="A,B", help="By default all that suit the problem.")
@shared.time_flag("Seconds in all, shared evenly among the backends; by default 60 for each.")
@shared.confidence_flag
@shared.gap_flag
@shared.formulation_flag
@shared.options_flag
@shared.out_flag("--out", "Write the rows to a .csv, .parquet or .json file.", *SUFFIXES)
@shared.plot_flag("gap against time")
@shared.json_flag
@shared.takes_problem
@shared.takes_workers
def compare(
    source: Source,
    backends: str | None,
    time_limit: float | None,
    preset: Path | None,
    out: Path | None,
    plot: Path | None,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Run several backends on one problem, and flag any claim that another disproves."""
    names = (
        None if backends is None else [name.strip() for name in backends.split(",") if name.strip()]
    )
    if plot is not None:
        from toc_opt.display import plots
    clock = Deadline(None if time_limit is None else finite_seconds(time_limit))
    with progress("comparing"):
        problem, options = source.load(), shared.read_preset(preset)
        if time_limit is not None:
            from toc_opt.answers.comparison import suitable

            running = set(names or suitable(problem, problem.budget_in_force(arguments["budget"])))
            turns = len(running) + (problem.counts is not None)  # finding the margin takes one
            time_limit = finite_seconds(time_limit) / turns
        comparison = toc_opt.compare(
            problem,
            backends=names,
            time_limit=time_limit,
            options=options,
            clock=clock,
            **arguments,
        )
    shared.write_result(comparison, out)
    if plot is not None:
        plots.save_plot(plots.comparison_plot(comparison), plot)
    if as_json:
        shared.print_json(comparison.to_dict())
    else:
        say(
            f"{comparison.problem.name} ({problem_class(comparison.problem)}) at budget "
            f"{shown(comparison.budget)}" + ", per step" * problem.rules.average
        )
        show(comparison.listing())
    shared.finish(any(row.policy for row in comparison.rows))


@click.command()
@shared.budget_flag
@shared.time_flag("Seconds in all; by default 60 for nonconvex problems, and else none.")
@shared.confidence_flag
@shared.rules_flag
@shared.takes_problem
@shared.out_argument
@shared.takes_workers
def report(source: Source, out: Path, time_limit: float | None, **arguments: Any) -> None:
    """Write the answer as one HTML page, OUT, that works offline."""
    from toc_opt.display import page

    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"the report is a web page; end the name {out} in .html")
    began = time.perf_counter()
    with progress("writing the report"):
        problem = source.load()
        seconds = seconds_for(problem, time_limit)
        with shared.command_clock(seconds, began) as clock:
            solution = page.report(problem, out, time_limit=seconds, clock=clock, **arguments)
    say(f"Wrote {out}. {verdict(solution)}")
    shared.finish(solution.policy is not None)
