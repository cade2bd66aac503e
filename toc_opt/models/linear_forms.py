"""The linear programs: exact for fresh problems, and for agents that never or always ask."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from toc_opt.chains.graph import components
from toc_opt.core.core import Core
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.queries import NOBODY
from toc_opt.errors import UnsuitableError
from toc_opt.models.choices import MakeColumns, Runs, ask_index, over_actions, per_action
from toc_opt.models.occupation import Formulation, Occupation, counting_steps
from toc_opt.models.program import Columns, Rows, selectors
from toc_opt.support.arrays import FloatArray, Sparse, csr, ratio


def _require_fresh(core: Core, name: str) -> None:
    if not core.fresh:
        kind = "advice" if core.reveals else "hidden"
        raise UnsuitableError(
            f"the {name} needs fresh advice, and this problem has persistent {kind}; use the "
            "product form"
        )


def _spread(cells: Runs, chosen: Sparse) -> Occupation:
    """Return the occupation in which each cell's is spread over its pairs by their fixed odds."""
    core = cells.core
    assert core.draw is not None
    runs = Runs.of_pairs(core, (core.says > 0) & np.isin(np.arange(core.shape[1]), cells.signal))
    assert runs.pair is not None
    odds, cell = (
        core.draw[runs.pair] * core.says[runs.pair, runs.signal],
        cells.find(runs.state, runs.signal),
    )
    # Advice that has no chance keeps its variables, which its row in `hears` holds at zero.
    given = ratio(odds, np.bincount(cell, odds)[cell])
    return Occupation.of(
        runs,
        per_action(core, csr(given, np.arange(len(runs)), cell, (len(runs), len(cells)))) @ chosen,
    )


@dataclass(frozen=True, eq=False)
class FreshLayout:
    """Variables ``alone``, ``asks`` and ``advised`` by state, after a prefix."""

    cells: Runs
    prefix: str = ""

    @classmethod
    def of(cls, core: Core, prefix: str = "") -> "FreshLayout":
        _require_fresh(core, "exact LP")
        return cls(Runs.of_cells(core, core.possible), prefix)

    def columns(self, make: MakeColumns) -> list[Columns]:
        core, (alone, advised) = self.cells.core, self.cells.columns(self.prefix, make)
        asks = make(
            f"{self.prefix}asks", ask_index(core, {"state": core.states}), core.open_query[:, 1:]
        )
        return [alone, asks, advised]

    def occupation(self, x: dict[str, Sparse]) -> Occupation:
        return _spread(self.cells, self.cells.variables(self.prefix, x))

    def hears(self, x: dict[str, Sparse]) -> Rows:
        """Eqs. 10-11, which are linear when the advice has the same distribution at every visit."""
        cells, core = self.cells, self.cells.core
        chance = (core.arrival @ core.says)[cells.state, cells.signal][cells.advised]
        heard = over_actions(core, cells.variables(self.prefix, x))[np.flatnonzero(cells.advised)]
        expected = sparse.diags_array(chance) @ x[f"{self.prefix}asks"][cells.ask]
        return Rows(f"{self.prefix}hears", cells.index(True), sparse.csr_array(heard - expected))


def _communicates(core: Core) -> bool:
    """Return whether some policy leads from any state that can be reached to any other."""
    label = components(core.chain(core.open_move.astype(float)))[core.landing[core.live]]
    return bool((label == label[0]).all())


def exact_lp(core: Core) -> Formulation:
    """Return the LP that is exact for a fresh problem, among all policies."""
    layout = FreshLayout.of(core)
    columns = layout.columns(counting_steps(core))
    if core.criterion.average and not _communicates(core):
        return _multichain_lp(layout, columns)
    x = selectors(columns)
    occupation, cells = layout.occupation(x), layout.cells

    def point(evaluation: Evaluation) -> FloatArray:
        heard = (core.signal_matrix.T @ evaluation.visits).reshape(*core.shape[:2], 1)
        chosen = (heard * evaluation.table.joint(core))[cells.state, cells.signal]
        asks = evaluation.state_visits[:, None] * evaluation.table.ask[:, NOBODY + 1 :]
        return np.asarray(chosen.ravel() @ cells.variables("", x) + asks.ravel() @ x["asks"])

    rows = [*occupation.flow_rows(by_landing=True), layout.hears(x)]
    return occupation.formulation("lp", "exact", columns, rows, point=point)


def _multichain_lp(layout: FreshLayout, columns: list[Columns]) -> Formulation:
    """Return Kallenberg's LP, in which a passing flow leads from the start to the long run."""
    core, before = layout.cells.core, replace(layout, prefix="passing_")
    columns += [
        replace(block, each=np.inf, total=np.inf) for block in before.columns(counting_steps(core))
    ]
    x = selectors(columns)
    occupation, passing = layout.occupation(x), before.occupation(x)
    leaving = passing.flow_rows(by_landing=True)[0]
    settles = sparse.csr_array(leaving.matrix + core.by_state @ occupation.visits)
    rows = [
        *occupation.flow_rows(by_landing=True),
        layout.hears(x),
        Rows("settles", leaving.index, settles, core.start),
        before.hears(x),
    ]

    def table(point: FloatArray) -> PolicyTable:
        return PolicyTable.following(core, occupation.by_cell(point), passing.by_cell(point))

    return occupation.formulation("lp", "exact", columns, rows, table=table)


def autonomous_lp(core: Core) -> Formulation:
    """Return Eq. 6 for the agent that never asks."""
    _require_fresh(core, "autonomous LP")
    if not core.open_query[:, NOBODY].all():
        raise UnsuitableError("the autonomous LP cannot keep the rule must_ask")
    cells = Runs.of_cells(core, core.possible & (np.arange(core.shape[1]) == NOBODY))
    columns = cells.columns("", counting_steps(core))[:1]
    occupation = _spread(cells, cells.variables("", selectors(columns)))
    return occupation.formulation(
        "autonomous", "restriction", columns, occupation.flow_rows(by_landing=True)
    )


def always_ask_lp(core: Core) -> Formulation:
    """Return Eq. 6 for the agent that always asks."""
    if not core.reveals or len(core.queries.humans) > 1:
        raise UnsuitableError(
            "with a persistent hidden value, or several humans, the always-ask agent is not Markov "
            "and has no LP; use the product form"
        )
    asking = core.open_query & (np.arange(len(core.queries)) != NOBODY)
    if not asking.any(axis=1).all():
        raise UnsuitableError("the always-ask LP cannot keep a rule that forbids asking")
    core = replace(core, open_query=asking)
    runs = Runs.of_pairs(core, (core.says > 0) & (np.arange(core.shape[1]) != NOBODY))
    columns = runs.columns("", counting_steps(core))[1:]
    occupation = Occupation.of(runs, runs.variables("", selectors(columns)))
    return occupation.formulation("always-ask", "restriction", columns, occupation.flow_rows())
