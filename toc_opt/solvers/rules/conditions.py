"""Choosing the conditions of a list of rules, given what each choice gains in each state.

The first rule whose condition holds applies, and the last has none. A condition tests a few
*features*, such as the factors of the state and the asks made so far.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from toc_opt.arrays import BoolArray, FloatArray, IntArray, one_hot
from toc_opt.core.queries import Queries
from toc_opt.deadline import Deadline
from toc_opt.tables.table import Labels

_MOST_FACTORS = 3
_MOST_LISTED = 4
_BEAM = 3


@dataclass(frozen=True, eq=False)
class Feature:
    """A value for each state. A test of a `counter` does not use up a rule's few tests."""

    name: str
    values: Labels
    counter: bool = False

    @cached_property
    def ranks(self) -> IntArray | None:
        """Each value's place by size, if they differ only in a number, as "level 2" might."""
        parts = [
            re.fullmatch(r"(\D*?)((?<!\w)-)?(\d+(?:\.\d+)?)(\D*)", x) for x in self.values.names
        ]
        matches = [part for part in parts if part]
        if len(matches) < len(parts) or len({part.group(1, 4) for part in matches}) > 1:
            return None
        return np.argsort(np.argsort([float((part[2] or "") + part[3]) for part in matches]))

    def tests(self, sums: FloatArray, gains: FloatArray) -> tuple[FloatArray, list["_Test"]]:
        """Return plain tests and the sums over each, given each value's own sums and gain."""
        keen, totals = np.argsort(-gains, kind="stable").tolist(), []
        tests: list[_Test] = []
        if self.ranks is not None:
            below = np.cumsum(sums[np.argsort(self.ranks)], axis=0)
            totals += [below[:-1], below[-1] - below[:-1]]
            tests += [range(cut) for cut in range(1, len(sums))]
            tests += [range(cut, len(sums)) for cut in range(1, len(sums))]
        counts = range(1, min(_MOST_LISTED, len(keen) - 1) + 1)
        lists = [[at] for at in keen[1:_BEAM]] + [keen[:count] for count in counts]
        lists += [keen[:-count] for count in counts]
        return np.vstack([*totals, *(sums[x].sum(axis=0) for x in lists)]), [*tests, *lists]

    def passing(self, test: "_Test") -> BoolArray:
        """Return which values pass a test."""
        if isinstance(test, range) and self.ranks is not None:
            return np.asarray((self.ranks >= test.start) & (self.ranks < test.stop))
        return np.bincount(test, minlength=len(self.values.names)) > 0


_Test: TypeAlias = range | list[int]
"""A range of ranks, or a list of values."""

Condition: TypeAlias = dict[Feature, BoolArray]
"""The values that each of some features may have."""


def holds(condition: Condition, states: int) -> BoolArray:
    """Return the states that meet a condition."""
    met = np.ones(states, dtype=bool)
    for feature, allowed in condition.items():
        met &= allowed[feature.values.codes]
    return met


def first_met(conditions: Sequence[Condition], states: int) -> IntArray:
    """Return the rule that applies in each state."""
    rule = np.zeros(states, dtype=int)
    for at, condition in reversed(list(enumerate(conditions))):
        rule[holds(condition, states)] = at
    return rule


@dataclass(frozen=True, eq=False)
class Gains:
    """What choices gain under each of a few *views*, such as a high and a low price of asking.

    A rule may choose differently in each view, so states that are on the margin get their own.

    Attributes
    ----------
    amounts : ndarray of shape (states, views, queries + signals * actions)
    """

    queries: Queries
    amounts: FloatArray

    def best(self, sums: FloatArray) -> tuple[FloatArray, IntArray, IntArray]:
        """Return the worth, the query and the actions of the best choice for sums of `amounts`."""
        by_query, cells = np.split(sums, [len(self.queries)], axis=-1)
        cells = cells.reshape(*cells.shape[:-1], len(self.queries.of_signal), -1)
        worth = by_query + cells.max(axis=-1) @ self.queries.membership
        return worth.max(axis=-1).sum(axis=-1), worth.argmax(axis=-1), cells.argmax(axis=-1)

    def under_best(self, region: BoolArray) -> FloatArray:
        """Return what every state gains by the choice that is best for a region."""
        _, query, action = self.best(self.amounts[region].sum(axis=0))
        actions = (self.amounts.shape[2] - len(self.queries)) // action.shape[1]
        acts = one_hot(action, actions) * (self.queries.of_signal == query[:, None])[:, :, None]
        chosen = np.hstack([one_hot(query, len(self.queries)), acts.reshape(len(query), -1)])
        return np.asarray(self.amounts.reshape(len(region), -1) @ chosen.ravel())


