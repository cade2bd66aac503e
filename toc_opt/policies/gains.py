"""What each choice would be worth in each state, given how a policy goes on afterwards."""

from dataclasses import replace

import numpy as np

from toc_opt.arrays import FloatArray, one_hot, ratio
from toc_opt.policies.evaluation import Evaluation
from toc_opt.policies.policy import Policy
from toc_opt.problems.problem import Problem
from toc_opt.problems.structure import typical_belief


def by_choice(problem: Problem, amounts: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Sum (pairs, actions) amounts by state, and by state and advice."""
    return problem.by_state @ amounts, (problem.hearing.T @ amounts).reshape(problem.shape)


def belief_of(found: Evaluation) -> FloatArray:
    """Return the probability of each pair given its state, under the policy."""
    problem = found.process.problem
    return ratio(found.visits, found.state_visits[problem.pair_state], typical_belief(problem))


def choice_values(found: Evaluation) -> tuple[FloatArray, FloatArray]:
    """Return the worth of each action alone, and each advice's part of the worth when advised.

    Actions that are not allowed are worth minus infinity.
    """
    problem = found.process.problem
    paid = (found.ask * problem.ask_cost)[problem.pair_state]
    values = found.process.action_values(problem.reward, -paid)
    alone, advised = by_choice(problem, belief_of(found)[:, None] * values)
    return np.where(problem.allowed, alone, -np.inf), np.where(
        problem.allowed_advised, advised, -np.inf
    )


def ask_gain(found: Evaluation) -> FloatArray:
    """Return what one ask in each state gains over the best action alone, before its cost."""
    alone, advised = choice_values(found)
    return np.asarray(advised.max(axis=2).sum(axis=1) - alone.max(axis=1))


def completed(policy: Policy, found: Evaluation) -> Policy:
    """Return the policy with the best action in each rule that it never uses."""
    problem = found.process.problem
    alone, advised = choice_values(found)
    best_alone, best_advised = (one_hot(x.argmax(axis=-1), x.shape[-1]) for x in (alone, advised))
    if not problem.rules.obey:
        best_advised = np.where(problem.heard[:, :, None], best_advised, best_alone[:, None, :])
    used_alone = found.state_visits * (1 - policy.ask) > 0
    used_advised = (problem.hearing.T @ found.visits).reshape(problem.heard.shape) * policy.ask[
        :, None
    ] > 0
    return replace(
        policy,
        ask=np.where(found.state_visits > 0, policy.ask, problem.must_ask),
        alone=np.where(used_alone[:, None], policy.alone, best_alone),
        advised=np.where(used_advised[:, :, None], policy.advised, best_advised),
    )
