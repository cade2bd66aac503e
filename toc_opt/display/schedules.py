"""A policy with memory in words, for the terminal and the report: its schedule, or its lottery."""

from typing import NamedTuple

import numpy as np

from toc_opt.answers.solution import Solution
from toc_opt.deadline import Deadline
from toc_opt.display.sentences import earns
from toc_opt.policies.lottery import LotteryGroup
from toc_opt.support.wording import percent, shown

_MOST_QUICK_TRANSITIONS = 200_000
"""A policy with no more is evaluated in a moment, and so even once the time is up."""

_SECONDS_PER_TRANSITION = 1e-6
"""A generous guess at what evaluating a larger one takes."""

_COUNTING = "Steps count from the one with the ask, on which the first action is taken."


class Passage(NamedTuple):
    """Some sentences, and the rules that they introduce."""

    text: str
    rules: tuple[str, ...] = ()


def can_value_groups(solution: Solution, clock: Deadline) -> bool:
    """Return whether there is time to evaluate each group of a lottery."""
    if solution.policy is None or solution.evaluation is None:
        return False
    transitions = solution.evaluation.core.moves.nnz * np.count_nonzero(solution.policy.start)
    has_time = not clock.passed and transitions * _SECONDS_PER_TRANSITION < clock.remaining
    return bool(transitions <= _MOST_QUICK_TRANSITIONS or has_time)


def policy_in_words(solution: Solution, clock: Deadline) -> list[Passage]:
    """Return the schedule, or what the lottery means, or nothing if the policy has neither."""
    if solution.schedule:
        return [Passage(f"The policy is a schedule. {_COUNTING}", solution.schedule)]
    policy = solution.policy
    if policy is None or np.count_nonzero(policy.start) == 1:
        return []
    meaning = (
        "The policy draws lots once, at the start, and each unit (or episode) stays in its group. "
        "The value and the limits hold on average over the groups, and not within each."
    )
    if not can_value_groups(solution, clock):
        shares = ", ".join(percent(share) for share in policy.start[policy.start > 0])
        return [Passage(f"{meaning} Their shares are {shares}; there was no time to value each.")]
    if any(group.schedule for group in solution.lottery):
        meaning += f" {_COUNTING}"
    return [Passage(meaning), *(_on_group(solution, group) for group in solution.lottery)]


def _on_group(solution: Solution, group: LotteryGroup) -> Passage:
    asks = f"asks on {percent(group.ask_share)} of steps" if group.ask_share else "never asks"
    text = (
        f"{percent(group.share)} of units start in memory {group.memory}. Each {asks}, and "
        f"{earns(solution.problem)} {shown(group.value)}."
    )
    return Passage(text, group.schedule)
