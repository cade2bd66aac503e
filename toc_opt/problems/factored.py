"""Reading a problem whose states and hidden values are written as factors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from toc_opt.errors import InputError, listing, unknown
from toc_opt.problems.indexing import repeated, rescaling
from toc_opt.problems.moves import ListedOutcomes, Move
from toc_opt.problems.option_reading import check_keys, label_list
from toc_opt.problems.product import Process
from toc_opt.problems.selection import choices_in
from toc_opt.tables.factors import (
    SEPARATOR,
    Factors,
    check_names,
    in_order,
    join_columns,
    row_keys,
    with_factor_columns,
)
from toc_opt.tables.read import read_table
from toc_opt.tables.table import Schema, Table, label

_ROW = "#row"


@dataclass(frozen=True)
class Declared:
    """What the key ``factors`` says: the names, and for some factors their values in order."""

    seen: tuple[str, ...]
    hidden: tuple[str, ...]
    values: Mapping[str, tuple[str, ...]]

    @classmethod
    def read(cls, given: Any) -> "Declared":
        check_keys("factors", given, ("seen", "hidden", "values"), ("seen",))
        seen, hidden = (
            tuple(label_list(f"factors.{key}", given.get(key, [])).tolist())
            for key in ("seen", "hidden")
        )
        if not seen:
            raise InputError("factors.seen is empty; name at least one factor that the agent sees")
        check_names(seen + hidden)
        check_keys("factors.values", given.get("values", {}), seen + hidden)
        values = {}
        for name, listed in given.get("values", {}).items():
            column = label_list(f"factors.values.{name}", listed)
            if len(column.names) < len(column) or "" in column.names:
                raise InputError(f"factors.values.{name}: a value is blank or appears twice")
            values[name] = tuple(column.names)
        return cls(seen, hidden, values)

    @property
    def names(self) -> tuple[str, ...]:
        return self.seen + self.hidden

    def small_schema(self, name: str, own: Sequence[str], number: str, *parents: str) -> Schema:
        """Return the schema of a table with the columns `own`, and any factors or `parents`."""
        optional = tuple(column for column in (*self.names, *parents) if column not in own)
        return Schema(name, (*optional, *own), (number,), optional)

    def read_flat(self, source: Any, schema: Schema) -> Table:
        """Return a flat table, in which factors' columns may stand for the labels they make up."""
        parts = {
            prefix + column: [prefix + name for name in names]
            for prefix in ("", "next_")
            for column, names in (("state", self.seen), ("hidden", self.hidden))
            if prefix + column in schema.labels
        }
        wide = schema
        for column, names in parts.items():
            wide = with_factor_columns(wide, names, column)
        table = read_table(source, wide)
        for column, names in parts.items():
            table = join_columns(table, names, column)
        schema.locate([*table.labels, *table.numbers])
        return table

    def of_labels(self, names: Sequence[str], labels: Sequence[str]) -> Factors:
        """Return some of the factors, with the values that are declared or else in the labels."""
        cells = [text.split(SEPARATOR) if len(names) > 1 else [text] for text in labels]
        cells = [row for row in cells if len(row) == len(names)]
        factors = Factors.of(
            {
                name: self.values.get(name) or in_order(row[at] for row in cells)
                for at, name in enumerate(names)
            }
        )
        factors.columns(labels)
        return factors


def read_moves(declared: Declared, given: Any) -> dict[str, Table]:
    """Return each factor's table of moves."""
    if not isinstance(given, Mapping):
        raise InputError("next needs a table for each factor, as next.NAME")
    given = {label(name): table for name, table in given.items()}
    for name in (name for name in given if name not in declared.names):
        raise InputError(f"next: {unknown('factor', name, declared.names)}")
    for name in (name for name in declared.names if name not in given):
        raise InputError(f"the table 'next.{name}' is missing; each factor needs its moves")
    parents = ("action", *(f"next_{name}" for name in declared.names))
    return {
        name: read_table(
            given[name],
            declared.small_schema(f"next.{name}", [f"next_{name}"], "probability", *parents),
        )
        for name in declared.names
    }


