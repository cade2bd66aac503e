"""Explaining an infeasible problem: which options are in conflict, and what budget would do."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

from toc_opt.answers.solution import Solution
from toc_opt.deadline import Deadline
from toc_opt.errors import InputError
from toc_opt.problems.option_changes import liftable, lifted
from toc_opt.problems.problem import Problem

SolveAtBudget: TypeAlias = Callable[[Problem, float, Deadline, float], Solution]
"""Solves a problem at a budget, within a deadline and to a gap."""

_ANY_POLICY = 1e30
"""A gap so wide that a solve stops at its first feasible policy."""

_SHARE_PER_TRIAL = 0.2
"""Each trial may have this much of the time that is left, so that a hard one starves no other."""

_BUDGET_ACCURACY = 1e-7
"""The bisection aims for a bracket this narrow."""

_WIDEST_REPORTED = 100 * _BUDGET_ACCURACY
"""Right beside the least budget a trial may be undecided, so a somewhat wider bracket will do."""


@dataclass
class _Trials:
    """Solves that ask only whether there is a policy. It notes if time cuts any of them short."""

    solve_auto: SolveAtBudget
    deadline: Deadline
    cut_short: bool = False

    def solve(self, problem: Problem, budget: float) -> Solution | None:
        """Return a policy or a proof that there is none, or else None."""
        if self.deadline.passed:
            self.cut_short = True
            return None
        trial = self.solve_auto(problem, budget, self.deadline.part(_SHARE_PER_TRIAL), _ANY_POLICY)
        if trial.stop in ("time_limit", "interrupted"):
            self.cut_short = True
        return None if trial.status == "unknown" else trial

    def prove_infeasible(self, problem: Problem, budget: float) -> bool:
        try:
            trial = self.solve(problem, budget)
        except InputError:  # with an option lifted, a loop may gain for ever
            return False
        return trial is not None and trial.status == "infeasible"


def explained(solution: Solution, deadline: Deadline, solve_auto: SolveAtBudget) -> Solution:
    """Return an infeasible solution with options that are proved to conflict.

    The least budget is given only once it is proved. If time runs out, the conflict may name more
    options than it need, and `stop` says so.
    """
    trials = _Trials(solve_auto, deadline)
    conflict = _conflict(solution.problem, solution.budget, trials)
    least_budget = None
    if "budget" in conflict:
        least_budget = _least_budget(solution.problem, solution.budget, trials)
    return replace(
        solution,
        conflict=conflict,
        least_budget=least_budget,
        stop=deadline.stop("time_limit") if trials.cut_short else solution.stop,
        seconds=deadline.elapsed,
    )


def _conflict(problem: Problem, budget: float, trials: _Trials) -> tuple[str, ...]:
    """Return the names of requirements that cannot all hold, by a deletion filter.

    Each is lifted in turn. If the rest are still infeasible it stays lifted, and otherwise it is
    part of the conflict. So what is named is infeasible at every stage, and in the end minimal.
    """
    names = []
    for requirement in liftable(problem):
        relaxed = lifted(problem, requirement)
        if trials.prove_infeasible(relaxed, budget):
            problem = replace(relaxed)  # a copy, which lets go of the cores made for the trial
        else:
            names.append(requirement.name)
    if budget < 1 and not trials.prove_infeasible(problem, 1.0):
        names.insert(0, "budget")
    return tuple(names)


def _least_budget(problem: Problem, infeasible: float, trials: _Trials) -> float | None:
    """Bisect between a budget that is proved `infeasible` and the share of a policy."""
    unlimited = trials.solve(problem, 1.0)
    if unlimited is None or unlimited.ask_share is None:
        return None
    feasible = unlimited.ask_share
    while feasible - infeasible > _BUDGET_ACCURACY:
        middle = (infeasible + feasible) / 2
        trial = trials.solve(problem, middle)
        if trial is None:
            break
        if trial.ask_share is None:
            infeasible = middle
        else:
            feasible = trial.ask_share
    return feasible if feasible - infeasible <= _WIDEST_REPORTED else None
