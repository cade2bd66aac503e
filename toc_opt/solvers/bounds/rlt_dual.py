"""The RLT bound by decomposition, for persistent advice.

Multiplying the flow equations by the probability of one choice in one state gives a copy of the
whole flow. A belief that favours that choice must then be reached in the copy by steering other
states, and steering loses reward. The LP over all copies is far too large to solve, but its dual
splits. Take any potential V, prices, and ``multiplier[s] >= 0`` on every choice everywhere. Then

    reward <= initial @ V + constant + sum over states s of max over choices g of z[s, g],

where z[s, g] is the optimum of an ordinary MDP that earns, at the pairs of s, the advantage of g
plus all the multipliers on it, and pays ``multiplier[s]`` wherever it goes. All these MDPs have the
same transitions, so one sparse product sweeps them together. A gradient method tunes V, prices and
multipliers in single precision; the bound is then certified in double precision from Bellman
residuals.

The MDPs run on the *corners* of each state's belief range, not its pairs, which builds the lower
belief cuts into every copy.
"""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import pairwise, repeat
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.evaluation import Evaluation
from toc_opt.core.streams import Stream, priced
from toc_opt.deadline import Deadline
from toc_opt.models.beliefs import belief_corners
from toc_opt.support.arrays import FloatArray, Sparse, typical

_BARRED = 1e6
_MOST_CELLS = 60_000_000
_CELLS_PER_BATCH = 250_000

# Step sizes and temperature at full heat, for rewards whose actions differ by about a half.
_MULTIPLIER_STEP = 0.2
_POTENTIAL_STEP = 0.001
_PRICE_STEP = 0.0003
_TEMPERATURE = 0.003


def applies(core: Core) -> bool:
    """Return whether the method suits the problem, and one sweep of all copies is affordable."""
    streams = (core.reward, *(row.stream for row in core.rows))
    one_signal = core.reveals and core.signal_matrix.nnz == 2 * core.pairs
    bounded = not (core.criterion.open_ended or core.criterion.average)
    if not (one_signal and bounded) or any(stream.by_signal is not None for stream in streams):
        return False
    actions = core.shape[2]
    cells = (
        core.pairs * (2 * actions + 1)
        + (core.transition.nnz + actions * (np.diff(core.first_pair) ** 2).sum()) / 10
    )
    return bool(len(core.states) * (actions + 1) * cells <= _MOST_CELLS)


def _by_step_and_ask(core: Core, stream: Stream) -> tuple[FloatArray, FloatArray]:
    """Return a stream's amounts by (pair, action), and what an ask in each state adds to them."""
    by_query = np.broadcast_to(
        0.0 if stream.by_query is None else stream.by_query, core.open_query.shape
    )
    by_action = np.broadcast_to(
        0.0 if stream.by_action is None else stream.by_action, core.ending_chance.shape
    )
    return by_action + by_query[core.pair_state, :1], by_query[:, 1] - by_query[:, 0]


@dataclass(frozen=True, eq=False)
class Certificate:
    """A bound, and for each state an inequality that every policy's occupation satisfies.

    The inequalities read ``alone[s] . y0 + advised[s] . y1 <= limit[s]``, with coefficients of
    shape (states, pairs, actions).
    """

    bound: float
    alone: FloatArray
    advised: FloatArray
    limit: FloatArray


class _Adam:
    """Steps of about unit size along a noisy gradient (Kingma and Ba)."""

    def __init__(self, like: Any) -> None:
        self.mean, self.square, self.count = np.zeros_like(like), np.zeros_like(like), 0

    def step(self, gradient: Any) -> Any:
        self.count += 1
        self.mean += 0.3 * (gradient - self.mean)
        self.square += 0.02 * (gradient * gradient - self.square)
        return self.mean / np.sqrt(self.square / (1 - 0.98**self.count) + 1e-24)


def _times(matrix: Sparse, array: Any) -> Any:
    return (matrix @ array.reshape(matrix.shape[1], -1)).reshape(-1, *array.shape[-2:])


