"""Running episodes of a fleet side by side, with the engine that a dispatcher uses.

Each kind draws from a stream of its own at each step, so that two runs with one seed meet the same
luck, whatever they choose. All amounts are maximised rewards.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from toc_opt.core.queries import NOBODY
from toc_opt.core.world import World
from toc_opt.deadline import Deadline
from toc_opt.fleets.control import ControlVariate
from toc_opt.fleets.dispatching import ENDED, DispatchRule, Engine
from toc_opt.fleets.samples import Sample
from toc_opt.fleets.units import NO_HUMAN, UnitModel
from toc_opt.support.arrays import FloatArray, IntArray

MOST_STEPS = 20_000
"""An episode is cut here whatever is left of it, and the interval allows for the rest."""

_TAIL_PER_ERROR = 0.5
"""An episode is cut once the range of its tail is this share of the standard error. That widens
the interval by an eighth."""

_NEGLIGIBLE_TAIL = 1e-7
"""Of the total or of its known part, which is enough where there is no noise."""

_ROUNDING = 1e-12
"""Of the known part of a total, which the advantages may all but cancel."""

_NEGLIGIBLE_WEIGHT = 1e-18
"""Of a step, which is enough where the total is zero as well."""

_TRIAL_WEIGHT = 0.01
"""A trial only compares rules, so it stops once this weight is left, and takes the rest as seen."""

_AVERAGE_STEPS = (240, 8_000)
_STEPS_PER_SWEEP = 8
"""Under the average, an episode lasts so many times as long as a unit takes to forget its start,
within those limits. Only its second half is measured."""


@dataclass(frozen=True, eq=False)
class SimulatedKind:
    """All that it takes to simulate the units of one kind."""

    unit: UnitModel
    world: World
    control: ControlVariate

    @classmethod
    def of(cls, unit: UnitModel, prices: FloatArray, deadline: Deadline) -> "SimulatedKind":
        return cls(unit, World(unit.core), ControlVariate.of(unit, prices, deadline))


@dataclass(frozen=True, eq=False, kw_only=True)
class Batch:
    """Some episodes of a fleet, or of a part that stands for it.

    Attributes
    ----------
    counts : ndarray of shape (kinds,)
        The units that are simulated. Each stands for an equal share of its kind's count.
    capacity : ndarray of shape (humans,)
        The mean for those units. A fraction is given as a whole ask on that share of the steps.
    episodes : int
    pooled : int
        The episodes of all the batches whose mean will be taken.
    seed : tuple of int
    is_trial : bool
        Whether the episodes are only to choose by, and so may be shorter.
    """

    kinds: Sequence[SimulatedKind]
    rule: DispatchRule
    counts: IntArray
    capacity: FloatArray
    episodes: int
    pooled: int
    seed: tuple[int, ...]
    is_trial: bool


class _Units:
    """The simulated units of one kind in every episode, flattened from (episodes, count)."""

    def __init__(self, batch: Batch, position: int) -> None:
        kind = batch.kinds[position]
        count = int(batch.counts[position])
        first = int(batch.counts[:position].sum())
        self.columns = slice(first, first + count)
        self.stands_for = kind.unit.count / count
        self.control = kind.control
        self.core = kind.unit.core
        self._world = kind.world
        self._shape = (batch.episodes, count)
        self._seed = (*batch.seed, position)
        self._plain_states = len(kind.unit.states)

        # The last entry is that of `NO_HUMAN`.
        self._query_of_human = np.full(len(batch.capacity) + 1, NOBODY)
        self._query_of_human[kind.unit.query_human] = np.arange(len(self.core.queries))
        self._live = np.ones(batch.episodes * count, dtype=bool)
        self._random = self._stream(0)
        self._arrive(self._world.start(len(self._live), self._random))

    def _stream(self, number: int) -> np.random.Generator:
        return np.random.default_rng((*self._seed, number))

    def _arrive(self, reached: IntArray) -> None:
        """Put the units at some pairs. One that has ended idles at the first, and still draws."""
        self._live &= reached < self.core.pairs
        self._pair = reached * self._live
        self._state = self.core.pair_state.take(self._pair).astype(np.intp)

    def live(self) -> FloatArray:
        """Return how many units of the whole fleet have not ended, in each episode."""
        return np.asarray(self.stands_for * self._live.reshape(self._shape).sum(axis=1))

    def states(self) -> IntArray:
        """Return what the dispatcher sees."""
        return np.where(self._live, self._state % self._plain_states, ENDED).reshape(self._shape)

    def hear(self, step: int, humans: IntArray) -> IntArray:
        """Return the signal of each unit, given whom it asks."""
        self._random = self._stream(1 + step)
        self._query = self._query_of_human[humans.ravel()]
        return self._world.signal(self._pair, self._query, self._random).reshape(self._shape)

    def move(self, actions: IntArray) -> FloatArray:
        """Take the step, and return its advantage for the whole kind in each episode."""
        action = actions.ravel() * self._live
        advantage = self.control.advantage(self._pair, self._state, self._query, action)
        advantage *= self._live
        self._arrive(self._world.move(self._pair, action, self._random))
        return np.asarray(self.stands_for * advantage.reshape(self._shape).sum(axis=1))


class _Episodes:
    """A batch under way.

    Attributes
    ----------
    start : float
        The part of each total that is known without simulating.
    """

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.groups = [_Units(batch, at) for at, count in enumerate(batch.counts) if count]
        self.start = sum(kind.unit.count * kind.control.start for kind in batch.kinds)
        kind_of_unit = np.repeat(np.arange(len(batch.counts)), batch.counts)
        self._engine = Engine(batch.rule, kind_of_unit, copies=batch.episodes)
        self._stands_for = np.concatenate(
            [np.full(len(kind_of_unit[group.columns]), group.stands_for) for group in self.groups]
        )
        self._phase = np.random.default_rng(batch.seed).random((batch.episodes, 1))
        self._asks = np.zeros(len(batch.capacity))
        self._steps = 0.0

    def _capacity_at(self, step: int) -> IntArray:
        """Return each episode's whole capacity, whose mean at every step is the batch's."""
        whole, fraction = np.divmod(self.batch.capacity, 1)
        keeps_turns = self.batch.rule.order == "rota"  # which a changing capacity would shuffle
        phase = self._phase if keeps_turns else (self._phase + step * fraction) % 1
        extra = phase < fraction
        return np.asarray(whole + extra, dtype=np.int64)

    def take_step(self, step: int, weight: float) -> FloatArray:
        """Return the fleet's advantage in each episode. Asks are tallied with this weight."""
        states = np.hstack([group.states() for group in self.groups])
        humans = self._engine.ask(states, self._capacity_at(step))
        signals = np.hstack([group.hear(step, humans[:, group.columns]) for group in self.groups])
        actions = self._engine.act(signals)

        episode, unit = np.nonzero(humans != NO_HUMAN)
        asks = np.bincount(humans[episode, unit], self._stands_for[unit], len(self._asks))
        self._asks += weight * asks
        self._steps += weight * np.count_nonzero((states != ENDED).any(axis=1))
        by_kind = [group.move(actions[:, group.columns]) for group in self.groups]
        return np.asarray(np.sum(by_kind, axis=0))

    def mean_asks(self) -> FloatArray:
        return self._asks / (self._steps or 1.0)

    def range_ahead(self) -> tuple[float, float]:
        """Return the least and the most that the advantages from now on can sum to, in the mean."""
        least = 0.0
        most = 0.0
        for group in self.groups:
            live = float(group.live().mean())
            steps = group.core.criterion.most_steps
            if live and group.control.least:
                least += live * steps * group.control.least
            if live and group.control.most:
                most += live * steps * group.control.most
        if math.isfinite(least) and math.isfinite(most):
            return least, most
        return -math.inf, math.inf


