"""The conditions of a list of rules.

The first rule whose condition holds applies, and the last has none. A condition tests a few
*features*, such as the factors of the state and the asks made so far.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from toc_opt.support.arrays import BoolArray, IntArray
from toc_opt.tables.table import Labels

_NUMBERED = re.compile(r"(?P<before>\D*?)(?P<number>(?:(?<!\w)-)?\d+(?:\.\d+)?)(?P<after>\D*)")


@dataclass(frozen=True, eq=False)
class Feature:
    """A value for each state. A test of a `counter` does not use up a rule's few tests."""

    name: str
    values: Labels
    counter: bool = False

    @cached_property
    def ranks(self) -> IntArray | None:
        """Each value's place by size, if they differ only in a number, as "level 2" might."""
        numbers = []
        wordings = set()
        for name in self.values.names:
            parts = _NUMBERED.fullmatch(name)
            if parts is None:
                return None
            numbers.append(float(parts["number"]))
            wordings.add(parts.group("before", "after"))
        return np.argsort(np.argsort(numbers)) if len(wordings) == 1 else None


Condition: TypeAlias = dict[Feature, BoolArray]
"""The values that each of some features may have."""


def holds(condition: Condition, states: int) -> BoolArray:
    """Return the states that meet a condition."""
    met = np.ones(states, dtype=bool)
    for feature, allowed in condition.items():
        met &= allowed.take(feature.values.codes)
    return met


def first_met(conditions: Sequence[Condition], states: int) -> IntArray:
    """Return the rule that applies in each state."""
    rule = np.zeros(states, dtype=int)
    for at, condition in reversed(list(enumerate(conditions))):
        rule[holds(condition, states)] = at
    return rule
