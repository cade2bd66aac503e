"""Where a Markov chain spends its time in the long run, also if not all points communicate."""

from contextlib import suppress

import numpy as np
from scipy import sparse

from toc_opt.chains.elimination import MOST_ELIMINATED_POINTS, Elimination
from toc_opt.chains.graph import busiest_points, closed_classes
from toc_opt.chains.resolvent import EXACT, Ranks, Resolvent
from toc_opt.errors import LostDigitsError
from toc_opt.support.arrays import FloatArray, IntArray, Sparse, scale_rows

_FAR_SIGHTED_DISCOUNT = 1 - 1e-9
"""Its visits are those of a billion steps, and a solve still has the digits to rank them."""

_RANKING_TOLERANCE = 1e-3

_LEAST_ANCHOR_SHARE = 1e-2
"""An anchor with less than this share of its class's busiest point's visits makes long cycles."""


class LongRun:
    """The limit of a chain whose rows sum to one.

    The chain is cut wherever it returns to one *anchor* in each closed class. What is left ends,
    so one resolvent gives the cycles within classes and the ways into them. A solve loses the
    digits of a cycle's length, so the anchors must be points that are much visited.

    Parameters
    ----------
    like : LongRun or Resolvent, optional
        That of a similar chain, whose findings are reused.
    shares : ndarray of shape (points,), optional
        A guess at the long-run shares of steps. It only saves time.
    ranks : callable, optional
        As for `Resolvent`.

    Attributes
    ----------
    closed_classes : int
    recurrent : ndarray of shape (points,)
    stationary : ndarray of shape (points,)
        The share of steps at each point, within its closed class.
    """

    def __init__(
        self,
        chain: Sparse,
        *,
        like: "LongRun | Resolvent | None" = None,
        shares: FloatArray | None = None,
        ranks: Ranks = list,
    ) -> None:
        self.chain = chain
        self._ranks = ranks
        self.size = int(chain.shape[0])
        self._classes = closed_classes(chain)
        self.recurrent = self._classes >= 0
        self._label = np.maximum(self._classes, 0)
        self.closed_classes = int(self._classes.max()) + 1
        self._cut: Resolvent | Elimination | None = like._cut if isinstance(like, LongRun) else like
        if shares is None and isinstance(like, LongRun) and like.size == self.size:
            shares = like.stationary
        self._settle(shares)

    def _settle(self, similar_shares: FloatArray | None) -> None:
        """Anchor by a cheap guess at the busiest points, and if that fails by a dearer one."""
        everywhere = self.recurrent.astype(float)
        guess = busiest_points(self.chain, everywhere) if similar_shares is None else similar_shares
        try:
            self._anchor_at(self._busiest(guess))
            most = self.stationary[self._busiest(self.stationary)]
            if (self.stationary[self._anchors] >= _LEAST_ANCHOR_SHARE * most).all():
                return
            visits = self.stationary
        except LostDigitsError:
            far_sighted = Resolvent(self.chain, _FAR_SIGHTED_DISCOUNT, ranks=self._ranks)
            self._cut = far_sighted
            visits = far_sighted.visits(everywhere, tolerance=_RANKING_TOLERANCE)
        with suppress(LostDigitsError):
            self._anchor_at(self._busiest(visits))
            return
        # The chain lingers in several places, between which it all but never moves.
        if self.size > MOST_ELIMINATED_POINTS:
            raise LostDigitsError
        self._anchor_at(self._busiest(visits), exactly=True)
        self._anchor_at(self._busiest(self.stationary), exactly=True)

    def _busiest(self, visits: FloatArray) -> IntArray:
        """Return the point of each closed class that has the most visits."""
        if self.closed_classes == 1:
            return np.array([np.where(self.recurrent, visits, -np.inf).argmax()])
        order = np.lexsort((-visits, self._classes))
        return order[np.searchsorted(self._classes[order], np.arange(self.closed_classes))]

    def _anchor_at(self, anchors: IntArray, *, exactly: bool = False) -> None:
        anchored = np.zeros(self.size)
        anchored[anchors] = 1
        cut = self.chain.copy()
        cut.data *= 1 - anchored[cut.indices]
        cut.eliminate_zeros()
        leak = self.chain @ anchored
        similar = self._cut if isinstance(self._cut, Resolvent) else None
        solver: Resolvent | Elimination
        if exactly:
            solver = Elimination(cut, leak)
        else:
            solver = Resolvent(cut, 1.0, like=similar, leak=leak, ranks=self._ranks)
        cycle = solver.visits(anchored) * self.recurrent
        self._cut = solver
        self._anchors = anchors
        self.stationary: FloatArray = cycle / np.bincount(self._label, cycle)[self._label]
        self.visit_error = solver.visit_error

    def gains(self, earned: FloatArray) -> FloatArray:
        """Return the long-run average of `earned` from each starting point."""
        by_class = np.bincount(self._label, self.stationary * earned)
        if len(by_class) == 1 or self.recurrent.all():
            return np.asarray(by_class[self._label], dtype=float)
        assert self._cut
        at_anchors = np.zeros(self.size)
        at_anchors[self._anchors] = by_class
        reached = self._cut.values(self.chain @ at_anchors)
        return np.where(self.recurrent, by_class[self._label], reached)

    def values(
        self, earned: FloatArray, guess: FloatArray | None = None, tolerance: float = EXACT
    ) -> FloatArray:
        """Return the bias: what each starting point earns in all, beyond its long-run average."""
        assert self._cut
        relative = self._cut.values(earned - self.gains(earned), None, tolerance)
        return relative - self.gains(relative)

    def passing(self, start: FloatArray) -> FloatArray:
        """Return the visits to each point before the chain is in a closed class."""
        assert self._cut
        outside = start * ~self.recurrent
        return self._cut.visits(outside) * ~self.recurrent if outside.any() else outside

    def visits(
        self, start: FloatArray, guess: FloatArray | None = None, tolerance: float = EXACT
    ) -> FloatArray:
        """Return the long-run share of steps at each point."""
        if self.closed_classes == 1:
            return self.stationary * float(start.sum())
        entering = (start + self.chain.T @ self.passing(start)) * self.recurrent
        mass = np.bincount(self._label, entering) * (start.sum() / entering.sum())
        return np.asarray(self.stationary * mass[self._label])

    @classmethod
    def among(cls, chain: Sparse, kept: FloatArray) -> "LongRun":
        """Return the limit of the rows that are `kept`, while the other points stay put."""
        return cls(sparse.csr_array(scale_rows(chain, kept) + sparse.diags_array(1 - kept)))
