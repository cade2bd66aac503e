"""Plots. Figures are made without pyplot, so they need no screen and leave no global state."""

import textwrap
from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from toc_opt.answers.backend_runs import BackendRun
from toc_opt.answers.comparison import Comparison
from toc_opt.answers.curve import Frontier
from toc_opt.answers.references import Baseline
from toc_opt.answers.solution import Solution
from toc_opt.core.gaps import FINEST_GAP
from toc_opt.display.sentences import remarks
from toc_opt.display.usage import objective_heading
from toc_opt.policies.describe import MemoryGraph
from toc_opt.support.arrays import BoolArray, FloatArray
from toc_opt.support.files import PICTURES, PathLike, atomic, check_writable
from toc_opt.support.wording import percent

DRAWING_SECONDS = 0.4
"""About how long a plot takes, which a time limit must leave for it."""

MOST_DRAWN = 8
"""The most memory values whose graph can be read."""

_MOST_MARKERS = 40
"""More points than this would hide the curve."""

_FARTHEST_BASELINE = 0.5
"""Of the curve's height. A baseline further than this from the curve would flatten it."""

_FARTHEST_BOUND = 0.5
"""Of the height of all else that is drawn: how much room the gap may add."""

_LEGEND_WIDTH = 40
"""In characters. A wider legend would squeeze the curve."""

_EARLIEST_SECONDS = 1e-3
"""Where the logarithmic axis of time begins."""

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
    escaped = label.replace("$", r"\$")
    return f"\N{ZERO WIDTH SPACE}{escaped}" if label.startswith("_") else escaped


def save_plot(figure: Figure, path: PathLike) -> None:
    check_writable(path, PICTURES)
    with atomic(path) as scratch:
        figure.savefig(scratch, dpi=120)


def frontier_plot(
    curve: Frontier, baselines: Mapping[str, Baseline] | None = None, chosen: Solution | None = None
) -> Figure:
    """Return the objective against budget, with the baselines and any gap shaded."""
    heading = literal_label(objective_heading(curve.problem, curve.extension))
    figure, axes = canvas("budget: share of steps with an ask", heading)
    numbers = curve.to_table().numbers
    budget = numbers["budget"]
    value = numbers["objective" if curve.has_own_objective else "value"]
    marker = "o" if len(budget) <= _MOST_MARKERS else ""
    axes.plot(budget, value, color=_BLUE, marker=marker, markersize=4, label="best policy found")
    baselines = baselines or {}
    _draw_baselines(axes, baselines, value[np.isfinite(value)], curve.sign)
    if chosen is not None and chosen.objective is not None:
        axes.plot(
            chosen.budget,
            chosen.objective,
            "o",
            color="black",
            markersize=9,
            fillstyle="none",
            label="these plain rules" if chosen.rules else "this policy",
        )
    if any(point.status == "feasible" for point in curve.points):
        bound = _within_full_information(numbers["bound"], baselines, curve.sign)
        _draw_gap(axes, budget, value, bound)
        _draw_open_gap(axes, budget, value, bound, minimise=curve.sign < 0)
    axes.update_datalim([(budget[0], 0), (budget[-1], 0)], updatey=False)
    axes.autoscale_view(scaley=False)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.ticklabel_format(axis="y", useOffset=False)
    legend(figure)
    return figure


def _has_gap(value: FloatArray, bound: FloatArray) -> BoolArray:
    """Return which stretches between neighbouring points have a value and a bound at both ends."""
    known = np.isfinite(value) & np.isfinite(bound)
    return np.asarray(known[:-1] & known[1:])


def _within_full_information(
    bound: FloatArray, baselines: Mapping[str, Baseline], sign: float
) -> FloatArray:
    """Return the bounds, with the value of full information for each that is looser or absent."""
    ceiling = baselines.get("full information", Baseline(None)).objective
    if ceiling is None:
        return bound
    return np.asarray(sign * np.fmin(sign * bound, sign * ceiling))


def _draw_gap(axes: Any, budget: FloatArray, value: FloatArray, bound: FloatArray) -> None:
    """Shade from the curve to its bounds. A loose bound runs off the plot, and does not set it."""
    if not _has_gap(value, bound).any():
        return
    bottom, top = axes.get_ylim()
    axes.fill_between(
        budget, value, bound, color=_BLUE, alpha=0.15, linewidth=0, label="gap to the bound"
    )
    room = _FARTHEST_BOUND * (top - bottom)
    lowest, highest = axes.get_ylim()
    axes.set_ylim(max(lowest, bottom - room), min(highest, top + room))


def _draw_open_gap(
    axes: Any, budget: FloatArray, value: FloatArray, bound: FloatArray, *, minimise: bool
) -> None:
    """Hatch from the curve to the edge of the plot, along each stretch that has no bound."""
    is_drawn = np.isfinite(value[:-1]) & np.isfinite(value[1:])
    stretches = np.flatnonzero(is_drawn & ~_has_gap(value, bound))
    if not len(stretches):
        return
    bottom, top = axes.get_ylim()
    for at in stretches:
        axes.fill_between(
            budget[at : at + 2],
            value[at : at + 2],
            bottom if minimise else top,
            facecolor="none",
            edgecolor=_BLUE,
            hatch="//",
            alpha=0.25,
            linewidth=0,
            label="no bound proved" if at == stretches[0] else None,
        )
    axes.set_ylim(bottom, top)


