"""The fitted models: the chance of each truth, and of each human's advice given the truth.

They are plain arrays, so that a rule can be stored as JSON and used without scikit-learn. The
names of the terms are keys of that file, and its weights hold only with the constants here.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from toc_opt.support.arrays import FloatArray, IntArray, csr, normalised, one_hot
from toc_opt.tables.table import Labels
from toc_opt.triage.cases import Cases, Job
from toc_opt.triage.columns import SCORE, matched
from toc_opt.triage.logit import Term, Weights, chances

_SCORE_SMOOTHING = 1e-4
_CHANCE_SMOOTHING = 1e-3
"""Added to a score, or to a fitted chance, so that its log is finite and no outlier."""

_TYPICAL_LOG = 3
"""Logs of chances are divided by this, which brings them to about unit size."""

_USUAL_ODDS_OF_RIGHT_ADVICE = 6
"""Before any evidence, a human is taken to be right six times in seven."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Encoding:
    """How scores and features become inputs of about unit size.

    Attributes
    ----------
    floor : float
        What a score of zero counts as.
    knots : mapping
        For each numeric feature, some of its values and what each becomes, as two rows.
    levels : mapping
        For each categorical feature, the values that are told apart.
    """

    floor: float
    knots: Mapping[str, FloatArray]
    levels: Mapping[str, tuple[str, ...]]

    def log_scores(self, cases: Cases) -> FloatArray:
        return np.log(np.maximum(cases.scores, self.floor))

    def features(self, cases: Cases) -> FloatArray:
        """Return two inputs for each number, its size and whether it is blank, and one a level."""
        inputs = [np.zeros((len(cases), 0))]
        for values, knots in zip(cases.numbers.T, self.knots.values(), strict=True):
            size = np.nan_to_num(np.interp(values, knots[0], knots[1]))
            inputs.append(np.column_stack([size, np.isnan(values)]))
        for name, levels in self.levels.items():
            level = matched(cases.categories[name], levels)
            inputs.append(one_hot(level, len(levels)))
        return np.hstack(inputs)


def regression_inputs(encoding: Encoding, cases: Cases, *, with_scores: bool) -> FloatArray:
    """Return what the logistic regression sees."""
    inputs = [encoding.features(cases)]
    if with_scores:
        inputs.append(np.log(cases.scores + _SCORE_SMOOTHING) / _TYPICAL_LOG)
        inputs.append(2 * cases.scores)
    return np.hstack(inputs)


def regression_chances(regression: FloatArray, inputs: FloatArray) -> FloatArray:
    """Return each label's probability, given a row of intercepts and then the coefficients."""
    log_odds = np.asfortranarray(regression[0] + inputs @ regression[1:])
    return normalised(np.exp(log_odds - log_odds.max(axis=1, keepdims=True)))


def estimator_inputs(job: Job, cases: Cases) -> Any:
    """Return what a user's estimator sees: a data frame of the scores and the features."""
    import pandas as pd

    columns: dict[str, Any] = {}
    for name in job.scored:
        columns[job.headings[SCORE + name]] = cases.scores[:, job.labels.index(name)]
    for name, values in zip(job.numeric, cases.numbers.T, strict=True):
        columns[name] = values
    for name in job.categorical:
        columns[name] = cases.categories[name].tolist()
    return pd.DataFrame(columns)


def estimator_chances(estimator: Any, job: Job, cases: Cases) -> FloatArray:
    """Return a user's fitted estimator's probability for each label."""
    label_of_class = matched(Labels.of(estimator.classes_), job.labels)
    predicted = estimator.predict_proba(estimator_inputs(job, cases))
    return np.asarray(predicted @ one_hot(label_of_class, len(job.labels)))


