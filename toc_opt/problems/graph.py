"""Questions about where a process can go, whatever the probabilities."""

import numpy as np
from scipy import sparse

from toc_opt.arrays import BoolArray, FloatArray, IntArray, Sparse, csr, entry_rows, row_sums


def reachable(edges: Sparse, sources: BoolArray) -> BoolArray:
    """Return the nodes that a path of positive entries leads to from any source."""
    if sources.all():
        return sources
    from scipy.sparse.csgraph import breadth_first_order

    size = edges.shape[0]
    rooted = sparse.vstack([edges > 0, sparse.csr_array(sources[None, :])], format="csr")
    rooted.resize(size + 1, size + 1)
    seen = np.zeros(size + 1, dtype=bool)
    seen[breadth_first_order(rooted, size, return_predecessors=False)] = True
    return seen[:size]


def staying_rows(
    successors: Sparse, owner: IntArray, place: IntArray, usable: BoolArray
) -> BoolArray:
    """Return the choices with which a process can go on for ever.

    Parameters
    ----------
    successors : sparse array of shape (choices, places)
    owner : ndarray of shape (choices,)
        The pair that makes each choice.
    place : ndarray of shape (pairs,)
        The place of each pair, or -1. To stay in a place, all its pairs must be able to.
    usable : ndarray of shape (choices,)
        The choices that are allowed and never end the episode at once.
    """
    usable = usable.copy()
    arrivals = sparse.csr_array(successors.T)
    options = np.bincount(owner[usable], minlength=len(place))
    lost = np.zeros(successors.shape[1], dtype=bool)
    stuck = np.flatnonzero(options == 0)
    while len(stuck):
        places = np.unique(place[stuck])
        places = places[(places >= 0) & ~lost[places]]
        lost[places] = True
        leaving = np.unique(arrivals[places].indices)
        leaving = leaving[usable[leaving]]
        usable[leaving] = False
        np.subtract.at(options, owner[leaving], 1)
        stuck = owner[leaving][options[owner[leaving]] == 0]
    return np.asarray(usable & ~lost[place[owner]] & (place[owner] >= 0))


def best_loop(successors: Sparse, owner: IntArray, reward: FloatArray) -> tuple[float, BoolArray]:
    """Return the highest mean reward of going on for ever, and the choices that earn it.

    `successors` has a row for each choice and a column for each pair.
    """
    from scipy.optimize import linprog

    count, pairs = successors.shape
    balance = csr(1.0, owner, np.arange(count), (pairs, count)) - successors.T
    scale = np.abs(reward).max() or 1.0
    found = linprog(
        -reward / scale,
        A_eq=sparse.vstack([balance, np.ones((1, count))]),
        b_eq=np.append(np.zeros(pairs), 1.0),
    )
    return float(-found.fun * scale), found.x > 1e-12


def common_draw(rows: Sparse, group: IntArray, groups: int) -> FloatArray | None:
    """Return the distribution within each group of columns, if all rows agree on it."""
    total = row_sums(rows.T)
    mass = np.bincount(group, total, groups)
    draw = np.where(mass[group] > 0, total, 1.0)
    draw /= np.bincount(group, draw, groups)[group]
    for first in range(0, rows.shape[0], 100_000):
        part = rows[first : first + 100_000]
        key = entry_rows(part).astype(np.int64) * groups + group[part.indices]
        cell = np.unique(key, return_inverse=True)[1]
        share = part.data / np.bincount(cell, part.data)[cell]
        if not np.allclose(share, draw[part.indices], rtol=1e-11, atol=0):
            return None
    return np.asarray(draw)
