"""The fast informed bound on a problem whose constraints have been given prices.

For any prices, a bound on the priced reward, plus the prices times the limits, covers every policy
that keeps the limits.
"""

import math
from collections.abc import Generator, Iterator
from contextlib import suppress

from toc_opt.core.core import Core
from toc_opt.core.informed import InformedBound
from toc_opt.core.streams import priced
from toc_opt.deadline import Deadline
from toc_opt.errors import NoValueError
from toc_opt.solvers.bounds.driver import Bound
from toc_opt.support.arrays import FloatArray

SOURCE = "the fast informed bound"

_PRICE_MULTIPLES = (1.0, 4.0, 16.0, 0.0)
"""An informed agent may gain from a loop at a real policy's prices, and then has no bound."""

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
    ahead = None
    values = []
    with suppress(NoValueError):
        for ceiling in informed.bounds(reward, deadline, allowance):
            ahead = ceiling.ahead
            values.append(ceiling.bound)
            yield Bound(ceiling.bound + constant, SOURCE, ceiling.work)
            if until_slow and ahead is not None and _falls_slowly(values):
                break
    return ahead


def _falls_slowly(values: list[float]) -> bool:
    if len(values) < _FEWEST_SWEEPS:
        return False
    return values[-2] - values[-1] < _SLOW_FALL * (values[0] - values[-1])


def bounds_near_prices(
    informed: InformedBound, core: Core, prices: FloatArray, allowance: float, deadline: Deadline
) -> Iterator[Bound]:
    """Yield the bounds at multiples of a real policy's prices, until one multiple is no better."""
    least = math.inf
    multiples = _PRICE_MULTIPLES if prices.any() else _PRICE_MULTIPLES[:1]
    for multiple in multiples:
        value = math.inf
        for bound in informed_bounds(informed, core, multiple * prices, allowance, deadline):
            value = bound.value
            yield bound
        if least <= value < math.inf:
            return
        least = min(least, value)