class _Trial(NamedTuple):
    condition: Condition
    gain: float
    room: float
    promise: float


class Fitter:
    """Grows a list from its last rule, and then refits each condition given the others."""

    def __init__(self, features: Sequence[Feature], gains: Gains, deadline: Deadline) -> None:
        self.features, self.gains, self.deadline = features, gains, deadline
        self.states = len(gains.amounts)
        self.own_best = gains.best(gains.amounts)[0]
        self.noise = 1e-13 * np.abs(gains.amounts).sum()

    def _narrower(self, condition: Condition, free: BoolArray, table: FloatArray) -> list[_Trial]:
        """Return promising conditions with one more test. The last columns of `table` are each
        state's gain as things are, the most that it could add to that, and one.
        """
        inside, trials = np.flatnonzero(free & holds(condition, self.states)), []
        full = sum(not feature.counter for feature in condition) >= _MOST_FACTORS

        def gain(sums: FloatArray) -> FloatArray:
            worth = self.gains.best(sums[:, :-3].reshape(-1, *self.gains.amounts.shape[1:]))[0]
            return np.asarray(worth - sums[:, -3])

        for feature in self.features:
            size = len(feature.values.names)
            if size < 2 or (full and not feature.counter and feature not in condition):
                continue
            sums = np.zeros((size, table.shape[1]))
            np.add.at(sums, feature.values.codes[inside], table[inside])
            totals, tests = feature.tests(sums, gain(sums))
            gains, (room, count) = gain(totals), totals[:, -2:].T
            promise = room / np.sqrt(np.maximum(count, 1))
            useful = np.flatnonzero((room > self.noise) & (count < len(inside)))
            ranked = [
                useful[np.argsort(-x[useful], kind="stable")[:_BEAM]] for x in (gains, promise)
            ]
            for at in np.unique(np.concatenate(ranked)).tolist():
                allowed = feature.passing(tests[at]) & condition.get(feature, True)
                trials.append(
                    _Trial(condition | {feature: allowed}, gains[at], room[at], promise[at])
                )
        return trials

    def _best_condition(self, free: BoolArray, otherwise: FloatArray) -> Condition | None:
        """Return the condition whose rule gains most among the `free` states, if any gains.

        The beam keeps those that gain most, and those in which the room to gain is densest.
        """
        amounts, room = self.gains.amounts.reshape(self.states, -1), self.own_best - otherwise
        table = np.column_stack([amounts, otherwise, room, np.ones(self.states)])
        beam, best, most = [Condition()], None, self.noise
        for _ in range(_MOST_FACTORS + sum(feature.counter for feature in self.features)):
            found = [x for condition in beam for x in self._narrower(condition, free, table)]
            distinct = {(free & holds(x.condition, self.states)).tobytes(): x for x in found[::-1]}
            found = sorted(distinct.values(), key=lambda x: -x.gain)
            if found and found[0].gain > most:
                best, most = found[0].condition, found[0].gain + self.noise
            found = [x for x in found if x.room > most and not self.deadline.passed]
            densest = sorted(found[_BEAM:], key=lambda x: -x.promise)
            beam = [x.condition for x in found[:_BEAM] + densest[:_BEAM]]
        return best

    def _earned(self, conditions: Sequence[Condition], first: int = 0) -> FloatArray:
        """Return each state's gain, were the rules before `first` passed over."""
        rule, earned = first_met(conditions, self.states), np.zeros(self.states)
        for at in range(len(conditions) - 1, first - 1, -1):
            met = holds(conditions[at], self.states)
            earned[met] = self.gains.under_best(rule == at)[met]
        return earned

    def fitted(self, most: int, start: Sequence[Condition]) -> list[Condition]:
        """Return at most so many conditions, grown from some."""
        conditions, every = list(start), np.ones(self.states, dtype=bool)
        while len(conditions) < most and not self.deadline.passed:
            if (new := self._best_condition(every, self._earned(conditions))) is None:
                break
            conditions.insert(0, new)
        for at in range(len(conditions) - 2, -1, -1):
            if self.deadline.passed:
                break
            free = first_met(conditions, self.states) >= at
            if new := self._best_condition(free, self._earned(conditions, at + 1)):
                trial = [*conditions[:at], new, *conditions[at + 1 :]]
                if self._earned(trial).sum() > self._earned(conditions).sum() + self.noise:
                    conditions = trial
        return conditions
