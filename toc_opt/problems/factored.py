"""Reading a problem whose states and hidden values are written as factors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from toc_opt.errors import InputError, listing, unknown
from toc_opt.problems.indexing import repeated, rescaling
from toc_opt.problems.layers import with_known_humans
from toc_opt.problems.moves import CHOICE, ListedOutcomes, Move
from toc_opt.problems.omitted import actions_in
from toc_opt.problems.option_reading import check_keys
from toc_opt.problems.process import Process
from toc_opt.problems.selection import labels_and_choices
from toc_opt.support.arrays import FloatArray, IntArray
from toc_opt.tables.factors import (
    Factors,
    check_names,
    in_order,
    join_columns,
    row_keys,
    values_in,
    with_factor_columns,
)
from toc_opt.tables.labels import SEPARATOR, label
from toc_opt.tables.read import read_table
from toc_opt.tables.table import Schema, Table, label_list

_START_ROW = "#row"
"""The variable whose value is a row of the start. No factor's name can begin with #."""


@dataclass(frozen=True)
class DeclaredFactors:
    """What the key ``factors`` says: the names, and for some factors their values in order."""

    seen: tuple[str, ...]
    hidden: tuple[str, ...]
    values: Mapping[str, tuple[str, ...]]

    @classmethod
    def read(cls, given: Any) -> "DeclaredFactors":
        check_keys("factors", given, ("seen", "hidden", "values"))
        seen = tuple(label_list("factors.seen", given.get("seen", [])).tolist())
        hidden = tuple(label_list("factors.hidden", given.get("hidden", [])).tolist())
        if not seen and not hidden:
            raise InputError("factors is empty; name at least one, as seen or as hidden")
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

    def read_small(self, source: Any, flat: Schema) -> Table:
        """Return a table that names only the factors that it depends on, in place of a flat one."""
        required = () if "advice" in flat.optional else ("advice",)
        optional = (*self.names, *CHOICE) if "action" in flat.labels else self.names
        schema = Schema(
            flat.name, optional + required, flat.numbers, optional=optional, blank=("human",)
        )
        return read_table(source, schema)

    def read_move(self, source: Any, factor: str) -> Table:
        """Return a factor's table of moves."""
        other_next = (f"next_{name}" for name in self.names if name != factor)
        parents = (*self.names, *CHOICE, *other_next)
        labels = (*parents, f"next_{factor}")
        schema = Schema(
            f"next.{factor}", labels, ("probability",), optional=parents, blank=("human",)
        )
        return read_table(source, schema)

    def read_flat(self, source: Any, schema: Schema) -> Table:
        """Return a flat table, in which factors' columns may stand for the labels they make up."""
        parts_of = {
            "state": self.seen,
            "hidden": self.hidden,
            "next_state": tuple(f"next_{name}" for name in self.seen),
            "next_hidden": tuple(f"next_{name}" for name in self.hidden),
        }
        wholes = [column for column in parts_of if column in schema.labels]
        wide = schema
        for column in wholes:
            wide = with_factor_columns(wide, parts_of[column], column)
        table = read_table(source, wide)
        for column in wholes:
            table = join_columns(table, parts_of[column], column)
        schema.locate([*table.labels, *table.numbers])  # refuses a column given in neither way
        return table

    def of_labels(self, names: Sequence[str], labels: Sequence[str]) -> Factors:
        """Return some of the factors, with the values that are declared or else in the labels."""
        rows = [text.split(SEPARATOR) if len(names) > 1 else [text] for text in labels]
        rows = [row for row in rows if len(row) == len(names)]  # some values may hold slashes
        values = {
            name: self.values.get(name) or in_order(row[at] for row in rows)
            for at, name in enumerate(names)
        }
        factors = Factors.of(values)
        factors.columns(labels)  # refuses a label that is not made of those values
        return factors


def read_moves(declared: DeclaredFactors, given: Any) -> dict[str, Table]:
    """Return each factor's table of moves."""
    if not isinstance(given, Mapping):
        raise InputError("next needs a table for each factor, as next.NAME")
    sources = {label(name): source for name, source in given.items()}
    for name in sources:
        if name not in declared.names:
            raise InputError(f"next: {unknown('factor', name, declared.names)}")
    for name in declared.names:
        if name not in sources:
            raise InputError(f"the table 'next.{name}' is missing; each factor needs its moves")
    return {name: declared.read_move(sources[name], name) for name in declared.names}


