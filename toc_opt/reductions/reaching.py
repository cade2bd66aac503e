"""Leaving out what no policy reaches, and what cannot surely end. Policies carry over unchanged.

Without a discount, a loop carries occupation even if nothing leads to it.
"""

from dataclasses import replace

import numpy as np

from toc_opt.core.core import Core
from toc_opt.core.mdp_solver import optimise
from toc_opt.core.optimum import GainingLoopError
from toc_opt.core.rough_iteration import MANY_PLACES
from toc_opt.core.streams import STEPS, Stream
from toc_opt.errors import InputError, LostDigitsError, NoValueError
from toc_opt.support.arrays import BoolArray, Sparse, csr, scale_rows

_FEW_STEPS = 1e6
"""A higher limit on the steps would make residuals too weak a bound."""

_FEW_SWEEPS = 100
"""So many are tried for a quick bound on the steps, before the graph is searched."""

_NEARLY_ALL_OVER = 0.01
"""Once only that share of episodes last, more sweeps could take just 1% off the bound."""

_MOST_OVER = 0.5
"""While a larger share last, the bound is over twice the steps counted, and is not used."""

_HARDLY_OVER = 0.995
"""If that share of episodes outlast each sweep, half will not be over in a few."""

_SWEEP_ROUNDING = 1e-12
"""The relative room that a bound on the steps leaves for the rounding of its sweeps."""

_DOOMED_LOSS = 10
"""A step from which the episode cannot surely end loses this many times the largest reward."""


def without_idle_loops(core: Core) -> Core:
    """Return the core without the loops that its criterion would wrongly count."""
    if core.criterion.average:
        return reachable_only(core)
    if core.criterion.open_ended:
        return _surely_ending(core)
    return core


def reachable_only(core: Core) -> Core:
    """Return the core in which a pair that no policy reaches ends, or else moves to the start."""
    if core.live.all():
        return core
    live_rows = np.repeat(core.live, core.shape[2])

    def rerouted(moves: Sparse, *, chance: float, column: int) -> Sparse:
        kept = scale_rows(moves, live_rows.astype(float))
        kept = kept + csr(chance, np.flatnonzero(~live_rows), column, moves.shape)
        kept.eliminate_zeros()
        return kept

    if core.criterion.average:
        start = int(core.start.argmax())
        return replace(core, moves=rerouted(core.transition, chance=1, column=start))
    return replace(
        core,
        moves=rerouted(core.transition, chance=0, column=0),
        ending=rerouted(core.ending, chance=1, column=0),
    )


def _surely_ending(core: Core) -> Core:
    """Return the core of the policies that end. A loop that gains is refused.

    In a fresh problem, choices that risk never ending are closed. In the other classes the risk
    can depend on the hidden value, so they stay open, and the pairs that cannot end lose heavily.
    """
    longest = _steps_if_soon_over(core)
    if longest is not None:
        return _with_longest(core, longest)

    safe, can_end = core.mdp.ending_surely
    if core.start[~can_end].any():
        raise _never_ending_error(core)
    if core.fresh and safe is not core.mdp:
        core = replace(core, open_query=safe.open_query, open_action=np.asarray(safe.open_action))

    # What each step loses limits the steps that matter, which spares a large problem the search.
    losses_limit_steps = len(core.start) > MANY_PLACES and core.reward_range.high < 0
    if losses_limit_steps and can_end.all():
        return core

    core = reachable_only(core)
    doomed = core.live & ~can_end[core.landing]
    if doomed.any():
        core = _losing_heavily(core, doomed)
    elif not losses_limit_steps:
        longest = _most_steps(core)
        if longest is not None:
            return _with_longest(core, longest)
    if core.reward_range.high > 0:
        _refuse_gaining_loop(core)
    return core


def _with_longest(core: Core, steps: float) -> Core:
    return replace(core, criterion=replace(core.criterion, longest=steps))


def _steps_if_soon_over(core: Core) -> float | None:
    """Return a bound on the steps if, whatever is done, most episodes are over within a few.

    This spares most problems a search of their graph. If at most a share q of episodes last through
    sweeps that count n steps, then no policy takes over ``n / (1 - q)``.
    """
    mdp = core.mdp
    nothing = mdp.payoff(Stream())
    lasting = np.ones(len(core.start))
    is_large = len(lasting) > MANY_PLACES
    steps = 0.0
    for sweeps in range(1, _FEW_SWEEPS + 1):
        steps += lasting.max()
        before = lasting
        lasting = mdp.backup(lasting, nothing).greedy()[1]
        if lasting.max() < _NEARLY_ALL_OVER or np.array_equal(before, lasting):
            break
        if is_large and lasting.mean() > _HARDLY_OVER**sweeps:
            break
    if lasting.max() >= _MOST_OVER:
        return None
    return float(steps / (1 - lasting.max()) * (1 + _SWEEP_ROUNDING))


def _most_steps(core: Core) -> float | None:
    """Return a bound on the steps of every policy, if there is one of use."""
    try:
        steps = optimise(core.mdp, STEPS).upper_values
    except NoValueError:
        return None
    if steps is not None and steps.max() < _FEW_STEPS:
        return float(steps.max())
    return None


def _losing_heavily(core: Core, pairs: BoolArray) -> Core:
    assert core.reward.by_action is not None
    loss = _DOOMED_LOSS * (core.reward.largest or 1)
    rewards = np.where(pairs[:, None], -loss, core.reward.by_action)
    return replace(core, reward=replace(core.reward, by_action=rewards))


def _never_ending_error(core: Core) -> InputError:
    graph = core.mdp.graph
    leads_to_end = graph.owners(np.isfinite(graph.distances(core.mdp.usable)))
    trapped = ~leads_to_end[core.landing] & core.live
    return InputError(
        "at discount 1, no policy is sure to end: no terminal state can be reached from the "
        f"states {core.named(core.pair_state[trapped])}; if they end the episode, "
        "list them under terminal"
    )


def _refuse_gaining_loop(core: Core) -> None:
    try:
        optimise(core.mdp, core.reward)
    except GainingLoopError as loop:
        raise InputError(
            "at discount 1, a policy can go on for ever and gain all the while in the states "
            f"{core.named(core.mdp.state[loop.visits > 0])}; lower the discount, give the loop a "
            "cost, or make those states terminal"
        ) from None
    except LostDigitsError:
        return  # no loop has been shown to gain, so the problem stands
