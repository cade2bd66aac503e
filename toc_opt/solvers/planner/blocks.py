"""A POMDP compiled for backups.

States fall into *blocks*: sets that can be in doubt together. A belief never spans two blocks, so
vectors and beliefs are only as long as their block. For a problem, a block is one state's pairs.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.chains.graph import components
from toc_opt.core.informed import Arrivals
from toc_opt.deadline import Deadline
from toc_opt.errors import UnsuitableError
from toc_opt.solvers.planner.underlying_mdp import UnderlyingMdp
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, csr, entry_rows, one_hot, ranges

_MOST_OUTCOMES = 20_000_000
_OUTCOMES_AT_ONCE = 1_000_000
_MOST_DENSE = 500_000


class OutOfTimeError(Exception):
    """The time ran out in work that is of no use unfinished."""


@dataclass(frozen=True, eq=False)
class Fan:
    """The branches of a block, one for each (action, observation), that lead to one block."""

    block: int
    branches: slice
    columns: slice


@dataclass(frozen=True, eq=False)
class BeliefSupport:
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


@dataclass(frozen=True, eq=False)
class _Outcomes:
    """Rows of weights on the next state, each for a state and a branch. Zeros may be stored."""

    source: IntArray
    branch: IntArray
    weights: Sparse


class Compiled:
    """The blocks of a POMDP, and the weighted beliefs at which it starts.

    Raises `OutOfTimeError` if the deadline runs out, unless the POMDP is small.
    """

    def __init__(self, dynamics: UnderlyingMdp, deadline: Deadline) -> None:
        self.dynamics, self.pomdp = dynamics, dynamics.pomdp
        pomdp, size = self.pomdp, len(self.pomdp.states)
        count = sum(
            np.diff(seen.indptr)[move.indices].sum()
            for move, seen in zip(dynamics.moves, pomdp.observe, strict=True)
        )
        if count > _MOST_OUTCOMES:
            raise UnsuitableError(
                f"the POMDP has over {_MOST_OUTCOMES:,} outcomes, which is the limit"
            )

        def check_time() -> None:
            if (size > 200 or count > 100_000) and deadline.passed:
                raise OutOfTimeError

        parts = list(_outcomes(dynamics, check_time))
        opening = sparse.csr_array(np.ones((size, 1))) if pomdp.first is None else pomdp.first
        self._opening = sparse.csr_array(opening.multiply(pomdp.start[:, None]).T)
        self._opening.eliminate_zeros()
        self.block_of = _partition(parts, self._opening, check_time)
        self._outcomes = _Outcomes(
            np.concatenate([part.source for part in parts]),
            np.concatenate([part.branch for part in parts]),
            sparse.vstack([part.weights for part in parts], format="csr"),
        )
        sizes, order = np.bincount(self.block_of), np.argsort(self.block_of, kind="stable")
        self.place = np.empty(size, dtype=int)
        self.place[order] = ranges(0 * sizes, sizes)
        owner = self.block_of[self._outcomes.source]
        owned = np.argsort(owner, kind="stable")
        last = np.append(0, np.cumsum(np.bincount(owner, minlength=len(sizes))))
        self.blocks: list[BeliefSupport] = []
        for number, first in enumerate(np.cumsum(sizes) - sizes):
            check_time()
            states = order[first : first + sizes[number]]
            self.blocks.append(self._block(states, sizes, owned[last[number] : last[number + 1]]))
        self.roots: list[tuple[int, int, FloatArray]] = []
        for seen in np.flatnonzero(np.diff(self._opening.indptr)).tolist():
            entries = slice(*self._opening.indptr[seen : seen + 2])
            states = self._opening.indices[entries]
            belief = np.zeros(sizes[block := int(self.block_of[states[0]])])
            belief[self.place[states]] = self._opening.data[entries]
            self.roots.append((seen, block, belief))

    def arrivals(self) -> Arrivals:
        """Return the moves and the start, split by the observation that follows."""
        outcomes, (states, actions) = self._outcomes, self.pomdp.reward.shape
        weights = sparse.vstack([outcomes.weights, self._opening], format="csr")
        weights.eliminate_zeros()
        move = np.append(
            outcomes.source * actions + outcomes.branch // len(self.pomdp.observations),
            np.full(self._opening.shape[0], states * actions),
        )
        possible = np.diff(weights.indptr) > 0
        return Arrivals(weights if possible.all() else weights[possible], move[possible])

    def _block(self, states: IntArray, sizes: IntArray, rows: IntArray) -> BeliefSupport:
        pomdp, outcomes, weights = self.pomdp, self._outcomes, self._outcomes.weights
        kinds, heads = len(pomdp.actions) * len(pomdp.observations), weights.indptr[rows]
        keys, which = np.unique(
            self.block_of[weights.indices[heads]] * np.int64(kinds) + outcomes.branch[rows],
            return_inverse=True,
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
        entries = ranges(heads, counts := weights.indptr[rows + 1] - heads)
        onward = csr(
            weights.data[entries] * self.dynamics.full.criterion.discount,
            np.repeat(self.place[outcomes.source[rows]], counts),
            np.repeat(first[which], counts) + self.place[weights.indices[entries]],
            (len(states), first[-1]),
        )
        edges = np.flatnonzero(np.diff(target, prepend=-1, append=-1))
        fans = [
            Fan(int(target[a]), slice(a, b), slice(first[a], first[b])) for a, b in pairwise(edges)
        ]
        dense = len(states) * first[-1] <= min(_MOST_DENSE, 20_000 + 20 * onward.nnz)
        return BeliefSupport(
            states,
            action,
            observation,
            target,
            fans,
            onward.toarray() if dense else onward,
            np.repeat(action, sizes[target]),
            self.dynamics.reward[states],
            np.where(pomdp.allowed[states].all(axis=0), 0, -np.inf),
        )


def _outcomes(dynamics: UnderlyingMdp, check_time: Callable[[], None]) -> Iterator[_Outcomes]:
    """Yield all outcomes, in parts that are each of one action and quick to work on."""
    size, kinds = len(dynamics.pomdp.states), len(dynamics.pomdp.observations)
    for action, (whole, observe) in enumerate(
        zip(dynamics.moves, dynamics.pomdp.observe, strict=True)
    ):
        before = np.append(0, np.cumsum(np.diff(observe.indptr)[whole.indices]))[whole.indptr[:-1]]
        cuts = np.flatnonzero(np.diff(before // _OUTCOMES_AT_ONCE, prepend=-1, append=-1))
        for low, high in pairwise(cuts):
            check_time()
            move = whole[low:high]
            seen = observe[move.indices]
            seen.eliminate_zeros()
            at = entry_rows(seen)
            key = (entry_rows(move)[at] + np.int64(low)) * kinds + seen.indices
            order = np.argsort(key, kind="stable")
            first = np.flatnonzero(np.diff(key[order], prepend=-1))
            source, observation = np.divmod(key[order[first]], kinds)
            weights = (
                (move.data[at] * seen.data)[order],
                move.indices[at[order]],
                np.append(first, len(key)).astype(move.indices.dtype),
            )
            yield _Outcomes(
                source,
                action * kinds + observation,
                sparse.csr_array(weights, shape=(len(first), size)),
            )


def _partition(parts: list[_Outcomes], opening: Sparse, check_time: Callable[[], None]) -> IntArray:
    """Return the finest blocks such that the start, and each branch of a block, lie in one."""
    size = opening.shape[1]

    def merged(block: IntArray, one: IntArray, other: IntArray) -> IntArray:
        check_time()
        apart = block[one] != block[other]
        links = csr(1.0, block[one[apart]], block[other[apart]], (block.max() + 1,) * 2)
        return np.asarray(components(links, "weak")[block])

    block = np.arange(size)
    for rows in (opening, *(part.weights for part in parts)):
        block = merged(block, rows.indices, rows.indices[rows.indptr[entry_rows(rows)]])
    kinds = max(part.branch.max(initial=0) for part in parts) + np.int64(1)
    for turn in range(size):
        count, keys, heads = block.max(), [], []
        # Long chains of merges are cut short by ignoring the source, which only coarsens blocks.
        origin = block * kinds * (turn < 30)
        for part in parts:
            head = part.weights.indices[part.weights.indptr[:-1]]
            key, first, group = np.unique(
                origin[part.source] + part.branch, return_index=True, return_inverse=True
            )
            block = merged(block, head, head[first[group]])
            keys.append(key)
            heads.append(head[first])
        _, first, group = np.unique(np.concatenate(keys), return_index=True, return_inverse=True)
        head = np.concatenate(heads)
        if (block := merged(block, head, head[first[group]])).max() == count:
            break
    return block
