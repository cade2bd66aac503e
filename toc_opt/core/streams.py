"""Amounts that accrue at each step, and linear constraints on their totals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from toc_opt.support.arrays import FloatArray, IntArray

_ALL = slice(None)


@dataclass(frozen=True, eq=False)
class Stream:
    """An amount per step: the sum of up to three parts, in which any axis may have length one.

    Attributes
    ----------
    by_action : ndarray of shape (pairs, actions), optional
    by_query : ndarray of shape (states, queries), optional
    by_signal : ndarray of shape (pairs, signals, actions), optional
    """

    by_action: FloatArray | None = None
    by_query: FloatArray | None = None
    by_signal: FloatArray | None = None

    @property
    def parts(self) -> tuple[FloatArray | None, ...]:
        return self.by_action, self.by_query, self.by_signal

    def __add__(self, other: "Stream") -> "Stream":
        return Stream(*map(_sum_of_parts, self.parts, other.parts))

    def __mul__(self, factor: float) -> "Stream":
        if factor == 0:
            return Stream()
        if factor == 1:
            return self
        return Stream(*(None if part is None else part * factor for part in self.parts))

    def __abs__(self) -> "Stream":
        return Stream(*(None if part is None else np.abs(part) for part in self.parts))

    @property
    def largest(self) -> float:
        """A bound on the size of one step's amount."""
        return float(sum(np.abs(part).max() for part in self.parts if part is not None))

    def taken(self, state: Any, pair: Any, action: Any = _ALL) -> "Stream":
        """Return the stream over copies of states, pairs and actions, given their originals."""
        return Stream(
            by_action=_picked(self.by_action, first=pair, last=action),
            by_query=_picked(self.by_query, first=state, last=_ALL),
            by_signal=_picked(self.by_signal, first=pair, last=action),
        )

    def at(
        self, pair: IntArray, state: IntArray, query: IntArray, signal: IntArray, action: IntArray
    ) -> FloatArray:
        """Return the amount of each of some steps, given as arrays that broadcast together."""
        by_action, by_query, by_signal = self._in_c_order
        total = np.zeros(np.broadcast_shapes(pair.shape, signal.shape, action.shape))
        if by_action is not None:
            total += _entries(by_action, (pair, action))
        if by_query is not None:
            total += _entries(by_query, (state, query))
        if by_signal is not None:
            total += _entries(by_signal, (pair, signal, action))
        return total

    @cached_property
    def _in_c_order(self) -> list[FloatArray | None]:
        return [None if part is None else np.ascontiguousarray(part) for part in self.parts]


def _sum_of_parts(one: FloatArray | None, other: FloatArray | None) -> FloatArray | None:
    if one is None:
        return other
    if other is None:
        return one
    return one + other


def _picked(part: FloatArray | None, *, first: Any, last: Any) -> FloatArray | None:
    """Return some positions along the first and last axes. An axis of length one stays so."""
    if part is None:
        return None
    if len(part) > 1:
        part = part[first]
    return part if part.shape[-1] == 1 else part[..., last]


def _entries(part: FloatArray, positions: Sequence[IntArray]) -> FloatArray:
    """Return ``part[positions]``, where an axis of length one stands for every position.

    A flat look-up is several times as fast as one by axes.
    """
    flat: Any = None
    for position, length in zip(positions, part.shape, strict=True):
        if length > 1:
            flat = position if flat is None else flat * np.intp(length) + position
    return np.asarray(part.take(0 if flat is None else flat))


STEPS = Stream(by_query=np.ones((1, 1)))
"""One for each step."""


def constraint_name(kind: str, label: str) -> str:
    """Return the name under which usage and prices list a constraint, such as ``group[night]``."""
    return f"{kind}[{label}]" if label else kind


@dataclass(frozen=True, eq=False)
class LinearLimit:
    """``total(stream) <= limit``: all that a solver knows of a constraint."""

    stream: Stream
    limit: float


@dataclass(frozen=True, eq=False)
class Constraint:
    """A limit on the total of `amount`, or with `per` on its ratio to some of the steps.

    Attributes
    ----------
    kind, label : str
        The name of its block of rows in a model, and the user's name for it within that block.
    side : float
        1 for at most, and -1 for at least.
    """

    kind: str
    label: str
    amount: Stream
    limit: float
    per: Stream | None = None
    side: float = 1.0

    @property
    def name(self) -> str:
        return constraint_name(self.kind, self.label)

    def mapped(self, change: Callable[[Stream], Stream]) -> "Constraint":
        """Return the constraint over the streams that a reduction makes of its own."""
        per = None if self.per is None else change(self.per)
        return replace(self, amount=change(self.amount), per=per)

    def row(self, steps: float | None) -> LinearLimit:
        """Return it as a row, given the total `steps` if every policy takes the same.

        A ratio is ``total(amount - limit * per) <= 0``. Where the total of `per` is known, it moves
        to the right-hand side, and the row has only the entries of `amount`.
        """
        if self.per is None:
            return LinearLimit(self.amount * self.side, self.side * self.limit)
        is_per_step = self.per.by_query is not None and self.per.by_query.size == 1
        if is_per_step and steps is not None:
            return LinearLimit(self.amount * self.side, self.side * self.limit * steps)
        excess = self.amount + self.per * -self.limit
        return LinearLimit(excess * self.side, 0.0)


def priced(reward: Stream, rows: Sequence[LinearLimit], prices: Any) -> tuple[Stream, float]:
    """Return the Lagrangian ``reward - sum(price * stream)`` and its constant.

    The constant is ``sum(price * limit)``. With it, no feasible policy earns less of the Lagrangian
    than of the reward. Negative prices count as zero.
    """
    lagrangian = reward
    constant = 0.0
    for row, price in zip(rows, np.maximum(prices, 0).tolist(), strict=True):
        lagrangian = lagrangian + row.stream * -price
        constant += price * row.limit
    return lagrangian, constant
