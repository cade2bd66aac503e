"""Solving a fresh problem with one constraint by searching for that constraint's price.

At a fixed price the problem is an ordinary MDP over states, which policy iteration solves. Its
optimum is a line over the limit that no feasible policy can beat, and its policy is a point under
all such lines. Two policies that straddle the limit mix, in occupation, to meet it.
"""

from dataclasses import dataclass, replace

import numpy as np

from toc_opt.arrays import BoolArray, FloatArray, IntArray, one_hot, ratio
from toc_opt.linear import EXACT
from toc_opt.policies.constraints import Constraint
from toc_opt.policies.evaluation import NeverEndsError, Process
from toc_opt.policies.full_information import step_limit
from toc_opt.policies.policy import Policy
from toc_opt.problems.problem import Problem
from toc_opt.problems.structure import uniform_acting
from toc_opt.watch import Watch

PRECISION = 1e-9
"""The relative gap that counts as exact."""

_STEERED_SWEEPS = 8
_VISITS_TOLERANCE = 50 * EXACT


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
class Mix:
    """The policy that takes `weight` of its occupation from `over`, and the rest from `under`."""

    over: Probe
    under: Probe
    weight: float

    @property
    def reward(self) -> float:
        return self.under.reward + self.weight * (self.over.reward - self.under.reward)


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
    best, choice = (
        table[:, 0].copy(),
        np.zeros(len(table), dtype=np.int16 if table.shape[1] < 2**15 else np.int32),
    )
    for column in range(1, table.shape[1]):
        np.maximum(choice, (table[:, column] > best) * choice.dtype.type(column), out=choice)
        np.maximum(best, table[:, column], out=best)
    return choice, best


