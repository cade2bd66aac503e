"""Fitting the models to past cases, which `sampling.shuffled` has put in random order."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from toc_opt.support.arrays import BoolArray, FloatArray
from toc_opt.triage.cases import Cases, Job
from toc_opt.triage.encoding import Encoding, encoding_of
from toc_opt.triage.estimators import estimator_chances, fitted_copy
from toc_opt.triage.logit import chances
from toc_opt.triage.logit_fitting import Fit, fit_logit
from toc_opt.triage.models import Models, advice_terms, regression_terms, truth_terms
from toc_opt.triage.sampling import distinct_cases, evidence_weights, folds_of

_MOST_CASES = 100_000
_MOST_SCORES = 1_000_000
"""A fit takes a sample within both of these, which bounds its time and memory."""

_CASES_PER_WEIGHT = 20
"""The regression sees the scores only if it has so many cases for each weight that they add."""

_CROSS_FITTING_FOLDS = 4

_LEAST_CASES_TO_KEEP_SPREADS = 2000
"""From here on, a dozen spreads tell nothing of any one case, so a refit need not learn them."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Fitted:
    """The `models`, and what fitting them found on the way.

    Attributes
    ----------
    unseen_belief : ndarray of shape (sampled cases, labels)
        The belief in each of the first cases, had the second opinion not seen that case.
    regression, truth, advice
        The fit of each logit.
    """

    models: Models
    unseen_belief: FloatArray
    regression: Fit | None
    truth: Fit
    advice: tuple[Fit, ...] = ()


def fit_models(job: Job, known: Cases, *, estimator: Any, like: Fitted | None = None) -> Fitted:
    """Fit the truth to cases that all have one, and each human to those that they reviewed.

    A fit to more of the same cases, which this one is `like`, saves most of the work.
    """
    fitted = fit_truth(job, known, estimator=estimator, like=like)
    models = fitted.models
    sample = known[: len(fitted.unseen_belief)]
    # A model that has seen a case knows too much of its truth to say how hard it was. But our own
    # regression learns little of any one case in a full sample, and reviews may be rare in that.
    keeps_to_sample = len(sample) == len(known) or estimator is not None
    advice = []
    for human in range(len(job.humans)):
        if keeps_to_sample:
            was_reviewed = sample.advice[:, human] >= 0
            reviewed = sample[was_reviewed]
            belief = np.asfortranarray(fitted.unseen_belief[was_reviewed])
        else:
            reviewed = known[known.advice[:, human] >= 0][: len(sample)]
            belief = models.belief(reviewed)
        terms = advice_terms(job, belief, models.encoding.features(reviewed), reviewed.truth)
        start = like.advice[human] if like and _keeps_spreads(reviewed) else None
        advice.append(
            fit_logit(terms, reviewed.advice[:, human], evidence_weights(reviewed), start)
        )
    weights = tuple(fit.weights for fit in advice)
    return replace(fitted, models=replace(models, advice=weights), advice=tuple(advice))


def fit_truth(job: Job, known: Cases, *, estimator: Any, like: Fitted | None = None) -> Fitted:
    """Fit the model of the truth alone.

    A second opinion on the truth, from a logistic regression or the user's estimator, is
    cross-fitted, so it gets only the weight that it earns on cases that it has not seen.
    """
    cases = known[: min(_MOST_CASES, _MOST_SCORES // len(job.labels))]
    if like is None:
        encoding = encoding_of(job, cases)
        weights_on_scores = 2 * len(job.labels) ** 2
        sees_scores = distinct_cases(cases) >= _CASES_PER_WEIGHT * weights_on_scores
    else:
        encoding = like.models.encoding
        sees_scores = like.models.regression_sees_scores
    second_opinion = None
    regression = None
    if estimator is not None:
        estimator, second_opinion = _cross_fit_estimator(estimator, job, cases)
    elif sees_scores or len(encoding.features(cases[:0])):
        start = like.regression if like else None
        regression, second_opinion = _cross_fit_regression(encoding, cases, sees_scores, start)
    terms = truth_terms(encoding, cases, second_opinion)
    start = like.truth if like and _keeps_spreads(cases) else None
    truth = fit_logit(terms, cases.truth, evidence_weights(cases), start)
    models = Models(
        job=job,
        encoding=encoding,
        regression=None if regression is None else regression.weights,
        regression_sees_scores=sees_scores,
        estimator=estimator,
        truth=truth.weights,
        advice=(),
    )
    unseen_belief = chances(terms, truth.weights)
    return Fitted(models=models, unseen_belief=unseen_belief, regression=regression, truth=truth)


def _keeps_spreads(cases: Cases) -> bool:
    return distinct_cases(cases) >= _LEAST_CASES_TO_KEEP_SPREADS


def _cross_fitted(cases: Cases, predict: Callable[[BoolArray], FloatArray]) -> FloatArray:
    """Return each case's chances, where `predict` gives some cases' from a fit to the others."""
    fold = folds_of(cases, _CROSS_FITTING_FOLDS)
    predicted = np.zeros_like(cases.scores)
    for number in np.unique(fold):
        predicted[fold == number] = predict(fold == number)
    return predicted


def _cross_fit_estimator(estimator: Any, job: Job, cases: Cases) -> tuple[Any, FloatArray]:
    """Return a copy fitted to all cases, and each case's chances from one fitted without it."""

    def predict(held_out: BoolArray) -> FloatArray:
        fitted = fitted_copy(estimator, job, cases[~held_out])
        return estimator_chances(fitted, job, cases[held_out])

    return fitted_copy(estimator, job, cases), _cross_fitted(cases, predict)


def _cross_fit_regression(
    encoding: Encoding, cases: Cases, with_scores: bool, start: Fit | None
) -> tuple[Fit, FloatArray]:
    """Return the regression on all cases, and each case's chances from one fitted without it."""
    terms = regression_terms(encoding, cases, with_scores=with_scores)
    evidence = evidence_weights(cases)
    whole = fit_logit(terms, cases.truth, evidence, start)

    def predict(held_out: BoolArray) -> FloatArray:
        without = fit_logit(terms, cases.truth, evidence * ~held_out, whole)
        return chances(terms, without.weights)[held_out]

    return whole, _cross_fitted(cases, predict)
