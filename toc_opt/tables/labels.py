"""The one rule by which a value becomes a label."""

from typing import Any

import numpy as np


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
    if isinstance(cell, str):
        return str(cell).strip()
    if isinstance(cell, TypedFloat):
        return cell.text
    if isinstance(cell, bool | np.bool_):
        return str(cell).lower()
    return "" if missing(cell) else str(cell)


def missing(cell: Any) -> bool:
    """Return whether a cell is None, NaN or pandas' NA, which is not even unequal to itself."""
    if cell is None or type(cell).__name__ == "NAType":
        return True
    return bool(cell != cell)
