"""Bounds on what a choice of sites can earn, each from a few MDPs with no constraints.

Charge each closed ask a *toll*, just what it would gain over the best open choice. Call the reward
less those tolls ``base(x)``, and the tolls that site j would lift ``lifted[j](x)``. With a set S
of at most m sites opened, every policy x has

    reward(x) <= base(x) + sum over S of lifted[j](x)
              =  (1 - |S| / m) * base(x) + sum over S of (base(x) + m * lifted[j](x)) / m

Maximising each term apart gives ``reward <= max base + sum over S of gain[j]``, where

    gain[j] = (max (base + m * lifted[j]) - max base) / m

This is a Lagrangian decomposition. A big-M row supposes that steering the process to a site is
free, whereas here each site pays for a share of it. The bound holds for any tolls that are not
negative, and at any prices of the problem's own limits.
"""

from dataclasses import dataclass

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.mdp_solver import optimise
from toc_opt.core.optimum import Optimum
from toc_opt.core.queries import NOBODY
from toc_opt.core.streams import priced
from toc_opt.solvers.extended.links import on_asks
from toc_opt.solvers.extended.sites import Choice, Sites
from toc_opt.solvers.priced.pricing import Pricing
from toc_opt.solvers.settings import Settings
from toc_opt.support.arrays import BoolArray, FloatArray

_SOLVING_SHARE = 0.05
"""The share of the gap that one MDP's solve may leave. A cut adds up the errors of about two."""


@dataclass(frozen=True, eq=False)
class Cut:
    """``score <= constant + slopes @ z``, within the choice for which it was made.

    Attributes
    ----------
    free : int
        How many sites were free in that choice.
    """

    constant: float
    slopes: FloatArray
    free: int


class SiteBounds:
    """Solves the MDP at given prices of the core's limits, with charges on its asks.

    Attributes
    ----------
    solves : int
        How many MDPs have been solved.
    """

    def __init__(self, core: Core, sites: Sites, settings: Settings) -> None:
        self.core = core
        self.sites = sites
        self.deadline = settings.deadline
        self.tolerance = Pricing(core, self.deadline).tolerance_for(_SOLVING_SHARE * settings.gap)
        self.solves = 0
        self._last: Optimum | None = None
        self.set_prices(np.zeros(len(core.rows)))

    def set_prices(self, prices: FloatArray) -> None:
        self._reward, for_limits = priced(self.core.reward, self.core.rows, prices)
        self._constant = for_limits + self.sites.constant
        # No ask can gain more than the difference between two values.
        self._prohibitive = 2 * self._reward.largest * self.core.step_limit.steps

    def _solved(self, charges: FloatArray, near: Optimum | None) -> Optimum:
        self.solves += 1
        reward = self._reward + on_asks(self.core, -charges)
        guess = None if near is None else near.values
        return optimise(
            self.core.mdp, reward, self.deadline, self.tolerance, guess=guess, last=near
        )

    def _with_open(self, opened: BoolArray) -> tuple[Optimum, FloatArray]:
        """Return the optimum with some sites open, and each ask's worth if it were not charged."""
        charges = np.where(self.sites.closed_asks(opened), self._prohibitive, 0.0)
        best = self._solved(charges, self._last)
        self._last = best
        asking = best.backup.worth[:, NOBODY + 1 :]
        return best, asking + charges.reshape(asking.shape)

    def with_all_open(self, choice: Choice) -> float:
        """Return a bound on the score, from opening every possible site."""
        best, _ = self._with_open(choice.possible)
        worth = self.sites.worth
        of_free_sites, _ = self.sites.most(choice, worth)
        return float(best.bound + self._constant + worth @ choice.sure + of_free_sites)

    def estimates(self, opened: BoolArray) -> FloatArray:
        """Return what each site's asks would gain, if the visits stayed as they are."""
        best, asking = self._with_open(opened)
        gains = np.maximum(asking - best.backup.worth[:, [NOBODY]], 0)
        visits = best.chain.visits(self.core.mdp.start)
        return np.asarray(self.sites.covers @ (visits[:, None] * gains).ravel())

    def cut(self, choice: Choice) -> Cut | None:
        """Return the bound of this module's docstring, unless the time runs out."""
        sites = self.sites
        best, asking = self._with_open(choice.sure)
        advantages = np.maximum(asking - best.backup.worth.max(axis=1, keepdims=True), 0).ravel()
        closed = sites.closed_asks(choice.possible)
        undecided = sites.closed_asks(choice.sure) & ~closed
        tolls = np.where(undecided, advantages, 0.0)
        charges = tolls + self._prohibitive * closed
        base = self._solved(charges, best)

        most_opened = max(sites.most_opened(choice), 1)
        gains = np.zeros(len(sites.worth))
        for site in np.flatnonzero(choice.free & (sites.covers @ tolls > 0)):
            if self.deadline.passed:
                return None
            covered = sites.covers.indices[slice(*sites.covers.indptr[site : site + 2])]
            lifted = charges.copy()
            lifted[covered] -= most_opened * tolls[covered]
            gains[site] = max(self._solved(lifted, base).bound - base.bound, 0) / most_opened
        return Cut(base.bound + self._constant, gains + sites.worth, int(choice.free.sum()))
