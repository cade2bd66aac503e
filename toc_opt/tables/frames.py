"""The columns of a data frame or a mapping, however their library holds them."""

from collections.abc import Iterable, Mapping
from typing import Any

from toc_opt.tables.cells import categories
from toc_opt.tables.table import Schema, fold


def is_pandas(value: Any) -> bool:
    """Return whether a value is of one of pandas' types, without importing pandas."""
    return any(kind.__module__.partition(".")[0] == "pandas" for kind in type(value).__mro__)


def with_index_as_columns(source: Any, schema: Schema) -> Any:
    """Return a pandas frame or series as a frame, with the index levels that the schema names.

    A series with no name, as a `groupby` may give, holds the schema's numbers.
    """
    frame = source
    if source.ndim == 1:
        unnamed = source.name is None and schema.numbers
        frame = source.to_frame(schema.numbers[0]) if unnamed else source.to_frame()
    present = set(map(fold, frame.columns))
    wanted = set(schema.headings())
    if schema.in_parts:  # a factor is known by its column next_X
        wanted |= {name.removeprefix("next_") for name in present}
    levels = [name for name in frame.index.names if fold(name) in wanted - present]
    return frame.assign(**{str(name): frame.index.get_level_values(name) for name in levels})


def aligned(columns: dict[str, Any]) -> dict[str, Any]:
    """Return the columns as sequences.

    One may map rows to cells, as those of `DataFrame.to_dict` do, or be a value for every row.
    """
    by_row = {name: values for name, values in columns.items() if isinstance(values, Mapping)}
    rows = dict.fromkeys(row for values in by_row.values() for row in values)
    columns = columns | {name: [cells.get(row) for row in rows] for name, cells in by_row.items()}

    bare = {name: value for name, value in columns.items() if not is_column(value)}
    sized = {
        name: values if hasattr(values, "__len__") else list(values)
        for name, values in columns.items()
        if name not in bare
    }
    length = max(map(len, sized.values()), default=1)
    return columns | sized | {name: [value] * length for name, value in bare.items()}


def is_column(values: Any) -> bool:
    """Return whether something holds cells, and is not itself one."""
    is_scalar = isinstance(values, str | bytes) or getattr(values, "ndim", 1) == 0
    return isinstance(values, Iterable) and not is_scalar


def raw_column(values: Any) -> Any:
    """Return a column as a list, an Arrow chunked array or `Labels`."""
    if isinstance(values, list | tuple):
        return values
    import pyarrow as pa

    dtype = getattr(values, "dtype", None)
    if str(dtype) == "category":
        return categories(values)
    try:
        column = pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        return list(values)  # mixed types, such as 0.5 beside "1/3", or one that Arrow lacks
    is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
    if str(dtype) == "object" and not is_text:
        return list(values)  # Arrow would give them all one type
    return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
