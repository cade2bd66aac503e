"""The best table without memory: where growth starts, and what is returned if it finds no more."""

from dataclasses import replace

from toc_opt.deadline import Deadline
from toc_opt.solvers.interface import Task
from toc_opt.solvers.local.ascent import Ascent
from toc_opt.solvers.local.incumbent import Incumbent
from toc_opt.solvers.local.multistart import multistart
from toc_opt.solvers.local.starts import cautious, starting_table
from toc_opt.solvers.memory.effort import ascent_work
from toc_opt.support.arrays import FloatArray

_STARTS = 16
"""As many as `global` makes."""

_OPENING_WORK = 4e8
"""The starts that fit in this much work come before any growth. The others take turns with it."""

_OPEN_ENDED_STARTS = 2
"""No more open where a table may never end, since an ascent can then creep on for very long."""

_PRICING_TOLERANCE = 1e-6
"""The best table is climbed again to this tolerance, for its multipliers."""


class TableSearch:
    """Multistart ascent over tables, a few starts at a time. A task's own `start` replaces it.

    Attributes
    ----------
    best : Incumbent
    starts_left : range
    """

    def __init__(self, task: Task, deadline: Deadline) -> None:
        # The value of a table is reported as a part of the whole search, and not by itself.
        silent = replace(task.settings, deadline=deadline.part(1.0))
        self._task = replace(task, settings=silent)
        self._deadline = deadline
        self.best = Incumbent(task.core, task.keep)
        self.work_per_start = ascent_work(task.core)
        climbs = task.start is None and not task.core.deterministic
        self.starts_left = range(min(_STARTS, task.rounds or _STARTS) if climbs else 0)

    def open(self) -> FloatArray | None:
        """Make the first starts, and return the multipliers of the best table if it has any."""
        core = self._task.core
        self.best.offer(self._task.start)
        self.best.offer(starting_table(cautious(core)))
        starts = max(int(_OPENING_WORK / self.work_per_start), 1)
        self.make_starts(min(starts, _OPEN_ENDED_STARTS) if core.criterion.open_ended else starts)
        if self.best.table is None or not core.rows or core.deterministic:
            return None
        ascent = Ascent(core, self._deadline)
        self.best.offer(ascent.climb(self.best.table, tolerance=_PRICING_TOLERANCE))
        return ascent.prices

    def make_starts(self, count: int) -> None:
        """Climb from up to so many more starts."""
        if numbers := self.starts_left[:count]:
            multistart(self._task, self.best, numbers, self._deadline)
        self.starts_left = self.starts_left[count:]
