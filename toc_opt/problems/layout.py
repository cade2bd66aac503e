"""Finding the labels of a problem in its tables, and refusing tables that disagree on them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from toc_opt.core.dynamics import check_size
from toc_opt.core.queries import Queries
from toc_opt.errors import InputError, suggestion
from toc_opt.problems.indexing import PairIndex, sorted_distinct
from toc_opt.problems.omitted import (
    NOTHING_HIDDEN,
    actions_in,
    advice_stands_in,
    certain_table,
    for_each_action,
    has_column,
)
from toc_opt.problems.problem import NO_ADVICE
from toc_opt.support.arrays import BoolArray, IntArray
from toc_opt.tables.table import Labels, Table


def _in_order(columns: Sequence[Labels], without: Sequence[str] = ()) -> tuple[str, ...]:
    """Return the labels of some columns in order of first appearance."""
    labels: tuple[str, ...] = tuple(without)
    for column in columns:
        if labels[len(without) :] == column.names:
            continue
        is_new = column.positions(labels) < 0
        if is_new.any():
            labels += column[is_new].used()
    return labels[len(without) :]


def _with_shared_state_names(tables: Mapping[str, Table]) -> dict[str, Table]:
    """Return the tables with one tuple of names for all their states, so that codes compare.

    Looking up a million labels is dear, and this does it once for each distinct tuple.
    """
    columns = {
        (key, heading): table.labels[heading]
        for key, table in tables.items()
        for heading in ("state", "next_state")
        if heading in table
    }
    shared = tuple(tables["transition"].labels["state"].names)
    new_codes: dict[tuple[str, ...], IntArray | None] = {}
    for names in dict.fromkeys(tuple(column.names) for column in columns.values()):
        codes = Labels(np.arange(len(names)), names).positions(shared)
        unseen = np.flatnonzero(codes < 0)
        codes[unseen] = len(shared) + np.arange(len(unseen))
        shared += tuple(names[at] for at in unseen.tolist())
        unchanged = np.array_equal(codes, np.arange(len(names)))
        new_codes[names] = None if unchanged else codes

    labels = {key: dict(table.labels) for key, table in tables.items()}
    for (key, heading), column in columns.items():
        recoding = new_codes[tuple(column.names)]
        codes = column.codes if recoding is None else recoding[column.codes]
        labels[key][heading] = Labels(codes, shared)
    return {key: replace(table, labels=labels[key]) for key, table in tables.items()}


class TableLayout:
    """The states, pairs and actions of some tables.

    Attributes
    ----------
    tables : dict
        Without the rows of terminal states.
    humans : mapping
        The key of each human's table.
    payoff_key, draw_key : str
        The keys of the table of rewards or costs, and of that of the fresh draw.
    column : str
        The heading of hidden values.
    row_state : dict
        For each table, the position of each row's state.
    states, terminal : tuple of str
    index : PairIndex
    """

    def __init__(
        self, tables: dict[str, Table], terminal: tuple[str, ...], humans: Mapping[str, str]
    ) -> None:
        self.tables = tables
        self.terminal = terminal
        self.humans = humans
        self.payoff_key = "reward" if "reward" in tables else "cost"
        self._stand_in_for_hidden()
        self.column = self._hidden_column()
        self.draw_key = "hidden" if self.column == "hidden" else "human"

        tables.update(_with_shared_state_names(tables))  # in place, to free what is replaced
        names = tables["transition"].labels["state"].names
        terminal_position = Labels(np.arange(len(names)), names).positions(terminal)
        is_terminal = terminal_position >= 0
        self._drop_terminal_rows(is_terminal)
        self._spread_over_actions()
        self._stand_in_for_human()
        order = self._state_order(is_terminal)
        self.states = tuple(Labels(order, names).tolist())

        self._position = np.full(len(names), -1, dtype=np.int32)
        self._position[order] = np.arange(len(order))
        self._position[is_terminal] = len(order) + terminal_position[is_terminal]
        self.row_state = {
            key: self.state_positions(table, "state") for key, table in tables.items()
        }
        self.index = self._index()

    def state_positions(self, table: Table, column: str, hint: str = "") -> IntArray:
        """Return where each row's state stands among the states and then the terminal ones."""
        positions = self._position[table.labels[column].codes]
        if positions.min(initial=0) < 0:
            table.positions(column, self.states + self.terminal, hint)  # refuses the row
        return positions

    def _stand_in_for_hidden(self) -> None:
        """Give one hidden value to a problem that has several humans and hides nothing."""
        has_hidden = any(has_column(table, "hidden") for table in self.tables.values())
        hides_something = has_hidden or advice_stands_in(self.tables, self.humans.values())
        if len(self.humans) > 1 and not hides_something:
            self.tables["hidden"] = certain_table("hidden", "hidden", NOTHING_HIDDEN, self.tables)

    def _hidden_column(self) -> str:
        """Return whether hidden values are listed as such, or the advice stands for them."""
        has_hidden = any(has_column(table, "hidden") for table in self.tables.values())
        for key, table in self.tables.items():
            has_advice = key not in self.humans.values() and has_column(table, "advice")
            if has_hidden and has_advice:
                raise InputError(
                    f"{table.name}: advice columns stand in for hidden values, and this problem "
                    "has hidden values too; use one or the other"
                )
        if not has_hidden and len(self.humans) > 1:
            raise InputError(
                "several humans need a hidden column, for what they see and the agent does not; "
                "advice can stand in for it only where there is one human"
            )
        return "hidden" if has_hidden else "advice"

    def _drop_terminal_rows(self, is_terminal: BoolArray) -> None:
        """Pass over the self-loops that many tools give terminal states; refuse anything more."""
        if not is_terminal.any():
            return
        for key, table in self.tables.items():
            ended = is_terminal[table.labels["state"].codes]
            if key == "start" or not ended.any():
                continue
            if key == self.payoff_key:
                paid = ended & (table.numbers[key] != 0)
                table.refuse(
                    paid,
                    "cannot be earned in a terminal state; give it to the step that arrives there,",
                    key,
                )
            if key == "transition":
                leaves = ~is_terminal[table.labels["next_state"].codes]
                leaves &= table.numbers["probability"] > 0
                table.refuse(ended & leaves, "a terminal state is left")
            self.tables[key] = table.take(~ended)

    def _spread_over_actions(self) -> None:
        """Let a table of moves or payoffs with no column of actions hold for each of them."""
        lacking = [
            key for key in ("transition", self.payoff_key) if "action" not in self.tables[key]
        ]
        if lacking:
            actions = actions_in([self.tables["transition"]], self.tables[self.payoff_key])
            self.tables |= {key: for_each_action(self.tables[key], actions) for key in lacking}

    def _stand_in_for_human(self) -> None:
        """Give a problem in which no table speaks of advice a human with nothing to say."""
        if any(has_column(table, "advice") for table in self.tables.values()):
            return
        self.tables["human"] = certain_table("human", "advice", NO_ADVICE, self.tables)

    def _state_order(self, is_terminal: BoolArray) -> IntArray:
        """Return the codes of the states that have transitions, once all tables agree on them."""
        moves = self.tables["transition"]
        payoff = self.tables[self.payoff_key]
        names = moves.labels["state"].names
        used = {key: table.labels["state"].used_codes() for key, table in self.tables.items()}
        acting = used["transition"]
        if not len(acting):
            raise InputError(f"{moves.name}: every state is terminal")
        unpaid = acting[~np.isin(acting, used[self.payoff_key], kind="table")]
        if len(unpaid):
            state = names[unpaid[0]]
            hint = suggestion(state, payoff.labels["state"].used())
            raise InputError(f"{payoff.name}: no row for the state {state!r} of {moves.name}{hint}")
        order = Labels(np.concatenate(list(used.values())), names).used_codes()
        order = order[~is_terminal[order]]
        if len(order) > len(acting):
            known = moves.labels["state"].used() + self.terminal
            for table in self.tables.values():
                table.positions("state", known, f" (it has no rows in {moves.name})")
        return order

    def _listed_pairs(self, key: str, hidden: Sequence[str], *, only_possible: bool) -> IntArray:
        """Return ``state * len(hidden) + value`` for each run of a table's rows with one pair."""
        table = self.tables[key]
        state = self.row_state[key]
        value = table.positions(self.column, hidden)
        if only_possible:
            possible = table.numbers["probability"] > 0
            state = state[possible]
            value = value[possible]
        begins_run = np.ones(len(state), dtype=bool)
        begins_run[1:] = (state[1:] != state[:-1]) | (value[1:] != value[:-1])
        return state[begins_run] * np.int64(len(hidden)) + value[begins_run]

    def _hidden_values(self, listing_keys: Sequence[str]) -> tuple[str, ...]:
        """Return the hidden values. Where all are drawn afresh, only the draw and start add any."""
        always_drawn = f"next_{self.column}" not in self.tables["transition"]
        if always_drawn and self.draw_key in listing_keys:
            listing_keys = [self.draw_key, "start"]
        tables = [self.tables[key] for key in listing_keys]
        columns = [table.labels[self.column] for table in tables if self.column in table]
        return _in_order(columns, without=[""])

    def _pairs(self, listing_keys: Sequence[str], hidden: Sequence[str]) -> IntArray:
        """Return the pairs that can be drawn or have rows of their own, as in `_listed_pairs`."""
        pairs = np.zeros(0, dtype=np.int64)
        for key in listing_keys:
            only_possible = key == self.draw_key and len(listing_keys) > 1
            listed = self._listed_pairs(key, hidden, only_possible=only_possible)
            if not np.array_equal(pairs, listed):
                pairs = sorted_distinct(np.append(pairs, listed))
        return pairs

    def _index(self) -> PairIndex:
        listing_keys = [
            key for key, table in self.tables.items() if self.column in table and key != "start"
        ]
        if not listing_keys:
            raise InputError(f"the table {self.draw_key!r} is missing")
        hidden = self._hidden_values(listing_keys)
        state, value = np.divmod(self._pairs(listing_keys, hidden), len(hidden))
        has_no_pair = np.bincount(state, minlength=len(self.states)) == 0
        if has_no_pair.any():
            name = self.tables[listing_keys[0]].name
            raise InputError(f"{name}: no row for state {self.states[int(has_no_pair.argmax())]!r}")

        actions = self.tables["transition"].labels["action"].used()
        check_size("pairs times actions", len(state) * len(actions))
        if any("human" in table for table in self.tables.values()):
            choices = (1 + len(self.humans)) * len(actions)
            check_size("pairs times actions, alone and with each human,", len(state) * choices)
        if self.column == "advice":
            advice = [hidden]
        else:
            advice = [self.tables[key].labels["advice"].used() for key in self.humans.values()]
        check_size("pairs times advice", len(state) * sum(map(len, advice)))
        return PairIndex(
            states=self.states,
            hidden=hidden,
            actions=actions,
            pair_state=state,
            pair_hidden=value,
            column=self.column,
            queries=Queries(tuple(self.humans), tuple(advice)),
        )
