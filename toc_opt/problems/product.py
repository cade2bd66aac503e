"""Multiplying out the moves of some factors into flat tables, over what can be reached.

A first pass, `reachable_keys`, finds the pairs and counts their transitions, so a product that is
too large is refused before it is built. The second pass, here, writes the tables. A *cell* is
``source * choices + choice``, where the source is the position of a pair or of a state. A *choice*
is an action, or ``query * actions + action`` in a stage that depends on who was asked.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from toc_opt.errors import InputError, suggestion
from toc_opt.problems.layers import choice_columns, describe_human, forbidden_choices
from toc_opt.problems.moves import CHOICE, Columns, Move
from toc_opt.problems.omitted import NOTHING_HIDDEN, NOTHING_SEEN
from toc_opt.problems.process import Process, ProcessStages, reachable_keys
from toc_opt.problems.stages import KEY, SOURCE, MissingRows, MoveStage, decoded
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, csr, entry_rows
from toc_opt.tables.factors import joined
from toc_opt.tables.table import Labels, Table


class FlatProcess:
    """The reachable part of a process.

    Where the hidden factors are drawn afresh, transitions lead to states and not to pairs.

    Attributes
    ----------
    states, terminal : tuple of str
        Labels, in the order of the factors' values.
    actions : tuple of str
    """

    def __init__(self, process: Process) -> None:
        self._process = process
        self._stages = ProcessStages.of(process)
        self._keys = reachable_keys(process, self._stages)
        pair_keys = self._keys.pairs
        state_keys, pair_state = np.unique(pair_keys // process.hidden_values, return_inverse=True)
        self._state_keys = state_keys
        self._pair_state = pair_state.astype(np.int32)

        # Labelled together, so that a terminal state cannot have the label of another.
        every_key = np.append(state_keys, self._keys.terminal)
        labels = self._labels(process.seen, every_key, NOTHING_SEEN).tolist()
        self.states = tuple(labels[: len(state_keys)])
        self.terminal = tuple(labels[len(state_keys) :])
        self.actions = tuple(process.values["action"])
        if not self.states:
            raise InputError("start: every episode starts in a terminal state")
        self._pair_hidden = self._labels(
            process.hidden, pair_keys % process.hidden_values, NOTHING_HIDDEN
        )

    def tables(self, forbidden: BoolArray | None = None) -> dict[str, Table]:
        """Return the flat tables. What is `forbidden`, as `Options` holds it, may lack rows."""
        process = self._process
        tables = {process.payoff.output: self._payoff_table(forbidden)}
        tables["start"] = self._start_table()
        if self._stages.draw is not None:
            tables["hidden"] = self._draw_table(self._stages.draw, tables["start"])
        for key, move in process.advice.items():
            tables[key] = self._advice_table(key, move)
        tables["transition"] = self._transition_table(forbidden)
        return tables

    def _payoff_table(self, forbidden: BoolArray | None) -> Table:
        process = self._process
        stage = process.stage(process.factors, process.after_any_choice([process.payoff]))
        cell, _, amounts = self._outcomes_by_cell(stage, self._keys.pairs, self._by_pair(forbidden))
        key = process.payoff.output
        return Table(key, self._cell_columns(stage, cell, self._pair_columns), {key: amounts})

    def _start_table(self) -> Table:
        columns, weights = self._complete_table(self._stages.start, np.zeros(1, dtype=int))
        _, labels, weights = self._merged(columns[SOURCE], columns[KEY], weights, to_pairs=True)
        return Table("start", labels, {"probability": weights})

    def _draw_table(self, draw: MoveStage, start: Table) -> Table:
        """Return the fresh draw. In a state that only the start leads to, it is the start's."""
        columns, weights = self._complete_table(draw, self._keys.drawn_in)
        drawn = self._pair_columns(np.asarray(np.searchsorted(self._keys.pairs, columns[KEY])))
        state = start.labels["state"].codes
        mass = start.numbers["probability"]
        only_at_start = (state < len(self.states)) & ~np.isin(state, drawn["state"].codes)
        labels = {
            name: Labels(
                np.append(cells.codes, start.labels[name].codes[only_at_start]), cells.names
            )
            for name, cells in drawn.items()
        }
        share_of_state = mass / np.bincount(state, mass)[state]
        chances = np.append(weights, share_of_state[only_at_start])
        return Table("hidden", labels, {"probability": chances})

    def _advice_table(self, key: str, move: Move) -> Table:
        stage = self._process.stage(self._process.factors, [move])
        columns, weights = self._complete_table(stage, self._keys.pairs, move.output)
        advice = Labels(columns[move.output], tuple(self._process.values[move.output]))
        labels = self._pair_columns(columns[SOURCE]) | {"advice": advice}
        return Table(key, labels, {"probability": weights})

    def _transition_table(self, forbidden: BoolArray | None) -> Table:
        stages = self._stages
        source_columns: Callable[[IntArray], dict[str, Labels]]
        if stages.step_by_state is None:
            source_columns = self._pair_columns
            moves = self._outcomes_by_cell(stages.step, self._keys.pairs, self._by_pair(forbidden))
        else:  # a row with no hidden value stands for all of its state's
            source_columns = self._state_columns
            moves = self._outcomes_by_cell(stages.step_by_state, self._state_keys, forbidden)
        cell, arrival, weights = self._merged(*moves, to_pairs=stages.draw is None)
        del moves  # as long as the table, whose other columns need the room
        labels = self._cell_columns(stages.step, cell, source_columns)
        labels |= {f"next_{name}": column for name, column in arrival.items()}
        return Table("transition", labels, {"probability": weights})

    def _complete_table(
        self, stage: MoveStage, keys: Any, *kept: str
    ) -> tuple[Columns, FloatArray]:
        """Return `MoveStage.table`; refuse a case that has no row."""
        columns, weights, missing = stage.table(keys, *kept)
        if missing:
            raise self._no_row_error(missing[0], row=0)
        return columns, weights

    def _outcomes_by_cell(
        self, stage: MoveStage, sources: Any, forbidden: BoolArray | None
    ) -> tuple[IntArray, Any, FloatArray]:
        """Return each outcome's cell, key and weight. A forbidden cell that lacks a row has none.

        `sources` holds the keys of the pairs or of the states, and `forbidden` a row for each.
        """
        choices = self._choices(stage)

        def cell_of(rows: Columns) -> IntArray:
            cell: IntArray = rows[SOURCE] * choices + rows["action"]
            return cell + rows["human"] * len(self.actions) if "human" in rows else cell

        columns, weights, missing = stage.table(sources, *filter(stage.sets, CHOICE))
        cell = cell_of(columns)
        if not missing:
            return cell, columns[KEY], weights
        if forbidden is None:
            raise self._no_row_error(missing[0], row=0)
        may_lack_rows = forbidden_choices(forbidden, len(self.actions), choices).ravel()
        is_complete = np.ones(len(may_lack_rows), dtype=bool)
        for rows in missing:
            lacking = cell_of(rows.columns)
            is_excused = may_lack_rows[lacking]
            if not is_excused.all():
                raise self._no_row_error(rows, row=int(is_excused.argmin()))
            is_complete[lacking] = False
        kept = is_complete[cell]
        return cell[kept], columns[KEY][kept], weights[kept]

    def _no_row_error(self, missing: MissingRows, row: int) -> InputError:
        move = missing.move
        values = self._process.values
        case = {name: values[name][missing.columns[name][row]] for name in move.parents}
        where = ", ".join(
            describe_human(value) if name == "human" else f"{name} {value!r}"
            for name, value in case.items()
        )
        unlisted = [
            name
            for name, value in case.items()
            if name != "human" and value not in move.listed[name]
        ]
        hint = suggestion(case[unlisted[0]], move.listed[unlisted[0]]) if unlisted else ""
        return InputError(f"{move.name}: no row for {where or 'anything'}{hint}")

    def _merged(
        self, cell: IntArray, keys: Any, weights: FloatArray, *, to_pairs: bool
    ) -> tuple[IntArray, dict[str, Labels], FloatArray]:
        """Return the cell, the labels and the total weight of each cell's distinct arrivals."""
        going_on = self._keys.pairs if to_pairs else self._state_keys
        terminal = self._keys.terminal
        target = np.searchsorted(going_on, keys)
        if len(terminal):
            state = keys // self._process.hidden_values if to_pairs else keys
            nearest = np.minimum(np.searchsorted(terminal, state), len(terminal) - 1)
            target = np.where(terminal[nearest] == state, len(going_on) + nearest, target)
        shape = (
            len(self._keys.pairs) * self._choices(self._stages.step),
            len(going_on) + len(terminal),
        )
        matrix = csr(weights, cell, target, shape)
        target = matrix.indices
        return entry_rows(matrix), self._target_columns(target, to_pairs=to_pairs), matrix.data

    def _target_columns(self, target: IntArray, *, to_pairs: bool) -> dict[str, Labels]:
        """Return the labels of pairs or states. Past those are terminal states, hiding nothing."""
        states = self.states + self.terminal
        if not to_pairs:
            return {"state": Labels(target, states)}
        hidden_names = (*self._pair_hidden.names, "")
        terminal = np.arange(len(self.states), len(states))
        blank = np.full(len(terminal), len(hidden_names) - 1)
        state = np.append(self._pair_state, terminal).astype(np.int32)
        hidden = np.append(self._pair_hidden.codes, blank).astype(np.int32)
        return {
            "state": Labels(state[target], states),
            "hidden": Labels(hidden[target], hidden_names),
        }

    def _choices(self, stage: MoveStage) -> int:
        queries = len(self._process.values["human"]) if stage.sets("human") else 1
        return queries * len(self.actions)

    def _by_pair(self, by_state: BoolArray | None) -> BoolArray | None:
        return None if by_state is None else by_state[self._pair_state]

    def _labels(self, factors: Sequence[str], keys: Any, otherwise: str) -> Labels:
        """Return the label of each key of some factors, or `otherwise` if there are none."""
        if not factors:
            return Labels(np.zeros(len(keys), dtype=np.int32), (otherwise,))
        process = self._process
        codes = decoded(keys, [process.sizes[name] for name in factors])
        columns = [
            Labels(column.astype(np.int32), process.values[name])
            for name, column in zip(factors, codes, strict=True)
        ]
        return joined(columns)

    def _state_columns(self, state: IntArray) -> dict[str, Labels]:
        return {"state": Labels(state, self.states)}

    def _pair_columns(self, pair: IntArray) -> dict[str, Labels]:
        return self._state_columns(self._pair_state[pair]) | {"hidden": self._pair_hidden[pair]}

    def _cell_columns(
        self,
        stage: MoveStage,
        cell: IntArray,
        source_columns: Callable[[IntArray], dict[str, Labels]],
    ) -> dict[str, Labels]:
        source, choice = np.divmod(cell, self._choices(stage))
        humans = self._process.values["human"][1:] if stage.sets("human") else ()
        return source_columns(source) | choice_columns(choice, self.actions, humans)
