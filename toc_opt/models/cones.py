"""Second-order, exponential and power cones, in which convex rows and objectives are stated.

    second-order   (t, u)      |u| <= t
    exponential    (x, y, z)   y * exp(x / y) <= z,  y >= 0
    power          (x, y, z)   |z| <= x**a * y**(1 - a),  x, y >= 0

The dual cones are from Chares, "Cones and interior-point algorithms for structured convex
optimization involving powers and exponentials" (2009), chapter 4.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import groupby
from typing import Any, Literal, TypeAlias

import numpy as np

from toc_opt.support.arrays import FloatArray, IntArray, Sparse

ConeKind: TypeAlias = Literal["second-order", "exponential", "power"]

_NON_NEGATIVE = {"second-order": [0], "exponential": [1, 2], "power": [0, 1]}

_INSIDE = 1e-13
"""A multiplier is moved inside its cone by this share, which is more than a norm's rounding."""

_TINY = 1e-150
"""Stands in for zero under a logarithm. A ratio with it does not overflow."""


@dataclass(frozen=True, eq=False)
class Cones:
    """Cones of one kind and size. Each row of `columns` lists the variables that lie in one.

    No variable lies in two cones. `powers` holds the exponent a of each power cone, and `name`
    is that of the user's component.
    """

    kind: ConeKind
    columns: IntArray
    powers: Sequence[float] = ()
    name: str = ""

    @property
    def non_negative(self) -> IntArray:
        """The variables that cannot be negative. A program gives them that bound too."""
        return self.columns[:, _NON_NEGATIVE[self.kind]].ravel()

    def into_dual(self, multipliers: FloatArray) -> FloatArray:
        """Return multipliers, shaped as `columns`, moved into the dual cones."""
        if self.kind == "second-order":
            return _into_second_order(multipliers)
        if self.kind == "exponential":
            return _into_dual_exponential(multipliers)
        return _into_dual_power(multipliers, np.asarray(self.powers))

    def relations(self, variables: Sequence[Any], log: Callable[[Any], Any]) -> Iterator[Any]:
        """Yield the cones as inequalities in the variables of a modelling library."""
        for at, columns in enumerate(self.columns.tolist()):
            members = [variables[column] for column in columns]
            if self.kind == "second-order":
                t, *u = members
                yield sum(entry * entry for entry in u) - t * t <= 0
            elif self.kind == "exponential":
                x, y, z = members
                yield x + y * log(y) - y * log(z) <= 0
            else:
                x, y, z = members
                mean = x ** self.powers[at] * y ** (1 - self.powers[at])
                yield z - mean <= 0
                yield -z - mean <= 0


def _into_second_order(multipliers: FloatArray) -> FloatArray:
    """The cone is its own dual."""
    norms = np.linalg.norm(multipliers[:, 1:], axis=1)
    first = np.maximum(multipliers[:, 0], (1 + _INSIDE) * norms)
    return np.column_stack([first, multipliers[:, 1:]])


def _into_dual_exponential(multipliers: FloatArray) -> FloatArray:
    """The dual holds (u, v, w) with ``u < 0 < w`` and ``v >= u * (1 + log(w / -u))``."""
    u, v, w = multipliers.T
    u = np.minimum(u, -_TINY)
    w = np.maximum(w, _TINY)
    logarithm = np.log(w / -u)
    least = u * (1 + logarithm) - _INSIDE * u * (1 + np.abs(logarithm))
    return np.column_stack([u, np.maximum(v, least), w])


def _into_dual_power(multipliers: FloatArray, a: FloatArray) -> FloatArray:
    """The dual holds (u, v, w) with ``|w| <= (u / a)**a * (v / (1 - a))**(1 - a)``."""
    u, v, w = multipliers.T
    u = np.maximum(u, 0)
    v = np.maximum(v, 0)
    most = (1 - _INSIDE) * (u / a) ** a * (v / (1 - a)) ** (1 - a)
    return np.column_stack([u, v, np.clip(w, -most, most)])


@dataclass(frozen=True, eq=False)
class ConicForm:
    """A convex row or objective: ``matrix @ w + constant`` lies in a product of cones.

    The vector w is a model's point, followed by auxiliary variables of this form's own.

    Attributes
    ----------
    name : str
        Of the user's component.
    zero, nonnegative, second_order, exponential, powers
        The cones, in order: so many entries that are zero, and that are not negative; the size of
        each second-order cone; the number of exponential cones; each power cone's exponent.
    slopes, offset, quadratic
        An objective's form adds ``slopes @ w + offset + w @ quadratic @ w / 2`` to what is
        maximised.
    """

    name: str
    matrix: Sparse
    constant: FloatArray
    _: KW_ONLY
    zero: int = 0
    nonnegative: int = 0
    second_order: Sequence[int] = ()
    exponential: int = 0
    powers: Sequence[float] = ()
    slopes: FloatArray | None = None
    offset: float = 0.0
    quadratic: Sparse | None = None

    def cones(self, first: int) -> list[Cones]:
        """Return its curved cones, with a variable for each of their entries from `first` on."""
        runs: list[tuple[ConeKind, int, int]] = [
            ("second-order", len(list(same)), size) for size, same in groupby(self.second_order)
        ]
        runs += [("exponential", self.exponential, 3), ("power", len(self.powers), 3)]
        batches = []
        for kind, count, size in runs:
            if count:
                columns = first + np.arange(count * size).reshape(count, size)
                powers = tuple(map(float, self.powers)) if kind == "power" else ()
                batches.append(Cones(kind, columns, powers, self.name))
                first += columns.size
        return batches