def _draw_baselines(
    axes: Any, baselines: Mapping[str, Baseline], curve_values: FloatArray, sign: float
) -> None:
    human_colours = cycle(_HUMAN_COLOURS)
    for name, baseline in baselines.items():
        colour, dashes = _BASELINE_STYLES.get(name) or (next(human_colours), ":")
        if baseline.objective is None:
            continue
        is_far = _off_the_scale(baseline.objective, curve_values)
        notes = ["off the scale"] if is_far else []
        if baseline.ignores and _beats_the_curve(baseline, curve_values, sign):
            notes.append(remarks(baseline))
        elif baseline.cut_short:
            notes.append("cut short")
        label = f"{literal_label(name)}: {baseline.objective:.5g}"
        if notes:
            label = textwrap.fill(f"{label} ({'; '.join(notes)})", _LEGEND_WIDTH)
        if is_far:
            axes.plot([], [], linestyle="", label=label)
        else:
            axes.axhline(
                baseline.objective, color=colour, linestyle=dashes, linewidth=1.2, label=label
            )


def _beats_the_curve(baseline: Baseline, curve_values: FloatArray, sign: float) -> bool:
    """Return whether a baseline is better than the end of the curve that has its budget."""
    if baseline.objective is None or not len(curve_values):
        return False
    end = curve_values[-1] if baseline.asks else curve_values[0]
    return bool(sign * (baseline.objective - end) > FINEST_GAP * abs(end))


def _off_the_scale(value: float, curve_values: FloatArray) -> bool:
    if not len(curve_values):
        return False
    height = np.ptp(curve_values)
    distance = max(curve_values.min() - value, value - curve_values.max())
    return bool(height > 0 and distance > _FARTHEST_BASELINE * height)


def comparison_plot(comparison: Comparison) -> Figure:
    """Return each backend's gap against time.

    A backend with no bound of its own is measured against the best bound of any, in dashes.
    """
    figure, axes = canvas("seconds", "relative gap", comparison.problem.name)
    bounds = [row.bound for row in comparison.rows if row.bound is not None]
    best_bound = min(bounds, key=lambda bound: comparison.sign * bound, default=None)
    for row in comparison.rows:
        seconds, gaps = _gap_history(row, best_bound)
        if seconds:
            axes.step(
                seconds,
                gaps,
                "--" if row.bound is None else "-",
                where="post",
                marker="o",
                markevery=[-1],
                label=f"{row.backend} (no bound)" if row.bound is None else row.backend,
            )
    if axes.lines:
        axes.set(xscale="log", yscale="log")
        legend(figure)
    return figure


def _gap_history(row: BackendRun, best_bound: float | None) -> tuple[list[float], list[float]]:
    """Return the times at which a backend's gap changed, up to its end, and the gap at each."""
    if row.solve_seconds is None:
        return [], []
    seconds = []
    gaps = []
    for progress in row.history:
        bound = best_bound if row.bound is None else progress.bound
        if progress.value and bound is not None:
            seconds.append(max(progress.seconds, _EARLIEST_SECONDS))
            gaps.append(max(abs(bound - progress.value) / abs(progress.value), FINEST_GAP))
    if seconds:
        end = (row.build_seconds or 0.0) + row.solve_seconds
        seconds.append(max(end, seconds[-1]))
        gaps.append(gaps[-1])
    return seconds, gaps


def memory_plot(graph: MemoryGraph) -> Figure:
    """Return the memory values on a ring, with an arrow for each move between them."""
    figure = Figure(figsize=(8, 4.8))
    axes: Any = figure.add_axes((0, 0, 1, 1), xlim=(-1.5, 1.5), ylim=(-1.4, 1.4))
    axes.set_axis_off()
    count = len(graph.names)
    angle = np.pi - 2 * np.pi * np.arange(count) / count
    places = np.column_stack([1.15 * np.cos(angle), np.sin(angle)])
    boxes = [_draw_memory_value(axes, graph, at, places[at]) for at in range(count)]
    for source, target in np.argwhere(graph.flow > 0).tolist():
        if source == target:
            continue
        share = graph.flow[source, target] / graph.steps[source]
        arrow = {
            "arrowstyle": "-|>",
            "connectionstyle": "arc3,rad=0.12",
            "patchA": boxes[source],
            "patchB": boxes[target],
            "linewidth": 0.4 + 4 * share,
            "color": _BLUE,
            "alpha": 0.35 + 0.65 * share**0.5,
            "mutation_scale": 16,
        }
        axes.annotate("", places[target], places[source], arrowprops=arrow, zorder=4)
    return figure


def _rounded_percent(share: float) -> str:
    """Return a share without the rounding error that would show beside 0% or 100%."""
    return percent(round(share, 9))


def _draw_memory_value(axes: Any, graph: MemoryGraph, at: int, place: FloatArray) -> Any:
    """Draw one memory value with its figures, and return the box round it."""
    steps = graph.steps[at] or 1.0
    lines = [
        graph.names[at],
        f"{percent(graph.steps[at])} of steps",
        f"asks on {_rounded_percent(graph.asks[at] / steps)}",
        f"stays on {_rounded_percent(graph.flow[at, at] / steps)}",
    ]
    if graph.start[at] > 0:
        lines.append(f"first in {_rounded_percent(graph.start[at])}")
    fill = "#fdf5e4" if graph.asks[at] else "#eef4fb"
    box = {"boxstyle": "round,pad=0.5", "facecolor": fill, "edgecolor": _BLUE}
    text = axes.text(
        *place, "\n".join(lines), ha="center", va="center", bbox=box, size=9, parse_math=False
    )
    return text.get_bbox_patch()
