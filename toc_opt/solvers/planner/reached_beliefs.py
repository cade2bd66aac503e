"""The beliefs that can be reached from the start, met in order of their likely importance."""

import heapq
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from toc_opt.deadline import Deadline
from toc_opt.solvers.planner.blocks import CompiledPomdp
from toc_opt.solvers.planner.meter import WorkMeter
from toc_opt.solvers.planner.upper import UpperBound
from toc_opt.support.arrays import FloatArray, IntArray

_FIRST_PLACES = 32
_MOST_LINKS = 400_000
_MOST_CELLS = 5_000_000

_IGNORED_BITS = 7
"""Beliefs are one if each probability, however small, agrees in all but so many of its 53 bits."""

_HIGHEST_PRIORITY = 1.0
_ROOT_PRIORITY = 2.0
"""The roots come before all else, since the MDP must start at places."""

_BEST_ACTION_SHARE = 0.95
_OTHER_ACTION_SHARE = 0.05
"""The share of its priority that a place passes on, by how the informed bound ranks the action."""

_TIED = 1e-9
"""Actions whose informed bounds are within this share are ranked alike."""


class BeliefLinks(NamedTuple):
    """For each branch that can follow a place: its row in the MDP, and the belief that results."""

    row: IntArray
    branch: IntArray
    weight: FloatArray
    belief: IntArray


class ReachedBeliefs:
    """A *place* is a belief whose successors are known. The other beliefs are the *frontier*.

    Attributes
    ----------
    beliefs : list of (block, belief)
    places : dict
        From a belief's number to its place.
    rewards, endings, barred : list of ndarray of shape (actions,)
        For each place.
    roots, root_chances : list
        The number and the chance of each belief at the start.
    """

    def __init__(self, model: CompiledPomdp, meter: WorkMeter, upper: UpperBound | None) -> None:
        self.model = model
        self.meter = meter
        self.upper = upper
        self.beliefs: list[tuple[int, FloatArray]] = []
        self.places: dict[int, int] = {}
        self.rewards: list[FloatArray] = []
        self.endings: list[FloatArray] = []
        self.barred: list[FloatArray] = []
        self._numbers: dict[tuple[int, bytes], int] = {}
        self._queue: list[tuple[float, int]] = []
        self._links: list[tuple[int, int, float, int]] = []
        self._cells = 0
        self.roots = [self._reach(root.block, root.belief, _ROOT_PRIORITY) for root in model.roots]
        self.root_chances = [root.belief.sum() for root in model.roots]

    @property
    def complete(self) -> bool:
        return len(self.places) == len(self.beliefs)

    @property
    def can_grow(self) -> bool:
        has_room = len(self._links) < _MOST_LINKS and self._cells < _MOST_CELLS
        return has_room and not self.complete

    def links(self) -> BeliefLinks:
        row, branch, weight, belief = np.array(self._links).reshape(-1, 4).T
        return BeliefLinks(row.astype(int), branch.astype(int), weight, belief.astype(int))

    def place_of(self) -> IntArray:
        """Return each belief's place, or -1 on the frontier."""
        place = np.full(len(self.beliefs), -1)
        place[list(self.places)] = np.arange(len(self.places))
        return place

    def by_block(self, numbers: IntArray) -> dict[int, list[int]]:
        """Return the numbers of some beliefs, for each block."""
        groups = defaultdict(list)
        for number in numbers.tolist():
            block, _ = self.beliefs[number]
            groups[block].append(number)
        return groups

    def stacked(self, numbers: list[int]) -> FloatArray:
        """Return some beliefs of one block as the rows of an array."""
        return np.array([self.beliefs[number][1] for number in numbers])

    def enqueue(self, number: int, priority: float) -> None:
        heapq.heappush(self._queue, (-priority, number))

    def grow(self, deadline: Deadline) -> None:
        """Double the places, likeliest first. The start and a few more come even if time is up."""
        least = max(_FIRST_PLACES, len(self.roots))
        goal = 2 * len(self.places)
        while len(self.places) < least and not self.complete:
            self._expand_next()
        while len(self.places) < goal and self.can_grow and not deadline.passed:
            self._expand_next()

    def _reach(self, block: int, weighted: FloatArray, priority: float) -> int:
        """Return the number of a belief, which waits its turn unless it is a place already."""
        belief = weighted / weighted.sum()
        half = 1 << (_IGNORED_BITS - 1)
        rounded = (belief.view(np.int64) + half) >> _IGNORED_BITS
        number = self._numbers.setdefault((block, rounded.tobytes()), len(self.beliefs))
        if number == len(self.beliefs):
            self.beliefs.append((block, belief))
            self._cells += len(belief)
        if number not in self.places:
            self.enqueue(number, priority)
        return number

    def _expand_next(self) -> None:
        minus_priority, number = heapq.heappop(self._queue)
        if number not in self.places:
            self._expand(number, min(-minus_priority, _HIGHEST_PRIORITY))

    def _expand(self, number: int, priority: float) -> None:
        """Make a belief a place, and reach its successors."""
        block, belief = self.beliefs[number]
        support = self.model.blocks[block]
        first_row = len(self.places) * len(self.model.pomdp.actions)
        old_links = len(self._links)
        self.places[number] = len(self.places)
        self.rewards.append(belief @ support.reward)
        self.endings.append(belief @ self.model.mdp.ending[support.states])
        self.barred.append(support.barred)
        priorities = priority * self._action_shares(block, belief)
        for group, beliefs in zip(support.groups, support.successors_of_one(belief), strict=True):
            masses = beliefs.sum(axis=1)
            for at in np.flatnonzero(masses).tolist():
                branch = group.branches.start + at
                action = support.action[branch]
                successor = self._reach(group.block, beliefs[at], priorities[action] * masses[at])
                self._links.append((first_row + action, branch, masses[at], successor))
        new_links = len(self._links) - old_links
        self.meter.add(calls=15 + 4 * new_links, entries=support.onward.size)

    def _action_shares(self, block: int, belief: FloatArray) -> FloatArray:
        if self.upper:
            action_values = belief @ self.upper.blocks[block].informed
        else:
            action_values = self.model.blocks[block].barred
        best = action_values.max()
        is_best = action_values >= best - _TIED * abs(best)
        return np.where(is_best, _BEST_ACTION_SHARE, _OTHER_ACTION_SHARE)
