"""The exact worth of a policy. This knows no solver, which makes it an independent check.

A table turns the dynamics into a Markov chain ``P``. Its expected visits solve

    visits = start + discount * visits @ P

and the total of any stream is ``visits @ earned``, where `earned` is the amount of one step.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.chains.copies import StagedChain, stages_of
from toc_opt.chains.endless import cut_off_endless
from toc_opt.chains.graph import reachable
from toc_opt.chains.long_run import LongRun
from toc_opt.chains.resolvent import EXACT
from toc_opt.core.core import Core
from toc_opt.core.criteria import Chain
from toc_opt.core.dynamics import Dynamics
from toc_opt.core.gaps import GapScale
from toc_opt.core.queries import NOBODY
from toc_opt.core.streams import Constraint, Stream
from toc_opt.errors import LostDigitsError, NoValueError
from toc_opt.support.arrays import (
    BoolArray,
    FloatArray,
    Sparse,
    normalised,
    one_hot,
    row_sums,
    scale_rows,
)
from toc_opt.support.overtime import checkpoint

_NO_OCCUPATION = 1e-11
"""A state with less than this share of a solver's occupation has only its rounding."""

_GUESS_RESIDUAL = 100 * EXACT
"""Visits that a solver hands over are used if they meet their equation so nearly."""

_TOTAL_ERROR = 1e-9
"""The most relative error that the error in the visits may cause in a total."""


class NeverEndsError(NoValueError):
    """At discount 1, the policy may go on for ever, so it has no finite value."""


@dataclass(frozen=True, eq=False)
class PolicyTable:
    """A policy by position, over dynamics whose states hold all its memory.

    Attributes
    ----------
    ask : ndarray of shape (states, queries)
    act : ndarray of shape (states, signals, actions)
    """

    ask: FloatArray
    act: FloatArray

    @classmethod
    def of(cls, dynamics: Dynamics, ask: Any, act: Any) -> "PolicyTable":
        """Return the table with these weights on its open choices; with none, it chooses evenly."""

        def within(weights: Any, allowed: BoolArray) -> FloatArray:
            kept = np.maximum(weights, 0.0) * allowed
            has_none = kept @ np.ones(kept.shape[-1]) == 0
            return normalised(kept + allowed * has_none[..., None])

        return cls(within(ask, dynamics.open_query), within(act, dynamics.open_action))

    @classmethod
    def following(
        cls, dynamics: Dynamics, occupation: FloatArray, passing: FloatArray | None = None
    ) -> "PolicyTable":
        """Return the table that divides each state's occupation by (signal, action) as given.

        A state with none follows `passing`, the flow that leads to the long run.
        """
        if passing is not None:
            visited = occupation.sum(axis=(1, 2), keepdims=True) > _NO_OCCUPATION * occupation.sum()
            occupation = np.where(visited, occupation, passing)
        return cls.of(dynamics, occupation.sum(axis=2) @ dynamics.queries.membership, occupation)

    def likeliest(self) -> "PolicyTable":
        """Return the table that always makes this one's likeliest choices."""
        ask = one_hot(self.ask.argmax(axis=-1), self.ask.shape[-1])
        act = one_hot(self.act.argmax(axis=-1), self.act.shape[-1])
        return PolicyTable(ask, act)

    def alone(self, dynamics: Dynamics) -> "PolicyTable":
        """Return the table that asks only where it must, and so keeps any budget."""
        never = one_hot(np.array([NOBODY]), self.ask.shape[1])
        return PolicyTable(np.where(dynamics.open_query[:, [NOBODY]], never, self.ask), self.act)

    def joint(self, dynamics: Dynamics) -> FloatArray:
        """Return the probability of each signal's query and then each action, by state."""
        # Broadcasting over the short last axis would take twice as long as this product.
        spreading = np.repeat(dynamics.queries.membership.T, self.act.shape[2], axis=1)
        joint = (self.ask @ spreading).reshape(self.act.shape)
        joint *= self.act
        checkpoint()
        return np.asarray(joint)


