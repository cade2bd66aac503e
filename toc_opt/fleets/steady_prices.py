"""One price for each human over all steps. The master's proposals are a policy for each kind."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from toc_opt.deadline import Deadline
from toc_opt.fleets.priced_unit import PricedUnit, SteadyOptimum
from toc_opt.solvers.priced.master import Proposal, RestrictedMaster
from toc_opt.support.arrays import FloatArray
from toc_opt.support.parallel import results_in_order

_ROUNDS = 12
_ROUNDS_PER_HUMAN = 10

_FIRST_RADIUS = 0.02
"""With no guess at the prices, in unit prices. An ask seldom gains more of a step's reward."""

_ROUNDING = 1e-8
"""A gap of this share of the bound is the precision to which the kinds are solved."""


@dataclass(frozen=True, eq=False, kw_only=True)
class _Response(Proposal):
    optima: list[SteadyOptimum]


class SteadyPrices(NamedTuple):
    """The prices of the least bound, and each kind's optimum at them.

    The ceiling is a total over the units. The visits, of shape (places, queries) for one unit of
    each kind, are those of the best mixture of policies, which keeps the limits.
    """

    prices: FloatArray
    ceiling: float
    optima: list[SteadyOptimum]
    visits: list[FloatArray]


class _Job(NamedTuple):
    kind: PricedUnit
    prices: FloatArray
    start: FloatArray | None
    guess: FloatArray | None


def _solved(job: _Job, deadline: Deadline) -> SteadyOptimum:
    return job.kind.steady(job.prices, deadline, start=job.start, guess=job.guess)


def steady_prices(
    kinds: Sequence[PricedUnit],
    limits: FloatArray,
    deadline: Deadline,
    executor: Executor | None,
    *,
    first: FloatArray,
    gap: float,
    starts: Sequence[FloatArray] | None = None,
) -> SteadyPrices:
    """Minimise ``sum of count * ceiling(prices) + prices @ limits``.

    The `first` prices are tried even if time is up, and are kept if the limits are infinite.

    Parameters
    ----------
    limits : ndarray of shape (humans,)
        On the discounted asks of all units.
    gap : float
        The search ends within this share of what the limits are worth at the prices.
    starts : sequence of ndarray of shape (places,), optional
        Where a unit of each kind is, in place of its own start.
    """
    counts = np.array([kind.unit.count for kind in kinds], dtype=float)
    responses: list[_Response] = []

    def respond(prices: FloatArray) -> list[_Response]:
        jobs = [
            _Job(
                kind,
                prices,
                start=None if starts is None else starts[at],
                guess=responses[-1].optima[at].values if responses else None,
            )
            for at, kind in enumerate(kinds)
        ]
        optima = list(results_in_order(_solved, jobs, deadline, executor))
        if len(optima) < len(jobs) and responses:
            return []
        optima += [_solved(job, deadline) for job in jobs[len(optima) :]]
        responses.append(_response(kinds, counts, prices, optima))
        return responses[-1:]

    opening = respond(first)
    least = opening[0]
    weights = np.ones(1)
    if np.isfinite(limits).all():
        radius = None if first.any() else _FIRST_RADIUS
        master = RestrictedMaster[_Response](limits, least.sizes, first, radius)
        most = _ROUNDS + _ROUNDS_PER_HUMAN * len(limits)
        for mixture in master.rounds(lambda at: respond(at) if master.proposals else opening, most):
            weights = mixture.weights
            least = min(responses, key=lambda response: response.bound(limits))
            allowed = gap * float(mixture.prices @ limits) + _ROUNDING * abs(master.bound)
            settled = mixture.feasible and master.bound - mixture.reward <= allowed
            if settled or deadline.passed:
                break

    mixed = list(zip(weights.tolist(), responses, strict=False))
    visits = [
        np.sum([weight * each.optima[at].visits for weight, each in mixed if weight], axis=0)
        for at in range(len(kinds))
    ]
    assert least.prices is not None
    return SteadyPrices(least.prices, least.ceiling, least.optima, visits)


def _response(
    kinds: Sequence[PricedUnit], counts: FloatArray, prices: FloatArray, optima: list[SteadyOptimum]
) -> _Response:
    """Return the totals over the fleet of each kind's optimum. A kind of no units adds nothing."""
    totals = [
        [best.reward, *kind.asks(best.visits.sum(axis=0), len(prices))]
        for kind, best in zip(kinds, optima, strict=True)
    ]
    ceilings = np.where(counts > 0, [best.ceiling for best in optima], 0.0)
    return _Response(
        totals=counts @ np.array(totals),
        gross=counts @ np.abs(totals),
        prices=prices,
        ceiling=float(counts @ ceilings),
        optima=optima,
    )
