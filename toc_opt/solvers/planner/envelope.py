"""Which of some vectors are the highest at some belief, by LPs in HiGHS."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from toc_opt.solvers.adapters import highs
from toc_opt.solvers.planner.meter import WorkMeter
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray

MOST_VECTORS = 150
"""Past this many, a cross sum needs tens of thousands of LPs, and sampling beliefs does better."""

_TIE_BREAK = 1e-10
"""Added to each probability, so that of two vectors that tie, the higher elsewhere is taken."""

_CALLS_TO_LOAD = 150
_CALLS_TO_SOLVE = 100
"""Setting up an LP, and solving it from the last basis, take as long as so many array calls."""


class CannotPruneError(Exception):
    """Pruning has outgrown its size, or met an LP that fails or a node that may never end."""


class Envelope:
    """The upper envelope of a growing set of vectors over the simplex.

    How far a vector w rises above it is the optimum of the LP

        maximise b @ w - z    over beliefs b, subject to b @ v <= z for each vector v.

    The LP is scaled to suit the vectors `like`. Its answers are checked on the vectors as given.
    """

    def __init__(self, like: FloatArray, meter: WorkMeter) -> None:
        states = like.shape[1]
        self.meter = meter
        self.vectors = np.zeros((0, states))
        self.centre = like.max(axis=0)
        self._unit = (self.centre - like).max() or 1.0
        self._columns = np.arange(states + 1, dtype=np.int32)
        objective = np.zeros(states + 1)
        least = np.append(np.zeros(states), -np.inf)
        most = np.full(states + 1, np.inf)
        total_probability = sparse.csr_array(np.append(np.ones(states), 0)[None, :])
        one = np.ones(1)
        self._solver = highs.loaded(objective, least, most, total_probability, one, one)
        highs.configure(self._solver, {"presolve": "off"})
        meter.add(calls=_CALLS_TO_LOAD)

    def _coefficients(self, vector: FloatArray) -> FloatArray:
        """Return the coefficients of ``b @ vector - z``."""
        return np.append((vector - self.centre) / self._unit, -1)

    def add(self, vector: FloatArray) -> None:
        self.vectors = np.vstack([self.vectors, vector])
        coefficients = self._coefficients(vector)
        self._solver.addRow(-np.inf, 0.0, len(self._columns), self._columns, coefficients)
        self.meter.add(calls=20)

    def excess(self, vector: FloatArray, enough: float) -> tuple[float, FloatArray | None]:
        """Return a proved bound on how far a vector rises above the envelope, and where it does.

        Any blend of the envelope's vectors lies beneath it. So the bound is the rise above the
        best single vector or, unless that is within `enough`, above the LP's dual blend.
        """
        above_one = float((vector - self.vectors).max(axis=1).min())
        self.meter.add(calls=5, entries=3 * self.vectors.size)
        if above_one <= enough:
            return above_one, None
        self._solver.changeColsCost(len(self._columns), self._columns, self._coefficients(vector))
        self.meter.add(calls=_CALLS_TO_SOLVE, entries=200 * self.vectors.size)
        if highs.run(self._solver) != "converged":
            raise CannotPruneError
        solution = self._solver.getSolution()
        blend = np.abs(solution.row_dual[1:])
        belief = np.maximum(solution.col_value[:-1], 0)
        above_blend = float((blend @ (vector - self.vectors)).max() / blend.sum())
        return min(above_blend, above_one), belief / belief.sum()


class UsefulVectors(NamedTuple):
    """The rows that matter, a belief at which each does, and the most lost by the others going."""

    rows: IntArray
    witnesses: FloatArray
    loss: float


def undominated(vectors: FloatArray) -> BoolArray:
    """Return the vectors that the best on average does not dominate, as it does a penalty."""
    best = vectors.sum(axis=1).argmax()
    kept: BoolArray = (vectors > vectors[best]).any(axis=1)
    kept[best] = True
    return kept


def useful_vectors(
    vectors: FloatArray, tolerance: float, meter: WorkMeter, check_limits: Callable[[], None]
) -> UsefulVectors:
    """Return enough of the vectors that no other rises more than `tolerance` above them.

    Wherever a candidate rises above those kept so far, the best vector at that belief is kept.
    """
    states = vectors.shape[1]
    uniform = np.full(states, 1 / states)
    waiting = undominated(vectors)
    meter.add(calls=10, entries=3 * vectors.size)
    if waiting.sum() == 1:
        return UsefulVectors(np.flatnonzero(waiting), uniform[None], 0.0)
    envelope = Envelope(vectors[waiting], meter)
    centred = vectors - envelope.centre
    kept = []
    witnesses = []
    loss = 0.0

    def keep_best_at(belief: FloatArray) -> None:
        best = int(np.where(waiting, centred @ (belief + _TIE_BREAK), -np.inf).argmax())
        envelope.add(vectors[best])
        waiting[(vectors <= vectors[best]).all(axis=1)] = False
        kept.append(best)
        witnesses.append(belief)

    keep_best_at(uniform)
    while waiting.any():
        check_limits()
        if len(kept) > MOST_VECTORS:
            raise CannotPruneError
        candidate = int(waiting.argmax())
        excess, belief = envelope.excess(vectors[candidate], tolerance)
        if belief is not None and excess > tolerance:
            keep_best_at(belief)
        else:
            waiting[candidate] = False
            loss = max(loss, excess)
    return UsefulVectors(np.array(kept), np.array(witnesses), loss)
