"""The MDP over the beliefs that good policies come to, which bounds every policy.

Its places are some beliefs, and the *corners*, at which the hidden value is known. A next belief b
is split between the place p that holds most of it and the corners::

    b = share * p + (b - share * p),    share = min(b / p)

That amounts to a hint, given with chance ``1 - share``, and a hint can do no harm. A policy that
leans on hints shows which beliefs to add, as in LAO* (Hansen and Zilberstein). One that needs none
is a real policy, and optimal. So this suits a belief that an ask resets, and that drifts in
between: the places are then the steps since the last ask, for each thing that it showed.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.solvers.bounds.belief_places import BeliefPlaces
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, csr, entry_rows, normalised
from toc_opt.support.work import CALL_WORK

_HINT_ROUNDING = 1e-13
"""A belief that lacks only this share of a place is that place, but for rounding."""

_LEAST_HINT = 1e-7
"""A belief with a rarer hint is not worth a place."""

_BELIEF_DIGITS = 9
"""New beliefs that agree to so many digits get one place."""

_FIRST_ADDED = 64
"""So many places may be added at a time, or as many as there are."""

_DRIFT_PER_SEED = 4
"""The fewest steps for which a new belief is followed."""

_RATIOS_AT_ONCE = 500_000

_WORK_PER_ENTRY = 80
_CALLS_PER_BUILD = 800
_CALLS_PER_DRIFT = 100
"""An entry of the moves is sorted, and passes through some dozens of arrays."""


class Arrivals(NamedTuple):
    """Each belief that some row of moves leads to, in the order of the rows.

    A belief is over the hidden values of its state, padded with zeros.
    """

    row: IntArray
    state: IntArray
    chance: FloatArray
    belief: FloatArray


class ReachedPlaces(BeliefPlaces):
    """A growing set of beliefs. The first are the corners, in the order of the pairs.

    Attributes
    ----------
    arrivals : Arrivals
        For each row of the moves of `mdp`, and last for the start.
    nearest : ndarray of shape (arrivals,)
        The place that holds most of each.
    work : float
    """

    def __init__(self, core: Core) -> None:
        super().__init__(core)
        self.work = 0.0
        self._width = int(np.diff(core.first_pair).max())
        self.state = core.pair_state
        self._beliefs = np.eye(self._width)[np.arange(core.pairs) - core.first_pair[self.state]]

    def __len__(self) -> int:
        return len(self.state)

    def build(self) -> None:
        """Make `mdp` over the places that there are."""
        core = self.core
        self.cells, joint = self._cells(self._by_pair(self.state, self._beliefs), first_place=0)
        moved = self._acting(self.cells, joint) @ core.transition
        start = sparse.csr_array(core.initial[None, :])
        self.arrivals = self._arrivals(sparse.vstack([moved, start], format="csr"))
        self.nearest, share = self._nearest(self.arrivals)
        self._hint = 1 - share

        row, state, chance, belief = self.arrivals
        rest = np.maximum(belief - share[:, None] * self._beliefs[self.nearest], 0)
        hinted, hidden = np.nonzero(rest * (self._hint > 0)[:, None])
        moves = csr(
            np.append(chance * share, chance[hinted] * rest[hinted, hidden]),
            np.append(row, row[hinted]),
            np.append(self.nearest, core.first_pair[state[hinted]] + hidden),
            (moved.shape[0] + 1, len(self)),
        )
        self._assemble(moves[-1:], self.cells, joint, [moves[:-1]])
        self.work += _CALLS_PER_BUILD * CALL_WORK + _WORK_PER_ENTRY * moved.nnz

    def extend(self, row_weights: FloatArray) -> bool:
        """Add the beliefs whose hints count most, given a weight for each row of moves.

        Each comes with those that it drifts to while its action is repeated with no ask. Return
        whether there were any.
        """
        arrivals = self.arrivals
        weight = np.append(row_weights, 1.0)[arrivals.row] * arrivals.chance * self._hint
        wanted = np.flatnonzero((weight > 0) & (self._hint > _LEAST_HINT))
        wanted = wanted[np.argsort(-weight[wanted], kind="stable")]
        room = max(_FIRST_ADDED, len(self))
        seeds = wanted[_distinct(arrivals.state[wanted], arrivals.belief[wanted])]
        seeds = seeds[: room // _DRIFT_PER_SEED]
        if not len(seeds):
            return False
        states = [self.state, arrivals.state[seeds]]
        beliefs = [self._beliefs, arrivals.belief[seeds]]
        action = arrivals.row[seeds] % self.core.shape[2]
        for _ in range(room // len(seeds) - 1):
            drifted = self._drifted(states[-1], beliefs[-1], action)
            states.append(drifted.state)
            beliefs.append(drifted.belief)
            action = action[drifted.row]
            if not len(action):
                break
        places_before = len(self)
        state = np.concatenate(states)
        belief = np.vstack(beliefs)
        kept = _distinct(state, belief)
        self.state = state[kept]
        self._beliefs = belief[kept]
        return len(self) > places_before

    def _drifted(self, state: IntArray, belief: FloatArray, action: IntArray) -> Arrivals:
        """Return what each belief becomes by its action, in the likeliest next state, if any."""
        core = self.core
        self.work += _CALLS_PER_DRIFT * CALL_WORK
        row, hidden = np.nonzero(belief)
        move = (core.first_pair[state[row]] + hidden) * core.shape[2] + action[row]
        acting = csr(belief[row, hidden], row, move, (len(state), core.transition.shape[0]))
        arrivals = self._arrivals(acting @ core.transition)
        order = np.lexsort((-arrivals.chance, arrivals.row))
        likeliest = order[np.diff(arrivals.row[order], prepend=-1) != 0]
        return Arrivals._make(part[likeliest] for part in arrivals)

    def _by_pair(self, state: IntArray, belief: FloatArray) -> Sparse:
        row, hidden = np.nonzero(belief)
        pair = self.core.first_pair[state[row]] + hidden
        return csr(belief[row, hidden], row, pair, (len(state), self.core.pairs))

    def _arrivals(self, moved: Sparse) -> Arrivals:
        """Return rows of weights on pairs as a belief for each state."""
        core = self.core
        moved.eliminate_zeros()
        state = core.pair_state[moved.indices]
        key = entry_rows(moved) * np.int64(len(core.states)) + state
        keys, arrival = np.unique(key, return_inverse=True)
        weights = np.zeros((len(keys), self._width))
        weights[arrival, moved.indices - core.first_pair[state]] = moved.data
        row, state = np.divmod(keys, len(core.states))
        return Arrivals(row, state, weights.sum(axis=1), normalised(weights))

    def _nearest(self, arrivals: Arrivals) -> tuple[IntArray, FloatArray]:
        """Return the place that holds most of each belief, and the share that it holds."""
        keys = np.column_stack([arrivals.state, arrivals.belief])
        distinct, copy_of = np.unique(keys, axis=0, return_inverse=True)
        nearest = np.zeros(len(distinct), dtype=int)
        share = np.zeros(len(distinct))
        for state in np.unique(arrivals.state):
            places = np.flatnonzero(self.state == state)
            own = np.flatnonzero(distinct[:, 0] == state)
            at_once = 1 + _RATIOS_AT_ONCE // len(places)
            for batch in np.split(own, np.arange(at_once, len(own), at_once)):
                shares = _shares(distinct[batch, 1:], self._beliefs[places])
                nearest[batch] = places[shares.argmax(axis=1)]
                share[batch] = shares.max(axis=1)
            self.work += self._width * (4 * CALL_WORK + 2 * len(own) * len(places))
        share[share > 1 - _HINT_ROUNDING] = 1.0
        return nearest[copy_of.ravel()], share[copy_of.ravel()]


def _shares(beliefs: FloatArray, places: FloatArray) -> FloatArray:
    """Return ``min(b / p)`` for each belief b and place p, over the values that p allows."""
    shares = np.ones((len(beliefs), len(places)))
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        for own, theirs in zip(beliefs.T, places.T, strict=True):
            np.fmin(shares, own[:, None] / theirs, out=shares)  # which passes over 0 / 0
    return shares


def _distinct(state: IntArray, belief: FloatArray) -> IntArray:
    """Return the position of the first of each belief, in order."""
    keys = np.column_stack([state, belief.round(_BELIEF_DIGITS), belief > 0])
    return np.sort(np.unique(keys, axis=0, return_index=True)[1])
