"""Factors: named columns whose values, joined by slashes, are one label."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from toc_opt.errors import InputError, listing, unknown
from toc_opt.support.arrays import BoolArray, IntArray
from toc_opt.tables.labels import SEPARATOR, label_among
from toc_opt.tables.table import REMARKS, Labels, Schema, Table, fold, label_list

MOST_KEYS_PER_ROW = 4
"""Up to this, an array over all keys is quicker than sorting the rows."""

_RESERVED_HEADINGS = (
    "state",
    "hidden",
    "human",
    "advice",
    "action",
    "probability",
    "reward",
    "cost",
    "memory",
    "step",
    "decision",
    *REMARKS,
)


def check_names(names: Sequence[str]) -> None:
    """Refuse names that could not head a column of their own in every table."""
    folded = [fold(name) for name in names]
    for name, heading in zip(names, folded, strict=True):
        if not name[:1].isalpha():
            raise InputError(f"factors: the name {name!r} does not begin with a letter")
        if heading in _RESERVED_HEADINGS or heading.startswith("next_"):
            raise InputError(f"factors: {name!r} has a meaning of its own in tables; rename it")
        if folded.count(heading) > 1:
            raise InputError(f"factors: {name!r} is named twice")


def in_order(values: Iterable[str]) -> tuple[str, ...]:
    """Return the distinct values: by size if all are numbers, and else as they first appear."""
    distinct = tuple(value for value in dict.fromkeys(values) if value)
    try:
        all_numbers = all(math.isfinite(float(value)) for value in distinct)
    except ValueError:
        all_numbers = False
    return tuple(sorted(distinct, key=float)) if all_numbers else distinct


def values_in(columns: Sequence[Labels]) -> tuple[str, ...]:
    """Return a factor's values in some columns: in their own order, or else `in_order`."""
    own_order = [name for column in columns if column.ordered for name in column.names]
    values = in_order(name for column in columns for name in column.used())
    rank = {name: at for at, name in enumerate(dict.fromkeys(own_order))}
    return tuple(sorted(values, key=lambda name: rank.get(name, len(rank))))


def row_keys(columns: Sequence[IntArray], sizes: Sequence[int], rows: int) -> Any:
    """Return a whole number for each row, which sorts as the rows of codes do."""
    fits_in_64_bits = math.prod(sizes) <= np.iinfo(np.int64).max
    keys = np.zeros(rows, dtype=np.int64 if fits_in_64_bits else object)
    for codes, size in zip(columns, sizes, strict=True):
        keys *= size
        keys += codes
    return keys


def distinct_rows(
    columns: Sequence[IntArray], sizes: Sequence[int], rows: int
) -> tuple[IntArray, IntArray]:
    """Return a row of each distinct kind, in sorted order, and the kind of each row."""
    keys = row_keys(columns, sizes, rows)
    possible_keys = math.prod(sizes)
    if possible_keys > MOST_KEYS_PER_ROW * rows:
        _, example, kind = np.unique(keys, return_index=True, return_inverse=True)
        return example, kind
    row_of_key = np.full(possible_keys, -1)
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
        [(repeated, _)] = Counter(names).most_common(1)
        raise _ambiguous(repeated)
    return Labels(kind.astype(np.int32), names)


def _ambiguous(text: str) -> InputError:
    return InputError(
        f"factors: the label {text!r} can be read in two ways; take the slashes out of the values"
    )


def with_factor_columns(schema: Schema, names: Sequence[str], column: str = "state") -> Schema:
    """Return a schema in which the columns `names` may stand for `column`.

    Read a table with it, and then call `join_columns`.
    """
    blank_parts = names if column in schema.blank else ()
    return replace(
        schema,
        labels=(*names, *schema.labels),
        optional=(*schema.optional, column, *names),
        blank=(*schema.blank, *blank_parts),
    )


def join_columns(table: Table, names: Sequence[str], column: str = "state") -> Table:
    """Return the table with the columns `names` joined into `column`, if it has any of them."""
    given = [name for name in names if name in table]
    if not given:
        return table
    if column in table:
        raise InputError(f"{table.name}: give the column {column!r} or {listing(given)}, not both")
    for name in names:
        if name not in table:
            raise InputError(f"{table.name}: no column {name!r} beside {listing(given)}")
    blanks = [table.labels[name].blank() for name in names]
    has_some_value = ~np.logical_and.reduce(blanks)
    for name, blank in zip(names, blanks, strict=True):
        table.refuse(blank & has_some_value, f"{name} is blank")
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
        code_of = [{value: code for code, value in enumerate(values)} for values in self.values]
        codes = np.empty((len(labels), len(self)), dtype=np.int32)
        for row, text in enumerate(labels):
            parts = text.split(SEPARATOR)
            # This runs for every state, and mapping over the dictionaries is the quickest way.
            one_part_each = len(parts) == len(code_of)
            if one_part_each and all(map(dict.__contains__, code_of, parts)):
                codes[row] = list(map(dict.__getitem__, code_of, parts))
            else:
                codes[row] = self._only_reading(text, code_of)
        return {name: Labels(codes[:, at], self.values[at]) for at, name in enumerate(self.names)}

    def _only_reading(self, text: str, code_of: Sequence[Mapping[str, int]]) -> list[int]:
        """Return the codes of a label whose values may themselves hold slashes."""
        readings = list(islice(_readings(text.split(SEPARATOR), code_of), 2))
        if not readings:
            raise InputError(
                f"factors: {text!r} is not a value of each of {listing(self.names)}, "
                f"joined by {SEPARATOR!r}"
            )
        if len(readings) > 1:
            raise _ambiguous(text)
        return readings[0]

    def label(self, values: Mapping[str, Any]) -> str:
        """Return the label that has these values. Keys that name no factor are passed over."""
        cells = []
        for name, known in zip(self.names, self.values, strict=True):
            if name not in values:
                raise InputError(
                    f"no value for the factor {name!r}; a state needs {listing(self.names)}, "
                    f"and this has {listing([str(key) for key in values]) or 'nothing'}"
                )
            cell = label_among(values[name], known)
            if cell not in known:
                raise unknown(name, cell, known)
            cells.append(cell)
        return SEPARATOR.join(cells)

    def chosen(self, where: str, choice: Mapping[str, Any]) -> dict[str, BoolArray]:
        """Return the values that a mapping from factor to one or several values picks."""
        if not choice:
            raise InputError(f"{where}: name a factor and its values")
        if not self:
            raise InputError(f"{where}: this problem has no factors")
        picked = {}
        for name, wanted in choice.items():
            if name not in self.names:
                raise InputError(f"{where}: {unknown('seen factor', str(name), self.names)}")
            known = self.values[self.names.index(name)]
            cells = label_list(where, wanted, known)
            positions = Table(where, {name: cells}, {}).positions(name, known)
            picked[name] = np.bincount(positions, minlength=len(known)) > 0
        return picked


def _readings(parts: list[str], code_of: Sequence[Mapping[str, int]]) -> Iterator[list[int]]:
    """Yield the codes of each way to group the parts into one value of each factor."""
    if not code_of:
        if not parts:
            yield []
        return
    for cut in range(1, len(parts) + 1):
        first_code = code_of[0].get(SEPARATOR.join(parts[:cut]))
        if first_code is not None:
            for later_codes in _readings(parts[cut:], code_of[1:]):
                yield [first_code, *later_codes]


NO_FACTORS = Factors()
