"""The modelling options of a problem, by position: what a policy must keep, and how it is judged.

`constraints.py` says what each option requires of a policy, and how to add one.
"""

import math
from dataclasses import dataclass, fields
from typing import Any

from toc_opt.errors import InputError
from toc_opt.support.arrays import BoolArray, FloatArray, freeze
from toc_opt.support.validation import check_count, checked_number


def is_set(value: Any) -> bool:
    """Return whether an option has been given this value. Zero is a value, as in ``cap = 0``."""
    if isinstance(value, tuple):
        return len(value) > 0
    return value is not None and value is not False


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
        where = f"humans.{self.name}."
        if self.budget is not None:
            checked_number(f"{where}budget", self.budget, 0, 1)
        if self.ask_cost is not None:
            checked_number(f"{where}ask_cost", self.ask_cost, 0, math.inf)
        _check_cap(where, self.cap, self.cap_every)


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
        if self.at_most is None and self.at_least is None:
            raise InputError(f"the limit {self.name!r} needs at_most or at_least")
        for side in ("at_most", "at_least"):
            level = getattr(self, side)
            if level is not None:
                object.__setattr__(self, side, checked_number(f"the limit {self.name!r}", level))
        _check_switch(f"per_step of the limit {self.name!r}", self.per_step)
        freeze(self.cost)

    @property
    def by_signal(self) -> bool:
        """Whether the cost depends on who was asked, or on what they said."""
        return self.cost.ndim == 3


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
        Or of shape (states, queries, actions), where it depends on who was asked.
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
        freeze(*(getattr(self, option.name) for option in fields(self)))

    @property
    def forbids_by_query(self) -> bool:
        """Whether what is forbidden depends on who was asked."""
        return self.forbidden is not None and self.forbidden.ndim == 3

    def in_force(self) -> list[str]:
        """Return the names of the options that are set, other than the budget."""
        names = [name for name in set_fields(self) if name not in ("budget", "humans")]
        for human in self.humans:
            names += [f"humans.{human.name}.{name}" for name in set_fields(human)]
        return names


def simplest_forbidden(by_query: BoolArray) -> BoolArray:
    """Return a (states, queries, actions) mask without its queries, if they make no difference."""
    are_alike = (by_query == by_query[:, :1]).all()
    return by_query[:, 0].copy() if are_alike else by_query


def set_fields(holder: Options | HumanOptions | CostLimit) -> dict[str, Any]:
    """Return the value of each option that is set, in the order of the fields."""
    values = {option.name: getattr(holder, option.name) for option in fields(holder)}
    return {name: value for name, value in values.items() if name != "name" and is_set(value)}
