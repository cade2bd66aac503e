"""Putting memory into the state, which makes a policy with memory a table."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from toc_opt.arrays import BoolArray, FloatArray, IntArray, entry_rows, ranges, row_sums
from toc_opt.core.core import Core
from toc_opt.core.dynamics import check_size
from toc_opt.core.streams import Stream

OVER = -1
"""In place of a next memory: the episode ends."""


@dataclass(frozen=True, eq=False)
class Product:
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
) -> Product:
    """Return the core over some (memory, state) nodes, in which an action also sets the memory.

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
    (states, _, actions), (nodes, layers) = core.shape, after.shape
    sizes = np.diff(core.first_pair)[state]
    check_size("pairs times actions, with memory,", float(sizes.sum()) * layers * actions)
    pair, node = ranges(core.first_pair[state], sizes), np.repeat(np.arange(nodes), sizes)
    action = np.tile(np.arange(actions), layers)
    source = (pair[:, None] * actions + action).ravel()
    then = np.repeat(after[node], actions, axis=1).ravel()
    wanted = np.ones(len(source), dtype=bool) if filled is None else filled[node].ravel()
    going = wanted & (then != OVER)
    counts = np.diff(core.transition.indptr)[source] * going
    check_size("transitions with memory", counts.sum(dtype=float))
    moves = core.transition[source[going]]
    first = np.append(0, np.cumsum(counts))
    arrives = moves.indices if core.fresh else core.pair_state[moves.indices]
    key = np.repeat(then * np.int64(states), counts) + arrives
    keys, target = memory * np.int64(states) + state, key
    stray = np.zeros(0, dtype=int)
    if nodes < states * (max(memory[-1], after.max()) + 1):
        target = np.minimum(np.searchsorted(keys, key), nodes - 1)
        stray = np.flatnonzero(keys[target] != key)
    landing = target
    if not core.fresh:
        landing = (np.cumsum(sizes) - sizes)[target] + (moves.indices - core.first_pair[arrives])
    stray_row, stray_key = np.searchsorted(first, stray, "right") - 1, key[stray]
    landing[stray] = (node if core.fresh else np.arange(len(node)))[stray_row // len(action)]
    transition = sparse.csr_array(
        (moves.data, landing.astype(np.int32), first.astype(np.int32)),
        shape=(len(source), nodes if core.fresh else len(pair)),
    )
    ending = core.ending[source]
    if (after == OVER).any():
        cut = row_sums(core.transition)[source] * (then == OVER)
        ending = sparse.hstack([ending, sparse.csr_array(cut[:, None])], format="csr")
    ending.data *= wanted[entry_rows(ending)]

    def copied(stream: Stream) -> Stream:
        return stream.taken(state, pair, action)

    product = replace(
        core,
        states=core.states[state],
        terminal=core.terminal + ("",) * (ending.shape[1] - len(core.terminal)),
        hidden={name: labels[pair] for name, labels in core.hidden.items()},
        pair_state=node,
        initial=core.initial[pair] * start[memory[node]],
        draw=None if core.draw is None else core.draw[pair],
        transition=transition,
        ending=ending,
        says=core.says[pair],
        open_query=core.open_query[state],
        open_action=np.tile(core.open_action[state], layers),
        reward=copied(core.reward),
        constraints=tuple(constraint.mapped(copied) for constraint in core.constraints),
    )
    return Product(product, stray_row, *np.divmod(stray_key, states))
