"""The MDP over a grid of beliefs (Lovejoy), which bounds every policy with or without memory.

Each next belief is split among the corners of its cell in Freudenthal's triangulation, which
average to it. That amounts to a hint about the hidden value, and a hint can do no harm.
"""

import math
from collections.abc import Generator

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.mdp import Mdp
from toc_opt.core.streams import Stream
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, csr, entry_rows, one_hot

MOST_ENTRIES = 40_000_000
MOST_POINTS = 50_000_000
_ENTRIES_AT_ONCE = 300_000


def points(core: Core, steps: int) -> int:
    """Return the number of beliefs whose probabilities are multiples of ``1 / steps``."""
    width = int(np.diff(core.first_pair).max())
    return len(core.states) * math.comb(steps + width - 1, steps)


class Grid:
    """The grid points that the start leads to, which are the places of an MDP.

    That MDP's pairs are the *cells*: each place with each signal that can be heard there.
    """

    def __init__(self, core: Core, steps: int) -> None:
        self.core, self.steps, self.entries = core, steps, 0
        self._width = max(int(np.diff(core.first_pair).max()), 2)
        # A point is the falling sequence of its tail sums, ranked as a combination.
        self._rank = np.zeros((self._width - 1, steps + 2), dtype=np.int64)
        counts = np.arange(steps + 2)
        for row in self._rank[::-1]:
            row[:], counts = counts, np.cumsum(counts)
        self._per_state = math.comb(steps + self._width - 1, steps)
        self._place = np.full(len(core.states) * self._per_state, -1, dtype=np.int32)
        self._keys = np.zeros(0, dtype=np.int64)

    def _split(self, arrivals: Sparse) -> Sparse:
        """Return rows of weights on pairs as weights on places, making those that are new."""
        core = self.core
        arrivals.eliminate_zeros()
        arrivals.sort_indices()
        row, state = entry_rows(arrivals), core.pair_state[arrivals.indices]
        opens = (np.diff(row, prepend=-1) | np.diff(state, prepend=-1)) != 0
        first = np.flatnonzero(opens)
        tails = np.zeros((self._width, len(first)))
        tails[arrivals.indices - core.first_pair[state], np.cumsum(opens) - 1] = arrivals.data
        for at in range(self._width - 2, -1, -1):
            tails[at] += tails[at + 1]
        scaled = np.ascontiguousarray((tails[1:] / tails[0] * self.steps).T)
        floor = scaled.astype(np.int64)
        scaled -= floor
        floor += np.arange(self._width - 1) * self._rank.shape[1]
        below, order = self._rank.take(floor), np.argsort(-scaled, axis=1)
        order += np.arange(len(first))[:, None] * (self._width - 1)
        lowest = state[first] * np.int64(self._per_state) + below.sum(axis=1)
        rises = (self._rank.take(floor + 1) - below).take(order)
        keys = np.cumsum(np.column_stack([lowest, rises]), axis=1)
        weights = -np.diff(scaled.take(order), axis=1, prepend=1.0, append=0.0) * tails[0][:, None]
        used = weights > 0
        keys = keys[used]
        new = np.unique(keys[self._place[keys] < 0])
        self._place[new] = len(self._keys) + np.arange(len(new))
        self._keys = np.append(self._keys, new)
        ends = np.cumsum(np.bincount(row[first], used.sum(axis=1), arrivals.shape[0]))
        parts = weights[used], self._place[keys], np.append(0, ends).astype(np.int64)
        return sparse.csr_array(parts, shape=(arrivals.shape[0], len(self._place)))

    def _beliefs(self, keys: IntArray) -> Sparse:
        state, rest = np.divmod(keys, self._per_state)
        tails = np.zeros((len(keys), self._width + 1), dtype=int)
        tails[:, 0] = self.steps
        for at, ranks in enumerate(self._rank, 1):
            tails[:, at] = np.searchsorted(ranks, rest, "right") - 1
            rest = rest - ranks[tails[:, at]]
        shares = -np.diff(tails, axis=1) / self.steps
        point, hidden = np.nonzero(shares)
        pair = self.core.first_pair[state[point]] + hidden
        return csr(shares[point, hidden], point, pair, (len(keys), self.core.pairs))

    def build(self) -> Generator[None, None, bool]:
        """Make `mdp`, pausing now and then. Return False if it would be too large."""
        core, (_, signals, actions) = self.core, self.core.shape
        start = self._split(sparse.csr_array(core.initial[None, :]))
        heard = core.open_query[:, core.queries.of_signal]
        says = sparse.csr_array(core.says * heard[core.pair_state])
        cells, joints, moves, done, step = [], [], [], 0, 4
        while done < len(self._keys):
            beliefs = self._beliefs(self._keys[done : done + step])
            told = says[beliefs.indices]
            entry = entry_rows(told)
            cell = (entry_rows(beliefs)[entry] + np.int64(done)) * signals + told.indices
            cell, row = np.unique(cell, return_inverse=True)
            shape = len(cell), core.pairs
            joint = csr(beliefs.data[entry] * told.data, row, beliefs.indices[entry], shape)
            state = self._keys[cell // signals] // self._per_state
            row = entry_rows(joint)
            at, action = np.nonzero(core.open_action[state, cell % signals][row])
            acting = csr(
                (joint.data / joint.sum(axis=1)[row])[at],
                row[at] * actions + action,
                joint.indices[at] * actions + action,
                (len(cell) * actions, core.transition.shape[0]),
            )
            moves.append(self._split(acting @ core.transition))
            cells.append(cell)
            joints.append(joint)
            done, self.entries = done + beliefs.shape[0], self.entries + moves[-1].nnz
            if self.entries + 10 * done * signals * actions > MOST_ENTRIES:
                return False
            step = 1 + _ENTRIES_AT_ONCE * done // (self.entries + done * self._width)
            yield
        place, self._signal = np.divmod(np.concatenate(cells), signals)
        self._posterior = joint = sparse.vstack(joints, format="csr")
        chance, state = joint.sum(axis=1), self._keys // self._per_state
        joint.data /= np.repeat(chance, np.diff(joint.indptr))
        for part in (start, *moves):
            part.resize((part.shape[0], done))
        self.mdp = Mdp(
            criterion=core.criterion,
            start=start.toarray()[0],
            state=state,
            belief=csr(chance, place, np.arange(len(place)), (done, len(place))),
            says=one_hot(self._signal, signals),
            signal_query=core.queries.of_signal,
            moves=sparse.vstack(moves, format="csr"),
            ending=(joint @ core.ending_chance).ravel(),
            open_query=core.open_query[state],
            open_action=None if core.open_action.all() else core.open_action[state],
        )
        return True

    def stream(self, stream: Stream) -> Stream:
        """Return a stream of the core as one of `mdp`."""
        posterior, none = self._posterior, np.zeros((1, 1), dtype=int)
        if stream.by_action is None and stream.by_signal is None:
            return stream
        amounts: FloatArray = Stream(stream.by_action, None, stream.by_signal).at(
            posterior.indices[:, None],
            none,
            none,
            self._signal[entry_rows(posterior)][:, None],
            np.arange(self.core.shape[2]),
        )
        means = np.add.reduceat(amounts * posterior.data[:, None], posterior.indptr[:-1])
        return Stream(means, stream.by_query)
