"""A price for each human at each of the first steps, by descent on a smoothed bound.

The bound is convex in the prices, but has a kink wherever some policy changes, and there are too
many prices for cutting planes. So each maximum of backward induction is softened (Nesterov 2005)::

    v[t, place] = temperature * log(sum over its plans of exp(worth[t, plan] / temperature))
    worth[t]    = reward - price[t] + discount * moves @ v[t + 1]

The slope in ``price[t]`` is then ``discount**t * (capacity - expected asks at t)`` under the policy
that weights plans by those exponentials, and L-BFGS-B finds where that policy keeps the capacity.
All kinds are stacked in one MDP over the plans that have been best so far. This only proposes
prices: the bound at them comes from `PricedUnit.early`, which may also add plans.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from toc_opt.deadline import Deadline
from toc_opt.fleets.priced_unit import PricedUnit
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, csr, entry_rows
from toc_opt.support.work import CALL_WORK

_CALLS_PER_STEP = 20
_WORK_PER_PLAN = 25
"""A step of one sweep back and forth, in which an exponential counts as several entries."""

_LEAST_EXPONENT = -60.0
"""A plan so much worse has no weight, and this keeps products clear of slow subnormal numbers."""

_BALANCED = 1e-4
"""The descent ends when no step's asks are further than this share from the capacity."""


class _OutOfTimeError(Exception):
    """Leaves SciPy's loop."""


class _Sweep(NamedTuple):
    """The smoothed ceiling, each plan's chance by step, and where the units are after the last."""

    ceiling: float
    taken: FloatArray
    arrived: FloatArray


