"""The best policy that can be found with a given number of memory values.

A larger table is merged down to size, and improved there at fixed prices. To keep the limits it
would then be mixed with others, but a mixture needs the values of them all. So tables that share
the meaning of their values are blended instead. Last, an ascent on the product of state and memory
polishes the blend.
"""

import math
from collections import deque
from collections.abc import Iterator

import numpy as np

from toc_opt.core.core import Core
from toc_opt.deadline import Deadline
from toc_opt.reductions.memory import FixedMemory
from toc_opt.solvers.local.ascent import Ascent
from toc_opt.solvers.local.incumbent import Incumbent
from toc_opt.solvers.memory.blending import Variant, blends
from toc_opt.solvers.memory.evaluation import MemoryEvaluation, evaluation_if_any
from toc_opt.solvers.memory.growth import Growth
from toc_opt.solvers.memory.tables import MemoryTable
from toc_opt.solvers.memory.time_shares import TimeShares
from toc_opt.solvers.priced.master import Proposal, RestrictedMaster
from toc_opt.support.arrays import FloatArray

_PATIENCE = 60
"""Rounds of adding values and merging them again, without gain, after which that ends."""

_TABLES_TO_FINISH = 3
"""The best few at the first prices are blended and polished, since their order may then change."""

_STEPS_AFTER_MERGING = 2
_STEPS_AT_SIZE = 10
_STEPS_AFTER_ADDING = 4
_STEPS_PER_PRICE = 3
"""Steps of policy iteration."""

_MOST_ADDED = 4
"""Rounds without gain add one value, then two, and so on up to this, and then one again."""

_PRICE_ROUNDS = 12
_PRICE_ROUNDS_PER_ROW = 6

_MOST_PRODUCT_ENTRIES = 1_000_000
_ENTRIES_PER_CHOICE = 10
"""A larger product is not climbed. Each of its choices counts for so many transitions."""

_FIRST_RADIUS = 0.3
_ASCENT_TOLERANCE = 1e-7

_SHRINKING_SHARE = 0.5
_SHRINKING_SHARE_WITHOUT_ROWS = 0.8
_PRICING_SHARE = 0.4
_ASCENT_SHARE = 0.8
"""Each of these stages ends by a count. Should the time run short, it may use only this share of
what is left: the rest is kept back to make its table keep the limits."""


