"""What an ask gains at a unit's exact belief, and which action to take.

Each state s and signal h has some vectors. Each belongs to an action, and to a way of going on
after it. It holds, for each hidden value, the chance of h times what is then earned, from this
step on and net of the cost of asking. So at belief b, a query q is worth::

    Q(s, b, q) = sum over the signals h of q of  max_k  b @ vectors[s, h, k]

and an ask gains ``Q(s, b, q) - Q(s, b, nobody)``. Later asks pay their prices, and this one none.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from toc_opt.support.arrays import FloatArray, IntArray

_UNITS_PER_PRODUCT = 60
"""With so many units to a state, one matrix product for each state beats a look-up by unit."""


@dataclass(frozen=True, eq=False, kw_only=True)
class UnitValues:
    """The vectors of one kind of unit. The last stage holds for every later step.

    Attributes
    ----------
    vectors : ndarray of shape (stages, states, signals, vectors, width)
    action : ndarray of shape (stages, states, signals, vectors)
    """

    vectors: FloatArray
    action: IntArray

    def signal_worth(self, step: int, state: IntArray, belief: FloatArray) -> FloatArray:
        """Return each signal's term of Q for some units, of shape (signals, units)."""
        vectors = self.vectors[self._stage(step)]
        states, signals, count, width = vectors.shape
        if width == 1:
            return np.asarray(vectors[:, :, 0, 0].T.take(state, axis=1))
        rows = vectors.reshape(states, signals * count, width)
        if len(state) < _UNITS_PER_PRODUCT * states:
            scores = np.einsum("nku,nu->kn", rows.take(state, axis=0), belief, order="C")
            return np.asarray(scores.reshape(signals, count, -1).max(axis=1))
        order, runs = _sorted_runs(state)
        in_order = belief.take(order, axis=0)
        worth = np.empty((signals, len(state)))
        for own_state, run in runs:
            scores = rows[own_state] @ in_order[run].T
            scores.reshape(signals, count, -1).max(axis=1, out=worth[:, run])
        position = np.empty_like(order)
        position[order] = np.arange(len(order))
        return worth.take(position, axis=1)

    def best_action(
        self, step: int, state: IntArray, belief: FloatArray, signal: IntArray
    ) -> IntArray:
        """Return each unit's best action after a signal, given its belief before that."""
        stage = self._stage(step)
        _, _, signals, count, width = self.vectors.shape
        cell = state * signals + signal
        action = self.action[stage].reshape(-1, count)
        chosen: IntArray = action[:, 0].take(cell)
        if count == 1:
            return chosen
        has_choice = (action != action[:, :1]).any(axis=1)
        choosing = np.flatnonzero(has_choice.take(cell))
        cell = cell.take(choosing)
        vectors = self.vectors[stage].reshape(-1, count, width).take(cell, axis=0)
        scores = np.einsum("nku,nu->nk", vectors, belief.take(choosing, axis=0))
        chosen[choosing] = action.take(cell * count + scores.argmax(axis=1))
        return chosen

    def _stage(self, step: int) -> int:
        return min(step, len(self.vectors) - 1)


def _sorted_runs(state: IntArray) -> tuple[IntArray, Iterator[tuple[int, slice]]]:
    """Return the order that sorts units by state, and each state's run in that order."""
    counts = np.bincount(state)
    ends = np.cumsum(counts)
    narrow = state.astype(np.min_scalar_type(len(counts)))  # which NumPy sorts by radix
    occupied = counts.nonzero()[0].tolist()
    runs = ((own, slice(ends[own] - counts[own], ends[own])) for own in occupied)
    return np.argsort(narrow, kind="stable"), runs
