"""The fitted models: the chance of each truth, and of each human's advice given the truth.

They are plain arrays, so that a rule can be stored as JSON and used without scikit-learn. The
names of the terms are keys of that file, and its weights hold only with the constants here.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from toc_opt.support.arrays import FloatArray, IntArray, one_hot
from toc_opt.triage.cases import Cases, Job
from toc_opt.triage.encoding import Encoding
from toc_opt.triage.estimators import estimator_chances
from toc_opt.triage.logit import Logit, Term, Weights, chances

_SCORE_SMOOTHING = 1e-4
_CHANCE_SMOOTHING = 1e-3
"""Added to a score, or to a fitted chance, so that its log is finite and no outlier."""

_TYPICAL_LOG = 3
"""Logs of chances are divided by this, which brings them to about unit size."""

_USUAL_ODDS_OF_RIGHT_ADVICE = 6
"""Before any evidence, a human is taken to be right six times in seven."""


def regression_terms(encoding: Encoding, cases: Cases, *, with_scores: bool) -> Logit:
    """Return the terms of a logistic regression on the features, and perhaps on the scores."""
    inputs = [encoding.features(cases)]
    if with_scores:
        inputs.append(np.log(cases.scores.T + _SCORE_SMOOTHING) / _TYPICAL_LOG)
        inputs.append(2 * cases.scores.T)
    constant = np.ones((1, len(cases)))
    any_label = np.ones(cases.scores.T.shape)
    own_weights = partial(Term, by_choice=any_label, per_choice=True, learns_spread=False)
    return {
        "intercept": own_weights(constant, spread=10.0),
        "slopes": own_weights(np.vstack(inputs), spread=0.7),
    }


def truth_terms(encoding: Encoding, cases: Cases, second_opinion: FloatArray | None) -> Logit:
    """Return the terms of the truth's log odds. At their priors, the scores stand as they are."""
    scores = cases.scores.T
    logs = encoding.log_scores(cases).T
    bent_logs = -np.log1p(-logs)
    constant = np.ones((1, len(cases)))
    is_zero = scores <= encoding.floor
    terms = {
        "temperature": Term(constant, logs, mean=1.0, spread=0.5),
        "bend": Term(constant, bent_logs, spread=0.5),
        "top": Term(constant, scores, spread=0.5),
        "zero": Term(constant, logs * is_zero, spread=0.5, learns_spread=False),
        "bias": Term(constant, np.ones_like(logs), per_choice=True, spread=0.5),
        "sharpness": Term(encoding.features(cases), bent_logs, spread=0.3),
    }
    if second_opinion is not None:
        smoothing = _CHANCE_SMOOTHING / second_opinion.shape[1]
        terms["second"] = Term(constant, np.log(second_opinion.T + smoothing), spread=0.5)
    return terms


def _ease(belief: FloatArray) -> FloatArray:
    """Return about the log odds that the scores gave the truth, scaled to unit size."""
    odds = (belief + _CHANCE_SMOOTHING) / (1 + _CHANCE_SMOOTHING - belief)
    return np.asarray(np.log(odds) / _TYPICAL_LOG)


def _plausibility(job: Job, belief: FloatArray) -> FloatArray:
    """Return the log of the chance that each word is right, of shape (cases, words)."""
    return np.log(job.right_advice.T @ belief.T + _CHANCE_SMOOTHING).T


def _doubt(belief: FloatArray) -> FloatArray:
    """Return the chance that the likeliest label is wrong, of shape (cases, 1)."""
    return np.asarray(1 - belief.max(axis=1, keepdims=True))


