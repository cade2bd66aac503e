"""A solution: a backend's answer, once its policy has been repaired and evaluated."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from toc_opt.policies.constraints import constraints_of
from toc_opt.policies.describe import rule_rows
from toc_opt.policies.evaluation import Evaluation
from toc_opt.policies.full_information import step_limit
from toc_opt.policies.policy import Policy
from toc_opt.policies.policy_file import policy_document
from toc_opt.problems.problem import Problem
from toc_opt.problems.structure import problem_class, reduced, staged
from toc_opt.solvers.incumbent import Incumbent
from toc_opt.solvers.interface import Answer
from toc_opt.watch import Progress, Stop, Watch
from toc_opt.wording import card

Status: TypeAlias = Literal["optimal", "feasible", "infeasible", "unknown"]


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """What was found and what was proved. An absent number is None.

    Attributes
    ----------
    status : {"optimal", "feasible", "infeasible", "unknown"}
        "optimal" and "infeasible" are proved.
    stop, message : str
        Why the solver stopped, in our words and in its own.
    value, ask_share : float
        Recomputed from `policy`.
    bound : float
        No policy in `scope` does better. Where costs are minimised it is a lower bound.
    gap : float
        The distance from value to bound, relative to the value.
    claimed : float
        The solver's own objective, which is never shown as the value.
    price : float
        The break-even price of an ask. On a nonconvex problem it is the local slope.
    conflict, least_budget
        When infeasible: constraints that cannot hold together, and the least budget that would do.
    given_up : float
        For a deterministic policy, how much more the best randomised policy found is worth.
    """

    problem: Problem
    budget: float
    backend: str
    formulation: str
    status: Status
    stop: Stop
    policy: Policy | None = None
    evaluation: Evaluation | None = None
    bound: float | None = None
    bound_source: str | None = None
    gap: float | None = None
    claimed: float | None = None
    price: float | None = None
    message: str = ""
    details: Mapping[str, Any] = field(default_factory=dict)
    seconds: float = 0.0
    build_seconds: float = 0.0
    history: tuple[Progress, ...] = ()
    conflict: tuple[str, ...] = ()
    least_budget: float | None = None
    given_up: float | None = None

    @property
    def value(self) -> float | None:
        return None if self.evaluation is None else self.evaluation.value

    @property
    def ask_share(self) -> float | None:
        return None if self.evaluation is None else self.evaluation.ask_share

    @property
    def marginal_value(self) -> float | None:
        """The change in value per unit of budget, where it is known."""
        if self.price is None or self.evaluation is None:
            return None
        return self.problem.sign * self.price * self.evaluation.steps + 0.0

    @property
    def scope(self) -> str:
        """The policies that the bound covers."""
        kind = "deterministic " * self.problem.rules.deterministic
        if not kind and problem_class(self.problem) == "fresh":
            return "all policies"
        return f"{kind}{'' if self.problem.rules.horizon else 'stationary '}memoryless policies"

    @property
    def usage(self) -> dict[str, tuple[float, float]]:
        """What the policy uses of each constraint, and what is allowed."""
        if (found := self.evaluation) is None:
            return {}
        return {
            c.name: c.reading(found) for c in constraints_of(found.process.problem, self.budget)
        }

    def __repr__(self) -> str:
        return (
            f"<Solution {self.status}: value {self.value}, bound {self.bound}, ask share "
            f"{self.ask_share}>"
        )

    def _repr_html_(self) -> str:
        facts = {
            "status": self.status,
            "value": self.value,
            "bound": self.bound,
            "budget": self.budget,
            "ask share": self.ask_share,
        }
        rules = (
            None
            if self.policy is None or self.evaluation is None
            else rule_rows(self.policy, self.evaluation, 20)
        )
        return card(f"Solution of {self.problem.name}", facts, rules)

    def to_dict(self, policy: bool = True) -> dict[str, Any]:
        """Return the solution as plain data for JSON, with or without the policy."""
        names = (
            "status",
            "backend",
            "budget",
            "value",
            "bound",
            "gap",
            "ask_share",
            "price",
            "marginal_value",
            "stop",
            "message",
            "formulation",
            "scope",
            "bound_source",
            "claimed",
            "seconds",
            "build_seconds",
            "least_budget",
            "given_up",
        )
        data = {name: getattr(self, name) for name in names}
        data["class"] = problem_class(self.problem)
        data["sense"] = "minimise" if self.problem.minimise else "maximise"
        data["constraints"] = {
            name: {"used": used, "limit": limit} for name, (used, limit) in self.usage.items()
        }
        data |= {"conflict": list(self.conflict), "details": dict(self.details)}
        return data | (policy_document(self.policy) if policy and self.policy else {"policy": None})


def checked(
    problem: Problem, budget: float, backend: str, answer: Answer, gap: float, watch: Watch
) -> Solution:
    """Return the solution that an answer supports, judged on the problem as the user gave it."""
    best = Incumbent(staged(problem), budget)
    best.offer(answer.policy, answer.visits if reduced(problem) is best.problem else None)
    if not answer.tidy:
        best.tidy()
    found, bound, message = best.found, answer.bound, answer.message
    if bound is not None and bound < np.inf and reduced(problem).loop_reward is not None:
        bound = max(bound, step_limit(reduced(problem))[1])
    if bound is not None and found is not None and bound < found.reward:
        if found.reward - bound <= 1e-5 * abs(found.reward) + 1e3 * found.resolution:
            bound = found.reward
        else:
            bound, message = (
                None,
                "the solver's bound is below its own policy's value, so it was dropped",
            )
    status: Status = (
        "infeasible" if bound == -np.inf else "unknown" if found is None else "feasible"
    )
    bound = bound if bound is not None and np.isfinite(bound) else None
    distance = None if found is None or bound is None else float(found.gap(bound))
    if distance is not None and distance <= max(gap, 1e-9):
        status = "optimal"
    watch.report(best.reward, bound)
    return Solution(
        problem,
        budget,
        backend,
        answer.formulation,
        status,
        answer.stop,
        best.policy,
        found and found.lightened(),
        None if bound is None else problem.sign * float(bound) + 0.0,
        answer.bound_source if bound is not None or status == "infeasible" else None,
        distance,
        None if answer.claimed is None else problem.sign * float(answer.claimed),
        answer.price if found is not None and answer.stop in ("converged", "limit") else None,
        message,
        answer.details,
        watch.elapsed,
        answer.build_seconds,
        tuple(watch.history),
    )
