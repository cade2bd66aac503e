"""The tables with memory found so far, as the columns of the master, and their best mixture."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from toc_opt.core.core import Core
from toc_opt.solvers.memory.effort import MASTER_LP_WORK
from toc_opt.solvers.memory.evaluation import MemoryEvaluation
from toc_opt.solvers.memory.tables import MemoryTable
from toc_opt.solvers.priced.master import Proposal, RestrictedMaster
from toc_opt.support.arrays import FloatArray

_MOST_COLUMNS = 60
"""So many of the latest columns are kept, and any older one that the mixture uses."""

_PRICE_ROUNDS_PER_ROW = 2
"""How often the prices may move, and the table follow them, each time that the master settles."""


@dataclass(frozen=True, eq=False, kw_only=True)
class TableColumn(Proposal):
    """A table with memory, and its totals."""

    table: MemoryTable

    @classmethod
    def of(cls, evaluation: MemoryEvaluation) -> "TableColumn":
        return cls(totals=evaluation.totals, table=evaluation.table)


@dataclass(frozen=True, eq=False)
class TableMixture:
    """The policy that draws one of some tables at the start, by their weights."""

    columns: list[TableColumn]
    weights: FloatArray

    @classmethod
    def of(cls, columns: Sequence[TableColumn], weights: FloatArray) -> "TableMixture":
        """Return the mixture of those columns that have any weight."""
        used = np.flatnonzero(weights)
        return cls([columns[at] for at in used.tolist()], weights[used])

    @property
    def reward(self) -> float:
        return float(self.weights @ [column.reward for column in self.columns])

    def table(self) -> MemoryTable:
        """Return the mixture as one table, whose first memory is random."""
        return MemoryTable.mixture([column.table for column in self.columns], self.weights)


class ColumnPool:
    """The master over tables with memory.

    Parameters
    ----------
    pure : bool
        Whether nothing may be drawn at random, so that no tables are mixed either.

    Attributes
    ----------
    master : RestrictedMaster
        Its prices move within a box, and so suit a search that starts from its last table.
    multipliers : ndarray of shape (rows,)
        Those of the best mixture, with no box. They are the best guess at the optimal prices.
    best : TableMixture, optional
        It keeps every row.
    work : float
    """

    def __init__(self, core: Core, prices: FloatArray | None, *, pure: bool) -> None:
        self.pure = pure
        self.master = RestrictedMaster[TableColumn].for_core(core, prices)
        self.multipliers = self.master.prices
        self.best: TableMixture | None = None
        self.work = 0.0
        self._offered: list[TableColumn] = []

    def offer(self, evaluation: MemoryEvaluation) -> None:
        """Hold a table for the master's next round, unless it draws and may not."""
        if not (self.pure and evaluation.table.randomised):
            self._offered.append(TableColumn.of(evaluation))

    def settle(self, least_gain: float, follow: Callable[[FloatArray], None] | None = None) -> None:
        """Reprice, keep the best mixture if it gains at least so much, and forget old columns.

        Where the prices move, `follow` is given a few chances to offer tables that suit them.
        """
        master = self.master
        answered = master.prices

        def respond(prices: FloatArray) -> list[TableColumn]:
            nonlocal answered
            if follow is not None and prices is not answered:
                follow(prices)
            answered = prices
            return self._take_offered()

        master.misses = 0
        rounds = 1 if follow is None else 1 + _PRICE_ROUNDS_PER_ROW * len(master.limits)
        for _ in master.rounds(respond, rounds):
            self.work += MASTER_LP_WORK
            if np.array_equal(master.prices, answered):
                break
        self.keep_best(least_gain)
        self._update_multipliers_and_prune()

    def keep_best(self, least_gain: float) -> None:
        """Keep the best mixture of all that has been offered, if it gains at least so much."""
        self.master.proposals.extend(self._take_offered())
        weights = self.master.feasible_weights(pure=self.pure)
        self.work += MASTER_LP_WORK
        if weights is None:
            return
        mixture = TableMixture.of(self.master.proposals, weights)
        if self.best is None or mixture.reward > self.best.reward + least_gain:
            self.best = mixture

    def _take_offered(self) -> list[TableColumn]:
        offered = self._offered
        self._offered = []
        return offered

    def _update_multipliers_and_prune(self) -> None:
        master = self.master
        kept = set(master.proposals[-_MOST_COLUMNS:])
        if self.best is not None:
            kept.update(self.best.columns)
        solution = master.best_mixture() if len(master.limits) else None
        if solution is not None:
            self.work += MASTER_LP_WORK
            kept.update(TableMixture.of(master.proposals, solution.weights).columns)
            # The multiplier of a broken row is only the fine for breaking it.
            self.multipliers = solution.prices if solution.feasible else master.prices
        master.proposals = [column for column in master.proposals if column in kept]
