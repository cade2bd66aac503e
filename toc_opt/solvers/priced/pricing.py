"""The pricing problem of a fresh core: at given prices, an MDP with no constraints.

Its best policy maximises ``reward - prices @ use``, and its Bellman residuals give the ceiling.
"""

import math
from dataclasses import replace

import numpy as np

from toc_opt.chains.long_run import LongRun
from toc_opt.chains.resolvent import EXACT
from toc_opt.core.backups import DeterministicPolicy, PolicyWeights
from toc_opt.core.core import Core
from toc_opt.core.criteria import Chain
from toc_opt.core.evaluation import PolicyTable
from toc_opt.core.gaps import GapScale
from toc_opt.core.mdp_solver import optimise
from toc_opt.core.optimum import PRECISION, GainingLoopError, Optimum
from toc_opt.core.streams import Stream, priced
from toc_opt.deadline import Deadline
from toc_opt.solvers.interface import Candidate, Keep
from toc_opt.solvers.priced.columns import SOURCE, Column, Mixture
from toc_opt.support.arrays import FloatArray, one_hot

_SOLVING_SHARE = 0.7
"""The share of the gap that one solve may leave. The rest is for the distance between prices."""

_VISITS_TOLERANCE = 50 * EXACT
"""Within what the checker allows of visits that are handed to it."""

_SURE_BREACH = 1e-10
"""Rows are proved to conflict only if broken by this share of their amounts, past any rounding."""


class Pricing:
    """Solves a fresh problem at any prices of its rows, warm from the last solve.

    Parameters
    ----------
    keep : callable, optional
        Is offered tables on the way, as `Task.keep` is.
    """

    def __init__(self, core: Core, deadline: Deadline, keep: Keep | None = None) -> None:
        self.core = core
        self.mdp = core.mdp
        self.deadline = deadline
        self.keep = keep
        streams = [core.reward, *(row.stream for row in core.rows)]
        self.payoffs = [self.mdp.payoff(stream) for stream in streams]
        self.columns: list[Column] = []
        self.last: Optimum | None = None
        self._has_offered = False

    def offer(self, mixture: Mixture, bound: float) -> None:
        """Report a mixture that keeps the rows, and offer it in case the search is abandoned."""
        self.deadline.report(mixture.reward, bound)
        if self.keep is None:
            return
        core = self.core

        def mixed() -> Candidate:
            return Candidate(mixture.table(core), core.arrival.T @ mixture.visits, bound, SOURCE)

        self.keep(mixed)
        self._has_offered = True

    def offer_alone(self, best: Optimum) -> None:
        """Until there is a mixture, offer a policy with no asks, which keeps any budget."""
        if self.keep is None or self._has_offered:
            return
        core = self.core

        def alone() -> Candidate:
            ask = one_hot(best.weights.policy.query, len(core.queries))
            act = one_hot(best.backup.action, core.shape[2])
            return Candidate(PolicyTable(ask, act).alone(core))

        self.keep(alone)

    def gap_scale(self, mixture: Mixture) -> GapScale:
        """Return the scale by which the checker will measure a mixture's gap."""
        gross = mixture.weights @ [column.gross[0] for column in mixture.columns]
        steps = mixture.weights @ [column.visits.sum() for column in mixture.columns]
        return self.core.reward_range.gap_scale(mixture.reward, gross, steps)

    def allowance(self, mixture: Mixture, gap: float) -> float:
        """Return how far a bound may be above a mixture, within a relative gap."""
        return self.gap_scale(mixture).allowance(gap)

    def tolerance_for(self, gap: float) -> float:
        """Return the relative tolerance of one solve. A shift of the rewards must not widen it."""
        rewards = self.core.reward_range
        if gap <= PRECISION or not rewards.shiftable:
            return _SOLVING_SHARE * gap
        size = max(abs(rewards.high), abs(rewards.low)) or 1.0
        spread = min((rewards.high - rewards.low) / size, 1.0)
        return _SOLVING_SHARE * max(gap * spread, PRECISION)

    def bound(self, limits: FloatArray) -> float:
        """Return the least of the bounds that the columns' prices give."""
        return min((column.bound(limits) for column in self.columns), default=math.inf)

    def measured(self, weights: PolicyWeights, chain: Chain, near: FloatArray | None) -> Column:
        """Return a policy's column, given visits that are `near` its own."""
        visits = chain.visits(self.mdp.start, near, _VISITS_TOLERANCE)
        column = self._totalled(weights, visits)
        if not isinstance(chain, LongRun):
            return column
        passing = chain.passing(self.mdp.start)
        return replace(column, passing=passing, closed_classes=chain.closed_classes)

    def _totalled(self, weights: PolicyWeights, visits: FloatArray) -> Column:
        earned = np.array([weights.earned(payoff) for payoff in self.payoffs])
        return Column(
            policy=weights.policy,
            visits=visits,
            totals=earned @ visits,
            gross=np.abs(earned) @ visits,
            prices=np.zeros(len(self.core.rows)),
        )

    def column_at(
        self,
        prices: FloatArray,
        tolerance: float,
        values: FloatArray | None = None,
        visits: FloatArray | None = None,
    ) -> Column:
        """Add the best policy at some prices, or a loop that gains at them.

        `values` and `visits` are guesses, which only save time.
        """
        reward, _ = priced(self.core.reward, self.core.rows, prices)
        try:
            best = optimise(
                self.mdp,
                reward,
                self.deadline,
                tolerance,
                guess=values,
                last=self.last,
                watch=self.offer_alone,
            )
        except GainingLoopError as loop:
            return self._added_loop(loop)
        before = self.last
        self.last = best
        self.offer_alone(best)
        if visits is None and self.columns and not self.columns[-1].loop:
            visits = self.columns[-1].visits
        column = self.measured(best.weights, best.chain, visits)
        # The parts of the policy that it does not use take the latest best actions.
        used = self.mdp.used(column.policy)
        action = np.where(used, column.policy.action, best.backup.action)
        policy = DeterministicPolicy(column.policy.query, action)
        column = replace(
            column,
            policy=policy,
            prices=prices,
            ceiling=best.bound,
            values=(best.far_sighted or best).values,
            worth=best.backup.worth,
        )
        if self.is_astray(column):  # the next solve would be stuck there too
            self.last = before
        return self._added(column)

    def is_astray(self, column: Column) -> bool:
        """Return whether a solve stopped far from its optimum, among policies that barely end.

        Where prices make a step gain, a better one may take too many steps to be evaluated.
        """
        weights = np.append(1, -column.prices)
        far = column.ceiling - weights @ column.totals > np.abs(weights) @ column.gross
        return bool(far and self.core.criterion.open_ended and column.prices.any())

    def rules_out(self, prices: FloatArray) -> bool:
        """Return whether every policy breaks the rows' sum at these weights (Farkas's lemma)."""
        slack, constant = priced(Stream(), self.core.rows, prices)
        try:
            best = optimise(self.mdp, slack, self.deadline, last=self.last)
        except GainingLoopError as loop:
            self._added_loop(loop)
            return False
        column = self._added(self.measured(best.weights, best.chain, None))
        most_slack = best.bound + constant
        in_play = prices @ column.gross[1:] + abs(constant)
        return bool(most_slack < -_SURE_BREACH * in_play)

    def _added_loop(self, loop: GainingLoopError) -> Column:
        return self._added(replace(self._totalled(loop.weights, loop.visits), loop=True))

    def _added(self, column: Column) -> Column:
        self.columns.append(column)
        return column
