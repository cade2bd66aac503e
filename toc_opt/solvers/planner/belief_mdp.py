"""The MDP over the beliefs met so far, which settles loops that backups alone never would.

A backup cannot lower a bound round a free loop, nor turn policies that never end into one that
does. The MDP solver does both. Where only finitely many beliefs matter, this is the whole proof.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from toc_opt.chains.graph import reachable
from toc_opt.core.criteria import Criterion
from toc_opt.core.informed import doomed
from toc_opt.core.mdp import Mdp
from toc_opt.core.mdp_solver import optimise
from toc_opt.core.optimum import GainingLoopError, Optimum
from toc_opt.core.streams import Stream
from toc_opt.deadline import Deadline
from toc_opt.errors import LostDigitsError, NoValueError
from toc_opt.solvers.planner.blocks import OutOfTimeError
from toc_opt.solvers.planner.lower import Lower
from toc_opt.solvers.planner.upper import Upper
from toc_opt.support.arrays import FloatArray, IntArray, csr

_FIRST_PLACES = 32
_MOST_LINKS = 400_000
_MOST_CELLS = 5_000_000
_BELIEFS_AT_ONCE = 256
_POINTS_PASSED_ON = 200


@dataclass(frozen=True, eq=False)
class _Links:
    """The branches that can follow each place: its row in the MDP, and the belief that results."""

    row: IntArray
    branch: IntArray
    weight: FloatArray
    belief: IntArray


class BeliefMdp:
    """A *place* is a belief whose successors are known. The other beliefs are the *frontier*.

    Attributes
    ----------
    bound : float
        On the value at the start.
    """

    def __init__(self, lower: Lower, upper: Upper | None) -> None:
        self.lower, self.upper, self.model, self.bound = lower, upper, lower.model, math.inf
        self.actions = len(self.model.pomdp.actions)
        self.beliefs: list[tuple[int, FloatArray]] = []
        self.places: dict[int, int] = {}
        self._numbers: dict[tuple[int, bytes], int] = {}
        self._waiting: list[tuple[float, int]] = []
        self._links: list[tuple[int, int, float, int]] = []
        self._steps: list[FloatArray] = []
        self._cells = 0
        self._roots = [
            (self._reach(block, weighted, 2.0), weighted.sum())
            for _, block, weighted in self.model.roots
        ]

    @property
    def complete(self) -> bool:
        return len(self.places) == len(self.beliefs)

    @property
    def can_grow(self) -> bool:
        return not self.complete and len(self._links) < _MOST_LINKS and self._cells < _MOST_CELLS

    def _reach(self, block: int, weighted: FloatArray, priority: float) -> int:
        belief = weighted / weighted.sum()
        # Beliefs are one if each probability agrees to 46 bits, however small it is.
        key = block, ((belief.view(np.int64) + 64) >> 7).tobytes()
        if (number := self._numbers.setdefault(key, len(self.beliefs))) == len(self.beliefs):
            self.beliefs.append((block, belief))
            self._cells += len(belief)
        if number not in self.places:
            heapq.heappush(self._waiting, (-priority, number))
        return number

    def _expand(self, number: int, priority: float) -> None:
        (block, belief), dynamics = self.beliefs[number], self.model.dynamics
        own, first = self.model.blocks[block], len(self.places) * self.actions
        self.places[number] = len(self.places)
        self._steps.append(
            np.array([belief @ own.reward, belief @ dynamics.ending[own.states], own.barred])
        )
        hopes = belief @ self.upper.points[block].informed if self.upper else own.barred
        shares = np.where(hopes >= hopes.max() - 1e-9 * abs(hopes.max()), 0.95, 0.05) * priority
        for fan, (following,) in zip(own.fans, own.successors(belief[None]), strict=True):
            for at in np.flatnonzero(masses := following.sum(axis=1)).tolist():
                action = own.action[branch := fan.branches.start + at]
                then = self._reach(fan.block, following[at], shares[action] * masses[at])
                self._links.append((first + action, branch, masses[at], then))

    def grow(self, deadline: Deadline) -> None:
        """Double the places, likeliest first. The start and a few more come even if time is up."""
        least = max(_FIRST_PLACES, len(self._roots))
        goal = max(2 * len(self.places), least)
        while not self.complete and (
            len(self.places) < least
            or (len(self.places) < goal and self.can_grow and not deadline.passed)
        ):
            priority, number = heapq.heappop(self._waiting)
            if number not in self.places:
                self._expand(number, min(-priority, 1.0))

    def improve(self, deadline: Deadline) -> None:
        """Grow, then solve for a controller and for a bound.

        Raises
        ------
        GainingLoopError
            If a policy gains without limit; see `by_state`.
        NoValueError
            If it is proved that no policy surely ends.
        """
        clock = deadline if self.places or deadline.remaining > 0.1 else Deadline(0.1)
        self.grow(deadline)
        row, branch, weight, belief = np.array(self._links).reshape(-1, 4).T
        links = _Links(row.astype(int), branch.astype(int), weight, belief.astype(int))
        place = np.full(len(self.beliefs), -1)
        place[list(self.places)] = np.arange(len(self.places))
        with suppress(OutOfTimeError):
            self._raise_lower(links, place, clock)
            if self.upper or self.complete:
                with suppress(LostDigitsError):
                    self._lower_upper(links, place, clock)

    def by_state(self, loop: GainingLoopError) -> FloatArray:
        """Return a loop's share of each (state, action)."""
        shares, numbers = np.zeros(self.model.pomdp.reward.shape), list(self.places)
        for place in np.flatnonzero(loop.visits):
            block, belief = self.beliefs[numbers[place]]
            action = loop.course.strategy.action[place, 0]
            shares[self.model.blocks[block].states, action] += loop.visits[place] * belief
        return shares.ravel()

    def _by_block(self, numbers: IntArray) -> dict[int, list[int]]:
        groups = defaultdict(list)
        for number in numbers.tolist():
            groups[self.beliefs[number][0]].append(number)
        return groups

    def _stacked(self, numbers: list[int]) -> FloatArray:
        return np.array([self.beliefs[number][1] for number in numbers])

    def _at(
        self, where: np.ndarray, find: Callable[[int, FloatArray], np.ndarray], deadline: Deadline
    ) -> FloatArray:
        """Return a number for some of the beliefs, given a function of a block and its beliefs."""
        results = np.zeros(len(self.beliefs))
        for block, numbers in self._by_block(np.flatnonzero(where)).items():
            for first in range(0, len(numbers), _BELIEFS_AT_ONCE):
                if deadline.passed:
                    raise OutOfTimeError
                run = numbers[first : first + _BELIEFS_AT_ONCE]
                results[run] = find(block, self._stacked(run))
        return results

    def _solved(
        self, links: _Links, place: IntArray, worth: FloatArray, deadline: Deadline
    ) -> tuple[Mdp, Optimum]:
        """Solve with each belief at its place or, if it has none, ending with its worth."""
        size = len(self.places) + 1  # the last place is a dead end
        reward, ending, barred = np.stack([*self._steps, 0 * self._steps[0].clip(0)], axis=1)
        target = np.where((place < 0) & doomed(worth), size - 1, place)[links.belief]
        leaves, rows = target < 0, size * self.actions
        reward += np.bincount(
            links.row[leaves], (links.weight * worth[links.belief])[leaves], rows
        ).reshape(size, -1)
        moves = csr(
            np.append(links.weight[~leaves], np.ones(self.actions)),
            np.append(links.row[~leaves], np.arange(rows - self.actions, rows)),
            np.append(target[~leaves], np.full(self.actions, size - 1)),
            (rows, size),
        )
        start = np.bincount([place[n] for n, _ in self._roots], [p for _, p in self._roots], size)
        ending = ending.ravel() + np.bincount(links.row[leaves], links.weight[leaves], rows)
        mdp = Mdp.plain(Criterion(1), start.astype(float), moves, barred == 0, ending)
        return mdp, optimise(mdp, Stream(reward), deadline, 1e-12)

    def _lower_upper(self, links: _Links, place: IntArray, deadline: Deadline) -> None:
        """Solve with the frontier at its upper bound, and go next where that policy goes."""
        upper = self.upper
        worth = self._at(place < 0, upper.value, deadline) if upper else np.zeros(len(place))
        _, best = self._solved(links, place, worth, deadline)
        self.bound = min(self.bound, best.bound)
        start = np.bincount([place[n] for n, _ in self._roots], minlength=len(best.values))
        visits = best.chain.visits(start.astype(float), None, 1e-6)
        flow = (best.course.weights.T @ visits)[links.row] * links.weight
        flow = np.bincount(links.belief, flow, len(place)) * (place < 0)
        for number in np.flatnonzero(flow > 0).tolist():
            heapq.heappush(self._waiting, (-flow[number] / flow.max(), number))
        if upper and best.ceiling is not None and not deadline.passed:
            numbers, used = list(self.places), reachable(best.chain.chain, start > 0)
            for at in np.argsort(-visits)[:_POINTS_PASSED_ON]:
                if used[at]:
                    block, belief = self.beliefs[numbers[at]]
                    upper.lower(block, belief, float(best.ceiling[at]))

    def _raise_lower(self, links: _Links, place: IntArray, deadline: Deadline) -> None:
        """Solve with the frontier at its best nodes, and add the policy as a controller."""
        lower = self.lower
        worth = self._at(place < 0, lower.value, deadline)
        rows = self._at(place < 0, lower.best, deadline).astype(int)
        plans, trials = [], [place]
        if (lost := doomed(worth)).any():
            # With no node that ends from there, a belief can stand in for one that is like it.
            places = self._by_block(np.flatnonzero(place >= 0))
            like = self._at(lost, lambda b, some: self._nearest(places[b], some), deadline)
            trials.append(np.where(lost, like.astype(int), place))
        for trial in trials:
            try:
                plans.append(
                    self._plans(links, trial, rows, *self._solved(links, trial, worth, deadline))
                )
            except GainingLoopError:
                if trial is place:
                    raise
            except NoValueError:
                continue
        for plan in plans:
            lower.link(plan)

    def _nearest(self, numbers: list[int], beliefs: FloatArray) -> IntArray:
        """Return the likest of some places that rules out no more than each belief does, or -1."""
        if not numbers:
            return np.full(len(beliefs), -1)
        known = self._stacked(numbers)
        covers = np.sign(beliefs) @ (known == 0).T == 0
        best = np.where(covers, np.sqrt(beliefs) @ np.sqrt(known).T, -1).argmax(axis=1)
        return np.where(covers.any(axis=1), [self.places[numbers[at]] for at in best], -1)

    def _plans(
        self, links: _Links, place: IntArray, rows: IntArray, mdp: Mdp, best: Optimum
    ) -> dict[int, tuple[IntArray, IntArray]]:
        """Return the places that a strategy comes to, as `Lower.link` takes them."""
        action, numbers = best.course.strategy.action[:, 0], np.array(list(self.places))
        used = np.flatnonzero(reachable(best.chain.chain, mdp.start > 0))
        groups, new = self._by_block(numbers[used]), np.zeros(len(action), dtype=int)
        for group in groups.values():
            new[place[group]] = -1 - np.arange(len(group))
        then = np.where(place < 0, rows, new[place])[links.belief]
        first = np.searchsorted(links.row // self.actions, np.arange(len(action) + 1))
        plans = {}
        for block, group in groups.items():
            onward = np.zeros((len(group), len(self.model.blocks[block].action)), dtype=int)
            for row, at in zip(onward, place[group], strict=True):
                row[links.branch[first[at] : first[at + 1]]] = then[first[at] : first[at + 1]]
            plans[block] = action[place[group]], onward
        return plans
