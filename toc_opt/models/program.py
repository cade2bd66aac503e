"""A mathematical program as sparse matrices with named blocks. It knows no problem or solver."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, Sparse, csr, entry_rows, ranges
from toc_opt.tables.table import Labels


@dataclass(frozen=True, eq=False)
class Block:
    """Consecutive rows or columns with one name, each told apart by its labels."""

    name: str
    index: Mapping[str, Labels]

    def __len__(self) -> int:
        return len(next(iter(self.index.values()))) if self.index else 1

    def members(self) -> list[tuple[str, ...]]:
        """Return each member's labels."""
        return list(zip(*(axis.tolist() for axis in self.index.values()), strict=True)) or [
            ()
        ] * len(self)


@dataclass(frozen=True, eq=False)
class Columns(Block):
    """Non-negative variables.

    `upper` is a constraint. `each` and `total` are facts, implied by the constraints, about
    each variable and about their sum; they make dual bounds safe.
    """

    upper: FloatArray | float = np.inf
    each: float = 1.0
    total: float = np.inf
    integer: bool = False


@dataclass(frozen=True, eq=False)
class Products:
    """The quadratic terms ``coefficient * x[left] * x[right]`` of each row."""

    row: IntArray
    left: IntArray
    right: IntArray
    coefficient: FloatArray

    @classmethod
    def of(cls, left: Sparse, right: Sparse) -> "Products":
        """Return the row-by-row products of two matrices of linear expressions."""
        row, one, other, coefficient = row_products(left, right)
        terms = cls(row, np.minimum(one, other), np.maximum(one, other), coefficient)
        return terms.merged()

    def merged(self) -> "Products":
        """Return the terms sorted by row, with like ones added up."""
        width = self.right.max(initial=0) + 1
        pairs, code = np.unique(self.left * width + self.right, return_inverse=True)
        matrix = csr(
            self.coefficient, self.row, code, (self.row.max(initial=0) + 1, len(pairs) + 1)
        )
        left, right = np.divmod(pairs[matrix.indices], width)
        return Products(entry_rows(matrix), left, right, matrix.data)


def row_products(left: Sparse, right: Sparse) -> tuple[IntArray, IntArray, IntArray, FloatArray]:
    """Return the row, two columns and value of each product of two entries in the same row."""
    row = entry_rows(left)
    counts = np.diff(right.indptr)[row]
    one, other = np.repeat(np.arange(left.nnz), counts), ranges(right.indptr[row], counts)
    columns = left.indices[one].astype(np.int64), right.indices[other].astype(np.int64)
    return row[one], *columns, left.data[one] * right.data[other]


@dataclass(frozen=True, eq=False)
class Rows(Block):
    """Constraints ``matrix @ x + products <= limit``, or with `equal` the same as equations."""

    matrix: Sparse = None
    limit: FloatArray | float = 0.0
    equal: bool = True
    products: Sequence[Products] = ()


def spans(blocks: Sequence[Any]) -> Iterator[tuple[Any, slice]]:
    """Yield each block with the positions it takes."""
    first = 0
    for block in blocks:
        yield block, slice(first, first + len(block))
        first += len(block)


def selectors(columns: Sequence[Columns]) -> dict[str, Sparse]:
    """Return, for each block, the matrix that picks its variables from all."""
    width = sum(map(len, columns))
    return {
        block.name: csr(
            1.0, np.arange(len(block)), np.arange(at.start, at.stop), (len(block), width)
        )
        for block, at in spans(columns)
    }


