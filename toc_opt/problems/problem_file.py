"""Loading and saving problem files."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from toc_opt.errors import InputError
from toc_opt.files import PathLike
from toc_opt.problems.build import SCHEMAS, from_frames
from toc_opt.problems.options import ASK_COST, FORBIDDEN, OPTIONS, check_keys, limit_schema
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
    check_keys(str(path), document, _KEYS, ("discount", "start", "transition"))
    document["name"] = label(document.get("name", Path(path).stem))
    for schema in (*SCHEMAS.values(), FORBIDDEN, COUNTS):
        if schema.name in document:
            document[schema.name] = table_in(document[schema.name], schema, path)
    if isinstance(document.get("ask_cost"), Mapping):
        document["ask_cost"] = table_in(document["ask_cost"], ASK_COST, path)
    elif isinstance(document.get("ask_cost"), str | list):
        raise InputError(f"ask_cost is {document['ask_cost']!r}; expected a number or a table")
    if isinstance(document.get("limits"), Mapping):
        for name, entry in document["limits"].items():
            check_keys(f"limits.{name}", entry, (*TABLE_KEYS, "at_most", "at_least"))
            stored = {key: entry.pop(key) for key in TABLE_KEYS if key in entry}
            entry["table"] = table_in(stored, limit_schema(name), path)
    counts = document.pop("counts", None)
    problem = from_frames(**(document | options))
    return problem if counts is None else replace(problem, counts=counts)


def save(problem: Problem, path: PathLike, comment: str = "") -> None:
    """Write a problem file, headed by `comment`. Large tables go to Parquet files beside it."""
    counts = {} if problem.counts is None else {"counts": problem.counts}
    write_document(path, to_tables(problem) | counts, comment)
