"""What it means that a policy draws its first memory value: units fall into groups for good."""

from dataclasses import dataclass

import numpy as np

from toc_opt.core.policy import Policy
from toc_opt.policies.evaluation import evaluate
from toc_opt.policies.schedule import schedule
from toc_opt.problems.problem import Problem


@dataclass(frozen=True)
class LotteryGroup:
    """The units, or episodes, that draw one first memory value.

    Attributes
    ----------
    memory : str
    share : float
        The chance of drawing it.
    value, ask_share : float
        Exactly what a unit of the group earns and asks. One group may be over the budget.
    schedule : tuple of str
        Its rules by the time since the last ask, if they have that shape.
    """

    memory: str
    share: float
    value: float
    ask_share: float
    schedule: tuple[str, ...]


def lottery_groups(problem: Problem, policy: Policy) -> tuple[LotteryGroup, ...]:
    """Return the groups of a policy's lottery, the largest first, or none if it has none."""
    firsts = np.argsort(-policy.start, kind="stable")[: np.count_nonzero(policy.start)]
    if len(firsts) == 1:
        return ()
    groups = []
    for first in firsts.tolist():
        own = policy.but(start=np.eye(1, len(policy.start), first)[0])
        evaluation = evaluate(problem, own)
        groups.append(
            LotteryGroup(
                memory=policy.memories[first],
                share=float(policy.start[first]),
                value=evaluation.value,
                ask_share=evaluation.ask_share,
                schedule=schedule(own, evaluation),
            )
        )
    return tuple(groups)
