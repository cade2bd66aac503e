"""A conditional logit whose terms shrink to their priors unless the cases support them.

The chance of choice k in case i is proportional to ``exp(sum of the terms at (i, k))``, and each
term is linear in its own weights, which have a normal prior.

scikit-learn's regressions shrink towards no information, and give each label its own weights. With
few cases or many labels, the weights must be shared, and shrink towards the scores as they stand.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from toc_opt.support.arrays import FloatArray, IntArray, one_hot

Weights: TypeAlias = Mapping[str, FloatArray]
"""The weights of each term, by its name."""

_ROUNDS = 4
"""How often the weights are fitted. The learnt spreads are updated between these fits."""

_LEAST_LOG_ODDS = -100
"""No choice is less likely than this beside the likeliest, so no chance is ever zero."""

_PSEUDO_WEIGHTS = 0.5
_PSEUDO_SQUARES = 0.05
"""Half a weight at about a third of the first guess keeps a learnt spread from reaching zero."""

_SEARCH = {"maxiter": 100, "gtol": 0.02, "ftol": 0.0}
"""In units of standard errors the curvature is near one, so this stops within a fiftieth of one."""


@dataclass(frozen=True, eq=False)
class Term:
    """The part ``(by_case @ weights) * by_choice`` of each choice's log odds.

    Attributes
    ----------
    by_case : array of shape (cases, inputs)
    by_choice : ndarray of shape (cases, choices)
    per_choice : bool
        Whether each choice has its own column of weights.
    mean, spread : float
        Of the normal prior on each weight.
    learns_spread : bool
        Whether `spread` is only a first guess.
    """

    by_case: Any
    by_choice: FloatArray
    per_choice: bool = False
    mean: float = 0.0
    spread: float = 1.0
    learns_spread: bool = True

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of its weights."""
        columns = self.by_choice.shape[1] if self.per_choice else 1
        return self.by_case.shape[1], columns

    def gradient(self, slopes: FloatArray) -> FloatArray:
        """Return a function's slopes in the weights, given its slopes in the log odds."""
        if self.per_choice:
            return np.asarray(self.by_case.T @ (slopes * self.by_choice))
        summed = np.einsum("ij,ij->i", slopes, self.by_choice)
        return np.asarray(self.by_case.T @ summed[:, None])

    def information(self, chance: FloatArray) -> FloatArray:
        """Return the diagonal of the Fisher information: the variance of each weight's input."""
        first_moment = chance * self.by_choice
        second_moment = first_moment * self.by_choice
        if not self.per_choice:
            first_moment = first_moment.sum(axis=1, keepdims=True)
            second_moment = second_moment.sum(axis=1, keepdims=True)
        variance = np.maximum(second_moment - first_moment**2, 0)
        return np.asarray((self.by_case**2).T @ variance)


def _first(terms: Mapping[str, Term]) -> Term:
    return next(iter(terms.values()))


def _log_odds(terms: Mapping[str, Term], weights: Weights) -> FloatArray:
    """Return the log odds of each choice against its case's likeliest."""
    log_odds = np.zeros_like(_first(terms).by_choice)
    for name, term in terms.items():
        log_odds += (term.by_case @ weights[name]) * term.by_choice
    log_odds -= log_odds.max(axis=1, keepdims=True)
    return log_odds


def chances(terms: Mapping[str, Term], weights: Weights) -> FloatArray:
    """Return the probability of each choice in each case."""
    odds = np.exp(np.maximum(_log_odds(terms, weights), _LEAST_LOG_ODDS))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def fit_weights(terms: Mapping[str, Term], chosen: IntArray) -> Weights:
    """Return the most probable weights, with learnt spreads set by MacKay's evidence updates."""
    weights: Weights = {name: np.full(term.shape, term.mean) for name, term in terms.items()}
    variance = {name: term.spread**2 for name, term in terms.items()}
    for rounds_done in range(_ROUNDS):
        chance = chances(terms, weights)
        standard_error = {}
        for name, term in terms.items():
            information = term.information(chance)
            if term.learns_spread and rounds_done > 0:
                variance[name] = _evidence_update(term, weights[name], information, variance[name])
            standard_error[name] = (information + 1 / variance[name]) ** -0.5
        weights = _posterior_mode(terms, chosen, weights, variance=variance, unit=standard_error)
    return weights


def _evidence_update(
    term: Term, weights: FloatArray, information: FloatArray, variance: float
) -> float:
    """Return the next prior variance, ``sum((w - mean)**2) / (weights that the data determine)``.

    A weight counts as determined by the share of its precision that comes from the data.
    """
    determined = (1 - 1 / (1 + variance * information)).sum()
    squares = ((weights - term.mean) ** 2).sum() + _PSEUDO_SQUARES * term.spread**2
    return float(squares / (determined + _PSEUDO_WEIGHTS))


def _posterior_mode(
    terms: Mapping[str, Term],
    chosen: IntArray,
    start: Weights,
    *,
    variance: Mapping[str, float],
    unit: Weights,
) -> Weights:
    """Minimise ``-log likelihood + sum((w - mean)**2 / (2 * variance))`` over the weights w.

    The search is over one flat step from `start`, in which each weight has its own `unit`.
    """
    from scipy.optimize import minimize

    ends = np.cumsum([part.size for part in start.values()])
    observed = one_hot(chosen, _first(terms).by_choice.shape[1])
    cases = np.arange(len(chosen))

    def weights_at(step: FloatArray) -> Weights:
        return {
            name: start[name] + unit[name] * part.reshape(start[name].shape)
            for name, part in zip(terms, np.split(step, ends[:-1]), strict=True)
        }

    def loss_and_gradient(step: FloatArray) -> tuple[float, FloatArray]:
        weights = weights_at(step)
        log_odds = _log_odds(terms, weights)
        odds = np.exp(np.maximum(log_odds, _LEAST_LOG_ODDS))
        total_odds = odds.sum(axis=1, keepdims=True)
        loss = np.log(total_odds).sum() - log_odds[cases, chosen].sum()
        residual = odds / total_odds - observed
        gradients = []
        for name, term in terms.items():
            deviation = weights[name] - term.mean
            loss += (deviation**2).sum() / (2 * variance[name])
            gradient = term.gradient(residual) + deviation / variance[name]
            gradients.append((gradient * unit[name]).ravel())
        return float(loss), np.concatenate(gradients)

    no_step = np.zeros(ends[-1])
    found = minimize(loss_and_gradient, no_step, jac=True, method="L-BFGS-B", options=_SEARCH)
    return weights_at(found.x)
