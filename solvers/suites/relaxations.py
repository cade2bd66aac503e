"""The bounds of `rlt` and `sdp` at working sizes, beside that of the belief LP."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import toc_opt
from toc_opt import synthetic

from suites.measure import table

SECONDS = 10.0


def _rows(problems: Sequence[toc_opt.Problem]) -> Iterator[list[str]]:
    for problem in problems:
        solutions = [
            toc_opt.solve(problem, 0.3, "highs", SECONDS, formulation="belief"),
            *(toc_opt.solve(problem, 0.3, backend, SECONDS) for backend in ("rlt", "sdp")),
        ]
        best = max(s.value or 0 for s in (*solutions, toc_opt.solve(problem, 0.3, "local")))
        yield [
            problem.name,
            *(
                "none" if s.bound is None else f"{s.bound / best - 1:.2%} in {s.seconds:.2g} s"
                for s in solutions
            ),
        ]


def run(quick: bool, plots: Path) -> None:
    problems = [synthetic.sticky(20, 3), synthetic.sticky(50, 2), synthetic.latent(12, 3, 3)]
    table(
        f"The bound above the best policy known, within {SECONDS:g} s",
        ["problem", "belief LP", "rlt", "sdp"],
        _rows([synthetic.sticky(2, 2)] if quick else problems),
    )
