"""From a problem to an outside solver and back: formulate, solve, and read the policy."""

from dataclasses import replace
from functools import partial

import numpy as np

from toc_opt.arrays import FloatArray
from toc_opt.models.catalogue import formulate
from toc_opt.models.occupation import Formulation
from toc_opt.parallel import one_blas_thread, results_in_order
from toc_opt.policies.evaluation import evaluate
from toc_opt.solvers.adapters import Settings, load_adapter, solve_program
from toc_opt.solvers.incumbent import Incumbent
from toc_opt.solvers.interface import Answer, Task
from toc_opt.watch import Watch


def solve_formulation(adapter: str, made: Formulation, settings: Settings) -> Answer:
    """Solve a formulation once."""
    built = settings.watch.elapsed
    result = solve_program(adapter, made.program, settings, called=f"the formulation {made.name}")
    answer = Answer(result.stop, made.name, message=result.message, build_seconds=built)
    if made.role != "restriction":
        answer = replace(answer, bound=result.bound, bound_source=result.bound_source)
    if result.point is None:
        return answer
    price, row = None, made.program.row_span("budget")
    if made.name == "lp" and result.duals is not None and row is not None:
        price = max(float(result.duals[row][0]), 0.0)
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
    from toc_opt.solvers.local import starting_policy

    made = formulate(task.problem, task.budget, task.formulation)
    policy = starting_policy(task.problem, task.budget, task.settings.seed, number)
    start: FloatArray | None = made.point and made.point(policy, evaluate(task.problem, policy))
    load_adapter(adapter, watch)  # and with it the BLAS that is to be limited
    with one_blas_thread(rescan=True):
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