def truth_terms(
    encoding: Encoding, cases: Cases, second_opinion: FloatArray | None
) -> dict[str, Term]:
    """Return the terms of the truth's log odds. At their priors, the scores stand as they are."""
    logs = encoding.log_scores(cases)
    bent_logs = -np.log1p(-logs)
    constant = np.ones((len(cases), 1))
    is_zero = cases.scores <= encoding.floor
    terms = {
        "temperature": Term(constant, logs, mean=1.0, spread=0.5),
        "bend": Term(constant, bent_logs, spread=0.5),
        "top": Term(constant, cases.scores, spread=0.5),
        "zero": Term(constant, logs * is_zero, spread=0.5, learns_spread=False),
        "bias": Term(constant, np.ones_like(logs), per_choice=True, spread=0.5),
        "sharpness": Term(encoding.features(cases), bent_logs, spread=0.3),
    }
    if second_opinion is not None:
        smoothing = _CHANCE_SMOOTHING / second_opinion.shape[1]
        terms["second"] = Term(constant, np.log(second_opinion + smoothing), spread=0.5)
    return terms


def _ease(belief: FloatArray) -> FloatArray:
    """Return about the log odds that the scores gave the truth, scaled to unit size."""
    odds = (belief + _CHANCE_SMOOTHING) / (1 + _CHANCE_SMOOTHING - belief)
    return np.asarray(np.log(odds) / _TYPICAL_LOG)


def _plausibility(job: Job, belief: FloatArray) -> FloatArray:
    """Return the log of the chance that each word is right, of shape (cases, words)."""
    return np.log(belief @ job.right_advice + _CHANCE_SMOOTHING)


def _doubt(belief: FloatArray) -> FloatArray:
    """Return the chance that the likeliest label is wrong, of shape (cases, 1)."""
    return np.asarray(1 - belief.max(axis=1, keepdims=True))


def advice_terms(
    job: Job, belief: FloatArray, features: FloatArray, truth: IntArray
) -> dict[str, Term]:
    """Return the terms of the log odds of a human's advice, given the truth.

    They depend on the case, since what misleads a model often misleads a person. That also makes
    them valid where an earlier rule chose, by the scores, which cases were reviewed.
    """
    rows = np.arange(len(truth))
    constant = np.ones((len(truth), 1))
    ease = _ease(belief[rows, truth])[:, None]
    true_label = csr(1.0, rows, truth, belief.shape)
    right_word = job.right_advice[truth]
    any_word = np.ones_like(right_word)
    usual_skill = float(np.log(_USUAL_ODDS_OF_RIGHT_ADVICE * (len(job.words) - 1)))
    return {
        "skill": Term(constant, right_word, mean=usual_skill, spread=1.5, learns_spread=False),
        "ease": Term(ease, right_word, spread=0.7),
        "doubt": Term(_doubt(belief), right_word, spread=1.0),
        "features": Term(features, right_word, spread=0.5),
        "lure": Term(constant, _plausibility(job, belief), spread=0.3),
        "habit": Term(constant, any_word, per_choice=True, spread=0.5),
        "strength": Term(constant, right_word, per_choice=True, spread=0.5),
        "confusion": Term(true_label, any_word, per_choice=True, spread=1.0),
    }


@dataclass(frozen=True, eq=False, kw_only=True)
class Models:
    """The chance of each truth given a case, and of each human's advice given both.

    Attributes
    ----------
    regression : ndarray of shape (1 + inputs, labels), or None
        The intercepts and coefficients of a logistic regression, which gives a second opinion.
    estimator
        The user's fitted estimator, which takes the regression's place.
    truth, advice
        The weights of `truth_terms`, and for each human those of `advice_terms`.
    """

    job: Job
    encoding: Encoding
    regression: FloatArray | None
    regression_sees_scores: bool
    estimator: Any
    truth: Weights
    advice: tuple[Weights, ...]

    def belief(self, cases: Cases) -> FloatArray:
        """Return the calibrated probabilities, of shape (cases, labels)."""
        terms = truth_terms(self.encoding, cases, self._second_opinion(cases))
        return chances(terms, self.truth)

    def _second_opinion(self, cases: Cases) -> FloatArray | None:
        if self.estimator is not None:
            return estimator_chances(self.estimator, self.job, cases)
        if self.regression is None:
            return None
        inputs = regression_inputs(self.encoding, cases, with_scores=self.regression_sees_scores)
        return regression_chances(self.regression, inputs)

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
        by_case_and_truth += self.encoding.features(cases) @ weights["features"]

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
