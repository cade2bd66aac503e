"""Finding the labels of a problem in its tables, and refusing tables that disagree on them."""

from collections.abc import Mapping, Sequence

import numpy as np

from toc_opt.core.dynamics import check_size
from toc_opt.core.queries import Queries
from toc_opt.errors import InputError, suggestion
from toc_opt.problems.indexing import PairIndex
from toc_opt.problems.problem import NO_ADVICE
from toc_opt.tables.table import Labels, Table


def _in_order(columns: Sequence[Labels], without: Sequence[str] = ()) -> tuple[str, ...]:
    """Return the labels of some columns in order of first appearance."""
    labels: tuple[str, ...] = tuple(without)
    for column in columns:
        if labels[len(without) :] != column.names and (new := column.positions(labels) < 0).any():
            labels += column[new].used()
    return labels[len(without) :]


class Layout:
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
        self.tables, self.terminal, self.humans = tables, terminal, humans
        self.payoff = "reward" if "reward" in tables else "cost"
        self.column = self._hidden_column()
        self.fresh = "hidden" if self.column == "hidden" else "human"
        self._drop_terminal_rows()
        self._stand_in_for_human()
        self.states = self._states()
        self.state = {
            key: table.positions("state", self.states + terminal) for key, table in tables.items()
        }
        self.index = self._index()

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

    def _stand_in_for_human(self) -> None:
        """Give a problem in which no table speaks of advice a human with nothing to say."""
        if any("advice" in table or "next_advice" in table for table in self.tables.values()):
            return
        cells = self.tables["transition"].labels["state"]
        states = Labels(np.flatnonzero(np.bincount(cells.codes)), cells.names)
        labels = {"state": states, "advice": Labels(0 * states.codes, (NO_ADVICE,))}
        self.tables["human"] = Table("human", labels, {"probability": np.ones(len(states))})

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
            listed = self.state[key] * np.int64(len(hidden)) + table.positions(self.column, hidden)
            if key == self.fresh and len(own) > 1:
                listed = listed[table.numbers["probability"] > 0]
            listed = listed[np.append(True, listed[1:] != listed[:-1])[: len(listed)]]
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
