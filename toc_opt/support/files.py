"""Reading text, and writing files so that none is left half-written or replaced by mistake."""

import gc
import json
import os
import shutil
import stat
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from toc_opt.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]

PICTURES = (".png", ".svg", ".pdf")
TABLES = (".csv", ".parquet")
MOST_TEXT_BYTES = 1_000_000_000

_LONGEST_INDENTED = 2_000_000
"""Characters of JSON. Nobody reads more, and indenting is slow."""

unfinished: set[Path] = set()
"""The scratch files that are being written."""


@dataclass(frozen=True)
class _FileLedger:
    """The existing files that a command reads and will write, by device and inode."""

    inputs: dict[tuple[int, int], PathLike] = field(default_factory=dict)
    outputs: dict[tuple[int, int], PathLike] = field(default_factory=dict)


_ledger: ContextVar[_FileLedger | None] = ContextVar("ledger", default=None)


@contextmanager
def protecting_inputs() -> Iterator[None]:
    """Within the block, refuse any file that is both read and to be written, under any name."""
    token = _ledger.set(_FileLedger())
    try:
        yield
    finally:
        _ledger.reset(token)


def _record(path: PathLike, *, output: bool) -> None:
    ledger = _ledger.get()
    if ledger is None:
        return
    status = Path(path).stat()
    file = status.st_dev, status.st_ino
    if output:
        ledger.outputs[file] = path
    else:
        ledger.inputs[file] = path
    if file in ledger.inputs and file in ledger.outputs:
        raise InputError(
            f"cannot write {ledger.outputs[file]}: it would replace the input "
            f"{ledger.inputs[file]}; choose another name"
        )


@contextmanager
def reading(path: PathLike) -> Iterator[Path]:
    """Turn a failure to read the file into an error that names it."""
    try:
        _record(path, output=False)
        yield Path(path)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise InputError(f"cannot read {path}: {reason}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it again as UTF-8") from None


def read_text(path: PathLike) -> str:
    """Return the text of a UTF-8 file."""
    with reading(path) as file:
        if file.stat().st_size > MOST_TEXT_BYTES:
            raise InputError(f"{path} is over the limit of {MOST_TEXT_BYTES:,} bytes")
        return file.read_text(encoding="utf-8-sig")


def _read_only(path: Path) -> bool:
    """The mode counts as well as the access, since root has access to everything."""
    return not (path.stat().st_mode & stat.S_IWUSR and os.access(path, os.W_OK))


def check_writable(path: PathLike, suffixes: Collection[str] = ()) -> None:
    """Refuse, before any long work, a path that could not be written, or is of another format."""
    target = Path(path)
    if suffixes and target.suffix.lower() not in suffixes:
        raise InputError(f"cannot tell the format of {path}; end its name in {', '.join(suffixes)}")
    if target.exists():
        if not target.is_file():
            raise InputError(f"cannot write {path}: it is not a regular file")
        if _read_only(target):
            raise InputError(f"cannot write {path}: it is read-only")
        _record(path, output=True)
    if target.is_symlink():
        target = Path(os.path.realpath(target))
    folder = target.parent
    if not folder.is_dir():
        raise InputError(f"cannot write {path}: the folder {folder} does not exist")
    if _read_only(folder):
        raise InputError(f"cannot write {path}: the folder {folder.resolve()} is read-only")


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block has succeeded."""
    check_writable(path)
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".{os.urandom(6).hex()}.partial{target.suffix}")
    unfinished.add(scratch)
    try:
        yield scratch
        with scratch.open("r+b") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        scratch.unlink(missing_ok=True)
        unfinished.discard(scratch)


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the garbage collector while a document is built.

    A document has no cycles, and searching its millions of containers for them doubles the time.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def json_text(document: Any) -> str:
    """Return strict JSON, indented unless it is very long."""
    text = json.dumps(document, allow_nan=False, default=lambda number: number.item())
    if len(text) > _LONGEST_INDENTED:
        return text
    return json.dumps(json.loads(text), indent=1)


def write_json(path: PathLike, document: Any) -> None:
    write_text(path, json_text(document) + "\n")


def check_format(path: PathLike, version: Any, newest: int) -> None:
    """Refuse a file whose format this release does not read."""
    if type(version) is int and version > newest:
        raise InputError(f"{path} has format {version}, newer than {newest}; upgrade toc-opt")
    if type(version) is not int or version < 1:
        raise InputError(f"{path}: format is {version!r}; expected {newest}")


def read_json(path: PathLike, newest: int) -> dict[str, Any]:
    """Return a JSON object whose format, if it states one, is known."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping = dict(pairs)
        if len(mapping) < len(pairs):
            [(repeated, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise ValueError(f"the key {repeated!r} appears twice")
        return mapping

    text = read_text(path)
    try:
        with collector_paused():
            document = json.loads(text, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise InputError(f"{path}: expected a JSON object")
    check_format(path, document.get("format", newest), newest)
    return document
