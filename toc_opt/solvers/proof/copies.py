"""The RLT bound by decomposition, for persistent advice.

Multiplying the flow equations by the probability of one choice in one state gives a copy of the
whole flow. A belief that favours that choice must then be reached in the copy by steering other
states, and steering loses reward. The LP over all copies is far too large to solve, but its dual
splits. Take any potential V, prices, and tolls ``toll[s] >= 0`` on every choice everywhere. Then

    reward <= initial @ V + constant + sum over states s of max over choices g of z[s, g],

where z[s, g] is the optimum of an ordinary MDP that earns, at the pairs of s, the advantage of g
plus all the tolls on it, and pays ``toll[s]`` wherever it goes. All these MDPs have the same
transitions, so one sparse product sweeps them together. A gradient method tunes V, prices and
tolls in single precision; the bound is then certified in double precision from Bellman residuals.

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

from toc_opt.arrays import FloatArray, Sparse
from toc_opt.models.beliefs import belief_ranges
from toc_opt.models.occupation import open_alone
from toc_opt.policies.constraints import Constraint
from toc_opt.policies.evaluation import Evaluation
from toc_opt.policies.full_information import step_limit
from toc_opt.policies.policy import Policy
from toc_opt.problems.problem import Problem
from toc_opt.solvers.proof.pricing import priced
from toc_opt.watch import Watch

_BARRED = 1e6
_CELLS_PER_BATCH = 250_000

# Step sizes and temperature at full heat, for rewards whose actions differ by about a half.
_TOLL_STEP = 0.2
_POTENTIAL_STEP = 0.001
_PRICE_STEP = 0.0003
_TEMPERATURE = 0.003


def size(problem: Problem) -> float:
    """Return the work in one sweep of all copies, or infinity where the method does not apply."""
    if not problem.reveals or step_limit(problem)[1] > -np.inf:
        return np.inf
    actions = len(problem.actions)
    cells = (
        problem.pairs * (2 * actions + 1)
        + (problem.transition.nnz + actions * (np.diff(problem.first_pair) ** 2).sum()) / 10
    )
    return float(len(problem.states) * (actions + 1) * cells)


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

    def sweep(self, values: Any, tolls: Any) -> tuple[Any, Any, Any, Any]:
        """Return the worth of each choice and advised action in each copy, and their maxima."""
        advised = _times(self.moves, values).reshape(-1, *values.shape)
        actions = len(advised)
        choices = np.empty((actions + 1, *values.shape), values.dtype)
        for action in range(actions):
            choices[action] = _times(self.spread, advised[action])
        advised -= tolls[actions + 1 :, :, None]
        best_advised = advised.max(axis=0)
        choices[actions] = _times(self.spread, best_advised)
        choices -= tolls[: actions + 1, :, None]
        return choices, choices.max(axis=0), advised, best_advised


class _Batch:
    """The copies of some consecutive states, as arrays of shape (corners, choices, states)."""

    def __init__(self, owner: "Copies", states: range, used: Any, visits: FloatArray) -> None:
        problem = owner.problem
        self.owner, self.states = owner, slice(states.start, states.stop)
        self.own = np.arange(problem.first_pair[states.start], problem.first_pair[states.stop])
        self.column = problem.pair_state[self.own] - states.start
        shape = (problem.pairs, len(problem.actions) + 1, len(states))
        first = np.log(0.02 / len(problem.states)) - 3.0 * used
        self.log_tolls = np.repeat(first[:, :, None], len(states), axis=2).astype(np.float32)
        self.tolls, self.adam = np.exp(self.log_tolls), _Adam(self.log_tolls)
        self.values = np.zeros(shape, np.float32)
        self.visits = np.broadcast_to(visits[:, None, None], shape).astype(np.float32)
        self.closed = np.where(
            owner.exact.barred[: shape[1], problem.first_pair[self.states]] > 0, -np.inf, 0
        )
        self.usage = np.zeros_like(self.tolls)

    def advance(self, earned: FloatArray, temperature: FloatArray) -> FloatArray:
        """Sweep values and visits once; return each choice's occupation of our own corners."""
        fast, (spread, moves) = self.owner.fast, self.owner.backwards
        tolls = self.tolls + fast.barred[:, :, None] if self.owner.restricted else self.tolls
        choices, best, advised, best_advised = fast.sweep(self.values, tolls)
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

    def retoll(self, occupation: Any, rate: float) -> Any:
        """Raise the tolls on what our copies use more than the main flow does; return their sum."""
        self.usage -= occupation[:, :, None]
        self.log_tolls += rate * self.adam.step(self.usage)
        np.clip(self.log_tolls, -8 - np.log(len(self.owner.problem.states)), 5, out=self.log_tolls)
        return np.exp(self.log_tolls, out=self.tolls) @ np.ones(self.tolls.shape[2], np.float32)

    def certify(self, earned: FloatArray, watch: Watch) -> FloatArray:
        """Return, for each state, a proved bound on the best of its copies."""
        problem, exact = self.owner.problem, self.owner.exact
        tolls = self.tolls + np.where(exact.barred > 0, np.inf, 0)[:, :, None]
        values, proved = self.values.astype(float), np.full(self.closed.shape, np.inf)
        steps = step_limit(problem)[0]
        # Where episodes never end, every policy takes the same steps, and a loss counts too.
        least = problem.initial.sum() / (1 - problem.discount) if problem.ending.nnz == 0 else 0.0
        for sweep in range(300):
            better = exact.sweep(values, tolls)[1]
            better[self.own, :, self.column] += earned.T[self.own]
            residual = (better - values).max(axis=0)
            found = np.einsum("n,ngs->gs", exact.start, values) + residual * np.where(
                residual > 0, steps, least
            )
            found += 1e-11 * steps * np.abs(values).max()
            gained, proved, values = (proved - found).max(), np.minimum(proved, found), better
            if abs(gained) < 1e-6 / len(problem.states) or (watch.over and sweep > 5):
                break
        return np.asarray((proved + self.closed).max(axis=0))


