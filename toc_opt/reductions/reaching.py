"""Leaving out what no policy reaches, and what cannot surely end. Policies carry over unchanged.

Without a discount, a loop carries occupation even if nothing leads to it.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from toc_opt.arrays import Sparse, csr, scale_rows
from toc_opt.core.core import Core
from toc_opt.core.policy_iteration import GainingLoopError, optimise
from toc_opt.core.streams import STEPS, Stream
from toc_opt.errors import InputError, LostDigitsError, NoValueError

_FEW_STEPS = 1e6
_FEW_SWEEPS = 100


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
        return replace(core, transition=rerouted(core.transition, 1, int(core.start.argmax())))
    return replace(
        core, transition=rerouted(core.transition, 0, 0), ending=rerouted(core.ending, 1, 0)
    )


def _steps_if_soon_over(core: Core) -> float | None:
    """Return a bound on the steps if, whatever is done, most episodes are over within a few.

    This spares most problems a search of their graph.
    """
    mdp, lasting, steps = core.mdp, np.ones(len(core.start)), 0.0
    nothing = mdp.payoff(Stream())
    for _ in range(_FEW_SWEEPS):
        steps += lasting.max()
        before, lasting = lasting, mdp.backup(lasting, nothing).greedy()[1]
        if lasting.max() < 0.01 or np.array_equal(before, lasting):
            break
    return float(steps / (1 - lasting.max()) * (1 + 1e-12)) if lasting.max() < 0.5 else None


def surely_ending(core: Core) -> Core:
    """Return the core of the policies that end. A loop that gains is refused.

    In a fresh problem, choices that risk never ending are closed. In the other classes the risk
    can depend on the hidden value, so they stay open, and the pairs that cannot end lose heavily.
    """
    if (longest := _steps_if_soon_over(core)) is not None:
        return replace(core, criterion=replace(core.criterion, longest=longest))
    safe, hopeful, _ = core.mdp.ending_surely
    if core.start[~hopeful].any():
        graph = core.mdp.graph
        trapped = ~graph.owners(np.isfinite(graph.distances(core.mdp.usable)))[core.landing]
        raise InputError(
            "at discount 1, no policy is sure to end: no terminal state can be reached from the "
            f"states {core.named(core.pair_state[trapped & core.live])}; if they end the episode, "
            "list them under terminal"
        )
    if core.fresh:
        core = replace(core, open_query=safe.open_query, open_action=np.asarray(safe.open_action))
    core = reachable_only(core)
    assert core.reward.by_action is not None
    if (doomed := core.live & ~hopeful[core.landing]).any():
        lost = np.where(doomed[:, None], -10 * (core.reward.largest or 1), core.reward.by_action)
        core = replace(core, reward=replace(core.reward, by_action=lost))
    elif not core.mdp.graph.end_components(core.mdp.usable).any():
        with suppress(NoValueError):
            steps = optimise(core.mdp, STEPS).ceiling
            if steps is not None and steps.max() < _FEW_STEPS:
                return replace(core, criterion=replace(core.criterion, longest=float(steps.max())))
        return core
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
