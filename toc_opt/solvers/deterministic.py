"""Solving for the best table that makes no random choice.

That is an integer program. The randomised problem relaxes it, and is solved first: it gives a
bound, a table to round, and the value that is given up.
"""

import math
from dataclasses import replace

import numpy as np

from toc_opt.core.queries import NOBODY
from toc_opt.solvers import backends
from toc_opt.solvers.interface import Answer, BackendAnswer, Task
from toc_opt.solvers.local.incumbent import Incumbent
from toc_opt.solvers.merging import is_settled, repair_and_merge
from toc_opt.solvers.settings import Settings

_RELAXATION_SHARE = 0.3
"""Of the time limit: the most that the randomised problem takes from the integer program."""

_LAST_RESORT_SHARE = 0.5
"""Of the time that is left, for the table that never asks. The rest is to round and check it."""

_MOST_INTEGER_CELLS = 400_000
"""The most (pair, signal, action) cells at which `auto` builds the integer program."""


def solve_deterministic(name: str, task: Task) -> BackendAnswer:
    """Solve the integer program with a backend that the user has named."""
    backends.check(name, task)
    relaxed, randomised = _solve_relaxation(task)
    answers = [backends.run(name, task)]
    if task.settings.deadline.passed:  # the rounded table may then be all there is
        answers.append(replace(relaxed.answer, bound=None))
    answer, best = repair_and_merge(task, *answers)
    return _conclusion(name, answer, best, randomised, side_solves=[relaxed.answer])


def solve_deterministic_automatically(name: str, task: Task) -> BackendAnswer:
    """Round the randomised optimum, and solve the integer program if that is needed and small."""
    core = task.core
    backends.check(name, task)
    relaxed, randomised = _solve_relaxation(task)
    side_solves = [relaxed.answer]
    answer, best = repair_and_merge(task, relaxed.answer)

    nothing_lost = answer.bound == -math.inf or best.reward >= randomised.reward > -math.inf
    if nothing_lost and is_settled(task, answer, best) and not task.formulation:
        name = relaxed.backend
    elif core.says.size * core.shape[2] > _MOST_INTEGER_CELLS:
        message = (
            "the integer program is too large; this policy keeps the most useful asks of the "
            "randomised one"
        )
        answer = replace(answer, stop="limit", message=message)
    else:
        answer, best = repair_and_merge(task, backends.run(name, task), relaxed.answer)

    table_is_missing = best.table is None and answer.bound != -math.inf
    if table_is_missing and core.open_query[:, NOBODY].all():
        alone = _solve_without_asks(task)
        side_solves.append(alone)
        answer, best = repair_and_merge(task, answer, alone)
    return _conclusion(name, answer, best, randomised, side_solves=side_solves)


def _solve_relaxation(task: Task) -> tuple[BackendAnswer, Incumbent]:
    """Return the answer to the task with random choices allowed, and its best table."""
    core = replace(task.core, deterministic=False)
    settings = Settings(task.settings.deadline.part(_RELAXATION_SHARE), task.settings.gap)
    relaxation = Task(core, settings, keep=task.keep)
    name = backends.for_randomised_tables(core)
    answer, best = repair_and_merge(relaxation, backends.run(name, relaxation))
    return BackendAnswer(name, answer), best


def _solve_without_asks(task: Task) -> Answer:
    """Return the best randomised table that never asks, with no bound."""
    nobody = np.arange(len(task.core.queries)) == NOBODY
    core = replace(task.core, deterministic=False, open_query=task.core.open_query & nobody)
    settings = Settings(task.settings.deadline.part(_LAST_RESORT_SHARE))
    answer = backends.run(backends.for_randomised_tables(core), Task(core, settings))
    return replace(answer, bound=None)


def _conclusion(
    name: str, answer: Answer, best: Incumbent, randomised: Incumbent, *, side_solves: list[Answer]
) -> BackendAnswer:
    """Return the answer with the value that it gives up. An integer program has no prices."""
    given_up = None
    if best.table is not None and randomised.table is not None:
        given_up = max(randomised.reward - best.reward, 0.0)
    answer = replace(answer, multipliers=None, prices=None).resting_on(*side_solves)
    return BackendAnswer(name, answer, given_up)
