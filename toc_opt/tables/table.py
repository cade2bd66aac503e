"""A table of label columns and number columns, and what its columns must be."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import numpy as np

from toc_opt.errors import InputError, unknown
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray
from toc_opt.tables.labels import label, label_among, listed

MOST_ROWS = 200_000_000
"""A file with more rows is refused."""

MOST_KEYS_FOR_DICT = 200_000
"""Past this, Arrow's hash table repays its import and the conversion."""

_LONGEST_HEADER_SHOWN = 300
"""In characters, in a message."""

REMARKS = ("remark", "remarks", "note", "notes", "comment", "comments", "description")
"""The headings of columns that are for people only. So is any heading that begins with #."""


def first_appearances(codes: IntArray, size: int) -> IntArray:
    """Return the codes below `size` that occur, in order of first appearance."""
    rows = len(codes)
    first_row = np.full(size, rows, dtype=np.int32)
    np.minimum.at(first_row, codes, np.arange(rows, dtype=np.int32))
    occurring = np.count_nonzero(first_row < rows)
    return np.argsort(first_row, kind="stable")[:occurring]


@dataclass(frozen=True, eq=False)
class Labels:
    """A column of text: distinct `names`, and the position among them of each row's.

    It is `ordered` if the names have an order of their own, as those of `pandas.cut` do.
    """

    codes: IntArray
    names: Sequence[str]
    ordered: bool = False

    @classmethod
    def of(cls, cells: Iterable[Any]) -> "Labels":
        """Return the column with these cells."""
        cells = list(cells)
        cell_types = set(map(type, cells))
        if not cell_types <= {str, int}:  # 1 and True are equal, but not as labels
            cells = list(map(label, cells))
        # Each distinct cell is looked at once. Several, such as 1 and " 1", can share a name.
        code_of_cell = dict.fromkeys(cells, 0)
        code_of_name: dict[str, int] = {}
        for cell in code_of_cell:
            code_of_cell[cell] = code_of_name.setdefault(label(cell), len(code_of_name))
        codes = np.fromiter(map(code_of_cell.__getitem__, cells), np.int32, count=len(cells))
        return cls(codes, tuple(code_of_name))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Labels":
        return Labels(self.codes[rows], self.names, self.ordered)

    def at(self, row: int) -> str:
        """Return one row's label."""
        return self.names[int(self.codes[row])]

    def tolist(self) -> list[str]:
        """Return every row's label."""
        cells: list[str] = np.array(self.names, dtype=object)[self.codes].tolist()
        return cells

    def used_codes(self) -> IntArray:
        """Return the codes that occur: in their own order, or else as they first appear."""
        codes = first_appearances(self.codes, len(self.names))
        return np.sort(codes) if self.ordered else codes

    def used(self) -> tuple[str, ...]:
        """Return the names that occur, in the order of `used_codes`."""
        return tuple(Labels(self.used_codes(), self.names).tolist())

    def blank(self) -> BoolArray:
        """Return which rows are empty."""
        if "" not in self.names:
            return np.zeros(len(self), dtype=bool)
        return np.asarray(self.codes == self.names.index(""))

    def positions(self, known: Sequence[str]) -> IntArray:
        """Return where each row's label stands in `known`, or -1."""
        if not known:
            return np.full(len(self), -1, dtype=np.int32)
        in_same_order = known[: len(self.names)] == self.names
        if in_same_order:
            return self.codes.astype(np.int32)
        return _positions_among(self.names, known)[self.codes]


def label_list(name: str, given: Any, known: Collection[str] = ()) -> Labels:
    """Return one label or several as a column, spelt as in `known` where they are there."""
    values = listed(given, known)
    if any(isinstance(value, Mapping) for value in values):
        raise InputError(f"{name} is {given!r}; expected a list of labels")
    if not values or not known:
        return Labels.of(values)
    known = frozenset(known)
    return Labels.of(label_among(value, known) for value in values)


def _positions_among(names: Sequence[str], known: Sequence[str]) -> IntArray:
    """Return where each name stands in `known`, or -1."""
    if len(known) <= MOST_KEYS_FOR_DICT:
        position = dict(zip(known, range(len(known)), strict=True))
        return np.array(list(map(position.get, names, repeat(-1))), dtype=np.int32)
    import pyarrow as pa
    import pyarrow.compute as pc

    wanted = pa.array(names, pa.large_string())
    found = pc.index_in(wanted, value_set=pa.array(known, pa.large_string()))
    return np.asarray(found.fill_null(-1).to_numpy(), dtype=np.int32)


