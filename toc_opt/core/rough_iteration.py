"""Policy iteration with rough evaluations, which far from the optimum steer just as well.

Each policy is evaluated only to a small part of the Bellman residual that led to it, as in an
inexact Newton method. The iteration stops once the residuals prove the gap that was asked for.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from toc_opt.chains.resolvent import EXACT, Resolvent
from toc_opt.core.backups import DeterministicPolicy, Payoff
from toc_opt.core.ceilings import BACKUP_ROUNDING, StepLoss, bounded
from toc_opt.core.optimum import PRECISION, MdpEvaluator, Optimum
from toc_opt.core.shortest_paths import path_values
from toc_opt.deadline import Deadline
from toc_opt.support.arrays import FloatArray

MANY_PLACES = 300
"""Above this size a round costs enough that it pays to start well, and to stop early."""

_EXACT_FORCING = 0.01
_ROUGH_FORCING = 0.08
"""The share of the Bellman residual that an evaluation may leave, by the final tolerance."""

LONG_SIGHT = 200
"""With more discounted steps than this, rewards that are far away matter from the first round."""

_FIRST_DETOUR = 10
"""After this many rounds, and each time that they double, the shortest paths are tried again."""

_PROGRESS_RATIO = 0.9
"""A round that takes under a tenth off the best spread has stalled, unless the values rose."""

_MOST_STALLED_ROUNDS = 3
_MOST_ROUNDS = 1000

_LOOKAHEAD_SHARE = 0.25
_MOST_LOOKAHEAD = 10
"""Backups between evaluations save rounds. They get that share of an evaluation's work."""

_WORK_PER_BACKUP_ENTRY = 3
"""A backup also weighs each action by signal, and takes the best."""

_FIRST_CORRECTIONS = 2
"""A solve starts with so many steps on the last chain, which cost far less than a new one."""

_CORRECTION_TOLERANCE = 0.3
"""A correction by the last policy's chain only has to point the right way."""

_LOCAL_RESIDUAL = 4
_POLISHING_RATIO = 0.7
"""Corrections are tried if the mean residual is so many times within the gap, and go on while each
leaves at most that share of the spread."""


def suits_rough_iteration(evaluator: MdpEvaluator, payoff: Payoff) -> bool:
    """Return whether rough values can be trusted to steer.

    Where episodes can be endless and some step is free, their errors would break ties in favour of
    policies that all but never end.
    """
    if not evaluator.mdp.criterion.open_ended:
        return True
    return len(evaluator.mdp.start) > MANY_PLACES and StepLoss.of(evaluator, payoff) is not None


