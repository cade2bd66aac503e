"""Which units a dispatcher has today, and the ways to give one value for each of them."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from toc_opt.errors import InputError, listing, unknown
from toc_opt.support.arrays import BoolArray, IntArray
from toc_opt.tables.factors import distinct_rows
from toc_opt.tables.frames import is_column, is_pandas
from toc_opt.tables.labels import label
from toc_opt.tables.table import Labels

UnitId: TypeAlias = int | str
Cells: TypeAlias = NDArray[np.object_]
Form: TypeAlias = Literal["list", "mapping", "series"]


def form_of(given: Any) -> Form:
    """Return the form in which to answer a caller who gave this."""
    if isinstance(given, Mapping):
        return "mapping"
    return "series" if is_pandas(given) and hasattr(given, "index") else "list"


def checked_ids(given: Iterable[Any]) -> tuple[UnitId, ...]:
    """Return ids as whole numbers or text, which JSON keeps. The ids 7 and "7" are the same."""
    ids = tuple(map(_checked_id, given))
    names = list(map(str, ids))
    if len(set(names)) < len(names):
        [(repeated, _)] = Counter(names).most_common(1)
        raise InputError(f"two units would have the id {repeated!r}")
    return ids


def _checked_id(given: Any) -> UnitId:
    if isinstance(given, Integral) and not isinstance(given, bool):
        return int(given)
    if isinstance(given, str) and label(given):
        return label(given)
    raise InputError(f"a unit's id is {given!r}; expected a whole number or text")


def as_cells(values: Sequence[Any]) -> Cells:
    """Return an array with one cell for each value, even where the values are tuples."""
    return np.fromiter(values, dtype=object, count=len(values))


@dataclass(frozen=True, eq=False)
class Roster:
    """The units, in the caller's order.

    Attributes
    ----------
    kinds : tuple of str
        The names of the plan's kinds, whether or not a unit is of them.
    ids : tuple of int or str
    kind : ndarray of shape (units,)
    """

    kinds: tuple[str, ...]
    ids: tuple[UnitId, ...]
    kind: IntArray

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def members(self) -> list[IntArray]:
        """The positions of each kind's units."""
        return [np.flatnonzero(self.kind == kind) for kind in range(len(self.kinds))]

    @cached_property
    def _position(self) -> dict[UnitId, int]:
        """By id, and by the text of an id that is a number."""
        by_id = dict(zip(self.ids, range(len(self)), strict=True))
        return by_id | {str(unit): position for unit, position in by_id.items()}

    def position(self, unit: Any) -> int:
        """Return where the unit with an id stands."""
        name = label(unit)
        if name not in self._position:
            raise unknown("unit", name, list(map(str, self.ids)))
        return self._position[name]

    def next_ids(self, count: int) -> list[int]:
        """Return ids that go on from the largest number in use."""
        numbers = (int(name) for name in map(str, self.ids) if name.isdecimal())
        first = max(numbers, default=-1) + 1
        return list(range(first, first + count))

    def name(self, position: int) -> str:
        """Return a unit as a message names it."""
        return f"unit {self.ids[position]!r} ({self.kinds[self.kind[position]]})"

    def with_added(self, kind: int, ids: Sequence[Any]) -> "Roster":
        """Return the roster with more units of one kind at its end."""
        added = checked_ids(ids)
        for unit in added:
            if str(unit) in self._position:
                raise InputError(f"there is already a {self.name(self.position(unit))}")
        return Roster(self.kinds, self.ids + added, np.append(self.kind, np.full(len(added), kind)))

    def only(self, staying: BoolArray) -> "Roster":
        """Return the roster of some of the units."""
        return Roster(self.kinds, tuple(as_cells(self.ids)[staying]), self.kind[staying])

    def cells(
        self, what: str, given: Any, *, complete: bool, headings: Collection[str] = ()
    ) -> Cells:
        """Return one value for each unit, from a sequence, or from a mapping or table by id.

        A row of a data frame becomes a mapping from those of the `headings` that it has. Unless the
        values must be `complete`, a unit that is left out has None.
        """
        form = form_of(given)
        if form == "mapping":
            return self._by_id(what, tuple(given), list(given.values()), complete=complete)
        if form == "series":
            values = given.tolist() if given.ndim == 1 else _records(what, given, headings)
            return self._by_id(what, tuple(given.index.tolist()), values, complete=complete)
        if not is_column(given) or isinstance(given, set | frozenset):
            raise InputError(
                f"{what} is of type {type(given).__name__}; expected a list with one for each "
                "unit, or a mapping by unit"
            )
        values = _plain_list(given)
        if len(values) != len(self):
            lacking = f", and none for {self.name(len(values))}" if len(values) < len(self) else ""
            raise InputError(
                f"{what}: expected one for each of the {len(self):,} units; "
                f"there are {len(values):,}{lacking}"
            )
        return as_cells(values)

    def _by_id(
        self, what: str, keys: tuple[Any, ...], values: list[Any], *, complete: bool
    ) -> Cells:
        if keys == self.ids:
            return as_cells(values)
        positions = _coded(keys, self.position, self._position)
        times_given = np.bincount(positions, minlength=len(self))
        if (times_given > 1).any():
            raise InputError(f"{what}: {self.name(int(times_given.argmax()))} is given twice")
        if complete and not times_given.all():
            raise InputError(f"{what}: none is given for {self.name(int(times_given.argmin()))}")
        cells = np.full(len(self), None)
        cells[positions] = as_cells(values)
        return cells

    def in_form(self, form: Form, name: str, cells: Cells) -> Any:
        """Return one value for each unit as a list, a dict by id, or a series with this name."""
        if form == "list":
            return cells.tolist()
        if form == "mapping":
            return dict(zip(self.ids, cells.tolist(), strict=True))
        import pandas as pd

        return pd.Series(cells, index=self._index, name=name, dtype=object)

    @cached_property
    def _index(self) -> Any:
        import pandas as pd

        return pd.Index(list(self.ids), name="unit")

    def coded(
        self,
        cells: Cells,
        positions: IntArray,
        code: Callable[[Any], int],
        known: Mapping[str, int] | None = None,
    ) -> IntArray:
        """Return the `code` of the cells of some units. An error names the first unit at fault.

        It is quickest if all the cells are labels whose code is `known`.
        """
        values = cells[positions].tolist()
        try:
            return _coded(values, code, known or {})
        except InputError:
            for position, value in zip(positions, values, strict=True):
                try:
                    code(value)
                except InputError as error:
                    raise InputError(f"{self.name(position)}: {error}") from None
            raise