class FactorTables:
    """The small tables of a factored problem, as a `process` to multiply out.

    `tables` has the start, the rewards or costs, and each human's table.

    Attributes
    ----------
    seen, hidden : Factors
    process : Process
    """

    def __init__(
        self,
        declared: DeclaredFactors,
        tables: dict[str, Table],
        moves: dict[str, Table],
        terminal: Any,
        humans: tuple[str, ...],
    ) -> None:
        payoff_key = "reward" if "reward" in tables else "cost"
        self._values = _factor_values(declared, tables["start"], moves)
        self._values["action"] = actions_in(list(moves.values()), tables[payoff_key])
        self._values["human"] = ("", *humans)
        moves = {name: with_known_humans(table, humans) for name, table in moves.items()}
        payoff = with_known_humans(tables[payoff_key], humans)
        self.seen = Factors.of({name: self._values[name] for name in declared.seen})
        self.hidden = Factors.of({name: self._values[name] for name in declared.hidden})
        advice = {
            key: self._advice_move(key, table) for key, table in tables.items() if "advice" in table
        }
        step = _parents_first([self._move(table, f"next_{name}") for name, table in moves.items()])
        self.process = Process(
            seen=declared.seen,
            hidden=declared.hidden,
            values=self._values,
            sizes={name: len(self._values[name]) for name in declared.names},
            first=self._first_moves(tables["start"], step),
            moves=step,
            payoff=self._payoff_move(payoff, payoff_key),
            advice=advice,
            is_terminal=self._terminal_test(terminal),
        )

    def _row_keys(self, table: Table, columns: Sequence[str]) -> Any:
        codes = [table.positions(name, self._values[name]) for name in columns]
        return row_keys(codes, [len(self._values[name]) for name in columns], len(table))

    def _refuse_duplicates(self, table: Table) -> None:
        table.refuse(repeated(self._row_keys(table, list(table.labels))), "a duplicate")

    def _chances(self, table: Table, parents: Sequence[str]) -> FloatArray:
        """Return the probabilities, rescaled to sum to one for each case of the parents."""
        self._refuse_duplicates(table)
        _, case = np.unique(self._row_keys(table, parents), return_inverse=True)
        totals = np.bincount(case, table.numbers["probability"]).astype(float)
        faulty, scale = rescaling(totals)
        if parents:  # a case with no weight counts as left out, which matters only if it is reached
            faulty &= totals > 0
        if faulty.any():
            row = int(faulty[case].argmax())
            given = Table("", {name: table.labels[name] for name in parents}, {}).describe(row)
            which = f"the probabilities for {given}" if parents else "the probabilities"
            raise InputError(f"{table.name}: {which} sum to {totals[case[row]]:.10g}; expected 1")
        return np.asarray(table.numbers["probability"] * scale[case])

    def _move(self, table: Table, output: str) -> Move:
        parents = [name for name in table.labels if name != output]
        chances = self._chances(table, parents)
        is_possible = chances > 0
        table = table.take(is_possible)
        codes = table.positions(output, self._values[output])
        return self._listed_move(table, parents, output, codes, chances[is_possible])

    def _advice_move(self, key: str, table: Table) -> Move:
        """Return a human's table as a move. Each human's advice is a variable of its own."""
        variable = f"#{key}"
        self._values[variable] = table.labels["advice"].used()
        self._values["advice"] = self._values[variable]  # for reading this table's column
        return replace(self._move(table, "advice"), output=variable)

    def _payoff_move(self, table: Table, key: str) -> Move:
        self._refuse_duplicates(table)
        codes = np.zeros(len(table), dtype=int)
        return self._listed_move(table, list(table.labels), key, codes, table.numbers[key])

    def _listed_move(
        self,
        table: Table,
        parents: Sequence[str],
        output: str,
        codes: IntArray,
        weights: FloatArray,
    ) -> Move:
        sizes = [len(self._values[name]) for name in parents]
        outcomes = ListedOutcomes(self._row_keys(table, parents), sizes, codes, weights)
        listed = {name: table.labels[name].used() for name in parents}
        return Move(
            table.name, tuple(parents), output, outcomes, fewest=outcomes.fewest, listed=listed
        )

    def _first_moves(self, start: Table, step: Sequence[Move]) -> list[Move]:
        """Return the moves that draw a row of the start, and then the factors it leaves out."""
        chances = self._chances(start, parents=())
        possible_rows = np.flatnonzero(chances)
        any_row = ListedOutcomes.without_parents(possible_rows, chances[possible_rows])
        first = [Move("start", (), _START_ROW, any_row)]
        rows = len(start)
        for move in step:
            factor = move.output.removeprefix("next_")
            present_parents = [name for name in move.parents if not name.startswith("next_")]
            if factor in start:
                codes = start.positions(factor, self._values[factor])
                as_in_row = ListedOutcomes(np.arange(rows), [rows], codes, np.ones(rows))
                first.append(Move("start", (_START_ROW,), move.output, as_in_row))
            elif present_parents:
                raise InputError(
                    f"{start.name}: no column {factor!r}, and {move.name} cannot draw its first "
                    f"value, since it depends on {listing(present_parents)}"
                )
            else:
                first.append(move)
        return first

    def _terminal_test(self, terminal: Any) -> Callable[[tuple[int, ...]], bool] | None:
        """Return the test of a state's codes, or None if no state is terminal."""
        labels, choices = labels_and_choices("terminal", terminal, self.seen, states=())
        if not labels and not choices:
            return None
        if not self.seen:
            raise InputError("terminal needs a seen factor, since the agent sees an episode end")
        columns = self.seen.columns(labels).values()
        named = set(zip(*(column.codes.tolist() for column in columns), strict=True))
        conditions = [
            [(self.seen.names.index(name), wanted.tolist()) for name, wanted in choice.items()]
            for choice in choices
        ]

        def is_terminal(state: tuple[int, ...]) -> bool:
            if state in named:
                return True
            return any(all(wanted[state[at]] for at, wanted in terms) for terms in conditions)

        return is_terminal


def _factor_values(
    declared: DeclaredFactors, start: Table, moves: Mapping[str, Table]
) -> dict[str, Sequence[str]]:
    """Return the values of each factor, under its own name and under that of its next value."""
    values: dict[str, Sequence[str]] = {}
    for name, own in moves.items():
        places = [(own, name), (own, f"next_{name}"), (start, name)]
        columns = [table.labels[heading] for table, heading in places if heading in table]
        values[name] = declared.values.get(name) or values_in(columns)
        values[f"next_{name}"] = values[name]
    return values


def _parents_first(moves: Sequence[Move]) -> list[Move]:
    """Return the moves with parents ahead of their children; refuse a cycle."""
    by_output = {move.output: move for move in moves}
    graph = {move.output: [name for name in move.parents if name in by_output] for move in moves}
    try:
        return [by_output[name] for name in TopologicalSorter(graph).static_order()]
    except CycleError as error:
        cycle = " depends on ".join(error.args[1][::-1])
        raise InputError(
            f"the moves form a cycle: {cycle}; let one of them depend on a present value"
        ) from None