def _softmax(scores: Any, temperature: Any) -> Any:
    weights = np.exp((scores - scores.max(axis=0)) / temperature)
    return weights / weights.sum(axis=0)


@dataclass(frozen=True, eq=False)
class _Corners:
    """The MDP over corners. Its options: each action alone, the ask, each advised action."""

    spread: Sparse  # (corners, pairs)
    moves: Sparse  # (actions * pairs, corners), discounted
    start: Any
    barred: Any  # (options, pairs)

    def sweep(self, values: Any, multipliers: Any) -> tuple[Any, Any, Any, Any]:
        """Return the worth of each choice and advised action in each copy, and their maxima."""
        advised = _times(self.moves, values).reshape(-1, *values.shape)
        actions = len(advised)
        choices = np.empty((actions + 1, *values.shape), values.dtype)
        for action in range(actions):
            choices[action] = _times(self.spread, advised[action])
        advised -= multipliers[actions + 1 :, :, None]
        best_advised = advised.max(axis=0)
        choices[actions] = _times(self.spread, best_advised)
        choices -= multipliers[: actions + 1, :, None]
        return choices, choices.max(axis=0), advised, best_advised


class _Batch:
    """The copies of some consecutive states, as arrays of shape (corners, choices, states)."""

    def __init__(self, owner: "RltDual", states: range, used: Any, visits: FloatArray) -> None:
        core = owner.core
        self.owner, self.states = owner, slice(states.start, states.stop)
        self.own = np.arange(core.first_pair[states.start], core.first_pair[states.stop])
        self.column = core.pair_state[self.own] - states.start
        shape = (core.pairs, core.shape[2] + 1, len(states))
        first = np.log(0.02 / len(core.states)) - 3.0 * used
        self.log_multipliers = np.repeat(first[:, :, None], len(states), axis=2).astype(np.float32)
        self.multipliers, self.adam = np.exp(self.log_multipliers), _Adam(self.log_multipliers)
        self.values = np.zeros(shape, np.float32)
        self.visits = np.broadcast_to(visits[:, None, None], shape).astype(np.float32)
        self.closed = np.where(
            owner.exact.barred[: shape[1], core.first_pair[self.states]] > 0, -np.inf, 0
        )
        self.usage = np.zeros_like(self.multipliers)

    def advance(self, earned: FloatArray, temperature: FloatArray) -> FloatArray:
        """Sweep values and visits once; return each choice's occupation of our own corners."""
        fast, (spread, moves) = self.owner.fast, self.owner.backwards
        multipliers = (
            self.multipliers + fast.barred[:, :, None]
            if self.owner.restricted
            else self.multipliers
        )
        choices, best, advised, best_advised = fast.sweep(self.values, multipliers)
        taken, taken_advised = choices == best, advised == best_advised
        best[self.own, :, self.column] += earned.T[self.own]
        worth = np.einsum("n,ngs->gs", fast.start, self.values) + np.einsum(
            "ngs,ngs->gs", self.visits, best - self.values
        )
        worth = worth + self.closed
        weights = _softmax(worth, temperature[self.states]).astype(np.float32)
        np.multiply(taken, self.visits / taken.sum(axis=0, dtype=np.uint16), out=choices)
        np.multiply(
            taken_advised,
            _times(spread, choices[-1]) / taken_advised.sum(axis=0, dtype=np.uint16),
            out=advised,
        )
        np.einsum("angs,gs->ans", choices, weights, out=self.usage[: len(choices)])
        np.einsum("angs,gs->ans", advised, weights, out=self.usage[len(choices) :])
        for action in range(len(advised)):
            advised[action] += _times(spread, choices[action])
        self.values, self.visits = best, _times(moves, advised) + fast.start[:, None, None]
        return np.asarray(self.visits[self.own, :, self.column] * weights.T[self.column])

    def reweigh(self, occupation: Any, rate: float) -> Any:
        """Raise the multipliers on what our copies use more than the main flow; return the sum."""
        self.usage -= occupation[:, :, None]
        self.log_multipliers += rate * self.adam.step(self.usage)
        np.clip(
            self.log_multipliers,
            -8 - np.log(len(self.owner.core.states)),
            5,
            out=self.log_multipliers,
        )
        return np.exp(self.log_multipliers, out=self.multipliers) @ np.ones(
            self.multipliers.shape[2], np.float32
        )

    def certify(self, earned: FloatArray, deadline: Deadline) -> FloatArray:
        """Return, for each state, a proved bound on the best of its copies."""
        core, exact = self.owner.core, self.owner.exact
        multipliers = self.multipliers + np.where(exact.barred > 0, np.inf, 0)[:, :, None]
        values, proved = self.values.astype(float), np.full(self.closed.shape, np.inf)
        steps = core.step_limit.steps
        for sweep in range(300):
            better = exact.sweep(values, multipliers)[1]
            better[self.own, :, self.column] += earned.T[self.own]
            residual = (better - values).max(axis=0)
            bound = np.einsum("n,ngs->gs", exact.start, values) + core.criterion.worth_of_residual(
                residual
            )
            bound += 1e-11 * steps * np.abs(values).max()
            gained, proved, values = (proved - bound).max(), np.minimum(proved, bound), better
            if abs(gained) < 1e-6 / len(core.states) or (deadline.passed and sweep > 5):
                break
        return np.asarray((proved + self.closed).max(axis=0))


