"""What a policy uses of its budget, limits and caps, in the words that all commands share."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from toc_opt.answers.fallback import on_time
from toc_opt.answers.solution import Solution
from toc_opt.core.evaluation import Evaluation
from toc_opt.deadline import Deadline
from toc_opt.models.extension import Extension
from toc_opt.policies.breaches import usage
from toc_opt.policies.episodes import typical_overruns
from toc_opt.policies.evaluation import long_run_share
from toc_opt.problems.constraints import caps_of
from toc_opt.problems.problem import Problem, budgeted
from toc_opt.support.overtime import SEARCH_LATENESS, OverdueError
from toc_opt.support.wording import percent, shown

_MOST_LANDINGS = 50_000
"""A longer chain's long run would cost too much for a figure that is only shown by the way."""

_LEAST_LIVE_START = 0.05
"""Where fewer episodes than this take any step, a short simulation would show next to nothing."""


def quick_long_run_share(solution: Solution, clock: Deadline | None = None) -> float | None:
    """Return the long-run share of a solution's asks, unless it would be long in coming."""
    deadline = clock or Deadline()
    evaluation = solution.evaluation
    if evaluation is None or len(evaluation.core.start) > _MOST_LANDINGS or deadline.passed:
        return None
    with suppress(OverdueError), on_time(solution.problem, deadline, SEARCH_LATENESS):
        return long_run_share(evaluation)
    return None


def value_heading(problem: Problem) -> str:
    noun = "cost" if problem.minimise else "value"
    return f"{noun} per step" if problem.rules.average else noun


def objective_heading(problem: Problem, extension: Extension | None) -> str:
    """Return the name and sense of the user's own objective, or else the heading of the value."""
    objective = None if extension is None else extension.objective
    if objective is None:
        return value_heading(problem)
    sense = "maximised" if objective.sign > 0 else "minimised"
    return f"{objective.name} ({sense})"


def share_facts(evaluation: Evaluation, budget: float, long_run: float | None) -> dict[str, Any]:
    """Return the share of steps with an ask: in all, in the long run, and for each human."""
    share = f"{percent(evaluation.ask_share)} (budget {percent(budget)})"
    if long_run is not None:
        share += f" discounted; {percent(round(long_run, 12))} in the long run"
    facts = {"ask share": share}
    if evaluation.core.queries.named:
        shares = evaluation.shares.items()
        facts["by human"] = ", ".join(f"{human} {percent(share)}" for human, share in shares)
    return facts


def limit_facts(
    problem: Problem, evaluation: Evaluation, prices: Mapping[str, float]
) -> dict[str, Any]:
    """Return each constraint but the budget, with any shadow price, and then each cap."""
    facts = {}
    for constraint in evaluation.core.constraints:
        used = evaluation.reading(constraint)
        is_ratio = constraint.per is not None
        if is_ratio and constraint.amount.by_query is not None:  # a share of steps with an ask
            text = f"{percent(used)} (limit {percent(constraint.limit)})"
        elif is_ratio or problem.rules.average:
            text = f"{shown(used)} per step (limit {shown(constraint.limit)})"
        else:
            text = f"{shown(used)} (limit {shown(constraint.limit)})"
        if constraint.name in prices:
            text += f", shadow price {shown(prices[constraint.name])}"
        facts[constraint.name] = text
    for cap in caps_of(problem.rules, problem.queries):
        span = "an episode" if cap.every is None else f"each block of {cap.every:,} steps"
        facts[cap.name] = f"at most {cap.most:,} in {span}"
    return facts


def on_averages(problem: Problem, overruns: Mapping[str, float | None], runs: str) -> list[str]:
    """Say which rules hold only on average, how many `runs` go past each, and what is hard."""
    if not overruns:
        return []
    # A core has the budget among its constraints at any budget below 1.
    constraints = {each.name: each for each in budgeted(problem.core, 0.0).constraints}
    sentences: list[str] = []
    for name, share in overruns.items():
        constraint = constraints[name]
        subject = "The budget" if constraint.kind == "budget" else name
        text = f"{subject} is an average"
        if share is not None:
            broken = "exceeded" if constraint.side > 0 else "missed"
            which = "them" if sentences else runs
            text += f", {broken} in {percent(share)} of {which}"
        sentences.append(f"{text}.")
    return [*sentences, _on_caps(problem)]


def _on_caps(problem: Problem) -> str:
    caps = [cap.name for cap in caps_of(problem.rules, problem.queries)]
    if not caps:
        return "For a hard limit on asks, set cap (--cap)."
    verb = "is" if len(caps) == 1 else "are"
    return f"Only {' and '.join(caps)} {verb} hard: never exceeded."


def runs_of(problem: Problem, steps: int, cut_short: int) -> str:
    """Return what simulated episodes are, given how many were cut after so many steps."""
    if not (problem.terminal or problem.rules.horizon):
        return f"runs of {steps:,} steps"
    return f"episodes (cut at {steps:,} steps)" if cut_short else "episodes"


def on_typical_averages(solution: Solution, clock: Deadline | None = None) -> list[str]:
    """Return `on_averages` for a solution, from a short simulation if there is time for one."""
    problem = solution.problem
    deadline = clock or Deadline()
    if solution.evaluation is None:
        return []
    limits = usage(solution.evaluation, solution.budget)
    if not limits:
        return []
    if deadline.passed or problem.initial.sum() < _LEAST_LIVE_START:
        return on_averages(problem, dict.fromkeys(limits), runs="")
    run = typical_overruns(solution.evaluation, solution.budget, deadline)
    runs = f"{len(run.asks):,} simulated {runs_of(problem, run.steps, run.cut_short)}"
    if deadline.passed:
        runs += " (cut short)"
    return on_averages(problem, run.overruns, runs)
