"""Solving an MDP over a horizon: one backup of each stage, from the last to the first."""

import numpy as np

from toc_opt.core.backups import Backup, Payoff
from toc_opt.core.ceilings import BACKUP_ROUNDING
from toc_opt.core.mdp import Mdp
from toc_opt.core.optimum import PRECISION, Optimum


def backward_induction(mdp: Mdp, payoff: Payoff) -> Optimum:
    """Return the optimum by ``v[t] = T v[t + 1]``, whose only residual is its rounding."""
    values = np.zeros(len(mdp.start))
    worth = np.empty(mdp.open_query.shape)
    action = np.empty(mdp.shape[:2], dtype=np.int32)
    ceiling = np.empty(len(values))
    rounding = 0.0
    for stage, pairs, part in reversed(mdp.stages):
        backup = part.backup(values[stage.next_points], payoff.within(stage.points, pairs))
        worth[stage.points] = backup.worth
        action[stage.points] = backup.action
        values[stage.points] = backup.greedy()[1]
        rounding += BACKUP_ROUNDING * np.abs(values[stage.points]).max()
        ceiling[stage.points] = values[stage.points] + rounding
    backup = Backup(worth, action)
    weights = mdp.policy_weights(backup.greedy()[0])
    chain = mdp.chain(weights)
    if rounding > PRECISION * abs(mdp.start @ values):  # a huge penalty that is never incurred
        ceiling = values + chain.values(BACKUP_ROUNDING * np.abs(values))
    return Optimum(weights, chain, values, backup, float(mdp.start @ ceiling), ceiling)
