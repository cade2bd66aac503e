"""What backends are given and what they return."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from toc_opt.core.core import Core
from toc_opt.core.evaluation import PolicyTable
from toc_opt.core.policy import Policy
from toc_opt.deadline import Stop
from toc_opt.solvers.settings import Settings
from toc_opt.support.arrays import FloatArray


@dataclass(frozen=True, eq=False)
class Candidate:
    """A table met on the way, with its visits to each pair and a bound if those are known."""

    table: PolicyTable
    visits: FloatArray | None = None
    bound: float | None = None
    bound_source: str | None = None


Keep: TypeAlias = Callable[[Callable[[], Candidate]], None]
"""Takes a way to make a candidate, and makes it only if it is wanted."""


@dataclass(frozen=True, eq=False)
class Task:
    """A reduced problem to solve.

    Attributes
    ----------
    memory : bool
        Whether policies may have memory, of at most `max_memory` values if that is set.
    start : PolicyTable, optional
        The best table, where the backend `memory` need not seek it.
    wants_bound : bool
        Whether that backend should spend time on a bound.
    rounds : int, optional
        The most rounds in which that backend may grow its policy.
    keep : callable, optional
        Set where the backend may be abandoned in the middle of a step. It should be offered the
        best table so far, which is then returned instead.
    """

    core: Core
    settings: Settings
    formulation: str | None = None
    memory: bool = False
    max_memory: int | None = None
    start: PolicyTable | None = None
    wants_bound: bool = True
    rounds: int | None = None
    keep: Keep | None = None

    def restricted(self, core: Core) -> "Task":
        """Return the task over a core with fewer policies, whose bounds are not this one's."""
        return replace(self, core=core, keep=None)


@dataclass(frozen=True, eq=False, kw_only=True)
class Answer:
    """A backend's claim about a reduced problem, in maximised reward. Nothing is checked yet.

    Attributes
    ----------
    policy : Policy, optional
        One with memory, which is better than `table` and needs no repair.
    bound : float, optional
        Minus infinity where the problem is proved infeasible.
    claimed : float, optional
        The solver's own objective.
    prices : ndarray of shape (constraints,), optional
        The multiplier of each constraint's row.
    visits : ndarray of shape (pairs,), optional
        Those of `table`, to speed up the check.
    occupation : ndarray of shape (states, signals, actions), optional
        The flow behind `claimed`, where it may circulate apart from the start.
    tidy : bool
        Whether the table is within the constraints, free of noise and sound in every rule.
    """

    stop: Stop
    formulation: str
    table: PolicyTable | None = None
    policy: Policy | None = None
    bound: float | None = None
    bound_source: str | None = None
    claimed: float | None = None
    prices: FloatArray | None = None
    message: str = ""
    details: Mapping[str, Any] = field(default_factory=dict)
    build_seconds: float = 0.0
    visits: FloatArray | None = None
    occupation: FloatArray | None = None
    tidy: bool = False
