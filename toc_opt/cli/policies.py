"""The commands evaluate and simulate."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import toc_opt
from toc_opt.cli import shared
from toc_opt.cli.shared import Source
from toc_opt.display.terminal import progress, say, show_facts
from toc_opt.errors import InputError
from toc_opt.files import TABLES, read_json
from toc_opt.policies.constraints import breaches, budget_of, constraints_of
from toc_opt.policies.evaluation import aligned
from toc_opt.policies.policy import Policy
from toc_opt.policies.policy_file import FORMAT, load_policy, policy_from_document
from toc_opt.tables.write import write_table
from toc_opt.wording import percent, shown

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
    budget = budget_of(problem, document.get("budget") if budget is None else budget)
    rules = aligned(problem, _policy(policy, document))
    found = toc_opt.evaluate(problem, rules)
    broken = breaches(rules, found, budget)
    usage = {c.name: c.reading(found) for c in constraints_of(found.process.problem, budget)}
    if as_json:
        facts = {name: getattr(found, name) for name in ("value", "ask_share", "asks", "steps")}
        constraints = {
            name: {"used": used, "limit": limit} for name, (used, limit) in usage.items()
        }
        shared.print_json(
            facts
            | {
                "budget": budget,
                "constraints": constraints,
                "feasible": not broken,
                "breaches": broken,
            }
        )
        return
    say(
        "The policy breaks these rules:" if broken else "The policy keeps every rule.",
        *(f"  {rule}" for rule in broken),
    )
    show_facts(
        {
            "cost" if problem.minimise else "value": found.value,
            "ask share": f"{percent(found.ask_share)} (budget {percent(budget)})",
        }
        | {"discounted asks": found.asks, "discounted steps": found.steps}
        | {
            name: f"{shown(used)} (limit {shown(limit)})"
            for name, (used, limit) in usage.items()
            if name != "budget"
        }
    )


@click.command()
@_budget_flag
@click.option("--episodes", type=int, default=5000, show_default=True)
@click.option(
    "--steps", type=int, help="Cut episodes here; by default once the discount leaves a millionth."
)
@shared.seed_flag
@shared.time_flag("Seconds for the solve, where no POLICY is given.")
@shared.out_flag("--log", "Write every step to a .csv or .parquet file.", *TABLES)
@shared.json_flag
@shared.takes_problem
@click.argument("policy", type=shared.PATH, required=False)
def simulate(
    source: Source,
    policy: Path | None,
    budget: float | None,
    time_limit: float | None,
    log: Path | None,
    as_json: bool,
    **run: Any,
) -> None:
    """Run episodes of POLICY, which may be a controller, or else of the best policy."""
    document = _document(policy)
    if policy is not None and "controller" in document:
        if log is not None:
            raise InputError("--log is for memoryless policies, and this is a controller")
        _simulate_controller(source, policy, document, run, as_json)
        return
    with progress("simulating") as listener:
        problem = source.load()
        budget = document.get("budget") if budget is None else budget
        rules = (
            _policy(policy, document)
            if policy
            else toc_opt.solve(problem, budget, time_limit=time_limit, progress=listener).policy
        )
        if rules is None:
            raise click.ClickException("no policy within the rules was found; see toc-opt solve")
        result = toc_opt.simulate(problem, rules, budget=budget, log=log is not None, **run)
        if log is not None and result.log is not None:
            write_table(result.log, log)
    data = result.to_dict()
    if as_json:
        shared.print_json(data)
        return
    cut = (
        f", {result.cut_short:,} of them cut after {result.steps:,} steps"
        if result.cut_short
        else ""
    )
    say(f"{data['episodes']:,} episodes of {problem.name}{cut}.")
    levels = {"least": "0", "5%": "5", "median": "50", "95%": "95", "most": "100"}
    spread = ", ".join(
        f"{name} {data['ask_percentiles'][level]:,}" for name, level in levels.items()
    )
    show_facts(
        {
            "cost"
            if problem.minimise
            else "value": f"{result.value}; exactly {shown(result.exact_value)}",
            "discounted ask share": f"{result.ask_share}; exactly {shown(result.exact_share)}",
            "undiscounted ask share": result.undiscounted_share,
            "asks per episode": f"mean {shown(data['mean_asks'])}, {spread}",
            "episodes over budget": (
                f"{percent(result.over_budget)}; the budget of {percent(result.budget)} holds on "
                "average only"
            ),
            "log": log,
        }
    )


def _simulate_controller(
    source: Source, path: Path, document: dict[str, Any], run: dict[str, Any], as_json: bool
) -> None:
    from toc_opt.cli.planning import planned_for
    from toc_opt.planning.controller import Controller, simulate_controller

    with progress("simulating"):
        pomdp = planned_for(source, document)
        value, _ = simulate_controller(pomdp, Controller.load(path), **run)
    if as_json:
        shared.print_json(
            {
                "value": asdict(value),
                "episodes": run["episodes"],
                "planned_value": document.get("value"),
            }
        )
    else:
        say(f"{run['episodes']:,} episodes of the controller on {pomdp.name}.")
        show_facts({"cost" if pomdp.minimise else "value": value, "planned": document.get("value")})
