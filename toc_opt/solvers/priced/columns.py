"""Columns: the best strategies at given prices, each with its totals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.evaluation import PolicyTable
from toc_opt.core.strategies import DeterministicPolicy
from toc_opt.solvers.priced.master import Proposal
from toc_opt.support.arrays import FloatArray, normalised, one_hot

SOURCE = "Bellman residuals at the prices of the constraints"

MARGIN = 2e-11
"""How far inside a limit to aim, as a share of the amounts in play, to allow for rounding."""

_SHARED_STEPS = 1e-3
"""Strategies that spend this share of their steps in the same places mix into one chain."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Column(Proposal):
    """A deterministic policy, as a proposal to the master.

    Attributes
    ----------
    visits : ndarray of shape (places,)
    values, worth : ndarray, optional
        At `prices`: of the places, for a solve to start from, and of their queries.
    passing : ndarray, optional
        Under the average, the visits before the long run.
    closed_classes : int
        Under the average, how many parts the policy has that it never leaves.
    """

    gross: FloatArray
    prices: FloatArray
    strategy: DeterministicPolicy
    visits: FloatArray
    values: FloatArray | None = None
    worth: FloatArray | None = None
    passing: FloatArray | None = None
    closed_classes: int = 0


@dataclass(frozen=True, eq=False)
class Mixture:
    """The policy whose occupation is a weighted sum of the columns'."""

    columns: Sequence[Column]
    weights: FloatArray

    @property
    def reward(self) -> float:
        return float(self.weights @ [column.reward for column in self.columns])

    @property
    def visits(self) -> FloatArray:
        return np.asarray(
            sum(w * c.visits for w, c in zip(self.weights, self.columns, strict=True))
        )

    @property
    def joins_up(self) -> bool:
        """Under the average, whether the columns have one closed class each, and those overlap."""
        used = [column for column, w in zip(self.columns, self.weights, strict=True) if w > 0]
        shared = np.min([column.visits for column in used], axis=0).sum()
        return shared > _SHARED_STEPS and all(column.closed_classes == 1 for column in used)

    def table(self, core: Core) -> PolicyTable:
        """Return the stationary policy with this occupation, if the start leads to all of it."""
        queries, (_, signals, actions) = len(core.queries), core.shape
        parts = [(w, c) for w, c in zip(self.weights.tolist(), self.columns, strict=True) if w > 0]
        main = max(parts, key=lambda part: part[0] * (not part[1].loop))[1].strategy
        table = PolicyTable(one_hot(main.query, queries), one_hot(main.action, actions))
        if len(parts) == 1:
            return table
        apart = [core.mdp.differs(c.strategy, main) for _, c in parts if c.strategy is not main]
        states = np.flatnonzero(np.any(apart, axis=0) if apart else [])
        ask, act = np.zeros((len(states), queries)), np.zeros((len(states), signals, actions))
        settled = self.visits[states] > 0
        for weight, column in parts:
            visits = column.visits[states]
            flow = weight * (
                visits
                if column.passing is None
                else np.where(settled, visits, column.passing[states])
            )
            asked = flow[:, None] * one_hot(column.strategy.query[states], queries)
            ask += asked
            act += asked[:, core.queries.of_signal, None] * one_hot(
                column.strategy.action[states], actions
            )
        table.ask[states], table.act[states] = (
            normalised(ask, table.ask[states]),
            normalised(act, table.act[states]),
        )
        return table

    def occupation(self, core: Core) -> FloatArray:
        """Return the occupation by state, signal and action."""
        chance = self.visits[:, None] * (core.arrival @ core.says)
        return np.asarray(chance[:, :, None] * self.table(core).joint(core))
