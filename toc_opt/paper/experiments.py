"""Experiments 1 to 3 of Zhang and Bareinboim (2022), under both readings of their Table 3.

The agents keep the paper's names: exp never asks, exp2 never asks but has memory, ctf always asks,
ctf+ first watches the human, and the hybrids ask within a budget.
"""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from toc_opt.answers.pipeline import solve_auto
from toc_opt.answers.planning import plan_within
from toc_opt.core.evaluation import PolicyTable
from toc_opt.core.gaps import DEFAULT_GAP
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
"""The budget of each hybrid agent."""

_CONVERGED_SHARE = 0.99
"""A learner has converged once its policy stays within 1% of the best."""


@dataclass(frozen=True)
class _Learner:
    """How an agent learns, the steps that it first watches, and the planned agent that it nears."""

    agent: Literal["experimental", "counterfactual"]
    warm_start: int
    goal: str


LEARNERS = {
    "exp": _Learner("experimental", warm_start=0, goal="exp"),
    "ctf": _Learner("counterfactual", warm_start=0, goal="ctf"),
    "ctf+": _Learner("counterfactual", warm_start=5000, goal="ctf"),
}

_HEALTHY = np.array(
    [[[0.2, 0.9, 0.8, 0.3], [0.9, 0.2, 0.3, 0.8]], [[0.7, 0.2, 0.1, 0.8], [0.2, 0.7, 0.8, 0.1]]]
)
"""The chance of a healthy outcome, by state, action, and mood and wealth together."""

_TABLE_3 = np.array([[0.9, 0.7], [0.3, 0.8]])
"""The chance of one of the next states, by state and action."""


def medical(table_3_gives: int = 0) -> Problem:
    """Return Appendix A with a uniform start, reading Table 3 as the chance of a state.

    Parameters
    ----------
    table_3_gives : int
        That state: 0 as printed, or 1.
    """

    def reward(state: int, hidden: tuple[int, int], action: int) -> float:
        mood, wealth = hidden
        return float(_HEALTHY[state, action, 2 * mood + wealth])

    def next_state(state: int, action: int, tenth: int) -> int:
        tenths_in_table = round(10 * _TABLE_3[state, action])
        return table_3_gives if tenth < tenths_in_table else 1 - table_3_gives

    coin = {0: 0.5, 1: 0.5}
    return CausalModel(
        name="medical",
        discount=0.99,
        actions=[0, 1],
        noise={"mood": coin, "wealth": coin, "level": coin, "tenth": dict.fromkeys(range(10), 0.1)},
        first_state=lambda level: level,
        next_hidden=lambda mood, wealth: (mood, wealth),
        human=lambda state, hidden: state ^ hidden[0] ^ hidden[1],
        reward=reward,
        next_state=next_state,
    ).to_problem()


@dataclass(frozen=True, eq=False, kw_only=True)
class ExperimentResults:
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

    def episodes_to_converge(self, learner: str) -> FloatArray:
        """Return, for each seed, the first episode from which the policy stays near the best."""
        near_best = _CONVERGED_SHARE * self.exact[LEARNERS[learner].goal]
        episodes = []
        for run in self.learning[learner]:
            poor_episodes = np.flatnonzero(run.values < near_best) + 1
            episodes.append(poor_episodes.max(initial=0) + 1)
        return np.array(episodes, dtype=float)


def run_experiments(
    table_3_gives: int = 0,
    *,
    seeds: int = 20,
    episodes: int = EPISODES,
    executor: Executor | None = None,
    clock: Deadline | None = None,
) -> ExperimentResults | None:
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
    clock = clock or Deadline()
    if clock.passed:
        return None
    problem = medical(table_3_gives)
    simulations = {
        name: simulate(problem, policy, episodes, seed=seed, clock=clock)
        for seed, (name, policy) in enumerate(_planned_policies(problem).items())
    }
    with_memory = plan_within(to_pomdp(problem, "never"), clock, gap=DEFAULT_GAP)
    if clock.passed:
        return None
    exact = {name: simulation.exact_value for name, simulation in simulations.items()}
    exact["exp2"] = with_memory.value
    returns = {name: simulation.returns for name, simulation in simulations.items()}
    _, returns["exp2"] = simulate_controller(with_memory.pomdp, with_memory.policy, episodes)
    return ExperimentResults(
        exact=exact,
        returns=returns,
        alone={name: 1 - simulations[name].undiscounted_share.estimate for name in HYBRIDS},
        learning=_learning_runs(problem, seeds, episodes, executor=executor, clock=clock),
    )


def _planned_policies(problem: Problem) -> dict[str, Policy]:
    """Return the best policy at each budget, and then the two baselines."""
    policies = {}
    for name, budget in {"exp": 0, **HYBRIDS, "ctf": 1}.items():
        best = solve_auto(problem, budget, Deadline()).policy
        assert best is not None
        policies[name] = best
    follows_advice = problem.signal_action[:, None] == np.arange(len(problem.actions))
    for name, query_chances in (("human", [0, 1]), ("random", [1, 0])):
        table = PolicyTable.of(problem.core, query_chances, follows_advice)
        policies[name] = problem.reduced.policy(table)
    return policies


def _learning_runs(
    problem: Problem, seeds: int, episodes: int, *, executor: Executor | None, clock: Deadline
) -> dict[str, list[Learning]]:
    """Return each learner's runs, for the seeds that all of them finished."""
    tasks = [(learner, seed) for seed in range(seeds) for learner in LEARNERS.values()]
    runs = list(results_in_order(partial(_learn, problem, episodes), tasks, clock, executor))
    finished_runs = sum(len(run.returns) == episodes for run in runs)
    finished_seeds = finished_runs // len(LEARNERS)
    return {
        name: runs[first :: len(LEARNERS)][:finished_seeds] for first, name in enumerate(LEARNERS)
    }


def _learn(
    problem: Problem, episodes: int, task: tuple[_Learner, int], deadline: Deadline
) -> Learning:
    learner, seed = task
    return learn(
        problem,
        learner.agent,
        episodes,
        warm_start=learner.warm_start,
        bernoulli=True,
        seed=seed,
        clock=deadline,
    )
