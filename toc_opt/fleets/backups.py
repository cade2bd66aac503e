"""A unit's values when its later asks have prices, or are granted only now and then.

This is the point-based backup of Pineau, Gordon and Thrun (2003), at some beliefs for each state
and for all states at once. With ``alpha`` the next step's vectors, signal h and action x give::

    vector(u) = says(h | u) (reward(u, x) + discount sum_{s', u'} move(s', u' | u, x) alpha(s', u'))

where each next state s' takes the vector that is best at the belief that it leaves. Where hidden
values are drawn afresh there is one belief for each state, and the backup is Bellman's, exactly.
Unlike the POMDP planner it proves nothing, which lets the terms of asking change at each step.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import sparse

from toc_opt.core.mdp_solver import optimise
from toc_opt.core.queries import NOBODY
from toc_opt.core.streams import Stream
from toc_opt.core.world import World
from toc_opt.deadline import Deadline
from toc_opt.errors import NoValueError
from toc_opt.fleets.tracking import NO_MOVE, Landings, Tracker
from toc_opt.fleets.units import UnitModel
from toc_opt.support.arrays import FloatArray, IntArray, csr, entry_rows, typical

_MOST_POINTS = 32
_FEWEST_POINTS = 3
_SCORES_PER_BACKUP = 1_500_000
"""Each state gets as many beliefs as keep a backup to so many products of belief and vector."""

_SAMPLES = 8000
_WALK_LENGTHS = 40, 160
"""Beliefs are sampled along walks of twice the steps that count, within these limits."""

_EXPLORATION = 0.1
"""The chance that a walk takes a random action."""

_BELIEF_DIGITS = 2
"""Sampled beliefs that agree to so many decimals count as one."""

_SETTLED = 3e-3
"""Backups stop once the values change alike, to within this share of a usual gain."""

_PATIENCE = 3
"""Exact backups with a discount always settle further. Point-based ones that have not done so in
this many are going round a cycle, within their own error."""

_MOST_BACKUPS = 2000
_MOST_SCORES = 1e8
"""Backups also stop at either count, since without a discount values may never settle."""

_GUESS_TOLERANCE = 1e-6


class Terms(NamedTuple):
    """For each query, its price and the chance that it is granted if wanted."""

    price: FloatArray
    chance: FloatArray


class Stage(NamedTuple):
    """The best vector and action at each state, signal and point, as in `UnitValues`."""

    vectors: FloatArray
    action: IntArray


class Steady(NamedTuple):
    """The stage that repeats for ever, about the value from the start, and the size of a gain."""

    stage: Stage
    value: float
    usual_gain: float
    alpha: FloatArray


class Backups:
    """Backups of one kind of unit. An `effort` multiplies their work, by adding beliefs.

    Attributes
    ----------
    points : ndarray of shape (states, points, width)
        The beliefs of each state, the most common first.
    visits : ndarray of shape (states,)
        The share of the sampled steps in each state.
    """

    def __init__(self, unit: UnitModel, deadline: Deadline, *, effort: float = 1.0) -> None:
        core = unit.core
        self.unit = unit
        self.tracker = Tracker.of(unit)
        self._landings = Landings.of(core)
        self._reward = self._landings.by_state(_heard_reward(unit))
        source, self._target, matrices = self._landings.edges(_heard_moves(unit))
        edges = len(source)
        self._discounted = core.criterion.discount * matrices.transpose(0, 2, 1).copy()
        self._by_choice = csr(1.0, source, np.arange(edges), (core.open_action.size, edges))
        self._closed = np.where(core.open_action, 0.0, -np.inf)[..., None]

        state, belief = self._walks(deadline)
        self.visits = np.bincount(state, minlength=len(core.states)) / len(state)
        affordable = min(np.sqrt(_SCORES_PER_BACKUP / max(edges, 1)), _MOST_POINTS)
        count = max(int(affordable * np.sqrt(effort)), _FEWEST_POINTS)
        self.points = _points(self.tracker, state, belief, count)
        self._arrivals = self.points[source // core.open_action[0].size] @ matrices
        scores_per_backup = max(edges, 1) * self.points.shape[1] ** 2
        self._most_backups = min(_MOST_BACKUPS, int(effort * _MOST_SCORES / scores_per_backup) + 1)

    def stage(self, alpha: FloatArray) -> Stage:
        """Return the best way to act after each signal, given the next step's vectors."""
        states, points, width = alpha.shape
        onward = alpha[self._target]
        if points > 1:
            best = (self._arrivals @ onward.transpose(0, 2, 1)).argmax(axis=2)
            onward = alpha.reshape(-1, width).take(best + points * self._target[:, None], axis=0)
        ahead = self._by_choice @ (onward @ self._discounted).reshape(-1, points * width)
        vectors = (
            ahead.reshape(*self._reward.shape[:3], points, width) + self._reward[:, :, :, None]
        )
        worth = np.einsum("shxpu,spu->shxp", vectors, self.points)
        action = (self._with_unheard(worth) + self._closed).argmax(axis=2)
        chosen = np.take_along_axis(vectors, action[:, :, None, :, None], axis=2)
        return Stage(chosen.reshape(states, -1, points, width), action)

    def _with_unheard(self, worth: FloatArray) -> FloatArray:
        """Return the worth of each action, where advice that is never given counts as silence."""
        core = self.unit.core
        if core.possible.all():
            return worth
        label = np.arange(core.shape[2]) % len(core.actions)
        silent = (worth + self._closed)[:, NOBODY].take(core.layered_action[NOBODY, label], axis=1)
        return np.where(core.possible[:, :, None, None], worth, np.nan_to_num(silent[:, None]))

    def gains(self, stage: Stage, price: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return what each query adds to asking nobody: as vectors, and at each one's point."""
        membership = self.unit.core.queries.membership
        vectors = np.einsum("shpu,hq->sqpu", stage.vectors, membership)
        added = vectors - vectors[:, NOBODY, None] - price[:, None, None]
        gain = np.einsum("sqpu,spu->sqp", added, self.points)
        return added, gain * self.tracker.open_query[:, :, None]

    def before_asking(self, stage: Stage, terms: Terms) -> FloatArray:
        """Return the vectors of a unit that makes the best of the asks that it is granted."""
        added, gain = self.gains(stage, terms.price)
        order = np.argsort(-gain, axis=1)
        chance = terms.chance[order] * (np.take_along_axis(gain, order, axis=1) > 0)
        made = chance.copy()
        made[:, 1:] *= np.cumprod(1 - chance, axis=1)[:, :-1]  # no better ask was granted
        added = np.take_along_axis(added, order[..., None], axis=1)
        return np.asarray(stage.vectors[:, NOBODY] + np.einsum("sqp,sqpu->spu", made, added))

    def steady(self, terms: Terms, deadline: Deadline, start: Steady | None = None) -> Steady:
        """Return the values if these terms hold for ever. Those of other terms may be the start.

        Only differences between values matter, so they need only change alike. An episode's end
        is one more value, which never changes.
        """
        core = self.unit.core
        alpha = self._guess(terms, deadline, start)
        may_cycle = self.tracker.width > 1 and core.criterion.discount < 1
        spreads = []
        for _ in range(self._most_backups):
            stage = self.stage(alpha)
            change = self.before_asking(stage, terms) - alpha
            alpha = alpha + (change / 2 if core.criterion.average else change)  # damps cycles
            rise = np.einsum("spu,spu->sp", change, self.points)
            spread = np.ptp(np.append(rise, 0.0) if core.ending.nnz else rise)
            usual_gain = self._usual_gain(stage)
            spreads.append(spread)
            cycles = may_cycle and len(spreads) - np.argmin(spreads) > _PATIENCE
            if spread <= _SETTLED * usual_gain or cycles or deadline.passed:
                break
        return Steady(stage, self._at_start(alpha, rise), usual_gain, alpha)

    def _at_start(self, alpha: FloatArray, rise: FloatArray) -> float:
        """Return about the value from the start, if the values go on rising as they last did."""
        core = self.unit.core
        criterion = core.criterion
        mean_rise = float(self.visits @ rise.mean(axis=1))
        if criterion.average:
            return mean_rise
        start = self._landings.by_state(core.start)
        value = float(np.einsum("spu,su->sp", alpha, start).max(axis=1).sum())
        if core.ending.nnz:
            return value
        return value + mean_rise * criterion.discount * criterion.most_steps

    def _usual_gain(self, stage: Stage) -> float:
        """Return the size of a usual gain, or if there is none a small share of a usual reward."""
        gain = self.gains(stage, np.zeros(len(self.unit.core.queries)))[1]
        reward = typical(self._reward)
        return max(typical(gain), _SETTLED * reward)

    def _guess(self, terms: Terms, deadline: Deadline, start: Steady | None) -> FloatArray:
        """Return the start's values, or those with nothing hidden, which are a fresh unit's own."""
        if start is not None and self.tracker.width > 1:
            return start.alpha
        values = self._seen_values(terms.price, deadline)
        return np.repeat(values[:, None], self.points.shape[1], axis=1)

    def _seen_values(self, price: FloatArray, deadline: Deadline) -> FloatArray:
        core = self.unit.core
        values = np.zeros(len(core.start))
        reward = core.reward + Stream(by_query=-price[None, :])
        with suppress(NoValueError):  # the backups then start from zero
            values = optimise(core.mdp, reward, deadline, _GUESS_TOLERANCE).values
        return self._landings.by_state(np.where(np.isfinite(values), values, 0.0))

    def _walks(self, deadline: Deadline) -> tuple[IntArray, FloatArray]:
        """Return the states and beliefs along walks that ask seldom or often, and act sensibly."""
        core = self.unit.core
        tracker = self.tracker
        random = np.random.default_rng(0)
        world = World(core)
        ahead = self._seen_values(np.zeros(len(core.queries)), deadline)[self._target]
        onward = self._by_choice @ np.einsum("ev,evu->eu", ahead, self._discounted)
        worth = self._reward + onward.reshape(self._reward.shape)
        steps = np.inf if core.criterion.average else core.criterion.most_steps
        length = int(np.clip(2 * steps, *_WALK_LENGTHS))
        starts = core.initial / core.initial.sum()
        walkers = _SAMPLES // length
        asking = np.linspace(0, 1, walkers) ** 2

        pair = np.full(walkers, core.pairs)
        belief = np.zeros((walkers, tracker.width))
        move = np.full(walkers, NO_MOVE)
        states = []
        beliefs = []
        for _ in range(length):
            ended = pair >= core.pairs
            pair[ended] = random.choice(core.pairs, np.count_nonzero(ended), p=starts)
            state = core.pair_state[pair].astype(int)
            belief = tracker.arrived(belief, np.where(ended, NO_MOVE, move), state)
            states.append(state)
            beliefs.append(belief)
            query = random.integers(NOBODY + 1, len(core.queries), walkers)
            query *= (random.random(walkers) < asking) & core.open_query[state, query]
            signal = world.signal(pair, query, random)
            score = np.einsum("nxu,nu->nx", worth[state, signal], belief)
            explores = random.random((walkers, 1)) < _EXPLORATION
            score = np.where(explores, random.random(score.shape), score)
            action = (score + self._closed[state, signal, :, 0]).argmax(axis=1)
            belief = tracker.heard(belief, state, signal)
            move = state * tracker.actions + action
            pair = world.move(pair, action, random)
        return np.concatenate(states), np.concatenate(beliefs)


def _heard_reward(unit: UnitModel) -> FloatArray:
    """Return each signal's chance times the reward, of shape (landings, signals, actions)."""
    core = unit.core
    _, signals, actions = core.shape
    pair, signal, action = np.ogrid[: core.pairs, :signals, :actions]
    query = core.queries.of_signal[signal]
    reward = core.reward.at(pair, core.pair_state[pair], query, signal, action)
    heard = (reward * core.says[:, :, None]).reshape(core.pairs, -1)
    return np.asarray(core.arrival @ heard).reshape(-1, signals, actions)


def _heard_moves(unit: UnitModel) -> sparse.csr_array:
    """Return each signal's chance times the open moves, in rows by landing, signal and action."""
    core = unit.core
    _, signals, actions = core.shape
    audible = core.says != 0
    pair, signal, action = np.nonzero(core.open_action[core.pair_state] & audible[:, :, None])
    chance = core.says[pair, signal]
    if core.draw is not None:
        chance = chance * core.draw[pair]
    row = (core.landing[pair].astype(int) * signals + signal) * actions + action
    shape = len(core.start) * signals * actions, core.pairs * actions
    return csr(chance, row, pair * actions + action, shape) @ core.transition


def _points(tracker: Tracker, state: IntArray, belief: FloatArray, count: int) -> FloatArray:
    """Return some beliefs for each state: its usual one, the sampled ones, and then certainties.

    The sampled ones are drawn in proportion to how often they were met.
    """
    states, width = tracker.usual.shape
    if width == 1:
        return np.ones((states, 1, 1))
    certain = np.eye(width)[np.arange(count - 1, -1, -1) % width]
    is_padding = (tracker.usual @ certain.T == 0)[:, :, None]
    points = np.where(is_padding, tracker.usual[:, None], certain)
    points[:, 0] = tracker.usual

    shuffled = np.random.default_rng(0).permutation(len(state))
    keys = np.column_stack([state, belief.round(_BELIEF_DIGITS)])[shuffled]
    distinct = shuffled[np.sort(np.unique(keys, axis=0, return_index=True)[1])]
    by_state = csr(1.0, state[distinct], np.arange(len(distinct)), (states, len(distinct)))
    own_state = entry_rows(by_state)
    place = 1 + np.arange(len(distinct)) - by_state.indptr[own_state]
    fits = place < count - min(width, count // 4)  # which leaves room for certainties
    points[own_state[fits], place[fits]] = belief[distinct[by_state.indices[fits]]]
    return points
