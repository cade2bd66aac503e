"""Names for rows and columns that every solver's file reader accepts, as Arrow arrays of text."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from toc_opt.models.program import Block, Program
from toc_opt.tables.table import Labels, Table

Texts: TypeAlias = Any
"""An Arrow array of strings."""

_LONGEST_TOKEN = 32
_SAFE_CHARACTERS = "A-Za-z0-9_."
_SAFE_LABEL = f"^[{_SAFE_CHARACTERS}]{{1,{_LONGEST_TOKEN}}}$"


def plain(text: str) -> str:
    """Return the text without accents, spaces or signs, and cut short."""
    unaccented = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(f"[^{_SAFE_CHARACTERS}]+", "_", unaccented)[:_LONGEST_TOKEN]


def tokens(labels: Sequence[str]) -> Texts:
    """Return a short ASCII token for each label. A changed label ends in ``~`` and its position."""
    texts = pa.array(labels, pa.string())
    unsafe = pc.invert(pc.match_substring_regex(texts, _SAFE_LABEL))
    changed = [f"{plain(labels[at])}~{at}" for at in np.flatnonzero(unsafe).tolist()]
    return pc.replace_with_mask(texts, unsafe, pa.array(changed, pa.string()))


def joined(*parts: Any) -> Texts:
    """Concatenate strings and Arrow arrays, element by element."""
    texts = [_as_large_text(part) for part in parts]
    separator = _as_large_text("")
    return pc.binary_join_element_wise(*texts, separator)


def _as_large_text(part: Any) -> Any:
    if isinstance(part, str):
        return pa.scalar(part, pa.large_string())
    return part.cast(pa.large_string())


def names(blocks: Sequence[Block], brackets: str = "[]") -> Texts:
    """Return each member's name, such as ``flow[low,treat]``."""
    return pa.concat_arrays([_block_names(block, brackets) for block in blocks])


def _block_names(block: Block, brackets: str) -> Texts:
    if not block.index:
        return pa.array([block.name], pa.large_string())
    first, *others = [tokens(axis.names).take(axis.codes) for axis in block.index.values()]
    parts = [block.name, brackets[0], first]
    for axis in others:
        parts += [",", axis]
    return joined(*parts, brackets[1])


def legend(program: Program) -> Table:
    """Return the way back to the labels: the token, axis and label of each that had to change."""
    columns: dict[str, list[str]] = {"token": [], "axis": [], "label": []}
    for axis, labels in _labels_by_axis(program).items():
        axis_tokens = tokens(labels)
        for at in np.flatnonzero(pc.match_substring(axis_tokens, "~")).tolist():
            columns["token"].append(axis_tokens[at].as_py())
            columns["axis"].append(axis)
            columns["label"].append(labels[at])
    return Table("names", {heading: Labels.of(cells) for heading, cells in columns.items()}, {})


def _labels_by_axis(program: Program) -> dict[str, Sequence[str]]:
    """Return each axis's labels. Each kind of constraint has its own on the axis "name"."""
    shared = {}
    by_kind = {}
    for block in (*program.columns, *program.rows):
        for axis, labels in block.index.items():
            if axis == "name":
                by_kind[block.name] = labels.names
            else:
                shared[axis] = labels.names
    return shared | by_kind
