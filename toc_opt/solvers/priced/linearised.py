"""The prices at a table, from the gradients of its totals. On a nonconvex problem they are local.

To first order, each total is linear in the table's joint probabilities. The multipliers of that LP
are those of the table's optimality conditions. At any multipliers it splits into a choice for each
state, which is the response that the master needs.
"""

import numpy as np

from toc_opt.core.evaluation import Evaluation
from toc_opt.core.gains import slopes
from toc_opt.deadline import Deadline
from toc_opt.solvers.priced.master import Proposal, RestrictedMaster
from toc_opt.solvers.priced.right_slopes import (
    Prices,
    least_sizes,
    right_slopes,
    settled_multipliers,
    unique_prices,
)
from toc_opt.support.arrays import BoolArray, FloatArray, one_hot

_NO_GAIN = 1e-10
"""As a share of the reward's size: what the rounding of the gradients can explain."""

_SHARE_OF_GAP = 1e-3
"""A multiplier's error goes with the root of the gain that is left, and so falls thirtyfold."""


class LinearisedTable:
    """The reward and the rows near a table. Together they are the *streams*, the reward first."""

    def __init__(self, evaluation: Evaluation) -> None:
        core = evaluation.core
        streams = (core.reward, *(row.stream for row in core.rows))
        gradients = [slopes(evaluation, stream, evaluation.visits) for stream in streams]
        self._core = core
        self._table = evaluation.table
        self._by_query = np.array([by_query for by_query, _ in gradients])
        self._by_cell = np.array([by_cell for _, by_cell in gradients])
        self._totals = np.array([evaluation.total(stream) for stream in streams])
        # A table may be over a limit by rounding.
        self._limits = np.maximum([row.limit for row in core.rows], self._totals[1:])
        self._standing = np.einsum("ksq,sq->k", self._of_queries(self._table.act), self._table.ask)
        sizes = np.maximum(np.abs(self._totals), least_sizes(core, evaluation.steps))
        self._sizes = np.where(sizes > 0, sizes, 1.0)
        self._itself = Proposal(totals=self._totals, gross=self._sizes)

    def unique_prices(self, multipliers: FloatArray) -> Prices | None:
        """Return a solver's multipliers as prices, if no others fit the table."""
        room = self._limits - self._totals[1:]
        return unique_prices(multipliers, room=room, moves=self._moves(), sizes=self._sizes)

    def prices(self, deadline: Deadline) -> Prices | None:
        """Return the prices that the gradients give, or None if the time runs out."""
        unit_prices = self._sizes[0] / self._sizes[1:]
        return right_slopes(
            [self._itself],
            self._respond,
            unit_prices,
            limits=self._limits,
            sizes=self._sizes,
            deadline=deadline,
            least_gain=_NO_GAIN * self._sizes[0],
        )

    def sharpened(self, multipliers: FloatArray, gap: float, deadline: Deadline) -> Prices | None:
        """Return the prices, given rough multipliers from within a gap that are unique."""
        master = RestrictedMaster[Proposal](self._limits, self._sizes, multipliers)
        master.proposals.append(self._itself)
        least_gain = _SHARE_OF_GAP * gap * self._sizes[0]
        sharp = settled_multipliers(master, self._respond, deadline, least_gain=least_gain)
        return None if sharp is None else Prices(sharp, sharp)

    def _of_queries(self, act: FloatArray) -> FloatArray:
        """Return the gradients by (stream, state, query), if `act` follows each query."""
        by_signal = np.einsum("ksha,sha->ksh", self._by_cell, act)
        return np.asarray(self._by_query + by_signal @ self._core.queries.membership)

    def _moves(self) -> FloatArray:
        """Return how each row's total changes if the chance of a random choice is doubled."""
        table = self._table
        of_queries = self._of_queries(table.act)
        usual_query = (of_queries * table.ask).sum(axis=-1, keepdims=True)
        usual_action = (self._by_cell * table.act).sum(axis=-1, keepdims=True)
        asking = table.ask * (of_queries - usual_query)
        acting = table.joint(self._core) * (self._by_cell - usual_action)
        moves = np.hstack([asking[1:, _is_random(table.ask)], acting[1:, _is_random(table.act)]])
        return moves.T

    def _respond(self, multipliers: FloatArray) -> list[Proposal]:
        """Return the best choices in every state, at some multipliers."""
        core = self._core
        weights = np.append(1.0, -multipliers)
        of_actions = np.tensordot(weights, self._by_cell, 1)
        best_action = np.where(core.open_action, of_actions, -np.inf).argmax(axis=-1)
        act = one_hot(best_action, core.shape[2])
        of_queries = self._of_queries(act)
        priced_queries = np.tensordot(weights, of_queries, 1)
        best_query = np.where(core.open_query, priced_queries, -np.inf).argmax(axis=-1)
        ask = one_hot(best_query, len(core.queries))

        change = np.einsum("ksq,sq->k", of_queries, ask) - self._standing
        totals = self._totals + change
        ceiling = float(weights @ totals)
        return [Proposal(totals=totals, gross=self._sizes, prices=multipliers, ceiling=ceiling)]


def _is_random(chances: FloatArray) -> BoolArray:
    return np.asarray((chances > 0) & (chances < 1))
