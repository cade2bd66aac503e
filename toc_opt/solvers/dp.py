"""The `dp` backend: exact dynamic programming for fresh problems with one constraint."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from toc_opt.parallel import one_blas_thread
from toc_opt.policies.constraints import Constraint, constraints_of
from toc_opt.policies.evaluation import NeverEndsError
from toc_opt.solvers.interface import Answer, Task
from toc_opt.solvers.prices import Mix, PriceSearch
from toc_opt.solvers.probes import PRECISION


def answer_of(search: PriceSearch, mix: Mix | None, limit: float, priced: bool) -> Answer:
    """Return what the search has proved at a limit; `priced` if that limit is the budget."""
    bound = search.bound(limit)
    source = "Bellman residuals at the price of the constraint"
    details = {"prices": len(search.probes)}
    if bound == -float("inf"):
        return Answer("infeasible", "price search", None, bound, source, details=details)
    if mix is None:  # cut short: the thriftiest policy so far may yet be repaired
        least = min(search.probes, key=lambda probe: probe.use)
        mix = Mix(least, least, 0.0)
    over, under = mix.over, mix.under
    slope = 0.0 if over is under else max((over.reward - under.reward) / (over.use - under.use), 0)
    policy, visits = search.policy(mix)
    return Answer(
        search.watch.stop("converged"),
        "price search",
        policy,
        bound,
        source,
        mix.reward,
        slope if priced else None,
        details=details,
        visits=visits,
        tidy=True,
    )


def under_each_constraint(task: Task) -> Iterator[Answer]:
    """Solve under each constraint alone. Every bound holds under all of them."""
    constraints: Sequence[Constraint | None] = constraints_of(task.problem, task.budget)
    return (_under(task, constraint) for constraint in constraints or [None])


def _under(task: Task, constraint: Constraint | None) -> Answer:
    limit = constraint.limit if constraint else 0.0
    search = PriceSearch(task.problem, constraint, task.settings.watch)
    try:
        with one_blas_thread():
            mix = search.solve(limit, PRECISION)
            mix = mix and search.narrowed(mix, limit)
    except NeverEndsError:
        return replace(answer_of(search, search.mix(limit), limit, False), stop="limit")
    return answer_of(search, mix, limit, constraint is not None and constraint.kind == "budget")


def solve(task: Task) -> Answer:
    """Return the optimal policy, which randomises in at most one state."""
    task.settings.counts("dp")
    (answer,) = under_each_constraint(task)
    if answer.stop != "limit":
        return answer
    # Looping earns budget at a price this high, and policy iteration cannot value that.
    from toc_opt.solvers.outside import solve_with

    return solve_with("highs", task)
