"""What a table with memory is worth, from the start and from each memory value and pair."""

import numpy as np
from scipy import sparse

from toc_opt.chains.endless import cut_off_endless
from toc_opt.chains.graph import reachable
from toc_opt.core.core import Core
from toc_opt.core.evaluation import NeverEndsError
from toc_opt.errors import NoValueError
from toc_opt.solvers.memory.tables import MemoryTable
from toc_opt.support.arrays import BoolArray, FloatArray, Sparse, csr, entry_rows

_VALUE_TOLERANCE = 1e-9
"""Values only steer the search. Totals come from the visits, which are solved to rounding."""

_ENDLESS_PENALTY = 1e6
"""A point that may never end is worth this many times the largest value, below zero."""


class MemoryEvaluation:
    """The chain of a table over *points* (memory, pair), which is all that a search needs of it.

    Unlike the checker's product of state and memory, it holds no choice that is not made.

    Parameters
    ----------
    like : MemoryEvaluation, optional
        That of a similar table, whose values and visits are the first guesses.

    Attributes
    ----------
    visits : ndarray of shape (memories, pairs)
    totals : ndarray of shape (1 + rows,)
        The reward, and the use of each row.
    entries : int
        The number of transitions in the chain.

    Raises
    ------
    NoValueError
        If the table may never end, or its chain cannot be solved without losing its digits.
    """

    def __init__(
        self, core: Core, table: MemoryTable, *, like: "MemoryEvaluation | None" = None
    ) -> None:
        self.core = core
        self.table = table
        choosing, self._earned, ending = _one_step(core, table)
        moves = _moves(core, choosing)
        self.entries = int(moves.nnz)
        start = np.outer(table.start, core.initial).ravel()
        reached = reachable(moves, start > 0)

        self._endless = np.zeros(len(start), dtype=bool)
        if core.criterion.open_ended:
            cut = cut_off_endless(moves, ending)
            if start[cut.lost].any():
                raise NeverEndsError("the policy may never end")
            self._endless = cut.lost
            moves = cut.moves
            ending = cut.ending
        self._chain = core.criterion.chain(moves, lambda: ending)

        self._last_values: FloatArray | None = None
        visits_guess = None
        if like is not None:
            visits_guess = np.resize(like.visits, len(start))
            if like._last_values is not None:
                self._last_values = np.resize(like._last_values, len(start))
        visits = np.maximum(self._chain.visits(start, visits_guess), 0) * reached
        self.visits: FloatArray = visits.reshape(len(table), core.pairs)
        self.totals: FloatArray = self._earned @ visits

    @property
    def reward(self) -> float:
        return float(self.totals[0])

    def priced(self, prices: FloatArray) -> float:
        """Return the reward, less the price of what is used of each row."""
        return float(self.totals @ np.append(1, -prices))

    def values(self, prices: FloatArray) -> FloatArray:
        """Return the priced value of each (memory, pair), which is dire where it may never end."""
        earned = np.append(1, -prices) @ self._earned
        values = self._chain.values(earned, self._last_values, _VALUE_TOLERANCE)
        self._last_values = values
        dire = -_ENDLESS_PENALTY * (np.abs(values).max() or 1.0)
        return np.where(self._endless, dire, values).reshape(len(self.table), -1)


def evaluation_if_any(
    core: Core, table: MemoryTable, *, like: MemoryEvaluation | None = None
) -> MemoryEvaluation | None:
    """Return the evaluation of a candidate, or None if it may never end or loses its digits.

    The search can pass over such a table, since no bound rests on it and it is never returned.
    """
    try:
        return MemoryEvaluation(core, table, like=like)
    except NoValueError:
        return None


def point_moves(core: Core, table: MemoryTable) -> Sparse:
    """Return a table's moves between (memory, pair) points."""
    choosing, _, _ = _one_step(core, table)
    return _moves(core, choosing)


def reached_points(core: Core, table: MemoryTable) -> BoolArray:
    """Return which (memory, pair) a table can come to."""
    start = np.outer(table.start, core.initial)
    return reachable(point_moves(core, table), start.ravel() > 0).reshape(start.shape)


def _one_step(core: Core, table: MemoryTable) -> tuple[Sparse, FloatArray, FloatArray]:
    """Return what one step from each point brings.

    Returns
    -------
    choosing : sparse array of shape (points, memories * actions)
        The probability of each choice.
    earned : ndarray of shape (1 + rows, points)
        The expected reward, and use of each row.
    ending : ndarray of shape (points,)
        The probability that the episode ends.
    """
    states, signals, actions = core.shape
    points = len(table) * core.pairs

    # A hearing is a pair with a signal that it can give.
    pair, signal = core.hearings()
    state = core.pair_state[pair]
    query = core.queries.of_signal[signal]
    hearing_chance = table.ask[:, state, query] * core.signal_matrix.data
    memory, hearing = np.nonzero(hearing_chance)
    rows = table.choices[(memory * states + state[hearing]) * signals + signal[hearing]]

    # From here on, each array has an entry for every memory, hearing and choice that can occur.
    memory = memory[entry_rows(rows)]
    hearing = hearing[entry_rows(rows)]
    chance = rows.data * hearing_chance[memory, hearing]
    pair = pair[hearing]
    action = rows.indices % actions
    point = memory * core.pairs + pair
    step = (pair, state[hearing], query[hearing], signal[hearing], action)

    streams = (core.reward, *(row.stream for row in core.rows))
    earned = np.array([np.bincount(point, chance * stream.at(*step), points) for stream in streams])
    ending = np.bincount(point, chance * core.ending_chance[pair, action], points)
    choosing = csr(chance, point, rows.indices, (points, table.choices.shape[1]))
    return choosing, np.asarray(earned, dtype=float), np.asarray(ending, dtype=float)


def _moves(core: Core, choosing: Sparse) -> Sparse:
    """Return the moves between points: each choice's row of the core, shifted to its next memory.

    The rows of one point's choices are laid end to end, and not summed.
    """
    points = choosing.shape[0]
    actions = core.shape[2]
    next_memory, action = np.divmod(choosing.indices, actions)
    pair = entry_rows(choosing) % core.pairs
    rows = core.transition[pair * actions + action]
    lengths = np.diff(rows.indptr)
    rows.data *= np.repeat(choosing.data, lengths)
    rows.indices += np.repeat((next_memory * core.pairs).astype(rows.indices.dtype), lengths)
    index_type = np.int32 if points**2 < 2**31 else np.int64
    first_entry = rows.indptr[choosing.indptr].astype(index_type)
    return sparse.csr_array((rows.data, rows.indices, first_entry), shape=(points, points))
