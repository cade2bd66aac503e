"""Choosing the conditions of a list of rules, given what each choice gains in each state."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from toc_opt.deadline import Deadline
from toc_opt.solvers.plain_rules.conditions import Condition, first_met, holds
from toc_opt.solvers.plain_rules.gains import Gains
from toc_opt.solvers.plain_rules.splits import Bins, Splits
from toc_opt.support.arrays import BoolArray, FloatArray

_MOST_FACTORS = 3  # a longer condition is no longer plain
_BEAM = 3  # the conditions that are narrowed further, for each of the two reasons to keep one
_SUM_ROUNDING = 1e-13  # the relative error of a sum over many states
_TAG_RANGE = 2**28  # sums of such whole numbers are exact, and two regions' hardly ever agree

# The columns that follow a state's gains: what it earns without the new rule, the most that the
# rule could add to that, one, and a random tag, whose sum tells regions apart.
_OTHERWISE, _ROOM, _COUNT, _TAG = range(-4, 0)


class _Narrowing(NamedTuple):
    condition: Condition
    gain: float
    tag: float


class _Narrowings:
    """All the conditions that add one test to one of a beam, with what their rules would gain."""

    def __init__(self, beam: Sequence[Condition], splits: Sequence[Splits], gains: Gains) -> None:
        self._beam = beam
        self._splits = splits
        totals = np.concatenate([split.totals for split in splits], axis=2)
        self.gain = gains.best_gain(totals[:_OTHERWISE]) - totals[_OTHERWISE]
        self.room = totals[_ROOM]
        self.density = self.room / np.sqrt(np.maximum(totals[_COUNT], 1))
        self.tag = totals[_TAG]
        self.available = np.ones(self.gain.shape, dtype=bool)

    def close(self, region: int, permitted: Sequence[bool]) -> None:
        """Leave a condition of the beam only the tests of some features."""
        tests = [split.count for split in self._splits]
        self.available[region] &= np.repeat(permitted, tests)

    def best(self, score: FloatArray) -> _Narrowing | None:
        """Return the available condition of the highest score, in its plainest wording."""
        if not self.available.any():
            return None
        # Conditions with one tag cover the same states, and the first of them is the plainest.
        tag = self.tag.flat[np.where(self.available, score, -np.inf).argmax()]
        first = int((self.available & (self.tag == tag)).argmax())
        region, test = divmod(first, self.tag.shape[1])
        gain = float(self.gain[region, test])
        for split in self._splits:
            if test < split.count:
                break
            test -= split.count
        feature = split.bins.feature
        allowed = split.passing(region, test) & self._beam[region].get(feature, True)
        return _Narrowing(self._beam[region] | {feature: allowed}, gain, tag)


class ConditionFitter:
    """Grows a list from its last rule, and then refits each condition given the others."""

    def __init__(self, bins: Sequence[Bins], gains: Gains, deadline: Deadline) -> None:
        self.bins = [own for own in bins if own.count > 1]
        self.gains = gains
        self.deadline = deadline
        self.states = len(gains.amounts)
        amounts = gains.amounts.reshape(self.states, -1)
        self._own_best = gains.best_gain(np.ascontiguousarray(amounts.T))
        self._noise = _SUM_ROUNDING * np.abs(amounts).sum()
        self._columns = np.hstack([amounts, np.ones((self.states, -_OTHERWISE))])
        self._columns[:, _TAG] = np.random.default_rng(0).integers(1, _TAG_RANGE, self.states)
        self._first_bin = np.cumsum([0, *(own.count for own in self.bins)])
        self._state_bins = np.empty((self.states, len(self.bins)), dtype=np.int32)
        for at, own in enumerate(self.bins):
            self._state_bins[:, at] = own.of_state + self._first_bin[at]

    def fitted(self, most: int, start: Sequence[Condition]) -> list[Condition]:
        """Return at most so many conditions, grown from some."""
        conditions = list(start)
        everywhere = np.ones(self.states, dtype=bool)
        while len(conditions) < most:
            new = self._best_condition(everywhere, self._earned(conditions))
            if new is None:
                break
            conditions.insert(0, new)
        for at in reversed(range(len(conditions) - 1)):
            free = first_met(conditions, self.states) >= at
            new = self._best_condition(free, self._earned(conditions, first=at + 1))
            if new is None:
                continue
            trial = [*conditions[:at], new, *conditions[at + 1 :]]
            if self._earned(trial).sum() > self._earned(conditions).sum() + self._noise:
                conditions = trial
        return conditions

    def _earned(self, conditions: Sequence[Condition], first: int = 0) -> FloatArray:
        """Return each state's gain, were the rules before `first` passed over."""
        rule = first_met(conditions, self.states)
        earned = np.zeros(self.states)
        for at in reversed(range(first, len(conditions))):
            under_rule = self.gains.under_best((rule == at).astype(float))
            earned = np.where(holds(conditions[at], self.states), under_rule, earned)
        return earned

    def _best_condition(self, free: BoolArray, otherwise: FloatArray) -> Condition | None:
        """Return the condition whose rule gains most among the `free` states, if any gains.

        The beam keeps those that gain most, and those in which the room to gain is densest.
        """
        self._columns[:, _OTHERWISE] = otherwise
        self._columns[:, _ROOM] = self._own_best - otherwise
        beam = [Condition()] if self.bins else []
        tags = [float(self._columns[:, _TAG] @ free)]
        best = None
        to_beat = self._noise
        for _ in range(_MOST_FACTORS + sum(own.feature.counter for own in self.bins)):
            if not beam or self.deadline.passed:
                break
            narrowings = self._narrowings(beam, free)
            for tag in (0.0, *tags):
                narrowings.available &= narrowings.tag != tag
            leader = narrowings.best(narrowings.gain)
            if leader is not None and leader.gain > to_beat:
                best = leader.condition
                to_beat = leader.gain + self._noise
            narrowings.available &= narrowings.room > to_beat
            beam = []
            scores = [narrowings.gain] * _BEAM + [narrowings.density] * _BEAM
            for score in scores:
                if (kept := narrowings.best(score)) is None:
                    break
                narrowings.available &= narrowings.tag != kept.tag
                beam.append(kept.condition)
                tags.append(kept.tag)
        return best

    def _narrowings(self, beam: Sequence[Condition], free: BoolArray) -> _Narrowings:
        regions = [free & holds(condition, self.states) for condition in beam]
        sums = self._bin_sums(np.column_stack(regions))
        gain = self.gains.best_gain(sums[:_OTHERWISE]) - sums[_OTHERWISE]
        # The bins of any one feature add up to the whole region.
        by_region = sums[:_OTHERWISE, :, : self.bins[0].count].sum(axis=2)
        chosen = self.gains.chosen(by_region.T)
        fit = np.einsum("rc,crb->rb", chosen, sums[:_OTHERWISE]) - sums[_OTHERWISE]
        splits = []
        for own, first in zip(self.bins, self._first_bin, strict=False):
            part = slice(first, first + own.count)
            splits.append(own.splits(sums[:, :, part], gain[:, part], fit[:, part]))
        narrowings = _Narrowings(beam, splits, self.gains)
        for region, condition in enumerate(beam):
            if sum(not feature.counter for feature in condition) >= _MOST_FACTORS:
                features = (own.feature for own in self.bins)
                permitted = [feature.counter or feature in condition for feature in features]
                narrowings.close(region, permitted)
        return narrowings

    def _bin_sums(self, inside: BoolArray) -> FloatArray:
        """Return the sums by (column, region, bin), given which (state, region) belong together."""
        regions = inside.shape[1]
        bins = int(self._first_bin[-1])
        state, region = np.divmod(np.flatnonzero(inside).astype(np.int32), np.int32(regions))
        rows = (self._state_bins.take(state, axis=0) + bins * region[:, None]).ravel()
        first = np.zeros(self.states + 1, dtype=np.int32)
        first[1:] = np.cumsum(np.bincount(state, minlength=self.states)) * len(self.bins)
        shape = (regions * bins, self.states)
        in_bin = sparse.csc_array((np.ones(len(rows)), rows, first), shape=shape)
        return np.ascontiguousarray((in_bin @ self._columns).T).reshape(-1, regions, bins)
