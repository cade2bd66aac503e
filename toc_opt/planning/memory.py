"""A problem as the POMDP of an agent with memory (Prop. 12)."""

from typing import Literal, TypeAlias

import numpy as np
from scipy import sparse

from toc_opt.arrays import Sparse, csr, entry_rows
from toc_opt.errors import UnsuitableError, unknown
from toc_opt.planning.pomdp import Pomdp, joint_label
from toc_opt.problems.problem import Problem, check_size
from toc_opt.problems.structure import reduced
from toc_opt.tables.table import Labels

Asking: TypeAlias = Literal["never", "always", "choose"]
AGENTS: tuple[Asking, ...] = ("never", "always", "choose")
_MOST_OUTCOMES_AT_ONCE = 2_000_000
_MOST_PAIRS = 100_000


def to_pomdp(problem: Problem, agent: str = "choose") -> Pomdp:
    """Return the POMDP of the agent that never asks, always asks, or chooses by its belief.

    It sees ``state``, or ``state|advice`` where it asks. For the agent that chooses, ``(ask)`` is a
    query that can be made once a step, at the problem's cost per ask; the budget plays no part.
    """
    if agent not in AGENTS:
        raise unknown("agent", agent, AGENTS)
    if kept := sorted({"max_asks", "limits", "groups"} & {*problem.rules.in_force()}):
        raise UnsuitableError(
            f"an agent with memory cannot be held to {', '.join(kept)}; give it an ask cost instead"
        )
    core = reduced(problem)
    if core.pairs > _MOST_PAIRS:
        raise UnsuitableError(
            f"{core.pairs:,} pairs are over the limit of {_MOST_PAIRS:,} for planning with memory"
        )
    check_size(
        "transitions between pairs", np.diff(core.arrival.indptr)[core.transition.indices].sum()
    )
    count, state = len(core.actions), core.pair_state
    moves = [
        sparse.csr_array(core.transition[action::count] @ core.arrival) for action in range(count)
    ]
    pairs = [
        joint_label(*parts)
        for parts in zip(*(axis.tolist() for axis in core.pair_labels().values()), strict=True)
    ]
    seen = tuple(map(joint_label, core.states))
    heard = tuple(joint_label(core.states[s], core.advice[h]) for s, h in np.argwhere(core.heard))
    sees, hears = sparse.csr_array(core.by_state.T), core.hearing[:, np.flatnonzero(core.heard)]
    paid = core.ask_cost[state, None]
    outcomes = sum(np.diff(hears.indptr)[move.indices].sum() for move in moves)
    if agent == "never" or (
        agent == "always" and not core.rules.obey and outcomes <= _MOST_OUTCOMES_AT_ONCE
    ):
        labels, observe, reward = (
            (seen, sees, core.reward) if agent == "never" else (heard, hears, core.reward - paid)
        )
        return Pomdp(
            core.name,
            core.discount,
            tuple(pairs),
            core.actions,
            labels,
            core.initial,
            tuple(moves),
            (observe,) * count,
            reward,
            core.minimise,
            observe,
            forbidden=~core.allowed[state],
        )
    # An ask moves to a copy of the pair. Only to obey must that copy remember the advice.
    origin = entry_rows(hears) if core.rules.obey else np.arange(core.pairs)
    copy, size = np.arange(len(origin)), core.pairs + len(origin)
    after = csr(1.0, copy, hears.indices, (len(copy), len(heard))) if core.rules.obey else hears
    open_after = (
        core.allowed_advised[core.heard][hears.indices] if core.rules.obey else core.allowed[state]
    )
    whose = np.append(np.arange(core.pairs), origin)
    ask = csr(hears.data if core.rules.obey else 1.0, origin, core.pairs + copy, (size, size))
    observe = sparse.csr_array(sparse.block_diag([sees, after], format="csr"))
    must, may = (
        (core.must_ask, core.may_ask)
        if agent == "choose"
        else (np.ones(len(core.states), dtype=bool),) * 2
    )
    allowed = np.block(
        [
            [core.allowed[state] & ~must[state, None], may[state, None]],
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
    asked = Labels(hears.indices, heard).tolist() if core.rules.obey else ["asked"] * len(copy)
    return Pomdp(
        core.name,
        core.discount,
        (*pairs, *(f"{pairs[p]}|{note}" for p, note in zip(origin, asked, strict=True))),
        (*core.actions, name),
        seen + heard,
        np.append(core.initial, np.zeros(len(copy))),
        (*map(widened, moves), ask),
        (observe,) * (count + 1),
        np.hstack([core.reward, -paid])[whose],
        core.minimise,
        observe,
        1,
        ~allowed,
    )
