"""Past cases, each with models that were fitted without it."""

from dataclasses import replace
from typing import Any

import numpy as np

from toc_opt.support.arrays import FloatArray
from toc_opt.triage.cases import Cases
from toc_opt.triage.evidence import Evidence
from toc_opt.triage.fitting import Fitted, fit_models, fit_truth
from toc_opt.triage.sampling import folds_of
from toc_opt.triage.trial import Part, Trial

FOLDS = 5


def held_out_trial(fitted: Fitted, past: Cases, evidence: Evidence, *, estimator: Any) -> Trial:
    """Return the trial of the first cases, as many as there is `evidence` of, a fold at a time."""
    job = fitted.models.job
    fold = folds_of(past, FOLDS)
    measured = past[: len(evidence.truth.factor)]
    parts = []
    for number in range(FOLDS):
        training = past[(fold != number) & (past.truth >= 0)]
        models = fit_models(job, training, estimator=estimator, like=fitted).models
        rows = np.flatnonzero(fold[: len(measured)] == number)
        cases = measured[rows]
        parts.append(Part(models, rows, cases, models.belief(cases)))
    return Trial(measured, evidence, tuple(parts))


def calibrated_scores(trial: Trial) -> FloatArray:
    """Return each case's chances from its scores alone, as calibrated on the other folds."""
    calibrated = np.empty_like(trial.cases.scores)
    job = replace(trial.job, numeric=(), categorical=(), stake=None)
    cases = replace(trial.cases, numbers=trial.cases.numbers[:, :0], categories={})
    fitted = None
    for part in trial.parts:
        if part.models.only_calibrates:
            calibrated[part.rows] = part.belief
            continue
        is_training = cases.truth >= 0
        is_training[part.rows] = False
        fitted = fit_truth(job, cases[is_training], estimator=None, like=fitted)
        calibrated[part.rows] = fitted.models.belief(cases[part.rows])
    return calibrated
