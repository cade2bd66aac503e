"""A POMDP compiled for backups.

States fall into *blocks*: sets that can be in doubt together. A belief never spans two blocks, so
vectors and beliefs are only as long as their block. For a problem, a block is one state's pairs.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from toc_opt.arrays import FloatArray, IntArray, Sparse, csr, entry_rows, one_hot, row_sums
from toc_opt.core.linear import Resolvent
from toc_opt.errors import UnsuitableError
from toc_opt.planning.pomdp import Pomdp
from toc_opt.problems.graph import staying_rows

_MOST_OUTCOMES = 20_000_000
_MOST_DENSE = 500_000


@dataclass(frozen=True, eq=False)
class Fan:
    """The branches of a block, one for each (action, observation), that lead to one block."""

    block: int
    branches: slice
    columns: slice


@dataclass(frozen=True, eq=False)
class Block:
    """Some states, with all that can follow a belief over them.

    Attributes
    ----------
    action, observation, target : ndarray of shape (branches,)
    onward : array of shape (states, columns)
        A belief times this is every next belief side by side, times its discounted probability.
    reward : ndarray of shape (states, actions)
    barred : ndarray of shape (actions,)
        Minus infinity for forbidden actions, and otherwise zero.
    """

    states: IntArray
    action: IntArray
    observation: IntArray
    target: IntArray
    fans: list[Fan]
    onward: Any
    column_action: IntArray
    reward: FloatArray
    barred: FloatArray

    def successors(self, beliefs: FloatArray) -> list[FloatArray]:
        """Return, for each fan, the weighted next beliefs of shape (beliefs, branches, states)."""
        flat = beliefs @ self.onward
        return [
            flat[:, fan.columns].reshape(len(beliefs), fan.branches.stop - fan.branches.start, -1)
            for fan in self.fans
        ]

    def worth(self, beliefs: FloatArray, branches: FloatArray) -> FloatArray:
        """Return the worth of each action, given that of each branch."""
        return np.asarray(beliefs @ self.reward + self.barred + self.by_action(branches))

    def by_action(self, branches: FloatArray) -> FloatArray:
        """Return the sum over each action's branches."""
        return branches @ self._membership

    @cached_property
    def _membership(self) -> FloatArray:
        return one_hot(self.action, len(self.barred))


