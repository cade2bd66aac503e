"""The linear programs: the exact one for fresh problems, and those that never or always ask."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from toc_opt.chains.graph import components
from toc_opt.core.core import Core
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.queries import NOBODY
from toc_opt.errors import UnsuitableError
from toc_opt.models.blocks import Columns, Rows, selectors
from toc_opt.models.choices import (
    MakeColumns,
    Runs,
    ask_index,
    over_actions,
    per_action,
    silent_signals,
    state_index,
)
from toc_opt.models.occupation import Formulation, Occupation, counting_steps
from toc_opt.support.arrays import FloatArray, Sparse, csr, ratio


def exact_lp(core: Core) -> Formulation:
    """Return the LP over states. It is exact for a fresh problem, among all policies.

    Its variables are ``alone[s, a]``, ``asks[s]`` and ``advised[s, h, a]``, and its rows are
    ``flow`` (Eq. 6), ``hears`` (Eqs. 10-11) and the constraints (Eq. 9).
    """
    layout = FreshLayout.of(core)
    if core.criterion.average and not _communicates(core):
        return _multichain_lp(layout)
    columns = layout.columns(counting_steps(core))
    x = selectors(columns)
    occupation = layout.occupation(x)
    rows = [*occupation.flow_rows(by_landing=True), layout.hears(x)]
    return occupation.formulation("lp", "exact", columns, rows, point=partial(layout.point, x))


def autonomous_lp(core: Core) -> Formulation:
    """Return Eq. 6 over ``alone[s, a]``. It is a restriction, to policies that never ask."""
    _require_fresh(core, "autonomous LP")
    if not core.open_query[:, NOBODY].all():
        raise UnsuitableError(
            "the autonomous LP cannot keep must_ask, or a state in which every action needs a human"
        )
    cells = Runs.of_cells(core, core.possible & silent_signals(core))
    alone, _ = cells.columns("", counting_steps(core))
    occupation = _spread_over_pairs(cells, cells.variables("", selectors([alone])))
    rows = occupation.flow_rows(by_landing=True)
    return occupation.formulation("autonomous", "restriction", [alone], rows)


def always_ask_lp(core: Core) -> Formulation:
    """Return Eq. 6 over ``advised[s, h, a]``. It is a restriction, to policies that always ask."""
    if not core.reveals or len(core.queries.humans) > 1:
        raise UnsuitableError(
            "with a persistent hidden value, or several humans, the always-ask agent is not Markov "
            "and has no LP; use the product form"
        )
    open_asks = core.open_query & (np.arange(len(core.queries)) != NOBODY)
    if not open_asks.any(axis=1).all():
        raise UnsuitableError("the always-ask LP cannot keep a rule that forbids asking")
    core = replace(core, open_query=open_asks)
    runs = Runs.of_pairs(core, (core.says > 0) & ~silent_signals(core))
    _, advised = runs.columns("", counting_steps(core))
    occupation = Occupation.of(runs, runs.variables("", selectors([advised])))
    return occupation.formulation("always-ask", "restriction", [advised], occupation.flow_rows())


@dataclass(frozen=True, eq=False)
class FreshLayout:
    """Variables ``alone``, ``asks`` and ``advised`` by state, after a prefix."""

    cells: Runs
    prefix: str = ""

    @classmethod
    def of(cls, core: Core) -> "FreshLayout":
        _require_fresh(core, "exact LP")
        return cls(Runs.of_cells(core, core.possible))

    @property
    def core(self) -> Core:
        return self.cells.core

    def columns(self, make: MakeColumns) -> list[Columns]:
        core = self.core
        alone, advised = self.cells.columns(self.prefix, make)
        may_ask = core.open_query[:, NOBODY + 1 :]
        asks = make(f"{self.prefix}asks", ask_index(core, state_index(core)), may_ask)
        return [alone, asks, advised]

    def choices(self, x: dict[str, Sparse]) -> Sparse:
        """Return the variable of each (cell, action)."""
        return self.cells.variables(self.prefix, x)

    def asks(self, x: dict[str, Sparse]) -> Sparse:
        """Return the variable of each (state, human)."""
        return x[f"{self.prefix}asks"]

    def occupation(self, x: dict[str, Sparse]) -> Occupation:
        return _spread_over_pairs(self.cells, self.choices(x))

    def hears(self, x: dict[str, Sparse]) -> Rows:
        """``sum over a of advised[s, h, a] = P(h | s) * asks[s]``.

        These are Eqs. 10-11, which are linear because P(h | s) is the same at every visit.
        """
        cells = self.cells
        core = self.core
        chance = (core.arrival @ core.says)[cells.state, cells.signal][cells.advised]
        heard = over_actions(core, self.choices(x))[np.flatnonzero(cells.advised)]
        expected = sparse.diags_array(chance) @ self.asks(x)[cells.ask]
        matrix = sparse.csr_array(heard - expected)
        return Rows(f"{self.prefix}hears", cells.index(advised=True), matrix)

    def point(self, x: dict[str, Sparse], evaluation: Evaluation) -> FloatArray:
        """Return the values of the variables under an evaluated policy."""
        core = self.core
        table = evaluation.table
        would_hear = (core.signal_matrix.T @ evaluation.visits).reshape(*core.shape[:2], 1)
        choices = (would_hear * table.joint(core))[self.cells.state, self.cells.signal]
        asks = evaluation.state_visits[:, None] * table.ask[:, NOBODY + 1 :]
        return np.asarray(choices.ravel() @ self.choices(x) + asks.ravel() @ self.asks(x))


def _require_fresh(core: Core, name: str) -> None:
    if not core.fresh:
        kind = "advice" if core.reveals else "hidden"
        raise UnsuitableError(
            f"the {name} needs fresh advice, and this problem has persistent {kind}; use the "
            "product form"
        )


def _spread_over_pairs(cells: Runs, choices: Sparse) -> Occupation:
    """Return the occupation ``phi[p, h, a] = P(p | s, h) * choices[s, h, a]``.

    In a fresh problem, Bayes' rule gives the same P(p | s, h) at every visit.
    """
    core = cells.core
    assert core.draw is not None
    has_variables = np.isin(np.arange(core.shape[1]), cells.signal)
    runs = Runs.of_pairs(core, (core.says > 0) & has_variables)
    assert runs.pair is not None
    cell = cells.find(runs.state, runs.signal)
    joint = core.draw[runs.pair] * core.says[runs.pair, runs.signal]
    # Advice that has no chance keeps its variables, which its row in `hears` holds at zero.
    posterior = ratio(joint, np.bincount(cell, joint)[cell])
    shape = (len(runs), len(cells))
    heard = per_action(core, csr(posterior, np.arange(len(runs)), cell, shape)) @ choices
    return Occupation.of(runs, heard)


def _communicates(core: Core) -> bool:
    """Return whether some policy leads from any state that can be reached to any other."""
    component = components(core.chain(core.open_move.astype(float)))
    reached = component[core.landing[core.live]]
    return bool((reached == reached[0]).all())


def _multichain_lp(layout: FreshLayout) -> Formulation:
    """Return Kallenberg's LP, which is exact under the average where not all states communicate.

    A second, *passing* flow leads from the start to where the occupation settles in the long run.
    """
    core = layout.core
    make = counting_steps(core)
    passing_layout = replace(layout, prefix="passing_")
    passing_columns = [
        replace(block, each=np.inf, total=np.inf) for block in passing_layout.columns(make)
    ]
    columns = [*layout.columns(make), *passing_columns]
    x = selectors(columns)
    long_run = layout.occupation(x)
    passing = passing_layout.occupation(x)
    rows = [
        *long_run.flow_rows(by_landing=True),
        layout.hears(x),
        _settles(long_run, passing),
        passing_layout.hears(x),
    ]

    def table(point: FloatArray) -> PolicyTable:
        return PolicyTable.following(core, long_run.by_cell(point), passing.by_cell(point))

    return long_run.formulation("lp", "exact", columns, rows, table=table)


def _settles(long_run: Occupation, passing: Occupation) -> Rows:
    """``passing visits[s] - passing arrivals[s] + long-run visits[s] = start[s]``."""
    core = long_run.core
    net_outflow, _ = passing.flow_rows(by_landing=True)
    matrix = sparse.csr_array(net_outflow.matrix + core.by_state @ long_run.visits)
    return Rows("settles", net_outflow.index, matrix, limit=core.start)
