"""Putting a policy in the order of a problem's labels."""

from dataclasses import replace

import numpy as np

from toc_opt.core.policy import Policy
from toc_opt.errors import InputError, suggestion, unknown
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import csr, entry_rows, one_hot
from toc_opt.tables.table import Labels


def no_rule_error(policy: Policy, state: str, memory: int) -> InputError:
    if len(policy.memories) == 1:
        return InputError(f"policy: no rule for state {state!r}{suggestion(state, policy.states)}")
    kind = "memory" if policy.remembers else "step"
    return InputError(f"policy: no rule for state {state!r} at {kind} {policy.memories[memory]!r}")


def aligned(problem: Problem, policy: Policy) -> Policy:
    """Return the policy in the order of the problem's labels. Advice it lacks has empty rows."""
    if policy.horizon not in (None, problem.rules.horizon):
        raise InputError(f"the policy is for a horizon of {policy.horizon}, and the problem is not")
    policy = policy.with_factors(problem.factors)
    wanted = {"states": problem.states, "queries": problem.queries, "actions": problem.actions}
    if all(getattr(policy, name) == labels for name, labels in wanted.items()):
        return policy
    if (
        len(policy.memories) == 1
        and (lacking := Labels.of(problem.states).positions(policy.states) < 0).any()
    ):
        raise no_rule_error(policy, problem.states[int(lacking.argmax())], 0)
    humans = policy.queries.humans
    if not policy.queries.named and (len(problem.humans) == 1 or not policy.ask.any()):
        humans = problem.humans[:1]
    state, action, query = (
        _positions(what, own, known)
        for what, own, known in (
            ("state", policy.states, problem.states + problem.terminal),
            ("action", policy.actions, problem.actions),
            ("human", ("", *humans), ("", *problem.humans)),
        )
    )
    state = state[policy.node_state]
    rules = np.flatnonzero(state < len(problem.states))
    rules = rules[np.lexsort((state[rules], policy.node_memory[rules]))]
    own = {signal: at for at, signal in enumerate(replace(policy.queries, humans=humans).signals())}
    signal = np.array([own.get(signal, -1) for signal in problem.queries.signals()])
    rows = policy.choices[(rules[:, None] * len(own) + np.maximum(signal, 0)).ravel()]
    memory, taken = np.divmod(rows.indices, len(policy.actions))
    row, actions = entry_rows(rows), len(problem.actions)
    weights = rows.data * (signal >= 0)[row % len(signal)]
    return policy.but(
        **wanted,
        node_memory=policy.node_memory[rules],
        node_state=state[rules],
        asks=policy.asks[rules] @ one_hot(query, len(problem.queries)),
        choices=csr(
            weights,
            row,
            memory * actions + action[taken],
            (rows.shape[0], len(policy.memories) * actions),
        ),
    )


def _positions(what: str, labels: tuple[str, ...], known: tuple[str, ...]) -> np.ndarray:
    positions = Labels(np.arange(len(labels)), labels).positions(known)
    if positions.min() < 0:
        raise InputError(
            f"policy: {unknown(what, labels[int(positions.argmin())], [*filter(None, known)])}"
        )
    return positions
