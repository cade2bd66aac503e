"""A policy in the user's labels: a rule for each memory value and state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.core.queries import NOBODY, SOLE_HUMAN, Queries
from toc_opt.errors import InputError, listing
from toc_opt.support.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    Sparse,
    csr,
    entry_rows,
    freeze,
    row_sums,
)
from toc_opt.tables.factors import NO_FACTORS, Factors, in_order, joined
from toc_opt.tables.table import Labels, Table, fold


def with_the_rest_alone(asks: FloatArray) -> FloatArray:
    """Return (rule, query) chances in which nobody has what the humans leave, as in a file."""
    asks = asks.copy()
    total = row_sums(asks[:, NOBODY + 1 :])
    asks[:, NOBODY] = np.where(total < 1 - 1e-14, 1 - total, 0)
    return asks


def _choices(act: FloatArray) -> Sparse:
    """Return the (rules, signals, actions) weights as a matrix with a column for each action."""
    entry = np.flatnonzero(act != 0).astype(np.int32)
    row = entry // np.int32(act.shape[2])
    action = entry - row * np.int32(act.shape[2])
    rows = act.shape[0] * act.shape[1]
    first = np.zeros(rows + 1, dtype=np.int32)
    np.cumsum(np.bincount(row, minlength=rows), out=first[1:])
    return sparse.csr_array((act.reshape(-1)[entry], action, first), shape=(rows, act.shape[2]))


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Policy:
    """For each memory value and state: whom to ask, and then how to act and what to remember.

    A *table* is the policy with one memory value. The constructor makes a table for one human;
    `toc_opt.load_policy` reads any policy.

    Parameters
    ----------
    states, advice, actions : sequence of str
    ask : array of shape (states,)
        The probability of asking.
    alone : array of shape (states, actions)
    advised : array of shape (states, advice, actions)
    horizon : int, optional
        Where set, the rule depends on the step, counted from 0, and states are ``state@step``.

    Attributes
    ----------
    memories : tuple of str
        With a horizon, the last has no rules: the episode is then over.
    start : ndarray of shape (memories,)
        The probability of each first memory.
    node_memory, node_state : ndarray of shape (rules,)
        Sorted, by memory and then by state.
    asks : ndarray of shape (rules, queries)
        The probability of asking nobody, and then of asking each human.
    choices : sparse array of shape (rules * signals, memories * actions)
        The probability of each next memory and action. A row that is never used may be empty.
    factors : Factors
        The `names` and ordered `values` of the factors of a state. It is false if there are none.
    """

    states: tuple[str, ...]
    queries: Queries
    actions: tuple[str, ...]
    memories: tuple[str, ...]
    start: FloatArray
    node_memory: IntArray
    node_state: IntArray
    asks: FloatArray
    choices: Sparse
    horizon: int | None
    factors: Factors

    def __init__(
        self,
        states: Sequence[str],
        advice: Sequence[str],
        actions: Sequence[str],
        ask: Any,
        alone: Any,
        advised: Any,
        horizon: int | None = None,
    ) -> None:
        ask, alone, advised = (np.array(part, dtype=float) for part in (ask, alone, advised))
        _check_part("ask", ask, states, ())
        _check_part("alone", alone, states, (len(actions),))
        _check_part("advised", advised, states, (len(advice), len(actions)))
        table = Policy.table(
            tuple(states),
            Queries((SOLE_HUMAN,), (tuple(advice),)),
            tuple(actions),
            np.column_stack([1 - ask, ask]),
            np.concatenate([alone[:, None], advised], axis=1),
        )
        self.__dict__.update((table if horizon is None else table.by_step(horizon)).__dict__)

    @classmethod
    def assembled(cls, **parts: Any) -> "Policy":
        """Return the policy with these attributes."""
        policy, parts = object.__new__(cls), {"factors": NO_FACTORS} | parts
        policy.__dict__.update({part.name: parts[part.name] for part in fields(cls)})
        freeze(*parts.values())
        return policy

    def but(self, **changes: Any) -> "Policy":
        """Return the policy with some attributes changed."""
        return self.assembled(**(self.__dict__ | changes))

    @classmethod
    def table(
        cls,
        states: tuple[str, ...],
        queries: Queries,
        actions: tuple[str, ...],
        ask: FloatArray,
        act: FloatArray,
    ) -> "Policy":
        """Return the table with `ask` by (state, query) and `act` by (state, signal, action)."""
        return cls.assembled(
            states=states,
            queries=queries,
            actions=actions,
            memories=("",),
            start=np.ones(1),
            node_memory=np.zeros(len(ask), dtype=np.int32),
            node_state=np.arange(len(ask)),
            asks=ask.copy(),
            choices=_choices(act),
            horizon=None,
        )

    def by_step(self, horizon: int) -> "Policy":
        """Return a table over ``state@step``, as format 1 has it, with the step as its memory."""
        parts = [label.rpartition("@") for label in self.states]
        for label, (_, at, digits) in zip(self.states, parts, strict=True):
            if not (at and digits.isdecimal() and len(digits) < 10 and int(digits) < horizon):
                raise InputError(
                    f"policy: {label!r} is not of the form state@step, with a step below {horizon}"
                )
        state, step = (
            Labels.of(part[0] for part in parts),
            np.array([int(part[2]) for part in parts]),
        )
        if horizon > step.max() + 1:
            raise InputError(f"policy: the horizon is {horizon}, and no rule is for its last step")
        order, signals = np.lexsort((state.codes, step)), len(self.queries.of_signal)
        rows = self.choices[(order[:, None] * signals + np.arange(signals)).ravel()]
        then = (step[order][entry_rows(rows) // signals] + 1) * len(self.actions) + rows.indices
        shape = rows.shape[0], (horizon + 1) * len(self.actions)
        return self.but(
            states=tuple(state.names),
            memories=tuple(map(str, range(horizon + 1))),
            start=np.eye(1, horizon + 1)[0],
            node_memory=step[order],
            node_state=state.codes[order],
            asks=self.asks[order],
            choices=sparse.csr_array((rows.data, then, rows.indptr), shape=shape),
            horizon=horizon,
        )

    def __repr__(self) -> str:
        rules = "rules" if self.remembers else "states"
        return f"<Policy: asks in {np.count_nonzero(self.ask):,} of {len(self.ask):,} {rules}>"

    @property
    def remembers(self) -> bool:
        """Whether the policy has any memory but the step of a horizon."""
        return len(self.memories) > 1 + (self.horizon or 0)

    @property
    def format(self) -> int:
        """The oldest file format that can hold the policy."""
        return 2 if self.remembers or self.queries.named else 1

    @property
    def advice(self) -> tuple[str, ...]:
        return self.queries.all_advice

    @cached_property
    def ask(self) -> FloatArray:
        """Each rule's probability of asking anyone."""
        return np.minimum(row_sums(self.asks[:, NOBODY + 1 :]), 1.0)

    @cached_property
    def act(self) -> FloatArray:
        """The probability of each action by rule and signal, whatever is remembered next."""
        rows, actions = self.choices, len(self.actions)
        merged = csr(rows.data, entry_rows(rows), rows.indices % actions, (rows.shape[0], actions))
        return np.asarray(merged.toarray().reshape(len(self.asks), -1, actions))

    @property
    def alone(self) -> FloatArray:
        return self.act[:, NOBODY]

    @property
    def advised(self) -> FloatArray:
        return self.act[:, NOBODY + 1 :]

    @property
    def randomised(self) -> BoolArray:
        """Which rules choose at random, in a part that is used."""
        mixes = np.diff(self.choices.indptr).reshape(len(self.asks), -1) > 1
        used = self.asks[:, self.queries.of_signal] > 0
        return np.asarray((self.asks.max(axis=1) < 1) | (mixes & used).any(axis=1))

    @cached_property
    def state_columns(self) -> dict[str, Labels]:
        """Each factor's value in each of `states`, coded by its place in the factor's order."""
        return self.factors.columns(self.states)

    def state_label(self, values: Mapping[str, Any]) -> str:
        """Return the label of the state that has these values of the factors.

        Parameters
        ----------
        values : mapping from factor to value
            Keys that name no factor are passed over, so a whole record may be given.
        """
        if not self.factors:
            raise InputError("the policy's states have no factors; give the label of a state")
        return self.factors.label(values)

    def with_factors(self, factors: Factors) -> "Policy":
        """Return the policy with its states labelled as a problem with these factors has them.

        Parameters
        ----------
        factors : Factors
            The policy's own are matched to them by name, in whatever order its columns came.
        """
        if not factors or factors == self.factors:
            return self
        own = [fold(name) for name in self.factors.names]
        wanted = [fold(name) for name in factors.names]
        if own and sorted(own) != sorted(wanted):
            raise InputError(
                f"the policy has the factors {listing(self.factors.names)}, and the problem has "
                f"{listing(factors.names)}"
            )
        states = self.states
        if own:
            columns = dict(zip(own, self.state_columns.values(), strict=True))
            states = tuple(joined([columns[name] for name in wanted]).tolist())
        return self.but(states=states, factors=factors)

    def rule_labels(self, rules: Any = slice(None)) -> list[str]:
        """Return the state of some rules, followed by ``@`` and the memory if there is any.

        Parameters
        ----------
        rules : positions, optional
            By default, all of them.
        """
        states = Labels(self.node_state[rules], self.states).tolist()
        if len(self.memories) == 1:
            return states
        memories = Labels(self.node_memory[rules], self.memories).tolist()
        return [f"{state}@{memory}" for state, memory in zip(states, memories, strict=True)]

    def to_dict(self) -> dict[str, Any]:
        """Return the value of the key ``policy`` in a policy file of its `format`."""
        return self._rules_by_state() if self.format == 1 else self._rules_by_memory()

    def _rules_by_state(self) -> dict[str, Any]:
        actions = Labels(self.choices.indices % len(self.actions), self.actions).tolist()
        entries = list(zip(actions, self.choices.data.tolist(), strict=True))
        rows = (dict(entries[a:b]) for a, b in pairwise(self.choices.indptr.tolist()))
        advice = self.advice
        return {
            label: {"ask": ask, "alone": next(rows), "advised": {x: next(rows) for x in advice}}
            for label, ask in zip(self.rule_labels(), self.ask.tolist(), strict=True)
        }

    def _rules_by_memory(self) -> dict[str, Any]:
        memories, humans = tuple(name or "m0" for name in self.memories), self.queries.humans
        then, action = np.divmod(self.choices.indices, len(self.actions))
        columns = Labels(action, self.actions), Labels(then, memories), self.choices.data
        entries = list(map(list, zip(*(column.tolist() for column in columns), strict=True)))
        rows = (entries[a:b] for a, b in pairwise(self.choices.indptr.tolist()))
        advice = self.queries.signals()[NOBODY + 1 :]
        rules: dict[str, dict[str, Any]] = {}
        for memory, state, asks in zip(
            self.node_memory.tolist(), self.node_state.tolist(), self.asks.tolist(), strict=True
        ):
            ask, alone = dict(zip(humans, asks[NOBODY + 1 :], strict=True)), next(rows)
            advised: dict[str, dict[str, Any]] = {}
            for human, word in advice:
                if choices := next(rows):
                    advised.setdefault(human, {})[word] = choices
            rule = {"ask": ask, "alone": alone, "advised": advised}
            rules.setdefault(memories[memory], {})[self.states[state]] = rule
        start = {memories[at]: float(self.start[at]) for at in np.flatnonzero(self.start)}
        return {"start": start, "rules": rules}

    def to_table(self) -> Table:
        """Return a row for each probability, with the columns of a policy table."""
        signals, humans = len(self.queries.of_signal), len(self.queries.humans)
        rule, signal = np.divmod(entry_rows(self.choices), signals)
        then, action = np.divmod(self.choices.indices, len(self.actions))
        asking, asked = np.divmod(np.arange(len(self.asks) * humans), humans)
        first = np.flatnonzero(self.start * self.remembers)
        order = np.argsort(np.concatenate([0 * first - 1, asking, rule]), kind="stable")

        def column(names: Sequence[str], start: Any, ask: Any, choice: Any) -> Labels:
            parts = zip((start, ask, choice), (first, asking, rule), strict=True)
            codes = np.concatenate([np.broadcast_to(part, len(like)) for part, like in parts])
            return Labels(codes[order] + 1, ("", *names))

        memory = column(self.memories, first, self.node_memory[asking], self.node_memory[rule])
        labels = {
            "memory": memory,
            "state": column(self.states, -1, self.node_state[asking], self.node_state[rule]),
            "step": memory,
            "decision": column(("ask", "alone", "advised", "start"), 3, 0, 1 + (signal != NOBODY)),
            "human": column(self.queries.humans, -1, asked, self.queries.of_signal[signal] - 1),
            "advice": column(self.advice, -1, -1, self.queries.signal_advice.codes[signal] - 1),
            "action": column(self.actions, -1, -1, action),
            "next_memory": column(self.memories, -1, -1, then),
        }
        absent = {"memory", "next_memory"} if not self.remembers else {"step"}
        absent |= {"step"} if not self.horizon else set()
        absent |= {"human"} if not self.queries.named else set()
        weights = [self.start[first], self.asks[:, NOBODY + 1 :].ravel(), self.choices.data]
        kept = {name: x for name, x in labels.items() if name not in absent}
        table = Table("policy", kept, {"probability": np.concatenate(weights)[order]})
        return self._by_factor(table) if self.factors else table

    def _by_factor(self, table: Table) -> Table:
        """Return a policy table with a column for each factor in place of the state.

        Where the rows do not show a factor's values in their order, rows ahead of them list it.
        """
        state = table.labels["state"].codes
        labels: dict[str, Labels] = {}
        for name, cells in table.labels.items():
            parts = self.state_columns if name == "state" else {}
            labels |= {
                factor: Labels(np.append(0, part.codes + 1)[state], ("", *part.names))
                for factor, part in parts.items()
            } or {name: cells}
        probability = table.numbers["probability"]
        for factor, values in self.factors.to_dict().items():
            if list(in_order(labels[factor].used())) == values:
                continue
            decisions = (*dict.fromkeys((*labels["decision"].names, "value")),)
            labels["decision"] = Labels(labels["decision"].codes, decisions)
            ahead: dict[str, Any] = {
                factor: 1 + np.arange(len(values)),
                "decision": len(decisions) - 1,
            }
            labels = {
                name: Labels(
                    np.append(np.broadcast_to(ahead.get(name, 0), len(values)), x.codes), x.names
                )
                for name, x in labels.items()
            }
            probability = np.append(np.full(len(values), np.nan), probability)
        return Table(table.name, labels, {"probability": probability})

    def to_frame(self) -> Any:
        """Return `to_table` as a pandas data frame."""
        return self.to_table().to_frame()


def _check_part(
    name: str, values: FloatArray, states: Sequence[str], rest: tuple[int, ...]
) -> None:
    if values.shape != (shape := (len(states), *rest)):
        raise InputError(f"policy: {name} has shape {values.shape}; expected {shape}")
    if (outside := ~((values >= 0) & (values <= 1))).any():
        at = np.argwhere(outside)[0]
        raise InputError(
            f"policy: {name} in state {states[at[0]]!r} has the probability "
            f"{values[tuple(at)]:.10g}; expected a number in [0, 1]"
        )
    if rest and (wrong := np.abs((totals := values.sum(axis=-1)) - 1) > 1e-9).any():
        at = np.argwhere(wrong)[0]
        raise InputError(
            f"policy: {name} in state {states[at[0]]!r} sums to {totals[tuple(at)]:.10g}; "
            "expected 1"
        )
