"""Fitting the models to past cases, which `sampling.shuffled` has put in random order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from toc_opt.support.arrays import FloatArray
from toc_opt.triage.cases import Cases, Job
from toc_opt.triage.encoding import encoding_of
from toc_opt.triage.estimators import fitted_copy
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

_MANY_CASES = 2000
"""A refit to so many keeps the spreads, and the cross-fitted opinions, of the fit to all cases.

They reach its beliefs only through a few weights, which so many cases leave no room to overfit.
"""


@dataclass(frozen=True, eq=False, kw_only=True)
class Fitted:
    """The `models`, and what fitting them found on the way.

    Attributes
    ----------
    by_fold : tuple of Models
        For each fold of the cases, models whose second opinion was fitted without it.
    unseen_belief : ndarray of shape (sampled cases, labels)
        The belief in each of the first cases, had the second opinion not seen that case.
    regression, truth, advice
        The fit of each logit.
    """

    models: Models
    by_fold: tuple[Models, ...]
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
        start = like.advice[human] if like and _is_large(reviewed) else None
        heard = reviewed.advice[:, human]
        advice.append(fit_logit(terms, heard, evidence_weights(reviewed), start))
    weights = tuple(fit.weights for fit in advice)
    return replace(fitted, models=replace(models, advice=weights), advice=tuple(advice))


def fit_truth(job: Job, known: Cases, *, estimator: Any, like: Fitted | None = None) -> Fitted:
    """Fit the model of the truth alone.

    A second opinion on the truth, from a logistic regression or the user's estimator, is
    cross-fitted, so it gets only the weight that it earns on cases that it has not seen.
    """
    cases = known[: min(_MOST_CASES, _MOST_SCORES // len(job.labels))]
    models = _without_weights(job, cases) if like is None else like.models
    regression = None
    if estimator is not None:
        models = replace(models, estimator=fitted_copy(estimator, job, cases))
    elif models.regression_sees_scores or len(models.encoding.features(cases[:0])):
        regression = _fit_regression(models, cases, like.regression if like else None)
        models = replace(models, regression=regression.weights)
    if like is not None and _is_large(cases):
        by_fold = like.by_fold
        start = like.truth
    else:
        by_fold = _cross_fitted(models, cases, estimator, regression)
        start = None
    terms = truth_terms(models.encoding, cases, _unseen_opinion(by_fold, cases))
    truth = fit_logit(terms, cases.truth, evidence_weights(cases), start)
    return Fitted(
        models=replace(models, truth=truth.weights, advice=()),
        by_fold=by_fold,
        unseen_belief=chances(terms, truth.weights),
        regression=regression,
        truth=truth,
    )


def _is_large(cases: Cases) -> bool:
    return distinct_cases(cases) >= _MANY_CASES


def _without_weights(job: Job, cases: Cases) -> Models:
    """Return the models with their inputs chosen, and nothing yet learnt from any truth."""
    weights_on_scores = 2 * len(job.labels) ** 2
    return Models(
        job=job,
        encoding=encoding_of(job, cases),
        regression=None,
        regression_sees_scores=distinct_cases(cases) >= _CASES_PER_WEIGHT * weights_on_scores,
        estimator=None,
        truth={},
        advice=(),
    )


def _fit_regression(models: Models, cases: Cases, start: Fit | None) -> Fit:
    terms = regression_terms(models.encoding, cases, with_scores=models.regression_sees_scores)
    return fit_logit(terms, cases.truth, evidence_weights(cases), start)


def _cross_fitted(
    models: Models, cases: Cases, estimator: Any, regression: Fit | None
) -> tuple[Models, ...]:
    """Return for each fold the models with a second opinion that was fitted without it, if any."""
    if estimator is None and regression is None:
        return ()
    fold = folds_of(cases, _CROSS_FITTING_FOLDS)
    by_fold = []
    for number in range(_CROSS_FITTING_FOLDS):
        others = cases[fold != number]
        if estimator is not None:
            own = replace(models, estimator=fitted_copy(estimator, models.job, others))
        else:
            own = replace(models, regression=_fit_regression(models, others, regression).weights)
        by_fold.append(own)
    return tuple(by_fold)


def _unseen_opinion(by_fold: Sequence[Models], cases: Cases) -> FloatArray | None:
    """Return each case's second opinion from the models that were fitted without its fold."""
    if not by_fold:
        return None
    fold = folds_of(cases, len(by_fold))
    opinion = np.empty_like(cases.scores)
    for number in np.unique(fold):
        opinion[fold == number] = by_fold[number].second_opinion(cases[fold == number])
    return opinion
