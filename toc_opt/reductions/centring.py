"""Taking a large constant out of every reward, which would swamp a solver's tolerances."""

from dataclasses import replace

from toc_opt.core.core import Core
from toc_opt.support.arrays import typical


def centred(core: Core) -> tuple[Core, float]:
    """Return the core with rewards near zero, and what every policy's total loses by that."""
    rewards, steps = core.reward.by_action, core.criterion.steps
    if steps is None or rewards is None:
        return core, 0.0
    high = core.reward_range.high
    width = typical(high - rewards)
    if not abs(high) > 100 * width > 0:
        return core, 0.0
    shift = high - 10 * width
    return replace(core, reward=replace(core.reward, by_action=rewards - shift)), shift * steps
