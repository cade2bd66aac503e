"""The exact worth of a policy. This knows no solver, which makes it an independent check."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from toc_opt.arrays import FloatArray, IntArray, normalised, row_sums, scale_rows
from toc_opt.core.linear import EXACT, Resolvent
from toc_opt.errors import InputError, listing, suggestion
from toc_opt.policies.policy import Policy
from toc_opt.problems.graph import reachable
from toc_opt.problems.problem import Problem
from toc_opt.problems.structure import staged
from toc_opt.tables.table import Labels


class NeverEndsError(InputError):
    """At discount 1, the policy may go on for ever, so it has no finite value."""


class Process:
    """The Markov process in which each pair acts as in `acting`, of shape (pairs, actions)."""

    def __init__(self, problem: Problem, acting: FloatArray, like: "Process | None" = None) -> None:
        self.problem, self.acting, self._like = problem, acting, like._solver if like else None
        self._solver: Resolvent | None = None
        self.start = np.bincount(problem.landing, problem.initial).astype(float)
        self.ends_everywhere = True

    @property
    def solver(self) -> Resolvent:
        if self._solver is None:
            problem = self.problem
            chain = problem.chain(self.acting)
            if (
                problem.discount == 1
                and problem.steps is None
                and (
                    problem.loop_reward is not None
                    or problem.rules.forbidden is not None
                    or not problem.live.all()
                )
            ):
                ends = (self.acting * row_sums(problem.ending).reshape(self.acting.shape)).sum(1)
                stuck = ~reachable(chain.T, problem.arrival @ ends > 0)
                if stuck.any():
                    self._refuse(
                        np.flatnonzero((stuck & reachable(chain, self.start > 0))[problem.landing])
                    )
                    chain, self.ends_everywhere = scale_rows(chain, (~stuck).astype(float)), False
            self._solver, self._like = Resolvent(chain, problem.discount, self._like), None
        return self._solver

    def _refuse(self, pairs: IntArray) -> None:
        if len(pairs):
            states = [self.problem.states[s] for s in np.unique(self.problem.pair_state[pairs])]
            raise NeverEndsError(
                f"the policy never ends once it is in the states {listing(states)}"
            )

    def visits(self, guess: FloatArray | None = None) -> FloatArray:
        """Return the discounted visits to each pair. A guess is used only if it checks out."""
        problem = self.problem
        if guess is not None:
            occupation = (guess[:, None] * self.acting).ravel()
            inflow = problem.arrival.T @ (problem.transition.T @ occupation)
            error = np.abs(problem.initial + problem.discount * inflow - guess).sum()
            if problem.discount < 1 and error <= 100 * EXACT:
                return guess
            guess = np.bincount(problem.landing, guess).astype(float)
        return np.asarray(problem.arrival.T @ self.solver.visits(self.start, guess))

    def action_values(
        self, per_step: FloatArray, per_visit: FloatArray | float = 0.0
    ) -> FloatArray:
        """Return the worth of each (pair, action), earning `per_visit` at each later pair too."""
        earned = row_sums(self.acting * per_step) + per_visit
        values = self.solver.values(self.problem.arrival @ earned)
        return per_step + self.problem.expected_next(values)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What a policy does, in expected discounted totals.

    Attributes
    ----------
    visits : ndarray of shape (pairs,)
    ask : ndarray of shape (states,)
        The policy's probability of asking.
    """

    process: Process
    visits: FloatArray
    ask: FloatArray

    @cached_property
    def state_visits(self) -> FloatArray:
        return np.asarray(self.process.problem.by_state @ self.visits)

    @cached_property
    def state_asks(self) -> FloatArray:
        return self.state_visits * self.ask

    @property
    def steps(self) -> float:
        return float(self.state_visits.sum())

    @property
    def asks(self) -> float:
        return float(self.state_asks.sum())

    @property
    def ask_share(self) -> float:
        return self.asks / self.steps

    def total(self, per_step: FloatArray | None, per_ask: FloatArray | None) -> float:
        """Return the total of an amount per (pair, action) and another per ask in each state."""
        total = 0.0 if per_ask is None else self.state_asks @ per_ask
        if per_step is not None:
            total += self.visits @ row_sums(self.process.acting * per_step)
        return float(total)

    @cached_property
    def reward(self) -> float:
        """What is maximised: reward less the cost of asks."""
        return self.total(self.process.problem.reward, -self.process.problem.ask_cost)

    @property
    def value(self) -> float:
        """The reward in the user's terms: a cost, where the problem has costs."""
        return self.process.problem.sign * self.reward + 0.0

    @cached_property
    def resolution(self) -> float:
        """The difference in reward that rounding could explain, which matters near zero."""
        problem = self.process.problem
        sizes = np.abs(problem.reward)
        gross = self.total(sizes, problem.ask_cost)
        return 1e-9 * (gross or float(sizes.min(where=sizes > 0, initial=sizes.max() or 1.0)))

    def lightened(self) -> "Evaluation":
        """Return the same without its factorisation, which is large and cannot be pickled."""
        return Evaluation(Process(self.process.problem, self.process.acting), self.visits, self.ask)

    def gap(self, bound: float) -> float:
        """Return how far a bound on the reward is above it, relative to it."""
        excess = bound - self.reward
        if excess <= self.resolution and self.resolution > 1e-8 * abs(self.reward):
            return 0.0
        return max(excess, 0.0) / max(abs(self.reward), self.resolution)


