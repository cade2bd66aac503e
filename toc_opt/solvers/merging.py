"""From what backends claim to one answer whose table is repaired and tidy."""

import math
from dataclasses import replace

from toc_opt.reductions.memory import FixedMemory
from toc_opt.solvers.interface import Answer, Task
from toc_opt.solvers.local.incumbent import Incumbent


def repair_and_merge(task: Task, *answers: Answer) -> tuple[Answer, Incumbent]:
    """Return the first answer with the best repaired table and the best bound of them all.

    The incumbent that comes with it holds the evaluation of that table.
    """
    best = Incumbent(task.core, task.keep)
    for answer in answers:
        best.offer(answer.table, answer.visits)
    best.tidy()
    tightest = _with_best_bound(answers, best)
    merged = replace(
        answers[0],
        table=best.table,
        visits=best.evaluation.visits if best.evaluation else None,
        bound=tightest.bound,
        bound_source=tightest.bound_source,
        tidy=True,
    )
    return merged, best


def _with_best_bound(answers: tuple[Answer, ...], best: Incumbent) -> Answer:
    """Return the answer with the least sound bound.

    A bound that the incumbent beats is taken only for want of a sound one. The checker then drops
    it, and says so.
    """
    least_sound = -math.inf
    if best.evaluation is not None:
        least_sound = best.reward - best.evaluation.gap_scale.resolution

    def rank(answer: Answer) -> tuple[bool, float]:
        if answer.bound is None:
            return True, math.inf
        return answer.bound < least_sound, answer.bound

    return min(answers, key=rank)


def is_settled(task: Task, answer: Answer, best: Incumbent) -> bool:
    """Return whether the answer's bound proves the incumbent optimal, or the task infeasible."""
    if answer.bound is None:
        return False
    if answer.bound == -math.inf:
        return True
    return best.table is not None and best.gap(answer.bound) <= task.settings.gap


def lifted(fixed: FixedMemory, answer: Answer) -> Answer:
    """Return a repaired answer over state and memory as one whose policy has that memory."""
    policy = fixed.lift(answer.table) if answer.table else None
    return replace(answer, table=None, visits=None, policy=policy, tidy=True)
