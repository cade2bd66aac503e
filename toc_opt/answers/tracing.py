"""The frontier of a fresh problem whose only constraint is the budget, by a search of prices."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise, takewhile

import numpy as np

from toc_opt.answers.fallback import on_time, unsolved
from toc_opt.answers.pipeline import repair_and_check, solve_auto
from toc_opt.answers.solution import Solution
from toc_opt.core.core import Core
from toc_opt.core.optimum import PRECISION
from toc_opt.core.queries import NOBODY
from toc_opt.deadline import Deadline
from toc_opt.problems.problem import Problem, budgeted
from toc_opt.reductions.centring import centred
from toc_opt.solvers.priced.columns import Column
from toc_opt.solvers.priced.dp import answer_of, gap_for
from toc_opt.solvers.priced.generation import Outcome
from toc_opt.solvers.priced.price_search import PriceSearch, searchable
from toc_opt.solvers.priced.two_policies import TwoPolicyMix, price_of, upper_hull, use_of
from toc_opt.solvers.settings import Settings
from toc_opt.support.overtime import SEARCH_LATENESS, OverdueError
from toc_opt.support.parallel import one_blas_thread, usable_cores

MOST_POLICY_CELLS = 400_000_000
_STATES_WORTH_THREADS = 5000
_LOWER_SHARE = 0.4
"""Of the budgets, for the thread that starts lowest. Points cost most where the curve bends."""

_LEAST_SECONDS = 0.3
_FEW_POINTS = 6

_SEARCH_SHARE = 0.75
"""Of the time. The rest is for checking the points."""

_BUDGET_ROUNDING = 1e-11
"""A corner's budget is this much above its share of asks, so that the check finds it within."""


def late(deadline: Deadline) -> bool:
    """Return whether to give up even a quick answer at each budget that is left."""
    return deadline.passed and deadline.elapsed > _LEAST_SECONDS


def unreached(problem: Problem, budget: float, deadline: Deadline) -> Solution | None:
    """Return an empty point if it is too late to solve one."""
    return unsolved(problem, budget, "auto", deadline) if late(deadline) else None


def traceable(core: Core) -> bool:
    """Return whether the budget is the only constraint, and a search of its price suits."""
    plain = core.fresh and not core.constraints and not core.deterministic
    return plain and not core.criterion.open_ended and searchable(budgeted(core, 0.0))


def has_corners(core: Core) -> bool:
    """Return whether every mix of two columns is a policy, at the same mix of their budgets."""
    return traceable(core) and core.criterion.steps is not None and not core.criterion.average


