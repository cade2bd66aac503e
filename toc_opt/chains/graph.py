"""Questions about where a process can go, whatever the probabilities."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from toc_opt.support.arrays import BoolArray, FloatArray, IntArray, Sparse, csr, entry_rows
from toc_opt.support.overtime import checkpoint

_MOST_DENSE_NODES = 64
"""Up to this size, squaring a dense matrix spares a small problem SciPy's slow imports."""

_SETTLING_STEPS = 30
"""Enough for a chain to show which points it favours nearby."""

_RARITY_LENGTH = 5
"""A link that is e times less likely counts as so many steps longer."""


def reachable(edges: Sparse, sources: BoolArray) -> BoolArray:
    """Return the nodes that a path of positive entries leads to from any source."""
    if sources.all():
        return sources
    from scipy.sparse.csgraph import breadth_first_order

    links = _links(edges)
    size = len(sources)
    targets = np.append(links.indices, np.flatnonzero(sources).astype(links.indices.dtype))
    first = np.append(links.indptr, len(targets)).astype(targets.dtype)
    rooted = sparse.csr_array((np.ones(len(targets)), targets, first), shape=(size + 1, size + 1))
    seen = np.zeros(size + 1, dtype=bool)
    seen[breadth_first_order(rooted, size, return_predecessors=False)] = True
    return seen[:size]


def _links(edges: Sparse) -> Sparse:
    """Return the matrix by rows, without the stored zeros that SciPy would take for links."""
    checkpoint()
    links = edges.tocsr()
    if not links.data.all():
        links = links.copy()  # its arrays may be shared
        links.eliminate_zeros()
    checkpoint()
    return links


def components(edges: Sparse, connection: str = "strong") -> IntArray:
    """Return the component of each node."""
    if edges.shape[0] <= _MOST_DENSE_NODES and connection == "strong":
        leads = np.eye(edges.shape[0]) + (edges.toarray() > 0)
        for _ in range(_MOST_DENSE_NODES.bit_length() - 1):  # each squaring doubles the paths
            leads = np.sign(leads @ leads)
        return np.unique((leads * leads.T).argmax(axis=1), return_inverse=True)[1]
    from scipy.sparse.csgraph import connected_components

    links = _links(edges).copy()
    links.sum_duplicates()  # SciPy's search for strong components never ends on a repeated link
    checkpoint()
    return np.asarray(connected_components(links, connection=connection)[1])


def busiest_points(chain: Sparse, start: FloatArray) -> FloatArray:
    """Return a rough measure of how much each point is visited soon after a start."""
    arrivals = chain.T
    busy = start.copy()
    for _ in range(_SETTLING_STEPS):
        checkpoint()
        busy += arrivals @ busy
    return busy


def closed_classes(chain: Sparse) -> IntArray:
    """Return for each point the number of its class that is never left, or -1 if it has none."""
    label = components(chain)
    rows = entry_rows(chain)
    closed = np.ones(label.max() + 1, dtype=bool)
    leaves = (label[rows] != label[chain.indices]) & (chain.data > 0)
    closed[label[rows[leaves]]] = False
    return np.where(closed, np.cumsum(closed) - 1, -1)[label]


def distances_to(
    targets: IntArray, tails: IntArray, heads: IntArray, lengths: FloatArray, size: int
) -> FloatArray:
    """Return the length of each node's shortest path to a target. Links are sorted by tail."""
    from scipy.sparse.csgraph import dijkstra

    first = np.append(0, np.cumsum(np.bincount(tails, minlength=size))).astype(np.int32)
    # Built from its parts, a matrix keeps parallel links apart and does not add their lengths.
    backwards = sparse.csc_array((lengths, heads.astype(np.int32), first), shape=(size, size))
    checkpoint()
    backwards = backwards.tocsr()
    checkpoint()
    return np.asarray(dijkstra(backwards, indices=targets, min_only=True))


@dataclass(frozen=True, eq=False)
class ChoiceGraph:
    """Nodes that each pick one of their choices, which leads to nodes by chance or ends.

    Attributes
    ----------
    owner : ndarray of shape (choices,)
        Sorted.
    successors : sparse array of shape (choices, nodes)
    ending : ndarray of shape (choices,)
        The probability that a choice ends the episode.
    """

    owner: IntArray
    successors: Sparse
    ending: FloatArray

    @property
    def nodes(self) -> int:
        return int(self.successors.shape[1])

    @cached_property
    def _arrivals(self) -> Sparse:
        return sparse.csr_array(self.successors.T)

    def owners(self, choices: BoolArray) -> BoolArray:
        """Return the nodes that have one of these choices."""
        return np.bincount(self.owner[choices], minlength=self.nodes) > 0

    def edges(self, usable: BoolArray) -> Sparse:
        """Return which nodes lead to which, through usable choices."""
        checkpoint()
        choice = np.flatnonzero(usable)
        return csr(1.0, self.owner[choice], choice, (self.nodes, len(usable))) @ self.successors

    def pruned(self, usable: BoolArray) -> BoolArray:
        """Return the usable choices that never risk a node with no usable choice."""
        risky = self.successors @ ~self.owners(usable) > 0
        if not (risky & usable).any():
            return usable
        left = np.bincount(self.owner[usable & ~risky], minlength=self.nodes)
        stuck = np.flatnonzero((left == 0) & self.owners(usable)).tolist()
        # A corridor is lost one node at a time, which plain lists do in linear time.
        kept = (usable & ~risky).tolist()
        counts = left.tolist()
        owner = self.owner.tolist()
        first = self._arrivals.indptr.tolist()
        arriving = self._arrivals.indices
        for node in stuck:
            for choice in arriving[first[node] : first[node + 1]].tolist():
                if kept[choice]:
                    kept[choice] = False
                    counts[owner[choice]] -= 1
                    if not counts[owner[choice]]:
                        stuck.append(owner[choice])
        return np.array(kept)

    def surely_ending(self, usable: BoolArray) -> BoolArray:
        """Return the usable choices after which the episode can still end with probability one."""
        while True:
            usable = self.pruned(usable)
            hopeful = reachable(self.edges(usable).T, self.owners(usable & (self.ending > 0)))
            if hopeful[self.owner[usable]].all():
                return usable
            usable = usable & hopeful[self.owner]

    def end_components(self, usable: BoolArray) -> BoolArray:
        """Return the usable choices that a process can make again and again, for ever."""
        usable = usable & (self.ending == 0)
        choice = entry_rows(self.successors)
        while (usable := self.pruned(usable)).any():
            label = components(self.edges(usable))
            leaving = choice[label[self.owner[choice]] != label[self.successors.indices]]
            if not usable[leaving].any():
                break
            usable[leaving] = False
        return usable

    def distances(self, usable: BoolArray) -> FloatArray:
        """Return for each choice the length of its likeliest short path to an end."""
        steps = sparse.hstack([self.successors, sparse.csr_array(self.ending[:, None])], "csr")
        choice = entry_rows(steps)
        lengths = np.where(
            usable[choice], 1 - _RARITY_LENGTH * np.log(np.minimum(steps.data, 1)), np.inf
        )
        end = np.array([self.nodes])
        remaining = distances_to(end, self.owner[choice], steps.indices, lengths, self.nodes + 1)
        through = np.full(len(usable), np.inf)
        np.minimum.at(through, choice, lengths + remaining[steps.indices])
        return through
