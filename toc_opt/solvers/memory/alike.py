"""A policy that treats all units alike, in place of one that draws lots at the start.

A lottery gives each unit one of several tables for good. Where those tables come to the same
belief, any of their rules is as good there as the others, so the draw can be made there, anew each
time. If each rule is drawn in proportion to its visits, every total stays as it was: the same
occupation has a stationary policy, as in any constrained MDP.

So the tables are run side by side for as long as they agree, joined again where they come back to
a belief that they shared, and blended. Beliefs only guide this. The blend is evaluated exactly.
"""

import heapq
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from scipy.sparse.csgraph import connected_components

from toc_opt.core.core import Core
from toc_opt.deadline import Deadline
from toc_opt.solvers.memory.blending import Variant, blends
from toc_opt.solvers.memory.column_generation import MemorySearch
from toc_opt.solvers.memory.evaluation import (
    MemoryEvaluation,
    evaluation_if_any,
    point_moves,
    reached_points,
)
from toc_opt.solvers.memory.sizes import most_values_in_column
from toc_opt.solvers.memory.tables import MemoryTable
from toc_opt.solvers.priced.master import Proposal, RestrictedMaster
from toc_opt.support.arrays import FloatArray, IntArray, normalised

_JOINING_DISTANCES = (1e-6, 0.05, math.inf)
"""How far apart, in total, two beliefs may be for tables to join there. The first is rounding, and
loses nothing. Where advice is noisy no belief comes back exactly, so the others are tried next."""

_MOST_LINKS = 20_000
"""Of the tables side by side, by memory, state and signal. Each takes a step in Python."""

_MOST_TRANSITIONS = 5_000_000
"""Memory values times the core's. With more, each of many evaluations would take a second."""

_MOST_GROWTH = 2
"""The tables side by side may have so many times the memory values of the lottery."""

_TRACE = 1e-12
"""Added to a belief, so that it can be updated on anything that its memory value may meet."""

_SPARE_SHARE = 0.9
"""Of what is left of the gap. The rest keeps the check's own rounding from reopening it."""

_DROPPED = -1

_Joint: TypeAlias = tuple[int, ...]
"""The memory value of each table, or `_DROPPED` for one that would have done otherwise."""


def without_lottery(search: MemorySearch, table: MemoryTable, deadline: Deadline) -> MemoryTable:
    """Return a table with one first memory that is as good within the gap, or else the same."""
    core = search.core
    is_large = len(table) * core.transition.nnz > _MOST_TRANSITIONS
    if np.count_nonzero(table.start) == 1 or is_large:
        return table
    lottery = evaluation_if_any(core, table)
    if lottery is None:
        return table
    least_reward = _least_reward(search, lottery.reward)
    most_values = search.task.max_memory or most_values_in_column(core)
    keeps_limits = RestrictedMaster[Proposal].for_core(core).keeps_limits

    as_good = []
    for candidate in _candidates(search, table, most_values, deadline):
        is_allowed = len(candidate.table) <= most_values and keeps_limits(candidate.totals)
        if is_allowed and candidate.reward >= least_reward and _draws_recur(candidate):
            as_good.append(candidate)
    if not as_good:
        return table
    next_to_best = max(candidate.reward for candidate in as_good) - search.no_gain
    return min((each.table for each in as_good if each.reward >= next_to_best), key=len)


def _least_reward(search: MemorySearch, reward: float) -> float:
    """Return the least that is as good as a reward. A gap that is closed must stay so."""
    allowed = search.gap_scale.allowance(search.task.settings.gap)
    spare = allowed - (search.bound.value - reward)
    return reward - _SPARE_SHARE * (spare if spare >= 0 else allowed)


def _candidates(
    search: MemorySearch, lottery: MemoryTable, most_values: int, deadline: Deadline
) -> Iterator[MemoryEvaluation]:
    """Yield tables with one first memory: each of the lottery's alone, and then blends of them."""
    core = search.core
    for first in np.flatnonzero(lottery.start).tolist():
        alone = _from(core, lottery, first)
        if not deadline.passed and (evaluation := evaluation_if_any(core, alone)):
            yield evaluation
    if lottery.has_random_rules:
        return
    most_values = min(most_values, _MOST_GROWTH * len(lottery))
    for distance in _JOINING_DISTANCES:
        if deadline.passed:
            return
        tables = _SideBySide(core, lottery, distance).tables(most_values, deadline)
        evaluations = [evaluation_if_any(core, table) for table in tables]
        master = RestrictedMaster[Variant].for_core(core, search.pool.multipliers)
        master.proposals = [
            Variant(totals=each.totals, evaluation=each) for each in evaluations if each
        ]
        if master.proposals:
            yield from blends(core, master, deadline)


def _from(core: Core, lottery: MemoryTable, first: int) -> MemoryTable:
    """Return the table that one first memory leads to, without the values of the others."""
    table = replace(lottery, start=np.eye(1, len(lottery), first)[0])
    kept = np.flatnonzero(reached_points(core, table).any(axis=1))
    target = np.zeros(len(table), dtype=int)
    target[kept] = np.arange(len(kept))
    return table.regrouped(np.tile(kept[:, None], len(core.states)), target)


