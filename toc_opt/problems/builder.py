"""Filling a problem with the numbers of its flat tables, and refusing those that do not fit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.core.dynamics import check_size
from toc_opt.errors import InputError, suggestion
from toc_opt.problems.indexing import repeated, rescaling
from toc_opt.problems.layout import TableLayout
from toc_opt.problems.option_reading import read_rules
from toc_opt.problems.options import Options
from toc_opt.problems.problem import Problem
from toc_opt.reductions.summing import common_draw
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, Sparse, csr, row_sums
from toc_opt.tables.table import Table


class Builder(TableLayout):
    """Fills a layout with the tables' numbers."""

    def problem(self, name: str, discount: float, options: Mapping[str, Any]) -> Problem:
        index = self.index
        rules = read_rules(index, Options(), options)
        needed = np.ones((len(index.pair_state), len(index.actions)), dtype=bool)
        if rules.forbidden is not None:
            needed = ~rules.forbidden[index.pair_state]
        says = np.hstack(list(map(self._says, self.humans.values(), index.queries.advice)))
        reward = self._reward(needed)
        draw = self._draw()
        initial = self._initial(draw)
        transition, ending, by_state = self._transition(draw, needed)
        if by_state:
            start = np.bincount(index.pair_state, initial)[index.pair_state] * draw
            if not np.allclose(initial, start, rtol=1e-11, atol=0):
                transition, by_state = self._drawn(transition, draw), False
        if not by_state:
            arrivals = sparse.vstack([sparse.csr_array(initial[None, :]), transition], format="csr")
            if (common := common_draw(arrivals, index.pair_state, len(self.states))) is not None:
                to_state = csr(
                    1.0, np.arange(len(draw)), index.pair_state, (len(draw), len(self.states))
                )
                initial = np.bincount(index.pair_state, initial)[index.pair_state] * common
                draw, transition, by_state = common, transition @ to_state, True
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
            draw=self._completed(draw) if by_state else None,
            transition=transition,
            ending=ending,
            says=says,
            reward=reward,
            rules=rules,
            minimise=self.payoff == "cost",
            factors=index.factors,
            hidden_factors=index.hidden_factors,
        )

    def _sums_to_one(self, table: Table, totals: FloatArray, where: Any, needed: Any) -> FloatArray:
        """Return the factors that rescale `totals` to one; refuse any that are far from it."""
        wrong, factors = rescaling(totals)
        if (faulty := wrong & (needed | (totals > 0))).any():
            at = int(faulty.argmax())
            if totals[at] == 0:
                raise InputError(f"{table.name}: no row with positive probability for {where(at)}")
            raise InputError(
                f"{table.name}: the probabilities for {where(at)} sum to {totals[at]:.10g}; "
                "expected 1"
            )
        return factors

    def _says(self, key: str, advice: tuple[str, ...]) -> FloatArray:
        """Return the probability of each piece of one human's advice at each pair."""
        index = self.index
        says = np.zeros((len(index.pair_state), len(advice)))
        if self.column == "advice":
            says[np.arange(len(says)), index.pair_hidden] = 1
            return says
        table = self.tables[key]
        rows, pair = index.spread(table, self.state[key])
        cell = pair.astype(np.int64) * len(advice) + table.positions("advice", advice)[rows]
        table.take(rows).refuse(repeated(cell), "a duplicate")
        says.ravel()[cell] = table.numbers["probability"][rows]
        factors = self._sums_to_one(table, row_sums(says), lambda p: index.describe(p, table), True)
        return says * factors[:, None]

    def _reward(self, needed: BoolArray) -> FloatArray:
        table = self.tables[self.payoff]
        reward = self.index.by_action(table, self.payoff, self.state[self.payoff])
        if (missing := np.isnan(reward) & needed).any():
            pair, action = np.argwhere(missing)[0]
            name = self.index.actions[action]
            used = table.labels["action"].used()
            raise InputError(
                f"{table.name}: no row for {self.index.describe(pair, table)}, action {name!r}"
                + ("" if name in used else suggestion(name, used))
            )
        return np.nan_to_num(reward if self.payoff == "reward" else -reward, copy=False)

    def _draw(self) -> FloatArray:
        """Return the fresh probability of each pair: all zero in a state that gives none."""
        index, draw = self.index, np.zeros(len(self.index.pair_state))
        if (table := self.tables.get(self.fresh)) is None:
            return draw
        state, hidden = self.state[self.fresh], table.positions(self.column, index.hidden)
        table.refuse(repeated(state * np.int64(len(index.hidden)) + hidden), "a duplicate")
        pair = index.pair(state, hidden)
        draw[pair[pair >= 0]] = table.numbers["probability"][pair >= 0]
        totals = np.bincount(index.pair_state, draw).astype(float)
        needed = f"next_{self.column}" not in self.tables["transition"]
        factors = self._sums_to_one(table, totals, lambda s: f"state {self.states[s]!r}", needed)
        return draw * factors[index.pair_state]

    def _completed(self, draw: FloatArray) -> FloatArray:
        """Return the draw, made even in states that nothing arrives in."""
        state = self.index.pair_state
        return np.where(np.bincount(state, draw)[state] > 0, draw, 1 / np.bincount(state)[state])

    def _drawn(self, by_state: Sparse, draw: FloatArray) -> Sparse:
        """Return rows over states as rows over pairs."""
        state = self.index.pair_state
        arrival = csr(draw, state, np.arange(len(state)), (len(self.states), len(state)))
        check_size("transitions between pairs", np.diff(arrival.indptr)[by_state.indices].sum())
        return by_state @ arrival

    def _targets(self, table: Table, state: IntArray, column: str, draw: FloatArray) -> IntArray:
        """Return where rows arrive, counting first states, then terminal states, then pairs."""
        count = len(self.states)
        drawable = np.bincount(self.index.pair_state, draw, count + len(self.terminal)) > 0
        drawable[count:] = True
        target = state
        if column in table:
            named = ~table.labels[column].blank() & (state < count)
            hidden = table.labels[column].positions(self.index.hidden)
            pair = self.index.pair(np.minimum(state, count - 1), hidden)
            unknown = named & ((hidden < 0) | (pair < 0))
            if unknown.any():
                self.index.named_pair(table.take(unknown), state[unknown], column)  # refuses them
            target = np.where(named, pair + len(drawable), state)
        if not drawable.all():
            lacking = np.append(~drawable, np.zeros(len(draw), dtype=bool))[target]
            table.refuse(
                lacking & (table.numbers["probability"] > 0),
                f"the table {self.fresh!r} has no {self.column} values to draw on arrival",
            )
        return target

    def _refuse_repeats(self, table: Table, source: Any, target: IntArray, column: str) -> None:
        """Refuse rows with the same source and target, but for hidden values of terminal states."""
        key = source * np.int64(target.max() + 1) + target
        if column in table:
            key = np.unique(key, return_inverse=True)[1] * len(table.labels[column].names)
            key += table.labels[column].codes
        table.refuse(repeated(key), "a duplicate")

    def _initial(self, draw: FloatArray) -> FloatArray:
        table, count = self.tables["start"], len(self.states) + len(self.terminal)
        target = self._targets(table, self.state["start"], self.column, draw)
        self._refuse_repeats(table, 0, target, self.column)
        mass = np.bincount(target, table.numbers["probability"], count + len(draw)).astype(float)
        mass *= self._sums_to_one(table, mass.sum(keepdims=True), lambda _: "all states", True)
        return np.asarray(mass[self.index.pair_state] * draw + mass[count:])

    def _transition(self, draw: FloatArray, needed: BoolArray) -> tuple[Sparse, Sparse, bool]:
        """Return transitions, endings, and whether transitions land on states."""
        index = self.index
        table = self.tables["transition"]
        states = len(self.states)
        places = states + len(self.terminal)

        def where(row: int) -> str:
            pair, action = divmod(row, len(index.actions))
            return f"{index.describe(pair, table)}, action {index.actions[action]!r}"

        matrix = self._listed_moves(table, draw)
        factors = self._sums_to_one(table, row_sums(matrix), where, needed.ravel())
        matrix.data *= np.repeat(factors, np.diff(matrix.indptr))
        matrix.eliminate_zeros()
        ending = matrix[:, states:places]
        to_states = matrix if matrix.shape[1] == states else matrix[:, :states]
        if f"next_{self.column}" not in table:
            return to_states, ending, True
        to_pairs = matrix[:, places:]
        if to_states.nnz:
            to_pairs = self._drawn(to_states, draw) + to_pairs
        return to_pairs, ending, False

    def _listed_moves(self, table: Table, draw: FloatArray) -> Sparse:
        """Return the probabilities by pair and action, and by target as `_targets` counts them."""
        index = self.index
        actions = len(index.actions)
        onward = f"next_{self.column}"
        hint = " (list it under terminal if it ends the episode)"
        target = self._targets(table, self.state_positions(table, "next_state", hint), onward, draw)
        targets = len(self.states) + len(self.terminal) + len(draw) * (onward in table)

        by_pair = self.column in table
        source = self.state.pop("transition")
        if by_pair:
            source = index.named_pair(table, source, self.column)
        else:
            index.pairs_per_row(table, source)  # refuses too many
        source = source.astype(np.int32, copy=False) * np.int32(actions)
        source += table.positions("action", index.actions)
        sources = actions * (len(draw) if by_pair else len(self.states))

        chances = table.numbers["probability"]
        matrix = sparse.csr_array((chances, (source, target)), shape=(sources, targets))
        if matrix.nnz < len(source):
            was_merged = np.bincount(source, minlength=sources) > np.diff(matrix.indptr)
            rows = np.flatnonzero(was_merged[source])
            self._refuse_repeats(table.take(rows), source[rows], target[rows], onward)
        if by_pair or len(draw) == len(self.states):
            return matrix
        return matrix[(index.pair_state[:, None] * actions + np.arange(actions)).ravel()]
