"""The one rule by which a value becomes a label.

A label is text. Libraries hand the same value back in different types: pandas turns whole numbers
into floats beside a blank, and Parquet turns tuples into lists. So equal values get one label.
"""

import ast
from collections.abc import Container, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any

import numpy as np

SEPARATOR = "/"
"""Between the values of the factors in a label."""

_MIDNIGHT = " 00:00:00"

_MOST_EXACT_WHOLE = 2**53
"""Past this, a float no longer tells which whole number it was."""


class TypedFloat(float):
    """A number that remembers its spelling, since the label ``1.50`` is not the label ``1.5``."""

    text: str

    def __new__(cls, text: str) -> "TypedFloat":
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __reduce__(self) -> tuple[type[float], tuple[float]]:
        """A copy is a plain number."""
        return float, (float(self),)


def label(cell: Any) -> str:
    """Return a cell as a label: its text without surrounding spaces, empty when blank."""
    if isinstance(cell, Enum):
        equals_its_value = isinstance(cell, str | int | float)
        return label(cell.value) if equals_its_value else str(cell)
    if isinstance(cell, str):
        return str(cell).strip()
    if isinstance(cell, TypedFloat):
        return cell.text
    if isinstance(cell, bool | np.bool_):
        return str(cell).lower()
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace").strip()
    if isinstance(cell, np.ndarray) and cell.ndim == 0:
        return label(cell[()])
    if isinstance(cell, tuple | list | np.ndarray):
        return ",".join(map(_part_label, cell)) or "()"
    if isinstance(cell, set | frozenset):
        return "{" + ",".join(sorted(map(_part_label, cell))) + "}"
    if missing(cell):
        return ""
    if isinstance(cell, float | np.floating):
        return _float_label(float(cell))
    if isinstance(cell, Decimal):
        digits = f"{cell:f}"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    if isinstance(cell, datetime | timedelta | np.datetime64 | np.timedelta64):
        return _time_label(cell)
    return str(cell).strip()


def _part_label(part: Any) -> str:
    """Return the label of a part of a tuple, marked off so that no two tuples read alike."""
    if isinstance(part, tuple | list | np.ndarray):
        return f"({', '.join(map(_part_label, part))})"
    text = label(part)
    return repr(text) if "," in text else text


def _float_label(value: float) -> str:
    """Return a whole number without its point, and any other in its fewest digits."""
    if abs(value) >= _MOST_EXACT_WHOLE:
        return str(value)
    if value.is_integer():
        return str(int(value))
    single = np.float32(value)
    was_single_precision = float(single) == value  # so that its 0.1 is not 0.10000000149011612
    return str(float(str(single)) if was_single_precision else value)


def _time_label(cell: Any) -> str:
    """Return a moment or a duration as pandas prints it: in UTC, or if it is a day as a date."""
    import pandas as pd

    if isinstance(cell, timedelta | np.timedelta64):
        return str(pd.Timedelta(cell))
    moment = pd.Timestamp(cell)
    if moment.tzinfo is not None:
        return str(moment.tz_convert(UTC))
    return str(moment).removesuffix(_MIDNIGHT)


def label_among(value: Any, known: Container[str]) -> str:
    """Return a value's label, or another spelling if only that is `known`.

    A CSV file holds the printed form: ``True``, ``1.0`` or ``(0, 3)``. A state with factors is
    their values joined by slashes.
    """
    name = label(value)
    if name in known:
        return name
    spellings = [str(value)]
    if isinstance(value, tuple):
        spellings.append(SEPARATOR.join(map(label, value)))
    return next((spelling for spelling in spellings if spelling in known), name)


def respelt(name: str, known: Container[str]) -> str:
    """Return the label of the value that a name prints, if that is `known`, and else the name.

    A policy file may hold ``1.0`` or ``(0, 3)``, from a spreadsheet or an earlier release.
    """
    relabelled = SEPARATOR.join(map(_label_of_printed, name.split(SEPARATOR)))
    return relabelled if relabelled in known else name


def _label_of_printed(text: str) -> str:
    try:
        return label(ast.literal_eval(text))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return text.removesuffix(_MIDNIGHT)


def listed(given: Any, known: Container[str] = ()) -> list[Any]:
    """Return the values in any collection, or a bare value as the only one. None is no values.

    A tuple is one value if it names a label that is `known`.
    """
    if given is None:
        return []
    is_bare = isinstance(given, str | bytes | Enum | Mapping) or not isinstance(given, Iterable)
    is_scalar_array = isinstance(given, np.ndarray) and given.ndim == 0
    names_one = isinstance(given, tuple) and given != () and label_among(given, known) in known
    if is_bare or is_scalar_array or names_one:
        return [given]
    return list(given.to_pylist() if hasattr(given, "to_pylist") else given)


def missing(cell: Any) -> bool:
    """Return whether a cell is None, NaN, NaT or pandas' NA, which is not unequal to itself."""
    if cell is None or type(cell).__name__ == "NAType":
        return True
    differs_from_itself = cell != cell
    return isinstance(differs_from_itself, bool | np.bool_) and bool(differs_from_itself)
