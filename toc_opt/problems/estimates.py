"""Refusing options under which an estimated problem would answer from rows that were made up.

A log in which the human's word was final tells what follows advice that was obeyed, and actions
that were taken alone. The other rows of its problem only fill the tables. `Problem.core` makes this
check, and nothing solves, evaluates, simulates or exports a problem but through its core.
"""

import numpy as np

from toc_opt.core.queries import NOBODY
from toc_opt.errors import InputError, listing
from toc_opt.problems.options import CostLimit, Options
from toc_opt.support.arrays import BoolArray
from toc_opt.tables.table import Labels, Table

AS_ADVISED = "(as advised)"
"""The stored action of every ask, in the counts of a problem that holds only under `obey`."""

UNSEEN_ALONE = "unseen_alone"
"""The name of the limit that keeps such a problem from actions that were never taken alone."""


def holds_only_if_obeyed(counts: Table | None) -> bool:
    """Return whether these are the counts of a problem from ``estimate --obey``."""
    return counts is not None and AS_ADVISED in counts.labels["action"].names


def limits_from_log(options: Options) -> tuple[CostLimit, ...]:
    """Return the limits that `estimate` set, as against the user's own."""
    return tuple(limit for limit in options.limits if limit.name == UNSEEN_ALONE)


def keeping_limits_from_log(
    before: Options, limits: tuple[CostLimit, ...]
) -> tuple[CostLimit, ...]:
    """Return the user's new limits, which take the place only of the user's own."""
    names = {limit.name for limit in limits}
    return (*limits, *(limit for limit in limits_from_log(before) if limit.name not in names))


def check_identified(
    counts: Table | None,
    options: Options,
    *,
    states: tuple[str, ...],
    actions: tuple[str, ...],
    open_query: BoolArray,
    allowed: BoolArray,
) -> None:
    """Refuse options that open a choice of which the log says nothing.

    Parameters
    ----------
    open_query : ndarray of shape (states, queries)
    allowed : ndarray of shape (states, actions)
    """
    if counts is None or not holds_only_if_obeyed(counts):
        return
    if not options.obey:
        raise InputError(
            "this problem was estimated with --obey, so it cannot tell what overriding the human "
            "would do; keep obey = true"
        )
    # The last column is for the asks.
    seen = np.zeros((len(states), len(actions) + 1), dtype=bool)
    cell = counts.positions("state", states), counts.positions("action", (*actions, AS_ADVISED))
    np.logical_or.at(seen, cell, counts.numbers["count"] > 0)

    unseen_ask = open_query[:, NOBODY + 1 :].any(axis=1) & ~seen[:, -1]
    if unseen_ask.any():
        where = listing(Labels(np.flatnonzero(unseen_ask), states).tolist())
        raise InputError(
            f"the log has no ask in {where}, so it cannot tell what the human would do there; "
            "keep that in never_ask"
        )
    unseen_alone = open_query[:, [NOBODY]] & allowed & ~seen[:, :-1]
    is_ruled_out = any(limit.at_most == 0 for limit in limits_from_log(options))
    if unseen_alone.any() and not is_ruled_out:
        raise InputError(
            f"the log has actions that were never taken alone, and the limit {UNSEEN_ALONE!r} "
            "that rules them out is gone; put it back, with at_most = 0"
        )
