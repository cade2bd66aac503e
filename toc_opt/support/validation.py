"""Checks of the single numbers that users give."""

import math
from numbers import Integral, Real
from typing import Any

from toc_opt.errors import InputError


def checked_number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """Return a finite number within its range, or say what is wrong with it."""
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{name} is {value!r}; expected a finite number")
    if not low <= float(value) <= high:
        span = f"at least {low:g}" if high == math.inf else f"a number in [{low:g}, {high:g}]"
        raise InputError(f"{name} is {value!r}; expected {span}")
    return float(value)


def check_count(name: str, value: Any, least: int) -> None:
    """Refuse anything but None or a whole number of at least `least`."""
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if value is not None and not (whole and value >= least):
        raise InputError(f"{name} is {value!r}; expected a whole number, at least {least}")


def check_whole(name: str, value: Any, most: float = math.inf) -> None:
    """Refuse anything but a whole number from zero to `most`."""
    if value is None:
        raise InputError(f"{name} is None; expected a whole number, at least 0")
    check_count(name, value, 0)
    if value > most:
        raise InputError(f"{name} is {value:,}; expected at most {most:,}")
