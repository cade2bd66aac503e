"""Success rates, shifted geometric means and performance profiles, as qpbenchmark gives them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

import toc_opt
from toc_opt import synthetic
from toc_opt.answers.backend_runs import BackendRun
from toc_opt.display.plots import canvas, legend, save_plot

from suites.measure import table

SECONDS = 5.0
SHIFT = 1.0


def _near_best(row: BackendRun, rows: Sequence[BackendRun]) -> bool:
    best = max(other.value for other in rows if other.value is not None)
    return row.value is not None and row.value >= best - 1e-4 * abs(best)


def _family(
    name: str, problems: Sequence[toc_opt.Problem], plots: Path, only: Sequence[str] | None = None
) -> None:
    runs = [toc_opt.compare(problem, 0.3, only, time_limit=SECONDS).rows for problem in problems]
    backends = [row.backend for row in runs[0] if row.stop != "refused"]
    by_backend = {
        name: [next(row for row in rows if row.backend == name) for rows in runs]
        for name in backends
    }
    seconds = np.array(
        [
            [
                row.build_seconds + row.solve_seconds if row.status == "optimal" else np.inf
                for row in rows
            ]
            for rows in by_backend.values()
        ]
    )
    means = np.exp(np.log(np.minimum(seconds, SECONDS) + SHIFT).mean(axis=1)) - SHIFT
    table(
        f"{len(problems)} {name} problems, {SECONDS:g} s each",
        ["backend", "proved optimal", "best value found", "claims disproved", "time, relative"],
        (
            [
                backend,
                f"{np.isfinite(own).mean():.0%}",
                f"{np.mean(list(map(_near_best, rows, runs))):.0%}",
                sum(bool(row.flags) for row in rows),
                float(mean / means.min()),
            ]
            for (backend, rows), own, mean in zip(by_backend.items(), seconds, means, strict=True)
        ),
    )
    figure, axes = canvas("seconds", "problems proved optimal", f"{name} problems")
    for backend, own in zip(backends, np.sort(seconds), strict=True):
        if (solved := own[np.isfinite(own)]).size:
            times = [solved[0], *solved, max(SECONDS, solved[-1])]
            axes.step(times, [*range(solved.size + 1), solved.size], where="post", label=backend)
    axes.set(xscale="log", ylim=(0, len(problems) + 0.3))
    legend(figure)
    save_plot(figure, plots / f"profile-{name}.png")


def run(quick: bool, plots: Path) -> None:
    if quick:
        _family("fresh", [synthetic.fresh(5)], plots, only=["dp", "highs"])
        return
    _family(
        "fresh",
        [
            synthetic.fresh(n, layout=layout)
            for n in (10, 100, 300, 1000)
            for layout in ("random", "banded")
        ],
        plots,
    )
    sticky = [synthetic.sticky(*size) for size in ((3, 2), (6, 3), (12, 3), (25, 2))]
    latent = [synthetic.latent(*size) for size in ((3, 2), (6, 2), (5, 3, 3), (20, 2))]
    _family("nonconvex", sticky + latent, plots)
