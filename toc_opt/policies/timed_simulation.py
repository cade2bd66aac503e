"""Simulating as many episodes as a clock allows.

Episodes run side by side, so a run that is cut has only their first steps. So we make ever larger
runs, and at the time limit or Ctrl-C the answer is the last that was complete.
"""

from toc_opt.deadline import Deadline, Stop
from toc_opt.policies.judging import Assessment
from toc_opt.policies.simulation import Simulation, planned_steps, simulation_of

FIRST_EPISODES = 5000
"""The default number of episodes, which therefore takes only one run."""

_GROWTH = 5
"""With each run so many times the last, the earlier ones add at most a quarter to the work."""


def growing_sizes(episodes: int, first_at_most: int = FIRST_EPISODES) -> list[int]:
    """Return the episodes of each run. The last has them all."""
    sizes = [episodes]
    while sizes[-1] > first_at_most:
        sizes.append(sizes[-1] // _GROWTH)
    return sizes[::-1]


def largest_simulation(
    exact: Assessment,
    clock: Deadline,
    *,
    episodes: int,
    steps: int | None,
    seed: int,
    log: bool,
) -> tuple[Simulation, Stop]:
    """Return the largest complete `simulate`, or else the start of the smallest, and its stop."""
    planned = planned_steps(exact.terms.problem, episodes, steps)

    def run(size: int) -> Simulation:
        return simulation_of(exact, size, steps=steps, seed=seed, log=log, clock=clock)

    first_size, *larger_sizes = growing_sizes(episodes)
    best = run(first_size)
    for size in larger_sizes:
        if clock.passed:
            break
        larger = run(size)
        if larger.steps == planned:
            best = larger
    is_whole = best.steps == planned and len(best.returns) == episodes
    return best, "converged" if is_whole else clock.stop("time_limit")
