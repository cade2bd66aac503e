"""Reading a policy from a table with a row for each probability."""

import numpy as np

from toc_opt.core.dynamics import check_size
from toc_opt.core.policy import Policy, with_the_rest_alone
from toc_opt.core.policy_arrays import step_memories
from toc_opt.core.queries import NOBODY, SOLE_HUMAN, Queries
from toc_opt.errors import InputError
from toc_opt.policies.memory_names import parts_of_names
from toc_opt.problems.indexing import TOLERANCE, repeated, rescaling
from toc_opt.support.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    Sparse,
    csr,
    entry_rows,
    row_sums,
    scale_rows,
)
from toc_opt.tables.factors import Factors, in_order, join_columns
from toc_opt.tables.table import Labels, Schema, Table

DECISIONS = ("ask", "alone", "advised", "start")
_ASK, _ALONE, _ADVISED, _START = range(4)
SCHEMA = Schema(
    "policy",
    ("memory", "state", "step", "decision", "human", "advice", "action", "next_memory"),
    ("probability",),
    optional=("memory", "step", "human", "next_memory"),
    blank=("memory", "state", "step", "human", "advice", "action", "next_memory", "probability"),
    in_parts="state",
)

_MOST_DIGITS = 9
"""Of a step. A longer number is a mistake, and would not fit the arrays."""

_ONE = 1 + 1e-12
"""The highest probability that is one but for rounding."""


def policy_from_table(table: Table, actions: tuple[str, ...] = ()) -> Policy:
    """Return the policy in a table. `actions` may list more than it uses."""
    names = [name for name in table.labels if name not in SCHEMA.labels]
    # Where states have factors, rows with the decision "value" list the values of each in order.
    lists_value = table.labels["decision"].positions(("value",) if names else ()) == 0
    values = {name: _factor_values(table.labels[name], lists_value) for name in names}
    if lists_value.any():
        table = table.take(~lists_value)
    table.refuse(np.isnan(table.numbers["probability"]), "probability is blank or NaN")
    for name in names:
        table.positions(name, ("", *values[name]))
    return _by_state(join_columns(table, names), actions).but(factors=Factors.of(values))


def _factor_values(column: Labels, lists_value: BoolArray) -> tuple[str, ...]:
    return _named(column[lists_value]) or in_order(column.used())


def _named(column: Labels) -> tuple[str, ...]:
    """Return the labels that a column uses, apart from the blank."""
    return tuple(name for name in column.used() if name)


def _by_state(table: Table, actions: tuple[str, ...]) -> Policy:
    if "step" not in table:
        policy = _with_horizon(_PolicyTableReader(table, actions).policy())
        return policy.but(memory_parts=parts_of_names(policy.memories, policy.horizon))
    if "memory" in table:
        raise InputError(f"{table.name}: give a column 'step' or a column 'memory', not both")
    steps = table.labels["step"]
    whole = np.array([name.isdecimal() and len(name) <= _MOST_DIGITS for name in steps.names])
    table.refuse(~whole[steps.codes], "the step is not a whole number")
    cells = zip(table.labels["state"].tolist(), steps.tolist(), strict=True)
    labels = {name: column for name, column in table.labels.items() if name != "step"}
    labels["state"] = Labels.of(f"{state}@{int(step)}" for state, step in cells)
    policy = _PolicyTableReader(Table(table.name, labels, table.numbers), actions).policy()
    return policy.by_step(max(map(int, steps.used())) + 1)


def _with_horizon(policy: Policy) -> Policy:
    """Return the policy with its horizon, if its memory always runs out after the same steps."""
    last = len(policy.memories) - 1
    only_last_lacks_nodes = policy.node_memory[-1] == last - 1
    step = _step_of_each_memory(policy) if only_last_lacks_nodes else None
    if step is None:
        return policy
    if step[last] < last:
        return policy.but(horizon=int(step[last]))
    return _in_order_of_steps(policy, step.astype(int))


