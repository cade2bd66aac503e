"""The commands evaluate and simulate."""

import math
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import toc_opt
from toc_opt.cli import shared
from toc_opt.cli.shared import Source
from toc_opt.core.policy import Policy
from toc_opt.deadline import Deadline, Stop
from toc_opt.display.terminal import progress, say, show_facts
from toc_opt.display.usage import limit_facts, on_averages, runs_of, share_facts, value_heading
from toc_opt.errors import InputError
from toc_opt.policies.breaches import breaches, usage
from toc_opt.policies.evaluation import long_run_share
from toc_opt.policies.policy_file import FORMAT, load_policy, policy_from_document
from toc_opt.policies.simulation import Simulation, check_log_size, planned_steps
from toc_opt.problems.problem import Problem
from toc_opt.support.files import TABLES, read_json
from toc_opt.support.sampling import steps_to_run
from toc_opt.support.wording import shown
from toc_opt.tables.write import write_table

_STOPPED = {
    "time_limit": "The time limit cut the simulation short.",
    "interrupted": "Ctrl-C cut the simulation short.",
}
_FIRST_EPISODES = 5000
_GROWTH = 5
_LOG_WRITING = 0.5
"""The share of a simulation's time that is left for writing its log."""

_budget_flag = click.option(
    "--budget",
    type=float,
    help="To judge the policy by; by default the one it was solved for, or the file's.",
)


def _document(path: Path | None) -> dict[str, Any]:
    return read_json(path, FORMAT) if path is not None and path.suffix.lower() == ".json" else {}


def _policy(path: Path, document: dict[str, Any]) -> Policy:
    return policy_from_document(document, str(path)) if document else load_policy(path)


@click.command()
@_budget_flag
@shared.json_flag
@shared.takes_problem
@click.argument("policy", type=shared.PATH)
def evaluate(source: Source, policy: Path, budget: float | None, as_json: bool) -> None:
    """Give the exact worth of POLICY, a .json, .csv or .parquet file, and any rule it breaks."""
    problem, document = source.load(), _document(policy)
    budget = problem.budget_in_force(document.get("budget") if budget is None else budget)
    worth = toc_opt.evaluate(problem, _policy(policy, document))
    broken, long_run = breaches(problem, worth, budget), long_run_share(worth)
    if as_json:
        names = ("value", "ask_share", "shares", "asks", "steps")
        constraints = {
            name: {"used": used, "limit": limit}
            for name, (used, limit) in usage(worth, budget).items()
        }
        shared.print_json(
            {name: getattr(worth, name) for name in names}
            | {"long_run_share": long_run, "budget": budget, "constraints": constraints}
            | {"feasible": not broken, "breaches": broken}
        )
        return
    say(
        "The policy breaks these rules:" if broken else "The policy keeps every rule.",
        *(f"  {rule}" for rule in broken),
    )
    facts = {value_heading(problem): worth.value} | share_facts(worth, budget, long_run)
    if not problem.rules.average:
        kind = "expected" if problem.discount == 1 else "discounted"
        facts |= {f"{kind} asks": worth.asks, f"{kind} steps": worth.steps}
    show_facts(facts | limit_facts(problem, worth, {}))


@click.command()
@_budget_flag
@click.option("--episodes", type=int, default=5000, show_default=True)
@click.option(
    "--steps",
    type=int,
    help="Cut episodes here; by default once the discount leaves a millionth, "
    "or under the average at 1,000.",
)
@shared.seed_flag
@shared.time_flag("Seconds in all, with the solve where no POLICY is given.")
@shared.confidence_flag
@shared.out_flag("--log", "Write every step to a .csv or .parquet file.", *TABLES)
@shared.json_flag
@shared.takes_problem
@click.argument("policy", type=shared.PATH, required=False)
def simulate(
    source: Source,
    policy: Path | None,
    budget: float | None,
    time_limit: float | None,
    confidence: float | None,
    log: Path | None,
    as_json: bool,
    **run: Any,
) -> None:
    """Run episodes of POLICY, which may be a controller, or else of the best policy."""
    from toc_opt.answers.time_limits import finite_seconds

    began, document = time.perf_counter(), _document(policy)
    seconds = math.inf if time_limit in (None, math.inf) else finite_seconds(time_limit)
    if policy is not None and confidence is not None:
        raise InputError("--confidence is for the solve, and a POLICY is given")
    if policy is not None and "controller" in document:
        if log is not None:
            raise InputError("--log is for policies, and this is a controller")
        _simulate_controller(source, policy, document, run, seconds=seconds, as_json=as_json)
        return
    with progress("simulating") as listener:
        problem, margin = source.load(), None
        budget = document.get("budget") if budget is None else budget
        rules = _policy(policy, document) if policy else None
        if log is not None:
            check_log_size(problem, None, run["episodes"], run["steps"])
        with shared.command_clock(seconds, began) as clock:
            if rules is None:
                solution = toc_opt.solve(
                    problem,
                    budget,
                    time_limit=time_limit,
                    confidence=confidence,
                    progress=listener,
                    clock=clock.part(0.6),
                )
                rules, margin = solution.policy, solution.margin if solution.usage else None
            if rules is None:
                raise click.ClickException(
                    "no policy within the rules was found; see toc-opt solve"
                )
            if log is not None:
                check_log_size(problem, rules, run["episodes"], run["steps"], clock.part(0.2))
            running = clock.part(1.0 if log is None else 1 - _LOG_WRITING)
            result, stop = _simulation(problem, rules, running, budget=budget, log=bool(log), **run)
            if log is not None and result.log is not None:
                write_table(result.log, log)
    data: dict[str, Any] = result.to_dict() | {"stop": stop}
    if margin is not None:
        data["margin"] = margin.to_dict()
    if as_json:
        shared.print_json(data)
        return
    _show_simulation(problem, result, stop, {"margin": margin, "log": log})


