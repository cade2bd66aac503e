"""Variables and rows for each action after each signal, under the names that models show.

Those after silence are called ``alone``, and those after advice ``advised``.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.dynamics import check_size
from toc_opt.core.queries import NOBODY
from toc_opt.models.program import Columns, Rows
from toc_opt.support.arrays import BoolArray, IntArray, Sparse, csr
from toc_opt.tables.table import Labels

Index = dict[str, Labels]
MakeColumns = Callable[[str, Index, Any], Columns]
"""Makes a block of variables from its name, its labels, and which of them may be positive."""


def taken(index: Index, members: Any) -> Index:
    return {name: axis[members] for name, axis in index.items()}


def summing(groups: IntArray, count: int, weights: Any = 1.0) -> Sparse:
    """Return the matrix that sums rows within their groups."""
    return csr(weights, groups, np.arange(len(groups)), (count, len(groups)))


def per_action(core: Core, matrix: Sparse) -> Sparse:
    """Return the matrix applied to each action separately."""
    return sparse.csr_array(sparse.kron(matrix, sparse.eye_array(core.shape[2]), format="csr"))


def over_actions(core: Core, rows: Sparse) -> Sparse:
    """Return the sums of each run of rows that differ only in action."""
    return summing(np.arange(rows.shape[0]) // core.shape[2], rows.shape[0] // core.shape[2]) @ rows


def action_rows(core: Core, member: IntArray) -> IntArray:
    """Return the positions of every action of each member, in a block indexed by action."""
    return np.asarray((member[:, None] * core.shape[2] + np.arange(core.shape[2])).ravel())


def ask_index(core: Core, owners: Index) -> Index:
    """Return the labels of each owner's ask of each human."""
    humans = len(core.queries.humans)
    owner, human = np.divmod(np.arange(len(owners["state"]) * humans), humans)
    return taken(owners, owner) | core.queries.human_index(human + 1)


def move_index(core: Core) -> Index:
    """Return the labels of each (pair, action). With a cap, an action's layer is among them."""
    pair, action = np.divmod(np.arange(core.pairs * core.shape[2]), core.shape[2])
    layer, action = np.divmod(action, len(core.actions))
    index = taken(core.pair_labels(), pair) | {"action": Labels(action, core.actions)}
    layers = tuple(map(str, range(layer.max() + 1)))
    return index | ({"layer": Labels(layer, layers)} if len(layers) > 1 else {})


@dataclass(frozen=True, eq=False)
class Runs:
    """Signals, each in a state or at a pair, with a run of actions after it. Silence is first."""

    core: Core
    state: IntArray
    signal: IntArray
    pair: IntArray | None = None

    @classmethod
    def of_cells(cls, core: Core, cells: BoolArray) -> "Runs":
        """Return the runs of some (state, signal) cells."""
        state, signal = np.nonzero(cells)
        order = np.argsort(signal != NOBODY, kind="stable")
        return cls(core, state[order], signal[order])

    @classmethod
    def of_pairs(cls, core: Core, heard: BoolArray) -> "Runs":
        """Return the runs of some (pair, signal) cells."""
        check_size("variables", int(heard.sum()) * core.shape[2])
        runs = cls.of_cells(core, heard)
        return cls(core, core.pair_state[runs.state], runs.signal, runs.state)

    def __len__(self) -> int:
        return len(self.state)

    def __getitem__(self, kept: Any) -> "Runs":
        pair = None if self.pair is None else self.pair[kept]
        return Runs(self.core, self.state[kept], self.signal[kept], pair)

    @property
    def cell(self) -> IntArray:
        return self.state * np.int64(self.core.shape[1]) + self.signal

    @property
    def query(self) -> IntArray:
        return self.core.queries.of_signal[self.signal]

    @property
    def advised(self) -> BoolArray:
        return np.asarray(self.signal != NOBODY)

    @property
    def ask(self) -> IntArray:
        """The position of each advised run's ask, in a block indexed as by `ask_index`."""
        owner = self.state if self.pair is None else self.pair
        return (owner * len(self.core.queries.humans) + self.query - 1)[self.advised]

    def find(self, owner: IntArray, signal: IntArray) -> IntArray:
        """Return the run of each state, or pair, and signal."""
        signals = np.int64(self.core.shape[1])
        keys = (self.state if self.pair is None else self.pair) * signals + self.signal
        order = np.argsort(keys)
        return order[np.searchsorted(keys, owner * signals + signal, sorter=order)]

    def index(self, advised: bool) -> Index:
        """Return the labels of the runs after advice, or of those after silence."""
        core, runs = self.core, self[self.advised == advised]
        index = {"state": core.states[runs.state]}
        if runs.pair is not None and not (advised and core.reveals):
            index |= taken(core.hidden, runs.pair)
        if advised:
            index |= core.queries.human_index(runs.query)
            index["advice"] = core.queries.signal_advice[runs.signal]
        return index

    @cached_property
    def exists(self) -> BoolArray:
        """Which (run, action) has a variable. Under a cap, each signal has one layer of actions."""
        layer = np.arange(self.core.shape[2]) // len(self.core.actions)
        if self.core.signal_layer is None:
            return np.ones((len(self), len(layer)), dtype=bool)
        return np.asarray(self.core.signal_layer[self.signal, None] == layer)

    def _halves(self, prefix: str, kept: BoolArray) -> list[tuple[str, Index, IntArray]]:
        """Return each half's name, its labels, and its positions among all (run, action)."""
        halves, actions = [], self.core.actions
        for name, advised in (("alone", False), ("advised", True)):
            own = np.flatnonzero(self.advised == advised)
            run, action = np.nonzero(kept[own])
            index = taken(self.index(advised), run) | {
                "action": Labels(action % len(actions), actions)
            }
            halves.append((prefix + name, index, own[run] * kept.shape[1] + action))
        return halves

    def columns(self, prefix: str, make: MakeColumns) -> list[Columns]:
        """Return the two blocks of variables."""
        allowed = self.core.open_choice[self.state, self.signal].ravel()
        return [
            make(name, index, allowed[at]) for name, index, at in self._halves(prefix, self.exists)
        ]

    def variables(self, prefix: str, x: dict[str, Sparse]) -> Sparse:
        """Return each (run, action) as an expression, given the selectors of all blocks."""
        stacked = sparse.vstack(
            [x[prefix + name] for name in ("alone", "advised") if prefix + name in x], format="csr"
        )
        return (
            stacked
            if self.exists.all()
            else summing(np.flatnonzero(self.exists), self.exists.size) @ stacked
        )

    def rows(self, prefix: str, make: Callable[[IntArray], Rows], kept: Any = True) -> list[Rows]:
        """Return the two blocks of rows that `make` gives for positions among all (run, action)."""
        halves = self._halves(prefix, self.exists & kept)
        return [replace(make(at), name=name, index=index) for name, index, at in halves]
