"""A user's own scikit-learn estimator: what it sees, how it is fitted, and what it says."""

from typing import Any

import numpy as np

from toc_opt.errors import InputError
from toc_opt.support.arrays import FloatArray, one_hot
from toc_opt.tables.table import Labels
from toc_opt.triage.cases import Cases, Job
from toc_opt.triage.columns import FEATURE, SCORE, matched, matched_values
from toc_opt.triage.own_types import TEXT, column_of, values_of

_LEAST_ROWS_PER_LABEL = 10
"""A rarer label's rows are repeated up to so many, which an estimator's own folds may need.

What the estimator then makes of that label is recalibrated, as all that it says is.
"""


def fitted_copy(estimator: Any, job: Job, cases: Cases) -> Any:
    """Return a copy of an estimator, fitted to predict the truth of some cases."""
    from sklearn.base import clone
    from sklearn.dummy import DummyClassifier
    from sklearn.utils.validation import has_fit_parameter

    rows_of_label = np.bincount(cases.truth)
    if np.count_nonzero(rows_of_label) == 1:  # as in a fold that lacks the other, rare, label
        estimator = DummyClassifier()
    copies = np.ceil(_LEAST_ROWS_PER_LABEL / rows_of_label[cases.truth]).astype(int)
    cases = cases[np.repeat(np.arange(len(cases)), copies)]
    truth = np.array(values_of(job.labels, job.label_type))[cases.truth]
    options = {}
    if np.ptp(cases.weight) > 0 and has_fit_parameter(estimator, "sample_weight"):
        options["sample_weight"] = cases.weight / cases.weight.mean()
    fitted = clone(estimator).fit(_inputs(job, cases), truth, **options)
    # A meta-estimator may have the method only once it is fitted.
    if not hasattr(fitted, "predict_proba"):
        raise InputError(f"the estimator {type(estimator).__name__} has no predict_proba")
    return fitted


def estimator_chances(estimator: Any, job: Job, cases: Cases) -> FloatArray:
    """Return a fitted estimator's probability for each label."""
    label_of_class = matched(Labels.of(estimator.classes_), job.labels)
    predicted = estimator.predict_proba(_inputs(job, cases))
    return np.asarray(predicted @ one_hot(label_of_class, len(job.labels)))


def _inputs(job: Job, cases: Cases) -> Any:
    """Return a data frame of the scores and the features, each in the type that it came in."""
    import pandas as pd

    columns: dict[str, Any] = {}
    for name in job.shown_scores:
        heading = job.headings.get(SCORE + name, SCORE + name)
        columns[heading] = cases.scores[:, job.labels.index(name)]
    for name, values in zip(job.numeric, cases.numbers.T, strict=True):
        columns[name] = values
    for name, column in cases.categories.items():
        own_type = job.types.get(FEATURE + name, TEXT)
        if name in job.categories:
            codes = matched_values(column, job.categories[name])
            categories = pd.Index(values_of(job.categories[name], own_type))
            columns[name] = pd.Categorical.from_codes(codes, categories)
        elif own_type == TEXT:
            columns[name] = column.tolist()
        else:
            columns[name] = column_of(column, own_type)
    return pd.DataFrame(columns)
