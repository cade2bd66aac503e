"""Explaining infeasible rules: which are in conflict, and what budget would do."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from toc_opt.answers.solution import Solution
from toc_opt.deadline import Deadline
from toc_opt.errors import InputError
from toc_opt.problems.options import Options
from toc_opt.problems.problem import Problem

Attempt = Callable[[Problem, float, Deadline, float], Solution]
_ANY_POLICY = 1e30
_BUDGET_ACCURACY = 1e-7


def _without(kind: str, member: object, rules: Options) -> Options:
    kept: dict[str, Any] = {kind: tuple(x for x in getattr(rules, kind) if x is not member)}
    return replace(rules, **kept)


def _own_lifted(name: str, changes: dict[str, Any], rules: Options) -> Options:
    return replace(
        rules, humans=tuple(replace(x, **changes) if x.name == name else x for x in rules.humans)
    )


def _removals(problem: Problem) -> Iterator[tuple[str, Callable[[Options], Options]]]:
    """Yield each rule that can be lifted, with the function that lifts it."""
    rules, uncapped = problem.rules, {"cap": None, "cap_every": None}
    # An action that has no transitions stays forbidden.
    undefined = problem.core.by_state @ ~problem.defined > 0
    lifted: dict[str, dict[str, Any]] = {"cap": uncapped, "forbidden": {"forbidden": undefined}}
    for name in ("deterministic", "obey", "never_ask", "must_ask", "max_asks", "cap", "forbidden"):
        if name in rules.in_force() and not (
            name == "forbidden" and np.array_equal(undefined, ~problem.allowed)
        ):
            yield name, partial(replace, **lifted.get(name, {name: getattr(Options(), name)}))
    for human in rules.humans:
        if human.budget is not None:
            yield f"human_budget[{human.name}]", partial(_own_lifted, human.name, {"budget": None})
        if human.cap is not None:
            yield f"cap[{human.name}]", partial(_own_lifted, human.name, uncapped)
    for group in rules.groups:
        yield f"group[{group.name}]", partial(_without, "groups", group)
    for limit in rules.limits:
        yield f"limit[{limit.name}]", partial(_without, "limits", limit)


def explained(solution: Solution, deadline: Deadline, solve_auto: Attempt) -> Solution:
    """Return an infeasible solution with rules that are proved to conflict.

    They are as few as the time allows. The least budget is given only once it is proved.
    """
    problem, budget = solution.problem, solution.budget

    def infeasible(rules: Options, share: float) -> bool:
        with suppress(InputError):  # without the rule, a loop may gain for ever
            trial = replace(problem, rules=rules)
            return (
                not deadline.passed
                and solve_auto(trial, share, deadline.part(0.2), _ANY_POLICY).status == "infeasible"
            )
        return False

    conflict, rules = [], problem.rules
    for name, lifted in _removals(problem):
        if infeasible(lifted(rules), budget):
            rules = lifted(rules)
        else:
            conflict.append(name)
    if budget < 1 and not infeasible(rules, 1.0):
        conflict.insert(0, "budget")
    least = _least_budget(problem, budget, deadline, solve_auto) if "budget" in conflict else None
    return replace(solution, conflict=tuple(conflict), least_budget=least, seconds=deadline.elapsed)


def _least_budget(
    problem: Problem, low: float, deadline: Deadline, solve_auto: Attempt
) -> float | None:
    """Bisect between a budget that is proved infeasible and the share of a policy."""
    high = solve_auto(problem, 1.0, deadline.part(0.2), _ANY_POLICY).ask_share
    while high is not None and high - low > _BUDGET_ACCURACY and not deadline.passed:
        trial = solve_auto(problem, (low + high) / 2, deadline.part(0.2), _ANY_POLICY)
        if trial.status == "unknown":
            break
        low, high = (trial.budget, high) if trial.ask_share is None else (low, trial.ask_share)
    return high if high is not None and high - low <= 100 * _BUDGET_ACCURACY else None
