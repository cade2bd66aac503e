"""Finding the labels of a problem in its tables, and refusing tables that disagree on them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from toc_opt.core.dynamics import check_size
from toc_opt.core.queries import Queries
from toc_opt.errors import InputError, suggestion
from toc_opt.problems.indexing import PairIndex
from toc_opt.problems.problem import NO_ADVICE
from toc_opt.support.arrays import BoolArray, IntArray
from toc_opt.tables.table import Labels, Table


def _in_order(columns: Sequence[Labels], without: Sequence[str] = ()) -> tuple[str, ...]:
    """Return the labels of some columns in order of first appearance."""
    labels: tuple[str, ...] = tuple(without)
    for column in columns:
        if labels[len(without) :] != column.names and (new := column.positions(labels) < 0).any():
            labels += column[new].used()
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
    payoff, fresh : str
        The keys of the table of rewards or costs, and of that of the fresh draw.
    column : str
        The heading of hidden values.
    state : dict
        For each table, the position of each row's state.
    """

    def __init__(
        self, tables: dict[str, Table], terminal: tuple[str, ...], humans: Mapping[str, str]
    ) -> None:
        self.tables = tables
        self.terminal = terminal
        self.humans = humans
        self.payoff = "reward" if "reward" in tables else "cost"
        self.column = self._hidden_column()
        self.fresh = "hidden" if self.column == "hidden" else "human"

        tables.update(_with_shared_state_names(tables))  # in place, to free what is replaced
        names = tables["transition"].labels["state"].names
        terminal_position = Labels(np.arange(len(names)), names).positions(terminal)
        is_terminal = terminal_position >= 0
        self._drop_terminal_rows(is_terminal)
        self._stand_in_for_human()
        order = self._state_order(is_terminal)
        self.states = tuple(Labels(order, names).tolist())

        self._position = np.full(len(names), -1, dtype=np.int32)
        self._position[order] = np.arange(len(order))
        self._position[is_terminal] = len(order) + terminal_position[is_terminal]
        self.state = {key: self.state_positions(table, "state") for key, table in tables.items()}
        self.index = self._index()

    def state_positions(self, table: Table, column: str, hint: str = "") -> IntArray:
        """Return where each row's state stands among the states and then the terminal ones."""
        positions = self._position[table.labels[column].codes]
        if positions.min(initial=0) < 0:
            table.positions(column, self.states + self.terminal, hint)  # refuses the row
        return positions

    def _hidden_column(self) -> str:
        """Return whether hidden values are listed as such, or the advice stands for them."""
        named = any("hidden" in t or "next_hidden" in t for t in self.tables.values())
        for key, table in self.tables.items():
            if (
                named
                and key not in self.humans.values()
                and ("advice" in table or "next_advice" in table)
            ):
                raise InputError(
                    f"{table.name}: advice columns stand in for hidden values, and this problem "
                    "has hidden values too; use one or the other"
                )
        if not named and len(self.humans) > 1:
            raise InputError(
                "several humans need a hidden column, for what they see and the agent does not; "
                "advice can stand in for it only where there is one human"
            )
        return "hidden" if named else "advice"

    def _drop_terminal_rows(self, is_terminal: BoolArray) -> None:
        """Pass over the self-loops that many tools give terminal states; refuse anything more."""
        if not is_terminal.any():
            return
        for key, table in self.tables.items():
            ended = is_terminal[table.labels["state"].codes]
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
                leaves = ~is_terminal[table.labels["next_state"].codes]
                leaves &= table.numbers["probability"] > 0
                table.refuse(ended & leaves, "a terminal state is left")
            self.tables[key] = table.take(~ended)

    def _stand_in_for_human(self) -> None:
        """Give a problem in which no table speaks of advice a human with nothing to say."""
        if any("advice" in table or "next_advice" in table for table in self.tables.values()):
            return
        cells = self.tables["transition"].labels["state"]
        states = Labels(np.flatnonzero(np.bincount(cells.codes)), cells.names)
        labels = {"state": states, "advice": Labels(0 * states.codes, (NO_ADVICE,))}
        self.tables["human"] = Table("human", labels, {"probability": np.ones(len(states))})

    def _state_order(self, is_terminal: BoolArray) -> IntArray:
        """Return the codes of the states that have transitions, once all tables agree on them."""
        moves = self.tables["transition"]
        payoff = self.tables[self.payoff]
        names = moves.labels["state"].names
        used = {key: table.labels["state"].used_codes() for key, table in self.tables.items()}
        acting = used["transition"]
        if not len(acting):
            raise InputError(f"{moves.name}: every state is terminal")
        unpaid = acting[~np.isin(acting, used[self.payoff], kind="table")]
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
        state = self.state[key]
        value = table.positions(self.column, hidden)
        if only_possible:
            possible = table.numbers["probability"] > 0
            state = state[possible]
            value = value[possible]
        begins_run = np.ones(len(state), dtype=bool)
        begins_run[1:] = (state[1:] != state[:-1]) | (value[1:] != value[:-1])
        return state[begins_run] * np.int64(len(hidden)) + value[begins_run]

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
            listed = self._listed_pairs(
                key, hidden, only_possible=key == self.fresh and len(own) > 1
            )
            if not np.array_equal(keys, listed):
                keys = np.sort(np.append(keys, listed))
                keys = keys[np.append(True, keys[1:] != keys[:-1])[: len(keys)]]
        state, value = np.divmod(keys, len(hidden))
        if (bare := np.bincount(state, minlength=len(self.states)) == 0).any():
            name = self.tables[own[0]].name
            raise InputError(f"{name}: no row for state {self.states[int(bare.argmax())]!r}")
        actions = self.tables["transition"].labels["action"].used()
        check_size("pairs times actions", len(keys) * len(actions))
        advice = (
            [hidden]
            if self.column == "advice"
            else [self.tables[key].labels["advice"].used() for key in self.humans.values()]
        )
        check_size("pairs times advice", len(keys) * sum(map(len, advice)))
        return PairIndex(
            states=self.states,
            hidden=hidden,
            actions=actions,
            pair_state=state,
            pair_hidden=value,
            column=self.column,
            queries=Queries(tuple(self.humans), tuple(advice)),
        )
