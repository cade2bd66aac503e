"""Running independent pieces of work here, in local processes or on a Dask cluster."""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, wait
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import islice
from typing import Any, TypeVar

from toc_opt.deadline import Deadline
from toc_opt.errors import InputError, missing_extra

Item = TypeVar("Item")
Found = TypeVar("Found")

_IN_FLIGHT = 256
"""The most pieces of work that are submitted and not yet read."""

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 2.0
"""How long past the deadline to wait for work that is under way elsewhere."""

_CONNECT_SECONDS = 10


def usable_cores() -> int:
    """Return how many cores this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _until(work: Callable[[Item, Deadline], Found], item: Item, end: float) -> Found:
    """Do some work elsewhere, until a time of day, which is all that machines share."""
    seconds = None if end == math.inf else max(end - time.time(), 0)
    return work(item, Deadline(seconds))


def results_in_order(
    work: Callable[[Item, Deadline], Found],
    items: Iterable[Item],
    deadline: Deadline,
    executor: Executor | None,
) -> Iterator[Found]:
    """Yield ``work(item, deadline)`` for each item in turn, until time is up.

    The order is that of the items, so what is made of the results cannot depend on the workers.
    """
    if executor is None:
        for item in items:
            if deadline.passed:
                return
            yield work(item, deadline)
        return
    end = time.time() + deadline.remaining
    submitted = (executor.submit(_until, work, item, end) for item in items)
    pending: deque[Future[Found]] = deque(islice(submitted, _IN_FLIGHT))
    try:
        while pending and not deadline.interrupted:
            if wait([pending[0]], timeout=_POLL_SECONDS).done:
                yield pending.popleft().result()
                if not deadline.passed:
                    pending.extend(islice(submitted, 1))
            elif time.time() > end + _GRACE_SECONDS:
                return
    finally:
        for future in pending:
            future.cancel()


@cache
def _thread_pools() -> Any:
    import scipy.linalg  # noqa: F401  SciPy has a BLAS of its own, which must be loaded to be found
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


class _BlasLimit:
    """The limit belongs to the whole process: the first thread sets it, and the last lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._limits = ExitStack()

    def hold(self, *, rescan: bool = False) -> None:
        with self._lock:
            if rescan:
                _thread_pools.cache_clear()
            if rescan or not self._holders:
                self._limits.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
            self._holders += 1

    def release(self) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._limits.close()


_BLAS_LIMIT = _BlasLimit()


@contextmanager
def one_blas_thread(rescan: bool = False) -> Iterator[None]:
    """Stop BLAS's idle threads from spinning on the cores that our own threads need.

    `rescan` also finds a BLAS that a solver has loaded since the first call.
    """
    _BLAS_LIMIT.hold(rescan=rescan)
    try:
        yield
    finally:
        _BLAS_LIMIT.release()


def _start_worker() -> None:
    """Give this worker one BLAS thread, and make it end when its parent does."""
    from multiprocessing import parent_process

    def follow() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=follow, daemon=True).start()
    _BLAS_LIMIT.hold()


class _Processes(Executor):
    """Local processes, whose work is killed when its future is cancelled or the pool shut down."""

    def __init__(self, count: int) -> None:
        from multiprocessing import get_context

        from pebble import ProcessPool

        self._pool = ProcessPool(count, initializer=_start_worker, context=get_context("spawn"))

    def submit(self, work: Callable[..., Found], /, *args: Any, **kwargs: Any) -> Future[Found]:
        future: Future[Found] = self._pool.schedule(work, args, kwargs)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._pool.stop()
        self._pool.join()


@contextmanager
def workers(jobs: int | None = None, scheduler: str | None = None) -> Iterator[Executor | None]:
    """Yield an executor over local processes or a Dask cluster, or None to work in this process."""
    if jobs is not None and scheduler is not None:
        raise InputError("give either jobs or a scheduler, not both")
    if scheduler is not None:
        with _client(scheduler) as client:
            yield client.get_executor(pure=False)
    elif jobs is None or jobs == 1:
        yield None
    else:
        with _Processes(jobs) as pool:
            yield pool


def _client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise missing_extra("Dask", "dask") from None
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach the Dask scheduler at {address}: {error}") from None
