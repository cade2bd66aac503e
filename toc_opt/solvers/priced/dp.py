"""The `dp` backend: dynamic programming for fresh problems, with their constraints priced."""

import math
from contextlib import nullcontext, suppress
from dataclasses import replace

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.optimum import NO_GAIN, PRECISION
from toc_opt.core.queries import NOBODY
from toc_opt.core.rough_iteration import MANY_PLACES
from toc_opt.deadline import Deadline
from toc_opt.errors import NoValueError
from toc_opt.solvers.interface import Answer, Task
from toc_opt.solvers.priced.columns import SOURCE, Mixture
from toc_opt.solvers.priced.generation import ColumnGeneration, Outcome
from toc_opt.solvers.priced.price_search import PriceSearch, searchable
from toc_opt.solvers.priced.pricing import Pricing
from toc_opt.solvers.priced.two_policies import TwoPolicyMix, narrowed
from toc_opt.support.arrays import FloatArray
from toc_opt.support.parallel import one_blas_thread

_WIDEST_GAP = 1e-4
"""A wider gap would save little time."""

_FEW_ENTRIES = 30_000
"""Up to this size, a whole solve takes about a hundredth of a second."""

_INSIDE_GAP = 0.95
"""The share of the gap to use, which leaves room for the checker's own rounding."""

_SHARES_OF_PRICES = (1.0, 1 - 1e-7, 0.0)
"""Tried in turn on another solver's prices. A hair beyond the right price, a loop gains."""

_OPEN_GAP_LOSS = 0.1
"""Where the gap is open anyway, narrowing a mix may lose this share of the allowance."""


def _may_ask_idly(mixture: Mixture) -> bool:
    """Return whether some column asks where acting alone is worth as much."""
    for column in mixture.columns:
        if column.worth is None:
            continue
        asking = np.flatnonzero(column.policy.query != NOBODY)
        with_advice = column.worth[asking, column.policy.query[asking]]
        alone = column.worth[asking, NOBODY]
        if (with_advice - alone <= NO_GAIN * np.abs(with_advice)).any():
            return True
    return False


def _may_circulate(core: Core, mixture: Mixture) -> bool:
    """Return whether part of a mixture's flow may go round where the start does not lead."""
    if core.criterion.average:
        return not (len(core.states) > MANY_PLACES and mixture.joins_up)
    return any(column.loop for column in mixture.columns)


def _is_tidy(core: Core, outcome: Outcome) -> bool:
    """Return whether an outcome that does not circulate can be checked with no repair."""
    if outcome.mixture is None:
        return False
    # Tidying takes several evaluations, and on a small problem settles ties between policies.
    if core.criterion.open_ended and len(core.states) <= MANY_PLACES:
        return False
    one_limit_on_asks = len(core.rows) == 1 and core.rows[0].stream.by_query is not None
    multipliers = outcome.multipliers
    asks_have_a_price = one_limit_on_asks and multipliers is not None and multipliers[0] > 0
    return asks_have_a_price or not _may_ask_idly(outcome.mixture)


def answer_of(pricing: Pricing, outcome: Outcome, name: str) -> Answer:
    """Return what an outcome claims."""
    core = pricing.core
    bare = Answer(
        stop="infeasible",
        formulation=name,
        bound=outcome.bound,
        bound_source=SOURCE,
        details={"prices": len(pricing.columns)},
    )
    if outcome.bound == -math.inf:
        return bare
    mixture = outcome.mixture
    if mixture is None:  # cut short: the latest policy may yet be repaired
        policies = [column for column in pricing.columns if not column.loop]
        mixture = Mixture(policies[-1:], np.ones(1))
    circulates = _may_circulate(core, mixture)
    return replace(
        bare,
        stop=pricing.deadline.stop("converged" if outcome.mixture else "limit"),
        table=mixture.table(core),
        claimed=mixture.reward,
        multipliers=outcome.multipliers,
        prices=outcome.prices,
        visits=core.arrival.T @ mixture.visits,
        occupation=mixture.occupation(core) if circulates else None,
        tidy=not circulates and _is_tidy(core, outcome),
    )


def bound_at(core: Core, prices: FloatArray, deadline: Deadline, infeasible: bool = False) -> float:
    """Return the bound that any solver's prices prove, or with `infeasible` its certificate."""
    pricing = Pricing(core, deadline)
    with suppress(NoValueError):  # then these prices prove nothing, and the bound is infinite
        if infeasible:
            return -math.inf if pricing.rules_out(prices) else math.inf
        for share in _SHARES_OF_PRICES:
            if pricing.column_at(share * prices, PRECISION).ceiling < math.inf:
                break
    return pricing.bound(np.array([row.limit for row in core.rows]))


def gap_for(core: Core, asked: float) -> float:
    """Return the gap to close: to rounding where that is cheap, and else just inside `asked`."""
    if len(core.states) <= MANY_PLACES:
        return PRECISION
    return max(_INSIDE_GAP * min(asked, _WIDEST_GAP), PRECISION)


def _exact_for_little_more(core: Core) -> bool:
    """Return whether an exact price would take only milliseconds more than a near one."""
    criterion = core.criterion
    plain = len(core.rows) <= 1 and not criterion.average and not criterion.open_ended
    return plain and core.moves.nnz + core.says.size <= _FEW_ENTRIES


def _searched(search: PriceSearch, limit: float, gap: float) -> Outcome | None:
    """Return the outcome of a search of prices, unless column generation has to take over."""
    mix = search.solve(limit, gap)
    if mix is None:
        return None
    criterion = search.core.criterion
    if not (criterion.average or criterion.open_ended):
        return _random_in_one_state(search, mix, limit, gap)
    bound = search.bound_at(limit)
    is_open = bound - mix.mixture.reward > search.allowance(mix.mixture, gap)
    if is_open and not search.deadline.passed:
        return None
    return Outcome.at_price(mix.mixture, bound, search.price(mix, limit, gap))


def _random_in_one_state(
    search: PriceSearch, mix: TwoPolicyMix, limit: float, gap: float
) -> Outcome:
    """Narrow a mix to one state. If that opens the gap, nearer policies are sought first."""
    allowance = search.allowance(mix.mixture, gap)
    while True:
        bound = search.bound_at(limit)
        price = search.price(mix, limit, gap)
        narrow = narrowed(search, mix, limit).mixture
        enough = min(bound - allowance, mix.mixture.reward - _OPEN_GAP_LOSS * allowance)
        if narrow.reward >= enough:
            return Outcome.at_price(narrow, bound, price)
        if gap <= PRECISION or search.deadline.passed:
            return Outcome.at_price(mix.mixture, bound, price)
        gap = max(gap / 10, PRECISION)
        mix = search.solve(limit, gap) or mix


def solve(task: Task) -> Answer:
    """Return the optimal policy.

    Under one constraint, with a discount or a horizon, it randomises in at most one state.
    """
    task.settings.checked_options("dp")
    core = task.core
    gap = PRECISION if _exact_for_little_more(core) else gap_for(core, task.settings.gap)
    search = PriceSearch(core, task.settings.deadline, task.keep)
    try:
        with nullcontext() if len(core.states) <= MANY_PLACES else one_blas_thread():
            if searchable(core):
                outcome = _searched(search, core.rows[0].limit, gap)
                if outcome is not None:
                    return answer_of(search, outcome, "price search")
            outcome = ColumnGeneration(search, gap).solve()
            return answer_of(search, outcome, "column generation")
    except NoValueError as error:
        return Answer(stop="failed", formulation="column generation", message=str(error))
