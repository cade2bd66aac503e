"""Bounds on all policies, with or without memory, under any constraints.

For any prices, a bound on the priced problem plus the prices times the limits covers every policy
that keeps the limits. Agents that are told more than a real one give such bounds: first one that
sees the hidden value, then one whose beliefs lie on a grid, and then one that learns it late.
"""

import math
from collections.abc import Callable, Generator, Iterator
from functools import cached_property

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.informed import InformedBound
from toc_opt.core.mdp import Mdp
from toc_opt.core.streams import Stream, priced
from toc_opt.deadline import Deadline
from toc_opt.reductions.barred_asks import without_barred_asks
from toc_opt.solvers.bounds import delayed, grid
from toc_opt.solvers.bounds.driver import Bound, BoundDriver
from toc_opt.solvers.bounds.informed import informed_bounds
from toc_opt.solvers.bounds.priced_mdp import PricedMdp
from toc_opt.support.arrays import FloatArray

__all__ = ["Bound", "falling_bounds"]

_MOST_HIDDEN_FOR_A_GRID = 12
_MOST_GRID_STEPS = 1_000_000

_GRID_GROWTH = 6.0
"""Each grid has up to so many times the points of the last."""

_FULLEST_GRID = 0.8
"""The share of `grid.MOST_ENTRIES` to aim at, since entries grow only roughly as points do."""

_LARGE_GRID = 500_000
"""After a grid of so many entries the next takes long, so the cheaper late bounds go first."""

_FEWEST_STEPS_TO_PRICE = 5
"""A grid of fewer steps starts from the caller's prices, and not those of a still coarser grid."""

_SAME_PRICES = 0.02
"""Prices that have moved by less than this share are not worth another run of the late bounds."""

_INFORMED_ALLOWANCES = 10
"""The informed bound is mostly a start for the delayed one, and can be so many times rougher."""

_INFEASIBILITY_MARGIN = 1e-6
"""A bound must be this share below the worst conceivable total to prove that there is no policy."""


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
    core = without_barred_asks(core)
    worst_total = (
        -(core.reward.largest or 1.0) * core.criterion.most_steps * (1 + _INFEASIBILITY_MARGIN)
    )
    bounds = (
        bound._replace(value=-math.inf) if bound.value < worst_total else bound
        for bound in _Relaxations(core, deadline, prices, allowance).bounds()
    )
    yield from BoundDriver(deadline).steps(bounds)


class _Relaxations:
    """The bounds on all policies, in the order in which they are tried."""

    def __init__(
        self,
        core: Core,
        deadline: Deadline,
        prices: Callable[[], FloatArray],
        allowance: Callable[[], float],
    ) -> None:
        self.core = core
        self.deadline = deadline
        self.prices = prices
        self.allowance = allowance
        self._late_prices: FloatArray | None = None

    def bounds(self) -> Iterator[Bound]:
        core = self.core
        source = "dynamic programming" if core.fresh else "seeing the hidden value"
        yield from self._at_best_prices(core.mdp, lambda stream: stream, self.prices(), source)
        if core.fresh:
            return
        if np.diff(core.first_pair).max() <= _MOST_HIDDEN_FOR_A_GRID:
            yield from self._grids()
        yield from self._late()

    def _at_best_prices(
        self, mdp: Mdp, on_mdp: Callable[[Stream], Stream], prices: FloatArray, source: str
    ) -> Generator[Bound, None, FloatArray]:
        """Yield an MDP's bound at each of the prices that the master tries, and return the best."""
        pricing = PricedMdp(self.core, mdp, on_mdp, self.deadline, self.allowance)
        yield from pricing.bounds(prices, source)
        return pricing.best_prices

    def _grids(self) -> Iterator[Bound]:
        """Refine the grid for as long as there is the memory."""
        core = self.core
        steps: int | None = 2
        prices = None
        while steps and steps < _MOST_GRID_STEPS and grid.points(core, steps) <= grid.MOST_POINTS:
            beliefs = grid.Grid(core, steps)
            built = yield from beliefs.build()
            if not built:
                return
            if prices is None or steps < _FEWEST_STEPS_TO_PRICE:
                prices = self.prices()
            source = f"a grid of beliefs in steps of 1/{steps}"
            prices = yield from self._at_best_prices(beliefs.mdp, beliefs.stream, prices, source)
            steps = _finer_steps(beliefs)
            large = beliefs.entries > _LARGE_GRID
            del beliefs  # its memory is needed for what comes next
            if large:
                yield from self._late()

    @cached_property
    def _informed(self) -> InformedBound:
        return InformedBound(self.core.mdp)

    def _late(self) -> Iterator[Bound]:
        """Yield the informed and the delayed bound at the caller's prices, until those settle."""
        core = self.core
        allowance = self.allowance()
        delays = delayed.fits(core, self._informed)
        while self._prices_have_moved():
            prices = self.prices()
            self._late_prices = prices
            rough = _INFORMED_ALLOWANCES * allowance
            ahead = yield from informed_bounds(
                self._informed, core, prices, rough, self.deadline, until_slow=delays
            )
            if delays and ahead is not None:
                reward, constant = priced(core.reward, core.rows, prices)
                for bound in delayed.delayed_bounds(core, self._informed, reward, ahead, allowance):
                    yield bound._replace(value=bound.value + constant)

    def _prices_have_moved(self) -> bool:
        if self._late_prices is None:
            return True
        return not np.allclose(self._late_prices, self.prices(), rtol=_SAME_PRICES, atol=0)


def _finer_steps(last: grid.Grid) -> int | None:
    """Return the steps of the next grid, or None if no finer one is likely to fit in memory."""
    growth = min(_GRID_GROWTH, _FULLEST_GRID * grid.MOST_ENTRIES / (last.entries + 1))
    most_points = growth * grid.points(last.core, last.steps)
    ratios = np.geomspace(1.01, _GRID_GROWTH, 60)
    finer = np.ceil(last.steps * ratios).astype(int).tolist()
    fitting = [steps for steps in finer if grid.points(last.core, steps) <= most_points]
    if fitting:
        return int(max(fitting))
    return last.steps + 1 if growth == _GRID_GROWTH else None
