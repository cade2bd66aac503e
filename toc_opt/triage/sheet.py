"""Finding and reading the columns of a table whose headings depend on its labels and humans."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from toc_opt.errors import InputError, suggestion, unknown
from toc_opt.support.arrays import BoolArray, IntArray
from toc_opt.tables.labels import label
from toc_opt.tables.read import read_table
from toc_opt.tables.table import Labels, Schema, Table, fold
from toc_opt.triage.columns import (
    FEATURE,
    PLAIN_COLUMNS,
    is_number,
    matched,
    spelling,
    standard_name,
)

_WORDS_FOR_MISSING = ("na", "n/a", "#n/a", "nan", "null", "none", "_", "?")
_MAY_BE_FEATURES_TOO = ("truth", "group", "id")
_LONGEST_HEADER_SHOWN = 300


class _HeaderFoundError(Exception):
    """Ends a read that was only for the header. It carries the table's name and its headings."""


@dataclass(frozen=True)
class _SchemaByPosition(Schema):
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
    required : mapping
        Headings that must be there, by the name of their column.
    optional : mapping
        Headings that are used if they are there.

    Attributes
    ----------
    places : dict
        The position in the header of each column that has a name.
    """

    def __init__(
        self, source: Any, *, required: Mapping[str, str], optional: Mapping[str, str]
    ) -> None:
        self.source = source
        self.is_file = isinstance(source, str | os.PathLike)
        self._expected = (*required.values(), *optional.values(), "advice", *PLAIN_COLUMNS)
        try:
            read_table(source, _SchemaByPosition("cases", (), (), expected=self._expected))
        except _HeaderFoundError as found:
            self.name, self.header = found.args
        self.places: dict[str, int] = {}
        self._place_given_headings(required, optional)
        self._place_standard_headings()

    def __contains__(self, name: str) -> bool:
        return name in self.places

    def _place_given_headings(
        self, required: Mapping[str, str], optional: Mapping[str, str]
    ) -> None:
        for name, heading in (*required.items(), *optional.items()):
            if name in self:
                continue
            place = self._find(heading)
            if place is not None:
                self.places[name] = place
            elif name in required:
                raise self.no_column(heading, suggestion(heading, self.header))

    def _place_standard_headings(self) -> None:
        """Name the other columns by their headings. One that is a feature is no score or advice."""
        given = set(self.places)
        taken = {place for name, place in self.places.items() if not name.startswith(FEATURE)}
        for place, heading in enumerate(self.header):
            name = standard_name(heading)
            if name is None or name in given or place in taken:
                continue
            if name in self:
                raise self._twice(heading)
            is_feature = place in self.places.values()
            if not is_feature or name in _MAY_BE_FEATURES_TOO:
                self.places[name] = place

    def _find(self, heading: str) -> int | None:
        """Return the place of a heading: as it is spelt, else in any case, else in any spacing."""
        for form in (str, str.casefold, fold):
            found = [place for place, own in enumerate(self.header) if form(own) == form(heading)]
            if len(found) > 1:
                raise self._twice(heading)
            if found:
                return found[0]
        return None

    def _twice(self, heading: str) -> InputError:
        return InputError(f"{self.name}: the column {heading!r} appears twice")

    def no_column(self, heading: str, hint: str = "") -> InputError:
        """Return the error for a column that is absent."""
        present = ", ".join(filter(None, self.header))[:_LONGEST_HEADER_SHOWN]
        return InputError(f"{self.name}: no column {heading!r} among: {present}{hint}")

    def heading(self, name: str) -> str:
        """Return the user's heading of a column."""
        return str(self.header[self.places[name]])

    def is_same(self, name: str, other: str) -> bool:
        """Return whether two names are those of one column."""
        return name in self and self.places[name] == self.places.get(other)

    def own_cells(self, name: str) -> Any:
        """Return a column as the user's own data holds it, or None for a file or an index."""
        heading = self.heading(name)
        if isinstance(self.source, list):
            return [record.get(heading) for record in self.source]
        if self.is_file:
            return None
        try:
            return self.source[heading]
        except KeyError:
            return None

    def names_after(self, prefix: str) -> tuple[str, ...]:
        """Return the labels, humans or features that have columns, from left to right."""
        names = sorted(self.places, key=self.places.__getitem__)
        return tuple(name.removeprefix(prefix) for name in names if name.startswith(prefix))

    def read(self, *, texts: Sequence[str], numbers: Sequence[str] = ()) -> Table:
        """Return these columns. Blank cells are left for the caller to judge."""
        try:
            table = self._read(texts, numbers)
        except InputError as error:
            if "in the row" in str(error):  # we can say which row, and under the user's heading
                self._refuse_words_among(numbers, self._read([*texts, *numbers], ()))
            raise
        return table

    def other_columns(self, passed_over: Sequence[str], *, filled: str) -> dict[str, Labels]:
        """Return all columns but some as text, by heading, in the rows where one is `filled`."""
        places = {f"column {place}": place for place, own in enumerate(self.header) if own}
        whole = self._read_places(places, numbers=())
        whole = whole.take(~whole.labels[f"column {self.places[filled]}"].blank())
        unwanted = {self.places[name] for name in passed_over}
        return {
            self.header[place]: whole.labels[name]
            for name, place in places.items()
            if place not in unwanted
        }

    def _read(self, texts: Sequence[str], numbers: Sequence[str]) -> Table:
        # A column that has two names, as a group that is also a feature does, is read once.
        name_at = {self.places[name]: name for name in (*numbers, *texts)}
        if "id" not in texts and "truth" not in texts:
            # One more column keeps a case whose scores are all blank from passing as an empty row.
            headed = [place for place, heading in enumerate(self.header) if heading]
            unread = [place for place in headed if place not in name_at]
            if unread:
                name_at[unread[0]] = "spare"
        places = {name: place for place, name in name_at.items()}
        table = self._read_places(places, numbers=[name for name in places if name in numbers])
        read_as = {name: name_at[self.places[name]] for name in (*texts, *numbers)}
        labels = {name: table.labels[read_as[name]] for name in texts}
        if both := [name for name in numbers if read_as[name] in texts]:
            heading = self.heading(both[0])
            raise InputError(
                f"{self.name}: {heading!r} cannot be both {read_as[both[0]]} and a number"
            )
        return Table(table.name, labels, {name: table.numbers[read_as[name]] for name in numbers})

    def _read_places(self, places: Mapping[str, int], numbers: Sequence[str]) -> Table:
        schema = _SchemaByPosition(
            "cases",
            labels=tuple(name for name in places if name not in numbers),
            numbers=tuple(numbers),
            blank=tuple(places),
            places=places,
            expected=self._expected,
        )
        return read_table(self.source, schema)

    def _refuse_words_among(self, numbers: Sequence[str], table: Table) -> None:
        for name in numbers:
            column = table.labels[name]
            faulty = np.array([not is_number(cell) for cell in column.names])[column.codes]
            cell = column.at(int(faulty.argmax()))
            self.refuse(table, faulty, f"{self.heading(name)} {cell!r} is not a finite number")

    def refuse_empty_rows(self, table: Table, numbers: Sequence[str]) -> None:
        """Raise if a row of a data frame was passed over, where each must get its decision."""
        has_rows = not self.is_file and not isinstance(self.source, Mapping)
        if not has_rows or len(table) >= len(self.source):
            return
        import pandas as pd

        frame = pd.DataFrame(self.source).iloc[:, [self.places[name] for name in numbers]]
        row = int(frame.isna().all(axis=1).to_numpy().argmax())
        raise InputError(f"{self.name}, row {row + 1}: the scores are missing")

    def refuse(self, table: Table, faulty: BoolArray, fault: str) -> None:
        """Raise for the first faulty row, if any. Rows count from 1, below the header."""
        if not faulty.any():
            return
        row = int(faulty.argmax())
        where = f"{self.name}, row {row + 1}"
        if "id" in table:
            where += f" ({self.heading('id')} {table.labels['id'].at(row)!r})"
        others = int(faulty.sum()) - 1
        if others:
            fault += f" ({others:,} more like it)"
        raise InputError(f"{where}: {fault}")

    def refuse_number(self, table: Table, name: str, faulty: BoolArray, fault: str) -> None:
        """Raise for the first faulty row, if any, with its number in a column."""
        if faulty.any():
            value = table.numbers[name][faulty.argmax()]
            self.refuse(table, faulty, f"{self.heading(name)} {value:.10g} {fault}")

    def positions(self, table: Table, name: str, known: Sequence[str]) -> IntArray:
        """Return where each cell of a column stands in `known`, or -1 if blank; refuse others."""
        column = table.labels[name]
        positions = matched(column, known)
        faulty = (positions < 0) & ~column.blank()
        if faulty.any():
            word = column.at(int(faulty.argmax()))
            fault = str(unknown(self.heading(name), word, known))
            if spelling(word) in _WORDS_FOR_MISSING:
                fault += "; leave the cell blank if it is missing"
            self.refuse(table, faulty, fault)
        return positions
