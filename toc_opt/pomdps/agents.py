"""A problem as the POMDP of an agent with memory (Prop. 12)."""

from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np
from scipy import sparse

from toc_opt.core.core import Core
from toc_opt.core.dynamics import check_size
from toc_opt.core.queries import NOBODY
from toc_opt.errors import UnsuitableError, unknown
from toc_opt.pomdps.pomdp import Pomdp
from toc_opt.pomdps.steps import Steps, observation_labels, pair_labels
from toc_opt.problems.constraints import caps_of
from toc_opt.problems.problem import Problem
from toc_opt.reductions.counters import Counter, held_to
from toc_opt.reductions.hidden_kept import with_hidden_kept
from toc_opt.reductions.reaching import reachable_only
from toc_opt.reductions.summing import summed_out

Asking: TypeAlias = Literal["never", "always", "choose"]
AGENTS: tuple[Asking, ...] = ("never", "always", "choose")
_MOST_OUTCOMES_AT_ONCE = 2_000_000
_MOST_PAIRS = 100_000


def agent_core(problem: Problem, agent: str) -> Core:
    """Return the core in which the agent lives, or refuse rules that it could not be held to."""
    if agent not in AGENTS:
        raise unknown("agent", agent, AGENTS)
    rules = problem.rules
    named = {"max_asks", "limits", "groups", "average", "max_memory"}
    if kept := sorted(named & {*rules.in_force()}):
        raise UnsuitableError(
            f"a controller cannot be held to {', '.join(kept)}; use solve with memory (--memory)"
            + ", or give a discount" * rules.average
        )
    caps = caps_of(rules, problem.queries) if agent == "choose" else []
    if agent != "choose":
        problem = replace(problem, rules=replace(rules, must_ask=None, never_ask=None))
    core = replace(problem.core, constraints=(), deterministic=False)
    for cap in (cap for cap in caps if cap.most == 0):
        core = held_to(core, ~cap.counted)
    core = summed_out(core)
    if counter := Counter.of(core, rules.horizon, caps):
        core = summed_out(counter.apply(core))
    if core.constraints:
        raise UnsuitableError(
            "a controller cannot be held to must_ask with a cap; use solve with memory (--memory)"
        )
    if core.pairs > _MOST_PAIRS:
        raise UnsuitableError(
            f"{core.pairs:,} pairs are over the limit of {_MOST_PAIRS:,} for planning with memory"
        )
    if agent != "choose":
        asks = np.arange(len(core.queries)) != NOBODY
        open_query = np.tile(asks == (agent == "always"), (len(core.states), 1))
        if agent == "always" and len(problem.humans) > 1:
            open_query &= core.open_query | ~core.open_query[:, asks].any(axis=1, keepdims=True)
        core = replace(core, open_query=open_query)
    return reachable_only(core) if core.criterion.open_ended else core


def to_pomdp(problem: Problem, agent: str = "choose") -> Pomdp:
    """Return the POMDP of the agent that never asks, always asks, or chooses by its belief.

    It sees ``state``, or ``state|advice`` where it asks. For the agent that chooses, ``(ask)`` is a
    query that can be made once a step, at the problem's cost per ask; budgets play no part. With
    several humans those are ``state|human|advice`` and ``(ask human)``.

    Parameters
    ----------
    problem : Problem
    agent : {"choose", "never", "always"}
    """
    return pomdp_for(problem, agent, agent_core(problem, agent))


def pomdp_for(problem: Problem, agent: str, core: Core) -> Pomdp:
    """Return `to_pomdp`, given the agent's core."""
    check_size(
        "transitions between pairs", np.diff(core.arrival.indptr)[core.transition.indices].sum()
    )
    core, count = with_hidden_kept(core), len(core.actions)
    cells = np.flatnonzero(core.possible & (np.arange(core.shape[1]) != NOBODY))
    hears = core.signal_matrix[:, cells]
    few = np.diff(hears.indptr)[core.transition.indices].sum() <= _MOST_OUTCOMES_AT_ONCE
    at_once = agent == "always" and few and not problem.rules.obey and len(problem.humans) == 1
    if agent != "never" and not at_once:
        return Steps.of(core, core.reward, problem.name).pomdp
    observe = hears if at_once else sparse.csr_array(core.by_state.T)
    pair, query = np.arange(core.pairs)[:, None], np.array(int(at_once))
    return Pomdp(
        name=problem.name,
        discount=problem.discount,
        states=pair_labels(core),
        actions=core.actions,
        observations=observation_labels(core, cells)[at_once],
        start=core.initial,
        transition=tuple(sparse.csr_array(core.transition[a::count]) for a in range(count)),
        observe=(observe,) * count,
        reward=core.reward.at(pair, core.pair_state[pair], query, query, np.arange(count)),
        minimise=problem.minimise,
        first=observe,
        forbidden=~core.open_action[core.pair_state, NOBODY],
    )
