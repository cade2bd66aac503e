"""A solution: a backend's answer, once its policy has been evaluated on the problem as given."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.gaps import GapScale, Status
from toc_opt.core.policy import Policy
from toc_opt.core.queries import NOBODY
from toc_opt.deadline import Progress, Stop
from toc_opt.models.extension import Extension
from toc_opt.policies.breaches import usage
from toc_opt.policies.describe import rule_rows
from toc_opt.policies.lottery import LotteryGroup, lottery_groups
from toc_opt.policies.policy_file import policy_document
from toc_opt.policies.records import ProblemRecord
from toc_opt.policies.schedule import schedule
from toc_opt.problems.classes import outline, problem_class
from toc_opt.problems.constraints import ask_costs, caps_of
from toc_opt.problems.margins import Margin, tightened
from toc_opt.problems.problem import Problem
from toc_opt.reductions.counters import needs_counter
from toc_opt.support.arrays import FloatArray
from toc_opt.support.wording import card

_PLAIN_KEYS = (
    "status",
    "backend",
    "budget",
    "value",
    "objective",
    "bound",
    "gap",
    "ask_share",
    "price",
    "break_even_price",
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
"""The attributes that go into JSON as they are."""

_ROWS_IN_A_NOTEBOOK = 20


def remembers(problem: Problem) -> bool:
    """Return whether a problem's rules allow policies with memory."""
    return problem.rules.memory or problem.rules.max_memory is not None


