"""Products of large sparse matrices, with vectors and with a policy's weights."""

import threading

import numpy as np
from scipy import sparse

from toc_opt.support.arrays import FloatArray, IntArray, Sparse
from toc_opt.support.overtime import checkpoint

_ENTRIES_WORTH_THREADS = 1_000_000
"""A product of this size takes a millisecond, which is ten times the start of a thread."""


def row_range(matrix: Sparse, first: int, last: int, *, transposed: bool = False) -> Sparse:
    """Return the rows from `first` up to `last`, or their transpose, sharing the matrix's data."""
    pointers = matrix.indptr[first : last + 1]
    entries = slice(pointers[0], pointers[-1])
    shape = (last - first, matrix.shape[1])
    part = sparse.csc_array(shape[::-1]) if transposed else sparse.csr_array(shape)
    # The constructor would copy these views.
    part.data = matrix.data[entries]
    part.indices = matrix.indices[entries]
    part.indptr = pointers - pointers[0]
    return part


def diagonal_block(matrix: Sparse, rows: slice, columns: slice) -> Sparse:
    """Return some rows of a matrix, all of whose entries lie in a range of columns."""
    part = row_range(matrix, rows.start, rows.stop)
    parts = (part.data, part.indices - columns.start, part.indptr)
    return sparse.csr_array(parts, shape=(part.shape[0], columns.stop - columns.start))


class Halves:
    """A matrix, or its transpose, whose products with vectors are shared between two threads.

    A small matrix, or work that already has a thread of its own, multiplies as usual.
    """

    def __init__(self, matrix: Sparse, *, transposed: bool = False) -> None:
        self._whole = matrix.T if transposed else matrix
        self._transposed = transposed
        self._middle = matrix.shape[0] // 2
        self._parts: list[Sparse] = []
        if sparse.issparse(matrix) and matrix.nnz >= _ENTRIES_WORTH_THREADS:
            self._parts = [
                row_range(matrix, 0, self._middle, transposed=transposed),
                row_range(matrix, self._middle, matrix.shape[0], transposed=transposed),
            ]

    def __matmul__(self, vector: FloatArray) -> FloatArray:
        checkpoint()
        if not self._parts or threading.current_thread() is not threading.main_thread():
            return np.asarray(self._whole @ vector)
        pieces = np.split(vector, [self._middle]) if self._transposed else [vector, vector]
        second: list[FloatArray] = []
        thread = threading.Thread(target=lambda: second.append(self._parts[1] @ pieces[1]))
        thread.start()
        first = self._parts[0] @ pieces[0]
        thread.join()
        if self._transposed:
            return np.asarray(first + second[0])
        return np.concatenate([first, second[0]])


def mixed_rows(weights: Sparse, rows: Sparse) -> Sparse:
    """Return ``weights @ rows``, perhaps with repeated entries."""
    checkpoint()
    if rows.nnz > rows.shape[1] ** 2 / 10:
        return weights @ rows.tocsr()
    # Where rows seldom overlap, laying them side by side is far cheaper than adding them.
    picked = rows[weights.indices]
    checkpoint()
    picked.data *= np.repeat(weights.data, np.diff(picked.indptr))
    parts = (picked.data, picked.indices, picked.indptr[weights.indptr])
    return sparse.csr_array(parts, shape=(weights.shape[0], picked.shape[1]))


def for_each_action(weights: Sparse, actions: int) -> Sparse:
    """Return ``kron(weights, I)``: the same weights between rows that come one for each action."""
    checkpoint()
    rows = weights[np.repeat(np.arange(weights.shape[0], dtype=np.int32), actions)]
    action = np.tile(np.arange(actions, dtype=np.int32), weights.shape[0])
    columns = rows.indices * actions + np.repeat(action, np.diff(rows.indptr))
    shape = (rows.shape[0], weights.shape[1] * actions)
    return sparse.csr_array((rows.data, columns, rows.indptr), shape=shape)


def places_in(order: IntArray) -> IntArray:
    """Return the position of each point in an order of them."""
    place = np.empty(len(order), dtype=np.int32)
    place[order] = np.arange(len(order), dtype=np.int32)
    return place


def renumbered(chain: Sparse, order: IntArray) -> Sparse:
    """Return the chain whose point i is the given one's ``order[i]``."""
    checkpoint()
    rows = chain[order]
    parts = (rows.data, places_in(order).take(rows.indices), rows.indptr.astype(np.int32))
    return sparse.csr_array(parts, shape=chain.shape)


def system_of(chain: Sparse, discount: float) -> Sparse:
    """Return ``I - discount * chain``, with no repeated entries, and the indices pyamg takes."""
    checkpoint()
    system = sparse.eye_array(chain.shape[0], format="csr") - discount * chain
    system.indices = system.indices.astype(np.int32, copy=False)
    system.indptr = system.indptr.astype(np.int32, copy=False)
    checkpoint()
    return system
