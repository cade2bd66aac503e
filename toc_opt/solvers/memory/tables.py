"""A policy with memory, by position: the form in which the search holds and changes it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.evaluation import PolicyTable
from toc_opt.core.policy import Policy
from toc_opt.core.queries import NOBODY
from toc_opt.reductions.memory import policy_with_memory
from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, Sparse, csr, entry_rows, one_hot

_SKETCH_ROUNDING = 1e-14
"""Rows of choices are the same if their products with a random vector differ by only rounding."""


def _sure_choices(choice: IntArray, columns: int) -> Sparse:
    """Return the matrix that has a row for each choice, with all its weight on that choice."""
    rows = choice.size
    parts = (np.ones(rows), choice.ravel(), np.arange(rows + 1))
    return sparse.csr_array(parts, shape=(rows, columns))


@dataclass(frozen=True, eq=False)
class MemoryTable:
    """A rule for every memory value and state of a core. Its length is the number of values.

    A *choice* is a next memory and an action, numbered ``next_memory * actions + action``.

    Attributes
    ----------
    start : ndarray of shape (memories,)
        The probability of each first memory.
    ask : ndarray of shape (memories, states, queries)
    choices : sparse array of shape (memories * states * signals, memories * actions)
    """

    start: FloatArray
    ask: FloatArray
    choices: Sparse

    def __len__(self) -> int:
        return len(self.start)

    @classmethod
    def of(cls, table: PolicyTable) -> "MemoryTable":
        """Return a table without memory as one with a single value."""
        act = table.act.reshape(-1, table.act.shape[2])
        return cls(np.ones(1), table.ask[None], sparse.csr_array(act))

    @classmethod
    def deterministic(
        cls, core: Core, query: IntArray, choice: IntArray, *, first_memory: int
    ) -> "MemoryTable":
        """Return the table with a query by (memory, state), and a choice by those and signal."""
        memories = len(query)
        return cls(
            np.eye(1, memories, first_memory)[0],
            one_hot(query, len(core.queries)),
            _sure_choices(choice, memories * core.shape[2]),
        )

    @classmethod
    def mixture(cls, tables: Sequence["MemoryTable"], weights: FloatArray) -> "MemoryTable":
        """Return the table that draws one of several at the start, and keeps to it."""
        starts = [weight * table.start for table, weight in zip(tables, weights, strict=True)]
        choices = sparse.block_diag([table.choices for table in tables], format="csr")
        return cls(
            np.concatenate(starts),
            np.concatenate([table.ask for table in tables]),
            sparse.csr_array(choices),
        )

    @property
    def has_random_rules(self) -> bool:
        """Whether any choice or query is drawn at random."""
        mixes_choices = np.diff(self.choices.indptr).max() > 1
        mixes_queries = self.ask.max(axis=2).min() < 1
        return bool(mixes_choices or mixes_queries)

    @property
    def randomised(self) -> bool:
        """Whether anything is drawn at random: a rule or the first memory."""
        return self.has_random_rules or bool(self.start.max() < 1)

    def but(self, where: BoolArray, other: "MemoryTable") -> "MemoryTable":
        """Return the table with another's start, and its rules for some (memory, state)."""
        rows = self.choices.shape[0]
        row_is_replaced = np.repeat(where.ravel(), rows // where.size)
        both = sparse.vstack([self.choices, other.choices], format="csr")
        choices = both[np.arange(rows) + rows * row_is_replaced]
        return MemoryTable(other.start, np.where(where[..., None], other.ask, self.ask), choices)

    def extended(self, query: IntArray, choice: IntArray) -> "MemoryTable":
        """Return the table with more memory values, whose rules draw nothing. None leads to one."""
        old = self.choices
        actions = old.shape[1] // len(self)
        columns = (len(self) + len(query)) * actions
        widened = sparse.csr_array((old.data, old.indices, old.indptr), (old.shape[0], columns))
        return MemoryTable(
            np.append(self.start, np.zeros(len(query))),
            np.concatenate([self.ask, one_hot(query, self.ask.shape[2])]),
            sparse.vstack([widened, _sure_choices(choice, columns)], format="csr"),
        )

    def regrouped(self, source: IntArray, target: IntArray) -> "MemoryTable":
        """Return a table over other memory values.

        Each new (memory, state) has the rule of the old memory in `source`, and each old memory
        is replaced by the new one in `target`.
        """
        memories, states = source.shape
        actions = self.choices.shape[1] // len(self)
        signals = self.choices.shape[0] // (len(self) * states)
        old_node = source * states + np.arange(states)
        rows = self.choices[(old_node[..., None] * signals + np.arange(signals)).ravel()]
        next_memory, action = np.divmod(rows.indices, actions)
        choice = target[next_memory] * actions + action
        return MemoryTable(
            np.bincount(target, self.start, memories).astype(float),
            self.ask[source, np.arange(states)],
            csr(rows.data, entry_rows(rows), choice, (rows.shape[0], memories * actions)),
        )

    def without_ignored_asks(self, core: Core) -> "MemoryTable":
        """Return the table that acts alone, in just the same way, where advice changes nothing."""
        heard = (self.ask[:, :, core.queries.of_signal] > 0) & core.possible
        random_vector = np.random.default_rng(0).random(self.choices.shape[1])
        sketch = (self.choices @ random_vector).reshape(heard.shape)
        spread = np.where(heard, sketch, 0).max(axis=2) - np.where(heard, sketch, 1).min(axis=2)
        asks_in_vain = (spread < _SKETCH_ROUNDING) & (self.ask[:, :, NOBODY] < 1)
        same_actions_alone = (core.open_action <= core.open_action[:, [NOBODY]]).all(axis=(1, 2))
        dropped = asks_in_vain & same_actions_alone & core.open_query[:, NOBODY]
        if not dropped.any():
            return self
        rows = np.arange(heard.size).reshape(heard.shape)
        rows[:, :, NOBODY] += np.where(dropped, heard.argmax(axis=2), 0)
        ask = np.where(dropped[..., None], np.eye(len(core.queries))[NOBODY], self.ask)
        return MemoryTable(self.start, ask, self.choices[rows.ravel()])

    def policy(self, core: Core) -> Policy:
        """Return the policy in the core's labels. Where it may, it ignores advice not asked for."""
        same_actions_alone = (core.open_action == core.open_action[:, [NOBODY]]).all(axis=2)
        ignored = (self.ask[:, :, core.queries.of_signal] == 0) & same_actions_alone
        rows = np.arange(ignored.size).reshape(ignored.shape)
        rows = np.where(ignored, rows[:, :, [NOBODY]], rows)
        asks = self.ask.reshape(-1, len(core.queries)).copy()
        return policy_with_memory(core, self.start.copy(), asks, self.choices[rows.ravel()])