class PriceSearch:
    """Probes of one reduced fresh problem, kept so that other limits can reuse them.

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
        """Return the best actions, the worth of acting alone, and the gain of asking before its price."""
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
        """Return the price at which asks would just meet the limit, were visits to stay as they are."""
        weight = visits * self.per_ask
        room = limit - weight @ self.problem.must_ask
        if self.per_step is not None:
            room -= visits @ (self.problem.arrival @ self.per_step[:, 0])
        keen = np.flatnonzero(self._free & (gain > 0) & (self.per_ask > 0))
        gain, weight, low = gain[keen], weight[keen], 0.0
        while len(gain) and weight.sum() > room:  # a weighted quantile, by histograms
            if len(gain) < 2000 or not np.ptp(gain):
                order = np.argsort(-gain)
                return float(
                    gain[
                        order[
                            min(
                                np.searchsorted(np.cumsum(weight[order]), room, "right"),
                                len(order) - 1,
                            )
                        ]
                    ]
                )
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
        visits = process.solver.visits(self._start, visits, _VISITS_TOLERANCE)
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
        while swept.spread > allowed:
            trial = values + process.solver.values(swept.residual, None, 0.3)
            again = self._greedy(trial, swept.price, None, None)
            if again.spread > 0.6 * swept.spread:
                break
            values, swept = trial, again
        return values, swept

    def bound(self, limit: float) -> float:
        """Return the lowest of the lines at a limit; minus infinity if no policy can meet it."""
        bound = min(probe.ceiling + probe.price * limit for probe in self.probes)
        worst = (min(self.problem.reward.min(), 0) - self.problem.ask_cost.max()) * self._steps
        return -np.inf if bound < 1.001 * worst - 1e-300 else bound

    def mix(self, limit: float) -> Mix | None:
        """Return the best mix of neighbouring probes that meets the limit, if any does."""
        margin = limit + 1e-13 * (abs(limit) + (self.per_step is not None) * self._steps)
        under = max(
            (p for p in self.probes if p.use <= margin),
            key=lambda p: (p.use, p.reward),
            default=None,
        )
        over = min(
            (p for p in self.probes if p.use > margin),
            key=lambda p: (p.use, -p.reward),
            default=None,
        )
        if under is None:
            return None
        if over is None or over.reward <= under.reward:
            best = max((p for p in self.probes if p.use <= margin), key=lambda p: p.reward)
            return Mix(best, best, 0.0)
        return Mix(over, under, max(limit - under.use, 0) / (over.use - under.use))

    def solve(self, limit: float, tolerance: float) -> Mix | None:
        """Probe until the best mix is within a relative tolerance of the bound."""
        if not self.probes:
            self.probe(0.0, tolerance / 2, limit if self.steerable else None)
        last_gap = np.inf
        for attempt in range(200):
            mix, bound = self.mix(limit), self.bound(limit)
            gap = np.inf if mix is None else bound - mix.reward
            if (
                mix is not None
                and gap <= tolerance * abs(mix.reward)
                and (tolerance > PRECISION or self._priced(mix))
            ):
                return mix
            if bound == -np.inf or self.watch.over:
                return mix
            price = self._next_price(limit, mix, attempt, gap < last_gap / 3)
            if any(abs(probe.price - price) <= 1e-14 * price for probe in self.probes):
                return mix
            last_gap = gap
            self.probe(price, 0.7 * tolerance)
        return mix

    def _priced(self, mix: Mix) -> bool:
        """Whether the mix's slope is the slope to the right, even where the limit is at a kink."""
        if mix.over is mix.under:
            return min(probe.price for probe in self.probes) == 0
        return mix.weight > 1e-6 or self.bound(mix.over.use / 2 + mix.under.use / 2) - (
            mix.over.reward + mix.under.reward
        ) / 2 <= 100 * PRECISION * abs(mix.reward)

    def _next_price(self, limit: float, mix: Mix | None, attempt: int, going_well: bool) -> float:
        near = min(
            self.probes,
            key=lambda probe: (abs(probe.use - limit), probe.price * np.sign(limit - probe.use)),
        )
        guess = self.clearing_price(near.gain, near.visits, limit) if self.steerable else -1.0
        prices = [probe.price for probe in self.probes]
        if mix is None:  # nothing yet is within the limit
            if guess > max(prices) and attempt < 3:
                return guess + (0.3 * attempt + 0.1) * (guess - max(prices)) + 1e-9 * guess
            unit = np.abs(self.problem.reward).max() / max(
                self.per_ask.max(),
                0 if self.per_step is None else np.abs(self.per_step).max(),
                1e-300,
            )
            return float(max(prices) * (1 + 0.02 * 4 ** min(attempt, 5)) or 0.01 * unit or 1.0)
        if mix.over is mix.under:  # nothing yet is beyond it
            if 0 <= guess < min(prices) and attempt < 3:
                return max(guess - (0.3 * attempt + 0.1) * (min(prices) - guess), 0.0)
            return max(min(prices) * (1 - 0.02 * 4**attempt), 0.0)
        over, under = mix.over, mix.under
        if going_well and np.count_nonzero(over.rule.ask != under.rule.ask) > 8 and 0 < mix.weight:
            # Among many small kinks the curve is smooth, and interpolation beats the crossing.
            if attempt == 0 and over.price < guess < under.price:
                return guess
            weight = 0.5 + (mix.weight - 0.5) * 0.98
            return under.price + weight * (over.price - under.price)
        return (over.reward - under.reward) / (over.use - under.use)

    def narrowed(self, mix: Mix, limit: float) -> Mix:
        """Return a mix of two rules that differ in one state, found on the way between its two."""
        over, under, state = mix.over, mix.under, self.problem.pair_state
        if over is under:
            return mix
        # A rule may be poor where it never goes, so there it defers to the other.
        unseen = [probe.visits <= 1e-12 * probe.visits.sum() for probe in (over, under)]
        over = replace(over, rule=over.rule.but(unseen[0], under.rule, state))
        under = replace(under, rule=under.rule.but(unseen[1], over.rule, state))
        for attempt in range(200):
            differing = np.flatnonzero(over.rule.differs(under.rule, state))
            if len(differing) <= 1 or self.watch.over:
                break
            part = 0.5 if attempt % 3 == 2 else (limit - under.use) / (over.use - under.use)
            sizes = np.cumsum((over.visits + under.visits)[differing])
            count = np.clip(np.searchsorted(sizes, part * sizes[-1]), 1, len(differing) - 1)
            where = np.zeros(len(self._start), dtype=bool)
            where[differing[:count]] = True
            rule = under.rule.but(where, over.rule, state)
            process, cells = self._follow(rule)
            visits = process.solver.visits(
                self._start, under.visits + part * (over.visits - under.visits), _VISITS_TOLERANCE
            )
            reward, use = self._totals(rule, cells, visits)
            between = replace(under, rule=rule, visits=visits, reward=reward, use=use)
            over, under = (between, under) if use > limit else (over, between)
        return Mix(over, under, float(np.clip((limit - under.use) / (over.use - under.use), 0, 1)))

    def policy(self, mix: Mix) -> tuple[Policy, FloatArray]:
        """Return the mix as a policy, and its visits to each pair."""
        problem, (over, under) = self.problem, (mix.over.rule, mix.under.rule)
        actions, state = len(problem.actions), problem.pair_state
        weight = mix.weight * (1 - 1e-13) if mix.weight > 1e-12 else 0.0
        visits = mix.under.visits + weight * (mix.over.visits - mix.under.visits)
        part = np.minimum(ratio(weight * mix.over.visits, visits), 1)
        ask = np.where(over.ask == under.ask, under.ask, np.where(over.ask, part, 1 - part))

        def blend(first: IntArray, second: IntArray, portion: FloatArray) -> FloatArray:
            weights = one_hot(second, actions)
            rows = np.flatnonzero((first != second) & (portion > 0))
            weights[rows] *= 1 - portion[rows, None]
            weights[rows, first[rows]] = portion[rows]
            return weights

        same = over.ask == under.ask
        alone = blend(over.alone, under.alone, np.where(same, part * ~under.ask, under.ask))
        heard = blend(
            over.advised, under.advised, np.where(same, part * under.ask, over.ask)[state]
        )
        if problem.heard.all():
            advised = heard.reshape(problem.shape)
        else:
            advised = np.repeat(one_hot(under.alone, actions)[:, None], len(problem.advice), axis=1)
            if problem.rules.obey:
                advised = one_hot(problem.allowed_advised.argmax(axis=2), actions)
            advised.reshape(-1, actions)[problem.hearing.indices] = heard
        policy = Policy(
            problem.states, problem.advice, problem.actions, ask, alone, advised, problem.steps
        )
        return policy, problem.arrival.T @ visits
