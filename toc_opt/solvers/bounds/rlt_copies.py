"""The MDPs into which the RLT dual splits: a *copy* of the flow for each state and choice.

They run on the *corners* of each state's belief range, not its pairs, which builds the lower belief
cuts into every copy. A state has as many corners as pairs. The *choices* are each action alone and
then the ask. The *options* are the choices and then each advised action.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.deadline import Deadline
from toc_opt.support.arrays import BoolArray, FloatArray, Sparse

_BARRED = 1e6
"""The cost of a closed option while tuning. A proof makes it infinite."""

_NEGLIGIBLE_CHANCE = 1e-6
"""Tuning drops rarer moves, which single precision would mostly lose."""

_FIRST_MULTIPLIERS = 0.02
_FIRST_LOG_DISCOUNT = 3.0
"""Multipliers start with this sum over the states, and so much lower in logarithm where the good
policy takes the option."""

_LOWEST_LOG_SUM = -8
_HIGHEST_LOG = 5
"""The range of a multiplier's logarithm, from which it can always come back in a few steps."""

_MOST_PROVING_SWEEPS = 300
_FEWEST_PROVING_SWEEPS = 7
_SETTLED = 1e-6
"""Proving stops when a sweep takes less than this off the whole bound."""

ROUNDING = 1e-11
"""Added to a proof for each step, as a share of the largest value."""

_MEAN_RATE = 0.3
_SQUARE_RATE = 0.02
_LEAST_SQUARE = 1e-24
"""How fast Adam's two averages follow the gradient, and what keeps it from dividing by zero."""


class Adam:
    """Steps of about unit size along a noisy gradient (Kingma and Ba)."""

    def __init__(self, like: Any) -> None:
        self._mean = np.zeros_like(like)
        self._square = np.zeros_like(like)
        self._count = 0

    def step(self, gradient: Any) -> Any:
        self._count += 1
        self._mean += _MEAN_RATE * (gradient - self._mean)
        self._square += _SQUARE_RATE * (gradient * gradient - self._square)
        weight = 1 - (1 - _SQUARE_RATE) ** self._count
        return self._mean / np.sqrt(self._square / weight + _LEAST_SQUARE)


def softmax(scores: Any, temperature: Any) -> Any:
    """Return weights along the first axis that favour the highest score, the more if it is cold."""
    weights = np.exp((scores - scores.max(axis=0)) / temperature)
    return weights / weights.sum(axis=0)


def _times(matrix: Sparse, array: Any) -> Any:
    """Return the product of a matrix with every copy, where the last two axes number the copies."""
    return (matrix @ array.reshape(matrix.shape[1], -1)).reshape(-1, *array.shape[-2:])


class _Sweep(NamedTuple):
    """In each copy, the value of each choice and of each advised action, and their maxima."""

    choices: Any
    best: Any
    advised: Any
    best_advised: Any


@dataclass(frozen=True, eq=False)
class CornerMdp:
    """The transitions that all copies share.

    Attributes
    ----------
    spread : sparse array of shape (corners, pairs)
    moves : sparse array of shape (actions * pairs, corners)
        Discounted.
    start : ndarray of shape (corners,)
    barred : ndarray of shape (options, pairs)
        Which options are closed.
    """

    spread: Sparse
    moves: Sparse
    start: Any
    barred: BoolArray

    def in_single_precision(self) -> "CornerMdp":
        moves = self.moves.astype(np.float32)
        moves.data[moves.data < _NEGLIGIBLE_CHANCE] = 0
        moves.eliminate_zeros()
        spread = self.spread.astype(np.float32)
        return CornerMdp(spread, moves, self.start.astype(np.float32), self.barred)

    @cached_property
    def transposed(self) -> tuple[Sparse, Sparse]:
        """`spread` and `moves`, as they carry visits forwards."""
        return sparse.csr_array(self.spread.T), sparse.csr_array(self.moves.T)

    def sweep(self, values: Any, multipliers: Any) -> _Sweep:
        """Back up every copy once, where each option costs its multiplier."""
        advised = _times(self.moves, values).reshape(-1, *values.shape)
        actions = len(advised)
        choices = np.empty((actions + 1, *values.shape), values.dtype)
        for action in range(actions):
            choices[action] = _times(self.spread, advised[action])
        advised -= multipliers[actions + 1 :, :, None]
        best_advised = advised.max(axis=0)
        choices[actions] = _times(self.spread, best_advised)
        choices -= multipliers[: actions + 1, :, None]
        return _Sweep(choices, choices.max(axis=0), advised, best_advised)


