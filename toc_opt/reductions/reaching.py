"""Leaving out what no policy reaches, and what cannot surely end. Policies carry over unchanged.

Without a discount, a loop carries occupation even if nothing leads to it.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.mdp_solver import optimise
from toc_opt.core.optimum import GainingLoopError
from toc_opt.core.rough_iteration import MANY_PLACES
from toc_opt.core.streams import STEPS, Stream
from toc_opt.errors import InputError, LostDigitsError, NoValueError
from toc_opt.support.arrays import Sparse, csr, scale_rows

_FEW_STEPS = 1e6
"""A higher limit on the steps would make residuals too weak a bound."""

_FEW_SWEEPS = 100
_NEARLY_ALL_OVER = 0.01
_HARDLY_OVER = 0.995
"""If that share of episodes outlast each sweep, half will not be over in a few."""

_ROUNDING = 1e-12


def reachable_only(core: Core) -> Core:
    """Return the core in which a pair that no policy reaches ends, or else moves to the start."""
    if (live := np.repeat(core.live, core.shape[2])).all():
        return core

    def rerouted(moves: Sparse, weight: float, column: int) -> Sparse:
        kept = scale_rows(moves, live.astype(float)) + csr(
            weight, np.flatnonzero(~live), column, moves.shape
        )
        kept.eliminate_zeros()
        return kept

    if core.criterion.average:
        return replace(core, moves=rerouted(core.transition, 1, int(core.start.argmax())))
    return replace(core, moves=rerouted(core.transition, 0, 0), ending=rerouted(core.ending, 1, 0))


def _steps_if_soon_over(core: Core) -> float | None:
    """Return a bound on the steps if, whatever is done, most episodes are over within a few.

    This spares most problems a search of their graph. If at most a share q of episodes last through
    sweeps that count n steps, then no policy takes over ``n / (1 - q)``.
    """
    mdp = core.mdp
    nothing = mdp.payoff(Stream())
    lasting = np.ones(len(core.start))
    steps = 0.0
    for sweep in range(_FEW_SWEEPS):
        steps += lasting.max()
        before = lasting
        lasting = mdp.backup(lasting, nothing).greedy()[1]
        if lasting.max() < _NEARLY_ALL_OVER or np.array_equal(before, lasting):
            break
        if len(lasting) > MANY_PLACES and lasting.mean() > _HARDLY_OVER ** (sweep + 1):
            break
    return float(steps / (1 - lasting.max()) * (1 + _ROUNDING)) if lasting.max() < 0.5 else None


def _most_steps(core: Core) -> float | None:
    """Return a bound on the steps of every policy, if there is one of use."""
    try:
        steps = optimise(core.mdp, STEPS).ceiling
    except NoValueError:
        return None
    return float(steps.max()) if steps is not None and steps.max() < _FEW_STEPS else None


def surely_ending(core: Core) -> Core:
    """Return the core of the policies that end. A loop that gains is refused.

    In a fresh problem, choices that risk never ending are closed. In the other classes the risk
    can depend on the hidden value, so they stay open, and the pairs that cannot end lose heavily.
    """
    if (longest := _steps_if_soon_over(core)) is not None:
        return replace(core, criterion=replace(core.criterion, longest=longest))
    safe, hopeful = core.mdp.ending_surely
    if core.start[~hopeful].any():
        graph = core.mdp.graph
        trapped = ~graph.owners(np.isfinite(graph.distances(core.mdp.usable)))[core.landing]
        raise InputError(
            "at discount 1, no policy is sure to end: no terminal state can be reached from the "
            f"states {core.named(core.pair_state[trapped & core.live])}; if they end the episode, "
            "list them under terminal"
        )
    if core.fresh and safe is not core.mdp:
        core = replace(core, open_query=safe.open_query, open_action=np.asarray(safe.open_action))
    loses_at_each_step = len(core.start) > MANY_PLACES and core.reward_range.high < 0
    if loses_at_each_step and hopeful.all():
        return core  # what a step loses limits the steps that matter, with no search
    core = reachable_only(core)
    assert core.reward.by_action is not None
    if (doomed := core.live & ~hopeful[core.landing]).any():
        lost = np.where(doomed[:, None], -10 * (core.reward.largest or 1), core.reward.by_action)
        core = replace(core, reward=replace(core.reward, by_action=lost))
    elif not loses_at_each_step and (longest := _most_steps(core)) is not None:
        return replace(core, criterion=replace(core.criterion, longest=longest))
    if core.reward_range.high > 0:
        _refuse_gaining_loop(core)
    return core


def _refuse_gaining_loop(core: Core) -> None:
    try:
        with suppress(LostDigitsError):
            optimise(core.mdp, core.reward)
    except GainingLoopError as loop:
        raise InputError(
            "at discount 1, a policy can go on for ever and gain all the while in the states "
            f"{core.named(core.mdp.state[loop.visits > 0])}; lower the discount, give the loop a "
            "cost, or make those states terminal"
        ) from None
