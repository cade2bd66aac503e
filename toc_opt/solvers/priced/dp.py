"""The `dp` backend: dynamic programming for fresh problems, with their constraints priced."""

import math
from contextlib import nullcontext, suppress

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


def _may_ask_idly(mixture: Mixture) -> bool:
    """Return whether some column asks where acting alone is worth as much."""
    for column in mixture.columns:
        if column.worth is not None:
            asking = np.flatnonzero(column.strategy.query != NOBODY)
            own, alone = (
                column.worth[asking, column.strategy.query[asking]],
                column.worth[asking, NOBODY],
            )
            if (own - alone <= NO_GAIN * np.abs(own)).any():
                return True
    return False


def answer_of(pricing: Pricing, outcome: Outcome, name: str) -> Answer:
    """Return what an outcome claims."""
    core, mixture = pricing.core, outcome.mixture
    facts = {
        "bound": outcome.bound,
        "bound_source": SOURCE,
        "details": {"prices": len(pricing.columns)},
    }
    if outcome.bound == -math.inf:
        return Answer(stop="infeasible", formulation=name, **facts)  # type: ignore[arg-type]
    if mixture is None:  # cut short: the latest strategy may yet be repaired
        mixture = Mixture([[c for c in pricing.columns if not c.loop][-1]], np.ones(1))
    # Tidying takes several evaluations, and on a small problem settles ties between policies.
    large = len(core.states) > MANY_PLACES
    circulates = any(column.loop for column in mixture.columns)
    if core.criterion.average:
        circulates = not (large and mixture.joins_up)
    sound = outcome.mixture is not None and not circulates
    sound = sound and (large or not core.criterion.open_ended)
    pays = outcome.prices is not None and len(core.rows) == 1 and outcome.prices[0] > 0
    return Answer(
        stop=pricing.deadline.stop("converged" if outcome.mixture else "limit"),
        formulation=name,
        table=mixture.table(core),
        claimed=mixture.reward,
        prices=outcome.prices,
        visits=core.arrival.T @ mixture.visits,
        occupation=mixture.occupation(core) if circulates else None,
        tidy=sound
        and ((pays and core.rows[0].stream.by_query is not None) or not _may_ask_idly(mixture)),
        **facts,  # type: ignore[arg-type]
    )


def bound_at(core: Core, prices: FloatArray, deadline: Deadline, infeasible: bool = False) -> float:
    """Return the bound that any solver's prices prove, or with `infeasible` its certificate."""
    pricing = Pricing(core, deadline)
    with suppress(NoValueError):
        if infeasible:
            return -math.inf if pricing.rules_out(prices) else math.inf
        for factor in (1, 1 - 1e-7, 0):  # a hair beyond the right price, a loop gains
            if pricing.column_at(factor * prices, PRECISION).ceiling < math.inf:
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


def searched(search: PriceSearch, limit: float, gap: float) -> Outcome | None:
    """Return the outcome of a search of prices, unless column generation has to take over."""
    mix = search.solve(limit, gap)
    if mix is None:
        return None
    criterion = search.core.criterion
    if not (criterion.average or criterion.open_ended):
        return _random_in_one_state(search, mix, limit, gap)
    bound = search.bound_at(limit)
    if (
        bound - mix.mixture.reward > search.allowance(mix.mixture, gap)
        and not search.deadline.passed
    ):
        return None
    return Outcome(mix.mixture, np.array([mix.price]), bound)


def _random_in_one_state(
    search: PriceSearch, mix: TwoPolicyMix, limit: float, gap: float
) -> Outcome:
    """Narrow a mix to one state. If that opens the gap, nearer strategies are sought first."""
    allowance = search.allowance(mix.mixture, gap)
    while True:
        bound = search.bound_at(limit)
        narrow = narrowed(search, mix, limit).mixture
        # Where time ran out the gap is open anyway, and a small part of it may go.
        if narrow.reward >= min(bound - allowance, mix.mixture.reward - allowance / 10):
            return Outcome(narrow, np.array([mix.price]), bound)
        if gap <= PRECISION or search.deadline.passed:
            return Outcome(mix.mixture, np.array([mix.price]), bound)
        gap = max(gap / 10, PRECISION)
        mix = search.solve(limit, gap) or mix


def solve(task: Task) -> Answer:
    """Return the optimal policy.

    Under one constraint, with a discount or a horizon, it randomises in at most one state.
    """
    task.settings.counts("dp")
    core = task.core
    gap = PRECISION if _exact_for_little_more(core) else gap_for(core, task.settings.gap)
    search = PriceSearch(core, task.settings.deadline, task.keep)
    try:
        with nullcontext() if len(core.states) <= MANY_PLACES else one_blas_thread():
            if searchable(core) and (outcome := searched(search, core.rows[0].limit, gap)):
                return answer_of(search, outcome, "price search")
            return answer_of(search, ColumnGeneration(search, gap).solve(), "column generation")
    except NoValueError as error:
        return Answer(stop="failed", formulation="column generation", message=str(error))
