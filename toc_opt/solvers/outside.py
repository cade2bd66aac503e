"""From a problem to an outside solver and back: formulate, solve, and read the policy."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.evaluation import Evaluation
from toc_opt.deadline import Deadline
from toc_opt.errors import NoValueError
from toc_opt.models.catalogue import formulation_of
from toc_opt.models.occupation import Formulation
from toc_opt.solvers.adapters import Result, load_adapter, solve_program
from toc_opt.solvers.interface import Answer, Candidate, Task
from toc_opt.solvers.local.incumbent import Incumbent
from toc_opt.solvers.local.starts import starting_table
from toc_opt.solvers.priced import dp
from toc_opt.solvers.priced.columns import SOURCE
from toc_opt.solvers.settings import Settings
from toc_opt.support.parallel import one_blas_thread, results_in_order


def _bound(
    formulation: Formulation, result: Result, deadline: Deadline
) -> tuple[float | None, str | None]:
    """Return the bound on the problem that a result proves, and what it rests on."""
    core, bound = formulation.core, math.inf if result.bound is None else result.bound
    if formulation.role == "restriction":
        return None, None
    if formulation.name != "lp" or bound > -math.inf:  # an LP's dual ray knows no limit on steps
        bound = max(bound, core.step_limit.floor)
    claimed = -math.inf if result.point is None else formulation.program.objective @ result.point
    weak = not bound - claimed <= 1e-7 * abs(bound) or bound == math.inf
    if formulation.name == "lp" and weak and bound > -math.inf and not deadline.passed:
        # Residuals in the LP's dual count for every step, however many. The MDP needs only prices.
        prices = (
            np.zeros(len(core.rows)) if result.duals is None else formulation.prices(result.duals)
        )
        if (
            result.stop in ("converged", "infeasible")
            and (priced := dp.bound_at(core, prices, deadline, result.stop == "infeasible")) < bound
        ):
            return priced, SOURCE
    return (None, None) if bound == math.inf else (bound, result.bound_source)


def solve_formulation(adapter: str, formulation: Formulation, settings: Settings) -> Answer:
    """Solve a formulation once."""
    built, name, criterion = settings.deadline.elapsed, formulation.name, formulation.core.criterion
    result = solve_program(adapter, formulation.program, settings, called=f"the formulation {name}")
    bound, source = _bound(formulation, result, settings.deadline)
    answer = Answer(
        stop=result.stop,
        formulation=name,
        bound=bound,
        bound_source=source,
        message=result.message,
        build_seconds=built,
    )
    if result.point is None:
        return answer
    exact = name == "lp" and result.stop in ("converged", "limit")
    circulates = (
        criterion.open_ended
        if name == "mip"
        else name == "lp" and (criterion.average or criterion.open_ended)
    )
    return replace(
        answer,
        table=formulation.table(result.point),
        claimed=float(formulation.program.objective @ result.point),
        prices=formulation.prices(result.duals) if exact and result.duals is not None else None,
        occupation=formulation.occupation.by_cell(result.point) if circulates else None,
        details=formulation.describe(result.point) if formulation.describe else {},
    )


def solve_with(adapter: str, task: Task) -> Answer:
    """Solve the task's formulation, or the simplest exact one, with an adapter."""
    core = task.core
    answer = solve_formulation(adapter, formulation_of(core, task.formulation), task.settings)
    if task.keep and (table := answer.table):
        task.keep(lambda: Candidate(table, None, answer.bound, answer.bound_source))
    if answer.prices is None or answer.table is None or not (answer.prices > 0).any():
        return answer
    mixed = (answer.table.ask.max(axis=1) < 1 - 1e-5).any()
    if mixed or any(c.amount.by_query is None for c in core.constraints):
        return answer
    # At a kink a multiplier is anything between two slopes. The one to the right is wanted.
    beyond = core.constrained([replace(c, limit=c.limit + 1e-5 * c.side) for c in core.constraints])
    return replace(
        answer,
        prices=solve_formulation(adapter, formulation_of(beyond, "lp"), task.settings).prices,
    )


def _with_interior(core: Core) -> Core:
    """Close the queries that a limit of zero rules out; as a row, it would leave no interior."""
    open_query, kept = core.open_query, []
    for constraint in core.constraints:
        amounts = constraint.amount.by_query
        if (
            constraint.limit == 0
            and amounts is not None
            and (open_query & (amounts == 0)).any(axis=1).all()
        ):
            open_query = open_query & (amounts == 0)
        else:
            kept.append(constraint)
    return replace(core, open_query=open_query, constraints=tuple(kept))


def _from_start(
    adapter: str, task: Task, formulation: Formulation | None, number: int, deadline: Deadline
) -> Answer:
    formulation, start = formulation or formulation_of(task.core, task.formulation), None
    with suppress(NoValueError):
        if formulation.point:
            start = formulation.point(
                Evaluation(task.core, starting_table(task.core, task.settings.seed, number))
            )
    load_adapter(adapter, deadline)  # and with it the BLAS that is to be limited
    with one_blas_thread(rescan=True):
        return solve_formulation(
            adapter, formulation, replace(task.settings, deadline=deadline, start=start)
        )


def solve_from_starts(adapter: str, task: Task) -> Answer:
    """Run a local solver from seeded starts, and return the answer whose policy is worth most."""
    settings = task.settings
    core = task.core
    best = Incumbent(core, task.keep)
    convex = task.formulation not in (None, "product") or (task.formulation is None and core.fresh)
    starts = settings.count("starts", 1 if convex else 24)
    options = {name: value for name, value in settings.options.items() if name != "starts"}
    portable = Task(
        core if convex else _with_interior(core),
        replace(settings, options=options, executor=None),
        task.formulation,
    )
    shared = None if settings.executor else formulation_of(portable.core, task.formulation)
    chosen = None
    for answer in results_in_order(
        partial(_from_start, adapter, portable, shared),
        range(starts),
        settings.deadline,
        settings.executor,
    ):
        if best.offer(answer.table) or chosen is None:
            chosen = answer
            settings.deadline.report(best.reward, None)
    if chosen is None:
        return Answer(
            stop=settings.deadline.stop("failed"), formulation=task.formulation or "product"
        )
    return replace(chosen, stop=settings.deadline.stop(chosen.stop))
