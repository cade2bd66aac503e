"""Choosing the route and the backend for an extended model."""

import math
from dataclasses import replace

import numpy as np

from toc_opt.deadline import Deadline
from toc_opt.errors import UnsuitableError
from toc_opt.models.extended import extended_program
from toc_opt.models.extension import Extension, Objective, most_priced_rows
from toc_opt.solvers.backends import backend_named
from toc_opt.solvers.extended import own_search
from toc_opt.solvers.extended.candidates import Candidates, finished
from toc_opt.solvers.extended.direct import solve_directly
from toc_opt.solvers.extended.interface import ExtendedAnswer, ExtendedCandidate, ExtendedTask
from toc_opt.solvers.extended.linked import solve_linear
from toc_opt.solvers.interface import Task
from toc_opt.solvers.priced import dp
from toc_opt.solvers.settings import Settings

_MOST_NONZEROS_FOR_LP = 20_000
"""On a larger LP with few added rows, `dp` is quicker than HiGHS."""

_LAST_RESORT_SECONDS = 0.25
"""It may come after the deadline, out of the second within which we promise to stop."""


def automatic(task: ExtendedTask) -> str:
    """Return the backend that suits a task best. The first case that applies decides."""
    program = task.formulation.program
    if program.nonconvex:
        return "global"
    if _is_quicker_by_prices(task):
        return "dp"
    if task.extension.convex is not None:
        program = extended_program(task.formulation, task.extension).program
    if not program.vector_cones and not program.cones:
        return "highs"
    return "scip" if program.integer.any() else "cvxpy:CLARABEL"


def _is_quicker_by_prices(task: ExtendedTask) -> bool:
    """Return whether the model is a large LP that is only a core with a few more limits."""
    formulation = task.formulation
    is_large = formulation.program.matrix.nnz > _MOST_NONZEROS_FOR_LP
    has_few_rows = len(task.low) <= most_priced_rows(len(formulation.core.states))
    return formulation.name == "lp" and is_large and has_few_rows and own_search.is_plain(task)


def solve_extended(backend: str, task: ExtendedTask) -> ExtendedAnswer:
    """Run a backend, or ``"auto"``, and return its answer with the table made complete."""
    answer = _run(backend, task)
    unproved = answer.stop == "infeasible" and answer.bound != -math.inf
    if unproved and task.extension.objective is None:
        # A proof under the reward covers only policies that earn enough to matter.
        any_policy = _run(backend, replace(task, extension=without_linear_objective(task)))
        if any_policy.bound == -math.inf:
            return any_policy
    is_settled = answer.bound == -math.inf or answer.stop == "unbounded"
    if answer.best is None and not is_settled and backend == "auto":
        answer = replace(answer, best=_from_plain_optimum(task))
    if answer.best is None:
        return answer
    return replace(answer, best=finished(task, answer.best))


def _from_plain_optimum(task: ExtendedTask) -> ExtendedCandidate | None:
    """Return the fresh problem's own best table, or that without its asks, if it keeps the rows."""
    core = task.formulation.core
    if not core.fresh or core.deterministic or task.settings.deadline.interrupted:
        return None
    table = dp.solve(Task(core, Settings(Deadline(_LAST_RESORT_SECONDS)))).table
    if table is None:
        return None
    candidates = Candidates(task)
    return candidates.offer_table(table) or candidates.offer_table(table.alone(core))


def _run(backend: str, task: ExtendedTask) -> ExtendedAnswer:
    name = automatic(task) if backend == "auto" else backend
    if backend == "auto" and name == "highs":
        return solve_linear(task)
    if backend_named(name).adapter is not None:
        return solve_directly(task, name)
    if name in own_search.BACKENDS:
        return own_search.solve(task, name)
    raise UnsuitableError(
        f"{name} cannot take the variables, rows or objective that you added; use auto, or an "
        "outside solver such as highs or scip"
    )


def without_linear_objective(task: ExtendedTask) -> Extension:
    """Return the extension with nothing to optimise but any convex term."""
    nothing = Objective("feasibility", 1.0, np.zeros(task.width + len(task.lower)))
    return replace(task.extension, objective=nothing)
