"""The frontier of a fresh problem whose only constraint is the budget, by a search of prices.

That frontier is concave and piecewise linear. The best policy at a price p of an ask is a *column*:
a corner of the curve, at which the line ``ceiling + p * asks`` touches it from above. So the chord
between two columns can be attained, and the lines of all columns bound the curve.
"""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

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
"""The most cells in the policies of one frontier, which are all held at once."""

_STATES_WORTH_THREADS = 5000

_LOWER_SHARE = 0.4
"""Of the budgets, for the thread that starts lowest. Points cost most where the curve bends."""

_LEAST_SECONDS = 0.3
"""Even under a shorter time limit, each budget gets a quick answer for this long in all."""

_SEARCH_SHARE = 0.75
"""Of the time. The rest is for checking the points."""

_CORNERS_WHEN_CUT_SHORT = 6
"""Each corner takes a check, so a search that ran out of time keeps only so many."""

_BUDGET_ROUNDING = 1e-11
"""A corner's budget is this much above its share of asks, so that the check finds it within."""

_COLUMN_SHARE = 0.25
"""Of the tolerance on a chord, by which each column may fall short of its own ceiling."""

_STEEP_PRICES = tuple(30.0**power for power in range(1, 7))
"""Multiples of a step's usual reward, at which to seek the policy that asks least."""


def late(deadline: Deadline) -> bool:
    """Return whether to give up even a quick answer at each budget that is left."""
    return deadline.passed and deadline.elapsed > _LEAST_SECONDS


def traceable(core: Core) -> bool:
    """Return whether the budget is the only constraint, and a search of its price suits."""
    plain = core.fresh and not core.constraints and not core.deterministic
    return plain and not core.criterion.open_ended and searchable(budgeted(core, 0.0))


def has_corners(core: Core) -> bool:
    """Return whether every mix of two columns is a policy, at the same mix of their budgets."""
    return traceable(core) and core.criterion.steps is not None and not core.criterion.average


