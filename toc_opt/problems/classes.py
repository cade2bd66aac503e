"""The class of a problem, judged without building a long counter."""

import math
from typing import Literal, TypeAlias

from toc_opt.core.core import Core
from toc_opt.problems.constraints import caps_of
from toc_opt.problems.problem import Problem
from toc_opt.reductions.counters import check_counted_size, counter_shape
from toc_opt.reductions.reduced import Reduced, counting

ProblemClass: TypeAlias = Literal["fresh", "persistent advice", "persistent hidden"]

_MOST_QUICK_COPIES = 100
_MOST_QUICK_PAIRS = 50_000
"""A counter with no more values, or that makes no more pairs, is built for an `outline`."""


def counter_size(problem: Problem) -> int:
    """Return the most copies of each state that the horizon and the caps need, without any work."""
    caps = caps_of(problem.rules, problem.queries)
    return math.prod(counter_shape(problem.rules.horizon, caps))


def outline(problem: Problem) -> Core:
    """Return the reduced core or, if a long counter has yet to be built, the core without it.

    This is for describing a problem once time is up. If the outline is fresh, the reduced core is.
    """
    copies = counter_size(problem)
    is_quick = copies <= _MOST_QUICK_COPIES or copies * problem.pairs <= _MOST_QUICK_PAIRS
    if is_quick or "reduced" in vars(problem):
        return problem.reduced.core
    caps = caps_of(problem.rules, problem.queries)
    zero_caps = [cap for cap in caps if cap.most == 0]
    core = Reduced.of(problem.core, counting(None, zero_caps, sum_out=True)).core
    check_counted_size(core, problem.rules.horizon, caps)
    return core


def problem_class(problem: Problem) -> ProblemClass:
    """Return what carries over between steps, judged from the numbers and within the options.

    Parameters
    ----------
    problem : Problem

    Returns
    -------
    {"fresh", "persistent advice", "persistent hidden"}
    """
    core = outline(problem)
    if core.fresh:
        return "fresh"
    if core.reveals:
        return "persistent advice"
    return "persistent hidden"
