"""Where the variables for each action after each signal stand, and what models call them.

Those after silence are called ``alone``, and those after advice ``advised``. Throughout this
package a sparse matrix with a column for each variable stands for a vector of linear expressions,
and ``x`` holds that matrix for each block of variables: see `program.selectors`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.dynamics import check_size
from toc_opt.core.queries import NOBODY
from toc_opt.models.blocks import Columns
from toc_opt.support.arrays import BoolArray, IntArray, Sparse, csr
from toc_opt.support.overtime import checkpoint
from toc_opt.tables.table import Labels

Index: TypeAlias = dict[str, Labels]
"""The label of each member of a block, on each of its axes."""

MakeColumns: TypeAlias = Callable[[str, Index, Any], Columns]
"""Makes a block of variables from its name, its labels, and which of them may be positive."""


def taken(index: Index, members: Any) -> Index:
    """Return the labels of some members."""
    return {name: axis[members] for name, axis in index.items()}


def summing(groups: IntArray, count: int, weights: Any = 1.0) -> Sparse:
    """Return the matrix that sums rows within their groups, of which there are `count`."""
    return csr(weights, groups, np.arange(len(groups)), (count, len(groups)))


def consecutive_sums(expressions: Sparse, size: int) -> Sparse:
    """Return the sum of each `size` consecutive expressions."""
    count = expressions.shape[0]
    return summing(np.arange(count) // size, count // size) @ expressions


def over_actions(core: Core, expressions: Sparse) -> Sparse:
    """Return the sums over actions of expressions whose last axis is the action."""
    return consecutive_sums(expressions, core.shape[2])


def per_action(core: Core, matrix: Sparse) -> Sparse:
    """Return the matrix applied to each action separately."""
    checkpoint()
    return sparse.csr_array(sparse.kron(matrix, sparse.eye_array(core.shape[2]), format="csr"))


def action_rows(core: Core, members: IntArray) -> IntArray:
    """Return the positions of every action of each member, in a block indexed by action."""
    actions = core.shape[2]
    return np.asarray((members[:, None] * actions + np.arange(actions)).ravel())


def silent_signals(core: Core) -> BoolArray:
    """Return which signals are silence, which is only the first."""
    return np.asarray(np.arange(core.shape[1]) == NOBODY)


def state_index(core: Core) -> Index:
    """Return the labels of each state."""
    return {"state": core.states}


def ask_index(core: Core, owners: Index) -> Index:
    """Return the labels of each (owner, human), where the owners are the states or the pairs."""
    humans = len(core.queries.humans)
    owner, human = np.divmod(np.arange(len(owners["state"]) * humans), humans)
    return taken(owners, owner) | core.queries.human_index(NOBODY + 1 + human)


def move_index(core: Core) -> Index:
    """Return the labels of each (pair, action). Where there are layers, they tell which."""
    pair, action = np.divmod(np.arange(core.pairs * core.shape[2]), core.shape[2])
    layer, action = np.divmod(action, len(core.actions))
    index = taken(core.pair_labels(), pair)
    index["action"] = Labels(action, core.actions)
    if core.layers > 1:
        index["layer"] = Labels(layer, tuple(map(str, range(core.layers))))
    return index


class ChoiceBlock(NamedTuple):
    """The choices after silence, or those after advice, with their places among (run, action)."""

    name: str
    labels: Index
    positions: IntArray


@dataclass(frozen=True, eq=False)
class Runs:
    """A list of signals, each heard in a state or at a pair. Those that are silence come first.

    Each stands for a *run* of consecutive expressions, one for every action that can follow it.

    Attributes
    ----------
    state, signal : ndarray of shape (runs,)
    pair : ndarray of shape (runs,), optional
        Absent where the runs belong to states. A run's *owner* is its pair, or else its state.
    """

    core: Core
    state: IntArray
    signal: IntArray
    pair: IntArray | None = None

    @classmethod
    def of_cells(cls, core: Core, cells: BoolArray) -> "Runs":
        """Return the runs that are true in an array of shape (states, signals)."""
        state, signal = _silence_first(cells)
        return cls(core, state, signal)

    @classmethod
    def of_pairs(cls, core: Core, heard: BoolArray) -> "Runs":
        """Return the runs that are true in an array of shape (pairs, signals)."""
        check_size("variables", int(heard.sum()) * core.shape[2])
        pair, signal = _silence_first(heard)
        return cls(core, core.pair_state[pair], signal, pair)

    def __len__(self) -> int:
        return len(self.state)

    def __getitem__(self, kept: Any) -> "Runs":
        pair = None if self.pair is None else self.pair[kept]
        return Runs(self.core, self.state[kept], self.signal[kept], pair)

    @property
    def owner(self) -> IntArray:
        return self.state if self.pair is None else self.pair

    @property
    def cell(self) -> IntArray:
        """The position of each run's (state, signal), in C order."""
        return self.state * np.int64(self.core.shape[1]) + self.signal

    @property
    def query(self) -> IntArray:
        return self.core.queries.of_signal[self.signal]

    @property
    def advised(self) -> BoolArray:
        """Which runs follow advice."""
        return np.asarray(self.signal != NOBODY)

    @property
    def ask(self) -> IntArray:
        """The position of each advised run's ask, in a block indexed as by `ask_index`."""
        human = self.query - (NOBODY + 1)
        return (self.owner * len(self.core.queries.humans) + human)[self.advised]

    @cached_property
    def exists(self) -> BoolArray:
        """Which (run, action) has a variable. Each signal has only its own layer of actions."""
        core = self.core
        if core.signal_layer is None:
            return np.ones((len(self), core.shape[2]), dtype=bool)
        layer = np.arange(core.shape[2]) // len(core.actions)
        return np.asarray(core.signal_layer[self.signal, None] == layer)

    def find(self, owner: IntArray, signal: IntArray) -> IntArray:
        """Return the run of each owner and signal."""
        signals = np.int64(self.core.shape[1])
        keys = self.owner * signals + self.signal
        order = np.argsort(keys)
        return order[np.searchsorted(keys, owner * signals + signal, sorter=order)]

    def index(self, *, advised: bool) -> Index:
        """Return the labels of the runs after advice, or of those after silence."""
        core = self.core
        runs = self[self.advised == advised]
        index = {"state": core.states[runs.state]}
        advice_names_the_pair = advised and core.reveals
        if runs.pair is not None and not advice_names_the_pair:
            index |= taken(core.hidden, runs.pair)
        if advised:
            index |= core.queries.human_index(runs.query)
            index["advice"] = core.queries.signal_advice[runs.signal]
        return index

    def blocks(self, prefix: str, only: BoolArray | None = None) -> list[ChoiceBlock]:
        """Return the blocks ``alone`` and ``advised``, after a prefix.

        They hold each (run, action) that has a variable, or `only` some of those.
        """
        core = self.core
        kept = self.exists if only is None else self.exists & only
        blocks = []
        for name, advised in (("alone", False), ("advised", True)):
            own_runs = np.flatnonzero(self.advised == advised)
            member, action = np.nonzero(kept[own_runs])
            labels = taken(self.index(advised=advised), member)
            labels["action"] = Labels(action % len(core.actions), core.actions)
            positions = own_runs[member] * core.shape[2] + action
            blocks.append(ChoiceBlock(prefix + name, labels, positions))
        return blocks

    def columns(self, prefix: str, make: MakeColumns) -> list[Columns]:
        """Return the variables ``alone`` and ``advised``, after a prefix."""
        allowed = self.core.open_choice[self.state, self.signal].ravel()
        return [
            make(block.name, block.labels, allowed[block.positions])
            for block in self.blocks(prefix)
        ]

    def variables(self, prefix: str, x: dict[str, Sparse]) -> Sparse:
        """Return the variable of each (run, action), or zero where it has none."""
        names = (f"{prefix}alone", f"{prefix}advised")
        stacked = sparse.vstack([x[name] for name in names if name in x], format="csr")
        if self.exists.all():
            return stacked
        return summing(np.flatnonzero(self.exists), self.exists.size) @ stacked


def _silence_first(heard: BoolArray) -> tuple[IntArray, IntArray]:
    """Return the owner and the signal of each true entry."""
    owner, signal = np.nonzero(heard)
    order = np.argsort(signal != NOBODY, kind="stable")
    return owner[order], signal[order]
