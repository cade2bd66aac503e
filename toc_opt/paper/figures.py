"""The paper's Figures 1 and 3, and its published figures beside ours."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from toc_opt.display.plots import canvas, legend
from toc_opt.paper.experiments import HYBRIDS, LEARNERS, PUBLISHED, Results
from toc_opt.tables.table import Labels, Table

FIGURES = ("figure-1", "figure-3a", "figure-3b", "figure-3c")


def published_table(readings: Sequence[Results | None]) -> Table:
    """Return each published figure beside ours under both readings, then the exact values."""
    rows = [
        (measure, agent, figure, *(r.obtained(measure, agent) if r else np.nan for r in readings))
        for measure, figures in PUBLISHED.items()
        for agent, figure in figures.items()
    ]
    average = PUBLISHED["2: average reward"]
    rows += [
        (
            "exact value",
            agent,
            average.get(agent, np.nan),
            *(r.exact[agent] if r else np.nan for r in readings),
        )
        for agent in ("human", "random", "exp", "exp2", "ctf")
    ]
    measure, agent, *numbers = zip(*rows, strict=True)
    columns = dict(
        zip(("published", "as_printed", "as_state_1"), map(np.array, numbers), strict=True)
    )
    return Table(
        "experiments", {"experiment": Labels.of(measure), "agent": Labels.of(agent)}, columns
    )


def _cumulative(results: Results, names: Sequence[str], title: str) -> Figure:
    figure, axes = canvas("episodes", "cumulative reward", title)
    for name in names:
        total = np.cumsum(results.returns[name])
        axes.plot(
            np.arange(len(total)) + 1,
            total,
            {"exp2": "--", "random": ":"}.get(name, "-"),
            label=name,
        )
    legend(figure)
    return figure


def figures(results: Results) -> dict[str, Figure]:
    """Return the four figures by name."""
    online, axes = canvas(
        "episodes", "discounted reward per episode", "Figure 3(a): online learning, mean over seeds"
    )
    for name in LEARNERS[::-1]:
        mean = np.mean([run.returns for run in results.learning[name]], axis=0)
        axes.plot(np.arange(len(mean)) + 1, mean, label=name)
    for name, dashes in (("random", ":"), ("human", "--")):
        axes.axhline(results.exact[name], color="grey", linestyle=dashes, label=name)
    legend(online)
    modes, axes = canvas(
        "agent", "share of steps", "Figure 3(c): the two modes of the hybrid agents"
    )
    alone = np.array([results.alone[name] for name in HYBRIDS])
    axes.bar(list(HYBRIDS), alone, label="exp: alone")
    axes.bar(list(HYBRIDS), 1 - alone, bottom=alone, label="ctf: asking")
    legend(modes)
    offline = _cumulative(
        results, ("ctf", "exp", "exp2", "random", "human"), "Figure 1: offline planning"
    )
    hybrids = _cumulative(
        results, ("ctf", "hyb9", "hyb5", "hyb1", "exp"), "Figure 3(b): hybrid agents"
    )
    return dict(zip(FIGURES, (offline, online, hybrids, modes), strict=True))
