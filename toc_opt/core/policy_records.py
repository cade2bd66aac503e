"""A policy as plain records: the dictionaries of a policy file, and the rows of a policy table."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from toc_opt.core.policy_arrays import PolicyArrays
from toc_opt.core.queries import NOBODY
from toc_opt.support.arrays import FloatArray, entry_rows
from toc_opt.tables.factors import in_order
from toc_opt.tables.table import Labels, Table

_DECISIONS = ("ask", "alone", "advised", "start")
_ASK, _ALONE, _ADVISED, _START = range(len(_DECISIONS))

_BLANK = -1
"""The position that stands for an empty cell."""


def _by_row(policy: PolicyArrays, entries: list[Any]) -> Iterator[list[Any]]:
    """Cut a list that has an item for each entry of `choices` into the rows of that matrix."""
    return (entries[first:end] for first, end in pairwise(policy.choices.indptr.tolist()))


def rules_by_state(policy: PolicyArrays, labels: list[str], ask: FloatArray) -> dict[str, Any]:
    """Return the rules as format 1 has them, given each node's label and its chance of asking."""
    actions = Labels(policy.choices.indices % len(policy.actions), policy.actions).tolist()
    entries = list(zip(actions, policy.choices.data.tolist(), strict=True))
    rows = map(dict, _by_row(policy, entries))
    advice = policy.queries.all_advice
    rules = {}
    for label, chance in zip(labels, ask.tolist(), strict=True):
        alone = next(rows)
        advised = {word: next(rows) for word in advice}
        rules[label] = {"ask": chance, "alone": alone, "advised": advised}
    return rules


def rules_by_memory(policy: PolicyArrays) -> dict[str, Any]:
    """Return the first memory and the rules as format 2 has them."""
    memories = tuple(name or "m0" for name in policy.memories)
    next_memory, action = np.divmod(policy.choices.indices, len(policy.actions))
    triples = zip(
        Labels(action, policy.actions).tolist(),
        Labels(next_memory, memories).tolist(),
        policy.choices.data.tolist(),
        strict=True,
    )
    rows = _by_row(policy, list(map(list, triples)))
    advice = policy.queries.signals()[NOBODY + 1 :]
    nodes = zip(
        policy.node_memory.tolist(), policy.node_state.tolist(), policy.asks.tolist(), strict=True
    )
    rules: dict[str, dict[str, Any]] = {}
    for memory, state, asks in nodes:
        ask = dict(zip(policy.queries.humans, asks[NOBODY + 1 :], strict=True))
        alone = next(rows)
        advised: dict[str, dict[str, Any]] = {}
        for human, word in advice:
            if choices := next(rows):
                advised.setdefault(human, {})[word] = choices
        rule = {"ask": ask, "alone": alone, "advised": advised}
        rules.setdefault(memories[memory], {})[policy.states[state]] = rule
    start = {memories[at]: float(policy.start[at]) for at in np.flatnonzero(policy.start)}
    return {"start": start, "rules": rules}


def probability_table(policy: PolicyArrays) -> Table:
    """Return a row for each probability: those of the first memory, and then node by node.

    There are three kinds of row: a first memory, an ask of one human, and a choice.
    """
    queries = policy.queries
    humans = len(queries.humans)
    first_memory = np.flatnonzero(policy.start) if policy.remembers else np.zeros(0, dtype=int)
    asking_node, asked = np.divmod(np.arange(len(policy.asks) * humans), humans)
    choosing_node, signal = np.divmod(entry_rows(policy.choices), len(queries.of_signal))
    next_memory, action = np.divmod(policy.choices.indices, len(policy.actions))
    node_of_row = [np.full(len(first_memory), -1), asking_node, choosing_node]
    order = np.argsort(np.concatenate(node_of_row), kind="stable")

    def column(
        names: Sequence[str], *, start: Any = _BLANK, ask: Any = _BLANK, choice: Any = _BLANK
    ) -> Labels:
        """Return a column, given the position among its names for each kind of row."""
        kinds = zip((start, ask, choice), node_of_row, strict=True)
        codes = np.concatenate([np.broadcast_to(code, len(rows)) for code, rows in kinds])
        return Labels(codes[order] + 1, ("", *names))

    memory = column(
        policy.memories,
        start=first_memory,
        ask=policy.node_memory[asking_node],
        choice=policy.node_memory[choosing_node],
    )
    labels: dict[str, Labels] = {}
    if policy.remembers:
        labels["memory"] = memory
    labels["state"] = column(
        policy.states, ask=policy.node_state[asking_node], choice=policy.node_state[choosing_node]
    )
    if policy.horizon and not policy.remembers:
        labels["step"] = memory
    decision = np.where(signal == NOBODY, _ALONE, _ADVISED)
    labels["decision"] = column(_DECISIONS, start=_START, ask=_ASK, choice=decision)
    if queries.named:
        labels["human"] = column(queries.humans, ask=asked, choice=queries.of_signal[signal] - 1)
    labels["advice"] = column(queries.all_advice, choice=queries.signal_advice.codes[signal] - 1)
    labels["action"] = column(policy.actions, choice=action)
    if policy.remembers:
        labels["next_memory"] = column(policy.memories, choice=next_memory)

    ask_chances = policy.asks[:, NOBODY + 1 :].ravel()
    probability = np.concatenate([policy.start[first_memory], ask_chances, policy.choices.data])
    table = Table("policy", labels, {"probability": probability[order]})
    return _by_factor(policy, table) if policy.factors else table


def _by_factor(policy: PolicyArrays, table: Table) -> Table:
    """Return a policy table with a column for each factor in place of the state."""
    labels: dict[str, Labels] = {}
    for name, cells in table.labels.items():
        if name != "state":
            labels[name] = cells
            continue
        for factor, values in policy.state_columns.items():
            code_of_state = np.append(0, values.codes + 1)
            labels[factor] = Labels(code_of_state[cells.codes], ("", *values.names))
    table = Table(table.name, labels, table.numbers)
    for factor, ordered_values in policy.factors.to_dict().items():
        rows_show_the_order = list(in_order(table.labels[factor].used())) == ordered_values
        if not rows_show_the_order:
            table = _with_values_listed(table, factor, len(ordered_values))
    return table


def _with_values_listed(table: Table, factor: str, count: int) -> Table:
    """Return a policy table that opens with a row for each value of a factor, in their order."""
    labels: dict[str, Labels] = {}
    for name, cells in table.labels.items():
        names = cells.names
        if name == factor:
            opening = 1 + np.arange(count)
        elif name == "decision":
            names = tuple(dict.fromkeys((*names, "value")))
            opening = np.full(count, names.index("value"))
        else:
            opening = np.zeros(count, dtype=int)
        labels[name] = Labels(np.append(opening, cells.codes), names)
    probability = np.append(np.full(count, np.nan), table.numbers["probability"])
    return Table(table.name, labels, {"probability": probability})
