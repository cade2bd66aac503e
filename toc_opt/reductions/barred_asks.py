"""Closing the asks that a limit of zero rules out.

A row ``total(amount) <= 0`` whose amounts are by query, and never negative, holds only if no query
with a positive amount is made. States, actions and queries keep their places, so a policy needs no
way back.
"""

from dataclasses import replace

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.streams import LinearLimit
from toc_opt.support.arrays import BoolArray


def without_barred_asks(core: Core) -> Core:
    """Return the core with barred queries closed. It has the same rows and the same optimum.

    Under the average nothing is barred, since an ask on the way to the long run is not counted.
    """
    if core.criterion.average:
        return core
    open_query = _unbarred_queries(core)
    return (
        core
        if np.array_equal(open_query, core.open_query)
        else replace(core, open_query=open_query)
    )


def without_limits_of_zero(core: Core) -> Core:
    """Return the core with barred queries closed, and without the rows that then always hold.

    Such a row leaves no interior, which an interior-point solver needs. Under the average, the
    result has fewer policies than the core, so a bound on it proves nothing.
    """
    open_query = _unbarred_queries(core)
    kept = []
    for constraint, row in zip(core.constraints, core.rows, strict=True):
        barred = _barred_by(row)
        if barred is None or (barred & open_query).any():
            kept.append(constraint)
    return replace(core, open_query=open_query, constraints=tuple(kept))


def _unbarred_queries(core: Core) -> BoolArray:
    """Return the open queries that no row bars. A state that would have none keeps all its own."""
    unbarred = core.open_query
    for row in core.rows:
        if (barred := _barred_by(row)) is not None:
            unbarred = unbarred & ~barred
    has_choice = unbarred.any(axis=1, keepdims=True)
    return np.where(has_choice, unbarred, core.open_query)


def _barred_by(row: LinearLimit) -> BoolArray | None:
    """Return the (state, query) that a row rules out, or None if it is not of that kind."""
    stream = row.stream
    if stream.by_query is None or stream.by_action is not None or stream.by_signal is not None:
        return None
    if row.limit != 0 or stream.by_query.min() < 0:
        return None
    return stream.by_query > 0
