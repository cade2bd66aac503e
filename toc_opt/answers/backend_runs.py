"""Running backends on one problem, each in a process of its own that may crash or be killed."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, field, fields, replace
from functools import partial
from importlib import import_module
from typing import Any

from toc_opt.answers.fallback import is_large
from toc_opt.answers.margins import solved_from_margin
from toc_opt.answers.pipeline import solve_within
from toc_opt.answers.solution import Solution
from toc_opt.core.policy import Policy
from toc_opt.deadline import Deadline, Progress
from toc_opt.errors import InputError
from toc_opt.models.extension import Extension
from toc_opt.policies.policy_file import policy_document
from toc_opt.problems.margins import Margin
from toc_opt.problems.problem import Problem
from toc_opt.solvers.adapters import load_adapter
from toc_opt.solvers.backends import backend_named
from toc_opt.solvers.settings import Settings
from toc_opt.support.parallel import results_in_order
from toc_opt.support.worker import CrashedError, KilledError, Worker

_LEAST_SHARE = 0.25
"""Of its time limit, which a backend gets even where the clock of them all has run out."""

_OVERRUN_FACTOR = 1.1
_OVERRUN_SECONDS = 3.0
"""A backend may run a tenth over its limit, and some seconds more to send its policy back."""

_SECONDS_BEFORE_KILL = 2.0
_SECONDS_AFTER_CTRL_C = 1.5
"""How long a backend then has before it is killed, and how long after Ctrl-C."""

_SHARE_BEFORE_MEASURING = 0.85
"""Of a backend's time on an estimated problem. The rest is to measure its policy's own margin."""

_BYTES_PER_MEGABYTE = 1e6

_NOT_IN_JSON = ("history", "covers_all_policies", "margin", "own_objective")


@dataclass(frozen=True, eq=False)
class BackendRun:
    """One backend's outcome. Most fields are those of `Solution`.

    Attributes
    ----------
    stop : str
        It may also be "refused", "crashed" or "overran".
    flags : tuple of str
        Its claims that another row disproves.
    margin : Margin, optional
        For an estimated problem: that of the comparison, or a wider one if its policy needs it.
    """

    backend: str
    status: str = "unknown"
    stop: str = "interrupted"
    formulation: str = ""
    claimed: float | None = None
    value: float | None = None
    own_objective: float | None = None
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
    variables: Mapping[str, float] = field(default_factory=dict, repr=False)
    margin: Margin | None = None
    history: tuple[Progress, ...] = field(default=(), repr=False)
    covers_all_policies: bool = field(default=False, repr=False)

    @property
    def objective(self) -> float | None:
        """The objective of the user's model, in its own sense. Unless changed, it is `value`."""
        return self.value if self.own_objective is None else self.own_objective

    def covers(self, other: "BackendRun") -> bool:
        """Return whether this row's bound must hold for the policy of another."""
        if self.margin and other.margin and self.margin.exceeds(other.margin):
            return False
        return self.covers_all_policies or self.scope == other.scope

    def to_dict(self, budget: float) -> dict[str, Any]:
        """Return the row as plain data for JSON, beside the budget as it was stated."""
        names = [part.name for part in fields(self) if part.name not in _NOT_IN_JSON]
        data = {name: getattr(self, name) for name in names}
        data["objective"] = self.objective
        data["budget"] = budget
        if self.margin is not None:
            data["margin"] = self.margin.to_dict()
        return data if self.policy is None else data | policy_document(self.policy)


