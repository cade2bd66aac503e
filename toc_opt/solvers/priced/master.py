"""The one master over prices: Dantzig-Wolfe column generation for limits on totals.

Totals are linear in a mixture of policies. So to maximise reward subject to ``use <= limits``:

1. At some prices, find a policy with much ``reward - prices @ use``. That is a *proposal*.
2. Mix the proposals so far, by the small LP of `master_lp`. Its multipliers are the next prices.

The caller supplies step 1, which may be exact or a local search. If it also proves a *ceiling* on
``reward - prices @ use``, then ``ceiling + prices @ limits`` bounds every policy within the limits.

Left alone, the multipliers swing widely, and then neither a local search nor a warm start is of
much use. So they are held in a box round the best prices yet, which widens while they press on it
(Marsten's boxstep). Once they are inside, they are pulled towards the prices of the least bound
(Wentges's smoothing) or, if there is no bound, the box narrows again.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.streams import Stream
from toc_opt.core.tolerances import REPAIR_TOLERANCE
from toc_opt.solvers.priced.master_lp import NO_WEIGHT, MasterSolution, best_mixture
from toc_opt.support.arrays import FloatArray, typical

_FIRST_RADIUS = 0.1
"""The half-width of the first box, as a share of the price."""

_LEAST_RADIUS = 0.05
"""The half-width to which a box may shrink, as a share of the price."""

_SMALL_PRICE = 0.01
"""In unit prices. The box round a lower price is as wide as that round this one."""

_WIDENING = 4.0
_WIDEST_RADIUS = 1e12
"""In unit prices. Beyond this, the reward is lost in the rounding of the priced use."""

_DETERRENT_PRICE = 1e7
"""In unit prices: a fine that no mixture pays if it can keep the row."""

_PULLS = (0.5, 0.0, 1e-7)
"""The pull towards the best prices, after each number of misses. The last stays a hair short of
the multipliers, where a loop may only just gain."""

_NO_GAIN = 1e-12
"""A proposal that beats the mixture by less than this share of its totals gains only rounding."""

_INSIDE = 1e-9
"""How far inside the limits to aim, as a share of the sizes, if rounding takes a mixture over."""

_SMALL_LIMIT = 1e-3
"""As a share of its row's size. The tolerance on a smaller limit is that on this one."""

