"""What a policy does on advice that its log never showed."""

from dataclasses import replace

import numpy as np

from toc_opt.core.policy import Policy
from toc_opt.core.queries import NOBODY
from toc_opt.learning.fitting import NOT_ASKED
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import csr, entry_rows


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
    advice, actions, known = policy.advice, len(policy.actions), len(policy.queries.of_signal)
    if len(policy.queries.humans) > 1:
        return policy
    if set(advice) <= {*policy.actions, NOT_ASKED}:
        advice += tuple(action for action in policy.actions if action not in advice)
    queries = replace(policy.queries, advice=(advice,))
    signal = np.arange(len(queries.of_signal))
    named = queries.signal_advice.positions(policy.actions)
    unseen = np.pad(
        ~problem.core.possible, ((0, 0), (0, len(signal) - known)), constant_values=True
    )
    follows = (unseen & (named >= 0) & problem.allowed[:, named])[policy.node_state].ravel()
    # Added advice starts from acting alone, and moves the memory as any other advice does.
    first = np.arange(len(policy.asks))[:, None] * known
    rows = policy.choices[(first + np.where(signal < known, signal, NOBODY)).ravel()]
    after_ask = policy.choices.indices[policy.choices.indptr[first[:, 0] + NOBODY + 1]] // actions
    row, (memory, action) = entry_rows(rows), np.divmod(rows.indices, actions)
    rule, heard = np.divmod(row, len(signal))
    memory = np.where(heard < known, memory, after_ask[rule])
    action = np.where(follows[row], named[heard], action)
    choices = csr(rows.data, row, memory * actions + action, rows.shape)
    choices.data[np.repeat(np.diff(choices.indptr) == 1, np.diff(choices.indptr))] = 1.0
    return policy.but(queries=queries, choices=choices)
