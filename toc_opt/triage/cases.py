"""What is being decided, and the cases to decide, by position."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from toc_opt.support.arrays import BoolArray, FloatArray, IntArray
from toc_opt.tables.table import Labels


@dataclass(frozen=True, eq=False, kw_only=True)
class Job:
    """What is being decided, and how its tables are laid out.

    Attributes
    ----------
    cost : ndarray of shape (labels, actions)
    words : tuple of str
        The advice that a human can give: labels, actions or both.
    scored : tuple of str
        The labels that have a column of scores: all of them, or one of two.
    numeric, categorical : tuple of str
        The headings of the features.
    headings : mapping
        The heading that each column had in the past cases.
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

    def signals(self, *, obey: bool) -> tuple[str, ...]:
        """Return what a human says in a batch's problem. To be obeyed, it must name actions."""
        return self.actions if obey else self.words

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


@dataclass(frozen=True, eq=False, kw_only=True)
class Cases:
    """Cases by position. Advice and truth are -1 where they are not known.

    Attributes
    ----------
    scores : ndarray of shape (cases, labels)
        Each row sums to one.
    advice : ndarray of shape (cases, humans)
    numbers : ndarray of shape (cases, numeric features)
    categories : mapping
        Each categorical feature, by its heading.
    ids, groups : Labels, optional
        The columns "id" and "group", where they were read.
    """

    scores: FloatArray
    advice: IntArray
    truth: IntArray
    numbers: FloatArray
    categories: Mapping[str, Labels]
    ids: Labels | None = None
    groups: Labels | None = None

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Any) -> "Cases":
        return Cases(
            scores=self.scores[rows],
            advice=self.advice[rows],
            truth=self.truth[rows],
            numbers=self.numbers[rows],
            categories={name: column[rows] for name, column in self.categories.items()},
            ids=None if self.ids is None else self.ids[rows],
            groups=None if self.groups is None else self.groups[rows],
        )

    def at_most(self, count: int) -> "Cases":
        """Return the cases, or a fixed random sample of them if there are more than `count`."""
        if len(self) <= count:
            return self
        sample = np.random.default_rng(0).choice(len(self), count, replace=False)
        return self[np.sort(sample)]


def advice_heard(advice: IntArray, asked: IntArray) -> IntArray:
    """Return the advice of the human that each case asks, or -1 where it asks nobody."""
    return np.where(asked < 0, -1, advice[np.arange(len(asked)), asked])


def asks_where(mask: BoolArray, asked: IntArray) -> BoolArray:
    """Return which cases ask a human for whom a mask of shape (cases, humans) holds."""
    return np.asarray(mask[np.arange(len(asked)), asked] & (asked >= 0))
