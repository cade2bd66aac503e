"""Bounds on every policy of an MDP, from any values and their Bellman residuals.

A policy earns at most ``start @ v`` plus its total of the residuals ``Tv - v``, however v was
found. So the largest residual times the most steps is a bound. Where episodes can be endless, the
steps are limited by what each of them loses.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from toc_opt.core.backups import Payoff
from toc_opt.core.mdp import Mdp
from toc_opt.core.optimum import MdpEvaluator, Optimum
from toc_opt.support.arrays import FloatArray, ratio

BACKUP_ROUNDING = 4e-16
"""About two machine epsilons: the relative error of one backup."""


@dataclass(frozen=True)
class StepLoss:
    """A policy that takes N steps earns at most ``prize - N * loss``."""

    prize: float
    loss: float

    @classmethod
    def of(cls, evaluator: MdpEvaluator, payoff: Payoff) -> "StepLoss | None":
        """Return it where episodes can be endless, if every step loses apart from what ending pays.

        The loss is minus the largest residual of values that all equal the prize.
        """
        mdp = evaluator.mdp
        if evaluator.live is None:
            return None
        prize = 2 * float(ratio(_gains_by_move(mdp, payoff), mdp.ending).max())
        worth = mdp.backup(np.full(len(mdp.start), prize), payoff).greedy()[1]
        loss = prize - worth.max(where=evaluator.live, initial=-np.inf)
        loss -= 10 * BACKUP_ROUNDING * (prize + abs(loss))
        return cls(prize, float(loss)) if loss > 0 else None

    def steps(self, values: FloatArray) -> FloatArray:
        """Return the most steps in which a policy can earn these values."""
        return np.maximum(self.prize - values, 0) / self.loss


def _gains_by_move(mdp: Mdp, payoff: Payoff) -> FloatArray:
    if payoff.by_action is None:
        return np.zeros(len(mdp.ending))
    return np.maximum(payoff.by_action.ravel(), 0)


def largest_residual(residual: FloatArray, values: FloatArray) -> float:
    """Return the most that the true residual can be, given its rounding."""
    return float((residual + BACKUP_ROUNDING * np.abs(values)).max())


def bounded(evaluator: MdpEvaluator, best: Optimum, step_loss: StepLoss | None) -> Optimum:
    """Return the optimum with the bound ``start @ v + N * max(Tv - v)``, for the most steps N."""
    start = evaluator.mdp.start
    criterion = evaluator.mdp.criterion
    excess = largest_residual(evaluator.residual(best), best.values)
    if step_loss is not None:
        ceiling = best.values + max(excess, 0) * step_loss.steps(best.values)
        return replace(best, bound=float(start @ ceiling), upper_values=ceiling)
    bound = float(start @ best.values + criterion.worth_of_residual(excess))
    ceiling = best.values + (excess * criterion.most_steps if excess > 0 else 0.0)
    return replace(best, bound=bound, upper_values=ceiling if bound < math.inf else None)


def flat_ceiling(mdp: Mdp, payoff: Payoff) -> FloatArray | None:
    """Return the most that ending pays, if no step gains without a chance of ending."""
    if payoff.by_signal is not None or payoff.by_query.max() > 0:
        return None
    gains = _gains_by_move(mdp, payoff)
    if gains[mdp.ending == 0].any():
        return None
    return np.full(len(mdp.start), ratio(gains, mdp.ending).max() * (1 + 2.5 * BACKUP_ROUNDING))


def gain_ceiling(mdp: Mdp, payoff: Payoff, values: FloatArray) -> float:
    """Return ``max(Tv - v)``, which no policy beats in the long run (Puterman, section 8.5)."""
    residual = mdp.backup(values, payoff).greedy()[1] - values
    return largest_residual(residual, values) * float(mdp.start.sum())
