"""The commands solve, frontier, compare and report."""

import time
from concurrent.futures import Executor
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import toc_opt
from toc_opt.answers.references import baselines
from toc_opt.answers.solving import seconds_for
from toc_opt.cli import shared
from toc_opt.cli.shared import Source
from toc_opt.display.sentences import baseline_rows, figures, verdict
from toc_opt.display.terminal import progress, say, show, show_facts
from toc_opt.errors import InputError
from toc_opt.policies.describe import rule_rows
from toc_opt.policies.policy_file import SUFFIXES, save_policy
from toc_opt.problems.structure import problem_class
from toc_opt.watch import Watch
from toc_opt.wording import shown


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


@click.command()
@shared.budget_flag
@click.option("--backend", default="auto", show_default=True, help="See: toc-opt backends.")
@shared.time_flag("Seconds in all; by default 60 for nonconvex problems, and else none.")
@shared.gap_flag
@shared.out_flag("--out", "Write the policy to a .json, .csv or .parquet file.", *SUFFIXES)
@shared.json_flag
@shared.formulation_flag
@shared.options_flag
@click.option("--order", type=click.IntRange(1, 2), help="Order of the backend sdp.")
@click.option(
    "--confidence",
    type=float,
    help="For an estimated problem: keep the budget with this probability.",
)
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
    confidence: float | None,
    resamples: int | None,
    **arguments: Any,
) -> None:
    """Find the best policy within a budget. Ctrl-C returns the best so far."""
    backend, options = _backend_options(backend, preset, order)
    began = time.perf_counter()
    with progress("solving") as listener:
        problem = source.load()
        seconds = seconds_for(problem, time_limit, backend, arguments["formulation"])
        # Loading and the baselines come out of the limit too, but the solve gets at least half.
        clock = Watch(seconds - (time.perf_counter() - began))
        aside = min(0.1 * seconds, 3.0)
        arguments |= {
            "backend": backend,
            "time_limit": max(clock.remaining - aside, seconds / 2),
            "options": options,
            "progress": listener,
        }
        if confidence is None:
            solution = toc_opt.solve(problem, **arguments)
        else:
            solution = toc_opt.solve_with_confidence(problem, confidence, **arguments)
        about: dict[str, Any] = {"problem": problem.name}
        references, doubt = {}, None
        if solution.policy is not None and solution.stop != "interrupted":
            references = baselines(problem, min(max(0.6 * clock.remaining, 0.05), 5.0))
            about["baselines"] = {name: asdict(baseline) for name, baseline in references.items()}
            if problem.counts is not None and resamples != 0:
                doubt = toc_opt.uncertainty(
                    solution, resamples, seed=arguments["seed"], executor=arguments["executor"]
                )
                about["uncertainty"] = doubt.to_dict()
        if out is not None and solution.policy is not None:
            save_policy(solution.policy, out, about | solution.to_dict(policy=False))
    if as_json:
        shared.print_json(about | solution.to_dict())
    else:
        say(
            f"{problem.name} ({problem_class(problem)}), by {solution.backend} in "
            f"{solution.seconds:.2f} s",
            verdict(solution),
        )
        show_facts(figures(solution))
        if doubt is not None:
            print()
            say(*doubt.sentences())
        if references:
            show(baseline_rows(references, problem.minimise))
        if solution.policy is not None and solution.evaluation is not None:
            show(
                rule_rows(
                    solution.policy,
                    solution.evaluation,
                    20 if len(solution.policy.states) <= 20 else 8,
                    3,
                )
            )
            say(f"Wrote the policy to {out}." if out else "")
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
@shared.time_flag("Seconds for the whole curve; by default 60 for nonconvex problems.")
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
    out: Path | None,
    plot: Path | None,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Trace value against budget, with the break-even price of an ask at each point."""
    with progress("tracing the frontier"):
        problem = source.load()
        curve = toc_opt.frontier(problem, **arguments)
        least = None if target is None else curve.least_budget(target, arguments["time_limit"])
        shared.write_result(curve, out)
        if plot is not None:
            from toc_opt.display import plots

            plots.save_plot(plots.frontier_plot(curve, baselines(problem)), plot)
    if as_json:
        reached = (
            {} if target is None else {"target": target, "least_budget": least and least.budget}
        )
        shared.print_json(curve.to_dict() | reached)
    else:
        say(f"{problem.name} ({problem_class(problem)})")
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
@shared.time_flag("Seconds for each backend; by default 60.")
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
    with progress("comparing"):
        comparison = toc_opt.compare(
            source.load(), backends=names, options=shared.read_preset(preset), **arguments
        )
    shared.write_result(comparison, out)
    if plot is not None:
        from toc_opt.display import plots

        plots.save_plot(plots.comparison_plot(comparison), plot)
    if as_json:
        shared.print_json(comparison.to_dict())
    else:
        say(
            f"{comparison.problem.name} ({problem_class(comparison.problem)}) at budget "
            f"{shown(comparison.budget)}"
        )
        show(comparison.listing())
    shared.finish(any(row.policy for row in comparison.rows))


@click.command()
@shared.budget_flag
@shared.time_flag(
    "Seconds for the solve and the curve together; by default 60 for nonconvex problems."
)
@click.option(
    "--confidence",
    type=float,
    help="For an estimated problem: keep the budget with this probability.",
)
@shared.takes_problem
@shared.out_argument
@shared.takes_workers
def report(
    source: Source,
    out: Path,
    budget: float | None,
    time_limit: float | None,
    confidence: float | None,
    executor: Executor | None,
) -> None:
    """Write the answer as one HTML page, OUT, that works offline."""
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"the report is a web page; end the name {out} in .html")
    with progress("writing the report"):
        problem = source.load()
        cautious = (
            None
            if confidence is None
            else toc_opt.solve_with_confidence(
                problem, confidence, budget=budget, time_limit=time_limit, executor=executor
            )
        )
        solution = toc_opt.report(
            problem, out, budget, time_limit, solution=cautious, executor=executor
        )
    say(f"Wrote {out}. {verdict(solution)}")
    shared.finish(solution.policy is not None)
