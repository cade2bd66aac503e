"""Online learning by MoRMax (Szita and Szepesvari, 2010).

The agent plans in a model in which every untried choice is as good as can be. It tries a choice
`samples` times before modelling it, and afterwards replaces the model with a new batch whenever
that lowers the choice's worth. The counterfactual agent's state includes the advice (Prop. 11), and
it tries its untried actions at random given the advice, which is counterfactual randomisation.
"""

import random
from collections import Counter
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse

from toc_opt.core.criteria import Criterion
from toc_opt.core.dynamics import check_size
from toc_opt.core.mdp import Mdp
from toc_opt.core.mdp_solver import optimise
from toc_opt.core.policy import Policy
from toc_opt.core.queries import NOBODY
from toc_opt.core.streams import Stream
from toc_opt.core.world import World
from toc_opt.deadline import Deadline
from toc_opt.errors import InputError, UnsuitableError, unknown
from toc_opt.policies.evaluation import evaluate
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import FloatArray, normalised, one_hot

AGENTS = ("experimental", "counterfactual")

_PLANNING_TOLERANCE = 1e-12
_TIED = 1e-11
"""Actions whose worths differ by less than this share tie. It is above the planning's error."""

_ENDED = -1
"""What the learner sees once the episode is over."""

_THE_HUMAN = NOBODY + 1


@dataclass(frozen=True, eq=False)
class Learning:
    """The final policy, each episode's return, and the policy's exact value after each."""

    policy: Policy
    returns: FloatArray
    values: FloatArray


class _MoRMax:
    """The optimistic model, in which an untried choice earns `most` and ends the episode.

    Attributes
    ----------
    best : list
        For each state, the actions that are best in the model.
    """

    def __init__(
        self, states: int, actions: int, discount: float, most: float, samples: int
    ) -> None:
        check_size("the learner's model", states * states * actions)
        self.discount = discount
        self.samples = samples
        self.known = np.zeros((states, actions), dtype=bool)
        self.moves = np.zeros((states, actions, states))
        self.reward = np.full((states, actions), most)
        self.action_values = self.reward.copy()
        self.batches: list[list[list[tuple[float, int]]]] = [
            [[] for _ in range(actions)] for _ in range(states)
        ]
        self.best = [list(range(actions))] * states

    def record(self, state: int, action: int, reward: float, next_state: int) -> None:
        """Take in one step. A full batch replaces the model of its choice if it is no better."""
        batch = self.batches[state][action]
        batch.append((reward, next_state))
        if len(batch) < self.samples:
            return
        rewards, next_states = zip(*batch, strict=True)
        batch.clear()
        mean_reward = sum(rewards) / self.samples
        moves = np.zeros(len(self.known))
        for arrived, count in Counter(next_states).items():
            if arrived != _ENDED:
                moves[arrived] = count / self.samples
        value = mean_reward + self.discount * moves @ self.action_values.max(axis=1)
        if not self.known[state, action] or value <= self.action_values[state, action]:
            self.known[state, action] = True
            self.reward[state, action] = mean_reward
            self.moves[state, action] = moves
            self._plan()

    def _plan(self) -> None:
        states, actions = self.known.shape
        mdp = Mdp.plain(
            Criterion(self.discount),
            start=np.full(states, 1 / states),
            moves=sparse.csr_array(self.moves.reshape(-1, states)),
            allowed=np.ones((states, actions), dtype=bool),
        )
        guess = self.action_values.max(axis=1)
        optimum = optimise(mdp, Stream(self.reward), tolerance=_PLANNING_TOLERANCE, guess=guess)
        self.action_values = self.reward + mdp.ahead(optimum.values)
        noise = _TIED * np.abs(self.action_values.max(axis=1)).max()
        self.best = [
            np.flatnonzero(row >= row.max() - noise).tolist() for row in self.action_values
        ]


