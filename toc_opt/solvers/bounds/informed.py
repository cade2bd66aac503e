"""The fast informed bound on a problem whose constraints have been given prices."""

from collections.abc import Iterator
from contextlib import suppress

from toc_opt.core.core import Core
from toc_opt.core.informed import InformedBound
from toc_opt.core.streams import priced
from toc_opt.deadline import Deadline
from toc_opt.errors import NoValueError
from toc_opt.support.arrays import FloatArray

SOURCE = "the fast informed bound"


def informed_bounds(
    informed: InformedBound, core: Core, prices: FloatArray, allowance: float, deadline: Deadline
) -> Iterator[float]:
    """Yield ever tighter bounds on all policies, or none if at these prices a loop gains."""
    reward, constant = priced(core.reward, core.rows, prices)
    with suppress(NoValueError):
        for ceiling in informed.bounds(reward, deadline, allowance):
            yield ceiling.bound + constant
