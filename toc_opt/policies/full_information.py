"""What an agent could do if it saw the hidden value: the root of every crude bound."""

import numpy as np

from toc_opt.arrays import FloatArray, one_hot
from toc_opt.policies.evaluation import Process, evaluate_acting
from toc_opt.problems.problem import Problem, derived
from toc_opt.problems.structure import uniform_acting
from toc_opt.watch import Watch


def best_values(
    problem: Problem, reward: FloatArray, watch: Watch | None = None
) -> tuple[FloatArray, float]:
    """Return the optimal worth of each (pair, action), and the most it falls short a step.

    This is policy iteration from the random policy, which ends its episodes.
    """
    allowed = problem.allowed[problem.pair_state]
    process = Process(problem, uniform_acting(problem))
    while True:
        values = process.action_values(reward)
        masked = np.where(allowed, values, -np.inf)
        shortfall = masked.max(axis=1) - (process.acting * values).sum(axis=1)
        better = shortfall > 1e-11 * np.abs(values).max()
        if not better.any() or (watch and watch.over):
            return values, float(max(shortfall.max(), 0) + 1e-12 * np.abs(values).max())
        greedy = one_hot(masked.argmax(axis=1), len(problem.actions))
        process = Process(problem, np.where(better[:, None], greedy, process.acting), process)


def from_start(problem: Problem, values: FloatArray) -> float:
    """Return the worth of the start, given that of each (pair, action)."""
    return float(
        problem.initial @ np.where(problem.allowed[problem.pair_state], values, -np.inf).max(axis=1)
    )


@derived
def step_limit(problem: Problem) -> tuple[float, float]:
    """Return `steps` and `floor`: no policy worth `floor` or more takes more discounted steps.

    The floor is minus infinity unless, at discount 1, a policy can loop at a loss.
    """
    if problem.discount < 1 or problem.steps:
        unending = np.inf if problem.discount == 1 else 1 / (1 - problem.discount)
        return min(unending, problem.steps or np.inf) * (1 + 1e-12), -np.inf
    if problem.loop_reward is None:
        values, error = best_values(problem, np.ones(problem.reward.shape))
        return from_start(problem, values) / max(1 - error, 1e-300), -np.inf
    # With this bonus a step, loops still lose. So reward + bonus * steps is bounded above.
    bonus = -problem.loop_reward / 2
    values, error = best_values(problem, problem.reward + bonus)
    random = evaluate_acting(problem, uniform_acting(problem))
    floor = random.reward - abs(random.reward) - (problem.ask_cost.max() + bonus) * random.steps
    return (from_start(problem, values) - floor) / max(bonus - error, 1e-300), float(floor)
