"""A policy and its occupation as one non-negative vector, whose products the relaxations bound.

The belief in a state is a mixture of the *corners* of its range. A *factor* is the probability of
a choice that cannot depend on the hidden value. The vector holds

- the number one, and each factor;
- each factor times the visits to each corner of its state;
- the occupation of each action after advice that tells the hidden value;
- the slack of each constraint.

These meet linear equations. All that is not linear, Eqs. 10-11, is that within a state the factors
and their products with each corner are in proportion. So in the vector's outer product, each block
between two such runs of entries is symmetric.
"""

from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.streams import Stream
from toc_opt.models.beliefs import belief_corners
from toc_opt.models.choices import summing
from toc_opt.models.occupation import flows
from toc_opt.models.pairs import doubtful_cells
from toc_opt.support.arrays import BoolArray, FloatArray, Sparse, csr, scale_rows

_SWEEPS = 25


def _entries(core: Core) -> tuple[BoolArray, BoolArray, BoolArray]:
    """Return the choices and the asks that are factors, and the choices after telling advice."""
    doubtful = doubtful_cells(core)
    asks = core.open_query & (doubtful @ core.queries.membership == 0)
    return core.open_choice & doubtful[:, :, None], asks, core.open_choice & _telling(core)


def _telling(core: Core) -> BoolArray:
    return np.asarray(core.possible & ~doubtful_cells(core))[:, :, None]


def lifted_size(core: Core) -> tuple[int, int]:
    """Return the number of entries that are occupations, and of those that are factors."""
    choices, asks, told = _entries(core)
    factors = choices.sum(axis=(1, 2)) + asks.sum(axis=1)
    return int(factors @ np.diff(core.first_pair) + told.sum() + len(core.rows)), int(factors.sum())


