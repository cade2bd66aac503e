"""From a problem to an outside solver and back: formulate, scale, solve, and derive the bound."""

from dataclasses import replace
from functools import partial
from importlib import import_module

import numpy as np

from toc_opt.arrays import FloatArray
from toc_opt.errors import UnsuitableError
from toc_opt.models.catalogue import formulate
from toc_opt.models.occupation import Formulation
from toc_opt.models.program import Program
from toc_opt.parallel import results_in_order
from toc_opt.policies.evaluation import evaluate
from toc_opt.solvers.incumbent import Incumbent
from toc_opt.solvers.interface import Answer, Result, Settings, Task
from toc_opt.solvers.silence import silenced
from toc_opt.watch import Watch

_REFUSES = {
    "highs": ("nonconvex", "semidefinite"),
    "scip": ("semidefinite",),
    "ipopt": ("integer", "semidefinite"),
    "through_pyomo": ("semidefinite",),
    "through_cvxpy": ("nonconvex",),
}


def _run(adapter: str, program: Program, settings: Settings) -> Result:
    with silenced(show=bool(settings.options)):
        result: Result = import_module(f"toc_opt.solvers.{adapter}").solve(program, settings)
    return result


def _bound(program: Program, result: Result) -> tuple[float | None, str | None]:
    """Return a valid bound on the scaled program, and what it rests on."""
    if result.duals is not None and not program.nonconvex and np.isfinite(result.duals).all():
        if result.stop != "infeasible":
            return program.dual_bound(
                result.duals, result.cone_duals
            ), "the dual solution, corrected for its residuals"
        if program.dual_bound(result.duals, result.cone_duals, 0 * program.objective) < 0:
            return -np.inf, "a checked certificate of infeasibility"
    if result.bound is None:
        return None, None
    # Solvers drop tiny coefficients. Allow for all that the flow they carry could have earned.
    sizes, steps = np.abs(program.matrix.data), max(block.each for block in program.columns)
    dropped = sizes[sizes <= 1e-9].sum() * steps**2 * np.abs(program.objective).max()
    return result.bound + dropped, "the solver's own proof, within its tolerances"


def solve_formulation(adapter: str, made: Formulation, settings: Settings) -> Answer:
    """Solve a formulation once."""
    program, unit, divisors = made.program.scaled()
    kinds = {
        "nonconvex": program.nonconvex,
        "integer": program.integer.any(),
        "semidefinite": program.cones,
    }
    if refused := [kind for kind in _REFUSES[adapter] if kinds[kind]]:
        name = adapter.removeprefix("through_")
        raise UnsuitableError(
            f"{name} cannot solve the formulation {made.name}, which is {refused[0]}"
        )
    built = settings.watch.elapsed
    result = _run(adapter, program, replace(settings, watch=settings.watch.scaled(unit)))
    bound, source = _bound(program, result) if made.role != "restriction" else (None, None)
    answer = Answer(
        result.stop,
        made.name,
        None,
        bound and bound * unit,
        source,
        message=result.message,
        build_seconds=built,
    )
    if result.point is None or not np.isfinite(result.point).all():
        return answer
    price, row = None, program.row_span("budget")
    if made.name == "lp" and result.duals is not None and row is not None:
        price = max(float(result.duals[row][0] * unit / divisors[row][0]), 0.0)
    return replace(
        answer,
        policy=made.policy(result.point),
        claimed=float(made.program.objective @ result.point),
        price=price,
        details=made.describe(result.point) if made.describe else {},
    )


def solve_with(adapter: str, task: Task) -> Answer:
    """Solve the task's formulation, or the simplest exact one, with an adapter."""
    made = formulate(task.problem, task.budget, task.formulation)
    answer = solve_formulation(adapter, made, task.settings)
    if made.name == "lp" and task.problem.loop_reward is not None:
        answer = _without_idle_loops(adapter, made, answer, task)
    if (
        answer.price
        and answer.policy
        and np.abs(answer.policy.ask - answer.policy.ask.round()).max() < 1e-5
    ):
        # At a kink the multiplier is anything between two slopes. The one to the right is wanted.
        beyond = formulate(task.problem, min(task.budget + 1e-5, (1 + task.budget) / 2), "lp")
        return replace(answer, price=solve_formulation(adapter, beyond, task.settings).price)
    return answer


def _without_idle_loops(adapter: str, made: Formulation, first: Answer, task: Task) -> Answer:
    """Solve again without the states whose occupation only circulates, to pad the budget.

    The first bound stands: a policy that enters such a loop ever more rarely, and stays ever
    longer, comes as near to it as one likes.
    """
    answer, problem = first, task.problem
    closed = np.zeros(len(problem.states), dtype=bool)
    best = Incumbent(problem, task.budget)
    best.offer(answer.policy)
    while answer.policy and answer.claimed is not None and best.gap(answer.claimed) > 1e-7:
        try:
            unvisited = evaluate(problem, answer.policy).state_visits <= 0
        except ValueError:
            break
        if not (unvisited & ~closed).any():
            break
        closed |= unvisited
        columns = [
            replace(b, upper=np.where(closed[b.index["state"].codes], 0.0, b.upper))
            for b in made.program.columns
        ]
        answer = solve_formulation(
            adapter, replace(made, program=replace(made.program, columns=columns)), task.settings
        )
        best.offer(answer.policy)
    if not closed.any():
        return first
    return replace(
        first,
        policy=best.policy,
        price=None,
        message="a loop that the policy never enters was kept from padding the budget",
    )


def _from_start(adapter: str, task: Task, number: int, watch: Watch) -> Answer:
    from threadpoolctl import threadpool_limits

    from toc_opt.solvers.local import starting_policy

    made = formulate(task.problem, task.budget, task.formulation)
    policy = starting_policy(task.problem, task.budget, task.settings.seed, number)
    start: FloatArray | None = made.point and made.point(policy, evaluate(task.problem, policy))
    import_module(f"toc_opt.solvers.{adapter}")  # loads the BLAS that is to be limited
    with threadpool_limits(1):
        return solve_formulation(adapter, made, replace(task.settings, watch=watch, start=start))


def solve_from_starts(adapter: str, task: Task) -> Answer:
    """Run a local solver from seeded starts, and return the answer whose policy is worth most."""
    settings, best = task.settings, Incumbent(task.problem, task.budget)
    if task.budget == 0 and task.problem.draw is None and not task.problem.must_ask.any():
        # As a constraint this would leave no interior; as a rule it fixes variables.
        rules = replace(task.problem.rules, never_ask=np.ones(len(task.problem.states), dtype=bool))
        task = replace(task, problem=replace(task.problem, rules=rules), budget=1.0)
    convex = task.formulation not in (None, "product") or (
        task.formulation is None and task.problem.draw is not None
    )
    starts = settings.count("starts", 1 if convex else 24)
    options = {name: value for name, value in settings.options.items() if name != "starts"}
    portable = replace(task, settings=replace(settings, options=options, executor=None))
    chosen = None
    for answer in results_in_order(
        partial(_from_start, adapter, portable), range(starts), settings.watch, settings.executor
    ):
        if best.offer(answer.policy) or chosen is None:
            chosen = answer
            settings.watch.report(best.reward, None)
    if chosen is None:
        return Answer(settings.watch.stop("failed"), task.formulation or "product")
    return replace(chosen, stop=settings.watch.stop(chosen.stop))
