"""Without a discount, the best flow can circulate where the start never leads. No policy has it.

The flow equations hold for any flow round a closed loop of states, whether or not the process comes
to that loop. Under the average, we add ways into the loops. Until the end, an idle loop only pads
the steps that a budget is a share of, so we close it and solve again.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from toc_opt.chains.graph import closed_classes
from toc_opt.chains.long_run import LongRun
from toc_opt.core.core import Core
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.queries import NOBODY
from toc_opt.core.streams import Constraint, Stream
from toc_opt.errors import NoValueError
from toc_opt.solvers.interface import Answer, Task
from toc_opt.solvers.local.incumbent import Incumbent
from toc_opt.solvers.priced import dp
from toc_opt.solvers.settings import Settings
from toc_opt.support.arrays import BoolArray, FloatArray

_ATTAINED_GAP = 1e-7
"""A policy that is this near the flow's value has that flow, to a solver's tolerances."""

_LEAST_FLOW = 1e-9
"""An occupation below this is within a solver's tolerances of none."""

_NEGLIGIBLE_SHARES = (1e-9, 1e-6, 1e-3, 1.0)
"""Shares of the steps, from below a solver's tolerances to all of them."""

_WANDERING_PER_GAP = (0.1, 1e-3, 10.0, 1e3)
"""The shares of the steps to spend on wandering, as multiples of the gap, in the order tried.

Too much loses value, and too little leaves a chain whose classes barely communicate.
"""

_WANDERING_GAPS = (1e-7, 1e-2)
"""The range of gaps that those are multiples of, so that even a gap of zero gets some wandering."""

_WANDERING_ASKS = 1e-3
"""Asking nobody is safest for the constraints, so an ask has only this weight beside it."""


def with_attainable_table(task: Task, answer: Answer, solve: Callable[[Task], Answer]) -> Answer:
    """Return the answer with a better table, if its own falls short of the flow that it claims.

    The bound stands: a policy that crosses over ever more rarely comes as near as one likes.
    """
    if answer.occupation is None or answer.table is None or answer.claimed is None:
        return answer
    best = Incumbent(task.core, task.keep)
    best.offer(answer.table)
    if best.gap(answer.claimed) <= _ATTAINED_GAP:
        return answer
    if task.core.criterion.average:
        message = _offer_ways_in(task, answer, best)
    else:
        _offer_without_idle_loops(task, answer, solve, best)
        message = "a loop that the policy never enters was kept from padding the steps"
    return replace(answer, table=best.table, visits=None, message=message)


def _offer_ways_in(task: Task, answer: Answer, best: Incumbent) -> str:
    """Offer tables that come to the answer's long run, and return what to say of the best."""
    gap = task.settings.gap
    occupation = answer.occupation
    table = answer.table
    assert occupation is not None and table is not None and answer.claimed is not None
    if answer.formulation == "lp" and (guide := _table_of_dp(task)):
        for share in _NEGLIGIBLE_SHARES:
            best.offer(_guided(occupation, table, guide, share))
            if best.gap(answer.claimed) <= gap:
                return f"{answer.message}; dp chose in states with under {share:g} of the steps"
    for wandering in wandering_tables(task.core, occupation, table, gap):
        if best.gap(answer.claimed) <= gap:
            break
        best.offer(wandering)
    return "the best long run mixes parts that this policy seldom or never moves between"


def wandering_tables(
    core: Core, occupation: FloatArray, table: PolicyTable, gap: float
) -> Iterator[PolicyTable]:
    """Yield tables that join the classes of a long run, the likeliest to be within a gap first."""
    for multiple in _WANDERING_PER_GAP:
        share = multiple * float(np.clip(gap, *_WANDERING_GAPS))
        if joined := _with_wandering(core, occupation, table, share):
            yield joined


def _table_of_dp(task: Task) -> PolicyTable | None:
    """Return what `dp` finds, without the options of an outside solver or reports of progress."""
    silent_deadline = task.settings.deadline.relayed(None)
    return dp.solve(Task(task.core, Settings(silent_deadline, task.settings.gap))).table


def following_in(states: BoolArray, table: PolicyTable, otherwise: PolicyTable) -> PolicyTable:
    """Return the table that follows one table in some states, and another in the rest."""
    return PolicyTable(
        np.where(states[:, None], table.ask, otherwise.ask),
        np.where(states[:, None, None], table.act, otherwise.act),
    )


def _guided(
    occupation: FloatArray, table: PolicyTable, guide: PolicyTable, share: float
) -> PolicyTable:
    """Return the table that follows a guide in the states with less than a share of the steps.

    A solver cannot tell a tiny share from none, so its choices there are arbitrary. Yet they decide
    whether the process ever comes to the other states.
    """
    negligible = occupation.sum(axis=(1, 2)) < share * occupation.sum()
    return following_in(negligible, guide, otherwise=table)


def _with_wandering(
    core: Core, occupation: FloatArray, table: PolicyTable, share: float
) -> PolicyTable | None:
    """Add a share of wandering to each end component in use, which joins the classes within it.

    To wander is to choose at random among all that stays in the component. Its long run is a flow
    too, so its sum with the occupation is one that a single policy has.
    """
    mdp = core.mdp
    staying_queries, staying_actions, _ = mdp.split(mdp.graph.end_components(mdp.usable))
    query_weights = np.where(np.arange(len(core.queries)) == NOBODY, 1.0, _WANDERING_ASKS)
    wandering = PolicyTable.of(core, staying_queries * query_weights, staying_actions).joint(core)
    chain = core.chain(core.signal_matrix @ wandering.reshape(-1, core.shape[2]))

    inside = staying_queries.any(axis=1)
    component = np.maximum(closed_classes(chain), 0)
    flow_by_component = np.bincount(component, occupation.sum(axis=(1, 2)) * inside)
    component_flow = flow_by_component[component] * inside
    try:
        stationary = LongRun.among(chain, inside.astype(float)).stationary
    except NoValueError:
        return None

    visits = share * component_flow * stationary
    heard = visits[:, None] * (core.arrival @ core.says)
    joined = PolicyTable.following(core, occupation + heard[:, :, None] * wandering)
    return following_in(component_flow > 0, joined, otherwise=table)


def _offer_without_idle_loops(
    task: Task, answer: Answer, solve: Callable[[Task], Answer], best: Incumbent
) -> None:
    """Solve again without the states whose occupation only circulates, until none does."""
    core = task.core
    closed = np.zeros(len(core.states), dtype=bool)
    while answer.claimed is not None and best.gap(answer.claimed) > _ATTAINED_GAP:
        idle = idle_states(core, answer.table, answer.occupation) & ~closed
        if not idle.any() or task.settings.deadline.passed:
            return
        closed |= idle
        steps_in_closed = Stream(by_query=closed[:, None].astype(float))
        stay_out = Constraint("closed", "", steps_in_closed, 0.0)
        answer = solve(task.restricted(core.constrained([*core.constraints, stay_out])))
        best.offer(answer.table)


def idle_states(core: Core, table: PolicyTable | None, occupation: FloatArray | None) -> BoolArray:
    """Return the states that have some occupation, though its table never comes to them."""
    none = np.zeros(len(core.states), dtype=bool)
    if table is None or occupation is None:
        return none
    try:
        unvisited = Evaluation(core, table).state_visits <= 0
    except NoValueError:
        return none
    return np.asarray(unvisited & (occupation.sum(axis=(1, 2)) > _LEAST_FLOW))
