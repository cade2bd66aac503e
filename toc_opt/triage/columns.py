"""Finding the columns of a table of cases, whose headings depend on its labels and humans."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from toc_opt.core.queries import SOLE_HUMAN
from toc_opt.errors import InputError, suggestion, unknown
from toc_opt.support.arrays import BoolArray, IntArray
from toc_opt.tables.cells import number
from toc_opt.tables.read import read_table
from toc_opt.tables.table import Labels, Schema, Table, fold, label

SCORE, ADVICE, FEATURE = "p_", "advice_", "feature_"
"""What the names of a label's score, a human's advice and a feature begin with."""

_PLAIN = ("truth", "id", "group", "score")
_PATTERN = re.compile(r"(p|advice)[_ ](.+)", re.IGNORECASE | re.DOTALL)


def spelling(word: str) -> str:
    """Return what two spellings of a label share: ``1.0`` is ``1``, and ``TRUE`` is ``true``."""
    with suppress(ValueError):
        if math.isfinite(value := float(word)):
            return repr(value)
    return re.sub(r"[\s_-]+", "_", word.casefold())


def matched(column: Labels, known: Sequence[str]) -> IntArray:
    """Return where each cell stands in `known`, or -1. Another spelling counts if only one fits."""
    loose = [spelling(word) for word in known]
    exact = {word: at for at, word in enumerate(known)}
    near = {word: at for at, word in enumerate(loose) if loose.count(word) == 1}
    places = [exact.get(word, near.get(spelling(word), -1)) for word in column.names]
    return np.array(places, dtype=np.int32)[column.codes]


def name_of(heading: str) -> str | None:
    """Return the name of the column that has this heading as standard, if any."""
    if (folded := fold(heading)) == "advice":
        return ADVICE + SOLE_HUMAN
    if match := _PATTERN.fullmatch(heading):
        return f"{match[1].lower()}_{match[2].strip()}"
    return folded if folded in _PLAIN else None


def renaming(columns: Mapping[str, Any] | None) -> dict[str, str]:
    """Return the user's heading for each column, under the names used here."""
    if not isinstance(columns or {}, Mapping):
        raise InputError(f"columns is {columns!r}; expected a mapping from name to heading")
    names = {}
    for name, heading in (columns or {}).items():
        if (known := name_of(label(name))) is None:
            raise unknown("column", label(name), ["p_LABEL", "advice", "advice_NAME", *_PLAIN])
        names[known] = label(heading)
    return names


class _HeaderFoundError(Exception):
    """Ends a read that was only for the header."""


@dataclass(frozen=True)
class _Placed(Schema):
    """A schema whose columns are given by position, since ``p_-1`` and ``p_1`` fold alike."""

    places: Mapping[str, int] = field(default_factory=dict)
    expected: tuple[str, ...] = ()

    def headings(self) -> dict[str, str]:
        return {fold(heading): heading for heading in self.expected}

    def locate(self, header: Sequence[Any]) -> dict[str, int]:
        if not self.places:
            raise _HeaderFoundError(self.name, [label(cell) for cell in header])
        return dict(self.places)


