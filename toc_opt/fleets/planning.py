"""`plan_fleet`: price the capacity, choose a way to dispatch, and simulate what it earns."""

from collections.abc import Callable
from concurrent.futures import Executor
from typing import NamedTuple

from toc_opt.deadline import Deadline, Progress
from toc_opt.fleets import rules
from toc_opt.fleets.choosing import (
    Choice,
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
from toc_opt.fleets.plan_file import StoredPlan
from toc_opt.fleets.relaxation import priced_capacity
from toc_opt.fleets.results import FIRST_COME, NEVER_ASK, ROTA, FleetPlan
from toc_opt.fleets.samples import Sample
from toc_opt.fleets.simulator import Simulator
from toc_opt.fleets.units import UnitModel
from toc_opt.support.arrays import IntArray
from toc_opt.support.parallel import one_blas_thread
from toc_opt.support.validation import checked_number

# The most that each stage may take of the time that is left when it begins.
_PRICES_SHARE = 0.5
_VALUES_SHARE = 0.4
_TRIALS_SHARE = 0.3
_NEVER_SHARE = 0.25
_PLAN_SHARE = 0.6
_ROTA_SHARE = 0.5


def plan_fleet(
    fleet: Fleet,
    time_limit: float | None = None,
    *,
    seed: int = 0,
    executor: Executor | None = None,
    progress: Callable[[Progress], None] | None = None,
    clock: Deadline | None = None,
) -> FleetPlan:
    """Return a way to dispatch a fleet, its simulated value, and a valid bound on every way.

    The work grows with the kinds of unit, and not with their number.

    Parameters
    ----------
    fleet : Fleet
    time_limit : float, optional
        Seconds. At the limit, or on Ctrl-C, the plan so far is returned. Its bound is still valid,
        and its interval is wider for what was not simulated.
    seed : int
        For the simulation.
    executor : concurrent.futures.Executor, optional
        Solves the kinds, and runs batches of episodes. The result does not depend on it.
    progress : callable, optional
        Called with a `Progress` as the bound and the value become known.
    clock : Deadline, optional
        That of a larger task, whose deadline and Ctrl-C this call shares.
    """
    seed = int(checked_number("seed", seed, 0))
    deadline = deadline_for(time_limit, clock).relayed(progress, fleet.sign)
    with deadline.catching_interrupt(), one_blas_thread():
        return _planned(fleet, deadline, seed, executor)


class _Simulation(NamedTuple):
    """The rule that was chosen, what it earned, and what each baseline did."""

    choice: Choice
    sample: Sample
    baselines: dict[str, Sample]

    @property
    def cut_short(self) -> bool:
        samples = [self.choice.trial, self.sample, *self.baselines.values()]
        return any(sample.cut_short for sample in samples)

    def notes(self) -> list[str]:
        notes = [
            f"Under {name!r} some units had not ended after {sample.steps:,} steps, so it has no "
            "figure."
            for name, sample in self.baselines.items()
            if not sample.has_ended
        ]
        if self.cut_short:
            notes.append(
                "The simulation was stopped early. Its intervals allow for all that was left out, "
                "but the values within them may be rough."
            )
        return notes


def _planned(fleet: Fleet, deadline: Deadline, seed: int, executor: Executor | None) -> FleetPlan:
    capacity = capacity_of(fleet)
    relaxed = priced_capacity(fleet, deadline.part(_PRICES_SHARE), executor)
    deadline.report(None, relaxed.bound)

    units = [UnitModel.of(kind, fleet.humans) for kind in fleet.kinds]
    for_values = deadline.part(_VALUES_SHARE)
    candidates = rules.candidates(
        units, relaxed.by_step, for_values, capacity=capacity, executor=executor
    )
    plain_rules = rules.baselines(units, capacity, for_values, executor=executor)
    prices = candidates[0].prices
    simulator = Simulator(units, prices[-1], for_values, seed=seed, executor=executor)
    cut_short = relaxed.stopped or for_values.passed

    found = _simulated(simulator, candidates, plain_rules, capacity, relaxed.bound, deadline)
    interval = within_bound(found.sample, relaxed.bound, to_scale=simulator.is_to_scale(capacity))
    deadline.report(interval.estimate, relaxed.bound)

    earned = reported(interval, fleet.sign)
    baselines = {
        name: reported(within_bound(sample, relaxed.bound), fleet.sign)
        for name, sample in found.baselines.items()
        if sample.has_ended
    }
    return FleetPlan(
        fleet=fleet,
        value=earned.value,
        interval=earned.interval,
        bound=fleet.sign * relaxed.bound,
        baselines=baselines,
        asks=dict(zip(fleet.humans, found.sample.asks.tolist(), strict=True)),
        way=found.choice.rule.order,
        prices=prices,
        stored=StoredPlan.of(fleet, units, found.choice.rule),
        episodes=len(found.sample.totals),
        stop=stop_of(deadline, cut_short=cut_short or found.cut_short),
        seconds=deadline.elapsed,
        notes=(*notes_on_part(simulator, fleet), *found.notes()),
    )


def _simulated(
    simulator: Simulator,
    candidates: list[DispatchRule],
    plain_rules: dict[str, DispatchRule],
    capacity: IntArray,
    bound: float,
    deadline: Deadline,
) -> _Simulation:
    """Choose a rule, and measure it and the baselines. First come, first served may be chosen."""

    def baseline(order: str, share: float) -> Sample:
        episodes = simulator.trial_episodes
        return simulator.measured(plain_rules[order], capacity, episodes, deadline.part(share))

    tried = [*candidates, plain_rules["first_come"]]
    choice = best_rule(simulator, tried, capacity, deadline.part(_TRIALS_SHARE))
    never = baseline("never", _NEVER_SHARE)
    episodes = simulator.episodes_for(choice.trial, gain=bound - never.mean)
    sample = simulator.measured(choice.rule, capacity, episodes, deadline.part(_PLAN_SHARE))
    baselines = {
        NEVER_ASK: never,
        ROTA: baseline("rota", _ROTA_SHARE),
        FIRST_COME: baseline("first_come", 1.0),
    }
    return _Simulation(choice, sample, baselines)
