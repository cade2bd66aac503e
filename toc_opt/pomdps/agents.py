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
from toc_opt.problems.option_changes import free_to_ask, unplannable
from toc_opt.problems.problem import Problem
from toc_opt.reductions.hidden_kept import with_hidden_kept
from toc_opt.reductions.reaching import reachable_only
from toc_opt.reductions.reduced import Reduced, counting
from toc_opt.support.arrays import BoolArray, Sparse

Asking: TypeAlias = Literal["never", "always", "choose"]
AGENTS: tuple[Asking, ...] = ("never", "always", "choose")

_MOST_PAIRS = 100_000
"""The manual's limit on planning with memory."""

_MOST_OUTCOMES_AT_ONCE = 2_000_000
"""Hearing the advice with the state multiplies the outcomes. Past this, it is a step of its own."""


def agent_core(problem: Problem, agent: str) -> Core:
    """Return the core in which the agent lives, or refuse options that it could not be held to."""
    if agent not in AGENTS:
        raise unknown("agent", agent, AGENTS)
    if refused := unplannable(problem.rules):
        other_remedy = ", or give a discount" if problem.core.criterion.average else ""
        raise _cannot_be_held_to(", ".join(refused), other_remedy)
    if not _can_act(problem, agent):
        raise UnsuitableError(
            f"the agent that {agent} asks has no action that is allowed in some state; "
            "plan for the agent that chooses"
        )
    if agent != "choose":
        problem = replace(problem, rules=free_to_ask(problem.rules, ever_asks=agent == "always"))

    unconstrained = replace(problem.core, constraints=(), deterministic=False)
    caps = caps_of(problem.rules, problem.queries)
    core = Reduced.of(unconstrained, counting(problem.rules.horizon, caps, sum_out=True)).core
    if core.constraints:  # a cap adds one where it leaves a state with no query
        raise _cannot_be_held_to(f"{core.constraints[0].name} with a cap")
    if core.pairs > _MOST_PAIRS:
        raise UnsuitableError(
            f"{core.pairs:,} pairs are over the limit of {_MOST_PAIRS:,} for planning with memory"
        )
    if agent != "choose":
        core = replace(core, open_query=_fixed_queries(core, ever_asks=agent == "always"))
    return reachable_only(core) if core.criterion.open_ended else core


def _can_act(problem: Problem, agent: str) -> bool:
    """Return whether the queries that an agent makes leave it an action in every state."""
    has_action = np.asarray(problem.allowed_after.any(axis=2))
    if agent == "never":
        return bool(has_action[:, NOBODY].all())
    return agent == "choose" or bool(has_action[:, NOBODY + 1 :].any(axis=1).all())


def _cannot_be_held_to(options: str, other_remedy: str = "") -> UnsuitableError:
    return UnsuitableError(
        f"a controller cannot be held to {options}; use solve with memory (--memory){other_remedy}"
    )


def _fixed_queries(core: Core, *, ever_asks: bool) -> BoolArray:
    """Return the (state, query) choices of the agent that always asks, or that never does."""
    asks = np.arange(len(core.queries)) != NOBODY
    open_query = np.tile(asks if ever_asks else ~asks, (len(core.states), 1))
    if ever_asks and len(core.queries.humans) > 1:
        nobody_to_ask = ~core.open_query[:, asks].any(axis=1, keepdims=True)
        open_query &= core.open_query | nobody_to_ask
    return open_query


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
    check_size("transitions between pairs", _outcomes(core, core.arrival))
    core = with_hidden_kept(core)
    advice_cells = np.flatnonzero(core.possible & (np.arange(core.shape[1]) != NOBODY))
    if agent == "never":
        state_labels, _ = observation_labels(core, advice_cells)
        sees_state = sparse.csr_array(core.by_state.T)
        return _one_step_pomdp(problem, core, sees_state, state_labels, query=NOBODY)

    has_only_actions = agent == "always" and len(problem.humans) == 1 and not problem.rules.obey
    if has_only_actions:
        hears_advice = core.signal_matrix[:, advice_cells]
        if _outcomes(core, hears_advice) <= _MOST_OUTCOMES_AT_ONCE:
            _, advice_labels = observation_labels(core, advice_cells)
            return _one_step_pomdp(problem, core, hears_advice, advice_labels, query=NOBODY + 1)
    return Steps.of(core, core.reward, problem.name).pomdp


def _outcomes(core: Core, on_landing: Sparse) -> int:
    """Return the entries of ``core.transition @ on_landing``, before any are merged."""
    return int(np.diff(on_landing.indptr)[core.transition.indices].sum())


def _one_step_pomdp(
    problem: Problem, core: Core, observe: Sparse, observations: tuple[str, ...], *, query: int
) -> Pomdp:
    """Return the POMDP of an agent that makes the same query at each step, and so only acts."""
    pair = np.arange(core.pairs)[:, None]
    asked = np.array(query)
    first_signal = asked  # neither a reward nor a move depends on the advice that is heard
    actions = core.layered_action[first_signal]
    width = core.shape[2]
    return Pomdp(
        name=problem.name,
        discount=problem.discount,
        states=pair_labels(core),
        actions=core.actions,
        observations=observations,
        start=core.initial,
        transition=tuple(sparse.csr_array(core.transition[a::width]) for a in actions),
        observe=(observe,) * len(actions),
        reward=core.reward.at(pair, core.pair_state[pair], asked, first_signal, actions),
        minimise=problem.minimise,
        first=observe,
        forbidden=~core.open_action[core.pair_state[pair], first_signal, actions],
    )
