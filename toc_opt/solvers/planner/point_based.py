"""Anytime planning at sampled beliefs, with both bounds.

Sweeps of point-based value iteration raise the lower bound quickly. Trials of heuristic search
(Smith and Simmons's HSVI) go where the bounds are furthest apart, and lower the upper one.
"""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from toc_opt.deadline import Deadline
from toc_opt.solvers.planner.lower import Lower
from toc_opt.solvers.planner.upper import Upper
from toc_opt.support.arrays import FloatArray

_DEEPEST = 600
_BELIEFS_AT_ONCE = 64
_MOST_NODES = 2_000_000


class PointBased:
    """Improves both bounds until the time is up or `allowed`, the gap that will do, is met."""

    def __init__(self, lower: Lower, upper: Upper, allowed: Callable[[], float], seed: int) -> None:
        self.lower, self.upper, self.allowed, self.model = lower, upper, allowed, lower.model
        self.random, self.count = np.random.default_rng(seed), 50
        # Beside a huge penalty, even a tiny probability sets one belief apart from another.
        dynamics = self.model.dynamics
        spread = np.abs(dynamics.reward).max(initial=dynamics.finest) / dynamics.finest
        self.digits = int(np.clip(3 + np.log10(spread), 7, 30))
        self.beliefs: dict[int, dict[bytes, FloatArray]] = defaultdict(dict)
        for _, block, belief in self.model.roots:
            self._remember(block, belief / belief.sum())

    @property
    def gap(self) -> float:
        return self.upper.at_start() - self.lower.at_start()[0]

    @property
    def full(self) -> bool:
        return len(self.lower.nodes) >= _MOST_NODES

    def run(self, deadline: Deadline, report: Callable[[], object]) -> None:
        """Work in rounds of doubling size, half on sweeps and half on trials."""
        while not deadline.passed and self.gap > self.allowed() and not self.full:
            began = deadline.elapsed
            self._wander(self.count, deadline)
            for sweep in range(30):
                if deadline.passed or self._sweep(deadline) <= 1e-3 * self.allowed():
                    break
                if sweep % 8 == 5 and sum(map(len, self.lower.vectors)) <= 300:
                    self.lower.close_loops(
                        {
                            block: np.array(list(known.values()))
                            for block, known in self.beliefs.items()
                        }
                    )
            report()
            trials = deadline.part(0.5, max(deadline.elapsed - began, 0.1))
            while not trials.passed and self.gap > self.allowed():
                self._trial(max(0.9 * self.allowed(), 0.3 * self.gap), deadline.part(0.5))
                report()
            self.count = min(2 * self.count, 5000)

    def _remember(self, block: int, belief: FloatArray) -> None:
        self.beliefs[block].setdefault(belief.round(self.digits).tobytes(), belief)

    def _wander(self, count: int, deadline: Deadline) -> None:
        """Collect beliefs by following the best nodes, with now and then a random action."""
        model, block, belief = self.model, -1, np.zeros(0)
        for _ in range(count):
            if deadline.passed:
                return
            if block < 0:
                weights = np.array([weighted.sum() for _, _, weighted in model.roots])
                _, block, belief = model.roots[
                    self.random.choice(len(weights), p=weights / weights.sum())
                ]
            own, belief = model.blocks[block], belief / belief.sum()
            self._remember(block, belief)
            action = self.lower.nodes[
                self.lower.numbers[block][self.lower.best(block, belief)]
            ].action
            if self.random.random() < (0.6 if count <= 50 else 0.2):
                action = self.random.choice(np.flatnonzero(own.barred == 0))
            following = [row for part in own.successors(belief[None]) for row in part[0]]
            chance = np.cumsum(
                [
                    row.sum() * (taken == action)
                    for row, taken in zip(following, own.action, strict=True)
                ]
            )
            branch = int(np.searchsorted(chance, self.random.random() * 1.02, "right"))
            block, belief = (
                (int(own.target[branch]), following[branch])
                if branch < len(chance)
                else (-1, belief)
            )

    def _sweep(self, deadline: Deadline) -> float:
        """Back up every remembered belief, latest first, and drop the vectors that none uses."""
        gained = 0.0
        for block, known in self.beliefs.items():
            beliefs = np.array(list(known.values())[::-1])
            step = max(
                min(
                    _BELIEFS_AT_ONCE, 2_000_000 // max(self.model.blocks[block].onward.shape[1], 1)
                ),
                1,
            )
            for first in range(0, len(beliefs), step):
                if deadline.passed:
                    return gained
                gained = max(gained, self.lower.back_up(block, beliefs[first : first + step]).max())
            self.lower.keep(block, np.unique(self.lower.best(block, beliefs)))
        return gained

    def _trial(self, goal: float, deadline: Deadline) -> None:
        """Follow the hopeful action and the most doubtful observation, then back up the path."""
        model, lower, upper = self.model, self.lower, self.upper
        _, block, belief = max(
            model.roots,
            key=lambda r: (
                upper.value(r[1], r[2][None])[0] - lower.value(r[1], r[2]) - goal * r[2].sum()
            ),
        )
        path: list[tuple[int, FloatArray]] = []
        while len(path) < _DEEPEST and not deadline.passed:
            own, belief = model.blocks[block], belief / belief.sum()
            path.append((block, belief))
            action, hoped, parts = upper.back_up(block, belief)
            if not own.fans or model.pomdp.discounts[action] == 0:
                break
            goal /= model.pomdp.discounts[action]
            for fan, beliefs in zip(own.fans, parts, strict=True):
                mass = beliefs.sum(axis=1)
                hoped[fan.branches] -= lower.value(fan.block, beliefs) + goal * mass
            branch = int(np.where(own.action == action, hoped, -np.inf).argmax())
            if own.action[branch] != action or not hoped[branch] > 0:
                break
            block, belief = int(own.target[branch]), [row for part in parts for row in part][branch]
        for block, belief in reversed(path):
            if deadline.interrupted:
                return
            if lower.back_up(block, belief[None])[0] > 0:
                self._remember(block, belief)
            if not deadline.passed:
                upper.back_up(block, belief)
