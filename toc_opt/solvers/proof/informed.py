"""The fast informed bound: the cheap bound for problems too large for rounds of LPs.

It lets the agent learn each hidden value one step late. No real agent knows as much, with or
without memory. Value iteration starts from full information, so every iterate is a bound.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from toc_opt.arrays import FloatArray, Sparse, row_sums
from toc_opt.models.beliefs import posteriors
from toc_opt.models.occupation import open_alone
from toc_opt.policies.full_information import best_values, step_limit
from toc_opt.problems.problem import Problem
from toc_opt.solvers.proof.pricing import Priced
from toc_opt.watch import Watch

_CELLS_AT_ONCE = 500_000


def _distinct_rows(matrix: Sparse) -> tuple[Sparse, np.ndarray]:
    """Return the distinct rows, and which of them each row is."""
    sketch = matrix @ np.random.default_rng(0).random(matrix.shape[1])
    _, first, which = np.unique(sketch, return_index=True, return_inverse=True)
    if (matrix[first[which]] != matrix).nnz:
        return matrix, np.arange(matrix.shape[0])
    return matrix[first], which


class InformedBound:
    """The backup of the bound, for the arrivals of one problem."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        moves = problem.transition @ problem.arrival
        arrivals, self.which = _distinct_rows(
            sparse.vstack([moves, problem.initial[None, :]], format="csr")
        )
        parts, self.row, state = posteriors(problem, arrivals)
        self.rows = arrivals.shape[0]
        step = max(_CELLS_AT_ONCE // (len(problem.advice) * len(problem.actions)), 1)
        self.batches = [
            (parts[at : at + step], state[at : at + step]) for at in range(0, len(state), step)
        ]
        self.alone = np.where(open_alone(problem), 0, -np.inf)
        self.advised = np.where(problem.allowed_advised, 0, -np.inf).transpose(0, 2, 1)
        self.ask = np.where(problem.may_ask, 0, -np.inf)

    def _arriving(self, values: FloatArray, ask_cost: FloatArray) -> FloatArray:
        """Return the worth of each move, and last of the start, given that of (pair, action)."""
        problem, best = self.problem, []
        heard = (values[:, :, None] * problem.human[:, None, :]).reshape(problem.pairs, -1)
        restricted = np.isinf(self.advised).any()
        for parts, state in self.batches:
            advised = (parts @ heard).reshape(len(state), len(problem.actions), -1)
            if restricted:
                advised += self.advised[state]
            ask = (
                advised.max(axis=1).sum(axis=1)
                - row_sums(parts) * ask_cost[state]
                + self.ask[state]
            )
            best.append(np.maximum((parts @ values + self.alone[state]).max(axis=1), ask))
        return np.asarray(np.bincount(self.row, np.concatenate(best), self.rows)[self.which])

    def bounds(self, lagrangian: Priced, tolerance: float, watch: Watch) -> Iterator[float]:
        """Yield ever tighter bounds until they settle; the first comes even if time is up."""
        problem, steps = self.problem, step_limit(self.problem)[0]
        values, error = best_values(problem, lagrangian.reward, watch)
        last = np.inf
        while True:
            arriving = self._arriving(values, lagrangian.ask_cost)
            yield (bound := float(arriving[-1] + lagrangian.constant + error * steps))
            if watch.over or (last - bound) * min(steps, 1e3) <= tolerance * abs(bound):
                return
            last = bound
            values = lagrangian.reward + problem.discount * arriving[:-1].reshape(values.shape)
