"""Gauss-Seidel sweeps, in an order that follows the flow of a chain.

A sweep updates each point from the newest values of those that it leads to. If they all come
before it, one sweep is exact. So the sweeps that a solve takes grow with the number of moves
against the order on a typical path, and not with the length of the path.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from toc_opt.chains.graph import busiest_points, components
from toc_opt.chains.products import renumbered, system_of
from toc_opt.errors import MOST_STEPS
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, row_sums
from toc_opt.support.overtime import checkpoint

_TRIAL_SWEEPS = 2
_FRESH_STARTS = frozenset(3**power for power in range(1, 20))
"""The uses at which an order is chosen anew. A search's first chains differ most from its last."""

_REACH_PER_STEP = 100
_FEWEST_SWEEPS = 2
_MOST_SWEEPS = 9
"""One step of the method that accelerates the sweeps has enough of them to cover that many moves.

Fewer would leave its bookkeeping to dominate, and more would give it too few chances to help.
"""

_WORK_PER_POINT = 3
"""A sweep divides once at each point, which costs as much as three entries."""

_BOOKKEEPING_PER_POINT = 20
"""What GMRES spends on each step, to keep its vectors orthogonal."""

_WORTH_SORTING = 1.2
"""An order by components suits only this chain, so it must reach this much further to be taken."""

_TRACE = 1e-250
"""Added to every equation, and taken out again. It keeps sweeps clear of subnormal numbers, with
which they take three times as long."""


@dataclass(frozen=True, eq=False)
class FlowOrder:
    """An order of the points for sweeps.

    Attributes
    ----------
    reach : float
        How many moves of the chain one sweep covers, on average over the points.
    uses : int
        How many chains of this kind have been given an order.
    """

    points: IntArray
    reach: float
    uses: int


def flow_order(
    chain: Sparse,
    discount: float,
    ranks: Sequence[FloatArray | IntArray],
    like: FlowOrder | None = None,
) -> FlowOrder:
    """Return the order, among a few that often suit, in which trial sweeps reach furthest.

    From values of zero and a reward of one a step, sweeps count the moves that they have covered.

    Parameters
    ----------
    ranks : sequence of ndarray of shape (points,)
        Numbers that may rise or fall along the flow, such as values.
    like : FlowOrder, optional
        That of a similar chain. It is kept, except now and then.
    """
    from pyamg.relaxation.relaxation import gauss_seidel_indexed

    uses = like.uses + 1 if like else 1
    if like and uses not in _FRESH_STARTS:
        return replace(like, uses=uses)
    system = system_of(chain, discount)
    ones = np.ones(chain.shape[0])

    def tried(points: IntArray) -> FlowOrder:
        checkpoint()
        points = np.ascontiguousarray(points, dtype=np.int32)
        covered = np.zeros(len(ones))
        gauss_seidel_indexed(system, covered, ones, points, iterations=_TRIAL_SWEEPS)
        # A geometric mean, so that the few points that stay put for ever do not decide.
        mean = np.exp(np.log(np.maximum(covered, 1)).mean())
        return FlowOrder(points, float(mean) / _TRIAL_SWEEPS, uses)

    def either_way(points: IntArray) -> FlowOrder:
        return max(tried(points), tried(points[::-1]), key=_reach)

    best = max(map(either_way, _candidates(chain, ranks)), key=_reach)
    # SciPy numbers each strong component after those that it leads to.
    by_component = tried(best.points[np.argsort(components(chain)[best.points], kind="stable")])
    return by_component if by_component.reach > _WORTH_SORTING * best.reach else best


def _reach(order: FlowOrder) -> float:
    return order.reach


def _candidates(chain: Sparse, ranks: Sequence[FloatArray | IntArray]) -> Iterator[IntArray]:
    """Yield the points as numbered, by each rank, and by distance from where the flow collects."""
    from scipy.sparse.csgraph import breadth_first_order

    size = chain.shape[0]
    yield np.arange(size)
    yield from map(np.argsort, ranks)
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
        self._sweeps = int(np.clip(_REACH_PER_STEP / flow.reach, _FEWEST_SWEEPS, _MOST_SWEEPS))
        size = chain.shape[0]
        sweep_work = self._system.nnz + _WORK_PER_POINT * size
        self.work: float = self._sweeps * sweep_work + _BOOKKEEPING_PER_POINT * size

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

        system = self._transpose if transposed else self._system
        direction = "backward" if transposed else "forward"
        point = point.copy()
        right = right + _TRACE
        checkpoint()
        gauss_seidel(system, point, right, iterations=self._sweeps, sweep=direction)
        point[np.abs(point) < _TRACE * MOST_STEPS * len(point)] = 0
        return point
