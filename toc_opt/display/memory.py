"""What memory would add to the best table, as far as a short search finds."""

from toc_opt.answers.pipeline import solve_within
from toc_opt.answers.solution import Solution, remembers
from toc_opt.deadline import Deadline
from toc_opt.display.sentences import adds, earns
from toc_opt.errors import InputError
from toc_opt.problems.classes import outline
from toc_opt.solvers.settings import Settings
from toc_opt.support.wording import shown

_MOST_ENTRIES = 500_000
"""With more transitions than this, even the first step of the search would not be short."""

_LEAST_GAIN = 1e-5
"""A relative gain that is a tenth of the usual gap is not worth a change of policy."""

_REMEDY = "For the best of all policies, with a bound, set memory (--memory)."
_NOTHING_FOUND = "A short search found nothing that memory would add."


def on_memory(solution: Solution, clock: Deadline) -> list[str]:
    """Return sentences for a table that might be taken for the best policy, and else none."""
    core = outline(solution.problem)
    has_memory = remembers(solution.problem) or solution.backend == "memory"
    if solution.policy is None or core.fresh or has_memory or solution.rules:
        return []
    if solution.extension is not None:  # the search would ignore what the user added
        return ["A policy with memory may do better. For a model of those, set max_memory."]
    if core.moves.nnz > _MOST_ENTRIES or clock.passed:
        return ["A policy with memory may do better; there was no time to look.", _REMEDY]
    problem, budget = solution.within_margin()
    settings = Settings(clock.part(1.0))
    try:
        better = solve_within(problem, budget, "memory", settings, start=solution.table)
    except InputError:  # its check may be over a size limit
        return [_NOTHING_FOUND, _REMEDY]
    finding = _on_gain(solution, better)
    if better.cut_short:
        finding += " That search was cut short."
    return [finding, _REMEDY]


def _on_gain(table: Solution, better: Solution) -> str:
    assert table.evaluation is not None
    problem = table.problem
    gain = better.reward - table.reward
    if table.evaluation.gap_scale.gap(gain) <= _LEAST_GAIN:
        return _NOTHING_FOUND
    if problem.counts is not None:
        return (
            f"Memory would {adds(problem)} about {gain:.3g} in the fitted model, by a short "
            "search, before any wider margin that it needs."
        )
    return (
        f"Memory would {adds(problem)} at least {gain:.3g}: a short search found a policy with "
        f"memory that {earns(problem)} {shown(better.value)} within the same rules."
    )