class _LearningAgent:
    """A MoRMax learner that acts in a problem. If it `asks`, its state includes the advice.

    Steps come one at a time, so the problem's arrays are held as plain lists, which are quicker.
    """

    def __init__(
        self, problem: Problem, *, asks: bool, samples: int, bernoulli: bool, seed: int
    ) -> None:
        self.problem = problem
        self.asks = asks
        self.bernoulli = bernoulli
        self.kinds = len(problem.advice) if asks else 1
        highest_reward = max(problem.reward.max(), 1.0 if bernoulli else 0.0)
        self.learner = _MoRMax(
            states=len(problem.states) * self.kinds,
            actions=len(problem.actions),
            discount=problem.discount,
            most=highest_reward / (1 - problem.discount),
            samples=samples,
        )
        self._world = World(problem.core)
        self._random = random.Random(seed)
        self._start_random = np.random.default_rng(seed)
        self._state = problem.pair_state.tolist()
        self._reward = problem.reward.tolist()
        layer = int(problem.layer_of_query[_THE_HUMAN if asks else NOBODY])
        self._first_action = layer * len(problem.actions)
        self._advised_action = problem.signal_action[NOBODY + 1 :].tolist()

    def episode(self, length: int, *, watching: bool) -> tuple[float, int]:
        """Return the discounted reward and the steps of an episode, which the human may play."""
        uniform = self._random.random
        pair = int(self._world.start(1, self._start_random)[0])
        seen = self._seen(pair)
        total = 0.0
        weight = 1.0
        for step in range(length):
            if seen == _ENDED:
                return total, step
            if watching:
                action = self._advised_action[seen % self.kinds]
            else:
                action = self._random.choice(self.learner.best[seen])
            layered_action = self._first_action + action
            reward = self._reward[pair][layered_action]
            if self.bernoulli:
                reward = float(uniform() < reward)
            pair = self._world.move_once(pair, layered_action, uniform)
            next_seen = self._seen(pair)
            self.learner.record(seen, action, reward, next_seen)
            seen = next_seen
            total += weight * reward
            weight *= self.problem.discount
        return total, length

    def _seen(self, pair: int) -> int:
        """Return the learner's state on arriving at a pair."""
        if pair >= len(self._state):
            return _ENDED
        state: int = self._state[pair]
        if not self.asks:
            return state
        advice = self._world.signal_once(pair, _THE_HUMAN, self._random.random) - 1
        return state * self.kinds + advice

    def policy(self) -> Policy:
        """Return the policy that chooses evenly among the learner's best actions."""
        problem = self.problem
        states = len(problem.states)
        is_best = np.zeros(self.learner.known.shape)
        for row, best in zip(is_best, self.learner.best, strict=True):
            row[best] = 1
        greedy = normalised(is_best).reshape(states, self.kinds, -1)
        advised = np.broadcast_to(greedy, problem.shape)
        act = np.hstack([advised.mean(axis=1, keepdims=True), advised])
        query = _THE_HUMAN if self.asks else NOBODY
        ask = one_hot(np.full(states, query), len(problem.queries))
        table = Policy.table(problem.states, problem.queries, problem.actions, ask, act)
        return table.with_factors(problem.factors)


def learn(
    problem: Problem,
    agent: Literal["experimental", "counterfactual"] = "counterfactual",
    episodes: int = 250,
    *,
    steps: int = 1000,
    samples: int = 2000,
    warm_start: int = 0,
    bernoulli: bool = False,
    seed: int = 0,
    clock: Deadline | None = None,
) -> Learning:
    """Learn by acting in the problem: never asking (experimental) or always (counterfactual).

    Parameters
    ----------
    problem : Problem
        The world to act in. It has one human, a discount below 1 and no modelling options.
    agent : "experimental" or "counterfactual"
    episodes : int
        How many to run.
    steps : int
        The longest episode.
    samples : int
        The size of a batch (m).
    warm_start : int
        Steps of the human alone to watch first. They inform the counterfactual agent of the
        cells where action equals advice (Eqs. 12-13).
    bernoulli : bool
        See each reward as a 0 or 1 with that mean.
    seed : int
    clock : Deadline, optional
        At its deadline or Ctrl-C, the episodes so far are returned.
    """
    if agent not in AGENTS:
        raise unknown("agent", agent, AGENTS)
    asks = agent == "counterfactual"
    _check_learnable(problem, asks=asks, watches=bool(warm_start))
    are_chances = 0 <= problem.reward.min() <= problem.reward.max() <= 1
    if min(episodes, steps, samples) < 1 or (bernoulli and not are_chances):
        raise InputError(
            "episodes, steps and samples must be positive, and Bernoulli rewards in [0, 1]"
        )
    player = _LearningAgent(problem, asks=asks, samples=samples, bernoulli=bernoulli, seed=seed)
    while warm_start > 0:
        _, watched = player.episode(min(warm_start, steps), watching=True)
        warm_start -= watched

    returns: list[float] = []
    values: list[float] = []
    while len(returns) < episodes and not (clock and clock.passed):
        best_before = player.learner.best
        reward, _ = player.episode(steps, watching=False)
        returns.append(problem.sign * reward)
        unchanged = bool(values) and player.learner.best == best_before
        values.append(values[-1] if unchanged else evaluate(problem, player.policy()).value)
    return Learning(player.policy(), np.array(returns), np.array(values))


def _check_learnable(problem: Problem, *, asks: bool, watches: bool) -> None:
    if problem.discount == 1 or problem.rules.in_force():
        raise UnsuitableError("MoRMax needs a discount below 1, and keeps no modelling options")
    if len(problem.humans) > 1:
        raise UnsuitableError("MoRMax learns with one human, and this problem has several")
    advice_names_actions = (problem.signal_action[NOBODY + 1 :] >= 0).all()
    if watches and not (asks and advice_names_actions):
        raise UnsuitableError(
            "watching the human informs only a counterfactual agent, and only if advice "
            "names actions"
        )
