"""The least bound that an MDP gives on a core, over the prices of the core's constraints."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from toc_opt.core.backups import DeterministicPolicy
from toc_opt.core.core import Core
from toc_opt.core.mdp import Mdp
from toc_opt.core.mdp_solver import optimise
from toc_opt.core.optimum import Optimum
from toc_opt.core.streams import Stream, priced
from toc_opt.deadline import Deadline
from toc_opt.errors import NoValueError
from toc_opt.solvers.bounds.driver import Bound
from toc_opt.solvers.priced.master import Proposal, RestrictedMaster
from toc_opt.support.arrays import FloatArray
from toc_opt.support.work import CALL_WORK

_PRICE_ROUNDS = 12
_PRICE_ROUNDS_PER_ROW = 8
_PRICE_GAP = 1e-6
"""The search for prices ends when a mixture is within this share of the bound, or the allowance."""

_FINEST_TOLERANCE = 1e-9
_ROUGHEST_TOLERANCE = 1e-5
_MOST_COUNTED_STEPS = 1e3
"""An MDP is solved to the allowance, as a share of the largest reward over up to so many steps."""

_VISITS_TOLERANCE = 1e-7
"""Visits only steer the prices, so no bound rests on them."""

_PASSES_PER_SOLVE = 40
_CALLS_PER_SOLVE = 1200
"""The typical work of one solve of an MDP with its visits, in passes over its arrays."""


@dataclass(frozen=True, eq=False)
class PricedPolicy:
    """The MDP's best policy at some prices, and its visits to each place."""

    policy: DeterministicPolicy
    visits: FloatArray


class PricedMdp:
    """Responds to prices with the optimum of an MDP, and keeps the least bound that they give.

    Parameters
    ----------
    on_mdp : callable
        Turns a stream of the core into one of the MDP.
    allowance : callable
        Gives an amount of reward that is not worth any work.
    keeps_policies : bool
        Whether `mixed_policies` will be wanted.
    """

    def __init__(
        self,
        core: Core,
        mdp: Mdp,
        on_mdp: Callable[[Stream], Stream],
        deadline: Deadline,
        allowance: Callable[[], float],
        *,
        keeps_policies: bool = False,
    ) -> None:
        self._core = core
        self._mdp = mdp
        self._deadline = deadline
        self._allowance = allowance
        self._keeps_policies = keeps_policies
        self._reward = on_mdp(core.reward)
        self._rows = [replace(row, stream=on_mdp(row.stream)) for row in core.rows]
        streams = [self._reward, *(row.stream for row in self._rows)]
        self._payoffs = [mdp.payoff(stream) for stream in streams]
        self._last: Optimum | None = None
        self._solves = 0
        self._least = math.inf
        self._had_no_value = False
        self._policies: list[PricedPolicy] = []
        self._weights = np.zeros(0)
        self.best_prices = np.zeros(len(core.rows))

    def bounds(self, prices: FloatArray, source: str) -> Iterator[Bound]:
        """Yield the least bound after each of the prices that the master tries, from these on."""
        self.best_prices = prices
        master = RestrictedMaster[Proposal].for_core(self._core, prices)
        most_rounds = _PRICE_ROUNDS + _PRICE_ROUNDS_PER_ROW * len(prices)
        for mixture in master.rounds(self._respond, most_rounds):
            self._weights = mixture.weights
            yield Bound(self._least, source, self._new_work())
            close_enough = self._allowance() + _PRICE_GAP * abs(self._least)
            settled = mixture.feasible and self._least - mixture.reward <= close_enough
            if settled or self._had_no_value:
                break
        else:  # the last response may have given a bound and no mixture
            yield Bound(self._least, source, self._new_work())

    def mixed_policies(self) -> list[PricedPolicy]:
        """Return the policies of the master's last mixture."""
        return [self._policies[at] for at in np.flatnonzero(self._weights).tolist()]

    def _respond(self, prices: FloatArray) -> list[Proposal]:
        """Return the best policy at some prices, unless there is no use for it."""
        deadline = self._deadline
        lagrangian, constant = priced(self._reward, self._rows, prices)
        self._solves += 1
        try:
            best = optimise(self._mdp, lagrangian, deadline, self._tolerance(), last=self._last)
            self._last = best
            if best.bound + constant < self._least:
                self._least = best.bound + constant
                self.best_prices = prices
            if not (self._rows or self._keeps_policies) or deadline.passed:
                return []
            visits = best.chain.visits(self._mdp.start, tolerance=_VISITS_TOLERANCE)
        except NoValueError:
            self._had_no_value = True
            return []
        if self._keeps_policies:
            self._policies.append(PricedPolicy(best.weights.policy, visits))
        totals = np.array([visits @ best.weights.earned(payoff) for payoff in self._payoffs])
        return [Proposal(totals=totals, prices=prices, ceiling=best.bound)]

    def _new_work(self) -> float:
        """Return the work of the solves since the last call."""
        entries = self._mdp.moves.nnz + math.prod(self._mdp.shape)
        work = self._solves * (_PASSES_PER_SOLVE * entries + _CALLS_PER_SOLVE * CALL_WORK)
        self._solves = 0
        return float(work)

    def _tolerance(self) -> float:
        core = self._core
        size = core.reward.largest * min(core.criterion.most_steps, _MOST_COUNTED_STEPS)
        share = self._allowance() / (size or 1.0)
        return float(np.clip(share, _FINEST_TOLERANCE, _ROUGHEST_TOLERANCE))
