"""`global` against SCIP on the plain product form, and the gaps that `global` proves."""

import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import toc_opt
from toc_opt import synthetic

from suites.measure import table


def _race(sizes: list[tuple[int, int]], ratios: list[float]) -> Iterator[list[Any]]:
    for size in sizes:
        problem = synthetic.sticky(*size)
        ours = toc_opt.solve(problem, 0.3, "global")
        if ours.status != "optimal":
            yield [problem.name, f"{ours.gap:.2%} left at {ours.seconds:.0f}", "not run", "-"]
            continue
        # SCIP stops at half the gap it is given, so this asks it for 1e-4 as well.
        theirs = toc_opt.solve(
            problem, 0.3, "scip", max(10 * ours.seconds, len(problem.states) / 2), 2e-4
        )
        ratios.append(theirs.seconds / ours.seconds)
        done = theirs.status == "optimal"
        left = "no gap" if theirs.gap is None else f"{theirs.gap:.2%}"
        yield [
            problem.name,
            ours.seconds,
            theirs.seconds if done else f"{left} left at {theirs.seconds:.0f}",
            f"{'' if done else 'over '}{ratios[-1]:.0f}",
        ]


def run(quick: bool, plots: Path) -> None:
    ratios: list[float] = []
    sizes = (
        [(3, 2)]
        if quick
        else [(states, actions) for actions in (2, 3) for states in (20, 30, 40, 50)]
    )
    table("Seconds to a gap of 1e-4", ["problem", "global", "SCIP", "ratio"], _race(sizes, ratios))
    print(
        f"\nGeometric mean over the {len(ratios)} that global closed: at least "
        f"{statistics.geometric_mean(ratios):.0f}"
    )
    solutions = (
        toc_opt.solve(synthetic.sticky(4 if quick else 200, seed=seed), 0.3, gap=1e-2)
        for seed in range(3)
    )
    table(
        "200 states and 3 actions, asked for 1%",
        ["seed", "gap", "seconds"],
        ([seed, f"{s.gap:.2%}", s.seconds] for seed, s in enumerate(solutions)),
    )
