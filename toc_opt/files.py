"""Reading text, and writing files so that none is ever left half-written."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from toc_opt.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]

MOST_TEXT_BYTES = 500_000_000


@contextmanager
def reading(path: PathLike) -> Iterator[Path]:
    """Turn a failure to read the file into an error that names it."""
    try:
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


def check_writable(path: PathLike) -> None:
    """Refuse, before any long work, a path that could not be written afterwards."""
    target = Path(path)
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: the folder {target.parent} does not exist")
    if target.exists() and not target.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file")


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block has succeeded."""
    check_writable(path)
    target = Path(path).resolve()
    scratch = target.with_name(f".{secrets.token_hex(6)}.partial{target.suffix}")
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


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")
