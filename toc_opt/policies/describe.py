"""A policy in words."""

import math
from dataclasses import dataclass

import numpy as np

from toc_opt.chains.copies import stages_of
from toc_opt.core.evaluation import Evaluation
from toc_opt.core.policy import Policy
from toc_opt.core.queries import NOBODY
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    Sparse,
    csr,
    entry_rows,
    one_hot,
    row_sums,
)
from toc_opt.support.wording import Listing, percent
from toc_opt.tables.table import Labels

_MOST_SHOWN = 3
"""Of the actions in one choice, and of the steps that cause one move of the memory."""


def _joined(parts: list[str], separator: str, total: int) -> str:
    """Return the first of so many parts, with a mark if some are left out."""
    return separator.join(parts if len(parts) == total else [*parts, "..."])


def _choice(weights: FloatArray, actions: tuple[str, ...]) -> str:
    ranked = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    if len(ranked) == 1:
        return actions[int(ranked[0])]
    parts = [f"{actions[at]} {percent(weights[at])}" for at in ranked[:_MOST_SHOWN]]
    return _joined(parts, " / ", len(ranked))


def busiest(weights: np.ndarray, most: int) -> IntArray:
    """Return every position in order if there are few, and else those with the most weight."""
    if len(weights) <= most:
        return np.arange(len(weights))
    return np.argsort(-weights, kind="stable")[:most]


def _heard(evaluation: Evaluation) -> FloatArray:
    """Return the visits to each state, split by the signal that each query would give."""
    core = evaluation.core
    return np.asarray(core.signal_matrix.T @ evaluation.visits).reshape(core.shape[:2])


def _by_action(evaluation: Evaluation, nodes: IntArray | slice) -> FloatArray:
    """Return the chance of each action on each signal, whatever the next memory."""
    act = evaluation.table.act[nodes]
    return np.asarray(act.reshape(*act.shape[:2], -1, len(evaluation.core.actions)).sum(axis=2))


def own_memory(policy: Policy) -> Labels:
    """Return each memory value without the counts that a cap or a horizon adds to it."""
    return Labels.of(parts.own for parts in policy.memory_parts)


def _reached_rules(evaluation: Evaluation) -> BoolArray:
    """Return the rules that a policy can come to. Under the average, some have no visits."""
    core = evaluation.core
    if stages_of(core.moves):  # visits are passed forwards, so their zeros are exact
        return np.asarray(evaluation.state_visits > 0)
    return np.asarray(core.by_state @ evaluation.reached > 0)


def _reached_memories(policy: Policy, evaluation: Evaluation) -> IntArray:
    """Return the positions in `own_memory` of the values that a policy can come to."""
    own = own_memory(policy)
    if len(own.names) == 1:
        return np.zeros(1, dtype=int)
    return np.unique(own.codes[policy.node_memory[_reached_rules(evaluation)]])


def own_memories(policy: Policy, evaluation: Evaluation) -> int:
    """Return how many memory values can be reached, apart from counts for a cap or a horizon."""
    return len(_reached_memories(policy, evaluation))


@dataclass(frozen=True, eq=False)
class MemoryGraph:
    """How a policy moves among its memory values.

    Attributes
    ----------
    start, steps, asks : ndarray of shape (values,)
        The chance of starting in each, and the shares of all steps that are, and that ask, in it.
    flow : ndarray of shape (values, values)
        The share of all steps that move from one to another.
    causes : dict
        For each such move, the commonest steps that make it.
    """

    names: tuple[str, ...]
    start: FloatArray
    steps: FloatArray
    asks: FloatArray
    flow: FloatArray
    causes: dict[tuple[int, int], str]

    def listing(self) -> Listing:
        header = ["from", "to", "of its steps", "mostly after: state (advice) -> action"]
        rows = []
        for (one, other), causes in self.causes.items():
            share = self.flow[one, other] / self.steps[one]
            rows.append([self.names[one], self.names[other], percent(share), causes])
        return Listing(header, rows)


def memory_graph(policy: Policy, evaluation: Evaluation) -> MemoryGraph:
    """Return the graph of a policy's own memory values, without those that it cannot reach."""
    own = own_memory(policy)
    reached = _reached_memories(policy, evaluation)
    count = len(own.names)
    moves = _memory_moves(policy, evaluation, own)
    flow = row_sums(moves).reshape(count, count)[np.ix_(reached, reached)]
    causes = {
        (one, other): _commonest_steps(policy, moves[[reached[one] * count + reached[other]]])
        for one, other in np.argwhere(flow > 0).tolist()
    }

    def shares_of_steps(by_node: FloatArray) -> FloatArray:
        shares = by_node / evaluation.steps
        return np.bincount(own.codes[policy.node_memory], shares, count)[reached].astype(float)

    return MemoryGraph(
        names=tuple(own.names[at] for at in reached),
        start=np.bincount(own.codes, policy.start, count)[reached].astype(float),
        steps=shares_of_steps(evaluation.state_visits),
        asks=shares_of_steps(evaluation.state_asks),
        flow=flow,
        causes=causes,
    )


def _step_shape(policy: Policy) -> tuple[int, int, int]:
    return len(policy.states), len(policy.queries.of_signal), len(policy.actions)


