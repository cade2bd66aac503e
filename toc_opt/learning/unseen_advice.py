"""What a policy does on advice that its log never showed."""

from dataclasses import replace

import numpy as np

from toc_opt.arrays import one_hot
from toc_opt.learning.fitting import NOT_ASKED
from toc_opt.policies.policy import Policy
from toc_opt.problems.problem import Problem
from toc_opt.problems.structure import staged
from toc_opt.tables.table import Labels


def following_unseen_advice(problem: Problem, policy: Policy) -> Policy:
    """Return a solver's policy, made to follow unseen advice that names an allowed action.

    The log gives no ground to override such advice, and the fitted value does not depend on it.
    Where all advice names actions, an action that was never advised at all gains a rule too.
    """
    timed, advice = staged(problem), policy.advice
    if set(advice) <= {*policy.actions, NOT_ASKED}:
        advice += tuple(action for action in policy.actions if action not in advice)
    added = len(advice) - len(policy.advice)
    advised = np.hstack([policy.advised, np.repeat(policy.alone[:, None], added, axis=1)])
    named = Labels.of(advice).positions(policy.actions)
    unseen = np.pad(~timed.heard, ((0, 0), (0, added)), constant_values=True)
    state, heard = np.nonzero(unseen & (named >= 0) & timed.allowed[:, named])
    advised[state, heard] = one_hot(named[heard], len(policy.actions))
    return replace(policy, advice=advice, advised=advised)
