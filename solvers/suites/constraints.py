"""A budget with three binding limits, against the budget alone."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import toc_opt
from toc_opt import synthetic

from suites.measure import table, timed


def limited(problem: toc_opt.Problem) -> toc_opt.Problem:
    """Return the problem with limits on two actions and on overriding, each a share of steps."""
    overrides = [
        {"human": "human", "advice": advice, "action": action, "cost": 1}
        for advice in problem.advice
        for action in problem.actions
        if advice != action
    ]
    tables = {
        "first": ([{"action": problem.actions[0], "cost": 1}], 0.2),
        "second": ([{"action": problem.actions[1], "cost": 1}], 0.3),
        "overrides": (overrides, 0.12),
    }
    limits = {
        name: {"table": rows, "at_most": most, "per_step": True}
        for name, (rows, most) in tables.items()
    }
    return toc_opt.with_rules(problem, limits=limits)


def _rows(states: int) -> Iterator[list[Any]]:
    for layout in ("random", "banded"):
        alone = synthetic.fresh(states, layout=layout)
        (one, _), (many, solution) = (
            timed(lambda p=problem: toc_opt.solve(replace(p), 0.3), 3)
            for problem in (alone, limited(alone))
        )
        binding = sum(price > 0 for price in solution.prices.values())
        yield [layout, one, many, many / one, binding, solution.details["prices"], solution.status]


def run(quick: bool, plots: Path) -> None:
    states = 400 if quick else 30_000
    header = ["successors", "budget s", "with limits s", "ratio", "binding", "columns", "status"]
    table(f"{states:,} states", header, _rows(states))
