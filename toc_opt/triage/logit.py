"""A conditional logit whose terms shrink to their priors unless the cases support them.

scikit-learn's regressions shrink towards no information, and give each label its own weights. With
few cases or many labels, the weights must be shared, and shrink towards the scores as they stand.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from toc_opt.support.arrays import FloatArray, IntArray, one_hot

Weights: TypeAlias = Mapping[str, FloatArray]
_ROUNDS = 4


@dataclass(frozen=True, eq=False)
class Term:
    """The part ``(by_case @ weights) * by_choice`` of each choice's log odds.

    Attributes
    ----------
    by_case : array of shape (cases, inputs)
    by_choice : ndarray of shape (cases, choices)
    each : bool
        Whether each choice has its own column of weights.
    mean, spread : float
        Of the normal prior on each weight.
    learnt : bool
        Whether `spread` is only a first guess.
    """

    by_case: Any
    by_choice: FloatArray
    each: bool = False
    mean: float = 0.0
    spread: float = 1.0
    learnt: bool = True

    @property
    def shape(self) -> tuple[int, int]:
        return self.by_case.shape[1], self.by_choice.shape[1] if self.each else 1

    def gathered(self, cells: FloatArray) -> FloatArray:
        """Return the sum over cases and choices that belongs to each weight."""
        if self.each:
            return np.asarray(self.by_case.T @ (cells * self.by_choice))
        return np.asarray(self.by_case.T @ np.einsum("ij,ij->i", cells, self.by_choice)[:, None])

    def information(self, chance: FloatArray) -> FloatArray:
        """Return the diagonal of the Fisher information."""
        first = chance * self.by_choice
        second = first * self.by_choice
        if not self.each:
            first, second = first.sum(axis=1, keepdims=True), second.sum(axis=1, keepdims=True)
        return np.asarray((self.by_case**2).T @ np.maximum(second - first**2, 0))


def _log_odds(terms: Mapping[str, Term], weights: Weights) -> FloatArray:
    odds = np.zeros_like(next(iter(terms.values())).by_choice)
    for name, term in terms.items():
        odds += (term.by_case @ weights[name]) * term.by_choice
    odds -= odds.max(axis=1, keepdims=True)
    return odds


def chances(terms: Mapping[str, Term], weights: Weights) -> FloatArray:
    """Return the probability of each choice in each case."""
    odds = np.exp(np.maximum(_log_odds(terms, weights), -100))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def fitted(terms: Mapping[str, Term], chosen: IntArray) -> Weights:
    """Return the most probable weights, with learnt spreads set by MacKay's evidence updates."""
    weights: Weights = {name: np.full(term.shape, term.mean) for name, term in terms.items()}
    variance = {name: term.spread**2 for name, term in terms.items()}
    for done in range(_ROUNDS):
        chance = chances(terms, weights)
        information = {name: term.information(chance) for name, term in terms.items()}
        for name, term in terms.items():
            if term.learnt and done:
                settled = (1 - 1 / (1 + variance[name] * information[name])).sum()
                # Half a weight at a third of the first guess keeps the spread from reaching zero.
                squares = ((weights[name] - term.mean) ** 2).sum() + 0.05 * term.spread**2
                variance[name] = squares / (settled + 0.5)
        scale = {name: (information[name] + 1 / variance[name]) ** -0.5 for name in terms}
        weights = _descended(terms, chosen, weights, variance=variance, scale=scale)
    return weights


def _descended(
    terms: Mapping[str, Term],
    chosen: IntArray,
    start: Weights,
    *,
    variance: Mapping[str, float],
    scale: Weights,
) -> Weights:
    """Return the mode, searching in units of each weight's standard error."""
    from scipy.optimize import minimize

    ends = np.cumsum([part.size for part in start.values()])
    observed = one_hot(chosen, next(iter(terms.values())).by_choice.shape[1])

    def weights_at(step: FloatArray) -> Weights:
        parts = zip(terms, np.split(step, ends[:-1]), strict=True)
        return {name: start[name] + scale[name] * x.reshape(start[name].shape) for name, x in parts}

    def loss(step: FloatArray) -> tuple[float, FloatArray]:
        weights = weights_at(step)
        log_odds = _log_odds(terms, weights)
        odds = np.exp(np.maximum(log_odds, -100))
        totals = odds.sum(axis=1, keepdims=True)
        total = np.log(totals).sum() - log_odds[np.arange(len(chosen)), chosen].sum()
        residual, slopes = odds / totals - observed, []
        for name, term in terms.items():
            away = weights[name] - term.mean
            total += (away**2).sum() / (2 * variance[name])
            slopes.append(((term.gathered(residual) + away / variance[name]) * scale[name]).ravel())
        return float(total), np.concatenate(slopes)

    options = {"maxiter": 100, "gtol": 0.02, "ftol": 0.0}
    found = minimize(loss, np.zeros(ends[-1]), jac=True, method="L-BFGS-B", options=options)
    return weights_at(found.x)
