"""What is being decided, and the cases to decide, by position."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from toc_opt.support.arrays import BoolArray, FloatArray, IntArray
from toc_opt.tables.table import Labels
from toc_opt.triage.own_types import TEXT

_CELLS_AT_ONCE = 200_000
_LEAST_CASES_AT_ONCE = 64
"""Cases are taken in chunks whose arrays have a megabyte or two, however many cases there are."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Job:
    """What is being decided, and how its tables are laid out.

    Attributes
    ----------
    cost : ndarray of shape (labels, actions)
    words : tuple of str
        The advice that a human can give: labels, actions or both.
    scored : tuple of str
        The labels that have a column of scores: all of them, one of two, or none where the table
        has a predicted label and the confidence in it.
    numeric, categorical : tuple of str
        The headings of the features.
    headings : mapping
        The heading that each column had in the past cases.
    stake : str, optional
        The numeric feature that multiplies a case's costs.
    types : mapping
        The type that the truth and each categorical feature had in a data frame, unless text.
    categories : mapping
        The values of each feature that had pandas' categorical type.
    """

    labels: tuple[str, ...]
    actions: tuple[str, ...]
    cost: FloatArray
    humans: tuple[str, ...]
    words: tuple[str, ...]
    scored: tuple[str, ...]
    numeric: tuple[str, ...]
    categorical: tuple[str, ...]
    headings: Mapping[str, str]
    stake: str | None
    types: Mapping[str, str]
    categories: Mapping[str, tuple[str, ...]]

    @property
    def shown_scores(self) -> tuple[str, ...]:
        """The labels whose scores an estimator sees, and a description may speak of."""
        return self.scored or self.labels

    @property
    def label_type(self) -> str:
        """The type in which labels and actions are given back."""
        return self.types.get("truth", TEXT)

    @property
    def each_error_costs_one(self) -> bool:
        return np.array_equal(self.cost, 1 - np.eye(len(self.labels)))

    @property
    def largest_regret(self) -> float:
        """The most that an action can cost over another, at a stake of one; never zero."""
        return float(np.ptp(self.cost, axis=1).max()) or 1.0

    def signals(self, *, obey: bool) -> tuple[str, ...]:
        """Return what a human says in a batch's problem. To be obeyed, it must name actions."""
        return self.actions if obey else self.words

    def chunks(self, cases: int) -> Iterator[slice]:
        """Return slices of so many cases, each small enough to weigh all actions on at once."""
        return _slices(cases, cells_per_case=max(self.cost.shape))

    def advice_chunks(self, cases: int) -> Iterator[slice]:
        """Return slices of so many cases, each small enough to weigh all advice on at once."""
        return _slices(cases, cells_per_case=len(self.words) * max(self.cost.shape))

    @cached_property
    def obeying_action(self) -> IntArray:
        """The action that follows each word: the one it names, else the cheapest for its label."""
        actions = []
        for word in self.words:
            if word in self.actions:
                actions.append(self.actions.index(word))
            else:
                actions.append(int(self.cost[self.labels.index(word)].argmin()))
        return np.array(actions)

    @cached_property
    def right_advice(self) -> FloatArray:
        """One where a word is the right advice for a label, of shape (labels, words).

        A word that names a label is right for that label. Any other is right where it is cheapest.
        """
        names_label = np.array(self.labels)[:, None] == np.array(self.words)
        is_cheapest = self.cost[:, self.obeying_action] == self.cost.min(axis=1, keepdims=True)
        return np.asarray(np.where(names_label.any(axis=0), names_label, is_cheapest), dtype=float)


def _slices(cases: int, *, cells_per_case: int) -> Iterator[slice]:
    size = max(_CELLS_AT_ONCE // cells_per_case, _LEAST_CASES_AT_ONCE)
    return (slice(first, first + size) for first in range(0, cases, size))


@dataclass(frozen=True, eq=False, kw_only=True)
class Cases:
    """Cases by position. Advice and truth are -1 where they are not known.

    Attributes
    ----------
    scores : ndarray of shape (cases, labels)
        Each row sums to one. Columns are contiguous, since numpy is slow along a short axis.
    advice : ndarray of shape (cases, humans)
    numbers : ndarray of shape (cases, numeric features)
    categories : mapping
        Each categorical feature, by its heading.
    stake, weight : ndarray of shape (cases,)
        What multiplies each case's costs, and how many cases it stands for.
    serial : ndarray of shape (cases,)
        Each case's place in its batch, from 0. Rows of the past that have one id share theirs.
    ids, groups : Labels, optional
        The columns "id" and "group", where they were read.
    asked : ndarray of shape (cases,), optional
        Whom each case has asked already, or -1, where the table says.
    """

    scores: FloatArray
    advice: IntArray
    truth: IntArray
    numbers: FloatArray
    categories: Mapping[str, Labels]
    stake: FloatArray
    weight: FloatArray
    serial: IntArray
    ids: Labels | None = None
    groups: Labels | None = None
    asked: IntArray | None = None

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Any) -> "Cases":
        return Cases(
            scores=np.asfortranarray(self.scores[rows]),
            advice=self.advice[rows],
            truth=self.truth[rows],
            numbers=self.numbers[rows],
            categories={name: column[rows] for name, column in self.categories.items()},
            stake=self.stake[rows],
            weight=self.weight[rows],
            serial=self.serial[rows],
            asked=None if self.asked is None else self.asked[rows],
            ids=None if self.ids is None else self.ids[rows],
            groups=None if self.groups is None else self.groups[rows],
        )


def of_asked(by_human: Any, asked: IntArray, otherwise: Any) -> Any:
    """Return each case's entry for the human that it asks, in an array of shape (cases, humans)."""
    return np.where(asked < 0, otherwise, by_human[np.arange(len(asked)), asked])


def advice_heard(advice: IntArray, asked: IntArray) -> IntArray:
    """Return the advice of the human that each case asks, or -1 where it asks nobody."""
    return np.asarray(of_asked(advice, asked, otherwise=-1))


def actions_taken(plan: IntArray, advice: IntArray, asked: IntArray) -> IntArray:
    """Return each case's action by its plan, or -1 where it asks and the advice is not in."""
    heard = advice_heard(advice, asked)
    waits = (asked >= 0) & (heard < 0)
    return np.where(waits, -1, plan[np.arange(len(asked)), heard])


def asks_where(mask: BoolArray, asked: IntArray) -> BoolArray:
    """Return which cases ask a human for whom a mask of shape (cases, humans) holds."""
    return np.asarray(of_asked(mask, asked, otherwise=False))
