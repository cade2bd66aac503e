"""The `memory` backend: the best table, then the search, then as little memory as will do."""

import math

from toc_opt.core.evaluation import Evaluation
from toc_opt.deadline import Deadline, Stop
from toc_opt.solvers.auto import run_backend
from toc_opt.solvers.interface import Answer, Task
from toc_opt.solvers.local.ascent import Ascent
from toc_opt.solvers.local.incumbent import Incumbent
from toc_opt.solvers.local.multistart import multistart
from toc_opt.solvers.local.starts import cautious, starting_table
from toc_opt.solvers.memory.column_generation import MemorySearch
from toc_opt.solvers.memory.limited import within_memory
from toc_opt.solvers.memory.tables import MemoryEvaluation, MemoryTable
from toc_opt.solvers.priced import dp
from toc_opt.solvers.settings import Settings
from toc_opt.support.arrays import FloatArray
from toc_opt.support.parallel import one_blas_thread


def _best_table(task: Task, deadline: Deadline) -> tuple[Evaluation | None, FloatArray | None]:
    """Return the best table that `global`'s starts lead to, and its multipliers."""
    # Under the average, growth cannot see which closed class a choice leads to; an ascent can.
    share = 0.4 if task.core.criterion.average else 0.1
    deadline = deadline.part(0.4, max(share * deadline.remaining, 0.5))
    best = Incumbent(task.core, task.keep)
    best.offer(task.start)
    best.offer(starting_table(cautious(task.core)))
    if task.start is None and task.core.deterministic:
        best.offer(
            run_backend("auto", Task(task.core, Settings(deadline, task.settings.gap)))[1].table
        )
        return best.evaluation, None
    if task.start is None:
        multistart(task, best, range(16), deadline.part(0.8))
    if best.table is None or not task.core.rows:
        return best.evaluation, None
    ascent = Ascent(task.core, deadline)
    best.offer(ascent.climb(best.table, tolerance=1e-6))
    return best.evaluation, ascent.prices


def _limited(search: MemorySearch, most: int, deadline: Deadline) -> MemoryTable | None:
    """Return a table of at most so many memory values, if one beats the best without memory."""
    start = MemoryEvaluation(search.core, max(search.best, key=lambda part: part[0])[1])
    best = within_memory(start, most, search.prices, search.allowance, deadline)
    floor = search.table.reward + search.allowance if search.table else -math.inf
    search.reward = floor if best is None else max(best.totals[0], floor)
    return best.table if best and best.totals[0] > floor else None


def _thrifty(search: MemorySearch, table: MemoryTable) -> MemoryTable:
    """Return the table without asks whose advice it ignores, unless a rule needs them."""
    core = search.core
    if (fewer := table.without_ignored_asks(core)) is table:
        return table
    before, after = (MemoryEvaluation(core, x).totals for x in (table, fewer))
    sound = search.mixer.within(after) and after[0] >= before[0] - search.allowance / 100
    return fewer if sound else table


def solve(task: Task) -> Answer:
    """Return the best policy found, and a bound on all policies."""
    task.settings.counts("memory")
    clock, core, most = task.settings.deadline, task.core, task.max_memory
    if core.fresh and not core.deterministic:  # a table is then as good as any policy
        return dp.solve(task)
    with one_blas_thread():
        deadline = clock.part(0.88 if most is None else 0.5)  # the rest is to merge, and to check
        search = MemorySearch(task, *_best_table(task, deadline))
        stop: Stop = "limit" if search.run(deadline) else "time_limit"
        table = search.tidied(clock.part(0.5 if most is None else 0.1))
        if table and most is not None and len(table) > most:
            table = _limited(search, most, clock.part(0.85))
        table = table and _thrifty(search, table)
    if search.closed:
        stop = "infeasible" if search.bound.value == -math.inf else "converged"
    barred = (search.core.open_query != core.open_query).any()  # then no price was sought
    return Answer(
        stop="interrupted" if clock.interrupted else stop,
        formulation="policies with memory",
        table=search.table.table if search.table else None,
        policy=table.policy(core) if table else None,
        bound=search.bound.value,
        bound_source=search.bound.source,
        prices=None if barred or core.deterministic else search.prices,
        tidy=table is not None,
    )


def best_without_draws(task: Task) -> tuple[MemorySearch, MemoryEvaluation | None]:
    """Return a finished search of a core with no constraints, and its best deterministic table."""
    clock = task.settings.deadline
    with one_blas_thread():
        deadline = clock.part(0.88)
        search = MemorySearch(task, *_best_table(task, deadline), draws=False)
        search.run(deadline)
        table = search.tidied(clock.part(0.5))
        return search, MemoryEvaluation(search.core, table) if table else None
