"""Reading cases, past and new."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from toc_opt.core.queries import SOLE_HUMAN
from toc_opt.errors import InputError, listing, unknown
from toc_opt.support.arrays import FloatArray, IntArray
from toc_opt.tables.labels import label
from toc_opt.tables.table import Labels, Table, fold
from toc_opt.triage.cases import Cases, Job
from toc_opt.triage.columns import (
    ADVICE,
    FEATURE,
    P_VALUES,
    PREDICTED,
    SCORE,
    WEIGHT,
    matched,
    own_headings,
    spelling,
)
from toc_opt.triage.job_reading import needed_columns, read_job
from toc_opt.triage.scores import read_scores, refuse_mistaken_scores, score_columns
from toc_opt.triage.sheet import Sheet

_NOT_ASKED = ("", "no", "n", "0")
_ASKED = ("yes", "y", "1")
"""What the column `ask` may say besides a human's name. A yes needs there to be only one human."""

_LARGEST_AMOUNT = 1e30
"""Of a stake or a weight, so that the cube of their product is finite."""


def read_past(
    source: Any,
    *,
    costs: Any,
    columns: Mapping[str, Any] | None,
    features: Sequence[str],
    stake: str | None,
    weight: str | None,
    grouped: bool,
) -> tuple[Job, Cases]:
    """Return the job that some past cases and costs define, and the cases.

    The stake is a feature too: large cases may have other truths, and were likelier reviewed.
    """
    features = [features] if isinstance(features, str) else [*dict.fromkeys(map(label, features))]
    if stake is not None:
        stake = label(stake)
        features = [*(name for name in features if fold(name) != fold(stake)), stake]
    required = own_headings(columns) | {FEATURE + name: name for name in features}
    if weight is not None:
        required[WEIGHT] = label(weight)
    sheet = Sheet(source, required=required, optional={})
    job = read_job(sheet, costs=costs, features=features, stake=stake, grouped=grouped)
    table = _table(sheet, job, grouped=grouped, further=("truth", WEIGHT))
    cases = _cases(sheet, table, job)
    if (cases.truth >= 0).any():
        refuse_mistaken_scores(sheet, table, job, cases.truth)
    return job, cases


def read_new(
    source: Any,
    job: Job,
    *,
    columns: Mapping[str, Any] | None,
    grouped: bool,
    further: Sequence[str],
) -> tuple[Cases, str | None]:
    """Return new cases, and the heading of their ids. Any truth is left unread.

    The `further` columns, which may be "ask" and "weight", are read if they are there.
    """
    sheet = Sheet(source, required=own_headings(columns), optional=job.headings)
    _match_scores(sheet, job)
    _match_advice(sheet, job)
    for name in needed_columns(job.scored, job.numeric + job.categorical, grouped=grouped):
        if name not in sheet:
            raise sheet.no_column(job.headings[name])
    table = _table(sheet, job, grouped=grouped, further=further)
    sheet.refuse_empty_rows(table, score_columns(job))
    id_heading = sheet.heading("id") if "id" in sheet else None
    return _cases(sheet, table, job), id_heading


def _match_scores(sheet: Sheet, job: Job) -> None:
    """Name each column of scores for the job's label, however the sheet spells that."""
    if not job.scored:
        return
    if PREDICTED in sheet:
        raise InputError(
            f"{sheet.name}: the rule was fitted on scores of {listing(job.scored)}, so it cannot "
            "take a predicted label and its confidence"
        )
    first_score = SCORE + job.scored[0]
    if len(job.scored) == 1 and "score" in sheet:
        sheet.places.setdefault(first_score, sheet.places["score"])
    # Where the user has headings of their own, one that begins with p_ may be anything.
    has_standard_headings = job.headings[first_score].lower().startswith(SCORE)
    names = sheet.names_after(SCORE)
    for name, position in zip(names, matched(Labels.of(names), job.labels), strict=True):
        if position >= 0:
            sheet.places.setdefault(SCORE + job.labels[position], sheet.places[SCORE + name])
        elif has_standard_headings and spelling(name) not in P_VALUES:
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


def _table(sheet: Sheet, job: Job, *, grouped: bool, further: Sequence[str]) -> Table:
    """Return the columns that the job needs, and any that the sheet has of some others."""
    optional = ("id", *(ADVICE + human for human in job.humans), *further)
    texts = [name for name in optional if name in sheet and name != WEIGHT]
    texts += [FEATURE + name for name in job.categorical]
    if grouped:
        texts.append("group")
    if not job.scored:
        texts.append(PREDICTED)
    numbers = score_columns(job) + [FEATURE + name for name in job.numeric]
    if WEIGHT in further and WEIGHT in sheet:
        numbers.append(WEIGHT)
    return sheet.read(texts=texts, numbers=numbers)


def _cases(sheet: Sheet, table: Table, job: Job) -> Cases:
    def positions(name: str, known: Sequence[str]) -> IntArray:
        if name in table:
            return sheet.positions(table, name, known)
        return np.full(len(table), -1, dtype=np.int32)

    numbers = [table.numbers[FEATURE + name] for name in job.numeric]
    return Cases(
        truth=positions("truth", job.labels),
        scores=read_scores(sheet, table, job),
        advice=np.column_stack([positions(ADVICE + human, job.words) for human in job.humans]),
        numbers=np.reshape(numbers, (len(numbers), len(table))).T,
        categories={name: table.labels[FEATURE + name] for name in job.categorical},
        stake=_amounts(sheet, table, None if job.stake is None else FEATURE + job.stake),
        weight=_amounts(sheet, table, WEIGHT),
        serial=np.arange(len(table)),
        ids=table.labels.get("id"),
        groups=table.labels.get("group"),
        asked=_asks_made(sheet, table, job) if "ask" in table else None,
    )


def _amounts(sheet: Sheet, table: Table, name: str | None) -> FloatArray:
    """Return a column of stakes or weights, or ones if there is none."""
    if name is None or name not in table:
        return np.ones(len(table))
    values = table.numbers[name]
    sheet.refuse(table, np.isnan(values), f"{sheet.heading(name)} is missing")
    sheet.refuse_number(table, name, values < 0, "is negative")
    sheet.refuse_number(table, name, values > _LARGEST_AMOUNT, f"is over {_LARGEST_AMOUNT:g}")
    return values


def _asks_made(sheet: Sheet, table: Table, job: Job) -> IntArray:
    """Return the human whom each case has asked, or -1."""
    column = table.labels["ask"]
    asked = matched(column, job.humans)
    if len(job.humans) == 1:
        asked[matched(column, _ASKED) >= 0] = 0
    faulty = (asked < 0) & (matched(column, _NOT_ASKED) < 0)
    if faulty.any():
        heading = sheet.heading("ask")
        fault = (
            f"{heading} {column.at(int(faulty.argmax()))!r} is no reviewer; expected "
            f"{listing(job.humans)} or a blank. If {heading!r} is not the asks made, rename it"
        )
        sheet.refuse(table, faulty, fault)
    return asked
