"""Taking a large constant out of every reward, which would swamp a solver's tolerances.

Where every policy takes the same discounted steps N, taking c off each reward takes ``c * N`` off
every total, and so changes no choice.
"""

from dataclasses import replace

from toc_opt.core.core import Core
from toc_opt.support.arrays import FloatArray, typical

_FAR_FROM_ZERO = 100
"""Rewards that are so many times their differences spend two digits on what they share."""

_HEADROOM = 10
"""Keeps the best rewards of a core above zero, so that a relative gap still has a scale."""


def common_constant(rewards: FloatArray, high: float, *, headroom: float = 0.0) -> float:
    """Return the constant to take off some rewards, or zero if they are near enough to zero.

    Their *width* is the typical distance below the highest, which a few huge penalties do not move.

    Parameters
    ----------
    high : float
        The highest reward that can be earned.
    headroom : float
        How many widths above zero that reward is left.
    """
    width = typical(high - rewards)
    if abs(high) > _FAR_FROM_ZERO * width:
        return high - headroom * width
    return 0.0


def centred(core: Core) -> tuple[Core, float]:
    """Return the core with rewards near zero, and what every policy's total loses by that."""
    rewards = core.reward.by_action
    steps = core.criterion.steps
    if steps is None or rewards is None:
        return core, 0.0
    high = core.reward_range.high
    constant = common_constant(rewards, high, headroom=_HEADROOM)
    if constant == 0 or (rewards == high).all():  # equal rewards have no differences to save
        return core, 0.0
    reward = replace(core.reward, by_action=rewards - constant)
    return replace(core, reward=reward), constant * steps
