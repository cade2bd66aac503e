"""What a model was made from, and the refusal of a change to it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from toc_opt.errors import UnsuitableError
from toc_opt.models.occupation import Formulation
from toc_opt.problems.margins import Margin
from toc_opt.problems.problem import Problem

SAME_COEFFICIENT = 1e-12
"""The relative difference up to which two numbers read from a model differ only by rounding."""


@dataclass(frozen=True, eq=False)
class ModelSource:
    """A model's problem and budget as stated, and any margin. Unlike a formulation, it pickles."""

    problem: Problem
    budget: float
    name: str
    margin: Margin | None = None

    @classmethod
    def of(cls, formulation: Formulation) -> "ModelSource | None":
        """Return the source of a formulation, or None if it did not come from `formulate`."""
        if formulation.problem is None:
            return None
        return cls(formulation.problem, formulation.budget, formulation.name, formulation.margin)

    @cached_property
    def formulation(self) -> Formulation:
        from toc_opt.models.catalogue import formulation_within

        return formulation_within(self.problem, self.budget, self.name, self.margin)

    def __deepcopy__(self, _: Any) -> "ModelSource":
        """It never changes, so the clones of a model share it."""
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "formulation"}


def unreadable(what: str, why: str) -> UnsuitableError:
    """Return the refusal of a change to a model."""
    return UnsuitableError(
        f"{what} cannot be read back: {why}. Solve the model with your own solver, and pass it to "
        "solution_from"
    )
