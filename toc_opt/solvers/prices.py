"""Solving a fresh problem with one constraint by searching for that constraint's price.

At a fixed price the problem is an ordinary MDP over states, which policy iteration solves. Its
optimum is a line over the limit that no feasible policy can beat, and its policy is a point under
all such lines. Two policies that straddle the limit mix, in occupation, to meet it.
"""

from dataclasses import dataclass, replace

import numpy as np

from toc_opt.arrays import FloatArray, IntArray, one_hot, ratio
from toc_opt.policies.policy import Policy
from toc_opt.solvers.probes import PRECISION, VISITS_TOLERANCE, Probe, Prober


@dataclass(frozen=True, eq=False)
class Mix:
    """The policy that takes `weight` of its occupation from `over`, and the rest from `under`."""

    over: Probe
    under: Probe
    weight: float

    @property
    def reward(self) -> float:
        return self.under.reward + self.weight * (self.over.reward - self.under.reward)


class PriceSearch(Prober):
    """Chooses the prices to probe. Probes are kept, so that other limits can reuse them."""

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
        aim = limit
        if mix is None or mix.over is mix.under:  # aim a state or so past the limit, to straddle it
            past = (0.04 * abs(near.use - limit) + near.visits.mean()) * 4.0 ** min(attempt, 3)
            aim += past if mix else -past
        guess = self.clearing_price(near.gain, near.visits, aim) if self.steerable else -1.0
        prices = [probe.price for probe in self.probes]
        if mix is None:  # nothing yet is within the limit
            if guess > max(prices) and attempt < 3:
                return guess * (1 + 1e-9)
            unit = np.abs(self.problem.reward).max() / max(
                self.per_ask.max(),
                0 if self.per_step is None else np.abs(self.per_step).max(),
                1e-300,
            )
            return float(max(prices) * (1 + 0.02 * 4 ** min(attempt, 5)) or 0.01 * unit or 1.0)
        if mix.over is mix.under:  # nothing yet is beyond it
            if 0 <= guess < min(prices) and attempt < 3:
                return guess * (1 - 1e-9)
            return max(min(prices) * (1 - 0.02 * 4**attempt), 0.0)
        over, under = mix.over, mix.under
        if going_well and np.count_nonzero(over.rule.ask != under.rule.ask) > 8 and mix.weight > 0:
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
                self._start, under.visits + part * (over.visits - under.visits), VISITS_TOLERANCE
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
