"""Keeping what compiled solvers print away from standard output."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress


def _flush() -> None:
    with suppress(AttributeError, ValueError, OSError):  # None under pythonw, or closed
        sys.stdout.flush()
    if os.name == "posix":
        ctypes.CDLL(None).fflush(None)


@contextmanager
def _writing_to(descriptor: int) -> Iterator[int]:
    """Point descriptor 1 at another, and yield a copy of what it was."""
    _flush()
    before = os.dup(1)
    os.dup2(descriptor, 1)
    try:
        yield before
    finally:
        _flush()
        os.dup2(before, 1)
        os.close(before)


def _is_open(descriptor: int) -> bool:
    try:
        os.fstat(descriptor)
    except OSError:
        return False
    return True


@contextmanager
def silenced(show: bool = False) -> Iterator[Callable[[], AbstractContextManager[object]]]:
    """Discard what is written to file descriptor 1, or with `show` send it to standard error.

    What is yielded lifts the silence for a while, so that a user's callback can print.
    Descriptors belong to the whole process, so only the main thread moves them.
    """
    if threading.current_thread() is not threading.main_thread() or not _is_open(1):
        yield nullcontext
        return
    sink = os.dup(2) if show and _is_open(2) else os.open(os.devnull, os.O_WRONLY)
    try:
        with _writing_to(sink) as output:
            yield lambda: _writing_to(output)
    finally:
        os.close(sink)
