"""The `rlt` and `sdp` backends: a bound from a relaxation, and a policy rounded from it."""

from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec

import numpy as np

from toc_opt.core.informed import InformedBound
from toc_opt.deadline import Deadline
from toc_opt.errors import InputError, NotInstalledError
from toc_opt.models.catalogue import formulation_of
from toc_opt.models.moments import estimate
from toc_opt.solvers.adapters import Settings
from toc_opt.solvers.bounds.informed import SOURCE, informed_bounds
from toc_opt.solvers.incumbent import Incumbent
from toc_opt.solvers.interface import Answer, Task
from toc_opt.solvers.local.ascent import Ascent
from toc_opt.solvers.local.starts import starting_table
from toc_opt.solvers.outside import solve_formulation

# Beyond these sizes a first-order method is quicker.
_MOST_DENSE = {"MOSEK": 3e7, "CLARABEL": 3e5}
_LAST_SECONDS = 0.2
"""What the policy and a crude bound are each given, even when time is up."""


def _solve(adapter: str, name: str, task: Task, settings: Settings) -> Answer:
    """Solve the relaxation, then climb from the policy of its first moments.

    A fresh problem needs no relaxing, so its exact LP is solved instead.
    """
    core, deadline = task.core, settings.deadline
    formulation = formulation_of(core, "lp" if core.fresh else name)
    built, best = deadline.elapsed, Incumbent(core)
    answer = solve_formulation(adapter, formulation, replace(settings, deadline=deadline.part(0.9)))
    best.offer(answer.table)
    start = answer.table if answer.table and best.table else starting_table(core)
    climbing = Deadline(_LAST_SECONDS) if deadline.remaining < _LAST_SECONDS else deadline.part(1.0)
    best.offer(start)
    best.offer(Ascent(core, climbing).climb(start))
    answer = replace(answer, table=best.table, build_seconds=built)
    # The dual of a solve cut short can be far too weak, or absent.
    if (answer.stop != "converged" or answer.bound is None) and not core.fresh:
        free = np.zeros(len(core.rows))
        crude = next(
            informed_bounds(InformedBound(core.mdp), core, free, 0, Deadline(_LAST_SECONDS)), np.inf
        )
        if crude < (np.inf if answer.bound is None else answer.bound):
            return replace(answer, bound=crude, bound_source=SOURCE)
    return answer


def solve_rlt(task: Task) -> Answer:
    """Solve the RLT relaxation with HiGHS, whose options these are."""
    return _solve("highs", "rlt", task, task.settings)


def solve_sdp(task: Task) -> Answer:
    """Solve the moment relaxation. Options are `order`, `solver`, and the solver's own."""
    order = task.settings.count("order", 1)
    if order > 2:
        raise InputError(f"the option order is {order}; expected 1 or 2")
    dense = 0 if task.core.fresh else estimate(task.core, order).dense
    options = {key: value for key, value in task.settings.options.items() if key != "order"}

    def using(solver: str) -> Answer:
        settings = replace(task.settings, options=options, solver=solver)
        answer = _solve("through_cvxpy", "sdp" if order == 1 else "sdp2", task, settings)
        return replace(answer, details={**answer.details, "solver": solver.upper()})

    if "solver" in options:
        return using(str(options.pop("solver")))
    if dense <= _MOST_DENSE["MOSEK"] and find_spec("mosek"):
        with suppress(NotInstalledError):  # it installs without a licence
            if (answer := using("MOSEK")).stop != "failed":
                return answer
    return using("CLARABEL" if dense <= _MOST_DENSE["CLARABEL"] else "SCS")
