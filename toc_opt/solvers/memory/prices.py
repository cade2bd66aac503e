"""What one more unit of each limit is worth to a policy with memory.

The responses that `priced.right_slopes` needs come from a local search. So these prices are local
too: they are what the policies that it finds would gain.
"""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.evaluation import Evaluation
from toc_opt.deadline import Deadline
from toc_opt.errors import NoValueError
from toc_opt.reductions.hidden_kept import with_hidden_kept
from toc_opt.reductions.memory import FixedMemory
from toc_opt.solvers.memory.column_generation import MemorySearch
from toc_opt.solvers.memory.columns import TableColumn
from toc_opt.solvers.memory.evaluation import MemoryEvaluation, evaluation_if_any
from toc_opt.solvers.memory.growth import Growth
from toc_opt.solvers.memory.sizes import most_values
from toc_opt.solvers.memory.tables import MemoryTable
from toc_opt.solvers.memory.tracking import suits_tracking, tracking
from toc_opt.solvers.priced.linearised import LinearisedTable
from toc_opt.solvers.priced.right_slopes import Prices, mixture_moves, right_slopes, unique_prices
from toc_opt.support.arrays import FloatArray

_MOST_WORK = 3e8
"""For all responses together: about a third of a second."""

_FEW_ASKS = 1e-3
"""A limit so small that its optimum mixes never asking with the policy whose asks gain most."""

_ROUNDS = 2
_ADDED_VALUES = 3
_STEPS = 4
"""In each round, a response adds so many memory values and takes so many steps of improvement."""

_MOST_PRODUCT_ENTRIES = 1_000_000
"""The gradients over a larger product of state and memory would take seconds."""


def prices_of_search(search: MemorySearch, deadline: Deadline) -> Prices | None:
    """Return the prices at the best mixture of a search, if they can be found."""
    pool = search.pool
    mixture = pool.best
    if mixture is None:
        return None
    master = pool.master
    core = with_hidden_kept(search.task.core)
    multipliers = pool.multipliers
    # A limit of zero closes the asks that it covers, and so the search had no multiplier for it.
    has_closed_asks = (search.core.open_query != core.open_query).any()
    if has_closed_asks:
        multipliers = master.unit_prices
    else:
        room = master.limits - mixture.weights @ [column.use for column in mixture.columns]
        moves = mixture_moves(mixture.columns, mixture.weights)
        if unique := unique_prices(multipliers, room=room, moves=moves, sizes=master.sizes):
            return unique

    responses = _Responses(core, search, deadline)
    if has_closed_asks and suits_tracking(core):
        responses.columns += _tracked_columns(core, search, multipliers, deadline)
    prices = right_slopes(
        responses.columns,
        responses.at,
        multipliers,
        limits=master.limits,
        sizes=master.sizes,
        deadline=Deadline(),  # once the responses end, the columns so far give the slopes
        least_gain=search.no_gain,
    )
    return None if has_closed_asks and responses.ran_out else prices


def _tracked_columns(
    core: Core, search: MemorySearch, multipliers: FloatArray, deadline: Deadline
) -> list[TableColumn]:
    """Return the policies that tracking finds with a few asks allowed.

    The best first ask may come after a long wait, which growth from never asking does not find.
    """
    looser = [
        replace(each, limit=_FEW_ASKS) if each.limit == 0 and each.side > 0 else each
        for each in core.constraints
    ]
    columns = []
    work = 0.0
    for turn in tracking(core.constrained(looser), deadline, multipliers, lambda: search.no_gain):
        evaluations = (evaluation_if_any(core, table) for table in turn.tables)
        columns += [TableColumn.of(each) for each in evaluations if each is not None]
        work += turn.bound.work
        if work > _MOST_WORK or deadline.passed:
            break
    return columns


def prices_at_fixed_memory(core: Core, table: MemoryTable, deadline: Deadline) -> Prices | None:
    """Return the prices at a table that may have no more memory values than it has."""
    if len(table) ** 2 * max(core.transition.nnz, math.prod(core.shape)) > _MOST_PRODUCT_ENTRIES:
        return None
    fixed = FixedMemory(with_hidden_kept(core), len(table))
    product = replace(fixed.core, initial=np.outer(table.start, core.initial).ravel())
    with suppress(NoValueError):
        evaluation = Evaluation(product, fixed.table(table.ask, table.choices))
        return LinearisedTable(evaluation).prices(deadline)
    return None


class _Responses:
    """Grows the best tables so far at some multipliers, while the work and the time last."""

    def __init__(self, core: Core, search: MemorySearch, deadline: Deadline) -> None:
        self.columns = list(search.pool.master.proposals)
        self._core = core
        self._keeps_limits = search.pool.master.keeps_limits
        self._deadline = deadline
        self._least_gain = search.no_gain
        self._seed = search.task.settings.seed
        self._most_values = search.task.max_memory or most_values(core, None)
        self._work = 0.0

    @property
    def ran_out(self) -> bool:
        return self._work > _MOST_WORK or self._deadline.passed

    def at(self, multipliers: FloatArray) -> list[TableColumn]:
        """Return what grows from the best table, and from the best that is beyond the limits."""
        weights = np.append(1.0, -multipliers)
        ranked = sorted(self.columns, key=lambda column: -float(weights @ column.totals))
        beyond = [column for column in ranked if not self._keeps_limits(column.totals)]
        starts = dict.fromkeys([*ranked[:1], *beyond[:1]])
        new = [grown for start in starts for grown in self._grown(start.table, multipliers)]
        self.columns.extend(new)
        return new

    def _grown(self, table: MemoryTable, multipliers: FloatArray) -> list[TableColumn]:
        start = None if self.ran_out else evaluation_if_any(self._core, table)
        if start is None:
            return []
        met: list[MemoryEvaluation] = []
        growth = Growth(start, met.append, self._seed + len(self.columns))
        for _ in range(_ROUNDS):
            room = min(self._most_values - growth.size, _ADDED_VALUES)
            if room > 0:
                growth.grow(multipliers, room)
            growth.climb(multipliers, _STEPS, self._least_gain, self._deadline)
        self._work += growth.work
        return [TableColumn.of(evaluation) for evaluation in met[1:]]
