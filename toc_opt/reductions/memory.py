"""Putting memory into the state, which makes a policy with memory a table."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from toc_opt.chains.copies import OVER, CopiedMoves
from toc_opt.core.core import Core
from toc_opt.core.dynamics import check_size
from toc_opt.core.evaluation import PolicyTable
from toc_opt.core.policy import Policy
from toc_opt.core.streams import Stream
from toc_opt.support.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    Sparse,
    csr,
    entry_rows,
    ranges,
    row_sums,
)
from toc_opt.support.overtime import checkpoint
from toc_opt.tables.table import Labels


@dataclass(frozen=True, eq=False)
class CoreWithMemory:
    """A core whose states are *nodes*, and what a move could not find among them.

    Attributes
    ----------
    stray_row, stray_memory, stray_state : ndarray
        For each move to a memory and state that are no node: its row of `transition`, and those
        two. Such a move stays where it is.
    """

    core: Core
    stray_row: IntArray
    stray_memory: IntArray
    stray_state: IntArray


def with_memory(
    core: Core,
    memory: IntArray,
    state: IntArray,
    after: IntArray,
    start: FloatArray,
    filled: BoolArray | None = None,
) -> CoreWithMemory:
    """Return the core over some (memory, state) nodes, in which an action also sets the memory.

    Where every memory has every state, the transitions are not copied.

    Parameters
    ----------
    memory, state : ndarray of shape (nodes,)
        Sorted, by memory and then by state.
    after : ndarray of shape (nodes, layers)
        The next memory that each layer of actions sets, or `OVER`.
    start : ndarray of shape (memories,)
    filled : ndarray of shape (nodes, layers * actions), optional
        The only actions that need transitions.
    """
    states, _, actions = core.shape
    nodes, layers = after.shape
    sizes = np.diff(core.first_pair)[state]
    check_size("pairs times actions, with memory,", float(sizes.sum()) * layers * actions)
    pair = ranges(core.first_pair[state], sizes)
    node = np.repeat(np.arange(nodes), sizes)
    action = np.tile(np.arange(actions, dtype=np.int32), layers)
    checkpoint()
    source = (pair.astype(np.int32)[:, None] * actions + action).ravel()
    then = np.repeat(after.astype(np.int32)[node], actions, axis=1).ravel()
    wanted = np.ones(len(source), dtype=bool) if filled is None else filled[node].ravel()
    checkpoint()
    ending = _endings(core, source, wanted, over=then == OVER)
    copies = int(max(memory[-1], after.max())) + 1
    moves = CopiedMoves(core.transition, source, np.where(wanted, then, OVER), copies)
    stray_row = stray_key = np.zeros(0, dtype=int)
    if nodes < states * copies:
        keys = memory * np.int64(states) + state
        moves, stray_row, stray_key = _among_nodes(core, moves, keys, node)
    checkpoint()

    def copied(stream: Stream) -> Stream:
        checkpoint()
        return stream.taken(state, pair, action)

    product = replace(
        core,
        states=core.states[state],
        terminal=core.terminal + ("",) * (ending.shape[1] - len(core.terminal)),
        hidden={name: labels[pair] for name, labels in core.hidden.items()},
        pair_state=node,
        initial=core.initial[pair] * start[memory[node]],
        draw=None if core.draw is None else core.draw[pair],
        moves=moves,
        ending=ending,
        says=core.says[pair],
        open_query=core.open_query[state],
        open_action=np.tile(core.open_action[state], layers),
        reward=copied(core.reward),
        constraints=tuple(constraint.mapped(copied) for constraint in core.constraints),
    )
    return CoreWithMemory(product, stray_row, *np.divmod(stray_key, states))


def _endings(core: Core, source: IntArray, wanted: BoolArray, over: BoolArray) -> Sparse:
    """Return the endings of copies of some moves. What goes on when time is `over` ends too."""
    ending = core.ending[source]
    checkpoint()
    if over.any():
        cut = row_sums(core.transition)[source[over]]
        last_column = csr(cut, np.flatnonzero(over), 0, (len(source), 1))
        checkpoint()
        ending = sparse.hstack([ending, last_column], format="csr")
    if not wanted.all():
        ending.data *= wanted[entry_rows(ending)]
    return ending


def _among_nodes(
    core: Core, copied: CopiedMoves, keys: IntArray, node: IntArray
) -> tuple[Sparse, IntArray, IntArray]:
    """Return the moves between only some nodes, and the row and key of each that finds none.

    A node's key is ``memory * states + state``, and `node` is that of each of the new pairs.
    """
    check_size("transitions with memory", copied.nnz)
    moves = copied.tocsr()
    memory, landing = np.divmod(moves.indices, core.transition.shape[1])
    state = landing if core.fresh else core.pair_state[landing]
    key = memory * np.int64(len(core.states)) + state
    checkpoint()
    target = np.minimum(np.searchsorted(keys, key), len(keys) - 1)
    stray = np.flatnonzero(keys[target] != key)
    stray_row = np.searchsorted(moves.indptr, stray, "right") - 1
    stray_pair = stray_row // (moves.shape[0] // len(node))
    if core.fresh:
        target[stray] = node[stray_pair]
    else:
        first_pair = np.searchsorted(node, np.arange(len(keys)))
        target = first_pair[target] + (landing - core.first_pair[state])
        target[stray] = stray_pair
    parts = (moves.data, target.astype(np.int32), moves.indptr)
    shape = (moves.shape[0], len(keys) if core.fresh else len(node))
    return sparse.csr_array(parts, shape=shape), stray_row, key[stray]


def memory_names(count: int) -> tuple[str, ...]:
    """Return the labels of a solver's memory values. That of a table is blank."""
    return tuple(f"m{at}" for at in range(count)) if count > 1 else ("",)


