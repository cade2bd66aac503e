"""Running a policy. This imports no solver."""

import random
from dataclasses import dataclass
from typing import Generic, TypeVar

from toc_opt.errors import InputError, unknown
from toc_opt.files import PathLike
from toc_opt.policies.policy import Policy
from toc_opt.policies.policy_file import load_policy
from toc_opt.tables.table import label

T = TypeVar("T")


@dataclass(frozen=True)
class Decision(Generic[T]):
    """A choice, and the probability with which it was made, for the log."""

    choice: T
    probability: float

    def __bool__(self) -> bool:
        return bool(self.choice)


class Agent:
    """Decides at each step whether to ask, and then how to act.

    Parameters
    ----------
    policy : Policy or path
    seed : int, optional
        The same seed and calls give the same choices.
    """

    def __init__(self, policy: Policy | PathLike, seed: int | None = None) -> None:
        self.policy = policy if isinstance(policy, Policy) else load_policy(policy)
        self._random = random.Random(seed)
        self._row = {state: row for row, state in enumerate(self.policy.states)}

    def ask(self, state: object, step: int | None = None) -> Decision[bool]:
        """Return whether to ask. A policy with a horizon needs the step, counted from 0."""
        probability = float(self.policy.ask[self._rule(state, step)])
        asks = self._random.random() < probability
        return Decision(asks, probability if asks else 1 - probability)

    def act(self, state: object, advice: object = None, step: int | None = None) -> Decision[str]:
        """Return the action: on the advice if there is any, and otherwise alone."""
        policy, row = self.policy, self._rule(state, step)
        if advice is None:
            weights = policy.alone[row]
        elif label(advice) in policy.advice:
            weights = policy.advised[row, policy.advice.index(label(advice))]
        else:
            raise unknown("advice", label(advice), policy.advice)
        (action,) = self._random.choices(range(len(weights)), weights.tolist())
        return Decision(policy.actions[action], float(weights[action]))

    def _rule(self, state: object, step: int | None) -> int:
        horizon = self.policy.horizon
        if horizon and (step is None or not 0 <= step < horizon):
            raise InputError(f"step is {step}; this policy needs one from 0 to {horizon - 1}")
        key = f"{label(state)}@{step}" if horizon else label(state)
        if key not in self._row:
            raise unknown("state", key, self.policy.states)
        return self._row[key]
