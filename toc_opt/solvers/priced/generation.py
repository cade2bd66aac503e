"""Any number of constraints, by column generation.

The master mixes the columns so far. Its multipliers price the rows, and the MDP at those prices
gives the next column and a bound. Prices are held near the best ones yet (Wentges), and under
fines that grow only while the master cannot keep a row, so that they do not swing.
"""

import math
from dataclasses import dataclass

import numpy as np

from toc_opt.core.optimum import PRECISION
from toc_opt.solvers.priced.columns import MARGIN, Column, Mixture, Pricing
from toc_opt.support.arrays import FloatArray

_SMOOTHING = (0.5, 0.0, 1e-7)
"""The pull towards the best prices, in each try at finding a column that the master wants."""

_FIRST_TOLERANCE = 1e-3
"""The first prices are far from the last, so their solve can be rough."""

_MOST_ROUNDS = 3000
_MOST_RETREATS = 5
_FINES_BEFORE_DOUBT = 100.0
_HIGHEST_FINES = 1e12


@dataclass(frozen=True, eq=False)
class Outcome:
    """The best mixture within the rows, if any, with their prices and a bound."""

    mixture: Mixture | None
    prices: FloatArray | None
    bound: float


class ColumnGeneration:
    """Generates columns until the best mixture of them is within a gap of the bound."""

    def __init__(self, pricing: Pricing) -> None:
        self.pricing, self.core = pricing, pricing.core
        self.limits = np.array([row.limit for row in self.core.rows])
        self.severity = np.full(len(self.limits), 0.1)

    def _master(self, margin: float = 0.0) -> tuple[Mixture, FloatArray, np.ndarray] | None:
        """Return the master's mixture, its prices, and the rows that it has to break."""
        from toc_opt.solvers.priced.master_lp import best_mixture

        columns = self.pricing.columns
        whole, gross = np.array([not c.loop for c in columns]), np.array([c.gross for c in columns])
        steps = np.median([c.visits.sum() for c in columns if not c.loop])
        least = [1e-3 * steps * row.stream.largest for row in self.core.rows]
        sizes = np.maximum(np.quantile(gross[whole], 0.5, axis=0, method="lower"), [0, *least])
        sizes = np.maximum(
            sizes, [1e-3 * steps * self.core.reward_range.finest, *np.abs(self.limits)]
        )
        sizes[sizes == 0] = 1
        totals, fines = np.array([c.totals for c in columns]), self.severity * sizes[0] / sizes[1:]
        best = best_mixture(totals, whole, self.limits - margin * sizes[1:], sizes, fines)
        return (Mixture(list(columns), best.weights), best.prices, best.broken) if best else None

    def _gap(self, mixture: Mixture, bound: float) -> float:
        gross = mixture.weights @ [column.gross[0] for column in mixture.columns]
        gap_scale = self.core.reward_range.gap_scale(mixture.reward, gross, mixture.visits.sum())
        return gap_scale.gap(bound - mixture.reward)

    def _column_near(self, prices: FloatArray, centre: FloatArray, tolerance: float) -> Column:
        """Add the column of some prices, or of prices nearer the centre if those go astray."""
        for _ in range(_MOST_RETREATS):
            column = self.pricing.column_at(prices, tolerance)
            if not self.pricing.is_astray(column) or self.pricing.deadline.passed:
                break
            prices = (prices + centre) / 2
        return column

    def _unconstrained(self, tolerance: float) -> Outcome:
        """Return the one column there is, solved again exactly if its gap is too wide."""
        pricing = self.pricing
        only = Mixture(pricing.columns[-1:], np.ones(1))
        too_wide = self._gap(only, pricing.bound(self.limits)) > tolerance > PRECISION
        if too_wide and not pricing.deadline.passed:
            only = Mixture([pricing.column_at(self.limits, PRECISION)], np.ones(1))
        return Outcome(only, self.limits, pricing.bound(self.limits))

    def solve(self, tolerance: float) -> Outcome:
        """Return the outcome once the relative gap is within `tolerance`, or nothing more helps."""
        pricing, deadline, tries = self.pricing, self.pricing.deadline, 0
        if all(column.loop for column in pricing.columns):
            first = _FIRST_TOLERANCE if len(self.limits) else pricing.tolerance_for(tolerance)
            pricing.column_at(0 * self.limits, first if tolerance > PRECISION else PRECISION)
        if not len(self.limits):
            return self._unconstrained(tolerance)
        best = Outcome(None, None, math.inf)
        for _ in range(_MOST_ROUNDS):
            if (master := self._master()) is None:
                break
            (mixture, prices, broken), gap = master, math.inf
            if not broken.any():
                best = Outcome(mixture, prices, pricing.bound(self.limits))
                pricing.offer(mixture, best.bound)
                gap = self._gap(mixture, best.bound)
            if gap <= tolerance or deadline.passed or tries == len(_SMOOTHING):
                break
            if (
                broken.any()
                and self.severity.max() > _FINES_BEFORE_DOUBT
                and pricing.rules_out(prices)
            ):
                return Outcome(None, None, -math.inf)
            centre = min(pricing.columns, key=lambda c: c.ceiling + c.prices @ self.limits).prices
            trial = prices if broken.any() else prices + _SMOOTHING[tries] * (centre - prices)
            accuracy = (
                min(0.1 * gap, 1e-3) if tolerance > PRECISION and not tries else tolerance / 4
            )
            column = self._column_near(trial, centre, max(accuracy, PRECISION / 4))
            earned = np.append(1, -prices) @ np.transpose([c.totals for c in mixture.columns])
            level = 0.0 if column.loop else earned @ mixture.weights
            wanted = column.reward - prices @ column.use - level > 1e-12 * (
                np.append(1, prices) @ column.gross
            )
            if broken.any() and self.severity.max() < _HIGHEST_FINES:
                self.severity *= np.where(
                    broken | (self.severity.max() > _FINES_BEFORE_DOUBT), 4.0, 1.0
                )
            else:
                tries = 0 if wanted else tries + 1
        if best.mixture and (inside := self._master(MARGIN)) and not inside[2].any():
            return Outcome(inside[0], best.prices, pricing.bound(self.limits))
        return Outcome(best.mixture, best.prices, pricing.bound(self.limits))
