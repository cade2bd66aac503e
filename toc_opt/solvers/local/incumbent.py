"""The best table so far. Whatever a solver offers is evaluated, and repaired if need be."""

from contextlib import suppress

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.gains import completed
from toc_opt.errors import NoValueError
from toc_opt.solvers.interface import Candidate, Keep
from toc_opt.solvers.local import tidying
from toc_opt.solvers.local.repair import repaired, worst_excess
from toc_opt.support.arrays import FloatArray

_TIDYING_LOSS = 0.1
"""What a tidier table may lose, as a share of the value's rounding error."""

_DENOISING_LOSS = 10.0
"""The same for removing a solver's noise, which may have earned a little more than rounding."""


class Incumbent:
    """Keeps the best table that is within every constraint of a core, and offers it to `keep`."""

    def __init__(self, core: Core, keep: Keep | None = None) -> None:
        self.core = core
        self.keep = keep
        self.evaluation: Evaluation | None = None

    @property
    def table(self) -> PolicyTable | None:
        return self.evaluation.table if self.evaluation else None

    @property
    def reward(self) -> float:
        return -np.inf if self.evaluation is None else self.evaluation.reward

    def gap(self, bound: float) -> float:
        return np.inf if self.evaluation is None else self.evaluation.gap(bound)

    def offer(
        self, table: PolicyTable | None, visits: FloatArray | None = None, allowance: float = 0.0
    ) -> bool:
        """Keep the table, repaired if need be, if it is the best or within `allowance` of it.

        Returns
        -------
        bool
            Whether it was kept.
        """
        if table is None:
            return False
        kept = self._keep_if_best(table, visits, allowance)
        # A solver's noise may be all that leads into an endless loop, a penalty or a breach.
        if tidying.is_noisy(table):
            kept |= self._keep_if_best(tidying.without_noise(table), None, allowance)
        return kept

    def _keep_if_best(
        self, table: PolicyTable, visits: FloatArray | None, allowance: float
    ) -> bool:
        try:
            candidate = repaired(self.core, table, visits)
            is_best = candidate is not None and candidate.reward + allowance > self.reward
        except NoValueError:
            return False
        if is_best:
            self.evaluation = candidate
            self.pass_on()
        return is_best

    def pass_on(self, bound: float | None = None, bound_source: str | None = None) -> None:
        """Offer the best table, with any bound, in case the search is abandoned."""
        best = self.evaluation
        if self.keep and best:
            self.keep(lambda: Candidate(best.table, best.visits, bound, bound_source))

    def tidy(self) -> None:
        """Remove noise and idle asks where that costs nothing, and fill in unused choices well."""
        if self.evaluation is None:
            return
        resolution = self.evaluation.gap_scale.resolution
        if tidying.is_noisy(self.evaluation.table):
            denoised = tidying.without_noise(self.evaluation.table)
            self.offer(denoised, allowance=_DENOISING_LOSS * resolution)
        changes = (
            completed,
            tidying.without_ignored_asks,
            tidying.without_idle_asks,
            tidying.replanned_with_ask_cost,
        )
        with suppress(NoValueError):  # the slopes of the table may have no digits left
            for change in changes:
                if (table := change(self.evaluation)) is not None:
                    self._adopt_if_harmless(table, _TIDYING_LOSS * resolution)

    def _adopt_if_harmless(self, table: PolicyTable, allowance: float) -> None:
        """Take a table unrepaired, if it is no further outside and loses at most an allowance."""
        assert self.evaluation
        with suppress(NoValueError):
            candidate = Evaluation(self.core, table, self.evaluation.visits)
            within = worst_excess(candidate) <= max(worst_excess(self.evaluation), 0)
            if within and candidate.reward + allowance >= self.reward:
                self.evaluation = candidate
