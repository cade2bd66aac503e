"""Running an adapter: in this process where it can be stopped, and otherwise in a worker."""

import atexit
import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from toc_opt.deadline import Deadline, Progress, Stop
from toc_opt.errors import NotInstalledError
from toc_opt.models.program import Program
from toc_opt.solvers.adapters.catalogue import ADAPTERS
from toc_opt.solvers.adapters.interface import Result
from toc_opt.solvers.adapters.silence import silenced
from toc_opt.solvers.settings import Settings
from toc_opt.support.overtime import checkpoint

if TYPE_CHECKING:
    from toc_opt.support.worker import Worker

_PATIENCE = 0.6
"""The seconds that a solver has, after Ctrl-C, to hand over its best point."""

_OVERTIME_SHARE = 0.05
_LEAST_OVERTIME = 0.3
_MOST_OVERTIME = 10.0
"""A solver is killed once it overruns by this share of its time, kept between these seconds.

That leaves as much again for checking the point.
"""

_LAST_SHARE_OF_TIME = 0.1
"""Some solvers do not say which limit they met. One met with less than this left was the time."""

_idle: list["Worker"] = []
"""Workers between solves. Only a process's first solve waits for one to start."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def run(adapter: str, program: Program, settings: Settings) -> Result:
    """Return the adapter's own result, on time, with nothing printed."""
    if ADAPTERS[adapter].needs_worker(program) and _can_be_sent(settings):
        try:
            return _run_in_worker(adapter, program, settings)
        except NotInstalledError:
            # The user may have registered a plugin, which only this process knows.
            if ADAPTERS[adapter].name not in sys.modules:
                raise
    return _run_here(adapter, program, settings)


def load_adapter(adapter: str, deadline: Deadline) -> None:
    """Import an adapter where it will run, so that a solve's time does not include that."""
    can_run_here = ADAPTERS[adapter].most_convex > 0
    if can_run_here:
        _module(adapter)
    else:
        with _loaded_worker(adapter, deadline):
            pass


def _can_be_sent(settings: Settings) -> bool:
    """Return whether the options can be sent to a worker, as a live Gurobi ``Env`` cannot."""
    try:
        pickle.dumps(settings.options)
    except (pickle.PicklingError, TypeError, AttributeError):
        return False
    return True


def _module(adapter: str) -> ModuleType:
    return import_module(f"{__package__}.{adapter}")


def _solve(adapter: str, program: Program, settings: Settings, deadline: Deadline) -> Result:
    """Call the adapter, in whichever process this is."""
    solve = _module(adapter).solve
    if settings.options:
        _free_highs_threads()
    try:
        result: Result = solve(program, replace(settings, deadline=deadline))
    finally:
        if settings.options:
            _free_highs_threads()
    return result


def _free_highs_threads() -> None:
    """HiGHS keeps its first pool of threads, and fails if an option then asks for another size."""
    if highspy := sys.modules.get("highspy"):
        highspy.Highs.resetGlobalScheduler(True)


def _run_here(adapter: str, program: Program, settings: Settings) -> Result:
    with silenced(show=bool(settings.options)) as unsilenced:

        def report(seen: Progress) -> None:
            with unsilenced():
                settings.deadline.report(seen.value, seen.bound)

        return _solve(adapter, program, settings, settings.deadline.relayed(report))


def _run_in_worker(adapter: str, program: Program, settings: Settings) -> Result:
    from toc_opt.support.worker import CrashedError, KilledError

    deadline = settings.deadline
    if deadline.interrupted:
        return Result("interrupted", "the solver was not started")
    seconds_given = deadline.remaining
    work = partial(_solve, adapter, program, replace(settings, executor=None))
    worker = None
    try:
        with _loaded_worker(adapter, deadline) as worker:
            checkpoint()  # sending a large program cannot be abandoned
            worker.echo = bool(settings.options)
            result = worker.run(work, deadline, overtime=_overtime(deadline), patience=_PATIENCE)
    except KilledError:
        result = Result("failed", "the solver did not stop when asked, and was killed")
    except CrashedError as error:
        if deadline.passed:  # Xpress, for one, ends its process on Ctrl-C
            result = Result("failed", "the solver ended when asked to stop")
        else:
            result = Result("failed", f"the solver crashed with {error}")
    if worker is not None and not worker.alive and worker.kept is not None:
        result = replace(worker.kept, stop=result.stop, message=result.message)
    return replace(result, stop=_true_stop(result.stop, deadline, seconds_given))


def _overtime(deadline: Deadline) -> float:
    seconds = _OVERTIME_SHARE * deadline.remaining
    return min(max(seconds, _LEAST_OVERTIME), _MOST_OVERTIME)


def _true_stop(reported: Stop, deadline: Deadline, seconds_given: float) -> Stop:
    """Return why a worker's solver stopped. It is sent Ctrl-C when it overruns, and cannot tell."""
    if reported in ("converged", "infeasible", "local_optimum"):
        return reported
    if reported == "limit" and deadline.remaining < _LAST_SHARE_OF_TIME * seconds_given:
        return deadline.stop("time_limit")
    return deadline.stop(reported)


@contextmanager
def _loaded_worker(adapter: str, deadline: Deadline) -> Iterator["Worker"]:
    """Lend a worker that has imported the adapter, and keep it afterwards if it still lives."""
    worker = _idle_or_new_worker()
    try:
        worker.run(partial(_import_in_worker, adapter), deadline)
        yield worker
    finally:
        if worker.alive:
            _idle.append(worker)


def _import_in_worker(adapter: str, _: Deadline) -> None:
    _module(adapter)


def _idle_or_new_worker() -> "Worker":
    from toc_opt.support.worker import Worker

    while True:
        try:
            worker = _idle.pop()  # in one step, since threads share the list
        except IndexError:
            return Worker()
        if worker.alive:
            return worker
        worker.close()


@atexit.register
def _close_idle() -> None:
    while _idle:
        _idle.pop().close()
