"""The kinds of case that a human has never reviewed, where their advice can only be guessed."""

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from toc_opt.support.arrays import BoolArray, FloatArray
from toc_opt.triage.cases import Cases
from toc_opt.triage.columns import SCORE
from toc_opt.triage.models import Models

_SURPRISE = 12
"""Minus the log of the chance that reviews at random would leave a given region empty."""

_LEAST_CASES_IN_REGION = 10
_MOST_LEAVES = 8
"""A tree this small gives regions that a sentence can describe."""

_MOST_CASES = 50_000
"""The tree is grown on a sample, which bounds its time."""

_LARGEST_TRAIT = 1e30
"""scikit-learn's trees work in single precision, and refuse what overflows it."""


class Trait(NamedTuple):
    """A number that each case has: some `quantity`, or 1 where that has the given `level`."""

    quantity: str
    level: str | None = None

    def __str__(self) -> str:
        return self.quantity if self.level is None else f"{self.quantity} is {self.level!r}"


Bounds: TypeAlias = Mapping[Trait, tuple[float | None, float | None]]
"""For some traits, a number that each is above and one that it is at most."""

_TOP_SCORE = Trait("top score")


@dataclass(frozen=True)
class Region:
    """The cases within some bounds, none of which the `human` reviewed."""

    human: str
    bounds: Bounds

    def contains(self, traits: Mapping[Trait, FloatArray]) -> BoolArray:
        """Return which cases are inside, given their traits."""
        inside = np.ones(len(traits[_TOP_SCORE]), dtype=bool)
        for trait, (low, high) in self.bounds.items():
            if low is not None:
                inside &= traits[trait] > low
            if high is not None:
                inside &= traits[trait] <= high
        return inside

    def __str__(self) -> str:
        return ", and ".join(_phrase(trait, *sides) for trait, sides in self.bounds.items())


def _phrase(trait: Trait, low: float | None, high: float | None) -> str:
    if trait.level is not None:
        verb = "is" if high is None else "is not"
        return f"{trait.quantity} {verb} {trait.level!r}"
    sides = []
    if low is not None:
        sides.append(f"above {low:.3g}")
    if high is not None:
        sides.append(f"at most {high:.3g}")
    return f"{trait.quantity} is {' and '.join(sides)}"


def traits_of(models: Models, cases: Cases) -> dict[Trait, FloatArray]:
    """Return what an earlier rule may have gone by in choosing cases for review."""
    job = models.job
    runner_up, top = np.partition(cases.scores, -2, axis=1)[:, -2:].T
    traits = {_TOP_SCORE: top}
    if len(job.labels) > 2:
        traits[Trait("lead of the top score")] = top - runner_up
    each_error_costs_one = np.array_equal(job.cost, 1 - np.eye(len(job.labels)))
    if not each_error_costs_one:
        traits[Trait("expected cost by the scores")] = (cases.scores @ job.cost).min(axis=1)
    for name in job.scored:
        traits[Trait(SCORE + name)] = cases.scores[:, job.labels.index(name)]
    for (name, knots), values in zip(models.encoding.knots.items(), cases.numbers.T, strict=True):
        traits[Trait(name)] = np.nan_to_num(values, nan=np.median(knots[0]))
    for name, levels in models.encoding.levels.items():
        positions = cases.categories[name].positions(levels)
        for position, level in enumerate(levels):
            traits[Trait(name, level)] = (positions == position).astype(float)
    return traits


def unreviewed_regions(models: Models, past: Cases) -> tuple[Region, ...]:
    """Return the leaves with no review of a small tree that tells reviewed cases from others."""
    from sklearn.tree import DecisionTreeClassifier

    cases = past.at_most(_MOST_CASES)
    traits = traits_of(models, cases)
    inputs = np.column_stack(list(traits.values())).clip(-_LARGEST_TRAIT, _LARGEST_TRAIT)
    regions: list[Region] = []
    for human, advice in zip(models.job.humans, cases.advice.T, strict=True):
        # Advice on a case whose truth is unknown says nothing of how the human errs.
        reviewed = (advice >= 0) & (cases.truth >= 0)
        if reviewed.all() or not reviewed.any():
            continue
        # At random, n cases all escape review with the chance (1 - share reviewed) ** n.
        surprising_size = math.ceil(-_SURPRISE / math.log1p(-reviewed.mean()))
        model = DecisionTreeClassifier(
            criterion="entropy",
            min_samples_leaf=max(surprising_size, _LEAST_CASES_IN_REGION),
            max_leaf_nodes=_MOST_LEAVES,
            random_state=0,
        )
        tree = model.fit(inputs, reviewed).tree_
        regions += [Region(human, bounds) for bounds in _unreviewed_leaves(tree, list(traits))]
    return tuple(regions)


def _unreviewed_leaves(tree: Any, traits: Sequence[Trait]) -> Iterator[Bounds]:
    """Yield the bounds of each node that holds no reviewed case, from the root downwards."""
    waiting: deque[tuple[int, Bounds]] = deque([(0, {})])
    while waiting:
        node, bounds = waiting.popleft()
        share_reviewed = tree.value[node, 0, 1]
        if share_reviewed == 0:
            yield bounds
        elif tree.children_left[node] >= 0:
            trait = traits[tree.feature[node]]
            cut = float(tree.threshold[node])
            low, high = bounds.get(trait, (None, None))
            waiting.append((tree.children_left[node], {**bounds, trait: (low, cut)}))
            waiting.append((tree.children_right[node], {**bounds, trait: (cut, high)}))
