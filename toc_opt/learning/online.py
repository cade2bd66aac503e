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
from toc_opt.core.streams import Stream
from toc_opt.core.world import World
from toc_opt.deadline import Deadline
from toc_opt.errors import InputError, UnsuitableError, unknown
from toc_opt.policies.evaluation import evaluate
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import FloatArray, normalised, one_hot

AGENTS = ("experimental", "counterfactual")


@dataclass(frozen=True, eq=False)
class Learning:
    """The final policy, each episode's return, and the policy's exact value after each."""

    policy: Policy
    returns: FloatArray
    values: FloatArray


class _MoRMax:
    def __init__(
        self, states: int, actions: int, discount: float, most: float, samples: int
    ) -> None:
        check_size("the learner's model", states * states * actions)
        self.discount, self.samples = discount, samples
        self.moves, self.known = (
            np.zeros((states, actions, states)),
            np.zeros((states, actions), dtype=bool),
        )
        self.reward = np.full((states, actions), most)
        self.worth = self.reward.copy()
        self.batches: list[list[list[tuple[float, int]]]] = [
            [[] for _ in range(actions)] for _ in range(states)
        ]
        self.best = [list(range(actions))] * states

    def record(self, state: int, action: int, reward: float, then: int) -> None:
        """Take in one step; `then` is -1 where the episode ended."""
        batch = self.batches[state][action]
        batch.append((reward, then))
        if len(batch) < self.samples:
            return
        mean, moves = sum(r for r, _ in batch) / len(batch), np.zeros(len(self.known) + 1)
        for arrived, count in Counter(then for _, then in batch).items():
            moves[arrived] = count / len(batch)
        batch.clear()
        worth = mean + self.discount * moves[:-1] @ self.worth.max(axis=1)
        if not self.known[state, action] or worth <= self.worth[state, action]:
            self.known[state, action], self.reward[state, action], self.moves[state, action] = (
                True,
                mean,
                moves[:-1],
            )
            self._plan()

    def _plan(self) -> None:
        states, actions = self.known.shape
        mdp = Mdp.plain(
            Criterion(self.discount),
            np.full(states, 1 / states),
            sparse.csr_array(self.moves.reshape(-1, states)),
            np.ones((states, actions), dtype=bool),
        )
        values = optimise(mdp, Stream(self.reward), tolerance=1e-12, guess=self.worth.max(1)).values
        self.worth = self.reward + mdp.ahead(values)
        noise = 1e-11 * np.abs(self.worth.max(axis=1)).max()
        self.best = [np.flatnonzero(row >= row.max() - noise).tolist() for row in self.worth]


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
    hears = agent == "counterfactual"
    if problem.discount == 1 or problem.rules.in_force():
        raise UnsuitableError("MoRMax needs a discount below 1, and keeps no modelling options")
    if len(problem.humans) > 1:
        raise UnsuitableError("MoRMax learns with one human, and this problem has several")
    if min(episodes, steps, samples) < 1 or (
        bernoulli and not 0 <= problem.reward.min() <= problem.reward.max() <= 1
    ):
        raise InputError(
            "episodes, steps and samples must be positive, and Bernoulli rewards in [0, 1]"
        )
    if warm_start and (not hears or (problem.signal_action[1:] < 0).any()):
        raise UnsuitableError(
            "watching the human informs only a counterfactual agent, and only if advice "
            "names actions"
        )
    states, kinds, actions = (
        len(problem.states),
        len(problem.advice) if hears else 1,
        len(problem.actions),
    )
    most = max(problem.reward.max(), float(bernoulli), 0) / (1 - problem.discount)
    learner, world = (
        _MoRMax(states * kinds, actions, problem.discount, most, samples),
        World(problem.core),
    )
    chance, starts = random.Random(seed), np.random.default_rng(seed)
    state_of, rewards, followed = (
        problem.pair_state.tolist(),
        problem.reward.tolist(),
        problem.signal_action[1:].tolist(),
    )

    def sight(pair: int) -> int:
        if pair >= problem.pairs:
            return -1
        return int(
            state_of[pair] * kinds + (world.signal_once(pair, 1, chance.random) - 1 if hears else 0)
        )

    def episode(length: int, watching: bool) -> tuple[float, int]:
        pair, total, weight = int(world.start(1, starts)[0]), 0.0, 1.0
        seen = sight(pair)
        for step in range(length):
            if seen < 0:
                return total, step
            action = followed[seen % kinds] if watching else chance.choice(learner.best[seen])
            reward = (
                float(chance.random() < rewards[pair][action])
                if bernoulli
                else rewards[pair][action]
            )
            pair, before = world.move_once(pair, action, chance.random), seen
            learner.record(before, action, reward, seen := sight(pair))
            total, weight = total + weight * reward, weight * problem.discount
        return total, length

    def policy() -> Policy:
        greedy = np.zeros((states * kinds, actions))
        for row, best in zip(greedy, learner.best, strict=True):
            row[best] = 1
        greedy = np.broadcast_to(normalised(greedy).reshape(states, kinds, actions), problem.shape)
        act = np.hstack([greedy.mean(axis=1, keepdims=True), greedy])
        ask = one_hot(np.full(states, int(hears)), 2)
        table = Policy.table(problem.states, problem.queries, problem.actions, ask, act)
        return table.with_factors(problem.factors)

    while warm_start > 0:
        warm_start -= episode(min(warm_start, steps), True)[1]
    returns, values = np.zeros(episodes), np.zeros(episodes)
    for number in range(episodes):
        if clock and clock.passed:
            return Learning(policy(), returns[:number], values[:number])
        before = learner.best
        returns[number] = problem.sign * episode(steps, False)[0]
        values[number] = (
            values[number - 1]
            if number and learner.best == before
            else evaluate(problem, policy()).value
        )
    return Learning(policy(), returns, values)
