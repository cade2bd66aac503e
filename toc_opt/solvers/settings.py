"""What any solver is told, apart from the problem."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any

from toc_opt.core.gaps import DEFAULT_GAP
from toc_opt.deadline import Deadline
from toc_opt.errors import InputError, unknown
from toc_opt.support.arrays import FloatArray


@dataclass(frozen=True)
class Settings:
    """What any solver is told.

    Attributes
    ----------
    gap : float
        The relative gap at which a policy counts as optimal.
    options : mapping
        The solver's own. One that it rejects raises.
    executor : Executor, optional
        Runs independent starts side by side.
    solver : str
        The NAME of ``pyomo:NAME`` or ``cvxpy:NAME``.
    start : ndarray, optional
        A point for a local solver to start from.
    """

    deadline: Deadline
    gap: float = DEFAULT_GAP
    options: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    executor: Executor | None = None
    solver: str = ""
    start: FloatArray | None = None

    def checked_options(self, backend: str, **defaults: int) -> dict[str, int]:
        """Return a backend's options, which are positive whole numbers, and refuse any other."""
        for name in self.options:
            if not defaults:
                raise InputError(f"{backend}: it takes no option {name!r}")
            if name not in defaults:
                raise InputError(f"{backend}: {unknown('option', name, list(defaults))}")
        return {name: self.count(name, default) for name, default in defaults.items()}

    def count(self, name: str, default: int) -> int:
        """Return an option that must be a positive whole number."""
        value = self.options.get(name, default)
        if type(value) is not int or value < 1:
            raise InputError(f"the option {name} is {value!r}; expected a whole number, at least 1")
        return value
