"""Loading and saving problem files."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from toc_opt.errors import InputError
from toc_opt.problems.build import SCHEMAS, from_frames
from toc_opt.problems.option_reading import (
    HUMAN_KEYS,
    LIMIT_KEYS,
    OPTIONS,
    check_keys,
    with_rules,
)
from toc_opt.problems.problem import Problem
from toc_opt.problems.to_tables import to_tables
from toc_opt.support.files import PathLike
from toc_opt.tables.document import TABLE_KEYS, read_document, table_in, write_document
from toc_opt.tables.labels import label
from toc_opt.tables.read import Unread
from toc_opt.tables.table import Schema

COUNTS = Schema(
    "counts",
    labels=("block", "state", "advice", "action", "next_state", "next_advice"),
    numbers=("count", "weight", "reward", "starts"),
    blank=("advice", "next_advice"),
)
"""The observations kept with an estimated problem; see the manual's page on logs."""

_KEYS = ("name", "discount", "terminal", "factors", "next", *SCHEMAS, *OPTIONS, "counts")


def load(path: PathLike, **options: Any) -> Problem:
    """Read a problem file.

    Parameters
    ----------
    path : path
        A TOML file.
    **options
        Those of `with_rules`. They take the place of the file's.
    """
    document = read_document(path)
    check_keys(str(path), document, _KEYS, required=("start",))
    document["name"] = label(document.get("name", Path(path).stem))
    if "next" not in document and "transition" not in document:
        key = "next" if "factors" in document else "transition"
        raise InputError(f"{path}: the key {key!r} is missing")
    _mark_tables(document, path)
    if options.get("average") and not document.get("average"):
        document.pop("discount", None)
    counts = table_in(document.pop("counts"), COUNTS, path) if "counts" in document else None
    given = frozenset(options)

    # These two change the humans' own options, so they apply once the file's have been read.
    on_humans = {name: options.pop(name) for name in ("ask_cost", "humans") if name in options}
    problem = with_rules(from_frames(**(document | options)), **on_humans)
    return replace(problem, counts=counts, given_options=given)


def _mark_tables(document: dict[str, Any], path: PathLike) -> None:
    """Make each of a document's tables one that is read when its columns are known."""

    def unread(entry: Any) -> Unread:
        return Unread(lambda schema: table_in(entry, schema, path))

    for key in (*SCHEMAS, "forbidden"):
        if key in document:
            document[key] = unread(document[key])
    if isinstance(document.get("next"), Mapping):
        document["next"] = {name: unread(entry) for name, entry in document["next"].items()}

    ask_cost = document.get("ask_cost")
    if isinstance(ask_cost, Mapping):
        document["ask_cost"] = unread(ask_cost)
    elif isinstance(ask_cost, str | list):
        raise InputError(f"ask_cost is {ask_cost!r}; expected a number or a table")

    # In a file, the keys of these entries' tables stand beside their settings.
    for section, settings in (("limits", LIMIT_KEYS), ("humans", HUMAN_KEYS)):
        if not isinstance(document.get(section), Mapping):
            continue
        for name, entry in document[section].items():
            check_keys(f"{section}.{name}", entry, (*TABLE_KEYS, *settings))
            table = {key: entry.pop(key) for key in TABLE_KEYS if key in entry}
            if table or section == "limits":  # a human who only acts has no table
                entry["table"] = unread(table)


def save(problem: Problem, path: PathLike, comment: str = "") -> None:
    """Write a problem file. Large tables go to Parquet files beside it.

    Parameters
    ----------
    problem : Problem
        One that was built from its factors' moves is written that way.
    path : path
    comment : str
        Text to head the file.
    """
    document = to_tables(problem)
    if problem.counts is not None:
        document["counts"] = problem.counts
    write_document(path, document, comment)
