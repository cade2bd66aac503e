"""Drawing what a problem does: for many episodes at once, or a step at a time."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from toc_opt.chains.copies import OVER, CopiedMoves
from toc_opt.core.dynamics import Dynamics
from toc_opt.support.arrays import IntArray, Sparse, csr, row_sums
from toc_opt.support.sampling import Sampler

START_ROUNDING = 1e-12  # a start that lacks less than this of one lacks it by rounding alone


class _CopiedSampler:
    """Draws a landing, or past those an ending, from moves that are not written out."""

    def __init__(self, moves: CopiedMoves, ending: Sparse) -> None:
        self._moves = moves
        self._onward = Sampler(moves.base)
        self._ending = Sampler(ending)
        self._ending_chance = np.where(moves.then == OVER, 1.0, row_sums(ending))

    def draw(self, rows: IntArray, random: np.random.Generator) -> IntArray:
        moves = self._moves
        ends = random.random(len(rows)) < self._ending_chance[rows]
        going = rows[~ends]
        landing = np.empty(len(rows), dtype=np.intp)
        landing[~ends] = self._first_landing(going) + self._onward.draw(moves.source[going], random)
        landing[ends] = moves.shape[1] + self._ending.draw(rows[ends], random)
        return landing

    def draw_one(self, row: int, uniform: float) -> int:
        chance = float(self._ending_chance[row])
        if uniform < chance:
            return self._moves.shape[1] + self._ending.draw_one(row, uniform / chance)
        within_copy = self._onward.draw_one(
            int(self._moves.source[row]), (uniform - chance) / (1 - chance)
        )
        return int(self._first_landing(row)) + within_copy

    def _first_landing(self, rows: IntArray | int) -> IntArray:
        return np.asarray(self._moves.then[rows] * np.intp(self._moves.base.shape[1]))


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

        moves = dynamics.moves
        self._moves: Sampler | _CopiedSampler
        if isinstance(moves, CopiedMoves):
            self._moves = _CopiedSampler(moves, dynamics.ending)
        elif dynamics.ending.nnz:
            self._moves = Sampler(sparse.hstack([moves, dynamics.ending], format="csr"))
        else:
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
