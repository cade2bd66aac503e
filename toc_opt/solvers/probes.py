"""Policy iteration on a fresh problem whose one constraint has been given a price."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from toc_opt.arrays import BoolArray, FloatArray, IntArray
from toc_opt.core.linear import EXACT
from toc_opt.policies.constraints import Constraint
from toc_opt.policies.evaluation import NeverEndsError, Process
from toc_opt.policies.full_information import step_limit
from toc_opt.problems.problem import Problem
from toc_opt.problems.structure import uniform_acting
from toc_opt.watch import Watch

PRECISION = 1e-9
"""The relative gap that counts as exact."""

_STEERED_SWEEPS = 8
VISITS_TOLERANCE = 50 * EXACT


@dataclass(frozen=True, eq=False)
class Rule:
    """A deterministic policy: whether each state asks, its action alone, each pair's advised."""

    ask: BoolArray
    alone: IntArray
    advised: IntArray

    def actions(self, state: IntArray) -> IntArray:
        """Return the action taken at each pair. Arithmetic is several times faster than `where`."""
        return np.asarray(
            self.ask.take(state) * self.advised + (self.alone * ~self.ask).take(state)
        )

    def differs(self, other: "Rule", state: IntArray) -> BoolArray:
        acts = np.zeros(len(self.ask), dtype=bool)
        acts[state[self.actions(state) != other.actions(state)]] = True
        return np.asarray(acts | (self.ask != other.ask))

    def but(self, where: BoolArray, other: "Rule", state: IntArray) -> "Rule":
        """Return this rule, following `other` in some states."""
        return Rule(
            np.where(where, other.ask, self.ask),
            np.where(where, other.alone, self.alone),
            np.where(where[state], other.advised, self.advised),
        )


@dataclass(frozen=True, eq=False)
class Probe:
    """A rule found at a price, with its totals.

    No policy has ``reward - price * use`` above `ceiling`.
    """

    price: float
    ceiling: float
    rule: Rule
    values: FloatArray
    gain: FloatArray
    visits: FloatArray
    reward: float
    use: float


@dataclass(frozen=True, eq=False)
class _Sweep:
    """One Bellman backup. `spread` bounds how far its values are from the optimal ones."""

    price: float
    rule: Rule
    gain: FloatArray
    residual: FloatArray
    high: float
    spread: float


