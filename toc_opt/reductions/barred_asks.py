"""Closing the asks that a limit of zero rules out."""

from dataclasses import replace

import numpy as np

from toc_opt.core.core import Core


def without_barred_asks(core: Core) -> Core:
    """Return the core without the queries that a limit of zero rules out."""
    allowed = core.open_query
    for row in () if core.criterion.average else core.rows:  # there a passing ask is not counted
        by_action, by_query, by_signal = row.stream.parts
        only_asks = by_query is not None and by_action is None and by_signal is None
        if only_asks and by_query is not None and row.limit == 0 and by_query.min() >= 0:
            allowed = allowed & (by_query == 0)
    allowed = np.where(allowed.any(axis=1, keepdims=True), allowed, core.open_query)
    return core if (allowed == core.open_query).all() else replace(core, open_query=allowed)
