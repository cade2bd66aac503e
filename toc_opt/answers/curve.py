"""The frontier: value against budget."""

import math
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from toc_opt.answers.curve_points import (
    is_plain,
    solve_point,
    solve_with_margin,
    solved_as_stated,
    solved_in_turn,
    unsolved_point,
)
from toc_opt.answers.fallback import on_time
from toc_opt.answers.margins import confidence_for
from toc_opt.answers.monotone import (
    SolveAt,
    assured,
    least_budget_for,
    never_falling,
    with_unseen_advice,
)
from toc_opt.answers.overuse import Bootstrap
from toc_opt.answers.solution import Solution, ask_cost_range
from toc_opt.answers.time_limits import seconds_for
from toc_opt.answers.tracing import MOST_POLICY_CELLS, Tracer, has_corners
from toc_opt.core.core import Core
from toc_opt.core.gaps import DEFAULT_GAP
from toc_opt.core.optimum import PRECISION
from toc_opt.deadline import Deadline
from toc_opt.errors import InputError
from toc_opt.models.extension import Extension
from toc_opt.models.views.reading import Stated, to_solve
from toc_opt.problems.margins import NO_MARGIN
from toc_opt.problems.problem import Problem
from toc_opt.solvers.settings import Settings
from toc_opt.support.overtime import OverdueError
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


@dataclass(frozen=True, eq=False)
class Frontier:
    """Solutions in order of budget, whose objectives never get worse.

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
    extension : Extension, optional
        What the user added to a model of the problem.
    """

    problem: Problem
    points: tuple[Solution, ...]
    accuracy: float | None = None
    gap: float = field(default=DEFAULT_GAP, kw_only=True)
    confidence: float | None = field(default=None, kw_only=True)
    solve_at: SolveAt | None = field(default=None, kw_only=True, repr=False)
    extension: Extension | None = field(default=None, kw_only=True, repr=False)

    @property
    def sign(self) -> float:
        """1 where the objective is maximised, and -1 where it is minimised."""
        return self.points[0].sign

    @property
    def has_own_objective(self) -> bool:
        """Whether the curve is of an objective of the user's, and not of the value."""
        return self.points[0].has_own_objective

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

        For a model, the value is that of its objective. The solution's `stop` says if the time
        limit or Ctrl-C cut the search short.
        """
        score = self.sign * checked_number("value", value)
        seconds = seconds_for(self.problem, time_limit, extension=self.extension)
        deadline = (clock or Deadline()).part(1.0, seconds)
        stated = Stated(self.problem, extension=self.extension)
        solve_at = self.solve_at or partial(solve_point, stated, DEFAULT_GAP)
        resolution = _BUDGET_RESOLUTION_WITH_MARGINS if self.has_margins else _BUDGET_RESOLUTION
        return least_budget_for(score, self.points, solve_at, resolution, deadline)

    def to_table(self) -> Table:
        own_objective = ["objective"] if self.has_own_objective else []
        numbers = {
            name: np.array([getattr(point, name) for point in self.points], dtype=float)
            for name in ("budget", *own_objective, "value", "bound", "gap", "ask_share", "price")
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
        value = {"cost" if self.problem.minimise else "value": shown(point.value)}
        bound = {"bound": shown(point.bound)}
        if self.has_own_objective:
            cells |= {"objective": shown(point.objective)} | bound | value
        else:
            cells |= value | bound
        return cells | {
            "ask share": percent(point.ask_share),
            "price of an ask": shown(point.price),
            "status": "unbounded" if point.stop == "unbounded" else point.status,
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
        if self.has_own_objective:
            sentences.append("Bounds, prices and statuses are of the objective.")
        elif any(ask_cost_range(self.problem)):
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
    problem: Problem | Any,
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
    problem : Problem, or a model from `toc_opt.to_pyomo` or `toc_opt.to_cvxpy`
        The curve of a model is that of its objective. Each budget takes the place of its own.
    budgets : iterable of float, optional
        By default, a fresh problem that has no terminal states, no other constraint and no margin
        gives its breakpoints, and any other gives eleven even steps.
    time_limit : float, optional
        Seconds for the whole curve.
    gap, confidence, executor, clock
        As for `solve`.
    """
    stated = to_solve(problem).overridden(None, confidence)
    problem = stated.problem
    extension = stated.extension
    confidence = confidence_for(problem, stated.confidence)
    gap = checked_number("gap", gap, 0)
    wanted = _EVEN_STEPS if budgets is None else _checked_budgets(problem, budgets)
    solve_at: SolveAt = partial(solve_point, stated, gap)
    if confidence is not None:
        bootstrap = Bootstrap(problem, executor=executor, extension=extension)
        solve_at = partial(solve_with_margin, stated, bootstrap, confidence, gap)
    curve = Frontier(
        problem, (), gap=gap, confidence=confidence, solve_at=solve_at, extension=extension
    )

    seconds = seconds_for(problem, time_limit, formulation=stated.formulation, extension=extension)
    deadline = (clock or Deadline()).part(1.0, seconds)
    with deadline.catching_interrupt():
        try:
            with on_time(problem, deadline):
                core = problem.reduced.core
        except OverdueError:
            points = [unsolved_point(stated, budget, deadline) for budget in wanted]
            return replace(curve, points=tuple(points))
        if budgets is not None:
            _check_policies_fit(core, len(wanted))
        if curve.has_margins:
            points = solved_in_turn(solve_at, wanted, deadline)
        elif budgets is None and is_plain(stated) and has_corners(core):
            corners, accuracy = Tracer(problem, Settings(deadline, gap)).corners()
            return replace(curve, points=tuple(map(with_unseen_advice, corners)), accuracy=accuracy)
        else:
            solved = solved_as_stated(stated, wanted, Settings(deadline, gap, executor=executor))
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
