"""Multiplying out the moves of some factors into flat tables, over what can be reached.

A first pass finds the pairs and counts their transitions, keeping none of those, so a product
that is too large is refused before it is built. A second pass writes the tables.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from toc_opt.errors import InputError, suggestion
from toc_opt.problems.moves import (
    KEY,
    SOURCE,
    Gap,
    ListedOutcomes,
    Move,
    MoveStage,
    check_pairs,
    decoded,
)
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, csr, entry_rows
from toc_opt.tables.factors import joined
from toc_opt.tables.table import Labels, Table

_BATCH = 4000
NOTHING_HIDDEN = "none"
"""The one hidden value of a process that has no hidden factors."""


@dataclass(frozen=True, kw_only=True)
class Process:
    """Variables with whole-number codes, and the moves that set them.

    Attributes
    ----------
    seen, hidden : tuple of str
        The factors. Moves set ``next_FACTOR``, and may depend on ``action``.
    values : mapping from variable to its labels
        A factor's may grow as moves are made, up to its entry in `sizes`.
    first, moves : sequence of Move
        Those of the start, and of a step, with parents ahead of their children.
    payoff : Move
        Its one outcome has the reward, or the cost, as its weight.
    advice : mapping from the key of a human's table to a Move
    ends : callable, optional
        Whether the state with these codes of the seen factors is terminal.
    """

    seen: tuple[str, ...]
    hidden: tuple[str, ...]
    values: Mapping[str, Sequence[str]]
    sizes: Mapping[str, int]
    first: Sequence[Move]
    moves: Sequence[Move]
    payoff: Move
    advice: Mapping[str, Move]
    ends: Callable[[tuple[int, ...]], bool] | None = None


def _next(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(f"next_{name}" for name in names)


class FlatProcess:
    """The reachable part of a process. `states` and `terminal` are labels, in the factors' order.

    Where the hidden factors are drawn afresh, transitions lead to states and not to pairs.
    """

    def __init__(self, process: Process) -> None:
        self.process = process
        seen, hidden, factors = process.seen, process.hidden, process.seen + process.hidden
        self._sizes = {name: process.sizes[name] for name in factors}
        self._sizes |= dict(zip(_next(factors), list(self._sizes.values()), strict=True))
        self._span = int(np.prod([self._sizes[name] for name in hidden], dtype=object))
        drawn = [move for move in process.moves if move.output in _next(hidden)]
        others = [move for move in process.moves if move not in drawn]
        fresh = all({*move.parents} <= {*_next(factors)} for move in drawn) and not any(
            {*move.parents} & {*_next(hidden)} for move in others
        )
        self._actions = len(process.values["action"])
        action = np.arange(self._actions)
        every_action = ListedOutcomes(np.zeros_like(action), (), action, np.ones(self._actions))
        self._choice = Move("action", (), "action", every_action)
        moves, arrival = (others, seen) if fresh else (process.moves, factors)
        self._start = MoveStage((), process.first, _next(factors), self._sizes)
        self._step = MoveStage(factors, [self._choice, *moves], _next(arrival), self._sizes)
        self._step_by_state = None
        if fresh and not any({*move.parents} & {*hidden} for move in moves):
            self._step_by_state = MoveStage(seen, [self._choice, *moves], _next(seen), self._sizes)
        self._draw = MoveStage(_next(seen), drawn, _next(factors), self._sizes) if fresh else None
        pairs, arrived, ended = self._explore()
        kind = self._start.key_type
        self._pairs, self._ended = (np.array(sorted(keys), dtype=kind) for keys in (pairs, ended))
        self._states, pair_state = np.unique(self._pairs // self._span, return_inverse=True)
        self._pair_state = pair_state.astype(np.int32)
        self._arrived = np.array(sorted(arrived), dtype=kind)
        both = self._labels(seen, np.append(self._states, self._ended)).tolist()
        self.states, self.terminal = tuple(both[: len(self._states)]), both[len(self._states) :]
        if not self.states:
            raise InputError("start: every episode starts in a terminal state")
        self._hidden = self._labels(hidden, self._pairs % self._span)

    def _explore(self) -> tuple[set[int], set[int], set[int]]:
        """Return the keys of the pairs, of the states drawn in, and of the terminal states."""
        pairs: set[int] = set()
        arrived: set[int] = set()
        ended: set[int] = set()
        ends, sizes = self.process.ends, [self._sizes[name] for name in self.process.seen]

        def going_on(keys: set[int], span: int) -> set[int]:
            if ends is None:
                return keys
            over = {key for key in keys if ends(tuple(decoded(key // span, sizes)))}
            ended.update(key // span for key in over)
            return keys - over

        # If nothing ends, each outcome is a pair that has transitions of its own.
        onward = self._step.least if ends is None else 0
        new = going_on(self._start.reached({0}, onward), self._span)
        waiting: list[int] = []
        while new or waiting:
            pairs |= new
            check_pairs(len(pairs) + len(ended))
            self._step.expect(new)
            waiting += new
            # The newest pairs lead to most that is unknown, so an excess shows soonest this way.
            new = self._step.reached(set(waiting[-_BATCH:]), onward)
            del waiting[-_BATCH:]
            if self._draw:
                states = going_on(new - arrived, 1)
                arrived |= states
                self._draw.expect(states)
                new = self._draw.reached(states, onward) - pairs
            else:
                new = going_on(new - pairs, self._span)
        return pairs, arrived, ended

    def _labels(self, factors: Sequence[str], keys: Any) -> Labels:
        if not factors:
            return Labels(np.zeros(len(keys), dtype=np.int32), (NOTHING_HIDDEN,))
        codes = decoded(keys, [self._sizes[name] for name in factors])
        return joined(
            [
                Labels(column.astype(np.int32), self.process.values[name])
                for name, column in zip(factors, codes, strict=True)
            ]
        )

    def tables(self, forbidden: BoolArray | None = None) -> dict[str, Table]:
        """Return the flat tables. What is `forbidden`, by state and action, may lack rows."""
        process, factors = self.process, self.process.seen + self.process.hidden
        stage = MoveStage(factors, [self._choice, process.payoff], (), self._sizes)
        forbidden_by_pair = None if forbidden is None else forbidden[self._pair_state]
        cell, _, amounts = self._by_action(stage, self._pairs, forbidden_by_pair)
        key = process.payoff.output
        tables = {key: Table(key, self._cells(cell, self._of_pairs), {key: amounts})}
        tables["start"] = self._start_table()
        if self._draw:
            tables["hidden"] = self._draw_table(self._draw, tables["start"])
        for key, move in process.advice.items():
            stage = MoveStage(factors, [move], (), self._sizes)
            rows, weights, gaps = stage.table(self._pairs, move.output)
            self._refuse(gaps)
            advice = Labels(rows[move.output], tuple(process.values[move.output]))
            labels = self._of_pairs(rows[SOURCE]) | {"advice": advice}
            tables[key] = Table(key, labels, {"probability": weights})
        if self._step_by_state is None:
            cell, arrivals, weights = self._moves(self._step, self._pairs, forbidden_by_pair)
            labels = self._cells(cell, self._of_pairs)
        else:  # a row with no hidden value stands for all of its state's
            cell, arrivals, weights = self._moves(self._step_by_state, self._states, forbidden)
            labels = self._cells(cell, self._of_states)
        labels |= {f"next_{name}": column for name, column in arrivals.items()}
        return tables | {"transition": Table("transition", labels, {"probability": weights})}

    def _moves(
        self, stage: MoveStage, sources: Any, forbidden: BoolArray | None
    ) -> tuple[IntArray, dict[str, Labels], FloatArray]:
        """Return each transition's cell of source and action, its arrival and its probability."""
        cell, keys, weights = self._by_action(stage, sources, forbidden)
        return self._merged(cell, keys, weights, to_pairs=not self._draw)

    def _of_states(self, state: IntArray) -> dict[str, Labels]:
        return {"state": Labels(state, self.states)}

    def _of_pairs(self, pair: IntArray) -> dict[str, Labels]:
        return self._of_states(self._pair_state[pair]) | {"hidden": self._hidden[pair]}

    def _cells(
        self, cell: IntArray, of_sources: Callable[[IntArray], dict[str, Labels]]
    ) -> dict[str, Labels]:
        source, action = np.divmod(cell, self._actions)
        actions = tuple(self.process.values["action"])
        return of_sources(source) | {"action": Labels(action, actions)}

    def _by_action(
        self, stage: MoveStage, sources: Any, forbidden: BoolArray | None
    ) -> tuple[IntArray, Any, FloatArray]:
        """Return each outcome's cell of source and action, its key and its weight.

        `sources` holds the keys of the pairs or of the states, and `forbidden` a row for each.
        """
        rows, weights, gaps = stage.table(sources, "action")
        cell = rows[SOURCE] * self._actions + rows["action"]
        if not gaps:
            return cell, rows[KEY], weights
        complete = np.ones((len(sources), self._actions), dtype=bool)
        for gap in gaps:
            source = gap.rows[SOURCE]
            action = gap.rows["action"]
            if forbidden is None:
                self._refuse([gap])
            elif not (excused := forbidden[source, action]).all():
                self._refuse([gap], int(excused.argmin()))
            complete[source, action] = False
        kept = complete.ravel()[cell]
        return cell[kept], rows[KEY][kept], weights[kept]

    def _refuse(self, gaps: Sequence[Gap], row: int = 0) -> None:
        for move, rows in gaps:
            values = {name: self.process.values[name] for name in move.parents}
            cells = {name: known[rows[name][row]] for name, known in values.items()}
            where = ", ".join(f"{name} {cell!r}" for name, cell in cells.items())
            hints = (
                suggestion(cell, move.listed[name])
                for name, cell in cells.items()
                if cell not in move.listed[name]
            )
            raise InputError(f"{move.name}: no row for {where or 'anything'}{next(hints, '')}")

    def _merged(
        self, source: IntArray, keys: Any, weights: FloatArray, *, to_pairs: bool
    ) -> tuple[IntArray, dict[str, Labels], FloatArray]:
        """Return each source's distinct arrivals. In a terminal state nothing is hidden."""
        going = self._pairs if to_pairs else self._states
        target = np.searchsorted(going, keys)
        if len(self._ended):
            state = keys // self._span if to_pairs else keys
            end = np.minimum(np.searchsorted(self._ended, state), len(self._ended) - 1)
            target = np.where(self._ended[end] == state, len(going) + end, target)
        shape = len(self._pairs) * self._actions, len(going) + len(self._ended)
        matrix = csr(weights, source, target, shape)
        names, target = (*self.states, *self.terminal), matrix.indices
        if not to_pairs:
            return entry_rows(matrix), {"state": Labels(target, names)}, matrix.data
        ends, hidden = np.arange(len(self._ended)), self._hidden
        state = np.append(self._pair_state, len(self.states) + ends).astype(np.int32)
        codes = np.append(hidden.codes, 0 * ends + len(hidden.names)).astype(np.int32)
        labels = {"state": Labels(state, names), "hidden": Labels(codes, (*hidden.names, ""))}
        return entry_rows(matrix), {name: x[target] for name, x in labels.items()}, matrix.data

    def _start_table(self) -> Table:
        rows, weights, gaps = self._start.table(np.zeros(1, dtype=int))
        self._refuse(gaps)
        _, labels, weights = self._merged(rows[SOURCE], rows[KEY], weights, to_pairs=True)
        return Table("start", labels, {"probability": weights})

    def _draw_table(self, draw: MoveStage, start: Table) -> Table:
        """Return the fresh draw. In a state that only the start leads to, it is the start's."""
        rows, weights, gaps = draw.table(self._arrived)
        self._refuse(gaps)
        drawn = self._of_pairs(np.asarray(np.searchsorted(self._pairs, rows[KEY])))
        state, mass = start.labels["state"].codes, start.numbers["probability"]
        alone = (state < len(self.states)) & ~np.isin(state, drawn["state"].codes)
        labels = {
            name: Labels(np.append(x.codes, start.labels[name].codes[alone]), x.names)
            for name, x in drawn.items()
        }
        shares = (mass / np.bincount(state, mass)[state])[alone]
        return Table("hidden", labels, {"probability": np.append(weights, shares)})