@dataclass(frozen=True, eq=False)
class FixedMemory:
    """So many memory values in the state of a `base` core. The first is the start.

    A table of `core` is a policy of `base` with that memory. Its states are labelled
    ``state@memory``, and its actions ``action>next memory``.
    """

    base: Core
    count: int

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name or "m0" for name in memory_names(self.count))

    @cached_property
    def _order(self) -> IntArray:
        """Each action's place among those of `with_memory`; a cap's layers must stay outermost."""
        places = np.arange(self.count * self.base.shape[2])
        return places.reshape(self.count, -1, len(self.base.actions)).transpose(1, 0, 2).ravel()

    @cached_property
    def core(self) -> Core:
        base, count = self.base, self.count
        check_size("choices with memory", float(count) ** 2 * math.prod(base.shape))
        memory, state = np.divmod(np.arange(count * len(base.states)), len(base.states))
        after, order = np.tile(np.arange(count), (len(state), 1)), self._order
        core = with_memory(base, memory, state, after, np.eye(1, count)[0]).core
        rows = (np.arange(core.pairs)[:, None] * len(order) + order).ravel()
        labels = tuple(f"{s}@{m}" for m in self.names for s in base.states.tolist())

        def ordered(stream: Stream) -> Stream:
            return stream.taken(slice(None), slice(None), order)

        return replace(
            core,
            states=Labels(np.arange(len(state)), labels),
            actions=tuple(f"{action}>{m}" for m in self.names for action in base.actions),
            moves=core.transition[rows],
            ending=core.ending[rows],
            open_action=core.open_action[:, :, order],
            reward=ordered(core.reward),
            constraints=tuple(constraint.mapped(ordered) for constraint in core.constraints),
        )

    def choices(self, table: PolicyTable) -> Sparse:
        """Return a table's weights on each next memory and action of `base`."""
        return sparse.csr_array(
            table.act[:, :, np.argsort(self._order)].reshape(-1, len(self._order))
        )

    def table(self, ask: FloatArray, choices: Sparse) -> PolicyTable:
        """Return the table that has these weights, as `choices` gives them."""
        act = choices.toarray().reshape(self.core.shape)[:, :, self._order]
        return PolicyTable(ask.reshape(len(act), -1), act)

    def lift(self, table: PolicyTable) -> Policy:
        """Return a table of `core` as a policy of `base`."""
        base = self.base
        memory, state = np.divmod(np.arange(len(table.ask)), len(base.states))
        return Policy.assembled(
            states=tuple(base.states.names),
            queries=base.queries,
            actions=base.actions * (base.shape[2] // len(base.actions)),
            memories=memory_names(self.count),
            start=np.eye(1, self.count)[0],
            node_memory=memory,
            node_state=state,
            asks=table.ask.copy(),
            choices=self.choices(table),
            horizon=None,
        )
