"""A fleet's report: one HTML page that works offline."""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from toc_opt.display.plots import canvas, legend, literal_label
from toc_opt.display.templates import rendered, svg
from toc_opt.fleets import text
from toc_opt.fleets.priorities import priority_rows
from toc_opt.fleets.results import (
    FIRST_COME,
    NEVER_ASK,
    ROTA,
    FleetPlan,
    Simulated,
    Staffing,
    value_heading,
)
from toc_opt.support.arguments import checks_arguments
from toc_opt.support.files import PathLike, check_writable, write_text
from toc_opt.support.wording import Listing, shown

_BLUE = "#1f5fa8"
_GREY = "#777777"
_RIVAL_STYLES = {FIRST_COME: ("#b3402a", "s"), ROTA: ("#7a4fa3", "D"), NEVER_ASK: ("#b57800", "v")}

_MOST_STATES = 30
"""Of those that get help first. Nobody reads further down."""

_WAYS_HEIGHT = 2.2
"""In inches: enough for four rows."""


@checks_arguments
def report_fleet(plan: FleetPlan, path: PathLike, curve: Staffing | None = None) -> None:
    """Write a fleet's plan as one HTML page that works offline.

    Parameters
    ----------
    plan : FleetPlan
    path : path
        Its name ends in .html.
    curve : Staffing, optional
        The same fleet's staffing curve, to be drawn and listed too.
    """
    check_writable(path, (".html", ".htm"))
    answer = text.answer(plan)
    doubt = text.caveats(plan)
    staffing_parts = {}
    if curve is not None:
        answer += text.on_one_more(curve)
        doubt += text.staffing_caveats(curve)
        staffing_parts = _staffing_parts(plan, curve)
    facts = [[name, shown(fact)] for name, fact in text.facts(plan).items() if fact is not None]
    page = rendered(
        __package__,
        "page.html",
        name=plan.fleet.name,
        answer=answer,
        doubt=doubt,
        ways_plot=svg(_ways_plot(plan)),
        ways=plan.listing(),
        served=priority_rows(plan, _MOST_STATES),
        workload=text.workload_rows(plan),
        facts=Listing([], facts),
        **staffing_parts,
    )
    write_text(path, page)


def _staffing_parts(plan: FleetPlan, curve: Staffing) -> dict[str, Any]:
    humans = dict.fromkeys(point.human for point in curve.points)
    return {
        "staffing_plots": {human: svg(_staffing_plot(plan, curve, human)) for human in humans},
        "staffing": curve.listing(),
    }


def _ways_plot(plan: FleetPlan) -> Figure:
    """Return the plan and its rivals, each with its interval, against the bound."""
    figure, axes = canvas(f"{value_heading(plan.fleet)}, with its 95% interval", "")
    figure.set_figheight(_WAYS_HEIGHT)
    ways = {"this plan": Simulated(plan.value, plan.interval), **plan.baselines}
    worst_first = sorted(ways, key=lambda name: plan.fleet.sign * ways[name].value)
    for row, name in enumerate(worst_first):
        colour, marker = _RIVAL_STYLES.get(name, (_BLUE, "o"))
        axes.hlines(row, *ways[name].interval, color=colour, linewidth=2)
        axes.plot(ways[name].value, row, marker, color=colour)
    axes.axvline(plan.bound, color=_GREY, linestyle="--", label="bound")
    axes.set_yticks(range(len(ways)), worst_first)
    axes.margins(y=0.15)
    axes.ticklabel_format(axis="x", useOffset=False)
    legend(figure)
    return figure


def _staffing_plot(plan: FleetPlan, curve: Staffing, human: str) -> Figure:
    """Return the value and its bound against one human's capacity, with the rivals at today's."""
    figure, axes = canvas(
        f"capacity of {literal_label(human)}: asks in one step", value_heading(plan.fleet)
    )
    points = [point for point in curve.points if point.human == human]
    capacities = [point.capacity for point in points]
    values = [point.value for point in points]
    bounds = [point.bound for point in points]
    lows, highs = zip(*(point.interval for point in points), strict=True)
    axes.plot(capacities, bounds, "--", color=_GREY, label="bound")
    axes.plot(capacities, values, color=_BLUE, marker="o", markersize=4, label="plan")
    axes.fill_between(
        capacities, lows, highs, color=_BLUE, alpha=0.15, linewidth=0, label="its 95% interval"
    )

    now = plan.fleet.capacity[human]
    axes.axvline(now, color=_GREY, linewidth=0.8, label="capacity now")
    bottom, top = axes.get_ylim()
    for name, rival in plan.baselines.items():
        colour, marker = _RIVAL_STYLES[name]
        if name != NEVER_ASK and bottom <= rival.value <= top:  # or it would flatten the curve
            axes.plot(now, rival.value, marker, color=colour, label=name)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.ticklabel_format(axis="y", useOffset=False)
    legend(figure)
    return figure
