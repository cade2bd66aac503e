"""The `local` backend: seeded multistart ascent in policy space."""

from functools import partial

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.evaluation import PolicyTable
from toc_opt.deadline import Deadline
from toc_opt.solvers.interface import Answer, Candidate, Keep, Task
from toc_opt.solvers.local.ascent import Ascent
from toc_opt.solvers.local.incumbent import Incumbent
from toc_opt.solvers.local.starts import cautious, starting_table
from toc_opt.solvers.settings import Settings
from toc_opt.support.parallel import results_in_order

_DEFAULT_STARTS = 32


def solve(task: Task) -> Answer:
    """Return the best of several local optima. It proves nothing about the others."""
    deadline = task.settings.deadline
    best = Incumbent(task.core, task.keep)
    multistart(task, best, range(starts_of(task.settings)), deadline)
    if best.table is None:
        best.offer(starting_table(cautious(task.core)))
    if best.table is None:
        return Answer(stop=deadline.stop("local_infeasible"), formulation="policy space")
    return Answer(
        stop=deadline.stop("local_optimum"),
        formulation="policy space",
        table=best.table,
        claimed=best.reward,
    )


def starts_of(settings: Settings) -> int:
    """Return how many starts `local` makes. That is its only option."""
    return settings.checked_options("local", starts=_DEFAULT_STARTS)["starts"]


def multistart(
    task: Task, best: Incumbent, numbers: range, deadline: Deadline, bound: float = np.inf
) -> None:
    """Offer the local optimum of each start to the incumbent, until the gap to `bound` closes."""
    settings = task.settings
    keep = None if settings.executor else task.keep  # a worker cannot call back
    climb = partial(_climb_from, cautious(task.core), settings.seed, keep)
    for table in results_in_order(climb, numbers, deadline, settings.executor):
        if best.offer(table):
            settings.deadline.report(best.reward, bound)
        if best.table is not None and best.gap(bound) <= settings.gap:
            break


def _climb_from(
    core: Core, seed: int, keep: Keep | None, number: int, deadline: Deadline
) -> PolicyTable | None:
    """Return the local optimum that the start of some number leads to."""
    start = starting_table(core, seed, number)
    if keep and number == 0:
        keep(lambda: Candidate(start.alone(core)))
    return Ascent(core, deadline, keep).climb(start)
