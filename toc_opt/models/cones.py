"""Second-order, exponential and power cones, in which convex rows and objectives are stated.

    second-order   (t, u)      |u| <= t
    exponential    (x, y, z)   y * exp(x / y) <= z,  y >= 0
    power          (x, y, z)   |z| <= x**a * y**(1 - a),  x, y >= 0

The dual cones are from Chares, "Cones and interior-point algorithms for structured convex
optimization involving powers and exponentials" (2009), chapter 4.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import groupby
from typing import Any, Literal, TypeAlias

import numpy as np
from scipy import sparse

from toc_opt.support.arrays import FloatArray, IntArray, Sparse, csr

ConeKind: TypeAlias = Literal["second-order", "exponential", "power"]

_NON_NEGATIVE = {"second-order": [0], "exponential": [1, 2], "power": [0, 1]}

_INSIDE = 1e-13
"""A multiplier is moved inside its cone by this share, which is more than a norm's rounding."""

_TINY = 1e-150
"""Stands in for zero under a logarithm. A ratio with it does not overflow."""

_LEAST_IMBALANCE = 16
"""What is squared keeps its unit unless it is out by this factor. Solvers cope with less."""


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

    def balanced(self) -> "ConicForm":
        """Return the same set, with whatever is squared in a unit that suits its numbers.

        A cone (t, u, v) says ``|v|**2 <= p * q``, for ``p = t + u`` and ``q = t - u``. A square
        has one of them constant. If v is far from that in size, t and u agree in most of their
        digits. So v is divided by a power of two k, and the other factor by ``k**2``.
        """
        sizes = np.array(self.second_order, dtype=np.int64)
        starts = self.zero + self.nonnegative + np.cumsum(sizes) - sizes
        t = starts[sizes > 2]
        sizes = sizes[sizes > 2]
        if not len(t):
            return self
        count = len(self.constant)
        signs = np.ones(count)
        signs[t + 1] = -1
        across = csr(1.0, np.append(t, t + 1), np.append(t + 1, t), (count, count))
        to_factors = sparse.diags_array(signs) + across  # puts p in t's place, and q in u's
        matrix = sparse.csr_array(to_factors @ self.matrix)
        constant = to_factors @ self.constant
        slope_sizes = abs(matrix).max(axis=1).toarray().ravel()
        entry_sizes = np.maximum(slope_sizes, np.abs(constant))

        divisors = np.ones(count)
        for first, size in zip(t.tolist(), sizes.tolist(), strict=True):
            fixed, other = sorted([first, first + 1], key=slope_sizes.__getitem__)
            v = slice(first + 2, first + size)
            is_square = slope_sizes[fixed] == 0 and constant[fixed] > 0 and entry_sizes[v].any()
            if is_square:
                k = 2.0 ** np.round(np.log2(entry_sizes[v].max() / constant[fixed]))
                if max(k, 1 / k) >= _LEAST_IMBALANCE:
                    divisors[v] = k
                    divisors[other] = k**2
        if (divisors == 1).all():
            return self
        divisors[np.append(t, t + 1)] *= 2  # going to the factors and back doubles them
        back = to_factors @ sparse.diags_array(1 / divisors)
        return replace(self, matrix=sparse.csr_array(back @ matrix), constant=back @ constant)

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
