"""Column generation over policies with memory (Walraven and Spaan's CGCP).

The best table without memory is the first column. Prices come from the best mixture of the columns,
which is a random first memory. Five activities take turns, as `turns` sets out:

- growing one table with memory, at the master's prices;
- tightening the bound on all policies;
- planning on the priced POMDP, which gives both a bound and a column;
- tracking the beliefs that are reached, which gives both too;
- climbing from further starts, for a better table without memory.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from toc_opt.core.core import Core
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.gaps import DEFAULT_GAP, FINEST_GAP, GapScale
from toc_opt.deadline import Deadline
from toc_opt.reductions.barred_asks import without_barred_asks
from toc_opt.reductions.hidden_kept import with_hidden_kept
from toc_opt.solvers.bounds.all_policies import falling_bounds
from toc_opt.solvers.bounds.driver import Bound
from toc_opt.solvers.interface import Task
from toc_opt.solvers.local.starts import cautious, starting_table
from toc_opt.solvers.memory.columns import ColumnPool
from toc_opt.solvers.memory.effort import evaluation_work, minimising_work
from toc_opt.solvers.memory.evaluation import MemoryEvaluation, evaluation_if_any
from toc_opt.solvers.memory.first_table import TableSearch
from toc_opt.solvers.memory.growth import Growth
from toc_opt.solvers.memory.minimising import minimised
from toc_opt.solvers.memory.planned import PlannerTurns
from toc_opt.solvers.memory.sizes import most_values, most_values_in_column, most_values_like
from toc_opt.solvers.memory.tables import MemoryTable
from toc_opt.solvers.memory.tidying import with_fewer_values
from toc_opt.solvers.memory.tracking import suits_tracking, tracking
from toc_opt.solvers.memory.turns import Activity, take_turns
from toc_opt.support.arrays import FloatArray

_GROWTH_SHARE = 0.3
_BOUND_SHARE = 0.25
_TRACKING_SHARE = 0.25
_STARTS_SHARE = 0.1
_STARTS_SHARE_UNDER_AVERAGE = 0.4
"""The least share of the work for each activity. Under the average, growth cannot see which closed
class a choice leads to, and an ascent can."""

_WORK_PER_ROUND = 5e7
"""Where a task counts rounds, dear ones count for several, so that its work is bounded too."""

_BRIEF_WORK = 6e8
"""A search with no bound and no count of rounds is a brief look, of under a second's work."""

_PATIENCE = 40
"""Rounds without gain, after which the table stops growing."""

_STEPS_PER_ROUND = 6
_STEPS_PER_PRICE = 2
"""Steps of policy iteration after adding values, and after each move of the prices."""

_ROUNDS_WITH_DRAWS = 3
"""A table's draws stand in for memory. Where none are allowed, they go after so many rounds."""

_CLOSED_SHARE = 0.8
"""The search stops at this share of the gap, which leaves the rest for merging values."""

_ALLOWANCE_SHARE = 0.1
"""Of the gap, or of the default gap if that is finer: a gain that is too small to work for."""

_CHANCE_ROUNDING = 1e-14
"""An ascent leaves smaller chances behind, which would count as draws in all that grows from it."""

_NO_GAIN = 0.01
_IDLE_GAIN = 0.1
_TIDYING_LOSS = 3
"""In allowances: a gain that is no reason to change the mixture, one that leaves a round idle, and
what the last merges may lose."""


