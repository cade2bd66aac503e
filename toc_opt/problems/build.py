"""Building a problem from its tables, and refusing tables that do not make one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.arrays import BoolArray, FloatArray, IntArray, Sparse, csr, row_sums
from toc_opt.core.dynamics import check_size
from toc_opt.core.queries import SOLE_HUMAN
from toc_opt.errors import InputError, suggestion
from toc_opt.problems.indexing import repeated, rescaling
from toc_opt.problems.layout import Layout
from toc_opt.problems.options import HUMAN_KEYS, check_keys, label_list, read_rules
from toc_opt.problems.problem import Problem
from toc_opt.problems.rules import Rules, checked_number
from toc_opt.reductions.summing import common_draw
from toc_opt.tables.read import read_table
from toc_opt.tables.table import Schema, Table, label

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
    discount: float | None = None,
    start: Any,
    transition: Any,
    human: Any = None,
    humans: Mapping[str, Any] | None = None,
    hidden: Any = None,
    reward: Any = None,
    cost: Any = None,
    terminal: Sequence[Any] = (),
    name: str = "problem",
    **options: Any,
) -> Problem:
    """Build a problem from tables with the columns of a problem file.

    Each table is a data frame, a mapping from column to values, a list of records or a path.

    Parameters
    ----------
    discount : float
        Give it, or the option ``average=True``.
    start, transition, human, hidden : table
    humans : mapping from name to a table, or to ``{"table": table, "budget": x, ...}``
        In place of `human`. The other keys are `budget`, `ask_cost`, `cap` and `cap_every`.
    reward, cost : table
        One of them: to maximise, or to minimise.
    terminal : list of states
    name : str
    **options
        Those of `with_rules`.
    """
    if (discount is None) != bool(options.get("average")):
        both = "average takes the place of discount; give one of them"
        raise InputError("give a discount, or average = true" if discount is None else both)
    discount = 1.0 if discount is None else checked_number("discount", discount, 0, 1)
    if (reward is None) == (cost is None):
        raise InputError("a problem needs either a reward table or a cost table")
    given = {"start": start, "hidden": hidden, "human": human, "transition": transition}
    given |= {"reward": reward, "cost": cost}
    tables = {key: read_table(x, SCHEMAS[key]) for key, x in given.items() if x is not None}
    keys = {SOLE_HUMAN: "human"}
    if humans is not None:
        if human is not None:
            raise InputError("humans takes the place of human; give one of them")
        said, options["humans"] = _read_humans(humans)
        keys = {who: "human" if len(said) == 1 else f"humans.{who}" for who in said}
        tables |= {keys[who]: table for who, table in said.items()}
    for table in tables.values():
        if not len(table):
            raise InputError(f"{table.name}: the table has no rows")
        if "probability" in table:
            table.refuse(table.numbers["probability"] < 0, "is negative", "probability")
    ends = tuple(label_list("terminal", terminal).names)
    return _Builder(tables, ends, keys).problem(name, discount, options)


def human_schema(name: str) -> Schema:
    return replace(SCHEMAS["human"], name=f"humans.{name}")


def _read_humans(humans: Any) -> tuple[dict[str, Table], dict[str, Any]]:
    """Return each human's table, and each one's own rules."""
    if (
        not isinstance(humans, Mapping)
        or not humans
        or len({*map(label, humans)} - {""}) < len(humans)
    ):
        raise InputError("humans needs a name of its own for each, as humans.NAME")
    tables, rules = {}, {}
    for name, entry in zip(map(label, humans), humans.values(), strict=True):
        entry = entry if isinstance(entry, Mapping) and "state" not in entry else {"table": entry}
        check_keys(f"humans.{name}", entry, ("table", *HUMAN_KEYS), ("table",))
        tables[name] = read_table(entry["table"], human_schema(name))
        rules[name] = {key: value for key, value in entry.items() if key != "table"}
    return tables, rules


class _Builder(Layout):
    """Fills a layout with the tables' numbers."""

    def problem(self, name: str, discount: float, options: Mapping[str, Any]) -> Problem:
        index = self.index
        rules = read_rules(index, Rules(), options)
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
            arrivals = sparse.vstack([initial[None, :], transition], format="csr")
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
