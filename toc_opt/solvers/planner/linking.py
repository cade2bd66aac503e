"""The exact values of new nodes that may point to one another, by one linear solve.

Each (new node, state) is a point of a Markov chain. With P the discounted moves among those points,
and L those that leave for an old node with the known values k, the values are

    v = r + P v + L k.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import sparse

from toc_opt.solvers.planner.blocks import CompiledPomdp
from toc_opt.solvers.planner.meter import WorkMeter
from toc_opt.solvers.planner.supports import BeliefSupport
from toc_opt.support.arrays import FloatArray, IntArray, csr, ranges, row_sums

_MOST_LINKS = 1_000_000
"""A chain with more entries is not solved, and backups are left to do its work."""

_WORK_PER_LINK = 150
"""Building the chain and solving it touch each of its entries about so often."""


class LinkedNodes(NamedTuple):
    """The new nodes of one block.

    Attributes
    ----------
    action : ndarray of shape (nodes,)
    onward : ndarray of shape (nodes, branches)
        What comes next in the branch's block: the row of an old vector, or a `new_node_code`.
    """

    action: IntArray
    onward: IntArray


def new_node_code(count: int) -> IntArray:
    """Return what stands for each new node of a block in `LinkedNodes.onward`: -1, -2 and so on."""
    return -1 - np.arange(count)


class _ChainLayout:
    """Numbers the points: by block, node and state, first of the new nodes and then of the old."""

    def __init__(self, old_vectors: list[FloatArray], linked: Mapping[int, LinkedNodes]) -> None:
        self.widths = np.array([vectors.shape[1] for vectors in old_vectors])
        counts = np.zeros(len(old_vectors), dtype=int)
        counts[list(linked)] = [len(nodes.action) for nodes in linked.values()]
        self.first_new = np.append(0, np.cumsum(counts * self.widths))
        self.new_points = int(self.first_new[-1])
        old_sizes = [vectors.size for vectors in old_vectors]
        self.first_old = self.new_points + np.append(0, np.cumsum(old_sizes))
        self.all_points = int(self.first_old[-1])

    def span(self, block: int) -> slice:
        """Return the points of a block's new nodes."""
        return slice(self.first_new[block], self.first_new[block + 1])

    def first_points(self, target: IntArray, onward: IntArray) -> IntArray:
        """Return the first point of each node in `onward`, whose branches lead to `target`."""
        width = self.widths[target]
        is_new = onward < 0
        if_new = self.first_new[target] + (-1 - onward) * width
        if_old = self.first_old[target] + onward * width
        return np.asarray(np.where(is_new, if_new, if_old))


def linked_values(
    model: CompiledPomdp,
    old_vectors: list[FloatArray],
    linked: Mapping[int, LinkedNodes],
    meter: WorkMeter,
) -> dict[int, FloatArray] | None:
    """Return the vectors of each block's new nodes, or None if their chain is too large."""
    layout = _ChainLayout(old_vectors, linked)
    size = layout.new_points
    earned = np.zeros(size)
    ending = np.zeros(size)
    parts = []
    links = 0
    for block, nodes in linked.items():
        support = model.blocks[block]
        earned[layout.span(block)] = support.reward[:, nodes.action].T.ravel()
        ending[layout.span(block)] = model.mdp.ending[support.states][:, nodes.action].T.ravel()
        part = _links(layout, block, support, nodes, most=_MOST_LINKS - links)
        if part is None:
            return None
        parts.append(part)
        links += len(part[0])
    weight, source, target = map(np.concatenate, zip(*parts, strict=True))
    chain = csr(weight, source, target, (size, layout.all_points))
    leaving = chain[:, size:]
    known = np.concatenate([vectors.ravel() for vectors in old_vectors])
    values = model.mdp.chain_values(
        chain[:, :size], earned + leaving @ known, ending + row_sums(leaving)
    )
    meter.add(calls=400 + 70 * len(linked), entries=_WORK_PER_LINK * links + known.size)
    return {
        block: values[layout.span(block)].reshape(len(nodes.action), -1)
        for block, nodes in linked.items()
    }


def _links(
    layout: _ChainLayout, block: int, support: BeliefSupport, nodes: LinkedNodes, most: int
) -> tuple[FloatArray, IntArray, IntArray] | None:
    """Return the weight, source and target of each move from a block's new nodes, if few enough.

    A node has a move for each entry of `support.onward` that belongs to its action.
    """
    onward = sparse.coo_array(support.onward)
    entry_action = support.column_action[onward.col]
    action_entries = np.bincount(entry_action, minlength=len(support.barred))
    node_entries = action_entries[nodes.action]
    if node_entries.sum() > most:
        return None
    by_action = np.argsort(entry_action, kind="stable")
    first_of_action = np.cumsum(action_entries) - action_entries
    entry = by_action[ranges(first_of_action[nodes.action], node_entries)]
    node = np.repeat(np.arange(len(nodes.action)), node_entries)

    width = layout.widths[support.target]
    first_column = np.cumsum(width) - width
    column = onward.col[entry]
    branch = np.repeat(np.arange(len(width)), width)[column]
    next_state = column - first_column[branch]

    source = layout.first_new[block] + node * layout.widths[block] + onward.row[entry]
    target = layout.first_points(support.target, nodes.onward)[node, branch] + next_state
    return onward.data[entry], source, target
