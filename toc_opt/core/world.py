"""Drawing what a problem does: for many episodes at once, or a step at a time."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from toc_opt.arrays import IntArray, csr
from toc_opt.core.dynamics import Dynamics
from toc_opt.sampling import Sampler

START_ROUNDING = 1e-12  # a start that lacks less than this of one lacks it by rounding alone


class World:
    """Draws what the dynamics do, for many pairs at once. Positions past the pairs have ended."""

    def __init__(self, dynamics: Dynamics) -> None:
        self._pairs = dynamics.pairs
        self._landings = len(dynamics.start)
        self._actions = dynamics.shape[2]
        self._queries = len(dynamics.queries)

        lacking = 1 - dynamics.initial.sum()
        starts_ended = lacking if dynamics.terminal and lacking > START_ROUNDING else 0.0
        self._start = Sampler(np.append(dynamics.initial, starts_ended)[None, :])

        moves = dynamics.transition
        if dynamics.ending.nnz:
            moves = sparse.hstack([moves, dynamics.ending], format="csr")
        self._moves = Sampler(moves)
        self._arrival = Sampler(dynamics.arrival)

        pair, signal = dynamics.hearings()
        asked = pair * self._queries + dynamics.queries.of_signal[signal]
        shape = self._pairs * self._queries, dynamics.shape[1]
        self._signals = Sampler(csr(dynamics.signal_matrix.data, asked, signal, shape))

    def start(self, count: int, random: np.random.Generator) -> IntArray:
        return self._start.draw(np.zeros(count, dtype=int), random)

    def signal(self, pair: IntArray, query: IntArray, random: np.random.Generator) -> IntArray:
        return self._signals.draw(pair * self._queries + query, random)

    def move(self, pair: IntArray, action: IntArray, random: np.random.Generator) -> IntArray:
        landing = self._moves.draw(pair * self._actions + action, random)
        going = landing < self._landings
        if going.all():
            return self._arrival.draw(landing, random)
        reached = landing + (self._pairs - self._landings)
        reached[going] = self._arrival.draw(landing[going], random)
        return reached

    def signal_once(self, pair: int, query: int, uniform: Callable[[], float]) -> int:
        return self._signals.draw_one(pair * self._queries + query, uniform())

    def move_once(self, pair: int, action: int, uniform: Callable[[], float]) -> int:
        landing = self._moves.draw_one(pair * self._actions + action, uniform())
        if landing < self._landings:
            return self._arrival.draw_one(landing, uniform())
        return landing + self._pairs - self._landings
