"""Damped policy iteration, the local ascent for problems too large for an LP at every step.

A table is many small distributions: over the queries in each state, and over the actions on each
signal. Each moves along its priced advantages, and is projected back onto its simplex:

    p  <-  project(p + rate * (reward's advantage - prices @ rows' advantages))

At a high rate that is a step of policy iteration. A distribution that turns back has its rate cut,
which lets it settle on a randomised choice. The prices come from the restricted master, which mixes
the moves at several prices into one that meets the linearised rows.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.evaluation import PolicyTable
from toc_opt.core.streams import LinearLimit
from toc_opt.deadline import Deadline
from toc_opt.errors import NoValueError
from toc_opt.solvers.interface import Candidate, Keep
from toc_opt.solvers.local.advantages import Advantages
from toc_opt.solvers.priced.master import Proposal, RestrictedMaster
from toc_opt.solvers.priced.master_lp import NO_WEIGHT
from toc_opt.support.arrays import FloatArray
from toc_opt.support.overtime import checkpoint

MOST_STEPS = 150
"""An ascent that has not settled by then is only creeping."""

_MOST_PRICINGS = 12
"""For one step. Prices carry over to the next, so they need not settle within it."""

_SETTLED_PRICE = 0.03
"""In unit prices. After a smaller change, another pricing would propose much the same move."""

_FIRST_PRICE_RADIUS = 0.2
_PRICE_RADII = (1e-6, 1.0)
"""In unit prices: the range of the box in which a step starts to seek its prices."""

_GROWTH = 2.0
_SHRINKAGE = 0.35
"""Their product is below one, so the rate of a distribution that oscillates dies out."""

_HIGHEST_RATE = 1e6
"""At this rate, a millionth of the usual advantage already decides a choice."""

_CLOSED = -1e200
"""Added to a closed choice, so that no projection gives it weight."""

_FIRST_PACE = 1e-2
"""A guess at the share of the value that a first step changes, at a radius of one."""

_SOLVE_TOLERANCES = (1e-7, 1e-3)
"""The range of the tolerance of the linear solves, which follows the pace of the ascent."""

_MARGIN_PER_PACE = 0.1
_LEAST_MARGIN = 1e-9
"""A step aims inside each limit by about what the linearisation is wrong by."""

_STEEP_FALL = 0.05
"""A step that loses this share of the value has left the region where its slopes hold."""

_TRACE = 1e-30
"""A weight that keeps the actions after a query that is not made, and changes no others."""


@dataclass(frozen=True, eq=False)
class _Move:
    """New distributions, laid out as in `Advantages`, and each total's change to first order."""

    ask: FloatArray
    act: FloatArray
    change: FloatArray


@dataclass(frozen=True, eq=False, kw_only=True)
class _MoveProposal(Proposal):
    move: _Move


class _Rates:
    """The rate of each distribution over queries, or of each over actions."""

    def __init__(self, shape: tuple[int, ...], rate: float) -> None:
        self.rates = np.full(shape, float(rate))
        self._last_change: FloatArray | float = 0.0

    def adapt(self, change: FloatArray) -> None:
        """Raise the rates of distributions that go on as they went, and cut those that turn."""
        agreement = (change * self._last_change).sum(axis=0)
        self.rates[agreement < 0] *= _SHRINKAGE
        self.rates[agreement > 0] *= _GROWTH
        self.rates = self.rates.clip(max=_HIGHEST_RATE)
        self._last_change = change

    def cut_below(self, radius: float) -> None:
        self.rates = _SHRINKAGE * np.minimum(self.rates, radius)


