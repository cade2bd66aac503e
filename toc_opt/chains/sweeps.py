"""Gauss-Seidel sweeps, in an order that follows the flow of a chain.

A sweep updates each point from the newest values of those that it leads to. If they all come
before it, one sweep is exact. So the sweeps that a solve takes grow with the number of moves
against the order on a typical path, and not with the length of the path.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from toc_opt.arrays import FloatArray, IntArray, Sparse, entry_rows, row_sums
from toc_opt.chains.graph import busiest_points, components
from toc_opt.chains.products import places_in, renumbered, system_of
from toc_opt.overtime import checkpoint

_FEWEST_SWEEPS = 3
_SWEEPS_PER_BACKFLOW = 50
"""The sweeps in one step. The more that flows against the order, the more a solve takes, and the
more it pays to save on the bookkeeping of the method that accelerates them."""

_MOST_SWEEPS = 12

_WORK_PER_POINT = 3
"""A sweep divides once at each point, which costs as much as three entries."""

_STALE_BACKFLOW = 1.3
"""An order is chosen again once this many times as much flows against it as did at first."""

_NO_BACKFLOW = 1e-3
"""A share of the flow that is too small to be worth a better order."""


@dataclass(frozen=True, eq=False)
class FlowOrder:
    """An order of the points for sweeps.

    Attributes
    ----------
    backflow : float
        The share of the moves that led to a later point, in the chain that it was chosen for.
    uses : int
        How many chains of that kind have been given an order.
    """

    points: IntArray
    backflow: float
    uses: int


def flow_order(chain: Sparse, rank: FloatArray | None, like: FlowOrder | None = None) -> FlowOrder:
    """Return the order, among a few that often suit, against which the least flows.

    Parameters
    ----------
    rank : ndarray of shape (points,), optional
        Numbers that may rise or fall along the flow, such as values.
    like : FlowOrder, optional
        That of a similar chain, which is kept if it still suits.
    """
    rows = entry_rows(chain)
    moving = chain.data @ (rows != chain.indices) or 1.0

    def backflow(points: IntArray, flow: FloatArray) -> float:
        checkpoint()
        place = places_in(points)
        return float(flow @ (place.take(chain.indices) > place.take(rows)) / moving)

    uses = like.uses + 1 if like else 1
    due = uses & (uses - 1) == 0  # at each power of two, since a better order may have come up
    if like and not due:
        share = backflow(like.points, chain.data)
        if share <= _STALE_BACKFLOW * like.backflow + _NO_BACKFLOW:
            return replace(like, uses=uses)
    # SciPy numbers each strong component after those that it leads to, so only its inside counts.
    component = components(chain)
    inside = chain.data * ((component[rows] == component[chain.indices]) & (rows != chain.indices))
    orders = []
    for points in _candidates(chain, rank):
        share = backflow(points, inside)
        orders += [(share, points), (inside.sum() / moving - share, points[::-1])]
    share, points = min(orders, key=lambda order: order[0])
    return FlowOrder(points[np.argsort(component[points], kind="stable")], max(share, 0.0), uses)


def _candidates(chain: Sparse, rank: FloatArray | None) -> Iterator[IntArray]:
    """Yield the points as numbered, by rank, and by their distance from where the flow collects."""
    from scipy.sparse.csgraph import breadth_first_order

    size = chain.shape[0]
    yield np.arange(size)
    if rank is not None:
        yield np.argsort(rank)
    kept = row_sums(chain)
    leaks_somewhere = kept.min() < 0.99 * kept.mean()
    sink = kept.argmin() if leaks_somewhere else busiest_points(chain, np.ones(size)).argmax()
    checkpoint()
    near = breadth_first_order(chain.T.tocsr(), sink, return_predecessors=False)
    cut_off = np.ones(size, dtype=bool)
    cut_off[near] = False
    yield np.append(near, np.flatnonzero(cut_off))


class GaussSeidel:
    """Sweeps over ``I - discount * chain``, with the points renumbered in an order.

    Attributes
    ----------
    work : float
        Of one call of `relax`, in entries.
    """

    def __init__(self, chain: Sparse, discount: float, flow: FlowOrder) -> None:
        self.order: IntArray | None = flow.points
        self._system = system_of(renumbered(chain, flow.points), discount)
        self._sweeps = min(_FEWEST_SWEEPS + int(_SWEEPS_PER_BACKFLOW * flow.backflow), _MOST_SWEEPS)
        self.work: float = self._sweeps * (self._system.nnz + _WORK_PER_POINT * chain.shape[0])

    @cached_property
    def _transpose(self) -> Sparse:
        return self._system.T.tocsr()

    def residual(self, point: FloatArray, right: FloatArray, transposed: bool) -> FloatArray:
        """Return how far a point is from solving the system."""
        system = self._transpose if transposed else self._system
        return np.asarray(right - system @ point)

    def relax(self, point: FloatArray, right: FloatArray, transposed: bool) -> FloatArray:
        """Return a point that is nearer the solution. Visits flow the other way from values."""
        from pyamg.relaxation.relaxation import gauss_seidel

        checkpoint()
        system = self._transpose if transposed else self._system
        direction = "backward" if transposed else "forward"
        point = point.copy()
        gauss_seidel(system, point, right, iterations=self._sweeps, sweep=direction)
        return point
