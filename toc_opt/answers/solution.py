"""A solution: a backend's answer, once its policy has been evaluated on the problem as given."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from toc_opt.answers.margins import Margin
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.gaps import Status, Verdict
from toc_opt.core.policy import Policy
from toc_opt.deadline import Deadline, Progress, Stop
from toc_opt.errors import InputError, NoValueError
from toc_opt.policies.breaches import breaches, usage
from toc_opt.policies.describe import rule_rows
from toc_opt.policies.evaluation import evaluate
from toc_opt.policies.policy_file import policy_document
from toc_opt.problems.constraints import caps_of
from toc_opt.problems.problem import Problem, budgeted, problem_class
from toc_opt.solvers.interface import Answer
from toc_opt.support.wording import card


def remembers(problem: Problem) -> bool:
    """Return whether a problem's rules allow policies with memory."""
    return problem.rules.memory or problem.rules.max_memory is not None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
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
        The distance from value to bound, relative to the smaller of the value and of the range
        of rewards times the steps.
    claimed : float
        The solver's own objective, which is never shown as the value.
    prices : mapping
        Each constraint's shadow price: the reward that one more unit of what it limits, such as
        one more ask, would add. On a nonconvex problem they are local slopes.
    conflict, least_budget
        When infeasible: rules proved to conflict, and the least budget if one is proved to do.
    given_up : float
        For plain rules, how much more the best table found is worth. For another deterministic
        policy, how much more the best randomised one is.
    rules : tuple of str
        Where plain rules were asked for, the policy in words. The first that fits applies.
    table : PolicyTable
        The policy of the reduced problem, for another solve to start from.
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
    prices: Mapping[str, float] = field(default_factory=dict)
    message: str = ""
    details: Mapping[str, Any] = field(default_factory=dict)
    seconds: float = 0.0
    build_seconds: float = 0.0
    history: tuple[Progress, ...] = ()
    conflict: tuple[str, ...] = ()
    least_budget: float | None = None
    given_up: float | None = None
    rules: tuple[str, ...] = ()
    table: PolicyTable | None = None
    margin: Margin | None = None

    @property
    def value(self) -> float | None:
        return None if self.evaluation is None else self.evaluation.value

    @property
    def ask_share(self) -> float | None:
        return None if self.evaluation is None else self.evaluation.ask_share

    @property
    def price(self) -> float | None:
        """The break-even price of an ask: that of the budget."""
        return self.prices.get("budget")

    @property
    def marginal_value(self) -> float | None:
        """The change in value per unit of budget, where it is known."""
        if self.price is None or self.evaluation is None:
            return None
        return self.problem.sign * self.price * self.evaluation.steps + 0.0

    @property
    def scope(self) -> str:
        """The policies that the bound covers."""
        if self.margin and self.margin.amounts:
            return f"{self._policy_class} within the margin"
        return self._policy_class

    @property
    def _policy_class(self) -> str:
        reduced, rules = self.problem.reduced, self.problem.rules
        kind = "deterministic " * rules.deterministic
        ending = " that end" * reduced.core.criterion.open_ended
        unlimited = rules.memory and rules.max_memory is None
        if unlimited or self.backend == "memory" or (not kind and reduced.core.fresh):
            return f"all policies{ending}"
        if rules.max_memory is not None:
            return f"{kind}policies{ending} with {rules.max_memory} memory values and a fixed first"
        if reduced.counter and caps_of(rules, self.problem.queries):
            return f"{kind}policies{ending}, with no memory but the counts for the caps"
        return f"{kind}{'' if rules.horizon else 'stationary '}memoryless policies{ending}"

    @property
    def usage(self) -> dict[str, tuple[float, float]]:
        """What the policy uses of each constraint, and what is allowed."""
        return {} if self.evaluation is None else usage(self.evaluation, self.budget)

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
        if self.margin is not None:
            data = {"margin": self.margin.to_dict()} | data
        data["class"] = problem_class(self.problem)
        data["sense"] = "minimise" if self.problem.minimise else "maximise"
        data["constraints"] = {
            name: {"used": used, "limit": limit, "price": self.prices.get(name)}
            for name, (used, limit) in self.usage.items()
        }
        data["rules"] = list(self.rules)
        data["shares"] = self.evaluation and self.evaluation.shares
        data |= {"conflict": list(self.conflict), "details": dict(self.details)}
        return data | (policy_document(self.policy) if policy and self.policy else {"policy": None})


def _evaluated(problem: Problem, budget: float, answer: Answer) -> tuple[Policy, Evaluation] | str:
    """Return an answer's policy with its evaluation, or else why it is of no use."""
    reduced = problem.reduced
    if answer.policy is not None:
        policy, visits = reduced.lift(answer.policy), None
    elif answer.table is not None:
        policy, visits = reduced.policy(answer.table), answer.visits
    else:
        return answer.message
    try:
        evaluation = evaluate(problem, policy, visits)
        broken = breaches(problem, evaluation, budget)
    except InputError as error:  # a policy with memory may be too large to check
        if answer.policy is None and not isinstance(error, NoValueError):
            raise
        broken = [str(error)]
    if not broken:
        return policy, evaluation
    if answer.policy is not None and answer.table is not None:
        return _evaluated(problem, budget, replace(answer, policy=None))
    return f"the solver's policy was dropped: {'; '.join(broken)}"


def check_answer(
    problem: Problem, budget: float, backend: str, answer: Answer, gap: float, deadline: Deadline
) -> Solution:
    """Return the solution that an answer supports. This only evaluates; it repairs nothing."""
    outcome = _evaluated(problem, budget, answer)
    policy, evaluation = (None, None) if isinstance(outcome, str) else outcome
    message = outcome if isinstance(outcome, str) else answer.message
    if evaluation is None:
        verdict = Verdict.without_policy([answer.bound])
    else:
        verdict = Verdict.of(evaluation.reward, [answer.bound], evaluation.gap_scale, gap)
    message = "; ".join(verdict.notes) or message
    bound = verdict.bound
    status = verdict.status
    deadline.report(evaluation.reward if evaluation else None, bound)
    names = [constraint.name for constraint in budgeted(problem.reduced.core, budget).constraints]
    priced = (
        evaluation is not None and answer.prices is not None and len(answer.prices) == len(names)
    )
    table = answer.table if policy else None
    if evaluation is not None:
        evaluation.lighten()
        if answer.policy is None and problem.reduced.counter is None:
            table = evaluation.table  # the same numbers, which need not be held twice
    return Solution(
        problem=problem,
        budget=budget,
        backend=backend,
        formulation=answer.formulation,
        status=status,
        stop=answer.stop,
        policy=policy,
        evaluation=evaluation,
        bound=None if bound is None else problem.sign * float(bound) + 0.0,
        bound_source=answer.bound_source if bound is not None or status == "infeasible" else None,
        gap=verdict.gap,
        claimed=None if answer.claimed is None else problem.sign * float(answer.claimed),
        prices=dict(zip(names, map(float, answer.prices), strict=True))
        if priced and answer.prices is not None
        else {},
        message=message,
        details=answer.details,
        seconds=deadline.elapsed,
        build_seconds=answer.build_seconds,
        history=tuple(deadline.history),
        table=table,
    )
