"""Fresh problems: against HiGHS, against mdpsolver, the frontier, and the time to start."""

import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import toc_opt
from toc_opt import synthetic

from suites.measure import COMMAND, table, timed

HIGHS_METHODS = {
    "interior point": {"solver": "ipm", "run_crossover": "off"},
    "primal simplex": {"solver": "simplex", "simplex_strategy": 4},
    "dual simplex": {"solver": "simplex"},
    "PDLP": {"solver": "pdlp"},
}
MDPSOLVER_SETTINGS = [("vi", True), ("mpi", True), ("mpi", False), ("pi", True)]
"""Its Gauss-Seidel and over-relaxed updates were slower than these on both layouts."""


def _solve(problem: toc_opt.Problem, repeats: int) -> tuple[float, toc_opt.Solution]:
    """Time whole solves, each on a copy that has nothing cached."""
    return timed(lambda: toc_opt.solve(replace(problem), 0.3), repeats)


def _against_highs(states: int) -> Iterator[list[Any]]:
    problem = synthetic.fresh(states)
    limit = 20.0
    seconds, ours = _solve(problem, 11)
    for name, options in HIGHS_METHODS.items():
        theirs = toc_opt.solve(problem, 0.3, "highs", limit, options=options)
        took = theirs.seconds - theirs.build_seconds
        if theirs.stop == "converged":
            limit = min(limit, 2 * took + 1)
            yield [name, took, seconds, took / seconds, abs(theirs.value / ours.value - 1)]
        else:
            yield [name, f"over {took:.0f}", seconds, "-", "-"]


def _mdpsolver(problem: toc_opt.Problem) -> tuple[float, str]:
    """Return the least time for one unconstrained solve at its default tolerance, once loaded."""
    import mdpsolver

    moves = problem.transition @ problem.core.arrival
    shape = (*problem.reward.shape, -1)
    data = {
        "rewards": problem.reward.tolist(),
        "tranMatProbs": moves.data.reshape(shape).tolist(),
        "tranMatColumns": moves.indices.reshape(shape).tolist(),
    }
    times = {}
    for algorithm, parallel in MDPSOLVER_SETTINGS:
        model = mdpsolver.model()
        model.mdp(discount=problem.discount, **data)
        model.solve(algorithm=algorithm, parallel=parallel)
        times[f"{algorithm}{', parallel' * parallel}"] = model.getRuntime() / 1000
    return min((seconds, name) for name, seconds in times.items())


def _large(states: int, rivals: bool) -> Iterator[list[Any]]:
    for layout in ("random", "banded"):
        problem = synthetic.fresh(states, layout=layout)
        seconds, _ = _solve(problem, 5)
        curve, _ = timed(lambda p=problem: toc_opt.frontier(replace(p), np.linspace(0, 1, 21)), 5)
        rival, setting = _mdpsolver(problem) if rivals else (np.nan, "not run")
        yield [layout, seconds, f"{rival:.3g} ({setting})", seconds / rival, curve, curve / seconds]


def run(quick: bool, plots: Path) -> None:
    states = 20 if quick else 1000
    table(
        f"{states:,} random states",
        ["HiGHS method", "HiGHS s", "toc-opt s", "ratio", "difference in value"],
        _against_highs(states),
    )
    header = [
        "successors",
        "solve s",
        "mdpsolver s",
        "solve / mdpsolver",
        "21-point frontier s",
        "frontier / solve",
    ]
    table(f"{30 * states:,} states", header, _large(30 * states, rivals=not quick))
    commands = (
        [*COMMAND, "solve", Path(__file__).parents[2] / "models" / "medical.toml"],
        [sys.executable, "-c", "import numpy, scipy.sparse, highspy"],
    )
    times = [
        [
            timed(lambda c=command: subprocess.run(c, check=True, capture_output=True))[0]
            for command in commands
        ]
        for _ in range(1 if quick else 15)
    ]
    ours, imports = map(float, np.median(times, axis=0))
    table(
        "Starting up",
        ["solve medical.toml s", "imports s", "ratio"],
        [[ours, imports, ours / imports]],
    )
