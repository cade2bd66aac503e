"""Turning what a user's own solver found back into an evaluated policy."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from toc_opt.answers.formulating import as_formulation
from toc_opt.answers.margins import solved_from_margin
from toc_opt.answers.pipeline import repair_and_check
from toc_opt.answers.solution import Solution
from toc_opt.deadline import Deadline
from toc_opt.errors import InputError, listing
from toc_opt.models.catalogue import fixed_memory
from toc_opt.models.occupation import Formulation
from toc_opt.models.program import Program
from toc_opt.problems.problem import Problem
from toc_opt.solvers.interface import Answer, Task
from toc_opt.solvers.merging import lifted, repair_and_merge
from toc_opt.solvers.settings import Settings
from toc_opt.support.arrays import FloatArray

_LARGEST_MISS = 1e-2
"""How far a point may miss an equation, relative to its terms, and pass for a solution."""

_NEGLIGIBLE_MISS = 1e-4
"""Of the largest terms of any equation. A solver's tolerance swamps an equation of tiny terms."""


def solution_from(formulation: Formulation | Problem, solved: Any) -> Solution:
    """Return the checked solution in a solved Pyomo or CVXPY model, or in a solver's values.

    The policy is held to the problem's own rules and evaluated exactly. It has no bound, since the
    model may have been changed. That of an estimated problem is held to the formulation's margin,
    and to a wider one if this policy needs it.

    Parameters
    ----------
    formulation : Formulation or Problem
        A problem stands for ``formulate(problem)``.
    solved : Pyomo model, CVXPY view, mapping or array
        Values are a dict or a pandas Series keyed by the names in the exported file, or a vector in
        the formulation's order.
    """
    formulation = as_formulation(formulation)
    assert formulation.problem is not None
    point = _point_in(solved, formulation.program)
    answer = Answer(
        stop="converged",
        formulation=formulation.name,
        table=formulation.table(point),
        claimed=float(formulation.program.objective @ point),
    )
    return solved_from_margin(
        partial(_checked, answer),
        formulation.problem,
        formulation.budget,
        formulation.margin,
        Deadline(),
    )


def _checked(answer: Answer, problem: Problem, budget: float, deadline: Deadline) -> Solution:
    """Return the solution of an answer, once its table is moved within a problem's limits."""
    settings = Settings(deadline, gap=0.0)
    with_memory = fixed_memory(problem, budget)
    if with_memory:  # the table is over state and memory, and must be repaired as such
        repaired = repair_and_merge(Task(with_memory.core, settings), answer)[0]
        answer = lifted(with_memory, repaired)
    return repair_and_check(problem, budget, "own solver", answer, settings)


def _point_in(solved: Any, program: Program) -> FloatArray:
    """Return a value for each variable, in the program's order."""
    if hasattr(solved, "component"):
        from toc_opt.models.views.pyomo_model import point_of

        return _complete(point_of(solved, program), program)
    if hasattr(solved, "point") and not isinstance(solved, Formulation):
        return _complete(solved.point(), program)
    if _keyed_by_name(solved):
        return _complete(_by_name(program, dict(solved)), program)
    point = _complete(_numbers(solved), program)
    _check_order(program, point)
    return point


def _keyed_by_name(values: Any) -> bool:
    """Return whether values are a mapping or a Series whose keys are not just positions."""
    if not hasattr(values, "keys"):
        return False
    keys = values.keys()  # iterating over a Series would give its values
    return not all(isinstance(key, int) for key in keys)


def _complete(point: FloatArray, program: Program) -> FloatArray:
    if point.shape != program.objective.shape or not np.isfinite(point).all():
        raise InputError(f"expected {len(program.objective)} finite values, one for each variable")
    return point


def _by_name(program: Program, values: Mapping[Any, Any]) -> FloatArray:
    """Return values keyed by the names in a model file as a point. Those left out are zero."""
    from toc_opt.models.names import names

    position = {
        name: at
        for brackets in ("[]", "()")
        for at, name in enumerate(names(program.columns, brackets).to_pylist())
    }
    given = [str(name) for name in values]
    strange = [name for name in given if name not in position]
    if strange:
        raise InputError(
            f"the formulation has no variable {listing(strange, most=3)}; its names are like "
            f"{next(iter(position))!r}"
        )
    point = np.zeros(len(program.objective))
    point[[position[name] for name in given]] = _numbers(list(values.values()))
    return point


def _numbers(values: Any) -> FloatArray:
    try:
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        raise InputError("expected a solved model, or a number for each variable") from None


def _check_order(program: Program, point: FloatArray) -> None:
    """Refuse a vector that is no solution, as one in a solver's own order of variables is not."""
    terms = abs(program.matrix) @ np.abs(point) + np.abs(program.limit)
    miss = np.abs(program.activity(point) - program.limit)[program.equal]
    allowed = _LARGEST_MISS * terms[program.equal] + _NEGLIGIBLE_MISS * terms.max()
    if (miss > allowed).any():
        raise InputError(
            f"in the formulation's order these values miss an equation by {miss.max():.3g}. Some "
            "solvers, such as SCIP, reorder variables; give a dict from names to values instead"
        )
