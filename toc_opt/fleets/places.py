"""The places of the MDP that bounds a kind of unit.

A fresh unit is an MDP over its states. Any other is given hints about its hidden value, so that its
beliefs are finitely many: those of a grid, or those that good policies reach. Both are valid at any
prices. Which is tighter depends on the unit, so both are built and the lower is kept.
"""

import numpy as np

from toc_opt.deadline import Deadline
from toc_opt.fleets.priced_unit import PricedUnit
from toc_opt.fleets.units import UnitModel
from toc_opt.solvers.bounds import grid
from toc_opt.solvers.bounds.belief_places import BeliefPlaces
from toc_opt.solvers.bounds.reached import ReachedPlaces
from toc_opt.support.arrays import FloatArray

_MOST_GRID_STEPS = 32
"""A grid's error falls as the square of its steps, and by here is far below a simulation's."""

_FEWEST_GRID_STEPS = 2
"""A grid of one step tells the hidden value, as the first of the reached places do."""

_PRICE_MULTIPLES = (1.0, 1.5, 0.7, 1.0, 2.5, 1.0, 0.4, 1.0)
"""Beliefs are added for the policy at each in turn, since the prices of single steps will vary."""

_PASSING_WEIGHT = 1e-9
"""Beside its visits, the weight of any place. A policy at other prices may come to it."""


def fully_informed(unit: UnitModel) -> PricedUnit:
    """Return the MDP that sees any hidden value that persists. It is exact for a fresh unit."""
    return PricedUnit(unit, unit.core.mdp, unit.core.reward)


def with_beliefs(
    unit: UnitModel, prices: FloatArray, most_entries: float, deadline: Deadline
) -> PricedUnit:
    """Return the MDP with the lowest ceiling at some prices, of those with about so many moves."""
    found = [
        _on_reached_beliefs(unit, prices, most_entries, deadline),
        _on_a_grid(unit, most_entries, deadline),
    ]
    built = [each for each in found if each is not None]
    return min(
        built,
        key=lambda each: each.optimum(prices, deadline).bound,
        default=fully_informed(unit),
    )


def _over(places: BeliefPlaces, unit: UnitModel) -> PricedUnit:
    return PricedUnit(unit, places.mdp, places.stream(unit.core.reward))


def _on_reached_beliefs(
    unit: UnitModel, prices: FloatArray, most_entries: float, deadline: Deadline
) -> PricedUnit | None:
    """Add the beliefs at which the best policy leans on hints, which at most doubles them."""
    if deadline.passed:
        return None
    places = ReachedPlaces(unit.core)
    places.build()
    priced = _over(places, unit)
    for multiple in _PRICE_MULTIPLES:
        if deadline.passed or 2 * places.mdp.moves.nnz > most_entries:
            break
        best = priced.optimum(multiple * prices, deadline)
        visits = best.chain.visits(places.mdp.start).clip(0) + _PASSING_WEIGHT
        if places.extend(best.weights.on_moves.T @ visits):
            places.build()
            priced = _over(places, unit)
    return priced


def _on_a_grid(unit: UnitModel, most_entries: float, deadline: Deadline) -> PricedUnit | None:
    """Build the finest grid that would fit if all its points were reached."""
    core = unit.core
    width = int(np.diff(core.first_pair).max())
    next_states = (core.transition @ core.by_state.T).nnz / core.pairs
    entries_per_point = core.shape[1] * next_states * width
    for steps in range(_MOST_GRID_STEPS, _FEWEST_GRID_STEPS - 1, -1):
        if grid.points(core, steps) * entries_per_point <= most_entries:
            places = grid.Grid(core, steps)
            if any(deadline.passed for _ in places.build()):
                return None
            return _over(places, unit)
    return None
