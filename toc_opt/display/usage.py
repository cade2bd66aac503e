"""What a policy uses of its budget, limits and caps, in the words that all commands share."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from toc_opt.answers.fallback import on_time
from toc_opt.answers.solution import Solution
from toc_opt.core.evaluation import Evaluation
from toc_opt.deadline import Deadline
from toc_opt.policies.episodes import typical_overruns
from toc_opt.policies.evaluation import long_run_share
from toc_opt.problems.constraints import caps_of
from toc_opt.problems.problem import Problem
from toc_opt.support.overtime import SEARCH_LATENESS, OverdueError
from toc_opt.support.wording import percent, shown

_MOST_LANDINGS = 50_000


def quick_long_run_share(solution: Solution, clock: Deadline | None = None) -> float | None:
    """Return the long-run share of a solution's asks, unless it would be long in coming."""
    evaluation = solution.evaluation
    if (
        evaluation is None
        or len(evaluation.core.start) > _MOST_LANDINGS
        or (clock and clock.passed)
    ):
        return None
    with suppress(OverdueError), on_time(solution.problem, clock or Deadline(), SEARCH_LATENESS):
        return long_run_share(evaluation)
    return None


def value_heading(problem: Problem) -> str:
    return ("cost" if problem.minimise else "value") + " per step" * problem.rules.average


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
        name, used, limit = constraint.name, evaluation.reading(constraint), constraint.limit
        if constraint.per and constraint.amount.by_query is not None:
            facts[name] = f"{percent(used)} (limit {percent(limit)})"
        else:
            unit = " per step" * bool(constraint.per or problem.rules.average)
            facts[name] = f"{shown(used)}{unit} (limit {shown(limit)})"
        if name in prices:
            facts[name] += f", shadow price {shown(prices[name])}"
    for cap in caps_of(problem.rules, problem.queries):
        span = "an episode" if cap.every is None else f"each block of {cap.every:,} steps"
        facts[cap.name] = f"at most {cap.most:,} in {span}"
    return facts


def on_averages(problem: Problem, overruns: Mapping[str, float | None], runs: str) -> list[str]:
    """Say which rules hold only on average, how many `runs` go past each, and what is hard."""
    sentences: list[str] = []
    for name, share in overruns.items():
        text = f"{'The budget' if name == 'budget' else name} is an average"
        if share is not None:
            broken = "missed" if name.startswith("at_least") else "exceeded"
            text += f", {broken} in {percent(share)} of {'them' if sentences else runs}"
        sentences.append(f"{text}.")
    caps = [cap.name for cap in caps_of(problem.rules, problem.queries)]
    hard = "For a hard limit on asks, set cap (--cap)."
    if caps:
        hard = (
            f"Only {' and '.join(caps)} {'is' if len(caps) == 1 else 'are'} hard: never exceeded."
        )
    return [*sentences, hard] if sentences else []


def runs_of(problem: Problem, steps: int, cut_short: int) -> str:
    """Return what simulated episodes are, given how many were cut after so many steps."""
    if not (problem.terminal or problem.rules.horizon):
        return f"runs of {steps:,} steps"
    return "episodes" + f" (cut at {steps:,} steps)" * bool(cut_short)


def on_typical_averages(solution: Solution, clock: Deadline | None = None) -> list[str]:
    """Return `on_averages` for a solution, from a short simulation if there is time for one."""
    problem, evaluation = solution.problem, solution.evaluation
    if evaluation is None or not solution.usage:
        return []
    if (clock and clock.passed) or problem.initial.sum() < 0.05:  # most episodes have no steps
        return on_averages(problem, dict.fromkeys(solution.usage), "")
    run = typical_overruns(evaluation, solution.budget, clock)
    runs = f"{len(run.asks):,} simulated {runs_of(problem, run.steps, run.cut_short)}"
    return on_averages(problem, run.overruns, runs)
