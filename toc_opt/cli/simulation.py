"""The command simulate."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import toc_opt
from toc_opt.answers.time_limits import finite_seconds
from toc_opt.cli import flags
from toc_opt.cli.running import command_clock, print_json
from toc_opt.cli.saved import SavedPolicy
from toc_opt.cli.source import ProblemSource, takes_problem
from toc_opt.deadline import Deadline, Stop
from toc_opt.display.terminal import progress, say, show_facts
from toc_opt.display.usage import on_averages, runs_of, share_facts, value_heading
from toc_opt.errors import InputError
from toc_opt.policies.judging import Assessment, terms_for
from toc_opt.policies.simulation import Simulation, check_log_size
from toc_opt.policies.timed_simulation import FIRST_EPISODES, growing_sizes, largest_simulation
from toc_opt.problems.problem import Problem
from toc_opt.support.files import TABLES
from toc_opt.support.sampling import steps_to_run
from toc_opt.support.wording import shown
from toc_opt.tables.write import write_table

if TYPE_CHECKING:
    from toc_opt.pomdps.pomdp import Pomdp

_STOPPED = {
    "time_limit": "The time limit cut the simulation short.",
    "interrupted": "Ctrl-C cut the simulation short.",
}
_PERCENTILES_SHOWN = {"least": "0", "5%": "5", "median": "50", "95%": "95", "most": "100"}

_SOLVING_SHARE = 0.6
_LOG_TRIAL_SHARE = 0.2
_SHARE_BEFORE_LOG = 0.5
"""Of the time that is left: for any solve, for finding a log's size, and for a logged run."""

_FIRST_EPISODES_IN_A_HURRY = 100
"""A controller's first run is never cut, so under a time limit it must be small."""


@dataclass(frozen=True)
class _Sampling:
    """The flags that say which episodes to run."""

    episodes: int
    steps: int | None
    seed: int


@click.command()
@flags.judging_budget
@click.option("--episodes", type=int, default=FIRST_EPISODES, show_default=True)
@click.option(
    "--steps",
    type=int,
    help="Cut episodes here; by default once the discount leaves a millionth, "
    "or under the average at 1,000.",
)
@flags.seed
@flags.time_limit("Seconds in all, with the solve where no POLICY is given.")
@flags.confidence
@flags.output("--log", "Write every step to a .csv or .parquet file.", *TABLES)
@flags.json
@takes_problem
@click.argument("policy", type=flags.PATH, required=False)
def simulate(
    source: ProblemSource,
    policy: Path | None,
    *,
    budget: float | None,
    episodes: int,
    steps: int | None,
    seed: int,
    time_limit: float | None,
    confidence: float | None,
    log: Path | None,
    as_json: bool,
) -> None:
    """Run episodes of POLICY, which may be a controller, or else of the best policy."""
    start = Deadline()
    saved = None if policy is None else SavedPolicy.read(policy)
    seconds = math.inf if time_limit in (None, math.inf) else finite_seconds(time_limit)
    sampling = _Sampling(episodes, steps, seed)
    if saved is not None:
        if confidence is not None:
            raise InputError("--confidence is for the solve, and a POLICY is given")
        if saved.is_controller:
            if log is not None:
                raise InputError("--log is for policies, and this is a controller")
            _simulate_controller(source, saved, sampling, seconds=seconds, as_json=as_json)
            return
        budget = saved.budget(budget)
    margin = None
    with progress("simulating") as listener:
        problem = source.load()
        terms = None if saved is None else terms_for(problem, saved.policy(), budget)
        if log is not None:
            check_log_size(problem if terms is None else terms.problem, None, episodes, steps)
        with command_clock(seconds, since=start) as clock:
            if terms is None:
                solution = toc_opt.solve(
                    problem,
                    budget,
                    time_limit=time_limit,
                    confidence=confidence,
                    progress=listener,
                    clock=clock.part(_SOLVING_SHARE),
                )
                if solution.policy is None:
                    raise click.ClickException(
                        "no policy within the rules was found; see toc-opt solve"
                    )
                terms = terms_for(problem, solution.policy, budget)
                margin = solution.margin if solution.usage else None
            result, stop = _run_and_log(Assessment(terms), sampling, clock, log=log)
    if as_json:
        on_margin = {} if margin is None else {"margin": margin.to_dict()}
        print_json(result.to_dict() | {"stop": stop} | on_margin)
    else:
        _show_simulation(terms.problem, result, stop, further_facts={"margin": margin, "log": log})


