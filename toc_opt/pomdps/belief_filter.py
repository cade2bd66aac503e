"""The belief filter of Thm. 13."""

from collections.abc import Container

import numpy as np

from toc_opt.errors import InputError, unknown
from toc_opt.pomdps.pomdp import Pomdp, joint_label
from toc_opt.support.arrays import FloatArray, Sparse
from toc_opt.tables.table import label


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
