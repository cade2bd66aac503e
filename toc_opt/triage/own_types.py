"""Giving labels back in the type that the user's data frame had them in.

Inside, every label is text. A file has no types to give back, so its labels stay text.
"""

from collections.abc import Callable, Sequence
from typing import Any

from toc_opt.tables.labels import listed
from toc_opt.tables.table import Labels

TEXT = "string"

_PARSERS: dict[str, Callable[[str], Any]] = {
    TEXT: str,
    "Int64": lambda name: int(name.removesuffix(".0")),
    "Float64": float,
    "boolean": lambda name: bool(("false", "true").index(name.lower())),
}
"""How to turn a label into a value of each type. The types are named as in pandas."""

TYPES = tuple(_PARSERS)

_TYPE_OF_INFERRED = {"integer": "Int64", "floating": "Float64", "boolean": "boolean"}


def type_of(cells: Any) -> str:
    """Return the type of the cells of a column that are not blank. None stands for a file's."""
    if cells is None:
        return TEXT
    from pandas.api.types import infer_dtype

    return _TYPE_OF_INFERRED.get(infer_dtype(listed(cells), skipna=True), TEXT)


def values_of(names: Sequence[str], own_type: str) -> list[Any]:
    """Return the value of each name, or the names themselves unless all are of that type."""
    try:
        return [_PARSERS[own_type](name) for name in names]
    except ValueError:
        return list(names)


def column_of(column: Labels, own_type: str) -> Any:
    """Return a pandas series of a column's values, which is missing where the column is blank."""
    import pandas as pd

    names = [name for name in column.names if name]
    values = values_of(names, own_type)
    is_text = values == names
    distinct = pd.Series(values, dtype=str if is_text else own_type)
    return distinct.reindex(column.positions(names)).reset_index(drop=True)