class RoughIteration:
    """Improves on the `last` optimum of an MDP, under rewards that may change between steps.

    Attributes
    ----------
    tolerance : float
        The relative gap at which to stop.
    spread : float
        How far the last policy may be below the bound, in its total from the start.
    """

    def __init__(
        self, evaluator: MdpEvaluator, tolerance: float, last: Optimum | None = None
    ) -> None:
        self.tolerance = tolerance
        self.evaluator = evaluator
        self.mdp = evaluator.mdp
        self.last = last
        self.spread = math.inf
        self._earned = np.zeros(0)

    def first_values(self, payoff: Payoff) -> FloatArray:
        """Return the values to start from, when nothing is known."""
        mdp = self.mdp
        zeros = np.zeros(len(mdp.start))
        if len(zeros) <= MANY_PLACES or mdp.criterion.most_steps <= LONG_SIGHT:
            return zeros
        if mdp.criterion.open_ended:
            return path_values(mdp, payoff, targets=None)
        rewards = mdp.backup(zeros, payoff).greedy()[1]
        if rewards.max() < 0 and mdp.ending.any():
            return path_values(mdp, payoff, targets=None)
        return path_values(mdp, payoff, targets=rewards == rewards.max())

    def evaluate(
        self, policy: DeterministicPolicy, payoff: Payoff, values: FloatArray, worth: FloatArray
    ) -> Optimum:
        """Return a policy with rough values, given the `worth` of a backup of some `values`."""
        last = self.last
        if last and not self.mdp.differs(policy, last.weights.policy).any():
            weights = last.weights
            chain = last.chain
        else:
            old = last.weights.policy if last else None
            weights, moves = self.evaluator.ending_weights(policy, payoff, old)
            similar = last.chain if last and isinstance(last.chain, Resolvent) else None
            chain = Resolvent(
                moves, self.mdp.criterion.discount, like=similar, ranks=self.mdp.flow_ranks
            )
        earned = self.evaluator.where_live(weights.earned(payoff))
        residual = self.evaluator.where_live(worth - values)
        if self.mdp.criterion.steps is not None:  # a constant residual changes no choice
            residual -= residual.mean()
        forcing = _ROUGH_FORCING if self.tolerance > PRECISION else _EXACT_FORCING
        error = forcing * np.abs(residual).sum() / (np.abs(earned).sum() or 1.0)
        guess = self.evaluator.where_live(worth)
        values = chain.values(earned, guess, float(np.clip(error, 2 * EXACT, forcing)))
        self._earned = earned
        self.last = Optimum(weights, chain, values, self.mdp.backup(values, payoff))
        return self.last

    def run(
        self,
        payoff: Payoff,
        guess: FloatArray | None,
        deadline: Deadline,
        watch: Callable[[Optimum], None] | None,
    ) -> tuple[Optimum, bool]:
        """Return the last policy with its bound, and whether that is within the tolerance.

        Its chain is ready for exact solves.
        """
        step_loss = StepLoss.of(self.evaluator, payoff)
        values, policy, worth = self._start(payoff, guess)
        lowest_spread = math.inf
        highest_total = -math.inf
        stalled_rounds = 0
        detour = _FIRST_DETOUR
        for rounds in range(1, _MOST_ROUNDS):
            best = self.evaluate(policy, payoff, values, worth)
            allowance = self.evaluator.allowance(best.values, self.tolerance)
            total = float(best.values.mean())
            best = self._tightened(best, payoff, step_loss, allowance)
            if watch:
                watch(best)
            rose = total > highest_total + self.evaluator.allowance(best.values, PRECISION)
            made_progress = rose or self.spread < _PROGRESS_RATIO * lowest_spread
            stalled_rounds = 0 if made_progress else stalled_rounds + 1
            lowest_spread = min(lowest_spread, self.spread)
            highest_total = max(highest_total, total)
            if self.spread <= allowance or deadline.passed or stalled_rounds > _MOST_STALLED_ROUNDS:
                break
            if rounds == detour and len(values) > MANY_PLACES and self.evaluator.live is None:
                detour *= 2
                values, policy, worth = self._detour(best, payoff)
            else:
                values, policy, worth = self._looked_ahead(best, payoff)
        best = bounded(self.evaluator, best, step_loss)
        proved = self.spread <= allowance
        # What a policy that is all but optimal loses in all limits its steps, with no solve.
        steps = 1 + step_loss.steps(best.values) if proved and step_loss else None
        self.evaluator.guard(best, steps)
        return best, proved

    def _greedy(
        self, values: FloatArray, payoff: Payoff
    ) -> tuple[FloatArray, DeterministicPolicy, FloatArray]:
        """Return some values, the best policy against them, and its worth."""
        return values, *self.mdp.backup(values, payoff).greedy()

    def _start(
        self, payoff: Payoff, guess: FloatArray | None
    ) -> tuple[FloatArray, DeterministicPolicy, FloatArray]:
        last = self.last
        if guess is None:
            guess = last.values if last else self.first_values(payoff)
        values, policy, worth = self._greedy(guess, payoff)
        if last is None or self.tolerance <= PRECISION:
            return values, policy, worth
        for _ in range(_FIRST_CORRECTIONS):
            residual = self.evaluator.where_live(worth - values)
            correction = last.chain.values(residual, None, _CORRECTION_TOLERANCE)
            corrected = self._greedy(values + correction, payoff)
            left = self.evaluator.where_live(corrected[2] - corrected[0])
            if np.abs(left).sum() > np.abs(residual).sum():
                break
            values, policy, worth = corrected
        return values, policy, worth

    def _looked_ahead(
        self, best: Optimum, payoff: Payoff
    ) -> tuple[FloatArray, DeterministicPolicy, FloatArray]:
        """Return the greedy step after some more backups, if evaluations are dear beside those."""
        assert isinstance(best.chain, Resolvent)
        backup_work = _WORK_PER_BACKUP_ENTRY * self.mdp.moves.nnz + 1
        backups = min(int(_LOOKAHEAD_SHARE * best.chain.work / backup_work), _MOST_LOOKAHEAD)
        values = best.values
        policy, worth = best.backup.greedy()
        for _ in range(backups):
            values, policy, worth = self._greedy(self.evaluator.where_live(worth), payoff)
        return values, policy, worth

    def _detour(
        self, best: Optimum, payoff: Payoff
    ) -> tuple[FloatArray, DeterministicPolicy, FloatArray]:
        """Return the greedy step from the better of this policy and a rush to its best places."""
        paths = path_values(self.mdp, payoff, targets=best.values == best.values.max())
        _, rush, _ = self._greedy(paths, payoff)
        rushing = self.evaluate(rush, payoff, best.values, best.backup.greedy()[1])
        return self._greedy(np.maximum(best.values, rushing.values), payoff)

    def _steps(self, values: FloatArray, step_loss: StepLoss | None) -> float:
        """Return the most steps from the start that matter."""
        criterion = self.mdp.criterion
        if step_loss is not None:
            return float(self.mdp.start @ step_loss.steps(values))
        return criterion.steps or criterion.most_steps

    def _tightened(
        self,
        best: Optimum,
        payoff: Payoff,
        step_loss: StepLoss | None,
        allowance: float,
    ) -> Optimum:
        """Set the `spread`, and return the last optimum with the values that make it least.

        The policy earns at least ``start @ v`` plus its steps times its own lowest residual. If
        it is good enough but the bound is not, corrections by its chain lower the largest residual,
        where those are cheap.
        """
        mdp = self.mdp
        steps = self._steps(best.values, step_loss)
        own = self._earned + mdp.criterion.discount * (best.chain.chain @ best.values) - best.values
        # A negative residual counts only if every policy takes the same steps.
        least = -math.inf if mdp.criterion.steps is not None else 0.0
        floor = mdp.start @ best.values - steps * max(-own.min(), least)
        rounding = steps * BACKUP_ROUNDING * np.abs(best.values).max()

        def spread_of(values: FloatArray, residual: FloatArray) -> float:
            ceiling = mdp.start @ values + steps * max(residual.max(), least)
            return float(ceiling - floor + rounding)

        residual = self.evaluator.residual(best)
        self.spread = spread_of(best.values, residual)
        assert isinstance(best.chain, Resolvent)
        polish = self.tolerance > PRECISION and (best.chain.factorised or not best.chain.work)
        while (
            polish and self.spread > allowance > _LOCAL_RESIDUAL * steps * np.abs(residual).mean()
        ):
            values = best.values + best.chain.values(residual, None, _CORRECTION_TOLERANCE)
            trial = replace(best, values=values, backup=mdp.backup(values, payoff))
            residual = self.evaluator.residual(trial)
            if (spread := spread_of(values, residual)) > _POLISHING_RATIO * self.spread:
                break
            best = trial
            self.spread = spread
        return best