class Evaluation:
    """What a policy does, in expected totals under the criterion.

    Parameters
    ----------
    guess : ndarray of shape (pairs,), optional
        Visits, which are used only if they check out.
    like : Evaluation, optional
        That of a similar policy, whose findings about the chain are reused.
    rough_tolerance : float, optional
        Solve for the visits only to this relative residual, starting from the guess.

    Attributes
    ----------
    visits : ndarray of shape (pairs,)
    """

    def __init__(
        self,
        core: Core,
        table: PolicyTable,
        guess: FloatArray | None = None,
        like: "Evaluation | None" = None,
        *,
        rough_tolerance: float | None = None,
    ) -> None:
        self.core = core
        self.table = table
        self._like: Chain | None = like.__dict__.get("chain") if like else None
        self._near = None if guess is None else np.bincount(core.landing, guess).astype(float)
        self.visits, self._visit_error = self._solved(guess, rough_tolerance)
        self._near = None

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the chain, whose factors cannot be pickled."""
        state = self.__dict__ | {"_like": None}
        state.pop("chain", None)
        return state

    @cached_property
    def acting(self) -> FloatArray:
        """The probability of each action, by pair."""
        core = self.core
        return np.asarray(core.signal_matrix @ self.table.joint(core).reshape(-1, core.shape[2]))

    def _solved(
        self, guess: FloatArray | None, rough_tolerance: float | None
    ) -> tuple[FloatArray, float]:
        """Return the visits to each pair, and their relative error."""
        core = self.core
        if rough_tolerance is not None:
            landings = self.chain.visits(core.start, self._near, rough_tolerance)
            return core.arrival.T @ landings, 0.0  # a rough evaluation only steers a search
        if guess is not None and self._are_visits(guess):
            return guess, EXACT
        landings = self.chain.visits(core.start, self._near)
        return core.arrival.T @ landings, self.chain.visit_error

    def _are_visits(self, guess: FloatArray) -> bool:
        """Return whether a guess meets the equation of the visits, where that proves it right."""
        core = self.core
        criterion = core.criterion
        if criterion.average or criterion.may_lose_digits:
            return False
        outflow = (guess[:, None] * self.acting).ravel()
        inflow = core.arrival.T @ (core.moves.T @ outflow)
        residual = core.initial + criterion.discount * inflow - guess
        return bool(np.abs(residual).sum() <= _GUESS_RESIDUAL)

    @cached_property
    def chain(self) -> Chain:
        """The chain over landings. Where the policy never goes and would not end, it is cut off."""
        core = self.core
        like = self._like
        self._like = None
        if stages_of(core.moves):
            return StagedChain(core.move_weights(self.acting), core.moves, core.criterion.discount)
        moves = core.chain(self.acting)
        try:
            if core.criterion.open_ended:
                return self._ending_chain(moves, like)
            return self._solver(moves, self._ending, like)
        except LostDigitsError:
            unreached = ~reachable(moves, core.start > 0)
            if not unreached.any():
                raise
            return self._chain_without(moves, unreached, like)

    def _ending(self) -> FloatArray:
        """Return the chance that the episode ends in one step from each landing."""
        core = self.core
        return np.asarray(core.arrival @ row_sums(self.acting * core.ending_chance))

    def _ending_chain(self, moves: Sparse, like: Chain | None) -> Chain:
        core = self.core
        ending = cut_off_endless(moves, self._ending())
        if core.start[ending.lost].any():
            trapped = ending.stuck & reachable(moves, core.start > 0)
            states = core.named(core.pair_state[trapped[core.landing]])
            raise NeverEndsError(f"the policy never ends once it is in the states {states}")
        return self._solver(ending.moves, lambda: ending.ending, like)

    def _chain_without(self, moves: Sparse, cut: BoolArray, like: Chain | None) -> Chain:
        """Return the chain that ends at some landings or, under the average, stays there."""
        kept = scale_rows(moves, (~cut).astype(float))
        if self.core.criterion.average:
            kept = sparse.csr_array(kept + sparse.diags_array(cut.astype(float)))
        return self._solver(kept, lambda: np.where(cut, 1.0, self._ending()), like)

    def _solver(self, moves: Sparse, ending: Callable[[], FloatArray], like: Chain | None) -> Chain:
        core = self.core
        return core.criterion.chain(
            moves, ending, like=like, ranks=core.mdp.flow_ranks, visits=self._near
        )

    def lighten(self) -> None:
        """Let go of what is large and can be made again."""
        self.__dict__.pop("chain", None)
        self.__dict__.pop("acting", None)

    @cached_property
    def reached(self) -> BoolArray:
        """The pairs that the policy can come to, however seldom."""
        core = self.core
        seen = reachable(core.chain(self.acting), core.start > 0)
        return np.asarray(core.arrival.T @ seen > 0)

    @cached_property
    def state_visits(self) -> FloatArray:
        return np.asarray(self.core.by_state @ self.visits)

    @cached_property
    def state_asks(self) -> FloatArray:
        """The asks in each state, of all humans together."""
        humans = np.arange(self.table.ask.shape[1]) != NOBODY
        return np.asarray(self.state_visits * (self.table.ask @ humans))

    @property
    def steps(self) -> float:
        return float(self.state_visits.sum())

    @property
    def asks(self) -> float:
        return float(self.state_asks.sum())

    @property
    def ask_share(self) -> float:
        return self.asks / self.steps

    @property
    def shares(self) -> dict[str, float]:
        """The share of steps on which each human is asked."""
        shares = (self.state_visits @ self.table.ask / self.steps).tolist()
        return dict(zip(self.core.queries.humans, shares[NOBODY + 1 :], strict=True))

    def earned(self, stream: Stream) -> FloatArray:
        """Return the expected amount of one step from each landing."""
        core = self.core
        if stream.by_action is None:
            amounts = np.zeros(core.pairs)
        else:
            amounts = row_sums(self.acting * stream.by_action)
        if stream.by_signal is not None:
            weights = self.table.joint(core).take(core.pair_state, axis=0) * core.says[:, :, None]
            amounts += row_sums((weights * stream.by_signal).reshape(core.pairs, -1))
        if core.fresh:
            amounts = core.arrival @ amounts
        if stream.by_query is not None:
            amounts += self._by_state(stream.by_query).take(core.mdp.state)
        return amounts

    def _by_state(self, by_query: FloatArray) -> FloatArray:
        ask = self.table.ask
        same_in_all_states = by_query.shape == (1, ask.shape[1])
        return ask @ by_query[0] if same_in_all_states else row_sums(ask * by_query)

    def total(self, stream: Stream) -> float:
        """Return the expected total of a stream."""
        earned = self.earned(stream)
        visits = self.state_visits if self.core.fresh else self.visits
        sizes = np.abs(earned)
        worst_error = self._visit_error * self.steps * sizes.max()
        if worst_error <= _TOTAL_ERROR * (visits @ sizes):
            return float(visits @ earned)
        # The error in a rare visit would matter beside a huge amount. Values have no such error.
        chain = self.chain
        values = chain.gains(earned) if isinstance(chain, LongRun) else chain.values(earned)
        return float(self.core.start @ values)

    @cached_property
    def reward(self) -> float:
        """What is maximised: reward less the cost of asks."""
        return self.total(self.core.reward)

    @property
    def value(self) -> float:
        """The reward in the user's terms: a cost, where the problem has costs."""
        return self.core.sign * self.reward + 0.0

    @cached_property
    def gap_scale(self) -> GapScale:
        core = self.core
        never_negative = core.reward_range.low >= 0 and core.reward.by_query is None
        gross = self.reward if never_negative else self.total(abs(core.reward))
        return core.reward_range.gap_scale(self.reward, gross, self.steps)

    def gap(self, bound: float) -> float:
        """Return the relative gap between the reward and a bound on it."""
        return self.gap_scale.gap(bound - self.reward)

    def reading(self, constraint: Constraint) -> float:
        """Return what the policy uses of a constraint, in the terms of its limit."""
        used = self.total(constraint.amount)
        if constraint.per is not None:
            used /= self.total(constraint.per) or 1.0
        return used + 0.0  # never minus zero

    def excess(self, constraint: Constraint) -> float:
        """Return how far the policy is over a limit, as a share of the amounts in play."""
        amount = constraint.amount
        used = self.total(amount)
        allowed = constraint.limit
        if constraint.per is not None:
            allowed *= self.total(constraint.per)
        may_cancel = any(part is not None and part.min() < 0 for part in amount.parts)
        gross = self.total(abs(amount)) if may_cancel else used
        in_play = max(gross, abs(allowed)) or 1.0
        return constraint.side * (used - allowed) / in_play
