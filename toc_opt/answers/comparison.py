"""Comparing backends on one problem, and finding the claims that the others disprove."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from toc_opt.answers.backend_runs import BackendRun, Contest, objective_sign
from toc_opt.answers.margin_search import MarginSearch
from toc_opt.answers.margins import confidence_for
from toc_opt.answers.overuse import Bootstrap
from toc_opt.answers.solution import remembers
from toc_opt.answers.time_limits import finite_seconds
from toc_opt.core.gaps import DEFAULT_GAP
from toc_opt.deadline import Deadline
from toc_opt.errors import InputError
from toc_opt.models.extension import Extension
from toc_opt.models.views.reading import to_solve
from toc_opt.problems.classes import outline
from toc_opt.problems.margins import Margin
from toc_opt.problems.problem import Problem
from toc_opt.solvers.adapters.catalogue import ADAPTERS
from toc_opt.solvers.backends import BACKENDS, backend_named
from toc_opt.support.validation import checked_number
from toc_opt.support.wording import Listing, card, percent, shown
from toc_opt.tables.table import Labels, Table

_TEXT_COLUMNS = ("backend", "status", "stop", "formulation", "message")
_NUMBER_COLUMNS = (
    "claimed",
    "value",
    "bound",
    "gap",
    "ask_share",
    "build_seconds",
    "solve_seconds",
    "peak_megabytes",
)

_RELAXATIONS = ("belief", "rlt", "sdp", "sdp2")
"""The formulations whose objective is a bound, and so no claim about any policy."""

_DISAGREEMENT = 1e-6
"""A relative difference that is within outside solvers' usual tolerances disproves nothing."""


@dataclass(frozen=True, eq=False)
class Comparison:
    """A row for every backend asked for, in that order.

    Attributes
    ----------
    margin : Margin, optional
        For an estimated problem. Every row starts from it, and has its own where it needs more.
    extension : Extension, optional
        What the user added to a model. Claims, bounds and gaps are of its objective.
    """

    problem: Problem
    budget: float
    rows: tuple[BackendRun, ...]
    margin: Margin | None = None
    extension: Extension | None = None

    @property
    def has_own_objective(self) -> bool:
        """Whether the user's model optimises something other than the problem's reward."""
        return self.extension is not None and self.extension.objective is not None

    @property
    def sign(self) -> float:
        """1 where the objective is maximised, and -1 where it is minimised."""
        return objective_sign(self.problem, self.extension)

    def to_dict(self) -> dict[str, Any]:
        data: dict[str, Any] = {"results": [row.to_dict(self.budget) for row in self.rows]}
        if self.margin is not None:
            data["margin"] = self.margin.to_dict()
        return data

    def to_table(self) -> Table:
        texts = {name: Labels.of(getattr(row, name) for row in self.rows) for name in _TEXT_COLUMNS}
        texts["flags"] = Labels.of("; ".join(row.flags) for row in self.rows)
        own_objective = ["objective"] if self.has_own_objective else []
        numbers = {
            name: np.array([getattr(row, name) for row in self.rows], dtype=float)
            for name in (*own_objective, *_NUMBER_COLUMNS)
        }
        return Table("comparison", texts, numbers)

    def to_frame(self) -> Any:
        return self.to_table().to_frame()

    def listing(self) -> Listing:
        if self.has_own_objective:
            figures = ["claimed", "objective", "bound", "gap", "value"]
        else:
            figures = ["claimed", "value", "bound", "gap"]
        header = ["backend", "status", *figures, "build s", "solve s", "MB"]
        rows = [[cells[heading] for heading in header] for cells in map(_cells, self.rows)]
        return Listing(header, rows, "\n".join(self._notes()))

    def _notes(self) -> list[str]:
        notes = [f"{row.backend}: {flag}" for row in self.rows for flag in row.flags]
        for row in self.rows:
            if row.policy is None and row.message:
                notes.append(f"{row.backend}: {row.message}")
        if self.margin is not None:
            note = f"Margin: {self.margin}."
            if self.margin.amounts:
                note += " Bounds and statuses are for the tighter limits."
            notes.append(note)
            for row in self.rows:
                if row.margin and str(row.margin) != str(self.margin):
                    notes.append(f"{row.backend} has a margin of its own: {row.margin}.")
        return notes

    def _repr_html_(self) -> str:
        return card(f"Backends on {self.problem.name}", {"budget": self.budget}, self.listing())


def _cells(row: BackendRun) -> dict[str, str]:
    def rounded(number: float | None, decimals: int) -> str:
        return "-" if number is None else f"{number:.{decimals}f}"

    has_outcome = row.policy is not None or row.status == "infeasible"
    return {
        "backend": f"{row.backend}!" if row.flags else row.backend,
        "status": row.status if has_outcome else row.stop,
        "claimed": shown(row.claimed),
        "objective": shown(row.objective),
        "value": shown(row.value),
        "bound": shown(row.bound),
        "gap": percent(None if row.gap is None else round(row.gap, 8)),
        "build s": rounded(row.build_seconds, decimals=2),
        "solve s": rounded(row.solve_seconds, decimals=2),
        "MB": rounded(row.peak_megabytes, decimals=0),
    }


