"""The frontier: value against budget."""

import math
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from toc_opt.answers.fallback import on_time, unsolved
from toc_opt.answers.margin_search import MarginSearch
from toc_opt.answers.margins import confidence_for
from toc_opt.answers.monotone import (
    SolveAt,
    assured,
    least_budget_for,
    never_falling,
    with_unseen_advice,
)
from toc_opt.answers.overuse import Bootstrap
from toc_opt.answers.pipeline import solve_auto
from toc_opt.answers.solution import Solution, ask_cost_range
from toc_opt.answers.time_limits import seconds_for
from toc_opt.answers.tracing import MOST_POLICY_CELLS, Tracer, has_corners, late, traceable
from toc_opt.core.core import Core
from toc_opt.core.gaps import DEFAULT_GAP
from toc_opt.core.optimum import PRECISION
from toc_opt.deadline import Deadline
from toc_opt.errors import InputError
from toc_opt.problems.margins import NO_MARGIN, Margin
from toc_opt.problems.problem import Problem
from toc_opt.solvers.settings import Settings
from toc_opt.support.overtime import OverdueError
from toc_opt.support.parallel import results_in_order
from toc_opt.support.validation import checked_number
from toc_opt.support.wording import Listing, card, percent, shown
from toc_opt.tables.table import Labels, Table

_EVEN_STEPS = tuple(step / 10 for step in range(11))

_EXACT_ACCURACY = 10 * PRECISION
"""A curve this near to its chords differs from them only by the precision of the solves."""

_BUDGET_RESOLUTION = 1e-7
"""Finer than the six digits to which a budget is shown."""

_BUDGET_RESOLUTION_WITH_MARGINS = 1e-4
"""Finer than this, the least budget for a value is lost in the noise of resampling."""

_POINTS_SHARE = 0.9
"""Of the time limit, for separate solves. The rest is for the points to improve one another."""


@dataclass(frozen=True, eq=False)
class Frontier:
    """Solutions in order of budget, whose values never get worse.

    Attributes
    ----------
    accuracy : float, optional
        Set where the points are corners of the curve. Straight lines between them are then
        attainable, and proved to be within this relative gap of the optimum at every budget.
    gap : float
        The relative gap at which a point is optimal.
    confidence : float, optional
        That of an estimated problem. Above 0.5, each point has a `margin` of its own.
    solve_at : callable, optional
        Takes a budget and a deadline, and returns a further point. By default it has no margin.
    """

    problem: Problem
    points: tuple[Solution, ...]
    accuracy: float | None = None
    gap: float = field(default=DEFAULT_GAP, kw_only=True)
    confidence: float | None = field(default=None, kw_only=True)
    solve_at: SolveAt | None = field(default=None, kw_only=True, repr=False)

    @property
    def exact(self) -> bool:
        """Whether the points are all the breakpoints of the curve."""
        return self.accuracy is not None and self.accuracy <= _EXACT_ACCURACY

    @property
    def has_margins(self) -> bool:
        """Whether each point was solved within limits that were tightened for it."""
        return self.confidence is not None and self.confidence > NO_MARGIN

    def including(self, solution: Solution, clock: Deadline | None = None) -> "Frontier":
        """Return the frontier with a solution from a longer solve in the place of its own."""
        others = [point for point in self.points if point.budget != solution.budget]
        points = sorted([*others, solution], key=lambda point: point.budget)
        rising = never_falling(points, self.gap, (clock or Deadline()).part(1.0))
        return replace(self, points=rising, accuracy=None)

    def least_budget(
        self, value: float, time_limit: float | None = None, clock: Deadline | None = None
    ) -> Solution | None:
        """Return the solution at the least budget found to reach a value, or None if none does.

        Its `stop` says if the time limit or Ctrl-C cut the search short.
        """
        reward = self.problem.sign * checked_number("value", value)
        deadline = (clock or Deadline()).part(1.0, seconds_for(self.problem, time_limit))
        solve_at = self.solve_at or partial(solve_auto, self.problem)
        resolution = _BUDGET_RESOLUTION_WITH_MARGINS if self.has_margins else _BUDGET_RESOLUTION
        return least_budget_for(reward, self.points, solve_at, resolution, deadline)

    def to_table(self) -> Table:
        numbers = {
            name: np.array([getattr(point, name) for point in self.points], dtype=float)
            for name in ("budget", "value", "bound", "gap", "ask_share", "price")
        }
        if self.confidence is not None:
            numbers["margin"] = np.array([_budget_margin(point) for point in self.points])
        statuses = Labels.of(point.status for point in self.points)
        return Table("frontier", {"status": statuses}, numbers)

    def to_frame(self) -> Any:
        return self.to_table().to_frame()

    def to_dict(self) -> dict[str, Any]:
        return {
            "exact": self.exact,
            "accuracy": self.accuracy,
            "points": [point.to_dict() for point in self.points],
        }

    def listing(self, most: int = 25) -> Listing:
        """Return at most so many points, evenly spread, as text."""
        picked = np.unique(np.linspace(0, len(self.points) - 1, most).round().astype(int))
        rows = [self._cells(self.points[at]) for at in picked]
        return Listing(list(rows[0]), [list(row.values()) for row in rows], self._note(len(rows)))

    def _cells(self, point: Solution) -> dict[str, str]:
        """Return a point's row of the listing, by heading."""
        cells = {"budget": shown(point.budget)}
        if self.has_margins:
            cells["margin"] = f"{_budget_margin(point):.2g}"
        return cells | {
            "cost" if self.problem.minimise else "value": shown(point.value),
            "bound": shown(point.bound),
            "ask share": percent(point.ask_share),
            "price of an ask": shown(point.price),
            "status": point.status,
        }

    def _note(self, points_shown: int) -> str:
        sentences = []
        if points_shown < len(self.points):
            sentences.append(f"These are {points_shown} of {len(self.points)} points.")
        if self.exact:
            sentences.append("The curve is straight between its breakpoints, and exact.")
        elif self.accuracy is not None:
            sentences.append(
                f"Straight lines between the points are within {percent(self.accuracy)} of "
                "the optimum."
            )
        if any(ask_cost_range(self.problem)):
            sentences.append("The price is what a further ask is worth on top of its present cost.")
        if self.has_margins:
            sentences.append(
                "Each point is solved at its budget less the margin, and likewise within any other "
                f"limit, for {percent(self.confidence)} confidence that each holds in truth. "
                "Bounds and statuses are for those tighter limits."
            )
        doubtful = [point for point in self.points if point.policy and not assured(point)]
        if doubtful:
            budgets = ", ".join(shown(point.budget) for point in doubtful)
            sentences.append(f"Resampling did not finish at {budgets}, so those may not hold.")
        return " ".join(sentences)

    def _repr_html_(self) -> str:
        return card(f"Frontier of {self.problem.name}", {}, self.listing())


