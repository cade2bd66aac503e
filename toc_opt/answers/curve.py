"""The frontier: value against budget."""

import math
from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from toc_opt.answers.pipeline import repair_and_check, seconds_for, solve_auto
from toc_opt.answers.solution import Solution, remembers
from toc_opt.answers.tracing import (
    MOST_POLICY_CELLS,
    Tracer,
    has_corners,
    late,
    traceable,
    unreached,
)
from toc_opt.core.optimum import PRECISION
from toc_opt.deadline import Deadline
from toc_opt.errors import InputError
from toc_opt.problems.problem import Problem, budgeted
from toc_opt.solvers.interface import Answer
from toc_opt.solvers.local.ascent import Ascent
from toc_opt.solvers.local.incumbent import Incumbent
from toc_opt.solvers.settings import Settings
from toc_opt.support.parallel import results_in_order
from toc_opt.support.validation import checked_number
from toc_opt.support.wording import Listing, card, percent, shown
from toc_opt.tables.table import Labels, Table


@dataclass(frozen=True, eq=False)
class Frontier:
    """Solutions in order of budget, whose values never get worse.

    Attributes
    ----------
    accuracy : float, optional
        Set where the points are corners of the curve. Straight lines between them are then
        attainable, and proved to be within this relative gap of the optimum at every budget.
    """

    problem: Problem
    points: tuple[Solution, ...]
    accuracy: float | None = None

    @property
    def exact(self) -> bool:
        """Whether the points are all the breakpoints of the curve."""
        return self.accuracy is not None and self.accuracy <= 10 * PRECISION

    def including(self, solution: Solution, clock: Deadline | None = None) -> "Frontier":
        """Return the frontier with a solution from a longer solve in the place of its own."""
        points = [point for point in self.points if point.budget != solution.budget]
        points = sorted([*points, solution], key=lambda point: point.budget)
        deadline = (clock or Deadline()).part(1.0, 2.0)
        return Frontier(self.problem, _monotone(self.problem, points, 1e-4, deadline))

    def least_budget(
        self, value: float, time_limit: float | None = None, clock: Deadline | None = None
    ) -> Solution | None:
        """Return the solution at the least budget found to reach a value, or None if none does."""
        problem, wanted = self.problem, self.problem.sign * checked_number("value", value)
        deadline = (clock or Deadline()).part(1.0, seconds_for(problem, time_limit))

        def surplus(point: Solution) -> float:
            if (evaluation := point.evaluation) is None:
                return -math.inf
            return evaluation.reward + 0.1 * evaluation.gap_scale.resolution - wanted

        points = list(self.points)
        if not any(surplus(point) >= 0 for point in points) and points[-1].budget < 1:
            points.append(solve_auto(problem, 1.0, deadline.part(0.2)))
        if surplus(points[0]) >= 0 and points[0].budget > 0:
            points.insert(0, solve_auto(problem, 0.0, deadline.part(0.2)))
        at = next((i for i, point in enumerate(points) if surplus(point) >= 0), None)
        if not at:
            return None if at is None else points[0]
        low, high = points[at - 1], points[at]
        for turn in range(60):
            if (
                deadline.passed
                or high.budget - low.budget < 1e-7
                or (surplus(high) <= 1e-8 * abs(wanted) and high.price)
            ):
                break
            part = (
                surplus(high) / (surplus(high) - surplus(low))
                if turn % 3 < 2 and low.policy
                else 0.5
            )
            middle = solve_auto(
                problem,
                high.budget - min(max(part, 1e-3), 1 - 1e-3) * (high.budget - low.budget),
                deadline.part(0.1),
            )
            low, high = (low, middle) if surplus(middle) >= 0 else (middle, high)
        return high

    def to_table(self) -> Table:
        names = ("budget", "value", "bound", "gap", "ask_share", "price")
        numbers = {
            name: np.array([getattr(p, name) for p in self.points], dtype=float) for name in names
        }
        return Table("frontier", {"status": Labels.of(p.status for p in self.points)}, numbers)

    def to_frame(self) -> Any:
        return self.to_table().to_frame()

    def to_dict(self) -> dict[str, Any]:
        return {
            "exact": self.exact,
            "accuracy": self.accuracy,
            "points": [p.to_dict() for p in self.points],
        }

    def listing(self, most: int = 25) -> Listing:
        """Return at most so many points, evenly spread, as text."""
        picked = np.unique(np.linspace(0, len(self.points) - 1, most).round().astype(int))
        rows = [
            [
                shown(p.budget),
                shown(p.value),
                shown(p.bound),
                percent(p.ask_share),
                shown(p.price),
                p.status,
            ]
            for p in (self.points[at] for at in picked)
        ]
        note = f"These are {len(rows)} of {len(self.points)} points. " * (
            len(rows) < len(self.points)
        )
        if self.exact:
            note += "The curve is straight between its breakpoints, and exact."
        elif self.accuracy is not None:
            note += (
                f"Straight lines between the points are within {percent(self.accuracy)} of "
                "the optimum."
            )
        return Listing(
            ["budget", "value", "bound", "ask share", "price of an ask", "status"], rows, note
        )

    def _repr_html_(self) -> str:
        return card(f"Frontier of {self.problem.name}", {}, self.listing())


