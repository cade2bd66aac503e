"""What can follow each state, and from that, which states can be in doubt together."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from toc_opt.chains.graph import components
from toc_opt.solvers.planner.underlying_mdp import UnderlyingMdp
from toc_opt.support.arrays import IntArray, Sparse, csr, entry_rows

_OUTCOMES_AT_ONCE = 1_000_000
"""A part of this size is sorted in a fraction of a second, after which the deadline is polled."""

_MOST_FINE_PASSES = 30
"""A longer chain of merges is cut short by ignoring the source, which only coarsens the blocks."""


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Rows of weights on the next state, each for a state and a branch.

    Attributes
    ----------
    source : ndarray of shape (rows,)
    branch : ndarray of shape (rows,)
        ``action * observations + observation``.
    weights : sparse array of shape (rows, states)
        No row is empty, but zeros may be stored.
    """

    source: IntArray
    branch: IntArray
    weights: Sparse

    @classmethod
    def joined(cls, parts: list["Outcomes"]) -> "Outcomes":
        return cls(
            source=np.concatenate([part.source for part in parts]),
            branch=np.concatenate([part.branch for part in parts]),
            weights=sparse.vstack([part.weights for part in parts], format="csr"),
        )


def count_outcomes(mdp: UnderlyingMdp) -> int:
    """Return how many (state, action, next state, observation) can occur."""
    return sum(
        int(np.diff(observe.indptr)[move.indices].sum())
        for move, observe in zip(mdp.moves, mdp.pomdp.observe, strict=True)
    )


def outcomes_in_parts(mdp: UnderlyingMdp, check_time: Callable[[], None]) -> Iterator[Outcomes]:
    """Yield all outcomes, in parts that are each of one action and quick to work on."""
    for action, (move, observe) in enumerate(zip(mdp.moves, mdp.pomdp.observe, strict=True)):
        before_entry = np.append(0, np.cumsum(np.diff(observe.indptr)[move.indices]))
        part_of_state = before_entry[move.indptr[:-1]] // _OUTCOMES_AT_ONCE
        cuts = np.flatnonzero(np.diff(part_of_state, prepend=-1, append=-1))
        for first_state, end_state in pairwise(cuts.tolist()):
            check_time()
            yield _part(action, move[first_state:end_state], observe, first_state)


def _part(action: int, move: Sparse, observe: Sparse, first_state: int) -> Outcomes:
    """Return the outcomes of one action, given its rows of moves from `first_state` on."""
    states, observations = observe.shape
    seen = observe[move.indices]
    seen.eliminate_zeros()
    move_entry = entry_rows(seen)
    key = (entry_rows(move)[move_entry] + np.int64(first_state)) * observations + seen.indices
    order = np.argsort(key, kind="stable")
    row_starts = np.flatnonzero(np.diff(key[order], prepend=-1))
    source, observation = np.divmod(key[order[row_starts]], observations)
    chance = (move.data[move_entry] * seen.data)[order]
    next_state = move.indices[move_entry[order]]
    indptr = np.append(row_starts, len(key)).astype(move.indices.dtype)
    weights = sparse.csr_array((chance, next_state, indptr), shape=(len(row_starts), states))
    return Outcomes(source, action * observations + observation, weights)


def partition(parts: list[Outcomes], opening: Sparse, check_time: Callable[[], None]) -> IntArray:
    """Return each state's block, in the finest partition in which no belief spans two blocks.

    Two states share a block if one row of `opening` or of the outcomes holds both, or if one branch
    leads to both from one block. The last rule is applied until it merges nothing more.
    """
    states = opening.shape[1]
    block_of: IntArray = np.arange(states)
    for rows in (opening, *(part.weights for part in parts)):
        check_time()
        block_of = _merged(block_of, rows.indices, rows.indices[rows.indptr[entry_rows(rows)]])
    branches = max(part.branch.max(initial=0) for part in parts) + np.int64(1)
    for passes in range(states):
        last_block = block_of.max()
        source_key = block_of * branches if passes < _MOST_FINE_PASSES else np.zeros_like(block_of)
        block_of = _merged_by_branch(block_of, parts, source_key, check_time)
        if block_of.max() == last_block:
            break
    return block_of


def _merged_by_branch(
    block_of: IntArray, parts: list[Outcomes], source_key: IntArray, check_time: Callable[[], None]
) -> IntArray:
    """Merge the blocks that one branch leads to from states with the same key.

    The first state of a row stands for all of it. Each part is merged within itself, and then one
    state for each of its keys is merged with those of the other parts.
    """
    keys = []
    representatives = []
    for part in parts:
        check_time()
        target = part.weights.indices[part.weights.indptr[:-1]]
        key = source_key[part.source] + part.branch
        distinct, first, group = np.unique(key, return_index=True, return_inverse=True)
        block_of = _merged(block_of, target, target[first[group]])
        keys.append(distinct)
        representatives.append(target[first])
    check_time()
    _, first, group = np.unique(np.concatenate(keys), return_index=True, return_inverse=True)
    target = np.concatenate(representatives)
    return _merged(block_of, target, target[first[group]])


def _merged(block_of: IntArray, one: IntArray, other: IntArray) -> IntArray:
    """Return the partition in which each state of `one` shares a block with that of `other`."""
    apart = block_of[one] != block_of[other]
    blocks = block_of.max() + 1
    links = csr(1.0, block_of[one[apart]], block_of[other[apart]], (blocks, blocks))
    return np.asarray(components(links, "weak")[block_of])
