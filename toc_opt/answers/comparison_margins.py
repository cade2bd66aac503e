"""Comparing backends on any problem."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

from toc_opt.answers import comparison
from toc_opt.answers.comparison import BackendRun, Comparison
from toc_opt.answers.margin_search import MarginSearch
from toc_opt.answers.margins import Margin, confidence_for, tightened
from toc_opt.answers.pipeline import finite_seconds
from toc_opt.deadline import Deadline
from toc_opt.learning.unseen_advice import following_unseen_advice
from toc_opt.problems.problem import Problem
from toc_opt.support.wording import Listing


@dataclass(frozen=True, eq=False)
class ComparisonWithMargin(Comparison):
    """A comparison on an estimated problem. Every row is for the problem tightened by `margin`."""

    margin: Margin

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"margin": self.margin.to_dict()}

    def listing(self) -> Listing:
        plain = super().listing()
        note = f"Margin: {self.margin}."
        note += " Bounds and statuses are for the tighter limits." * bool(self.margin.amounts)
        return replace(plain, note=f"{plain.note}\n{note}".strip())


def compare(
    problem: Problem | Any,
    budget: float | None = None,
    backends: Iterable[str] | None = None,
    time_limit: float | None = None,
    gap: float = 1e-4,
    *,
    formulation: str | None = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    confidence: float | None = None,
    executor: Executor | None = None,
    clock: Deadline | None = None,
) -> Comparison:
    """Run backends on one problem. A crash, an overrun or a missing install becomes a row.

    Parameters
    ----------
    problem, budget, gap, formulation
        As for `solve`, which takes a Pyomo or CVXPY model too.
    backends : iterable of str, optional
        By default all that suit the problem.
    time_limit : float, optional
        Seconds for each backend; by default 60.
    options : mapping, optional
        Each backend's own, under its name.
    confidence : float, optional
        As for `solve`. All backends get the same margin, which takes up to one more `time_limit`.
    executor : concurrent.futures.Executor, optional
        Runs backends at the same time, so that they slow one another.
    clock : Deadline, optional
        One after another, backends get less time where that keeps them all within it.
    """
    if not isinstance(problem, Problem):
        from toc_opt.models.views.additions import to_solve

        problem, formulation = to_solve(problem, formulation)

    def compared(task: Problem, share: float) -> Comparison:
        return comparison.compare(
            task,
            share,
            backends,
            time_limit,
            gap,
            formulation=formulation,
            options=options,
            executor=executor,
            clock=clock,
        )

    budget, confidence = problem.budget_in_force(budget), confidence_for(problem, confidence)
    if confidence is None:
        return compared(problem, budget)
    deadline = Deadline(finite_seconds(time_limit))
    with deadline.catching_interrupt():
        margin = MarginSearch(problem, confidence, executor=executor).margin(budget, deadline)
    if deadline.interrupted:
        names = comparison.suitable(problem, budget) if backends is None else backends
        return ComparisonWithMargin(problem, budget, tuple(map(BackendRun, names)), margin)
    rows = tuple(
        replace(row, policy=row.policy and following_unseen_advice(problem, row.policy))
        for row in compared(*tightened(problem, budget, margin.amounts)).rows
    )
    return ComparisonWithMargin(problem, budget, rows, margin)
