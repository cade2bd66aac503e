"""Direct solvers for ``I - discount * chain``: dense, in a band, and sparse.

Each factorises the transpose. Its columns are diagonally dominant, so no rows are swapped, and a
huge value in one part of the chain leaves the digits of the others alone.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from toc_opt.chains.layout import Layout
from toc_opt.chains.products import places_in, renumbered, system_of
from toc_opt.errors import LostDigitsError
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, entry_rows
from toc_opt.support.overtime import InThread, checkpoint

Factors: TypeAlias = Callable[[FloatArray, bool], FloatArray]
"""Takes a right-hand side and whether to solve with the transpose, and returns the solution."""

MOST_INVERTED_POINTS = 64
"""Up to this size NumPy inverts the system, which spares a small problem SciPy's slow imports."""

_MOST_POINTS_WITHOUT_THREAD = 1500
"""Dense factors of this size take a tenth of a second. A longer wait must be one to abandon."""


def dense_factors(chain: Sparse, discount: float) -> Factors:
    """Return the factors of a chain that is small, or has few zeros."""
    size = chain.shape[0]
    transpose = np.eye(size) - discount * chain.toarray().T
    if size <= MOST_INVERTED_POINTS:
        try:
            inverse = np.linalg.inv(transpose)
        except np.linalg.LinAlgError:
            raise LostDigitsError from None
        return lambda right, transposed: inverse @ right if transposed else right @ inverse
    from scipy.linalg.lapack import dgetrf, dgetrs

    factorise = partial(dgetrf, transpose, overwrite_a=True)
    is_quick = size <= _MOST_POINTS_WITHOUT_THREAD
    factors, pivots, singular = factorise() if is_quick else InThread(factorise).result
    if singular:
        raise LostDigitsError

    def solve(right: FloatArray, transposed: bool) -> FloatArray:
        return np.asarray(dgetrs(factors, pivots, right, trans=int(not transposed))[0])

    return solve


def factors_for(chain: Sparse, discount: float, layout: Layout) -> Factors:
    """Return the factors of a sparse chain, by the method that suits its layout."""
    factors = None
    if layout.narrow and not layout.hubs:
        factors = _band_factors(chain, discount, layout.order)
    if factors is None:
        ordered = chain if layout.order is None else renumbered(chain, layout.order)
        factors = _sparse_factors(ordered, discount, _column_ordering(layout))
    return factors if layout.order is None else partial(_in_order, factors, layout.order)


def _column_ordering(layout: Layout) -> str:
    """Return SuperLU's name for the way to order points that are already in the layout's order."""
    if layout.narrow:
        return "NATURAL"
    # Minimum degree on the symmetric pattern fills least, but takes quadratic time on a hub.
    return "COLAMD" if layout.hubs else "MMD_AT_PLUS_A"


def _in_order(factors: Factors, order: IntArray, right: FloatArray, transposed: bool) -> FloatArray:
    solution = np.empty_like(right)
    solution[order] = factors(right.take(order), transposed)
    return solution


def _sparse_factors(chain: Sparse, discount: float, ordering: str) -> Factors:
    """Factorise with SuperLU. Chains have small supernodes, which are not worth padding."""
    from scipy.sparse.linalg import splu

    factorise = partial(
        splu,
        system_of(chain, discount).T,
        permc_spec=ordering,
        diag_pivot_thresh=0.0,
        relax=1,
        panel_size=1,
        options={"SymmetricMode": True},
    )
    try:
        factors = InThread(factorise)
    except RuntimeError:
        raise LostDigitsError from None

    def solve(right: FloatArray, transposed: bool) -> FloatArray:
        checkpoint()
        return np.asarray(factors.result.solve(right, "N" if transposed else "T"))

    return solve


def _band_factors(chain: Sparse, discount: float, order: IntArray | None) -> Factors | None:
    """Factorise with LAPACK, over the points in an order. It is None if rounding swapped rows."""
    from scipy.linalg.blas import dtbsv
    from scipy.linalg.lapack import dgbtrf

    size = chain.shape[0]
    rows = entry_rows(chain)
    columns = chain.indices
    if order is not None:
        place = places_in(order)
        rows = place[rows]
        columns = place[columns]
    offset = columns - rows
    below = int(offset.max(initial=0))
    above = -int(offset.min(initial=0))
    diagonal = below + above
    height = diagonal + below + 1
    cells = np.multiply(rows, height, dtype=np.int64)
    cells += offset + diagonal
    checkpoint()
    band = np.bincount(cells, -discount * chain.data, size * height).reshape(-1, height).T
    band[diagonal] += 1
    checkpoint()
    factors, pivots, failed = dgbtrf(band, below, above, overwrite_ab=True)
    if failed or (pivots != np.arange(size)).any():
        return None
    checkpoint()
    upper = np.asfortranarray(factors[below : diagonal + 1])
    lower = np.asfortranarray(factors[diagonal:])

    def solve(right: FloatArray, transposed: bool) -> FloatArray:
        checkpoint()
        if transposed:
            halfway = dtbsv(below, lower, right, lower=1, diag=1)
            return np.asarray(dtbsv(above, upper, halfway))
        halfway = dtbsv(above, upper, right, trans=1)
        return np.asarray(dtbsv(below, lower, halfway, lower=1, diag=1, trans=1))

    return solve
