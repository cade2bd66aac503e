"""What backends are given and what they return."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from toc_opt.arrays import FloatArray
from toc_opt.policies.policy import Policy
from toc_opt.problems.problem import Problem
from toc_opt.solvers.adapters import Settings as Settings
from toc_opt.watch import Stop


@dataclass(frozen=True, eq=False)
class Task:
    """A reduced problem to solve, within a budget."""

    problem: Problem
    budget: float
    settings: Settings
    formulation: str | None = None


@dataclass(frozen=True, eq=False)
class Answer:
    """A backend's claim about a problem, in maximised reward. Nothing here is checked yet.

    Attributes
    ----------
    bound : float, optional
        Minus infinity where the problem is proved infeasible.
    claimed : float, optional
        The solver's own objective.
    price : float, optional
        The multiplier of the budget: the break-even price of an ask.
    visits : ndarray, optional
        The policy's visits to each pair, to speed up the check.
    tidy : bool
        Whether the policy is already free of solver noise, with a sound rule everywhere.
    """

    stop: Stop
    formulation: str
    policy: Policy | None = None
    bound: float | None = None
    bound_source: str | None = None
    claimed: float | None = None
    price: float | None = None
    message: str = ""
    details: Mapping[str, Any] = field(default_factory=dict)
    build_seconds: float = 0.0
    visits: FloatArray | None = None
    tidy: bool = False
