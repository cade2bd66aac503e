"""Reading a policy from a table with a row for each probability."""

import numpy as np

from toc_opt.core.dynamics import check_size
from toc_opt.core.policy import Policy, with_the_rest_alone
from toc_opt.core.queries import NOBODY, SOLE_HUMAN, Queries
from toc_opt.errors import InputError
from toc_opt.problems.indexing import TOLERANCE, repeated, rescaling
from toc_opt.support.arrays import (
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


def policy_from_table(table: Table, actions: tuple[str, ...] = ()) -> Policy:
    """Return the policy in a table. `actions` may list more than it uses."""
    names = [name for name in table.labels if name not in SCHEMA.labels]
    listed = table.labels["decision"].positions(("value",) if names else ()) == 0
    values = {
        name: tuple(filter(None, table.labels[name][listed].used()))
        or in_order(table.labels[name].used())
        for name in names
    }
    table = table.take(~listed) if listed.any() else table
    table.refuse(np.isnan(table.numbers["probability"]), "probability is blank or NaN")
    for name in names:
        table.positions(name, ("", *values[name]))
    return _by_state(join_columns(table, names), actions).but(factors=Factors.of(values))


def _by_state(table: Table, actions: tuple[str, ...]) -> Policy:
    if "step" not in table:
        return _with_horizon(_PolicyTableReader(table, actions).policy())
    if "memory" in table:
        raise InputError(f"{table.name}: give a column 'step' or a column 'memory', not both")
    steps = table.labels["step"]
    whole = np.array([name.isdecimal() and len(name) < 10 for name in steps.names])
    table.refuse(~whole[steps.codes], "the step is not a whole number")
    cells = zip(table.labels["state"].tolist(), steps.tolist(), strict=True)
    labels = {name: column for name, column in table.labels.items() if name != "step"}
    labels["state"] = Labels.of(f"{state}@{int(step)}" for state, step in cells)
    policy = _PolicyTableReader(Table(table.name, labels, table.numbers), actions).policy()
    return policy.by_step(max(map(int, steps.used())) + 1)


def _with_horizon(policy: Policy) -> Policy:
    """Return the policy with its horizon, if its memory always runs out after the same steps."""
    last = len(policy.memories) - 1
    if policy.node_memory[-1] != last - 1:
        return policy
    from scipy.sparse.csgraph import dijkstra

    rows, signals = policy.choices, len(policy.queries.of_signal)
    source = policy.node_memory[entry_rows(rows) // signals]
    target, action = np.divmod(rows.indices, len(policy.actions))
    links = csr(1.0, source, target, (last + 1, last + 1))
    step = dijkstra(links, indices=np.flatnonzero(policy.start), unweighted=True, min_only=True)
    reached = step[source] < np.inf
    if step[last] == np.inf or (step[target] != step[source] + 1)[reached].any():
        return policy
    if step[last] < last:
        return policy.but(horizon=int(step[last]))
    # The memory is the step and nothing else, so its values go in the order of the steps.
    step = step.astype(int)
    order = np.argsort(step[policy.node_memory], kind="stable")
    choices = csr(
        rows.data, entry_rows(rows), step[target] * len(policy.actions) + action, rows.shape
    )
    return policy.but(
        memories=tuple(map(str, range(last + 1))),
        start=np.eye(1, last + 1)[0],
        node_memory=step[policy.node_memory][order],
        node_state=policy.node_state[order],
        asks=policy.asks[order],
        choices=choices[(order[:, None] * signals + np.arange(signals)).ravel()],
        horizon=last,
    )


class _PolicyTableReader:
    def __init__(self, table: Table, actions: tuple[str, ...]) -> None:
        self.table, self.probability = table, table.numbers["probability"]
        self.decision = decision = table.positions("decision", DECISIONS)
        self.remembers = "memory" in table
        if self.remembers != ("next_memory" in table):
            raise InputError(f"{table.name}: the columns 'memory' and 'next_memory' go together")
        blank = Labels(np.zeros(len(table), dtype=int), ("",))
        asked = Labels(np.isin(decision, (_ASK, _ADVISED)).astype(int), ("", SOLE_HUMAN))
        self.columns = {"memory": blank, "next_memory": blank, "human": asked, **table.labels}
        self.acts = np.isin(decision, (_ALONE, _ADVISED))
        self.states, self.actions = self._used("state"), actions or self._used("action")
        if not self.states or not self.actions:
            raise InputError(f"{table.name}: there are no rules")
        for column, belongs, what in (
            ("state", decision != _START, "a state belongs with every decision but 'start'"),
            ("advice", decision == _ADVISED, "advice belongs with the decision 'advised'"),
            ("action", self.acts, "an action belongs with 'alone' and 'advised'"),
            ("human", asked.codes > 0, "a human belongs with 'ask' and 'advised'"),
        ):
            table.refuse(self.columns[column].blank() == belongs, f"{what}, and only there,")
        if self._used("memory"):
            table.refuse(self.columns["memory"].blank(), "the memory is blank")
            table.refuse(
                self.columns["next_memory"].blank() == self.acts,
                "a next memory belongs with 'alone' and 'advised', and only there,",
            )
        outside = (self.probability < 0) | (self.probability > 1 + 1e-12)
        table.refuse(outside, "is outside [0, 1]", "probability")
        humans = self._used("human") or (SOLE_HUMAN,)
        self.query = self.columns["human"].positions(("", *humans))
        advice = [self._used("advice", self.query == at + 1) for at in range(len(humans))]
        self.queries = Queries(humans, tuple(advice))
        # Memory values with no rules come last.
        ruled = self.columns["memory"][decision != _START].used()
        others = (*self.columns["memory"].used(), *self.columns["next_memory"][self.acts].used())
        self.memories = tuple(dict.fromkeys((*ruled, *others)))
        self.memory = self.columns["memory"].positions(self.memories)
        key = self.memory * np.int64(len(self.states)) + self.columns["state"].positions(
            self.states
        )
        self.keys = np.unique(key[decision != _START])
        self.rule = np.searchsorted(self.keys, key)
        check_size("rules times advice", len(self.keys) * len(self.queries.of_signal))

    def _used(self, column: str, rows: np.ndarray | slice = slice(None)) -> tuple[str, ...]:
        return tuple(filter(None, self.columns[column][rows].used()))

    def _gathered(
        self, kept: np.ndarray, row: IntArray, column: IntArray, shape: tuple[int, int]
    ) -> Sparse:
        row, column = row[kept], column[kept]
        self.table.take(kept).refuse(repeated(row * np.int64(shape[1]) + column), "a duplicate")
        return csr(np.minimum(self.probability[kept], 1), row, column, shape)

    def _refusal(self, rule: int, fault: str) -> InputError:
        memory, state = divmod(int(self.keys[rule]), len(self.states))
        where = (
            f"state {self.states[state]!r}"
            + f" at memory {self.memories[memory]!r}" * self.remembers
        )
        return InputError(f"{self.table.name}: {fault.replace('WHERE', where, 1)}")

    def _start(self) -> FloatArray:
        first = self.decision == _START
        if not first.any() and len(self.memories) == 1:
            return np.ones(1)
        start = self._gathered(
            first, 0 * self.memory, self.memory, (1, len(self.memories))
        ).toarray()[0]
        if abs(start.sum() - 1) > TOLERANCE:
            raise InputError(f"{self.table.name}: the start sums to {start.sum():.10g}; expected 1")
        ruleless = first & (self.memory > self.keys[-1] // len(self.states))
        self.table.refuse(ruleless & (self.probability > 0), "that first memory has no rules")
        return np.asarray(start / start.sum())

    def _asks(self) -> FloatArray:
        asking, shape = self.decision == _ASK, (len(self.keys), len(self.queries))
        stated = np.bincount(self.rule[asking], minlength=shape[0]) > 0
        if not self.remembers and not stated.all():
            raise self._refusal(int(stated.argmin()), "no probability of asking for WHERE")
        asks = self._gathered(asking, self.rule, self.query, shape).toarray()
        if (total := asks.sum(axis=1)).max() > 1 + TOLERANCE:
            raise self._refusal(
                int(total.argmax()), f"the asks in WHERE sum to {total.max():.10g}, over 1"
            )
        return with_the_rest_alone(asks / np.maximum(total, 1)[:, None])

    def policy(self) -> Policy:
        queries, actions, asks = self.queries, len(self.actions), self._asks()
        signals, words = len(queries.of_signal), queries.signal_advice
        signal_of = np.zeros((len(queries), len(words.names)), dtype=int)
        signal_of[queries.of_signal, words.codes] = np.arange(signals)
        signal = signal_of[self.query, self.columns["advice"].positions(words.names)]
        column = self.columns["next_memory"].positions(self.memories) * np.int64(actions)
        column += self.table.positions("action", ("", *self.actions)) - 1
        shape = (len(asks) * signals, len(self.memories) * actions)
        choices = self._gathered(self.acts, self.rule * signals + signal, column, shape)
        totals, used = row_sums(choices), (asks[:, queries.of_signal] > 0).ravel()
        wrong, factors = rescaling(totals)
        # With memory, some advice may be impossible where a rule applies. Evaluation tells.
        needed = used & (np.tile(queries.of_signal == NOBODY, len(asks)) | (not self.remembers))
        for row in np.flatnonzero(wrong & (needed | (totals > 0))).tolist():
            when = f"after the advice {words.at(row % signals)!r}" if row % signals else "alone"
            raise self._refusal(
                row // signals, f"the actions in WHERE {when} sum to {totals[row]:.10g}; expected 1"
            )
        choices = scale_rows(choices, factors)
        if len(self.memories) == 1:
            even = np.flatnonzero((totals == 0) & ~used)[:, None]
            choices = choices + csr(1 / actions, even, np.arange(actions), shape)
        node_memory, node_state = np.divmod(self.keys, len(self.states))
        return Policy.assembled(
            states=self.states,
            queries=queries,
            actions=self.actions,
            memories=self.memories if len(self.memories) > 1 else ("",),
            start=self._start(),
            node_memory=node_memory,
            node_state=node_state,
            asks=asks,
            choices=choices,
            horizon=None,
        )
