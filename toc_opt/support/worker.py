"""A process that runs work which may crash, overrun or ignore Ctrl-C.

It is a plain interpreter and not one from `multiprocessing`. So it never runs the caller's script
again, and it can be started from a notebook or from a daemonic worker of Dask's.
"""

import math
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import Empty, Queue
from typing import IO, Any, TypeVar

import psutil

from toc_opt.deadline import Deadline
from toc_opt.errors import InputError

Returned = TypeVar("Returned")

_POLL_SECONDS = 0.01
_CENSUS_SECONDS = 0.25
"""How often to look for the processes that a worker has started, which is slow."""

_LAST_WORDS_SECONDS = 0.5
"""How long to wait for what a dying worker prints."""


class CrashedError(RuntimeError):
    """The work raised an unexpected error, or its process died."""


class KilledError(RuntimeError):
    """The work did not stop when asked to."""


def _send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def _family(process: Any) -> list[Any]:
    try:
        return [*process.children(recursive=True), process]
    except psutil.Error:
        return []


def _kill(process: Any) -> None:
    for member in _family(process):
        with suppress(psutil.Error):
            member.kill()


class Worker:
    """Runs one piece of work at a time, and keeps its imports from one to the next.

    Attributes
    ----------
    peak_bytes : int
        The most memory seen in use by the worker, or by any one process that it started.
    echo : bool
        Whether what it prints is passed on to standard error.
    kept : object
        What the latest work last passed to `Deadline.keep`, or None.
    """

    def __init__(self) -> None:
        self._process = psutil.Popen(
            [sys.executable, "-P", "-u", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,  # Ctrl-C reaches it once, through `run`
        )
        self.peak_bytes = 0
        self.echo = False
        self._last_line = ""
        self.kept: Any = None
        # Not a SimpleQueue, whose timed wait can become endless when a signal lands in it.
        self._replies: Queue[tuple[str, Any]] = Queue()
        self._printing = threading.Thread(target=self._read_output, daemon=True)
        self._printing.start()
        threading.Thread(target=self._read_replies, daemon=True).start()

    def _read_output(self) -> None:
        with self._process.stderr as lines:
            for line in lines:
                text = line.decode(errors="replace")
                self._last_line = text.strip() or self._last_line
                if self.echo and sys.stderr is not None:
                    sys.stderr.write(text)

    def _read_replies(self) -> None:
        try:
            with self._process.stdout as pipe, suppress(EOFError, pickle.UnpicklingError):
                while True:
                    self._replies.put(pickle.load(pipe))
        finally:
            self._replies.put(("ended", None))

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        """End the worker, and whatever it started."""
        _kill(self._process)
        with suppress(OSError):
            self._process.stdin.close()
        self._process.wait()

    def run(
        self,
        work: Callable[[Deadline], Returned],
        deadline: Deadline,
        *,
        overtime: float = math.inf,
        patience: float = 0.0,
    ) -> Returned:
        """Return ``work(deadline)``, passing on its progress and any `InputError`.

        The work is killed `patience` seconds after Ctrl-C, or `overtime` seconds after time is up.
        First it is sent Ctrl-C, so that it can return what it has: at once, or halfway through its
        overtime.
        """
        surroundings = dict(os.environ), Path.cwd(), sys.path
        job = surroundings, pickle.dumps((work, deadline))
        self.kept = None
        try:
            with suppress(OSError):  # a dead worker is reported below
                _send(self._process.stdin, job)
            kind, content = self._outcome(deadline, overtime, patience)
        except BaseException:
            self.close()
            raise
        if kind == "raised":
            raise content
        returned: Returned = content
        return returned

    def _outcome(self, deadline: Deadline, overtime: float, patience: float) -> tuple[str, Any]:
        """Wait for the work's last reply. Ask it to stop, and then give up, when it is late."""
        last_census = time.monotonic()
        family = [self._process]
        end = math.inf if deadline.interrupted else last_census + deadline.remaining
        ask_at = end + overtime / 2
        kill_at = end + overtime
        has_asked = False
        while True:
            outcome = self._next_reply(deadline)
            if outcome is not None:
                return outcome
            now = time.monotonic()
            if now > kill_at:
                raise KilledError
            if now > last_census + _CENSUS_SECONDS:
                family = _family(self._process)
                last_census = now
            self._measure_memory(family)
            if deadline.interrupted:
                ask_at = now
                kill_at = min(kill_at, now + patience)
            if now >= ask_at and not has_asked:
                has_asked = True
                self._ask_to_stop()

    def _next_reply(self, deadline: Deadline) -> tuple[str, Any] | None:
        """Take in one reply if it comes soon, and return it if it is the work's last."""
        try:
            kind, content = self._replies.get(timeout=_POLL_SECONDS)
        except Empty:
            return None
        if kind == "ended":
            self._printing.join(_LAST_WORDS_SECONDS)
            _kill(self._process)
            raise CrashedError(f"exit status {self._process.wait()}: {self._last_line}")
        if kind == "progress":
            deadline.report(content.value, content.bound)
        elif kind == "kept":
            self.kept = content
        else:
            return kind, content
        return None

    def _measure_memory(self, family: list[Any]) -> None:
        for member in family:
            with suppress(psutil.Error):  # it has ended
                self.peak_bytes = max(self.peak_bytes, member.memory_info().rss)

    def _ask_to_stop(self) -> None:
        if os.name == "posix":
            with suppress(OSError):  # it has ended
                os.killpg(self._process.pid, signal.SIGINT)


def _do(job: bytes, replies: IO[bytes]) -> Any:
    work, limit = pickle.loads(job)
    deadline = Deadline(limit.remaining, lambda seen: _send(replies, ("progress", seen)))
    deadline.keep = lambda outcome: _send(replies, ("kept", outcome))
    signal.signal(signal.SIGINT, lambda *_: deadline.interrupt())
    return work(deadline)


def _serve() -> None:
    """Do each job that comes on standard input, and end as soon as the parent does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb")
    # Solvers may read and print as they like without touching those two pipes.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    jobs: Queue[Any] = Queue()

    def listen() -> None:
        try:
            while True:
                jobs.put(pickle.load(requests))
        finally:
            _kill(psutil.Process())

    threading.Thread(target=listen, daemon=True).start()
    while True:
        surroundings, job = jobs.get()
        environment, folder, import_path = surroundings
        sys.path[:] = import_path
        os.environ.update(environment)
        os.chdir(folder)
        try:
            _send(replies, ("returned", _do(job, replies)))
        except InputError as error:
            _send(replies, ("raised", error))


if __name__ == "__main__":
    _serve()
