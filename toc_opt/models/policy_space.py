"""A policy as variables: the probability of each whole choice in each state."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.evaluation import PolicyTable
from toc_opt.core.queries import NOBODY
from toc_opt.models.blocks import Columns, Rows
from toc_opt.models.choices import (
    Index,
    Runs,
    ask_index,
    consecutive_sums,
    over_actions,
    state_index,
)
from toc_opt.support.arrays import FloatArray, Sparse


@dataclass(frozen=True, eq=False)
class PolicySpace:
    """Variables ``p_alone[s, a]``, ``p_ask[s]`` and ``p_advised[s, h, a]``.

    The last is the probability of asking and then of taking a, were the advice h given.

    Attributes
    ----------
    cells : Runs
        The (state, signal) cells that have variables. They include silence in every state.
    """

    cells: Runs

    @property
    def core(self) -> Core:
        return self.cells.core

    def columns(self, *, integer: bool = False) -> list[Columns]:
        def make(name: str, index: Index, allowed: Any) -> Columns:
            return Columns(name, index, upper=allowed.ravel().astype(float), integer=integer)

        core = self.core
        alone, advised = self.cells.columns("p_", make)
        ask = make("p_ask", ask_index(core, state_index(core)), core.open_query[:, NOBODY + 1 :])
        return [alone, ask, advised]

    def probabilities(self, x: dict[str, Sparse]) -> Sparse:
        """Return the variable of each (cell, action)."""
        return self.cells.variables("p_", x)

    def rows(self, x: dict[str, Sparse]) -> list[Rows]:
        """Return the rows that make the variables a policy."""
        totals = over_actions(self.core, self.probabilities(x))
        states = len(self.core.states)
        return [self._chooses(totals[:states], x), self._chooses_advised(totals[states:], x)]

    def _chooses(self, alone_totals: Sparse, x: dict[str, Sparse]) -> Rows:
        """``sum over a of p_alone[s, a] + sum over humans of p_ask[s] = 1``."""
        asks = consecutive_sums(x["p_ask"], len(self.core.queries.humans))
        return Rows("chooses", state_index(self.core), sparse.csr_array(alone_totals + asks), 1.0)

    def _chooses_advised(self, advised_totals: Sparse, x: dict[str, Sparse]) -> Rows:
        """``sum over a of p_advised[s, h, a] = p_ask[s]``."""
        matrix = sparse.csr_array(advised_totals - x["p_ask"][self.cells.ask])
        return Rows("chooses_advised", self.cells.index(advised=True), matrix)

    def vector(self, x: dict[str, Sparse], by_query: FloatArray, by_cell: FloatArray) -> FloatArray:
        """Return amounts by (state, query) and (state, signal, action) in the variables' order."""
        choices = by_cell[self.cells.state, self.cells.signal].ravel() @ self.probabilities(x)
        asks = by_query[:, NOBODY + 1 :].ravel() @ x["p_ask"]
        return np.asarray(choices + asks)

    def table(self, x: dict[str, Sparse], point: FloatArray) -> PolicyTable:
        """Return the policy at a point."""
        cells = self.cells
        act = np.zeros(self.core.shape)
        act[cells.state, cells.signal] = (self.probabilities(x) @ point).reshape(len(cells), -1)
        asks_nobody = act[:, NOBODY].sum(axis=1)
        asks_human = (x["p_ask"] @ point).reshape(len(act), -1)
        return PolicyTable.of(self.core, np.column_stack([asks_nobody, asks_human]), act)
