"""The triage report: one HTML page that works offline."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from toc_opt.display.plots import canvas, legend, literal_label
from toc_opt.display.templates import rendered, svg
from toc_opt.support.files import PathLike, check_writable, write_text
from toc_opt.triage import text
from toc_opt.triage.held_out import RULE, HeldOut
from toc_opt.triage.intervals import CostEstimate
from toc_opt.triage.rivals import BY_CONFIDENCE, BY_EXPECTED_COST, CALIBRATED

_USUAL_BUDGETS = (0.0, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5)
_LARGE_BUDGETS = (0.75, 1.0)
_LARGE_FROM = 0.4
"""The large budgets are drawn only if the user's is above this, since they squeeze the others."""

_CURVE_STYLES = {
    RULE: ("#1f5fa8", "-"),
    BY_CONFIDENCE: ("#b3402a", "--"),
    BY_EXPECTED_COST: ("#7a4fa3", ":"),
    CALIBRATED: ("#444444", (0, (5, 1, 1, 1, 1, 1))),
}
_LEVEL_COLOURS = ("#b57800", "#2a7f4f", "#1b9aaa", "#d45d9b", "#6b4f2a")


def write_page(held: HeldOut, prices: Mapping[str, float], path: PathLike) -> None:
    """Write the held-out costs, their curves against the budget, the overrides and the prices."""
    check_writable(path)
    budgets = {*_USUAL_BUDGETS, held.terms.budget}
    if held.terms.budget > _LARGE_FROM:
        budgets.update(_LARGE_BUDGETS)
    curves = held.curve(sorted(budgets))
    page = rendered(
        __package__,
        "page.html",
        answer=text.answer(held),
        doubt=text.caveats(held),
        costs=text.cost_rows(held),
        plot=svg(_cost_plot(held, curves)),
        curve=text.curve_rows(curves),
        overrides=text.override_rows(held),
        usage=text.usage_rows(held, prices),
    )
    write_text(path, page)


def _cost_plot(held: HeldOut, curves: Mapping[str, Mapping[float, CostEstimate]]) -> Figure:
    """Return a curve for each way of deciding that has a budget, and a level for each other."""
    figure, axes = canvas("budget: share of cases with an ask", "held-out cost of a case")
    for name, curve in curves.items():
        _draw_curve(axes, name, curve)
    unbudgeted = [name for name in held.costs if name not in curves]
    for name, colour in zip(unbudgeted, cycle(_LEVEL_COLOURS)):
        cost = held.costs[name].cost
        axes.axhline(cost, color=colour, linestyle="-.", linewidth=1.2, label=literal_label(name))
    if held.terms.budget < 1:
        axes.axvline(held.terms.budget, color="#777777", linewidth=0.8, label="your budget")
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    legend(figure)
    return figure


def _draw_curve(axes: Any, name: str, curve: Mapping[float, CostEstimate]) -> None:
    colour, dashes = _CURVE_STYLES[name]
    budgets = list(curve)
    costs = [estimate.cost for estimate in curve.values()]
    axes.plot(budgets, costs, linestyle=dashes, color=colour, marker="o", markersize=3, label=name)
    if name == RULE:
        lows = [estimate.low for estimate in curve.values()]
        highs = [estimate.high for estimate in curve.values()]
        axes.fill_between(
            budgets, lows, highs, color=colour, alpha=0.15, linewidth=0, label="its 95% interval"
        )
