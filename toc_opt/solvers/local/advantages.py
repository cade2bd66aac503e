"""What each choice adds to the reward and to each row near one table, from rough linear solves.

Values and visits start from those of the last table, and are solved only as exactly as a step
needs. Arrays here have the states on their last axis, along which NumPy is fastest.
"""

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.streams import Stream
from toc_opt.support.arrays import FloatArray, ratio, row_sums

_LEAST_CHANCE = 1e-9
"""Stands for the chance of a signal that is never heard, since a step divides by that chance."""

_VANISHED = 1e-9
"""Amounts below this share of their last values have vanished, as asks do under a budget of zero.

The tolerance is relative to the amounts, so from those values an iteration would seem to stall.
"""

_SAMPLED_STATES = 500
"""So many states are enough to find the usual size of an advantage."""


class _RoughEvaluation(Evaluation):
    """An evaluation to a tolerance, started from that of the step before."""

    def __init__(
        self, core: Core, table: PolicyTable, last: "_RoughEvaluation | None", tolerance: float
    ) -> None:
        self.tolerance = tolerance
        self.values: dict[Stream, FloatArray] = dict(last.values) if last else {}
        guess = last.visits if last else None
        super().__init__(core, table, guess=guess, like=last, rough_tolerance=tolerance)

    def solve_for(self, stream: Stream) -> float:
        """Solve for a stream's values, keep them in `values`, and return its total."""
        core = self.core
        earned = self.earned(stream)
        guess = self.values.get(stream)
        if guess is not None and np.abs(earned).max() < _VANISHED * np.abs(guess).max():
            guess = None
        values = self.chain.values(earned, guess, self.tolerance)
        self.values[stream] = values
        # Weighing the residual by the visits leaves an error of the second order.
        residual = earned + core.criterion.discount * (self.chain.chain @ values) - values
        landing_visits = self.state_visits if core.fresh else self.visits
        total = landing_visits @ residual
        if not core.criterion.average:
            total += core.start @ values
        return float(total)

    def advantages(self, stream: Stream, belief: FloatArray) -> FloatArray:
        """Return a solved stream's advantage by (state, signal, action), for one visit."""
        core = self.core
        by_pair = core.ahead(self.values[stream])
        by_pair = by_pair + (0.0 if stream.by_action is None else stream.by_action)
        by_pair -= row_sums(by_pair * self.acting)[:, None]
        by_cell = (core.signal_matrix.T @ (belief[:, None] * by_pair)).reshape(core.shape)
        if stream.by_signal is not None:
            heard = stream.by_signal * (belief[:, None] * core.says)[:, :, None]
            by_state = core.by_state @ heard.reshape(core.pairs, -1)
            by_cell += by_state.reshape(*core.shape[:2], -1)
        return np.asarray(by_cell)


class Advantages:
    """The reward and the rows near one table. Together they are the *streams*, the reward first.

    Attributes
    ----------
    ask : ndarray of shape (queries, states)
    act : ndarray of shape (actions, signals, states)
    totals : ndarray of shape (streams,)
    excess : ndarray of shape (rows,)
    by_query : ndarray of shape (streams, queries, states)
        The amount of the query itself.
    by_cell : ndarray of shape (streams, actions, signals, states)
        The advantage of an action, times the chance of the signal.
    signal_chance : ndarray of shape (signals, states)
    units : ndarray of shape (streams,)
        The usual size of each stream's advantages.

    Raises
    ------
    NoValueError
        If the table has no value.
    """

    def __init__(
        self, core: Core, table: PolicyTable, last: "Advantages | None", tolerance: float
    ) -> None:
        evaluation = _RoughEvaluation(core, table, last.evaluation if last else None, tolerance)
        self.core = core
        self.evaluation: _RoughEvaluation = evaluation
        self.visits = evaluation.state_visits
        self.ask = table.ask.T.copy()
        self.act = table.act.T.copy()

        streams = (core.reward, *(row.stream for row in core.rows))
        self.totals = np.array([evaluation.solve_for(stream) for stream in streams])
        self.excess = self.totals[1:] - [row.limit for row in core.rows]

        belief = ratio(evaluation.visits, self.visits[core.pair_state], core.usual_belief)
        signal_chance = core.by_state @ (belief[:, None] * core.says)
        self.signal_chance = np.maximum(signal_chance, _LEAST_CHANCE).T
        self.by_query = np.zeros((len(streams), *self.ask.shape))
        self.by_cell = np.empty((len(streams), *self.act.shape))
        for at, stream in enumerate(streams):
            self.by_cell[at] = evaluation.advantages(stream, belief).T
            if stream.by_query is not None:
                self.by_query[at] = stream.by_query.T
        self.units = self._usual_sizes()

    def _usual_sizes(self) -> FloatArray:
        """Return each stream's median spread in a state. A huge penalty would set a mean."""
        sample = slice(None, None, len(self.visits) // _SAMPLED_STATES + 1)
        spreads = np.ptp(self.by_cell[..., sample], axis=1).sum(axis=1)
        spreads += np.ptp(self.by_query[..., sample], axis=1)
        return np.array([np.median(own[own > 0]) if own.any() else 1.0 for own in spreads])

    def of_queries(self, act: FloatArray) -> FloatArray:
        """Return the advantage by (stream, query, state), if `act` follows each query."""
        by_signal = np.einsum("kahs,ahs->khs", self.by_cell, act)
        return np.asarray(self.by_query + self.core.queries.membership.T @ by_signal)

    def summed(self, of_queries: FloatArray, ask: FloatArray) -> FloatArray:
        """Return each stream's advantage over all visits, if queries are made as in `ask`."""
        return np.asarray(np.einsum("kqs,qs->k", of_queries, ask * self.visits))