@dataclass(frozen=True, eq=False)
class Program:
    """Maximise ``objective @ x`` over ``x >= 0``, subject to rows and semidefinite cones.

    Each of `cones` maps x to the entries, in C order, of a matrix that must be semidefinite.
    """

    objective: FloatArray
    columns: Sequence[Columns]
    rows: Sequence[Rows]
    cones: Sequence[Sparse] = field(default=())

    def __post_init__(self) -> None:
        object.__setattr__(self, "rows", tuple(block for block in self.rows if len(block)))

    def _joined(self, blocks: Sequence[Block], name: str) -> Any:
        return np.concatenate([np.broadcast_to(getattr(b, name), len(b)) for b in blocks])

    @cached_property
    def matrix(self) -> Sparse:
        matrix = sparse.csr_array(sparse.vstack([b.matrix for b in self.rows], format="csr"))
        matrix.eliminate_zeros()
        return matrix

    @cached_property
    def _transposed(self) -> tuple[Sparse, Sparse]:
        return self.matrix.T, abs(self.matrix).T

    @cached_property
    def limit(self) -> FloatArray:
        return np.asarray(self._joined(self.rows, "limit"), dtype=float)

    @cached_property
    def equal(self) -> BoolArray:
        return np.asarray(self._joined(self.rows, "equal"))

    @cached_property
    def upper(self) -> FloatArray:
        return np.asarray(self._joined(self.columns, "upper"), dtype=float)

    @cached_property
    def integer(self) -> BoolArray:
        return np.asarray(self._joined(self.columns, "integer"))

    @cached_property
    def products(self) -> Products:
        """All quadratic terms, like ones merged, sorted by their row in the whole program."""
        none = np.zeros(0, dtype=np.int64)
        parts = [(none, none, none, np.zeros(0))] + [
            (p.row + at.start, p.left, p.right, p.coefficient)
            for block, at in spans(self.rows)
            for p in block.products
        ]
        return Products(*map(np.concatenate, zip(*parts, strict=True))).merged()

    @cached_property
    def first_product(self) -> IntArray:
        """Where each row's terms begin in `products`, and at the end their number."""
        return np.searchsorted(self.products.row, np.arange(len(self.limit) + 1))

    @property
    def nonconvex(self) -> bool:
        return len(self.products.row) > 0

    @property
    def branching(self) -> bool:
        """Whether a proof of its optimum takes branching, and not only multipliers."""
        return self.nonconvex or bool(self.integer.any())

    @property
    def linear(self) -> bool:
        """Whether this is a plain LP."""
        return not (self.nonconvex or self.cones or self.integer.any())

    def row_span(self, name: str) -> slice | None:
        return next((at for block, at in spans(self.rows) if block.name == name), None)

    def activity(self, point: FloatArray) -> FloatArray:
        """Return the left side of each row."""
        terms = self.products
        quadratic = terms.coefficient * point[terms.left] * point[terms.right]
        return np.asarray(self.matrix @ point + np.bincount(terms.row, quadratic, len(self.limit)))

    def scaled(self, unit: float | None = None) -> tuple["Program", float, FloatArray]:
        """Return the program with coefficients near one, and the divisors of objective and rows.

        Solvers' tolerances are absolute, and users' rewards and costs come in any unit.
        """
        if unit is None:
            sizes = np.abs(self.objective[(self.objective != 0) & (self.upper > 0)])
            unit = float(max(np.median(sizes), sizes.max() * 1e-7)) if len(sizes) else 1.0
        rows, divisors = [], []
        for block in self.rows:
            largest = np.ones(len(block))
            if not block.equal and not block.products:
                largest = abs(block.matrix).max(axis=1).toarray().ravel()
                largest[largest == 0] = 1
                block = replace(
                    block,
                    matrix=sparse.diags_array(1 / largest) @ block.matrix,
                    limit=block.limit / largest,
                )
            rows.append(block)
            divisors.append(largest)
        return (
            Program(self.objective / unit, self.columns, rows, self.cones),
            unit,
            np.concatenate(divisors),
        )

    def most(self, reduced: FloatArray) -> float:
        """Return a bound on ``reduced @ x`` from what is known of the variables alone."""
        if np.isnan(reduced).any():
            return np.inf
        total = 0.0
        for block, at in spans(self.columns):
            gaining = (reduced[at] > 0) & (self.upper[at] > 0)
            if gaining.any():
                gains, most = reduced[at][gaining], np.minimum(self.upper[at][gaining], block.each)
                total += min(gains @ most, gains.max() * block.total)
        return total

    def dual_bound(
        self,
        duals: FloatArray,
        cone_duals: Sequence[FloatArray] = (),
        objective: FloatArray | None = None,
    ) -> float:
        """Return a bound on the optimum that is valid for any multipliers, however inexact.

        For multipliers y in the dual cone, c'x <= y'b + (c - A'y)'x at every feasible x, and the
        last term is bounded by `most`. Rounding in these sums is allowed for.
        """
        duals = np.where(self.equal, duals, np.maximum(duals, 0))
        objective = self.objective if objective is None else objective
        reduced = objective - self._transposed[0] @ duals
        size = np.abs(objective) + self._transposed[1] @ np.abs(duals)
        for cone, dual in zip(self.cones, cone_duals, strict=False):
            roots, vectors = np.linalg.eigh((dual + dual.T) / 2)
            roots = np.maximum(roots, 0) + 1e-14 * np.abs(roots).max()
            entries = ((vectors * roots) @ vectors.T).ravel()
            reduced += cone.T @ entries
            size += abs(cone).T @ np.abs(entries)
        bound = duals @ self.limit + 1e-15 * (np.abs(duals) @ np.abs(self.limit))
        bound += self.most(reduced + 1e-15 * size)
        return float(bound) if np.isfinite(bound) else np.inf
