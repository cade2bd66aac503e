"""The `local` backend: seeded multistart ascent in policy space."""

from functools import partial

import numpy as np

from toc_opt.parallel import results_in_order
from toc_opt.policies.constraints import constraints_of
from toc_opt.policies.evaluation import policy_of
from toc_opt.policies.policy import Policy
from toc_opt.problems.problem import Problem
from toc_opt.solvers.ascent import Ascent
from toc_opt.solvers.incumbent import Incumbent
from toc_opt.solvers.interface import Answer, Task
from toc_opt.watch import Watch


def starting_policy(problem: Problem, budget: float, seed: int, number: int) -> Policy:
    """Return a start: the first chooses evenly, and the others at random, often near a corner."""
    if number == 0:
        return policy_of(
            problem,
            np.full(len(problem.states), budget),
            np.ones(problem.allowed.shape),
            np.ones(problem.shape),
        )
    random = np.random.default_rng([seed, number])
    sharpness = (1.0, 0.3, 0.1)[number % 3]
    alone, advised = (
        random.gamma(sharpness, size=shape) + 1e-3
        for shape in (problem.allowed.shape, problem.shape)
    )
    ask = random.beta(
        2 * sharpness * budget + 1e-3, 2 * sharpness * (1 - budget) + 1e-3, len(alone)
    )
    return policy_of(problem, ask, alone, advised)


def climb_from(
    problem: Problem, budget: float, seed: int, number: int, watch: Watch
) -> Policy | None:
    """Return the local optimum that one start leads to."""
    ascent = Ascent(problem, constraints_of(problem, budget), watch)
    return ascent.climb(starting_policy(problem, budget, seed, number))


def multistart(
    task: Task, best: Incumbent, numbers: range, watch: Watch, bound: float = np.inf
) -> None:
    """Offer the local optimum of each start to the incumbent, until the gap to `bound` closes."""
    settings = task.settings
    climb = partial(climb_from, task.problem, task.budget, settings.seed)
    for policy in results_in_order(climb, numbers, watch, settings.executor):
        if best.offer(policy):
            settings.watch.report(best.reward, bound)
        if best.found and best.gap(bound) <= settings.gap:
            break


def solve(task: Task) -> Answer:
    """Return the best of several local optima. It proves nothing about the others."""
    watch = task.settings.watch
    starts = task.settings.counts("local", starts=32)["starts"]
    best = Incumbent(task.problem, task.budget)
    multistart(task, best, range(starts), watch)
    if best.policy is None:
        best.offer(starting_policy(task.problem, task.budget, 0, 0))
    stop = watch.stop("local_optimum" if best.policy else "local_infeasible")
    return Answer(stop, "policy space", best.policy, claimed=best.reward if best.found else None)
