"""Cutting off the part of a chain that may never end, so that the rest can be solved."""

from dataclasses import dataclass

import numpy as np

from toc_opt.chains.graph import reachable
from toc_opt.support.arrays import BoolArray, FloatArray, Sparse, scale_rows


@dataclass(frozen=True, eq=False)
class EndingChain:
    """A chain that surely ends, because it has been made to end at once at the `lost` points.

    ``I - moves`` is then regular. Totals from the other points are as they were, since none of
    those leads to a lost one. Totals from a lost point mean nothing.

    Attributes
    ----------
    ending : ndarray of shape (points,)
        The chance of ending at each.
    stuck : ndarray of shape (points,)
        The points from which the chain could not end.
    lost : ndarray of shape (points,)
        Those, and the points that can lead to them.
    """

    moves: Sparse
    ending: FloatArray
    stuck: BoolArray
    lost: BoolArray


def cut_off_endless(
    moves: Sparse, ending: FloatArray, *, hopeless: BoolArray | None = None
) -> EndingChain:
    """Return the chain without what may never end, or may come to a `hopeless` point."""
    stuck = ~reachable(moves.T, ending > 0)
    if hopeless is not None:
        stuck |= hopeless
    if not stuck.any():
        return EndingChain(moves, ending, stuck, lost=stuck)
    lost = reachable(moves.T, stuck)
    kept = scale_rows(moves, (~lost).astype(float))
    return EndingChain(kept, np.where(lost, 1.0, ending), stuck, lost)
