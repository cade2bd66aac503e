"""Running independent pieces of work here, in local processes or on a Dask cluster."""

import math
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, wait
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from itertools import islice
from typing import Any, TypeVar

from toc_opt.errors import InputError, missing_extra
from toc_opt.watch import Watch

Item = TypeVar("Item")
Found = TypeVar("Found")

_IN_FLIGHT = 256


def _until(work: Callable[[Item, Watch], Found], item: Item, deadline: float) -> Found:
    return work(item, Watch(None if deadline == math.inf else max(deadline - time.time(), 0)))


def results_in_order(
    work: Callable[[Item, Watch], Found],
    items: Iterable[Item],
    watch: Watch,
    executor: Executor | None,
) -> Iterator[Found]:
    """Yield ``work(item, watch)`` for each item in turn, until time is up.

    The order is that of the items, so what is made of the results cannot depend on the workers.
    """
    if executor is None:
        for item in items:
            if watch.over:
                return
            yield work(item, watch)
        return
    deadline = time.time() + watch.remaining
    submitted = (executor.submit(_until, work, item, deadline) for item in items)
    pending: deque[Future[Found]] = deque(islice(submitted, _IN_FLIGHT))
    try:
        while pending and not watch.interrupted:
            if wait([pending[0]], timeout=0.1).done:
                yield pending.popleft().result()
                if not watch.over:
                    pending.extend(islice(submitted, 1))
            elif time.time() > deadline + 2:
                return
    finally:
        for future in pending:
            future.cancel()


def follow_parent(parent: int) -> None:
    """Make this worker leave Ctrl-C to its parent, and end when its parent does."""
    import psutil

    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def outlive() -> None:
        try:
            owner = psutil.Process(parent)
            while owner.is_running() and owner.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        finally:
            os._exit(1)

    threading.Thread(target=outlive, daemon=True).start()


@cache
def _thread_pools() -> Any:
    import scipy.linalg  # noqa: F401  SciPy has a BLAS of its own, which must be loaded to be found
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[Any]:
    """Stop BLAS's idle threads from spinning on the cores that our own threads need."""
    limits: AbstractContextManager[Any] = _thread_pools().limit(limits=1)
    return limits


def _start_worker(parent: int) -> None:
    follow_parent(parent)
    one_blas_thread()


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
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        before = set(multiprocessing.active_children())
        pool = ProcessPoolExecutor(
            jobs, multiprocessing.get_context("spawn"), _start_worker, (os.getpid(),)
        )
        try:
            yield pool
        finally:
            for worker in set(multiprocessing.active_children()) - before:
                worker.kill()
            pool.shutdown(cancel_futures=True)


def _client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise missing_extra("Dask", "dask") from None
    try:
        return Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach the Dask scheduler at {address}: {error}") from None
