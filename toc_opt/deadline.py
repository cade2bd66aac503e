"""The clock of one solve: its deadline, Ctrl-C, and reports of progress."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, TypeAlias

Stop: TypeAlias = Literal[
    "converged",
    "local_optimum",
    "local_infeasible",
    "infeasible",
    "unbounded",
    "time_limit",
    "interrupted",
    "limit",
    "failed",
]
"""Why a solver stopped, which says nothing on whether it has a point."""

_PROMISED_SECONDS = 1.0
_PROMISED_SHARE = 0.1
"""Work stops within a second of Ctrl-C, and within a second or a tenth of its time limit."""


@dataclass(frozen=True)
class Progress:
    """The best value and bound known some seconds into a solve."""

    seconds: float
    value: float | None
    bound: float | None


@dataclass
class _Interruption:
    """When Ctrl-C came, if it has. A deadline and all its parts share one."""

    time: float = math.inf


class Deadline:
    """Tells a solver when to stop, and passes on what it has found so far.

    A deadline only stops work. No method, size or count is chosen by the time that is left, so a
    call that ends before its deadline gives the same answer on any machine.

    Parameters
    ----------
    time_limit : float, optional
        Seconds from now.
    listener : callable, optional
        Called with each `Progress`.
    sign : float
        Multiplies reported numbers; -1 turns a maximised reward back into a cost.

    Attributes
    ----------
    keep : callable, optional
        Set where the work may be killed. It takes what should be returned in that case.
    """

    def __init__(
        self,
        time_limit: float | None = None,
        listener: Callable[[Progress], None] | None = None,
        sign: float = 1.0,
    ) -> None:
        self._began = time.perf_counter()
        self._deadline = self._began + (math.inf if time_limit is None else time_limit)
        self._listener = listener
        self._sign = sign
        self._interruption = _Interruption()
        self.history: list[Progress] = []
        self.keep: Callable[[object], None] | None = None

    def __reduce__(self) -> tuple[type["Deadline"], tuple[float]]:
        """In another process, a deadline is the time that was left."""
        return Deadline, (self.remaining,)

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self._began

    @property
    def remaining(self) -> float:
        """Seconds left: infinite without a limit, and zero after Ctrl-C."""
        if self.interrupted:
            return 0.0
        return max(self._deadline - time.perf_counter(), 0.0)

    @property
    def interrupted(self) -> bool:
        return self._interruption.time < math.inf

    @property
    def passed(self) -> bool:
        return self.remaining <= 0

    @property
    def lateness(self) -> float:
        """How far past the deadline or Ctrl-C it is, in units of the delay that we promise.

        That delay is a second, or for a time limit a tenth of it if that is longer.
        """
        now = time.perf_counter()
        since_interrupt = (now - self._interruption.time) / _PROMISED_SECONDS
        if self._deadline == math.inf:
            return since_interrupt
        promised = max(_PROMISED_SECONDS, _PROMISED_SHARE * (self._deadline - self._began))
        return max(since_interrupt, (now - self._deadline) / promised)

    def stop(self, otherwise: Stop) -> Stop:
        """Return the clock's reason to stop, or else the solver's own."""
        if self.interrupted:
            return "interrupted"
        if self.passed:
            return "time_limit"
        return otherwise

    def interrupt(self) -> None:
        """Do as Ctrl-C does: stop all work under this deadline, or under any part of it."""
        self._interruption.time = min(self._interruption.time, time.perf_counter())

    def part(self, fraction: float, at_most: float = math.inf) -> "Deadline":
        """Return a silent deadline over a part of the remaining time, which shares Ctrl-C."""
        return self._sharing_interruption(min(fraction * self.remaining, at_most))

    def without_limit(self) -> "Deadline":
        """Return a silent deadline that shares Ctrl-C, and that nothing else stops."""
        return self._sharing_interruption(math.inf)

    def _sharing_interruption(self, seconds: float) -> "Deadline":
        other = Deadline(seconds)
        other._interruption = self._interruption
        return other

    def relayed(self, listener: Callable[[Progress], None] | None, sign: float = 1.0) -> "Deadline":
        """Return this deadline for a solver whose reports go to `listener`, times `sign`."""
        inner = self.part(1.0)
        inner._listener = listener
        inner._sign = sign
        return inner

    def report(self, value: float | None, bound: float | None) -> None:
        """Record the best value and bound so far, and pass them on if they are news."""
        progress = Progress(self.elapsed, self._signed(value), self._signed(bound))
        if self.history:
            last = self.history[-1]
            if last.value == progress.value and last.bound == progress.bound:
                return
        self.history.append(progress)
        if self._listener:
            self._listener(progress)

    def _signed(self, number: float | None) -> float | None:
        if number is None or not math.isfinite(number):
            return None
        return self._sign * float(number)

    @contextmanager
    def catching_interrupt(self) -> Iterator[None]:
        """Make Ctrl-C a request to stop; a second one raises as usual.

        A handler that was set outside Python could not be put back, so it is left in place.
        """
        in_main = threading.current_thread() is threading.main_thread()
        if not in_main or signal.getsignal(signal.SIGINT) is None:
            yield
            return

        def request_stop(*_: object) -> None:
            if self.interrupted:
                raise KeyboardInterrupt
            self.interrupt()

        previous = signal.signal(signal.SIGINT, request_stop)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous)
