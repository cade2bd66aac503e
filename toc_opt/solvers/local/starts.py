"""Tables for a local search to start from."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.evaluation import PolicyTable
from toc_opt.core.mdp_solver import optimise
from toc_opt.core.queries import NOBODY
from toc_opt.core.rough_iteration import LONG_SIGHT, MANY_PLACES
from toc_opt.errors import NoValueError
from toc_opt.support.arrays import FloatArray, one_hot
from toc_opt.support.overtime import checkpoint

_CONCENTRATIONS = (1.0, 0.3, 0.1)
"""The Dirichlet parameter of each start in turn. The lower, the nearer to a corner it is drawn."""

_LEAST_WEIGHT = 1e-3
"""Added to what is drawn, so that no choice and no parameter of a draw is zero."""

_PULLS = (0.99, 0.7, 0.9)
"""How much of each start in turn follows the plan that would be best for a fresh hidden value."""

_PLAN_TOLERANCE = 1e-3
"""That plan only has to head the right way."""


def as_if_fresh(core: Core) -> Core:
    """Return the core in which each state's hidden value is drawn afresh, from its usual belief."""
    if core.fresh:
        return core
    in_dead_state = (core.by_state @ core.live == 0)[core.pair_state]
    weights = core.usual_belief * (core.live | in_dead_state)
    draw = weights / (core.by_state @ weights)[core.pair_state]
    initial = (core.by_state @ core.initial)[core.pair_state] * draw
    checkpoint()
    moves = sparse.csr_array(core.transition @ core.by_state.T)
    return replace(core, draw=draw, initial=initial, moves=moves)


def cautious(core: Core) -> Core:
    """Return the core without the choices that risk never ending at any hidden value.

    A step into those has no value, and would stall a search. If no start is left, all stay open.
    """
    if core.fresh or not core.criterion.open_ended:
        return core
    fresh = as_if_fresh(core)
    safe, can_end = fresh.mdp.ending_surely
    if safe is fresh.mdp or fresh.start[~can_end].any():
        return core
    return replace(core, open_query=safe.open_query, open_action=np.asarray(safe.open_action))


def starting_table(core: Core, seed: int = 0, number: int = 0) -> PolicyTable:
    """Return a start: the first chooses evenly, and the others at random, often near a corner."""
    table = _even_table(core) if number == 0 else _random_table(core, seed, number)
    if _needs_a_plan(core, number):
        with suppress(NoValueError):
            return _pulled_to_plan(core, table, _PULLS[number % len(_PULLS)])
    return table


def _even_table(core: Core) -> PolicyTable:
    asking = np.full((len(core.states), 1), _allowed_share(core))
    return _table_of(core, asking, whom=np.ones(1), act=np.ones(core.shape))


def _random_table(core: Core, seed: int, number: int) -> PolicyTable:
    """Return a random table whose chance of asking has the allowed share as its mean."""
    random = np.random.default_rng([seed, number])
    concentration = _CONCENTRATIONS[number % len(_CONCENTRATIONS)]
    act = random.gamma(concentration, size=core.shape) + _LEAST_WEIGHT
    whom = random.gamma(concentration, size=core.open_query.shape) + _LEAST_WEIGHT
    share = _allowed_share(core)
    for_asking = 2 * concentration * share + _LEAST_WEIGHT
    against_asking = 2 * concentration * (1 - share) + _LEAST_WEIGHT
    asking = random.beta(for_asking, against_asking, size=(len(core.states), 1))
    return _table_of(core, asking, whom=whom, act=act)


def _allowed_share(core: Core) -> float:
    """Return the least limit on a share of asks."""
    limits = [own.limit for own in core.constraints if own.per and own.amount.by_query is not None]
    return min(limits, default=1.0)


def _table_of(core: Core, asking: FloatArray, *, whom: FloatArray, act: FloatArray) -> PolicyTable:
    """Return the table with a chance of asking in each state, and weights on humans and actions."""
    is_human = np.arange(len(core.queries)) != NOBODY
    weights = whom * is_human
    human_shares = weights / weights.sum(axis=-1, keepdims=True)
    return PolicyTable.of(core, np.where(is_human, asking * human_shares, 1 - asking), act)


def _needs_a_plan(core: Core, number: int) -> bool:
    """Return whether a random walk would all but never end, or come to where the rewards are."""
    criterion = core.criterion
    is_large = len(core.states) > MANY_PLACES
    if criterion.average:
        return is_large or number % len(_PULLS) == 0
    return criterion.open_ended or (is_large and criterion.most_steps > LONG_SIGHT)


def _pulled_to_plan(core: Core, table: PolicyTable, pull: float) -> PolicyTable:
    plan = optimise(as_if_fresh(core).mdp, core.reward, tolerance=_PLAN_TOLERANCE)
    planned = one_hot(plan.weights.policy.action, core.shape[2])
    return PolicyTable(table.ask, pull * planned + (1 - pull) * table.act)