class FactorTables:
    """The small tables of a factored problem, as a `process` to multiply out.

    `tables` has the start, the rewards or costs, and each human's table.
    """

    def __init__(
        self, declared: Declared, tables: dict[str, Table], moves: dict[str, Table], terminal: Any
    ) -> None:
        self._start, payoff = tables["start"], "reward" if "reward" in tables else "cost"
        self._values: dict[str, Sequence[str]] = {}
        for name, table in moves.items():
            columns = [(table, name), (table, f"next_{name}"), (self._start, name)]
            values = declared.values.get(name) or in_order(
                value for own, column in columns if column in own for value in _used(own, column)
            )
            self._values[name] = self._values[f"next_{name}"] = values
        acting = [table for table in (*moves.values(), tables[payoff]) if "action" in table]
        if not acting:
            raise InputError(f"neither {payoff} nor any table of moves has a column 'action'")
        actions = (action for table in acting for action in _used(table, "action"))
        self._values["action"] = tuple(dict.fromkeys(actions))
        self.seen, self.hidden = (
            Factors.of({name: self._values[name] for name in names})
            for names in (declared.seen, declared.hidden)
        )
        advice = {}
        for key, table in tables.items():
            if "advice" in table:
                self._values["advice"] = self._values[f"#{key}"] = _used(table, "advice")
                advice[key] = replace(self._move(table, "advice"), output=f"#{key}")
        steps = _in_turn([self._move(table, f"next_{name}") for name, table in moves.items()])
        self.process = Process(
            seen=declared.seen,
            hidden=declared.hidden,
            values=self._values,
            sizes={name: len(self._values[name]) for name in declared.names},
            first=self._first(steps),
            moves=steps,
            payoff=self._payoff(tables[payoff], payoff),
            advice=advice,
            ends=self._ends(terminal),
        )

    def _coded(self, table: Table, columns: Sequence[str]) -> tuple[list[Any], Any]:
        """Return the codes in some columns, and a key for each row's."""
        codes = [table.positions(name, self._values[name]) for name in columns]
        return codes, row_keys(codes, [len(self._values[name]) for name in columns], len(table))

    def _chances(self, table: Table, parents: Sequence[str]) -> Any:
        """Return the probabilities, rescaled to sum to one for each case of the parents."""
        table.refuse(repeated(self._coded(table, list(table.labels))[1]), "a duplicate")
        case = np.unique(self._coded(table, parents)[1], return_inverse=True)[1]
        totals = np.bincount(case, table.numbers["probability"]).astype(float)
        wrong, factors = rescaling(totals)
        if (faulty := (wrong & ((totals > 0) | (not parents)))[case]).any():
            row = int(faulty.argmax())
            given = Table("", {name: table.labels[name] for name in parents}, {}).describe(row)
            raise InputError(
                f"{table.name}: the probabilities {f'for {given} ' * bool(parents)}sum to "
                f"{totals[case[row]]:.10g}; expected 1"
            )
        return table.numbers["probability"] * factors[case]

    def _move(self, table: Table, output: str) -> Move:
        parents = [name for name in table.labels if name != output]
        chances = self._chances(table, parents)
        table, chances = table.take(chances > 0), chances[chances > 0]
        codes = table.positions(output, self._values[output])
        return self._listed(table, parents, output, codes, chances)

    def _payoff(self, table: Table, key: str) -> Move:
        parents = list(table.labels)
        table.refuse(repeated(self._coded(table, parents)[1]), "a duplicate")
        return self._listed(table, parents, key, np.zeros(len(table), int), table.numbers[key])

    def _listed(
        self, table: Table, parents: Sequence[str], output: str, codes: Any, weights: Any
    ) -> Move:
        sizes = [len(self._values[name]) for name in parents]
        outcomes = ListedOutcomes(self._coded(table, parents)[1], sizes, codes, weights)
        listed = {name: _used(table, name) for name in parents}
        return Move(
            table.name, tuple(parents), output, outcomes, least=outcomes.least, listed=listed
        )

    def _first(self, steps: Sequence[Move]) -> list[Move]:
        """Return the moves that draw a row of the start, and then the factors it leaves out."""
        table = self._start
        chances = self._chances(table, ())
        rows = np.flatnonzero(chances)
        drawing = ListedOutcomes(np.zeros_like(rows), (), rows, chances[rows])
        first = [Move("start", (), _ROW, drawing)]
        for move in steps:
            if (name := move.output.removeprefix("next_")) in table:
                codes = table.positions(name, self._values[name])
                every_row = np.arange(len(table))
                reading = ListedOutcomes(every_row, [len(table)], codes, np.ones(len(table)))
                first.append(Move("start", (_ROW,), move.output, reading))
            elif earlier := [x for x in move.parents if not x.startswith("next_")]:
                raise InputError(
                    f"{table.name}: no column {name!r}, and {move.name} cannot draw its first "
                    f"value, since it depends on {listing(earlier)}"
                )
            else:
                first.append(move)
        return first

    def _ends(self, terminal: Any) -> Callable[[tuple[int, ...]], bool] | None:
        labels, choices = choices_in("terminal", terminal, self.seen, ())
        columns = self.seen.columns(labels).values()
        named = set(zip(*(column.codes.tolist() for column in columns), strict=True))
        tests = [
            [(self.seen.names.index(name), picked.tolist()) for name, picked in choice.items()]
            for choice in choices
        ]
        if not (named or tests):
            return None
        return lambda state: (
            state in named or any(all(picked[state[at]] for at, picked in test) for test in tests)
        )


def _used(table: Table, column: str) -> tuple[str, ...]:
    return table.labels[column].used()


def _in_turn(moves: Sequence[Move]) -> list[Move]:
    """Return the moves with parents ahead of their children; refuse a cycle."""
    setting = {move.output: move for move in moves}
    graph = {move.output: [name for name in move.parents if name in setting] for move in moves}
    try:
        return [setting[name] for name in TopologicalSorter(graph).static_order()]
    except CycleError as error:
        cycle = " depends on ".join(error.args[1][::-1])
        raise InputError(
            f"the moves form a cycle: {cycle}; let one of them depend on a present value"
        ) from None