@dataclass(frozen=True)
class Schema:
    """The columns that a table may have.

    Attributes
    ----------
    labels, numbers : tuple of str
        Column names, by type.
    optional, blank : tuple of str
        The columns that may be absent, and those whose cells may be empty.
    times : tuple of str
        The columns of numbers that may hold dates, periods or durations instead.
    renamed : mapping
        The user's heading for a column, where it is not the column's name.
    others : bool
        Whether further columns are passed over. Otherwise all but remarks are refused.
    in_parts : str, optional
        A column for which, where it is absent, all further columns stand: they are its factors.
    """

    name: str
    labels: tuple[str, ...]
    numbers: tuple[str, ...]
    optional: tuple[str, ...] = ()
    blank: tuple[str, ...] = ()
    times: tuple[str, ...] = ()
    renamed: Mapping[str, str] = field(default_factory=dict)
    others: bool = False
    in_parts: str | None = None

    def headings(self) -> dict[str, str]:
        """Return the column for each heading, with case and spacing folded."""
        names = self.labels + self.numbers
        by_name = {fold(name): name for name in names if name not in self.renamed}
        by_heading = {fold(heading): name for name, heading in self.renamed.items()}
        return by_name | by_heading

    def may_stop_short(self, header: Sequence[Any]) -> bool:
        """Return whether a row may lack its last cell, which is so if that is a blank human."""
        return "human" in self.blank and [fold(cell) for cell in header[-1:]] == ["human"]

    def locate(self, header: Sequence[Any]) -> dict[str, int]:
        """Return the position of each column in a header row."""
        headings = self.headings()
        further = {
            fold(cell): label(cell)
            for cell in header
            if fold(cell) not in headings and not _is_for_people(cell)
        }
        if self.in_parts and further and self.in_parts not in map(fold, header):
            del headings[self.in_parts]
            headings |= further

        positions: dict[str, int] = {}
        for position, cell in enumerate(header):
            name = headings.get(fold(cell))
            if name in positions:
                raise InputError(f"{self.name}: the column {name!r} appears twice")
            if name is not None:
                positions[name] = position
            elif fold(cell) in further and not self.others:
                error = unknown("column", label(cell), list(headings))
                raise InputError(f"{self.name}: {error} (a column headed 'remarks' is passed over)")

        for heading, name in headings.items():
            required = name not in self.optional or name in self.renamed
            if required and name not in positions:
                present = ", ".join(filter(None, map(label, header)))[:_LONGEST_HEADER_SHOWN]
                raise InputError(f"{self.name}: no column {heading!r} among: {present}")
        return positions


def fold(heading: Any) -> str:
    """Return a heading as it is compared: ``Next State`` and ``nextState`` are ``next_state``."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", label(heading))
    return re.sub(r"[\s_-]+", "_", spaced.casefold())


def _is_for_people(heading: Any) -> bool:
    """Return whether a column holds remarks, or has no heading."""
    return fold(heading) in (*REMARKS, "") or label(heading).startswith("#")


@dataclass(frozen=True, eq=False)
class Table:
    """Equally long columns, with a name for messages."""

    name: str
    labels: Mapping[str, Labels]
    numbers: Mapping[str, FloatArray]

    def __len__(self) -> int:
        return max([*map(len, self.labels.values()), *map(len, self.numbers.values())])

    def __contains__(self, column: str) -> bool:
        return column in self.labels or column in self.numbers

    def take(self, rows: Any) -> "Table":
        """Return the given rows."""
        labels = {name: column[rows] for name, column in self.labels.items()}
        numbers = {name: column[rows] for name, column in self.numbers.items()}
        return Table(self.name, labels, numbers)

    def describe(self, row: int) -> str:
        """Return a row's labels as ``state 'low', action 'wait'``."""
        return ", ".join(f"{name} {column.at(row)!r}" for name, column in self.labels.items())

    def refuse(self, faulty: BoolArray, problem: str, column: str | None = None) -> None:
        """Raise for the first faulty row, if any, with its number in `column`."""
        if faulty.any():
            row = int(faulty.argmax())
            number = f"{column} {self.numbers[column][row]:.10g} " if column else ""
            raise InputError(f"{self.name}: {number}{problem} in the row {self.describe(row)}")

    def positions(self, column: str, known: Sequence[str], hint: str = "") -> IntArray:
        """Return where each label of a column stands in `known`; refuse any other label."""
        positions = self.labels[column].positions(known)
        if len(positions) and positions.min() < 0:
            row = int(positions.argmin())
            error = unknown(column, self.labels[column].at(row), known)
            raise InputError(f"{self.name}: in the row {self.describe(row)}: {error}{hint}")
        return positions

    def to_frame(self) -> Any:
        """Return a pandas data frame."""
        import pandas as pd

        labels = {name: column.tolist() for name, column in self.labels.items()}
        return pd.DataFrame({**labels, **self.numbers})
