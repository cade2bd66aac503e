"""A policy as variables: the probability of each whole choice in each state."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.core.evaluation import PolicyTable
from toc_opt.core.queries import NOBODY
from toc_opt.models.choices import Index, Runs, ask_index, over_actions, summing
from toc_opt.models.program import Columns, Rows
from toc_opt.support.arrays import FloatArray, Sparse


@dataclass(frozen=True, eq=False)
class PolicySpace:
    """Variables ``p_alone``, ``p_ask`` and ``p_advised``, for cells that include silence."""

    cells: Runs

    def columns(self, integer: bool = False) -> list[Columns]:
        def make(name: str, index: Index, allowed: Any) -> Columns:
            return Columns(name, index, allowed.ravel().astype(float), integer=integer)

        core, (alone, advised) = self.cells.core, self.cells.columns("p_", make)
        return [
            alone,
            make("p_ask", ask_index(core, {"state": core.states}), core.open_query[:, 1:]),
            advised,
        ]

    def rows(self, x: dict[str, Sparse]) -> list[Rows]:
        """Return the rows that make the variables a policy."""
        cells, core = self.cells, self.cells.core
        totals, states = over_actions(core, cells.variables("p_", x)), len(core.states)
        asks = (
            summing(np.arange(x["p_ask"].shape[0]) // len(core.queries.humans), states) @ x["p_ask"]
        )
        return [
            Rows("chooses", {"state": core.states}, sparse.csr_array(totals[:states] + asks), 1.0),
            Rows(
                "chooses_advised",
                cells.index(True),
                sparse.csr_array(totals[states:] - x["p_ask"][cells.ask]),
            ),
        ]

    def vector(self, x: dict[str, Sparse], by_query: FloatArray, by_cell: FloatArray) -> FloatArray:
        """Return amounts by (state, query) and (state, signal, action) in the variables' order."""
        chosen = by_cell[self.cells.state, self.cells.signal].ravel() @ self.cells.variables(
            "p_", x
        )
        return np.asarray(chosen + by_query[:, NOBODY + 1 :].ravel() @ x["p_ask"])

    def table(self, x: dict[str, Sparse], point: FloatArray) -> PolicyTable:
        """Return the policy at a point."""
        cells, core = self.cells, self.cells.core
        act = np.zeros(core.shape)
        act[cells.state, cells.signal] = (cells.variables("p_", x) @ point).reshape(len(cells), -1)
        ask = np.column_stack(
            [act[:, NOBODY].sum(axis=1), (x["p_ask"] @ point).reshape(len(act), -1)]
        )
        return PolicyTable.of(core, ask, act)
