"""Names for rows and columns that every solver's file reader accepts, as Arrow arrays of text."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from toc_opt.models.blocks import Block
from toc_opt.models.extension import Extension
from toc_opt.models.program import Program
from toc_opt.tables.table import Labels, Table

Texts: TypeAlias = Any
"""An Arrow array of strings."""

_LONGEST_TOKEN = 32
_SAFE_CHARACTERS = "A-Za-z0-9_."
_SAFE_LABEL = f"^[{_SAFE_CHARACTERS}]{{1,{_LONGEST_TOKEN}}}$"

_LONGEST_NAME = 90
"""CBC's reader of LP files takes names of up to 100 characters, and a position may be added."""

_KEYWORDS = (
    "min(imi[sz]e|imum)?|max(imi[sz]e|imum)?|subject|such|st|s\\.t\\.|st\\.|bounds?|free|end|sos[12]?"
    "|gen(erals?)?|int(egers?)?|bin(ary|aries)?|semis?|name|rows|columns|rhs|ranges?|endata|marker"
    "|objsense|quadobj|qmatrix|qcmatrix|qsection|csection|indicators|sets"
)
_MISREAD = re.compile(rf"[^a-z_]|inf|nan|e\d|(e|{_KEYWORDS})?$", re.IGNORECASE)
"""Names that some reader of MPS or LP files takes for a number or a keyword."""


class Renamed(NamedTuple):
    """A line of the legend."""

    token: str
    axis: str
    label: str


def plain(text: str) -> str:
    """Return the text without accents, spaces or signs, and cut short."""
    return re.sub(f"[^{_SAFE_CHARACTERS}]+", "_", _unaccented(text))[:_LONGEST_TOKEN]


def _unaccented(text: str) -> str:
    return unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()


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


def distinct_names(wanted: Sequence[str], taken: Texts, brackets: str = "[]") -> list[str]:
    """Return a user's names as a file can hold them, apart from one another and from `taken`.

    A name that had to change ends in ``~`` and its position.
    """
    bracketed = [name.replace("[", brackets[0]).replace("]", brackets[1]) for name in wanted]
    is_taken = pc.is_in(taken, pa.array(bracketed, pa.large_string()))
    used = set(taken.filter(is_taken).to_pylist())
    unsafe = re.compile(f"[^{_SAFE_CHARACTERS},{re.escape(brackets)}]+")
    chosen = []
    for at, name in enumerate(bracketed):
        safe = unsafe.sub("_", _unaccented(name).replace("'", ""))[:_LONGEST_NAME]
        if _MISREAD.match(safe):
            safe = f"_{safe}"
        # Round brackets of the user's own would make a name stand for two variables across formats.
        stands = safe == name and name not in used and not set("()") & set(wanted[at])
        chosen.append(name if stands else f"{safe}~{at}")
        used.add(chosen[-1])
    return chosen


def user_variable_names(program: Program, extension: Extension, brackets: str = "[]") -> list[str]:
    """Return what a file calls the variables that a user added to a formulation's program."""
    return distinct_names(extension.variable_names, names(program.columns, brackets), brackets)


def renamed(kind: str, wanted: Sequence[str], chosen: Sequence[str]) -> list[Renamed]:
    """Return the legend's lines for the names that `distinct_names` changed."""
    pairs = zip(chosen, wanted, strict=True)
    return [Renamed(token, kind, name) for token, name in pairs if "~" in token]


def legend(program: Program, user_names: Sequence[Renamed] = ()) -> Table:
    """Return the way back to the labels: the token, axis and label of each that had to change."""
    lines = []
    for axis, labels in _labels_by_axis(program).items():
        axis_tokens = tokens(labels)
        for at in np.flatnonzero(pc.match_substring(axis_tokens, "~")).tolist():
            lines.append(Renamed(axis_tokens[at].as_py(), axis, labels[at]))
    lines += user_names
    columns = {
        heading: Labels.of(getattr(line, heading) for line in lines) for heading in Renamed._fields
    }
    return Table("names", columns, {})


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
