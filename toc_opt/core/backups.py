"""What an MDP's solver passes around: policies, rewards by place, and backups."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, Sparse, best_columns

_TIED = 1e-15
"""Two queries whose worths differ by less than this share are equal to within rounding."""


@dataclass(frozen=True, eq=False)
class DeterministicPolicy:
    """A deterministic policy: each place's query, and its action on each signal."""

    query: IntArray
    action: IntArray

    def but(self, where: BoolArray, other: "DeterministicPolicy") -> "DeterministicPolicy":
        """Return this policy, following `other` at some places."""
        return DeterministicPolicy(
            np.where(where, other.query, self.query),
            np.where(where[:, None], other.action, self.action),
        )


@dataclass(frozen=True, eq=False)
class Payoff:
    """A stream as the backups want it.

    Attributes
    ----------
    by_action : ndarray of shape (pairs, actions), optional
    by_query : ndarray of shape (places, queries)
    by_signal : ndarray of shape (places, signals, actions), optional
        Already multiplied by the probability of the signal.
    """

    by_action: FloatArray | None
    by_query: FloatArray
    by_signal: FloatArray | None

    def within(self, places: slice, pairs: slice) -> "Payoff":
        """Return the amounts of some places, given the pairs that they have."""
        return Payoff(
            None if self.by_action is None else self.by_action[pairs],
            self.by_query[places],
            None if self.by_signal is None else self.by_signal[places],
        )


@dataclass(frozen=True, eq=False)
class Backup:
    """The worth of each (place, query) against some values, with the best action on each signal."""

    worth: FloatArray
    action: IntArray

    def greedy(self) -> tuple[DeterministicPolicy, FloatArray]:
        """Return the best policy and its worth. A tie within rounding goes to the first query."""
        return self._greedy

    @cached_property
    def _greedy(self) -> tuple[DeterministicPolicy, FloatArray]:
        query, best = best_columns(self.worth)
        query = query * (best - self.worth[:, 0] > _TIED * np.abs(best))
        return DeterministicPolicy(query, self.action), best


@dataclass(frozen=True, eq=False)
class PolicyWeights:
    """What a policy does: the (place, signal) cells it uses, and its weights on the moves."""

    policy: DeterministicPolicy
    cells: IntArray
    on_moves: Sparse

    def earned(self, payoff: Payoff) -> FloatArray:
        """Return the expected amount of one step from each place."""
        query = self.policy.query
        action = self.policy.action
        row_starts = np.arange(0, payoff.by_query.size, payoff.by_query.shape[1])
        total = payoff.by_query.take(row_starts + query)
        if payoff.by_action is not None:
            total += self.on_moves @ payoff.by_action.ravel()
        if payoff.by_signal is not None:
            amounts = payoff.by_signal.reshape(action.size, -1)[self.cells, action.flat[self.cells]]
            total += np.bincount(self.cells // action.shape[1], amounts, len(query))
        return total
