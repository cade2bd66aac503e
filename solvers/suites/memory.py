"""Policies with memory: the gap against time, and value against the number of memory values."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import toc_opt
from toc_opt.display import plots

from suites.measure import table

_BUDGET = 0.1
_GAP = 1e-4  # the default of `solve`
_QUICK_GAP = 0.1  # wide, so that a quick run need not wait out its time


def wearing(levels: int = 6, gauges: int = 5) -> toc_opt.Problem:
    """Return a synthetic machine whose wear shows dimly in a gauge, and clearly to a human."""
    wear = np.linspace(0, 1, levels)
    actions = ("run", "service", "replace")

    def reading(count: int, blur: float) -> Any:
        weights = np.exp(-(((wear[:, None] - np.linspace(0, 1, count)) / blur) ** 2))
        return weights / weights.sum(axis=1, keepdims=True)

    gauge = reading(gauges, blur=0.9)
    says = reading(3, blur=0.3)
    stay = np.eye(levels)
    worse, better = (stay[np.clip(np.arange(levels) + by, 0, levels - 1)] for by in (1, -2))
    moves = np.array([0.8 * stay + 0.2 * worse, 0.3 * stay + 0.7 * better, stay[[0] * levels]])
    rewards = np.array([10 - 16 * wear**2, -1 - 4 * wear, np.full(levels, -14.0)])
    pairs = [{"state": f"gauge{g}", "hidden": f"wear{w}"} for g, w in np.ndindex(gauges, levels)]
    return toc_opt.from_frames(
        discount=0.95,
        start=[pairs[g * levels] | {"probability": gauge[0, g]} for g in range(gauges)],
        human=[
            pair | {"advice": actions[a], "probability": says[at % levels, a]}
            for at, pair in enumerate(pairs)
            for a in range(3)
        ],
        reward=[
            pair | {"action": actions[a], "reward": rewards[a, at % levels]}
            for at, pair in enumerate(pairs)
            for a in range(3)
        ],
        transition=[
            pair
            | {"action": actions[a], "next_state": f"gauge{g}", "next_hidden": f"wear{w}"}
            | {"probability": moves[a, at % levels, w] * gauge[w, g]}
            for at, pair in enumerate(pairs)
            for a, w in np.argwhere(moves[:, at % levels]).tolist()
            for g in range(gauges)
        ],
    )


def _gaps(solution: toc_opt.Solution) -> list[tuple[float, float, float, float]]:
    return [
        (seen.seconds, seen.value, seen.bound, (seen.bound - seen.value) / abs(seen.value))
        for seen in solution.history
        if seen.value is not None and seen.bound is not None
    ]


def _sized(problem: toc_opt.Problem, counts: list[int], seconds: float) -> Iterator[list[Any]]:
    for count in counts:
        solution = toc_opt.solve(problem, _BUDGET, time_limit=seconds, gap=1e-2, max_memory=count)
        assert solution.policy is not None
        yield [count, len(solution.policy.memories), f"{solution.value:.2f}", solution.ask_share]


def run(quick: bool, folder: Path) -> None:
    problem = wearing()
    seconds = 1.0 if quick else 30.0
    gap = _QUICK_GAP if quick else _GAP
    solution = toc_opt.solve(problem, _BUDGET, time_limit=seconds, gap=gap, memory=True)
    assert solution.policy is not None
    gaps = _gaps(solution)
    marks = (seconds / 2**power for power in range(5, -1, -1))
    rows = {max((row for row in gaps if row[0] <= mark), default=gaps[0]) for mark in marks}
    shown = (
        [at, f"{value:.2f}", f"{bound:.2f}", f"{gap:.2%}"] for at, value, bound, gap in sorted(rows)
    )
    table("Gap against time", ["seconds", "value", "bound", "gap"], shown)
    sized = list(_sized(problem, [1, 2] if quick else [1, 2, 3, 4, 8, 16], seconds / 4))
    sized.append(
        ["any", len(solution.policy.memories), f"{solution.value:.2f}", solution.ask_share]
    )
    table("Value against memory", ["allowed", "used", "value", "ask share"], sized)

    figure, axes = plots.canvas("seconds", "gap to the bound on all policies")
    axes.step([row[0] for row in gaps], [row[3] for row in gaps], where="post")
    axes.set(xscale="log", yscale="log")
    plots.save_plot(figure, folder / "memory-gap.png")
    figure, axes = plots.canvas("memory values", "value")
    axes.semilogx(
        [row[1] for row in sized], [float(row[2]) for row in sized], "o-", label="policy", base=2
    )
    axes.axhline(solution.bound, color="gray", linestyle="--", label="bound")
    axes.xaxis.set_major_formatter("{x:g}")
    plots.legend(figure)
    plots.save_plot(figure, folder / "memory-value.png")
