"""The budget and every other limit, as one kind of linear constraint on occupation."""

from dataclasses import dataclass

import numpy as np

from toc_opt.arrays import FloatArray
from toc_opt.errors import listing
from toc_opt.policies.evaluation import Evaluation
from toc_opt.policies.policy import Policy
from toc_opt.problems.problem import Problem
from toc_opt.problems.rules import checked_number

ROUNDING = 1e-12
"""The relative excess over a limit that is rounding error."""


@dataclass(frozen=True, eq=False)
class Constraint:
    """``total(per_step, per_ask) <= limit``.

    Attributes
    ----------
    kind : str
        "budget", "max_asks", "group", "at_most" or "at_least".
    label : str
        The user's name for a group or limit.
    per_step : ndarray of shape (pairs, actions) or (pairs, 1), optional
    per_ask : ndarray of shape (states,), optional
    share : float, optional
        Set where the constraint caps the share of asks in the states marked by `per_ask`.
    """

    kind: str
    label: str
    per_step: FloatArray | None
    per_ask: FloatArray | None
    limit: float
    share: float | None = None

    @property
    def name(self) -> str:
        return f"{self.kind}[{self.label}]" if self.label else self.kind

    def reading(self, found: Evaluation) -> tuple[float, float]:
        """Return what the policy uses and what is allowed, as the user stated it."""
        if self.share is None or self.per_ask is None:
            side = -1 if self.kind == "at_least" else 1
            return side * found.total(self.per_step, self.per_ask) + 0.0, side * self.limit
        steps = float((found.state_visits * self.per_ask).sum())
        return float((found.state_asks * self.per_ask).sum()) / (steps or 1.0), self.share

    def excess(self, found: Evaluation) -> float:
        """Return how far the policy is over the limit, on a scale of about one."""
        if self.share is not None:
            return self.reading(found)[0] - self.share
        gross = found.total(None if self.per_step is None else np.abs(self.per_step), self.per_ask)
        return (found.total(self.per_step, self.per_ask) - self.limit) / (
            max(gross, abs(self.limit)) or 1.0
        )


def budget_of(problem: Problem, budget: float | None) -> float:
    """Return the budget in force: the one given, else the problem's, else no limit."""
    chosen = problem.rules.budget if budget is None else budget
    return 1.0 if chosen is None else checked_number("budget", chosen, 0, 1)


def constraints_of(problem: Problem, budget: float) -> list[Constraint]:
    """Return the constraints in force, with the budget (Eq. 9) first unless it is 1."""
    rules, everywhere = problem.rules, np.ones(len(problem.states))

    def share(kind: str, label: str, members: FloatArray, most: float) -> Constraint:
        if problem.ending.nnz == 0 and members.all():  # every policy takes the same steps
            steps = float(problem.initial.sum()) / (1 - problem.discount)
            return Constraint(kind, label, None, members, most * steps, most)
        return Constraint(
            kind, label, -most * members[problem.pair_state, None], members, 0.0, most
        )

    found = [share("budget", "", everywhere, budget)] if budget < 1 else []
    if rules.max_asks is not None:
        found.append(Constraint("max_asks", "", None, everywhere, rules.max_asks))
    found += [share("group", g.name, g.members.astype(float), g.budget) for g in rules.groups]
    for limit in rules.limits:
        if limit.at_most is not None:
            found.append(Constraint("at_most", limit.name, limit.cost, None, limit.at_most))
        if limit.at_least is not None:
            found.append(Constraint("at_least", limit.name, -limit.cost, None, -limit.at_least))
    return found


def breaches(policy: Policy, found: Evaluation, budget: float) -> list[str]:
    """Return a sentence for each rule that a policy, aligned with its problem, breaks."""
    problem = found.process.problem
    broken = [
        "{} is {:.6g}, against {:.6g}".format(constraint.name, *constraint.reading(found))
        for constraint in constraints_of(problem, budget)
        if constraint.excess(found) > ROUNDING
    ]
    advised = (policy.advised > 0) & ~problem.allowed_advised & problem.heard[:, :, None]
    faults = {
        "does not always ask where it must": problem.must_ask & (policy.ask < 1),
        "asks where it may not": ~problem.may_ask & (policy.ask > 0),
        "takes a forbidden action": ((policy.alone > 0) & ~problem.allowed).any(1)
        & (policy.ask < 1),
        "does not act as allowed after an ask": advised.any(axis=(1, 2)) & (policy.ask > 0),
        "is not deterministic": policy.randomised & problem.rules.deterministic,
    }
    for fault, where in faults.items():
        if where.any():
            broken.append(
                f"the policy {fault}: {listing([problem.states[s] for s in np.flatnonzero(where)])}"
            )
    return broken
