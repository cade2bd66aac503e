"""The frontier: value against budget."""

import math
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from toc_opt.answers.solution import Solution, checked
from toc_opt.answers.solving import attempt, seconds_for
from toc_opt.errors import InputError
from toc_opt.parallel import one_blas_thread, results_in_order
from toc_opt.policies.constraints import Constraint, budget_of, constraints_of
from toc_opt.problems.problem import Problem
from toc_opt.problems.rules import checked_number
from toc_opt.problems.structure import reduced
from toc_opt.solvers.ascent import Ascent
from toc_opt.solvers.dp import answer_of
from toc_opt.solvers.incumbent import Incumbent
from toc_opt.solvers.interface import Answer
from toc_opt.solvers.prices import Mix, PriceSearch
from toc_opt.solvers.probes import PRECISION, Probe
from toc_opt.tables.table import Labels, Table
from toc_opt.watch import Watch
from toc_opt.wording import Listing, card, percent, shown

_MOST_EXACT_STATES = 300
_STATES_WORTH_THREADS = 5000
_MOST_POLICY_CELLS = 400_000_000
_LEAST_SECONDS = 0.3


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

    def including(self, solution: Solution, clock: Watch | None = None) -> "Frontier":
        """Return the frontier with a solution from a longer solve in the place of its own."""
        points = [point for point in self.points if point.budget != solution.budget]
        points = sorted([*points, solution], key=lambda point: point.budget)
        watch = (clock or Watch()).part(1.0, 2.0)
        return Frontier(self.problem, _monotone(self.problem, points, 1e-4, watch))

    def least_budget(
        self, value: float, time_limit: float | None = None, clock: Watch | None = None
    ) -> Solution | None:
        """Return the solution at the least budget found to reach a value, or None if none does."""
        problem, wanted = self.problem, self.problem.sign * checked_number("value", value)
        watch = (clock or Watch()).part(1.0, seconds_for(problem, time_limit))

        def surplus(point: Solution) -> float:
            found = point.evaluation
            return -math.inf if found is None else found.reward + 1e-3 * found.resolution - wanted

        points = list(self.points)
        if not any(surplus(point) >= 0 for point in points) and points[-1].budget < 1:
            points.append(attempt(problem, 1.0, watch.part(0.2)))
        if surplus(points[0]) >= 0 and points[0].budget > 0:
            points.insert(0, attempt(problem, 0.0, watch.part(0.2)))
        at = next((i for i, point in enumerate(points) if surplus(point) >= 0), None)
        if not at:
            return None if at is None else points[0]
        low, high = points[at - 1], points[at]
        for turn in range(60):
            if (
                watch.over
                or high.budget - low.budget < 1e-7
                or (surplus(high) <= 1e-8 * abs(wanted) and high.price)
            ):
                break
            part = (
                surplus(high) / (surplus(high) - surplus(low))
                if turn % 3 < 2 and low.policy
                else 0.5
            )
            middle = attempt(
                problem,
                high.budget - min(max(part, 1e-3), 1 - 1e-3) * (high.budget - low.budget),
                watch.part(0.1),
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
    clock: Watch | None = None,
) -> Frontier:
    """Return value against budget, with a checked solution at each point.

    Without `budgets`, a fresh problem that has no terminal states and no other constraint gives
    its breakpoints, and any other gives eleven even steps. `time_limit` is for the whole curve.
    """
    core, gap = reduced(problem), checked_number("gap", gap, 0)
    wanted = None if budgets is None else sorted({budget_of(problem, budget) for budget in budgets})
    if wanted == []:
        raise InputError("budgets is empty")
    if len(wanted or ()) * np.prod(core.shape, dtype=float) > _MOST_POLICY_CELLS:
        raise InputError(
            f"the policies at so many budgets would have over {_MOST_POLICY_CELLS:,} cells; "
            "ask for fewer"
        )
    watch = (clock or Watch()).part(1.0, seconds_for(problem, time_limit))
    simple = (
        core.draw is not None
        and core.loop_reward is None
        and not core.rules.deterministic
        and not constraints_of(core, 1.0)
    )
    tolerance = PRECISION if len(core.states) <= _MOST_EXACT_STATES else max(0.98 * gap, PRECISION)
    with watch.catching_interrupt():
        if simple and wanted is None and not core.ending.nnz:
            return _corners(problem, tolerance, gap, watch)
        wanted = wanted or [step / 10 for step in range(11)]
        if simple:
            points = _by_prices(problem, wanted, tolerance, gap, watch)
        else:
            each = 0.9 * watch.remaining / len(wanted)
            points = list(
                results_in_order(partial(_point, problem, gap, each), wanted, watch, executor)
            )
            points += [
                _unreached(problem, budget, watch) or attempt(problem, budget, watch, gap)
                for budget in wanted[len(points) :]
            ]
        return Frontier(problem, _monotone(problem, points, gap, watch))


