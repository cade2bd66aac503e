"""Plots. Figures are made without pyplot, so they need no screen and leave no global state."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from toc_opt.answers.comparison import Comparison
from toc_opt.answers.curve import Frontier
from toc_opt.answers.references import Baseline
from toc_opt.answers.solution import Solution
from toc_opt.display.usage import value_heading
from toc_opt.policies.describe import MemoryGraph
from toc_opt.support.arrays import FloatArray
from toc_opt.support.files import PICTURES, PathLike, atomic, check_writable

DRAWING_SECONDS = 0.4
"""About how long a plot takes, which a time limit must leave for it."""

MOST_DRAWN = 8
"""The most memory values whose graph can be read."""

_BLUE = "#1f5fa8"
_HUMAN_COLOURS = ("#b3402a", "#1b9aaa", "#d45d9b", "#6b4f2a")
_BASELINE_STYLES = {
    "random": ("#777777", ":"),
    "never ask": ("#b57800", "--"),
    "always ask": ("#2a7f4f", "--"),
    "full information": ("#7a4fa3", "-."),
}


def canvas(x: str, y: str, title: str = "") -> tuple[Figure, Any]:
    """Return a figure and its labelled axes."""
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.add_subplot(xlabel=x, ylabel=y)
    axes.set_title(title, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    return figure, axes


def legend(figure: Figure) -> None:
    figure.legend(loc="outside right upper", frameon=False)


def literal_label(label: str) -> str:
    """Return a user's label as a legend shows it unchanged: not as mathematics, and not hidden."""
    return "\N{ZERO WIDTH SPACE}" * label.startswith("_") + label.replace("$", r"\$")


_plain = literal_label


def save_plot(figure: Figure, path: PathLike) -> None:
    check_writable(path, PICTURES)
    with atomic(path) as scratch:
        figure.savefig(scratch, dpi=120)


def _outside(value: float, values: FloatArray) -> float:
    return float(max(values.min() - value, value - values.max()))


def frontier_plot(
    curve: Frontier, baselines: Mapping[str, Baseline] | None = None, chosen: Solution | None = None
) -> Figure:
    """Return value against budget, with the baselines and any gap shaded."""
    figure, axes = canvas("budget: share of steps with an ask", value_heading(curve.problem))
    numbers = curve.to_table().numbers
    budget, value, bound = numbers["budget"], numbers["value"], numbers["bound"]
    axes.plot(
        budget,
        value,
        color=_BLUE,
        marker="o" if len(budget) <= 40 else "",
        markersize=4,
        label="best policy found",
    )
    if any(point.status == "feasible" for point in curve.points):
        axes.fill_between(
            budget, value, bound, color=_BLUE, alpha=0.15, linewidth=0, label="gap up to the bound"
        )
    humans, reached = cycle(_HUMAN_COLOURS), value[np.isfinite(value)]
    for name, baseline in (baselines or {}).items():
        colour, dashes = _BASELINE_STYLES.get(name) or (next(humans), ":")
        if baseline.value is None:
            continue
        label = f"{literal_label(name)}: {baseline.value:.5g}" + " (cut short)" * baseline.cut_short
        # A baseline that is far from the curve would flatten it.
        if len(reached) and 0 < np.ptp(reached) < 2 * _outside(baseline.value, reached):
            axes.plot([], [], linestyle="", label=f"{label} (off the scale)")
        else:
            axes.axhline(baseline.value, color=colour, linestyle=dashes, linewidth=1.2, label=label)
    if chosen is not None and chosen.value is not None:
        axes.plot(
            chosen.budget,
            chosen.value,
            "o",
            color="black",
            markersize=9,
            fillstyle="none",
            label="this policy",
        )
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.ticklabel_format(axis="y", useOffset=False)
    legend(figure)
    return figure


def comparison_plot(comparison: Comparison) -> Figure:
    """Return each backend's gap against time.

    A backend with no bound of its own is measured against the best bound of any, in dashes.
    """
    figure, axes = canvas("seconds", "relative gap", comparison.problem.name)
    sign = comparison.problem.sign
    best = min(
        (row.bound for row in comparison.rows if row.bound is not None),
        key=lambda bound: sign * bound,
        default=None,
    )
    for row in comparison.rows:
        seen = [(p.seconds, p.value, best if row.bound is None else p.bound) for p in row.history]
        points = [
            (max(t, 1e-3), max(abs(b - v) / abs(v), 1e-9))
            for t, v, b in seen
            if v and b is not None
        ]
        if points and row.solve_seconds is not None:
            points.append(
                (max((row.build_seconds or 0) + row.solve_seconds, points[-1][0]), points[-1][1])
            )
            label = row.backend + " (no bound)" * (row.bound is None)
            axes.step(
                *np.transpose(points),
                "--" if row.bound is None else "-",
                where="post",
                marker="o",
                markevery=[-1],
                label=label,
            )
    if axes.lines:
        axes.set(xscale="log", yscale="log")
        legend(figure)
    return figure


def memory_plot(graph: MemoryGraph) -> Figure:
    """Return the memory values on a ring, with an arrow for each move between them."""
    figure = Figure(figsize=(8, 4.8))
    axes: Any = figure.add_axes((0, 0, 1, 1), xlim=(-1.5, 1.5), ylim=(-1.4, 1.4))
    axes.set_axis_off()
    angle = np.pi - 2 * np.pi * np.arange(len(graph.names)) / len(graph.names)
    places, boxes = np.column_stack([1.15 * np.cos(angle), np.sin(angle)]), []
    for at, name in enumerate(graph.names):
        steps = graph.steps[at] or 1.0
        lines = [name, f"{graph.steps[at]:.0%} of steps", f"asks on {graph.asks[at] / steps:.0%}"]
        lines += [f"stays on {graph.flow[at, at] / steps:.0%}"]
        lines += [f"first in {graph.start[at]:.0%}"] * int(graph.start[at] > 0)
        fill = "#fdf5e4" if graph.asks[at] else "#eef4fb"
        box = {"boxstyle": "round,pad=0.5", "facecolor": fill, "edgecolor": _BLUE}
        text = "\n".join(lines)
        boxes.append(
            axes.text(
                *places[at], text, ha="center", va="center", bbox=box, size=9, parse_math=False
            )
        )
    for one, other in np.argwhere(graph.flow > 0).tolist():
        if one != other:
            share = graph.flow[one, other] / graph.steps[one]
            arrow = {
                "arrowstyle": "-|>",
                "connectionstyle": "arc3,rad=0.12",
                "patchA": boxes[one].get_bbox_patch(),
                "patchB": boxes[other].get_bbox_patch(),
                "linewidth": 0.4 + 4 * share,
                "color": _BLUE,
                "alpha": 0.35 + 0.65 * share**0.5,
                "mutation_scale": 16,
            }
            axes.annotate("", places[other], places[one], arrowprops=arrow, zorder=4)
    return figure
