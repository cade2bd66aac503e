"""Choosing a fleet's way of dispatching by simulation, and stating what it earns."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from toc_opt.deadline import Deadline, Stop
from toc_opt.errors import NoValueError
from toc_opt.fleets.dispatching import DispatchRule
from toc_opt.fleets.fleet import Fleet
from toc_opt.fleets.results import Simulated
from toc_opt.fleets.samples import Sample
from toc_opt.fleets.simulator import Simulator
from toc_opt.support.arrays import IntArray
from toc_opt.support.sampling import Interval
from toc_opt.support.validation import checked_number


class Choice(NamedTuple):
    """A rule, with the trial that it won."""

    rule: DispatchRule
    trial: Sample


def deadline_for(time_limit: float | None, clock: Deadline | None) -> Deadline:
    """Return the deadline of one call, within that of any larger task."""
    seconds = math.inf if time_limit is None else checked_number("time_limit", time_limit, 0)
    return (clock or Deadline()).part(1.0, seconds)


def stop_of(deadline: Deadline, *, cut_short: bool) -> Stop:
    """Return why the work ended, given whether any part of it ran out of its share of the time."""
    return deadline.stop("time_limit") if cut_short else "converged"


def capacity_of(fleet: Fleet) -> IntArray:
    return np.array(list(fleet.capacity.values()), dtype=np.int64)


def best_rule(
    simulator: Simulator, rules: Sequence[DispatchRule], capacity: IntArray, deadline: Deadline
) -> Choice:
    """Return the rule that does best in a trial. A later one must win by more than the noise.

    Raises
    ------
    NoValueError
        If there is no discount, and under each rule some unit does not end.
    """
    best = Choice(rules[0], simulator.trial(rules[0], capacity, deadline))
    for rule in rules[1:]:
        trial = simulator.trial(rule, capacity, deadline)
        if trial.cut_short:
            return best._replace(trial=best.trial.stopped())
        ends_first = trial.has_ended and not best.trial.has_ended
        if ends_first or trial.less(best.trial).interval().low > 0:
            best = Choice(rule, trial)
    if not (best.trial.has_ended or best.trial.cut_short):
        raise NoValueError(
            f"some units had not ended after {best.trial.steps:,} steps, so the fleet's total "
            "cannot be simulated; give it more capacity, or its units a discount or a horizon"
        )
    return best


def within_bound(sample: Sample, bound: float, *, to_scale: bool = True) -> Interval:
    """Return a sample's interval, given that the truth is at most the bound.

    Where the part that was simulated is not to scale, only the bound says how much better the whole
    may do. An interval that is wholly above the bound is left for all to see.
    """
    found = sample.interval()
    if found.low > bound:
        return found
    high = min(found.high, bound) if to_scale else bound
    return Interval(min(found.estimate, bound), found.low, high)


def reported(interval: Interval, sign: float = 1.0) -> Simulated:
    """Return an interval of maximised reward in the user's sense."""
    low, high = sorted((sign * interval.low, sign * interval.high))
    return Simulated(float(sign * interval.estimate), (float(low), float(high)))


def notes_on_part(simulator: Simulator, fleet: Fleet) -> list[str]:
    """Return a sentence on any part that stood for the fleet."""
    if simulator.share == 1:
        return []
    note = (
        f"A part of {simulator.size:,} units was simulated, with its share of the capacity. "
        "The intervals allow for the difference from the whole fleet."
    )
    if not simulator.is_to_scale(capacity_of(fleet)):
        note += " Some kind or human is too scarce to scale, so the plan's reaches to the bound."
    return [note]