class LimitedSearch:
    """Seeks the best table that has at most so many values and keeps the constraints.

    Parameters
    ----------
    prices : ndarray of shape (rows,)
        The multipliers of the best policy with no limit on memory.
    least_gain : float
        A smaller gain is not worked for.

    Attributes
    ----------
    best : MemoryEvaluation, optional
    """

    def __init__(
        self, core: Core, most: int, prices: FloatArray, least_gain: float, shares: TimeShares
    ) -> None:
        self.core = core
        self.most = most
        self.prices = prices
        self.least_gain = least_gain
        self.best: MemoryEvaluation | None = None
        self._shares = shares
        self._keeps_limits = RestrictedMaster[Proposal].for_core(core).keeps_limits

    def run(self, larger: MemoryTable, deadline: Deadline) -> None:
        """Search from a good table that has too many values."""
        start = evaluation_if_any(self.core, larger)
        if start is None:
            return
        share = _SHRINKING_SHARE if self.core.rows else _SHRINKING_SHARE_WITHOUT_ROWS
        with self._shares.part(deadline, share) as part:
            finalists = deque(self._ever_better(start, part), maxlen=_TABLES_TO_FINISH)
        for finalist in reversed(finalists):
            blend = self._blend(finalist, deadline) if self.core.rows else finalist
            if deadline.passed:
                return
            with self._shares.part(deadline, _ASCENT_SHARE) as part:
                self._polish(blend.table, part)
            if deadline.passed:
                return

    def offer(self, evaluation: MemoryEvaluation) -> None:
        """Keep a table if it is allowed, and the best so far."""
        table = evaluation.table
        if len(table) > self.most or (self.core.deterministic and table.randomised):
            return
        is_better = self.best is None or evaluation.reward > self.best.reward
        if is_better and self._keeps_limits(evaluation.totals):
            self.best = evaluation

    def _ever_better(
        self, start: MemoryEvaluation, deadline: Deadline
    ) -> Iterator[MemoryEvaluation]:
        """Yield ever better tables of the size wanted, by adding values and merging them again."""
        growth = Growth(start, self.offer)
        record = -math.inf
        idle_rounds = 0
        while idle_rounds < _PATIENCE and self._merge_to_size(growth, deadline):
            growth.climb(self.prices, _STEPS_AT_SIZE, self.least_gain, deadline)
            total = growth.current.priced(self.prices)
            idle_rounds = 0 if total > record + self.least_gain else idle_rounds + 1
            if total > record:
                record = total
                yield growth.current
            if deadline.passed:
                return
            growth.grow(self.prices, 1 + idle_rounds % _MOST_ADDED)
            growth.climb(self.prices, _STEPS_AFTER_ADDING, self.least_gain, deadline)

    def _merge_to_size(self, growth: Growth, deadline: Deadline) -> bool:
        """Merge a few values at a time, or many once the time is up; return whether that worked."""
        while (size := growth.size) > self.most:
            goal = size // 2 if deadline.passed else size - 1 - size // 5
            if growth.merge(self.prices, 0.0, towards=max(goal, self.most)) is None:
                return False
            growth.climb(self.prices, _STEPS_AFTER_MERGING, self.least_gain, deadline)
        return True

    def _blend(self, start: MemoryEvaluation, deadline: Deadline) -> MemoryEvaluation:
        """Return a blend of a table's variants that keeps the limits, or nearly does."""
        with self._shares.part(deadline, _PRICING_SHARE) as part:
            master = self._variants(start, part)
        if self.core.deterministic:
            return start
        blend = start
        for blend in blends(self.core, master, deadline):
            self.offer(blend)
        return blend

    def _variants(self, start: MemoryEvaluation, deadline: Deadline) -> RestrictedMaster[Variant]:
        """Return a master that holds what a table becomes as it follows the master's prices."""
        master = RestrictedMaster[Variant].for_core(self.core, self.prices)
        met: list[MemoryEvaluation] = []
        growth = Growth(start, met.append)

        def respond(prices: FloatArray) -> list[Variant]:
            growth.climb(prices, _STEPS_PER_PRICE, 0.0, deadline)
            for evaluation in met:
                self.offer(evaluation)
            variants = [Variant(totals=each.totals, evaluation=each) for each in met]
            met.clear()
            return variants

        for _ in master.rounds(respond, _PRICE_ROUNDS + _PRICE_ROUNDS_PER_ROW * len(self.prices)):
            if deadline.passed:
                break
        return master

    def _polish(self, table: MemoryTable, deadline: Deadline) -> None:
        """Offer a local optimum of the product of state and memory, which may draw at random."""
        core = self.core
        entries = max(core.transition.nnz, _ENTRIES_PER_CHOICE * math.prod(core.shape))
        if len(table) ** 2 * entries > _MOST_PRODUCT_ENTRIES:
            return
        # The product starts in its first memory, so the likeliest start goes first.
        order = np.argsort(-table.start, kind="stable")
        table = table.regrouped(np.tile(order[:, None], len(core.states)), np.argsort(order))
        fixed = FixedMemory(core, len(table))
        start = fixed.table(table.ask, table.choices)
        repaired = Incumbent(fixed.core)
        repaired.offer(Ascent(fixed.core, deadline).climb(start, _FIRST_RADIUS, _ASCENT_TOLERANCE))
        if repaired.table is None:
            return
        ask = repaired.table.ask.reshape(table.ask.shape)
        polished = MemoryTable(fixed.start, ask, fixed.choices(repaired.table))
        if evaluation := evaluation_if_any(core, polished):
            self.offer(evaluation)