class Sheet:
    """A file or data frame of cases, and which of its columns is which.

    Parameters
    ----------
    given : mapping
        Headings that must be there, by the name of their column.
    usual : mapping
        Headings that are used if they are there.
    """

    def __init__(self, source: Any, given: Mapping[str, str], usual: Mapping[str, str]) -> None:
        self.source = source
        self._expected = (*given.values(), *usual.values(), "advice", *_PLAIN)
        try:
            read_table(source, _Placed("cases", (), (), expected=self._expected))
        except _HeaderFoundError as found:
            self.name, self.header = found.args
        self.places: dict[str, int] = {}
        for name, heading in (*given.items(), *usual.items()):
            if name not in self.places and (at := self._find(heading, name in given)) is not None:
                self.places[name] = at
        claimed = {at for name, at in self.places.items() if not name.startswith(FEATURE)}
        chosen = set(self.places)
        for at, heading in enumerate(self.header):
            if at not in claimed and (own := name_of(heading)) and own not in chosen:
                if own in self.places:
                    raise InputError(f"{self.name}: the column {heading!r} appears twice")
                if at not in self.places.values() or own in ("truth", "group", "id"):
                    self.places[own] = at

    def _find(self, heading: str, needed: bool) -> int | None:
        for form in (str, str.casefold, fold):
            if found := [at for at, own in enumerate(self.header) if form(own) == form(heading)]:
                if len(found) > 1:
                    raise InputError(f"{self.name}: the column {heading!r} appears twice")
                return found[0]
        if needed:
            raise self.lacks(heading, suggestion(heading, self.header))
        return None

    def lacks(self, heading: str, hint: str = "") -> InputError:
        present = ", ".join(filter(None, self.header))[:300]
        return InputError(f"{self.name}: no column {heading!r} among: {present}{hint}")

    def heading(self, name: str) -> str:
        return str(self.header[self.places[name]])

    def after(self, prefix: str) -> tuple[str, ...]:
        """Return the labels, humans or features that have columns, from left to right."""
        names = sorted(self.places, key=self.places.__getitem__)
        return tuple(name.removeprefix(prefix) for name in names if name.startswith(prefix))

    def _read(self, labels: Sequence[str], numbers: Sequence[str]) -> Table:
        names = (*labels, *numbers)
        own = {self.places[name]: name for name in names}
        # One more column keeps a case whose scores are all blank from passing as an empty row.
        spare = [at for at, heading in enumerate(self.header) if heading and at not in own]
        own |= dict.fromkeys(spare[: not ({"id", "truth"} & {*labels})], "spare")
        places = {name: at for at, name in own.items()}
        texts = tuple(name for name in places if name not in numbers)
        schema = _Placed(
            "cases",
            texts,
            tuple(numbers),
            blank=tuple(places),
            places=places,
            expected=self._expected,
        )
        table = read_table(self.source, schema)
        shared = {name: table.labels[own[self.places[name]]] for name in labels}
        return Table(table.name, shared, table.numbers)

    def read(self, labels: Sequence[str], numbers: Sequence[str]) -> Table:
        """Return these columns. Blank cells are left for the caller to judge."""
        try:
            table = self._read(labels, numbers)
        except InputError as error:
            if "in the row" in str(error):
                self._refuse_text(self._read([*labels, *numbers], ()), numbers)
            raise
        in_memory = not isinstance(self.source, str | os.PathLike | Mapping)
        if in_memory and len(table) < len(self.source):
            import pandas as pd

            frame = pd.DataFrame(self.source).iloc[:, [self.places[name] for name in numbers]]
            row = int(frame.isna().all(axis=1).to_numpy().argmax())
            raise InputError(f"{self.name}, row {row + 1}: the scores are missing")
        return table

    def _refuse_text(self, table: Table, numbers: Sequence[str]) -> None:
        for name in numbers:
            column = table.labels[name]
            faulty = np.array([not is_number(cell) for cell in column.names])[column.codes]
            cell = column.at(int(faulty.argmax()))
            self.refuse(table, faulty, f"{self.heading(name)} {cell!r} is not a finite number")

    def refuse(self, table: Table, faulty: BoolArray, problem: str) -> None:
        """Raise for the first faulty row, if any. Rows count from 1, below the header."""
        if faulty.any():
            row, more = int(faulty.argmax()), int(faulty.sum()) - 1
            own = f" ({self.heading('id')} {table.labels['id'].at(row)!r})" if "id" in table else ""
            others = f" ({more:,} more like it)" * (more > 0)
            raise InputError(f"{self.name}, row {row + 1}{own}: {problem}{others}")

    def positions(self, table: Table, name: str, known: Sequence[str]) -> IntArray:
        """Return where each cell of a column stands in `known`, or -1 if blank; refuse others."""
        column = table.labels[name]
        places = matched(column, known)
        if (faulty := (places < 0) & ~column.blank()).any():
            word = column.at(int(faulty.argmax()))
            hint = "; leave the cell blank if it is missing" * (spelling(word) in _MISSING)
            self.refuse(table, faulty, f"{unknown(self.heading(name), word, known)}{hint}")
        return places


_MISSING = ("na", "n/a", "#n/a", "nan", "null", "none", "_", "?")


def is_number(cell: str) -> bool:
    """Return whether a cell is blank, or a finite number with either decimal mark."""
    try:
        return not math.isinf(number(cell.replace(",", ".")))
    except (ValueError, ArithmeticError):
        return False
