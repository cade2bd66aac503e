"""Fleets of synthetic units: the time to plan and to dispatch, and a race with Whittle's index."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import toc_opt
from toc_opt import synthetic

from suites.measure import table, timed

DISCOUNT = 0.9
UNITS_PER_HUMAN = 10

STEPS = 130
"""Of a simulated episode. The discount leaves a millionth of the value after these."""

BISECTIONS = 40
"""These find an index to 1e-12 of the range of values."""

cpu_timed = partial(timed, clock=time.process_time)


def mixed_fleet(units: int, kinds: int) -> Any:
    """Return a fleet whose kinds have fresh advice, repeating advice or a hidden value in turn."""
    families = (synthetic.fresh, synthetic.sticky, synthetic.latent)
    problems = [families[seed % 3](8, discount=DISCOUNT, seed=seed) for seed in range(kinds)]
    return _fleet(problems, units // kinds, units // UNITS_PER_HUMAN)


def _fleet(problems: list[Any], count: int, capacity: int) -> Any:
    kinds = [toc_opt.Kind(f"kind {at}", problem, count) for at, problem in enumerate(problems)]
    return toc_opt.Fleet(kinds, capacity)


def step_seconds(fleet: Any, path: Path, steps: int) -> float:
    """Return the median time of `ask` and `act` together, on lists of labels drawn at random."""
    random = np.random.default_rng(0)
    dispatcher = toc_opt.Dispatcher(path, seed=0)

    def drawn(part: str) -> list[str]:
        by_kind = [random.choice(getattr(kind.problem, part), kind.count) for kind in fleet.kinds]
        return np.concatenate(by_kind).tolist()

    seconds = []
    for _ in range(steps):
        states = drawn("states")
        asking, asked = cpu_timed(partial(dispatcher.ask, states))
        advice = [human and word for human, word in zip(asked, drawn("advice"), strict=True)]
        acting, _ = cpu_timed(partial(dispatcher.act, advice))
        seconds.append(asking + acting)
    return statistics.median(seconds)


def _speeds(counts: tuple[int, ...], kinds: int, steps: int, seconds: float) -> Iterator[list[Any]]:
    for units in counts:
        fleet = mixed_fleet(units, kinds)
        planning, plan = cpu_timed(partial(toc_opt.plan_fleet, fleet, seconds))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "plan.json")
            plan.save(path)
            kilobytes = round(path.stat().st_size / 1000)
            step = step_seconds(fleet, path, steps)
        never = plan.baselines["never ask"].value
        low, high = (np.array(plan.interval) - never) / (plan.bound - never)
        yield [f"{units:,}", kinds, planning, f"{low:.1%} to {high:.1%}", kilobytes, 1000 * step]


class Machine(NamedTuple):
    """A unit with nothing hidden. Along the first axis it is left alone, and then repaired."""

    move: np.ndarray
    reward: np.ndarray

    @classmethod
    def drawn(cls, stages: int, seed: int) -> "Machine":
        """Return a machine that earns less as it wears, and is as new after a repair."""
        random = np.random.default_rng(seed)
        wear = random.uniform(0.1, 0.5, stages - 1)
        alone = np.diag(np.append(1 - wear, 1)) + np.diag(wear, k=1)
        repaired = np.eye(stages)[np.zeros(stages, dtype=int)]
        output = random.uniform(1, 2) * np.sort(random.random(stages))[::-1]
        return cls(np.array([alone, repaired]), np.array([output, output - 0.3]))

    def problem(self) -> Any:
        who = np.array([None, "human"])
        asked, stage, arrives = self.move.nonzero()
        moves = {"state": stage, "human": who[asked], "action": "run", "next_state": arrives}
        asked, stage = np.indices(self.reward.shape).reshape(2, -1)
        rewards = {"state": stage, "human": who[asked], "action": "run"}
        return toc_opt.from_frames(
            discount=DISCOUNT,
            start=pd.DataFrame({"state": [0], "probability": 1.0}),
            human=pd.DataFrame({"state": np.unique(stage), "advice": "run", "probability": 1.0}),
            transition=pd.DataFrame({**moves, "probability": self.move[self.move > 0]}),
            reward=pd.DataFrame({**rewards, "reward": self.reward.ravel()}),
        )

    def whittle_index(self) -> np.ndarray:
        """Return for each stage the charge for a repair at which it is just worth making."""
        stages = np.arange(self.reward.shape[1])
        high = np.full(len(stages), np.ptp(self.reward) / (1 - DISCOUNT))
        low = -high
        values = np.zeros((len(stages), len(stages)))
        for _ in range(BISECTIONS):
            charge = (low + high) / 2
            charged = self.reward[:, :, None] - np.outer([0, 1], charge)[:, None, :]
            for _ in range(STEPS):
                worth = charged + DISCOUNT * self.move @ values
                values = worth.max(axis=0)
            repairs = worth[1, stages, stages] > worth[0, stages, stages]
            low = np.where(repairs, charge, low)
            high = np.where(repairs, high, charge)
        return low


def whittle_value(
    machines: list[Machine], count: int, capacity: int, episodes: int
) -> tuple[float, float]:
    """Return the mean value of repairing by the largest positive indices, and its 95% margin.

    This uses nothing of toc-opt. It simulates how many machines of each kind are at each stage.
    """
    random = np.random.default_rng(0)
    index = np.concatenate([machine.whittle_index() for machine in machines])
    queue = np.argsort(-index)[: np.count_nonzero(index > 0)]
    move = np.stack([machine.move for machine in machines], axis=1)
    reward = np.stack([machine.reward for machine in machines], axis=1)
    at_stage = np.zeros((episodes, *reward.shape[1:]), dtype=int)
    at_stage[:, :, 0] = count
    totals = np.zeros(episodes)
    for step in range(STEPS):
        waiting = at_stage.reshape(episodes, -1)
        served = np.minimum(waiting[:, queue].cumsum(axis=1), capacity)
        repaired = np.zeros_like(waiting)
        repaired[:, queue] = np.diff(served, prepend=0)
        groups = np.stack([waiting - repaired, repaired], axis=1).reshape(episodes, *reward.shape)
        totals += DISCOUNT**step * (groups * reward).sum(axis=(1, 2, 3))
        at_stage = random.multinomial(groups, move).sum(axis=(1, 3))
    return float(totals.mean()), 1.96 * float(totals.std(ddof=1)) / episodes**0.5


def _races(sizes: list[tuple[int, int, int]], episodes: int, seconds: float) -> Iterator[list[Any]]:
    for units, kinds, capacity in sizes:
        machines = [Machine.drawn(6, seed) for seed in range(kinds)]
        fleet = _fleet([machine.problem() for machine in machines], units // kinds, capacity)
        plan = toc_opt.plan_fleet(fleet, time_limit=seconds)
        low, high = plan.interval
        rival, margin = whittle_value(machines, units // kinds, capacity, episodes)
        yield [
            f"{units:,}",
            kinds,
            f"{capacity:,}",
            f"{low:,.2f} to {high:,.2f}",
            f"{rival - margin:,.2f} to {rival + margin:,.2f}",
            f"{plan.bound:,.2f}",
        ]


def run(quick: bool, plots: Path) -> None:
    table(
        "Planning a fleet, and one step of its dispatcher, in CPU time",
        ["units", "kinds", "seconds to plan", "of the bound's gain", "file, kB", "one step, ms"],
        _speeds((10,), 1, 2, 0.1) if quick else _speeds((100, 1000, 10_000, 100_000), 20, 21, 60),
    )
    sizes = [(10, 5, 1), (100, 5, 5), (100, 20, 10), (1000, 20, 50), (100_000, 20, 5000)]
    table(
        "Machines with nothing hidden: 95% intervals of the plan and of Whittle's index policy",
        ["units", "kinds", "capacity", "plan", "Whittle", "bound"],
        _races([(4, 1, 1)], 20, 0.1) if quick else _races(sizes, 2000, 60),
    )
