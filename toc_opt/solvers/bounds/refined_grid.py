"""A grid of beliefs that is fine only where good policies go (Zhou and Hansen 2001).

Next beliefs are split among the points of a fine grid, of which only some are places. Halving the
steps of Freudenthal's triangulation merges its cells, so any other point is the midpoint of two on
the next coarser grid: round its odd tails all down, and all up. It is split between those, and so
on until only places are left. Each split is a hint, so the MDP bounds every policy.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.solvers.bounds.grid import GridPoints
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, csr

_FIRST_ADDED = 64
"""So many places may be added at a time, or as many as there are."""


class _Level(NamedTuple):
    """The points of one grid that are not places, and how they are passed to the next coarser.

    `keys` are of all the points that the level receives, and `split` marks those that it halves.
    """

    spacing: int
    keys: IntArray
    split: IntArray
    passing: Sparse


class RefinedGrid(GridPoints):
    """A growing set of points of a grid whose `steps` are a power of two. The first are corners."""

    def __init__(self, core: Core, steps: int) -> None:
        super().__init__(core, steps)
        self._start = self._on_points(sparse.csr_array(core.initial[None, :]))
        self._cell_parts: list[IntArray] = []
        self._joint_parts: list[Sparse] = []
        self._move_parts: list[Sparse] = []
        self._levels: list[_Level] = []
        self._add(self._on_points(sparse.eye_array(core.pairs, format="csr")).indices)

    def __len__(self) -> int:
        return len(self._keys)

    def _add(self, keys: IntArray) -> None:
        """Make some points places, and find where on the finest grid they lead."""
        first = len(self)
        self._place_of_key[keys] = first + np.arange(len(keys))
        self._keys = np.append(self._keys, keys)
        self.state = self._keys // self._points_per_state
        cells, joint = self._cells(self._beliefs(keys), first)
        self._cell_parts.append(cells)
        self._joint_parts.append(joint)
        self._move_parts.append(self._on_points(self._acting(cells, joint) @ self.core.transition))

    def build(self) -> None:
        """Make `mdp` over the places that there are."""
        moves = sparse.vstack([*self._move_parts, self._start], format="csr")
        reached = np.zeros(moves.shape[1], dtype=bool)
        reached[moves.indices] = True
        keys = np.flatnonzero(reached)
        column = np.cumsum(reached, dtype=np.int32)[moves.indices] - 1
        self._fine_moves = sparse.csr_array(
            (moves.data, column, moves.indptr), shape=(moves.shape[0], len(keys))
        )
        self._levels = []
        on_places = self._fine_moves @ self._among_places(keys, spacing=1)
        cells = np.concatenate(self._cell_parts)
        joint = sparse.vstack(self._joint_parts, format="csr")
        self._assemble(on_places[-1:], cells, joint, [on_places[:-1]])

    def _among_places(self, keys: IntArray, spacing: int) -> Sparse:
        """Return the weights on places of some points, whose tails are multiples of `spacing`."""
        place = self._place_of_key[keys]
        known = np.flatnonzero(place >= 0)
        weights = csr(1.0, known, place[known], (len(keys), len(self)))
        other = np.flatnonzero(place < 0)
        if not len(other):
            return weights
        state, tails = self._tails(keys[other])
        odd = tails & spacing
        ends = np.stack([self._key(state, tails - odd), self._key(state, tails + odd)])
        coarser, end = np.unique(ends, return_inverse=True)
        passing = csr(0.5, other, end.reshape(ends.shape), (len(keys), len(coarser)))
        self._levels.append(_Level(spacing, keys, other[ends[0] != ends[1]], passing))
        return weights + passing @ self._among_places(coarser, 2 * spacing)

    def _key(self, state: IntArray, tails: IntArray) -> IntArray:
        ranks = self._rank[np.arange(self._width - 1), tails[:, 1:-1]]
        return np.asarray(state * self._points_per_state + ranks.sum(axis=1))

    def extend(self, row_weights: FloatArray) -> bool:
        """Add the points whose splits count most, given a weight for each row of moves.

        A split counts by the weight that passes through it, times the square of its length, as the
        error of interpolation does. Return whether there were any.
        """
        weight = np.append(row_weights, 1.0) @ self._fine_moves
        keys = [np.zeros(0, dtype=np.int64)]
        scores = [np.zeros(0)]
        for level in self._levels:
            keys.append(level.keys[level.split])
            scores.append(weight[level.split] * level.spacing**2)
            weight = weight @ level.passing
        score = np.concatenate(scores)
        best = np.argsort(-score, kind="stable")[: max(_FIRST_ADDED, len(self))]
        wanted = np.concatenate(keys)[best[score[best] > 0]]
        if len(wanted):
            self._add(wanted)
        return bool(len(wanted))
