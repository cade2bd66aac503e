"""The `rlt` and `sdp` backends: a bound from a relaxation, and a policy rounded from it."""

from dataclasses import replace

from toc_opt.errors import InputError
from toc_opt.models.catalogue import formulate
from toc_opt.models.moments import estimate
from toc_opt.policies.constraints import constraints_of
from toc_opt.solvers.ascent import Ascent
from toc_opt.solvers.incumbent import Incumbent
from toc_opt.solvers.interface import Answer, Settings, Task
from toc_opt.solvers.local import starting_policy
from toc_opt.solvers.outside import solve_formulation

_MOST_DENSE_FOR_INTERIOR_POINT = 3e7


def _solve(adapter: str, name: str, task: Task, settings: Settings) -> Answer:
    """Solve the relaxation, leaving a little time to climb from the policy of its first moments."""
    watch = settings.watch
    made = formulate(task.problem, task.budget, name)
    built = watch.elapsed
    answer = solve_formulation(adapter, made, replace(settings, watch=watch.part(0.9)))
    best = Incumbent(task.problem, task.budget)
    start = answer.policy or starting_policy(task.problem, task.budget, 0, 0)
    best.offer(start)
    best.offer(Ascent(task.problem, constraints_of(task.problem, task.budget), watch).climb(start))
    return replace(answer, policy=best.policy, build_seconds=built)


def solve_rlt(task: Task) -> Answer:
    """Solve the RLT relaxation with HiGHS, whose options these are."""
    return _solve("highs", "rlt", task, task.settings)


def solve_sdp(task: Task) -> Answer:
    """Solve the moment relaxation. Options are `order`, `solver`, and the solver's own."""
    from toc_opt.solvers.through_cvxpy import installed

    order = task.settings.count("order", 1)
    if order > 2:
        raise InputError(f"the option order is {order}; expected 1 or 2")
    small = estimate(task.problem, order).dense <= _MOST_DENSE_FOR_INTERIOR_POINT
    usual = "SCS" if not small else "MOSEK" if "MOSEK" in installed() else "CLARABEL"
    options = {key: value for key, value in task.settings.options.items() if key != "order"}
    solver = str(options.pop("solver", usual))
    settings = replace(task.settings, options=options, solver=solver)
    answer = _solve("through_cvxpy", "sdp" if order == 1 else "sdp2", task, settings)
    return replace(answer, details={**answer.details, "solver": solver.upper()})
