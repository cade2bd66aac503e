"""Loading and saving problem files."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from toc_opt.errors import InputError
from toc_opt.files import PathLike
from toc_opt.problems.build import SCHEMAS, from_frames, human_schema
from toc_opt.problems.limits import limit_schema
from toc_opt.problems.options import (
    ASK_COST,
    FORBIDDEN,
    HUMAN_KEYS,
    LIMIT_KEYS,
    OPTIONS,
    check_keys,
    with_rules,
)
from toc_opt.problems.problem import Problem
from toc_opt.problems.to_tables import to_tables
from toc_opt.tables.document import TABLE_KEYS, read_document, table_in, write_document
from toc_opt.tables.table import Schema, label

COUNTS = Schema(
    "counts",
    ("block", "state", "advice", "action", "next_state", "next_advice"),
    ("count", "weight", "reward", "starts"),
    blank=("advice", "next_advice"),
)
"""The observations kept with an estimated problem; see the manual's page on logs."""

_KEYS = ("name", "discount", "terminal", *SCHEMAS, *OPTIONS, "counts")


def load(path: PathLike, **options: Any) -> Problem:
    """Read a problem file. `options`, as for `with_rules`, take the place of the file's."""
    document = read_document(path)
    check_keys(str(path), document, _KEYS, ("start", "transition"))
    document["name"] = label(document.get("name", Path(path).stem))
    for schema in (*SCHEMAS.values(), FORBIDDEN, COUNTS):
        if schema.name in document:
            document[schema.name] = table_in(document[schema.name], schema, path)
    if isinstance(document.get("ask_cost"), Mapping):
        document["ask_cost"] = table_in(document["ask_cost"], ASK_COST, path)
    elif isinstance(document.get("ask_cost"), str | list):
        raise InputError(f"ask_cost is {document['ask_cost']!r}; expected a number or a table")
    for group, schema_of, keys in (
        ("limits", limit_schema, LIMIT_KEYS),
        ("humans", human_schema, HUMAN_KEYS),
    ):
        for name, entry in (
            document[group].items() if isinstance(document.get(group), Mapping) else ()
        ):
            check_keys(f"{group}.{name}", entry, (*TABLE_KEYS, *keys))
            stored = {key: entry.pop(key) for key in TABLE_KEYS if key in entry}
            entry["table"] = table_in(stored, schema_of(name), path)
    if options.get("average") and not document.get("average"):
        document.pop("discount", None)
    counts = document.pop("counts", None)
    later = {name: options.pop(name) for name in ("ask_cost", "humans") if name in options}
    problem = with_rules(from_frames(**(document | options)), **later)
    return problem if counts is None else replace(problem, counts=counts)


def save(problem: Problem, path: PathLike, comment: str = "") -> None:
    """Write a problem file, headed by `comment`. Large tables go to Parquet files beside it."""
    counts = {} if problem.counts is None else {"counts": problem.counts}
    write_document(path, to_tables(problem) | counts, comment)
