"""Which past cases have a truth and advice, and how far they can speak for those that do not.

A small tree sorts the cases into kinds that were observed about equally often. Within a kind, the
observed cases stand for the others. Of a kind that was next to never observed, nothing is known.
"""

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from toc_opt.support.arrays import BoolArray, FloatArray, ratio
from toc_opt.triage.cases import Cases
from toc_opt.triage.models import Models
from toc_opt.triage.unreviewed import Bounds, Region, Trait, traits_of, within

_SURPRISE = 12
"""Minus the log of the chance that observing at random would make two kinds look so unlike."""

_LEAST_CASES_OF_A_KIND = 10
_MOST_KINDS = 8
"""A tree this small gives regions that a sentence can describe."""

_FEW_OBSERVED = 5
_SELDOM_OBSERVED = 0.1
"""Fewer cases than this, if also under this share of their kind, cannot stand for it."""

_MOST_CASES = 50_000
"""The tree is grown on a sample, which bounds its time."""

_LARGEST_TRAIT = 1e30
"""scikit-learn's trees work in single precision, and refuse what overflows it."""


@dataclass(frozen=True, eq=False)
class Observed:
    """How the cases that have something, such as a truth, stand for all.

    Attributes
    ----------
    factor : ndarray of shape (cases,)
        Zero for a case that lacks it, and else one over the share of its kind that has it.
    unknown : ndarray of shape (cases,)
        The cases that lack it, and for which no others stand.
    regions : tuple of Bounds
        Where those lie.
    """

    factor: FloatArray
    unknown: BoolArray
    regions: tuple[Bounds, ...] = ()

    def first(self, count: int) -> "Observed":
        return replace(self, factor=self.factor[:count], unknown=self.unknown[:count])


@dataclass(frozen=True, eq=False)
class Evidence:
    """Which cases have a truth, and for each human which have both that and their advice.

    Advice on a case whose truth is unknown says nothing of how the human errs.
    """

    truth: Observed
    advice: tuple[Observed, ...]

    def first(self, count: int) -> "Evidence":
        """Return that of the first cases."""
        return Evidence(self.truth.first(count), tuple(own.first(count) for own in self.advice))

    def guessed(self) -> BoolArray:
        """Return where advice can only be guessed, of shape (cases, humans)."""
        return np.column_stack([own.unknown for own in self.advice])

    def unreviewed(self, humans: Sequence[str]) -> tuple[Region, ...]:
        """Return the kinds of case that each human next to never reviewed."""
        named = zip(humans, self.advice, strict=True)
        return tuple(Region(human, bounds) for human, own in named for bounds in own.regions)


def evidence_of(models: Models, past: Cases) -> Evidence:
    """Return what some shuffled cases are evidence of."""
    has_truth = past.truth >= 0
    masks = [has_truth, *(has_truth & (advice >= 0) for advice in past.advice.T)]
    traits = {} if np.all(masks) else traits_of(models, past)
    truth, *advice = (_observed(mask, traits, past.weight) for mask in masks)
    return Evidence(truth, tuple(advice))


def _observed(has: BoolArray, traits: Mapping[Trait, FloatArray], weight: FloatArray) -> Observed:
    if has.all():
        return Observed(np.ones(len(has)), ~has)
    inputs = np.column_stack(list(traits.values())).clip(-_LARGEST_TRAIT, _LARGEST_TRAIT)
    model = _tree(inputs[:_MOST_CASES], has[:_MOST_CASES])
    kind = model.apply(inputs)
    factor = ratio(np.bincount(kind, weight), np.bincount(kind, weight * has))[kind]
    regions = tuple(_unobserved_nodes(model, list(traits)))
    in_region = np.zeros(len(has), dtype=bool)
    for bounds in regions:
        in_region |= within(bounds, traits)
    return Observed(np.where(in_region, has, has * factor), in_region & ~has, regions)


def _tree(inputs: FloatArray, has: BoolArray) -> Any:
    """Return a tree that tells observed cases from others, by splits that are no accident."""
    from sklearn.tree import DecisionTreeClassifier

    # At random, n cases all go unobserved with the chance (1 - share observed) ** n.
    share = (has.sum() + 1) / (len(has) + 2)
    surprising_size = math.ceil(-_SURPRISE / math.log1p(-share))
    model = DecisionTreeClassifier(
        criterion="entropy",
        min_samples_leaf=max(surprising_size, _LEAST_CASES_OF_A_KIND),
        min_impurity_decrease=_SURPRISE / math.log(2) / len(has),  # in bits for each case
        max_leaf_nodes=_MOST_KINDS,
        random_state=0,
    )
    return model.fit(inputs, has)


def _unobserved_nodes(model: Any, traits: Sequence[Trait]) -> Iterator[Bounds]:
    """Yield the bounds of each node that holds next to no observed case, from the root down."""
    tree = model.tree_
    shares = tree.value[:, 0] @ model.classes_
    counts = np.round(shares * tree.n_node_samples)
    waiting: deque[tuple[int, Bounds]] = deque([(0, {})])
    while waiting:
        node, bounds = waiting.popleft()
        if counts[node] < _FEW_OBSERVED and shares[node] < _SELDOM_OBSERVED:
            yield bounds
        elif tree.children_left[node] >= 0:
            trait = traits[tree.feature[node]]
            cut = float(tree.threshold[node])
            low, high = bounds.get(trait, (None, None))
            waiting.append((tree.children_left[node], {**bounds, trait: (low, cut)}))
            waiting.append((tree.children_right[node], {**bounds, trait: (cut, high)}))
