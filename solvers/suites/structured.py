"""Grids, queues, products and chains: against Storm, if installed, and along the whole path."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

import toc_opt
from toc_opt import synthetic

from suites import storm
from suites.measure import table, timed

FAMILIES = {
    "grid": synthetic.grid,
    "goal": partial(synthetic.grid, discount=1),
    "queue": synthetic.queue,
    "maintenance": synthetic.maintenance,
    "chain": synthetic.chain,
}
GAP = 1e-4
PATIENCE = 40.0
AGREEMENT = 0.01  # Storm's default methods prove nothing, and stop this far off at times


def _solve(problem: toc_opt.Problem, **arguments: Any) -> toc_opt.Solution:
    """Solve a copy that has nothing cached."""
    return toc_opt.solve(replace(problem), gap=GAP, **arguments)


def _beside(run: storm.Run, cost: float, seconds: float) -> list[Any]:
    """Return Storm's seconds and our share of them, or why they do not count."""
    if math.isnan(run.cost):
        return [f"none in {run.seconds:.2g}", "-"]
    if abs(run.cost - cost) > AGREEMENT * cost:
        return [f"{run.seconds:.3g}, {abs(run.cost / cost - 1):.0%} off", "-"]
    return [run.seconds, seconds / run.seconds]


def _races(sizes: list[int], *, shuffle: bool, rival: bool) -> Iterator[list[Any]]:
    for states, (name, family) in product(sizes, FAMILIES.items()):
        problem = family(states, shuffle=shuffle)
        seconds, solution = timed(partial(_solve, problem), 3)
        row = [name, f"{states:,}", solution.status, seconds]
        if not rival:
            yield [*row, *["not run"] * 4]
            continue
        cost = -solution.value
        priced = storm.at_price(problem, sum(solution.prices.values()), PATIENCE)
        budgeted = storm.budgeted(problem, GAP * cost, min(10 * priced.seconds + 1, PATIENCE))
        yield [*row, *_beside(budgeted, cost, seconds), *_beside(priced, cost, seconds)]


def _whole_path(states: int) -> Iterator[list[Any]]:
    for name, family in FAMILIES.items():
        problem = family(states)
        seconds, solution = timed(partial(_solve, problem), 3)
        tasks = [
            partial(toc_opt.evaluate, problem, solution.policy),
            partial(toc_opt.frontier, problem, [step / 10 for step in range(11)]),
            partial(_solve, toc_opt.with_rules(problem, horizon=50, average=False)),
            partial(_solve, problem, rules=3),
            partial(
                _solve, family(states, persistence=0.7), backend="local", options={"starts": 1}
            ),
        ]
        yield [name, seconds, *(timed(task)[0] / seconds for task in tasks)]


def run(quick: bool, plots: Path) -> None:
    sizes = [30] if quick else [10_000, 100_000]
    rival = not quick and find_spec("stormpy") is not None
    header = [
        "family",
        "states",
        "status",
        "s",
        "Storm budgeted s",
        "ratio",
        "Storm priced s",
        "ratio",
    ]
    table("As numbered", header, _races(sizes, shuffle=False, rival=rival))
    table("Numbered at random", header, _races(sizes, shuffle=True, rival=rival))
    header = ["family", "solve s", "evaluate", "11 budgets", "horizon of 50", "3 rules", "local"]
    table(f"{sizes[0]:,} states, in solves", header, _whole_path(sizes[0]))
