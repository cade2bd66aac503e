"""The fitted models: the chance of each truth, and of each human's advice given the truth.

They are plain arrays, so that a rule can be stored as JSON and used without scikit-learn.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from toc_opt.support.arrays import FloatArray, IntArray, csr, normalised, one_hot
from toc_opt.tables.table import Labels
from toc_opt.triage.cases import Cases, Job
from toc_opt.triage.columns import FEATURE, SCORE, matched
from toc_opt.triage.logit import Term, Weights, chances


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

    def logs(self, cases: Cases) -> FloatArray:
        return np.log(np.maximum(cases.scores, self.floor))

    def features(self, cases: Cases) -> FloatArray:
        parts = [np.zeros((len(cases), 0))]
        for values, knots in zip(cases.numbers.T, self.knots.values(), strict=True):
            known = np.nan_to_num(np.interp(values, knots[0], knots[1]))
            parts.append(np.column_stack([known, np.isnan(values)]))
        for name, levels in self.levels.items():
            parts.append(one_hot(matched(cases.texts[FEATURE + name], levels), len(levels)))
        return np.hstack(parts)


def regression_inputs(encoding: Encoding, cases: Cases, with_scores: bool) -> FloatArray:
    """Return what the logistic regression sees."""
    scores = [np.log(cases.scores + 1e-4) / 3, 2 * cases.scores] if with_scores else []
    return np.hstack([encoding.features(cases), *scores])


def regression_chances(regression: FloatArray, inputs: FloatArray) -> FloatArray:
    odds = np.asfortranarray(regression[0] + inputs @ regression[1:])
    return normalised(np.exp(odds - odds.max(axis=1, keepdims=True)))


def estimator_inputs(job: Job, cases: Cases) -> Any:
    """Return what a user's estimator sees: a data frame of the scores and the features."""
    import pandas as pd

    columns: dict[str, Any] = {
        job.headings[SCORE + name]: cases.scores[:, job.labels.index(name)] for name in job.scored
    }
    columns |= dict(zip(job.numeric, cases.numbers.T, strict=True))
    columns |= {name: cases.texts[FEATURE + name].tolist() for name in job.categorical}
    return pd.DataFrame(columns)


def estimator_chances(estimator: Any, job: Job, cases: Cases) -> FloatArray:
    """Return a user's fitted estimator's probability for each label."""
    places = matched(Labels.of(estimator.classes_), job.labels)
    predicted = estimator.predict_proba(estimator_inputs(job, cases))
    return np.asarray(predicted @ one_hot(places, len(job.labels)))


def truth_terms(encoding: Encoding, cases: Cases, second: FloatArray | None) -> dict[str, Term]:
    """Return the terms of the truth's log odds. At their priors, the scores stand as they are."""
    logs, one = encoding.logs(cases), np.ones((len(cases), 1))
    bent = -np.log1p(-logs)
    terms = {
        "temperature": Term(one, logs, mean=1.0, spread=0.5),
        "bend": Term(one, bent, spread=0.5),
        "top": Term(one, cases.scores, spread=0.5),
        "zero": Term(one, logs * (cases.scores <= encoding.floor), spread=0.5, learnt=False),
        "bias": Term(one, np.ones_like(logs), each=True, spread=0.5),
        "sharpness": Term(encoding.features(cases), bent, spread=0.3),
    }
    if second is not None:
        terms["second"] = Term(one, np.log(second + 1e-3 / second.shape[1]), spread=0.5)
    return terms


def _ease(belief: FloatArray) -> FloatArray:
    """Return about the log odds that the scores gave the truth, scaled to unit size."""
    return np.asarray(np.log((belief + 1e-3) / (1.001 - belief)) / 3)


def _lure(job: Job, belief: FloatArray) -> FloatArray:
    """Return how plausible the scores make each word, of shape (cases, words)."""
    return np.log(belief @ job.right + 1e-3)


def _doubt(belief: FloatArray) -> FloatArray:
    return np.asarray(1 - belief.max(axis=1, keepdims=True))


def advice_terms(
    job: Job, belief: FloatArray, features: FloatArray, truth: IntArray
) -> dict[str, Term]:
    """Return the terms of the log odds of a human's advice, given the truth.

    They depend on the case, since what misleads a model often misleads a person. That also makes
    them valid where an earlier rule chose, by the scores, which cases were reviewed.
    """
    rows, right = np.arange(len(truth)), job.right[truth]
    one, every = np.ones((len(truth), 1)), np.ones_like(right)
    labels = csr(1.0, rows, truth, belief.shape)
    usual = float(np.log(6 * (len(job.words) - 1)))
    return {
        "skill": Term(one, right, mean=usual, spread=1.5, learnt=False),
        "ease": Term(_ease(belief[rows, truth])[:, None], right, spread=0.7),
        "doubt": Term(_doubt(belief), right, spread=1.0),
        "features": Term(features, right, spread=0.5),
        "lure": Term(one, _lure(job, belief), spread=0.3),
        "habit": Term(one, every, each=True, spread=0.5),
        "strength": Term(one, right, each=True, spread=0.5),
        "confusion": Term(labels, every, each=True, spread=1.0),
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
        second = None
        if self.estimator is not None:
            second = estimator_chances(self.estimator, self.job, cases)
        elif self.regression is not None:
            inputs = regression_inputs(self.encoding, cases, self.regression_sees_scores)
            second = regression_chances(self.regression, inputs)
        return chances(truth_terms(self.encoding, cases, second), self.truth)

    def says(self, human: int, cases: Cases, belief: FloatArray) -> FloatArray:
        """Return a human's chance of each word, of shape (words, labels, cases).

        This is `advice_terms` for every truth at once, with one exponential per case and label.
        """
        weights, right = self.advice[human], self.job.right
        table = weights["habit"] + weights["confusion"]
        table = table + (weights["skill"] + weights["strength"]) * right
        lure = np.exp(weights["lure"] * _lure(self.job, belief)).T.copy()
        skill = weights["ease"] * _ease(belief) + weights["doubt"] * _doubt(belief)
        skill += self.encoding.features(cases) @ weights["features"]
        odds = np.multiply(np.exp(table).T[:, :, None], lure[:, None, :], order="C")
        truth, word = np.nonzero(right)
        odds[word, truth] *= np.exp(skill).T[truth]
        odds /= odds.sum(axis=0)
        return np.asarray(odds)

    def heard(self, human: int, cases: Cases, belief: FloatArray, obey: bool) -> FloatArray:
        """Return `says` for the advice of `Job.heard`."""
        says = self.says(human, cases, belief)
        if not obey:
            return says
        return np.tensordot(one_hot(self.job.obeyed, len(self.job.actions)).T, says, axes=1)
