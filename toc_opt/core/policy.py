"""A policy in the user's labels: a rule for each memory value and state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.core.policy_arrays import MemoryParts, PolicyArrays, step_memories
from toc_opt.core.policy_records import probability_table, rules_by_memory, rules_by_state
from toc_opt.core.queries import NOBODY, SOLE_HUMAN, Queries
from toc_opt.errors import InputError, listing
from toc_opt.support.arrays import BoolArray, FloatArray, Sparse, csr, entry_rows, freeze, row_sums
from toc_opt.tables.factors import NO_FACTORS, Factors, joined
from toc_opt.tables.table import Labels, Table, fold

_SUM_ROUNDING = 1e-14
"""Chances of asking that come this near to one in all leave only their rounding to nobody."""

_SUM_TOLERANCE = 1e-9
"""How far from one the probabilities that a user gives may sum."""

_MOST_STEP_DIGITS = 9
"""A longer number is no step, and is refused before it is converted."""


def with_the_rest_alone(asks: FloatArray) -> FloatArray:
    """Return (node, query) chances in which nobody has what the humans leave, as in a file."""
    asks = asks.copy()
    total = row_sums(asks[:, NOBODY + 1 :])
    asks[:, NOBODY] = np.where(total < 1 - _SUM_ROUNDING, 1 - total, 0)
    return asks


def _sparse_choices(act: FloatArray) -> Sparse:
    """Return the (nodes, signals, actions) weights as a matrix with a column for each action."""
    nodes, signals, actions = act.shape
    rows = nodes * signals
    entry = np.flatnonzero(act != 0).astype(np.int32)
    row = entry // np.int32(actions)
    action = entry - row * np.int32(actions)
    first_entry = np.zeros(rows + 1, dtype=np.int32)
    np.cumsum(np.bincount(row, minlength=rows), out=first_entry[1:])
    return sparse.csr_array((act.reshape(-1)[entry], action, first_entry), shape=(rows, actions))


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Policy(PolicyArrays):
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
    memory_parts : tuple of MemoryParts
        For each memory value, the policy's `own` part and the `counts` of any cap or horizon.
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
    solved_with : SolveRecord, optional
        The `budget`, `discount` and `options` of its solve. A JSON file keeps them.
    """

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
        states = Labels.of(states).tolist()
        advice = Labels.of(advice).tolist()
        actions = Labels.of(actions).tolist()
        ask = _checked_probabilities("ask", ask, states, ())
        alone = _checked_probabilities("alone", alone, states, (len(actions),))
        advised = _checked_probabilities("advised", advised, states, (len(advice), len(actions)))
        policy = Policy.table(
            tuple(states),
            Queries((SOLE_HUMAN,), (tuple(advice),)),
            tuple(actions),
            ask=np.column_stack([1 - ask, ask]),
            act=np.concatenate([alone[:, None], advised], axis=1),
        )
        if horizon is not None:
            policy = policy.by_step(horizon)
        self.__dict__.update(policy.__dict__)

    @classmethod
    def assembled(cls, **parts: Any) -> "Policy":
        """Return the policy with these attributes."""
        parts.setdefault("factors", NO_FACTORS)
        parts.setdefault("solved_with", None)
        if "memory_parts" not in parts:
            parts["memory_parts"] = tuple(MemoryParts(own, counts="") for own in parts["memories"])
        policy = object.__new__(cls)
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
            choices=_sparse_choices(act),
            horizon=None,
        )

    def by_step(self, horizon: int) -> "Policy":
        """Return a table over ``state@step``, as format 1 has it, with the step as its memory."""
        parts = [_state_and_step(label, horizon) for label in self.states]
        state = Labels.of(name for name, _ in parts)
        step = np.array([number for _, number in parts])
        if horizon > step.max() + 1:
            raise InputError(f"policy: the horizon is {horizon}, and no rule is for its last step")
        signals = len(self.queries.of_signal)
        actions = len(self.actions)
        order = np.lexsort((state.codes, step))
        rows = self.choices[(order[:, None] * signals + np.arange(signals)).ravel()]
        next_step = step[order][entry_rows(rows) // signals] + 1
        choices = sparse.csr_array(
            (rows.data, next_step * actions + rows.indices, rows.indptr),
            shape=(rows.shape[0], (horizon + 1) * actions),
        )
        return self.but(
            states=tuple(state.names),
            node_memory=step[order],
            node_state=state.codes[order],
            asks=self.asks[order],
            choices=choices,
            **step_memories(horizon),
        )

    def __repr__(self) -> str:
        noun = "rules" if self.remembers else "states"
        return f"<Policy: asks in {np.count_nonzero(self.ask):,} of {len(self.ask):,} {noun}>"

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
        rows = self.choices
        actions = len(self.actions)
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
        mixes_queries = self.asks.max(axis=1) < 1
        mixes_choices = np.diff(self.choices.indptr).reshape(len(self.asks), -1) > 1
        signal_is_used = self.asks[:, self.queries.of_signal] > 0
        return np.asarray(mixes_queries | (mixes_choices & signal_is_used).any(axis=1))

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
        if self.format == 1:
            return rules_by_state(self, self.rule_labels(), self.ask)
        return rules_by_memory(self)

    def to_table(self) -> Table:
        """Return a row for each probability, with the columns of a policy table."""
        return probability_table(self)

    def to_frame(self) -> Any:
        """Return `to_table` as a pandas data frame."""
        return self.to_table().to_frame()


def _state_and_step(label: str, horizon: int) -> tuple[str, int]:
    """Return the two parts of ``state@step``."""
    state, separator, digits = label.rpartition("@")
    has_a_number = separator and digits.isdecimal() and len(digits) <= _MOST_STEP_DIGITS
    if not has_a_number or int(digits) >= horizon:
        raise InputError(
            f"policy: {label!r} is not of the form state@step, with a step below {horizon}"
        )
    return state, int(digits)


def _checked_probabilities(
    name: str, given: Any, states: Sequence[str], shape_in_a_state: tuple[int, ...]
) -> FloatArray:
    """Return an argument as an array. Unless it is a number a state, its last axis sums to one."""
    values = np.array(given, dtype=float)
    shape = (len(states), *shape_in_a_state)
    if values.shape != shape:
        raise InputError(f"policy: {name} has shape {values.shape}; expected {shape}")
    in_range = (values >= 0) & (values <= 1)
    if not in_range.all():
        at = np.argwhere(~in_range)[0]
        raise InputError(
            f"policy: {name} in state {states[at[0]]!r} has the probability "
            f"{values[tuple(at)]:.10g}; expected a number in [0, 1]"
        )
    if not shape_in_a_state:
        return values
    totals = values.sum(axis=-1)
    wrong = np.abs(totals - 1) > _SUM_TOLERANCE
    if wrong.any():
        at = np.argwhere(wrong)[0]
        raise InputError(
            f"policy: {name} in state {states[at[0]]!r} sums to {totals[tuple(at)]:.10g}; "
            "expected 1"
        )
    return values
