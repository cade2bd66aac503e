"""Exact policy iteration, for an MDP of any kind, and the bounds that it can prove.

Each round solves ``v = r + discount * P v`` for the policy in hand, and then switches to the greedy
choice against ``v`` wherever that gains more than rounding could explain (Howard). Values only
rise, so the rounds end. With ``Tv`` the greedy backup, no policy of ``N`` discounted steps then
beats ``start @ v + N * max(Tv - v)``, which is the bound. Under the average it is
``max(Tv - v)`` itself, or `long_run_bound` where not all places communicate.

Where the residuals alone are too weak a bound, as when a loop is free or a penalty is huge, the MDP
is solved again with a trace of a bonus at each step. Those values have no positive residual at all.
"""

import math
from dataclasses import replace

import numpy as np

from toc_opt.chains.long_run import LongRun
from toc_opt.core.backups import Backup, DeterministicPolicy, Payoff
from toc_opt.core.ceilings import StepLoss, bounded, flat_ceiling, largest_residual
from toc_opt.core.optimum import NO_GAIN, GainingLoopError, MdpEvaluator, Optimum
from toc_opt.core.streams import Stream
from toc_opt.deadline import Deadline
from toc_opt.errors import LostDigitsError
from toc_opt.support.arrays import BoolArray, FloatArray

_BACKUP_ERROR = 1e-15
"""The relative error of a backup and the solve before it."""

_GAIN_ROUNDING = 10 * _BACKUP_ERROR
"""The same for what a loop or a long run gains, which takes several solves."""

_SURELY = 100
"""A higher long run counts only if it is higher by so many times the rounding."""

_FIRST_BONUS = 4 * _BACKUP_ERROR
_BONUS_GROWTH = 30
_HIGHEST_BONUS = 1e-7
"""Each is a share of the values in play. A higher bonus would spoil the bound."""


