"""A conditional logit: the chance of each choice in each case, given weights.

The chance of choice k in case i is proportional to ``exp(sum of the terms at (i, k))``, and each
term is linear in its own weights, which have a normal prior.

scikit-learn's regressions shrink towards no information, and give each label its own weights. With
few cases or many labels, the weights must be shared, and shrink towards the scores as they stand.

The cases run along the last axis in here, since numpy is slow along a short one.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from toc_opt.support.arrays import FloatArray

Weights: TypeAlias = Mapping[str, FloatArray]
"""The weights of each term, by its name."""

_LEAST_LOG_ODDS = -100
"""No choice is less likely than this beside the likeliest, so no chance is ever zero."""


@dataclass(frozen=True, eq=False)
class Term:
    """The part ``(weights.T @ by_case) * by_choice`` of each choice's log odds.

    Attributes
    ----------
    by_case : ndarray of shape (inputs, cases)
    by_choice : ndarray of shape (choices, cases)
    per_choice : bool
        Whether each choice has its own column of weights.
    mean, spread : float
        Of the normal prior on each weight.
    learns_spread : bool
        Whether `spread` is only a first guess.
    """

    by_case: FloatArray
    by_choice: FloatArray
    per_choice: bool = False
    mean: float = 0.0
    spread: float = 1.0
    learns_spread: bool = True

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of its weights."""
        columns = len(self.by_choice) if self.per_choice else 1
        return len(self.by_case), columns

    def of_cases(self, rows: slice) -> "Term":
        """Return the term for some of the cases, laid out for speed."""
        by_case = np.ascontiguousarray(self.by_case[:, rows])
        by_choice = np.ascontiguousarray(self.by_choice[:, rows])
        return replace(self, by_case=by_case, by_choice=by_choice)

    def gradient(self, slopes: FloatArray) -> FloatArray:
        """Return a function's slopes in the weights, given its slopes in the log odds."""
        if self.per_choice:
            return self.by_case @ (slopes * self.by_choice).T
        summed = np.einsum("ki,ki->i", slopes, self.by_choice)
        return np.asarray(self.by_case @ summed)[:, None]

    def information(self, chance: FloatArray, evidence: FloatArray) -> FloatArray:
        """Return the diagonal of the Fisher information: the variance of each weight's input."""
        first_moment = chance * self.by_choice
        second_moment = first_moment * self.by_choice
        if not self.per_choice:
            first_moment = first_moment.sum(axis=0, keepdims=True)
            second_moment = second_moment.sum(axis=0, keepdims=True)
        variance = np.maximum(second_moment - first_moment**2, 0)
        return np.asarray(self.by_case**2 @ (variance * evidence).T)


Logit: TypeAlias = Mapping[str, Term]
"""The terms of one model, by their names."""


def log_odds(terms: Logit, weights: Weights) -> FloatArray:
    """Return the log odds of each choice against its case's likeliest, as (choices, cases)."""
    total = np.zeros(next(iter(terms.values())).by_choice.shape)
    for name, term in terms.items():
        if weights[name].size:
            total += np.dot(weights[name].T, term.by_case) * term.by_choice
    total -= total.max(axis=0)
    return total


def odds_from(logs: FloatArray) -> FloatArray:
    """Return the odds that `log_odds` stand for."""
    return np.exp(np.maximum(logs, _LEAST_LOG_ODDS))


def chances(terms: Logit, weights: Weights) -> FloatArray:
    """Return the probability of each choice in each case, of shape (cases, choices)."""
    odds = odds_from(log_odds(terms, weights))
    odds /= odds.sum(axis=0)
    return odds.T
