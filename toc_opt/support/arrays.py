"""Array types, and the few array operations that the whole package shares."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from toc_opt.support.overtime import checkpoint

FloatArray: TypeAlias = NDArray[np.float64]
IntArray: TypeAlias = NDArray[np.signedinteger[Any]]
BoolArray: TypeAlias = NDArray[np.bool_]
Sparse: TypeAlias = Any
"""A ``scipy.sparse.csr_array``, for which SciPy ships no types."""

_MOST_IDENTITY_ROWS = 100
"""Up to here, taking rows of an identity matrix is the quickest way to one-hot vectors."""

_SAMPLE_SIZE = 499
"""About so many entries are looked at for a typical size."""

# On many rows of few columns, a loop over the columns is far faster than argmax.
_FEW_COLUMNS = 8
_MANY_ROWS = 300


def csr(data: Any, rows: Any, columns: Any, shape: tuple[int, int]) -> Sparse:
    """Return a matrix from broadcastable triplets, adding those that share a cell."""
    checkpoint()
    data, rows, columns = (part.reshape(-1) for part in np.broadcast_arrays(data, rows, columns))
    index = np.int32 if max(*shape, len(data)) < 2**31 else np.int64
    cells = rows.astype(index, copy=False), columns.astype(index, copy=False)
    matrix = sparse.csr_array((data.astype(float, copy=False), cells), shape=shape)
    checkpoint()
    matrix.eliminate_zeros()
    return matrix


def entry_rows(matrix: Sparse) -> IntArray:
    """Return the row of each stored entry."""
    checkpoint()
    return np.repeat(np.arange(matrix.shape[0], dtype=matrix.indptr.dtype), np.diff(matrix.indptr))


def row_sums(matrix: Sparse) -> FloatArray:
    """Return the sum of each row of a sparse matrix or two-dimensional array."""
    checkpoint()
    return np.asarray(matrix @ np.ones(matrix.shape[1]))


def scale_rows(matrix: Sparse, factors: FloatArray) -> Sparse:
    """Return the matrix with each row multiplied by its factor."""
    checkpoint()
    data = np.repeat(factors, np.diff(matrix.indptr)) * matrix.data
    return sparse.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def ratio(top: Any, bottom: Any, otherwise: Any = 0.0) -> FloatArray:
    """Return ``top / bottom``, and `otherwise` where the denominator is not positive."""
    checkpoint()
    result = np.empty(np.broadcast_shapes(np.shape(top), np.shape(bottom)))
    result[...] = otherwise
    np.divide(top, bottom, out=result, where=np.asarray(bottom) > 0)
    return result


def normalised(weights: Any, otherwise: Any = 0.0) -> FloatArray:
    """Return the weights scaled to sum to one along the last axis, or `otherwise` if all zero."""
    return ratio(weights, (weights @ np.ones(weights.shape[-1]))[..., None], otherwise)


def one_hot(choice: IntArray, size: int) -> FloatArray:
    """Return the distributions that put all their weight on the given positions; -1 gives zeros."""
    checkpoint()
    if size < _MOST_IDENTITY_ROWS:
        return np.eye(size + 1, size).take(choice, axis=0)
    return np.asarray(choice[..., None] == np.arange(size), dtype=float)


def ranges(first: IntArray, counts: IntArray) -> IntArray:
    """Return the concatenation of ``range(f, f + c)`` for each first and count."""
    checkpoint()
    ends = np.cumsum(counts)
    return np.asarray(np.arange(counts.sum()) + np.repeat(first - ends + counts, counts))


def typical(values: FloatArray) -> float:
    """Return about the median size of the entries that are not zero, or zero if none is."""
    stride = (values.size // _SAMPLE_SIZE) | 1  # odd, so that it meets each of two columns
    sample = values.reshape(-1)[::stride]
    if not sample.any():
        sample = values
    sizes = np.abs(sample[sample != 0])
    if not len(sizes):
        return 0.0
    middle = (len(sizes) - 1) // 2
    return float(np.partition(sizes, middle)[middle])


def best_columns(table: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return the column of each row's largest entry, and that entry."""
    checkpoint()
    if table.shape[1] > _FEW_COLUMNS or len(table) < _MANY_ROWS:
        choice = table.argmax(axis=1).astype(np.int32)
        return choice, table[np.arange(len(table)), choice]
    best = table[:, 0].copy()
    choice = np.zeros(len(table), dtype=np.int8)
    for column in range(1, table.shape[1]):
        entries = table[:, column].copy()
        np.maximum(choice, (entries > best).view(np.int8) * np.int8(column), out=choice)
        np.maximum(best, entries, out=best)
    return choice.astype(np.int16), best


def freeze(*values: Any) -> None:
    """Make arrays and sparse matrices read-only; pass over anything else."""
    for value in values:
        if sparse.issparse(value):
            value.sum_duplicates()  # SciPy would otherwise do this in place, later
            freeze(value.data, value.indices, value.indptr)
        elif isinstance(value, np.ndarray):
            value.flags.writeable = False
