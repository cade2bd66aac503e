"""Without a discount, the best flow can circulate where the start never leads. No policy has it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from toc_opt.chains.graph import closed_classes
from toc_opt.chains.long_run import LongRun
from toc_opt.core.core import Core
from toc_opt.core.evaluation import Evaluation, PolicyTable
from toc_opt.core.streams import Constraint, Stream
from toc_opt.errors import NoValueError
from toc_opt.solvers.interface import Answer, Task
from toc_opt.solvers.local.incumbent import Incumbent
from toc_opt.solvers.priced import dp
from toc_opt.solvers.settings import Settings
from toc_opt.support.arrays import FloatArray

_REALISED = 1e-7
"""A policy that is this near the flow's worth has that flow, to a solver's tolerances."""

_NEGLIGIBLE_SHARES = (1e-9, 1e-6, 1e-3, 1.0)
"""Shares of the steps, from below a solver's tolerances to all of them."""


def realised(task: Task, answer: Answer, solve: Callable[[Task], Answer]) -> Answer:
    """Return the answer with a better policy, if its own falls short of the flow that it claims.

    The bound stands: a policy that crosses over ever more rarely comes as near as one likes.
    """
    best, claimed = Incumbent(task.core, task.keep), answer.claimed
    if answer.occupation is None or answer.table is None or claimed is None:
        return answer
    best.offer(answer.table)
    if best.gap(claimed) <= _REALISED:
        return answer
    if task.core.criterion.average:
        message = _with_ways_in(task, answer, best)
    else:
        _without_idle_loops(task, answer, solve, best)
        message = "a loop that the policy never enters was kept from padding the steps"
    return replace(answer, table=best.table, visits=None, message=message)


def _with_ways_in(task: Task, answer: Answer, best: Incumbent) -> str:
    """Offer policies that come to the answer's long run, and return what to say of the best."""
    core = task.core
    gap = task.settings.gap
    occupation = answer.occupation
    table = answer.table
    assert occupation is not None and table is not None and answer.claimed is not None
    if answer.formulation == "lp" and (guide := dp.solve(_plain(task)).table):
        for share in _NEGLIGIBLE_SHARES:
            best.offer(_led_in(occupation, table, guide, share))
            if best.gap(answer.claimed) <= gap:
                return f"{answer.message}; dp chose in states with under {share:g} of the steps"
    for trace in np.clip(gap, 1e-7, 1e-2) * np.array([0.1, 1e-3, 10, 1e3]):
        if best.gap(answer.claimed) > gap:
            best.offer(_connected(core, occupation, table, trace))
    return "the best long run mixes parts that this policy seldom or never moves between"


def _plain(task: Task) -> Task:
    """Return the task without the options and the formulation of an outside solver."""
    return Task(task.core, Settings(task.settings.deadline.part(1.0), task.settings.gap))


def _led_in(
    occupation: FloatArray, table: PolicyTable, guide: PolicyTable, share: float
) -> PolicyTable:
    """Return the table that follows a guide in the states with less than a share of the steps.

    A solver cannot tell a tiny share from none, so its choices there are arbitrary. Yet they decide
    whether the process ever comes to the other states.
    """
    negligible = occupation.sum(axis=(1, 2)) < share * occupation.sum()
    return PolicyTable(
        np.where(negligible[:, None], guide.ask, table.ask),
        np.where(negligible[:, None, None], guide.act, table.act),
    )


def _connected(
    core: Core, occupation: FloatArray, table: PolicyTable, trace: float
) -> PolicyTable | None:
    """Add a trace of wandering to each end component in use, which joins the classes within it."""
    mdp = core.mdp
    staying = mdp.graph.end_components(mdp.usable)
    queries, actions, _ = mdp.split(staying)
    # Asking nobody is safest for the constraints, so it gets nearly all of the wandering.
    wandering = PolicyTable.of(
        core, queries * np.where(np.arange(len(core.queries)), 1e-3, 1), actions
    )
    joint = wandering.joint(core)
    chain = core.chain(core.signal_matrix @ joint.reshape(-1, core.shape[2]))
    inside = queries.any(axis=1)
    part = np.maximum(closed_classes(chain), 0)
    mass = np.bincount(part, occupation.sum(axis=(1, 2)) * inside)[part] * inside
    try:
        visits = trace * mass * LongRun.among(chain, inside.astype(float)).stationary
    except NoValueError:
        return None
    extra = (visits[:, None] * (core.arrival @ core.says))[:, :, None] * joint
    joined = PolicyTable.following(core, occupation + extra)
    return PolicyTable(
        np.where(mass[:, None] > 0, joined.ask, table.ask),
        np.where(mass[:, None, None] > 0, joined.act, table.act),
    )


def _without_idle_loops(
    task: Task, answer: Answer, solve: Callable[[Task], Answer], best: Incumbent
) -> None:
    """Solve again without the states whose occupation only circulates."""
    core, closed = task.core, np.zeros(len(task.core.states), dtype=bool)
    while (
        answer.table and answer.occupation is not None and best.gap(answer.claimed or 0) > _REALISED
    ):
        try:
            unvisited = Evaluation(core, answer.table).state_visits <= 0
        except NoValueError:
            return
        idle = unvisited & (answer.occupation.sum(axis=(1, 2)) > 1e-9) & ~closed
        if not idle.any() or task.settings.deadline.passed:
            return
        closed = closed | idle
        outside = Constraint("closed", "", Stream(by_query=closed[:, None].astype(float)), 0.0)
        answer = solve(task.restricted(core.constrained([*core.constraints, outside])))
        best.offer(answer.table)
