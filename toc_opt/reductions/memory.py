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
from toc_opt.errors import InputError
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

MOST_FIXED_MEMORY_ENTRIES = 20_000_000
"""`FixedMemory` is written out, and copied into a program. So many entries take gigabytes there."""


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
    *,
    layer_actions: IntArray | None = None,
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
    layer_actions : ndarray of shape (layers, actions), optional
        The core's actions that each layer copies. By default it copies them all.
    """
    if layer_actions is None:
        layer_actions = np.tile(np.arange(core.shape[2]), (after.shape[1], 1))
    copies = _Copies.of(core, state, layer_actions.ravel())
    memories = int(max(memory[-1], after.max())) + 1
    moves, ending = _copied_moves(core, copies, after, filled, memories)

    states = len(core.states)
    stray_row = np.zeros(0, dtype=int)
    stray_key = np.zeros(0, dtype=int)
    if len(state) < states * memories:
        keys = memory * np.int64(states) + state
        moves, stray_row, stray_key = _among_nodes(core, moves, keys, copies.node)
    checkpoint()

    product = _core_of_copies(core, copies, moves, ending, start_of_node=start[memory])
    stray_memory, stray_state = np.divmod(stray_key, states)
    return CoreWithMemory(product, stray_row, stray_memory, stray_state)


@dataclass(frozen=True, eq=False)
class _Copies:
    """Which of a core's states, pairs and actions each new one is a copy of.

    Attributes
    ----------
    state : ndarray of shape (nodes,)
    pair, node : ndarray of shape (new pairs,)
        The pair that each copies, and the node that it belongs to.
    action : ndarray of shape (layers * actions,)
    """

    state: IntArray
    pair: IntArray
    node: IntArray
    action: IntArray

    @classmethod
    def of(cls, core: Core, state: IntArray, action: IntArray) -> "_Copies":
        """Return the copies for nodes in these states, each of which has these actions."""
        pairs_of_node = np.diff(core.first_pair)[state]
        moves = float(pairs_of_node.sum()) * len(action)
        check_size("pairs times actions, with memory,", moves)

        pair = ranges(core.first_pair[state], pairs_of_node)
        node = np.repeat(np.arange(len(state)), pairs_of_node)
        checkpoint()
        return cls(state, pair, node, action.astype(np.int32))


def _copied_moves(
    core: Core, copies: _Copies, after: IntArray, filled: BoolArray | None, memories: int
) -> tuple[CopiedMoves, Sparse]:
    """Return each new (pair, action)'s moves into every state of its next memory, and endings."""
    actions = core.shape[2]
    move = (copies.pair.astype(np.int32)[:, None] * actions + copies.action).ravel()
    per_layer = len(copies.action) // after.shape[1]
    next_memory = np.repeat(after.astype(np.int32)[copies.node], per_layer, axis=1).ravel()
    wanted = np.ones(len(move), dtype=bool) if filled is None else filled[copies.node].ravel()
    checkpoint()

    ending = _endings(core, move, wanted, over=next_memory == OVER)
    moves = CopiedMoves(core.transition, move, np.where(wanted, next_memory, OVER), memories)
    return moves, ending


def _core_of_copies(
    core: Core,
    copies: _Copies,
    moves: CopiedMoves | Sparse,
    ending: Sparse,
    *,
    start_of_node: FloatArray,
) -> Core:
    """Return the core with these moves and endings, in which all else is as in the originals."""
    state = copies.state
    pair = copies.pair
    unnamed_endings = ending.shape[1] - len(core.terminal)

    def copied(stream: Stream) -> Stream:
        checkpoint()
        return stream.taken(state, pair, copies.action)

    return replace(
        core,
        states=core.states[state],
        terminal=core.terminal + ("",) * unnamed_endings,
        hidden={name: labels[pair] for name, labels in core.hidden.items()},
        pair_state=copies.node,
        initial=core.initial[pair] * start_of_node[copies.node],
        draw=None if core.draw is None else core.draw[pair],
        moves=moves,
        ending=ending,
        says=core.says[pair],
        open_query=core.open_query[state],
        open_action=core.open_action.take(copies.action, axis=2)[state],
        reward=copied(core.reward),
        constraints=tuple(constraint.mapped(copied) for constraint in core.constraints),
    )