def _show_simulation(
    problem: Problem, result: Simulation, stop: Stop, more: dict[str, Any]
) -> None:
    data, average = result.to_dict(), problem.rules.average
    cut = f", {result.cut_short:,} of them cut after {result.steps:,} steps" * bool(
        result.cut_short
    )
    say(f"{data['episodes']:,} episodes of {problem.name}{cut}.", _STOPPED.get(stop, ""))
    levels = {"least": "0", "5%": "5", "median": "50", "95%": "95", "most": "100"}
    spread = ", ".join(f"{name} {data['ask_percentiles'][at]:,}" for name, at in levels.items())
    discounted = problem.discount < 1 and not average
    shares = ", ".join(f"{human} {shown(share)}" for human, share in result.exact_shares.items())
    share = f"{result.ask_share}; exactly {shown(result.exact_share)}"
    show_facts(
        {
            value_heading(problem): f"{result.value}; exactly {shown(result.exact_value)}",
            "discounted " * discounted + "ask share": share,
            "by human": f"{shares} (exact)" if problem.queries.named else None,
            "undiscounted ask share": result.undiscounted_share if discounted else None,
            "asks per episode": f"mean {shown(data['mean_asks'])}, {spread}",
        }
        | more
    )
    runs = f"these {runs_of(problem, result.steps, result.cut_short)}"
    if sentences := on_averages(problem, result.overruns, runs):
        print()
        say(*sentences)


def _growing(episodes: int, first: int, clock: Deadline) -> Iterator[int]:
    """Yield ever larger numbers of episodes to run, for as long as the next should end in time.

    Episodes run side by side, so a run that is cut has only their first steps. The last complete
    run is the better answer at the time limit or Ctrl-C.
    """
    sizes, took = [episodes], [0.0, 0.0]
    while sizes[0] > first:
        sizes.insert(0, sizes[0] // _GROWTH)
    for size in sizes:
        if took[-1] + _GROWTH * max(took[-1] - took[-2], 0.0) > clock.remaining:
            return
        began = clock.elapsed
        yield size
        took.append(clock.elapsed - began)


def _simulation(
    problem: Problem, policy: Policy, clock: Deadline, *, episodes: int, **run: Any
) -> tuple[Simulation, Stop]:
    """Return the largest simulation that the clock allows, and why it stopped."""
    planned, best = planned_steps(problem, episodes, run["steps"]), None
    for size in _growing(episodes, _FIRST_EPISODES, clock):
        result = toc_opt.simulate(problem, policy, size, clock=clock, **run)
        best = result if best is None or result.steps == planned else best
    assert best is not None
    whole = best.steps == planned and len(best.returns) == episodes
    return best, "converged" if whole else clock.stop("time_limit")


def _simulate_controller(
    source: Source,
    path: Path,
    document: dict[str, Any],
    run: dict[str, Any],
    *,
    seconds: float,
    as_json: bool,
) -> None:
    from toc_opt.cli.planning import planned_for
    from toc_opt.pomdps.controller import Controller, simulate_controller

    with progress("simulating"):
        pomdp, controller = planned_for(source, document), Controller.load(path)
        steps_to_run(pomdp.discount, run["episodes"], run["steps"])
        value, episodes, first = None, 0, _FIRST_EPISODES if seconds == math.inf else 100
        try:
            for size in _growing(run["episodes"], first, Deadline(seconds)):
                value, _ = simulate_controller(pomdp, controller, **(run | {"episodes": size}))
                episodes = size
            stop = "converged" if episodes == run["episodes"] else "time_limit"
        except KeyboardInterrupt:
            if value is None:
                raise
            stop = "interrupted"
    assert value is not None
    if as_json:
        facts = {"episodes": episodes, "stop": stop, "planned_value": document.get("value")}
        shared.print_json({"value": asdict(value)} | facts)
    else:
        say(f"{episodes:,} episodes of the controller on {pomdp.name}.", _STOPPED.get(stop, ""))
        show_facts({"cost" if pomdp.minimise else "value": value, "planned": document.get("value")})
