"""The belief filter of Thm. 13.

After action a and observation o, the belief b'(t) is proportional to
``O(o | t, a) * sum_s b(s) T(t | s, a)``.
"""

from collections.abc import Container

import numpy as np

from toc_opt.errors import InputError, unknown
from toc_opt.pomdps.pomdp import Pomdp, joint_label
from toc_opt.support.arguments import checks_arguments
from toc_opt.support.arrays import FloatArray, Sparse
from toc_opt.tables.labels import label_among


class BeliefFilter:
    """The probability of each state, given the actions and observations so far.

    An observation of a problem's POMDP is a state, or a (state, advice) tuple after an ask.
    """

    @checks_arguments
    def __init__(self, pomdp: Pomdp, observation: object = None) -> None:
        self.pomdp = pomdp
        self.vector = pomdp.start / pomdp.start.sum()
        if pomdp.first is not None:
            self._condition(self.vector, pomdp.first, observation, "at the start")

    @property
    def belief(self) -> dict[str, float]:
        """The probability of each state that is possible."""
        possible = np.flatnonzero(self.vector)
        return {self.pomdp.states[state]: float(self.vector[state]) for state in possible}

    def update(self, action: object, observation: object) -> dict[str, float]:
        """Return the belief after an action and an observation; an impossible one raises."""
        pomdp = self.pomdp
        name = label_among(action, pomdp.actions)
        if name not in pomdp.actions:
            raise unknown("action", name, pomdp.actions)
        taken = pomdp.actions.index(name)
        prior = self.vector @ pomdp.transition[taken]
        self._condition(prior, pomdp.observe[taken], observation, f"after {name!r}")
        return self.belief

    def _condition(
        self, prior: FloatArray, observe: Sparse, observation: object, when: str
    ) -> None:
        """Set the belief by Bayes's rule. `when` completes the message if that is impossible."""
        observations = self.pomdp.observations
        name = observation_label(observation, observations)
        if name not in observations:
            raise unknown("observation", name, observations)
        likelihood = observe[:, [observations.index(name)]].toarray().ravel()
        posterior = prior * likelihood
        if not posterior.sum() > 0:
            raise InputError(
                f"the observation {name!r} is impossible {when}, given all seen so far"
            )
        self.vector = posterior / posterior.sum()


def observation_label(observation: object, known: Container[str]) -> str:
    """Return the label of an observation, given as that label or as the parts of it."""
    if isinstance(observation, str) and observation in known:
        return observation
    whole = joint_label(observation)  # a state may itself be a tuple
    if isinstance(observation, tuple) and whole not in known:
        return joint_label(*observation)
    return whole