def _endings(core: Core, move: IntArray, wanted: BoolArray, *, over: BoolArray) -> Sparse:
    """Return the endings of copies of some moves. What goes on when time is `over` ends too."""
    if core.ending.nnz:
        ending = core.ending[move]
    else:
        ending = sparse.csr_array((len(move), core.ending.shape[1]))
    checkpoint()
    if over.any():
        going_on = row_sums(core.transition)[move[over]]
        last_column = csr(going_on, np.flatnonzero(over), 0, (len(move), 1))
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
    actions = moves.shape[0] // len(node)
    stray_pair = stray_row // actions
    if core.fresh:  # moves land on nodes
        landings = len(keys)
        target[stray] = node[stray_pair]
    else:  # moves land on pairs
        landings = len(node)
        first_pair = np.searchsorted(node, np.arange(len(keys)))
        target = first_pair[target] + (landing - core.first_pair[state])
        target[stray] = stray_pair
    renumbered = sparse.csr_array(
        (moves.data, target.astype(np.int32), moves.indptr), shape=(moves.shape[0], landings)
    )
    return renumbered, stray_row, key[stray]


def memory_names(count: int) -> tuple[str, ...]:
    """Return the labels of a solver's memory values. That of a table is blank."""
    return tuple(f"m{at}" for at in range(count)) if count > 1 else ("",)


def policy_with_memory(core: Core, start: FloatArray, asks: FloatArray, choices: Sparse) -> Policy:
    """Return the policy of a core that has a rule for every memory value in every state.

    The arrays are those of `Policy`, which takes them over and makes them read-only.
    """
    memory, state = np.divmod(np.arange(len(asks)), len(core.states))
    return Policy.assembled(
        states=tuple(core.states.names),
        queries=core.queries,
        actions=core.actions * core.layers,
        memories=memory_names(len(start)),
        start=start,
        node_memory=memory,
        node_state=state,
        asks=asks,
        choices=choices,
        horizon=None,
    )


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

    @property
    def start(self) -> FloatArray:
        """The probability of each first memory."""
        return np.eye(1, self.count).ravel()

    @cached_property
    def _order(self) -> IntArray:
        """Each action's place among those of `with_memory`; the base's layers stay outermost."""
        places = np.arange(self.count * self.base.shape[2])
        return places.reshape(self.count, -1, len(self.base.actions)).transpose(1, 0, 2).ravel()

    def _check_size(self) -> None:
        base = self.base
        choices = base.pairs * math.prod(base.shape[1:])
        entries = self.count**2 * max(choices, base.moves.nnz)
        if entries > MOST_FIXED_MEMORY_ENTRIES:
            raise InputError(
                f"with {self.count:,} memory values, the choices or the transitions come to "
                f"{entries:,}, over the limit of {MOST_FIXED_MEMORY_ENTRIES:,}; lower max_memory "
                "(--max-memory), or solve with the backend memory"
            )

    @cached_property
    def core(self) -> Core:
        """The product of state and memory, in which any action can set any next memory."""
        base = self.base
        order = self._order
        self._check_size()
        nodes = np.arange(self.count * len(base.states))
        memory, state = np.divmod(nodes, len(base.states))
        after = np.tile(np.arange(self.count), (len(nodes), 1))
        core = with_memory(base, memory, state, after, self.start).core
        rows = (np.arange(core.pairs)[:, None] * len(order) + order).ravel()
        moves = core.moves[rows]
        checkpoint()
        labels = tuple(f"{label}@{name}" for name in self.names for label in base.states.tolist())

        def ordered(stream: Stream) -> Stream:
            return stream.taken(slice(None), slice(None), order)

        return replace(
            core,
            states=Labels(nodes, labels),
            actions=tuple(f"{action}>{name}" for name in self.names for action in base.actions),
            moves=moves,
            ending=core.ending[rows],
            open_action=core.open_action[:, :, order],
            reward=ordered(core.reward),
            constraints=tuple(constraint.mapped(ordered) for constraint in core.constraints),
        )

    def choices(self, table: PolicyTable) -> Sparse:
        """Return a table's weights on each next memory and action of `base`."""
        act = table.act[:, :, np.argsort(self._order)]
        return sparse.csr_array(act.reshape(-1, len(self._order)))

    def table(self, ask: FloatArray, choices: Sparse) -> PolicyTable:
        """Return the table that has these weights, as `choices` gives them."""
        act = choices.toarray().reshape(self.core.shape)[:, :, self._order]
        return PolicyTable(ask.reshape(len(act), -1), act)

    def lift(self, table: PolicyTable) -> Policy:
        """Return a table of `core` as a policy of `base`."""
        return policy_with_memory(self.base, self.start, table.ask.copy(), self.choices(table))
