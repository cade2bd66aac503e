"""Whether any table keeps a core's constraints, asked as a question about a reward.

One constraint becomes the reward: its total is minimised within all the others. That gives either a
policy or a proof that there is none, and bounds on a reward are far stronger than those on
feasibility alone.
"""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.errors import NoValueError
from toc_opt.solvers.extended.projection import as_reward


def aimed_at_worst_row(core: Core, table: PolicyTable, *, among_last: int) -> tuple[Core, float]:
    """Return a core, and the reward that a policy must exceed there to keep all constraints.

    The constraint that becomes the reward is the one that a table breaks most, of the last few.
    """
    at = len(core.constraints) - among_last
    with suppress(NoValueError):  # then any will do
        evaluation = Evaluation(core, table)
        at += int(np.argmax([evaluation.excess(own) for own in core.constraints[at:]]))
    row = core.rows[at]
    others = core.constraints[:at] + core.constraints[at + 1 :]
    aiming = replace(core, reward=as_reward(core, row.stream * -1), constraints=others)
    return aiming, math.nextafter(-row.limit, -math.inf)