def _draws_recur(evaluation: MemoryEvaluation) -> bool:
    """Return whether every rule that draws can come round again. Any other is a lottery too."""
    core = evaluation.core
    table = evaluation.table
    moves = point_moves(core, table)
    moves.sum_duplicates()
    _, component = connected_components(moves, connection="strong")
    on_a_cycle = (np.bincount(component)[component] > 1) | (moves.diagonal() > 0)
    reached = reached_points(core, table)
    is_used = reached @ core.by_state.T > 0
    recurs = (reached & on_a_cycle.reshape(reached.shape)) @ core.by_state.T > 0

    heard = table.ask[:, :, core.queries.of_signal] > 0
    mixes_choices = np.diff(table.choices.indptr).reshape(heard.shape) > 1
    draws = (table.ask.max(axis=2) < 1) | (mixes_choices & heard & core.possible).any(axis=2)
    return not (draws & is_used & ~recurs).any()


class _SideBySide:
    """Numbers the joint memory values of a lottery's tables, those that most tables share first."""

    def __init__(self, core: Core, lottery: MemoryTable, distance: float) -> None:
        states, signals, actions = core.shape
        self._core = core
        self._distance = distance
        self._query = lottery.ask.argmax(axis=2)
        choice = lottery.choices.indices.reshape(len(lottery), states, signals)
        self._next_memory, self._action = np.divmod(choice, actions)
        hearings = core.signal_matrix.T @ reached_points(core, lottery).T
        is_asked = core.queries.of_signal == self._query[:, :, None]
        self._is_used = (hearings.T.reshape(choice.shape) > 0) & is_asked

        self._joints: list[_Joint] = []
        self._beliefs: list[FloatArray] = []
        self._numbers: dict[_Joint, int] = {}
        self._holding: dict[tuple[int, int], list[int]] = {}  # by table and its memory value
        self._waiting: list[tuple[int, int]] = []
        self._links: dict[tuple[int, int, int, int], int] = {}  # by table, joint, state and signal
        self._add(tuple(np.flatnonzero(lottery.start).tolist()), core.initial)

    def tables(self, most_values: int, deadline: Deadline) -> list[MemoryTable]:
        """Return each table over the joint memory values, or none if those are too many."""
        while self._waiting:
            too_many = len(self._joints) > most_values or len(self._links) > _MOST_LINKS
            if too_many or deadline.passed:
                return []
            _, number = heapq.heappop(self._waiting)
            self._link(number)
        return [self._table(which) for which in range(len(self._joints[0]))]

    def _add(self, joint: _Joint, belief: FloatArray) -> int:
        number = len(self._joints)
        self._numbers[joint] = number
        self._joints.append(joint)
        self._beliefs.append(belief)
        for held in enumerate(joint):
            self._holding.setdefault(held, []).append(number)
        heapq.heappush(self._waiting, (joint.count(_DROPPED), number))
        return number

    def _link(self, number: int) -> None:
        """Find what follows each rule of each table at one joint value."""
        joint = self._joints[number]
        agreeing: dict[tuple[int, int, int], list[int]] = {}
        for which, memory in enumerate(joint):
            if memory != _DROPPED:
                for state, signal in np.argwhere(self._is_used[memory]).tolist():
                    step = (state, signal, int(self._action[memory, state, signal]))
                    agreeing.setdefault(step, []).append(which)
        for (state, signal, action), tables in agreeing.items():
            after = [_DROPPED] * len(joint)
            for which in tables:
                after[which] = int(self._next_memory[joint[which], state, signal])
            belief = self._belief_after(self._beliefs[number], state, signal, action)
            target = self._joined(tuple(after), belief)
            for which in tables:
                self._links[which, number, state, signal] = target

    def _belief_after(self, belief: FloatArray, state: int, signal: int, action: int) -> FloatArray:
        core = self._core
        pairs = np.arange(core.first_pair[state], core.first_pair[state + 1])
        weights = normalised((belief[pairs] + _TRACE) * core.says[pairs, signal])
        return np.asarray(weights @ core.transition[pairs * core.shape[2] + action])

    def _joined(self, joint: _Joint, belief: FloatArray) -> int:
        """Return the number of a near joint value that holds these tables and more, or its own."""
        held = [(which, memory) for which, memory in enumerate(joint) if memory != _DROPPED]
        distances = {
            number: float(np.abs(self._beliefs[number] - belief).sum())
            for number in self._holding.get(held[0], [])
            if self._joints[number] != joint
            and all(self._joints[number][which] == memory for which, memory in held)
        }
        nearest = min(distances, key=distances.__getitem__, default=None)
        if nearest is not None and distances[nearest] <= self._distance:
            return nearest
        return self._numbers[joint] if joint in self._numbers else self._add(joint, belief)

    def _table(self, which: int) -> MemoryTable:
        """Return one table over the joint values. Where it has dropped out, it copies another."""
        joints = np.array(self._joints)
        leader = np.where(joints[:, which] == _DROPPED, joints.argmax(axis=1), which)
        memory = joints[np.arange(len(joints)), leader]
        next_joint = self._first_holding(joints)[self._next_memory[memory]]
        for (table, number, state, signal), target in self._links.items():
            if table == leader[number]:
                next_joint[number, state, signal] = target
        choice = next_joint * self._core.shape[2] + self._action[memory]
        return MemoryTable.deterministic(self._core, self._query[memory], choice, first_memory=0)

    def _first_holding(self, joints: IntArray) -> IntArray:
        """Return a joint value for each of the lottery's, to follow what is called impossible."""
        first = np.zeros(len(self._query), dtype=int)
        number, which = np.nonzero(joints != _DROPPED)
        memories, at = np.unique(joints[number, which], return_index=True)
        first[memories] = number[at]
        return first
