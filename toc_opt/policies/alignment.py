"""Putting a policy in the order of a problem's labels."""

from dataclasses import replace

import numpy as np

from toc_opt.core.policy import Policy
from toc_opt.core.queries import Queries
from toc_opt.errors import InputError, suggestion, unknown
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import IntArray, Sparse, csr, entry_rows, one_hot
from toc_opt.tables.labels import respelt
from toc_opt.tables.table import Labels


def no_rule_error(policy: Policy, state: str, memory: int) -> InputError:
    """Return the error for a state and memory at which a policy says nothing."""
    if len(policy.memories) == 1:
        return InputError(f"policy: no rule for state {state!r}{suggestion(state, policy.states)}")
    kind = "memory" if policy.remembers else "step"
    return InputError(f"policy: no rule for state {state!r} at {kind} {policy.memories[memory]!r}")


def aligned(problem: Problem, policy: Policy) -> Policy:
    """Return the policy in the order of the problem's labels. Advice it lacks has empty rows."""
    if policy.horizon not in (None, problem.rules.horizon):
        raise InputError(f"the policy is for a horizon of {policy.horizon}, and the problem is not")
    policy = policy.with_factors(problem.factors)
    labels = {"states": problem.states, "queries": problem.queries, "actions": problem.actions}
    if all(getattr(policy, name) == wanted for name, wanted in labels.items()):
        return policy
    policy = _in_problems_spelling(problem, policy)
    if len(policy.memories) == 1:
        _refuse_missing_states(problem, policy)

    queries = _queries_as_named(problem, policy)
    state_at = _positions("state", policy.states, problem.states + problem.terminal)
    action_at = _positions("action", policy.actions, problem.actions)
    query_at = _positions("human", ("", *queries.humans), ("", *problem.humans))

    node_state = state_at[policy.node_state]
    nodes = np.flatnonzero(node_state < len(problem.states))  # terminal states need no rule
    nodes = nodes[np.lexsort((node_state[nodes], policy.node_memory[nodes]))]
    return policy.but(
        **labels,
        node_memory=policy.node_memory[nodes],
        node_state=node_state[nodes],
        asks=policy.asks[nodes] @ one_hot(query_at, len(problem.queries)),
        choices=_aligned_choices(problem, policy, queries, nodes, action_at),
    )


def _in_problems_spelling(problem: Problem, policy: Policy) -> Policy:
    def spelt(names: tuple[str, ...], wanted: tuple[str, ...]) -> tuple[str, ...]:
        known = set(wanted)
        free = known - set(names)  # no two labels may become one
        return tuple(name if name in known else respelt(name, free) for name in names)

    advice = tuple(spelt(words, problem.advice) for words in policy.queries.advice)
    return policy.but(
        states=spelt(policy.states, problem.states + problem.terminal),
        actions=spelt(policy.actions, problem.actions),
        queries=replace(policy.queries, advice=advice),
    )


def _refuse_missing_states(problem: Problem, table: Policy) -> None:
    lacking = Labels.of(problem.states).positions(table.states) < 0
    if lacking.any():
        raise no_rule_error(table, problem.states[int(lacking.argmax())], memory=0)


def _queries_as_named(problem: Problem, policy: Policy) -> Queries:
    """Return the policy's queries. Where it names no human and can mean only one, that is named."""
    is_unambiguous = not policy.queries.named and (len(problem.humans) == 1 or not policy.ask.any())
    return replace(policy.queries, humans=problem.humans[:1]) if is_unambiguous else policy.queries


def _positions(what: str, labels: tuple[str, ...], known: tuple[str, ...]) -> IntArray:
    positions = Labels(np.arange(len(labels)), labels).positions(known)
    if positions.min() < 0:
        stranger = labels[int(positions.argmin())]
        named = [label for label in known if label]
        raise InputError(f"policy: {unknown(what, stranger, named)}")
    return positions


def _aligned_choices(
    problem: Problem, policy: Policy, queries: Queries, nodes: IntArray, action_at: IntArray
) -> Sparse:
    """Return the choices of some nodes, by the problem's signals and actions."""
    own_signals = {signal: at for at, signal in enumerate(queries.signals())}
    own_signal = np.array([own_signals.get(signal, -1) for signal in problem.queries.signals()])
    is_known = own_signal >= 0
    rows = policy.choices[(nodes[:, None] * len(own_signals) + np.maximum(own_signal, 0)).ravel()]
    row = entry_rows(rows)
    next_memory, action = np.divmod(rows.indices, len(policy.actions))
    actions = len(problem.actions)
    return csr(
        rows.data * is_known[row % len(own_signal)],
        row,
        next_memory * actions + action_at[action],
        (rows.shape[0], len(policy.memories) * actions),
    )
