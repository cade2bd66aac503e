"""Keeping what compiled solvers print away from standard output."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

_STDOUT = 1
_STDERR = 2


def _flush() -> None:
    """Empty the buffers of Python and of C, so that their text goes where it was meant to."""
    with suppress(AttributeError, ValueError, OSError):  # None under pythonw, or closed
        sys.stdout.flush()
    if os.name == "posix":
        ctypes.CDLL(None).fflush(None)


@contextmanager
def _writing_to(descriptor: int) -> Iterator[int]:
    """Point standard output at another descriptor, and yield a copy of what it was."""
    _flush()
    before = os.dup(_STDOUT)
    os.dup2(descriptor, _STDOUT)
    try:
        yield before
    finally:
        _flush()
        os.dup2(before, _STDOUT)
        os.close(before)


def _is_open(descriptor: int) -> bool:
    try:
        os.fstat(descriptor)
    except OSError:
        return False
    return True


@contextmanager
def silenced(*, show: bool = False) -> Iterator[Callable[[], AbstractContextManager[object]]]:
    """Discard what is written to file descriptor 1, or with `show` send it to standard error.

    What is yielded lifts the silence for a while, so that a user's callback can print.
    Descriptors belong to the whole process, so only the main thread moves them.
    """
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or not _is_open(_STDOUT):
        yield nullcontext
        return
    sink = os.dup(_STDERR) if show and _is_open(_STDERR) else os.open(os.devnull, os.O_WRONLY)
    try:
        with _writing_to(sink) as output:
            yield lambda: _writing_to(output)
    finally:
        os.close(sink)
