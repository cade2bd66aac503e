"""The agent that sees each hidden value as it comes, and keeps no limit."""

from dataclasses import replace

import numpy as np

from toc_opt.chains.long_run import LongRun
from toc_opt.core.core import Core
from toc_opt.core.mdp import Mdp
from toc_opt.core.mdp_solver import optimise
from toc_opt.core.queries import NOBODY
from toc_opt.core.streams import Stream
from toc_opt.deadline import Deadline
from toc_opt.problems.problem import Problem
from toc_opt.reductions.reduced import Reduced, counting
from toc_opt.support.arrays import one_hot


def informed_reward(problem: Problem, deadline: Deadline) -> float:
    """Return what that agent earns. It is less than that if the deadline stops the solve."""
    reductions = counting(problem.rules.horizon, caps=[], sum_out=False)
    core = Reduced.of(problem.core, reductions).core
    mdp = _seeing_all(core)
    reward = Stream(by_action=core.reward.by_action)
    best = optimise(mdp, reward, deadline)
    values = best.values
    if isinstance(best.chain, LongRun):
        values = best.chain.gains(best.weights.earned(mdp.payoff(reward)))
    return float(mdp.start @ values)


def _seeing_all(core: Core) -> Mdp:
    """Return the MDP of an agent that sees each hidden value as it comes."""
    allowed = core.open_action[:, NOBODY]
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
