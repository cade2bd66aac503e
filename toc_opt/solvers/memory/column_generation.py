"""Column generation over policies with memory (Walraven and Spaan's CGCP).

The best table is the first column. Prices come from the best mixture of the columns, which is a
random first memory. Three kinds of work take turns: growing one table with memory, planning on the
priced POMDP, and tightening the bound on all policies.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.gaps import GapScale
from toc_opt.core.queries import NOBODY
from toc_opt.deadline import Deadline
from toc_opt.errors import NoValueError
from toc_opt.reductions.barred_asks import without_barred_asks
from toc_opt.reductions.hidden_kept import with_hidden_kept
from toc_opt.solvers.bounds.all_policies import Bound, falling_bounds
from toc_opt.solvers.interface import Task
from toc_opt.solvers.local.starts import cautious, starting_table
from toc_opt.solvers.memory.growth import Growth
from toc_opt.solvers.memory.planned import planned
from toc_opt.solvers.memory.tables import MemoryEvaluation, MemoryTable
from toc_opt.solvers.priced.mixing import Mixer
from toc_opt.support.arrays import FloatArray

MOST_MEMORY = 200
_MOST_ENTRIES = 6_000_000
_MOST_CELLS = 30_000_000
_MOST_PLANNED_ENTRIES = 500_000
_CHECKED_PER_SECOND = 300_000
"""Of the time limit: the transitions that can be checked in what is kept back for that."""

_MOST_COLUMNS = 60
_PATIENCE = 40
"""Rounds without gain, after which the table stops growing."""


@dataclass
class _Work:
    """One kind of work, with its time so far and how fast it has lately closed the gap."""

    steps: Iterator[object]
    least_share: float
    spent: float = 0.0
    gained: float = 0.0
    lately: float = 1e-9


class MemorySearch:
    """The state of one solve.

    Parameters
    ----------
    table : Evaluation, optional
        The best table known, which keeps the constraints.
    prices : ndarray, optional
        Its multipliers.
    draws : bool
        Whether a policy may choose at random. If not, the table serves only to start from.
    """

    def __init__(
        self, task: Task, table: Evaluation | None, prices: FloatArray | None, draws: bool = True
    ) -> None:
        self._pure = task.core.deterministic or not draws
        self._growth: Growth | None = None
        self._checkable = _CHECKED_PER_SECOND * min(max(task.settings.deadline.remaining, 5), 100)
        self.task, self.table, self.gap = task, table, task.settings.gap
        self.core = core = without_barred_asks(with_hidden_kept(task.core))
        self.mixer, self.bound = Mixer(core, prices), Bound()
        self.columns: list[MemoryTable] = []
        self.best: list[tuple[float, MemoryTable]] = []
        self.reward = self._floor = table.reward if table and draws else -math.inf
        self.prices, self._slowest = self.mixer.prices, 0.0
        states, signals, actions = core.shape
        self.most = min(
            MOST_MEMORY,
            _MOST_CELLS // (4 * max(core.pairs, states * signals) * actions * min(signals, 8)),
            math.isqrt(_MOST_CELLS // states),
        )
        self.most = max(min(self.most, 8 + 4 * (task.max_memory or self.most)), 1)

    @property
    def gap_scale(self) -> GapScale:
        size = abs(self.reward) if self.reward > -math.inf else float(self.mixer.sizes[0])
        if self.table is None:
            return GapScale(size, 1e-9 * size)
        return replace(own := self.table.gap_scale, scale=min(own.scale, size) or size)

    @property
    def allowance(self) -> float:
        """A gain that is too small to work for."""
        return self.gap_scale.allowance(min(self.gap, 1e-4)) / 10

    @property
    def closed(self) -> bool:
        excess = self.bound.value - self.reward
        return self.bound.value == -math.inf or excess <= 0.8 * self.gap_scale.allowance(self.gap)

    def offer(self, column: MemoryEvaluation) -> None:
        if not (self._pure and column.table.randomised):
            self.columns.append(column.table)
            self.mixer.add(column.totals)

    def settle(self) -> None:
        """Keep the best mixture if it is better, move the prices, and forget old columns."""
        mixer = self.mixer
        if not self.columns:
            return
        weights = mixer.weights(self._pure)
        if (
            weights is not None
            and weights @ mixer.totals[:, 0] > self.reward + self.allowance / 100
        ):
            self.reward = float(weights @ mixer.totals[:, 0])
            self.best = [(weights[at], self.columns[at]) for at in np.flatnonzero(weights)]
        kept = np.arange(len(self.columns)) >= len(self.columns) - _MOST_COLUMNS
        if (master := mixer.reprice()) is not None:
            kept |= master.weights > 0
            self.prices = mixer.prices if master.broken.any() else master.prices
        kept |= False if weights is None else weights > 0
        mixer.totals = mixer.totals[kept]
        self.columns = [self.columns[at] for at in np.flatnonzero(kept)]

    def _first(self) -> MemoryEvaluation | None:
        core, own = self.core, self.table.table if self.table else None
        with suppress(NoValueError):
            table = own or starting_table(cautious(core))
            return MemoryEvaluation(
                core, MemoryTable.of(PolicyTable.of(core, table.ask, table.act))
            )
        return None

    def _most_like(self, worth: MemoryEvaluation) -> int:
        """Return how many values a table like this may have, to be quick to improve and check."""
        most = min(self.most, _MOST_ENTRIES * len(worth.table) // (worth.entries + 1))
        if self.core.shape[1] > 3 and worth.table.ask[:, :, NOBODY + 1 :].any():
            return most
        # Where rules have few next memories, the checker holds the moves of every action.
        return min(most, max(int(self._checkable // (self.core.transition.nnz + 1)), 2))

    def growing(self, deadline: Deadline) -> Iterator[None]:
        """Yield after each round of adding, improving and merging memory values."""
        idle = rounds = 0
        if self._growth is None and (first := self._first()):
            self._growth = Growth(first, self.offer, self.task.settings.seed)
        while (growth := self._growth) and idle < _PATIENCE:
            began, before, prices = deadline.elapsed, self.reward, self.mixer.prices
            size, rounds = len(growth.now.table), rounds + 1
            room = self._most_like(growth.now) - size
            with suppress(NoValueError):
                if room > 0:
                    growth.grow(prices, min(room, 2 + size // 3))
                growth.climb(prices, 6, self.allowance / 3, deadline)
                # A table's draws stand in for memory, so they go only once there is some.
                if self._pure and growth.now.table.randomised:
                    growth.make_sure(prices, adopt=rounds > 3)
                if not deadline.passed:
                    growth.merge(
                        prices,
                        self.allowance / (4 + 4 * idle),
                        None if room > 1 else size - size // 8,
                    )
                self.settle()
                for _ in range(2 * len(prices)):
                    if not deadline.passed and not np.array_equal(prices, self.mixer.prices):
                        growth.climb(prices := self.mixer.prices, 2, self.allowance, deadline)
                        self.settle()
            idle = 0 if self.reward > before + self.allowance / 10 else idle + 1
            self._slowest = max(self._slowest, deadline.elapsed - began)
            yield

    def bounding(self, deadline: Deadline) -> Iterator[None]:
        for bound in falling_bounds(
            self.task.core, deadline, lambda: self.prices, lambda: self.allowance
        ):
            self.bound = min(self.bound, bound)
            yield

    def planning(self, deadline: Deadline) -> Iterator[None]:
        """Yield after each run of the planner, which is longer than the last unless that ended."""
        seconds, solved = 0.1, list[bytes]()
        while (prices := self.prices).tobytes() not in solved:
            part = deadline.part(0.5, seconds)
            table, bound = planned(self.core, prices, self.gap / 4, self.most, part)
            self.bound = min(self.bound, Bound(bound, "the planner, on the priced POMDP"))
            if part.remaining > seconds / 2:
                solved.append(prices.tobytes())
            else:
                seconds *= 2
            with suppress(NoValueError):
                if table and not deadline.passed:
                    self.offer(column := MemoryEvaluation(self.core, table))
                    own = self._growth.now.priced(prices) if self._growth else -math.inf
                    if column.priced(prices) > own + self.allowance:
                        self._growth = Growth(column, self.offer, self.task.settings.seed)
                    self.settle()
            yield

    def run(self, deadline: Deadline) -> bool:
        """Work until the gap closes or the time is up, and return whether the work ran out.

        Each kind of work gets its least share of the time, and the rest goes to the fastest.
        """
        core, works = self.core, [_Work(self.growing(deadline), 0.3)]
        if self.task.wants_bound:
            works.append(_Work(self.bounding(deadline), 0.25))
            next(works[-1].steps)
            small = core.transition.nnz * core.shape[1] <= _MOST_PLANNED_ENTRIES
            if small and not core.criterion.average:
                works.append(_Work(self.planning(deadline), 0.04, spent=0.01))
        while works and not self.closed and deadline.remaining > self._slowest / 2:
            total = sum(work.spent for work in works)
            owed = min(works, key=lambda work: work.spent / work.least_share)
            fastest = max(works, key=lambda work: work.gained / work.lately)
            work = owed if owed.spent <= owed.least_share * total or not fastest.gained else fastest
            began, before = deadline.elapsed, self.bound.value - self.reward
            if next(work.steps, work) is work:
                works.remove(work)
            seconds = deadline.elapsed - began
            gained = before - (self.bound.value - self.reward) if before < math.inf else 0.0
            fading = math.exp(-seconds / (0.1 * deadline.elapsed + 1e-3))
            work.spent, work.lately = work.spent + seconds, work.lately * fading + seconds
            work.gained = work.gained * fading + gained
            self.task.settings.deadline.report(self.reward, max(self.bound.value, self.reward))
        return not works

    def tidied(self, deadline: Deadline) -> MemoryTable | None:
        """Return the best mixture with as few memory values as lose next to nothing."""
        if not self.best or self.reward <= self._floor + self.allowance:
            return None
        slack = self.gap_scale.allowance(self.gap) - (self.bound.value - self.reward)
        allowance = min(3 * self.allowance, slack / 2) if slack > 0 else 3 * self.allowance
        weights, tables = np.array([w for w, _ in self.best]), [table for _, table in self.best]
        mixer, small = Mixer(self.core), list[MemoryTable]()
        for at, table in enumerate(tables):
            left, part = allowance, deadline.part(1 / (len(tables) - at))
            if part.passed:
                return MemoryTable.mixture(tables, weights)
            growth = Growth(MemoryEvaluation(self.core, table), lambda _: None)
            while not part.passed and (loss := growth.merge(self.prices, left / 2)) is not None:
                left -= max(loss, 0)
            mixer.add(growth.now.totals)
            small.append(growth.now.table)
        # Merging shifts what each uses, so the old columns may be needed to keep the limits.
        for count in (0, len(self.columns)):
            mixer.totals = np.vstack([mixer.totals, self.mixer.totals[:count]])
            mixer.totals[len(small) :, 0] -= allowance
            new = mixer.weights(self._pure)
            if new is not None and new @ mixer.totals[:, 0] >= self.reward - 1.5 * allowance:
                tables = [(small + self.columns)[at] for at in np.flatnonzero(new)]
                return MemoryTable.mixture(tables, new[new > 0])
        return MemoryTable.mixture(tables, weights)
