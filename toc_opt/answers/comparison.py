"""Comparing backends on one problem, each in a process of its own."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, field, fields, replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from toc_opt.answers.pipeline import finite_seconds, solve
from toc_opt.answers.solution import remembers
from toc_opt.core.policy import Policy
from toc_opt.deadline import Deadline, Progress
from toc_opt.errors import InputError
from toc_opt.policies.policy_file import policy_document
from toc_opt.problems.problem import Problem
from toc_opt.solvers.adapters import load_adapter
from toc_opt.solvers.backends import BACKENDS, backend_named
from toc_opt.support.parallel import results_in_order
from toc_opt.support.validation import checked_number
from toc_opt.support.wording import Listing, card, percent, shown
from toc_opt.support.worker import CrashedError, KilledError, Worker
from toc_opt.tables.table import Labels, Table

_RELAXATIONS = ("belief", "rlt", "sdp", "sdp2")
_DISAGREEMENT = 1e-6


@dataclass(frozen=True, eq=False)
class BackendRun:
    """One backend's outcome. Fields are those of `Solution`, and `stop` may also be "refused",
    "crashed" or "overran". `flags` are its claims that another row disproves.
    """

    backend: str
    status: str = "unknown"
    stop: str = "interrupted"
    formulation: str = ""
    claimed: float | None = None
    value: float | None = None
    bound: float | None = None
    gap: float | None = None
    ask_share: float | None = None
    build_seconds: float | None = None
    solve_seconds: float | None = None
    peak_megabytes: float | None = None
    message: str = ""
    scope: str = ""
    flags: tuple[str, ...] = ()
    policy: Policy | None = None
    history: tuple[Progress, ...] = field(default=(), repr=False)


@dataclass(frozen=True, eq=False)
class Comparison:
    """A row for every backend asked for, in that order."""

    problem: Problem
    budget: float
    rows: tuple[BackendRun, ...]

    def to_dict(self) -> dict[str, Any]:
        def plain(row: BackendRun) -> dict[str, Any]:
            data = {
                part.name: getattr(row, part.name) for part in fields(row) if part.name != "history"
            }
            policy = policy_document(row.policy) if row.policy else {}
            return data | {"budget": self.budget} | policy

        return {"results": [plain(row) for row in self.rows]}

    def to_table(self) -> Table:
        names = [part.name for part in fields(BackendRun)]
        texts = {
            name: Labels.of(getattr(row, name) for row in self.rows)
            for name in (*names[:4], "message")
        }
        texts["flags"] = Labels.of("; ".join(row.flags) for row in self.rows)
        return Table(
            "comparison",
            texts,
            {
                name: np.array([getattr(row, name) for row in self.rows], dtype=float)
                for name in names[4:12]
            },
        )

    def to_frame(self) -> Any:
        return self.to_table().to_frame()

    def listing(self) -> Listing:
        def rounded(number: float | None, digits: int) -> str:
            return "-" if number is None else f"{number:.{digits}f}"

        rows = [
            [
                row.backend + "!" * bool(row.flags),
                row.status if row.policy or row.status == "infeasible" else row.stop,
                shown(row.claimed),
                shown(row.value),
                shown(row.bound),
                percent(row.gap and round(row.gap, 8)),
                rounded(row.build_seconds, 2),
                rounded(row.solve_seconds, 2),
                rounded(row.peak_megabytes, 0),
            ]
            for row in self.rows
        ]
        notes = [f"{row.backend}: {flag}" for row in self.rows for flag in row.flags]
        notes += [
            f"{row.backend}: {row.message}"
            for row in self.rows
            if row.policy is None and row.message
        ]
        return Listing(
            ["backend", "status", "claimed", "value", "bound", "gap", "build s", "solve s", "MB"],
            rows,
            "\n".join(notes),
        )

    def _repr_html_(self) -> str:
        return card(f"Backends on {self.problem.name}", {"budget": self.budget}, self.listing())


def suitable(problem: Problem, budget: float) -> list[str]:
    """Return the backends that suit a problem, with a solver from pip for Pyomo and CVXPY."""
    core = problem.reduced.core
    linear = core.fresh or core.deterministic
    names = {
        "pyomo:NAME": "pyomo:highs" if linear else "pyomo:scip_direct",
        "cvxpy:NAME": "cvxpy:HIGHS" if core.deterministic else "cvxpy:CLARABEL",
    }
    memory = remembers(problem) and (core.deterministic or not core.fresh)
    tables = not memory or problem.rules.max_memory is not None
    return [
        names.get(name, name)
        for name, backend in BACKENDS.items()
        if (memory if backend.remembers else tables)
        and backend.refusal(core) is None
        and not (linear and name in ("global", "rlt", "sdp"))
    ]


def compare(
    problem: Problem,
    budget: float | None = None,
    backends: Iterable[str] | None = None,
    time_limit: float | None = None,
    gap: float = 1e-4,
    *,
    formulation: str | None = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    executor: Executor | None = None,
    clock: Deadline | None = None,
) -> Comparison:
    """Run backends on one problem, by default all that suit it, for `time_limit` seconds each.

    `options` holds each backend's own under its name. A crash, an overrun or a missing install
    becomes a row. Backends that run at the same time, through `executor`, slow one another.
    One after another, they get less time where that keeps them all within a `clock`.
    """
    budget = problem.budget_in_force(budget)
    names = suitable(problem, budget) if backends is None else list(dict.fromkeys(backends))
    if not names:
        raise InputError("backends is empty")
    for name in {*names, *(options or ())} - {"auto"}:
        backend_named(name)
    seconds = finite_seconds(time_limit)
    shared = {
        "problem": problem,
        "budget": budget,
        "time_limit": seconds,
        "gap": checked_number("gap", gap, 0),
        "formulation": formulation,
    }
    deadline = Deadline()
    run = partial(
        _row, shared, options or {}, names, Deadline() if executor or not clock else clock
    )
    with deadline.catching_interrupt():
        rows = list(results_in_order(run, names, deadline, executor))
    rows += [BackendRun(name) for name in names[len(rows) :]]
    return Comparison(
        problem,
        budget,
        tuple(replace(row, flags=disproved(row, rows, problem.sign)) for row in rows),
    )


def _row(
    shared: dict[str, Any],
    options: Mapping[str, Any],
    names: list[str],
    clock: Deadline,
    name: str,
    deadline: Deadline,
) -> BackendRun:
    """Run one backend in a process of its own."""
    arguments: dict[str, Any] = shared | {"backend": name, "options": options.get(name)}
    began, left = clock.elapsed, len(names) - names.index(name)
    with closing(Worker()) as worker:
        try:
            worker.run(partial(_load, name), deadline)  # before its own clock starts
            share = (clock.remaining - (left - 1) * (clock.elapsed - began)) / left
            arguments["time_limit"] = min(
                shared["time_limit"], max(share, shared["time_limit"] / 4)
            )
            allowed = deadline.part(1.0, at_most=1.1 * arguments["time_limit"] + 3)
            row = worker.run(partial(_contest, arguments), allowed, overtime=2, patience=1.5)
        except InputError as error:
            return BackendRun(name, stop="refused", message=str(error))
        except CrashedError as error:
            row = BackendRun(name, stop="crashed", message=str(error))
        except KilledError:
            late = BackendRun(
                name, stop="overran", message="stopped for overrunning its time limit"
            )
            row = BackendRun(name) if deadline.interrupted else late
        return replace(row, peak_megabytes=worker.peak_bytes / 1e6)


def _load(name: str, deadline: Deadline) -> None:
    if name != "auto" and (backend := backend_named(name)).available:
        if adapter := backend.adapter or {"cvxpy": "through_cvxpy"}.get(backend.needs):
            load_adapter(adapter, deadline)
        else:
            import_module(backend.needs)


def _contest(arguments: dict[str, Any], _: Deadline) -> BackendRun:
    solution = solve(**arguments)
    facts: dict[str, Any] = solution.to_dict(policy=False) | {
        "backend": arguments["backend"],
        "policy": solution.policy,
        "history": solution.history,
        "solve_seconds": solution.seconds - solution.build_seconds,
    }
    return BackendRun(
        **{part.name: facts[part.name] for part in fields(BackendRun) if part.name in facts}
    )


def disproved(row: BackendRun, rows: Iterable[BackendRun], sign: float) -> tuple[str, ...]:
    """Return the claims of a row that the checked values and bounds of the others rule out."""

    def beats(one: float | None, other: float | None) -> bool:
        return (
            one is not None
            and other is not None
            and sign * (one - other) > _DISAGREEMENT * max(abs(one), abs(other))
        )

    def covers(one: BackendRun, other: BackendRun) -> bool:
        return one.scope == other.scope or one.scope.startswith("all ")

    others = [other for other in rows if other is not row]
    best = max(
        (other for other in others if other.value is not None and covers(row, other)),
        key=lambda other: sign * (other.value or 0),
        default=None,
    )
    flags = []
    if best is not None:
        rival = f"{best.backend} has a policy worth {best.value:.9g}"
        if row.status == "infeasible":
            flags.append(f"calls the problem infeasible, but {rival}")
        if beats(best.value, row.bound):
            flags.append(f"claims the bound {row.bound:.9g}, but {rival}")
    if row.formulation not in _RELAXATIONS and beats(row.claimed, row.value):
        for other in (other for other in others if covers(other, row)):
            if beats(row.claimed, other.bound) and not beats(
                best.value if best else None, other.bound
            ):
                flags.append(
                    f"claims the objective {row.claimed:.9g}, but {other.backend} proves that "
                    f"none beats {other.bound:.9g}"
                )
                break
    return tuple(flags)
