"""`global` against SCIP and Gurobi on the plain product form, and the gaps that `global` proves."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import toc_opt
from toc_opt import synthetic

from suites.measure import table

SECONDS = 20.0
STICKY = [(10, 2), (20, 2), (50, 2), (20, 3), (30, 3), (50, 3)]
LATENT = [(4, 2, 2), (7, 2, 2), (20, 2, 2), (3, 3, 3), (6, 3, 3), (12, 3, 3)]


def _outcome(problem: toc_opt.Problem, backend: str) -> str:
    """Return the seconds to a gap of 1e-4, or else the gap that is left."""
    try:  # Outside solvers stop at half the gap they are given.
        solution = toc_opt.solve(
            problem, 0.3, backend, SECONDS, 1e-4 if backend == "global" else 2e-4
        )
    except toc_opt.NotInstalledError as error:
        return "over the licence" if "licen" in str(error) else "not installed"
    if solution.status == "optimal":
        return f"{solution.seconds:.2g} s"
    if solution.gap is not None:
        return f"{solution.gap:.2%} left"
    return "over the licence" if "licen" in solution.message else solution.stop


def _race(title: str, problems: Sequence[toc_opt.Problem]) -> None:
    backends = ("global", "scip", "pyomo:gurobi_direct")

    def rows() -> Iterator[list[Any]]:
        for backend in backends:  # so that no row pays for imports or for starting a worker
            _outcome(synthetic.sticky(2, 2), backend)
        for problem in problems:
            yield [problem.name, *(_outcome(problem, backend) for backend in backends)]

    header = ["problem", "global", "SCIP", "Gurobi"]
    table(f"{title}: time to a gap of 1e-4, or the gap after {SECONDS:g} s", header, rows())


def run(quick: bool, plots: Path) -> None:
    _race("Persistent hidden values", [synthetic.latent(*x) for x in ([(2,)] if quick else LATENT)])
    _race("Persistent advice", [synthetic.sticky(*x) for x in ([(3, 2)] if quick else STICKY)])
    solutions = (
        toc_opt.solve(synthetic.sticky(4 if quick else 200, seed=seed), 0.3, gap=1e-2)
        for seed in range(3)
    )
    table(
        "200 states and 3 actions, asked for 1%",
        ["seed", "gap", "seconds"],
        ([seed, f"{s.gap:.2%}", s.seconds] for seed, s in enumerate(solutions)),
    )
