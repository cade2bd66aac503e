"""The names of the columns of a table of cases, and the spellings that count as the same."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from toc_opt.core.queries import SOLE_HUMAN
from toc_opt.errors import InputError, unknown
from toc_opt.support.arrays import IntArray
from toc_opt.tables.cells import number
from toc_opt.tables.labels import label
from toc_opt.tables.table import Labels, fold

SCORE = "p_"
ADVICE = "advice_"
FEATURE = "feature_"
"""What the names of a label's score, a human's advice and a feature begin with."""

PLAIN_COLUMNS = ("truth", "id", "group", "score", "ask")

PREDICTED = "predicted"
WEIGHT = "weight"
"""The names of columns that are read only when the user names their headings.

Beside a column headed ``predicted``, a score is as often that of one label as the confidence.
"""

P_VALUES = ("value", "values", "val")
"""After ``p_``, these head a test's p-value, unless they are labels."""

_BOOLEANS = {"false": "0", "true": "1"}

_SCORE_OR_ADVICE = re.compile(r"(?P<kind>p|advice)[_ ](?P<whose>.+)", re.IGNORECASE | re.DOTALL)


def spelling(word: str) -> str:
    """Return what two spellings of a label share: ``1.0`` and ``TRUE`` are both ``1``."""
    with suppress(ValueError):
        value = float(_BOOLEANS.get(word.casefold(), word))
        if math.isfinite(value):
            return repr(value)
    return re.sub(r"[\s_-]+", "_", word.casefold())


def matched(column: Labels, known: Sequence[str]) -> IntArray:
    """Return where each cell stands in `known`, or -1. Another spelling counts if only one fits."""
    spellings = [spelling(word) for word in known]
    uses = Counter(spellings)
    by_spelling = {word: index for index, word in enumerate(spellings) if uses[word] == 1}
    exact = {word: index for index, word in enumerate(known)}
    positions = [exact.get(word, by_spelling.get(spelling(word), -1)) for word in column.names]
    return np.array(positions, dtype=np.int32)[column.codes]


def spelt_as(column: Labels, known: Sequence[str]) -> Labels:
    """Return a column in which each cell that matches one of the `known` has that spelling."""
    positions = matched(Labels(np.arange(len(column.names)), column.names), known)
    respelt = Labels.of(
        name if position < 0 else known[position]
        for name, position in zip(column.names, positions, strict=True)
    )
    return respelt[column.codes]


def matched_values(column: Labels, known: Sequence[str]) -> IntArray:
    """Return what `matched` does, for a column that may also hold values that are not `known`.

    Where it has both ``1.1`` and ``1.10``, they are two values and not two spellings of one.
    """
    present = set(column.names)
    taken = {spelling(word) for word in known if word in present and is_number(word)}
    others = [word for word in present.difference(known) if taken and spelling(word) in taken]
    positions = matched(column, [*known, *others])
    return np.where(positions < len(known), positions, -1)


def is_number(cell: str) -> bool:
    """Return whether a cell is blank, or a finite number with either decimal mark."""
    try:
        return not math.isinf(number(cell.replace(",", ".")))
    except (ValueError, ArithmeticError):
        return False


def standard_name(heading: str) -> str | None:
    """Return the name of the column that has this heading as standard, if any."""
    folded = fold(heading)
    if folded == "advice":
        return ADVICE + SOLE_HUMAN
    if match := _SCORE_OR_ADVICE.fullmatch(heading):
        return f"{match['kind'].lower()}_{match['whose'].strip()}"
    return folded if folded in PLAIN_COLUMNS else None


def own_headings(columns: Mapping[str, Any] | None) -> dict[str, str]:
    """Return the user's heading for each column, under its standard name."""
    if not columns:
        return {}
    if not isinstance(columns, Mapping):
        raise InputError(f"columns is {columns!r}; expected a mapping from name to heading")
    headings = {}
    for given, heading in columns.items():
        name = PREDICTED if fold(given) == PREDICTED else standard_name(label(given))
        if name is None:
            expected = ["p_LABEL", "advice", "advice_NAME", *PLAIN_COLUMNS, PREDICTED]
            raise unknown("column", label(given), expected)
        headings[name] = label(heading)
    return headings
