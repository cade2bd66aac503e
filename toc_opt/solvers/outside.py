"""From a problem to an outside solver and back: formulate, solve, and read the policy."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from toc_opt.core.evaluation import Evaluation
from toc_opt.deadline import Deadline
from toc_opt.errors import NoValueError
from toc_opt.models.catalogue import formulation_of
from toc_opt.models.occupation import Formulation
from toc_opt.reductions.barred_asks import without_limits_of_zero
from toc_opt.solvers.adapters import Result, load_adapter, solve_program
from toc_opt.solvers.interface import Answer, Candidate, Task
from toc_opt.solvers.local.incumbent import Incumbent
from toc_opt.solvers.local.starts import starting_table
from toc_opt.solvers.priced import dp
from toc_opt.solvers.priced.columns import SOURCE
from toc_opt.solvers.settings import Settings
from toc_opt.support.arrays import FloatArray
from toc_opt.support.parallel import one_blas_thread, results_in_order

_NONCONVEX_STARTS = 24

_TIGHT_GAP = 1e-7
"""An LP's bound that is this near its objective is as tight as a solver's tolerances allow."""


def solve_with(adapter: str, task: Task) -> Answer:
    """Solve the task's formulation, or the simplest exact one, with an adapter."""
    answer = solve_formulation(adapter, formulation_of(task.core, task.formulation), task.settings)
    if task.keep and answer.table:
        candidate = Candidate(answer.table, bound=answer.bound, bound_source=answer.bound_source)
        task.keep(lambda: candidate)
    return answer


def solve_formulation(adapter: str, formulation: Formulation, settings: Settings) -> Answer:
    """Solve a formulation once."""
    build_seconds = settings.deadline.elapsed
    name = formulation.name
    result = solve_program(adapter, formulation.program, settings, called=f"the formulation {name}")
    bound, bound_source = _proved_bound(formulation, result, settings.deadline)
    answer = Answer(
        stop=result.stop,
        formulation=name,
        bound=bound,
        bound_source=bound_source,
        message=result.message,
        build_seconds=build_seconds,
    )
    point = result.point
    if point is None:
        return answer
    multipliers = None
    if name == "lp" and result.stop in ("converged", "limit") and result.duals is not None:
        multipliers = formulation.prices(result.duals)
    return replace(
        answer,
        table=formulation.table(point),
        claimed=float(formulation.program.objective @ point),
        multipliers=multipliers,
        occupation=formulation.occupation.by_cell(point) if _may_circulate(formulation) else None,
        details=formulation.describe(point) if formulation.describe else {},
    )


def _may_circulate(formulation: Formulation) -> bool:
    """Return whether the formulation's flow can go round states that the start never leads to."""
    criterion = formulation.core.criterion
    if formulation.name == "lp":
        return criterion.average or criterion.open_ended
    return formulation.name == "mip" and criterion.open_ended


def _proved_bound(
    formulation: Formulation, result: Result, deadline: Deadline
) -> tuple[float | None, str | None]:
    """Return the bound on the problem that a result proves, and what it rests on."""
    if formulation.role == "restriction":
        return None, None
    is_lp = formulation.name == "lp"
    bound = math.inf if result.bound is None else result.bound
    if is_lp and bound == -math.inf:  # a dual ray holds however many steps a policy takes
        return bound, result.bound_source
    # Any other proof covers only the policies within the limit on steps. The rest earn less.
    bound = max(bound, formulation.core.step_limit.floor)

    finished = result.stop in ("converged", "infeasible") and not deadline.passed
    if is_lp and finished and not _is_tight(bound, formulation, result):
        priced_bound = _bound_at_prices(formulation, result, deadline)
        if priced_bound < bound:
            return priced_bound, SOURCE
    if bound == math.inf:
        return None, None
    return bound, result.bound_source


def _is_tight(bound: float, formulation: Formulation, result: Result) -> bool:
    if result.point is None or bound == math.inf:
        return False
    claimed = float(formulation.program.objective @ result.point)
    return bound - claimed <= _TIGHT_GAP * abs(bound)


def _bound_at_prices(formulation: Formulation, result: Result, deadline: Deadline) -> float:
    """Return the bound of the MDP at the LP's prices.

    A residual in the LP's dual counts once for every step, however many. The MDP needs only prices.
    """
    core = formulation.core
    prices = np.zeros(len(core.rows)) if result.duals is None else formulation.prices(result.duals)
    return dp.bound_at(core, prices, deadline, infeasible=result.stop == "infeasible")


def solve_from_starts(adapter: str, task: Task) -> Answer:
    """Run a local solver from seeded starts, and return the answer whose policy is worth most."""
    settings = task.settings
    deadline = settings.deadline
    convex = task.core.fresh if task.formulation is None else task.formulation != "product"
    starts = settings.count("starts", 1 if convex else _NONCONVEX_STARTS)

    # This task can be sent to a worker, which then builds the formulation for itself.
    core = task.core if convex else without_limits_of_zero(task.core)
    options = {name: value for name, value in settings.options.items() if name != "starts"}
    portable = Task(core, replace(settings, options=options, executor=None), task.formulation)
    formulation = None if settings.executor else formulation_of(core, task.formulation)
    solve_from = partial(_solve_from_start, adapter, portable, formulation)

    best = Incumbent(task.core, task.keep)
    chosen = None
    for answer in results_in_order(solve_from, range(starts), deadline, settings.executor):
        improved = best.offer(answer.table)
        if improved or chosen is None:
            chosen = answer
            deadline.report(best.reward, None)
    if chosen is None:
        return Answer(stop=deadline.stop("failed"), formulation=task.formulation or "product")
    return replace(chosen, stop=deadline.stop(chosen.stop))


def _solve_from_start(
    adapter: str, task: Task, formulation: Formulation | None, number: int, deadline: Deadline
) -> Answer:
    formulation = formulation or formulation_of(task.core, task.formulation)
    start = _starting_point(task, formulation, number)
    settings = replace(task.settings, deadline=deadline, start=start)
    load_adapter(adapter, deadline)  # and with it the BLAS that is to be limited
    with one_blas_thread(rescan=True):
        return solve_formulation(adapter, formulation, settings)


def _starting_point(task: Task, formulation: Formulation, number: int) -> FloatArray | None:
    """Return a seeded start in the formulation's variables, if it can be written in them."""
    if formulation.point is None:
        return None
    try:
        table = starting_table(task.core, task.settings.seed, number)
        return formulation.point(Evaluation(task.core, table))
    except NoValueError:
        return None
