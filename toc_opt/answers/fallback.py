"""What a solve returns if its backend has to be abandoned: the best table that it has offered."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace

from toc_opt.answers.checking import check_answer
from toc_opt.answers.solution import Solution
from toc_opt.core.dynamics import MOST_CELLS
from toc_opt.deadline import Deadline
from toc_opt.problems.classes import counter_size
from toc_opt.problems.problem import Problem
from toc_opt.solvers.interface import Answer, Candidate
from toc_opt.solvers.settings import Settings
from toc_opt.support.overtime import CHECK_LATENESS, SEARCH_LATENESS, OverdueError, enforced

_PAIRS_WORTH_ABANDONING = 10_000
_ENTRIES_WORTH_ABANDONING = 2_000_000
"""No step on a smaller problem is long, so it may always finish, however busy the machine."""

_CHECK_SECONDS_PER_ENTRY = 1e-7
"""A first guess at the time that a check takes."""

_QUICK_CHECK_SECONDS = 0.05
"""A check this quick can wait until the backend has been abandoned."""

_SEARCH_PER_CHECK = 10
"""Slower checks are made on the way, with this many times as long between them."""

_SEARCH_PER_URGENT_CHECK = 3
"""The same for the first check, and for the last that a time limit leaves room for."""

_BRIEF_SOLVE_SECONDS = 4.0
"""A solve that ends within this is seldom interrupted, and would be much slowed by a check."""

_SEARCH_LATENESS_BEFORE_SLOW_CHECK = SEARCH_LATENESS / 4
"""A slow check needs nearly all of the delay that we promise."""


def _copies(problem: Problem) -> float:
    """Return about how many times a problem's counts and memory repeat each of its moves."""
    memory_moves = (problem.rules.max_memory or 1) ** 2
    return min(counter_size(problem) * memory_moves, MOST_CELLS)


def is_large(problem: Problem, *, copies: float | None = None) -> bool:
    """Return whether one step of the work on a problem could outlast the delay that we promise."""
    if copies is None:
        copies = _copies(problem)
    many_pairs = copies * problem.pairs >= _PAIRS_WORTH_ABANDONING
    many_entries = copies * problem.transition.nnz >= _ENTRIES_WORTH_ABANDONING
    return many_pairs or many_entries


def has_last_resort(problem: Problem) -> bool:
    """Return whether only its caps or its memory make a problem large."""
    return is_large(problem) and not is_large(problem, copies=problem.rules.horizon or 1)


def on_time(
    problem: Problem, deadline: Deadline, lateness: float = CHECK_LATENESS
) -> AbstractContextManager[None]:
    """Return a block in which work on a large problem raises `OverdueError` once it is late."""
    return enforced(deadline, lateness) if is_large(problem) else nullcontext()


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

    Parameters
    ----------
    offset : float
        What centring took from the rewards, and so from the candidates' bounds.
    """

    def __init__(
        self, problem: Problem, budget: float, backend: str, settings: Settings, offset: float
    ) -> None:
        self._problem = problem
        self._budget = budget
        self._backend = backend
        self._gap = settings.gap
        self._deadline = settings.deadline
        self._offset = offset
        self._best: Solution | None = None
        self._unchecked: Callable[[], Candidate] | None = None
        entries: float = _copies(problem) * problem.transition.nnz
        self._check_seconds = _CHECK_SECONDS_PER_ENTRY * entries
        self._last_check = time.perf_counter()

    @property
    def search_lateness(self) -> float:
        """How late the search may be, and still leave time to check its policy."""
        if self._check_seconds <= _QUICK_CHECK_SECONDS:
            return SEARCH_LATENESS
        return _SEARCH_LATENESS_BEFORE_SLOW_CHECK

    def keep(self, make: Callable[[], Candidate]) -> None:
        """Take the latest candidate, and check it now if there would be no time to later."""
        self._unchecked = make
        if self._check_is_due() and self._is_worth_a_slow_check(make):
            self._check()

    def _is_worth_a_slow_check(self, make: Callable[[], Candidate]) -> bool:
        """Where only caps make the problem large, `last_resort` beats a first rough guess."""
        if not has_last_resort(self._problem):
            return True
        candidate = make()
        return candidate.visits is not None or candidate.bound is not None

    def _check_is_due(self) -> bool:
        if self._check_seconds <= _QUICK_CHECK_SECONDS:
            return False
        since_last = time.perf_counter() - self._last_check
        usual_wait = _SEARCH_PER_CHECK * self._check_seconds
        short_wait = _SEARCH_PER_URGENT_CHECK * self._check_seconds
        remaining = self._deadline.remaining
        if self._best is None:
            return since_last > max(short_wait, _BRIEF_SOLVE_SECONDS) or remaining < usual_wait
        last_chance = remaining < short_wait < since_last
        return since_last > usual_wait or last_chance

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
            bound=None if candidate.bound is None else candidate.bound + self._offset,
            bound_source=candidate.bound_source,
        )
        solution = check_answer(
            self._problem, self._budget, self._backend, answer, self._gap, Deadline()
        )
        best_reward = -math.inf if self._best is None else self._best.reward
        if solution.reward > best_reward:
            self._best = solution
        self._unchecked = None
        self._last_check = time.perf_counter()
        self._check_seconds = self._last_check - began

    def or_better(self, solution: Solution) -> Solution:
        """Return a solution that was cut short or abandoned, or else a better candidate."""
        deadline = self._deadline
        if solution.policy is None:
            with suppress(OverdueError), on_time(self._problem, deadline):
                self._check()
        if self._best is None or self._best.reward <= solution.reward:
            return replace(solution, seconds=deadline.elapsed)
        deadline.report(self._best.reward, None)
        return replace(
            self._best,
            stop=solution.stop,
            seconds=deadline.elapsed,
            history=tuple(deadline.history),
        )
