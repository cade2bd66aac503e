"""The one solver for an unconstrained MDP, with its certificate.

Any values v bound every policy: it earns ``start @ v`` plus its total of the Bellman residuals. So
the largest residual times the most steps is a bound, however v was found. Where that is too weak,
as when episodes can be endless or a penalty is huge, the MDP is solved again with a trace of a
bonus at each step, and those values have no positive residual at all.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from toc_opt.arrays import BoolArray, FloatArray, Sparse, ratio, scale_rows
from toc_opt.chains.graph import reachable
from toc_opt.chains.long_run import LongRun
from toc_opt.chains.resolvent import EXACT
from toc_opt.core.criteria import Chain
from toc_opt.core.mdp import Backup, Course, Mdp, Payoff, Strategy, mixed_rows
from toc_opt.core.streams import Stream
from toc_opt.deadline import Deadline
from toc_opt.errors import LostDigitsError, NoValueError

PRECISION = 1e-9
"""The relative gap that counts as exact."""

_ROUNDING = 1e-15
_NO_GAIN = 1e-12
"""A loop earns nothing if its mean reward is within this share of the rewards along it."""


@dataclass(frozen=True, eq=False)
class Optimum:
    """A strategy, and a bound on every policy that ends.

    Attributes
    ----------
    values : ndarray of shape (places,)
        Near those of the strategy; under the average, its bias.
    backup : Backup
        Against `values`.
    bound : float
        On the total from the start. It is infinite where none could be proved.
    ceiling : ndarray of shape (places,), optional
        A bound on the total from each place that the start leads to, except under the average.
    """

    course: Course
    chain: Chain
    values: FloatArray
    backup: Backup
    bound: float = math.inf
    ceiling: FloatArray | None = None


class GainingLoopError(NoValueError):
    """A strategy can gain without limit; `visits` are its long-run shares of steps in the loops."""

    def __init__(self, course: Course, visits: FloatArray) -> None:
        super().__init__("a policy can go round a loop for ever, and gain each time")
        self.course, self.visits = course, visits


def optimise(
    mdp: Mdp,
    reward: Stream,
    deadline: Deadline | None = None,
    tolerance: float = PRECISION,
    *,
    guess: FloatArray | None = None,
    last: Optimum | None = None,
) -> Optimum:
    """Return the best strategy by policy iteration, within a relative tolerance or the time.

    Parameters
    ----------
    guess : ndarray of shape (places,), optional
        Values to start from.
    last : Optimum, optional
        One of the same MDP under a similar reward, whose work is reused.

    Raises
    ------
    GainingLoopError
        If the optimum is infinite.
    NoValueError
        If no policy surely ends, or even the first takes too many steps to evaluate.
    """
    criterion, solver = mdp.criterion, _Solver(mdp, deadline or Deadline(), tolerance)
    payoff = mdp.payoff(reward)
    guess = guess if guess is not None else last.values if last else np.zeros(len(mdp.start))
    if criterion.open_ended or criterion.average:
        first = last.course.strategy if last else solver.heading or solver.greedy(guess, payoff)
        best = solver.settled(payoff, solver.evaluated(first, payoff, last))
    else:
        best = solver.approached(payoff, guess, last)
        if solver.close_enough(best) or solver.deadline.passed:
            return best
        best = solver.settled(payoff, solver.evaluated(best.course.strategy, payoff, best))
    return solver.long_run_bound(payoff, best) if criterion.average else solver.proved(payoff, best)


class _Solver:
    def __init__(self, mdp: Mdp, deadline: Deadline, tolerance: float) -> None:
        self.mdp, self.deadline, self.tolerance = mdp, deadline, tolerance
        self.live: BoolArray | None = None
        self.heading: Strategy | None = None
        self.spread = math.inf
        if mdp.criterion.open_ended:
            self.mdp, self.live, self.heading = mdp.ending_surely
            if mdp.start[~self.live].any():
                raise NoValueError("no policy is sure to end")

    def greedy(self, values: FloatArray, payoff: Payoff) -> Strategy:
        return self.mdp.backup(values, payoff).greedy()[0]

    def allowance(self, values: FloatArray) -> float:
        start = self.mdp.start
        return self.tolerance * float(max(abs(start @ values), 1e-4 * start @ np.abs(values)))

    def close_enough(self, best: Optimum) -> bool:
        rounding = self.mdp.criterion.worth_of_residual(4e-16 * np.abs(best.values).max())
        return bool(self.spread + rounding <= self.allowance(best.values))

    def _live(self, amounts: FloatArray) -> FloatArray:
        return amounts if self.live is None else np.where(self.live, amounts, 0.0)

    def _moves(self, course: Course) -> tuple[Sparse, FloatArray]:
        """Return the chain and its chances of ending, cut off at the places that do not matter."""
        assert self.live is not None
        moves = scale_rows(mixed_rows(course.weights, self.mdp.moves), self.live.astype(float))
        return moves, np.where(self.live, course.weights @ self.mdp.ending, 1)

    def _chain(self, course: Course, like: Optimum | None) -> Chain:
        if self.live is None:
            return self.mdp.chain(course, like.chain if like else None)
        moves, ending = self._moves(course)
        return self.mdp.criterion.chain(moves, lambda: ending, like.chain if like else None)

    def evaluated(self, strategy: Strategy, payoff: Payoff, near: Optimum | None) -> Optimum:
        if near is not None and strategy is near.course.strategy:
            course, chain = near.course, near.chain
        else:
            chain = self._chain(course := self.mdp.course(strategy), near)
        values = chain.values(self._live(course.earned(payoff)), near.values if near else None)
        return Optimum(course, chain, values, self.mdp.backup(values, payoff))

    def _residual(self, best: Optimum) -> FloatArray:
        return self._live(best.backup.greedy()[1] - best.values)

    def _bounded(self, best: Optimum, residual: FloatArray) -> Optimum:
        """Return the optimum with the bound that its largest residual gives."""
        criterion = self.mdp.criterion
        high = float((residual + 4e-16 * np.abs(best.values)).max())
        bound = float(self.mdp.start @ best.values + criterion.worth_of_residual(high))
        ceiling = best.values + (high * criterion.most_steps if high > 0 else 0.0)
        return replace(best, bound=bound, ceiling=ceiling)

    def approached(self, payoff: Payoff, values: FloatArray, last: Optimum | None) -> Optimum:
        """Iterate with rough evaluations, which far from the optimum steer just as well."""
        mdp, criterion, rough = self.mdp, self.mdp.criterion, self.tolerance > PRECISION
        strategy, worth = mdp.backup(values, payoff).greedy()
        for _ in range(2 * (rough and last is not None)):
            assert last  # steps on its factorisation cost far less than a new one
            values = values + last.chain.values(worth - values, None, 0.3)
            strategy, worth = mdp.backup(values, payoff).greedy()
        residual, lowest, idle = worth - values, math.inf, 0
        if last and not mdp.differs(strategy, last.course.strategy).any():
            course, chain = last.course, last.chain
        else:
            chain = self._chain(course := mdp.course(strategy), last)
        while True:
            earned = course.earned(payoff)
            error = 0.01 * np.abs(residual - residual.mean()).sum() / (np.abs(earned).sum() or 1.0)
            values = chain.values(earned, values + residual, float(np.clip(error, EXACT, 1e-2)))
            best = Optimum(course, chain, values, mdp.backup(values, payoff))
            strategy, worth = best.backup.greedy()
            residual = worth - values
            high, low = float(residual.max()), float(residual.min())
            self.spread = float(
                criterion.worth_of_residual(high) + criterion.worth_of_residual(-low)
            )
            if rough and self.allowance(values) < self.spread:
                best, residual = self._polished(payoff, best, residual)
            lowest, idle = min(lowest, self.spread), 0 if self.spread < 0.9 * lowest else idle + 1
            if self.close_enough(best) or self.deadline.passed or idle > 3:
                return self._bounded(best, residual)
            values = best.values
            if mdp.differs(strategy := best.backup.greedy()[0], course.strategy).any():
                chain = self._chain(course := mdp.course(strategy), best)

    def _polished(
        self, payoff: Payoff, best: Optimum, residual: FloatArray
    ) -> tuple[Optimum, FloatArray]:
        """Tighten the bound of a strategy that is good enough, reusing its factorisation."""
        mdp, allowed = self.mdp, self.allowance(best.values)
        base, steps = mdp.start @ best.values, mdp.criterion.most_steps
        while self.spread > allowed > 4 * steps * residual.mean():
            values = best.values + best.chain.values(residual, None, 0.3)
            trial = replace(best, values=values, backup=mdp.backup(values, payoff))
            left = self._residual(trial)
            # What matters is how far the bound is above the strategy, not how far values overshoot.
            spread = float(mdp.start @ values - base + max(left.max(), 0) * steps)
            if spread > 0.7 * self.spread:
                break
            best, residual, self.spread = trial, left, spread
        return best, residual

    def _improvement(self, payoff: Payoff, best: Optimum) -> tuple[Strategy, BoolArray, FloatArray]:
        """Return the greedy strategy, where it is better by more than noise, and that noise."""
        values, moves, discount = best.values, best.chain.chain, self.mdp.criterion.discount
        earned = self._live(best.course.earned(payoff))
        own = earned + discount * (moves @ values)
        noise = _ROUNDING * (np.abs(earned) + np.abs(values) + moves @ np.abs(values))
        backup, drift = best.backup, own - values
        if isinstance(best.chain, LongRun):  # a better gain comes first, and the bias breaks ties
            drift -= (gains := best.chain.gains(earned))
            if np.ptp(gains) > _NO_GAIN * np.abs(gains).max():
                backup, richer = self._keeping_gain(payoff, best, gains)
                if richer.any():
                    return backup.greedy()[0], richer, noise
        noise += 2 * np.abs(drift)
        strategy, worth = backup.greedy()
        better = (self._live(worth - own) > noise) & self.mdp.differs(
            strategy, best.course.strategy
        )
        return strategy, better, noise

    def _keeping_gain(
        self, payoff: Payoff, best: Optimum, gains: FloatArray
    ) -> tuple[Backup, BoolArray]:
        """Return the backup over the choices with the best gain, and where that beats `gains`."""
        mdp, noise = self.mdp, 10 * _ROUNDING * np.abs(gains).max()
        by_query = mdp.backup(gains, mdp.payoff(Stream())).worth
        cells = np.concatenate([run for _, run in mdp.by_cell(mdp.ahead(gains))]).reshape(mdp.shape)
        cells = cells if mdp.open_action is None else np.where(mdp.open_action, cells, -np.inf)
        narrow = mdp.narrowed(
            by_query >= by_query.max(axis=1, keepdims=True) - noise,
            cells >= cells.max(axis=2, keepdims=True) - noise,
        )
        return narrow.backup(best.values, payoff), by_query.max(axis=1) > gains + 100 * noise

    def _without_loops(self, payoff: Payoff, old: Strategy, new: Strategy) -> Strategy:
        """Return the new strategy, kept out of loops that earn nothing; raise if one gains."""
        while True:
            moves, ending = self._moves(course := self.mdp.course(new))
            if not (stuck := ~reachable(moves.T, ending > 0)).any():
                return new
            limit, earned = LongRun.among(moves, stuck.astype(float)), course.earned(payoff) * stuck
            looping = stuck & limit.recurrent
            gaining = looping & (limit.gains(earned) > _NO_GAIN * limit.gains(np.abs(earned)))
            if gaining.any():
                raise GainingLoopError(course, limit.stationary * gaining)
            new = new.but(looping, old)

    def settled(self, payoff: Payoff, best: Optimum) -> Optimum:
        """Change choices only where that surely gains, so that no strategy comes up twice."""
        seen, record = set(), best.values
        while not self.deadline.passed:
            greedy, better, noise = self._improvement(payoff, best)
            if not better.any():
                break
            old = best.course.strategy
            new = old.but(better, greedy)
            try:
                new = new if self.live is None else self._without_loops(payoff, old, new)
                key = hash((new.query.tobytes(), new.action.tobytes()))
                if key in seen:
                    break
                seen.add(key)
                best = self.evaluated(new, payoff, best)
            except LostDigitsError:
                break
            if not self.mdp.criterion.average and not (best.values > record + noise).any():
                break
            record = np.maximum(record, best.values)
        return best

    def long_run_bound(self, payoff: Payoff, best: Optimum) -> Optimum:
        """Return the optimum with its bound under the average (Puterman, sections 8.5 and 9.1)."""
        assert isinstance(best.chain, LongRun)
        mdp, gains = self.mdp, best.chain.gains(best.course.earned(payoff))
        noise = 4e-16 * np.abs(best.values) - best.values
        bound = float((best.backup.greedy()[1] + noise).max() * mdp.start.sum())
        backup, richer = (
            self._keeping_gain(payoff, best, gains) if np.ptp(gains) else (best.backup, np.True_)
        )
        if not richer.any():
            excess = (backup.greedy()[1] + noise - gains).max()
            bound = min(bound, float(mdp.start @ (gains + excess)))
        return replace(best, bound=bound)

    def proved(self, payoff: Payoff, best: Optimum) -> Optimum:
        """Return the optimum with the tightest bound that can be certified."""
        mdp, value = self.mdp, self.mdp.start @ best.values
        best = self._bounded(best, self._residual(best))
        if best.bound - value <= self.allowance(best.values):
            return best
        ceilings = [self._flat_ceiling(payoff), self._raised_ceiling(payoff, best)]
        for ceiling in (ceiling for ceiling in ceilings if ceiling is not None):
            if (bound := float(mdp.start @ ceiling)) < best.bound:
                best = replace(best, bound=bound, ceiling=ceiling)
        return best if best.bound < math.inf else replace(best, ceiling=None)

    def _flat_ceiling(self, payoff: Payoff) -> FloatArray | None:
        """Return the most that ending pays, if no step gains without a chance of ending."""
        mdp = self.mdp
        if payoff.by_signal is not None or payoff.by_query.max() > 0:
            return None
        gains = (
            0 * mdp.ending if payoff.by_action is None else np.maximum(payoff.by_action.ravel(), 0)
        )
        if gains[mdp.ending == 0].any():
            return None
        return np.full(len(mdp.start), ratio(gains, mdp.ending).max() * (1 + _ROUNDING))

    def _raised_ceiling(self, payoff: Payoff, best: Optimum) -> FloatArray | None:
        """Return values with no positive residual, by adding a bonus outside free loops."""
        mdp = self.mdp
        rewards = 0 * mdp.ahead(best.values) if payoff.by_action is None else payoff.by_action
        sizes = np.abs(rewards) + mdp.ahead(np.abs(best.values))
        sizes += (mdp.belief.T @ np.abs(best.values))[:, None]
        sizes += np.abs(rewards).min(where=rewards != 0, initial=np.abs(rewards).max())
        free = np.zeros(len(mdp.ending), dtype=bool)
        if self.live is not None:
            by_signal = np.zeros(mdp.shape) if payoff.by_signal is None else payoff.by_signal
            idle = np.concatenate([x.ravel() == 0 for x in (payoff.by_query, by_signal, rewards)])
            free = mdp.split(mdp.graph.end_components(mdp.usable & idle))[2]
        bonus, raised = 4 * _ROUNDING, best
        while bonus < 1e-7 and not self.deadline.passed:
            richer = replace(payoff, by_action=rewards + bonus * sizes * ~free.reshape(sizes.shape))
            try:
                raised = self.settled(
                    richer, self.evaluated(raised.course.strategy, richer, raised)
                )
            except GainingLoopError as loop:  # its rewards cancel, or it would have been met before
                circled = loop.course.weights.T @ loop.visits > 0
                if free[circled].all():
                    return None
                free = free | circled
                continue
            except LostDigitsError:
                return None
            residual = self._residual(replace(raised, backup=mdp.backup(raised.values, payoff)))
            in_loop = mdp.belief @ free.reshape(sizes.shape).any(axis=1) > 0
            if (residual <= in_loop * 10 * _ROUNDING * (mdp.belief @ sizes.min(axis=1))).all():
                return raised.values
            bonus *= 30
        return None
