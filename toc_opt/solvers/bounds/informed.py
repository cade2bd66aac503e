"""The fast informed bound on a problem whose constraints have been given prices.

For any prices, a bound on the priced reward, plus the prices times the limits, covers every policy
that keeps the limits.
"""

from collections.abc import Generator, Iterator
from contextlib import suppress

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.informed import InformedBound
from toc_opt.core.streams import priced
from toc_opt.deadline import Deadline
from toc_opt.errors import NoValueError
from toc_opt.solvers.bounds.driver import Bound
from toc_opt.support.arrays import FloatArray
from toc_opt.support.work import CALL_WORK

SOURCE = "the fast informed bound"

_FEWEST_SWEEPS = 10
_SLOW_FALL = 0.006
"""After so many sweeps, one that adds less than this share to the whole fall is slow."""


def informed_bounds(
    informed: InformedBound,
    core: Core,
    prices: FloatArray,
    allowance: float,
    deadline: Deadline,
    *,
    until_slow: bool = False,
) -> Generator[Bound, None, FloatArray | None]:
    """Yield ever tighter bounds on all policies, or none if at these prices a loop gains.

    Returns the last `Ceiling.ahead`, which a dearer bound can start from. With `until_slow`, that
    is as soon as the sweeps gain little.
    """
    reward, constant = priced(core.reward, core.rows, prices)
    work = 100 * CALL_WORK + informed.belief.nnz * core.shape[1] * core.shape[2]
    ahead = None
    values = []
    with suppress(NoValueError):
        for ceiling in informed.bounds(reward, deadline, allowance):
            ahead = ceiling.ahead
            values.append(ceiling.bound)
            yield Bound(ceiling.bound + constant, SOURCE, work)
            if until_slow and ahead is not None and _falls_slowly(values):
                break
    return ahead


def _falls_slowly(values: list[float]) -> bool:
    if len(values) < _FEWEST_SWEEPS:
        return False
    return values[-2] - values[-1] < _SLOW_FALL * (values[0] - values[-1])


def unpriced_bounds(informed: InformedBound, core: Core, deadline: Deadline) -> Iterator[Bound]:
    """Yield bounds that ignore the constraints. The first is the cheapest bound that we have."""
    return informed_bounds(informed, core, np.zeros(len(core.rows)), 0.0, deadline)
