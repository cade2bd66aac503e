"""Dates, periods and durations as numbers, so that they can be put in order and subtracted."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from toc_opt.errors import InputError
from toc_opt.support.arrays import FloatArray

_QUARTER = r"^(\d{4})-?Q([1-4])$"
_END_OF_WEEK = r"/\d{4}-\d\d-\d\d$"
"""pandas prints a week as its first and last days."""

_YEAR_FIRST = re.compile(r"\d{4}[-/.Q]")
_DURATION = re.compile(r"-?\d+ days?\b|\d+:\d\d:\d\d[.\d]*$|P[\dT]|[\d.]+ ?[a-zA-Z]+$")


def nanoseconds(times: Any) -> FloatArray:
    """Return the length of each of pandas' durations, or each moment's since 1970. NaT is NaN."""
    import pandas as pd

    times = pd.Index(times)
    per_unit = np.timedelta64(1, times.unit) / np.timedelta64(1, "ns")
    return np.where(times.isna(), np.nan, times.asi8 * per_unit)


def read_times(texts: Sequence[str], where: str) -> FloatArray:
    """Return `nanoseconds` of times that are all written in one way. A period is its start."""
    import pandas as pd

    cells = pd.Series(texts, dtype=object)
    first = next(filter(None, texts))
    if _DURATION.match(first):
        readings = [pd.to_timedelta(cells, errors="coerce")]
    elif _YEAR_FIRST.match(first):
        starts = cells.str.replace(_END_OF_WEEK, "", regex=True)
        starts = starts.str.replace(_QUARTER, _first_month, regex=True)
        readings = [_moments(starts, form) for form in ("ISO8601", *_formats(first)[:1])]
    else:
        readings = [_moments(cells, form) for form in _formats(first)]

    is_filled = (cells != "").to_numpy()
    candidates = [nanoseconds(reading) for reading in readings]
    complete = [values for values in candidates if not np.isnan(values[is_filled]).any()]
    if not complete:
        unread = [np.isnan(values) & is_filled for values in candidates]
        example = texts[int(min(unread, key=np.count_nonzero).argmax())] if unread else first
        raise InputError(
            f"{where} {example!r} is not a number, a date or a duration; write all of them in one "
            "way, such as 3, 2026-01-31 14:30 or 02:15:00"
        )
    if not np.array_equal(complete[0], complete[-1], equal_nan=True):
        example = texts[int((is_filled & (complete[0] != complete[-1])).argmax())]
        raise InputError(
            f"{where} {example!r} could have the day or the month first; write the year first, "
            "as in 2026-01-31"
        )
    return complete[0]


def _first_month(quarter: re.Match[str]) -> str:
    return f"{quarter[1]}-{3 * int(quarter[2]) - 2:02}"


def _moments(cells: Any, form: str) -> Any:
    import pandas as pd

    return pd.to_datetime(cells, format=form, errors="coerce", utc=True)


def _formats(example: str) -> list[str]:
    """Return the formats that a date fits: with the month first, and with the day first."""
    from pandas.tseries.api import guess_datetime_format

    with warnings.catch_warnings():  # pandas warns where only the other order fits
        warnings.simplefilter("ignore", UserWarning)
        guesses = [guess_datetime_format(example, dayfirst=flag) for flag in (False, True)]
    return [form for form in guesses if form]
