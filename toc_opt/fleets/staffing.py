"""`staffing`: a fleet's value against each human's capacity, and what one more is worth.

Each capacity is planned for afresh, and all are simulated with the same luck, so that the
difference between two is far less noisy than either.
"""

import math
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np

from toc_opt.deadline import Deadline
from toc_opt.errors import InputError, NoValueError
from toc_opt.fleets import rules
from toc_opt.fleets.choosing import (
    best_rule,
    capacity_of,
    deadline_for,
    notes_on_part,
    reported,
    stop_of,
    within_bound,
)
from toc_opt.fleets.dispatching import DispatchRule
from toc_opt.fleets.fleet import Fleet
from toc_opt.fleets.relaxation import CapacityPrices, priced_capacity
from toc_opt.fleets.results import Staffing, StaffingPoint
from toc_opt.fleets.samples import Sample
from toc_opt.fleets.simulator import Simulator
from toc_opt.fleets.units import UnitModel
from toc_opt.support.parallel import one_blas_thread
from toc_opt.support.sampling import Interval
from toc_opt.support.validation import checked_number

_STEPS_OF_THE_CURVE = 4
"""By default a curve has so many steps, from no capacity to twice the fleet's."""

_MOST_POINTS = 1_000

_RESOLUTION = 0.025
"""Of a capacity. The worth of a smaller change is lost in the noise, so this much is tried."""


def staffing(
    fleet: Fleet,
    capacities: Iterable[int] | Mapping[str, Iterable[int]] | None = None,
    time_limit: float | None = None,
    *,
    seed: int = 0,
    executor: Executor | None = None,
    clock: Deadline | None = None,
) -> Staffing:
    """Return a fleet's value and bound at several capacities, and what one more ask is worth.

    One human's capacity changes at a time, while the others keep theirs.

    Parameters
    ----------
    fleet : Fleet
    capacities : iterable of int, or a mapping from a human's name to one, optional
        By default about five for each human, from none to twice the fleet's own.
    time_limit : float, optional
        Seconds. At the limit, or on Ctrl-C, the points that are complete are returned. Those
        nearest to the fleet's own capacity come first.
    seed, executor, clock
        As for `plan_fleet`.
    """
    wanted = _wanted_points(fleet, capacities)
    seed = int(checked_number("seed", seed, 0))
    deadline = deadline_for(time_limit, clock)
    found = {}
    unknown = []
    with deadline.catching_interrupt(), one_blas_thread():
        curve = _Curve(fleet, deadline, seed, executor)
        for human, capacity in sorted(wanted, key=lambda at: abs(at[1] - fleet.capacity[at[0]])):
            if deadline.passed:
                break
            try:
                point = curve.point(human, capacity)
            except NoValueError as error:
                unknown.append(f"At a capacity of {capacity:,} for {human!r}, {error}.")
                continue
            if not deadline.passed:
                found[human, capacity] = point
    return Staffing(
        fleet=fleet,
        points=tuple(found[at] for at in wanted if at in found),
        stop=stop_of(deadline, cut_short=len(found) + len(unknown) < len(wanted)),
        seconds=deadline.elapsed,
        notes=(*curve.notes(), *unknown),
    )


def _wanted_points(fleet: Fleet, capacities: Any) -> list[tuple[str, int]]:
    """Return each human with each capacity, in order, once all are known to be valid."""
    if capacities is None:
        capacities = {human: _usual_capacities(fleet, human) for human in fleet.humans}
    elif not isinstance(capacities, Mapping):
        capacities = dict.fromkeys(fleet.humans, _listed(capacities))
    wanted = []
    for human, given in capacities.items():
        checked = {fleet.with_capacity({human: each}).capacity[human] for each in _listed(given)}
        wanted += [(human, capacity) for capacity in sorted(checked)]
    if not wanted:
        raise InputError("capacities is empty; expected at least one")
    return wanted


def _listed(capacities: Any) -> list[Any]:
    if not isinstance(capacities, Iterable):
        return [capacities]
    listed = [each for each, _ in zip(capacities, range(_MOST_POINTS + 1), strict=False)]
    if not 0 < len(listed) <= _MOST_POINTS:
        raise InputError(f"capacities must have from 1 to {_MOST_POINTS:,} numbers for a human")
    return listed


