"""A POMDP compiled for backups.

States fall into *blocks*: sets that can be in doubt together. A belief never spans two blocks, so
vectors and beliefs are only as long as their block. For a problem, a block is one state's pairs.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from toc_opt.core.informed import Arrivals
from toc_opt.deadline import Deadline
from toc_opt.errors import UnsuitableError
from toc_opt.solvers.planner.outcomes import Outcomes, count_outcomes, outcomes_in_parts, partition
from toc_opt.solvers.planner.supports import BeliefSupport, BranchGroup
from toc_opt.solvers.planner.underlying_mdp import UnderlyingMdp
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, csr, ranges

_MOST_OUTCOMES = 20_000_000

_QUICK_STATES = 200
_QUICK_OUTCOMES = 100_000
"""A POMDP within both sizes takes so little time that it is compiled whatever the deadline."""

_MOST_DENSE_CELLS = 500_000
_SPARSE_CALL_CELLS = 20_000
_SPARSE_ENTRY_CELLS = 20
"""A sparse product costs as much as so many dense cells for the call, and for each entry."""


class OutOfTimeError(Exception):
    """The time ran out in work that is of no use unfinished."""


class Root(NamedTuple):
    """A first observation, and the belief after it, which sums to that observation's chance."""

    observation: int
    block: int
    belief: FloatArray


class CompiledPomdp:
    """The blocks of a POMDP, and the weighted beliefs at which it starts.

    Attributes
    ----------
    blocks : list of BeliefSupport
    roots : list of Root
    outcome_count : int

    Raises
    ------
    OutOfTimeError
        If the deadline runs out, unless the POMDP is small.
    """

    def __init__(self, mdp: UnderlyingMdp, deadline: Deadline) -> None:
        self.mdp = mdp
        self.pomdp = mdp.pomdp
        self.outcome_count = count_outcomes(mdp)
        if self.outcome_count > _MOST_OUTCOMES:
            raise UnsuitableError(
                f"the POMDP has over {_MOST_OUTCOMES:,} outcomes, which is the limit"
            )
        self._deadline = deadline
        parts = list(outcomes_in_parts(mdp, self._check_time))
        self._opening = self._start_by_observation()
        self._block_of = partition(parts, self._opening, self._check_time)
        self._outcomes = Outcomes.joined(parts)
        self._sizes = np.bincount(self._block_of)
        by_block = np.argsort(self._block_of, kind="stable")
        self._position_in_block = np.empty(len(by_block), dtype=int)
        self._position_in_block[by_block] = ranges(np.zeros_like(self._sizes), self._sizes)
        self.blocks = self._supports(by_block)
        first_observations = np.flatnonzero(np.diff(self._opening.indptr))
        self.roots = [self._root(observation) for observation in first_observations.tolist()]

    def arrivals(self) -> Arrivals:
        """Return the moves and the start, split by the observation that follows."""
        outcomes = self._outcomes
        states, actions = self.pomdp.reward.shape
        weights = sparse.vstack([outcomes.weights, self._opening], format="csr")
        weights.eliminate_zeros()
        move = np.append(
            outcomes.source * actions + outcomes.branch // len(self.pomdp.observations),
            np.full(self._opening.shape[0], states * actions),
        )
        possible = np.diff(weights.indptr) > 0
        return Arrivals(weights if possible.all() else weights[possible], move[possible])

    def _check_time(self) -> None:
        quick = len(self.pomdp.states) <= _QUICK_STATES and self.outcome_count <= _QUICK_OUTCOMES
        if not quick and self._deadline.passed:
            raise OutOfTimeError

    def _start_by_observation(self) -> Sparse:
        """Return the chance of each first observation together with each state."""
        joint = self.pomdp.first_or_blank.multiply(self.pomdp.start[:, None])
        opening = sparse.csr_array(joint.T)
        opening.eliminate_zeros()
        return opening

    def _root(self, observation: int) -> Root:
        entries = slice(*self._opening.indptr[observation : observation + 2])
        states = self._opening.indices[entries]
        block = int(self._block_of[states[0]])
        belief = np.zeros(self._sizes[block])
        belief[self._position_in_block[states]] = self._opening.data[entries]
        return Root(observation, block, belief)

    def _supports(self, states_by_block: IntArray) -> list[BeliefSupport]:
        row_block = self._block_of[self._outcomes.source]
        row_counts = np.bincount(row_block, minlength=len(self._sizes))
        block_rows = np.split(np.argsort(row_block, kind="stable"), np.cumsum(row_counts)[:-1])
        block_states = np.split(states_by_block, np.cumsum(self._sizes)[:-1])
        supports = []
        for states, rows in zip(block_states, block_rows, strict=True):
            self._check_time()
            supports.append(self._support(states, rows))
        return supports

    def _support(self, states: IntArray, rows: IntArray) -> BeliefSupport:
        """Return a block, given its states and their rows of the outcomes."""
        pomdp = self.pomdp
        weights = self._outcomes.weights
        kinds = np.int64(len(pomdp.actions) * len(pomdp.observations))
        row_target = self._block_of[weights.indices[weights.indptr[rows]]]
        row_key = row_target * kinds + self._outcomes.branch[rows]
        keys, row_branch = np.unique(row_key, return_inverse=True)
        target, kind = np.divmod(keys, kinds)
        action, observation = np.divmod(kind, len(pomdp.observations))
        first_column = np.append(0, np.cumsum(self._sizes[target]))
        if first_column[-1] > _MOST_OUTCOMES:
            raise UnsuitableError(
                f"one belief's successors have over {_MOST_OUTCOMES:,} cells, which is the limit"
            )
        group_edges = np.flatnonzero(np.diff(target, prepend=-1, append=-1))
        groups = [
            BranchGroup(
                block=int(target[first]),
                branches=slice(first, end),
                columns=slice(first_column[first], first_column[end]),
            )
            for first, end in pairwise(group_edges.tolist())
        ]
        shape = (len(states), int(first_column[-1]))
        return BeliefSupport(
            states=states,
            action=action,
            observation=observation,
            target=target,
            groups=groups,
            onward=self._onward(rows, first_column[row_branch], shape),
            column_action=np.repeat(action, self._sizes[target]),
            reward=self.mdp.reward[states],
            barred=np.where(pomdp.allowed[states].all(axis=0), 0, -np.inf),
        )

    def _onward(
        self, rows: IntArray, first_column: IntArray, shape: tuple[int, int]
    ) -> FloatArray | Sparse:
        """Return `BeliefSupport.onward`, given the column at which each row's branch begins."""
        weights = self._outcomes.weights
        lengths = weights.indptr[rows + 1] - weights.indptr[rows]
        entries = ranges(weights.indptr[rows], lengths)
        onward = csr(
            weights.data[entries] * self.mdp.full.criterion.discount,
            np.repeat(self._position_in_block[self._outcomes.source[rows]], lengths),
            np.repeat(first_column, lengths) + self._position_in_block[weights.indices[entries]],
            shape,
        )
        sparse_cost = _SPARSE_CALL_CELLS + _SPARSE_ENTRY_CELLS * onward.nnz
        dense_is_quicker = shape[0] * shape[1] <= min(_MOST_DENSE_CELLS, sparse_cost)
        return onward.toarray() if dense_is_quicker else onward