def _late(watch: Watch) -> bool:
    """Return whether to give up even a quick answer at each budget that is left."""
    return watch.over and watch.elapsed > _LEAST_SECONDS


def _unreached(problem: Problem, budget: float, watch: Watch) -> Solution | None:
    """Return an empty point if it is too late to solve one."""
    if not _late(watch):
        return None
    return Solution(problem, budget, "auto", "", "unknown", watch.stop("time_limit"))


def _point(problem: Problem, gap: float, seconds: float, budget: float, watch: Watch) -> Solution:
    return attempt(problem, budget, watch.part(1.0, seconds), gap)


def _budget_row(core: Problem, budget: float) -> Constraint:
    """Return the budget as a constraint, even where it is 1."""
    return constraints_of(core, min(budget, math.nextafter(1, 0)))[0]


def _solution(
    problem: Problem, search: PriceSearch, mix: Mix | None, budget: float, gap: float
) -> Solution:
    answer = answer_of(search, mix, _budget_row(search.problem, budget).limit, priced=True)
    return checked(problem, budget, "dp", answer, gap, search.watch.part(1.0))


def _by_prices(
    problem: Problem, budgets: Sequence[float], tolerance: float, gap: float, watch: Watch
) -> list[Solution]:
    """Solve the middle budget, then work outwards both ways, each point warm from the last.

    Without terminal states a probe holds for every budget, and all are kept.
    """
    core, middle = reduced(problem), len(budgets) // 2

    def walk(search: PriceSearch, steps: Sequence[float]) -> list[Solution]:
        points = []
        for budget in steps:
            if search.probes and (empty := _unreached(problem, budget, watch)):
                points.append(empty)
                continue
            row = _budget_row(core, budget)
            if row.per_step is not None and search.probes:
                search = PriceSearch(core, row, watch, search.probes[-1])
            points.append(
                _solution(problem, search, search.solve(row.limit, tolerance), budget, gap)
            )
        return points

    upward = PriceSearch(core, _budget_row(core, budgets[middle]), watch)
    with (
        ThreadPoolExecutor(1 + (len(core.states) >= _STATES_WORTH_THREADS)) as threads,
        one_blas_thread(),
    ):
        centre, downward = walk(upward, [budgets[middle]]), copy(upward)
        downward.probes = list(upward.probes)
        below, above = threads.map(
            walk, (downward, upward), (budgets[:middle][::-1], budgets[middle + 1 :])
        )
    return [*below[::-1], *centre, *above]


