"""The frontier of any problem."""

import math
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from toc_opt.answers import curve
from toc_opt.answers.curve import Frontier
from toc_opt.answers.margin_search import MarginSearch
from toc_opt.answers.margins import (
    NO_MARGIN,
    Margin,
    confidence_for,
    margin_of,
)
from toc_opt.answers.pipeline import seconds_for, solve_auto
from toc_opt.answers.solution import Solution
from toc_opt.core.gaps import Status
from toc_opt.deadline import Deadline
from toc_opt.errors import InputError
from toc_opt.learning.unseen_advice import following_unseen_advice
from toc_opt.problems.problem import Problem
from toc_opt.support.validation import checked_number
from toc_opt.support.wording import Listing, percent, shown
from toc_opt.tables.table import Table

_BUDGET_RESOLUTION = 1e-4
"""Finer than this, the least budget for a value is lost in the noise of resampling."""


def frontier(
    problem: Problem,
    budgets: Iterable[float] | None = None,
    time_limit: float | None = None,
    gap: float = 1e-4,
    *,
    confidence: float | None = None,
    executor: Executor | None = None,
    clock: Deadline | None = None,
) -> Frontier:
    """Return value against budget, with a checked solution at each point.

    Parameters
    ----------
    problem : Problem
    budgets : iterable of float, optional
        By default, a fresh problem that has no terminal states, no other constraint and no margin
        gives its breakpoints, and any other gives eleven even steps.
    time_limit : float, optional
        Seconds for the whole curve.
    gap, confidence, executor, clock
        As for `solve`.
    """
    confidence = confidence_for(problem, confidence)
    if confidence is None:
        return curve.frontier(problem, budgets, time_limit, gap, executor=executor, clock=clock)
    search = MarginSearch(problem, confidence, executor=executor)
    empty = FrontierWithMargins(problem, (), search=search, gap=checked_number("gap", gap, 0))
    if confidence == NO_MARGIN:
        plain = curve.frontier(problem, budgets, time_limit, gap, executor=executor, clock=clock)
        return replace(empty, points=tuple(map(_following, plain.points)), accuracy=plain.accuracy)
    wanted = [step / 10 for step in range(11)] if budgets is None else budgets
    wanted = sorted({problem.budget_in_force(budget) for budget in wanted})
    if not wanted:
        raise InputError("budgets is empty")
    deadline = (clock or Deadline()).part(1.0, seconds_for(problem, time_limit))
    points: list[Solution] = []
    with deadline.catching_interrupt():
        for done, budget in enumerate(wanted):
            points.append(empty.solved_at(budget, deadline.part(1 / (len(wanted) - done))))
    return replace(empty, points=_rising(points))


def _following(point: Solution) -> Solution:
    policy = point.policy and following_unseen_advice(point.problem, point.policy)
    return replace(point, policy=policy)


def _reward(point: Solution) -> float:
    return -math.inf if point.value is None else point.problem.sign * point.value


def _assured(point: Solution) -> bool:
    margin = margin_of(point)
    return point.policy is not None and (margin is None or margin.failure is None)


def _budget_margin(point: Solution) -> float:
    margin = margin_of(point)
    return 0.0 if margin is None else margin.amounts.get("budget", 0.0)


def _rising(points: Sequence[Solution]) -> tuple[Solution, ...]:
    """Give each point the policy before it, if that is better or safer."""
    rising: list[Solution] = []
    for point in points:
        last = rising[-1] if rising else point
        if _assured(last) and (not _assured(point) or _reward(last) > _reward(point)):
            point = _carried(last, point)
        rising.append(point)
    return tuple(rising)


def _carried(last: Solution, point: Solution) -> Solution:
    """Return a point with the policy of a smaller budget, and its own bound if that covers it."""
    old, new = margin_of(last), margin_of(point)
    if old is not None and new is not None:
        room = dict(old.amounts) | {"budget": _budget_margin(last) + point.budget - last.budget}
        if any(amount > room.get(name, 0.0) for name, amount in new.amounts.items()):
            point, new = replace(point, status="feasible", bound=None, bound_source=None), old
        point = replace(point, margin=replace(new, failure=None))
    gap = None
    if point.bound is not None and last.evaluation is not None:
        gap = last.evaluation.gap(point.problem.sign * point.bound)
    status: Status = (
        "optimal" if point.status == "optimal" and _reward(last) >= _reward(point) else "feasible"
    )
    return replace(
        point,
        policy=last.policy,
        table=last.table,
        evaluation=last.evaluation,
        status=status,
        gap=gap,
    )


@dataclass(frozen=True, eq=False)
class FrontierWithMargins(Frontier):
    """The frontier of an estimated problem, on which each point has a margin of its own."""

    search: MarginSearch = field(kw_only=True, repr=False)
    gap: float = field(kw_only=True)

    def solved_at(self, budget: float, deadline: Deadline) -> Solution:
        """Return a new solution at a budget, or one with no policy if the time is up."""
        if deadline.passed:
            return Solution(
                problem=self.problem,
                budget=budget,
                backend="auto",
                formulation="",
                status="unknown",
                stop=deadline.stop("time_limit"),
                margin=Margin(self.search.confidence),
            )
        return self.search.solution(budget, partial(solve_auto, gap=self.gap), deadline)

    def including(self, solution: Solution, clock: Deadline | None = None) -> Frontier:
        points = [point for point in self.points if point.budget != solution.budget]
        points = sorted([*points, solution], key=lambda point: point.budget)
        return replace(self, points=_rising(points), accuracy=None)

    def least_budget(
        self, value: float, time_limit: float | None = None, clock: Deadline | None = None
    ) -> Solution | None:
        wanted = self.problem.sign * checked_number("value", value)
        deadline = (clock or Deadline()).part(1.0, seconds_for(self.problem, time_limit))

        def reaches(point: Solution) -> bool:
            return _assured(point) and _reward(point) >= wanted - 1e-12 * abs(wanted)

        best = next(filter(reaches, self.points), None) or self.solved_at(1.0, deadline.part(0.2))
        if not reaches(best):
            return None
        low = max((point.budget for point in self.points if point.budget < best.budget), default=0)
        if best.budget > 0 and self.points[0].budget >= best.budget:
            best = silent if reaches(silent := self.solved_at(0.0, deadline.part(0.2))) else best
        while best.budget - low > _BUDGET_RESOLUTION and not deadline.passed:
            middle = self.solved_at((low + best.budget) / 2, deadline.part(0.2))
            low, best = (low, middle) if reaches(middle) else (middle.budget, best)
        return best

    def to_table(self) -> Table:
        table = super().to_table()
        margins = np.array([_budget_margin(point) for point in self.points])
        return replace(table, numbers={**table.numbers, "margin": margins})

    def listing(self, most: int = 25) -> Listing:
        plain = super().listing(most)
        if self.search.confidence == NO_MARGIN:
            return plain
        margins = {shown(p.budget): f"{_budget_margin(p):.2g}" for p in self.points}
        doubtful = [shown(p.budget) for p in self.points if p.policy and not _assured(p)]
        note = (
            "Each point is solved at its budget less the margin, and likewise within any other "
            f"limit, for {percent(self.search.confidence)} confidence that each holds in truth. "
            "Bounds and statuses are for those tighter limits."
        )
        if doubtful:
            note += f" Resampling did not finish at {', '.join(doubtful)}, so those may not hold."
        return Listing(
            [plain.header[0], "margin", *plain.header[1:]],
            [[row[0], margins[row[0]], *row[1:]] for row in plain.rows],
            plain.note + note,
        )