class Improvement:
    """Climbs from any table towards a local optimum within the constraints.

    Attributes
    ----------
    prices : ndarray of shape (rows,)
    feasible : bool
        Whether the table that `climb` returned is within the constraints.
    """

    def __init__(self, core: Core, deadline: Deadline, keep: Keep | None = None) -> None:
        self.core = core
        self.deadline = deadline
        self.keep = keep
        self.prices = np.zeros(len(core.rows))
        self.feasible = False
        self._best_reward = -np.inf
        self._closed_query = _CLOSED * ~core.open_query.T
        self._closed_action = _CLOSED * ~core.open_action.T
        self._price_radius = np.full(len(core.rows), _FIRST_PRICE_RADIUS)
        self._widest_margin = [_widest_margin(row) for row in core.rows]

    def climb(
        self, start: PolicyTable, radius: float, tolerance: float, *, most_steps: int = MOST_STEPS
    ) -> PolicyTable:
        """Return the best feasible table met, or else the last.

        The *pace* is the share of the usual total that a step changes. The climb ends once it is
        within the tolerance.
        """
        ask_rates = _Rates(self._closed_query.shape[1:], radius)
        act_rates = _Rates(self._closed_action.shape[1:], radius)
        pace = _FIRST_PACE * radius
        table = start
        best = start
        here: Advantages | None = None
        self.feasible = False
        for _ in range(most_steps):
            there = self._advantages(table, here, pace)
            if there is not None and (here is None or not self._fell(here, there)):
                here = there
                best = table if self._record(here) else best
            else:
                ask_rates.cut_below(radius)
                act_rates.cut_below(radius)
                radius *= _SHRINKAGE
            if here is None or self.deadline.passed:
                break

            scales = here.units * here.evaluation.steps
            margin_share = max(_MARGIN_PER_PACE * pace, _LEAST_MARGIN)
            margin = np.minimum(margin_share * scales[1:], self._widest_margin)
            move = self._step(here, ask_rates.rates, act_rates.rates, margin)
            hoped = move.change[0] - self.prices @ move.change[1:]
            pace = (abs(hoped) + abs(move.change[0])) / scales[0]
            if self.feasible and pace <= tolerance:
                break
            ask_rates.adapt(move.ask - here.ask)
            act_rates.adapt(move.act - here.act)
            table = PolicyTable(move.ask.T.copy(), move.act.T.copy())
        return PolicyTable.of(self.core, best.ask, best.act)

    def _advantages(
        self, table: PolicyTable, last: Advantages | None, pace: float
    ) -> Advantages | None:
        """Return the advantages at a table, or None if that has no value."""
        try:
            return Advantages(self.core, table, last, float(np.clip(pace, *_SOLVE_TOLERANCES)))
        except NoValueError:
            return None

    def _record(self, here: Advantages) -> bool:
        """Note a table, and return whether it is the best. Until one is feasible, the last is."""
        feasible = bool((here.excess <= 0).all())
        improves = feasible and here.totals[0] > self._best_reward
        if self.feasible and not improves:
            return False
        self._best_reward = here.totals[0]
        self.feasible = feasible
        if self.keep and feasible:
            self.keep(partial(Candidate, here.evaluation.table, here.evaluation.visits))
        return True

    def _fell(self, here: Advantages, there: Advantages) -> bool:
        """Return whether a step lost so much, at the prices, that it is to be taken back."""
        change = there.totals - here.totals
        removed_excess = np.maximum(there.excess, 0).sum() < np.maximum(here.excess, 0).sum()
        lost = self.prices @ change[1:] - change[0]
        return not removed_excess and bool(lost > _STEEP_FALL * abs(here.totals[0]))

    def _step(
        self, here: Advantages, ask_rates: FloatArray, act_rates: FloatArray, margin: FloatArray
    ) -> _Move:
        """Return a mixture of priced moves that meets the linearised rows, and set the prices.

        The master sees each stream in its usual total, and each row's change less the room for it.
        """
        scales = here.units * here.visits.sum()
        unit_prices = here.units[0] / here.units[1:]
        room = -(here.excess + margin) / scales[1:]
        least_size = np.abs(room).min() if len(room) else 0.0
        standing = here.summed(here.of_queries(here.act), here.ask)

        def respond(prices: FloatArray) -> list[_MoveProposal]:
            ask, act, summed = self._moved(here, ask_rates, act_rates, prices * unit_prices)
            move = _Move(ask, act, change=summed - standing)
            change = move.change / scales
            # Steps dwindle as the ascent settles, and the LP must measure in their size.
            gross = np.full(len(change), max(np.abs(change).max(), least_size))
            return [_MoveProposal(totals=change - np.append(0.0, room), gross=gross, move=move)]

        first_prices = self.prices / unit_prices
        master: RestrictedMaster[_MoveProposal] = RestrictedMaster(
            limits=np.zeros(len(room)),
            least_sizes=np.zeros(len(scales)),
            prices=first_prices,
            radius=self._price_radius,
        )
        weights = np.ones(1)
        last_prices = first_prices
        for solution in master.rounds(respond, _MOST_PRICINGS):
            weights = solution.weights
            price_change = np.abs(solution.prices - last_prices)
            last_prices = solution.prices
            settled = solution.unhindered and (price_change <= _SETTLED_PRICE).all()
            if settled or self.deadline.passed:
                break

        distance = np.abs(master.prices - first_prices)
        self._price_radius = np.clip(np.maximum(distance, self._price_radius / 2), *_PRICE_RADII)
        self.prices = master.prices * unit_prices
        return self._mixture([proposal.move for proposal in master.proposals], weights)

    def _moved(
        self, here: Advantages, ask_rates: FloatArray, act_rates: FloatArray, prices: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the asks and actions after a move at some prices, and their summed advantages."""
        checkpoint()
        weights = np.append(1.0, -prices) / here.units[0]
        act_step = np.tensordot(weights, here.by_cell, 1) * (act_rates / here.signal_chance)
        act = _projected(here.act + act_step + self._closed_action)
        checkpoint()
        of_queries = here.of_queries(act)
        ask_step = np.tensordot(weights, of_queries, 1) * ask_rates
        ask = _projected(here.ask + ask_step + self._closed_query)
        return ask, act, here.summed(of_queries, ask)

    def _mixture(self, moves: list[_Move], weights: FloatArray) -> _Move:
        """Return the move whose joint probabilities are a mixture of some moves'.

        If the last LP failed, its move has no weight yet and is left out.
        """
        of_signal = self.core.queries.of_signal
        ask = np.zeros_like(moves[0].ask)
        act = np.zeros_like(moves[0].act)
        change = np.zeros_like(moves[0].change)
        for weight, move in zip(weights, moves, strict=False):
            if weight > NO_WEIGHT:
                ask += weight * move.ask
                act += (weight * move.ask[of_signal] + _TRACE) * move.act
                change += weight * move.change
        return _Move(ask / ask.sum(axis=0), act / act.sum(axis=0), change)


def _widest_margin(row: LinearLimit) -> float:
    """Return how far inside a limit to aim at most. A total may be unable to go below zero."""
    never_negative = all(part is None or part.min() >= 0 for part in row.stream.parts)
    return row.limit / 2 if never_negative else np.inf


def _projected(points: FloatArray) -> FloatArray:
    """Return the nearest distributions over the first axis (Michelot's method).

    Each is ``max(point - level, 0)``, at the level that makes it sum to one.
    """
    points = np.maximum(points - points.max(axis=0), -1)
    level = (points.sum(axis=0) - 1) / len(points)
    for _ in range(len(points) - 1):
        checkpoint()
        above = points > level
        last_level = level
        level = ((points * above).sum(axis=0) - 1) / above.sum(axis=0)
        if np.array_equal(last_level, level):
            break
    return np.asarray(np.maximum(points - level, 0))
