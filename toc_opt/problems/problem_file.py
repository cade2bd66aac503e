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
from toc_opt.tables.read import Unread
from toc_opt.tables.table import Schema, label

COUNTS = Schema(
    "counts",
    ("block", "state", "advice", "action", "next_state", "next_advice"),
    ("count", "weight", "reward", "starts"),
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
    check_keys(str(path), document, _KEYS, ("start",))
    document["name"] = label(document.get("name", Path(path).stem))

    def unread(entry: Any) -> Unread:
        return Unread(lambda schema: table_in(entry, schema, path))

    if "next" not in document and "transition" not in document:
        key = "next" if "factors" in document else "transition"
        raise InputError(f"{path}: the key {key!r} is missing")
    for key in (*SCHEMAS, "forbidden"):
        if key in document:
            document[key] = unread(document[key])
    if isinstance(document.get("next"), Mapping):
        document["next"] = {name: unread(entry) for name, entry in document["next"].items()}
    if isinstance(document.get("ask_cost"), Mapping):
        document["ask_cost"] = unread(document["ask_cost"])
    elif isinstance(document.get("ask_cost"), str | list):
        raise InputError(f"ask_cost is {document['ask_cost']!r}; expected a number or a table")
    for group, keys in (("limits", LIMIT_KEYS), ("humans", HUMAN_KEYS)):
        for name, entry in (
            document[group].items() if isinstance(document.get(group), Mapping) else ()
        ):
            check_keys(f"{group}.{name}", entry, (*TABLE_KEYS, *keys))
            entry["table"] = unread({key: entry.pop(key) for key in TABLE_KEYS if key in entry})
    if options.get("average") and not document.get("average"):
        document.pop("discount", None)
    counts = table_in(document.pop("counts"), COUNTS, path) if "counts" in document else None
    later = {name: options.pop(name) for name in ("ask_cost", "humans") if name in options}
    problem = with_rules(from_frames(**(document | options)), **later)
    return problem if counts is None else replace(problem, counts=counts)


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
    counts = {} if problem.counts is None else {"counts": problem.counts}
    write_document(path, to_tables(problem) | counts, comment)