class Lifting:
    """The vector: one, then the factors, then occupations, then slacks.

    Attributes
    ----------
    factors : int
    runs : list of ndarray
        For each state, the positions of its factors and then of their products with each corner.
    state : ndarray of shape (entries,)
        The state of each entry, or -1.
    policy_equations, balances : sparse arrays
        The equations, with zero on the right, on the factors and on the occupations.
    heard : sparse array of shape (pairs * signals * actions, entries)
        The occupation of each pair, signal and action.
    """

    def __init__(self, core: Core) -> None:
        self.core, (states, signals, actions) = core, core.shape
        self.spread, self._inverse = belief_corners(core)
        choices, asks, told = _entries(core)
        # A slot is a signal and an action, or a query. Holders are the states and then the corners.
        slots = np.hstack([choices.reshape(states, -1), asks])
        holder_state = np.append(np.arange(states), core.pair_state)
        self._held = held = slots[holder_state]
        position = np.cumsum(held).reshape(held.shape) * held
        told_pair, told_slot = np.nonzero(
            (told[core.pair_state] & (core.says > 0)[:, :, None]).reshape(core.pairs, -1)
        )
        self.factors, first_told = int(slots.sum()), 1 + int(held.sum())
        self.size = first_told + len(told_pair) + len(core.rows)
        self.runs = [
            position[[state, *(states + np.arange(*core.first_pair[state : state + 2]))]][:, used]
            for state, used in enumerate(slots)
        ]
        self.state = np.concatenate(
            [
                [-1],
                holder_state[held.nonzero()[0]],
                core.pair_state[told_pair],
                [-1] * len(core.rows),
            ]
        ).astype(int)

        width, cells = held.shape[1], signals * actions
        entry = csr(1.0, np.flatnonzero(held), position[held], (held.size, self.size))
        by_slot = np.arange(held.size).reshape(held.shape)
        by_choice, by_ask = entry[by_slot[:, :cells].ravel()], entry[by_slot[:, cells:].ravel()]
        self._told = csr(
            1.0,
            told_pair * cells + told_slot,
            first_told + np.arange(len(told_pair)),
            (core.pairs * cells, self.size),
        )
        on_pairs = _each(self.spread.T, cells) @ by_choice[states * cells :] + self._told
        self.heard = scale_rows(sparse.csr_array(on_pairs), np.repeat(core.says.ravel(), actions))

        # A query's probability is its own factor, or else the sum over its first doubtful signal.
        queries, of_signal = width - cells, core.queries.of_signal
        holder, signal = np.nonzero(choices[holder_state].any(axis=2))
        by_signal = _each_sum(by_choice, actions)[holder * signals + signal]
        query, first = np.unique(holder * queries + of_signal[signal], return_index=True)
        by_query = by_ask + summing(query, len(held) * queries) @ by_signal[first]
        agree = sparse.csr_array(by_signal - by_query[holder * queries + of_signal[signal]])
        one = csr(1.0, np.zeros(1, int), np.zeros(1, int), (1, self.size))
        whole = _each_sum(by_query, queries)
        self.policy_equations = _stacked(
            [agree[holder < states], whole[:states] - one[np.zeros(states, int)]]
        )

        pair, signal = np.nonzero(_telling(core)[core.pair_state, :, 0] & (core.says > 0))
        asked = sparse.csr_array(_each(self.spread.T, queries) @ by_query[states * queries :])
        over_signals = sparse.kron(np.ones((1, signals)), sparse.eye_array(actions))
        acts = sparse.kron(sparse.eye_array(core.pairs), over_signals, "csr") @ self.heard
        visits, slack = self.spread.T @ whole[states:], self.size - len(core.rows)
        self._limits = np.zeros((len(core.rows), self.size))
        for limits, row in zip(self._limits, core.rows, strict=True):
            limits[:] = -self.total(row.stream)
            unit = max(np.abs(limits).max(), abs(row.limit) / core.step_limit.steps) or 1.0
            limits[0] = row.limit
            limits /= unit
        self.balances = _stacked(
            [
                agree[holder >= states],
                _each_sum(self._told, actions)[pair * signals + signal]
                - asked[pair * queries + of_signal[signal]],
                *(
                    f.on_visits @ visits
                    - f.on_acts @ acts
                    - sparse.csr_array(f.inflow[:, None]) @ one
                    for f in flows(core)
                ),
                sparse.csr_array(self._limits - np.eye(len(core.rows), self.size, slack)),
            ]
        )
        self._by_choice, self._by_ask = by_choice, by_ask

    def total(self, stream: Stream) -> FloatArray:
        """Return the coefficients of a stream's total."""
        core = self.core
        pair, signal, action = np.indices((core.pairs, *core.shape[1:]), sparse=True)
        query = core.queries.of_signal[signal]
        amounts = stream.at(pair, core.pair_state[pair], query, signal, action)
        return np.asarray(amounts.ravel() @ self.heard)

    def by_cell(self, vector: FloatArray) -> FloatArray:
        """Return a vector's occupation by state, signal and action."""
        heard = (self.heard @ np.maximum(vector, 0)).reshape(self.core.pairs, -1)
        return np.asarray(self.core.by_state @ heard).reshape(self.core.shape)

    def most(self, weights: FloatArray) -> FloatArray:
        """Return, for each column of `weights`, a bound on its product with any policy's vector.

        The agent is allowed to see the corner. That is an MDP, bounded by its Bellman residual.
        """
        core, count = self.core, weights.shape[1]
        (states, signals, actions), criterion = core.shape, core.criterion
        weights = weights + self._limits.T @ weights[self.size - len(core.rows) :]
        shape = (core.pairs, signals, actions, count)
        by_choice = (self._by_choice @ weights).reshape(-1, *shape[1:])
        by_ask = (self._by_ask @ weights).reshape(len(by_choice), -1, count)
        state = np.append(np.arange(states), core.pair_state)
        by_choice[~core.open_action[state]] = -np.inf
        by_ask[~core.open_query[state]] = -np.inf

        def best(choices: FloatArray, asks: FloatArray) -> Any:
            return (asks + core.queries.membership.T @ choices.max(axis=2)).max(axis=1)

        def at_corners(amounts: FloatArray) -> Any:
            return (self.spread @ amounts.reshape(core.pairs, -1)).reshape(shape)

        plain = weights[0] + best(by_choice[:states], by_ask[:states]).sum(axis=0)
        earned = by_choice[states:] + at_corners(self._told @ weights)
        start = core.initial @ self._inverse * (not criterion.average)
        values, bound = np.zeros((core.pairs, count)), np.full(count, np.inf)
        steps = core.step_limit.steps
        for _ in range(_SWEEPS):
            ahead = criterion.discount * (core.transition @ (self._inverse @ values))
            ahead = core.says[:, :, None, None] * ahead.reshape(core.pairs, 1, actions, count)
            better = best(earned + at_corners(ahead), by_ask[states:])
            residual = (better - values).max(axis=0).clip(0) + 1e-10 * np.abs(values).max(axis=0)
            bound, values = np.fmin(bound, start @ values + steps * residual), better
        return np.asarray(plain + bound)


def _each(matrix: Sparse, count: int) -> Sparse:
    return sparse.kron(matrix, sparse.eye_array(count), "csr")


def _each_sum(rows: Sparse, count: int) -> Sparse:
    """Return the sums of each `count` consecutive rows."""
    return summing(np.arange(rows.shape[0]) // count, rows.shape[0] // count) @ rows


def _stacked(blocks: list[Sparse]) -> Sparse:
    """Return the rows of some blocks, without the empty ones."""
    rows = sparse.csr_array(sparse.vstack(blocks, format="csr"))
    rows.eliminate_zeros()
    return rows[np.flatnonzero(np.diff(rows.indptr))]
