"""Keeping what compiled solvers print away from standard output."""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def silenced(show: bool = False) -> Iterator[None]:
    """Discard what is written to file descriptor 1, or with `show` send it to standard error.

    Descriptors belong to the whole process, so only the main thread moves them.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    sys.stdout.flush()
    kept, sink = os.dup(1), os.dup(2) if show else os.open(os.devnull, os.O_WRONLY)
    os.dup2(sink, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)
        os.dup2(kept, 1)
        os.close(kept)
        os.close(sink)
