"""The commands solve and report."""

from concurrent.futures import Executor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

import toc_opt
from toc_opt.answers.time_limits import seconds_for
from toc_opt.cli import flags
from toc_opt.cli.running import command_clock, finish, print_json
from toc_opt.cli.source import ProblemSource, takes_problem
from toc_opt.deadline import Deadline
from toc_opt.display.additions import constraint_rows, variable_rows
from toc_opt.display.sentences import baseline_rows, figures, numbered, verdict, worth_of_rules
from toc_opt.display.summary import SolveSummary, time_before_json, time_for_solving
from toc_opt.display.terminal import progress, say, show, show_facts
from toc_opt.errors import InputError
from toc_opt.models.views.reading import to_solve
from toc_opt.policies.describe import rule_rows
from toc_opt.policies.policy_file import SUFFIXES, save_policy
from toc_opt.problems.classes import problem_class

_ROWS_OF_A_WHOLE_POLICY = 20
_ROWS_OF_AN_EXCERPT = 8
_ADVICE_IN_A_ROW = 3
_MOST_ADDITIONS = 12
"""A small policy is shown whole. Of a large one, so little is shown that all fits on a screen."""


@click.command()
@flags.budget
@click.option("--backend", default="auto", show_default=True, help="See: toc-opt backends.")
@flags.time_limit()
@flags.gap()
@flags.output("--out", "Write the policy to a .json, .csv or .parquet file.", *SUFFIXES)
@flags.json
@flags.rules
@flags.formulation
@flags.preset
@click.option("--order", type=click.IntRange(1, 2), help="Order of the backend sdp.")
@flags.confidence
@click.option(
    "--resamples",
    type=click.IntRange(0),
    help="For an estimated problem: resamples for its intervals; 0 for none.",
)
@flags.seed
@takes_problem
@flags.takes_workers
def solve(
    source: ProblemSource,
    *,
    backend: str,
    time_limit: float | None,
    out: Path | None,
    as_json: bool,
    formulation: str | None,
    preset: Path | None,
    order: int | None,
    resamples: int | None,
    seed: int,
    executor: Executor | None,
    **arguments: Any,
) -> None:
    """Find the best policy within a budget. Ctrl-C returns the best so far."""
    backend, options = _backend_and_options(backend, preset, order)
    start = Deadline()
    with ExitStack() as until_shown:  # the clock catches Ctrl-C for longer than progress is shown
        with progress("solving") as listener:
            model = source.load_model()
            stated = to_solve(model).overridden(formulation, None)
            problem = stated.problem
            seconds = seconds_for(
                problem, time_limit, backend, stated.formulation, extension=stated.extension
            )
            clock = until_shown.enter_context(command_clock(seconds, since=start))
            if as_json or (out is not None and out.suffix.lower() == ".json"):
                clock = time_before_json(problem, clock)
            solution = toc_opt.solve(
                model,
                backend=backend,
                time_limit=seconds,
                formulation=formulation,
                options=options,
                seed=seed,
                executor=executor,
                progress=listener,
                clock=time_for_solving(problem, clock, seconds, resamples=resamples),
                **arguments,
            )
            summary = SolveSummary(solution)
            try:
                summary.work_out(
                    clock, in_words=not as_json, resamples=resamples, seed=seed, executor=executor
                )
            finally:
                if out is not None and solution.policy is not None:
                    facts = summary.facts | solution.to_dict(policy=False)
                    save_policy(solution.policy, out, facts)
        if as_json:
            print_json(summary.facts | solution.to_dict())
        else:
            _show_summary(summary, out)
    finish(answered=solution.policy is not None)


def _backend_and_options(
    backend: str, preset: Path | None, order: int | None
) -> tuple[str, dict[str, Any]]:
    """Return the backend and its options. A preset for one backend, or --order, chooses it."""
    by_backend = flags.read_preset(preset)
    if order is not None:
        by_backend.setdefault("sdp", {})["order"] = order
    if backend == "auto" and len(by_backend) == 1:
        (backend,) = by_backend
    if by_backend and backend not in by_backend:
        raise InputError(
            f"the options given are for {', '.join(by_backend)}; choose one of those with --backend"
        )
    return backend, by_backend.get(backend, {})


def _show_summary(summary: SolveSummary, out: Path | None) -> None:
    solution = summary.solution
    problem = solution.problem
    say(
        f"{problem.name} ({problem_class(problem)}), by {solution.backend} in "
        f"{solution.seconds:.2f} s",
        verdict(solution),
    )
    if solution.rules:
        print()
        say(*numbered(solution.rules), worth_of_rules(solution))
    show_facts(figures(solution, summary.long_run_share))
    for listed in (variable_rows, constraint_rows):
        if additions := listed(solution, _MOST_ADDITIONS):
            show(additions)
    for paragraph in (summary.on_memory, summary.on_averages, summary.on_uncertainty):
        if paragraph:
            print()
            say(*paragraph)
    if summary.baselines:
        show(baseline_rows(summary.baselines, problem))
    policy = solution.policy
    if policy is None:
        return
    for passage in summary.on_policy:
        print()
        say(passage.text, *(f"  {rule}" for rule in passage.rules))
    if solution.evaluation is not None and not (solution.rules or solution.schedule):
        is_small = len(policy.asks) <= _ROWS_OF_A_WHOLE_POLICY
        rows = _ROWS_OF_A_WHOLE_POLICY if is_small else _ROWS_OF_AN_EXCERPT
        show(rule_rows(policy, solution.evaluation, most=rows, most_advice=_ADVICE_IN_A_ROW))
    if out is not None:
        say(f"Wrote the policy to {out}.")


@click.command()
@flags.budget
@flags.time_limit()
@flags.confidence
@flags.rules
@takes_problem
@flags.out_argument
@flags.takes_workers
def report(source: ProblemSource, out: Path, *, time_limit: float | None, **arguments: Any) -> None:
    """Write the answer as one HTML page, OUT, that works offline."""
    from toc_opt.display import page

    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"the report is a web page; end the name {out} in .html")
    start = Deadline()
    if source.is_fleet:
        _report_fleet(source, out, time_limit, since=start, **arguments)
        return
    with progress("writing the report"):
        model = source.load_model()
        stated = to_solve(model)
        seconds = seconds_for(stated.problem, time_limit, extension=stated.extension)
        with command_clock(seconds, since=start) as clock:
            solution = page.report(model, out, time_limit=seconds, clock=clock, **arguments)
    say(f"Wrote {out}. {verdict(solution)}")
    finish(answered=solution.policy is not None)


def _report_fleet(
    source: ProblemSource,
    out: Path,
    time_limit: float | None,
    *,
    since: Deadline,
    executor: Executor | None,
    **other_flags: Any,
) -> None:
    from toc_opt.cli.fleet_work import FleetOutputs, planned
    from toc_opt.fleets import text

    fleet = source.load_fleet(**other_flags)
    plan, _ = planned(fleet, FleetOutputs(page=out), time_limit, since=since, executor=executor)
    say(f"Wrote {out}.", *text.answer(plan), *text.caveats(plan))
