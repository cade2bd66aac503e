"""The most probable weights of a logit, whose terms shrink unless the cases support them.

The weights w minimise ``-log likelihood + sum((w - mean)**2 / (2 * variance))``. L-BFGS looks for
them in units in which the curvature of that is about one, so it needs few passes over the cases.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import minimize

from toc_opt.support.arrays import FloatArray, IntArray
from toc_opt.triage.logit import Logit, Weights, chances, log_odds, odds_from

_ROUNDS = 4
"""How often the weights are fitted. The learnt spreads are updated between these fits."""

_PSEUDO_WEIGHTS = 0.5
_PSEUDO_SQUARES = 0.05
"""Half a weight at about a third of the first guess keeps a learnt spread from reaching zero."""

_SEARCH = {"maxiter": 100, "ftol": 0.0}
_STANDARD_ERRORS_OFF = 0.02
"""The search stops within about so many standard errors of each weight's best value."""

_CELLS_IN_BLOCK = 32_000
_LEAST_CASES_IN_BLOCK = 2000
"""The cases are taken in blocks whose arrays stay in the processor's cache."""

_MOST_WEIGHTS_FOR_CURVATURE = 600
"""With more, the whole matrix costs more than the passes that it saves; its diagonal must do."""


@dataclass(frozen=True, eq=False)
class Fit:
    """Some weights, and what lets them be fitted again quickly to similar cases.

    Attributes
    ----------
    variance : mapping
        Of each term's prior.
    units : matrix of shape (all weights, all weights)
        Its columns are steps of about one standard error, in independent directions.
    """

    weights: Weights
    variance: Mapping[str, float]
    units: Any


@dataclass(frozen=True, eq=False)
class _Block:
    """Some cases. `counts` has shape (choices, cases), and holds each one's `evidence` once."""

    terms: Logit
    evidence: FloatArray
    counts: FloatArray


def fit_logit(terms: Logit, chosen: IntArray, evidence: FloatArray, start: Fit | None) -> Fit:
    """Return the most probable weights, with learnt spreads set by MacKay's evidence updates.

    Parameters
    ----------
    chosen, evidence : ndarray of shape (cases,)
        Each case's choice, and how many cases it counts as. The cases are in random order.
    start : Fit, optional
        A fit to much the same cases. Its spreads are kept, and its weights are only a start.
    """
    blocks = _blocks(terms, chosen, evidence)
    if start is not None:
        return _posterior_mode(blocks, start)
    weights: Weights = {name: np.full(term.shape, term.mean) for name, term in terms.items()}
    variance = {name: term.spread**2 for name, term in terms.items()}
    for rounds_done in range(_ROUNDS):
        # The first round starts far off, so one block is enough to tell it the way.
        used = blocks if rounds_done else blocks[:1]
        information = _information(used, weights)
        if rounds_done > 0:
            variance = _evidence_update(terms, weights, information, variance)
        units = _units(used, weights, information, variance)
        fit = _posterior_mode(used, Fit(weights, variance, units))
        weights = fit.weights
    return fit


