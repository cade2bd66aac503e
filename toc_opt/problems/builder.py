"""Filling a problem with the numbers of its flat tables, and refusing those that do not fit.

A row of `start` or `transition` leads to a *target*. Targets are numbered as the states, in which
the hidden value is then drawn afresh; then the terminal states; and then the pairs.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.core.dynamics import check_size
from toc_opt.errors import InputError, suggestion
from toc_opt.problems.indexing import repeated, rescaling
from toc_opt.problems.layers import Layers, forbidden_choices
from toc_opt.problems.layout import TableLayout
from toc_opt.problems.option_reading import read_options
from toc_opt.problems.options import Options
from toc_opt.problems.problem import Problem
from toc_opt.reductions.summing import SAME_CHANCE, common_draw
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, Sparse, csr, row_sums
from toc_opt.tables.table import Table


class Builder(TableLayout):
    """Fills a layout with the tables' numbers."""

    def problem(self, name: str, discount: float, options: Mapping[str, Any]) -> Problem:
        """Return the problem, which is fresh wherever its numbers are, however they were given."""
        index = self.index
        by_position = read_options(index, Options(), options)
        says = np.hstack(list(map(self._says, self.humans.values(), index.queries.advice)))
        reward = self._reward(by_position)
        draw = self._draw()
        initial = self._initial(draw)
        transition, ending = self._transition(draw, by_position)
        query_layer, transition, ending, reward = Layers.of(
            transition, ending, reward, len(index.actions)
        )

        lands_on_states = self._next_column not in self.tables["transition"]
        if lands_on_states and not self._starts_as_drawn(initial, draw):
            transition = self._onto_pairs(transition, draw)
            lands_on_states = False
        if not lands_on_states:
            common = self._common_draw(initial, transition)
            if common is not None:
                draw = common
                initial = self._redrawn(initial, draw)
                transition = self._onto_states(transition)
                lands_on_states = True

        return Problem(
            name=name,
            discount=discount,
            states=self.states,
            terminal=self.terminal,
            hidden=index.hidden,
            queries=index.queries,
            actions=index.actions,
            pair_state=index.pair_state,
            pair_hidden=index.pair_hidden,
            initial=initial,
            draw=self._even_where_absent(draw) if lands_on_states else None,
            transition=transition,
            ending=ending,
            says=says,
            reward=reward,
            query_layer=query_layer,
            rules=by_position,
            given_options=frozenset(options),
            minimise=self.payoff_key == "cost",
            factors=index.factors,
            hidden_factors=index.hidden_factors,
        )

    @property
    def _next_column(self) -> str:
        return f"next_{self.column}"

    @property
    def _first_pair_target(self) -> int:
        return len(self.states) + len(self.terminal)

    def _says(self, key: str, advice: tuple[str, ...]) -> FloatArray:
        """Return the probability of each piece of one human's advice at each pair."""
        index = self.index
        says = np.zeros((len(index.pair_state), len(advice)))
        if self.column == "advice":
            says[np.arange(len(says)), index.pair_hidden] = 1
            return says
        table = self.tables[key]
        rows, pair = index.rows_and_pairs(table, self.row_state[key])
        cell = pair.astype(np.int64) * len(advice) + table.positions("advice", advice)[rows]
        table.take(rows).refuse(repeated(cell), "a duplicate")
        says.ravel()[cell] = table.numbers["probability"][rows]
        scale = _scale_to_one(table, row_sums(says), lambda pair: index.describe(pair, table))
        return says * scale[:, None]

    def _needed(self, table: Table, rules: Options) -> BoolArray:
        """Return the (pair, choice) cells of a table that must have rows."""
        index = self.index
        choices = index.choices(table)
        if rules.forbidden is None:
            return np.ones((len(index.pair_state), choices), dtype=bool)
        return ~forbidden_choices(rules.forbidden, len(index.actions), choices)[index.pair_state]

    def _reward(self, rules: Options) -> FloatArray:
        key = self.payoff_key
        table = self.tables[key]
        payoff = self.index.by_action(table, key, self.row_state[key])
        missing = np.isnan(payoff) & self._needed(table, rules)
        if missing.any():
            pair, choice = np.argwhere(missing)[0]
            where = self.index.describe_choice(pair, choice, table)
            name = self.index.actions[choice % len(self.index.actions)]
            used = table.labels["action"].used()
            hint = "" if name in used else suggestion(name, used)
            raise InputError(f"{table.name}: no row for {where}{hint}")
        return np.nan_to_num(payoff if key == "reward" else -payoff, copy=False)

    def _draw(self) -> FloatArray:
        """Return the fresh probability of each pair: all zero in a state that gives none."""
        index = self.index
        draw = np.zeros(len(index.pair_state))
        if self.draw_key not in self.tables:
            return draw
        table = self.tables[self.draw_key]
        state = self.row_state[self.draw_key]
        hidden = table.positions(self.column, index.hidden)
        table.refuse(repeated(state * np.int64(len(index.hidden)) + hidden), "a duplicate")
        pair = index.pair(state, hidden)
        is_pair = pair >= 0
        draw[pair[is_pair]] = table.numbers["probability"][is_pair]
        scale = _scale_to_one(
            table,
            np.bincount(index.pair_state, draw).astype(float),
            lambda state: f"state {self.states[state]!r}",
            needed=self._next_column not in self.tables["transition"],
        )
        return draw * scale[index.pair_state]

    def _initial(self, draw: FloatArray) -> FloatArray:
        table = self.tables["start"]
        target = self._targets(table, self.row_state["start"], self.column, draw)
        _refuse_repeats(table, source=0, target=target, column=self.column)
        targets = self._first_pair_target + len(draw)
        mass = np.bincount(target, table.numbers["probability"], targets).astype(float)
        mass *= _scale_to_one(table, mass.sum(keepdims=True), lambda _: "all states")
        return np.asarray(mass[self.index.pair_state] * draw + mass[self._first_pair_target :])

    def _transition(self, draw: FloatArray, rules: Options) -> tuple[Sparse, Sparse]:
        """Return transitions and endings. They land on pairs if the table has a column for that."""
        index = self.index
        table = self.tables["transition"]
        states = len(self.states)

        def describe(row: int) -> str:
            pair, choice = divmod(row, index.choices(table))
            return index.describe_choice(pair, choice, table)

        matrix = self._listed_moves(table, draw)
        needed = self._needed(table, rules).ravel()
        scale = _scale_to_one(table, row_sums(matrix), describe, needed=needed)
        matrix.data *= np.repeat(scale, np.diff(matrix.indptr))
        matrix.eliminate_zeros()
        ending = matrix[:, states : self._first_pair_target]
        to_states = matrix if matrix.shape[1] == states else matrix[:, :states]
        if self._next_column not in table:
            return to_states, ending
        to_pairs = matrix[:, self._first_pair_target :]
        if to_states.nnz:
            to_pairs = self._onto_pairs(to_states, draw) + to_pairs
        return to_pairs, ending

    def _listed_moves(self, table: Table, draw: FloatArray) -> Sparse:
        """Return the probability of each target, by pair and choice."""
        index = self.index
        choices = index.choices(table)
        pairs = len(index.pair_state)
        hint = " (list it under terminal if it ends the episode)"
        target = self.state_positions(table, "next_state", hint)
        target = self._targets(table, target, self._next_column, draw)
        targets = self._first_pair_target
        if self._next_column in table:
            targets += pairs

        by_pair = self.column in table
        source = self.row_state.pop("transition")  # it is long, and is overwritten here
        if by_pair:
            source = index.named_pair(table, source, self.column)
        else:
            index.pairs_per_row(table, source)  # refuses too many
        source = source.astype(np.int32, copy=False) * np.int32(choices)
        source += index.choice_of_rows(table)
        sources = choices * (pairs if by_pair else len(self.states))

        chances = table.numbers["probability"]
        matrix = sparse.csr_array((chances, (source, target)), shape=(sources, targets))
        if matrix.nnz < len(source):
            was_merged = np.bincount(source, minlength=sources) > np.diff(matrix.indptr)
            rows = np.flatnonzero(was_merged[source])
            _refuse_repeats(table.take(rows), source[rows], target[rows], self._next_column)
        if by_pair or pairs == len(self.states):
            return matrix
        row_of_state = index.pair_state[:, None] * choices + np.arange(choices)
        return matrix[row_of_state.ravel()]

    def _targets(self, table: Table, state: IntArray, column: str, draw: FloatArray) -> IntArray:
        """Return each row's target, given the `state` it leads to and its hidden value's column."""
        index = self.index
        states = len(self.states)
        target = state
        if column in table:
            names_pair = ~table.labels[column].blank() & (state < states)
            hidden = table.labels[column].positions(index.hidden)
            pair = index.pair(np.minimum(state, states - 1), hidden)
            is_unknown = names_pair & ((hidden < 0) | (pair < 0))
            if is_unknown.any():
                index.named_pair(table.take(is_unknown), state[is_unknown], column)  # refuses them
            target = np.where(names_pair, pair + self._first_pair_target, state)

        lacks_draw = np.zeros(self._first_pair_target + len(draw), dtype=bool)
        lacks_draw[:states] = np.bincount(index.pair_state, draw, states) == 0
        if lacks_draw.any():
            table.refuse(
                lacks_draw[target] & (table.numbers["probability"] > 0),
                f"the table {self.draw_key!r} has no {self.column} values to draw on arrival",
            )
        return target

    def _redrawn(self, initial: FloatArray, draw: FloatArray) -> FloatArray:
        """Return the start with the same states, and with hidden values as in the draw."""
        state = self.index.pair_state
        return np.asarray(np.bincount(state, initial)[state] * draw)

    def _starts_as_drawn(self, initial: FloatArray, draw: FloatArray) -> bool:
        return np.allclose(initial, self._redrawn(initial, draw), rtol=SAME_CHANCE, atol=0)

    def _common_draw(self, initial: FloatArray, to_pairs: Sparse) -> FloatArray | None:
        """Return the hidden values' chances in each state, if every arrival there has the same."""
        arrivals = sparse.vstack([sparse.csr_array(initial[None, :]), to_pairs], format="csr")
        return common_draw(arrivals, self.index.pair_state, len(self.states))

    def _even_where_absent(self, draw: FloatArray) -> FloatArray:
        """Return the draw, made even in states that nothing arrives in."""
        state = self.index.pair_state
        has_draw = np.bincount(state, draw) > 0
        even = 1 / np.bincount(state)
        return np.where(has_draw[state], draw, even[state])

    def _onto_pairs(self, to_states: Sparse, draw: FloatArray) -> Sparse:
        state = self.index.pair_state
        arrival = csr(draw, state, np.arange(len(state)), (len(self.states), len(state)))
        check_size("transitions between pairs", np.diff(arrival.indptr)[to_states.indices].sum())
        return to_states @ arrival

    def _onto_states(self, to_pairs: Sparse) -> Sparse:
        state = self.index.pair_state
        return to_pairs @ csr(1.0, np.arange(len(state)), state, (len(state), len(self.states)))


def _scale_to_one(
    table: Table,
    totals: FloatArray,
    describe: Callable[[int], str],
    *,
    needed: BoolArray | bool = True,
) -> FloatArray:
    """Return what rescales `totals` to one; refuse any far from it, but for an unneeded zero."""
    is_far, scale = rescaling(totals)
    faulty = is_far & (needed | (totals > 0))
    if not faulty.any():
        return scale
    at = int(faulty.argmax())
    if totals[at] == 0:
        raise InputError(f"{table.name}: no row with positive probability for {describe(at)}")
    raise InputError(
        f"{table.name}: the probabilities for {describe(at)} sum to {totals[at]:.10g}; expected 1"
    )


def _refuse_repeats(table: Table, source: IntArray | int, target: IntArray, column: str) -> None:
    """Refuse rows with the same source and target, but for hidden values of terminal states."""
    key = source * np.int64(target.max() + 1) + target
    if column in table:
        hidden = table.labels[column]
        _, rank = np.unique(key, return_inverse=True)  # small enough to be multiplied again
        key = rank * len(hidden.names) + hidden.codes
    table.refuse(repeated(key), "a duplicate")