def _corners(problem: Problem, tolerance: float, gap: float, watch: Watch) -> Frontier:
    """Split the chord that may be furthest from the curve, until none is further than allowed."""
    core = reduced(problem)
    search, steps = PriceSearch(core, _budget_row(core, 1.0), watch), _budget_row(core, 1.0).limit
    top = search.probe(0.0, tolerance / 4)
    if core.must_ask.any():  # the curve begins at the least budget that is feasible
        for _ in range(6):
            search.probe(
                30 * max(search.probes[-1].price, np.abs(core.reward).max()), tolerance / 4
            )
    else:
        search.solve(0.0, tolerance)
    size = np.prod(core.shape, dtype=float)
    while True:
        hull = _hull(search.probes)
        errors = [_chord_error(search, *ends) for ends in pairwise(hull)]
        errors.append((top.ceiling - hull[-1].reward) / (abs(hull[-1].reward) or 1.0))
        tried = {probe.price for probe in search.probes}
        slopes = [(b.reward - a.reward) / (b.use - a.use) for a, b in pairwise(hull)]
        rough = [
            slope
            for slope, error in zip(slopes, errors, strict=False)
            if error > tolerance and slope not in tried
        ]
        if not rough or watch.over or 2 * len(hull) * size > _MOST_POLICY_CELLS:
            break
        for slope in rough:
            search.probe(slope, tolerance / 4)
    ends = [*hull[1:], hull[-1]]
    points = [
        _solution(
            problem, search, Mix(right, left, 0.0), min(left.use / steps * (1 + 1e-13), 1.0), gap
        )
        for left, right in zip(hull, ends, strict=True)
    ]
    if points[-1].budget < 1 - 1e-12:
        points.append(_solution(problem, search, Mix(hull[-1], hull[-1], 0.0), 1.0, gap))
    return Frontier(problem, tuple(points), max(*errors, 0.0))


def _hull(probes: Sequence[Probe]) -> list[Probe]:
    """Return the probes on the rising part of the upper concave hull, by use."""
    hull: list[Probe] = []
    noise = 1e-12 * max(abs(probe.reward) for probe in probes)
    for probe in sorted(probes, key=lambda probe: (probe.use, -probe.reward)):
        if hull and probe.reward <= hull[-1].reward + noise:
            continue
        while len(hull) > 1:
            a, b = hull[-2:]
            if (
                b.reward
                > a.reward
                + (probe.reward - a.reward) * (b.use - a.use) / (probe.use - a.use)
                + noise
            ):
                break
            hull.pop()
        hull.append(probe)
    return hull


def _chord_error(search: PriceSearch, left: Probe, right: Probe) -> float:
    """Return a bound on how far, relatively, the curve rises above a chord."""
    slope = (right.reward - left.reward) / (right.use - left.use)
    # The lines nearest the chord's slope on either side blend into one that is parallel to it.
    below = max((p for p in search.probes if p.price <= slope), key=lambda p: p.price)
    above = min((p for p in search.probes if p.price >= slope), key=lambda p: p.price, default=None)
    if above is None:
        excess = max(below.ceiling + below.price * end.use - end.reward for end in (left, right))
    else:
        part = (slope - below.price) / (above.price - below.price or 1.0)
        excess = (
            below.ceiling
            + part * (above.ceiling - below.ceiling)
            - (left.reward - slope * left.use)
        )
    return excess / (min(abs(left.reward), abs(right.reward)) or abs(right.reward - left.reward))


def _monotone(
    problem: Problem, points: list[Solution], gap: float, watch: Watch
) -> tuple[Solution, ...]:
    """Start each point again from its neighbour's policy, and cap it by larger budgets' bounds."""
    core, sign = reduced(problem), problem.sign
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
        if _late(watch):  # a smaller budget's policy needs no new check
            carried = replace(last, budget=point.budget, status="feasible", stop=point.stop)
            unproved = replace(carried, bound=None, bound_source=None, gap=None, price=None)
            improved.append(unproved if behind else point)
            continue
        best = Incumbent(core, point.budget)
        best.offer(point.policy)
        best.offer(last.policy)
        if core.draw is None and last.policy and not core.rules.deterministic:
            best.offer(Ascent(core, best.constraints, watch).climb(last.policy))
        bound = None if tightest.bound is None else sign * tightest.bound
        answer = Answer(
            point.stop,
            point.formulation,
            best.policy,
            bound,
            tightest.bound_source,
            price=point.price,
            tidy=True,
        )
        improved.append(
            replace(
                checked(problem, point.budget, point.backend, answer, gap, Watch()),
                seconds=point.seconds,
            )
        )
    return tuple(improved)