def _blocks(terms: Logit, chosen: IntArray, evidence: FloatArray) -> list[_Block]:
    choices = len(next(iter(terms.values())).by_choice)
    size = max(_CELLS_IN_BLOCK // choices, _LEAST_CASES_IN_BLOCK)
    blocks = []
    for first in range(0, max(len(chosen), 1), size):
        rows = slice(first, first + size)
        counts = (np.arange(choices)[:, None] == chosen[rows]) * evidence[rows]
        own_terms = {name: term.of_cases(rows) for name, term in terms.items()}
        blocks.append(_Block(own_terms, evidence[rows], counts))
    return blocks


def _information(blocks: list[_Block], weights: Weights) -> Weights:
    """Return the diagonal of the Fisher information."""
    information = {name: np.zeros_like(part) for name, part in weights.items()}
    for block in blocks:
        chance = chances(block.terms, weights).T
        for name, term in block.terms.items():
            information[name] += term.information(chance, block.evidence)
    return information


def _evidence_update(
    terms: Logit, weights: Weights, information: Weights, variance: Mapping[str, float]
) -> dict[str, float]:
    """Return the next prior variances, ``sum((w - mean)**2) / (weights that the data determine)``.

    A weight counts as determined by the share of its precision that comes from the data.
    """
    updated = dict(variance)
    for name, term in terms.items():
        if term.learns_spread:
            determined = (1 - 1 / (1 + variance[name] * information[name])).sum()
            squares = ((weights[name] - term.mean) ** 2).sum() + _PSEUDO_SQUARES * term.spread**2
            updated[name] = float(squares / (determined + _PSEUDO_WEIGHTS))
    return updated


def _units(
    blocks: list[_Block], weights: Weights, information: Weights, variance: Mapping[str, float]
) -> Any:
    """Return U such that ``U.T @ curvature @ U`` is about the identity.

    The curvature is that of the first block, scaled up. Its diagonal is raised to the `information`
    of all blocks, since the first may lack a rare label or input.
    """
    diagonal = _flat(information)
    precision = _flat(
        {name: np.full(part.shape, 1 / variance[name]) for name, part in weights.items()}
    )
    if len(diagonal) > _MOST_WEIGHTS_FOR_CURVATURE:
        return sparse.diags_array((diagonal + precision) ** -0.5)
    cases = sum(len(block.evidence) for block in blocks)
    curvature = _fisher_matrix(blocks[0], weights) * cases / max(len(blocks[0].evidence), 1)
    lacking = np.maximum(diagonal / 2 - curvature.diagonal(), 0)
    root = cholesky(curvature + np.diag(lacking + precision))
    return solve_triangular(root, np.eye(len(root)))


def _fisher_matrix(block: _Block, weights: Weights) -> FloatArray:
    """Return ``sum over cases of E[x x'] - E[x] E[x]'``, where x is the input of every weight.

    Of a term's weights that are per choice, only those of the chosen one have any input.
    """
    chance = chances(block.terms, weights).T
    size = sum(part.size for part in weights.values())
    places = _shaped(np.arange(size), weights)
    root_evidence = np.sqrt(block.evidence)
    second_moment = np.zeros((size, size))
    first_moment = np.zeros((size, len(block.evidence)))
    for choice, own_chance in enumerate(chance):
        inputs = []
        own_places = []
        for name, term in block.terms.items():
            inputs.append(term.by_case * (term.by_choice[choice] * root_evidence))
            own_places.append(places[name][:, choice if term.per_choice else 0])
        active = np.concatenate(own_places)
        stacked = np.vstack(inputs)
        weighed = stacked * own_chance
        second_moment[np.ix_(active, active)] += weighed @ stacked.T
        first_moment[active] += weighed
    return second_moment - first_moment @ first_moment.T


def _posterior_mode(blocks: list[_Block], start: Fit) -> Fit:
    """Return the fit whose weights minimise the loss, found as a step from `start` in its units."""
    origin = _flat(start.weights)

    def weights_at(step: FloatArray) -> Weights:
        return _shaped(origin + start.units @ step, start.weights)

    def loss_and_gradient(step: FloatArray) -> tuple[float, FloatArray]:
        loss, gradient = _loss(blocks, weights_at(step), start.variance)
        return loss, start.units.T @ _flat(gradient)

    options = _SEARCH | {"gtol": _STANDARD_ERRORS_OFF}
    no_step = np.zeros_like(origin)
    found = minimize(loss_and_gradient, no_step, jac=True, method="L-BFGS-B", options=options)
    return replace(start, weights=weights_at(found.x))


def _loss(
    blocks: list[_Block], weights: Weights, variance: Mapping[str, float]
) -> tuple[float, Weights]:
    """Return minus the log of the posterior, and its gradient."""
    loss = 0.0
    gradient = {}
    for name, term in blocks[0].terms.items():
        deviation = weights[name] - term.mean
        loss += (deviation**2).sum() / (2 * variance[name])
        gradient[name] = deviation / variance[name]
    for block in blocks:
        logs = log_odds(block.terms, weights)
        odds = odds_from(logs)
        total_odds = odds.sum(axis=0)
        loss += block.evidence @ np.log(total_odds) - np.vdot(block.counts, logs)
        residual = odds * (block.evidence / total_odds) - block.counts
        for name, term in block.terms.items():
            if weights[name].size:
                gradient[name] += term.gradient(residual)
    return float(loss), gradient


def _flat(parts: Weights) -> FloatArray:
    return np.concatenate([part.ravel() for part in parts.values()])


def _shaped(flat: Any, like: Weights) -> dict[str, Any]:
    """Return a vector as the weights of each term."""
    shaped = {}
    first = 0
    for name, part in like.items():
        shaped[name] = flat[first : first + part.size].reshape(part.shape)
        first += part.size
    return shaped
