"""A policy for when time runs out on a problem that only its caps or its memory make large.

Fewer policies make a small problem. One without memory is within any limit on memory, and one that
asks at most once in every 10 steps asks at most 100 times in every 1,000. So a policy that has
passed the check under the tighter options keeps those that were given, and has the same value.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from toc_opt.answers.checking import as_value
from toc_opt.answers.fallback import has_last_resort, is_large
from toc_opt.answers.pipeline import solve_auto
from toc_opt.answers.solution import Solution
from toc_opt.core.gaps import Verdict
from toc_opt.deadline import Deadline
from toc_opt.errors import InputError
from toc_opt.problems.options import HumanOptions, Options
from toc_opt.problems.problem import Problem

Capped = TypeVar("Capped", Options, HumanOptions)

_SECONDS = 0.25
"""It comes after the deadline, out of the second within which we promise to stop."""

_NEAR_GAP = 0.05
"""A policy this near its bound is seldom beaten by one of a smaller problem."""

_LONGEST_COUNTS = (50, 20, 10, 4, 0)
"""Tried in turn until the problem is small: the most steps in a block, or asks in an episode."""

_MESSAGE = "the policy is from a short search with less memory or tighter caps"


def or_last_resort(solution: Solution, gap: float) -> Solution:
    """Return a solution or, if time ran out early in its search, any better one that is quick."""
    is_open = solution.cut_short and solution.status in ("feasible", "unknown")
    is_near_bound = solution.gap is not None and solution.gap <= _NEAR_GAP
    if solution.extension is not None:  # it is written in the variables of this very problem
        return solution
    if not is_open or is_near_bound or not has_last_resort(solution.problem):
        return solution
    found = _solve_restriction(solution.problem, solution.budget)
    if found is None or found.evaluation is None or found.reward <= solution.reward:
        return solution
    verdict = Verdict.of(found.reward, [solution.reward_bound], found.evaluation.gap_scale, gap)
    return replace(
        solution,
        status=verdict.status,
        policy=found.policy,
        evaluation=found.evaluation,
        table=None,
        bound=as_value(solution.problem, verdict.bound),
        bound_source=None if verdict.bound is None else solution.bound_source,
        gap=verdict.gap,
        prices={},
        given_up=None,
        message=_MESSAGE,
        seconds=solution.seconds + found.seconds,
    )


def _solve_restriction(problem: Problem, budget: float) -> Solution | None:
    """Solve the loosest restriction that is small, if any is."""
    with suppress(InputError):  # tighter caps may conflict with another option
        for restriction in _restrictions(problem):
            if not is_large(restriction):
                return solve_auto(restriction, budget, Deadline(_SECONDS))
    return None


def _restrictions(problem: Problem) -> Iterator[Problem]:
    """Yield the problem without memory, under ever shorter counts."""
    for longest in _LONGEST_COUNTS:
        options = _with_short_count(problem.rules, longest)
        humans = tuple(_with_short_count(human, longest) for human in options.humans)
        options = replace(options, humans=humans, memory=False, max_memory=None)
        yield replace(problem, rules=options)


def _with_short_count(options: Capped, longest: int) -> Capped:
    """Return some options with the loosest cap that implies theirs and counts only so far."""
    most = options.cap
    every = options.cap_every
    if most is None:
        return options
    if every is None:
        return replace(options, cap=min(most, longest))
    blocks = [block for block in range(longest, 0, -1) if every % block == 0]
    if not blocks:
        return replace(options, cap=0)
    block = max(blocks, key=lambda block: most * block // every / block)
    return replace(options, cap=most * block // every, cap_every=block)
