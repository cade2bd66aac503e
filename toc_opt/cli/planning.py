"""The commands plan and elicit."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from toc_opt.answers.pipeline import solve_auto
from toc_opt.answers.planning import METHODS, Plan, plan_for_agent, plan_within
from toc_opt.answers.references import Baseline
from toc_opt.answers.solution import Solution
from toc_opt.answers.time_limits import finite_seconds
from toc_opt.cli import shared
from toc_opt.cli.shared import Source
from toc_opt.deadline import Deadline
from toc_opt.display.sentences import caveat
from toc_opt.display.terminal import progress, say, show, show_facts
from toc_opt.errors import InputError
from toc_opt.pomdps.agents import AGENTS, agent_core, to_pomdp
from toc_opt.pomdps.cassandra import load_pomdp
from toc_opt.pomdps.pomdp import Pomdp
from toc_opt.problems.problem import Problem
from toc_opt.solvers.settings import Settings
from toc_opt.support.files import write_json
from toc_opt.support.validation import checked_number
from toc_opt.support.wording import Listing, percent, shown

_NAMES = {"never": "never ask", "always": "always ask", "choose": "choose when to ask"}


def _model(source: Source, discount: float | None) -> Pomdp | Problem:
    if source.path.suffix.lower() == ".toml":
        problem = source.load()
        if discount is None:
            return problem
        if "average" in source.replaced:
            raise InputError("--average takes the place of a discount; give one of them")
        rules = replace(problem.rules, average=False)
        return replace(problem, discount=checked_number("discount", discount), rules=rules)
    if flags := [*source.replaced, *source.added]:
        raise InputError(
            f"--{flags[0].replace('_', '-')} is for problem files, and {source.path} is a POMDP"
        )
    return load_pomdp(source.path, discount)


def planned_for(source: Source, saved: Mapping[str, Any]) -> Pomdp:
    """Return the POMDP that a saved controller was planned for. Flags override what it recorded."""
    if saved.get("agent") == "elicit":
        from toc_opt.elicitation.elicitation_file import load_elicitation

        return load_elicitation(source.path).pomdp
    match saved.get("flags"):
        case [dict(replaced), dict(added)]:
            source = Source(source.path, replaced | source.replaced, added | source.added)
    model = _model(source, saved.get("discount"))
    return model if isinstance(model, Pomdp) else to_pomdp(model, str(saved.get("agent", "choose")))


def _memoryless(problem: Problem, agent: str, deadline: Deadline) -> Solution:
    everywhere = np.ones(len(problem.states), dtype=bool)
    asking: dict[str, dict[str, Any]] = {
        "never": {"never_ask": everywhere, "must_ask": None},
        "always": {"must_ask": everywhere, "never_ask": None},
    }
    own = tuple(replace(human, budget=None) for human in problem.rules.humans)
    rules = replace(problem.rules, humans=own, memory=False, deterministic=False)
    if agent != "choose":
        own = tuple(replace(human, cap=None, cap_every=None) for human in own)
        rules = replace(rules, humans=own, cap=None, cap_every=None, **asking[agent])
    return solve_auto(replace(problem, rules=rules), 1.0, deadline)


@click.command()
@shared.time_flag("Seconds in all; by default 60.")
@shared.gap_flag
@click.option("--discount", type=float, help="Use this discount in place of the file's.")
@click.option(
    "--agent", type=click.Choice(AGENTS), help="For a problem file: plan for this agent only."
)
@click.option("--method", type=click.Choice(METHODS), default="auto", show_default=True)
@shared.out_flag("--out", "Write the controller to a .json file.", ".json")
@shared.seed_flag
@shared.json_flag
@shared.takes_problem
def plan(
    source: Source,
    time_limit: float | None,
    discount: float | None,
    agent: str | None,
    out: Path | None,
    as_json: bool,
    **how: Any,
) -> None:
    """Solve a .pomdp file, or show what memory adds to a problem file.

    These agents pay a cost per ask and have no budget; for one, see solve --memory.
    """
    seconds = finite_seconds(time_limit)
    plans: dict[str, Plan] = {}
    plain: dict[str, Baseline] = {}
    with progress("planning") as listener:
        model = _model(source, discount)
        deadline = Deadline(seconds, listener, model.sign)
        with deadline.catching_interrupt():
            if isinstance(model, Pomdp):
                if agent:
                    raise InputError(f"--agent is for problem files, and {source.path} is a POMDP")
                best = plan_within(model, deadline, **how)
            else:
                obeyable = not model.rules.obey or model.open_query[:, 1:].any(axis=1).all()
                agents = (
                    [agent] if agent else [name for name in AGENTS if name != "always" or obeyable]
                )
                for left, name in enumerate(agents):
                    if plans and deadline.interrupted:
                        break
                    if deadline.passed and name != agents[-1]:  # the last is the one that is saved
                        continue
                    part = deadline.part(1 if name == agents[-1] else 1 / (len(agents) + 1 - left))
                    agent_core(model, name)  # which refuses before any work is done
                    table = _memoryless(model, name, part.part(0.2))
                    proved = table.status in ("optimal", "infeasible")
                    plain[name] = Baseline(table.value, proved, cut_short=not proved)
                    asks = how["method"] == "exact" and not agent and to_pomdp(model, name).queries
                    settings = Settings(part, how["gap"], seed=how["seed"])
                    plans[name] = best = plan_for_agent(
                        model, name, settings, "auto" if asks else how["method"], table.table
                    )
    facts = best.to_dict() | {"discount": model.discount}
    if plans:
        facts |= {"agent": list(plans)[-1], "flags": [source.replaced, source.added]}
        facts["agents"] = {
            name: outcome.to_dict()
            | {"memoryless": plain[name].value, "memoryless_cut_short": plain[name].cut_short}
            for name, outcome in plans.items()
        }
    if out is not None:
        best.policy.save(out, facts)
    if as_json:
        shared.print_json(facts)
        return
    word = "cost" if model.minimise else "value"
    if plans:
        say(f"{model.name}: agents with memory, which pay for their asks and have no budget")
        rows = []
        for name, outcome in plans.items():
            memoryless = plain[name].value
            adds = None if memoryless is None else model.sign * (outcome.value - memoryless)
            if adds is not None and -how["gap"] <= adds / (abs(outcome.value) or 1) <= 1e-7:
                adds = 0.0
            rows.append(
                [
                    _NAMES[name],
                    shown(outcome.value),
                    shown(outcome.bound),
                    outcome.status,
                    shown(memoryless) + f" ({caveat(plain[name])})" * plain[name].cut_short,
                    shown(adds),
                ]
            )
        show(Listing(["agent", word, "bound", "status", "memoryless", "memory adds"], rows))
    else:
        say(f"{model.name}, by {best.method} in {best.seconds:.2f} s")
        show_facts(
            {
                "status": best.status,
                word: best.value,
                "bound": best.bound,
                "controller nodes": len(best.policy.actions),
            }
        )
    say(*(note for outcome in plans.values() or [best] for note in outcome.notes))
    say(f"Wrote the controller to {out}." if out else "")


@click.command()
@click.argument("file", type=shared.PATH)
@click.option("--budget", type=float, help="Most queries per step; needs noise-free queries.")
@shared.time_flag("Seconds in all; by default 60.")
@click.option(
    "--gap",
    type=float,
    default=1e-7,
    show_default=True,
    help="Relative gap that counts as optimal.",
)
@shared.out_flag("--out", "Write the policy to a .json file.", ".json")
@shared.out_flag(
    "--export",
    "Write the LP over beliefs to a .mps or .lp file; needs noise-free queries.",
    ".mps",
    ".lp",
)
@shared.json_flag
def elicit(
    file: Path,
    budget: float | None,
    time_limit: float | None,
    gap: float,
    out: Path | None,
    export: Path | None,
    as_json: bool,
) -> None:
    """Plan when to ask about preferences, for an elicitation FILE."""
    import toc_opt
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
        outcome = toc_opt.elicit(problem, budget, clock.remaining, gap)
    if out is not None and outcome.policy is not None:
        outcome.policy.save(out, outcome.to_dict() | {"agent": "elicit"})
    elif out is not None:
        write_json(out, {"format": 1} | outcome.to_dict())
    if as_json:
        shared.print_json(outcome.to_dict())
        return
    say(f"{problem.name}, by {outcome.method}")
    facts = {
        "status": outcome.status,
        "value": outcome.value,
        "bound": outcome.bound,
        "with no queries": outcome.no_queries,
        "with full knowledge": outcome.full_knowledge,
    }
    show_facts(
        facts
        | (
            {}
            if outcome.budget is None
            else {
                "queries per step": f"{shown(outcome.query_share)} (budget {shown(outcome.budget)})"
            }
        )
    )
    rows = [
        [
            ask.state,
            ", ".join(f"{name} {percent(p)}" for name, p in ask.belief.items()),
            ask.query + f" ({percent(ask.probability)})" * (ask.probability < 1 - 1e-9),
            f"{ask.frequency:.3g}",
        ]
        for ask in outcome.asks[:12]
    ]
    if rows:
        show(
            Listing(
                ["in state", "believing", "ask", "expected times"],
                rows,
                f"These are the commonest of {len(outcome.asks)} situations."
                * (len(outcome.asks) > 12),
            )
        )
    else:
        say("\nThe policy makes no queries.")
    say(*outcome.notes)
    say(*(f"Wrote {path}." for path in (out, export) if path))
