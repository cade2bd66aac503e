"""Reading the model's scores, and refusing columns that only look like them."""

import numpy as np

from toc_opt.errors import InputError
from toc_opt.support.arrays import FloatArray, IntArray, normalised, one_hot
from toc_opt.tables.table import Table
from toc_opt.triage.cases import Job
from toc_opt.triage.columns import ADVICE, PREDICTED, SCORE
from toc_opt.triage.sheet import Sheet

_FLOAT_ROUNDING = 1e-6
"""A probability that was summed in single precision can lie so far outside 0 to 1."""

_FILE_ROUNDING = 0.02
"""Scores that were rounded for a file are right, and sum to one, within this."""

_SELDOM = 0.05
_OFTEN = 0.25
"""Shares of the cases: one that slips of the pen may reach, and one that a moved cut-off may."""

_CLEARLY_LESS = 0.9
"""A reading must cut the squared error to this share, both of the score's and of a coin's."""

_SURPRISING_CASES = 12
"""Where so many cases are expected, none turn up by chance once in 160,000 tables."""


def score_columns(job: Job) -> list[str]:
    """Return the names of the columns of numbers that give the scores."""
    return [SCORE + name for name in job.scored] or ["score"]


def read_scores(sheet: Sheet, table: Table, job: Job) -> FloatArray:
    """Return a score for each case and label, with rows that sum to one."""
    names = score_columns(job)
    is_lone = len(names) == 1
    scores = np.array([_checked(sheet, table, name, is_lone=is_lone) for name in names]).T
    if not job.scored:
        return _from_confidence(sheet, table, job, scores)
    if is_lone:
        return np.hstack([1 - scores, scores])
    sheet.refuse(table, scores.max(axis=1) == 0, "every score is 0")
    return normalised(scores)


def _checked(sheet: Sheet, table: Table, name: str, *, is_lone: bool) -> FloatArray:
    heading = sheet.heading(name)
    values = table.numbers[name]
    sheet.refuse(table, np.isnan(values), f"{heading} is missing")
    negative = values < -_FLOAT_ROUNDING
    sheet.refuse_number(table, name, negative, "is negative; scores are probabilities, not logits")
    if not is_lone:
        return np.maximum(values, 0)
    over_one = values > 1 + _FLOAT_ROUNDING
    sheet.refuse_number(table, name, over_one, "is over 1; a lone score is a probability")
    return np.clip(values, 0, 1)


def _from_confidence(sheet: Sheet, table: Table, job: Job, confidence: FloatArray) -> FloatArray:
    """Return scores in which the other labels share equally what the predicted one leaves."""
    labels = len(job.labels)
    predicted = sheet.positions(table, PREDICTED, job.labels)
    sheet.refuse(table, predicted < 0, f"{sheet.heading(PREDICTED)} is missing")
    return np.where(one_hot(predicted, labels), confidence, (1 - confidence) / (labels - 1))


def refuse_mistaken_scores(sheet: Sheet, table: Table, job: Job, truth: IntArray) -> None:
    """Raise if the truth of some past cases shows that a column is not the score it passes for."""
    if not job.scored:
        _refuse_low_confidence(sheet, table, job)
    elif len(job.scored) > 1:
        _refuse_stray_score(sheet, table, job, truth)
    elif sheet.is_same(SCORE + job.scored[0], "score"):
        _refuse_confidence(sheet, table, job, truth)


def _refuse_stray_score(sheet: Sheet, table: Table, job: Job, truth: IntArray) -> None:
    """Raise for a column such as ``p_click``, whose label is never the truth and has no place.

    It has none if the others sum to one far better without it. Where they do not sum to one
    either way, it has none if its scores expect many cases.
    """
    scores = np.array([table.numbers[name] for name in score_columns(job)])
    is_in_percent = scores.sum(axis=0).mean() > 100 / 2
    if is_in_percent:
        scores /= 100
    excess = scores.sum(axis=0) - 1
    is_distribution = np.abs(excess).mean() < _FILE_ROUNDING
    for position in np.setdiff1d(np.arange(len(job.labels)), truth):
        own = scores[position]
        error_with = np.mean(excess**2)
        error_without = np.mean((excess - own) ** 2)
        spoils_the_sum = error_with > 2 * error_without + np.finfo(np.float32).eps ** 2
        expects_cases = not is_distribution and own[truth >= 0].sum() > _SURPRISING_CASES
        if spoils_the_sum or expects_cases:
            heading = sheet.heading(SCORE + job.labels[position])
            raise InputError(
                f"{sheet.name}: {heading!r} looks like a label's score, but is never the truth, "
                "and does not sum to 1 with the others; rename it"
            )


def _refuse_low_confidence(sheet: Sheet, table: Table, job: Job) -> None:
    """Raise if the confidence is often lower than that in the likeliest label can be."""
    too_low = table.numbers["score"] < 1 / len(job.labels) - _FILE_ROUNDING
    if too_low.mean() > _OFTEN:
        fault = f"is too low to be the confidence in the likeliest of {len(job.labels)} labels"
        sheet.refuse_number(table, "score", too_low, fault)


def _refuse_confidence(sheet: Sheet, table: Table, job: Job, truth: IntArray) -> None:
    """Raise if a lone score fits the truth better as the confidence in some other column.

    It is suspect only if it is next to never low, or tells less of the truth than the base rate.
    """
    score = table.numbers[SCORE + job.scored[0]]
    known = truth >= 0

    def squared_error(chance_of_yes: FloatArray) -> float:
        return float(((chance_of_yes - truth)[known] ** 2).mean())

    is_high = np.mean(score < 1 / 2 - _FILE_ROUNDING) < _SELDOM
    if not is_high and squared_error(score) < truth[known].var():
        return
    answers = ["truth", *(ADVICE + human for human in job.humans)]
    for heading, column in sheet.other_columns(answers, filled="score").items():
        counts = np.bincount(column.codes)
        is_two_valued = np.sort(counts)[:-2].sum() < _SELDOM * len(column)
        is_commonest = column.codes == counts.argmax()
        if not is_two_valued or is_commonest.all():
            continue
        readings = (np.where(yes, score, 1 - score) for yes in (is_commonest, ~is_commonest))
        if min(map(squared_error, readings)) < _CLEARLY_LESS * min(squared_error(score), 1 / 4):
            own = sheet.heading("score")
            raise InputError(
                f"{sheet.name}: {own!r} looks like the confidence in {heading!r}, and not the "
                f"score of {job.scored[0]!r}; say which with --column {PREDICTED}={heading} "
                f"or --column {SCORE}{job.scored[0]}={own}"
            )
