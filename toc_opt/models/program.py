"""A mathematical program as sparse matrices with named blocks. It knows no problem or solver."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from toc_opt.models.blocks import Columns, Products, Ranges, Rows, by_member, spans
from toc_opt.models.cones import Cones
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, Sparse
from toc_opt.support.overtime import checkpoint

SUM_ROUNDING = 1e-15
"""The error allowed for in a sum, relative to the sizes of its terms: a few machine epsilons."""

_EIGENVALUE_ROUNDING = 1e-14
"""The same for an eigenvalue, relative to the largest."""

_LARGEST_SCALED_OBJECTIVE = 1e7
"""`Program.scaled` leaves no coefficient of the objective above this, however small the median."""


@dataclass(frozen=True, eq=False)
class Program:
    """Maximise ``objective @ x``, subject to the variables' bounds, to rows and to cones.

    Blocks of rows that have no members are dropped.

    Attributes
    ----------
    cones : sequence of sparse matrices
        Each maps x to the entries, in C order, of a matrix that must be semidefinite.
    vector_cones : sequence of Cones
        Second-order, exponential and power cones.
    extended : bool
        Whether a user added to it. Then it may be unbounded, and its rows and variables may come
        in any units.
    """

    objective: FloatArray
    columns: Sequence[Columns]
    rows: Sequence[Rows]
    cones: Sequence[Sparse] = ()
    vector_cones: Sequence[Cones] = ()
    extended: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "rows", tuple(block for block in self.rows if len(block)))

    @cached_property
    def matrix(self) -> Sparse:
        blocks = [block.matrix for block in self.rows]
        matrix = sparse.csr_array(sparse.vstack(blocks, format="csr"))
        checkpoint()
        matrix.eliminate_zeros()
        return matrix

    @cached_property
    def limit(self) -> FloatArray:
        return np.asarray(by_member(self.rows, "limit"), dtype=float)

    @cached_property
    def equal(self) -> BoolArray:
        return np.asarray(by_member(self.rows, "equal"))

    @cached_property
    def lower(self) -> FloatArray:
        return np.asarray(by_member(self.columns, "lower"), dtype=float)

    @cached_property
    def upper(self) -> FloatArray:
        return np.asarray(by_member(self.columns, "upper"), dtype=float)

    @cached_property
    def each(self) -> FloatArray:
        return np.asarray(by_member(self.columns, "each"), dtype=float)

    @cached_property
    def ranges(self) -> Ranges:
        """What is known of the variables without a look at the rows."""
        return Ranges(self.lower, np.minimum(self.upper, self.each))

    @cached_property
    def varies(self) -> BoolArray:
        """Which variables are not fixed."""
        return np.asarray(self.lower != self.upper)

    @cached_property
    def integer(self) -> BoolArray:
        return np.asarray(by_member(self.columns, "integer"))

    @cached_property
    def products(self) -> Products:
        """All quadratic terms, like ones merged, sorted by their row in the whole program."""
        no_positions = np.zeros(0, dtype=np.int64)
        parts = [Products(no_positions, no_positions, no_positions, np.zeros(0))]
        for block, span in spans(self.rows):
            parts += [replace(terms, row=terms.row + span.start) for terms in block.products]
        return Products(
            row=np.concatenate([terms.row for terms in parts]),
            left=np.concatenate([terms.left for terms in parts]),
            right=np.concatenate([terms.right for terms in parts]),
            coefficient=np.concatenate([terms.coefficient for terms in parts]),
        ).merged()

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
        return not self.branching and not self.cones and not self.vector_cones

    def row_span(self, name: str) -> slice | None:
        """Return the positions of a block of rows, or None if there is no such block."""
        return next((span for block, span in spans(self.rows) if block.name == name), None)

    def activity(self, point: FloatArray) -> FloatArray:
        """Return the left side of each row."""
        terms = self.products
        values = terms.coefficient * point[terms.left] * point[terms.right]
        quadratic = np.bincount(terms.row, values, minlength=len(self.limit))
        return np.asarray(self.matrix @ point + quadratic)

    def scaled(self, unit: float | None = None) -> tuple["Program", float, FloatArray]:
        """Return the program with coefficients near one, and the divisors of objective and rows.

        Solvers' tolerances are absolute, and users' rewards and costs come in any unit. The
        objective is divided by `unit`, which by default is its median size. Each linear inequality
        is divided by its largest coefficient, and so is each equation of an extended program.
        """
        if unit is None:
            unit = self._typical_reward()
        rows = []
        divisors = []
        for block in self.rows:
            if block.products or (block.equal and not self.extended):
                rows.append(block)
                divisors.append(np.ones(len(block)))
                continue
            largest = abs(block.matrix).max(axis=1).toarray().ravel()
            largest[largest == 0] = 1
            matrix = sparse.diags_array(1 / largest) @ block.matrix
            rows.append(replace(block, matrix=matrix, limit=block.limit / largest))
            divisors.append(largest)
        program = replace(self, objective=self.objective / unit, rows=rows)
        return program, unit, np.concatenate(divisors)

    def _typical_reward(self) -> float:
        sizes = np.abs(self.objective[(self.objective != 0) & self.varies])
        if not len(sizes):
            return 1.0
        return float(max(np.median(sizes), sizes.max() / _LARGEST_SCALED_OBJECTIVE))

    def most(self, coefficients: FloatArray, within: Ranges | None = None) -> float:
        """Return a bound on ``coefficients @ x`` from what is known of the variables alone.

        In each block it is the lesser of two: every variable that gains is at its most, or the
        block's whole total goes to the one that gains most. Ranges `within` which x is known to lie
        take the place of the program's own.
        """
        if np.isnan(coefficients).any():
            return np.inf
        least, most = within or self.ranges
        losing = (coefficients < 0) & (least != 0)
        bound = float(coefficients[losing] @ least[losing])
        for block, span in spans(self.columns):
            gaining = (coefficients[span] > 0) & (most[span] != 0)
            if gaining.any():
                gains = coefficients[span][gaining]
                bound += float(min(gains @ most[span][gaining], gains.max() * block.total))
        return bound

    def dual_bound(
        self,
        duals: FloatArray,
        cone_duals: Sequence[FloatArray] = (),
        objective: FloatArray | None = None,
        *,
        within: Ranges | None = None,
    ) -> float:
        """Return a bound on the optimum that is valid for any multipliers, however inexact.

        By weak duality, for multipliers y that are non-negative on inequalities and for Z in
        the duals of the cones, every feasible x has::

            c'x <= y'b + (c - A'y + cone'Z)'x

        The multipliers are first projected to make them so, and `most` bounds the last term.
        A vector cone's Z is whatever cancels the reduced costs of its variables, once projected.
        Rounding in these sums is allowed for. With an `objective` of zero in place of c, a
        negative bound proves that the program is infeasible.
        """
        if objective is None:
            objective = self.objective
        duals = np.where(self.equal, duals, np.maximum(duals, 0))
        reduced_costs = objective - self._transposed @ duals
        term_sizes = np.abs(objective) + self._transposed_sizes @ np.abs(duals)
        for cone, dual in zip(self.cones, cone_duals, strict=False):
            entries = _nearest_semidefinite(dual).ravel()
            reduced_costs += cone.T @ entries
            term_sizes += abs(cone).T @ np.abs(entries)
        for batch in self.vector_cones:
            entries = batch.into_dual(-reduced_costs[batch.columns])
            reduced_costs[batch.columns] += entries
            term_sizes[batch.columns] += np.abs(entries)
        bound = duals @ self.limit + SUM_ROUNDING * (np.abs(duals) @ np.abs(self.limit))
        # For an error e in a reduced cost, e * |x| = e * x + 2 * e * max(-x, 0).
        error = SUM_ROUNDING * term_sizes
        bound += self.most(reduced_costs + error, within)
        least, _ = within or self.ranges
        signed = (least < 0) & (error > 0)
        bound -= 2 * error[signed] @ least[signed]
        return float(bound) if np.isfinite(bound) else np.inf

    @cached_property
    def _transposed(self) -> Sparse:
        return self.matrix.T

    @cached_property
    def _transposed_sizes(self) -> Sparse:
        return abs(self.matrix).T


def _nearest_semidefinite(matrix: FloatArray) -> FloatArray:
    """Return the projection onto the semidefinite cone, moved inside it by more than rounding."""
    eigenvalues, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    margin = _EIGENVALUE_ROUNDING * np.abs(eigenvalues).max()
    eigenvalues = np.maximum(eigenvalues, 0) + margin
    return np.asarray((vectors * eigenvalues) @ vectors.T)
