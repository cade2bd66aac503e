"""The past cases as a sample: in random order, so that their first rows are a sample too.

Rows that have one id are one piece of evidence. They lie together, and fall in the same fold.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toc_opt.support.arrays import FloatArray, IntArray
from toc_opt.tables.table import Labels
from toc_opt.triage.cases import Cases, Job


def shuffled(job: Job, past: Cases, seed: int) -> Cases:
    """Return the cases that have any weight, in an order that owes nothing to the table's own.

    Rows with the same id, scores and features are copies of one case.
    """
    past = past[past.weight > 0]
    keys = [*_input_keys(job, past), _alphabetical(Labels(past.truth + 1, ("", *job.labels)))]
    for human in np.argsort(job.humans):
        keys.append(_alphabetical(Labels(past.advice[:, human] + 1, ("", *job.words))))
    keys.append(past.weight)
    if past.groups is not None:
        keys.append(_alphabetical(past.groups))
    past = past[np.lexsort(keys[::-1])]
    first_row = _first_row_of_id(past)
    distinct, unit = np.unique(first_row, return_inverse=True)
    if len(distinct) < len(past):
        past = _with_copies_shared(past, _classes([unit, *_input_keys(job, past)]))
    serial = np.random.default_rng(seed).permutation(len(distinct))[unit]
    return replace(past, serial=serial)[np.argsort(serial, kind="stable")]


def _with_copies_shared(past: Cases, case: IntArray) -> Cases:
    """Return the rows with each `case`'s weight shared out, and blanks filled from its others."""

    def filled(answers: IntArray) -> IntArray:
        of_case = np.full(case.max() + 1, -1, dtype=answers.dtype)
        np.maximum.at(of_case, case, answers)
        return np.where(answers < 0, of_case[case], answers)

    return replace(
        past,
        weight=past.weight / np.bincount(case)[case],
        truth=filled(past.truth),
        advice=np.column_stack([filled(advice) for advice in past.advice.T]),
    )


def folds_of(cases: Cases, folds: int) -> IntArray:
    """Return the fold of each of some shuffled cases, which is the same in any part of them."""
    return cases.serial % folds


def distinct_cases(cases: Cases) -> int:
    """Return how many pieces of evidence some shuffled cases are."""
    return int(_units(cases)[-1]) + 1 if len(cases) else 0


def totals_by_id(cases: Cases, values: FloatArray) -> FloatArray:
    """Return the sum of some values over the rows of each id."""
    return np.asarray(np.bincount(_units(cases), values), dtype=float)


def evidence_weights(cases: Cases) -> FloatArray:
    """Return the weights, scaled so that they sum to the number of cases that they are worth.

    That is Kish's effective size, ``sum(w)**2 / sum(w**2)``, with w the weight of each id.
    """
    if len(cases) == 0:
        return cases.weight
    by_id = totals_by_id(cases, cases.weight)
    return np.asarray(cases.weight * (by_id.sum() / (by_id @ by_id)))


def lookalikes(job: Job, cases: Cases) -> IntArray:
    """Return how many rows have the same scores and features as each, itself included."""
    kind = _classes(_input_keys(job, cases))
    return np.bincount(kind)[kind]


def _units(cases: Cases) -> IntArray:
    """Return 0 for the rows of the first id, 1 for those of the next, and so on."""
    starts = np.diff(cases.serial, prepend=cases.serial[:1]) != 0
    return np.cumsum(starts)


def _first_row_of_id(cases: Cases) -> IntArray:
    """Return the first row that has each row's id. A row without one stands alone."""
    rows = np.arange(len(cases))
    if cases.ids is None:
        return rows
    first_row = np.full(len(cases.ids.names), len(cases))
    np.minimum.at(first_row, cases.ids.codes, rows)
    return np.where(cases.ids.blank(), rows, first_row[cases.ids.codes])


def _input_keys(job: Job, cases: Cases) -> list[NDArray[Any]]:
    """Return columns that are all equal for two cases just if their scores and features are."""
    mixture = np.empty(len(job.labels))
    mixture[np.argsort(job.labels)] = np.random.default_rng(0).random(len(job.labels))
    numbers = np.nan_to_num(cases.numbers, nan=np.inf)
    categories = map(_alphabetical, cases.categories.values())
    return [(cases.scores * mixture).sum(axis=1), *numbers.T, *categories]


def _alphabetical(column: Labels) -> IntArray:
    """Return the rank of each row's label, which unlike its code is the same in any order."""
    order = sorted(range(len(column.names)), key=column.names.__getitem__)
    return np.argsort(order)[column.codes]


def _classes(keys: Sequence[NDArray[Any]]) -> IntArray:
    """Return a number for each row, which it shares with those that have the same keys."""
    order = np.lexsort(keys)
    differs = np.any([key[order][1:] != key[order][:-1] for key in keys], axis=0)
    kind = np.empty_like(order)
    kind[order] = np.cumsum(np.append(False, differs))
    return kind
