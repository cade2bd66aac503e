"""Finding the linear rows that a user added to a CVXPY model, and refusing any other change."""

from collections.abc import Iterator
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from toc_opt.errors import InputError
from toc_opt.models.views.additions import SAME_COEFFICIENT, Addition, ModelSource, unreadable
from toc_opt.models.views.cvxpy_model import CvxpyModel, OriginalView
from toc_opt.support.arrays import FloatArray, Sparse


def additions_to(model: Any) -> tuple[ModelSource, list[Addition]]:
    """Return what a view, or a problem over its variables, was made from and what was added."""
    is_view = isinstance(model, CvxpyModel)
    problem = model.problem if is_view else model
    named = model.constraints if is_view else {}
    original = _original_view(problem)
    if original is None or original.source is None:
        raise InputError("this CVXPY problem was not made by to_cvxpy")

    # CVXPY's own ids can repeat, once a model is unpickled in another process.
    present = {id(row) for row in problem.constraints}
    for name, row in original.constraints:
        if id(row) not in present:
            raise unreadable(f"the model without {name!r}", "its own parts must stay")
    reward = original.source.formulation.program.objective
    _check_objective(problem.objective, reward, original.variables)

    own = {id(row) for _, row in original.constraints}
    rows = {id(row): row for row in (*problem.constraints, *named.values())}
    added = [row for row in rows.values() if id(row) not in own]
    names = {id(row): name for name, row in named.items()}
    additions: list[Addition] = []
    for number, row in enumerate(added, start=1):
        name = names.get(id(row), f"added_{number}")
        additions += _entries(name, row, original.variables)
    return original.source, additions


def _original_view(problem: Any) -> OriginalView | None:
    for variable in problem.variables():
        if hasattr(variable, "_original_view"):
            original: OriginalView = variable._original_view
            return original
    return None


def _check_objective(objective: Any, reward: FloatArray, variables: list[Any]) -> None:
    sign = 1 if isinstance(objective, cp.Maximize) else -1
    slopes, constant = _affine_parts("the objective", sign * objective.expr, variables)
    same_slopes = np.allclose(slopes.toarray()[0], reward, rtol=SAME_COEFFICIENT, atol=0)
    if constant.any() or not same_slopes:
        raise unreadable("the objective", "it is no longer the problem's reward")


def _entries(name: str, constraint: Any, variables: list[Any]) -> Iterator[Addition]:
    """Yield an addition for each entry of a constraint, which CVXPY keeps as ``expr <= 0``."""
    what = f"the constraint {name!r}"
    is_equation = isinstance(constraint, cp.constraints.Equality)
    if not is_equation and not isinstance(constraint, cp.constraints.Inequality):
        raise unreadable(what, "it is not made with <=, >= or ==")
    matrix, constant = _affine_parts(what, constraint.expr, variables)
    levels = (0.0 - constant).tolist()  # unlike -constant, this gives no negative zero
    for entry, level in enumerate(levels):
        terms = matrix[[entry]]
        yield Addition(
            f"{name}[{entry}]" if len(levels) > 1 else name,
            columns=terms.indices,
            coefficients=terms.data,
            low=level if is_equation else None,
            high=level,
        )


def _affine_parts(what: str, expression: Any, variables: list[Any]) -> tuple[Sparse, FloatArray]:
    """Return A and b such that the entries of the expression are ``A @ x + b``.

    They are its gradient and its value at zero.
    """
    _check_affine(what, expression, variables)
    users_values = [variable.value for variable in variables]
    try:
        for variable in variables:
            variable.save_value(np.zeros(variable.shape))
        gradients = {variable.id: gradient for variable, gradient in expression.grad.items()}
        constant = np.ravel(expression.value, order="F")
    finally:
        for variable, value in zip(variables, users_values, strict=True):
            variable.save_value(value)

    blocks = []
    for variable in variables:
        shape = (variable.size, len(constant))
        if variable.id not in gradients:
            blocks.append(sparse.csr_array(shape))
        elif shape == (1, 1):  # CVXPY may give a number in place of a matrix
            blocks.append(sparse.csr_array(gradients[variable.id] * sparse.eye_array(1)))
        else:
            blocks.append(sparse.csr_array(gradients[variable.id]))
    matrix = sparse.csr_array(sparse.vstack(blocks).T)
    matrix.eliminate_zeros()
    return matrix, constant


def _check_affine(what: str, expression: Any, variables: list[Any]) -> None:
    if not expression.is_affine():
        raise unreadable(what, "it is not linear")
    for variable in expression.variables():
        if not any(variable is own for own in variables):
            raise unreadable(what, f"it has a new variable, {variable.name()!r}")
    if any(parameter.value is None for parameter in expression.parameters()):
        raise unreadable(what, "a parameter in it has no value")