class Tracer:
    """Where all policies take the same steps, a column holds for every budget, and is kept."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self.problem, self.settings, self.deadline = problem, settings, settings.deadline
        self.core, self.offset = centred(problem.reduced.core)
        self.gap = gap_for(self.core, settings.gap)

    def _within(self, budget: float) -> Core:
        """Return the core with the budget as its row, even where it is 1."""
        return budgeted(self.core, min(budget, math.nextafter(1, 0)))

    def _solution(self, search: PriceSearch, mix: TwoPolicyMix | None, budget: float) -> Solution:
        if mix is None:
            return solve_auto(self.problem, budget, self.deadline.part(1.0), self.settings.gap)
        bound = search.bound_at(self._within(budget).rows[0].limit) + self.offset
        answer = answer_of(
            search, Outcome(mix.mixture, np.array([mix.price]), bound), "price search"
        )
        answer = replace(answer, claimed=mix.mixture.reward + self.offset)
        point = repair_and_check(
            self.problem,
            budget,
            "dp",
            answer,
            replace(self.settings, deadline=self.deadline.part(1.0)),
        )
        return replace(point, prices={"budget": mix.price})

    def _point(self, search: PriceSearch, budget: float) -> Solution:
        try:
            with on_time(self.problem, self.deadline):
                mix = search.solve(self._within(budget).rows[0].limit, self.gap)
                point = self._solution(search, mix, budget)
        except OverdueError:
            return unsolved(self.problem, budget, "dp", self.deadline)
        if mix is None or point.status == "optimal" or self.deadline.passed:
            return point
        # Under the average, a mix may be a flow that no policy has.
        return self._solution(search, None, budget)

    def at_budgets(self, budgets: Sequence[float]) -> list[Solution]:
        """Solve from the highest budget down. A large problem has a second thread start lowest."""
        with one_blas_thread():
            if len(self.core.states) < _STATES_WORTH_THREADS:
                return self._walk(budgets[::-1])[::-1]
            middle = round(_LOWER_SHARE * len(budgets))
            with ThreadPoolExecutor(min(2, usable_cores())) as threads:
                lower, upper = threads.map(self._walk, (budgets[:middle], budgets[middle:][::-1]))
        return [*lower, *upper[::-1]]

    def _walk(self, budgets: Sequence[float]) -> list[Solution]:
        """Solve each budget in turn, warm from the last."""
        points: list[Solution] = []
        search = None
        for budget in budgets:
            if points and (empty := unreached(self.problem, budget, self.deadline)):
                points.append(empty)
                continue
            if search is None or self.core.criterion.steps is None:
                last = search.last if search else None
                search = PriceSearch(self._within(budget), self.deadline)
                search.last = last
            points.append(self._point(search, budget))
        return points

    def corners(self) -> tuple[tuple[Solution, ...], float | None]:
        """Return the breakpoints, and how far the curve can be above straight lines between them.

        That distance is None if time ran out before every point was checked.
        """
        core = self._within(1.0)
        steps = core.rows[0].limit
        search = PriceSearch(core, self.deadline.part(_SEARCH_SHARE))
        with suppress(OverdueError), on_time(self.problem, search.deadline, SEARCH_LATENESS):
            self._find_corners(search)
        if not search.columns:
            return (unsolved(self.problem, 1.0, "dp", self.deadline),), None
        hull = upper_hull(search.columns)
        if search.deadline.passed and len(hull) > _FEW_POINTS:  # each point takes a check
            kept = np.linspace(0, len(hull) - 1, _FEW_POINTS).round().astype(int)
            hull = [hull[at] for at in kept]
        top = search.columns[0]
        errors = [_chord_error(search.columns, *ends) for ends in pairwise(hull)]
        errors.append((top.ceiling - hull[-1].reward) / (abs(hull[-1].reward) or 1.0))
        budgets = [min(use_of(column) / steps * (1 + _BUDGET_ROUNDING), 1.0) for column in hull]
        if budgets[-1] < 1 - _BUDGET_ROUNDING / 10:
            budgets.append(1.0)
            hull.append(hull[-1])
        points: list[Solution] = []
        try:
            with on_time(self.problem, self.deadline):
                for budget, left, right in zip(budgets, hull, [*hull[1:], hull[-1]], strict=True):
                    points.append(self._solution(search, TwoPolicyMix(right, left, 0.0), budget))
        except OverdueError:
            return (*points, unsolved(self.problem, budget, "dp", self.deadline)), None
        return tuple(points), float(max(*errors, 0.0))

    def _find_corners(self, search: PriceSearch) -> None:
        """Split each chord that may be too far from the curve, until none is."""
        core = search.core
        tolerance = max(search.tolerance_for(self.gap), PRECISION)
        top = search.at_price(0.0, tolerance / 4)
        if core.open_query[:, NOBODY].all():
            search.solve(0.0, tolerance)
        else:  # the curve begins at the least budget that is feasible
            usual_reward = top.gross[0] / core.rows[0].limit or 1.0
            for power in range(1, 7):
                search.at_price(30.0**power * usual_reward, tolerance / 4)
        while not search.deadline.passed:
            hull = upper_hull(search.columns)
            tried = set(map(price_of, search.columns))
            slopes = [
                TwoPolicyMix(right, left, 0.0).slope
                for left, right in pairwise(hull)
                if _chord_error(search.columns, left, right) > tolerance
            ]
            untried = [slope for slope in slopes if slope not in tried]
            if not untried or 2 * len(hull) * math.prod(core.shape) > MOST_POLICY_CELLS:
                return
            for slope in takewhile(lambda _: not search.deadline.passed, untried):
                search.at_price(slope, tolerance / 4)


def _chord_error(columns: Sequence[Column], left: Column, right: Column) -> float:
    """Return a bound on how far, relatively, the curve rises above a chord."""
    slope, lines = (
        TwoPolicyMix(right, left, 0.0).slope,
        [(float(c.prices[0]), c.ceiling) for c in columns],
    )
    # The lines nearest the chord's slope on either side blend into one that is parallel to it.
    price, ceiling = max(line for line in lines if line[0] <= slope)
    if above := min((line for line in lines if line[0] >= slope), default=None):
        blend = ceiling + (slope - price) / (above[0] - price or 1.0) * (above[1] - ceiling)
        excess = blend - (left.reward - slope * left.use[0])
    else:
        excess = max(ceiling + price * end.use[0] - end.reward for end in (left, right))
    return float(
        excess / (min(abs(left.reward), abs(right.reward)) or abs(right.reward - left.reward))
    )