def _usual_capacities(fleet: Fleet, human: str) -> list[int]:
    own = fleet.capacity[human]
    could_ask = sum(kind.count for kind in fleet.kinds if human in kind.problem.humans)
    most = min(max(2 * own, _STEPS_OF_THE_CURVE), could_ask)
    spread = np.linspace(0, most, _STEPS_OF_THE_CURVE + 1)
    return [own, *map(round, spread.tolist())]


class _Planned(NamedTuple):
    rule: DispatchRule
    sample: Sample
    bound: float


class _Curve:
    """Plans and simulates one fleet at several capacities, each only once."""

    def __init__(
        self, fleet: Fleet, deadline: Deadline, seed: int, executor: Executor | None
    ) -> None:
        self._fleet = fleet
        self._deadline = deadline
        self._executor = executor
        self._units = [UnitModel.of(kind, fleet.humans) for kind in fleet.kinds]
        self._own_prices = priced_capacity(fleet, deadline, executor)
        settled = self._own_prices.by_step[-1]
        self._simulator = Simulator(self._units, settled, deadline, seed=seed, executor=executor)
        self._planned: dict[tuple[int, ...], _Planned] = {}
        self._widest_span = 1

    def point(self, human: str, capacity: int) -> StaffingPoint:
        """Return the figures at one human's capacity."""
        fleet = self._fleet.with_capacity({human: capacity})
        planned = self._plan(fleet)
        to_scale = self._simulator.is_to_scale(capacity_of(fleet))
        found = reported(within_bound(planned.sample, planned.bound, to_scale=to_scale), fleet.sign)
        return StaffingPoint(
            human=human,
            capacity=capacity,
            value=found.value,
            interval=found.interval,
            bound=fleet.sign * planned.bound,
            one_more=reported(self._one_more(fleet, human)),
        )

    def notes(self) -> tuple[str, ...]:
        notes = notes_on_part(self._simulator, self._fleet)
        if self._widest_span > 1:
            notes.append(
                "What one more is worth is the mean over the nearest "
                f"{self._widest_span:,} capacities at most, since one alone is lost in the noise."
            )
        return tuple(notes)

    def _prices(self, fleet: Fleet) -> CapacityPrices:
        if fleet.capacity == self._fleet.capacity:
            return self._own_prices
        return priced_capacity(fleet, self._deadline, self._executor, start=self._own_prices)

    def _plan(self, fleet: Fleet) -> _Planned:
        key = tuple(min(asks, fleet.size) for asks in fleet.capacity.values())
        if key not in self._planned:
            simulator = self._simulator
            capacity = capacity_of(fleet)
            prices = self._prices(fleet)
            candidates = rules.candidates(
                self._units,
                prices.by_step,
                self._deadline,
                capacity=capacity,
                executor=self._executor,
            )
            rule = best_rule(simulator, candidates, capacity, self._deadline).rule
            sample = simulator.measured(rule, capacity, simulator.trial_episodes, self._deadline)
            self._planned[key] = _Planned(rule, sample, prices.bound)
        return self._planned[key]

    def _one_more(self, fleet: Fleet, human: str) -> Interval:
        """Return the gain from one more ask in each step, or its mean over a span around that."""
        capacity = fleet.capacity[human]
        planned = self._plan(fleet)
        if capacity >= fleet.size:
            return Interval(0.0, 0.0, 0.0)
        reach = max(self._simulator.finest_change, math.ceil(_RESOLUTION * capacity))
        more = fleet.with_capacity({human: capacity + reach})
        if reach == 1:
            return self._plan(more).sample.less(planned.sample).interval()

        fewer = fleet.with_capacity({human: max(capacity + 1 - reach, 0)})
        span = more.capacity[human] - fewer.capacity[human]
        self._widest_span = max(self._widest_span, span)
        rule = planned.rule if capacity else self._plan(more).rule
        gained = self._simulator.difference(
            rule, capacity_of(more), capacity_of(fewer), self._deadline
        ).interval()
        return Interval(gained.estimate / span, gained.low / span, gained.high / span)
