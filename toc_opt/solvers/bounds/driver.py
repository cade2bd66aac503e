"""What every bounding method yields, and the driver that runs the methods and keeps the least."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from toc_opt.deadline import Deadline


class Bound(NamedTuple):
    """One step of a bounding method.

    Attributes
    ----------
    value : float
        Of the policies that the method covers, none that keeps the constraints earns more of the
        core's reward, which is centred and maximised. It is infinite if the step proved nothing,
        and minus infinity if none keeps them. A method that assumes at most `StepLimit.steps`
        steps must yield no less than `StepLimit.floor`, which covers the policies that take more.
    source : str
        What proves it, in words for the user.
    work : float
        That done since the method last yielded, as `toc_opt.support.work` counts it.
    """

    value: float = math.inf
    source: str = ""
    work: float = 0.0


@dataclass(eq=False)
class Turn:
    """A method's place in `BoundDriver.take_turns`.

    Attributes
    ----------
    allowance : float
        The work that it is given on the next pass.
    debt : float
        Work that comes out of its allowances before it runs again: what it has done beyond them or,
        at first, what a long first step is expected to take.
    patient : bool
        Whether its allowance grows even while it does not lower the bound.
    helped : bool
        Whether it lowered the bound when it last ran, or has yet to run.
    """

    bounds: Iterator[Bound]
    allowance: float
    debt: float = 0.0
    patient: bool = False
    helped: bool = True


class BoundDriver:
    """Runs generators of `Bound`, and keeps the least.

    A generator is never closed, so one that has been paused can be run again from where it was.

    Parameters
    ----------
    suffices : callable, optional
        Says whether a value is low enough to stop at.
    report : callable, optional
        Is shown the least bound after each step.
    most_work : float
        The driver is done once it has done so much.

    Attributes
    ----------
    least : Bound
    work : float
        That of all the steps so far.
    """

    def __init__(
        self,
        deadline: Deadline,
        suffices: Callable[[float], bool] | None = None,
        report: Callable[[Bound], None] | None = None,
        *,
        most_work: float = math.inf,
    ) -> None:
        self._most_work = most_work
        self._deadline = deadline
        self._suffices = suffices
        self._report = report
        self.least = Bound()
        self.work = 0.0

    @property
    def proved(self) -> bool:
        """Whether the least bound leaves nothing to prove."""
        if self.least.value == -math.inf:
            return True
        return self._suffices is not None and self._suffices(self.least.value)

    @property
    def done(self) -> bool:
        """Whether there is nothing left to prove, or no time or work left to prove it."""
        return self.proved or self.work >= self._most_work or self._deadline.passed

    def steps(self, bounds: Iterator[Bound]) -> Iterator[Bound]:
        """Yield the least bound after each step, with that step's work.

        The first step is taken even if the driver is `done`.
        """
        for bound in bounds:
            self.work += bound.work
            if bound.value < self.least.value:
                self.least = Bound(bound.value, bound.source)
            if self._report:
                self._report(self.least)
            yield self.least._replace(work=bound.work)
            if self.done:
                return

    def step(self, bounds: Iterator[Bound]) -> None:
        """Take one step of a method, even if the time is up."""
        next(self.steps(bounds), None)

    def run(self, bounds: Iterator[Bound], work: float = math.inf) -> bool:
        """Run a method until it has done some `work`, and return whether it was only paused.

        Unless the driver is `done`, that is for at least one step.
        """
        if self.done:
            return False
        pause_at = self.work + work
        return any(self.work >= pause_at for _ in self.steps(bounds))

    def take_turns(self, turns: list[Turn], until_work: float = math.inf) -> None:
        """Make passes over some methods, and drop those that end.

        A method's allowance doubles on each pass for as long as it helps. So a short solve tries
        them all, and a long one spends little on those that are of no use. The last pass is that in
        which `work` reaches `until_work`.
        """
        while turns and not self.done:
            for turn in list(turns):
                turn.debt -= turn.allowance
                if turn.debt < 0 and not self._take(turn):
                    turns.remove(turn)
                if turn.helped or turn.patient:
                    turn.allowance *= 2
            if self.work >= until_work:
                return

    def _take(self, turn: Turn) -> bool:
        least_before = self.least.value
        work_before = self.work
        paused = self.run(turn.bounds, work=-turn.debt)
        turn.debt += self.work - work_before
        turn.helped = self.least.value < least_before
        return paused
