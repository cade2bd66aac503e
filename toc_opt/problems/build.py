"""Building a problem from its tables, and refusing tables that do not make one."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.arrays import BoolArray, FloatArray, IntArray, Sparse, csr, row_sums
from toc_opt.errors import InputError, suggestion
from toc_opt.problems.indexing import PairIndex, repeated, rescaling
from toc_opt.problems.options import label_list, read_rules
from toc_opt.problems.problem import Problem, check_size
from toc_opt.problems.rules import Rules, checked_number
from toc_opt.problems.structure import factored
from toc_opt.tables.read import read_table
from toc_opt.tables.table import Labels, Schema, Table

_SEEN = ("hidden", "advice")
_NEXT = ("next_hidden", "next_advice")
SCHEMAS = {
    schema.name: schema
    for schema in (
        Schema("start", ("state", *_SEEN), ("probability",), _SEEN, _SEEN),
        Schema("hidden", ("state", "hidden"), ("probability",)),
        Schema("human", ("state", *_SEEN), ("probability",), ("hidden",)),
        Schema(
            "transition",
            ("state", *_SEEN, "action", "next_state", *_NEXT),
            ("probability",),
            _SEEN + _NEXT,
            _NEXT,
        ),
        Schema("reward", ("state", *_SEEN, "action"), ("reward",), _SEEN),
        Schema("cost", ("state", *_SEEN, "action"), ("cost",), _SEEN),
    )
}


def from_frames(
    *,
    discount: float,
    start: Any,
    transition: Any,
    human: Any = None,
    hidden: Any = None,
    reward: Any = None,
    cost: Any = None,
    terminal: Sequence[Any] = (),
    name: str = "problem",
    **options: Any,
) -> Problem:
    """Build a problem from tables with the columns of a problem file.

    Each table is a data frame, a mapping from column to values, a list of records or a path.
    Give `reward` to maximise or `cost` to minimise. `options` are those of `with_rules`.
    """
    discount = checked_number("discount", discount, 0, 1)
    if (reward is None) == (cost is None):
        raise InputError("a problem needs either a reward table or a cost table")
    given = {"start": start, "hidden": hidden, "human": human, "transition": transition}
    given |= {"reward": reward, "cost": cost}
    tables = {key: read_table(x, SCHEMAS[key]) for key, x in given.items() if x is not None}
    for table in tables.values():
        if not len(table):
            raise InputError(f"{table.name}: the table has no rows")
        if "probability" in table:
            table.refuse(table.numbers["probability"] < 0, "is negative", "probability")
    ends = tuple(label_list("terminal", terminal).names)
    return _Builder(tables, ends).problem(name, discount, options)


def _in_order(columns: Sequence[Labels], without: Sequence[str] = ()) -> tuple[str, ...]:
    """Return the labels of some columns in order of first appearance."""
    found: tuple[str, ...] = tuple(without)
    for column in columns:
        if found[len(without) :] != column.names and (new := column.positions(found) < 0).any():
            found += column[new].used()
    return found[len(without) :]


class _Builder:
    """The steps from checked tables to a problem."""

    def __init__(self, tables: dict[str, Table], terminal: tuple[str, ...]) -> None:
        self.tables, self.terminal = tables, terminal
        self.payoff = "reward" if "reward" in tables else "cost"
        self.column = self._hidden_column()
        self.fresh = "hidden" if self.column == "hidden" else "human"
        self._drop_terminal_rows()
        self.states = self._states()
        self.state = {
            key: table.positions("state", self.states + terminal) for key, table in tables.items()
        }
        self.index = self._index()

    def _hidden_column(self) -> str:
        """Return whether hidden values are listed as such, or the advice stands for them."""
        named = any("hidden" in t or "next_hidden" in t for t in self.tables.values())
        for key, table in self.tables.items():
            if named and key != "human" and ("advice" in table or "next_advice" in table):
                raise InputError(
                    f"{table.name}: advice columns stand in for hidden values, and this problem "
                    "has hidden values too; use one or the other"
                )
        if named and "human" not in self.tables:
            raise InputError("the table 'human' is missing")
        return "hidden" if named else "advice"

    def _drop_terminal_rows(self) -> None:
        """Pass over the self-loops that many tools give terminal states; refuse anything more."""
        for key, table in self.tables.items():
            ended = table.labels["state"].positions(self.terminal) >= 0
            if key == "start" or not ended.any():
                continue
            if key == self.payoff:
                paid = ended & (table.numbers[key] != 0)
                table.refuse(
                    paid,
                    "cannot be earned in a terminal state; give it to the step that arrives there,",
                    key,
                )
            if key == "transition":
                leaves = table.labels["next_state"].positions(self.terminal) < 0
                leaves &= table.numbers["probability"] > 0
                table.refuse(ended & leaves, "a terminal state is left")
            self.tables[key] = table.take(~ended)

    def _states(self) -> tuple[str, ...]:
        """Return the states that have transitions, after checking that all others agree."""
        moves, payoff = self.tables["transition"], self.tables[self.payoff]
        acting = moves.labels["state"].used()
        paid = payoff.labels["state"].used()
        if not acting:
            raise InputError(f"{moves.name}: every state is terminal")
        if (
            acting != paid
            and (lone := Labels(np.arange(len(acting)), acting).positions(paid) < 0).any()
        ):
            state = acting[int(lone.argmax())]
            hint = suggestion(state, (s for s in paid if s != state))
            raise InputError(f"{payoff.name}: no row for the state {state!r} of {moves.name}{hint}")
        order = _in_order([t.labels["state"] for t in self.tables.values()], self.terminal)
        if len(order) > len(acting):
            for table in self.tables.values():
                table.positions(
                    "state", acting + self.terminal, f" (it has no rows in {moves.name})"
                )
        return order

    def _index(self) -> PairIndex:
        """Return the pairs: those that can be drawn, and those with rows of their own."""
        own = [key for key, table in self.tables.items() if self.column in table and key != "start"]
        if not own:
            raise InputError(f"the table {self.fresh!r} is missing")
        if self.fresh in own and f"next_{self.column}" not in self.tables["transition"]:
            declared = [self.fresh] + ["start"] * (self.column in self.tables["start"])
        else:
            declared = own
        hidden = _in_order([self.tables[key].labels[self.column] for key in declared], [""])
        keys = np.zeros(0, dtype=np.int64)
        for key in own:
            table = self.tables[key]
            found = self.state[key] * np.int64(len(hidden)) + table.positions(self.column, hidden)
            if key == self.fresh and len(own) > 1:
                found = found[table.numbers["probability"] > 0]
            found = found[np.append(True, found[1:] != found[:-1])[: len(found)]]
            if not np.array_equal(keys, found):
                keys = np.sort(np.append(keys, found))
                keys = keys[np.append(True, keys[1:] != keys[:-1])[: len(keys)]]
        state, value = np.divmod(keys, len(hidden))
        if (bare := np.bincount(state, minlength=len(self.states)) == 0).any():
            name = self.tables[own[0]].name
            raise InputError(f"{name}: no row for state {self.states[int(bare.argmax())]!r}")
        actions = self.tables["transition"].labels["action"].used()
        check_size("pairs times actions", len(keys) * len(actions))
        return PairIndex(self.states, hidden, actions, state, value, self.column)

    def problem(self, name: str, discount: float, options: Mapping[str, Any]) -> Problem:
        index = self.index
        rules = read_rules(index, Rules(), options)
        needed = np.ones((len(index.pair_state), len(index.actions)), dtype=bool)
        if rules.forbidden is not None:
            needed = ~rules.forbidden[index.pair_state]
        advice, human = self._human()
        reward = self._reward(needed)
        draw = self._draw()
        initial = self._initial(draw)
        transition, ending, by_state = self._transition(draw, needed)
        if by_state:
            start = np.bincount(index.pair_state, initial)[index.pair_state] * draw
            if not np.allclose(initial, start, rtol=1e-11, atol=0):
                transition, by_state = self._drawn(transition, draw), False
        problem = Problem(
            name,
            discount,
            self.states,
            self.terminal,
            index.hidden,
            advice,
            index.actions,
            index.pair_state,
            index.pair_hidden,
            initial,
            self._completed(draw) if by_state else None,
            transition,
            ending,
            human,
            reward,
            rules,
            self.payoff == "cost",
        )
        return factored(problem)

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

    def _human(self) -> tuple[tuple[str, ...], FloatArray]:
        index = self.index
        table = self.tables.get("human")
        by_advice = self.column == "advice" or table is None
        advice = index.hidden if by_advice or table is None else table.labels["advice"].used()
        check_size("pairs times advice", len(index.pair_state) * len(advice))
        human = np.zeros((len(index.pair_state), len(advice)))
        if by_advice or table is None:
            human[np.arange(len(human)), index.pair_hidden] = 1
            return advice, human
        rows, pair = index.spread(table, self.state["human"])
        cell = pair.astype(np.int64) * len(advice) + table.positions("advice", advice)[rows]
        table.take(rows).refuse(repeated(cell), "a duplicate")
        human.ravel()[cell] = table.numbers["probability"][rows]
        factors = self._sums_to_one(
            table, row_sums(human), lambda p: index.describe(p, table), True
        )
        return advice, human * factors[:, None]

    def _reward(self, needed: BoolArray) -> FloatArray:
        table = self.tables[self.payoff]
        reward = self.index.by_action(table, self.payoff, self.state[self.payoff])
        if (missing := np.isnan(reward) & needed).any():
            pair, action = np.argwhere(missing)[0]
            label = self.index.actions[action]
            used = table.labels["action"].used()
            raise InputError(
                f"{table.name}: no row for {self.index.describe(pair, table)}, action {label!r}"
                + ("" if label in used else suggestion(label, used))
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
            pair = self.index.named_pair(table.take(named), state[named], column)
            target = state.copy()
            target[named] = pair + len(drawable)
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
        index, table = self.index, self.tables["transition"]
        count, actions, onward = len(self.states), len(index.actions), f"next_{self.column}"
        hint = " (list it under terminal if it ends the episode)"
        arrives = table.positions("next_state", self.states + self.terminal, hint)
        target = self._targets(table, arrives, onward, draw)
        rows, source = index.spread(table, self.state.pop("transition"))
        source = source * actions + table.positions("action", index.actions)[rows]
        places = count + len(self.terminal)
        shape = (needed.size, places + len(draw) * (onward in table))
        cells = source.astype(np.int32, copy=False), target[rows]
        matrix = sparse.csr_array((table.numbers["probability"][rows], cells), shape=shape)
        if matrix.nnz < len(source):
            self._refuse_repeats(table.take(rows), source, target[rows], onward)
        del cells, source, target, arrives

        def where(row: int) -> str:
            return (
                f"{index.describe(row // actions, table)}, action {index.actions[row % actions]!r}"
            )

        factors = self._sums_to_one(table, row_sums(matrix), where, needed.ravel())
        matrix.data *= np.repeat(factors, np.diff(matrix.indptr))
        matrix.eliminate_zeros()
        ending = matrix[:, count:places]
        moves = matrix if shape[1] == count else matrix[:, :count]
        if onward in table:
            return self._drawn(moves, draw) + matrix[:, places:], ending, False
        return moves, ending, True
