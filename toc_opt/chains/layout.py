"""What a chain's graph says of the work of factorising it, whatever the numbering of its points.

Work is counted in *entries*: what one nonzero costs in a product with a vector, about a nanosecond.

Breadth-first search splits the graph into levels, each of which separates those before it from
those after. A line has levels of a few points, and fits in a band. A grid has levels of the square
root of its size, and fills in little. A product of three chains, or a random graph, has levels so
wide that no factorisation pays (George and Liu, *Computer Solution of Large Sparse Positive
Definite Systems*, chapters 4 and 8).
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from toc_opt.chains.products import places_in
from toc_opt.support.arrays import BoolArray, IntArray, Sparse, entry_rows
from toc_opt.support.overtime import checkpoint

_WIDEST_BAND = 40
"""Beyond this, a band takes longer than a sparse factorisation."""

_WIDTH_WORTH_REORDERING = 15
"""A band that is this narrow as it is numbered would gain less than the reordering costs."""

_MOST_HUBS = 50
"""Each hub adds a full row to the factors."""

# SuperLU's time on grids and lattices of up to a million points, fitted to within a factor of two.
_WORK_PER_POINT = 900
_WORK_PER_LEVEL_PAIR = 12


@dataclass(frozen=True, eq=False)
class Layout:
    """An order of a chain's points that keeps each near those that it leads to.

    Attributes
    ----------
    order : ndarray of shape (points,), optional
        None where the points are best left as they are numbered.
    hubs : int
        How many points, such as a state that renewals lead to, are put last and out of the band.
    width : int
        The farthest that an entry between the other points lies from the diagonal.
    factor_work : float
        An estimate for a sparse factorisation.
    """

    order: IntArray | None
    hubs: int
    width: int
    factor_work: float

    @property
    def narrow(self) -> bool:
        """Whether the factors fit in a band, and cost about as much as a few solves with them."""
        return self.width <= _WIDEST_BAND


def layout_of(chain: Sparse, like: Layout | None = None) -> Layout:
    """Return the layout of a chain. That of a chain `like` it is kept, if it still fits."""
    if like is not None and not like.narrow:
        return like
    size = chain.shape[0]
    rows = entry_rows(chain)
    columns = chain.indices
    if like is not None and _width(rows, columns, like.order, like.hubs) <= like.width:
        return like
    if (width := _width(rows, columns, None, 0)) <= _WIDTH_WORTH_REORDERING:
        return Layout(None, 0, width, _WORK_PER_POINT * size)
    hub = _hubs(chain)
    hubs = int(hub.sum())
    within_band = ~(hub[rows] | hub[columns])
    rows = rows[within_band]
    columns = columns[within_band]
    order = _breadth_first(rows, columns, size)
    order = np.append(order[~hub[order]], np.flatnonzero(hub))
    place = places_in(order)
    spans = np.abs(place[columns] - place[rows])
    return Layout(order, hubs, int(spans.max(initial=0)), _factor_work(spans, size))


def _width(rows: IntArray, columns: IntArray, order: IntArray | None, hubs: int) -> int:
    """Return the width of the band in an order, whose last points are the hubs."""
    if order is None:
        return int(np.abs(columns - rows).max(initial=0))
    place = places_in(order)
    rows = place[rows]
    columns = place[columns]
    within_band = np.maximum(rows, columns) < len(order) - hubs
    return int(np.abs(columns - rows).max(where=within_band, initial=0))


def _hubs(chain: Sparse) -> BoolArray:
    """Return the few points, if any, that have far more links than the rest."""
    size = chain.shape[0]
    links = np.bincount(chain.indices, minlength=size) + np.diff(chain.indptr)
    hub = links > _WIDEST_BAND + 4 * links.mean()
    return np.asarray(hub if hub.sum() <= _MOST_HUBS else np.zeros(size, dtype=bool))


def _breadth_first(rows: IntArray, columns: IntArray, size: int) -> IntArray:
    """Return the reverse Cuthill-McKee order of a graph whose links are sorted by row."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    checkpoint()
    first = np.append(0, np.cumsum(np.bincount(rows, minlength=size))).astype(np.int32)
    parts = (np.ones(len(rows), dtype=bool), columns.astype(np.int32), first)
    links = sparse.csr_array(parts, shape=(size, size))
    both_ways = links + links.T
    checkpoint()
    return np.asarray(reverse_cuthill_mckee(both_ways, symmetric_mode=True))


def _factor_work(spans: IntArray, size: int) -> float:
    """Estimate the work of nested dissection from how far the links reach, which is a level.

    A dense factorisation of the widest level dominates, or else a long strip of narrower ones.
    """
    level = math.sqrt(np.square(spans, dtype=float).mean()) if len(spans) else 0.0
    return _WORK_PER_POINT * size + _WORK_PER_LEVEL_PAIR * max(size * level, level**3)
