"""The rules a policy must keep, beyond the dynamics."""

import math
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

from toc_opt.arrays import BoolArray, FloatArray, freeze
from toc_opt.errors import InputError


def checked_number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """Return a finite number within its range, or say what is wrong with it."""
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{name} is {value!r}; expected a finite number")
    if not low <= float(value) <= high:
        span = f"at least {low:g}" if high == math.inf else f"a number in [{low:g}, {high:g}]"
        raise InputError(f"{name} is {value!r}; expected {span}")
    return float(value)


@dataclass(frozen=True, eq=False)
class CostLimit:
    """Limits on the expected discounted total of `cost`, of shape (pairs, actions)."""

    name: str
    cost: FloatArray
    at_most: float | None = None
    at_least: float | None = None

    def __post_init__(self) -> None:
        given = [limit for limit in (self.at_most, self.at_least) if limit is not None]
        if not given:
            raise InputError(f"the limit {self.name!r} needs at_most or at_least")
        for limit in given:
            checked_number(f"the limit {self.name!r}", limit)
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
class Rules:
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

    def __post_init__(self) -> None:
        if self.budget is not None:
            checked_number("budget", self.budget, 0, 1)
        if self.max_asks is not None:
            checked_number("max_asks", self.max_asks, 0)
        if self.horizon is not None and (type(self.horizon) is not int or self.horizon < 1):
            raise InputError(f"horizon is {self.horizon!r}; expected a whole number, at least 1")
        for name in ("obey", "deterministic"):
            if not isinstance(getattr(self, name), bool):
                raise InputError(f"{name} is {getattr(self, name)!r}; expected true or false")
        freeze(self.ask_cost, self.forbidden, self.must_ask, self.never_ask)

    def in_force(self) -> list[str]:
        """Return the names of the options that are set, other than the budget."""
        values = {option.name: getattr(self, option.name) for option in fields(self)[1:]}
        return [
            name
            for name, x in values.items()
            if x is not None and x is not False and (not isinstance(x, tuple) or x)
        ]
