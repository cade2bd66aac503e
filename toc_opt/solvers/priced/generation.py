"""A fresh problem under any number of constraints: the master, answered by exact MDP solves."""

import math
from dataclasses import dataclass

import numpy as np

from toc_opt.core.evaluation import Evaluation
from toc_opt.core.optimum import PRECISION
from toc_opt.errors import NoValueError
from toc_opt.solvers.priced.columns import MARGIN, Column, Mixture
from toc_opt.solvers.priced.linearised import LinearisedTable
from toc_opt.solvers.priced.master import RestrictedMaster
from toc_opt.solvers.priced.pricing import Pricing
from toc_opt.solvers.priced.right_slopes import (
    Prices,
    least_sizes,
    mixture_moves,
    right_slopes,
    unique_prices,
)
from toc_opt.support.arrays import FloatArray

_ROUGHEST_TOLERANCE = 1e-3
"""Early prices are far from the last, so their solves can be this rough."""

_SHARE_OF_GAP = 0.1
"""A solve is made exact to this share of the gap that is still open."""

_FIRST_RADIUS = 0.1
"""In unit prices. An exact solve copes with a longer first step than a local search does."""

_DOUBTFUL_PRICE = 100.0
"""In unit prices. If a row is still broken at such a price, perhaps no policy keeps the rows."""

_MOST_ROUNDS = 3000
_MOST_RETREATS = 5


@dataclass(frozen=True, eq=False)
class Outcome:
    """The best mixture within the rows, if any, with a bound and what `Answer` says of prices."""

    mixture: Mixture | None
    bound: float
    multipliers: FloatArray | None = None
    prices: FloatArray | None = None

    @classmethod
    def at_price(cls, mixture: Mixture, bound: float, price: float) -> "Outcome":
        """Return the outcome under one row, whose price is also a multiplier."""
        return cls(mixture, bound, multipliers=np.array([price]), prices=np.array([price]))


