"""The figures that the paper publishes, beside ours."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from toc_opt.paper.experiments import EPISODES, LEARNERS, ExperimentResults
from toc_opt.tables.table import Labels, Table

_LAST_PART = 5
"""A learner's average reward is that over the last fifth of its episodes."""


def _cumulative_reward(results: ExperimentResults, agent: str) -> float:
    return float(results.returns[agent].mean() * EPISODES)


def _average_reward(results: ExperimentResults, agent: str) -> float:
    if agent not in LEARNERS:
        return float(results.returns[agent].mean())
    runs = results.learning[agent]
    if not runs:
        return math.nan
    last_episodes = math.ceil(len(runs[0].returns) / _LAST_PART)
    return float(np.mean([run.returns[-last_episodes:] for run in runs]))


def _episodes_to_converge(results: ExperimentResults, agent: str) -> float:
    episodes = results.episodes_to_converge(agent)
    return float(episodes.mean()) if len(episodes) else math.nan


def _share_alone(results: ExperimentResults, agent: str) -> float:
    return results.alone[agent]


def _exact_value(results: ExperimentResults, agent: str) -> float:
    return results.exact[agent]


@dataclass(frozen=True)
class _Quantity:
    """Something measured: how we find it for an agent, and the paper's figure for each."""

    title: str
    ours: Callable[[ExperimentResults, str], float]
    published: Mapping[str, float]


_AVERAGES = {"exp": 50.19, "random": 49.2212, "human": 19.1913, "ctf": 79.2837, "ctf+": 79.2438}
_PLANNED_AGENTS = ("human", "random", "exp", "exp2", "ctf")
_QUANTITIES = (
    _Quantity(
        "1: cumulative reward",
        _cumulative_reward,
        {"exp": 12162.0, "exp2": 12164.0, "random": 12147.0, "ctf": 19650.0},
    ),
    _Quantity("2: average reward", _average_reward, _AVERAGES),
    _Quantity("2: episodes to converge", _episodes_to_converge, {"ctf": 25.0, "ctf+": 2.0}),
    _Quantity(
        "3: cumulative reward",
        _cumulative_reward,
        {"hyb1": 13023.0, "hyb5": 15580.0, "hyb9": 18736.0},
    ),
    _Quantity(
        "3: share of steps alone",
        _share_alone,
        {"hyb1": 0.88, "hyb3": 0.6629, "hyb7": 0.3366, "hyb9": 0.1239},
    ),
    _Quantity(
        "exact value",
        _exact_value,
        {agent: _AVERAGES.get(agent, math.nan) for agent in _PLANNED_AGENTS},
    ),
)


def published_table(readings: Sequence[ExperimentResults | None]) -> Table:
    """Return each published figure beside ours under both readings, with NaN where one is absent.

    The last rows have the exact values, beside the published averages.
    """
    rows = [(quantity, agent) for quantity in _QUANTITIES for agent in quantity.published]
    labels = {
        "experiment": Labels.of(quantity.title for quantity, _ in rows),
        "agent": Labels.of(agent for _, agent in rows),
    }
    numbers = {"published": np.array([quantity.published[agent] for quantity, agent in rows])}
    for heading, results in zip(("as_printed", "as_state_1"), readings, strict=True):
        if results is None:
            numbers[heading] = np.full(len(rows), math.nan)
        else:
            numbers[heading] = np.array([quantity.ours(results, agent) for quantity, agent in rows])
    return Table("experiments", labels, numbers)
