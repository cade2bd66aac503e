"""The rules a policy must keep, beyond the dynamics."""

import math
from dataclasses import dataclass, fields
from typing import Any

from toc_opt.errors import InputError
from toc_opt.support.arrays import BoolArray, FloatArray, freeze
from toc_opt.support.validation import check_count, checked_number


def _check_switch(name: str, value: Any) -> None:
    if not isinstance(value, bool):
        raise InputError(f"{name} is {value!r}; expected true or false")


def _check_cap(where: str, cap: Any, every: Any) -> None:
    check_count(f"{where}cap", cap, 0)
    check_count(f"{where}cap_every", every, 1)
    if cap is None and every is not None:
        raise InputError(
            f"{where}cap_every needs cap, the most asks in each block of {every} steps"
        )


@dataclass(frozen=True)
class HumanOptions:
    """One human's own budget, cost per ask and hard cap."""

    name: str
    budget: float | None = None
    ask_cost: float | None = None
    cap: int | None = None
    cap_every: int | None = None

    def __post_init__(self) -> None:
        for name, most in (("budget", 1), ("ask_cost", math.inf)):
            if getattr(self, name) is not None:
                checked_number(f"humans.{self.name}.{name}", getattr(self, name), 0, most)
        _check_cap(f"humans.{self.name}.", self.cap, self.cap_every)


@dataclass(frozen=True, eq=False)
class CostLimit:
    """Limits on the expected total of `cost`, or with `per_step` on its mean over the steps.

    `cost` is by (pair, action), or by (pair, signal, action), where one pair may stand for all.
    """

    name: str
    cost: FloatArray
    at_most: float | None = None
    at_least: float | None = None
    per_step: bool = False

    def __post_init__(self) -> None:
        given = [side for side in ("at_most", "at_least") if getattr(self, side) is not None]
        if not given:
            raise InputError(f"the limit {self.name!r} needs at_most or at_least")
        for side in given:
            level = checked_number(f"the limit {self.name!r}", getattr(self, side))
            object.__setattr__(self, side, level)
        _check_switch(f"per_step of the limit {self.name!r}", self.per_step)
        freeze(self.cost)


@dataclass(frozen=True, eq=False)
class Group:
    """A budget for the steps spent in the states that are `members`."""

    name: str
    members: BoolArray
    budget: float

    def __post_init__(self) -> None:
        checked_number(f"the budget of group {self.name!r}", self.budget, 0, 1)
        freeze(self.members)


@dataclass(frozen=True, eq=False)
class Options:
    """Modelling options, by position. `toc_opt.with_rules` sets them by label.

    Attributes
    ----------
    budget : float, optional
        The largest share of steps with an ask (delta), where a solve names none.
    ask_cost : ndarray of shape (states,), optional
    max_asks : float, optional
        The most expected discounted asks per episode.
    forbidden : ndarray of shape (states, actions), optional
    must_ask, never_ask : ndarray of shape (states,), optional
    obey : bool
        Whether an ask hands control to the human.
    horizon : int, optional
        The number of steps after which every episode ends.
    cap, cap_every : int, optional
        The most asks that any episode ever has, or any block of `cap_every` steps.
    average : bool
        Whether totals are long-run averages per step, in place of discounted sums.
    memory : bool
        Whether a solve ranges over all policies, and not only over tables.
    max_memory : int, optional
        The most memory values that a policy may have. It implies `memory`.
    """

    budget: float | None = None
    ask_cost: FloatArray | None = None
    max_asks: float | None = None
    limits: tuple[CostLimit, ...] = ()
    groups: tuple[Group, ...] = ()
    forbidden: BoolArray | None = None
    must_ask: BoolArray | None = None
    never_ask: BoolArray | None = None
    obey: bool = False
    deterministic: bool = False
    horizon: int | None = None
    cap: int | None = None
    cap_every: int | None = None
    average: bool = False
    memory: bool = False
    max_memory: int | None = None
    humans: tuple[HumanOptions, ...] = ()

    def __post_init__(self) -> None:
        if self.budget is not None:
            checked_number("budget", self.budget, 0, 1)
        if self.max_asks is not None:
            checked_number("max_asks", self.max_asks, 0)
        check_count("horizon", self.horizon, 1)
        _check_cap("", self.cap, self.cap_every)
        check_count("max_memory", self.max_memory, 1)
        for name in ("obey", "deterministic", "average", "memory"):
            _check_switch(name, getattr(self, name))
        if self.average and self.horizon is not None:
            raise InputError("average is for a process that never ends; it contradicts horizon")
        if self.average and self.max_asks is not None:
            raise InputError(
                "max_asks limits a total, and under average the steps never end; use budget or cap"
            )
        freeze(self.ask_cost, self.forbidden, self.must_ask, self.never_ask)

    def in_force(self) -> list[str]:
        """Return the names of the options that are set, other than the budget."""
        values = {option.name: getattr(self, option.name) for option in fields(self)[1:]}
        for human in values.pop("humans"):
            own = {option.name: getattr(human, option.name) for option in fields(human)[1:]}
            values |= {f"humans.{human.name}.{key}": x for key, x in own.items()}
        return [
            name
            for name, x in values.items()
            if x is not None and x is not False and (not isinstance(x, tuple) or x)
        ]