def _run_and_log(
    exact: Assessment, sampling: _Sampling, clock: Deadline, *, log: Path | None
) -> tuple[Simulation, Stop]:
    if log is not None:
        trial_clock = clock.part(_LOG_TRIAL_SHARE)
        check_log_size(
            exact.terms.problem, exact, sampling.episodes, sampling.steps, clock=trial_clock
        )
        clock = clock.part(_SHARE_BEFORE_LOG)
    result, stop = largest_simulation(exact, clock, log=log is not None, **asdict(sampling))
    if log is not None and result.log is not None:
        write_table(result.log, log)
    return result, stop


def _show_simulation(
    problem: Problem, result: Simulation, stop: Stop, *, further_facts: dict[str, Any]
) -> None:
    title = f"{len(result.returns):,} episodes of {problem.name}"
    if result.cut_short:
        cut = "cut short" if result.unfinished else "cut"
        title += f", {result.cut_short:,} of them {cut} after {result.steps:,} steps"
    say(f"{title}.", _STOPPED.get(stop, ""), *result.exact.remarks())
    if result.unfinished:
        say("Too few episodes ended to estimate anything from them. These figures are exact.")
        show_facts(_exact_facts(problem, result) | further_facts)
        return
    show_facts(_simulation_facts(problem, result) | further_facts)
    runs = f"these {runs_of(problem, result.steps, result.cut_short)}"
    if sentences := on_averages(problem, result.overruns, runs):
        print()
        say(*sentences)


def _exact_facts(problem: Problem, result: Simulation) -> dict[str, Any]:
    kind = "expected" if problem.discount == 1 else "discounted"
    facts: dict[str, Any] = {value_heading(problem): result.exact_value}
    facts |= share_facts(result.exact, result.budget, long_run=None)
    return facts | {f"{kind} steps": result.exact.steps}


def _simulation_facts(problem: Problem, result: Simulation) -> dict[str, Any]:
    is_discounted = problem.discount < 1 and not problem.rules.average
    share_heading = "discounted ask share" if is_discounted else "ask share"
    facts: dict[str, Any] = {
        value_heading(problem): f"{result.value}; exactly {shown(result.exact_value)}",
        share_heading: f"{result.ask_share}; exactly {shown(result.exact_share)}",
    }
    if problem.queries.named:
        shares = [f"{human} {shown(share)}" for human, share in result.exact_shares.items()]
        facts["by human"] = f"{', '.join(shares)} (exact)"
    if is_discounted:
        facts["undiscounted ask share"] = result.undiscounted_share
    figures = result.to_dict()
    percentiles = figures["ask_percentiles"]
    spread = [f"{name} {percentiles[level]:,}" for name, level in _PERCENTILES_SHOWN.items()]
    facts["asks per episode"] = f"mean {shown(figures['mean_asks'])}, {', '.join(spread)}"
    return facts


def _simulate_controller(
    source: ProblemSource, saved: SavedPolicy, sampling: _Sampling, *, seconds: float, as_json: bool
) -> None:
    """Make ever larger runs, as `largest_simulation` does, and show the last that was complete."""
    from toc_opt.pomdps.controller import Controller, simulate_controller

    with progress("simulating"):
        pomdp = _planned_pomdp(source, saved)
        controller = Controller.load(saved.path)
        steps = steps_to_run(pomdp.discount, sampling.episodes, sampling.steps)
        clock = Deadline(seconds)
        first_at_most = FIRST_EPISODES if seconds == math.inf else _FIRST_EPISODES_IN_A_HURRY
        episodes, *larger_sizes = growing_sizes(sampling.episodes, first_at_most)
        value, _ = simulate_controller(pomdp, controller, episodes, steps, sampling.seed)
        with clock.catching_interrupt():
            for size in larger_sizes:
                larger_value, _ = simulate_controller(
                    pomdp, controller, size, steps, sampling.seed, clock=clock
                )
                if clock.passed:
                    break
                value = larger_value
                episodes = size
    stop = "converged" if episodes == sampling.episodes else clock.stop("time_limit")
    planned_value = saved.document.get("value")
    if as_json:
        facts = {"episodes": episodes, "stop": stop, "planned_value": planned_value}
        print_json({"value": asdict(value)} | facts)
    else:
        say(f"{episodes:,} episodes of the controller on {pomdp.name}.", _STOPPED.get(stop, ""))
        heading = "cost" if pomdp.minimise else "value"
        show_facts({heading: value, "planned": planned_value})


def _planned_pomdp(source: ProblemSource, saved: SavedPolicy) -> "Pomdp":
    """Return the POMDP that a saved controller was planned for. Flags override what it recorded."""
    agent = str(saved.document.get("agent", "choose"))
    if agent == "elicit":
        return toc_opt.load_elicitation(source.path).pomdp
    model = source.over_record(saved.document).load_for_planning(saved.document.get("discount"))
    return toc_opt.to_pomdp(model, agent) if isinstance(model, Problem) else model
