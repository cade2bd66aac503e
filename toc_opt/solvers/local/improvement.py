"""Damped policy iteration, the local ascent for problems too large for an LP at every step.

Each rule moves along its priced advantages and is projected back onto its simplex. A long step is
a step of policy iteration. A rule that turns back has its step cut, which lets it settle on a
randomised choice. Values and visits start from the last step's, and are solved only as exactly as
the step needs.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.streams import Stream
from toc_opt.deadline import Deadline
from toc_opt.errors import NoValueError
from toc_opt.solvers.adapters import highs
from toc_opt.solvers.interface import Candidate, Keep
from toc_opt.support.arrays import FloatArray, ratio, row_sums
from toc_opt.support.overtime import checkpoint

_MOST_STEPS = 150
_MOST_PRICINGS = 12
_GROW, _SHRINK = 2.0, 0.35
_HIGHEST_RATE = 1e6
_CLOSED = -1e200

_SOLVE_TOLERANCES = (1e-7, 1e-3)
"""The range of the tolerance of the linear solves, which follows the pace of the ascent."""

_STEEP_FALL = 0.05
"""A step that loses this share of the value has left the region where its slopes hold."""


def _projected(points: Any) -> Any:
    """Return the nearest distributions over the first axis (Michelot's method)."""
    points = np.maximum(points - points.max(axis=0), -1)
    level = (points.sum(axis=0) - 1) / len(points)
    for _ in range(len(points) - 1):
        checkpoint()
        above = points > level
        last, level = level, ((points * above).sum(axis=0) - 1) / above.sum(axis=0)
        if np.array_equal(last, level):
            break
    return np.maximum(points - level, 0)


class _Rough(Evaluation):
    """An evaluation to a tolerance, started from that of the step before."""

    def __init__(
        self, core: Core, table: PolicyTable, last: "_Rough | None", tolerance: float
    ) -> None:
        self.tolerance = tolerance
        self.values: dict[Stream, FloatArray] = dict(last.values) if last else {}
        super().__init__(core, table, last.visits if last else None, last)

    def _solved(self, guess: FloatArray | None) -> tuple[FloatArray, float]:
        core, chain = self.core, self.chain
        return core.arrival.T @ chain.visits(core.start, self._near, self.tolerance), 0.0

    def worth(self, stream: Stream, belief: FloatArray) -> tuple[float, FloatArray, FloatArray]:
        """Return a stream's total, and its worth by (query, state) and (action, signal, state)."""
        core, chain, earned = self.core, self.chain, self.earned(stream)
        values = chain.values(earned, self.values.get(stream), self.tolerance)
        self.values[stream] = values
        # Weighing the residual by the visits leaves an error of the second order.
        residual = earned + core.criterion.discount * (chain.chain @ values) - values
        total = (self.state_visits if core.fresh else self.visits) @ residual
        if not core.criterion.average:
            total += core.start @ values
        worth = core.ahead(values) + (0.0 if stream.by_action is None else stream.by_action)
        worth -= row_sums(worth * self.acting)[:, None]
        cells = (core.signal_matrix.T @ (belief[:, None] * worth)).reshape(core.shape)
        if stream.by_signal is not None:
            heard = stream.by_signal * (belief[:, None] * core.says)[:, :, None]
            cells += (core.by_state @ heard.reshape(core.pairs, -1)).reshape(*core.shape[:2], -1)
        asking = 0.0 if stream.by_query is None else stream.by_query
        return float(total), np.broadcast_to(asking, core.open_query.shape).T, cells.T


@dataclass(frozen=True, eq=False)
class _Move:
    """New rules, by (query, state) and (action, signal, state), and each total's linear change."""

    ask: Any
    act: Any
    change: FloatArray


class _Linearisation:
    """The reward and the rows near one policy, with the usual size of each one's advantages."""

    def __init__(self, evaluation: _Rough) -> None:
        self.evaluation = evaluation
        self.core = core = evaluation.core
        self.visits = evaluation.state_visits
        belief = ratio(evaluation.visits, self.visits[core.pair_state], core.usual_belief)
        streams = (core.reward, *(row.stream for row in core.rows))
        totals, *parts = zip(*(evaluation.worth(x, belief) for x in streams), strict=True)
        self.totals = np.array(totals)
        self.excess = self.totals[1:] - [row.limit for row in core.rows]
        self.by_query, self.by_cell = (np.array(part, order="C") for part in parts)
        self.chance = np.maximum(core.by_state @ (belief[:, None] * core.says), 1e-9).T
        self.ask, self.act = (x.T.copy() for x in (evaluation.table.ask, evaluation.table.act))
        # Medians, so that a huge penalty does not set the unit.
        sample = slice(None, None, len(self.visits) // 500 + 1)
        spread = np.ptp(self.by_cell[..., sample], axis=1).sum(axis=1)
        spread += np.ptp(self.by_query[..., sample], axis=1)
        self.units = np.array([np.median(x[x > 0]) if x.any() else 1.0 for x in spread])

    def by_ask(self, act: Any) -> FloatArray:
        """Return each stream's worth of each query, if `act` follows it."""
        by_signal = np.einsum("kahs,ahs->khs", self.by_cell, act)
        return np.asarray(self.by_query + self.core.queries.membership.T @ by_signal)


class Improvement:
    """Climbs from any policy towards a local optimum within the constraints.

    Attributes
    ----------
    prices : ndarray of shape (rows,)
    feasible : bool
        Whether the policy that `climb` returned is within the constraints.
    """

    def __init__(self, core: Core, deadline: Deadline, keep: Keep | None = None) -> None:
        self.core = core
        self.deadline = deadline
        self.keep = keep
        self.prices, self.feasible = np.zeros(len(core.rows)), False
        self._closed = [_CLOSED * ~x.T for x in (core.open_query, core.open_action)]
        self._trust = np.full(len(core.rows), 0.2)
        self._most_margin = [  # a total that is never negative cannot be far inside a small limit
            row.limit / 2 if all(x is None or x.min() >= 0 for x in row.stream.parts) else np.inf
            for row in core.rows
        ]

    def climb(self, start: PolicyTable, radius: float, tolerance: float) -> PolicyTable:
        """Return the best feasible policy met, or else the last."""
        core = self.core
        rates = [np.full(x.shape[1:], float(radius)) for x in self._closed]
        last_steps: list[Any] = [0.0, 0.0]
        table = best = start
        most = -np.inf
        pace = 1e-2 * radius
        here: _Linearisation | None = None
        self.feasible = False
        for _ in range(_MOST_STEPS):
            there = self._linearised(table, here, float(np.clip(pace, *_SOLVE_TOLERANCES)))
            if there is None and here is None:
                break
            if there is None or (here and self._fell(here, there)):
                rates = [_SHRINK * np.minimum(rate, radius) for rate in rates]
                radius *= _SHRINK
            else:
                here = there
                within = bool((here.excess <= 0).all())
                if not self.feasible or (within and here.totals[0] > most):
                    best = table
                    most = here.totals[0]
                    self.feasible = within
                    if self.keep and within:
                        self.keep(partial(Candidate, table, here.evaluation.visits))
            if self.deadline.passed:
                break
            assert here
            scales = here.units * here.evaluation.steps
            # Aim inside each limit by about what the linearisation is wrong by.
            margin = np.minimum(max(0.1 * pace, 1e-9) * scales[1:], self._most_margin)
            move = self._step(here, rates, margin)
            hoped = move.change[0] - self.prices @ move.change[1:]
            pace = (abs(hoped) + abs(move.change[0])) / scales[0]
            if self.feasible and pace <= tolerance:
                break
            for at, step in enumerate((move.ask - here.ask, move.act - here.act)):
                turn = (step * last_steps[at]).sum(axis=0)
                rates[at] *= np.where(turn < 0, _SHRINK, np.where(turn > 0, _GROW, 1.0))
                rates[at] = rates[at].clip(max=_HIGHEST_RATE)
                last_steps[at] = step
            table = PolicyTable(move.ask.T.copy(), move.act.T.copy())
        return PolicyTable.of(core, best.ask, best.act)

    def _linearised(
        self, table: PolicyTable, last: _Linearisation | None, tolerance: float
    ) -> _Linearisation | None:
        """Return the linearisation at a table, or None if that has no value."""
        try:
            before = last.evaluation if last else None
            return _Linearisation(_Rough(self.core, table, before, tolerance))
        except NoValueError:
            return None

    def _fell(self, here: _Linearisation, there: _Linearisation) -> bool:
        """Return whether a step lost so much, at the prices, that it is to be taken back."""
        change = there.totals - here.totals
        relieved = np.maximum(there.excess, 0).sum() < np.maximum(here.excess, 0).sum()
        lost = self.prices @ change[1:] - change[0]
        return not relieved and bool(lost > _STEEP_FALL * abs(here.totals[0]))

    def _priced(self, here: _Linearisation, rates: list[Any], prices: FloatArray) -> _Move:
        """Return the step that every rule takes at some prices."""
        checkpoint()
        weights = np.append(1.0, -prices) / here.units[0]
        worth = np.tensordot(weights, here.by_cell, 1) * (rates[1] / here.chance)
        act = _projected(here.act + worth + self._closed[1])
        checkpoint()
        by_ask = here.by_ask(act)
        ask = _projected(here.ask + np.tensordot(weights, by_ask, 1) * rates[0] + self._closed[0])
        return _Move(ask, act, np.einsum("kqs,qs->k", by_ask, ask * here.visits))

    def _step(self, here: _Linearisation, rates: list[Any], margin: FloatArray) -> _Move:
        """Return a mixture of priced steps that meets the linearised rows, and set the prices.

        A small LP mixes the steps so far. Its multipliers, kept near the last, are the next prices.
        """
        count, moves, centre = len(self.prices), [], self.prices * here.units[1:] / here.units[0]
        now = np.einsum("kqs,qs->k", here.by_ask(here.act), here.ask * here.visits)
        scales, trust = here.units * here.visits.sum(), self._trust.copy()
        room = -(here.excess + margin) / scales[1:]
        prices, shares = centre, np.ones(1)
        for _ in range(_MOST_PRICINGS):
            moves.append(self._priced(here, rates, prices * here.units[0] / here.units[1:]))
            changes = (np.array([move.change for move in moves]) - now) / scales
            if not count:
                break
            size = max(np.abs(changes).max(), np.abs(room).min(), 1e-300)
            matrix = np.block(
                [
                    [changes[:, 1:].T / size, -np.eye(count), np.eye(count)],
                    [np.ones(len(moves)), np.zeros(2 * count)],
                ]
            )
            master = highs.loaded(
                np.concatenate([changes[:, 0] / size, -prices - trust, (prices - trust).clip(0)]),
                np.zeros(matrix.shape[1]),
                np.full(matrix.shape[1], np.inf),
                sparse.csr_array(matrix),
                np.append(room / size, 1.0),
                np.append(room / size, 1.0),
            )
            if highs.run(master, 1.0) != "converged":
                shares = np.eye(len(moves))[-1]
                break
            solution = master.getSolution()
            shares, over, under = np.split(solution.col_value, [len(moves), len(moves) + count])
            missed = (over > 1e-9) | ((under > 1e-9) & (prices > 0))
            last, prices = prices, np.maximum(solution.row_dual[:count], 0)
            if self.deadline.passed or not (missed.any() or np.abs(prices - last).max() > 0.03):
                break
            trust = np.where(missed, np.minimum(3 * trust, 1e6), trust)
        self._trust = np.clip(np.maximum(np.abs(prices - centre), self._trust / 2), 1e-6, 1.0)
        self.prices = prices * here.units[0] / here.units[1:]
        used = [(share, move) for share, move in zip(shares, moves, strict=True) if share > 0]
        of_signal = self.core.queries.of_signal
        # A trace of weight keeps the rules that follow a query that is not made.
        act: Any = sum((share * move.ask[of_signal] + 1e-30) * move.act for share, move in used)
        ask: Any = sum(share * move.ask for share, move in used)
        return _Move(ask / ask.sum(axis=0), act / act.sum(axis=0), shares @ changes * scales)
