"""The places of the MDP that bounds a kind of unit.

A fresh unit is an MDP over its states. Any other is given hints about its hidden value, so that its
beliefs are finitely many: points of a grid, or the very beliefs that good policies reach. Both are
valid at any prices. Which is tighter depends on the unit, so both are grown and the lower is kept.
"""

from itertools import cycle

import numpy as np

from toc_opt.deadline import Deadline
from toc_opt.fleets.priced_unit import PricedUnit
from toc_opt.fleets.units import UnitModel
from toc_opt.solvers.bounds import grid
from toc_opt.solvers.bounds.reached import ReachedPlaces
from toc_opt.solvers.bounds.refined_grid import RefinedGrid
from toc_opt.support.arrays import FloatArray

_GRID_STEPS = (256, 128, 64, 32, 16, 8, 4)
_MOST_POINTS = 2_000_000
"""The finest grid is taken whose points are so few, since each has an entry in an index."""

_SHARE_BESIDE_A_GRID = 0.1
"""Reached beliefs are dearer to build, and where they beat a grid, few are needed."""

_MOST_PLACES = 2500
"""More are not doubled again. On units that wear, that would take seconds to gain a few percent."""

_DEARER = 2.0
"""Beliefs are added in turn for the policies at the prices, and at this multiple of them."""

_SMALL_FALL = 2e-2
"""New places are dropped if they lower the ceiling by only this share of all that it has fallen."""

_PASSING_WEIGHT = 1e-9
"""Beside its visits, the weight of any place. Under the average, passing ones have no visits."""


def fully_informed(unit: UnitModel) -> PricedUnit:
    """Return the MDP that sees any hidden value that persists. It is exact for a fresh unit."""
    return PricedUnit(unit, unit.core.mdp, unit.core.reward)


def with_beliefs(
    unit: UnitModel, prices: FloatArray, most_entries: float, deadline: Deadline
) -> PricedUnit:
    """Return the MDP with the lowest ceiling at some prices, of those with up to so many moves."""
    core = unit.core
    found = []
    steps = next((steps for steps in _GRID_STEPS if grid.points(core, steps) <= _MOST_POINTS), None)
    if steps is not None:
        found.append(_grown(RefinedGrid(core, steps), unit, prices, most_entries, deadline))
        most_entries *= _SHARE_BESIDE_A_GRID
    if not (found and deadline.passed):
        found.append(_grown(ReachedPlaces(core), unit, prices, most_entries, deadline))
    return min(found, key=lambda each: each.optimum(prices, deadline).bound)


def _grown(
    places: RefinedGrid | ReachedPlaces,
    unit: UnitModel,
    prices: FloatArray,
    most_entries: float,
    deadline: Deadline,
) -> PricedUnit:
    """Add the beliefs at which the best policy leans on hints. Each round at most doubles them."""
    # Hints lower the price, even to nothing, and single steps may have higher ones.
    dearer = np.where(prices > 0, _DEARER * prices, unit.core.reward.largest)
    grown = []
    ceilings = []
    for tried in cycle([prices, dearer]):
        places.build()
        grown.append(PricedUnit(unit, places.mdp, places.stream(unit.core.reward)))
        if deadline.passed or 2 * places.mdp.moves.nnz > most_entries or len(places) > _MOST_PLACES:
            break
        best = grown[-1].optimum(tried, deadline)
        ceilings.append(best.bound)
        if _has_settled(ceilings):
            return grown[-3]
        visits = best.chain.visits(places.mdp.start).clip(0) + _PASSING_WEIGHT
        if not places.extend(best.weights.on_moves.T @ visits):
            break
    return grown[-1]


def _has_settled(ceilings: list[float]) -> bool:
    """Return whether the ceilings, which are at two prices in turn, have both ceased to fall."""
    if len(ceilings) < 4:
        return False
    own = ceilings[::-2]
    other = ceilings[-2::-2]
    whole_fall = max(own[-1] - own[0], other[-1] - other[0])
    return max(own[1] - own[0], other[1] - other[0]) <= _SMALL_FALL * whole_fall
