"""The MDP over a grid of beliefs (Lovejoy), which bounds every policy with or without memory.

Each next belief is split among the corners of its cell in Freudenthal's triangulation, which
average to it. That amounts to a hint about the hidden value, and a hint can do no harm.

A belief b is written by its *tails*, ``x[i] = steps * sum(b[i:])``, which are whole numbers at a
grid point. The first corner of its cell is ``floor(x)``. Each further corner adds one to another
tail, in order of falling fractional part, and the differences of those parts are the weights.
"""

import math
from collections.abc import Generator

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.solvers.bounds.belief_places import BeliefPlaces
from toc_opt.solvers.bounds.driver import Bound
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, csr, entry_rows
from toc_opt.support.work import CALL_WORK

MOST_ENTRIES = 40_000_000
MOST_POINTS = 50_000_000
"""Limits on memory: the MDP's moves take 12 bytes each, and the index of all points 4 each."""

_ENTRIES_PER_CHOICE = 10
"""The solver holds several arrays by place, signal and action, which count towards the limit."""

_FIRST_BATCH = 4
_ENTRIES_AT_ONCE = 300_000
"""Places are expanded in batches, which are sized by the entries that the earlier ones had."""

_WORK_PER_ENTRY = 80
_CALLS_PER_BATCH = 800
"""An entry of the moves is sorted, and passes through some dozens of arrays."""


def points(core: Core, steps: int) -> int:
    """Return the number of beliefs whose probabilities are multiples of ``1 / steps``."""
    width = int(np.diff(core.first_pair).max())
    return len(core.states) * math.comb(steps + width - 1, steps)


class GridPoints(BeliefPlaces):
    """The points of a grid. Subclasses choose which are the places of an MDP.

    A point's *key* is its position among all the points of all the states, whether reached or not.
    """

    def __init__(self, core: Core, steps: int) -> None:
        super().__init__(core)
        self.steps = steps
        self._width = max(int(np.diff(core.first_pair).max()), 2)

        # Tails never rise, so they can be ranked as a combination is: sum of rank[i, tail i].
        self._rank = np.zeros((self._width - 1, steps + 2), dtype=np.int64)
        counts = np.arange(steps + 2)
        for row in self._rank[::-1]:
            row[:] = counts
            counts = np.cumsum(counts)

        self._points_per_state = math.comb(steps + self._width - 1, steps)
        self._place_of_key = np.full(len(core.states) * self._points_per_state, -1, dtype=np.int32)
        self._keys = np.zeros(0, dtype=np.int64)

    def _tails(self, keys: IntArray) -> tuple[IntArray, IntArray]:
        """Return the state of each of some points, and its tails from `steps` down to zero."""
        state, rest = np.divmod(keys, self._points_per_state)
        tails = np.zeros((len(keys), self._width + 1), dtype=int)
        tails[:, 0] = self.steps
        for position, ranks in enumerate(self._rank, 1):
            tails[:, position] = np.searchsorted(ranks, rest, "right") - 1
            rest = rest - ranks[tails[:, position]]
        return state, tails

    def _beliefs(self, keys: IntArray) -> Sparse:
        """Return the belief over pairs at each of some points."""
        state, tails = self._tails(keys)
        shares = -np.diff(tails, axis=1) / self.steps
        point, hidden = np.nonzero(shares)
        pair = self.core.first_pair[state[point]] + hidden
        return csr(shares[point, hidden], point, pair, (len(keys), self.core.pairs))

    def _on_points(self, arrivals: Sparse) -> Sparse:
        """Return rows of weights on pairs as weights on the columns of the points."""
        core = self.core
        arrivals.eliminate_zeros()
        arrivals.sort_indices()
        row = entry_rows(arrivals)
        state = core.pair_state[arrivals.indices]

        # The entries of one row in one state are a belief, times the chance of that state.
        begins_belief = (np.diff(row, prepend=-1) | np.diff(state, prepend=-1)) != 0
        first = np.flatnonzero(begins_belief)
        hidden = arrivals.indices - core.first_pair[state]
        tails = np.zeros((self._width, len(first)))
        tails[hidden, np.cumsum(begins_belief) - 1] = arrivals.data
        for position in range(self._width - 2, -1, -1):
            tails[position] += tails[position + 1]

        keys, weights = self._corners(state[first], tails)
        used = weights > 0
        columns = self._columns(keys[used])
        ends = np.cumsum(np.bincount(row[first], used.sum(axis=1), arrivals.shape[0]))
        parts = (weights[used], columns, np.append(0, ends).astype(np.int64))
        return sparse.csr_array(parts, shape=(arrivals.shape[0], len(self._place_of_key)))

    def _corners(self, state: IntArray, tails: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return the keys and weights of each belief's corners, given its tails as a column."""
        chance = tails[0]
        fraction = np.ascontiguousarray((tails[1:] / chance * self.steps).T)
        floor = fraction.astype(np.int64)
        fraction -= floor

        # Both `floor` and `order` become positions in flattened arrays, which are quicker to take.
        floor += np.arange(self._width - 1) * self._rank.shape[1]
        order = np.argsort(-fraction, axis=1)
        order += np.arange(len(state))[:, None] * (self._width - 1)

        ranks = self._rank.take(floor)
        first_key = state * np.int64(self._points_per_state) + ranks.sum(axis=1)
        rises = (self._rank.take(floor + 1) - ranks).take(order)
        keys = np.cumsum(np.column_stack([first_key, rises]), axis=1)
        weights = -np.diff(fraction.take(order), axis=1, prepend=1.0, append=0.0)
        return keys, weights * chance[:, None]

    def _columns(self, keys: IntArray) -> IntArray:
        """Return the column of the moves that stands for each point."""
        return keys


class Grid(GridPoints):
    """The grid points that the start leads to, which are the places of an MDP.

    Attributes
    ----------
    entries : int
        The nonzeros of the moves that have been built.
    """

    def __init__(self, core: Core, steps: int) -> None:
        super().__init__(core, steps)
        self.entries = 0

    def build(self) -> Generator[Bound, None, bool]:
        """Make `mdp`, yielding only the work on the way. Return False if it would be too large."""
        core = self.core
        _, signals, actions = core.shape
        start = self._on_points(sparse.csr_array(core.initial[None, :]))
        cells = []
        joints = []
        moves = []
        expanded = 0
        batch = _FIRST_BATCH
        while expanded < len(self._keys):
            keys = self._keys[expanded : expanded + batch]
            cell, joint = self._cells(self._beliefs(keys), expanded)
            cells.append(cell)
            joints.append(joint)
            moves.append(self._on_points(self._acting(cell, joint) @ core.transition))
            expanded += len(keys)
            self.entries += moves[-1].nnz
            if self.entries + _ENTRIES_PER_CHOICE * expanded * signals * actions > MOST_ENTRIES:
                return False
            batch = 1 + _ENTRIES_AT_ONCE * expanded // (self.entries + expanded * self._width)
            yield Bound(work=_WORK_PER_ENTRY * moves[-1].nnz + _CALLS_PER_BATCH * CALL_WORK)
        self._assemble(start, np.concatenate(cells), sparse.vstack(joints, format="csr"), moves)
        return True

    def _columns(self, keys: IntArray) -> IntArray:
        """Return the place of each key, numbering those that are new."""
        new = np.unique(keys[self._place_of_key[keys] < 0])
        self._place_of_key[new] = len(self._keys) + np.arange(len(new))
        self._keys = np.append(self._keys, new)
        self.state = np.append(self.state, new // self._points_per_state)
        return self._place_of_key[keys]
