"""`evaluate` as users call it: on the terms of the policy's solve, and against today's limits."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from toc_opt.core.evaluation import Evaluation
from toc_opt.core.policy import Policy
from toc_opt.policies.alignment import aligned
from toc_opt.policies.breaches import breaches, memory_breaches
from toc_opt.policies.evaluation import check_cap_size, fitting_guess, policy_core
from toc_opt.policies.policy_file import as_policy
from toc_opt.policies.records import differences, in_words, options_to_apply, with_recorded
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import FloatArray
from toc_opt.support.wording import percent


@dataclass(frozen=True, eq=False)
class Terms:
    """What a policy is judged on.

    Attributes
    ----------
    problem : Problem
        With the options `applied`.
    policy : Policy
        In the order of the problem's labels.
    applied : dict
        The options of the policy's solve that changed the problem.
    differences : list of str
        The parts in which the problem differs from the one that the policy was solved for.
    """

    problem: Problem
    policy: Policy
    budget: float
    applied: dict[str, Any]
    differences: list[str]

    @property
    def on_another_problem(self) -> str:
        """A sentence on the differences, which is empty if there are none."""
        if not self.differences:
            return ""
        return (
            "The policy was solved for another problem, which differs in its "
            f"{', '.join(self.differences)}. The figures are for this one."
        )

    def warn_of_another_problem(self) -> None:
        """Warn whoever called the public function that calls this."""
        if self.differences:
            # The caller is past the public function and the check of its arguments.
            warnings.warn(self.on_another_problem, stacklevel=4)


def terms_for(problem: Problem, policy: Policy | Any, budget: float | None) -> Terms:
    """Return the terms of a policy or a solution. Every `evaluate` and `simulate` starts here."""
    policy = as_policy(policy)
    record = policy.solved_with
    applied = {}
    differing = []
    if record is not None:
        differing = differences(problem, record)
        applied = options_to_apply(problem, record)
        problem = with_recorded(problem, record, applied)
        states_no_budget = problem.rules.budget is None and "budget" not in problem.given_options
        if budget is None and states_no_budget:
            budget = record.budget
    check_cap_size(problem)
    budget = problem.budget_in_force(budget)
    return Terms(problem, aligned(problem, policy), budget, applied, differing)


class Assessment(Evaluation):
    """An `Evaluation`, with the `terms` that it was made on and the options that it `breaches`."""

    def __init__(self, terms: Terms, guess: FloatArray | None = None) -> None:
        core, table = policy_core(terms.problem, terms.policy)
        super().__init__(core, table, fitting_guess(core, guess))
        self.terms = terms

    @property
    def budget(self) -> float:
        return self.terms.budget

    @cached_property
    def breaches(self) -> list[str]:
        """A sentence for each option that the policy breaks."""
        problem = self.terms.problem
        of_memory = memory_breaches(problem, self.terms.policy, self)
        return breaches(problem, self, self.budget) + of_memory

    def verdict(self) -> dict[str, Any]:
        """Return what `remarks` says, as plain data for JSON."""
        return {
            "feasible": not self.breaches,
            "breaches": self.breaches,
            "applied_options": self.terms.applied,
            "problem_differs": self.terms.differences,
        }

    def remarks(self) -> list[str]:
        """Return the lines that a reader of the figures should see first."""
        terms = self.terms
        lines = [terms.on_another_problem] if terms.differences else []
        if terms.applied:
            lines.append(f"Options as in the policy's solve: {in_words(terms.applied)}.")
        record = terms.policy.solved_with
        if record is not None and record.budget > self.budget:
            lines.append(f"The policy was solved for a budget of {percent(record.budget)}.")
        if self.breaches:
            lines.append("The policy breaks these rules:")
        return lines + [f"  {breach}" for breach in self.breaches]


def evaluate(
    problem: Problem,
    policy: Policy | Any,
    guess: FloatArray | None = None,
    *,
    budget: float | None = None,
) -> Assessment:
    """Return the exact worth of any policy, by one linear solve, and the options that it breaks.

    The options that the policy was solved with, such as `ask_cost` and `average`, apply unless you
    gave others to `load` or `with_rules`. The budget and limits are the problem's. A policy that
    was solved for a problem with other numbers is evaluated all the same, with a warning.

    Parameters
    ----------
    problem : Problem
    policy : Policy, Solution or path
    guess : ndarray, optional
        The visits to each pair. It saves time and cannot change the result.
    budget : float, optional
        To judge the policy by; by default the problem's, or else the one that was solved for.
    """
    terms = terms_for(problem, policy, budget)
    assessment = Assessment(terms, guess)
    terms.warn_of_another_problem()
    return assessment
