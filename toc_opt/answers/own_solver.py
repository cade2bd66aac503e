"""Turning what a user's own solver found back into an evaluated policy."""

from typing import Any

import numpy as np

from toc_opt.answers.solution import Solution, checked
from toc_opt.errors import InputError
from toc_opt.models.occupation import Formulation
from toc_opt.solvers.interface import Answer
from toc_opt.watch import Watch


def solution_from(formulation: Formulation, solved: Any) -> Solution:
    """Return the checked solution in a solved Pyomo model, CVXPY model, or vector of values.

    The policy is held to the problem's own rules and evaluated exactly. It has no bound, since
    the model may have been changed.
    """
    program = formulation.program
    if hasattr(solved, "component"):
        from toc_opt.models.pyomo_model import point_of

        point = point_of(solved, program)
    else:
        point = solved.point() if hasattr(solved, "point") else np.asarray(solved, dtype=float)
    if point.shape != program.objective.shape or not np.isfinite(point).all():
        raise InputError(f"expected {len(program.objective)} finite values, one for each variable")
    answer = Answer(
        "converged",
        formulation.name,
        formulation.policy(point),
        claimed=float(program.objective @ point),
    )
    return checked(formulation.problem, formulation.budget, "own solver", answer, 0.0, Watch())
