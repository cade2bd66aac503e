"""The agent that sees each hidden value as it comes, and keeps no limit.

It needs no advice. But where an ask changes the step, or allows another action, it may still ask,
and then pays for that. So no policy of the problem earns more.
"""

from dataclasses import replace

import numpy as np

from toc_opt.chains.long_run import LongRun
from toc_opt.core.core import Core
from toc_opt.core.mdp import Mdp
from toc_opt.core.mdp_solver import optimise
from toc_opt.core.streams import Stream
from toc_opt.deadline import Deadline
from toc_opt.problems.option_changes import free_to_ask
from toc_opt.problems.problem import Problem
from toc_opt.reductions.reduced import Reduced, counting
from toc_opt.support.arrays import BoolArray, FloatArray, one_hot


def informed_reward(problem: Problem, deadline: Deadline) -> float:
    """Return what that agent earns. It is less than that if the deadline stops the solve."""
    reductions = counting(problem.rules.horizon, caps=[], sum_out=False)
    options = replace(free_to_ask(problem.rules, ever_asks=False), obey=False)
    core = Reduced.of(replace(problem, rules=options).core, reductions).core
    mdp = _seeing_all(core, allowed=np.asarray(core.open_choice.any(axis=1)))
    reward = Stream(by_action=core.reward.by_action) + Stream(by_action=_cheapest_asks(core))
    best = optimise(mdp, reward, deadline)
    values = best.values
    if isinstance(best.chain, LongRun):
        values = best.chain.gains(best.weights.earned(mdp.payoff(reward)))
    return float(mdp.start @ values)


def _cheapest_asks(core: Core) -> FloatArray | None:
    """Return, by (pair, action), the reward of the best query after which that action is open."""
    if core.reward.by_query is None:
        return None
    by_signal = core.reward.by_query[:, core.queries.of_signal, None]
    best = np.where(core.open_choice, by_signal, -np.inf).max(axis=1)
    return np.where(np.isfinite(best), best, 0.0)[core.pair_state]


def _seeing_all(core: Core, allowed: BoolArray) -> Mdp:
    """Return the MDP of an agent that sees each hidden value, with some (state, action) choices."""
    if not core.fresh:
        ending = core.ending_chance.ravel()
        return Mdp.plain(core.criterion, core.start, core.moves, allowed[core.pair_state], ending)
    # There is one query, whose signal is the place of the pair among those of its state.
    signal = np.arange(core.pairs) - core.first_pair[core.pair_state]
    signals = int(signal.max()) + 1
    return replace(
        core.mdp,
        says=one_hot(signal, signals),
        signal_query=np.zeros(signals, dtype=int),
        open_query=np.ones((len(allowed), 1), dtype=bool),
        open_action=None if allowed.all() else np.repeat(allowed[:, None], signals, axis=1),
    )
