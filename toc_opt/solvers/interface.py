"""What backends are given and what they return."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any

from toc_opt.arrays import FloatArray
from toc_opt.errors import InputError, unknown
from toc_opt.policies.policy import Policy
from toc_opt.problems.problem import Problem
from toc_opt.watch import Stop, Watch


@dataclass(frozen=True)
class Settings:
    """What any solver is told.

    Attributes
    ----------
    options : mapping
        The solver's own. One that it rejects raises.
    solver : str
        The NAME of ``pyomo:NAME`` or ``cvxpy:NAME``.
    start : ndarray, optional
        A point for a local solver to start from.
    """

    watch: Watch
    gap: float = 1e-4
    options: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    executor: Executor | None = None
    solver: str = ""
    start: FloatArray | None = None

    def counts(self, backend: str, **defaults: int) -> dict[str, int]:
        """Return the options of a backend that takes only these positive whole numbers."""
        for name in self.options:
            if name not in defaults:
                hint = (
                    unknown("option", name, list(defaults))
                    if defaults
                    else f"it takes no option {name!r}"
                )
                raise InputError(f"{backend}: {hint}")
        return {name: self.count(name, default) for name, default in defaults.items()}

    def count(self, name: str, default: int) -> int:
        """Return an option that must be a positive whole number."""
        value = self.options.get(name, default)
        if type(value) is not int or value < 1:
            raise InputError(f"the option {name} is {value!r}; expected a whole number, at least 1")
        return value


@dataclass(frozen=True, eq=False)
class Result:
    """An outside solver's claim about a program.

    Attributes
    ----------
    bound : float, optional
        The solver's own bound, given only by solvers that prove one by branching.
    duals, cone_duals : optional
        Multipliers, non-negative on ``<=`` rows. With `stop` "infeasible", a certificate.
    """

    stop: Stop
    message: str
    point: FloatArray | None = None
    bound: float | None = None
    duals: FloatArray | None = None
    cone_duals: tuple[FloatArray, ...] = ()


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
