"""What a solver is told, and what an outside solver returns."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any

from toc_opt.deadline import Deadline, Stop
from toc_opt.errors import InputError, unknown
from toc_opt.support.arrays import FloatArray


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

    deadline: Deadline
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
    bound, bound_source : optional
        From an adapter, the solver's own bound, if it proves one by branching. From
        `solve_program`, a valid bound and what it rests on. Minus infinity means infeasible.
    duals, cone_duals : optional
        Multipliers, non-negative on ``<=`` rows. With `stop` "infeasible", a certificate.
    tolerance : float
        The solver's tolerance on reduced costs and on pruning, which its own bound is subject to.
    """

    stop: Stop
    message: str
    point: FloatArray | None = None
    bound: float | None = None
    duals: FloatArray | None = None
    cone_duals: tuple[FloatArray, ...] = ()
    tolerance: float = 1e-6
    bound_source: str | None = None
