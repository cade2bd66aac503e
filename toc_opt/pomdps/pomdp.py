"""Partially observed MDPs (Def. 1)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from toc_opt.support.arrays import BoolArray, FloatArray, Sparse, freeze
from toc_opt.support.validation import checked_number
from toc_opt.tables.labels import label


def joint_label(*parts: object) -> str:
    """Return one label for several, such as ``low|wait``."""
    escaped = (label(part).replace("\\", "\\\\").replace("|", "\\|") for part in parts)
    return "|".join(escaped)


@dataclass(frozen=True, eq=False, repr=False)
class Pomdp:
    """A POMDP in which some actions, the queries, take no discount.

    Attributes
    ----------
    transition : tuple of sparse arrays of shape (states, states)
        One for each action. What a row lacks of one ends the episode.
    observe : tuple of sparse arrays of shape (states, observations)
        One for each action, by the state arrived in.
    reward : ndarray of shape (states, actions)
        Always maximised: where `minimise` is set it holds minus the costs.
    first : sparse array of shape (states, observations), optional
        What is observed before the first action.
    queries : int
        How many of the actions, at the end, take no discount.
    forbidden : ndarray of shape (states, actions), optional
        The agent must always be able to tell from its observations what is forbidden.
    """

    name: str
    discount: float
    states: tuple[str, ...]
    actions: tuple[str, ...]
    observations: tuple[str, ...]
    start: FloatArray
    transition: tuple[Sparse, ...]
    observe: tuple[Sparse, ...]
    reward: FloatArray
    minimise: bool = False
    first: Sparse | None = None
    queries: int = 0
    forbidden: BoolArray | None = None

    def __post_init__(self) -> None:
        checked_number("discount", self.discount, 0, 1)
        freeze(self.start, self.reward, self.first, self.forbidden, *self.transition, *self.observe)

    def __repr__(self) -> str:
        return (
            f"<Pomdp {self.name!r}: {len(self.states):,} states, {len(self.actions):,} actions, "
            f"{len(self.observations):,} observations>"
        )

    @property
    def sign(self) -> float:
        return -1.0 if self.minimise else 1.0

    @property
    def first_or_blank(self) -> Sparse:
        """`first` or, where there is none, one observation that every state gives."""
        if self.first is None:
            return sparse.csr_array(np.ones((len(self.states), 1)))
        return self.first

    @cached_property
    def is_query(self) -> BoolArray:
        return np.arange(len(self.actions)) >= len(self.actions) - self.queries

    @cached_property
    def discounts(self) -> FloatArray:
        """The discount that each action takes."""
        return np.where(self.is_query, 1.0, self.discount)

    @cached_property
    def allowed(self) -> BoolArray:
        return np.ones(self.reward.shape, dtype=bool) if self.forbidden is None else ~self.forbidden
