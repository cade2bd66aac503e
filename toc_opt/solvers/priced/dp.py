"""The `dp` backend: dynamic programming for fresh problems, with their constraints priced."""

import math
from contextlib import nullcontext, suppress

import numpy as np

from toc_opt.arrays import FloatArray
from toc_opt.core.core import Core
from toc_opt.core.policy_iteration import PRECISION
from toc_opt.core.queries import NOBODY
from toc_opt.deadline import Deadline
from toc_opt.errors import NoValueError
from toc_opt.parallel import one_blas_thread
from toc_opt.solvers.interface import Answer, Task
from toc_opt.solvers.priced.columns import Mixture, Pricing
from toc_opt.solvers.priced.generation import ColumnGeneration, Outcome
from toc_opt.solvers.priced.price_search import PriceSearch, searchable

SOURCE = "Bellman residuals at the prices of the constraints"
MOST_EXACT_STATES = 300
"""Up to this size, many constraints and whole frontiers are solved to rounding error too."""


def _may_ask_idly(mixture: Mixture) -> bool:
    """Return whether some column asks where acting alone is worth as much."""
    for column in mixture.columns:
        if column.worth is not None:
            asking = np.flatnonzero(column.strategy.query != NOBODY)
            own, alone = (
                column.worth[asking, column.strategy.query[asking]],
                column.worth[asking, NOBODY],
            )
            if (own - alone <= 1e-12 * np.abs(own)).any():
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
    circulates = core.criterion.average or any(column.loop for column in mixture.columns)
    pays = outcome.prices is not None and len(core.rows) == 1 and outcome.prices[0] > 0
    sound = outcome.mixture is not None and not circulates and not core.criterion.open_ended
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


def solve(task: Task) -> Answer:
    """Return the optimal policy. Under one constraint, it randomises in at most one state."""
    task.settings.counts("dp")
    core, small = task.core, len(task.core.states) <= MOST_EXACT_STATES
    search = PriceSearch(core, task.settings.deadline)
    try:
        with nullcontext() if small else one_blas_thread():
            if searchable(core) and (mix := search.solve(limit := core.rows[0].limit, PRECISION)):
                outcome = Outcome(
                    search.narrowed(mix, limit).mixture,
                    np.array([mix.slope]),
                    search.bound_at(limit),
                )
                return answer_of(search, outcome, "price search")
            tolerance = (
                PRECISION
                if small or not core.rows
                else max(0.9 * min(task.settings.gap, 1e-4), PRECISION)
            )
            return answer_of(search, ColumnGeneration(search).solve(tolerance), "column generation")
    except NoValueError as error:
        return Answer(stop="failed", formulation="column generation", message=str(error))