def ask_cost_range(problem: Problem) -> tuple[float, float]:
    """Return the least and the most that an ask costs, among those that may be made."""
    costs = ask_costs(problem.rules, problem.queries).by_query
    if costs is None:
        return 0.0, 0.0
    may_ask = problem.open_query[:, NOBODY + 1 :]
    if not may_ask.any():
        return 0.0, 0.0
    open_costs = np.broadcast_to(costs[:, NOBODY + 1 :], may_ask.shape)[may_ask]
    return float(open_costs.min()), float(open_costs.max())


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
        one more ask, would add with the other limits held. On a nonconvex problem they are local.
    multipliers : mapping
        Charges for all the constraints together, under which the policy is best with no limits.
        They differ from the prices only where one more unit is of no use without one of another.
    conflict, least_budget
        When infeasible: rules proved to conflict, and the least budget if one is proved to do.
    given_up : float
        For plain rules, how much more the best table found is worth. For another deterministic
        policy, how much more the best randomised one is.
    rules : tuple of str
        Where plain rules were asked for, the policy in words. The first that fits applies.
    table : PolicyTable
        The policy of the reduced problem, for another solve to start from.
    margin : Margin, optional
        For an estimated problem, how much its limits were tightened. `problem`, `budget` and
        `usage` are as stated, and `status`, `bound` and `gap` are for the tighter limits.
    objective : float
        That of your model, in its own sense, recomputed from `policy` and `variables`. Where you
        changed it, `status`, `bound`, `gap`, `claimed` and `prices` are of it, and not of `value`.
    variables : mapping
        The value of each variable that you added to a model, by name.
    duals : mapping
        For each linear row that you added, the change in `objective` per unit rise of its right
        side. There are none where the model has integers.
    extension, point
        What you added, unless it all became limits of `problem`; and then the values of the
        formulation's variables, followed by yours.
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
    extension: Extension | None = None
    own_objective: float | None = None
    own_gap_scale: GapScale | None = None
    point: FloatArray | None = None
    row_usage: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    variables: Mapping[str, float] = field(default_factory=dict)
    duals: Mapping[str, float] = field(default_factory=dict)
    multipliers: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.policy is not None:
            record = ProblemRecord(self.problem, self.budget)
            object.__setattr__(self, "policy", self.policy.but(solved_with=record))

    @property
    def value(self) -> float | None:
        return None if self.evaluation is None else self.evaluation.value

    @property
    def objective(self) -> float | None:
        """The objective of the user's model, in its own sense. Unless changed, it is `value`."""
        return self.value if self.own_objective is None else self.own_objective

    @property
    def reward(self) -> float:
        """The value as it is maximised, whatever the sense; minus infinity with no policy."""
        return -math.inf if self.evaluation is None else self.evaluation.reward

    @property
    def reward_bound(self) -> float | None:
        """The bound on `reward`. There is none where the model has an objective of its own."""
        return None if self.has_own_objective else self.score_bound

    @property
    def has_own_objective(self) -> bool:
        """Whether the user's model optimises something other than the problem's reward."""
        return self.extension is not None and self.extension.objective is not None

    @property
    def sign(self) -> float:
        """1 where `objective` is maximised, and -1 where it is minimised."""
        if self.extension is None or self.extension.objective is None:
            return self.problem.sign
        return self.extension.objective.sign

    @property
    def score(self) -> float:
        """The objective as it is maximised, by which solutions compare; by default `reward`."""
        return self.reward if self.own_objective is None else self.sign * self.own_objective

    @property
    def score_bound(self) -> float | None:
        """The bound on `score`."""
        return None if self.bound is None else self.sign * self.bound

    @property
    def gap_scale(self) -> GapScale | None:
        """What a gap in `score` is measured against."""
        if self.own_gap_scale is not None or self.evaluation is None:
            return self.own_gap_scale
        return self.evaluation.gap_scale

    @property
    def cut_short(self) -> bool:
        """Whether the time limit or Ctrl-C stopped some of the work."""
        return self.stop in ("time_limit", "interrupted")

    @property
    def ask_share(self) -> float | None:
        return None if self.evaluation is None else self.evaluation.ask_share

    @property
    def price(self) -> float | None:
        """The budget's shadow price: what one more ask would add, after paying its cost."""
        return self.prices.get("budget")

    @property
    def break_even_price(self) -> float | None:
        """The most that one more ask is worth paying in all: its `price`, plus its present cost.

        It is None where asks differ in cost. It is None too where they have a cost and the budget
        has no price, since a further ask is then worth its cost at most, and may be worth less.
        """
        if self.price is None or self.has_own_objective:
            return None
        least, most = ask_cost_range(self.problem)
        if least != most or (most > 0 and self.price == 0):
            return None
        return self.price + most

    @property
    def confidence(self) -> float | None:
        """That of the margin, for an estimated problem."""
        return None if self.margin is None else self.margin.confidence

    @property
    def marginal_value(self) -> float | None:
        """The change in `objective` per unit of budget, where it is known."""
        if self.price is None or self.evaluation is None:
            return None
        return self.sign * self.price * self.evaluation.steps + 0.0

    @property
    def covers_all_policies(self) -> bool:
        """Whether the bound holds for policies with any memory, and not only for a class."""
        options = self.problem.rules
        unlimited_memory = options.memory and options.max_memory is None
        table_is_best = outline(self.problem).fresh and not options.deterministic
        return unlimited_memory or self.backend == "memory" or table_is_best

    @property
    def scope(self) -> str:
        """The policies that the bound covers."""
        if self.margin and self.margin.amounts:
            return f"{self._policy_class} within the margin"
        return self._policy_class

    @property
    def _policy_class(self) -> str:
        options = self.problem.rules
        caps = caps_of(options, self.problem.queries)
        open_ended = outline(self.problem).criterion.open_ended and not options.horizon
        policies = "policies that end" if open_ended else "policies"
        if self.covers_all_policies:
            return f"all {policies}"
        if options.max_memory is not None:
            words = f"{policies} with {options.max_memory} memory values and a fixed first"
        elif caps and needs_counter(options.horizon, caps):
            words = f"{policies}, with no memory but the counts for the caps"
        elif options.horizon:
            words = f"memoryless {policies}"
        else:
            words = f"stationary memoryless {policies}"
        return f"deterministic {words}" if options.deterministic else words

    @property
    def usage(self) -> dict[str, tuple[float, float]]:
        """What the policy uses of each constraint, and what is allowed."""
        if self.evaluation is None:
            return {}
        return {**usage(self.evaluation, self.budget), **self.row_usage}

    @cached_property
    def schedule(self) -> tuple[str, ...]:
        """A policy with memory as rules by the time since the last ask, if it has that shape."""
        if self.policy is None or self.evaluation is None:
            return ()
        return schedule(self.policy, self.evaluation)

    @cached_property
    def lottery(self) -> tuple[LotteryGroup, ...]:
        """The groups into which the policy draws units at the start, if it does."""
        return () if self.policy is None else lottery_groups(self.problem, self.policy)

    def within_margin(self) -> tuple[Problem, float]:
        """Return the problem and budget that were solved: those stated, less any margin."""
        if self.margin is None:
            return self.problem, self.budget
        return tightened(self.problem, self.budget, self.margin.amounts)

    def __repr__(self) -> str:
        if self.stop == "unbounded":
            return f"<Solution {self.status}: the model is unbounded>"
        figures = f"value {self.value}, bound {self.bound}"
        if self.has_own_objective:
            figures = f"objective {self.objective}, bound {self.bound}, value {self.value}"
        conflict = f"; in conflict: {', '.join(self.conflict)}" if self.conflict else ""
        return f"<Solution {self.status}: {figures}, ask share {self.ask_share}{conflict}>"

    def _repr_html_(self) -> str:
        facts = {
            "status": "unbounded" if self.stop == "unbounded" else self.status,
            "in conflict": ", ".join(self.conflict) or None,
            "objective": self.own_objective,
            "value": self.value,
            "bound": self.bound,
            "budget": self.budget,
            "ask share": self.ask_share,
        }
        in_use = [(name, value) for name, value in self.variables.items() if value]
        facts |= {f"variable {name}": value for name, value in in_use[:_ROWS_IN_A_NOTEBOOK]}
        binding = [(name, dual) for name, dual in self.duals.items() if dual]
        facts |= {f"dual of {name}": dual for name, dual in binding[:_ROWS_IN_A_NOTEBOOK]}
        rows = None
        if self.policy is not None and self.evaluation is not None:
            rows = rule_rows(self.policy, self.evaluation, _ROWS_IN_A_NOTEBOOK)
        return card(f"Solution of {self.problem.name}", facts, rows)

    def to_dict(self, policy: bool = True) -> dict[str, Any]:
        """Return the solution as plain data for JSON, with or without the policy."""
        data: dict[str, Any] = {}
        if self.margin is not None:
            data["margin"] = self.margin.to_dict()
        data |= {name: getattr(self, name) for name in _PLAIN_KEYS}
        data["class"] = problem_class(self.problem)
        data["sense"] = "minimise" if self.problem.minimise else "maximise"
        data["objective_sense"] = "minimise" if self.sign < 0 else "maximise"
        data["variables"] = dict(self.variables)
        data["duals"] = dict(self.duals)
        data["constraints"] = {
            name: {"used": used, "limit": limit, "price": self.prices.get(name)}
            for name, (used, limit) in self.usage.items()
        }
        data["rules"] = list(self.rules)
        data["shares"] = None if self.evaluation is None else self.evaluation.shares
        data["conflict"] = list(self.conflict)
        data["details"] = dict(self.details)
        if policy and self.policy:
            return data | policy_document(self.policy)
        return data | {"policy": None}
