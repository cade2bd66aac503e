"""A control variate, which takes most of the noise out of a unit's simulated total.

For any values U of the pairs, and any policy, the terms in U telescope:

    E sum_t gamma^t r_t  =  E U(z_0)  +  E sum_t gamma^t A_t,
    A_t = r_t + gamma E[U(z_t+1) | z_t, x_t] - U(z_t).

Under the average, the mean of A is that of r. So U need not be exact, but the nearer it is to the
policy's own values, the less the *advantage* A varies. Here U is what a unit would earn if it saw
its hidden value, and could ask at the settled prices.
"""

from dataclasses import dataclass

import numpy as np

from toc_opt.core.core import Core
from toc_opt.deadline import Deadline
from toc_opt.fleets.units import UnitModel
from toc_opt.support.arrays import FloatArray, IntArray
from toc_opt.support.work import CALL_WORK

_MOST_WORK = 3e8
"""For the sweeps of one kind: about a second."""

_CALLS_PER_SWEEP = 20

_SETTLED = 1e-4
"""Of the first sweep's change. What is left then adds no noise to speak of."""

_DAMPING = 0.5
"""Under the average, so that the values of a periodic unit settle too."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ControlVariate:
    """The terms of a unit's total.

    Attributes
    ----------
    start : float
        E U(z_0), or zero under the average.
    by_action : ndarray of shape (pairs, actions)
        The advantage, but for the cost of asking.
    by_query : ndarray of shape (states, queries)
        Minus the cost of asking.
    least, most : float
        The range of the advantage of a step, which has zero in it if the unit can end.
    sweeps : int
        How many it took U to settle, which tells how long the unit remembers its start.
    """

    start: float
    by_action: FloatArray
    by_query: FloatArray
    least: float
    most: float
    sweeps: int

    @classmethod
    def of(cls, unit: UnitModel, prices: FloatArray, deadline: Deadline) -> "ControlVariate":
        """Return that of a kind, given the price of an ask of each of the fleet's humans."""
        core = unit.core
        by_query = _by_query(core)
        values, sweeps = _informed_values(core, by_query - unit.by_query(prices), deadline)
        by_action = _action_values(core, values) - values[:, None]
        open_actions = by_action[core.open_move]
        open_queries = by_query[core.open_query]
        extremes = [
            open_actions.min() + open_queries.min(),
            open_actions.max() + open_queries.max(),
        ]
        if core.terminal or core.ending.nnz:
            extremes.append(0.0)
        return cls(
            start=0.0 if core.criterion.average else float(core.initial @ values),
            by_action=by_action,
            by_query=by_query,
            least=float(min(extremes)),
            most=float(max(extremes)),
            sweeps=sweeps,
        )

    def advantage(
        self, pair: IntArray, state: IntArray, query: IntArray, action: IntArray
    ) -> FloatArray:
        """Return A for each of some steps."""
        acting = self.by_action.take(pair * self.by_action.shape[1] + action)
        asking = self.by_query.take(state * self.by_query.shape[1] + query)
        return np.asarray(acting + asking)


def _by_query(core: Core) -> FloatArray:
    amounts = np.zeros(core.open_query.shape)
    return amounts if core.reward.by_query is None else amounts + core.reward.by_query


def _action_values(core: Core, values: FloatArray) -> FloatArray:
    """Return the reward and the discounted next value of each (pair, action)."""
    assert core.reward.by_action is not None
    return core.reward.by_action + core.ahead(core.arrival @ values)


def _informed_values(
    core: Core, by_query: FloatArray, deadline: Deadline
) -> tuple[FloatArray, int]:
    """Return U by value iteration, with the number of sweeps that it took."""
    open_action = core.open_action[core.pair_state]
    query_amounts = np.where(core.open_query, by_query, -np.inf)[core.pair_state]
    sweep_work = core.moves.nnz + open_action.size + _CALLS_PER_SWEEP * CALL_WORK
    values = np.zeros(core.pairs)
    first_change = 0.0
    sweeps = 0
    while sweeps * sweep_work < _MOST_WORK and not deadline.passed:
        action_values = _action_values(core, values)[:, None, :]
        by_signal = np.where(open_action, action_values, -np.inf).max(axis=2)
        query_values = (core.says * by_signal) @ core.queries.membership + query_amounts
        change = query_values.max(axis=1) - values
        if core.criterion.average:
            change = _DAMPING * (change - change.mean())
        values = values + change
        sweeps += 1
        # Where no unit ends, a change that is the same everywhere alters no difference of values.
        size = float(np.abs(change).max() if core.ending.nnz else np.ptp(change))
        first_change = first_change or size
        if size <= _SETTLED * first_change:
            break
    return values, sweeps
