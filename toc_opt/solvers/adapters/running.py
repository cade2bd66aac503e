"""Running an adapter: in this process where it can be stopped, and otherwise in a worker."""

import atexit
import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from toc_opt.deadline import Deadline, Progress
from toc_opt.errors import NotInstalledError
from toc_opt.models.program import Program
from toc_opt.solvers.adapters.catalogue import ADAPTERS
from toc_opt.solvers.adapters.interface import Result
from toc_opt.solvers.adapters.silence import silenced
from toc_opt.solvers.settings import Settings

if TYPE_CHECKING:
    from toc_opt.support.worker import Worker

_PATIENCE = 0.6
"""The seconds that a solver has, after Ctrl-C, to hand over its best point."""

_OVERTIME_SHARE = 0.05
"""Of the time limit. It leaves as much again for checking the point."""

_idle: list["Worker"] = []
"""Workers between solves. Only a process's first solve waits for one to start."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


@atexit.register
def _close_idle() -> None:
    while _idle:
        _idle.pop().close()


def _import(adapter: str, _: Deadline) -> None:
    import_module(f"{__package__}.{adapter}")


@contextmanager
def _loaded_worker(adapter: str, deadline: Deadline) -> Iterator["Worker"]:
    from toc_opt.support.worker import Worker

    worker = None
    with suppress(IndexError):
        while not (worker := _idle.pop()).alive:
            worker.close()
    if worker is None or not worker.alive:
        worker = Worker()
    try:
        worker.run(partial(_import, adapter), deadline)
        yield worker
    finally:
        if worker.alive:
            _idle.append(worker)


def load_adapter(adapter: str, deadline: Deadline) -> None:
    """Import an adapter where it will run, so that a solve's time does not include that."""
    if ADAPTERS[adapter].most_convex:
        _import(adapter, deadline)
    else:
        with _loaded_worker(adapter, deadline):
            pass


def _free_highs_threads() -> None:
    """HiGHS keeps its first pool of threads, and fails if an option then asks for another size."""
    if highspy := sys.modules.get("highspy"):
        highspy.Highs.resetGlobalScheduler(True)


def _solve(adapter: str, program: Program, settings: Settings, deadline: Deadline) -> Result:
    solve = import_module(f"{__package__}.{adapter}").solve
    if settings.options:
        _free_highs_threads()
    try:
        result: Result = solve(program, replace(settings, deadline=deadline))
    finally:
        if settings.options:
            _free_highs_threads()
    return result


def _here(adapter: str, program: Program, settings: Settings) -> Result:
    with silenced(show=bool(settings.options)) as aloud:

        def report(seen: Progress) -> None:
            with aloud():
                settings.deadline.report(seen.value, seen.bound)

        return _solve(adapter, program, settings, settings.deadline.relayed(report))


def _in_worker(adapter: str, program: Program, settings: Settings) -> Result:
    from toc_opt.support.worker import CrashedError, KilledError

    deadline, allowed = settings.deadline, settings.deadline.remaining
    if deadline.interrupted:
        return Result("interrupted", "the solver was not started")
    work = partial(_solve, adapter, program, replace(settings, executor=None))
    worker = None
    try:
        with _loaded_worker(adapter, deadline) as worker:
            worker.echo = bool(settings.options)
            overtime = min(max(_OVERTIME_SHARE * deadline.remaining, 0.3), 10.0)
            result = worker.run(work, deadline, overtime=overtime, patience=_PATIENCE)
    except KilledError:
        result = Result("failed", "the solver did not stop when asked, and was killed")
    except CrashedError as error:
        # Xpress, for one, ends its process on Ctrl-C.
        ended = "the solver ended when asked to stop"
        result = Result("failed", ended if deadline.passed else f"the solver crashed with {error}")
    if worker and worker.kept and not worker.alive:
        result = replace(worker.kept, stop=result.stop, message=result.message)
    if result.stop == "limit" and deadline.remaining < 0.1 * allowed:
        return replace(result, stop=deadline.stop("time_limit"))  # some do not say which limit
    finished = result.stop in ("converged", "infeasible", "local_optimum")
    return result if finished else replace(result, stop=deadline.stop(result.stop))


def _portable(settings: Settings) -> bool:
    """Return whether the options can be sent to a worker, as a live Gurobi ``Env`` cannot."""
    try:
        pickle.dumps(settings.options)
    except (pickle.PicklingError, TypeError, AttributeError):
        return False
    return True


def run(adapter: str, program: Program, settings: Settings) -> Result:
    """Return the adapter's own result, on time, with nothing printed."""
    if ADAPTERS[adapter].needs_worker(program) and _portable(settings):
        try:
            return _in_worker(adapter, program, settings)
        except NotInstalledError:
            # The user may have registered a plugin, which only this process knows.
            if ADAPTERS[adapter].name not in sys.modules:
                raise
    return _here(adapter, program, settings)
