"""Lines of a model file, made in bulk by Arrow."""

from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from toc_opt.models.names import Texts, joined
from toc_opt.support.arrays import BoolArray, IntArray

_LINES_AT_ONCE = 1 << 20
"""This bounds the memory that text takes before it is written."""


@dataclass(frozen=True, eq=False)
class Lookup:
    """``texts[positions]``, which is spelled out only a slice at a time."""

    texts: Texts
    positions: IntArray

    def __len__(self) -> int:
        return len(self.positions)


def either(condition: BoolArray, if_true: str, if_false: str) -> Lookup:
    """Return one of two texts for each element."""
    return Lookup(pa.array([if_false, if_true]), condition.astype(np.int8))


def _part_of(field: Any, part: slice) -> Any:
    if isinstance(field, str):
        return field
    if isinstance(field, Lookup):
        return field.texts.take(field.positions[part])
    return pa.array(field[part])


def write_lines(file: BinaryIO, *fields: Any) -> None:
    """Write a line for each element. A field is an array, a `Lookup`, or one text for all."""
    count = next(len(field) for field in fields if not isinstance(field, str))
    for first in range(0, count, _LINES_AT_ONCE):
        part = slice(first, first + _LINES_AT_ONCE)
        lines = joined(*(_part_of(field, part) for field in fields), "\n")
        # Arrow keeps the texts end to end in its last buffer, which may be longer than they are.
        size = pc.sum(pc.binary_length(lines)).as_py()
        file.write(lines.buffers()[-1][:size])
