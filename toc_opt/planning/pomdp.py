"""Partially observed MDPs (Def. 1), and the belief filter of Thm. 13."""

from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from toc_opt.arrays import BoolArray, FloatArray, Sparse, freeze
from toc_opt.errors import InputError, unknown
from toc_opt.problems.rules import checked_number
from toc_opt.tables.table import label


def joint_label(*parts: object) -> str:
    """Return one label for several, such as ``low|wait``."""
    return "|".join(label(part).replace("\\", "\\\\").replace("|", "\\|") for part in parts)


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
        sizes = (len(self.states), len(self.actions), len(self.observations))
        return "<Pomdp {!r}: {:,} states, {:,} actions, {:,} observations>".format(
            self.name, *sizes
        )

    @property
    def sign(self) -> float:
        return -1.0 if self.minimise else 1.0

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


class BeliefFilter:
    """The probability of each state, given the actions and observations so far.

    An observation of a problem's POMDP is a state, or a (state, advice) tuple after an ask.
    """

    def __init__(self, pomdp: Pomdp, observation: object = None) -> None:
        self.pomdp, self.vector = pomdp, pomdp.start / pomdp.start.sum()
        if pomdp.first is not None:
            self._condition(self.vector, pomdp.first, observation, "at the start")

    @property
    def belief(self) -> dict[str, float]:
        return {self.pomdp.states[s]: float(self.vector[s]) for s in np.flatnonzero(self.vector)}

    def update(self, action: object, observation: object) -> dict[str, float]:
        """Return the belief after an action and an observation; an impossible one raises."""
        pomdp = self.pomdp
        if label(action) not in pomdp.actions:
            raise unknown("action", label(action), pomdp.actions)
        taken = pomdp.actions.index(label(action))
        self._condition(
            self.vector @ pomdp.transition[taken],
            pomdp.observe[taken],
            observation,
            f"after {label(action)!r}",
        )
        return self.belief

    def _condition(
        self, prior: FloatArray, observe: Sparse, observation: object, when: str
    ) -> None:
        name = observation_label(observation, self.pomdp.observations)
        if name not in self.pomdp.observations:
            raise unknown("observation", name, self.pomdp.observations)
        seen = self.pomdp.observations.index(name)
        posterior = prior * observe[:, [seen]].toarray().ravel()
        if not posterior.sum() > 0:
            raise InputError(
                f"the observation {name!r} is impossible {when}, given all seen so far"
            )
        self.vector = posterior / posterior.sum()


def observation_label(observation: object, known: Container[str]) -> str:
    """Return the label of an observation, given as that label or as the parts of it."""
    if isinstance(observation, str) and observation in known:
        return observation
    return joint_label(*(observation if isinstance(observation, tuple) else (observation,)))
