"""A policy with memory by position, and what it is worth from each memory value and pair."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from toc_opt.chains.graph import reachable
from toc_opt.core.core import Core
from toc_opt.core.evaluation import NeverEndsError, PolicyTable
from toc_opt.core.policy import Policy
from toc_opt.core.queries import NOBODY
from toc_opt.reductions.memory import memory_names
from toc_opt.support.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    Sparse,
    csr,
    entry_rows,
    one_hot,
    scale_rows,
)


@dataclass(frozen=True, eq=False)
class MemoryTable:
    """A rule for every memory value and state of a core.

    Attributes
    ----------
    start : ndarray of shape (memories,)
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
        act = table.act.reshape(-1, table.act.shape[2])
        return cls(np.ones(1), table.ask[None], sparse.csr_array(act))

    @classmethod
    def sure(cls, core: Core, query: IntArray, choice: IntArray, first: int) -> "MemoryTable":
        """Return the table that makes each query, and each choice of memory and action."""
        parts = np.ones(choice.size), choice.ravel(), np.arange(choice.size + 1)
        return cls(
            np.eye(1, len(query), first)[0],
            one_hot(query, len(core.queries)),
            sparse.csr_array(parts, shape=(choice.size, len(query) * core.shape[2])),
        )

    @classmethod
    def mixture(cls, tables: Sequence["MemoryTable"], weights: FloatArray) -> "MemoryTable":
        """Return the table that draws one of several at the start, and keeps to it."""
        return cls(
            np.concatenate([w * table.start for table, w in zip(tables, weights, strict=True)]),
            np.concatenate([table.ask for table in tables]),
            sparse.csr_array(sparse.block_diag([table.choices for table in tables], format="csr")),
        )

    @property
    def randomised(self) -> bool:
        mixes = np.diff(self.choices.indptr).max() > 1 or self.ask.max(axis=2).min() < 1
        return bool(mixes or self.start.max() < 1)

    def but(self, where: BoolArray, other: "MemoryTable") -> "MemoryTable":
        """Return the table with another's start, and its rules for some (memory, state)."""
        rows = np.arange(count := self.choices.shape[0])
        rows += count * np.repeat(where.ravel(), count // where.size)
        both = sparse.vstack([self.choices, other.choices], format="csr")
        return MemoryTable(other.start, np.where(where[..., None], other.ask, self.ask), both[rows])

    def regrouped(self, source: IntArray, target: IntArray) -> "MemoryTable":
        """Return a table over other memory values.

        Each new (memory, state) has the rule of the old memory in `source`, and each old memory
        is replaced by the new one in `target`.
        """
        (count, states), actions = source.shape, self.choices.shape[1] // len(self)
        signals = self.choices.shape[0] // (len(self) * states)
        rule = source * states + np.arange(states)
        rows = self.choices[(rule[..., None] * signals + np.arange(signals)).ravel()]
        then, action = np.divmod(rows.indices, actions)
        shape = rows.shape[0], count * actions
        return MemoryTable(
            np.bincount(target, self.start, count).astype(float),
            self.ask[source, np.arange(states)],
            csr(rows.data, entry_rows(rows), target[then] * actions + action, shape),
        )

    def without_ignored_asks(self, core: Core) -> "MemoryTable":
        """Return the table that acts alone, in just the same way, where advice changes nothing."""
        of_signal, width = core.queries.of_signal, self.choices.shape[1]
        used = (self.ask[:, :, of_signal] > 0) & core.possible
        sketch = (self.choices @ np.random.default_rng(0).random(width)).reshape(used.shape)
        spread = np.where(used, sketch, 0).max(axis=2) - np.where(used, sketch, 1).min(axis=2)
        allowed = (core.open_action <= core.open_action[:, [NOBODY]]).all(axis=(1, 2))
        ignored = (spread < 1e-14) & (self.ask[:, :, NOBODY] < 1)
        if not (ignored := ignored & allowed & core.open_query[:, NOBODY]).any():
            return self
        rows = np.arange(used.size).reshape(used.shape)
        rows[:, :, NOBODY] += used.argmax(axis=2) * ignored
        ask = np.where(ignored[..., None], np.eye(len(core.queries))[NOBODY], self.ask)
        return MemoryTable(self.start, ask, self.choices[rows.ravel()])

    def policy(self, core: Core) -> Policy:
        """Return the policy in the core's labels. Where it may, it ignores advice not asked for."""
        (count, states, _), of_signal = self.ask.shape, core.queries.of_signal
        alike = (core.open_action == core.open_action[:, [NOBODY]]).all(axis=2)
        ignored = (self.ask[:, :, of_signal] == 0) & alike
        rows = np.arange(ignored.size) - (ignored * np.arange(len(of_signal))).ravel()
        memory, state = np.divmod(np.arange(count * states), states)
        return Policy.assembled(
            states=tuple(core.states.names),
            queries=core.queries,
            actions=core.actions * (core.shape[2] // len(core.actions)),
            memories=memory_names(count),
            start=self.start.copy(),
            node_memory=memory,
            node_state=state,
            asks=self.ask.reshape(count * states, -1).copy(),
            choices=self.choices[rows],
            horizon=None,
        )


class MemoryEvaluation:
    """The chain of a table over (memory, pair), which is all that a search needs of it.

    Unlike the checker's product of state and memory, it holds no choice that is not made.
    It raises `NoValueError` if the table may never end.

    Attributes
    ----------
    visits : ndarray of shape (memories, pairs)
    totals : ndarray of shape (1 + rows,)
        The reward, and the use of each row.
    """

    def __init__(
        self, core: Core, table: MemoryTable, like: "MemoryEvaluation | None" = None
    ) -> None:
        (states, signals, actions), pairs = core.shape, core.pairs
        self.core, self.table, size = core, table, len(table) * pairs
        pair, signal = core.hearings()
        state, query = core.pair_state[pair], core.queries.of_signal[signal]
        heard = table.ask[:, state, query] * core.signal_matrix.data
        memory, at = np.nonzero(heard)
        rows = table.choices[(memory * states + state[at]) * signals + signal[at]]
        memory, at = memory[entry_rows(rows)], at[entry_rows(rows)]
        weight, source = rows.data * heard[memory, at], memory * pairs + pair[at]
        step = pair[at], state[at], query[at], signal[at], rows.indices % actions
        streams = core.reward, *(row.stream for row in core.rows)
        self._earned = np.array([np.bincount(source, weight * x.at(*step), size) for x in streams])
        ending = np.bincount(source, weight * core.ending_chance[step[0], step[4]], size)
        acting = csr(weight, source, rows.indices, (size, table.choices.shape[1]))
        then, action = np.divmod(acting.indices, actions)
        part = core.transition[entry_rows(acting) % pairs * actions + action]
        counts = np.diff(part.indptr)
        part.data *= np.repeat(acting.data, counts)
        part.indices += np.repeat((then * pairs).astype(part.indices.dtype), counts)
        first = part.indptr[acting.indptr].astype(np.int32 if size**2 < 2**31 else np.int64)
        moves = sparse.csr_array((part.data, part.indices, first), shape=(size, size))
        self._moves, self._start = moves, np.outer(table.start, core.initial).ravel()
        self._lost = np.zeros(size, dtype=bool)
        if core.criterion.open_ended and (stuck := ~reachable(moves.T, ending > 0)).any():
            self._lost = reachable(moves.T, stuck)
            if self._start[self._lost].any():
                raise NeverEndsError("the policy may never end")
            moves = scale_rows(moves, (~self._lost).astype(float))
        self._chain = core.criterion.chain(moves, lambda: np.where(self._lost, 1.0, ending))

        def padded(guess: FloatArray | None) -> FloatArray | None:
            return None if guess is None else np.resize(guess, size)

        self._values: FloatArray | None = padded(like._values) if like else None
        visits = self._chain.visits(self._start, padded(like.visits) if like else None)
        self.visits: FloatArray = np.maximum(visits, 0).reshape(-1, pairs) * self.reached
        self.totals: FloatArray = self._earned @ self.visits.ravel()

    @property
    def entries(self) -> int:
        return int(self._moves.nnz)

    @cached_property
    def reached(self) -> BoolArray:
        return reachable(self._moves, self._start > 0).reshape(len(self.table), -1)

    def priced(self, prices: FloatArray) -> float:
        return float(self.totals @ np.append(1, -prices))

    def values(self, prices: FloatArray) -> FloatArray:
        """Return the priced worth of each (memory, pair), which is dire where it may never end."""
        earned = np.append(1, -prices) @ self._earned
        self._values = values = self._chain.values(earned, self._values, 1e-9)
        dire = -1e6 * (np.abs(values).max() or 1.0)
        return np.where(self._lost, dire, values).reshape(len(self.table), -1)