class Copies:
    """The copies of some consecutive states, as arrays of shape (corners, choices, states).

    Parameters
    ----------
    rough : CornerMdp
        In single precision.
    taken : ndarray of shape (options, pairs)
        The options of a good policy.
    visits : ndarray of shape (corners,)
        Its visits.

    Attributes
    ----------
    multipliers : ndarray of shape (options, corners, states)
    """

    def __init__(
        self, core: Core, rough: CornerMdp, states: range, taken: BoolArray, visits: FloatArray
    ) -> None:
        self._core = core
        self._rough = rough
        self._states = slice(states.start, states.stop)
        self._own = np.arange(core.first_pair[states.start], core.first_pair[states.stop])
        self._column = core.pair_state[self._own] - states.start

        choices = core.shape[2] + 1
        shape = (core.pairs, choices, len(states))
        self._values = np.zeros(shape, np.float32)
        self._visits = np.broadcast_to(visits[:, None, None], shape).astype(np.float32)
        self._closed = np.where(rough.barred[:choices, core.first_pair[self._states]], -np.inf, 0)
        self._penalties = None
        if rough.barred.any():
            self._penalties = (_BARRED * rough.barred[:, :, None]).astype(np.float32)

        first = np.log(_FIRST_MULTIPLIERS / len(core.states)) - _FIRST_LOG_DISCOUNT * taken
        self._logs = np.repeat(first[:, :, None], len(states), axis=2).astype(np.float32)
        self._adam = Adam(self._logs)
        self.multipliers = np.exp(self._logs)
        self._usage = np.zeros_like(self.multipliers)

    def advance(self, earned: FloatArray, temperature: FloatArray) -> FloatArray:
        """Sweep values and visits once; return each choice's occupation of our own corners."""
        rough = self._rough
        costs = self.multipliers
        if self._penalties is not None:
            costs = costs + self._penalties
        choices, best, advised, best_advised = rough.sweep(self._values, costs)
        taken = choices == best
        taken_advised = advised == best_advised
        best[self._own, :, self._column] += earned.T[self._own]

        # A copy's optimum is about its value at the start, plus its residuals where it goes.
        at_start = np.einsum("n,ngs->gs", rough.start, self._values)
        residuals = np.einsum("ngs,ngs->gs", self._visits, best - self._values)
        optima = at_start + residuals + self._closed
        weights = softmax(optima, temperature[self._states]).astype(np.float32)

        # The arrays of the values of options are reused for their occupations. Ties share equally.
        to_pairs, onwards = rough.transposed
        np.multiply(taken, self._visits / taken.sum(axis=0, dtype=np.uint16), out=choices)
        ties = taken_advised.sum(axis=0, dtype=np.uint16)
        np.multiply(taken_advised, _times(to_pairs, choices[-1]) / ties, out=advised)
        np.einsum("angs,gs->ans", choices, weights, out=self._usage[: len(choices)])
        np.einsum("angs,gs->ans", advised, weights, out=self._usage[len(choices) :])

        acting = advised
        for action in range(len(acting)):
            acting[action] += _times(to_pairs, choices[action])
        self._values = best
        self._visits = _times(onwards, acting) + rough.start[:, None, None]
        return np.asarray(self._visits[self._own, :, self._column] * weights.T[self._column])

    def reweigh(self, occupation: Any, rate: float) -> Any:
        """Raise the multipliers on what our copies use more than the main flow; return the sum."""
        self._usage -= occupation[:, :, None]
        self._logs += rate * self._adam.step(self._usage)
        lowest = _LOWEST_LOG_SUM - np.log(len(self._core.states))
        np.clip(self._logs, lowest, _HIGHEST_LOG, out=self._logs)
        np.exp(self._logs, out=self.multipliers)
        return self.multipliers @ np.ones(self.multipliers.shape[2], np.float32)

    def proved_optima(self, exact: CornerMdp, earned: FloatArray, deadline: Deadline) -> FloatArray:
        """Return, for each state, a bound on the best of its copies from Bellman residuals."""
        core = self._core
        costs = self.multipliers + np.where(exact.barred, np.inf, 0)[:, :, None]
        values = self._values.astype(float)
        proved = np.full(self._closed.shape, np.inf)
        for sweeps in range(1, _MOST_PROVING_SWEEPS + 1):
            better = exact.sweep(values, costs).best
            better[self._own, :, self._column] += earned.T[self._own]
            residual = (better - values).max(axis=0)
            bound = np.einsum("n,ngs->gs", exact.start, values)
            bound += core.criterion.worth_of_residual(residual)
            bound += ROUNDING * core.step_limit.steps * np.abs(values).max()

            settled = abs((proved - bound).max()) < _SETTLED / len(core.states)
            proved = np.minimum(proved, bound)
            values = better
            if settled or (deadline.passed and sweeps >= _FEWEST_PROVING_SWEEPS):
                break
        return np.asarray((proved + self._closed).max(axis=0))
