"""The kinds of case that a human has never reviewed, where their advice can only be guessed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from toc_opt.support.arrays import BoolArray, FloatArray
from toc_opt.triage.cases import Cases
from toc_opt.triage.columns import FEATURE, SCORE
from toc_opt.triage.models import Models

_SURPRISE = 12
"""Minus the log of the chance that reviews at random would leave a given region empty."""


@dataclass(frozen=True)
class Region:
    """The cases in which each of some traits is above one number and at most another."""

    human: str
    bounds: Mapping[str, tuple[float | None, float | None]]

    def holds(self, traits: Mapping[str, FloatArray]) -> BoolArray:
        inside = np.ones(len(traits["top score"]), dtype=bool)
        for name, (low, high) in self.bounds.items():
            inside &= low is None or traits[name] > low
            inside &= high is None or traits[name] <= high
        return inside

    def __str__(self) -> str:
        def phrase(name: str, low: float | None, high: float | None) -> str:
            if " is " in name:
                return name if high is None else name.replace(" is ", " is not ", 1)
            sides = zip(("above", "at most"), (low, high), strict=True)
            return f"{name} is " + " and ".join(f"{a} {x:.3g}" for a, x in sides if x is not None)

        return ", and ".join(phrase(name, *sides) for name, sides in self.bounds.items())


def traits_of(models: Models, cases: Cases) -> dict[str, FloatArray]:
    """Return what an earlier rule may have gone by in choosing cases for review."""
    job, top = models.job, np.partition(cases.scores, -2, axis=1)[:, -2:]
    traits = {"top score": top[:, 1]}
    if len(job.labels) > 2:
        traits["lead of the top score"] = top[:, 1] - top[:, 0]
    if not np.array_equal(job.cost, 1 - np.eye(len(job.labels))):
        traits["expected cost by the scores"] = (cases.scores @ job.cost).min(axis=1)
    traits |= {SCORE + name: cases.scores[:, job.labels.index(name)] for name in job.scored}
    for (name, knots), values in zip(models.encoding.knots.items(), cases.numbers.T, strict=True):
        traits[name] = np.nan_to_num(values, nan=np.median(knots[0]))
    for name, levels in models.encoding.levels.items():
        places = cases.texts[FEATURE + name].positions(levels)
        traits |= {f"{name} is {level!r}": (places == at) * 1.0 for at, level in enumerate(levels)}
    return traits


def unreviewed_regions(models: Models, cases: Cases) -> tuple[Region, ...]:
    """Return the leaves with no review of a small tree that tells reviewed cases from others."""
    from sklearn.tree import DecisionTreeClassifier

    traits, regions = traits_of(models, cases), []
    inputs = np.column_stack(list(traits.values())).clip(-1e30, 1e30)
    for human, reviewed in zip(models.job.humans, (cases.advice >= 0).T, strict=True):
        if reviewed.all() or not reviewed.any():
            continue
        least = math.ceil(-_SURPRISE / math.log1p(-reviewed.mean()))
        model = DecisionTreeClassifier(
            criterion="entropy", min_samples_leaf=max(least, 10), max_leaf_nodes=8, random_state=0
        )
        tree = model.fit(inputs, reviewed).tree_
        nodes: list[tuple[int, dict[str, tuple[float | None, float | None]]]] = [(0, {})]
        for node, bounds in nodes:
            if tree.value[node, 0, 1] == 0:
                regions.append(Region(human, bounds))
            elif tree.children_left[node] >= 0:
                cut = float(tree.threshold[node])
                name = list(traits)[tree.feature[node]]
                low, high = bounds.get(name, (None, None))
                nodes.append((tree.children_left[node], bounds | {name: (low, cut)}))
                nodes.append((tree.children_right[node], bounds | {name: (cut, high)}))
    return tuple(regions)
