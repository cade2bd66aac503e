"""TOML documents whose tables are written inline or kept in files beside them."""

import hashlib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from toc_opt.errors import InputError, unknown
from toc_opt.support.files import PathLike, check_format, check_writable, read_text, write_text
from toc_opt.tables.read import from_rows, read_table
from toc_opt.tables.table import Schema, Table, TypedFloat
from toc_opt.tables.write import write_table

FORMAT = 1
TABLE_KEYS = ("columns", "rows", "file")
_MOST_INLINE_ROWS = 20_000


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
    for key in entry if isinstance(entry, Mapping) else ():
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


def _pair(key: str, value: Any) -> str:
    import tomli_w

    return tomli_w.dumps({key: value}).rstrip("\n")


def _section(path: Path, keys: tuple[str, ...], contents: Mapping[str, Any] | Table) -> list[str]:
    heading = ".".join(_pair(key, 0).removesuffix(" = 0") for key in keys)
    lines = ["", f"[{heading}]"] if keys else []
    entries = {"table": contents} if isinstance(contents, Table) else dict(contents)
    own = isinstance(entries.get("table"), Table) and keys != ("next",)  # a factor of that name
    table = entries.pop("table") if own else None
    nested = {k: v for k, v in entries.items() if isinstance(v, Mapping | Table)}
    lines += [_pair(key, value) for key, value in entries.items() if key not in nested]
    if table is not None:
        inline = len(table) <= _MOST_INLINE_ROWS
        lines += _inline(table) if inline else [_pair("file", _beside(path, keys[0], table))]
    for key, value in nested.items():
        lines += _section(path, (*keys, key), value)
    return lines


def _inline(table: Table) -> list[str]:
    def quoted(text: str) -> str:
        return _pair("_", text).removeprefix("_ = ")

    columns = [map(quoted, column.tolist()) for column in table.labels.values()]
    columns += [map(repr, values.tolist()) for values in table.numbers.values()]
    names = ", ".join(map(quoted, [*table.labels, *table.numbers]))
    rows = (f"  [{', '.join(row)}]," for row in zip(*columns, strict=True))
    return [f"columns = [{names}]", "rows = [", *rows, "]"]


def _beside(path: Path, key: str, table: Table) -> str:
    digest = hashlib.blake2b(digest_size=5)
    for name, column in table.labels.items():
        digest.update("\0".join([name, *column.names]).encode())
        digest.update(np.ascontiguousarray(column.codes).data)
    for values in table.numbers.values():
        digest.update(np.ascontiguousarray(values).data)
    name = f"{path.stem}.{key}.{digest.hexdigest()}.parquet"
    write_table(table, path.with_name(name))
    return name