@dataclass(frozen=True, eq=False)
class Contest:
    """What all backends are given: a problem as stated, any first margin, and `seconds` each."""

    problem: Problem
    budget: float
    margin: Margin | None
    backends: Sequence[str]
    seconds: float
    gap: float
    formulation: str | None
    options: Mapping[str, Mapping[str, Any]]
    extension: Extension | None = None

    def run(self, clock: Deadline, executor: Executor | None) -> list[BackendRun]:
        """Return a row for each backend.

        The clock shortens their turns, and on a large problem skips those that would begin late.
        """
        shared_clock = Deadline() if executor else clock  # side by side, each has all its time
        work = partial(self._run_in_worker, shared_clock)
        rows = list(results_in_order(work, self.backends, clock.without_limit(), executor))
        skipped = [BackendRun(name, stop="interrupted") for name in self.backends[len(rows) :]]
        return rows + skipped

    def _run_in_worker(self, clock: Deadline, name: str, deadline: Deadline) -> BackendRun:
        if clock.passed and is_large(self.problem):  # even the shortest turn would take seconds
            return BackendRun(name, stop=clock.stop("time_limit"), message="it got no turn")
        began = clock.elapsed
        with closing(Worker()) as worker:
            try:
                worker.run(partial(_import_backend, name), deadline)  # before its time starts
                seconds = self._seconds_for(name, clock, start_up=clock.elapsed - began)
                row = worker.run(
                    partial(self._solve, name, seconds),
                    deadline.part(1.0, at_most=_OVERRUN_FACTOR * seconds + _OVERRUN_SECONDS),
                    overtime=_SECONDS_BEFORE_KILL,
                    patience=_SECONDS_AFTER_CTRL_C,
                )
            except InputError as error:
                return BackendRun(name, stop="refused", message=str(error))
            except CrashedError as error:
                row = BackendRun(name, stop="crashed", message=str(error))
            except KilledError:
                if deadline.interrupted:
                    row = BackendRun(name, stop="interrupted")
                else:
                    message = "stopped for overrunning its time limit"
                    row = BackendRun(name, stop="overran", message=message)
            return replace(row, peak_megabytes=worker.peak_bytes / _BYTES_PER_MEGABYTE)

    def _seconds_for(self, name: str, clock: Deadline, start_up: float) -> float:
        """Return a backend's even share of the clock, if each later one starts up as slowly."""
        later = len(self.backends) - self.backends.index(name) - 1
        share = (clock.remaining - later * start_up) / (later + 1)
        return min(self.seconds, max(share, _LEAST_SHARE * self.seconds))

    def _solve(self, name: str, seconds: float, _: Deadline) -> BackendRun:
        """Solve with one backend. This is what runs in the worker."""
        options = self.options.get(name) or {}
        sign = objective_sign(self.problem, self.extension)
        solves: list[Solution] = []

        def solver(problem: Problem, budget: float, deadline: Deadline) -> Solution:
            settings = Settings(deadline.relayed(None, sign), self.gap, options)
            solution = solve_within(
                problem, budget, name, settings, self.formulation, extension=self.extension
            )
            solves.append(solution)
            return solution

        deadline = Deadline(seconds)
        with deadline.catching_interrupt():
            solution = solved_from_margin(
                solver,
                self.problem,
                self.budget,
                self.margin,
                deadline,
                solve_share=_SHARE_BEFORE_MEASURING,
                extension=self.extension,
            )
        last = solves[-1]  # how the backend itself did, without the work on the margin
        return BackendRun(
            backend=name,
            status=solution.status,
            stop=last.stop,
            formulation=solution.formulation,
            claimed=last.claimed,
            value=solution.value,
            own_objective=solution.own_objective,
            bound=solution.bound,
            gap=solution.gap,
            ask_share=solution.ask_share,
            build_seconds=last.build_seconds,
            solve_seconds=last.seconds - last.build_seconds,
            message=solution.message,
            scope=last.scope,
            policy=solution.policy,
            variables=dict(solution.variables),
            margin=solution.margin,
            history=last.history,
            covers_all_policies=solution.covers_all_policies,
        )


def objective_sign(problem: Problem, extension: Extension | None) -> float:
    """Return 1 where a model's objective is maximised, and -1 where it is minimised."""
    objective = None if extension is None else extension.objective
    return problem.sign if objective is None else objective.sign


def _import_backend(name: str, deadline: Deadline) -> None:
    """Import what a backend needs, so that this is no part of its time."""
    if name == "auto":
        return
    backend = backend_named(name)
    if not backend.available:
        return
    if backend.adapter:
        load_adapter(backend.adapter, deadline)
    elif backend.needs == "cvxpy":
        load_adapter("through_cvxpy", deadline)
    else:
        import_module(backend.needs)