class Compiled:
    """The blocks of a POMDP, and the weighted beliefs at which it starts."""

    def __init__(self, pomdp: Pomdp) -> None:
        self.pomdp, size = pomdp, len(pomdp.states)
        self.moves = _discounted_moves(pomdp)
        if (
            sum(
                np.diff(seen.indptr)[move.indices].sum()
                for move, seen in zip(self.moves, pomdp.observe, strict=True)
            )
            > _MOST_OUTCOMES
        ):
            raise UnsuitableError(
                f"the POMDP has over {_MOST_OUTCOMES:,} outcomes, which is the limit"
            )
        parts = []
        for action, (move, observe) in enumerate(zip(self.moves, pomdp.observe, strict=True)):
            seen = observe[move.indices]
            at = entry_rows(seen)
            branch = action * np.int64(len(pomdp.observations)) + seen.indices
            parts.append(
                (entry_rows(move)[at], branch, move.indices[at], move.data[at] * seen.data)
            )
        source, branch, arrives, weight = map(np.concatenate, zip(*parts, strict=True))
        opening = sparse.csr_array(np.ones((size, 1))) if pomdp.first is None else pomdp.first
        opening = sparse.csc_array(opening.multiply(pomdp.start[:, None]))
        opening.eliminate_zeros()
        self.block_of = _partition(source, branch, arrives, opening)
        order = np.argsort(self.block_of, kind="stable")
        members = np.split(order, np.cumsum(np.bincount(self.block_of))[:-1])
        self.place = np.empty(size, dtype=int)
        self.place[order] = np.concatenate([np.arange(len(states)) for states in members])
        rows = np.argsort(self.block_of[source], kind="stable")
        owned = np.split(
            rows, np.cumsum(np.bincount(self.block_of[source], minlength=len(members)))[:-1]
        )
        sizes = np.bincount(self.block_of)
        self.blocks = [
            self._block(states, sizes, source[own], branch[own], arrives[own], weight[own])
            for states, own in zip(members, owned, strict=True)
        ]
        self.roots: list[tuple[int, int, FloatArray]] = []
        for seen in np.flatnonzero(np.diff(opening.indptr)):
            column = opening[:, [seen]]
            block = int(self.block_of[column.indices[0]])
            self.roots.append(
                (
                    int(seen),
                    block,
                    np.bincount(self.place[column.indices], column.data, sizes[block]).astype(
                        float
                    ),
                )
            )

    def _block(
        self,
        states: IntArray,
        sizes: IntArray,
        source: IntArray,
        branch: IntArray,
        arrives: IntArray,
        weight: FloatArray,
    ) -> Block:
        pomdp = self.pomdp
        kinds = len(pomdp.actions) * len(pomdp.observations)
        keys, which = np.unique(
            self.block_of[arrives] * np.int64(kinds) + branch, return_inverse=True
        )
        target, (action, observation) = (
            keys // kinds,
            np.divmod(keys % kinds, len(pomdp.observations)),
        )
        first = np.append(0, np.cumsum(sizes[target]))
        if first[-1] > _MOST_OUTCOMES:
            raise UnsuitableError(
                f"one belief's successors have over {_MOST_OUTCOMES:,} cells, which is the limit"
            )
        onward = csr(
            weight, self.place[source], first[which] + self.place[arrives], (len(states), first[-1])
        )
        edges = np.flatnonzero(np.diff(target, prepend=-1, append=-1))
        fans = [
            Fan(int(target[a]), slice(a, b), slice(first[a], first[b])) for a, b in pairwise(edges)
        ]
        dense = len(states) * first[-1] <= min(_MOST_DENSE, 20_000 + 20 * onward.nnz)
        return Block(
            states,
            action,
            observation,
            target,
            fans,
            onward.toarray() if dense else onward,
            np.repeat(action, sizes[target]),
            pomdp.reward[states],
            np.where(pomdp.allowed[states].all(axis=0), 0, -np.inf),
        )

    def values(self, choice: IntArray, reward: FloatArray) -> FloatArray:
        """Return the worth from each state of always taking one action in it."""
        size = len(choice)
        chain = sparse.vstack(self.moves, format="csr")[choice * size + np.arange(size)]
        return Resolvent(sparse.csr_array(chain), 1.0).values(reward[np.arange(size), choice])

    def simple_choice(self, action: int) -> IntArray:
        """Return the action where it is allowed, and elsewhere the first that is."""
        allowed = self.pomdp.allowed
        return np.where(allowed[:, action], action, allowed.argmax(axis=1))

    def known_state(self, reward: FloatArray) -> tuple[FloatArray, float]:
        """Return the optimum when the state is known, and by how much a step could still gain."""
        choice, rows = self.simple_choice(0), np.arange(len(reward))
        while True:
            values = self.values(choice, reward)
            worth = np.where(
                self.pomdp.allowed,
                reward + np.column_stack([move @ values for move in self.moves]),
                -np.inf,
            )
            gain = worth.max(axis=1) - worth[rows, choice]
            if not (better := gain > 1e-11 * np.abs(values).max()).any():
                return values, float(gain.max() + 1e-13 * np.abs(values).max())
            choice = np.where(better, worth.argmax(axis=1), choice)


def _discounted_moves(pomdp: Pomdp) -> list[Sparse]:
    """Return each action's allowed transitions times its discount; refuse endless episodes."""
    moves = [
        sparse.csr_array(move.multiply(pomdp.allowed[:, [a]] * pomdp.discounts[a]))
        for a, move in enumerate(pomdp.transition)
    ]
    if pomdp.discount == 1:
        size = len(pomdp.states)
        resting = np.all(
            [move.diagonal() == 1 for move in pomdp.transition], axis=0
        ) & ~pomdp.reward.any(axis=1)
        # Nothing is earned in a state that is never left, so discounting it changes no value.
        moves = [
            sparse.csr_array(move.multiply(np.where(resting, 0.5, 1.0)[:, None])) for move in moves
        ]
        stacked = sparse.vstack(moves, format="csr")
        stacked.eliminate_zeros()
        if staying_rows(
            stacked,
            np.tile(np.arange(size), len(moves)),
            np.arange(size),
            row_sums(stacked) > 1 - 1e-12,
        ).any():
            raise UnsuitableError(
                "at discount 1 planning needs every policy to end, and some can go on for "
                "ever; give a discount below 1"
            )
    for move in moves:
        move.eliminate_zeros()
    return moves


def _partition(source: IntArray, branch: IntArray, arrives: IntArray, opening: Sparse) -> IntArray:
    """Return the finest blocks such that the start, and each branch of a block, lie in one."""
    size, kinds = opening.shape[0], branch.max(initial=0) + 1
    block, count = np.arange(size), size + 1
    start = opening.tocoo()
    for turn in range(size + 1):
        # Long chains of merges are cut short by ignoring the source, which only coarsens blocks.
        group = np.unique(
            block[source] * (turn < 30) * np.int64(kinds) + branch, return_inverse=True
        )[1]
        nodes = size + opening.shape[1] + group.max(initial=0) + 1
        links = csr(
            1.0,
            np.append(start.row, arrives),
            size + np.append(start.col, opening.shape[1] + group),
            (nodes, nodes),
        )
        block = np.unique(
            connected_components(links, directed=False)[1][:size], return_inverse=True
        )[1]
        if block.max() + 1 == count:
            break
        count = block.max() + 1
    return block
