"""What solving an MDP gives, and the evaluation of its policies."""

import math
from dataclasses import dataclass

import numpy as np

from toc_opt.chains.graph import reachable
from toc_opt.chains.long_run import LongRun
from toc_opt.chains.products import mixed_rows
from toc_opt.chains.resolvent import Resolvent
from toc_opt.core.backups import Backup, DeterministicPolicy, Payoff, PolicyWeights
from toc_opt.core.criteria import Chain
from toc_opt.core.mdp import Mdp
from toc_opt.errors import NoValueError
from toc_opt.support.arrays import BoolArray, FloatArray, Sparse, scale_rows

PRECISION = 1e-9
"""The relative gap that counts as exact."""

NO_GAIN = 1e-12
"""A loop earns nothing if its mean reward is within this share of the rewards along it."""

_LEAST_SCALE = 1e-4
"""Where values cancel at the start, a gap is relative to this share of their sizes."""


@dataclass(frozen=True, eq=False)
class Optimum:
    """A policy, and a bound on every policy that ends.

    Attributes
    ----------
    values : ndarray of shape (places,)
        Near those of the policy; under the average, its bias.
    backup : Backup
        Against `values`.
    bound : float
        On the total from the start. It is infinite where none could be proved.
    upper_values : ndarray of shape (places,), optional
        A bound on the total from each place that the start leads to, except under the average.
    far_sighted : Optimum, optional
        Under the average, that of `Mdp.far_sighted`, for the next solve to start from.
    """

    weights: PolicyWeights
    chain: Chain
    values: FloatArray
    backup: Backup
    bound: float = math.inf
    upper_values: FloatArray | None = None
    far_sighted: "Optimum | None" = None


class GainingLoopError(NoValueError):
    """A policy can gain without limit; `visits` are its long-run shares of steps in the loops."""

    def __init__(self, weights: PolicyWeights, visits: FloatArray) -> None:
        super().__init__("a policy can go round a loop for ever, and gain each time")
        self.weights = weights
        self.visits = visits


class MdpEvaluator:
    """Evaluates the policies of an MDP. Where episodes can be endless, only those that end count.

    Attributes
    ----------
    mdp : Mdp
        Without the choices that risk never ending.
    live : ndarray of shape (places,), optional
        Where episodes can be endless, the places that matter. The others are worth nothing.

    Raises
    ------
    NoValueError
        If no policy surely ends.
    """

    def __init__(self, mdp: Mdp) -> None:
        self.given = mdp
        self.mdp = mdp
        self.live: BoolArray | None = None
        if mdp.criterion.open_ended:
            self.mdp, self.live = mdp.ending_surely
            if mdp.start[~self.live].any():
                raise NoValueError("no policy is sure to end")

    def allowance(self, values: FloatArray, tolerance: float) -> float:
        """Return the gap in the total from the start that is within a relative tolerance."""
        start = self.mdp.start
        return tolerance * float(max(abs(start @ values), _LEAST_SCALE * start @ np.abs(values)))

    def where_live(self, amounts: FloatArray) -> FloatArray:
        """Return some amounts by place, with zero at the places that do not matter."""
        return amounts if self.live is None else np.where(self.live, amounts, 0.0)

    def residual(self, best: Optimum) -> FloatArray:
        """Return the Bellman residual ``Tv - v`` of an optimum's values."""
        return self.where_live(best.backup.greedy()[1] - best.values)

    def moves(self, weights: PolicyWeights) -> Sparse:
        """Return a policy's chain, cut off at the places that do not matter."""
        moves = mixed_rows(weights.on_moves, self.mdp.moves)
        if self.live is None or self.live.all():
            return moves
        return scale_rows(moves, self.live.astype(float))

    def ending(self, weights: PolicyWeights) -> FloatArray:
        """Return the chance that each row of `moves` ends."""
        ending = np.asarray(weights.on_moves @ self.mdp.ending)
        return ending if self.live is None else np.where(self.live, ending, 1.0)

    def guard(self, best: Optimum, steps: FloatArray | None = None) -> None:
        """Ready a rough chain for exact solves, given any bound on steps."""
        if isinstance(best.chain, Resolvent) and self.mdp.criterion.may_lose_digits:
            best.chain.guard(self.ending(best.weights), steps)

    def evaluated(
        self, policy: DeterministicPolicy, payoff: Payoff, near: Optimum | None
    ) -> Optimum:
        """Return a policy with its exact values, reusing the work on one that is `near` it."""
        if near is not None and policy is near.weights.policy:
            self.guard(near)
            weights = near.weights
            chain = near.chain
        else:
            weights = self.mdp.policy_weights(policy)
            chain = self.mdp.criterion.chain(
                self.moves(weights),
                lambda: self.ending(weights),
                like=near.chain if near else None,
                ranks=self.mdp.flow_ranks,
            )
        values = chain.values(
            self.where_live(weights.earned(payoff)), near.values if near else None
        )
        return Optimum(weights, chain, values, self.mdp.backup(values, payoff))

    def ending_weights(
        self, new: DeterministicPolicy, payoff: Payoff, old: DeterministicPolicy | None
    ) -> tuple[PolicyWeights, Sparse]:
        """Return a policy's weights and chain, once it is kept out of loops that do not gain.

        In those it follows `old`, which must end, or else heads for the end.

        Raises
        ------
        GainingLoopError
        """
        while True:
            weights = self.mdp.policy_weights(new)
            moves = self.moves(weights)
            if self.live is None:
                return weights, moves
            stuck = ~reachable(moves.T, self.ending(weights) > 0)
            if not stuck.any():
                return weights, moves
            new = new.but(self._looping(weights, moves, stuck, payoff), old or self.given.heading)

    def _looping(
        self, weights: PolicyWeights, moves: Sparse, stuck: BoolArray, payoff: Payoff
    ) -> BoolArray:
        """Return the stuck places that must change for a policy to end; raise if a loop gains."""
        earned = weights.earned(payoff) * stuck
        if (earned[stuck] < 0).all():
            return stuck
        limit = LongRun.among(moves, stuck.astype(float))
        looping = stuck & limit.recurrent
        gaining = looping & (limit.gains(earned) > NO_GAIN * limit.gains(np.abs(earned)))
        if gaining.any():
            raise GainingLoopError(weights, limit.stationary * gaining)
        return looping
