"""One solve of a problem just as it is stated, with no margin.

    problem -> reduced core -> backend -> answer -> repair -> check -> solution

`toc_opt.solve` reads the user's arguments and then comes here. So do larger tasks, such as a
comparison, for each of their solves.
"""

from dataclasses import replace

from toc_opt.answers.checking import check_answer
from toc_opt.answers.fallback import Fallback, on_time, unsolved
from toc_opt.answers.solution import Solution, remembers
from toc_opt.core.evaluation import PolicyTable
from toc_opt.core.gaps import DEFAULT_GAP
from toc_opt.deadline import Deadline, Progress
from toc_opt.models.extension import Extension
from toc_opt.problems.problem import Problem, budgeted
from toc_opt.reductions.centring import centred
from toc_opt.solvers.auto import automatic, run_backend
from toc_opt.solvers.interface import Answer, Task
from toc_opt.solvers.merging import repair_and_merge
from toc_opt.solvers.settings import Settings
from toc_opt.support.overtime import OverdueError


def solve_within(
    problem: Problem,
    budget: float,
    backend: str,
    settings: Settings,
    formulation: str | None = None,
    *,
    start: PolicyTable | None = None,
    extension: Extension | None = None,
) -> Solution:
    """Reduce a problem, run a backend on it, and return the checked solution.

    On a large problem, a step that runs well past the deadline is abandoned, and the `Fallback`
    then gives the best table that the backend has offered on the way.

    Parameters
    ----------
    start : PolicyTable, optional
        For the backend `memory`: a table to improve on by a short search, with no bound.
    extension : Extension, optional
        What the user added to a model of the problem. It names its own formulation.
    """
    if extension is not None:
        from toc_opt.answers.extended import solve_with_extension

        return solve_with_extension(problem, budget, backend, settings, extension)
    deadline = settings.deadline

    # Reduce. Centring takes `offset` from every policy's total, and so from every bound.
    try:
        with on_time(problem, deadline):
            core, offset = centred(problem.reduced.core)
    except OverdueError:
        return unsolved(problem, budget, backend, deadline)
    task = Task(
        budgeted(core, budget),
        _reporting_with_offset(settings, offset),
        formulation,
        memory=remembers(problem) or backend == "memory",
        max_memory=problem.rules.max_memory,
        start=start,
        wants_bound=start is None,
    )
    first_choice = automatic(task) if backend == "auto" else backend
    fallback = Fallback(problem, budget, first_choice, settings, offset)

    # Solve, and check.
    try:
        with on_time(problem, deadline, fallback.search_lateness):
            backend_used, answer, given_up = run_backend(backend, replace(task, keep=fallback.keep))
        answer = _with_offset(answer, offset)
        with on_time(problem, deadline):
            solution = repair_and_check(problem, budget, backend_used, answer, settings)
        solution = replace(solution, given_up=given_up)
    except OverdueError:
        solution = unsolved(problem, budget, first_choice, deadline)

    if solution.cut_short and solution.status != "infeasible":
        return fallback.or_better(solution)
    return solution


def solve_auto(
    problem: Problem,
    budget: float,
    deadline: Deadline,
    gap: float = DEFAULT_GAP,
    *,
    extension: Extension | None = None,
) -> Solution:
    """Solve with the backend that suits best, as a step of some larger task."""
    return solve_within(problem, budget, "auto", Settings(deadline, gap), extension=extension)


def repair_and_check(
    problem: Problem, budget: float, backend: str, answer: Answer, settings: Settings
) -> Solution:
    """Return the checked solution of an answer, whose table is first moved within the limits.

    An answer that is `tidy` claims to need no repair, and gets one only if it fails the check.
    """
    if answer.tidy:
        solution = check_answer(problem, budget, backend, answer, settings.gap, settings.deadline)
        if solution.policy is not None or answer.table is None:
            return solution
    task = Task(budgeted(problem.reduced.core, budget), settings)
    repaired = repair_and_merge(task, answer)[0]
    return check_answer(problem, budget, backend, repaired, settings.gap, settings.deadline)


def _plus(number: float | None, offset: float) -> float | None:
    return None if number is None else number + offset


def _with_offset(answer: Answer, offset: float) -> Answer:
    """Return an answer about the centred rewards as one about the rewards as given."""
    return replace(answer, bound=_plus(answer.bound, offset), claimed=_plus(answer.claimed, offset))


def _reporting_with_offset(settings: Settings, offset: float) -> Settings:
    """Return settings under which progress on the centred rewards is reported on those given."""
    if not offset:
        return settings

    def report(progress: Progress) -> None:
        settings.deadline.report(_plus(progress.value, offset), _plus(progress.bound, offset))

    return replace(settings, deadline=settings.deadline.relayed(report))
