"""The kinds of case that a human next to never reviewed, where their advice can only be guessed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from toc_opt.support.arrays import BoolArray, FloatArray
from toc_opt.triage.cases import Cases
from toc_opt.triage.columns import SCORE, matched_values
from toc_opt.triage.models import Models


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
    """The cases within some bounds, next to none of which the `human` reviewed."""

    human: str
    bounds: Bounds

    def contains(self, traits: Mapping[Trait, FloatArray]) -> BoolArray:
        """Return which cases are inside, given their traits."""
        return within(self.bounds, traits)

    def __str__(self) -> str:
        return described(self.bounds)


def within(bounds: Bounds, traits: Mapping[Trait, FloatArray]) -> BoolArray:
    """Return which cases are within some bounds, given their traits."""
    inside = np.ones(len(traits[_TOP_SCORE]), dtype=bool)
    for trait, (low, high) in bounds.items():
        if low is not None:
            inside &= traits[trait] > low
        if high is not None:
            inside &= traits[trait] <= high
    return inside


def described(bounds: Bounds) -> str:
    """Return what is true of a case within some bounds, in words."""
    phrases = [_phrase(trait, *sides) for trait, sides in bounds.items()]
    return ", and ".join(phrases) or "anything holds"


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
    expected_cost = (job.cost.T @ cases.scores.T).min(axis=0)
    if not job.each_error_costs_one:
        traits[Trait("expected cost by the scores")] = expected_cost
    if job.stake is not None:
        traits[Trait(f"expected cost times {job.stake}")] = expected_cost * cases.stake
    for name in job.shown_scores:
        traits[Trait(SCORE + name)] = cases.scores[:, job.labels.index(name)]
    for (name, knots), values in zip(models.encoding.knots.items(), cases.numbers.T, strict=True):
        traits[Trait(name)] = np.nan_to_num(values, nan=np.median(knots[0]))
    for name, levels in models.encoding.levels.items():
        positions = matched_values(cases.categories[name], levels)
        for position, level in enumerate(levels):
            traits[Trait(name, level)] = (positions == position).astype(float)
    return traits
