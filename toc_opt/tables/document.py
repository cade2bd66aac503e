"""TOML documents whose tables are written inline or kept in files beside them."""

import hashlib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from toc_opt.errors import InputError, unknown
from toc_opt.support.files import PathLike, check_format, check_writable, read_text, write_text
from toc_opt.tables.labels import TypedFloat
from toc_opt.tables.read import from_rows, read_table
from toc_opt.tables.table import Schema, Table
from toc_opt.tables.write import write_table

FORMAT = 1
TABLE_KEYS = ("columns", "rows", "file")

_MOST_INLINE_ROWS = 20_000
"""A larger table goes to a Parquet file, since TOML is slow to parse."""

_DIGEST_BYTES = 5
"""Of the hash in the name of such a file: enough to tell the versions of one table apart."""


def read_toml(path: PathLike) -> dict[str, Any]:
    """Return a TOML file's contents, with decimal numbers remembering their spelling."""
    try:
        return tomllib.loads(read_text(path), parse_float=TypedFloat)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def read_document(path: PathLike) -> dict[str, Any]:
    """Return a document's contents, once its format is known to be one that we read."""
    document = read_toml(path)
    version = document.pop("format", None)
    if version is None:
        raise InputError(f"{path}: the key 'format' is missing; add the line: format = {FORMAT}")
    check_format(path, version, FORMAT)
    return document


def table_in(entry: Any, schema: Schema, document: PathLike) -> Table:
    """Return the table that an entry of a document holds or points to."""
    if isinstance(entry, Mapping):
        for key in entry:
            if key not in TABLE_KEYS:
                raise InputError(f"{schema.name}: {unknown('key', key, TABLE_KEYS)}")
    match entry:
        case {"file": str(name)} if len(entry) == 1 and "\0" not in name:
            return read_table(Path(document).parent / name.replace("\\", "/"), schema)
        case {"columns": list(columns), "rows": list(rows)} if len(entry) == 2:
            return from_rows(columns, rows, schema)
    raise InputError(f"{schema.name}: expected either 'columns' and 'rows', or 'file'")


def write_document(path: PathLike, contents: Mapping[str, Any], comment: str = "") -> None:
    """Write a document; large tables go to Parquet files beside it.

    Those files are named for their contents and the document is replaced last, so a failure at
    any point leaves the previous document whole.
    """
    check_writable(path)
    lines = [f"# {line}".rstrip() for line in comment.splitlines()]
    lines += _section(Path(path), (), {"format": FORMAT, **contents})
    write_text(path, "\n".join(lines) + "\n")


def _section(path: Path, keys: tuple[str, ...], contents: Mapping[str, Any] | Table) -> list[str]:
    """Return the lines of the section under `keys`: its values, its table, then its subsections.

    A section's own table is either the whole of `contents`, or its entry "table".
    """
    entries = {"table": contents} if isinstance(contents, Table) else dict(contents)
    # The entries of "next" are named for factors, and a factor may be called "table".
    has_own_table = isinstance(entries.get("table"), Table) and keys != ("next",)
    table = entries.pop("table") if has_own_table else None
    subsections = {
        key: value for key, value in entries.items() if isinstance(value, Mapping | Table)
    }

    lines = []
    if keys:
        heading = ".".join(map(_toml_key, keys))
        lines += ["", f"[{heading}]"]
    lines += [_assignment(key, value) for key, value in entries.items() if key not in subsections]
    if table is not None:
        if len(table) <= _MOST_INLINE_ROWS:
            lines += _inline(table)
        else:
            lines.append(_assignment("file", _write_beside(path, keys[0], table)))
    for key, subsection in subsections.items():
        lines += _section(path, (*keys, key), subsection)
    return lines


def _assignment(key: str, value: Any) -> str:
    """Return ``key = value``, with both quoted as TOML needs."""
    import tomli_w

    return tomli_w.dumps({key: value}).rstrip("\n")


def _toml_key(key: str) -> str:
    return _assignment(key, 0).removesuffix(" = 0")


def _toml_string(text: str) -> str:
    return _assignment("_", text).removeprefix("_ = ")


def _inline(table: Table) -> list[str]:
    """Return the lines of a table's ``columns`` and ``rows``."""
    headings = ", ".join(map(_toml_string, [*table.labels, *table.numbers]))
    columns = [map(_toml_string, column.tolist()) for column in table.labels.values()]
    columns += [map(repr, values.tolist()) for values in table.numbers.values()]
    rows = [f"  [{', '.join(row)}]," for row in zip(*columns, strict=True)]
    return [f"columns = [{headings}]", "rows = [", *rows, "]"]


def _write_beside(path: Path, key: str, table: Table) -> str:
    """Write a table beside the document, and return the file's name, which has a hash of it."""
    digest = hashlib.blake2b(digest_size=_DIGEST_BYTES)
    for heading, column in table.labels.items():
        digest.update("\0".join([heading, *column.names]).encode())
        digest.update(np.ascontiguousarray(column.codes).data)
    for values in table.numbers.values():
        digest.update(np.ascontiguousarray(values).data)
    name = f"{path.stem}.{key}.{digest.hexdigest()}.parquet"
    write_table(table, path.with_name(name))
    return name
