"""Names for rows and columns that every solver's file reader accepts."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from toc_opt.models.program import Block, Program
from toc_opt.tables.table import Labels, Table

_LONGEST = 32
_SAFE = f"[A-Za-z0-9_.]{{1,{_LONGEST}}}"


def tokens(labels: Sequence[str]) -> Any:
    """Return a short ASCII token for each label. A changed label ends in ``~`` and its position."""
    texts = pa.array(labels, pa.string())
    unsafe = pc.invert(pc.match_substring_regex(texts, f"^{_SAFE}$"))
    changed = [f"{plain(labels[at])}~{at}" for at in np.flatnonzero(unsafe).tolist()]
    return pc.replace_with_mask(texts, unsafe, pa.array(changed, pa.string()))


def plain(text: str) -> str:
    """Return the text without accents, spaces or signs, and cut short."""
    bare = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^A-Za-z0-9_.]+", "_", bare)[:_LONGEST]


def joined(*parts: Any) -> Any:
    """Concatenate strings and arrays of strings, element by element."""
    large = [
        pa.scalar(part, pa.large_string())
        if isinstance(part, str)
        else part.cast(pa.large_string())
        for part in (*parts, "")
    ]
    return pc.binary_join_element_wise(*large)


def names(blocks: Sequence[Block], brackets: str = "[]") -> Any:
    """Return each member's name, such as ``flow[low,treat]``."""
    parts = []
    for block in blocks:
        pieces: list[Any] = [block.name]
        for position, axis in enumerate(block.index.values()):
            pieces += ["," if position else brackets[0], tokens(axis.names).take(axis.codes)]
        parts.append(
            joined(*pieces, brackets[1]) if block.index else pa.array(pieces, pa.large_string())
        )
    return pa.concat_arrays(parts)


def legend(program: Program) -> Table:
    """Return the way back to the labels: the token, axis and label of each that had to change."""
    axes = {
        name: axis.names
        for b in (*program.columns, *program.rows)
        for name, axis in b.index.items()
        if name != "name"
    }
    axes |= {
        block.name: block.index["name"].names for block in program.rows if "name" in block.index
    }
    rows = []
    for axis, labels in axes.items():
        safe = tokens(labels)
        rows += [
            (safe[at].as_py(), axis, labels[at])
            for at in np.flatnonzero(pc.match_substring(safe, "~")).tolist()
        ]
    columns = {
        name: Labels.of(row[at] for row in rows)
        for at, name in enumerate(("token", "axis", "label"))
    }
    return Table("names", columns, {})
