"""Policies for a local search to start from."""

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
from toc_opt.support.arrays import one_hot
from toc_opt.support.overtime import checkpoint

_PLAN_TOLERANCE = 1e-3
_PULLS = (0.99, 0.7, 0.9)
"""How much of each start in turn follows the plan that would be best for a fresh hidden value."""


def as_if_fresh(core: Core) -> Core:
    """Return the core in which each state's hidden value is drawn afresh, from its usual belief."""
    if core.fresh:
        return core
    weights = core.usual_belief * (core.live | (core.by_state @ core.live == 0)[core.pair_state])
    draw = weights / (core.by_state @ weights)[core.pair_state]
    initial = (core.by_state @ core.initial)[core.pair_state] * draw
    checkpoint()
    return replace(
        core,
        draw=draw,
        initial=initial,
        moves=sparse.csr_array(core.transition @ core.by_state.T),
    )


def cautious(core: Core) -> Core:
    """Return the core without the choices that risk never ending at any hidden value.

    A step into those has no value, and would stall a search. If no start is left, all stay open.
    """
    if core.fresh or not core.criterion.open_ended:
        return core
    fresh = as_if_fresh(core)
    safe, hopeful = fresh.mdp.ending_surely
    if safe is fresh.mdp or fresh.start[~hopeful].any():
        return core
    return replace(core, open_query=safe.open_query, open_action=np.asarray(safe.open_action))


def starting_table(core: Core, seed: int = 0, number: int = 0) -> PolicyTable:
    """Return a start: the first chooses evenly, and the others at random, often near a corner."""
    shares = [c.limit for c in core.constraints if c.per and c.amount.by_query is not None]
    share, humans = min(shares, default=1.0), np.arange(len(core.queries)) != NOBODY
    asking, whom, act = np.full((len(core.states), 1), share), np.ones(1), np.ones(core.shape)
    if number:
        random, sharpness = np.random.default_rng([seed, number]), (1.0, 0.3, 0.1)[number % 3]
        act, whom = (
            random.gamma(sharpness, size=shape) + 1e-3
            for shape in (core.shape, core.open_query.shape)
        )
        asking = random.beta(
            2 * sharpness * share + 1e-3, 2 * sharpness * (1 - share) + 1e-3, asking.shape
        )
    whom = whom * humans / np.sum(whom * humans, axis=-1, keepdims=True)
    table = PolicyTable.of(core, np.where(humans, asking * whom, 1 - asking), act)
    if _needs_a_plan(core, number):
        with suppress(NoValueError):
            plan = optimise(as_if_fresh(core).mdp, core.reward, tolerance=_PLAN_TOLERANCE)
            planned = one_hot(plan.course.strategy.action, core.shape[2])
            pull = _PULLS[number % len(_PULLS)]
            return PolicyTable(table.ask, pull * planned + (1 - pull) * table.act)
    return table


def _needs_a_plan(core: Core, number: int) -> bool:
    """Return whether a random walk would all but never end, or come to where the rewards are."""
    criterion = core.criterion
    if criterion.average:
        return len(core.states) > MANY_PLACES or number % len(_PULLS) == 0
    far_sighted = len(core.states) > MANY_PLACES and criterion.most_steps > LONG_SIGHT
    return criterion.open_ended or far_sighted
