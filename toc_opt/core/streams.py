"""Amounts that accrue at each step, and linear constraints on their totals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from toc_opt.support.arrays import FloatArray, IntArray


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
        both = zip(self.parts, other.parts, strict=True)
        return Stream(*(b if a is None else a if b is None else a + b for a, b in both))

    def __mul__(self, factor: float) -> "Stream":
        if factor in (0, 1):
            return self if factor else Stream()
        return Stream(*(None if part is None else part * factor for part in self.parts))

    def __abs__(self) -> "Stream":
        return Stream(*(None if part is None else np.abs(part) for part in self.parts))

    @property
    def largest(self) -> float:
        """A bound on the size of one step's amount."""
        return float(sum(np.abs(part).max() for part in self.parts if part is not None))

    def taken(self, state: Any, pair: Any, action: Any = slice(None)) -> "Stream":
        """Return the stream over copies of states, pairs and actions, given their originals."""

        def pick(part: FloatArray | None, first: Any, last: Any) -> FloatArray | None:
            if part is not None and len(part) > 1:
                part = part[first]
            return part if part is None or part.shape[-1] == 1 else part[..., last]

        return Stream(
            pick(self.by_action, pair, action),
            pick(self.by_query, state, slice(None)),
            pick(self.by_signal, pair, action),
        )

    def at(
        self, pair: IntArray, state: IntArray, query: IntArray, signal: IntArray, action: IntArray
    ) -> FloatArray:
        """Return the amount of each of some steps, given as arrays that broadcast together."""
        total = np.zeros(np.broadcast_shapes(pair.shape, signal.shape, action.shape))
        positions = (pair, action), (state, query), (pair, signal, action)
        for part, axes in zip(self._in_c_order, positions, strict=True):
            if part is not None:
                total += _entries(part, axes)
        return total

    @cached_property
    def _in_c_order(self) -> list[FloatArray | None]:
        return [None if part is None else np.ascontiguousarray(part) for part in self.parts]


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
        return f"{self.kind}[{self.label}]" if self.label else self.kind

    def mapped(self, change: Callable[[Stream], Stream]) -> "Constraint":
        """Return the constraint over the streams that a reduction makes of its own."""
        return replace(self, amount=change(self.amount), per=self.per and change(self.per))

    def row(self, steps: float | None) -> "LinearLimit":
        """Return it as a row, given the total steps if every policy takes the same."""
        if self.per is None:
            return LinearLimit(self.amount * self.side, self.side * self.limit)
        if steps is not None and self.per.by_query is not None and self.per.by_query.size == 1:
            return LinearLimit(self.amount * self.side, self.side * self.limit * steps)
        return LinearLimit((self.amount + self.per * -self.limit) * self.side, 0.0)


@dataclass(frozen=True, eq=False)
class LinearLimit:
    """``total(stream) <= limit``: all that a solver knows of a constraint."""

    stream: Stream
    limit: float


def priced(reward: Stream, rows: Sequence[LinearLimit], prices: Any) -> tuple[Stream, float]:
    """Return the Lagrangian and its constant, under which no feasible policy earns less."""
    constant = 0.0
    for row, price in zip(rows, np.maximum(prices, 0).tolist(), strict=True):
        reward, constant = reward + row.stream * -price, constant + price * row.limit
    return reward, constant
