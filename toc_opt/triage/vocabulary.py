"""The values that a column of categories had, by which to notice that they have been respelt."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from toc_opt.errors import InputError, listing
from toc_opt.tables.table import Labels
from toc_opt.triage.cases import Cases
from toc_opt.triage.columns import matched_values

_MOST_VALUES = 1000
_LEAST_CASES_PER_VALUE = 5
"""Only common values are kept, so a rule file stays small and names no single case."""

_NEW_VALUES = 0.1
"""However few of the past cases had a rare value, this share of new ones may well have."""

_NO_ACCIDENT = 2e-5
"""Cases with no known value are refused if chance would bring them together so seldom."""


@dataclass(frozen=True)
class Vocabulary:
    """The common `values` of a column, and the share of its filled cells that held others."""

    values: tuple[str, ...]
    rare_share: float

    @property
    def is_closed(self) -> bool:
        """Whether an unknown value is worth a remark."""
        return self.rare_share < _NEW_VALUES

    def count(self, column: Labels) -> tuple[int, int]:
        """Return how many cells hold a known value, and how many another."""
        filled = ~column.blank()
        known = filled & (matched_values(column, self.values) >= 0)
        return int(known.sum()), int(filled.sum() - known.sum())

    def check(self, heading: str, column: Labels, *, known: int, unknown: int) -> None:
        """Raise if none of some cases had a known value, and that can be no accident."""
        if known or max(self.rare_share, _NEW_VALUES) ** unknown >= _NO_ACCIDENT:
            return
        found = [word for word in column.used() if word]
        raise InputError(
            f"cases: the rule knows none of the values of {heading!r}: they are "
            f"{listing(found, most=4)}, and were {listing(self.values, most=4)}. Spell them as "
            "they were; if they are new, leave them blank or fit the rule again"
        )


def common_values(column: Labels) -> tuple[str, ...]:
    """Return the common values of a column, the commonest first. A blank may be one."""
    counts = np.bincount(column.codes)
    common = np.flatnonzero(counts >= _LEAST_CASES_PER_VALUE).tolist()
    commonest_first = sorted(common, key=lambda code: (-counts[code], column.names[code]))
    return tuple(column.names[code] for code in commonest_first[:_MOST_VALUES])


def category_columns(cases: Cases) -> dict[str, Labels]:
    """Return the categorical features by their headings, and any groups."""
    groups = {} if cases.groups is None else {"group": cases.groups}
    return {**groups, **cases.categories}


def vocabularies_of(past: Cases, groups: Iterable[str]) -> dict[str, Vocabulary]:
    """Return the vocabulary of each of the `category_columns`. Some `groups` are known anyway."""
    vocabularies = {}
    for heading, column in category_columns(past).items():
        values = common_values(column)
        if column is past.groups:
            values = tuple(dict.fromkeys([*values, *groups]))
        known, unknown = Vocabulary(values, 0.0).count(column)
        vocabularies[heading] = Vocabulary(values, unknown / (known + unknown) if known else 1.0)
    return vocabularies