def _step_of_each_memory(policy: Policy) -> FloatArray | None:
    """Return the one step at which each memory value can hold, or None if there is no such."""
    from scipy.sparse.csgraph import dijkstra

    memories = len(policy.memories)
    source = policy.node_memory[entry_rows(policy.choices) // len(policy.queries.of_signal)]
    target = policy.choices.indices // len(policy.actions)
    links = csr(1.0, source, target, (memories, memories))
    step = dijkstra(links, indices=np.flatnonzero(policy.start), unweighted=True, min_only=True)
    reached = step[source] < np.inf
    always_moves_on = (step[target] == step[source] + 1)[reached].all()
    return np.asarray(step) if always_moves_on and step[-1] < np.inf else None


def _in_order_of_steps(policy: Policy, step: IntArray) -> Policy:
    """Return a policy whose memory is the step and nothing else, with its values in that order."""
    memories = len(policy.memories)
    signals = len(policy.queries.of_signal)
    actions = len(policy.actions)
    rows = policy.choices
    next_memory, action = np.divmod(rows.indices, actions)
    choices = csr(rows.data, entry_rows(rows), step[next_memory] * actions + action, rows.shape)
    order = np.argsort(step[policy.node_memory], kind="stable")
    return policy.but(
        node_memory=step[policy.node_memory][order],
        node_state=policy.node_state[order],
        asks=policy.asks[order],
        choices=choices[(order[:, None] * signals + np.arange(signals)).ravel()],
        **step_memories(memories - 1),
    )


class _PolicyTableReader:
    """Checks a table's rows, numbers its labels, and gathers its probabilities.

    Attributes
    ----------
    decision, query, memory, node : ndarray of shape (rows,)
    keys : ndarray of shape (nodes,)
        Each node's ``memory * states + state``, in order.
    """

    def __init__(self, table: Table, actions: tuple[str, ...]) -> None:
        self.table = table
        self.probability = table.numbers["probability"]
        self.decision = table.positions("decision", DECISIONS)
        self.is_action = np.isin(self.decision, (_ALONE, _ADVISED))
        self.has_human = np.isin(self.decision, (_ASK, _ADVISED))
        self.remembers = "memory" in table
        if self.remembers != ("next_memory" in table):
            raise InputError(f"{table.name}: the columns 'memory' and 'next_memory' go together")
        blank = Labels(np.zeros(len(table), dtype=int), ("",))
        sole_human = Labels(self.has_human.astype(int), ("", SOLE_HUMAN))
        self.columns = {"memory": blank, "next_memory": blank, "human": sole_human, **table.labels}

        self.states = _named(self.columns["state"])
        self.actions = actions or _named(self.columns["action"])
        if not self.states or not self.actions:
            raise InputError(f"{table.name}: there are no rules")
        self._check_rows()

        humans = _named(self.columns["human"]) or (SOLE_HUMAN,)
        self.query = self.columns["human"].positions(("", *humans))
        advice = [_named(self.columns["advice"][self.query == 1 + at]) for at in range(len(humans))]
        self.queries = Queries(humans, tuple(advice))

        self.memories = self._memories()
        self.memory = self.columns["memory"].positions(self.memories)
        state = self.columns["state"].positions(self.states)
        key = self.memory * np.int64(len(self.states)) + state
        self.keys = np.unique(key[self.decision != _START])
        self.node = np.searchsorted(self.keys, key)
        check_size("rules times advice", len(self.keys) * len(self.queries.of_signal))

    def _check_rows(self) -> None:
        table = self.table
        for column, belongs, what in (
            ("state", self.decision != _START, "a state belongs with every decision but 'start'"),
            ("advice", self.decision == _ADVISED, "advice belongs with the decision 'advised'"),
            ("action", self.is_action, "an action belongs with 'alone' and 'advised'"),
            ("human", self.has_human, "a human belongs with 'ask' and 'advised'"),
        ):
            table.refuse(self.columns[column].blank() == belongs, f"{what}, and only there,")
        if _named(self.columns["memory"]):
            table.refuse(self.columns["memory"].blank(), "the memory is blank")
            table.refuse(
                self.columns["next_memory"].blank() == self.is_action,
                "a next memory belongs with 'alone' and 'advised', and only there,",
            )
        outside = (self.probability < 0) | (self.probability > _ONE)
        table.refuse(outside, "is outside [0, 1]", "probability")

    def _memories(self) -> tuple[str, ...]:
        """Return the memory values. Those with no nodes come last."""
        with_nodes = self.columns["memory"][self.decision != _START].used()
        first = self.columns["memory"].used()
        later = self.columns["next_memory"][self.is_action].used()
        return tuple(dict.fromkeys((*with_nodes, *first, *later)))

    def policy(self) -> Policy:
        asks = self._asks()
        choices = self._choices(asks)
        node_memory, node_state = np.divmod(self.keys, len(self.states))
        return Policy.assembled(
            states=self.states,
            queries=self.queries,
            actions=self.actions,
            memories=self.memories if len(self.memories) > 1 else ("",),
            start=self._start(),
            node_memory=node_memory,
            node_state=node_state,
            asks=asks,
            choices=choices,
            horizon=None,
        )

    def _start(self) -> FloatArray:
        is_start = self.decision == _START
        if not is_start.any() and len(self.memories) == 1:
            return np.ones(1)
        only_row = np.zeros_like(self.memory)
        [start] = self._gathered(is_start, only_row, self.memory, (1, len(self.memories))).toarray()
        if abs(start.sum() - 1) > TOLERANCE:
            raise self._error(f"the start sums to {start.sum():.10g}; expected 1")
        last_with_nodes = self.keys[-1] // len(self.states)
        leads_nowhere = is_start & (self.memory > last_with_nodes) & (self.probability > 0)
        self.table.refuse(leads_nowhere, "that first memory has no rules")
        return np.asarray(start / start.sum())

    def _asks(self) -> FloatArray:
        is_ask = self.decision == _ASK
        nodes = len(self.keys)
        stated = np.bincount(self.node[is_ask], minlength=nodes) > 0
        if not self.remembers and not stated.all():
            raise self._error(f"no probability of asking for {self._place(int(stated.argmin()))}")
        asks = self._gathered(is_ask, self.node, self.query, (nodes, len(self.queries))).toarray()
        total = asks.sum(axis=1)
        if total.max() > 1 + TOLERANCE:
            place = self._place(int(total.argmax()))
            raise self._error(f"the asks in {place} sum to {total.max():.10g}, over 1")
        return with_the_rest_alone(asks / np.maximum(total, 1)[:, None])

    def _choices(self, asks: FloatArray) -> Sparse:
        """Return the chance of each next memory and action, by node and signal."""
        of_signal = self.queries.of_signal
        actions = len(self.actions)
        row = self.node * len(of_signal) + self._signal()
        next_memory = self.columns["next_memory"].positions(self.memories)
        action = self.table.positions("action", ("", *self.actions)) - 1
        shape = len(asks) * len(of_signal), len(self.memories) * actions
        column = next_memory * np.int64(actions) + action
        choices = self._gathered(self.is_action, row, column, shape)

        totals = row_sums(choices)
        wrong, factors = rescaling(totals)
        used = (asks[:, of_signal] > 0).ravel()
        needed = used
        if self.remembers:  # some advice may be impossible at a node, which evaluation tells
            needed = used & np.tile(of_signal == NOBODY, len(asks))
        faulty = np.flatnonzero(wrong & (needed | (totals > 0)))
        if len(faulty):
            raise self._sum_error(int(faulty[0]), totals[faulty[0]])
        choices = scale_rows(choices, factors)
        if len(self.memories) == 1:
            unstated = np.flatnonzero((totals == 0) & ~used)
            choices = choices + csr(1 / actions, unstated[:, None], np.arange(actions), shape)
        return choices

    def _signal(self) -> IntArray:
        """Return the signal of each row, from its human and its advice."""
        of_signal = self.queries.of_signal
        words = self.queries.signal_advice
        signal_of = np.zeros((len(self.queries), len(words.names)), dtype=int)
        signal_of[of_signal, words.codes] = np.arange(len(of_signal))
        return np.asarray(signal_of[self.query, self.columns["advice"].positions(words.names)])

    def _gathered(
        self, kept: BoolArray, row: IntArray, column: IntArray, shape: tuple[int, int]
    ) -> Sparse:
        """Return the probabilities of some rows of the table as a matrix."""
        row = row[kept]
        column = column[kept]
        self.table.take(kept).refuse(repeated(row * np.int64(shape[1]) + column), "a duplicate")
        return csr(np.minimum(self.probability[kept], 1), row, column, shape)

    def _sum_error(self, cell: int, total: float) -> InputError:
        node, signal = divmod(cell, len(self.queries.of_signal))
        advice = self.queries.signal_advice.at(signal)
        when = "alone" if signal == NOBODY else f"after the advice {advice!r}"
        place = self._place(node)
        return self._error(f"the actions in {place} {when} sum to {total:.10g}; expected 1")

    def _place(self, node: int) -> str:
        memory, state = divmod(int(self.keys[node]), len(self.states))
        if self.remembers:
            return f"state {self.states[state]!r} at memory {self.memories[memory]!r}"
        return f"state {self.states[state]!r}"

    def _error(self, fault: str) -> InputError:
        return InputError(f"{self.table.name}: {fault}")
