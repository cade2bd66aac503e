"""What a solve returns if its backend has to be abandoned: the best table that it has offered."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace

from toc_opt.answers.solution import Solution, checked
from toc_opt.deadline import Deadline
from toc_opt.overtime import CHECK_LATENESS, OverdueError, enforced
from toc_opt.problems.constraints import caps_of
from toc_opt.problems.problem import Problem
from toc_opt.solvers.interface import Answer, Candidate

_ENTRIES_WORTH_ABANDONING = 100_000
"""No step on a smaller problem is long, so it may always finish, however busy the machine."""

_CHECK_SECONDS_PER_ENTRY = 1e-7
"""A first guess at the time that a check takes."""

_QUICK_CHECK_SECONDS = 0.1
"""A check this quick can wait until the backend has been abandoned."""

_SEARCH_PER_CHECK = 10
"""Slower checks are made on the way, with this many times as long between them."""


def entries_of(problem: Problem) -> float:
    """Return about how many transitions a problem has, with its counts and memory in the state."""
    rules = problem.rules
    caps = caps_of(rules, problem.queries)
    clock = rules.horizon or math.lcm(*(cap.every or 1 for cap in caps))
    counts = math.prod(cap.most + 1 for cap in caps)
    return float(problem.transition.nnz) * clock * counts * (rules.max_memory or 1) ** 2


def on_time(
    problem: Problem, deadline: Deadline, lateness: float = CHECK_LATENESS
) -> AbstractContextManager[None]:
    """Return a block in which work on a large problem raises `OverdueError` once it is late."""
    large = entries_of(problem) >= _ENTRIES_WORTH_ABANDONING
    return enforced(deadline, lateness) if large else nullcontext()


def unsolved(problem: Problem, budget: float, backend: str, deadline: Deadline) -> Solution:
    """Return the solution that says only that time ran out."""
    return Solution(
        problem=problem,
        budget=budget,
        backend=backend,
        formulation="",
        status="unknown",
        stop=deadline.stop("time_limit"),
        message="time ran out before any policy was checked",
        seconds=deadline.elapsed,
    )


class Fallback:
    """Keeps the candidates of a backend. It has no effect on a solve that ends in time.

    Attributes
    ----------
    offset : float
        What centring took from the rewards, and so from the candidates' bounds.
    """

    def __init__(
        self, problem: Problem, budget: float, backend: str, gap: float, deadline: Deadline
    ) -> None:
        self.problem = problem
        self.budget = budget
        self.backend = backend
        self.gap = gap
        self.deadline = deadline
        self.offset = 0.0
        self._best: Solution | None = None
        self._unchecked: Callable[[], Candidate] | None = None
        self._check_seconds = _CHECK_SECONDS_PER_ENTRY * entries_of(problem)
        # The first check comes after a third of the usual wait, so that Ctrl-C soon finds a policy.
        self._last_check = time.perf_counter() - 2 / 3 * _SEARCH_PER_CHECK * self._check_seconds

    def keep(self, make: Callable[[], Candidate]) -> None:
        """Take the latest candidate, and check it now if there would be no time to later."""
        self._unchecked = make
        if self._check_seconds <= _QUICK_CHECK_SECONDS:
            return
        since_last = time.perf_counter() - self._last_check
        due = since_last > _SEARCH_PER_CHECK * self._check_seconds
        last_chance = self.deadline.remaining < 3 * self._check_seconds < since_last
        if due or last_chance:
            self._check()

    def _check(self) -> None:
        if self._unchecked is None:
            return
        began = time.perf_counter()
        candidate = self._unchecked()
        answer = Answer(
            stop="time_limit",
            formulation="",
            table=candidate.table,
            visits=candidate.visits,
            bound=None if candidate.bound is None else candidate.bound + self.offset,
            bound_source=candidate.bound_source,
        )
        solution = checked(self.problem, self.budget, self.backend, answer, self.gap, Deadline())
        self._best = _better(solution, self._best)
        self._unchecked = None
        self._last_check = time.perf_counter()
        self._check_seconds = self._last_check - began

    def or_better(self, solution: Solution | None) -> Solution:
        """Return a solution that was cut short or abandoned, or else a better candidate."""
        if solution is None or solution.policy is None:
            with suppress(OverdueError), on_time(self.problem, self.deadline):
                self._check()
        solution = solution or unsolved(self.problem, self.budget, self.backend, self.deadline)
        if (best := _better(self._best, solution)) is None or best is solution:
            return solution
        self.deadline.report(self.problem.sign * (best.value or 0.0), None)
        return replace(
            best,
            stop=solution.stop,
            seconds=self.deadline.elapsed,
            history=tuple(self.deadline.history),
        )


def _better(one: Solution | None, other: Solution | None) -> Solution | None:
    """Return the first solution if its policy is worth more, and else the other."""
    if one is None or one.evaluation is None:
        return other
    if other is None or other.evaluation is None:
        return one
    return one if one.evaluation.reward > other.evaluation.reward else other
