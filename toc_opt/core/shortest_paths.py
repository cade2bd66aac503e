"""Values for policy iteration to start from, where rewards are many steps away.

A backup passes news of a reward on by one step, so along a corridor policy iteration mends one
place in each round. Dijkstra's search passes it all the way at once.
"""

import numpy as np

from toc_opt.chains.graph import distances_to
from toc_opt.core.backups import Payoff
from toc_opt.core.mdp import Mdp
from toc_opt.support.arrays import BoolArray, FloatArray, entry_rows, typical
from toc_opt.support.overtime import checkpoint

_LEAST_REGRET = 1e-3
"""Each step costs at least this share of a typical one, so that no path dawdles."""


def path_values(mdp: Mdp, payoff: Payoff, targets: BoolArray | None) -> FloatArray:
    """Return minus the cost of the cheapest path to a target, or by default to the episode's end.

    A move of probability p is tried 1 / p times, and each try costs its *regret*: what the action
    earns less than the best that any place offers. This is a guide, and no bound.
    """
    places, _, actions = mdp.shape
    weights = mdp.action_weights()
    moves = weights @ mdp.moves.tocsr()
    checkpoint()
    ending = weights @ mdp.ending
    rewards = np.zeros(len(ending))
    if payoff.by_action is not None:
        rewards = weights @ payoff.by_action.ravel()
    best = 0.0 if targets is None else rewards.max(where=np.diff(moves.indptr) > 0, initial=-np.inf)
    regret = np.maximum(best - rewards, 0)
    regret += _LEAST_REGRET * (typical(regret) or 1.0)
    choice = entry_rows(moves)
    lengths = regret[choice] / moves.data
    if targets is None:
        targets = ending.reshape(places, actions).any(axis=1)
    distance = distances_to(
        np.flatnonzero(targets), choice // actions, moves.indices, lengths, places
    )
    # A place with no path is worse than any that has one.
    cut_off = np.isinf(distance)
    return -np.where(cut_off, 2 * distance.max(where=~cut_off, initial=0), distance)
