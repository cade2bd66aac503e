"""Experiments 1 to 3 of Zhang and Bareinboim (2022), under both readings of their Table 3."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import numpy as np

from toc_opt.answers.pipeline import solve_auto
from toc_opt.answers.planning import plan_within
from toc_opt.core.evaluation import PolicyTable
from toc_opt.core.policy import Policy
from toc_opt.deadline import Deadline
from toc_opt.learning.online import Learning, learn
from toc_opt.policies.simulation import simulate
from toc_opt.pomdps.agents import to_pomdp
from toc_opt.pomdps.controller import simulate_controller
from toc_opt.problems.causal import CausalModel
from toc_opt.problems.problem import Problem
from toc_opt.support.arrays import FloatArray
from toc_opt.support.parallel import results_in_order

EPISODES = 250
"""The paper does not say. Its cumulative rewards are about this many times its averages."""

HYBRIDS = {"hyb1": 0.1, "hyb3": 0.3, "hyb5": 0.5, "hyb7": 0.7, "hyb9": 0.9}
LEARNERS = ("exp", "ctf", "ctf+")
PUBLISHED = {
    "1: cumulative reward": {"exp": 12162.0, "exp2": 12164.0, "random": 12147.0, "ctf": 19650.0},
    "2: average reward": {
        "exp": 50.19,
        "random": 49.2212,
        "human": 19.1913,
        "ctf": 79.2837,
        "ctf+": 79.2438,
    },
    "2: episodes to converge": {"ctf": 25.0, "ctf+": 2.0},
    "3: cumulative reward": {"hyb1": 13023.0, "hyb5": 15580.0, "hyb9": 18736.0},
    "3: share of steps alone": {"hyb1": 0.88, "hyb3": 0.6629, "hyb7": 0.3366, "hyb9": 0.1239},
}
_HEALTHY = np.array(
    [[[0.2, 0.9, 0.8, 0.3], [0.9, 0.2, 0.3, 0.8]], [[0.7, 0.2, 0.1, 0.8], [0.2, 0.7, 0.8, 0.1]]]
)
_TABLE_3 = np.array([[0.9, 0.7], [0.3, 0.8]])


def medical(table_3_gives: int = 0) -> Problem:
    """Return Appendix A with a uniform start, reading Table 3 as the chance of a state.

    Parameters
    ----------
    table_3_gives : int
        That state: 0 as printed, or 1.
    """
    coin = {0: 0.5, 1: 0.5}
    return CausalModel(
        name="medical",
        discount=0.99,
        actions=[0, 1],
        noise={"mood": coin, "wealth": coin, "level": coin, "tenth": dict.fromkeys(range(10), 0.1)},
        first_state=lambda level: level,
        next_hidden=lambda mood, wealth: (mood, wealth),
        human=lambda state, hidden: state ^ hidden[0] ^ hidden[1],
        reward=lambda state, hidden, action: _HEALTHY[state, action, 2 * hidden[0] + hidden[1]],
        next_state=lambda state, action, tenth: (
            table_3_gives ^ int(tenth >= round(10 * _TABLE_3[state, action]))
        ),
    ).to_problem()


@dataclass(frozen=True, eq=False)
class Results:
    """What one reading gives.

    Attributes
    ----------
    exact : dict
        Each planned policy's exact value.
    returns : dict of arrays of shape (episodes,)
        Each planned policy's simulated returns.
    alone : dict
        Each hybrid's simulated share of steps without an ask.
    learning : dict of lists
        Each learner's runs, one a seed.
    """

    exact: dict[str, float]
    returns: dict[str, FloatArray]
    alone: dict[str, float]
    learning: dict[str, list[Learning]]

    def settled(self, learner: str) -> FloatArray:
        """Return, for each seed, the episodes until the policy stays within 1% of the best."""
        goal = 0.99 * self.exact[learner.rstrip("+")]
        return np.array(
            [
                np.append(0, np.flatnonzero(run.values < goal) + 1)[-1] + 1.0
                for run in self.learning[learner]
            ]
        )

    def obtained(self, measure: str, agent: str) -> float:
        """Return our figure for an entry of `PUBLISHED`, or NaN for a learner that has no runs."""
        if measure.startswith("2") and agent in LEARNERS and not self.learning[agent]:
            return np.nan
        if "cumulative" in measure:
            return float(self.returns[agent].mean() * EPISODES)
        if "alone" in measure:
            return self.alone[agent]
        if "converge" in measure:
            return float(self.settled(agent).mean())
        if agent in LEARNERS:
            return float(
                np.mean([run.returns[-len(run.returns) // 5 :] for run in self.learning[agent]])
            )
        return float(self.returns[agent].mean())


def _learn(problem: Problem, episodes: int, run: tuple[str, int], deadline: Deadline) -> Learning:
    name, seed = run
    return learn(
        problem,
        "experimental" if name == "exp" else "counterfactual",
        episodes,
        warm_start=5000 * (name == "ctf+"),
        bernoulli=True,
        seed=seed,
        clock=deadline,
    )


def run_experiments(
    table_3_gives: int = 0,
    seeds: int = 20,
    episodes: int = EPISODES,
    executor: Executor | None = None,
    clock: Deadline | None = None,
) -> Results | None:
    """Run all three experiments under one reading.

    Parameters
    ----------
    table_3_gives : int
        As for `medical`.
    seeds, episodes : int
        The runs of each online learner, and the episodes of each run.
    executor : Executor, optional
        Runs the learners side by side.
    clock : Deadline, optional
        Once it is interrupted, the learners keep only the seeds that all of them finished. If
        that is before they begin, there are no results.
    """
    problem, clock = medical(table_3_gives), clock or Deadline()
    if clock.passed:
        return None
    following = problem.signal_action[:, None] == np.arange(len(problem.actions))
    policies: dict[str, Policy | None] = {
        name: solve_auto(problem, budget, Deadline()).policy
        for name, budget in {"exp": 0, **HYBRIDS, "ctf": 1}.items()
    }
    policies["human"], policies["random"] = (
        problem.reduced.policy(PolicyTable.of(problem.core, ask, following))
        for ask in ([0, 1], [1, 0])
    )
    runs = {
        name: simulate(problem, policy, episodes, seed=seed, clock=clock)
        for seed, (name, policy) in enumerate(policies.items())
        if policy
    }
    memory = plan_within(to_pomdp(problem, "never"), clock.part(1.0, 60.0), 1e-4)
    if clock.passed:
        return None
    tasks = [(name, seed) for seed in range(seeds) for name in LEARNERS]
    learnt = list(results_in_order(partial(_learn, problem, episodes), tasks, clock, executor))
    whole = sum(len(run.returns) == episodes for run in learnt) // len(LEARNERS) * len(LEARNERS)
    return Results(
        {name: run.exact_value for name, run in runs.items()} | {"exp2": memory.value},
        {name: run.returns for name, run in runs.items()}
        | {"exp2": simulate_controller(memory.pomdp, memory.policy, episodes)[1]},
        {name: 1 - runs[name].undiscounted_share.estimate for name in HYBRIDS},
        {name: learnt[at : whole : len(LEARNERS)] for at, name in enumerate(LEARNERS)},
    )
