"""The paper's Figures 1 and 3."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.figure import Figure

from toc_opt.display.plots import canvas, legend
from toc_opt.paper.experiments import HYBRIDS, LEARNERS, ExperimentResults

_DASHES = {"exp2": "--", "random": ":"}
"""These curves all but cover that of exp."""


def _cumulative_rewards(results: ExperimentResults, agents: Sequence[str], title: str) -> Figure:
    figure, axes = canvas("episodes", "cumulative reward", title)
    for agent in agents:
        total = np.cumsum(results.returns[agent])
        episodes = np.arange(len(total)) + 1
        axes.plot(episodes, total, _DASHES.get(agent, "-"), label=agent)
    legend(figure)
    return figure


def _offline_planning(results: ExperimentResults) -> Figure:
    agents = ("ctf", "exp", "exp2", "random", "human")
    return _cumulative_rewards(results, agents, "Figure 1: offline planning")


def _online_learning(results: ExperimentResults) -> Figure:
    title = "Figure 3(a): online learning, mean over seeds"
    figure, axes = canvas("episodes", "discounted reward per episode", title)
    for learner in reversed(LEARNERS):
        mean = np.mean([run.returns for run in results.learning[learner]], axis=0)
        episodes = np.arange(len(mean)) + 1
        axes.plot(episodes, mean, label=learner)
    for agent, dashes in (("random", ":"), ("human", "--")):
        axes.axhline(results.exact[agent], color="grey", linestyle=dashes, label=agent)
    legend(figure)
    return figure


def _hybrid_agents(results: ExperimentResults) -> Figure:
    agents = ("ctf", "hyb9", "hyb5", "hyb1", "exp")
    return _cumulative_rewards(results, agents, "Figure 3(b): hybrid agents")


def _hybrid_modes(results: ExperimentResults) -> Figure:
    title = "Figure 3(c): the two modes of the hybrid agents"
    figure, axes = canvas("agent", "share of steps", title)
    alone = np.array([results.alone[agent] for agent in HYBRIDS])
    axes.bar(list(HYBRIDS), alone, label="exp: alone")
    axes.bar(list(HYBRIDS), 1 - alone, bottom=alone, label="ctf: asking")
    legend(figure)
    return figure


FIGURES: dict[str, Callable[[ExperimentResults], Figure]] = {
    "figure-1": _offline_planning,
    "figure-3a": _online_learning,
    "figure-3b": _hybrid_agents,
    "figure-3c": _hybrid_modes,
}
"""What draws each figure, by the name of its file."""
