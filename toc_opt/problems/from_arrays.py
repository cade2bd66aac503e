"""Building a problem from numpy or SciPy arrays whose axes are named."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.core.queries import SOLE_HUMAN
from toc_opt.errors import InputError, listing
from toc_opt.problems.build import SCHEMAS, from_frames
from toc_opt.problems.option_reading import check_keys
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import FloatArray, IntArray
from toc_opt.tables.labels import label
from toc_opt.tables.table import Labels, Table, label_list

MOST_ROWS_PER_ENTRY = 10  # past this, arrays by row outweigh the entries, so those are sorted
_USUAL_AXES = {"start": "state", "hidden": "state hidden", "human": "state advice"}


def from_arrays(
    *,
    discount: float | None = None,
    axes: Mapping[str, str],
    labels: Mapping[str, Sequence[Any]] | None = None,
    **parts: Any,
) -> Problem:
    """Build a problem from arrays, one for each table of a problem file.

    Parameters
    ----------
    discount : float
        Give it, or the option ``average=True``.
    axes : mapping
        For each array, the table's columns in the order of its axes, such as
        ``{"transition": "state advice action next_state", "reward": "state advice action"}``.
        Those of `start`, `hidden` and `human` default to "state", "state hidden" and
        "state advice". The order of the others is never guessed.
    labels : mapping, optional
        The labels along "state", "hidden", "advice" and "action". They default to 0, 1, ...
        An axis "human", for who was asked, runs over nobody and then each human, unless its labels
        give another order, with None or "" for nobody.
    **parts
        The arrays `start`, `hidden`, `human`, `transition` and `reward` or `cost`, and the other
        arguments of `from_frames`. A sparse matrix has the last axis as its columns and all the
        others, flattened in C order, as its rows. It stays sparse. A list or a dict of arrays,
        sparse or not, runs along the first axis. In `humans`, each table is an array with the axes
        of `human`. With neither, and no axis `human`, the agent never asks.
    """
    check_keys("axes", axes, list(SCHEMAS))
    check_keys("labels", labels or {}, ("state", "hidden", "advice", "human", "action"))
    askable = parts.get("humans") or [SOLE_HUMAN]
    names: dict[str, Sequence[str]] = {"human": ("", *map(label, askable))} | axis_labels(
        labels or {}
    )
    columns = {key: _columns(key, axes) for key in SCHEMAS if parts.get(key) is not None}
    arrays = {key: _array(key, parts[key], columns[key], names) for key in columns}
    humans = {
        name: entry if isinstance(entry, Mapping) else {"table": entry}
        for name, entry in (parts.get("humans") or {}).items()
    }
    advisers = {name: entry for name, entry in humans.items() if "table" in entry}
    for name, entry in advisers.items():
        key = f"humans.{name}"
        columns[key] = _columns("human", axes)
        arrays[key] = _array(key, entry["table"], columns[key], names)
    names = _with_numbered_axes(names, arrays, columns)

    tables = {key: _table(key, array, columns[key], names) for key, array in arrays.items()}
    if humans:
        parts["humans"] = humans | {
            name: {**entry, "table": tables.pop(f"humans.{name}")}
            for name, entry in advisers.items()
        }
    parts.update(tables)
    return from_frames(discount=discount, **parts)


def _array(key: str, given: Any, columns: list[str], names: dict[str, Sequence[str]]) -> Any:
    """Return the numbers of a table. A dict's keys go into `names`, if its axis has none."""
    if isinstance(given, Mapping):
        axis = _axis(columns[0])
        if axis not in names:
            names |= axis_labels({axis: keys_in_order(given)})
        given = by_key(key, given, _keys_along(given, names[axis]))
    array = numbers_in(key, given)
    return as_vector(array, math.prod(array.shape)) if len(columns) == 1 else array


def _keys_along(given: Mapping[Any, Any], names: Sequence[str]) -> Sequence[Any]:
    """Return the keys that a dict needs along an axis: its labels, or else positions."""
    positions = range(len(names))
    has_labels = set(map(label, given)) == set(names)
    return positions if not has_labels and set(given) == set(positions) else names


def axis_labels(labels: Mapping[str, Sequence[Any]]) -> dict[str, Sequence[str]]:
    """Return the labels along each axis as text; refuse any that is there twice."""
    names = {}
    for axis, given in labels.items():
        # A text spells a label with each letter, since an axis is rarely of one.
        column = label_list(f"labels.{axis}", list(given) if isinstance(given, str) else given)
        names[axis] = column.names
        if len(column.names) < len(column):
            raise InputError(f"labels: a {axis} label appears twice")
    return names


def numbered(size: int) -> tuple[str, ...]:
    """Return the labels 0, 1, ..."""
    return tuple(map(str, range(size)))


def _axis(column: str) -> str:
    return column.removeprefix("next_")