def _memory_moves(policy: Policy, evaluation: Evaluation, own: Labels) -> Sparse:
    """Return the shares of steps, by (own memory, next own memory) and (state, signal, action)."""
    of_signal = policy.queries.of_signal
    row = entry_rows(policy.choices)
    node, signal = np.divmod(row, len(of_signal))
    next_memory, action = np.divmod(policy.choices.indices, len(policy.actions))
    heard = _heard(evaluation) * policy.asks[:, of_signal]
    share = heard.ravel()[row] * policy.choices.data / evaluation.steps
    if policy.horizon:
        share[next_memory == len(policy.memories) - 1] = 0  # the episode is over
    count = len(own.names)
    shape = _step_shape(policy)
    return csr(
        share,
        own.codes[policy.node_memory[node]] * count + own.codes[next_memory],
        np.ravel_multi_index((policy.node_state[node], signal, action), shape),
        (count**2, math.prod(shape)),
    )


def _commonest_steps(policy: Policy, steps: Sparse) -> str:
    """Return in words the largest entries of one row of `_memory_moves`."""
    commonest = steps.indices[np.argsort(-steps.data)[:_MOST_SHOWN]]
    parts = []
    for step in commonest:
        state, signal, action = np.unravel_index(step, _step_shape(policy))
        advice = "" if signal == NOBODY else f" ({policy.queries.signal_advice.at(int(signal))})"
        parts.append(f"{policy.states[state]}{advice} -> {policy.actions[action]}")
    return _joined(parts, "; ", steps.nnz)


def rule_rows(policy: Policy, evaluation: Evaluation, most: int, most_advice: int = 4) -> Listing:
    """Return the most used rules, without the parts that are never used.

    A policy with memory has rules for what the problem calls impossible. Those are left out too.
    """
    listed = np.arange(len(policy.asks))
    if policy.remembers:
        listed = np.flatnonzero(_reached_rules(evaluation))
    nodes = listed[busiest(evaluation.state_visits[listed], most)]
    heard = _heard(evaluation)
    acts, actions = _shown_choices(policy, evaluation, nodes)
    rows = []
    for node, label, act in zip(nodes, policy.rule_labels(nodes), acts, strict=True):
        asks = policy.asks[node]
        possible = evaluation.core.cell_pairs[node] > 0
        by_human = {
            int(query): _on_advice(
                policy, int(query), possible, heard[node], act, actions, most_advice
            )
            for query in np.flatnonzero(asks)
            if query != NOBODY
        }
        rows.append(
            [
                label,
                percent(evaluation.state_visits[node] / evaluation.steps),
                _whom_asked(policy, asks),
                _choice(act[NOBODY], actions) if asks[NOBODY] else "-",
                _after_each_human(policy, by_human),
            ]
        )
    first = "state@memory" if policy.remembers else "state"
    header = [first, "of steps", "asks", "acts alone", "advice -> action"]
    if len(rows) == len(listed):
        return Listing(header, rows)
    kind = "rules" if policy.remembers else "states"
    note = f"These are the {len(rows)} most visited of {len(listed):,} {kind}."
    return Listing(header, rows, note)


def _shown_choices(
    policy: Policy, evaluation: Evaluation, nodes: IntArray
) -> tuple[FloatArray, tuple[str, ...]]:
    """Return some nodes' chances by signal and choice, and the name of each choice.

    A choice is an action, with the next memory if the policy has memory of its own.
    """
    own = own_memory(policy)
    shows_memory = len(own.names) > 1 and len(evaluation.core.states) == len(policy.asks)
    if not shows_memory:
        return _by_action(evaluation, nodes), policy.actions
    _, signals, actions = _step_shape(policy)
    rows = policy.choices[(nodes[:, None] * signals + np.arange(signals)).ravel()]
    next_memory, action = np.divmod(rows.indices, actions)
    shape = rows.shape[0], len(own.names) * actions
    chances = csr(rows.data, entry_rows(rows), own.codes[next_memory] * actions + action, shape)
    names = tuple(f"{action}, then {memory}" for memory in own.names for action in policy.actions)
    return chances.toarray().reshape(len(nodes), signals, -1), names


def _whom_asked(policy: Policy, asks: FloatArray) -> str:
    queries = policy.queries
    parts = [
        f"{human} {percent(chance)}" if queries.named else percent(chance)
        for human, chance in zip(queries.humans, asks[NOBODY + 1 :], strict=True)
        if chance
    ]
    return ", ".join(parts) or percent(0)


def _on_advice(
    policy: Policy,
    query: int,
    possible: BoolArray,
    heard: FloatArray,
    act: FloatArray,
    actions: tuple[str, ...],
    most: int,
) -> str:
    """Return what one node does on the commonest advice of one human."""
    queries = policy.queries
    signals = np.flatnonzero((queries.of_signal == query) & possible)
    parts = [
        f"{queries.signal_advice.at(signal)} -> {_choice(act[signal], actions)}"
        for signal in signals[busiest(heard[signals], most)]
    ]
    return _joined(parts, "; ", len(signals))


def _after_each_human(policy: Policy, by_query: dict[int, str]) -> str:
    parts = list(by_query.values())
    if len(parts) > 1:
        parts = [f"{policy.queries.humans[query - 1]}: {text}" for query, text in by_query.items()]
    return " | ".join(parts) or "-"


def override_share(problem: Problem, evaluation: Evaluation) -> float | None:
    """Return the share of asks after which the agent does other than advised, if defined."""
    advice = slice(NOBODY + 1, None)
    advised_action = problem.signal_action[advice]
    if evaluation.asks <= 0 or (advised_action < 0).any():
        return None
    heard = _heard(evaluation) * evaluation.table.ask[:, problem.queries.of_signal]
    act = _by_action(evaluation, slice(None))[:, advice]
    is_override = 1 - one_hot(advised_action, len(problem.actions))
    overriding = np.einsum("sha,ha->sh", act, is_override)
    return float((heard[:, advice] * overriding).sum() / heard[:, advice].sum())