def _records(what: str, frame: Any, headings: Collection[str]) -> list[Any]:
    """Return a mapping for each row of a data frame. Rows that are alike share one."""
    if not headings:
        raise InputError(f"{what} is a data frame; expected one of its columns")
    wanted = frame.loc[:, frame.columns.isin(list(headings))]
    if wanted.shape[1] == 0:
        raise InputError(f"{what} has none of the columns {listing(list(headings))}")
    columns = [Labels.of(column.tolist()) for _, column in wanted.items()]
    sizes = [len(column.names) for column in columns]
    example, alike = distinct_rows([column.codes for column in columns], sizes, len(frame))
    return list(as_cells(wanted.iloc[example].to_dict("records"))[alike].tolist())


def _plain_list(given: Any) -> list[Any]:
    if hasattr(given, "to_pylist"):
        return list(given.to_pylist())
    if not isinstance(given, np.ndarray):
        return list(given)
    if given.ndim > 1:
        return list(map(tuple, given))
    is_time = given.dtype.kind in "mM"  # which `tolist` may turn into whole numbers
    return list(given if is_time else given.tolist())


def _coded(values: Sequence[Any], code: Callable[[Any], int], known: Mapping[Any, int]) -> IntArray:
    """Return each value's code, looking at equal values once where they have the same label."""
    with suppress(KeyError, TypeError):
        return np.fromiter(map(known.__getitem__, values), dtype=np.intp, count=len(values))
    types = set(map(type, values)) - {str, type(None)}
    equal_means_alike = types <= {int, float}  # 1 and True are equal, but not as labels
    keys = values if equal_means_alike else list(map(id, values))
    codes = {key: code(value) for key, value in dict(zip(keys, values, strict=True)).items()}
    return np.fromiter(map(codes.__getitem__, keys), dtype=np.intp, count=len(values))