def frontier(
    problem: Problem,
    budgets: Iterable[float] | None = None,
    time_limit: float | None = None,
    gap: float = 1e-4,
    *,
    executor: Executor | None = None,
    clock: Deadline | None = None,
) -> Frontier:
    """Return value against budget, with a checked solution at each point.

    Without `budgets`, a fresh problem that has no terminal states and no other constraint gives
    its breakpoints, and any other gives eleven even steps. `time_limit` is for the whole curve.
    """
    core, gap = problem.reduced.core, checked_number("gap", gap, 0)
    wanted = (
        None if budgets is None else sorted({problem.budget_in_force(budget) for budget in budgets})
    )
    if wanted == []:
        raise InputError("budgets is empty")
    if len(wanted or ()) * np.prod(core.shape, dtype=float) > MOST_POLICY_CELLS:
        raise InputError(
            f"the policies at so many budgets would have over {MOST_POLICY_CELLS:,} cells; "
            "ask for fewer"
        )
    deadline = (clock or Deadline()).part(1.0, seconds_for(problem, time_limit))
    with deadline.catching_interrupt():
        tracer = Tracer(problem, Settings(deadline, gap)) if traceable(core) else None
        if tracer and wanted is None and has_corners(core):
            return Frontier(problem, *tracer.corners())
        wanted = wanted or [step / 10 for step in range(11)]
        if tracer:
            points = tracer.at_budgets(wanted)
        else:
            each = 0.9 * deadline.remaining / len(wanted)
            points = list(
                results_in_order(partial(_point, problem, gap, each), wanted, deadline, executor)
            )
            points += [
                unreached(problem, budget, deadline) or solve_auto(problem, budget, deadline, gap)
                for budget in wanted[len(points) :]
            ]
        return Frontier(problem, _monotone(problem, points, gap, deadline))


def _point(
    problem: Problem, gap: float, seconds: float, budget: float, deadline: Deadline
) -> Solution:
    return solve_auto(problem, budget, deadline.part(1.0, seconds), gap)


def _combined(point: Solution, best: Solution, tightest: Solution, gap: float) -> Solution:
    """Return a point with the checked policy of one solution, and the bound of another."""
    evaluation, bound, distance = best.evaluation, tightest.bound, None
    if evaluation is None:
        return point
    if bound is not None:
        distance = evaluation.gap(point.problem.sign * bound)
    return replace(
        point,
        policy=best.policy,
        evaluation=evaluation,
        table=best.table,
        prices=point.prices if best is point else {},
        bound=bound,
        bound_source=tightest.bound_source,
        gap=distance,
        status="optimal" if distance is not None and distance <= max(gap, 1e-9) else "feasible",
    )


def _monotone(
    problem: Problem, points: list[Solution], gap: float, deadline: Deadline
) -> tuple[Solution, ...]:
    """Start each point again from its neighbour's policy, and cap it by larger budgets' bounds."""
    core, sign = problem.reduced.core, problem.sign
    improved: list[Solution] = []
    for at, point in enumerate(points):
        bounded = [p for p in points[at:] if p.bound is not None]
        tightest = min(bounded, key=lambda p: sign * (p.bound or 0.0), default=point)
        last = improved[-1] if improved else point
        behind = last.value is not None and (
            point.value is None or sign * last.value > sign * point.value
        )
        if point.status == "infeasible" or (point.status == "optimal" and not behind):
            improved.append(point)
            continue
        if remembers(problem) and (core.deterministic or not core.fresh):
            improved.append(_combined(point, last if behind else point, tightest, gap))
            continue
        if late(deadline):  # a smaller budget's policy needs no new check
            carried = replace(last, budget=point.budget, status="feasible", stop=point.stop)
            unproved = replace(carried, bound=None, bound_source=None, gap=None, prices={})
            improved.append(unproved if behind else point)
            continue
        best = Incumbent(budgeted(core, point.budget))
        best.offer(point.table)
        best.offer(last.table)
        if not core.fresh and last.table and not core.deterministic:
            best.offer(Ascent(best.core, deadline).climb(last.table))
        answer = Answer(
            stop=point.stop,
            formulation=point.formulation,
            table=best.table,
            bound=None if tightest.bound is None else sign * tightest.bound,
            bound_source=tightest.bound_source,
            tidy=True,
        )
        again = repair_and_check(
            problem, point.budget, point.backend, answer, Settings(Deadline(), gap)
        )
        improved.append(replace(again, seconds=point.seconds, prices=point.prices))
    return tuple(improved)
