"""The last changes to a policy: fewer memory values and fewer asks, at next to no loss."""

from collections.abc import Iterator
from dataclasses import replace

from toc_opt.core.core import Core
from toc_opt.deadline import Deadline
from toc_opt.solvers.memory.columns import ColumnPool, TableColumn, TableMixture
from toc_opt.solvers.memory.evaluation import MemoryEvaluation, evaluation_if_any
from toc_opt.solvers.memory.growth import Growth
from toc_opt.solvers.memory.tables import MemoryTable
from toc_opt.solvers.priced.master import Proposal, RestrictedMaster
from toc_opt.support.arrays import FloatArray

_MOST_LOSS = 1.5
"""In allowances: one for the merges, and a half for mixing again to keep the limits."""


def with_fewer_values(
    core: Core, pool: ColumnPool, allowance: float, deadline: Deadline
) -> TableMixture:
    """Return the best mixture, with each table merged for as long as it loses under `allowance`."""
    best = pool.best
    assert best is not None
    small = list(best.columns)
    merging = {
        at: _ever_smaller(core, column.table, pool.multipliers, allowance)
        for at, column in enumerate(best.columns)
    }
    # The tables take turns, since the first merges of each remove the most.
    while merging and not deadline.passed:
        at = next(iter(merging))
        merges = merging.pop(at)
        smaller = next(merges, None)
        if smaller is not None:
            small[at] = smaller
            merging[at] = merges

    # Merging shifts what each table uses, so the old columns may be needed to keep the limits.
    # They are handicapped, so that a small table is preferred where it will do.
    handicapped = [_with_less_reward(column, allowance) for column in pool.master.proposals]
    master = RestrictedMaster[TableColumn].for_core(core, pool.multipliers)
    for columns in (small, small + handicapped):
        master.proposals = columns
        weights = master.feasible_weights(pure=pool.pure)
        if weights is None:
            continue
        mixture = TableMixture.of(columns, weights)
        if mixture.reward >= best.reward - _MOST_LOSS * allowance:
            return mixture
    return best


def _ever_smaller(
    core: Core, table: MemoryTable, prices: FloatArray, allowance: float
) -> Iterator[TableColumn]:
    """Yield the table after each batch of merges. A batch may lose half of what is left to lose."""
    evaluation = evaluation_if_any(core, table)
    if evaluation is None:
        return
    growth = Growth(evaluation)
    while (loss := growth.merge(prices, allowance / 2)) is not None:
        allowance -= max(loss, 0.0)
        yield TableColumn.of(growth.current)


def _with_less_reward(column: TableColumn, amount: float) -> TableColumn:
    totals = column.totals.copy()
    totals[0] -= amount
    return replace(column, totals=totals)


def without_ignored_asks(core: Core, table: MemoryTable, allowance: float) -> MemoryTable:
    """Return the table without asks whose advice it ignores, unless a constraint needs them."""
    fewer = table.without_ignored_asks(core)
    if fewer is table:
        return table
    reward_before = MemoryEvaluation(core, table).reward
    after = MemoryEvaluation(core, fewer)
    keeps_limits = RestrictedMaster[Proposal].for_core(core).keeps_limits(after.totals)
    return fewer if keeps_limits and after.reward >= reward_before - allowance else table
