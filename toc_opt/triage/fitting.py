"""Fitting the models to past cases."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold

from toc_opt.support.arrays import FloatArray, IntArray
from toc_opt.triage.cases import Cases, Job
from toc_opt.triage.columns import FEATURE
from toc_opt.triage.logit import chances, fitted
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

_MOST_CASES, _MOST_CELLS, _MOST_LEVELS = 100_000, 1_000_000, 30
_CASES_PER_WEIGHT = 20


def folds(count: int, parts: int, seed: int) -> Iterator[tuple[IntArray, IntArray]]:
    """Yield the rows to fit on, and those held out, for each fold."""
    yield from KFold(parts, shuffle=True, random_state=seed).split(np.zeros(count))


def _encoding(job: Job, cases: Cases) -> Encoding:
    knots, levels = {}, {}
    for name, values in zip(job.numeric, cases.numbers.T, strict=True):
        known = np.sort(values[~np.isnan(values)]) if not np.isnan(values).all() else np.zeros(1)
        at = np.unique(np.quantile(known, np.linspace(0.01, 0.99, 25), method="nearest"))
        rank = np.searchsorted(known, at) + np.searchsorted(known, at, side="right")
        knots[name] = np.array([at, ndtri(rank / (2 * len(known)))])
    for name in job.categorical:
        column = cases.texts[FEATURE + name]
        counts = np.bincount(column.codes)
        common = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
        levels[name] = tuple(column.names[at] for at in common if counts[at] >= 5)
    floor = np.clip(cases.scores[cases.scores > 0].min() / 2, 1e-30, 0.005)
    return Encoding(floor=float(floor), knots=knots, levels=levels)


def _regression(inputs: FloatArray, truth: IntArray, labels: int) -> FloatArray:
    """Return the intercept and coefficients of each label. One that never occurs gets no chance."""
    weights = np.zeros((1 + inputs.shape[1], labels))
    weights[0] = -30
    weights[0, seen := np.unique(truth)] = 0
    if len(seen) > 1:
        with warnings.catch_warnings():  # its worth is measured on other cases, converged or not
            warnings.simplefilter("ignore", ConvergenceWarning)
            model = LogisticRegression(C=0.5, tol=3e-4).fit(inputs, truth)
        weights[:, seen[-len(model.coef_) :]] = np.vstack([model.intercept_, model.coef_.T])
    return weights


def _cross_fitted(
    predict: Callable[[IntArray, IntArray], FloatArray], cases: Cases, seed: int
) -> FloatArray:
    """Return each case's probabilities from a model that has not seen it."""
    predicted = np.zeros_like(cases.scores)
    for rest, held in folds(len(cases), 4, seed):
        predicted[held] = predict(rest, held)
    return predicted


def fit_models(job: Job, past: Cases, estimator: Any, seed: int) -> Models:
    """Fit the truth to the cases that have one, and each human to those that they reviewed.

    A second opinion on the truth, from a logistic regression or the user's estimator, is
    cross-fitted, so it gets only the weight that it earns on cases that it has not seen.
    """
    count = len(job.labels)
    most = min(_MOST_CASES, _MOST_CELLS // count)
    cases = past.at_most(most)
    encoding, sees_scores = _encoding(job, cases), len(cases) >= _CASES_PER_WEIGHT * 2 * count**2
    inputs = regression_inputs(encoding, cases, sees_scores)
    names = np.array(job.labels, dtype=object)[cases.truth]

    def own(rows: Any) -> Any:
        return clone(estimator).fit(estimator_inputs(job, cases[rows]), names[rows])

    def predict(rest: IntArray, held: IntArray) -> FloatArray:
        if estimator is not None:
            return estimator_chances(own(rest), job, cases[held])
        return regression_chances(_regression(inputs[rest], cases.truth[rest], count), inputs[held])

    regresses = estimator is None and inputs.shape[1] > 0
    second = _cross_fitted(predict, cases, seed) if regresses or estimator is not None else None
    terms = truth_terms(encoding, cases, second)
    models = Models(
        job=job,
        encoding=encoding,
        regression=_regression(inputs, cases.truth, count) if regresses else None,
        regression_sees_scores=sees_scores,
        estimator=None if estimator is None else own(slice(None)),
        truth=fitted(terms, cases.truth),
        advice=(),
    )
    # A model that has seen a case knows too much of its truth to say how hard it was.
    unseen, advice = chances(terms, models.truth), []
    for human in range(len(job.humans)):
        if cases is past or estimator is not None:
            reviewed, belief = cases[rows := cases.advice[:, human] >= 0], unseen[rows]
        else:
            reviewed = past[past.advice[:, human] >= 0].at_most(most)
            belief = models.belief(reviewed)
        terms = advice_terms(job, belief, encoding.features(reviewed), reviewed.truth)
        advice.append(fitted(terms, reviewed.advice[:, human]))
    return replace(models, advice=tuple(advice))
