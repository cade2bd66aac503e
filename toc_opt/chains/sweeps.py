"""Gauss-Seidel sweeps, in an order that follows the flow of a chain.

A sweep updates each point from the newest values of those that it leads to. If they all come
before it, one sweep is exact. So the sweeps that a solve takes grow with the number of moves
against the order on a typical path, and not with the length of the path.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from toc_opt.arrays import FloatArray, IntArray, Sparse, entry_rows, row_sums
from toc_opt.chains.graph import busiest_points, components
from toc_opt.chains.products import places_in, renumbered, system_of
from toc_opt.overtime import checkpoint

_SWEEPS_PER_STEP = 4
"""Enough for the sweeps to outweigh the bookkeeping of the method that accelerates them."""

_WORK_PER_POINT = 3
"""A sweep divides once at each point, which costs as much as three entries."""

_STALE_BACKFLOW = 1.3
"""An order is chosen again once this many times as much flows against it as did at first."""

_NO_BACKFLOW = 1e-3
"""A share of the flow that is too small to be worth a better order."""


@dataclass(frozen=True, eq=False)
class FlowOrder:
    """An order of the points, and the share of a chain's moves that led to a later one in it."""

    points: IntArray
    backflow: float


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

    def backflow(points: IntArray) -> float:
        checkpoint()
        place = places_in(points)
        return float(chain.data @ (place.take(chain.indices) > place.take(rows)) / moving)

    if like and backflow(like.points) <= _STALE_BACKFLOW * like.backflow + _NO_BACKFLOW:
        return like
    orders = []
    for points in _candidates(chain, rank):
        share = backflow(points)
        orders += [FlowOrder(points, share), FlowOrder(points[::-1], 1 - share)]
    best = min(orders, key=lambda order: order.backflow).points
    # SciPy numbers each strong component after those that it leads to.
    points = best[np.argsort(components(chain)[best], kind="stable")]
    return FlowOrder(points, backflow(points))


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

    def __init__(self, chain: Sparse, discount: float, order: IntArray) -> None:
        self.order: IntArray | None = order
        self._system = system_of(renumbered(chain, order), discount)
        self.work: float = _SWEEPS_PER_STEP * (self._system.nnz + _WORK_PER_POINT * len(order))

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
        gauss_seidel(system, point, right, iterations=_SWEEPS_PER_STEP, sweep=direction)
        return point
