"""What backends are given and what they return."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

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
    formulation : str, optional
        The program that an outside solver is given; by default the simplest exact one.
    memory : bool
        Whether policies may have memory, of at most `max_memory` values if that is set.
    start : PolicyTable, optional
        A good table for the backend `memory` to start from, so that it need not seek one.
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

    @property
    def needs_memory(self) -> bool:
        """Whether memory is allowed, and could add to the best table."""
        table_is_enough = self.core.fresh and not self.core.deterministic
        return self.memory and not table_is_enough

    def restricted(self, core: Core) -> "Task":
        """Return the task over a core with fewer policies, whose bounds are not this one's."""
        return replace(self, core=core, keep=None)


@dataclass(frozen=True, eq=False, kw_only=True)
class Answer:
    """A backend's claim about a reduced problem, in maximised reward. Nothing is checked yet.

    Attributes
    ----------
    stop, message : str
        Why the backend stopped, in our words and in its own.
    table : PolicyTable, optional
        The best policy without memory that was found.
    policy : Policy, optional
        One with memory, which is better than `table` and needs no repair.
    bound : float, optional
        Minus infinity where the problem is proved infeasible. `bound_source` says what it rests on.
    claimed : float, optional
        The solver's own objective.
    multipliers, prices : ndarray of shape (constraints,), optional
        Any optimal multipliers of the rows, and what one more unit of each is worth. A backend need
        give neither, since `marginal` finds them from the table.
    visits : ndarray of shape (pairs,), optional
        Those of `table`, to speed up the check.
    occupation : ndarray of shape (states, signals, actions), optional
        The flow behind `claimed`, where it may circulate apart from the start.
    tidy : bool
        Whether the table needs no repair: it is within the constraints, free of noise, and makes a
        sound choice even where it never goes.
    """

    stop: Stop
    formulation: str
    table: PolicyTable | None = None
    policy: Policy | None = None
    bound: float | None = None
    bound_source: str | None = None
    claimed: float | None = None
    multipliers: FloatArray | None = None
    prices: FloatArray | None = None
    message: str = ""
    details: Mapping[str, Any] = field(default_factory=dict)
    build_seconds: float = 0.0
    visits: FloatArray | None = None
    occupation: FloatArray | None = None
    tidy: bool = False

    @property
    def cut_short(self) -> bool:
        """Whether the clock or Ctrl-C stopped the work, so that another run may differ."""
        return self.stop in ("time_limit", "interrupted")

    def resting_on(self, *others: "Answer") -> "Answer":
        """Return this answer as cut short, if one of the others that it was made from was."""
        for answer in (self, *others):
            if answer.cut_short:
                return replace(self, stop=answer.stop)
        return self


class BackendAnswer(NamedTuple):
    """An answer, with the backend that gave it.

    Attributes
    ----------
    given_up : float, optional
        For a deterministic table, how much more the best randomised one found is worth.
    """

    backend: str
    answer: Answer
    given_up: float | None = None
