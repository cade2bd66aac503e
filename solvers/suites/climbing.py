"""One start of `local` on persistent advice, against a budgeted solve of a fresh problem."""

from dataclasses import replace
from pathlib import Path

import toc_opt
from toc_opt import synthetic

from suites.measure import table, timed


def run(quick: bool, plots: Path) -> None:
    states = 500 if quick else 30_000
    fresh = synthetic.fresh(states)
    sticky = synthetic.sticky(states)
    exact, _ = timed(lambda: toc_opt.solve(replace(fresh), 0.3), 3)
    local, solution = timed(
        lambda: toc_opt.solve(replace(sticky), 0.3, "local", options={"starts": 1}), 3
    )
    table(
        f"{states:,} states",
        ["fresh s", "local s", "ratio", "value"],
        [[exact, local, local / exact, f"{solution.value:.4f}"]],
    )
