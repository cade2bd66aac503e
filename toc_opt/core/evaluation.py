"""The exact worth of a policy. This knows no solver, which makes it an independent check."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.chains.copies import StagedChain, stages_of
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
from toc_opt.support.arrays import BoolArray, FloatArray, normalised, one_hot, row_sums, scale_rows
from toc_opt.support.overtime import checkpoint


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
            return normalised(kept + allowed * (kept @ np.ones(kept.shape[-1]) == 0)[..., None])

        return cls(within(ask, dynamics.open_query), within(act, dynamics.open_action))

    @classmethod
    def following(
        cls, dynamics: Dynamics, occupation: FloatArray, passing: FloatArray | None = None
    ) -> "PolicyTable":
        """Return the table that divides each state's occupation by (signal, action) as given.

        A state with none follows `passing`, the flow that leads to the long run.
        """
        if passing is not None:
            visited = occupation.sum(axis=(1, 2), keepdims=True) > 1e-11 * occupation.sum()
            occupation = np.where(visited, occupation, passing)
        return cls.of(dynamics, occupation.sum(axis=2) @ dynamics.queries.membership, occupation)

    def likeliest(self) -> "PolicyTable":
        """Return the table that always makes this one's likeliest choices."""
        return PolicyTable(*(one_hot(x.argmax(axis=-1), x.shape[-1]) for x in (self.ask, self.act)))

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
    ) -> None:
        self.core, self.table = core, table
        self._like: Chain | None = like.__dict__.get("chain") if like else None
        self._near = None if guess is None else np.bincount(core.landing, guess).astype(float)
        self.visits, self._visit_error = self._solved(guess)
        self._near = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in self.__dict__.items() if name != "chain"} | {"_like": None}

    @cached_property
    def acting(self) -> FloatArray:
        """The probability of each action, by pair."""
        core = self.core
        return np.asarray(core.signal_matrix @ self.table.joint(core).reshape(-1, core.shape[2]))

    def _solved(self, guess: FloatArray | None) -> tuple[FloatArray, float]:
        core, criterion = self.core, self.core.criterion
        if guess is not None and not criterion.average and not criterion.may_lose_digits:
            inflow = core.arrival.T @ (core.moves.T @ (guess[:, None] * self.acting).ravel())
            if np.abs(core.initial + criterion.discount * inflow - guess).sum() <= 100 * EXACT:
                return guess, EXACT
        return core.arrival.T @ self.chain.visits(core.start, self._near), self.chain.visit_error

    @cached_property
    def chain(self) -> Chain:
        """The chain over landings. Where the policy never goes and would not end, it is cut off."""
        core, criterion = self.core, self.core.criterion
        like = self._like
        self._like = None
        if stages_of(core.moves):
            return StagedChain(core.move_weights(self.acting), core.moves, criterion.discount)
        moves = core.chain(self.acting)

        def ending() -> FloatArray:
            return np.asarray(core.arrival @ row_sums(self.acting * core.ending_chance))

        def without(cut: BoolArray) -> Chain:
            kept = scale_rows(moves, (~cut).astype(float)) if cut.any() else moves
            if criterion.average:
                kept = sparse.csr_array(kept + sparse.diags_array(cut.astype(float)))
            return criterion.chain(
                kept,
                lambda: np.where(cut, 1.0, ending()),
                like=like,
                ranks=core.mdp.flow_ranks,
                visits=self._near,
            )

        stuck = np.zeros(len(core.start), dtype=bool)
        if criterion.open_ended:
            stuck = ~reachable(moves.T, ending() > 0)
            if stuck.any() and (lost := stuck & reachable(moves, core.start > 0)).any():
                states = core.named(core.pair_state[lost[core.landing]])
                raise NeverEndsError(f"the policy never ends once it is in the states {states}")
        try:
            return without(stuck)
        except LostDigitsError:
            if (reached := reachable(moves, core.start > 0)).all():
                raise
            return without(~reached)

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
        core, (by_action, by_query, by_signal) = self.core, stream.parts
        amounts = np.zeros(core.pairs) if by_action is None else row_sums(self.acting * by_action)
        if by_signal is not None:
            weights = self.table.joint(core).take(core.pair_state, axis=0) * core.says[:, :, None]
            amounts += row_sums((weights * by_signal).reshape(core.pairs, -1))
        amounts = core.arrival @ amounts if core.fresh else amounts
        if by_query is not None:
            ask = self.table.ask
            alike = by_query.shape == (1, ask.shape[1])
            by_state = ask @ by_query[0] if alike else row_sums(ask * by_query)
            amounts += by_state.take(core.mdp.state)
        return amounts

    def total(self, stream: Stream) -> float:
        """Return the expected total of a stream."""
        earned, visits = self.earned(stream), self.state_visits if self.core.fresh else self.visits
        sizes = np.abs(earned)
        if self._visit_error * self.steps * sizes.max() <= 1e-9 * (visits @ sizes):
            return float(visits @ earned)
        # The error in a rare visit would matter beside a huge amount. Values have no such error.
        chain = self.chain
        worth = chain.gains(earned) if isinstance(chain, LongRun) else chain.values(earned)
        return float(self.core.start @ worth)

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
        core, reward = self.core, self.reward
        positive = core.reward_range.low >= 0 and core.reward.by_query is None
        gross = reward if positive else self.total(abs(core.reward))
        return core.reward_range.gap_scale(reward, gross, self.steps)

    def gap(self, bound: float) -> float:
        """Return how far a bound on the reward is above it, by the yardstick."""
        return self.gap_scale.gap(bound - self.reward)

    def reading(self, constraint: Constraint) -> float:
        """Return what the policy uses of a constraint, in the terms of its limit."""
        used = self.total(constraint.amount)
        return (
            used if constraint.per is None else used / (self.total(constraint.per) or 1.0)
        ) + 0.0

    def excess(self, constraint: Constraint) -> float:
        """Return how far the policy is over a limit, as a share of the amounts in play."""
        amount = constraint.amount
        used = self.total(amount)
        signed = any(part is not None and part.min() < 0 for part in amount.parts)
        allowed = constraint.limit * (1 if constraint.per is None else self.total(constraint.per))
        gross = max(self.total(abs(amount)) if signed else used, abs(allowed))
        return constraint.side * (used - allowed) / (gross or 1.0)
