"""What memory adds for the agents that never ask, always ask, and choose when to ask."""

from dataclasses import dataclass, replace
from typing import Any

from toc_opt.answers.pipeline import solve_auto
from toc_opt.answers.planning import Plan, plan_for_agent
from toc_opt.answers.references import Baseline, fixed_asking
from toc_opt.answers.solution import Solution
from toc_opt.deadline import Deadline
from toc_opt.pomdps.agents import AGENTS, agent_core, to_pomdp
from toc_opt.problems.option_changes import with_fixed_asking
from toc_opt.problems.problem import Problem
from toc_opt.solvers.settings import Settings

_MEMORYLESS_SHARE = 0.2
"""The best table is a solve of its own, which gets this share of an agent's time."""

_ROUNDING_OF_VALUES = 1e-7
"""A relative gain this small comes from evaluating the same policy in two ways."""


@dataclass(frozen=True, eq=False)
class AgentPlan:
    """An agent's plan with memory, beside the value of its best table."""

    plan: Plan
    memoryless: Baseline

    def gain_from_memory(self, gap: float) -> float | None:
        """Return how much better the plan is than the table. A loss within `gap` counts as none.

        Memory cannot lose, so after a larger loss the gain is unknown: the plan was cut short.
        """
        if self.memoryless.value is None:
            return None
        gain = self.plan.pomdp.sign * (self.plan.value - self.memoryless.value)
        relative_gain = gain / (abs(self.plan.value) or 1)
        if relative_gain < -gap:
            return None
        return 0.0 if relative_gain <= _ROUNDING_OF_VALUES else gain

    def to_dict(self) -> dict[str, Any]:
        return self.plan.to_dict() | {
            "memoryless": self.memoryless.value,
            "memoryless_cut_short": self.memoryless.cut_short,
        }


def plan_agents(
    problem: Problem, settings: Settings, *, agent: str | None = None, method: str = "auto"
) -> dict[str, AgentPlan]:
    """Return the plan of one `agent`, or else of each that the problem allows, in order.

    The last agent matters most, so it gets twice the time of another and is planned even when the
    time is up. Ctrl-C leaves those that were begun.
    """
    deadline = settings.deadline
    agents = [agent] if agent else _possible_agents(problem)
    plans: dict[str, AgentPlan] = {}
    for position, name in enumerate(agents):
        if plans and deadline.interrupted:
            break
        is_last = name == agents[-1]
        if deadline.passed and not is_last:
            continue
        shares_left = len(agents) - position + 1
        own_deadline = deadline.part(1.0 if is_last else 1 / shares_left)
        agent_core(problem, name)  # which refuses before any work is done
        # Incremental pruning takes no queries. That is an error only for an agent that was named.
        cannot_prune = method == "exact" and not agent and bool(to_pomdp(problem, name).queries)
        own_method = "auto" if cannot_prune else method
        plans[name] = _plan_agent(
            problem, name, replace(settings, deadline=own_deadline), own_method
        )
    return plans


def _possible_agents(problem: Problem) -> list[str]:
    """Leave out an agent whose queries leave it no action in some state, or no way to end."""
    return [
        name
        for name in AGENTS
        if name == "choose" or fixed_asking(problem, ever_asks=name == "always") is not None
    ]


def _plan_agent(problem: Problem, agent: str, settings: Settings, method: str) -> AgentPlan:
    best = _best_table(problem, agent, settings.deadline.part(_MEMORYLESS_SHARE))
    proved = best.status in ("optimal", "infeasible")
    plan = plan_for_agent(problem, agent, settings, method=method, table=best.table)
    return AgentPlan(plan, Baseline(best.value, proved=proved, cut_short=not proved))


def _best_table(problem: Problem, agent: str, deadline: Deadline) -> Solution:
    """Return the agent's best policy without memory. Like a plan, it has no budget."""
    humans = tuple(replace(human, budget=None) for human in problem.rules.humans)
    options = replace(problem.rules, humans=humans, memory=False, deterministic=False)
    problem = replace(problem, rules=options)
    if agent != "choose":
        problem = with_fixed_asking(problem, ever_asks=agent == "always")
    return solve_auto(problem, 1.0, deadline)
