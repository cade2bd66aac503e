"""The columns of a log, in which a state is one label or a column for each factor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from toc_opt.errors import InputError
from toc_opt.problems.option_reading import check_keys
from toc_opt.tables.factors import NO_FACTORS, Factors, check_names, join_columns, values_in
from toc_opt.tables.labels import label
from toc_opt.tables.read import read_table
from toc_opt.tables.table import Labels, Schema, Table, fold, label_list

_LABELS = ("state", "human", "advice", "action", "next_state", "episode")
_NUMBERS = ("reward", "step", "probability", "ask_probability")


@dataclass(frozen=True)
class _LogSchema(Schema):
    """Finds the columns of `factors`, or in a log with no state those of every X and next_X."""

    factors: tuple[str, ...] = ()

    def factors_in(self, header: Sequence[Any]) -> tuple[str, ...]:
        folded = set(map(fold, header))
        known = self.headings()
        if self.factors or "state" in self.renamed or "state" in folded:
            return self.factors
        return tuple(
            label(cell)
            for cell in header
            if fold(cell) not in known and f"next_{fold(cell)}" in folded - known.keys()
        )

    def locate(self, header: Sequence[Any]) -> dict[str, int]:
        names = self.factors_in(header)
        check_names(names)
        plain = replace(self, in_parts=None)
        if names:
            labels = (*names, *(f"next_{name}" for name in names), *_LABELS[1:])
            plain = replace(plain, labels=labels, optional=(*self.optional, "next_state"))
        return Schema.locate(plain, header)


def log_table(
    source: Any, columns: Mapping[str, str], factors: Sequence[str]
) -> tuple[Table, Factors]:
    """Return a log with the columns state and next_state, and the factors of its states.

    Parameters
    ----------
    source, columns, factors
        As for `estimate`.
    """
    check_keys("columns", columns, _LABELS + _NUMBERS)
    schema = _LogSchema(
        name="log",
        labels=_LABELS,
        numbers=_NUMBERS,
        optional=("human", "episode", *_NUMBERS[1:]),
        blank=("human", "advice", "action", "next_state", *_NUMBERS),  # for padding
        times=("step",),
        renamed=columns,
        others=True,
        in_parts="next_state",  # so that factors' columns may be blank, as it may
        factors=tuple(label_list("factors", factors).names),
    )
    table = read_table(source, schema)
    if not len(table):
        raise InputError(f"{table.name}: there are no rows")
    names = replace(schema, renamed={}).factors_in(list(table.labels))
    return _with_joined_factors(table, names) if names else (table, NO_FACTORS)


def _with_joined_factors(table: Table, names: tuple[str, ...]) -> tuple[Table, Factors]:
    """Return the log with its factors' columns joined into state and next_state."""
    onward = [f"next_{name}" for name in names]
    values = {
        name: values_in([table.labels[name], table.labels[then]])
        for name, then in zip(names, onward, strict=True)
    }
    labels = {name: column for name, column in table.labels.items() if name != "state"}
    ending = labels.pop("next_state", None)
    table = join_columns(replace(table, labels=labels), onward, "next_state")
    table = join_columns(table, names)
    table.refuse(table.labels["state"].blank(), f"{names[0]} is blank")
    if ending is not None:  # it names the terminal states that have no values of the factors
        arrives = table.labels["next_state"]
        both = Labels.of((*arrives.names, *ending.names))
        codes = np.where(arrives.blank(), len(arrives.names) + ending.codes, arrives.codes)
        table = replace(table, labels={**table.labels, "next_state": both[codes]})
    return table, Factors.of(values)
