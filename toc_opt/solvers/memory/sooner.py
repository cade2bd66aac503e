"""Among optimal policies with memory, one that ends soon, as `wandering` sets out."""

from dataclasses import replace

from toc_opt.deadline import Deadline
from toc_opt.solvers.memory.column_generation import MemorySearch
from toc_opt.solvers.memory.evaluation import evaluation_if_any
from toc_opt.solvers.memory.planned import PlannerTurns, suits_planner
from toc_opt.solvers.memory.tables import MemoryTable
from toc_opt.solvers.wandering import TieBreak, Timed, may_wander, with_step_cost

_PLANNER_SHARE = 0.7
"""Of the work. It follows a long path to the end at once, where growth adds a step at a time."""

_ROUNDS = 40
"""For each cost that is tried: a second or two, since a bound need not be proved again."""


def soonest_table(
    search: MemorySearch, table: MemoryTable | None, deadline: Deadline
) -> MemoryTable | None:
    """Return the outcome of a search, or a sooner one. None stands for its table without memory."""
    core = search.core
    task = search.task
    if not may_wander(core.criterion, core.pairs) or not task.wants_bound:
        return table

    def timed(candidate: MemoryTable) -> Timed[MemoryTable | None] | None:
        evaluation = evaluation_if_any(core, candidate)
        if evaluation is None:
            return None
        return Timed(candidate, evaluation.reward, float(evaluation.visits.sum()))

    def solve_at(cost: float) -> Timed[MemoryTable | None] | None:
        settings = replace(task.settings, deadline=deadline)
        costly = task.restricted(with_step_cost(task.core, cost))
        again = MemorySearch(replace(costly, settings=settings, rounds=_ROUNDS), deadline)
        planner = None
        if suits_planner(again.core):
            planner = PlannerTurns(again.core, deadline, settings.gap, seed=settings.seed)
            planner.leads = True
            planner.share = _PLANNER_SHARE
            planner.charge = 0.0
        again.run(planner)
        other = again.tidied(deadline)
        if other is None and again.table is not None:
            other = MemoryTable.of(again.table.table)
        if other is None or len(other) > (task.max_memory or len(other)):
            return None
        return timed(other)

    found: Timed[MemoryTable | None] | None = None
    if table is not None:
        found = timed(table)
    elif search.table is not None:
        found = Timed(None, search.table.reward, search.table.steps)
    if found is None:
        return table
    tie_break = TieBreak(
        mdp=core.mdp,
        reward=core.reward,
        bound=search.bound.value,
        scale=search.gap_scale,
        gap=task.settings.gap,
        deadline=deadline,
    )
    return tie_break.soonest(found, solve_at)
