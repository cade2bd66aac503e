"""What a policy does on advice that its log never showed."""

from dataclasses import replace

import numpy as np

from toc_opt.core.policy import Policy
from toc_opt.core.queries import NOBODY
from toc_opt.learning.fitting import NOT_ASKED
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import Sparse, csr, entry_rows


def following_unseen_advice(problem: Problem, policy: Policy) -> Policy:
    """Return a solver's policy, made to follow unseen advice that names an allowed action.

    The log gives no ground to override such advice, and the fitted value does not depend on it.
    Where all advice names actions, an action that was never advised at all gains a rule too.

    Parameters
    ----------
    problem : Problem
        From `estimate`.
    policy : Policy
        Solved on that problem.
    """
    if len(policy.queries.humans) > 1:
        return policy
    advice = policy.advice
    if set(advice) <= {*policy.actions, NOT_ASKED}:
        advice += tuple(action for action in policy.actions if action not in advice)
    queries = replace(policy.queries, advice=(advice,))
    signals = len(queries.of_signal)
    advised_action = queries.signal_advice.positions(policy.actions)
    unseen = np.ones((len(problem.states), signals), dtype=bool)
    unseen[:, : problem.core.shape[1]] = ~problem.core.possible
    allowed = problem.allowed_after[:, NOBODY + 1]
    follows = unseen & (advised_action >= 0) & allowed[:, advised_action]

    rows = _with_added_signals(policy, signals)
    row = entry_rows(rows)
    node, signal = np.divmod(row, signals)
    next_memory, action = np.divmod(rows.indices, len(policy.actions))
    action = np.where(follows[policy.node_state[node], signal], advised_action[signal], action)
    choices = csr(rows.data, row, next_memory * len(policy.actions) + action, rows.shape)
    # Chances that were merged into one choice add up to one only within rounding.
    counts = np.diff(choices.indptr)
    choices.data[np.repeat(counts == 1, counts)] = 1.0
    return policy.but(queries=queries, choices=choices)


def _with_added_signals(policy: Policy, signals: int) -> Sparse:
    """Return the choices over more signals.

    On an added one, a node acts as it does alone, and moves its memory as on its first advice.
    """
    actions = len(policy.actions)
    known = len(policy.queries.of_signal)
    first_row = np.arange(len(policy.asks)) * known
    source = np.where(np.arange(signals) < known, np.arange(signals), NOBODY)
    rows = policy.choices[(first_row[:, None] + source).ravel()]
    after_advice = policy.choices.indices[policy.choices.indptr[first_row + NOBODY + 1]] // actions
    row = entry_rows(rows)
    node, signal = np.divmod(row, signals)
    next_memory, action = np.divmod(rows.indices, actions)
    next_memory = np.where(signal < known, next_memory, after_advice[node])
    return csr(rows.data, row, next_memory * actions + action, rows.shape)
