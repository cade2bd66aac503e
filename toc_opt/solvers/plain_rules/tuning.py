"""Tuning the choices of a list whose conditions are fixed, by sequential linear programming.

The program of a step is that of `local.sequential_lp`. Here it has a few variables for each rule,
however many states there are, and what costs is the exact evaluation after it. So unlike the ascent
among tables, a climb goes a step at a time, and can be dropped when it falls behind. It also takes
more care over the size of its box, to waste fewer evaluations.
"""

import numpy as np

from toc_opt.errors import NoValueError
from toc_opt.solvers.local.sequential_lp import ACCEPTED_SHARE, Step, StepProgram, TrustRegion
from toc_opt.solvers.plain_rules.choices import PlainRules
from toc_opt.support.arrays import FloatArray

_CUT_RANGE = (0.1, 0.5)  # the usual safeguard on backtracking by a parabola
_CREDIBLE = 2.0  # at the peak of a parabola, the slope promises twice what is gained


class Climb:
    """One ascent of the merit, from some rules and the prices at which they were proposed.

    Parameters
    ----------
    ceiling : float
        A reward that rules are not expected to pass, such as that of the best table.

    Attributes
    ----------
    here : PlainRules
        The point reached, which may be a little outside the constraints.
    hoped : float
        What the last step was predicted to gain.
    """

    def __init__(
        self, start: PlainRules, prices: FloatArray, ceiling: float, program: StepProgram
    ) -> None:
        self.here = start
        self._ceiling = ceiling
        self.prices = prices
        self.hoped = np.inf
        self._program = program
        self._first_prices = prices
        self._region = TrustRegion(len(start.choices), radius=1.0, prices=prices)

    @property
    def outlook(self) -> float:
        """About what the point is worth once it is brought within the constraints.

        Far outside them a row's own price may be near zero, so it counts no less than at first.
        """
        prices = np.maximum(self.prices, self._first_prices)
        return float(self.here.reward - prices @ np.maximum(self.here.excess, 0))

    def step(self, tolerance: float) -> bool:
        """Try one step, and return False if none can gain this share of the value."""
        here = self.here
        region = self._region
        step = self._planned_step()
        credible = self._credible_gain()
        if step is not None and self.hoped > credible:
            region.shrink(step.change, credible / self.hoped)
            step = self._planned_step()
        if step is None or self.hoped <= tolerance * here.scale:
            return False

        there = here.moved(step.change)
        gained = -np.inf
        if there is not None:
            gained = region.gain(there.reward - here.reward, here.excess, there.excess)
        if there is not None and gained > ACCEPTED_SHARE * self.hoped:
            region.accept(step.change)
            self.here = there
        else:
            # The parabola with the predicted slope and the gain found peaks at this share.
            peak = self.hoped / (2 * (self.hoped - gained))
            region.shrink(step.change, float(np.clip(peak, *_CUT_RANGE)))
        return True

    def _planned_step(self) -> Step | None:
        """Return the best step in the box, and set the prices and the hope by it."""
        here = self.here
        region = self._region
        if region.collapsed:
            return None
        try:
            step = self._program.solve(here.linearisation, region.box, here.excess)
        except NoValueError:  # the gradients have no digits left
            return None
        if step is None:
            return None
        self.prices = step.prices
        region.reprice(step.prices)
        predicted = here.gradients @ step.change
        self.hoped = region.gain(predicted[0], here.excess, here.excess + predicted[1:])
        return step

    def _credible_gain(self) -> float:
        """Return the most that a step can promise before its box is plainly too wide."""
        merit = self.here.reward - self._region.fine(self.here.excess)
        room = self._ceiling - merit
        return _CREDIBLE * room if room > 0 else np.inf
