"""Anytime planning at sampled beliefs, with both bounds.

Sweeps of point-based value iteration raise the lower bound quickly. Trials of heuristic search
(Smith and Simmons's HSVI) go where the bounds are furthest apart, and lower the upper one.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from toc_opt.deadline import Deadline
from toc_opt.solvers.planner.blocks import Root
from toc_opt.solvers.planner.lower import LowerBound
from toc_opt.solvers.planner.upper import UpperBackup, UpperBound
from toc_opt.support.arrays import FloatArray

_BlockAndBelief: TypeAlias = tuple[int, FloatArray]

_FIRST_SAMPLES = 50
_MOST_SAMPLES = 5000
"""The beliefs that a round samples double from the first number to the second."""

_FIRST_EXPLORATION = 0.6
_LATER_EXPLORATION = 0.2
"""The chance of a random action, in the first round, whose nodes are blind, and in the others."""

_RESTART_ODDS = 0.02
"""Beside the discount, the odds at each step that sampling goes back to the start."""

_FEWEST_DIGITS = 7
_SPARE_DIGITS = 3
_MOST_DIGITS = 30
"""Beliefs that agree to so many decimals are one: those that the rewards span, and some spare."""

_SWEEPS_PER_ROUND = 30
_SETTLED_GAIN = 1e-3
"""Sweeps stop early once no belief gains this share of the gap that is allowed."""

_FIRST_CLOSING_SWEEP = 5
_SWEEPS_PER_CLOSING = 8
_MOST_VECTORS_TO_CLOSE = 300
"""When loops are closed by a linear solve, which costs several sweeps."""

_BELIEFS_AT_ONCE = 64
_CELLS_AT_ONCE = 2_000_000

_LEAST_TRIAL_WORK = 4e7
"""Trials get as much work as the sweeps before them took, and at least this."""

_STALLED_RATIO = 0.999
_TRIALS_WHEN_STALLED = 3
"""If sweeps leave that share of the gap, the upper bound is at fault, and trials get more work."""

_GOAL_OF_ALLOWED_GAP = 0.9
_GOAL_OF_PRESENT_GAP = 0.3
"""A trial aims at the larger of these shares, so that the early ones stay shallow."""

_DEEPEST_TRIAL = 600
_MOST_NODES = 2_000_000


class PointBased:
    """Improves both bounds in rounds of doubling size, each of sweeps and then trials.

    Parameters
    ----------
    allowed_gap : callable
        Returns the distance between the bounds that will do.
    """

    def __init__(
        self,
        lower: LowerBound,
        upper: UpperBound,
        allowed_gap: Callable[[], float],
        seed: int,
        deadline: Deadline,
    ) -> None:
        self.lower = lower
        self.upper = upper
        self.model = lower.model
        self.meter = lower.meter
        self.allowed_gap = allowed_gap
        self.deadline = deadline
        self._random = np.random.default_rng(seed)
        self._samples = _FIRST_SAMPLES
        self._digits = self._telling_digits()
        self._beliefs: dict[int, dict[bytes, FloatArray]] = defaultdict(dict)
        masses = np.array([root.belief.sum() for root in self.model.roots])
        self._root_chances = masses / masses.sum()
        for root in self.model.roots:
            self._remember(root.block, root.belief / root.belief.sum())

    @property
    def gap(self) -> float:
        return self.upper.at_start() - self.lower.at_start()[0]

    @property
    def can_improve(self) -> bool:
        return self.gap > self.allowed_gap() and len(self.lower.nodes) < _MOST_NODES

    def next_round(self) -> Iterator[None]:
        """Sample more beliefs, sweep them all, and run trials. Yield after each sweep and trial."""
        began = self.meter.work
        gap_before = self.gap
        self._sample_beliefs()
        yield from self._sweeps()
        trial_work = max(self.meter.work - began, _LEAST_TRIAL_WORK)
        if self.gap > _STALLED_RATIO * gap_before:
            trial_work *= _TRIALS_WHEN_STALLED
        yield from self._trials(trial_work)
        self._samples = min(2 * self._samples, _MOST_SAMPLES)

    def _telling_digits(self) -> int:
        """Beside a huge penalty, even a tiny probability sets one belief apart from another."""
        mdp = self.model.mdp
        spread = np.abs(mdp.reward).max(initial=mdp.finest) / mdp.finest
        return int(np.clip(_SPARE_DIGITS + np.log10(spread), _FEWEST_DIGITS, _MOST_DIGITS))

    def _remember(self, block: int, belief: FloatArray) -> None:
        self._beliefs[block].setdefault(belief.round(self._digits).tobytes(), belief)

    def _sample_beliefs(self) -> None:
        """Collect beliefs by following the best nodes, with now and then a random action."""
        position = None
        for _ in range(self._samples):
            if self.deadline.passed:
                return
            block, weighted = position or self._drawn_root()
            belief = weighted / weighted.sum()
            self._remember(block, belief)
            position = self._drawn_successor(block, belief, self._drawn_action(block, belief))

    def _drawn_root(self) -> _BlockAndBelief:
        roots = self.model.roots
        root = roots[self._random.choice(len(roots), p=self._root_chances)]
        return root.block, root.belief

    def _drawn_action(self, block: int, belief: FloatArray) -> int:
        first_round = self._samples == _FIRST_SAMPLES
        exploration = _FIRST_EXPLORATION if first_round else _LATER_EXPLORATION
        if self._random.random() < exploration:
            return int(self._random.choice(self.model.blocks[block].allowed_actions))
        return self.lower.nodes[self.lower.best_node(block, belief)].action

    def _drawn_successor(
        self, block: int, belief: FloatArray, action: int
    ) -> _BlockAndBelief | None:
        """Return the weighted belief after an action, or None to go back to the start."""
        support = self.model.blocks[block]
        successors = support.successors_by_branch(belief)
        branches = np.flatnonzero(support.action == action)
        self.meter.add(calls=15 + len(branches), entries=support.onward.size)
        cumulative = np.cumsum([successors[branch].sum() for branch in branches])
        draw = self._random.random() * (1 + _RESTART_ODDS)
        drawn = np.searchsorted(cumulative, draw, side="right")
        if drawn == len(branches):
            return None
        branch = branches[drawn]
        return int(support.target[branch]), successors[branch]

    def _sweeps(self) -> Iterator[None]:
        for sweep in range(_SWEEPS_PER_ROUND):
            gain = self._sweep()
            if self.deadline.passed or gain <= _SETTLED_GAIN * self.allowed_gap():
                break
            closing_is_due = sweep % _SWEEPS_PER_CLOSING == _FIRST_CLOSING_SWEEP
            if closing_is_due and sum(map(len, self.lower.vectors)) <= _MOST_VECTORS_TO_CLOSE:
                self.lower.close_loops({block: self._stacked(block) for block in self._beliefs})
            yield

    def _stacked(self, block: int) -> FloatArray:
        """Return the remembered beliefs of a block, oldest first."""
        return np.array(list(self._beliefs[block].values()))

    def _sweep(self) -> float:
        """Back up every remembered belief, latest first, and drop the vectors that none uses.

        Return the largest gain.
        """
        gain = 0.0
        for block in self._beliefs:
            beliefs = np.ascontiguousarray(self._stacked(block)[::-1])
            columns = max(self.model.blocks[block].columns, 1)
            batch = max(min(_BELIEFS_AT_ONCE, _CELLS_AT_ONCE // columns), 1)
            for first in range(0, len(beliefs), batch):
                if self.deadline.passed:
                    return gain
                gain = max(gain, self.lower.back_up(block, beliefs[first : first + batch]).max())
            self.lower.keep(block, np.unique(self.lower.best(block, beliefs)))
        return gain

    def _trials(self, allowance: float) -> Iterator[None]:
        """Run trials until they have done so much work. None descends for longer than that."""
        work_limit = self.meter.work + allowance
        while self.meter.work < work_limit and not self.deadline.passed:
            gap = self.gap
            allowed_gap = self.allowed_gap()
            if gap <= allowed_gap:
                return
            goal = max(_GOAL_OF_ALLOWED_GAP * allowed_gap, _GOAL_OF_PRESENT_GAP * gap)
            path = self._descend(goal, work_limit=self.meter.work + allowance)
            self._back_up_path(path)
            yield

    def _descend(self, goal: float, work_limit: float) -> list[_BlockAndBelief]:
        """Return the path of the upper bound's best action, and the most doubtful observation.

        It ends where the gap is within the goal, which the discount widens at each step.
        """
        _, block, weighted = max(self.model.roots, key=lambda root: self._root_excess(root, goal))
        path: list[_BlockAndBelief] = []
        while len(path) < _DEEPEST_TRIAL and self.meter.work < work_limit:
            if self.deadline.passed:
                break
            belief = weighted / weighted.sum()
            path.append((block, belief))
            backup = self.upper.back_up(block, belief)
            discount = self.model.pomdp.discounts[backup.action]
            if discount == 0:
                break
            goal /= discount
            successor = self._most_doubtful(block, backup, goal)
            if successor is None:
                break
            block, weighted = successor
        return path

    def _root_excess(self, root: Root, goal: float) -> float:
        """Return by how much the gap at a root is over the goal, weighted by its chance."""
        _, block, belief = root
        gap = self.upper.value_at(block, belief) - self.lower.value(block, belief)
        return float(gap - goal * belief.sum())

    def _most_doubtful(
        self, block: int, backup: UpperBackup, goal: float
    ) -> _BlockAndBelief | None:
        """Return the action's successor whose weighted gap is furthest over the goal, if any is."""
        support = self.model.blocks[block]
        excess = np.where(support.action == backup.action, backup.branch_values, -np.inf)
        for group, beliefs in zip(support.groups, backup.successors, strict=True):
            enough = self.lower.value(group.block, beliefs) + goal * beliefs.sum(axis=1)
            excess[group.branches] -= enough
        self.meter.add(calls=8 + 3 * len(support.groups))
        if not excess.max(initial=0) > 0:
            return None
        branch = int(excess.argmax())
        successors = [row for beliefs in backup.successors for row in beliefs]
        return int(support.target[branch]), successors[branch]

    def _back_up_path(self, path: list[_BlockAndBelief]) -> None:
        for block, belief in reversed(path):
            if self.deadline.passed:
                return
            if self.lower.back_up(block, belief[None])[0] > 0:
                self._remember(block, belief)
            self.upper.back_up(block, belief)
