"""Explaining an infeasible problem: which options and rows conflict, and what budget would do."""

from dataclasses import dataclass, replace
from functools import partial

from toc_opt.answers.conflicting_rows import components, irreducible
from toc_opt.answers.pipeline import solve_auto
from toc_opt.answers.solution import Solution
from toc_opt.deadline import Deadline
from toc_opt.errors import InputError
from toc_opt.models.extension import Extension
from toc_opt.problems.option_changes import liftable, lifted
from toc_opt.problems.problem import Problem
from toc_opt.solvers.settings import Settings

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

    deadline: Deadline
    cut_short: bool = False

    def solve(
        self, problem: Problem, budget: float, extension: Extension | None
    ) -> Solution | None:
        """Return a policy or a proof that there is none, or else None."""
        if self.deadline.passed:
            self.cut_short = True
            return None
        deadline = self.deadline.part(_SHARE_PER_TRIAL)
        trial = solve_auto(problem, budget, deadline, _ANY_POLICY, extension=extension)
        if trial.stop in ("time_limit", "interrupted"):
            self.cut_short = True
        return None if trial.status == "unknown" else trial

    def prove_infeasible(
        self, problem: Problem, budget: float, extension: Extension | None
    ) -> bool:
        try:
            trial = self.solve(problem, budget, extension)
        except InputError:  # with an option lifted, a loop may gain for ever
            return False
        return trial is not None and trial.status == "infeasible"


def explained(solution: Solution, deadline: Deadline) -> Solution:
    """Return an infeasible solution with options and added rows that are proved to conflict.

    The least budget is given only once it is proved. If time runs out, the conflict may name more
    options than it need, and `stop` says so.
    """
    problem = solution.problem
    budget = solution.budget
    trials = _Trials(deadline)
    extension = _for_feasibility(solution, trials)
    if extension is None:
        conflict = _conflict(problem, budget, None, trials)
    else:
        needed = irreducible(extension, partial(trials.prove_infeasible, problem, budget))
        conflict = (*_conflict(problem, budget, needed, trials), *components(needed))
    least_budget = None
    if "budget" in conflict:
        least_budget = _least_budget(problem, budget, extension, trials)
    return replace(
        solution,
        conflict=conflict,
        least_budget=least_budget,
        stop=deadline.stop("time_limit") if trials.cut_short else solution.stop,
        seconds=deadline.elapsed,
    )


def _for_feasibility(solution: Solution, trials: _Trials) -> Extension | None:
    """Return what the user added, without the objective unless its domain is part of the cause."""
    extension = solution.extension
    if extension is None:
        return None
    from toc_opt.answers.extended import extended_task
    from toc_opt.solvers.extended.routes import without_linear_objective

    task = extended_task(solution.problem, solution.budget, extension, Settings(trials.deadline))
    plain = without_linear_objective(task)
    convex = extension.convex
    if extension.objective is None or convex is None or not convex.in_objective:
        return plain
    plain = replace(plain, convex=convex.without([extension.objective.name]))
    return plain if trials.prove_infeasible(solution.problem, solution.budget, plain) else extension


def _can_state(extension: Extension | None, problem: Problem, relaxed: Problem) -> bool:
    """Return whether an extension still has a meaning once an option, such as a cap, is lifted."""
    if extension is None:
        return True
    from toc_opt.answers.extended import same_variables

    try:
        return same_variables(problem, relaxed, extension)
    except InputError:  # the formulation does not suit the relaxed problem
        return False


def _conflict(
    problem: Problem, budget: float, extension: Extension | None, trials: _Trials
) -> tuple[str, ...]:
    """Return the names of requirements that cannot all hold, by a deletion filter.

    Each is lifted in turn. If the rest are still infeasible it stays lifted, and otherwise it is
    part of the conflict. So what is named is infeasible at every stage, and in the end minimal.
    """
    names = []
    for requirement in liftable(problem):
        relaxed = lifted(problem, requirement)
        can_try = _can_state(extension, problem, relaxed)
        if can_try and trials.prove_infeasible(relaxed, budget, extension):
            problem = replace(relaxed)  # a copy, which lets go of the cores made for the trial
        else:
            names.append(requirement.name)
    if budget < 1 and not trials.prove_infeasible(problem, 1.0, extension):
        names.insert(0, "budget")
    return tuple(names)


def _least_budget(
    problem: Problem, infeasible: float, extension: Extension | None, trials: _Trials
) -> float | None:
    """Bisect between a budget that is proved `infeasible` and the share of a policy."""
    unlimited = trials.solve(problem, 1.0, extension)
    if unlimited is None or unlimited.ask_share is None:
        return None
    feasible = unlimited.ask_share
    while feasible - infeasible > _BUDGET_ACCURACY:
        middle = (infeasible + feasible) / 2
        trial = trials.solve(problem, middle, extension)
        if trial is None:
            break
        if trial.ask_share is None:
            infeasible = middle
        else:
            feasible = trial.ask_share
    return feasible if feasible - infeasible <= _WIDEST_REPORTED else None
