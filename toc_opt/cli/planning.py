"""The command plan."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from toc_opt.answers.agents import AgentPlan, plan_agents
from toc_opt.answers.planning import METHODS, Plan, plan_within
from toc_opt.answers.time_limits import finite_seconds
from toc_opt.cli import flags
from toc_opt.cli.running import print_json
from toc_opt.cli.source import ProblemSource, takes_problem
from toc_opt.deadline import Deadline
from toc_opt.display.sentences import caveat
from toc_opt.display.terminal import progress, say, show, show_facts
from toc_opt.errors import InputError
from toc_opt.pomdps.agents import AGENTS
from toc_opt.problems.problem import Problem
from toc_opt.solvers.settings import Settings
from toc_opt.support.wording import Listing, shown

_AGENT_TITLES = {"never": "never ask", "always": "always ask", "choose": "choose when to ask"}


@click.command()
@flags.time_limit("Seconds in all; by default 60.")
@flags.gap()
@click.option("--discount", type=float, help="Use this discount in place of the file's.")
@click.option(
    "--agent", type=click.Choice(AGENTS), help="For a problem file: plan for this agent only."
)
@click.option("--method", type=click.Choice(METHODS), default="auto", show_default=True)
@flags.output("--out", "Write the controller to a .json file.", ".json")
@flags.seed
@flags.json
@takes_problem
def plan(
    source: ProblemSource,
    *,
    time_limit: float | None,
    gap: float,
    discount: float | None,
    agent: str | None,
    method: str,
    out: Path | None,
    seed: int,
    as_json: bool,
) -> None:
    """Solve a .pomdp file, or show what memory adds to a problem file.

    These agents pay a cost per ask and have no budget; for one, see solve --memory.
    """
    seconds = finite_seconds(time_limit)
    agents: dict[str, AgentPlan] = {}
    with progress("planning") as listener:
        model = source.load_for_planning(discount)
        deadline = Deadline(seconds, listener, model.sign)
        with deadline.catching_interrupt():
            if isinstance(model, Problem):
                settings = Settings(deadline, gap, seed=seed)
                agents = plan_agents(model, settings, agent=agent, method=method)
                last_plan = list(agents.values())[-1].plan
            elif agent:
                raise InputError(f"--agent is for problem files, and {source.path} is a POMDP")
            else:
                last_plan = plan_within(model, deadline, gap=gap, method=method, seed=seed)
    facts = last_plan.to_dict() | {"discount": model.discount} | _agent_facts(source, agents)
    if out is not None:
        last_plan.policy.save(out, facts)
    if as_json:
        print_json(facts)
        return
    value_heading = "cost" if model.minimise else "value"
    if agents:
        _show_agents(model.name, agents, value_heading, gap)
    else:
        _show_plan(model.name, last_plan, value_heading)
    if out is not None:
        say(f"Wrote the controller to {out}.")


def _agent_facts(source: ProblemSource, agents: Mapping[str, AgentPlan]) -> dict[str, Any]:
    """Return whose controller is saved, the flags that simulate needs again, and every plan."""
    if not agents:
        return {}
    return {
        "agent": list(agents)[-1],
        **source.to_record(),
        "agents": {name: agent.to_dict() for name, agent in agents.items()},
    }


def _show_plan(name: str, result: Plan, value_heading: str) -> None:
    say(f"{name}, by {result.method} in {result.seconds:.2f} s")
    show_facts(
        {
            "status": result.status,
            value_heading: result.value,
            "bound": result.bound,
            "controller nodes": len(result.policy.actions),
        }
    )
    say(*result.notes)


def _show_agents(
    name: str, agents: Mapping[str, AgentPlan], value_heading: str, gap: float
) -> None:
    say(f"{name}: agents with memory, which pay for their asks and have no budget")
    header = ["agent", value_heading, "bound", "status", "memoryless", "memory adds"]
    rows = [[_AGENT_TITLES[asking], *_cells(agent, gap)] for asking, agent in agents.items()]
    show(Listing(header, rows))
    for agent in agents.values():
        say(*agent.plan.notes)


def _cells(agent: AgentPlan, gap: float) -> list[str]:
    memoryless = shown(agent.memoryless.value)
    if agent.memoryless.cut_short:
        memoryless += f" ({caveat(agent.memoryless)})"
    return [
        shown(agent.plan.value),
        shown(agent.plan.bound),
        agent.plan.status,
        memoryless,
        shown(agent.gain_from_memory(gap)),
    ]