class PolicyIteration:
    """Improves a policy until no choice surely gains, within a deadline."""

    def __init__(self, evaluator: MdpEvaluator, deadline: Deadline) -> None:
        self.evaluator = evaluator
        self.mdp = evaluator.mdp
        self.deadline = deadline

    def settled(self, payoff: Payoff, best: Optimum) -> Optimum:
        """Change choices only where that surely gains, so that no policy comes up twice."""
        seen = set()
        record = best.values
        while not self.deadline.passed:
            greedy, better, noise = self._improvement(payoff, best)
            if not better.any():
                break
            old = best.weights.policy
            new = old.but(better, greedy)
            try:
                if self.evaluator.live is not None:
                    new = self.evaluator.ending_weights(new, payoff, old)[0].policy
                key = hash((new.query.tobytes(), new.action.tobytes()))
                if key in seen:
                    break
                seen.add(key)
                best = self.evaluator.evaluated(new, payoff, best)
            except LostDigitsError:  # the last policy stands, and its bound shows what is left
                break
            stalled = not (best.values > record + noise).any()
            if stalled and not self.mdp.criterion.average:  # there the bias need not rise
                break
            record = np.maximum(record, best.values)
        return best

    def _improvement(
        self, payoff: Payoff, best: Optimum
    ) -> tuple[DeterministicPolicy, BoolArray, FloatArray]:
        """Return the greedy policy, where it is better by more than noise, and that noise."""
        values = best.values
        moves = best.chain.chain
        earned = self.evaluator.where_live(best.weights.earned(payoff))
        own = earned + self.mdp.criterion.discount * (moves @ values)
        noise = _BACKUP_ERROR * (np.abs(earned) + np.abs(values) + moves @ np.abs(values))
        backup = best.backup
        drift = own - values
        if isinstance(best.chain, LongRun):  # a better gain comes first, and the bias breaks ties
            gains = best.chain.gains(earned)
            drift -= gains
            if np.ptp(gains) > NO_GAIN * np.abs(gains).max():
                backup, richer = self._keeping_gain(payoff, best, gains)
                if richer.any():
                    return backup.greedy()[0], richer, noise
        noise += 2 * np.abs(drift)
        policy, worth = backup.greedy()
        gains_surely = self.evaluator.where_live(worth - own) > noise
        return policy, gains_surely & self.mdp.differs(policy, best.weights.policy), noise

    def _keeping_gain(
        self, payoff: Payoff, best: Optimum, gains: FloatArray
    ) -> tuple[Backup, BoolArray]:
        """Return the backup over the choices with the best gain, and where that beats `gains`."""
        mdp = self.mdp
        noise = _GAIN_ROUNDING * np.abs(gains).max()
        by_query = mdp.backup(gains, mdp.payoff(Stream())).worth
        cells = np.concatenate([run for _, run in mdp.by_cell(mdp.ahead(gains))]).reshape(mdp.shape)
        if mdp.open_action is not None:
            cells = np.where(mdp.open_action, cells, -np.inf)
        narrow = mdp.narrowed(
            by_query >= by_query.max(axis=1, keepdims=True) - noise,
            cells >= cells.max(axis=2, keepdims=True) - noise,
        )
        richer = by_query.max(axis=1) > gains + _SURELY * noise
        return narrow.backup(best.values, payoff), richer

    def long_run_bound(self, payoff: Payoff, best: Optimum) -> float:
        """Return the bound of a policy's gains and bias (Puterman, sections 8.5 and 9.1)."""
        assert isinstance(best.chain, LongRun)
        start = self.mdp.start
        bound = largest_residual(self.evaluator.residual(best), best.values) * float(start.sum())
        gains = best.chain.gains(best.weights.earned(payoff))
        if not np.ptp(gains):
            return bound
        backup, richer = self._keeping_gain(payoff, best, gains)
        if richer.any():
            return bound
        excess = largest_residual(backup.greedy()[1] - best.values - gains, best.values)
        return min(bound, float(start @ (gains + excess)))

    def proved(self, payoff: Payoff, best: Optimum, tolerance: float) -> Optimum:
        """Return the optimum with a bound that is within the tolerance, or else the tightest."""
        start = self.mdp.start
        best = bounded(self.evaluator, best, StepLoss.of(self.evaluator, payoff))
        enough = start @ best.values + self.evaluator.allowance(best.values, tolerance)
        if best.bound > enough:
            best = self._lowered(best, flat_ceiling(self.mdp, payoff))
        if best.bound > enough:
            best = self._lowered(best, self._raised_ceiling(payoff, best))
        return best

    def _lowered(self, best: Optimum, ceiling: FloatArray | None) -> Optimum:
        bound = math.inf if ceiling is None else float(self.mdp.start @ ceiling)
        return replace(best, bound=bound, upper_values=ceiling) if bound < best.bound else best

    def _free_moves(self, payoff: Payoff, rewards: FloatArray) -> BoolArray:
        """Return the moves of the loops in which nothing is earned or paid."""
        mdp = self.mdp
        if self.evaluator.live is None:
            return np.zeros(len(mdp.ending), dtype=bool)
        by_signal = np.zeros(mdp.shape) if payoff.by_signal is None else payoff.by_signal
        idle = np.concatenate([x.ravel() == 0 for x in (payoff.by_query, by_signal, rewards)])
        return mdp.split(mdp.graph.end_components(mdp.usable & idle))[2]

    def _raised_ceiling(self, payoff: Payoff, best: Optimum) -> FloatArray | None:
        """Return values with no positive residual, by adding a bonus outside free loops."""
        mdp = self.mdp
        sizes = mdp.ahead(np.abs(best.values))
        rewards = np.zeros(sizes.shape) if payoff.by_action is None else payoff.by_action
        sizes += np.abs(rewards)
        sizes += (mdp.belief.T @ np.abs(best.values))[:, None]
        sizes += np.abs(rewards).min(where=rewards != 0, initial=np.abs(rewards).max())
        free = self._free_moves(payoff, rewards)
        bonus = _FIRST_BONUS
        raised = best
        while bonus < _HIGHEST_BONUS and not self.deadline.passed:
            richer = replace(payoff, by_action=rewards + bonus * sizes * ~free.reshape(sizes.shape))
            try:
                first = self.evaluator.evaluated(raised.weights.policy, richer, raised)
                raised = self.settled(richer, first)
            except GainingLoopError as loop:  # its rewards cancel, or it would have been met before
                circled = loop.weights.on_moves.T @ loop.visits > 0
                if free[circled].all():
                    return None
                free = free | circled
                continue
            except LostDigitsError:
                return None
            unraised = replace(raised, backup=mdp.backup(raised.values, payoff))
            in_loop = mdp.belief @ free.reshape(sizes.shape).any(axis=1) > 0
            tolerated = in_loop * _GAIN_ROUNDING * (mdp.belief @ sizes.min(axis=1))
            if (self.evaluator.residual(unraised) <= tolerated).all():
                return raised.values
            bonus *= _BONUS_GROWTH
        return None