def run_batch(batch: Batch, deadline: Deadline) -> Sample:
    """Return each episode's total. At least one step is taken, even if time is up."""
    episodes = _Episodes(batch)
    if batch.kinds[0].unit.core.criterion.average:
        return _long_run_means(episodes, deadline)
    return _totals(episodes, deadline)


def _totals(episodes: _Episodes, deadline: Deadline) -> Sample:
    """Return discounted totals, with the steps that were not run taken to be like the last."""
    batch = episodes.batch
    discount = batch.kinds[0].unit.core.criterion.discount
    totals = np.full(batch.episodes, episodes.start, dtype=float)
    weight = 1.0
    least_weight = _TRIAL_WEIGHT if batch.is_trial else _NEGLIGIBLE_WEIGHT
    for step in range(MOST_STEPS):
        advantage = episodes.take_step(step, weight)
        totals += weight * advantage
        weight *= discount
        least, most = episodes.range_ahead()
        error = totals.std() / math.sqrt(batch.pooled)
        size = max(abs(totals.mean()), abs(episodes.start))
        negligible = max(_TAIL_PER_ERROR * error, _NEGLIGIBLE_TAIL * size)
        is_done = weight * (most - least) <= negligible or weight < least_weight
        if is_done or deadline.passed:
            break

    like_the_last = advantage.mean() / (1 - discount) if discount < 1 else 0.0
    tail = float(np.clip(like_the_last, least, most))
    if batch.is_trial and is_done:
        least = tail
        most = tail
    rounding = _ROUNDING * abs(episodes.start)
    return Sample(
        totals=totals + weight * tail,
        below=weight * (tail - least) + rounding,
        above=weight * (most - tail) + rounding,
        asks=episodes.mean_asks(),
        steps=step + 1,
        cut_short=not is_done and deadline.passed,
    )


def _long_run_means(episodes: _Episodes, deadline: Deadline) -> Sample:
    """Return the means of each episode's second half, allowing for any drift since its start."""
    sweeps = max(group.control.sweeps for group in episodes.groups)
    steps = int(np.clip(_STEPS_PER_SWEEP * sweeps, *_AVERAGE_STEPS))
    half = steps // 2
    totals = np.zeros(episodes.batch.episodes)
    means = []
    for step in range(steps):
        is_measured = step >= half
        advantage = episodes.take_step(step, weight=float(is_measured))
        totals += is_measured * advantage
        means.append(advantage.mean())
        if deadline.passed:
            least, most = episodes.range_ahead()
            return Sample(
                totals=advantage,
                below=max(means[-1] - least, 0.0),
                above=max(most - means[-1], 0.0),
                asks=episodes.mean_asks(),
                steps=step + 1,
                cut_short=True,
            )
    drift = abs(float(np.mean(means[half:]) - np.mean(means[half // 2 : half])))
    return Sample(
        totals=totals / (steps - half),
        below=drift,
        above=drift,
        asks=episodes.mean_asks(),
        steps=steps,
    )