def _with_numbered_axes(
    given: Mapping[str, Sequence[str]], arrays: Mapping[str, Any], columns: Mapping[str, list[str]]
) -> dict[str, Sequence[str]]:
    """Return the labels, with numbers along each other axis whose size some array shows."""
    names = dict(given)
    for key, array in arrays.items():
        is_flattened = array.ndim != len(columns[key])
        shown = slice(-1, None) if is_flattened else slice(None)
        for column, size in zip(columns[key][shown], array.shape[shown], strict=False):
            if _axis(column) not in names:
                names[_axis(column)] = numbered(size)

    # A sparse matrix's rows give the size of one more axis, which may then settle another's.
    matrices = {key: array for key, array in arrays.items() if sparse.issparse(array)}
    for _ in range(2):
        for key, matrix in matrices.items():
            row_axes = [_axis(column) for column in columns[key][:-1]]
            lacking = [axis for axis in row_axes if axis not in names]
            if len(lacking) == 1:
                others = math.prod(len(names[axis]) for axis in row_axes if axis in names)
                names[lacking[0]] = numbered(matrix.shape[0] // max(others, 1))
    return names


def numbers_in(key: str, given: Any) -> Any:
    """Return an array of floats, which is sparse if the given one is, and may share its memory.

    Several sparse matrices are stacked, so that they are the first axis of the rows.
    """
    try:
        if _holds_sparse_matrices(given):
            return sparse.csr_array(sparse.vstack(list(map(sparse.csr_array, given))), dtype=float)
        if isinstance(given, np.ndarray) and given.dtype == object:  # it may hold arrays
            given = given.tolist()
        if not sparse.issparse(given):
            return np.asarray(given, dtype=float)
        if given.format == "csr" and given.ndim == 2:
            return sparse.csr_array(given, dtype=float)
        return sparse.coo_array(given, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{key}: expected an array of numbers") from None


def _holds_sparse_matrices(given: Any) -> bool:
    is_object_array = isinstance(given, np.ndarray) and given.dtype == object and given.ndim == 1
    return (isinstance(given, list | tuple) or is_object_array) and any(map(sparse.issparse, given))


def dense_numbers_in(key: str, given: Any) -> FloatArray:
    """Return `numbers_in`, written out if it is sparse."""
    array = numbers_in(key, given)
    return np.asarray(array.toarray() if sparse.issparse(array) else array, dtype=float)


def keys_in_order(given: Mapping[Any, Any]) -> list[Any]:
    """Return the keys of a dict that stands for an axis: in order, if they are positions."""
    positions = list(range(len(given)))
    return positions if set(given) == set(positions) else list(given)


def by_key(name: str, given: Mapping[Any, Any], keys: Sequence[Any]) -> list[Any]:
    """Return a dict's values in the order of `keys`, which go by their labels."""
    values = {label(key): value for key, value in given.items()}
    wanted = list(map(label, keys))
    if len(values) < len(given) or set(values) != set(wanted):
        raise InputError(
            f"{name}: the keys are {listing(list(values))}; expected {listing(wanted)}"
        )
    return [values[key] for key in wanted]


def as_vector(array: Any, size: int) -> Any:
    """Return a single row or column of that size as a vector, which `np.matrix` cannot hold."""
    is_one_line = array.shape in ((1, size), (size, 1))
    return array.reshape(size) if is_one_line and not sparse.issparse(array) else array


def _columns(key: str, axes: Mapping[str, str]) -> list[str]:
    """Return the table's column for each axis of an array."""
    stated = axes.get(key, _USUAL_AXES.get(key))
    if stated is None:
        example = "state advice action next_state" if key == "transition" else "state advice action"
        raise InputError(f"axes: state the order for {key!r}, such as {example!r}")
    schema = SCHEMAS[key]
    headings = stated.replace(",", " ").split()
    located = schema.locate([*headings, *schema.numbers])
    return [column for column in located if column not in schema.numbers]


def _table(key: str, array: Any, columns: list[str], names: Mapping[str, Sequence[str]]) -> Table:
    """Return an array as a table: every cell of it, or for the transitions those not zero."""
    for column in columns:
        if _axis(column) not in names:
            raise InputError(
                f"{key}: no array shows the size of the axis {column!r}; give its labels"
            )
    along = [names[_axis(column)] for column in columns]
    shape = tuple(map(len, along))
    flat_shape = (math.prod(shape[:-1]), shape[-1])
    fits = array.shape == shape or (sparse.issparse(array) and array.shape == flat_shape)
    if not fits:
        raise InputError(
            f"{key}: the array has shape {array.shape}, but its axes {' '.join(columns)} "
            f"have sizes {shape}"
        )
    if key == "transition":
        codes, values = _stored_entries(array.reshape(flat_shape), shape[:-1])
    else:
        values = np.array(array.toarray() if sparse.issparse(array) else array, float).ravel()
        codes = _axis_codes(shape)
    labels = dict(zip(columns, map(Labels, codes, along), strict=True))
    number = key if key in ("reward", "cost") else "probability"
    table = Table(key, labels, {number: values})
    table.refuse(~np.isfinite(values), "is not finite", number)
    return table


def _code_type(size: int) -> type[np.signedinteger[Any]]:
    """Return a type for the positions along an axis. Most axes are short, and tables are long."""
    return np.int8 if size <= np.iinfo(np.int8).max else np.int32


def _axis_codes(shape: Sequence[int]) -> list[IntArray]:
    """Return each cell's position along each axis, in C order."""
    axes = [np.arange(size, dtype=_code_type(size)) for size in shape]
    return [grid.ravel() for grid in np.meshgrid(*axes, indexing="ij")]


def _stored_entries(matrix: Any, row_shape: Sequence[int]) -> tuple[list[IntArray], FloatArray]:
    """Return each entry's position along each axis, and its value, with duplicates added up."""
    if not sparse.issparse(matrix):
        matrix = sparse.coo_array(matrix)
    if matrix.shape[0] > MOST_ROWS_PER_ENTRY * matrix.nnz:
        entries = sparse.coo_array(matrix, copy=True)
        entries.sum_duplicates()
        codes = [*np.unravel_index(entries.row, row_shape), entries.col]
        return [code.astype(np.int32) for code in codes], entries.data
    rows = matrix.tocsr()
    if not rows.has_canonical_format:
        rows = rows.copy()  # the caller's matrix stays as it was
        rows.sum_duplicates()
    counts = np.diff(rows.indptr)
    codes = [np.repeat(code, counts) for code in _axis_codes(row_shape)]
    return [*codes, rows.indices.astype(np.int32, copy=False)], rows.data