class StackedPlans:
    """The MDP of all kinds side by side, whose actions are their plans, sorted by place.

    Parameters
    ----------
    plans : sequence of ndarray
        For each kind, sorted rows of `PricedUnit.plans`.
    tail_values : sequence of ndarray of shape (places,)
    """

    def __init__(
        self,
        kinds: Sequence[PricedUnit],
        plans: Sequence[IntArray],
        tail_values: Sequence[FloatArray],
    ) -> None:
        self._kinds = kinds
        self._plans = plans
        sizes = [len(kind.mdp.start) for kind in kinds]
        self._first_place = np.cumsum([0, *sizes])
        own = list(zip(kinds, plans, strict=True))
        rewards, moves = zip(*(_outcomes(kind, rows) for kind, rows in own), strict=True)
        self._reward = np.concatenate(rewards)
        self._moves = sparse.csr_array(sparse.block_diag(moves, format="csr"))
        self._arrivals = sparse.csr_array(self._moves.T)
        self._place = np.concatenate(
            [first + rows[:, 0] for first, rows in zip(self._first_place, plans, strict=False)]
        )
        self._first_plan = np.flatnonzero(np.diff(self._place, prepend=-1))
        self._human = np.concatenate([kind.unit.query_human[rows[:, 1]] for kind, rows in own])
        self._count = np.repeat([float(kind.unit.count) for kind in kinds], sizes)
        self._start = np.concatenate([kind.mdp.start for kind in kinds])
        self._tail_values = np.concatenate(tail_values)
        self._discount = kinds[0].mdp.criterion.discount

    @property
    def work_per_step(self) -> float:
        plans = len(self._reward)
        return float(2 * self._moves.nnz + _WORK_PER_PLAN * plans + _CALLS_PER_STEP * CALL_WORK)

    def _sweep(self, by_step: FloatArray, temperature: float) -> _Sweep:
        place = self._place
        charges = np.column_stack([by_step, np.zeros(len(by_step))])  # nobody's is the last
        taken = np.empty((len(by_step), len(place)))
        values = self._tail_values
        for step in reversed(range(len(by_step))):
            worth = self._moves @ (self._discount * values)
            worth += self._reward - charges[step].take(self._human)
            best = np.maximum.reduceat(worth, self._first_plan)
            exponent = (worth - best.take(place)) / temperature
            weight = np.exp(np.maximum(exponent, _LEAST_EXPONENT))
            total = np.bincount(place, weight)
            taken[step] = weight / total.take(place)
            values = best + temperature * np.log(total)
        arrived = self._start
        for chances in taken:
            chances *= arrived.take(place)
            arrived = self._arrivals @ chances
        return _Sweep(float((self._count * self._start) @ values), taken, arrived)

    def descend(
        self,
        by_step: FloatArray,
        capacity: FloatArray,
        temperature: float,
        most_sweeps: int,
        deadline: Deadline,
    ) -> FloatArray:
        """Return prices of shape (steps, humans) with a lower smoothed bound than those given."""
        steps, humans = by_step.shape
        weight = self._discount ** np.arange(steps)[:, None]
        size = np.maximum(capacity, 1.0)
        # In these units, the bound curves about equally in every price.
        unit = temperature / np.sqrt(weight * size / size.sum())
        scale = temperature * size.sum()
        asks_of_plan = self._count[self._place, None] * (self._human[:, None] == np.arange(humans))
        best = by_step
        least = math.inf
        origin = None

        def bound_and_slope(point: FloatArray) -> tuple[float, FloatArray]:
            nonlocal best, least, origin
            if deadline.passed:
                raise _OutOfTimeError
            prices = point.reshape(steps, humans) * unit
            sweep = self._sweep(prices, temperature)
            bound = sweep.ceiling + float((weight * prices * capacity).sum())
            if origin is None:
                origin = bound
            if bound < least:
                least = bound
                best = prices
            slope = weight * (capacity - sweep.taken @ asks_of_plan)
            return (bound - origin) / scale, (slope * unit / scale).ravel()

        with suppress(_OutOfTimeError):
            optimize.minimize(
                bound_and_slope,
                (by_step / unit).ravel(),
                jac=True,
                method="L-BFGS-B",
                bounds=optimize.Bounds(0.0, np.inf),
                options={"maxfun": most_sweeps, "gtol": _BALANCED, "maxcor": 30},
            )
        return best

    def occupation(
        self, by_step: FloatArray, temperature: float
    ) -> tuple[list[FloatArray], list[FloatArray]]:
        """Return each kind's chance of each (step, place, query), and of each place after those."""
        sweep = self._sweep(by_step, temperature)
        ends = np.cumsum([len(rows) for rows in self._plans])[:-1]
        by_kind = np.split(sweep.taken, ends, axis=1)
        chances = []
        for kind, rows, taken in zip(self._kinds, self._plans, by_kind, strict=True):
            places, queries = kind.mdp.open_query.shape
            choice = rows[:, 0] * queries + rows[:, 1]
            summing = csr(1.0, np.arange(len(rows)), choice, (len(rows), places * queries))
            chances.append((taken @ summing).reshape(len(taken), places, queries))
        return chances, np.split(sweep.arrived, self._first_place[1:-1])


def _outcomes(kind: PricedUnit, plans: IntArray) -> tuple[FloatArray, Sparse]:
    """Return each plan's expected reward, and its chance of moving to each place."""
    mdp = kind.mdp
    _, signals, actions = mdp.shape
    place, query = plans[:, :2].T
    plan, signal = np.nonzero(plans[:, 2:] >= 0)
    action = plans[plan, 2 + signal]
    pairs = mdp.cell_weights[place[plan] * signals + signal]
    heard = entry_rows(pairs)
    move = pairs.indices * np.int64(actions) + action[heard]
    on_moves = csr(pairs.data, plan[heard], move, (len(plans), mdp.moves.shape[0]))

    payoff = mdp.payoff(kind.reward)
    reward = payoff.by_query[place, query]
    if payoff.by_action is not None:
        reward += on_moves @ payoff.by_action.ravel()
    if payoff.by_signal is not None:
        reward += np.bincount(plan, payoff.by_signal[place[plan], signal, action], len(plans))
    return reward, on_moves @ mdp.moves.tocsr()
