"""Factors: named columns whose values, joined by slashes, are one label."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from toc_opt.errors import InputError, listing, unknown
from toc_opt.support.arrays import BoolArray, IntArray
from toc_opt.tables.table import REMARKS, Labels, Schema, Table, fold, label

SEPARATOR = "/"
MOST_KEYS_PER_ROW = 4  # up to this, an array over all keys is quicker than sorting the rows
_RESERVED = (
    *("state", "hidden", "human", "advice", "action", "probability", "reward", "cost"),
    *("memory", "step", "decision", *REMARKS),
)


def check_names(names: Sequence[str]) -> None:
    """Refuse names that could not head a column of their own in every table."""
    folded = [fold(name) for name in names]
    for name, heading in zip(names, folded, strict=True):
        if not name[:1].isalpha():
            raise InputError(f"factors: the name {name!r} does not begin with a letter")
        if heading in _RESERVED or heading.startswith("next_"):
            raise InputError(f"factors: {name!r} has a meaning of its own in tables; rename it")
        if folded.count(heading) > 1:
            raise InputError(f"factors: {name!r} is named twice")


def in_order(values: Iterable[str]) -> tuple[str, ...]:
    """Return the distinct values: by size if all are numbers, and else as they first appear."""
    distinct = tuple(filter(None, dict.fromkeys(values)))
    try:
        numbers = all(math.isfinite(float(value)) for value in distinct)
    except ValueError:
        numbers = False
    return tuple(sorted(distinct, key=float)) if numbers else distinct


def row_keys(columns: Sequence[IntArray], sizes: Sequence[int], rows: int) -> Any:
    """Return a whole number for each row, which sorts as the rows of codes do."""
    keys = np.zeros(rows, dtype=np.int64 if math.prod(sizes) < 2**63 else object)
    for codes, size in zip(columns, sizes, strict=True):
        keys *= size
        keys += codes
    return keys


def distinct_rows(
    columns: Sequence[IntArray], sizes: Sequence[int], rows: int
) -> tuple[IntArray, IntArray]:
    """Return a row of each distinct kind, in sorted order, and the kind of each row."""
    keys = row_keys(columns, sizes, rows)
    if math.prod(sizes) > MOST_KEYS_PER_ROW * rows:
        _, example, kind = np.unique(keys, return_index=True, return_inverse=True)
        return example, kind
    row_of_key = np.full(math.prod(sizes), -1)
    row_of_key[keys] = np.arange(rows)
    occurs = row_of_key >= 0
    kind_of_key = np.cumsum(occurs) - 1
    return row_of_key[occurs], kind_of_key[keys]


def joined(columns: Sequence[Labels]) -> Labels:
    """Return each row's cells as one label, which is blank where they all are."""
    sizes = [len(column.names) for column in columns]
    example, kind = distinct_rows([column.codes for column in columns], sizes, len(columns[0]))
    cells = zip(*(column[example].tolist() for column in columns), strict=True)
    all_blank = SEPARATOR * (len(columns) - 1)
    names = tuple("" if text == all_blank else text for text in map(SEPARATOR.join, cells))
    if len(set(names)) < len(names):
        raise _ambiguous(Counter(names).most_common(1)[0][0])
    return Labels(kind.astype(np.int32), names)


def _ambiguous(text: str) -> InputError:
    return InputError(
        f"factors: the label {text!r} can be read in two ways; take the slashes out of the values"
    )


def with_factor_columns(schema: Schema, names: Sequence[str], column: str = "state") -> Schema:
    """Return a schema in which the columns `names` may stand for `column`.

    Read a table with it, and then call `join_columns`.
    """
    return replace(
        schema,
        labels=(*names, *schema.labels),
        optional=(*schema.optional, column, *names),
        blank=(*schema.blank, *(names if column in schema.blank else ())),
    )


