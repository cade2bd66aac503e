"""Where a Markov chain spends its time in the long run, also if not all points communicate."""

import numpy as np

from toc_opt.arrays import FloatArray, Sparse, scale_rows
from toc_opt.chains.graph import closed_classes
from toc_opt.chains.resolvent import EXACT, Resolvent


class LongRun:
    """The limit of a chain whose rows sum to one.

    The chain is cut wherever it returns to one *anchor* in each closed class. What is left ends,
    so one resolvent gives the cycles within classes and the ways into them.
    """

    def __init__(self, chain: Sparse) -> None:
        self.chain, self.size = chain, int(chain.shape[0])
        label = closed_classes(chain)
        self.recurrent, self._label = label >= 0, np.maximum(label, 0)
        busy = 1.0 * self.recurrent
        for _ in range(30):  # a much visited anchor keeps cycles short, and the solves accurate
            busy += chain.T @ busy
        order = np.lexsort((-busy, label))
        self._anchors = order[np.searchsorted(label[order], np.arange(label.max() + 1))]
        anchored = np.zeros(self.size)
        anchored[self._anchors] = 1
        self._returns = chain[:, self._anchors]
        cut = chain.copy()
        cut.data *= 1 - anchored[cut.indices]
        cut.eliminate_zeros()
        self._cut = Resolvent(cut, 1.0, leak=chain @ anchored)
        cycle = self._cut.visits(anchored) * self.recurrent
        self.stationary: FloatArray = cycle / np.bincount(self._label, cycle)[self._label]
        self.visit_error = self._cut.visit_error

    def gains(self, earned: FloatArray) -> FloatArray:
        """Return the long-run average of `earned` from each starting point."""
        by_class = np.bincount(self._label, self.stationary * earned)
        if len(by_class) == 1 or self.recurrent.all():
            return np.asarray(by_class[self._label], dtype=float)
        reached = self._cut.values(self._returns @ by_class)
        return np.where(self.recurrent, by_class[self._label], reached)

    def values(
        self, earned: FloatArray, guess: FloatArray | None = None, tolerance: float = EXACT
    ) -> FloatArray:
        """Return the bias: what each starting point earns in all, beyond its long-run average."""
        relative = self._cut.values(earned - self.gains(earned), None, tolerance)
        return relative - self.gains(relative)

    def passing(self, start: FloatArray) -> FloatArray:
        """Return the visits to each point before the chain is in a closed class."""
        outside = start * ~self.recurrent
        return self._cut.visits(outside) * ~self.recurrent if outside.any() else outside

    def visits(
        self, start: FloatArray, guess: FloatArray | None = None, tolerance: float = EXACT
    ) -> FloatArray:
        """Return the long-run share of steps at each point."""
        if len(self._anchors) == 1:
            return self.stationary * float(start.sum())
        entering = (start + self.chain.T @ self.passing(start)) * self.recurrent
        mass = np.bincount(self._label, entering) * (start.sum() / entering.sum())
        return np.asarray(self.stationary * mass[self._label])

    @classmethod
    def among(cls, chain: Sparse, kept: FloatArray) -> "LongRun":
        """Return the limit of the rows that are `kept`, while the other points stay put."""
        from scipy import sparse

        return cls(sparse.csr_array(scale_rows(chain, kept) + sparse.diags_array(1 - kept)))
