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
from toc_opt.support.parallel import results_in_order


def climb_from(
    core: Core, seed: int, keep: Keep | None, number: int, deadline: Deadline
) -> PolicyTable | None:
    """Return the local optimum that one start leads to."""
    start = starting_table(core, seed, number)
    if keep and number == 0:
        keep(lambda: Candidate(start.alone(core)))
    return Ascent(core, deadline, keep).climb(start)


def multistart(
    task: Task, best: Incumbent, numbers: range, deadline: Deadline, bound: float = np.inf
) -> None:
    """Offer the local optimum of each start to the incumbent, until the gap to `bound` closes."""
    settings = task.settings
    keep = None if settings.executor else task.keep
    climb = partial(climb_from, cautious(task.core), settings.seed, keep)
    for table in results_in_order(climb, numbers, deadline, settings.executor):
        if best.offer(table):
            settings.deadline.report(best.reward, bound)
        if best.evaluation and best.gap(bound) <= settings.gap:
            break


def solve(task: Task) -> Answer:
    """Return the best of several local optima. It proves nothing about the others."""
    deadline, best = task.settings.deadline, Incumbent(task.core, task.keep)
    multistart(task, best, range(task.settings.counts("local", starts=32)["starts"]), deadline)
    if best.table is None:
        best.offer(starting_table(cautious(task.core)))
    return Answer(
        stop=deadline.stop("local_optimum" if best.table else "local_infeasible"),
        formulation="policy space",
        table=best.table,
        claimed=best.reward if best.table else None,
    )