def _best(table: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return each row's largest entry and its column; far faster than argmax on few columns."""
    kind: Any = np.int16 if table.shape[1] < 2**15 else np.int32
    best, choice = table[:, 0].copy(), np.zeros(len(table), dtype=kind)
    for column in range(1, table.shape[1]):
        np.maximum(choice, (table[:, column] > best) * kind(column), out=choice)
        np.maximum(best, table[:, column], out=best)
    return choice, best


class Prober:
    """Solves one reduced fresh problem at any price, warm from the probes so far.

    `warm` is a probe under a similar constraint, to start from.
    """

    def __init__(
        self,
        problem: Problem,
        constraint: Constraint | None,
        watch: Watch,
        warm: Probe | None = None,
    ) -> None:
        self.problem, self.watch, self._warm = problem, watch, warm
        self.per_step = constraint.per_step if constraint else None
        self.per_ask = (
            np.zeros(len(problem.states))
            if constraint is None or constraint.per_ask is None
            else constraint.per_ask
        )
        self.steerable = self.per_ask.any() and problem.loop_reward is None
        self.probes: list[Probe] = []
        self._process: Process | None = None
        self._first = np.arange(problem.pairs) * len(problem.actions)
        self._start = problem.by_state @ problem.initial
        self._steps = step_limit(problem)[0]
        self._least_steps = (
            self._start.sum() / (1 - problem.discount) if problem.ending.nnz == 0 else 0.0
        )
        restricted = problem.rules.forbidden is not None or problem.rules.obey
        advised = problem.allowed_advised.reshape(-1, len(problem.actions))
        self._shut_advised = ~advised[problem.hearing.indices] if restricted else None
        self._shut_alone = ~problem.allowed if restricted else None
        self._free = problem.may_ask & ~problem.must_ask

    def _reward(self, price: float) -> FloatArray:
        return (
            self.problem.reward
            if self.per_step is None
            else self.problem.reward - price * self.per_step
        )

    def _sweep(
        self, values: FloatArray, price: float
    ) -> tuple[IntArray, IntArray, FloatArray, FloatArray]:
        """Return the best actions, the worth of acting alone, and the unpriced gain of asking."""
        problem = self.problem
        worth = problem.expected_next(values)
        worth += self._reward(price)
        alone = problem.arrival @ worth
        if self._shut_alone is not None:
            alone[self._shut_alone], worth[self._shut_advised] = -np.inf, -np.inf
        (alone_action, by_self), (advised_action, heard) = _best(alone), _best(worth)
        return (
            alone_action,
            advised_action,
            by_self,
            problem.arrival @ heard - by_self - problem.ask_cost,
        )

    def _follow(self, rule: Rule) -> tuple[Process, IntArray]:
        """Return the rule's process, and the (pair, action) cell that each pair takes."""
        cells = self._first + rule.actions(self.problem.pair_state)
        acting = np.zeros(self.problem.reward.shape)
        acting.ravel()[cells] = 1
        self._process = process = Process(self.problem, acting, self._process)
        if process.solver and not process.ends_everywhere and self.problem.loop_reward is not None:
            raise NeverEndsError("at this price a loop pays")
        return process, cells

    def _by_state(self, table: FloatArray, cells: IntArray) -> FloatArray:
        taken = table[:, 0] if table.shape[1] == 1 else table.ravel()[cells]
        return np.asarray(self.problem.arrival @ taken)

    def _totals(self, rule: Rule, cells: IntArray, visits: FloatArray) -> tuple[float, float]:
        earned = self._by_state(self.problem.reward, cells) - rule.ask * self.problem.ask_cost
        used = rule.ask * self.per_ask + (
            0 if self.per_step is None else self._by_state(self.per_step, cells)
        )
        return float(visits @ earned), float(visits @ used)

    def clearing_price(self, gain: FloatArray, visits: FloatArray, limit: float) -> float:
        """Return the price at which asks would just meet the limit, were visits to stay put."""
        weight = visits * self.per_ask
        room = limit - weight @ self.problem.must_ask
        if self.per_step is not None:
            room -= visits @ (self.problem.arrival @ self.per_step[:, 0])
        keen = np.flatnonzero(self._free & (gain > 0) & (self.per_ask > 0))
        gain, weight, low = gain[keen], weight[keen], 0.0
        while len(gain) and weight.sum() > room:  # a weighted quantile, by histograms
            if len(gain) < 2000 or not np.ptp(gain):
                order = np.argsort(-gain)
                last = int(np.searchsorted(np.cumsum(weight[order]), room, "right"))
                return float(gain[order[min(last, len(order) - 1)]])
            low = gain.min()
            bins = ((gain.max() - gain) * (255 / np.ptp(gain))).astype(np.intp)
            filled = np.cumsum(np.bincount(bins, weight))
            cut = min(int(np.searchsorted(filled, room, "right")), len(filled) - 1)
            room -= filled[cut - 1] if cut else 0
            gain, weight = gain[bins == cut], weight[bins == cut]
        return float(low)

    def _guess(self, price: float) -> tuple[FloatArray, FloatArray | None]:
        """Return values and visits to start from, along the line through the nearest probes."""
        if not self.probes:
            if self.problem.loop_reward is None:
                return (
                    (self._warm.values, self._warm.visits)
                    if self._warm
                    else (np.zeros(len(self._start)), None)
                )
            random = Process(self.problem, uniform_acting(self.problem))
            earned = (random.acting * self.problem.reward).sum(axis=1)
            paid = self.problem.must_ask * self.problem.ask_cost
            return random.solver.values(self.problem.arrival @ earned - paid), None
        near, *others = sorted(self.probes, key=lambda probe: abs(probe.price - price))
        if others and self.problem.loop_reward is None and (span := others[0].price - near.price):
            along = (price - near.price) / span
            if along > -3:
                return near.values + along * (others[0].values - near.values), near.visits
        return near.values, near.visits

    def _greedy(
        self, values: FloatArray, price: float, aim: float | None, visits: FloatArray | None
    ) -> _Sweep:
        """Return the best rule against some values, at the price or at the one that meets `aim`."""
        alone, advised, by_self, gain = self._sweep(values, price)
        if aim is not None:
            price = self.clearing_price(
                gain, self._start * self._steps if visits is None else visits, aim
            )
        net = gain - price * self.per_ask
        ask = self._free & (net > 0) | self.problem.must_ask
        residual = by_self + net * ask - values
        high, low = float(residual.max()), float(residual.min())
        spread = (high - low if self._least_steps else max(high, 0) - min(low, 0)) * self._steps
        return _Sweep(price, Rule(ask, alone, advised), gain, residual, high, spread)

    def probe(self, price: float, tolerance: float, aim: float | None = None) -> Probe:
        """Run policy iteration at a price, until its line is within `tolerance`.

        Given a limit to `aim` at, the first sweeps move the price towards meeting it.
        """
        problem = self.problem
        values, visits = self._guess(price)
        swept = self._greedy(values, price, aim, visits)
        if tolerance > PRECISION and self._process is not None and aim is None:
            for _ in range(2):  # steps on the last factorisation cost far less than a new one
                values = values + self._process.solver.values(swept.residual, None, 0.3)
                swept = self._greedy(values, price, None, None)
        rule, price, settled = swept.rule, swept.price, 0
        process, cells = self._follow(rule)
        for turn in range(1, 10_000):
            earned = self._by_state(self._reward(price), cells) - rule.ask * (
                problem.ask_cost + price * self.per_ask
            )
            # Far from the optimum, a rough evaluation steers the next sweep just as well.
            rough = (
                0.01
                * np.abs(swept.residual - swept.residual.mean()).sum()
                / (np.abs(earned).sum() or 1.0)
            )
            exact = settled or problem.loop_reward is not None
            values = process.solver.values(
                earned,
                values + swept.residual,
                EXACT if exact else float(np.clip(rough, EXACT, 1e-2)),
            )
            if steering := aim is not None and turn < _STEERED_SWEEPS:
                visits = process.solver.visits(self._start, visits, 0.2**turn)
            swept = self._greedy(values, price, aim if steering else None, visits)
            allowed = tolerance * max(abs(self._start @ values), 1e-4 * np.abs(values).max())
            if (
                tolerance > PRECISION
                and not steering
                and visits is not None
                and visits @ swept.residual < allowed / 4
            ):
                values, swept = self._polished(process, values, swept, allowed)
            if self.watch.over or (not steering and (swept.spread <= allowed or settled > 1)):
                price = swept.price
                break
            changed = np.count_nonzero(swept.rule.differs(rule, problem.pair_state))
            at_rounding = swept.spread <= 1e-12 * self._steps * np.abs(values).max()
            settled = settled + 1 if at_rounding or not (changed or steering) else 0
            price, aim = swept.price, aim if changed > 2 else None
            if changed:
                rule = swept.rule
                process, cells = self._follow(rule)
        high = swept.high + 4e-16 * np.abs(values).max()
        ceiling = self._start @ values + high * (self._steps if high > 0 else self._least_steps)
        visits = process.solver.visits(self._start, visits, VISITS_TOLERANCE)
        # The parts of the rule that it does not use take the latest best actions.
        alone = np.where(rule.ask, swept.rule.alone, rule.alone)
        kept = Rule(
            rule.ask,
            alone,
            np.where(rule.ask[problem.pair_state], rule.advised, swept.rule.advised),
        )
        self.probes.append(
            Probe(
                price,
                float(ceiling),
                kept,
                values,
                swept.gain,
                visits,
                *self._totals(rule, cells, visits),
            )
        )
        return self.probes[-1]

    def _polished(
        self, process: Process, values: FloatArray, swept: _Sweep, allowed: float
    ) -> tuple[FloatArray, _Sweep]:
        """Tighten the line of a rule that is good enough, reusing its factorisation."""
        base = self._start @ values
        while swept.spread > allowed:
            trial = values + process.solver.values(swept.residual, None, 0.3)
            again = self._greedy(trial, swept.price, None, None)
            # What matters is how far the line is above the rule, not how far values overshoot.
            again = replace(
                again, spread=self._start @ trial - base + max(again.high, 0) * self._steps
            )
            if again.spread > 0.7 * swept.spread:
                break
            values, swept = trial, again
        return values, swept