def acting_of(
    problem: Problem, ask: FloatArray, alone: FloatArray, advised: FloatArray
) -> FloatArray:
    """Return the probability of each action at each pair."""
    heard = problem.hearing @ advised.reshape(-1, alone.shape[1])
    heard *= ask[problem.pair_state, None]
    heard += (alone * (1 - ask)[:, None]).take(problem.pair_state, axis=0)
    return np.asarray(heard)


def policy_of(problem: Problem, ask: FloatArray, alone: FloatArray, advised: FloatArray) -> Policy:
    """Return the policy with these weights, held to the problem's allowed choices."""

    def within(weights: FloatArray, allowed: np.ndarray) -> FloatArray:
        kept = np.maximum(weights, 0) * allowed
        return normalised(kept + allowed * ~kept.any(axis=-1, keepdims=True))

    return Policy(
        problem.states,
        problem.advice,
        problem.actions,
        np.clip(ask, problem.must_ask, problem.may_ask),
        within(alone, problem.allowed),
        within(advised, problem.allowed_advised),
        problem.steps,
    )


def aligned(problem: Problem, policy: Policy) -> Policy:
    """Return the policy in the order of the problem's labels, and for each of its steps."""
    timed = staged(problem)
    wanted = (timed.states, timed.advice, timed.actions)
    if (policy.states, policy.advice, policy.actions) == wanted:
        return policy
    if policy.horizon not in (None, timed.steps):
        raise InputError(f"the policy is for a horizon of {policy.horizon}, and the problem is not")
    states = timed.states if policy.horizon else problem.states
    state = Labels(np.arange(len(states)), states).positions(policy.states)
    if state.min() < 0:
        lacking = states[int(state.argmin())]
        raise InputError(
            f"policy: no rule for state {lacking!r}{suggestion(lacking, policy.states)}"
        )
    if len(policy.states) > len(states):
        known = {*states, *problem.terminal}
        for odd in (label for label in policy.states if label not in known):
            raise InputError(f"policy: unknown state {odd!r}{suggestion(odd, states)}")
    state = np.tile(state, len(timed.states) // len(states))
    action = Labels.of(policy.actions).positions(timed.actions)
    if action.min() < 0:
        odd = policy.actions[int(action.argmin())]
        raise InputError(f"policy: unknown action {odd!r}{suggestion(odd, timed.actions)}")
    advice = Labels.of(timed.advice).positions(policy.advice)
    ask = policy.ask[state]
    if (unready := timed.heard & (advice < 0) & (ask > 0)[:, None]).any():
        where, what = np.argwhere(unready)[0]
        raise InputError(
            f"policy: no rule for the advice {timed.advice[what]!r} in state "
            f"{timed.states[where]!r}"
        )
    alone, advised = np.zeros(timed.allowed.shape), np.zeros(timed.shape)
    alone[:, action] = policy.alone[state]
    if policy.advice:
        advised[:, :, action] = policy.advised[state][:, advice]
    advised[:, advice < 0] = alone[:, None, :]
    return Policy(*wanted, ask, alone, advised, timed.steps)


def evaluate(problem: Problem, policy: Policy, guess: FloatArray | None = None) -> Evaluation:
    """Return the exact worth of any policy, by one linear solve.

    `guess` at the visits to each pair saves time and cannot change the result.
    """
    policy, problem = aligned(problem, policy), staged(problem)
    acting = acting_of(problem, policy.ask, policy.alone, policy.advised)
    process = Process(problem, acting)
    visits = process.visits(guess)
    if (
        not problem.defined.all()
        and (blind := (visits[:, None] * acting > 0) & ~problem.defined).any()
    ):
        pair, action = np.argwhere(blind)[0]
        raise InputError(
            f"the policy takes {problem.actions[action]!r} in state "
            f"{problem.states[problem.pair_state[pair]]!r}, where it is forbidden and has no "
            "transitions"
        )
    return Evaluation(process, visits, policy.ask)


def evaluate_acting(problem: Problem, acting: FloatArray) -> Evaluation:
    """Return the worth of acting without asks, by (pair, action) probabilities."""
    process = Process(problem, acting)
    return Evaluation(process, process.visits(), np.zeros(len(problem.states)))
