"""Mixing policies by their totals, and moving the prices at which to seek the next."""

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.streams import Stream
from toc_opt.solvers.priced.master_lp import MasterSolution, best_mixture
from toc_opt.support.arrays import FloatArray, typical

_HIGHEST_PRICE = 1e7
_MARGIN = 1e-9
_ROUNDING = 1e-12


def _usual(stream: Stream) -> float:
    return max((typical(part) for part in stream.parts if part is not None), default=0.0) or 1.0


class Mixer:
    """The master LP over policies that are known by their reward and their use of each row.

    Prices move within a box that widens while they press on it. Far from the last prices, neither
    a local search nor a warm start would be of much use.
    """

    def __init__(self, core: Core, prices: FloatArray | None = None) -> None:
        self.limits = np.array([row.limit for row in core.rows])
        usual = np.array([_usual(x) for x in (core.reward, *(row.stream for row in core.rows))])
        self.sizes = usual * (core.criterion.steps or min(core.criterion.most_steps, 10.0))
        self._unit: FloatArray = usual[0] / usual[1:]
        self.prices = np.zeros(len(self.limits)) if prices is None else prices.copy()
        self.totals, self._width = np.zeros((0, len(usual))), 0.1

    def add(self, totals: FloatArray) -> None:
        self.totals = np.vstack([self.totals, totals])

    def within(self, totals: FloatArray) -> bool:
        """Return whether some totals keep every row, to rounding."""
        slack = _ROUNDING * np.maximum(np.abs(self.limits), 1e-3 * self.sizes[1:])
        return bool((totals[1:] <= self.limits + slack).all())

    def solved(self, tighter: FloatArray | float = 0.0) -> MasterSolution | None:
        """Return the best mixture within limits that are `tighter` by some amount."""
        whole, fines = np.ones(len(self.totals), dtype=bool), _HIGHEST_PRICE * self._unit
        return best_mixture(
            self.totals,
            is_policy=whole,
            limits=self.limits - tighter,
            sizes=self.sizes,
            low=0 * fines,
            high=fines,
        )

    def weights(self, pure: bool = False) -> FloatArray | None:
        """Return the best mixture, or single policy, that keeps every row, if there is one."""
        alone = np.where(list(map(self.within, self.totals)), self.totals[:, 0], -np.inf)
        options = [np.eye(1, len(alone), int(alone.argmax()))[0]] if alone.max() > -np.inf else []
        for margin in (0.0, _MARGIN) if len(self.limits) and not pure else ():
            if master := self.solved(margin * self.sizes[1:]):
                weights = master.weights * (master.weights > 1e-12)
                if self.within((weights := weights / weights.sum()) @ self.totals):
                    options.append(weights)
                    break
        return max(options, key=lambda w: float(w @ self.totals[:, 0]), default=None)

    def reprice(self) -> MasterSolution | None:
        """Move the prices towards those of the best mixture, and return that mixture."""
        if not len(self.limits) or (master := self.solved()) is None:
            return None
        room = self._width * np.maximum(self.prices, 1e-2 * self._unit)
        low = np.minimum(self.prices / (1 + self._width), self.prices - 1e-2 * room)
        self.prices = np.clip(master.prices, low, self.prices + room)
        pressed = (self.prices != master.prices).any()
        self._width = min(3 * self._width, 30.0) if pressed else max(self._width / 3, 0.05)
        return master
