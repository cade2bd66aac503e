"""Turning what a user's own solver found back into an evaluated policy."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from toc_opt.answers.extended import checked_solution, extended_task
from toc_opt.answers.formulating import as_formulation
from toc_opt.answers.margins import solved_from_margin
from toc_opt.answers.solution import Solution
from toc_opt.deadline import Deadline
from toc_opt.errors import InputError, listing
from toc_opt.models.extension import Extension
from toc_opt.models.occupation import Formulation
from toc_opt.models.program import Program
from toc_opt.models.step_costs import check_recomputed
from toc_opt.models.views.reading import solved_point, source_of
from toc_opt.problems.problem import Problem
from toc_opt.solvers.extended.candidates import Candidates, finished
from toc_opt.solvers.extended.interface import ExtendedAnswer
from toc_opt.solvers.extended.scores import score_at
from toc_opt.solvers.settings import Settings
from toc_opt.support.arrays import FloatArray

_LARGEST_MISS = 1e-2
"""How far a point may miss an equation, relative to its terms, and pass for a solution."""

_NEGLIGIBLE_MISS = 1e-4
"""Of the largest terms of any equation. A solver's tolerance swamps an equation of tiny terms."""


def solution_from(formulation: Formulation | Problem, solved: Any) -> Solution:
    """Return the checked solution in a solved Pyomo or CVXPY model, or in a solver's values.

    It is your solver's own point, with your objective and variables, less only its noise. The
    policy is evaluated exactly, and held to the problem's rules and to your rows. It has no bound.
    That of an estimated problem is held to the formulation's margin, and to a wider one if this
    policy needs it.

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
    found = _found_in(solved, formulation)
    checked = partial(_checked, found)
    margin = formulation.margin
    return solved_from_margin(checked, formulation.problem, found.budget, margin, Deadline())


@dataclass(frozen=True, eq=False)
class _Found:
    """A solver's point, with what it was solved under. `note` says what of that is unknown."""

    point: FloatArray
    budget: float
    extension: Extension
    note: str = ""


def _checked(found: _Found, problem: Problem, budget: float, deadline: Deadline) -> Solution:
    """Return the solution at a point, once its table is moved within a problem's limits."""
    extension = found.extension
    task = extended_task(problem, budget, extension, Settings(deadline, gap=0.0))
    candidates = Candidates(task)
    best = candidates.offer_point(found.point)
    answer = ExtendedAnswer(
        backend="own solver",
        stop="converged",
        best=None if best is None else finished(task, best),
        claimed=score_at(task, found.point),
        message=found.note if best else f"the solver's policy was dropped: {candidates.fault}",
    )
    solution = checked_solution(task, answer)
    is_empty = not (extension.columns or extension.rows or extension.objective or extension.convex)
    return replace(solution, extension=None) if is_empty else solution


def _found_in(solved: Any, formulation: Formulation) -> _Found:
    """Return the point in a solved model, or in a solver's values."""
    program = formulation.program
    if hasattr(solved, "component"):
        from toc_opt.models.views.pyomo_model import point_of

        return _found_in_model(solved, formulation, point_of(solved, program))
    if hasattr(solved, "constraints") and hasattr(solved, "variables"):
        from toc_opt.models.views.cvxpy_reader import own_values

        return _found_in_model(solved, formulation, own_values(solved))

    extension = formulation.extension or Extension(formulation=formulation.name)
    width = len(program.objective) + len(extension.variable_names)
    if _keyed_by_name(solved):
        point = _complete(_by_name(program, extension, dict(solved)), width)
    else:
        point = _numbers(solved)
        if formulation.extension is not None and point.ndim == 1:
            point = point[:width]  # a file may end with variables of its own
        _check_order(program, _complete(point, width)[: len(program.objective)])
    return _Found(point, formulation.budget, extension)


def _found_in_model(model: Any, formulation: Formulation, own: FloatArray) -> _Found:
    """Return a model's point, with the user's part of it if that can be read."""
    own = _complete(own, len(formulation.program.objective))
    try:
        budget, extension, values = solved_point(model)
        check_recomputed(formulation, extension)
    except InputError as refusal:
        cause = str(refusal).split(". ")[0]
        note = f"your own rows were not checked, and the objective is the reward, since {cause}"
        return _Found(own, formulation.budget, Extension(formulation=formulation.name), note)
    if budget == source_of(model).budget:  # the row is still there
        budget = formulation.budget
    # A solver gives no value to a variable that is in no row.
    return _Found(np.append(own, np.nan_to_num(values)), budget, extension)


def _keyed_by_name(values: Any) -> bool:
    """Return whether values are a mapping or a Series whose keys are not just positions."""
    if not hasattr(values, "keys"):
        return False
    keys = values.keys()  # iterating over a Series would give its values
    return not all(isinstance(key, int) for key in keys)


def _complete(point: FloatArray, width: int) -> FloatArray:
    if point.shape != (width,) or not np.isfinite(point).all():
        raise InputError(f"expected {width} finite values, one for each variable")
    return point


def _by_name(program: Program, extension: Extension, values: Mapping[Any, Any]) -> FloatArray:
    """Return values keyed by the names in a model file as a point. Those left out are zero."""
    from toc_opt.models.names import names, user_variable_names

    position: dict[str, int] = {}
    for brackets in ("[]", "()"):
        own_names = names(program.columns, brackets).to_pylist()
        all_names = [*own_names, *user_variable_names(program, extension, brackets)]
        position |= {name: at for at, name in enumerate(all_names)}
    if extension.objective is not None or extension.convex is not None:
        values = {name: value for name, value in values.items() if not _is_auxiliary(str(name))}
    given = [str(name) for name in values]
    strange = [name for name in given if name not in position]
    if strange:
        raise InputError(
            f"the formulation has no variable {listing(strange, most=3)}; its names are like "
            f"{next(iter(position))!r}"
        )
    point = np.zeros(len(program.objective) + len(extension.variable_names))
    point[[position[name] for name in given]] = _numbers(list(values.values()))
    return point


def _is_auxiliary(name: str) -> bool:
    """Return whether a file has a variable only to state a convex part or a constant."""
    return name == "constant" or name.startswith(("auxiliary[", "auxiliary("))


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
