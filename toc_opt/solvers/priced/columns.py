"""Columns, which are deterministic policies with their totals, and mixtures of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from toc_opt.core.backups import DeterministicPolicy
from toc_opt.core.core import Core
from toc_opt.core.evaluation import PolicyTable
from toc_opt.solvers.priced.master import Proposal
from toc_opt.support.arrays import FloatArray, IntArray, normalised, one_hot

SOURCE = "Bellman residuals at the prices of the constraints"

MARGIN = 2e-11
"""How far inside a limit to aim, as a share of the amounts in play, to allow for rounding."""

_SHARED_STEPS = 1e-3
"""Policies that spend this share of their steps in the same places mix into one chain."""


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
    policy: DeterministicPolicy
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
    def used(self) -> list[tuple[float, Column]]:
        """The columns that have a weight, after that weight."""
        parts = zip(self.weights.tolist(), self.columns, strict=True)
        return [(weight, column) for weight, column in parts if weight > 0]

    @property
    def visits(self) -> FloatArray:
        return np.asarray(sum(weight * column.visits for weight, column in self.used))

    @property
    def joins_up(self) -> bool:
        """Under the average, whether the columns have one closed class each, and those overlap."""
        columns = [column for _, column in self.used]
        shared = np.min([column.visits for column in columns], axis=0).sum()
        return shared > _SHARED_STEPS and all(column.closed_classes == 1 for column in columns)

    def table(self, core: Core) -> PolicyTable:
        """Return the stationary policy with this occupation, if the start leads to all of it.

        In each state it makes a column's choices in proportion to ``weight * visits``.
        """
        policies = [(weight, column) for weight, column in self.used if not column.loop]
        _, heaviest = max(policies, key=lambda part: part[0])
        main = heaviest.policy
        table = PolicyTable(
            one_hot(main.query, len(core.queries)), one_hot(main.action, core.shape[2])
        )
        others = [column.policy for _, column in self.used if column.policy is not main]
        if not others:
            return table
        differs = np.any([core.mdp.differs(other, main) for other in others], axis=0)
        states = np.flatnonzero(differs)
        ask, act = self._choice_flows(core, states)
        table.ask[states] = normalised(ask, table.ask[states])
        table.act[states] = normalised(act, table.act[states])
        return table

    def _choice_flows(self, core: Core, states: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return how often, in some states, each query is made and each action follows a signal."""
        queries = len(core.queries)
        _, signals, actions = core.shape
        ask = np.zeros((len(states), queries))
        act = np.zeros((len(states), signals, actions))
        in_long_run = self.visits[states] > 0
        for weight, column in self.used:
            visits = column.visits[states]
            if column.passing is not None:
                visits = np.where(in_long_run, visits, column.passing[states])
            asked = weight * visits[:, None] * one_hot(column.policy.query[states], queries)
            acted = one_hot(column.policy.action[states], actions)
            ask += asked
            act += asked[:, core.queries.of_signal, None] * acted
        return ask, act

    def occupation(self, core: Core) -> FloatArray:
        """Return the occupation by state, signal and action."""
        chance = self.visits[:, None] * (core.arrival @ core.says)
        return np.asarray(chance[:, :, None] * self.table(core).joint(core))
