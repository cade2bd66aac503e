"""A block of states, with all that can follow a belief over them.

A *branch* is an action together with an observation. From a belief b, the branch (a, o) leads to

    b'(t) = discount * sum_s b(s) T(t | s, a) O(o | t, a).

That is a *weighted* belief: it sums to the discounted probability of the observation.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from toc_opt.support.arrays import FloatArray, IntArray, Sparse, one_hot


@dataclass(frozen=True, eq=False)
class BranchGroup:
    """The branches of a block that lead to one `block`, and their columns in `onward`."""

    block: int
    branches: slice
    columns: slice

    @property
    def size(self) -> int:
        return int(self.branches.stop - self.branches.start)


@dataclass(frozen=True, eq=False)
class BeliefSupport:
    """The states of one block, and its branches in order of the block that they lead to.

    Attributes
    ----------
    action, observation, target : ndarray of shape (branches,)
        The target is the block that a branch leads to.
    onward : dense or sparse array of shape (states, columns)
        A belief times this is the weighted belief of every branch, side by side.
    column_action : ndarray of shape (columns,)
    reward : ndarray of shape (states, actions)
    barred : ndarray of shape (actions,)
        Minus infinity for forbidden actions, and otherwise zero.
    """

    states: IntArray
    action: IntArray
    observation: IntArray
    target: IntArray
    groups: list[BranchGroup]
    onward: FloatArray | Sparse
    column_action: IntArray
    reward: FloatArray
    barred: FloatArray

    @property
    def columns(self) -> int:
        return len(self.column_action)

    @cached_property
    def allowed_actions(self) -> IntArray:
        return np.flatnonzero(self.barred == 0)

    def successors(self, beliefs: FloatArray) -> list[FloatArray]:
        """Return, for each group, the weighted beliefs of shape (beliefs, branches, states)."""
        side_by_side = beliefs @ self.onward
        return [
            side_by_side[:, group.columns].reshape(len(beliefs), group.size, -1)
            for group in self.groups
        ]

    def successors_of_one(self, belief: FloatArray) -> list[FloatArray]:
        """Return, for each group, one belief's successors of shape (branches, states)."""
        return [beliefs[0] for beliefs in self.successors(belief[None])]

    def successors_by_branch(self, belief: FloatArray) -> list[FloatArray]:
        """Return the weighted belief that each branch leads to from one belief."""
        return [row for beliefs in self.successors_of_one(belief) for row in beliefs]

    def action_values(self, beliefs: FloatArray, branch_values: FloatArray) -> FloatArray:
        """Return ``Q(b, a)``: the expected reward plus the values of the action's branches."""
        return np.asarray(beliefs @ self.reward + self.barred + branch_values @ self._membership)

    @cached_property
    def _membership(self) -> FloatArray:
        return one_hot(self.action, len(self.barred))
