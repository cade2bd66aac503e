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

A run belongs to a *holder*: first each state, for its factors, and then each corner.
"""

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.streams import Stream
from toc_opt.models.beliefs import belief_corners
from toc_opt.models.choices import summing
from toc_opt.models.occupation import flows
from toc_opt.models.pairs import doubtful_cells
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, Sparse, csr, scale_rows

_SWEEPS = 25
"""Of value iteration in `Lifting.most`. Each gives a bound, so more would only tighten it."""

_RESIDUAL_ALLOWANCE = 1e-10
"""Added to each Bellman residual, as a share of the largest value."""


def _telling(core: Core) -> BoolArray:
    """Return, by state and signal, the advice that tells the hidden value."""
    return np.asarray(core.possible & ~doubtful_cells(core))


def _factors(core: Core) -> tuple[BoolArray, BoolArray]:
    """Return the choices that are factors, and the queries that are since no choice follows one."""
    doubtful = doubtful_cells(core)
    always_tells = doubtful @ core.queries.membership == 0
    return core.open_choice & doubtful[:, :, None], core.open_query & always_tells


def lifted_size(core: Core) -> tuple[int, int]:
    """Return the number of entries that are occupations, and of those that are factors."""
    choices, asks = _factors(core)
    factors = choices.sum(axis=(1, 2)) + asks.sum(axis=1)
    products = factors @ np.diff(core.first_pair)
    told = (core.open_choice & _telling(core)[:, :, None]).sum()
    return int(products + told + len(core.rows)), int(factors.sum())


class Lifting:
    """The vector: one, then the factors, then occupations, then slacks.

    Attributes
    ----------
    size, factors : int
        The number of entries, and of those that are factors.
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
        self.core = core
        states, signals, actions = core.shape
        cells = signals * actions
        self._spread, self._inverse = belief_corners(core)
        self._holder_state = np.append(np.arange(states), core.pair_state)

        # A slot is a signal and an action, or a query. Each holder has an entry for each factor.
        choices, asks = _factors(core)
        is_factor = np.hstack([choices.reshape(states, -1), asks])
        held = is_factor[self._holder_state]
        position = np.where(held, np.cumsum(held).reshape(held.shape), 0)
        self.factors = int(is_factor.sum())
        self.runs = [position[self._holders(s)][:, is_factor[s]] for s in range(states)]

        tells = _telling(core)[core.pair_state] & (core.says > 0)
        told = np.flatnonzero(core.open_choice[core.pair_state] & tells[:, :, None])
        first_told = 1 + int(held.sum())
        self._first_slack = first_told + len(told)
        self.size = self._first_slack + len(core.rows)

        self.state = np.full(self.size, -1)
        self.state[1:first_told] = self._holder_state[held.nonzero()[0]]
        self.state[first_told : self._first_slack] = core.pair_state[told // cells]

        # Each of these matrices picks entries out of the vector, and has empty rows for the rest.
        entry = csr(1.0, np.flatnonzero(held), position[held], (held.size, self.size))
        slot = np.arange(held.size).reshape(held.shape)
        self._by_choice = entry[slot[:, :cells].ravel()]
        self._by_ask = entry[slot[:, cells:].ravel()]
        told_entries = np.arange(first_told, self._first_slack)
        self._told = csr(1.0, told, told_entries, (core.pairs * cells, self.size))
        self._one = csr(1.0, np.zeros(1, int), np.zeros(1, int), (1, self.size))

        on_pairs = self._on_pairs(self._by_choice, cells) + self._told
        self.heard = scale_rows(sparse.csr_array(on_pairs), np.repeat(core.says.ravel(), actions))
        self._slacks = self._slack_forms()
        self.policy_equations, self.balances = self._equations(choices, tells)

    def _holders(self, state: int) -> IntArray:
        corners = np.arange(*self.core.first_pair[state : state + 2])
        return np.append(state, len(self.core.states) + corners)

    def _on_pairs(self, by_holder: Sparse, count: int) -> Sparse:
        """Return rows for each pair, mixed from those of the corners, given `count` a holder."""
        by_corner = by_holder[len(self.core.states) * count :]
        mixing = sparse.kron(self._spread.T, sparse.eye_array(count), "csr")
        return sparse.csr_array(mixing @ by_corner)

    def _slack_forms(self) -> FloatArray:
        """Return each constraint's ``limit - total`` as a row, in units of its largest term."""
        core = self.core
        forms = np.zeros((len(core.rows), self.size))
        for form, row in zip(forms, core.rows, strict=True):
            form[:] = -self.total(row.stream)
            unit = max(np.abs(form).max(), abs(row.limit) / core.step_limit.steps) or 1.0
            form[0] = row.limit
            form /= unit
        return forms

    def _equations(self, choices: BoolArray, tells: BoolArray) -> tuple[Sparse, Sparse]:
        """Return the equations on the factors, and those on the occupations."""
        core = self.core
        states, signals, actions = core.shape
        queries = len(core.queries)
        of_signal = core.queries.of_signal

        # A query's probability is its own factor, or else the sum over its first doubtful signal.
        holder, signal = np.nonzero(choices[self._holder_state].any(axis=2))
        query = holder * queries + of_signal[signal]
        by_signal = _sums_of(actions, self._by_choice)[holder * signals + signal]
        doubtful_query, first = np.unique(query, return_index=True)
        by_query = self._by_ask + summing(doubtful_query, self._by_ask.shape[0]) @ by_signal[first]
        whole = _sums_of(queries, by_query)

        # After each of a query's signals, the actions add up to that query.
        doubtful_sums = sparse.csr_array(by_signal - by_query[query])
        pair, signal = np.nonzero(tells)
        told = _sums_of(actions, self._told)[pair * signals + signal]
        told_sums = told - self._on_pairs(by_query, queries)[pair * queries + of_signal[signal]]

        sum_to_one = whole[:states] - self._one[np.zeros(states, int)]
        slack_entries = np.eye(len(core.rows), self.size, self._first_slack)
        on_factors = [doubtful_sums[holder < states], sum_to_one]
        on_occupations = [
            doubtful_sums[holder >= states],
            told_sums,
            *self._flow_equations(visits=self._on_pairs(whole, 1)),
            sparse.csr_array(self._slacks - slack_entries),
        ]
        return _stacked(on_factors), _stacked(on_occupations)

    def _flow_equations(self, visits: Sparse) -> list[Sparse]:
        core = self.core
        _, signals, actions = core.shape
        over_signals = sparse.kron(np.ones((1, signals)), sparse.eye_array(actions))
        acts = sparse.kron(sparse.eye_array(core.pairs), over_signals, "csr") @ self.heard
        equations = []
        for flow in flows(core):
            inflow = sparse.csr_array(flow.inflow[:, None]) @ self._one
            equations.append(flow.on_visits @ visits - flow.on_acts @ acts - inflow)
        return equations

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

        The agent is allowed to see the corner. That is an MDP, and for any values v its optimum is
        at most ``start @ v + steps * max(Tv - v)``.
        """
        core = self.core
        states, signals, actions = core.shape
        count = weights.shape[1]
        weights = weights + self._slacks.T @ weights[self._first_slack :]
        by_choice = (self._by_choice @ weights).reshape(-1, signals, actions, count)
        by_ask = (self._by_ask @ weights).reshape(len(by_choice), -1, count)
        by_choice[~core.open_action[self._holder_state]] = -np.inf
        by_ask[~core.open_query[self._holder_state]] = -np.inf

        def best(choices: FloatArray, asks: FloatArray) -> FloatArray:
            by_query = asks + core.queries.membership.T @ choices.max(axis=2)
            return np.asarray(by_query.max(axis=1))

        def at_corners(by_pair: FloatArray) -> FloatArray:
            mixed = self._spread @ by_pair.reshape(core.pairs, -1)
            return np.asarray(mixed).reshape(core.pairs, signals, actions, count)

        from_factors = weights[0] + best(by_choice[:states], by_ask[:states]).sum(axis=0)
        earned = by_choice[states:] + at_corners(self._told @ weights)
        start = np.zeros(core.pairs) if core.criterion.average else core.initial @ self._inverse
        values = np.zeros((core.pairs, count))
        from_occupations = np.full(count, np.inf)
        for _ in range(_SWEEPS):
            ahead = core.criterion.discount * (core.transition @ (self._inverse @ values))
            ahead = core.says[:, :, None, None] * ahead.reshape(core.pairs, 1, actions, count)
            better = best(earned + at_corners(ahead), by_ask[states:])
            rounding = _RESIDUAL_ALLOWANCE * np.abs(values).max(axis=0)
            residual = (better - values).max(axis=0).clip(0) + rounding
            bound = start @ values + core.step_limit.steps * residual
            from_occupations = np.fmin(from_occupations, bound)
            values = better
        return np.asarray(from_factors + from_occupations)


def _sums_of(count: int, rows: Sparse) -> Sparse:
    """Return the sums of each `count` consecutive rows."""
    return summing(np.arange(rows.shape[0]) // count, rows.shape[0] // count) @ rows


def _stacked(blocks: list[Sparse]) -> Sparse:
    """Return the rows of some blocks, without the empty ones."""
    rows = sparse.csr_array(sparse.vstack(blocks, format="csr"))
    rows.eliminate_zeros()
    return rows[np.flatnonzero(np.diff(rows.indptr))]
