"""The triage report: one HTML page that works offline."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from toc_opt.display.plots import _plain, canvas, legend
from toc_opt.display.templates import rendered, svg
from toc_opt.support.files import PathLike, check_writable, write_text
from toc_opt.support.wording import Listing, percent
from toc_opt.triage import text

if TYPE_CHECKING:
    from toc_opt.triage.held_out import CostEstimate, HeldOut

_CURVES = (("#1f5fa8", "-"), ("#b3402a", "--"), ("#7a4fa3", ":"))
_LEVELS = ("#b57800", "#2a7f4f", "#1b9aaa", "#d45d9b", "#6b4f2a")


def _plot(held: "HeldOut", curves: Mapping[str, Mapping[float, "CostEstimate"]]) -> Figure:
    figure, axes = canvas("budget: share of cases with an ask", "held-out cost of a case")
    for (name, points), (colour, dashes) in zip(curves.items(), _CURVES, strict=True):
        cost, low, high = np.array([[x.cost, x.low, x.high] for x in points.values()]).T
        axes.plot(list(points), cost, dashes, color=colour, marker="o", markersize=3, label=name)
        if dashes == "-":
            band = {"color": colour, "alpha": 0.15, "linewidth": 0, "label": "its 95% interval"}
            axes.fill_between(list(points), low, high, **band)
    alone = [name for name in held.costs if name not in curves]
    for at, name in enumerate(alone):
        colour = _LEVELS[at % len(_LEVELS)]
        axes.axhline(held.costs[name].cost, color=colour, ls="-.", lw=1.2, label=_plain(name))
    if held.terms.budget < 1:
        axes.axvline(held.terms.budget, color="#777777", linewidth=0.8, label="your budget")
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    legend(figure)
    return figure


def write_page(held: "HeldOut", prices: Mapping[str, float], path: PathLike) -> None:
    check_writable(path)
    budgets = {0.0, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, held.terms.budget}
    curves = held.curve(sorted(budgets | ({0.75, 1.0} if held.terms.budget > 0.4 else set())))
    rows = [
        [percent(budget), *(text.with_interval(x[budget]) for x in curves.values())]
        for budget in next(iter(curves.values()))
    ]
    page = rendered(
        __package__,
        "page.html",
        answer=text.answer(held),
        doubt=text.doubts(held),
        costs=text.cost_rows(held),
        plot=svg(_plot(held, curves)),
        curve=Listing(["budget", *curves], rows),
        overrides=text.override_rows(held),
        usage=text.usage_rows(held, prices),
    )
    write_text(path, page)