class MemorySearch:
    """The state of one search for the best of all policies.

    Parameters
    ----------
    deadline : Deadline
        That of the search itself. Progress is reported to the task's.
    draws : bool
        Whether a policy may choose at random. If not, a table serves only to start from.

    Attributes
    ----------
    core : Core
        The task's, in the general form and without the asks that a limit of zero rules out.
    pool : ColumnPool
    bound : Bound
    has_opened : bool
        Whether it has sought a first table. Until then its `gap_scale` is only a guess.
    """

    def __init__(self, task: Task, deadline: Deadline, *, draws: bool = True) -> None:
        self.task = task
        self.deadline = deadline
        self.core = without_barred_asks(with_hidden_kept(task.core))
        self.bound = Bound()
        self.has_opened = False
        self._draws = draws
        self._pure = task.core.deterministic or not draws
        self.pool = ColumnPool(self.core, None, pure=self._pure)
        self._tables = TableSearch(task, deadline)
        self._most_values = most_values(self.core, task.max_memory)
        self._growth: Growth | None = None
        self._controller_reward = -math.inf

    @property
    def table(self) -> Evaluation | None:
        """The best table without memory. It keeps the constraints."""
        return self._tables.best.evaluation

    @property
    def table_reward(self) -> float:
        """What that table earns, where it may be returned."""
        return self._tables.best.reward if self._draws else -math.inf

    @property
    def reward(self) -> float:
        """The most that any policy found so far earns within the constraints."""
        mixture_reward = self.pool.best.reward if self.pool.best else -math.inf
        return max(self.table_reward, mixture_reward, self._controller_reward)

    @property
    def gap_scale(self) -> GapScale:
        size = abs(self.reward) if self.reward > -math.inf else float(self.pool.master.sizes[0])
        if self.table is None:
            return GapScale(size, FINEST_GAP * size)
        of_table = self.table.gap_scale
        return replace(of_table, scale=min(of_table.scale, size) or size)

    @property
    def allowance(self) -> float:
        """A gain that is too small to work for."""
        return _ALLOWANCE_SHARE * self.gap_scale.allowance(min(self.task.settings.gap, DEFAULT_GAP))

    @property
    def no_gain(self) -> float:
        """A gain that is too small to prefer one policy to another."""
        return _NO_GAIN * self.allowance

    def proves(self, reward: float) -> bool:
        """Return whether the bound is within the gap of a reward, or shows that there is none."""
        if self.bound.value == -math.inf:
            return True
        allowed = self.gap_scale.allowance(self.task.settings.gap)
        return self.bound.value - reward <= _CLOSED_SHARE * allowed

    def run(self, planner: PlannerTurns | None) -> None:
        """Work until the gap closes, every activity has ended, or the time is up."""
        if planner is not None and planner.leads:
            # A small POMDP is often solved outright, before any table need be sought.
            planner.take_turn(self.pool.multipliers)
            self._note_claims(planner)
            self._report()
            if planner.proved or self.deadline.passed:
                return
        self._open()
        activities = self._activities(planner)
        self._report()
        if self._is_over(planner):
            return
        most_work = _most_work(self.task)
        for work in take_turns(activities, gap=lambda: self.bound.value - self.reward):
            self._report()
            if work >= most_work or self._is_over(planner):
                return

    def tidied(self, deadline: Deadline) -> MemoryTable | None:
        """Return the best mixture with as few values as lose next to nothing, if memory helps."""
        best = self.pool.best
        if best is None or best.reward <= self.table_reward + self.allowance:
            return None
        most = self.task.max_memory
        if most is not None and len(smallest := minimised(self.core, best.table())) <= most:
            return smallest
        allowance = _TIDYING_LOSS * self.allowance
        spare = self.gap_scale.allowance(self.task.settings.gap) - (self.bound.value - best.reward)
        if spare > 0:  # the gap is closed, and must stay so
            allowance = min(allowance, spare / 2)
        return with_fewer_values(self.core, self.pool, allowance, deadline).table()

    def _is_over(self, planner: PlannerTurns | None) -> bool:
        planner_is_optimal = planner is not None and planner.proved
        return planner_is_optimal or self.proves(self.reward) or self.deadline.passed

    def _report(self) -> None:
        self.task.settings.deadline.report(self.reward, max(self.bound.value, self.reward))

    def _open(self) -> None:
        """Find the first table and its prices, and start growth from it."""
        prices = self._tables.open()
        self.has_opened = True
        self.pool = ColumnPool(self.core, prices, pure=self._pure)
        table = self.table.table if self.table else starting_table(cautious(self.core))
        first = evaluation_if_any(self.core, _with_one_value(self.core, table))
        if first is not None:
            self._grow_from(first)
            self.pool.keep_best(self.no_gain)

    def _grow_from(self, start: MemoryEvaluation) -> None:
        self._growth = Growth(start, self.pool.offer, self.task.settings.seed)

    def _take_in(self, table: MemoryTable, prices: FloatArray) -> float:
        """Add a column, and grow from it if it is the best at some prices. Return the work."""
        work = 0.0
        if len(table) > self._most_values:
            work += minimising_work(self.core, len(table))
            table = minimised(self.core, table)
        if len(table) > most_values_in_column(self.core):
            return work
        evaluation = evaluation_if_any(self.core, table)
        if evaluation is None:
            return work
        own = self._growth.current.priced(prices) if self._growth else -math.inf
        if len(table) <= self._most_values and evaluation.priced(prices) > own + self.allowance:
            self._grow_from(evaluation)
        else:
            self.pool.offer(evaluation)
        work_before = self.pool.work
        self.pool.settle(self.no_gain)
        return work + evaluation_work(evaluation) + self.pool.work - work_before

    def _activities(self, planner: PlannerTurns | None) -> list[Activity]:
        """Return the activities. Each of the generators below yields the work of a turn."""
        activities = [Activity(self._growing(), _GROWTH_SHARE)]
        if self.task.wants_bound:
            bounding = self._bounding()
            # Its first turn is taken even if the time is up, so that there is always a bound.
            first_work = next(bounding)
            activities.append(Activity(bounding, _BOUND_SHARE, work=first_work))
        if planner is not None:
            activities.append(Activity(self._planning(planner), planner.share, work=planner.charge))
        if self.task.wants_bound and suits_tracking(self.core):
            activities.append(Activity(self._tracking(), _TRACKING_SHARE))
        share = _STARTS_SHARE_UNDER_AVERAGE if self.core.criterion.average else _STARTS_SHARE
        activities.append(Activity(self._starting(), share, work=self._tables.work_per_start))
        return activities

    def _growing(self) -> Iterator[float]:
        rounds = 0
        idle_rounds = 0
        most_rounds = self.task.rounds or math.inf
        while self._growth and idle_rounds < _PATIENCE and rounds < most_rounds:
            growth = self._growth
            rounds += 1
            reward_before = self.reward
            work_before = growth.work + self.pool.work
            self._grow_once(growth, rounds, idle_rounds)
            gained = self.reward > reward_before + _IDLE_GAIN * self.allowance
            idle_rounds = 0 if gained else idle_rounds + 1
            yield growth.work + self.pool.work - work_before

    def _grow_once(self, growth: Growth, rounds: int, idle_rounds: int) -> None:
        """Add memory values, improve the rules, merge values, and settle the prices again."""
        prices = self.pool.master.prices
        allowance = self.allowance
        size = growth.size
        room = min(self._most_values, most_values_like(growth.current)) - size
        if room > 0:
            growth.grow(prices, min(room, 2 + size // 3))
        growth.climb(prices, _STEPS_PER_ROUND, allowance / 3, self.deadline)
        if self._pure and growth.current.table.randomised:
            growth.derandomise(prices, adopt=rounds > _ROUNDS_WITH_DRAWS)
        if not self.deadline.passed:
            # Merges may lose ever less while nothing gains. A full table must make room.
            smaller = None if room > 1 else size - size // 8
            growth.merge(prices, allowance / (4 + 4 * idle_rounds), towards=smaller)

        def follow(new_prices: FloatArray) -> None:
            growth.climb(new_prices, _STEPS_PER_PRICE, allowance, self.deadline)

        self.pool.settle(self.no_gain, follow)

    def _bounding(self) -> Iterator[float]:
        bounds = falling_bounds(
            self.task.core, self.deadline, lambda: self.pool.multipliers, lambda: self.allowance
        )
        for bound in bounds:
            self._keep_bound(bound)
            yield bound.work

    def _planning(self, planner: PlannerTurns) -> Iterator[float]:
        if planner.leads:
            yield self._take_in_plan(planner)
        while not planner.has_ended_at(self.pool.multipliers):
            work = planner.take_turn(self.pool.multipliers)
            self._note_claims(planner)
            yield work + self._take_in_plan(planner)

    def _take_in_plan(self, planner: PlannerTurns) -> float:
        if planner.proved or self.deadline.passed:
            return 0.0
        table = planner.new_table(self._most_values)
        return 0.0 if table is None else self._take_in(table, planner.prices)

    def _tracking(self) -> Iterator[float]:
        for turn in tracking(
            self.core, self.deadline, self.pool.multipliers, lambda: self.allowance
        ):
            self._keep_bound(turn.bound)
            yield turn.bound.work + sum(self._take_in(table, turn.prices) for table in turn.tables)

    def _starting(self) -> Iterator[float]:
        while self._tables.starts_left:
            before = self.table
            self._tables.make_starts(1)
            work = self._tables.work_per_start
            if self.table is not None and self.table is not before:
                table = _with_one_value(self.core, self.table.table)
                work += self._take_in(table, self.pool.master.prices)
            yield work

    def _note_claims(self, planner: PlannerTurns) -> None:
        self._keep_bound(planner.bound)
        self._controller_reward = planner.controller_reward

    def _keep_bound(self, bound: Bound) -> None:
        if bound.value < self.bound.value:
            self.bound = bound


def _with_one_value(core: Core, table: PolicyTable) -> MemoryTable:
    """Return a table without memory, kept to the choices that a core leaves open."""
    ask = table.ask * (table.ask > _CHANCE_ROUNDING)
    act = table.act * (table.act > _CHANCE_ROUNDING)
    return MemoryTable.of(PolicyTable.of(core, ask, act))


def _most_work(task: Task) -> float:
    if task.rounds is not None:
        return task.rounds * _WORK_PER_ROUND
    return math.inf if task.wants_bound else _BRIEF_WORK