class Tracer:
    """Solves at many budgets. Where all policies take the same steps, a column serves for all."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self._problem = problem
        self._settings = settings
        self._deadline = settings.deadline
        self._core, self._offset = centred(problem.reduced.core)
        self._gap = gap_for(self._core, settings.gap)

    def at_budgets(self, budgets: Sequence[float]) -> list[Solution]:
        """Solve from the highest budget down. A large problem has a second thread start lowest."""
        with one_blas_thread():
            if len(self._core.states) < _STATES_WORTH_THREADS:
                return self._walk(budgets[::-1])[::-1]
            middle = round(_LOWER_SHARE * len(budgets))
            upwards = budgets[:middle]
            downwards = budgets[middle:][::-1]
            with ThreadPoolExecutor(min(2, usable_cores())) as threads:
                lower, upper = threads.map(self._walk, (upwards, downwards))
        return [*lower, *reversed(upper)]

    def corners(self) -> tuple[tuple[Solution, ...], float | None]:
        """Return the breakpoints, and how far the curve can be above straight lines between them.

        That distance is None if time ran out before every point was checked.
        """
        search = PriceSearch(self._with_budget(1.0), self._deadline.part(_SEARCH_SHARE))
        with suppress(OverdueError), on_time(self._problem, search.deadline, SEARCH_LATENESS):
            self._find_corners(search)
        if not search.columns:
            return (self._unsolved(1.0),), None
        hull = upper_hull(search.columns)
        if search.deadline.passed and len(hull) > _CORNERS_WHEN_CUT_SHORT:
            kept = np.linspace(0, len(hull) - 1, _CORNERS_WHEN_CUT_SHORT).round().astype(int)
            hull = [hull[at] for at in kept]
        accuracy = _hull_error(search.columns, hull)

        steps = self._asks_allowed(1.0)
        budgets = [min(use_of(column) / steps * (1 + _BUDGET_ROUNDING), 1.0) for column in hull]
        if budgets[-1] < 1 - _BUDGET_ROUNDING / 10:  # the curve is flat from there on
            budgets.append(1.0)
            hull.append(hull[-1])
        following = [*hull[1:], hull[-1]]  # the slope towards each is its corner's price
        points: list[Solution] = []
        try:
            with on_time(self._problem, self._deadline):
                for budget, corner, after in zip(budgets, hull, following, strict=True):
                    mix = TwoPolicyMix(over=after, under=corner, weight=0.0)
                    points.append(self._checked(search, mix, budget))
        except OverdueError:
            return (*points, self._unsolved(budgets[len(points)])), None
        return tuple(points), accuracy

    def _with_budget(self, budget: float) -> Core:
        """Return the core with the budget as its row, even where it is 1."""
        return budgeted(self._core, min(budget, math.nextafter(1, 0)))

    def _asks_allowed(self, budget: float) -> float:
        """Return the limit of the budget's row."""
        return self._with_budget(budget).rows[0].limit

    def _unsolved(self, budget: float) -> Solution:
        return unsolved(self._problem, budget, "dp", self._deadline)

    def _walk(self, budgets: Sequence[float]) -> list[Solution]:
        """Solve each budget in turn, warm from the last."""
        points: list[Solution] = []
        search = None
        for budget in budgets:
            if points and late(self._deadline):
                points.append(self._unsolved(budget))
                continue
            if search is None:
                search = PriceSearch(self._with_budget(budget), self._deadline)
            elif self._core.criterion.steps is None:  # the row itself changes with the budget
                warm_start = search.last
                search = PriceSearch(self._with_budget(budget), self._deadline)
                search.last = warm_start
            points.append(self._point(search, budget))
        return points

    def _point(self, search: PriceSearch, budget: float) -> Solution:
        """Return the best mix of two columns at a budget, or else the answer of a whole solve."""
        try:
            with on_time(self._problem, self._deadline):
                mix = search.solve(self._asks_allowed(budget), self._gap)
                point = None if mix is None else self._checked(search, mix, budget)
        except OverdueError:
            return self._unsolved(budget)
        if point is not None and (point.status == "optimal" or self._deadline.passed):
            return point
        # No mix keeps the budget, or under the average it is a flow that no policy has.
        return solve_auto(self._problem, budget, self._deadline.part(1.0), self._settings.gap)

    def _checked(self, search: PriceSearch, mix: TwoPolicyMix, budget: float) -> Solution:
        limit = self._asks_allowed(budget)
        bound = search.bound_at(limit) + self._offset
        price = search.price(mix, limit, self._gap)
        outcome = Outcome.at_price(mix.mixture, bound, price)
        answer = answer_of(search, outcome, "price search")
        answer = replace(answer, claimed=mix.mixture.reward + self._offset)
        settings = replace(self._settings, deadline=self._deadline.part(1.0))
        point = repair_and_check(self._problem, budget, "dp", answer, settings)
        prices = {"budget": price}  # a budget of 1 has no row, and yet has a price
        return replace(point, prices=prices, multipliers=prices)

    def _find_corners(self, search: PriceSearch) -> None:
        """Find both ends, and split each chord that may be too far from the curve, until none is.

        To split a chord, take its slope as the price: the best column is the one furthest above.
        """
        core = search.core
        tolerance = max(search.tolerance_for(self._gap), PRECISION)
        column_tolerance = _COLUMN_SHARE * tolerance
        top = search.at_price(0.0, column_tolerance)
        if core.open_query[:, NOBODY].all():
            search.solve(0.0, tolerance)
        else:  # the curve begins at the least budget that is feasible
            usual_reward = top.gross[0] / core.rows[0].limit or 1.0
            for multiple in _STEEP_PRICES:
                search.at_price(multiple * usual_reward, column_tolerance)
        while not search.deadline.passed:
            hull = upper_hull(search.columns)
            tried = {price_of(column) for column in search.columns}
            slopes = [
                _slope(left, right)
                for left, right in pairwise(hull)
                if _chord_error(search.columns, left, right) > tolerance
            ]
            untried = [slope for slope in slopes if slope not in tried]
            cells_if_all_split = 2 * len(hull) * math.prod(core.shape)
            if not untried or cells_if_all_split > MOST_POLICY_CELLS:
                return
            for slope in untried:
                if search.deadline.passed:
                    return
                search.at_price(slope, column_tolerance)


def _slope(left: Column, right: Column) -> float:
    return TwoPolicyMix(over=right, under=left, weight=0.0).slope


def _hull_error(columns: Sequence[Column], hull: Sequence[Column]) -> float:
    """Return a bound on how far, relatively, the curve rises above a hull at any budget."""
    errors = [_chord_error(columns, left, right) for left, right in pairwise(hull)]
    highest = hull[-1].reward
    free_asks_ceiling = columns[0].ceiling  # the first column is that of the price zero
    errors.append((free_asks_ceiling - highest) / (abs(highest) or 1.0))
    return float(max(*errors, 0.0))


def _chord_error(columns: Sequence[Column], left: Column, right: Column) -> float:
    """Return a bound on how far, relatively, the curve rises above a chord.

    The lines nearest the chord's slope on either side blend into one that is parallel to it.
    """
    slope = _slope(left, right)
    lines = [(price_of(column), column.ceiling) for column in columns]
    low_price, low_ceiling = max(line for line in lines if line[0] <= slope)
    steeper = [line for line in lines if line[0] >= slope]
    if steeper:
        high_price, high_ceiling = min(steeper)
        weight = (slope - low_price) / (high_price - low_price or 1.0)
        blended_ceiling = low_ceiling + weight * (high_ceiling - low_ceiling)
        excess = blended_ceiling - (left.reward - slope * use_of(left))
    else:
        excess = max(low_ceiling + low_price * use_of(end) - end.reward for end in (left, right))
    size = min(abs(left.reward), abs(right.reward)) or abs(right.reward - left.reward)
    return float(excess / size)
