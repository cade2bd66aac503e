"""How much of a fleet to simulate, and for how many episodes. Counted work decides both.

A large fleet is stood for by a proportional *part*, with that share of the capacity. A part of n
units pools its humans less well than the whole, by an amount for each unit that falls at least as
fast as ``1 / sqrt(n)`` (Brown and Smith 2020). So a quarter of the part falls short of the part by
at least as much as the part does of the whole, and the interval is widened by that difference.
"""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from toc_opt.deadline import Deadline
from toc_opt.fleets.dispatching import DispatchRule
from toc_opt.fleets.samples import Sample
from toc_opt.fleets.simulation import Batch, SimulatedKind, run_batch
from toc_opt.fleets.units import UnitModel
from toc_opt.support.arrays import FloatArray, IntArray
from toc_opt.support.parallel import results_in_order

CHOOSING = 0
REPORTING = 1
"""The two streams of luck. A rule that was chosen for its luck on one is measured on the other."""

_PART_UNITS = 2_000
"""A larger fleet is stood for by a part of this size, if its steps are few."""

_FEW_STEPS = 20
_LEAST_PART_SHARE = 0.25
"""With more discounted steps than those, a part is smaller in proportion, down to this share."""

_PART_UNITS_PER_KIND = 40
"""A part has at least so many for each kind, so that rounding hardly changes the mix."""

_QUARTER = 0.25

_FEWEST_EPISODES = 8
"""Student's interval is then within a fifth of the normal one."""

_TRIAL_UNITS = 3_000
"""A trial's episodes have so many units in all, which finds a difference of about 1% of a gain."""

_BATCH_UNITS = 24_000
"""A batch's episodes have at most so many units in all, so that its arrays stay in the cache."""

_MOST_UNIT_STEPS = 3e6
"""The work of one sample, at the length of a trial: a few seconds."""

_WIDTH_PER_GAIN = 0.02
"""The width of interval to aim for, as a share of the most that asking could gain."""


class Simulator:
    """Simulates rules for the units of a fleet, with the same luck for each rule.

    Parameters
    ----------
    prices : ndarray of shape (humans,)
        The settled price of an ask, for the control variate.

    Attributes
    ----------
    share : float
        Of the fleet, that is simulated.
    """

    def __init__(
        self,
        units: Sequence[UnitModel],
        prices: FloatArray,
        deadline: Deadline,
        *,
        seed: int = 0,
        executor: Executor | None = None,
    ) -> None:
        self._kinds = [SimulatedKind.of(unit, prices, deadline) for unit in units]
        self._counts = np.array([unit.count for unit in units])
        self._seed = seed
        self._executor = executor
        steps = max(unit.core.criterion.most_steps for unit in units)
        shrinking = float(np.clip(_FEW_STEPS / steps, _LEAST_PART_SHARE, 1.0))
        most_units = max(round(shrinking * _PART_UNITS), _PART_UNITS_PER_KIND * len(units))
        self.share = min(most_units / int(self._counts.sum()), 1.0)

    @property
    def size(self) -> int:
        """The number of units that are simulated."""
        return int(self._part(self.share).sum())

    @property
    def trial_episodes(self) -> int:
        return max(math.ceil(_TRIAL_UNITS / self.size), _FEWEST_EPISODES)

    @property
    def finest_change(self) -> int:
        """The least number of units or of asks that is still a whole one in a quarter of a part."""
        return 1 if self.share == 1 else math.ceil(1 / (_QUARTER * self.share))

    def is_to_scale(self, capacity: IntArray) -> bool:
        """Return whether no kind and no human is too scarce for a part to stand for the whole."""
        numbers = np.append(self._counts, capacity)
        return bool(numbers[numbers > 0].min() >= self.finest_change)

    def episodes_for(self, trial: Sample, gain: float) -> int:
        """Return how many episodes give a narrow interval, within the work (Stein's two stages)."""
        tried = len(trial.totals)
        affordable = int(_MOST_UNIT_STEPS / (self.size * trial.steps))
        interval = trial.interval()
        width = interval.high - interval.low
        if not (math.isfinite(width) and 0 < gain < math.inf):
            return self.trial_episodes
        needed = tried * (width / (_WIDTH_PER_GAIN * gain)) ** 2
        return max(math.ceil(min(needed, affordable)), self.trial_episodes)

    def trial(self, rule: DispatchRule, capacity: IntArray, deadline: Deadline) -> Sample:
        """Return a few episodes to choose by."""
        return self._run(rule, capacity, self.share, self.trial_episodes, CHOOSING, deadline)

    def measured(
        self, rule: DispatchRule, capacity: IntArray, episodes: int, deadline: Deadline
    ) -> Sample:
        """Return episodes to report, with an allowance for any difference of part and whole."""
        if self.share == 1 or rule.order == "never":
            return self._run(rule, capacity, self.share, episodes, REPORTING, deadline)
        smaller = _QUARTER * self.share
        quarter = self._run(rule, capacity, smaller, episodes, REPORTING, deadline.part(_QUARTER))
        part = self._run(rule, capacity, self.share, episodes, REPORTING, deadline)
        allowance = abs(part.mean - quarter.mean) * (1 - math.sqrt(self.share))
        return replace(part.widened(allowance), cut_short=part.cut_short or quarter.cut_short)

    def difference(
        self, rule: DispatchRule, more: IntArray, fewer: IntArray, deadline: Deadline
    ) -> Sample:
        """Return what a rule gains from one capacity to another, episode by episode."""
        high, low = (
            self._run(rule, capacity, self.share, self.trial_episodes, REPORTING, deadline)
            for capacity in (more, fewer)
        )
        return high.less(low)

    def _part(self, share: float) -> IntArray:
        """Return a share of each kind's count, rounded so that no kind is lost."""
        rounded = np.rint(share * self._counts).astype(int)
        return np.asarray(np.maximum(rounded, self._counts > 0))

    def _batch_sizes(self, episodes: int) -> list[int]:
        """Return the episodes of each batch. The first is small, and alike for every rule."""
        first = min(episodes, self.trial_episodes)
        rest = episodes - first
        if not rest:
            return [first]
        batches = math.ceil(rest / max(_BATCH_UNITS // self.size, _FEWEST_EPISODES))
        return [first] + [max(math.ceil(rest / batches), _FEWEST_EPISODES)] * batches

    def _run(
        self,
        rule: DispatchRule,
        capacity: IntArray,
        share: float,
        episodes: int,
        stream: int,
        deadline: Deadline,
    ) -> Sample:
        counts = self._part(share)
        simulated = int(counts.sum())
        usable = np.minimum(capacity, self._counts.sum())
        jobs = [
            Batch(
                kinds=self._kinds,
                rule=rule,
                counts=counts,
                capacity=usable * simulated / self._counts.sum(),
                episodes=size,
                pooled=episodes,
                seed=(self._seed, stream, number),
                is_trial=stream == CHOOSING,
            )
            for number, size in enumerate(self._batch_sizes(episodes))
        ]
        executor = self._executor if len(jobs) > 1 else None
        samples = list(results_in_order(run_batch, jobs, deadline, executor))
        finished = [sample for sample in samples if not sample.cut_short]
        if not finished:
            return samples[0] if samples else run_batch(jobs[0], deadline)
        return replace(Sample.pooled(finished), cut_short=len(finished) < len(jobs))
