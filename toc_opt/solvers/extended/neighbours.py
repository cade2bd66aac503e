"""Local search over the added integers: raise one, lower one, or do both, and climb again."""

from collections.abc import Iterator
from itertools import chain, product

import numpy as np

from toc_opt.solvers.bounds.driver import Bound
from toc_opt.solvers.extended.regions import Region, Search
from toc_opt.support.arrays import FloatArray
from toc_opt.support.work import CALL_WORK

_CALLS_PER_MOVE = 100
"""The work of finding that the added rows rule a move out."""


def improvements(search: Search, root: Region, starts: int) -> Iterator[Bound]:
    """Improve the incumbent until no move and no further start does. Only the work is yielded."""
    numbers = iter(range(starts))
    while (best := search.candidates.best) is not None:
        integers = best.point[search.space.width :][search.space.task.integer]
        score = search.score
        for values in _moves(search, root, integers):
            work = _CALLS_PER_MOVE * CALL_WORK
            box = search.space.with_integers(values)
            if box is not None and not (region := search.region(box)).explored:
                work += region.explore(best.table)
            yield Bound(work=work)
            if search.score > score:
                break
        else:
            box = search.space.with_integers(integers)
            number = next(numbers, None)
            if box is None or number is None or root.projected.core.fresh:
                return
            yield Bound(work=search.region(box).restart(number))


def _moves(search: Search, root: Region, integers: FloatArray) -> Iterator[FloatArray]:
    """Yield the values one move away. What the root's policy needs most is raised first."""
    space = search.space
    integer = space.program.integer
    needed = space.needs(root.box, root.guide).least[integer]
    by_need = np.argsort(-needed, kind="stable")
    can_rise = by_need[(integers < root.box.most[integer])[by_need]].tolist()
    can_fall = by_need[(integers > root.box.least[integer])[by_need]].tolist()[::-1]

    singles = [*product([None], can_fall), *product(can_rise, [None])]
    for raised, lowered in chain(singles, product(can_rise, can_fall)):
        if raised == lowered:
            continue
        values = integers.copy()
        if raised is not None:
            values[raised] += 1
        if lowered is not None:
            values[lowered] -= 1
        yield values
