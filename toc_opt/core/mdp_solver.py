"""The one solver for an unconstrained MDP, with its certificate.

A horizon is solved by backward induction. Any other MDP is brought near its optimum by rough policy
iteration, and exact policy iteration takes over only if the residuals do not yet prove the gap.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from toc_opt.chains.long_run import LongRun
from toc_opt.chains.resolvent import Resolvent
from toc_opt.core.backups import Payoff
from toc_opt.core.backward_induction import backward_induction
from toc_opt.core.ceilings import gain_ceiling
from toc_opt.core.mdp import Mdp
from toc_opt.core.optimum import PRECISION, MdpEvaluator, Optimum
from toc_opt.core.policy_iteration import PolicyIteration
from toc_opt.core.rough_iteration import RoughIteration, suits_rough_iteration
from toc_opt.core.shortest_paths import path_values
from toc_opt.core.streams import Stream
from toc_opt.deadline import Deadline
from toc_opt.errors import LostDigitsError
from toc_opt.support.arrays import FloatArray

_FINEST_FAR_SIGHTED_TOLERANCE = 1e-6
"""The values of `Mdp.far_sighted` have the digits for this, and no more."""

_RANKING_TOLERANCE = 1e-2
"""Enough to tell which places are much visited."""

_NOTICEABLE_GAP = 1e-5
"""Long runs that differ by more than this share are different ones, and not rounding."""

_PATH_WEIGHT = 1e6
"""Makes the way to a place count for far more than what is earned along it."""


def optimise(
    mdp: Mdp,
    reward: Stream,
    deadline: Deadline | None = None,
    tolerance: float = PRECISION,
    *,
    guess: FloatArray | None = None,
    last: Optimum | None = None,
    watch: Callable[[Optimum], None] | None = None,
) -> Optimum:
    """Return the best policy, within a relative tolerance or the time.

    Parameters
    ----------
    guess : ndarray of shape (places,), optional
        Values to start from.
    last : Optimum, optional
        One of the same MDP under a similar reward, whose work is reused.
    watch : callable, optional
        Is shown each rough policy on the way.

    Raises
    ------
    GainingLoopError
        If the optimum is infinite.
    NoValueError
        If no policy surely ends, or none that was tried takes few enough steps to evaluate.
    """
    payoff = mdp.payoff(reward)
    if mdp.stages:
        return backward_induction(mdp, payoff)
    solver = _Solver(mdp, payoff, deadline or Deadline(), tolerance, watch)
    if mdp.criterion.average:
        return solver.best_average(guess, last)
    return solver.best_total(guess, last)


class _Solver:
    def __init__(
        self,
        mdp: Mdp,
        payoff: Payoff,
        deadline: Deadline,
        tolerance: float,
        watch: Callable[[Optimum], None] | None,
    ) -> None:
        self.mdp = mdp
        self.payoff = payoff
        self.deadline = deadline
        self.tolerance = tolerance
        self.watch = watch
        self.evaluator = MdpEvaluator(mdp)
        self.exact = PolicyIteration(self.evaluator, deadline)

    def best_total(self, guess: FloatArray | None, last: Optimum | None) -> Optimum:
        """Return the optimum of the discounted total, or of the total until the end."""
        open_ended = self.mdp.criterion.open_ended
        best = None
        if suits_rough_iteration(self.evaluator, self.payoff):
            try:
                rough = RoughIteration(self.evaluator, self.tolerance, last)
                best, proved = rough.run(self.payoff, guess, self.deadline, self.watch)
                if proved or (self.deadline.passed and not open_ended):
                    return best
            except LostDigitsError:  # a policy that heads for the end may yet have a value
                if not open_ended:
                    raise
                best = None
        near = best or last
        first = near.weights.policy if near else self.mdp.heading
        best = self.exact.settled(self.payoff, self.evaluator.evaluated(first, self.payoff, near))
        return self.exact.proved(self.payoff, best, self.tolerance)

    def best_average(self, guess: FloatArray | None, last: Optimum | None) -> Optimum:
        """Return the optimum of the long-run average, starting from that of a high discount.

        On the way to the optimum, policy iteration may pass policies that take astronomically
        long to settle. Under a discount, even those can be evaluated.
        """
        tolerance = max(self.tolerance / 2, _FINEST_FAR_SIGHTED_TOLERANCE)
        evaluator = MdpEvaluator(self.mdp.far_sighted)
        rough = RoughIteration(evaluator, tolerance, last.far_sighted if last else None)
        far_sighted, _ = rough.run(self.payoff, guess, self.deadline, self.watch)
        differences = far_sighted.values - np.median(far_sighted.values)
        bound = gain_ceiling(self.mdp, self.payoff, differences)
        try:
            best = self._improved(self._in_the_long_run(far_sighted, last), bound)
        except LostDigitsError:
            best = self._improved(self._rushing(far_sighted), bound)
        else:
            if not self._within_gap(best, _NOTICEABLE_GAP) and not self.deadline.passed:
                best = self._or_rushing(best, far_sighted)
        return replace(best, far_sighted=far_sighted)

    def _gain(self, best: Optimum) -> float:
        assert isinstance(best.chain, LongRun)
        return float(self.mdp.start @ best.chain.gains(best.weights.earned(self.payoff)))

    def _within_gap(self, best: Optimum, gap: float) -> bool:
        gain = self._gain(best)
        return best.bound - gain <= max(gap, self.tolerance) * abs(gain)

    def _improved(self, best: Optimum, bound: float) -> Optimum:
        """Return an evaluated policy with its bound, after exact policy iteration if need be."""
        best = replace(best, bound=min(bound, self.exact.long_run_bound(self.payoff, best)))
        if self.tolerance > PRECISION and self._within_gap(best, self.tolerance):
            return best
        settled = self.exact.settled(self.payoff, best)
        bound = min(best.bound, self.exact.long_run_bound(self.payoff, settled))
        # A bias that has lost its digits can lead policy iteration downhill.
        went_down = self._gain(settled) < self._gain(best) - PRECISION * abs(self._gain(best))
        return replace(best if went_down else settled, bound=bound)

    def _in_the_long_run(self, far_sighted: Optimum, last: Optimum | None) -> Optimum:
        """Return the far-sighted policy with its exact gains and bias."""
        policy = far_sighted.weights.policy
        if last and isinstance(last.chain, LongRun):
            return self.evaluator.evaluated(policy, self.payoff, last)
        rough = far_sighted.chain
        assert isinstance(rough, Resolvent)
        shares = rough.visits(self.mdp.start, tolerance=_RANKING_TOLERANCE)
        chain = LongRun(rough.chain, like=rough, shares=shares, ranks=self.mdp.flow_ranks)
        return self.evaluator.evaluated(policy, self.payoff, replace(far_sighted, chain=chain))

    def _rushing(self, far_sighted: Optimum) -> Optimum:
        """Return the policy that makes for the best long run, however long it takes to get there.

        Within that long run's reach, it is the far-sighted policy.
        """
        values = far_sighted.values
        paths = path_values(self.mdp, self.payoff, targets=values == values.max())
        rush, _ = self.mdp.backup(_PATH_WEIGHT * paths, self.payoff).greedy()
        within_reach = values >= values.max() - _NOTICEABLE_GAP * abs(values.max())
        policy = rush.but(within_reach, far_sighted.weights.policy)
        return self.evaluator.evaluated(policy, self.payoff, None)

    def _or_rushing(self, best: Optimum, far_sighted: Optimum) -> Optimum:
        """Return the better of an optimum and the rushing policy, with the lower bound."""
        try:
            rushing = self._improved(self._rushing(far_sighted), best.bound)
        except LostDigitsError:
            return best
        return replace(max(best, rushing, key=self._gain), bound=rushing.bound)
