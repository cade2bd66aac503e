"""Bounds on all policies, with or without memory, under any constraints.

For any prices, a bound on the priced problem plus the prices times the limits covers every policy
that keeps the limits. Three ever better informed agents give such bounds.
"""

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.informed import InformedBound
from toc_opt.core.mdp import Mdp
from toc_opt.core.mdp_solver import optimise
from toc_opt.core.optimum import Optimum
from toc_opt.core.streams import Stream, priced
from toc_opt.deadline import Deadline
from toc_opt.errors import NoValueError
from toc_opt.reductions.barred_asks import without_barred_asks
from toc_opt.solvers.bounds import grid, informed
from toc_opt.solvers.bounds.delayed import delayed_bounds, fits
from toc_opt.solvers.priced.mixing import Mixer
from toc_opt.support.arrays import FloatArray

_MOST_HIDDEN_FOR_A_GRID = 12


class Bound(NamedTuple):
    """A bound on the reward, which is minus infinity where no policy keeps the constraints."""

    value: float = math.inf
    source: str = ""


def bound_on_all_policies(
    core: Core, deadline: Deadline, prices: FloatArray | None = None, goal: float = -math.inf
) -> Bound:
    """Return the best bound proved by the deadline, or the first that is at most `goal`.

    The search for prices starts from `prices`, such as the multipliers at a good policy.
    """
    start, best = np.zeros(len(core.rows)) if prices is None else prices, Bound()
    for best in falling_bounds(core, deadline, lambda: start, lambda: 0.0):
        if best.value <= goal:
            break
    return best


def falling_bounds(
    core: Core,
    deadline: Deadline,
    prices: Callable[[], FloatArray],
    allowance: Callable[[], float],
) -> Iterator[Bound]:
    """Yield the best bound so far, often enough that the caller can do other work in between.

    The first comes even if time is up. `prices` gives a good guess at the best prices, and
    `allowance` an amount of reward that is not worth any work.
    """
    core, best = without_barred_asks(core), Bound()
    least = -(core.reward.largest or 1.0) * core.criterion.most_steps * (1 + 1e-6)
    for bound in _Relaxations(core, deadline, prices, allowance).bounds():
        best = min(best, bound._replace(value=-math.inf) if bound.value < least else bound)
        yield best
        if deadline.passed or best.value == -math.inf:
            return


class _Relaxations:
    def __init__(
        self,
        core: Core,
        deadline: Deadline,
        prices: Callable[[], FloatArray],
        allowance: Callable[[], float],
    ) -> None:
        self.core, self.deadline, self.prices, self.allowance = core, deadline, prices, allowance

    def bounds(self) -> Iterator[Bound]:
        core = self.core
        source = "dynamic programming" if core.fresh else "seeing the hidden value"
        yield from self._priced(core.mdp, lambda x: x, self.prices(), source)
        if core.fresh:
            return
        if np.diff(core.first_pair).max() <= _MOST_HIDDEN_FOR_A_GRID:
            yield from self._grids()
        yield from self._late()

    def _priced(
        self, mdp: Mdp, stream: Callable[[Stream], Stream], prices: FloatArray, source: str
    ) -> Generator[Bound, None, FloatArray]:
        """Yield an MDP's bound at each of the prices tried, and return the best of those."""
        core, mixer, best = self.core, Mixer(self.core, prices), math.inf
        rows = [replace(row, stream=stream(row.stream)) for row in core.rows]
        reward, last = stream(core.reward), None
        payoffs = [mdp.payoff(x) for x in (reward, *(row.stream for row in rows))]
        for _ in range(12 + 8 * len(rows)):
            lagrangian, constant = priced(reward, rows, mixer.prices)
            try:
                last = self._solved(mdp, lagrangian, last)
                if last.bound + constant < best:
                    best, prices = last.bound + constant, mixer.prices
                yield Bound(best, source)
                if not rows:
                    break
                visits = last.chain.visits(mdp.start, None, 1e-7)
            except NoValueError:
                yield Bound()
                break
            mixer.add(np.array([visits @ last.course.earned(payoff) for payoff in payoffs]))
            if (master := mixer.reprice()) is None:
                break
            attained = master.weights @ mixer.totals[:, 0]
            if not master.broken.any() and best - attained <= self.allowance() + 1e-6 * abs(best):
                break
        return prices

    def _solved(self, mdp: Mdp, reward: Stream, last: Optimum | None) -> Optimum:
        size = self.core.reward.largest * min(self.core.criterion.most_steps, 1e3)
        tolerance = float(np.clip(self.allowance() / (size or 1.0), 1e-9, 1e-5))
        return optimise(mdp, reward, self.deadline, tolerance, last=last)

    def _grids(self) -> Iterator[Bound]:
        """Refine the grid for as long as there is the time and the memory."""
        core, steps, prices, factor = self.core, 2, None, 6.0
        while grid.points(core, steps) <= grid.MOST_POINTS and steps < 1e6:
            began, beliefs, spent = self.deadline.elapsed, grid.Grid(core, steps), 0.0
            building = beliefs.build()
            try:
                while True:
                    next(building)
                    spent += self.deadline.elapsed - began
                    yield Bound()
                    began = self.deadline.elapsed
            except StopIteration as built:
                if not built.value:
                    return
            source = f"a grid of beliefs in steps of 1/{steps}"
            start = self.prices() if prices is None or steps < 5 else prices
            prices = yield from self._priced(beliefs.mdp, beliefs.stream, start, source)
            # Building is about half of the work.
            room = min(
                factor,
                0.8 * grid.MOST_ENTRIES / (beliefs.entries + 1),
                self.deadline.remaining / (2.5 * spent + 1e-3),
            )
            finer = np.unique(np.ceil(steps * np.geomspace(1.01, factor, 60)).astype(int)).tolist()
            fitting = [n for n in finer if grid.points(core, n) <= room * grid.points(core, steps)]
            if not fitting and room < factor:
                return
            steps = max(fitting, default=steps + 1)

    def _late(self) -> Iterator[Bound]:
        core, allowance = self.core, self.allowance()
        late, tried = InformedBound(core.mdp), None
        later = fits(core, late)
        while tried is None or not np.allclose(tried, self.prices(), rtol=0.02, atol=0):
            tried, ahead, seen = self.prices(), None, []
            reward, constant = priced(core.reward, core.rows, tried)
            with suppress(NoValueError):
                for ceiling in late.bounds(reward, self.deadline, 10 * allowance):
                    ahead = ceiling.ahead
                    seen.append(ceiling.bound)
                    yield Bound(ceiling.bound + constant, informed.SOURCE)
                    # The dearer sweeps then gain more for their time.
                    slow = len(seen) > 9 and seen[-2] - seen[-1] < 0.006 * (seen[0] - seen[-1])
                    if later and slow and ahead is not None:
                        break
            if later and ahead is not None:
                for bound in delayed_bounds(core, late, reward, ahead, allowance):
                    yield Bound(bound + constant, "learning the hidden value two steps late")
