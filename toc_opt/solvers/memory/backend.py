"""The `memory` backend: the search, and then as little memory as will do."""

import math

from toc_opt.deadline import Deadline, Stop
from toc_opt.solvers.interface import Answer, Task
from toc_opt.solvers.memory.alike import without_lottery
from toc_opt.solvers.memory.column_generation import MemorySearch
from toc_opt.solvers.memory.evaluation import MemoryEvaluation
from toc_opt.solvers.memory.limited import LimitedSearch
from toc_opt.solvers.memory.planned import PlannerTurns, suits_planner
from toc_opt.solvers.memory.prices import prices_at_fixed_memory, prices_of_search
from toc_opt.solvers.memory.sooner import soonest_table
from toc_opt.solvers.memory.tables import MemoryTable
from toc_opt.solvers.memory.tidying import without_ignored_asks
from toc_opt.solvers.memory.time_shares import TimeShares
from toc_opt.solvers.priced import dp
from toc_opt.solvers.priced.right_slopes import Prices
from toc_opt.support.parallel import one_blas_thread

_SEARCH_SHARE = 0.88
TIDYING_SHARE = 0.5
_PRICES_SHARE = 0.3
"""Of the time that is left at each stage. The rest is kept back to merge values, and to check."""

_SEARCH_SHARE_IF_LARGE = 0.8
_LARGE_TRANSITIONS = 500_000
"""With so many transitions, checking a policy with memory takes seconds."""

_SEARCH_SHARE_IF_LIMITED = 0.5
_TIDYING_SHARE_IF_LIMITED = 0.1
_LIMITED_SHARE = 0.85
"""Under `max_memory` there are two solves: one for the bound, and one for a table of that size."""


def solve(task: Task) -> Answer:
    """Return the best policy found, and a bound on all policies."""
    task.settings.checked_options("memory")
    core = task.core
    if core.fresh and not core.deterministic:  # a table is then as good as any policy
        return dp.solve(task)
    deadline = task.settings.deadline
    most = task.max_memory
    shares = TimeShares()
    with one_blas_thread():
        search = _searched(task, shares)
        reward = search.reward
        share = TIDYING_SHARE if most is None else _TIDYING_SHARE_IF_LIMITED
        with shares.part(deadline, share) as part:
            table = search.tidied(part)
        is_limited = table is not None and most is not None and len(table) > most
        if table is not None and most is not None and is_limited:
            limited = _limited(search, most, shares)
            table = limited.table if limited else None
            reward = limited.reward if limited else search.table_reward
        with shares.part(deadline, TIDYING_SHARE) as part:
            table = soonest_table(search, table, part)
        if table is not None and task.wants_bound:
            with shares.part(deadline, TIDYING_SHARE) as part:
                table = without_lottery(search, table, part)
        if table is not None:
            table = without_ignored_asks(search.core, table, search.no_gain)
        prices = _prices(search, table, is_limited=is_limited)

    return Answer(
        stop=_stop(search, reward, deadline, shares),
        formulation="policies with memory",
        table=search.table.table if search.table else None,
        policy=None if table is None else table.policy(core),
        bound=search.bound.value,
        bound_source=search.bound.source,
        multipliers=prices.multipliers if prices else None,
        prices=prices.slopes if prices else None,
        tidy=table is not None,
    )


def search_share(task: Task) -> float:
    """Return the share of the time limit after which the search must stop."""
    if task.max_memory is not None:
        return _SEARCH_SHARE_IF_LIMITED
    return _SEARCH_SHARE_IF_LARGE if task.core.moves.nnz > _LARGE_TRANSITIONS else _SEARCH_SHARE


def _searched(task: Task, shares: TimeShares) -> MemorySearch:
    """Return a search over all policies that has run."""
    settings = task.settings
    with shares.part(settings.deadline, search_share(task)) as part:
        search = MemorySearch(task, part)
        planner = None
        if task.wants_bound and suits_planner(search.core):
            planner = PlannerTurns(search.core, part, settings.gap, seed=settings.seed)
        search.run(planner)
    if planner is not None and planner.cut_short:
        shares.cut_short = True
    return search


def _limited(search: MemorySearch, most: int, shares: TimeShares) -> MemoryEvaluation | None:
    """Return a table of at most so many memory values, if one beats the best without memory."""
    mixture = search.pool.best
    assert mixture is not None
    heaviest = mixture.columns[int(mixture.weights.argmax())].table
    limited = LimitedSearch(search.core, most, search.pool.multipliers, search.allowance, shares)
    with shares.part(search.task.settings.deadline, _LIMITED_SHARE) as part:
        limited.run(heaviest, part)
    if limited.best is None or limited.best.reward <= search.table_reward + search.allowance:
        return None
    return limited.best


def _prices(search: MemorySearch, table: MemoryTable | None, *, is_limited: bool) -> Prices | None:
    """Return the prices of the search, or those at the table where `max_memory` holds it back."""
    task = search.task
    if task.core.deterministic or not task.core.rows:
        return None
    deadline = task.settings.deadline.part(_PRICES_SHARE)
    if not is_limited:
        return prices_of_search(search, deadline)
    if table is None and search.table is not None:
        table = MemoryTable.of(search.table.table)
    return None if table is None else prices_at_fixed_memory(task.core, table, deadline)


def _stop(search: MemorySearch, reward: float, deadline: Deadline, shares: TimeShares) -> Stop:
    if deadline.interrupted:
        return "interrupted"
    if search.bound.value == -math.inf:
        return "infeasible"
    if shares.cut_short:
        return "time_limit"
    return "converged" if search.proves(reward) else "limit"