class RltDual:
    """The dual of the RLT relaxation, started from a good policy and its prices."""

    def __init__(self, evaluation: Evaluation, prices: FloatArray) -> None:
        self.core = core = evaluation.core
        self.evaluation = evaluation
        state, actions = core.pair_state, core.shape[2]
        spread, self.inverse = belief_corners(core)
        by_action = np.arange(core.transition.shape[0]).reshape(-1, actions).T.ravel()
        moves = core.criterion.discount * (core.transition[by_action] @ core.arrival @ self.inverse)
        moves.data[moves.data < 0] = 0  # only in moves that cannot be made
        heard = core.says[:, 1:].argmax(axis=1) + 1
        shut = [
            core.open_choice[state, 0].T,
            core.open_query[state, 1],
            core.open_action[state, heard].T,
        ]
        barred = _BARRED * ~np.vstack(shut)
        self.restricted = bool(barred.any())
        self.exact = _Corners(
            spread,
            moves,
            core.initial @ self.inverse,
            barred,
        )
        rough = moves.astype(np.float32)
        rough.data[rough.data < 1e-6] = 0
        rough.eliminate_zeros()
        self.fast = _Corners(
            self.exact.spread.astype(np.float32),
            rough,
            self.exact.start.astype(np.float32),
            barred.astype(np.float32),
        )
        self.backwards = sparse.csr_array(self.fast.spread.T), sparse.csr_array(rough.T)

        lagrangian, table = priced(core.reward, core.rows, prices)[0], evaluation.table
        values = evaluation.chain.values(evaluation.earned(lagrangian))
        worth = _by_step_and_ask(core, lagrangian)[0] + core.ahead(values)
        worth = np.clip(worth, values[:, None] - 1e3 * typical(worth - values[:, None]), None)
        self.unit = float(2 * evaluation.visits @ np.ptp(worth, axis=1) / evaluation.steps) or 1.0
        self.potential, self.prices = self.exact.spread @ values / self.unit, prices / self.unit
        used = (
            np.vstack(
                [table.joint(core)[state, 0].T, table.ask[state, 1], table.act[state, heard].T]
            )
            > 0.5
        )
        count = len(core.states)
        batches = 2 * int(np.ceil(count * core.pairs * (actions + 1) ** 2 / _CELLS_PER_BATCH / 2))
        edges = np.unique(np.linspace(0, count, batches + 1).astype(int))
        self.batches = [
            _Batch(self, range(*ends), used, evaluation.visits @ self.inverse)
            for ends in pairwise(edges)
        ]

    def _earned(self, multipliers: FloatArray) -> tuple[FloatArray, FloatArray, float]:
        """Return what each choice earns at each corner, each advised action's part, a constant."""
        core, exact, choices = self.core, self.exact, self.core.shape[2] + 1
        lagrangian, constant = priced(core.reward, core.rows, self.prices * self.unit)
        by_step, by_ask = _by_step_and_ask(core, lagrangian)
        values = by_step.T / self.unit + (exact.moves @ self.potential).reshape(choices - 1, -1)
        advised = np.where(exact.barred[choices:] > 0, -np.inf, values + multipliers[choices:])
        ask = advised.max(axis=0) + by_ask[core.pair_state] / self.unit
        earned = (
            (exact.spread @ np.vstack([values, ask]).T).T + multipliers[:choices] - self.potential
        )
        return (
            earned,
            advised,
            float(exact.start @ self.potential + constant / self.unit),
        )

    def improve(self, iterations: int, deadline: Deadline, threads: Executor | None) -> None:
        """Tune the multipliers, cooling to a stop by the last iteration or the end of the time."""
        each: Callable[..., Any] = threads.map if threads else map
        core, exact, began, seconds = self.core, self.exact, deadline.elapsed, deadline.remaining
        scale = np.maximum(
            self.evaluation.state_visits, 0.1 * self.evaluation.steps / len(core.states)
        )
        multipliers: Any = sum(batch.multipliers.sum(axis=2) for batch in self.batches)
        potential, prices = _Adam(self.potential), _Adam(self.prices)
        amounts = [_by_step_and_ask(core, row.stream) for row in core.rows]
        sizes = np.array(
            [row.stream.largest if row.stream.by_query is None else 1.0 for row in core.rows]
        )
        sizes[sizes == 0] = 1
        for iteration in range(iterations):
            if deadline.passed:
                return
            done = max(iteration / iterations, (deadline.elapsed - began) / seconds)
            heat = min(1, 1.3 * max(1 - done, 0) ** 2 + 0.01)
            earned, advised, _ = self._earned(multipliers)
            swept = list(
                each(
                    _Batch.advance,
                    self.batches,
                    repeat(earned),
                    repeat(_TEMPERATURE * heat * scale),
                )
            )
            corners = np.concatenate(swept).T.astype(float)
            pairs = (exact.spread.T @ corners.T).T
            heard = pairs[-1] * _softmax(advised, _TEMPERATURE * heat)
            occupation = np.vstack([corners, heard]).astype(np.float32)
            multipliers = sum(
                each(
                    _Batch.reweigh,
                    self.batches,
                    repeat(occupation),
                    repeat(_MULTIPLIER_STEP * heat),
                )
            )
            acts, asks = pairs[:-1] + heard, core.by_state @ pairs[-1]
            self.potential -= (
                _POTENTIAL_STEP
                * heat
                * potential.step(exact.start + exact.moves.T @ acts.ravel() - corners.sum(axis=0))
            )
            slack = [
                row.limit - by_ask @ asks - (by_step * acts.T).sum()
                for row, (by_step, by_ask) in zip(core.rows, amounts, strict=True)
            ]
            self.prices = np.maximum(
                self.prices - _PRICE_STEP * heat / sizes * prices.step(np.array(slack)), 0
            )

    def certificate(self, deadline: Deadline, threads: Executor | None) -> Certificate:
        """Return what the present multipliers prove."""
        core, choices = self.core, self.core.shape[2] + 1
        multipliers = np.concatenate([batch.multipliers for batch in self.batches], axis=2).astype(
            float
        )
        earned, _, constant = self._earned(multipliers.sum(axis=2))
        each: Callable[..., Any] = threads.map if threads else map
        limit = np.concatenate(
            list(each(lambda batch: batch.certify(earned, deadline), self.batches))
        )
        bound = (
            constant + limit.sum() + 1e-11 * core.step_limit.steps * np.abs(self.potential).max()
        )
        net = -multipliers[:choices]
        net[:, np.arange(core.pairs), core.pair_state] += earned
        on_pairs = np.stack([self.inverse @ part for part in net])
        advised = on_pairs[-1] - multipliers[choices:]
        return Certificate(float(bound * self.unit), on_pairs[:-1].T, advised.T, limit)
