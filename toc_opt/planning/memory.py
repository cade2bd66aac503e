"""A problem as the POMDP of an agent with memory (Prop. 12)."""

from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np
from scipy import sparse

from toc_opt.arrays import Sparse, csr, entry_rows
from toc_opt.core.core import Core
from toc_opt.core.dynamics import check_size
from toc_opt.core.queries import NOBODY
from toc_opt.errors import UnsuitableError, unknown
from toc_opt.planning.pomdp import Pomdp, joint_label
from toc_opt.problems.constraints import caps_of
from toc_opt.problems.problem import Problem
from toc_opt.reductions.counters import Counter
from toc_opt.reductions.reaching import reachable_only
from toc_opt.reductions.summing import summed_out
from toc_opt.tables.table import Labels

Asking: TypeAlias = Literal["never", "always", "choose"]
AGENTS: tuple[Asking, ...] = ("never", "always", "choose")
_MOST_OUTCOMES_AT_ONCE = 2_000_000
_MOST_PAIRS = 100_000


def _core_for(problem: Problem, agent: str) -> Core:
    """Return the core in which the agent lives, or refuse rules that it could not be held to."""
    rules = problem.rules
    if len(problem.humans) > 1:
        raise UnsuitableError("planning with memory takes one human, and this problem has several")
    if rules.average:
        raise UnsuitableError("planning with memory needs a discount, in place of average")
    kept = sorted({"max_asks", "limits", "groups"} & {*rules.in_force()})
    if kept := kept + [cap.name for cap in caps_of(rules, problem.queries)]:
        raise UnsuitableError(
            f"an agent with memory cannot be held to {', '.join(kept)}; give it an ask cost instead"
        )
    if agent != "choose":
        problem = replace(problem, rules=replace(rules, must_ask=None, never_ask=None))
    core = summed_out(problem.core)
    if counter := Counter.of(core, rules.horizon, []):
        core = summed_out(counter.apply(core))
    if core.pairs > _MOST_PAIRS:
        raise UnsuitableError(
            f"{core.pairs:,} pairs are over the limit of {_MOST_PAIRS:,} for planning with memory"
        )
    return reachable_only(core) if core.criterion.open_ended else core


def to_pomdp(problem: Problem, agent: str = "choose") -> Pomdp:
    """Return the POMDP of the agent that never asks, always asks, or chooses by its belief.

    It sees ``state``, or ``state|advice`` where it asks. For the agent that chooses, ``(ask)`` is a
    query that can be made once a step, at the problem's cost per ask; budgets play no part.
    """
    if agent not in AGENTS:
        raise unknown("agent", agent, AGENTS)
    core, obeys = _core_for(problem, agent), problem.rules.obey
    check_size(
        "transitions between pairs", np.diff(core.arrival.indptr)[core.transition.indices].sum()
    )
    count, state, states = len(core.actions), core.pair_state, core.states.tolist()
    moves = [
        sparse.csr_array(core.transition[action::count] @ core.arrival) for action in range(count)
    ]
    pairs = [
        joint_label(*parts)
        for parts in zip(*(axis.tolist() for axis in core.pair_labels().values()), strict=True)
    ]
    advised = core.possible & (np.arange(core.shape[1]) != NOBODY)
    seen, advice = tuple(map(joint_label, states)), core.queries.signal_advice.tolist()
    heard = tuple(joint_label(states[s], advice[signal]) for s, signal in np.argwhere(advised))
    sees, hears = sparse.csr_array(core.by_state.T), core.signal_matrix[:, np.flatnonzero(advised)]
    reward, asking = core.reward.by_action, core.reward.by_query
    assert reward is not None
    reward = np.broadcast_to(reward, (core.pairs, count))
    for_ask = np.broadcast_to(0.0 if asking is None else asking, core.open_query.shape)[state, 1:]
    open_alone = core.open_action[state, NOBODY]
    outcomes = sum(np.diff(hears.indptr)[move.indices].sum() for move in moves)
    if agent == "never" or (agent == "always" and not obeys and outcomes <= _MOST_OUTCOMES_AT_ONCE):
        observe = sees if agent == "never" else hears
        return Pomdp(
            name=problem.name,
            discount=problem.discount,
            states=tuple(pairs),
            actions=core.actions,
            observations=seen if agent == "never" else heard,
            start=core.initial,
            transition=tuple(moves),
            observe=(observe,) * count,
            reward=reward + for_ask * (agent == "always"),
            minimise=problem.minimise,
            first=observe,
            forbidden=~open_alone,
        )
    # An ask moves to a copy of the pair. Only to obey must that copy remember the advice.
    origin = entry_rows(hears) if obeys else np.arange(core.pairs)
    copy, size = np.arange(len(origin)), core.pairs + len(origin)
    after = csr(1.0, copy, hears.indices, (len(copy), len(heard))) if obeys else hears
    open_after = core.open_action[advised][hears.indices] if obeys else open_alone
    whose = np.append(np.arange(core.pairs), origin)
    ask = csr(hears.data if obeys else 1.0, origin, core.pairs + copy, (size, size))
    observe = sparse.csr_array(sparse.block_diag([sees, after], format="csr"))
    open_query = (
        core.open_query[state] if agent == "choose" else np.tile([False, True], (len(state), 1))
    )
    allowed = np.block(
        [
            [open_alone & open_query[:, :1], open_query[:, 1:]],
            [open_after, np.zeros((len(copy), 1), dtype=bool)],
        ]
    )
    name = "(ask)"
    while name in core.actions:
        name = f"({name})"

    def widened(move: Sparse) -> Sparse:
        rows = move[whose]
        return sparse.csr_array((rows.data, rows.indices, rows.indptr), shape=(size, size))

    check_size("transitions after an ask", sum(np.diff(move.indptr)[whose].sum() for move in moves))
    asked = Labels(hears.indices, heard).tolist() if obeys else ["asked"] * len(copy)
    return Pomdp(
        name=problem.name,
        discount=problem.discount,
        states=(*pairs, *(f"{pairs[p]}|{note}" for p, note in zip(origin, asked, strict=True))),
        actions=(*core.actions, name),
        observations=seen + heard,
        start=np.append(core.initial, np.zeros(len(copy))),
        transition=(*map(widened, moves), ask),
        observe=(observe,) * (count + 1),
        reward=np.hstack([reward, for_ask])[whose],
        minimise=problem.minimise,
        first=observe,
        queries=1,
        forbidden=~allowed,
    )