def _budget_margin(point: Solution) -> float:
    return 0.0 if point.margin is None else point.margin.amounts.get("budget", 0.0)


def frontier(
    problem: Problem,
    budgets: Iterable[float] | None = None,
    time_limit: float | None = None,
    gap: float = DEFAULT_GAP,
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
    gap = checked_number("gap", gap, 0)
    wanted = _EVEN_STEPS if budgets is None else _checked_budgets(problem, budgets)
    solve_at: SolveAt = partial(solve_auto, problem, gap=gap)
    if confidence is not None:
        bootstrap = Bootstrap(problem, executor=executor)
        solve_at = partial(_solve_with_margin, bootstrap, confidence, gap)
    curve = Frontier(problem, (), gap=gap, confidence=confidence, solve_at=solve_at)

    deadline = (clock or Deadline()).part(1.0, seconds_for(problem, time_limit))
    with deadline.catching_interrupt():
        try:
            with on_time(problem, deadline):
                core = problem.reduced.core
        except OverdueError:
            points = [unsolved(problem, budget, "auto", deadline) for budget in wanted]
            return replace(curve, points=tuple(points))
        if budgets is not None:
            _check_policies_fit(core, len(wanted))
        if curve.has_margins:
            points = _solved_in_turn(solve_at, wanted, deadline)
        elif budgets is None and has_corners(core):
            corners, accuracy = Tracer(problem, Settings(deadline, gap)).corners()
            return replace(curve, points=tuple(map(with_unseen_advice, corners)), accuracy=accuracy)
        else:
            solved = _solved_as_stated(problem, wanted, Settings(deadline, gap, executor=executor))
            points = [with_unseen_advice(point) for point in solved]
        return replace(curve, points=never_falling(points, gap, deadline))


def _checked_budgets(problem: Problem, budgets: Iterable[float]) -> Sequence[float]:
    """Return the user's budgets in order, each once."""
    wanted = sorted({problem.budget_in_force(budget) for budget in budgets})
    if not wanted:
        raise InputError("budgets is empty")
    return wanted


def _check_policies_fit(core: Core, budgets: int) -> None:
    if budgets * math.prod(core.shape) > MOST_POLICY_CELLS:
        raise InputError(
            f"the policies at so many budgets would have over {MOST_POLICY_CELLS:,} cells; "
            "ask for fewer"
        )


def _solve_with_margin(
    bootstrap: Bootstrap, confidence: float, gap: float, budget: float, deadline: Deadline
) -> Solution:
    """Return a point of an estimated problem, or one with no policy if the time is up."""
    if deadline.passed:
        empty = unsolved(bootstrap.problem, budget, "auto", deadline)
        return replace(empty, margin=Margin(confidence, cut_short=True))
    search = MarginSearch(bootstrap, confidence, budget)
    return search.solution(partial(solve_auto, gap=gap), deadline)


def _solved_in_turn(
    solve_at: SolveAt, budgets: Sequence[float], deadline: Deadline
) -> list[Solution]:
    """Solve at each budget here, with an even share of the time that is left."""
    return [
        solve_at(budget, deadline.part(1 / (len(budgets) - done)))
        for done, budget in enumerate(budgets)
    ]


def _solved_as_stated(
    problem: Problem, budgets: Sequence[float], settings: Settings
) -> list[Solution]:
    """Solve at each budget: by one search of prices where that suits, and else separately."""
    if traceable(problem.reduced.core):
        return Tracer(problem, settings).at_budgets(budgets)
    deadline = settings.deadline
    seconds_each = _POINTS_SHARE * deadline.remaining / len(budgets)
    work = partial(_solve_for_seconds, problem, settings.gap, seconds_each)
    points = list(results_in_order(work, budgets, deadline, settings.executor))
    for budget in budgets[len(points) :]:
        if late(deadline):
            points.append(unsolved(problem, budget, "auto", deadline))
        else:
            points.append(solve_auto(problem, budget, deadline, settings.gap))
    return points


def _solve_for_seconds(
    problem: Problem, gap: float, seconds: float, budget: float, deadline: Deadline
) -> Solution:
    return solve_auto(problem, budget, deadline.part(1.0, seconds), gap)
