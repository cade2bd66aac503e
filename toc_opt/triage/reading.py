"""Reading cases, past and new."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from toc_opt.core.queries import SOLE_HUMAN
from toc_opt.errors import InputError, unknown
from toc_opt.support.arrays import FloatArray, IntArray, normalised
from toc_opt.tables.labels import label
from toc_opt.tables.table import Labels, Table
from toc_opt.triage.cases import Cases, Job
from toc_opt.triage.columns import ADVICE, FEATURE, SCORE, matched, own_headings
from toc_opt.triage.job_reading import needed_columns, read_job
from toc_opt.triage.sheet import Sheet

_SUM_ROUNDING = 0.02
"""Scores that were rounded for a file still sum to one within this."""

_NEARLY_ALL = 0.99
"""The share of cases whose other scores must sum to one, for a column to be taken as stray."""

_STRAY_SCORE = 2 * _SUM_ROUNDING
"""A column whose mean is above this cannot hide in the rounding of the others."""


def read_past(
    source: Any,
    *,
    costs: Any,
    columns: Mapping[str, Any] | None,
    features: Sequence[str],
    grouped: bool,
) -> tuple[Job, Cases]:
    """Return the job that some past cases and costs define, and the cases."""
    features = [features] if isinstance(features, str) else [*dict.fromkeys(map(label, features))]
    required = own_headings(columns) | {FEATURE + name: name for name in features}
    sheet = Sheet(source, required=required, optional={})
    job = read_job(sheet, costs=costs, features=features, grouped=grouped)
    return job, _cases(sheet, job, grouped=grouped, with_truth=True)


def read_new(
    source: Any, job: Job, *, columns: Mapping[str, Any] | None, grouped: bool
) -> tuple[Cases, str | None]:
    """Return new cases, and the heading of their ids. Any truth is left unread."""
    sheet = Sheet(source, required=own_headings(columns), optional=job.headings)
    _match_scores(sheet, job)
    _match_advice(sheet, job)
    for name in needed_columns(job.scored, job.numeric + job.categorical, grouped=grouped):
        if name not in sheet:
            raise sheet.no_column(job.headings[name])
    id_heading = sheet.heading("id") if "id" in sheet else None
    return _cases(sheet, job, grouped=grouped, with_truth=False), id_heading


def _match_scores(sheet: Sheet, job: Job) -> None:
    """Name each column of scores for the job's label, however the sheet spells that."""
    first_score = SCORE + job.scored[0]
    if len(job.scored) == 1 and "score" in sheet:
        sheet.places.setdefault(first_score, sheet.places["score"])
    # Where the user has headings of their own, one that begins with p_ may be anything.
    has_standard_headings = job.headings[first_score].lower().startswith(SCORE)
    names = sheet.names_after(SCORE)
    for name, position in zip(names, matched(Labels.of(names), job.labels), strict=True):
        if position >= 0:
            sheet.places.setdefault(SCORE + job.labels[position], sheet.places[SCORE + name])
        elif has_standard_headings:
            raise _in_column(sheet, SCORE + name, unknown("label", name, job.labels))


def _match_advice(sheet: Sheet, job: Job) -> None:
    """Name each column of advice for the job's human. A plain "advice" is that of the only one."""
    names = sheet.names_after(ADVICE)
    for name, position in zip(names, matched(Labels.of(names), job.humans), strict=True):
        if position >= 0:
            human = job.humans[position]
        elif name == SOLE_HUMAN and len(job.humans) == 1:
            human = job.humans[0]
        else:
            raise _in_column(sheet, ADVICE + name, unknown("human", name, job.humans))
        sheet.places.setdefault(ADVICE + human, sheet.places[ADVICE + name])


def _in_column(sheet: Sheet, name: str, error: InputError) -> InputError:
    return InputError(f"{sheet.name}: column {sheet.heading(name)!r}: {error}")


def _cases(sheet: Sheet, job: Job, *, grouped: bool, with_truth: bool) -> Cases:
    texts = [FEATURE + name for name in job.categorical]
    if grouped:
        texts.append("group")
    texts += [name for name in ("id", *(ADVICE + human for human in job.humans)) if name in sheet]
    if with_truth:
        texts.append("truth")
    numeric = [FEATURE + name for name in job.numeric]
    table = sheet.read(texts=texts, numbers=[SCORE + name for name in job.scored] + numeric)

    def positions(name: str, known: Sequence[str]) -> IntArray:
        if name in table:
            return sheet.positions(table, name, known)
        return np.full(len(table), -1, dtype=np.int32)

    truth = positions("truth", job.labels)
    return Cases(
        scores=_scores(sheet, table, job, truth),
        advice=np.column_stack([positions(ADVICE + human, job.words) for human in job.humans]),
        truth=truth,
        numbers=np.reshape([table.numbers[name] for name in numeric], (len(numeric), len(table))).T,
        categories={name: table.labels[FEATURE + name] for name in job.categorical},
        ids=table.labels.get("id"),
        groups=table.labels.get("group"),
    )


def _scores(sheet: Sheet, table: Table, job: Job, truth: IntArray) -> FloatArray:
    """Return a score for each case and label, with rows that sum to one."""
    is_lone = len(job.scored) == 1
    for name in job.scored:
        _check_score(sheet, table, SCORE + name, is_lone=is_lone)
    scores = np.array([table.numbers[SCORE + name] for name in job.scored]).T
    if is_lone:
        return np.hstack([1 - scores, scores])
    sheet.refuse(table, scores.max(axis=1) == 0, "every score is 0")
    if (truth >= 0).any():
        _refuse_stray_scores(sheet, job, scores, truth)
    return normalised(scores)


def _check_score(sheet: Sheet, table: Table, name: str, *, is_lone: bool) -> None:
    heading = sheet.heading(name)
    values = table.numbers[name]
    sheet.refuse(table, np.isnan(values), f"{heading} is missing")
    faults = {"is negative; scores are probabilities, not logits": values < 0}
    if is_lone:
        faults["is over 1; a lone score is a probability"] = values > 1
    for fault, faulty in faults.items():
        if faulty.any():
            sheet.refuse(table, faulty, f"{heading} {values[faulty.argmax()]:.10g} {fault}")


def _refuse_stray_scores(sheet: Sheet, job: Job, scores: FloatArray, truth: IntArray) -> None:
    """Raise for a column such as ``p_value``, which is headed as a score but is none."""
    occurs = np.isin(np.arange(len(job.labels)), truth)
    sums_to_one = np.abs(scores[:, occurs].sum(axis=1) - 1) < _SUM_ROUNDING
    stray = ~occurs & (scores.mean(axis=0) > _STRAY_SCORE)
    if stray.any() and sums_to_one.mean() > _NEARLY_ALL:
        heading = sheet.heading(SCORE + job.labels[stray.argmax()])
        raise InputError(
            f"{sheet.name}: {heading!r} looks like a label's score, but is never the truth, and "
            "the others sum to 1 without it; rename it"
        )
