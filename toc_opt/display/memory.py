"""What memory would add to the best table, as far as a short search finds."""

from contextlib import suppress

from toc_opt.answers.margins import margin_of, tightened
from toc_opt.answers.pipeline import solve_within
from toc_opt.answers.solution import Solution, remembers
from toc_opt.deadline import Deadline
from toc_opt.errors import InputError
from toc_opt.solvers.settings import Settings
from toc_opt.support.wording import shown

_SECONDS = 1.0
_ENTRIES_PER_SECOND = 500_000


def on_memory(solution: Solution, clock: Deadline) -> list[str]:
    """Return sentences for a table that might be taken for the best policy, and else none."""
    problem, budget, table = solution.problem, solution.budget, solution.evaluation
    core = problem.reduced.core
    has_memory = remembers(problem) or solution.backend == "memory"
    if table is None or core.fresh or has_memory or solution.rules:
        return []
    remedy = "For the best of all policies, with a bound, set memory (--memory)."
    deadline, better = clock.part(1.0, _SECONDS), None
    if core.moves.nnz > _ENTRIES_PER_SECOND * deadline.remaining:
        return ["A policy with memory may do better; there was no time to look.", remedy]
    if margin := margin_of(solution):
        problem, budget = tightened(problem, budget, margin.amounts)
    with suppress(InputError):  # its check may be over a size limit
        better = solve_within(problem, budget, "memory", Settings(deadline), start=solution.table)
    gain = better.evaluation.reward - table.reward if better and better.evaluation else 0.0
    if better is None or table.gap_scale.gap(gain) <= 1e-5:
        return ["A short search found nothing that memory would add.", remedy]
    earns, adds = ("costs", "save") if problem.minimise else ("earns", "add")
    if solution.problem.counts is not None:
        return [
            f"Memory would {adds} about {gain:.3g} in the fitted model, by a short search, before "
            "any wider margin that it needs.",
            remedy,
        ]
    return [
        f"Memory would {adds} at least {gain:.3g}: a short search found a policy with memory that "
        f"{earns} {shown(better.value)} within the same rules.",
        remedy,
    ]