class Copies:
    """The dual of the RLT relaxation, started from a good policy and its prices."""

    def __init__(
        self, constraints: list[Constraint], policy: Policy, found: Evaluation, prices: FloatArray
    ) -> None:
        self.problem = problem = found.process.problem
        self.constraints, self.found = constraints, found
        state, actions = problem.pair_state, len(problem.actions)
        low = belief_ranges(problem)[0]
        low = low * (1 - 1e-4) / np.maximum(problem.by_state @ low, 1 - 1e-4)[state]
        free, floors = (
            1 - (problem.by_state @ low)[state],
            problem.by_state.T @ problem.by_state @ sparse.diags_array(low),
        )
        self.inverse = sparse.csr_array(
            sparse.diags_array(1 / free) @ (sparse.eye_array(problem.pairs) - floors)
        )
        by_action = np.arange(problem.reward.size).reshape(-1, actions).T.ravel()
        moves = problem.discount * (problem.transition[by_action] @ problem.arrival @ self.inverse)
        moves.data[moves.data < 0] = 0  # only in moves that cannot be made
        cell = problem.hearing.indices
        shut = [
            open_alone(problem)[state].T,
            problem.may_ask[state],
            problem.allowed_advised.reshape(-1, actions)[cell].T,
        ]
        barred = _BARRED * ~np.vstack(shut)
        self.restricted = bool(barred.any())
        self.exact = _Corners(
            sparse.csr_array(floors + sparse.diags_array(free)),
            moves,
            problem.initial @ self.inverse,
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

        lagrangian = priced(problem, constraints, prices)
        paid = (policy.ask * lagrangian.ask_cost)[state]
        values = found.process.action_values(lagrangian.reward, -paid)
        self.unit = float(2 * found.visits @ np.ptp(values, axis=1) / found.steps) or 1.0
        self.potential = (
            self.exact.spread @ ((values * found.process.acting).sum(axis=1) - paid) / self.unit
        )
        self.prices = prices / self.unit
        ask = policy.ask[state]
        used = (
            np.vstack(
                [
                    (1 - ask) * policy.alone[state].T,
                    ask,
                    policy.advised.reshape(-1, actions)[cell].T,
                ]
            )
            > 0.5
        )
        count = len(problem.states)
        batches = 2 * int(
            np.ceil(count * problem.pairs * (actions + 1) ** 2 / _CELLS_PER_BATCH / 2)
        )
        edges = np.unique(np.linspace(0, count, batches + 1).astype(int))
        self.batches = [
            _Batch(self, range(*ends), used, found.visits @ self.inverse)
            for ends in pairwise(edges)
        ]

    def _earned(self, tolls: FloatArray) -> tuple[FloatArray, FloatArray, float]:
        """Return what each choice earns at each corner, each advised action's part, a constant."""
        problem, exact, choices = self.problem, self.exact, len(self.problem.actions) + 1
        lagrangian = priced(problem, self.constraints, self.prices * self.unit)
        values = lagrangian.reward.T / self.unit + (exact.moves @ self.potential).reshape(
            choices - 1, -1
        )
        advised = np.where(exact.barred[choices:] > 0, -np.inf, values + tolls[choices:])
        ask = advised.max(axis=0) - lagrangian.ask_cost[problem.pair_state] / self.unit
        earned = (exact.spread @ np.vstack([values, ask]).T).T + tolls[:choices] - self.potential
        return (
            earned,
            advised,
            float(exact.start @ self.potential + lagrangian.constant / self.unit),
        )

    def improve(self, iterations: int, watch: Watch, threads: Executor | None) -> None:
        """Tune the multipliers, cooling to a stop by the last iteration or the end of the time."""
        each: Callable[..., Any] = threads.map if threads else map
        problem, exact, began, seconds = self.problem, self.exact, watch.elapsed, watch.remaining
        scale = np.maximum(self.found.state_visits, 0.1 * self.found.steps / len(problem.states))
        tolls: Any = sum(batch.tolls.sum(axis=2) for batch in self.batches)
        potential, prices = _Adam(self.potential), _Adam(self.prices)
        sizes = np.array(
            [
                1.0
                if c.per_step is None or c.per_ask is not None
                else np.abs(c.per_step).max() or 1.0
                for c in self.constraints
            ]
        )
        for iteration in range(iterations):
            if watch.over:
                return
            done = max(iteration / iterations, (watch.elapsed - began) / seconds)
            heat = min(1, 1.3 * max(1 - done, 0) ** 2 + 0.01)
            earned, advised, _ = self._earned(tolls)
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
            tolls = sum(
                each(_Batch.retoll, self.batches, repeat(occupation), repeat(_TOLL_STEP * heat))
            )
            acts, asks = pairs[:-1] + heard, problem.by_state @ pairs[-1]
            self.potential -= (
                _POTENTIAL_STEP
                * heat
                * potential.step(exact.start + exact.moves.T @ acts.ravel() - corners.sum(axis=0))
            )
            slack = [
                c.limit
                - (0 if c.per_ask is None else c.per_ask @ asks)
                - (0 if c.per_step is None else (c.per_step * acts.T).sum())
                for c in self.constraints
            ]
            self.prices = np.maximum(
                self.prices - _PRICE_STEP * heat / sizes * prices.step(np.array(slack)), 0
            )

    def certificate(self, watch: Watch, threads: Executor | None) -> Certificate:
        """Return what the present multipliers prove."""
        problem, choices = self.problem, len(self.problem.actions) + 1
        tolls = np.concatenate([batch.tolls for batch in self.batches], axis=2).astype(float)
        earned, _, constant = self._earned(tolls.sum(axis=2))
        each: Callable[..., Any] = threads.map if threads else map
        limit = np.concatenate(list(each(lambda batch: batch.certify(earned, watch), self.batches)))
        bound = (
            constant + limit.sum() + 1e-11 * step_limit(problem)[0] * np.abs(self.potential).max()
        )
        net = -tolls[:choices]
        net[:, np.arange(problem.pairs), problem.pair_state] += earned
        on_pairs = np.stack([self.inverse @ part for part in net])
        advised = on_pairs[-1] - tolls[choices:]
        return Certificate(float(bound * self.unit), on_pairs[:-1].T, advised.T, limit)
