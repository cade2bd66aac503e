"""Abandoning work that runs on past its deadline.

A search polls its `Deadline` between steps, and then finishes what it has. On a large problem one
step can take longer than we promise to stop in. So the operations on large arrays call
`checkpoint`, and within `enforced` it raises once the deadline is well past.
"""

import atexit
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Generic, TypeVar

if TYPE_CHECKING:
    from toc_opt.deadline import Deadline

Made = TypeVar("Made")

SEARCH_LATENESS = 0.4
"""The share of the promised delay in which a search may finish what it has."""

CHECK_LATENESS = 0.75
"""The share by which its policy must be checked. The rest is for the step that is under way."""

_POLL_SECONDS = 0.02

_enforced: ContextVar[tuple[tuple["Deadline", float], ...]] = ContextVar("enforced", default=())


class OverdueError(Exception):
    """Work was abandoned, because its deadline is well past."""


@contextmanager
def enforced(deadline: "Deadline", lateness: float = CHECK_LATENESS) -> Iterator[None]:
    """Make `checkpoint` raise in this thread, once `Deadline.lateness` is above a level."""
    token = _enforced.set((*_enforced.get(), (deadline, lateness)))
    try:
        yield
    finally:
        _enforced.reset(token)


def checkpoint() -> None:
    """Raise `OverdueError` if the work in hand should be abandoned."""
    for deadline, lateness in _enforced.get():
        if deadline.lateness > lateness:
            raise OverdueError


class InThread(Generic[Made]):
    """What a long call into compiled code made. The caller can abandon the wait for it.

    The thread lives as long as this object, and lets go of the result itself, because SuperLU frees
    memory only in the thread that allocated it.
    """

    def __init__(self, make: Callable[[], Made]) -> None:
        self._results: list[Made] = []
        errors: list[Exception] = []
        holder = _Holder(make, self._results, errors)
        weakref.finalize(self, holder.released.set)
        holder.start()
        while not holder.done.wait(_POLL_SECONDS):
            checkpoint()
        if errors:
            raise errors.pop()

    @property
    def result(self) -> Made:
        return self._results[0]


class _Holder(threading.Thread, Generic[Made]):
    def __init__(
        self, make: Callable[[], Made], results: list[Made], errors: list[Exception]
    ) -> None:
        super().__init__(target=self._hold, args=([make], results, errors), daemon=True)
        self.done = threading.Event()
        self.released = threading.Event()

    def _hold(
        self, jobs: list[Callable[[], Made]], results: list[Made], errors: list[Exception]
    ) -> None:
        try:
            results.append(jobs.pop()())
        except Exception as error:
            errors.append(error)
        self.done.set()
        self.released.wait()
        results.clear()


def abandoned_work_runs() -> bool:
    """Return whether compiled code is still at work in a thread, for which an exit would wait."""
    return any(isinstance(x, _Holder) and not x.done.is_set() for x in threading.enumerate())


@atexit.register
def _end_holders() -> None:
    """SuperLU raises an error if Python shuts down around a thread that holds its memory."""
    for thread in threading.enumerate():
        if isinstance(thread, _Holder):
            thread.released.set()
            thread.join()