def compare(
    problem: Problem | Any,
    budget: float | None = None,
    backends: Iterable[str] | None = None,
    time_limit: float | None = None,
    gap: float = DEFAULT_GAP,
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
        As for `solve`. All backends start from one margin, which takes up to one more `time_limit`.
    executor : concurrent.futures.Executor, optional
        Runs backends at the same time, so that they slow one another.
    clock : Deadline, optional
        One after another, backends get less time where that keeps them all within it. Its
        Ctrl-C stops them all.
    """
    stated = to_solve(problem).overridden(formulation, confidence)
    problem = stated.problem
    extension = stated.extension
    budget = problem.budget_in_force(budget)
    confidence = confidence_for(problem, stated.confidence)
    names = suitable(problem, extension) if backends is None else list(dict.fromkeys(backends))
    options = options or {}
    if not names:
        raise InputError("backends is empty")
    for name in {*names, *options} - {"auto"}:
        backend_named(name)  # an unknown one is refused before any runs
    seconds = finite_seconds(time_limit)
    gap = checked_number("gap", gap, 0)
    clock = clock or Deadline()

    with clock.catching_interrupt():
        margin = None
        if confidence is not None:
            bootstrap = Bootstrap(problem, executor=executor, extension=extension)
            search = MarginSearch(bootstrap, confidence, budget)
            margin = search.margin(clock.part(1.0, seconds))
        contest = Contest(
            problem, budget, margin, names, seconds, gap, stated.formulation, options, extension
        )
        rows = contest.run(clock, executor)
    sign = objective_sign(problem, extension)
    flagged = tuple(replace(row, flags=disproved(row, rows, sign)) for row in rows)
    return Comparison(problem, budget, flagged, margin, extension)


def suitable(problem: Problem, extension: Extension | None = None) -> list[str]:
    """Return the backends that suit a problem, with a solver from pip for Pyomo and CVXPY."""
    if extension is not None:
        return _suitable_for_model(problem, extension)
    core = outline(problem)
    linear = core.fresh or core.deterministic
    with_solver = {
        "pyomo:NAME": "pyomo:highs" if linear else "pyomo:scip_direct",
        "cvxpy:NAME": "cvxpy:HIGHS" if core.deterministic else "cvxpy:CLARABEL",
    }
    memory_helps = remembers(problem) and (core.deterministic or not core.fresh)
    tables_serve = not memory_helps or problem.rules.max_memory is not None
    names = []
    for name, backend in BACKENDS.items():
        right_policies = memory_helps if backend.remembers else tables_serve
        needless = linear and backend.searches and backend.proves
        if right_policies and not needless and backend.refusal(core) is None:
            names.append(with_solver.get(name, name))
    return names


def _suitable_for_model(problem: Problem, extension: Extension) -> list[str]:
    """Return the backends that take a model's program, after our own where they have a part."""
    from toc_opt.models.catalogue import formulation_within
    from toc_opt.models.extended import extended_program

    formulation = formulation_within(problem, 1.0, extension.formulation, None)
    program = extended_program(formulation, extension).program
    names = ["global", "local"] if formulation.program.nonconvex else []
    for name in ("highs", "ipopt", "scip"):
        if ADAPTERS[name].refused_kind(program) is None:
            names.append(name)
    if not program.vector_cones and not program.cones:
        names.append("pyomo:scip_direct" if program.nonconvex else "pyomo:highs")
    if not program.branching:
        names.append("cvxpy:CLARABEL")
    elif "highs" in names:
        names.append("cvxpy:HIGHS")
    return names


def disproved(row: BackendRun, rows: Iterable[BackendRun], sign: float) -> tuple[str, ...]:
    """Return the claims of a row that the checked objectives and bounds of the others rule out."""

    def beats(one: float | None, other: float | None) -> bool:
        if one is None or other is None:
            return False
        return sign * (one - other) > _DISAGREEMENT * max(abs(one), abs(other))

    others = [other for other in rows if other is not row]
    rivals = [other for other in others if other.objective is not None and row.covers(other)]
    best = max(rivals, key=lambda rival: sign * (rival.objective or 0.0), default=None)
    flags = []
    if best is not None:
        evidence = f"{best.backend} has a policy worth {best.objective:.9g}"
        if row.status == "infeasible":
            flags.append(f"calls the problem infeasible, but {evidence}")
        if beats(best.objective, row.bound):
            flags.append(f"claims the bound {row.bound:.9g}, but {evidence}")

    overstates = row.formulation not in _RELAXATIONS and beats(row.claimed, row.objective)
    if overstates:
        for other in others:
            bound_is_sound = best is None or not beats(best.objective, other.bound)
            if other.covers(row) and bound_is_sound and beats(row.claimed, other.bound):
                flags.append(
                    f"claims the objective {row.claimed:.9g}, but {other.backend} proves that "
                    f"none beats {other.bound:.9g}"
                )
                break
    return tuple(flags)