class ColumnGeneration:
    """Generates columns until the best mixture of them is within a relative `gap` of the bound."""

    def __init__(self, pricing: Pricing, gap: float) -> None:
        self.pricing = pricing
        self.core = pricing.core
        self.gap = gap
        self.limits = np.array([row.limit for row in self.core.rows])
        self._open_gap = math.inf

    def solve(self) -> Outcome:
        """Return the outcome once the gap is closed, or nothing more helps."""
        pricing = self.pricing
        if all(column.loop for column in pricing.columns):
            pricing.column_at(np.zeros(len(self.limits)), self._first_tolerance())
        if not len(self.limits):
            return self._unconstrained()
        master = self._new_master()
        mixture = None
        multipliers = None
        for solution in master.rounds(lambda prices: self._respond(master, prices), _MOST_ROUNDS):
            if solution.feasible:
                mixture = Mixture(list(master.proposals), solution.weights)
                multipliers = solution.prices
                pricing.offer(mixture, master.bound)
                self._open_gap = pricing.gap_scale(mixture).gap(master.bound - mixture.reward)
            is_closed = solution.unhindered and self._open_gap <= self.gap
            if is_closed or pricing.deadline.passed:
                break
            if mixture is None and self._is_doubtful(master) and pricing.rules_out(solution.prices):
                return Outcome(None, -math.inf)
        if mixture is None or multipliers is None:
            return Outcome(None, pricing.bound(self.limits))
        mixture = _just_inside(master) or mixture
        prices = self._prices(master, mixture, multipliers)
        bound = pricing.bound(self.limits)
        if prices is None:
            return Outcome(mixture, bound, multipliers)
        return Outcome(mixture, bound, prices.multipliers, prices.slopes)

    def _prices(
        self, master: RestrictedMaster[Column], mixture: Mixture, multipliers: FloatArray
    ) -> Prices | None:
        """Return what one more of each limit is worth."""
        pricing = self.pricing
        room = self.limits - mixture.weights @ [column.use for column in mixture.columns]
        moves = mixture_moves(mixture.columns, mixture.weights)
        unique = unique_prices(multipliers, room=room, moves=moves, sizes=master.sizes)
        if pricing.deadline.passed or (unique and not unique.slopes.any()):
            return unique
        # Gradients miss what is best in the states that one more unit would open.
        gradients_suffice = unique is not None or bool(mixture.visits.all())
        if self.gap > PRECISION and gradients_suffice:
            sharp = self._by_gradients(mixture, unique)
            if sharp is not None:
                return sharp
        return unique or self._by_columns(master, multipliers)

    def _by_columns(
        self, master: RestrictedMaster[Column], multipliers: FloatArray
    ) -> Prices | None:
        """Return the least multipliers, from further solves of the MDP."""
        pricing = self.pricing

        def respond(prices: FloatArray) -> list[Column]:
            known = len(pricing.columns)
            self._add_column(prices, self.gap / 4)
            return pricing.columns[known:]

        return right_slopes(
            pricing.columns,
            respond,
            multipliers,
            limits=self.limits,
            sizes=master.sizes,
            deadline=pricing.deadline,
        )

    def _by_gradients(self, mixture: Mixture, unique: Prices | None) -> Prices | None:
        """Return the prices at a mixture's table, unless it falls short of the mixture's flow.

        Within a gap, the master's own multipliers can be off by the square root of that gap.
        """
        core = self.core
        deadline = self.pricing.deadline
        try:
            evaluation = Evaluation(core, mixture.table(core), core.arrival.T @ mixture.visits)
            linearised = LinearisedTable(evaluation)
        except NoValueError:
            return None
        if abs(evaluation.gap(mixture.reward)) > self.gap:
            return None
        if unique is None:
            return linearised.prices(deadline)
        return linearised.sharpened(unique.multipliers, self.gap, deadline)

    def _first_tolerance(self) -> float:
        if self.gap <= PRECISION:
            return PRECISION
        return _ROUGHEST_TOLERANCE if len(self.limits) else self.pricing.tolerance_for(self.gap)

    def _unconstrained(self) -> Outcome:
        """Return the one column there is, solved again exactly if its gap is too wide."""
        pricing = self.pricing
        no_prices = np.zeros(0)
        only = Mixture(pricing.columns[-1:], np.ones(1))
        open_gap = pricing.gap_scale(only).gap(pricing.bound(self.limits) - only.reward)
        if open_gap > self.gap > PRECISION and not pricing.deadline.passed:
            only = Mixture([pricing.column_at(no_prices, PRECISION)], np.ones(1))
        return Outcome(only, pricing.bound(self.limits), no_prices, no_prices)

    def _new_master(self) -> RestrictedMaster[Column]:
        policies = [column for column in self.pricing.columns if not column.loop]
        steps = float(np.median([column.visits.sum() for column in policies]))
        return RestrictedMaster(self.limits, least_sizes(self.core, steps), radius=_FIRST_RADIUS)

    def _respond(self, master: RestrictedMaster[Column], prices: FloatArray) -> list[Column]:
        """Return the columns that the master has not seen: at first, those already found."""
        if master.proposals:
            tolerance = self.gap / 4
            if self.gap > PRECISION and not master.misses:
                tolerance = min(_SHARE_OF_GAP * self._open_gap, _ROUGHEST_TOLERANCE)
            self._add_column(prices, tolerance)
        return self.pricing.columns[len(master.proposals) :]

    def _add_column(self, prices: FloatArray, tolerance: float) -> None:
        """Add the column of some prices, or of prices nearer the best if those go astray."""
        pricing = self.pricing
        tolerance = max(tolerance, PRECISION / 4)
        best_prices = min(pricing.columns, key=lambda column: column.bound(self.limits)).prices
        for _ in range(_MOST_RETREATS):
            column = pricing.column_at(prices, tolerance)
            if not pricing.is_astray(column) or pricing.deadline.passed:
                return
            prices = (prices + best_prices) / 2

    def _is_doubtful(self, master: RestrictedMaster[Column]) -> bool:
        return bool((master.prices > _DOUBTFUL_PRICE * master.unit_prices).any())


def _just_inside(master: RestrictedMaster[Column]) -> Mixture | None:
    """Return the best mixture that rounding will not take over a limit."""
    solution = master.best_mixture(tighter=MARGIN * master.sizes[1:])
    if solution is None or not solution.feasible:
        return None
    return Mixture(list(master.proposals), solution.weights)
