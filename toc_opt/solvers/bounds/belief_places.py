"""An MDP whose places are beliefs. Subclasses choose them, and split next beliefs among them."""

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.mdp import Mdp
from toc_opt.core.streams import Stream
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, csr, entry_rows, one_hot


class BeliefPlaces:
    """The MDP's pairs are the *cells*: each place with each signal that can be heard there.

    Attributes
    ----------
    state : ndarray of shape (places,)
    mdp : Mdp
        Set once it has been built.
    """

    def __init__(self, core: Core) -> None:
        self.core = core
        self.state: IntArray = np.zeros(0, dtype=np.int64)
        audible = core.open_query[:, core.queries.of_signal]
        self._says = sparse.csr_array(core.says * audible[core.pair_state])

    def stream(self, stream: Stream) -> Stream:
        """Return a stream of the core as one of `mdp`."""
        if stream.by_action is None and stream.by_signal is None:
            return stream
        posterior = self._posterior
        pair = posterior.indices[:, None]
        signal = self._signal[entry_rows(posterior)][:, None]
        action = np.arange(self.core.shape[2])
        unused = np.zeros((1, 1), dtype=int)
        by_step = Stream(stream.by_action, None, stream.by_signal)
        amounts: FloatArray = by_step.at(pair, unused, unused, signal, action)
        means = np.add.reduceat(amounts * posterior.data[:, None], posterior.indptr[:-1])
        return Stream(means, stream.by_query)

    def _cells(self, beliefs: Sparse, first_place: int) -> tuple[IntArray, Sparse]:
        """Return the cells of some consecutive places, and each one's joint chance with each pair.

        A cell is numbered ``place * signals + signal``.
        """
        heard = self._says[beliefs.indices]
        entry = entry_rows(heard)
        place = entry_rows(beliefs)[entry] + np.int64(first_place)
        cells, row = np.unique(place * self.core.shape[1] + heard.indices, return_inverse=True)
        chance = beliefs.data[entry] * heard.data
        return cells, csr(chance, row, beliefs.indices[entry], (len(cells), self.core.pairs))

    def _acting(self, cells: IntArray, joint: Sparse) -> Sparse:
        """Return, for each cell and open action, the chance of each row of the transitions."""
        core = self.core
        _, signals, actions = core.shape
        place, signal = np.divmod(cells, signals)
        state = self.state[place]
        row = entry_rows(joint)
        posterior = joint.data / joint.sum(axis=1)[row]
        entry, action = np.nonzero(core.open_action[state, signal][row])
        return csr(
            posterior[entry],
            row[entry] * actions + action,
            joint.indices[entry] * actions + action,
            (len(cells) * actions, core.transition.shape[0]),
        )

    def _assemble(self, start: Sparse, cells: IntArray, joint: Sparse, moves: list[Sparse]) -> None:
        core = self.core
        signals = core.shape[1]
        state = self.state
        places = len(state)
        place, self._signal = np.divmod(cells, signals)
        chance = joint.sum(axis=1)
        joint.data /= np.repeat(chance, np.diff(joint.indptr))
        self._posterior = joint
        for part in (start, *moves):
            part.resize((part.shape[0], places))
        self.mdp = Mdp(
            criterion=core.criterion,
            start=start.toarray()[0],
            state=state,
            belief=csr(chance, place, np.arange(len(cells)), (places, len(cells))),
            says=one_hot(self._signal, signals),
            signal_query=core.queries.of_signal,
            moves=sparse.vstack(moves, format="csr"),
            ending=(self._posterior @ core.ending_chance).ravel(),
            open_query=core.open_query[state],
            open_action=None if core.open_action.all() else core.open_action[state],
        )