def advice_terms(job: Job, belief: FloatArray, features: FloatArray, truth: IntArray) -> Logit:
    """Return the terms of the log odds of a human's advice, given the truth.

    They depend on the case, since what misleads a model often misleads a person. That also makes
    them valid where an earlier rule chose, by the scores, which cases were reviewed.
    """
    rows = np.arange(len(truth))
    constant = np.ones((1, len(truth)))
    ease = _ease(belief[rows, truth])[None]
    true_label = np.eye(len(job.labels)).take(truth, axis=1)
    right_word = job.right_advice.T.take(truth, axis=1)
    any_word = np.ones_like(right_word)
    usual_skill = float(np.log(_USUAL_ODDS_OF_RIGHT_ADVICE * (len(job.words) - 1)))
    return {
        "skill": Term(constant, right_word, mean=usual_skill, spread=1.5, learns_spread=False),
        "ease": Term(ease, right_word, spread=0.7),
        "doubt": Term(_doubt(belief).T, right_word, spread=1.0),
        "features": Term(features, right_word, spread=0.5),
        "lure": Term(constant, _plausibility(job, belief).T, spread=0.3),
        "habit": Term(constant, any_word, per_choice=True, spread=0.5),
        "strength": Term(constant, right_word, per_choice=True, spread=0.5),
        "confusion": Term(true_label, any_word, per_choice=True, spread=1.0),
    }


@dataclass(frozen=True, eq=False, kw_only=True)
class Models:
    """The chance of each truth given a case, and of each human's advice given both.

    Attributes
    ----------
    regression : optional
        The weights of `regression_terms`, which give a second opinion.
    estimator
        The user's fitted estimator, which takes the regression's place.
    truth, advice
        The weights of `truth_terms`, and for each human those of `advice_terms`.
    """

    job: Job
    encoding: Encoding
    regression: Weights | None
    regression_sees_scores: bool
    estimator: Any
    truth: Weights
    advice: tuple[Weights, ...]

    @property
    def only_calibrates(self) -> bool:
        """Whether the belief comes from the scores alone, with no features and no estimator."""
        return not (self.job.numeric or self.job.categorical) and self.estimator is None

    @property
    def usual_stake(self) -> float:
        """About the mean stake of the past cases; never zero."""
        if self.job.stake is None:
            return 1.0
        return float(self.encoding.knots[self.job.stake][0].mean()) or 1.0

    def belief(self, cases: Cases) -> FloatArray:
        """Return the calibrated probabilities, of shape (cases, labels)."""
        belief = np.empty(cases.scores.shape, order="F")
        for chunk in self.job.chunks(len(cases)):
            some = cases[chunk]
            terms = truth_terms(self.encoding, some, self.second_opinion(some))
            belief[chunk] = chances(terms, self.truth)
        return belief

    def second_opinion(self, cases: Cases) -> FloatArray | None:
        """Return the chances by the estimator or the regression, if there is either."""
        if self.estimator is not None:
            return estimator_chances(self.estimator, self.job, cases)
        if self.regression is None:
            return None
        terms = regression_terms(self.encoding, cases, with_scores=self.regression_sees_scores)
        return chances(terms, self.regression)

    def word_chances(self, human: int, cases: Cases, belief: FloatArray) -> FloatArray:
        """Return a human's chance of each word, of shape (words, labels, cases).

        This is `advice_terms` for every truth at once. Each term depends on only two of word,
        truth and case, so the odds are a product of three tables, and few exponentials are taken.
        """
        weights = self.advice[human]
        right_advice = self.job.right_advice
        by_truth_and_word = weights["habit"] + weights["confusion"]
        by_truth_and_word += (weights["skill"] + weights["strength"]) * right_advice
        by_case_and_word = weights["lure"] * _plausibility(self.job, belief)
        by_case_and_truth = weights["ease"] * _ease(belief) + weights["doubt"] * _doubt(belief)
        by_case_and_truth += self.encoding.features(cases).T @ weights["features"]

        confusion = np.exp(by_truth_and_word).T
        lure = np.exp(by_case_and_word).T.copy()
        odds = np.multiply(confusion[:, :, None], lure[:, None, :], order="C")
        truth, right_word = np.nonzero(right_advice)
        odds[right_word, truth] *= np.exp(by_case_and_truth).T[truth]
        odds /= odds.sum(axis=0)
        return np.asarray(odds)

    def signal_chances(
        self, human: int, cases: Cases, belief: FloatArray, *, obey: bool
    ) -> FloatArray:
        """Return a human's chance of each of `Job.signals`, of shape (signals, labels, cases)."""
        by_word = self.word_chances(human, cases, belief)
        if not obey:
            return by_word
        action_of_word = one_hot(self.job.obeying_action, len(self.job.actions))
        return np.tensordot(action_of_word.T, by_word, axes=1)
