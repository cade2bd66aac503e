"""Fitting the models to past cases."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold

from toc_opt.support.arrays import FloatArray, IntArray
from toc_opt.tables.table import Labels
from toc_opt.triage.cases import Cases, Job
from toc_opt.triage.logit import chances, fit_weights
from toc_opt.triage.models import (
    Encoding,
    Models,
    advice_terms,
    estimator_chances,
    estimator_inputs,
    regression_chances,
    regression_inputs,
    truth_terms,
)

_MOST_CASES = 100_000
_MOST_SCORES = 1_000_000
"""A fit takes a sample within both of these, which bounds its time and memory."""

_KNOT_QUANTILES = np.linspace(0.01, 0.99, 25)
"""Where a numeric feature has knots. Beyond the last it is flat, so outliers have no pull."""

_MOST_LEVELS = 30
_LEAST_CASES_PER_LEVEL = 5
"""Only the commonest values of a categorical feature get weights of their own."""

_LOWEST_FLOOR = 1e-30
_HIGHEST_FLOOR = 0.005
"""A score of zero counts as half the least other, within these: at most half a hundredth."""

_CASES_PER_WEIGHT = 20
"""The regression sees the scores only if it has so many cases for each weight that they add."""

_REGRESSION = {"C": 0.5, "tol": 3e-4}
_NEVER_LOG_ODDS = -30
"""The regression's intercept for a label that never occurs."""

_CROSS_FITTING_FOLDS = 4


def split_rows(count: int, folds: int, seed: int) -> Iterator[tuple[IntArray, IntArray]]:
    """Yield the rows to fit on, and those held out, for each fold."""
    yield from KFold(folds, shuffle=True, random_state=seed).split(np.zeros(count))


def fit_models(job: Job, past: Cases, *, estimator: Any, seed: int) -> Models:
    """Fit the truth to cases that all have one, and each human to those that they reviewed."""
    most_cases = min(_MOST_CASES, _MOST_SCORES // len(job.labels))
    sample = past.at_most(most_cases)
    models, unseen_belief = _fit_truth(job, sample, estimator, seed)
    # A model that has seen a case knows too much of its truth to say how hard it was. But our own
    # regression learns little of any one case in a full sample, and reviews may be rare in that.
    keeps_to_sample = sample is past or estimator is not None
    advice = []
    for human in range(len(job.humans)):
        if keeps_to_sample:
            was_reviewed = sample.advice[:, human] >= 0
            reviewed = sample[was_reviewed]
            belief = unseen_belief[was_reviewed]
        else:
            reviewed = past[past.advice[:, human] >= 0].at_most(most_cases)
            belief = models.belief(reviewed)
        terms = advice_terms(job, belief, models.encoding.features(reviewed), reviewed.truth)
        advice.append(fit_weights(terms, reviewed.advice[:, human]))
    return replace(models, advice=tuple(advice))


def _fit_truth(job: Job, cases: Cases, estimator: Any, seed: int) -> tuple[Models, FloatArray]:
    """Return the model of the truth, and its belief in each case had it not seen that case.

    A second opinion on the truth, from a logistic regression or the user's estimator, is
    cross-fitted, so it gets only the weight that it earns on cases that it has not seen.
    """
    encoding = _encoding(job, cases)
    weights_on_scores = 2 * len(job.labels) ** 2
    sees_scores = len(cases) >= _CASES_PER_WEIGHT * weights_on_scores
    inputs = regression_inputs(encoding, cases, with_scores=sees_scores)
    second_opinion = None
    regression = None
    if estimator is not None:
        estimator, second_opinion = _cross_fit_estimator(estimator, job, cases, seed)
    elif inputs.shape[1] > 0:
        regression, second_opinion = _cross_fit_regression(inputs, cases, seed)
    terms = truth_terms(encoding, cases, second_opinion)
    models = Models(
        job=job,
        encoding=encoding,
        regression=regression,
        regression_sees_scores=sees_scores,
        estimator=estimator,
        truth=fit_weights(terms, cases.truth),
        advice=(),
    )
    return models, chances(terms, models.truth)


def _cross_fit_estimator(
    estimator: Any, job: Job, cases: Cases, seed: int
) -> tuple[Any, FloatArray]:
    """Return a copy fitted to all cases, and each case's chances from one fitted without it."""
    true_labels = np.array(job.labels, dtype=object)[cases.truth]

    def fitted_to(rows: IntArray | slice) -> Any:
        return clone(estimator).fit(estimator_inputs(job, cases[rows]), true_labels[rows])

    predicted = np.zeros_like(cases.scores)
    for training, held_out in split_rows(len(cases), _CROSS_FITTING_FOLDS, seed):
        predicted[held_out] = estimator_chances(fitted_to(training), job, cases[held_out])
    return fitted_to(slice(None)), predicted


def _cross_fit_regression(
    inputs: FloatArray, cases: Cases, seed: int
) -> tuple[FloatArray, FloatArray]:
    """Return the regression on all cases, and each case's chances from one fitted without it."""
    labels = cases.scores.shape[1]
    predicted = np.zeros_like(cases.scores)
    for training, held_out in split_rows(len(cases), _CROSS_FITTING_FOLDS, seed):
        regression = _regression(inputs[training], cases.truth[training], labels)
        predicted[held_out] = regression_chances(regression, inputs[held_out])
    return _regression(inputs, cases.truth, labels), predicted


def _regression(inputs: FloatArray, truth: IntArray, labels: int) -> FloatArray:
    """Return the intercept and coefficients of each label. One that never occurs gets no chance."""
    occurring = np.unique(truth)
    weights = np.zeros((1 + inputs.shape[1], labels))
    weights[0] = _NEVER_LOG_ODDS
    weights[0, occurring] = 0
    if len(occurring) == 1:
        return weights
    with warnings.catch_warnings():  # its worth is measured on other cases, converged or not
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = LogisticRegression(**_REGRESSION).fit(inputs, truth)
    # Of two labels, only the second gets weights.
    weighted = occurring[-len(model.coef_) :]
    weights[:, weighted] = np.vstack([model.intercept_, model.coef_.T])
    return weights


def _encoding(job: Job, cases: Cases) -> Encoding:
    least_score = cases.scores[cases.scores > 0].min()
    numeric = zip(job.numeric, cases.numbers.T, strict=True)
    return Encoding(
        floor=float(np.clip(least_score / 2, _LOWEST_FLOOR, _HIGHEST_FLOOR)),
        knots={name: _normal_scores(values) for name, values in numeric},
        levels={name: _common_levels(cases.categories[name]) for name in job.categorical},
    )


def _normal_scores(values: FloatArray) -> FloatArray:
    """Return some quantiles, and under each the standard normal quantile of its middle rank."""
    known = np.sort(values[~np.isnan(values)])
    if len(known) == 0:
        known = np.zeros(1)
    knots = np.unique(np.quantile(known, _KNOT_QUANTILES, method="nearest"))
    below = np.searchsorted(known, knots)
    up_to = np.searchsorted(known, knots, side="right")
    return np.array([knots, ndtri((below + up_to) / (2 * len(known)))])


def _common_levels(column: Labels) -> tuple[str, ...]:
    counts = np.bincount(column.codes)
    commonest = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
    return tuple(column.names[code] for code in commonest if counts[code] >= _LEAST_CASES_PER_LEVEL)
