"""Explaining infeasible rules: which are in conflict, and what budget would do."""

from collections.abc import Callable
from dataclasses import replace

from toc_opt.answers.solution import Solution
from toc_opt.problems.problem import Problem
from toc_opt.problems.rules import Rules
from toc_opt.watch import Watch

Attempt = Callable[[Problem, float, Watch, float], Solution]
_ANY_POLICY = 1e30


def _removals(rules: Rules) -> dict[str, Callable[[Rules], Rules]]:
    """Return, for each rule that can be lifted, the function that lifts it."""
    removals: dict[str, Callable[[Rules], Rules]] = {}

    def lift(name: str, **changes: Callable[[Rules], object]) -> None:
        removals[name] = lambda old: replace(old, **{key: new(old) for key, new in changes.items()})  # type: ignore[arg-type]

    def lift_member(name: str, kind: str, member: object) -> None:
        lift(name, **{kind: lambda old: tuple(x for x in getattr(old, kind) if x is not member)})

    def lift_option(name: str) -> None:
        lift(name, **{name: lambda _: getattr(Rules(), name)})

    for name in ("deterministic", "obey", "never_ask", "must_ask", "max_asks"):
        if name in rules.in_force():
            lift_option(name)
    for group in rules.groups:
        lift_member(f"group[{group.name}]", "groups", group)
    for limit in rules.limits:
        lift_member(f"limit[{limit.name}]", "limits", limit)
    return removals


def explained(solution: Solution, watch: Watch, attempt: Attempt) -> Solution:
    """Return an infeasible solution with a conflict, minimal as far as the time allows."""
    problem, budget = solution.problem, solution.budget
    conflict, rules = [], problem.rules

    def status(trial: Rules, share: float) -> Solution:
        return attempt(replace(problem, rules=trial), share, watch.part(0.2), _ANY_POLICY)

    for name, lifted in _removals(rules).items():
        if not watch.over and status(lifted(rules), budget).status == "infeasible":
            rules = lifted(rules)
        else:
            conflict.append(name)
    if budget < 1 and status(rules, 1.0).status != "infeasible":
        conflict.insert(0, "budget")
    if rules.forbidden is not None and (rules.limits or rules.obey):
        conflict.append("forbidden")
    low, high = budget, status(problem.rules, 1.0).ask_share if budget < 1 else None
    while high is not None and high - low > 1e-7 and not watch.over:
        middle = (low + high) / 2
        share = status(problem.rules, middle).ask_share
        low, high = (middle, high) if share is None else (low, share)
    return replace(solution, conflict=tuple(conflict), least_budget=high, seconds=watch.elapsed)