def join_columns(table: Table, names: Sequence[str], column: str = "state") -> Table:
    """Return the table with the columns `names` joined into `column`, if it has any of them."""
    given = [name for name in names if name in table]
    if not given:
        return table
    if column in table:
        raise InputError(f"{table.name}: give the column {column!r} or {listing(given)}, not both")
    for name in (name for name in names if name not in table):
        raise InputError(f"{table.name}: no column {name!r} beside {listing(given)}")
    blanks = [table.labels[name].blank() for name in names]
    for name, blank in zip(names, blanks, strict=True):
        table.refuse(blank & ~np.logical_and.reduce(blanks), f"{name} is blank")
    others = {name: cells for name, cells in table.labels.items() if name not in names}
    whole = joined([table.labels[name] for name in names])
    return Table(table.name, {column: whole, **others}, table.numbers)


@dataclass(frozen=True)
class Factors:
    """The named parts of a label. With no `names` it is false, and labels have no parts.

    Attributes
    ----------
    names : tuple of str
    values : tuple of tuple of str
        Each factor's values, in their order.
    """

    names: tuple[str, ...] = ()
    values: tuple[tuple[str, ...], ...] = ()

    def __post_init__(self) -> None:
        check_names(self.names)

    def __len__(self) -> int:
        return len(self.names)

    @classmethod
    def of(cls, values: Mapping[str, Iterable[str]]) -> "Factors":
        """Return the factors with these names, and their values in the order given."""
        return cls(tuple(values), tuple(map(tuple, values.values())))

    def to_dict(self) -> dict[str, list[str]]:
        """Return each factor's values."""
        return dict(zip(self.names, map(list, self.values), strict=True))

    def columns(self, labels: Sequence[str]) -> dict[str, Labels]:
        """Return each label's value of each factor. The codes are positions in `values`."""
        if not self:
            return {}
        positions = [{value: at for at, value in enumerate(values)} for values in self.values]
        codes = np.empty((len(labels), len(self)), dtype=np.int32)
        for row, text in enumerate(labels):
            parts = text.split(SEPARATOR)
            if len(parts) == len(self) and all(map(dict.__contains__, positions, parts)):
                codes[row] = list(map(dict.__getitem__, positions, parts))
                continue
            readings = _readings(parts, positions)
            if (reading := next(readings, None)) is None:
                raise InputError(
                    f"factors: {text!r} is not a value of each of {listing(self.names)}, "
                    f"joined by {SEPARATOR!r}"
                )
            if next(readings, None):
                raise _ambiguous(text)
            codes[row] = reading
        return {name: Labels(codes[:, at], self.values[at]) for at, name in enumerate(self.names)}

    def label(self, values: Mapping[str, Any]) -> str:
        """Return the label that has these values. Keys that name no factor are passed over."""
        cells = []
        for name, known in zip(self.names, self.values, strict=True):
            if name not in values:
                raise InputError(
                    f"no value for the factor {name!r}; a state needs {listing(self.names)}, "
                    f"and this has {listing([str(key) for key in values]) or 'nothing'}"
                )
            if (cell := label(values[name])) not in known:
                raise unknown(name, cell, known)
            cells.append(cell)
        return SEPARATOR.join(cells)

    def chosen(self, where: str, choice: Mapping[str, Any]) -> dict[str, BoolArray]:
        """Return the values that a mapping from factor to one or several values picks."""
        if not choice:
            raise InputError(f"{where}: name a factor and its values")
        picked = {}
        for name, wanted in choice.items():
            if name not in self.names:
                cause = unknown("seen factor", str(name), self.names)
                raise InputError(f"{where}: {cause if self else 'this problem has no factors'}")
            known = self.values[self.names.index(name)]
            several = isinstance(wanted, Iterable) and not isinstance(wanted, str)
            table = Table(where, {name: Labels.of(wanted if several else [wanted])}, {})
            picked[name] = np.bincount(table.positions(name, known), minlength=len(known)) > 0
        return picked


def _readings(parts: list[str], positions: Sequence[Mapping[str, int]]) -> Iterator[list[int]]:
    """Yield each way to group the parts into a value of each factor, as values may hold slashes."""
    if not positions and not parts:
        yield []
    for cut in range(1, len(parts) + 1) if positions else ():
        if (code := positions[0].get(SEPARATOR.join(parts[:cut]))) is not None:
            yield from ([code, *rest] for rest in _readings(parts[cut:], positions[1:]))


NO_FACTORS = Factors()