_USUAL_STEPS = 10.0
"""A guess at the steps of an episode, which sets only the scale of the LP."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Proposal:
    """What the master knows of a policy. Callers subclass it to hold the policy itself.

    Attributes
    ----------
    totals : ndarray of shape (1 + rows,)
        The reward, and the use of each row.
    gross : ndarray of shape (1 + rows,), optional
        The totals if every amount counted as positive.
    prices, ceiling : optional
        No policy has ``reward - prices @ use`` above the ceiling.
    loop : bool
        Whether this is no policy but a flow round a loop, of which any amount can be added.
    """

    totals: FloatArray
    gross: FloatArray | None = None
    prices: FloatArray | None = None
    ceiling: float = math.inf
    loop: bool = False

    @property
    def reward(self) -> float:
        return float(self.totals[0])

    @property
    def use(self) -> FloatArray:
        return self.totals[1:]

    @property
    def sizes(self) -> FloatArray:
        return np.abs(self.totals) if self.gross is None else self.gross

    def bound(self, limits: FloatArray) -> float:
        """Return ``ceiling + prices @ limits``, which no policy within the limits beats."""
        if self.prices is None:
            return math.inf
        return self.ceiling + float(self.prices @ limits)


AnyProposal = TypeVar("AnyProposal", bound=Proposal)


class RestrictedMaster(Generic[AnyProposal]):
    """Mixes proposals within limits, and chooses the prices at which to seek the next.

    Parameters
    ----------
    limits : ndarray of shape (rows,)
    least_sizes : ndarray of shape (1 + rows,)
        The reward and each use are taken to be at least so large, whatever the proposals show.
    prices : ndarray of shape (rows,), optional
        The first to try; by default zero.
    radius : float or ndarray of shape (rows,), optional
        How far from those the next may be, in `unit_prices`; by default a tenth of the price.

    Attributes
    ----------
    proposals : list
    prices : ndarray of shape (rows,)
        The next to try.
    misses : int
        For how many rounds on end no proposal has improved on the best mixture.
    """

    def __init__(
        self,
        limits: FloatArray,
        least_sizes: FloatArray,
        prices: FloatArray | None = None,
        radius: FloatArray | float | None = None,
    ) -> None:
        self.limits = limits
        self.proposals: list[AnyProposal] = []
        self.prices = np.zeros(len(limits)) if prices is None else prices
        self.misses = 0
        self._least_sizes = np.maximum(least_sizes, np.append(0.0, np.abs(limits)))
        self._radius = radius

    @classmethod
    def for_core(
        cls, core: Core, prices: FloatArray | None = None
    ) -> "RestrictedMaster[AnyProposal]":
        """Return a master over the rows of a core."""
        criterion = core.criterion
        steps = criterion.steps or min(criterion.most_steps, _USUAL_STEPS)
        streams = [core.reward, *(row.stream for row in core.rows)]
        sizes = np.array([steps * _usual_amount(stream) for stream in streams])
        return cls(np.array([row.limit for row in core.rows]), sizes, prices)

    def rounds(
        self,
        respond: Callable[[FloatArray], Iterable[AnyProposal]],
        most: int,
        *,
        least_gain: float = 0.0,
    ) -> Iterator[MasterSolution]:
        """Yield the best mixture after each response to the prices, at most so many times.

        The rounds end early once no response gains `least_gain`. The caller stops when content.
        """
        last: MasterSolution | None = None
        for _ in range(most):
            new = list(respond(self.prices))
            self.proposals.extend(new)
            if last is not None and last.unhindered:
                helped = any(_improves(proposal, last, least_gain) for proposal in new)
                self.misses = 0 if helped else self.misses + 1
            last = self.reprice()
            if last is None:
                return
            yield last
            if self.misses >= len(_PULLS) or not len(self.limits):
                return

    def reprice(self) -> MasterSolution | None:
        """Solve the LP with prices in the box, and set the next prices and the next box."""
        unit_prices = self.unit_prices
        proven_prices = self._proven_prices()
        centre = self.prices if proven_prices is None else proven_prices
        price_scale = np.maximum(centre / unit_prices, _SMALL_PRICE)
        radius = _FIRST_RADIUS * price_scale if self._radius is None else self._radius

        low = np.maximum(centre - radius * unit_prices, 0.0)
        high = centre + radius * unit_prices
        if any(proposal.loop for proposal in self.proposals):
            low[:] = 0.0  # a loop may gain at all higher prices, which leaves the LP unbounded
        solution = self._mixed(self.limits, low, high)
        if solution is None:
            return None

        self.prices = solution.prices
        wider = np.minimum(_WIDENING * radius, _WIDEST_RADIUS)
        if proven_prices is None:
            step = np.abs(solution.prices - centre) / unit_prices
            least_radius = np.maximum(step, _LEAST_RADIUS * price_scale)
            radius = np.maximum(radius / 2, least_radius)
        elif solution.unhindered:
            pull = _PULLS[min(self.misses, len(_PULLS) - 1)]
            self.prices = solution.prices + pull * (proven_prices - solution.prices)
        self._radius = np.where(solution.pressed, wider, radius)
        return solution

    def _proven_prices(self) -> FloatArray | None:
        """Return the prices of the least bound, if there is one."""
        bounded = [x for x in self.proposals if x.bound(self.limits) < math.inf]
        if not bounded:
            return None
        return min(bounded, key=lambda proposal: proposal.bound(self.limits)).prices

    @property
    def bound(self) -> float:
        """The least of the bounds that the proposals give."""
        return min((proposal.bound(self.limits) for proposal in self.proposals), default=math.inf)

    @property
    def sizes(self) -> FloatArray:
        """How large the reward and each use typically are: the median over the policies."""
        sizes = self._least_sizes
        seen = [proposal.sizes for proposal in self.proposals if not proposal.loop]
        if seen:
            lower_median = np.sort(seen, axis=0)[(len(seen) - 1) // 2]
            sizes = np.maximum(sizes, lower_median)
        return np.where(sizes > 0, sizes, 1.0)

    @property
    def unit_prices(self) -> FloatArray:
        """For each row, the price at which its use would cost about as much as the reward."""
        sizes = self.sizes
        return np.asarray(sizes[0] / sizes[1:])

    def keeps_limits(self, totals: FloatArray) -> bool:
        """Return whether some totals keep every row, to rounding."""
        scale = np.maximum(np.abs(self.limits), _SMALL_LIMIT * self._least_sizes[1:])
        return bool((totals[1:] <= self.limits + REPAIR_TOLERANCE * scale).all())

    def best_mixture(self, tighter: FloatArray | float = 0.0) -> MasterSolution | None:
        """Return the LP's solution with no box, within limits that are `tighter` by so much."""
        fines = np.maximum(_DETERRENT_PRICE * self.unit_prices, _WIDENING * self.prices)
        return self._mixed(self.limits - tighter, low=np.zeros(len(fines)), high=fines)

    def feasible_weights(self, *, pure: bool = False) -> FloatArray | None:
        """Return the best weights that surely keep every row, with `pure` on a single proposal."""
        if not self.proposals:
            return None
        options = [self._best_single()]
        if len(self.limits) and not pure:
            options.append(self._checked_mixture())
        rewards = np.array([proposal.reward for proposal in self.proposals])
        feasible = [weights for weights in options if weights is not None]
        return max(feasible, key=lambda weights: float(weights @ rewards), default=None)

    def _best_single(self) -> FloatArray | None:
        rewards = [
            proposal.reward if self.keeps_limits(proposal.totals) else -math.inf
            for proposal in self.proposals
        ]
        if max(rewards) == -math.inf:
            return None
        weights = np.zeros(len(rewards))
        weights[np.argmax(rewards)] = 1.0
        return weights

    def _checked_mixture(self) -> FloatArray | None:
        totals = np.array([proposal.totals for proposal in self.proposals])
        for margin in (0.0, _INSIDE):
            solution = self.best_mixture(margin * self.sizes[1:])
            if solution is None:
                continue
            weights = np.where(solution.weights > NO_WEIGHT, solution.weights, 0.0)
            weights /= weights.sum()
            if self.keeps_limits(weights @ totals):
                return weights
        return None

    def _mixed(
        self, limits: FloatArray, low: FloatArray, high: FloatArray
    ) -> MasterSolution | None:
        totals = np.array([proposal.totals for proposal in self.proposals])
        is_policy = np.array([not proposal.loop for proposal in self.proposals])
        if not any(is_policy):
            return None
        return best_mixture(
            totals, is_policy=is_policy, limits=limits, sizes=self.sizes, low=low, high=high
        )


def _improves(proposal: Proposal, solution: MasterSolution, least_gain: float) -> bool:
    """Return whether a proposal's reduced cost is positive, so that the LP would take it."""
    net = np.append(1.0, -solution.prices)
    level = 0.0 if proposal.loop else net @ solution.totals
    rounding = _NO_GAIN * (np.abs(net) @ proposal.sizes)
    return bool(net @ proposal.totals - level > max(rounding, least_gain))


def _usual_amount(stream: Stream) -> float:
    amounts = [typical(part) for part in stream.parts if part is not None]
    return max(amounts, default=0.0) or 1.0
