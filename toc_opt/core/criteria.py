"""How the amounts of single steps add up to a total."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from toc_opt.chains.copies import StagedChain
from toc_opt.chains.long_run import LongRun
from toc_opt.chains.resolvent import Ranks, Resolvent
from toc_opt.support.arrays import FloatArray, Sparse

Chain: TypeAlias = Resolvent | LongRun | StagedChain
"""A policy's Markov chain, which gives `values` and `visits` under a criterion."""

WELL_CONDITIONED_STEPS = 1e4
"""A solve loses about log10(steps) digits. Past this, it is refined."""


@dataclass(frozen=True)
class Criterion:
    """Discounted, until the end of the episode, or the long-run average.

    Attributes
    ----------
    discount : float
        Gamma, which is 1 for the average.
    longest : float
        A bound on the steps from any point, where a horizon or a search has given one.
    steps : float, optional
        The discounted steps from the start, where every policy takes the same.
    """

    discount: float
    average: bool = False
    longest: float = math.inf
    steps: float | None = None

    @property
    def most_steps(self) -> float:
        """A bound on the discounted steps, which is infinite where a policy might never end."""
        if self.average:
            return 1.0
        return min(self.longest, math.inf if self.discount == 1 else 1 / (1 - self.discount))

    @property
    def open_ended(self) -> bool:
        """Whether totals run until an end that some policies may never reach."""
        return self.most_steps == math.inf

    def worth_of_residual(self, residual: Any) -> Any:
        """Return the most that a policy earns from at most `residual` a step (Bellman's bound)."""
        if self.steps is not None:
            return residual * self.steps
        return np.where(residual > 0, self.most_steps, 0.0) * residual

    @property
    def may_lose_digits(self) -> bool:
        """Whether a chain may take so many steps that its solves must be guarded."""
        return self.most_steps > WELL_CONDITIONED_STEPS

    def chain(
        self,
        moves: Sparse,
        ending: Callable[[], FloatArray],
        *,
        like: Chain | None = None,
        ranks: Ranks = list,
        visits: FloatArray | None = None,
    ) -> Resolvent | LongRun:
        """Return the solver for a chain, given a way to get each row's chance of ending.

        The rest only save time: a chain `like` it, `ranks` of its points along its flow,
        and a guess at its `visits`.
        """
        if self.average:
            return LongRun(
                moves,
                like=None if isinstance(like, StagedChain) else like,
                shares=visits,
                ranks=ranks,
            )
        leak = ending() if self.may_lose_digits else None
        similar = like if isinstance(like, Resolvent) else None
        return Resolvent(moves, self.discount, like=similar, leak=leak, ranks=ranks)
