"""A convex or mixed-integer program as a CVXPY problem."""

from dataclasses import dataclass
from itertools import groupby
from math import isqrt
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from toc_opt.errors import InputError, UnsuitableError, unknown
from toc_opt.models.occupation import Formulation
from toc_opt.models.program import Program, spans
from toc_opt.models.views.additions import Addition, ModelSource, unreadable
from toc_opt.support.arrays import FloatArray, Sparse


@dataclass(eq=False)
class CvxpyModel:
    """A CVXPY problem with its parts by name.

    `add` linear constraints and pass it to `toc_opt.solve`, or solve `problem` yourself and pass
    this view to `toc_opt.solution_from`.

    Attributes
    ----------
    variables, constraints : dict
        A vector for each named block.
    cones : list
        The semidefinite constraints, in batches of one size.
    """

    problem: Any
    variables: dict[str, Any]
    constraints: dict[str, Any]
    cones: list[Any]
    program: Program

    def variable(self, name: str, *labels: str) -> Any:
        """Return one variable by its labels, such as ``variable("alone", "low", "wait")``."""
        block = next((block for block in self.program.columns if block.name == name), None)
        if block is None:
            raise unknown("variable", name, list(self.variables))
        if labels not in (members := block.members()):
            raise InputError(f"{name} is indexed by {', '.join(block.index)}, and has no {labels}")
        return self.variables[name][members.index(labels)]

    def add(self, constraint: Any, name: str | None = None) -> None:
        """Add a constraint to `problem`, and under its name to `constraints`."""
        name = name or f"added_{len(self.constraints) - len(self.program.rows) + 1}"
        if name in self.constraints:
            raise InputError(f"the model already has a constraint {name!r}")
        self.problem = cp.Problem(self.problem.objective, [*self.problem.constraints, constraint])
        self.constraints[name] = constraint

    def point(self) -> FloatArray:
        """Return the values of the variables after a solve."""
        if any(variable.value is None for variable in self.variables.values()):
            raise InputError("the model holds no solution; solve it first")
        return np.concatenate([variable.value for variable in self.variables.values()])


@dataclass(frozen=True, eq=False)
class _Made:
    """A view as it was made: its variables in order, and the name of each constraint by its id."""

    origin: ModelSource | None
    variables: list[Any]
    constraints: dict[int, str]


def to_cvxpy(formulation: Formulation) -> CvxpyModel:
    """Return a convex or mixed-integer formulation as a CVXPY problem that maximises.

    Parameters
    ----------
    formulation : Formulation
        From `toc_opt.formulate`.
    """
    view = cvxpy_model(formulation.program)
    # A CVXPY problem made anew from the view's parts still leads back through its variables.
    names = {row.id: name for name, row in view.constraints.items()}
    own = {row.id: names.get(row.id, "x >= 0") for row in view.problem.constraints}
    made = _Made(ModelSource.of(formulation), list(view.variables.values()), own)
    for variable in made.variables:
        variable._made = made
    return view


def cvxpy_model(program: Program) -> CvxpyModel:
    """Return any program without products as a CVXPY problem."""
    if program.nonconvex:
        raise UnsuitableError(
            "CVXPY takes only convex programs, and this formulation is not; use Pyomo, or one of "
            "the relaxations rlt and sdp"
        )
    variables = {
        block.name: cp.Variable(len(block), name=block.name, integer=block.integer)
        for block in program.columns
    }
    x = cp.hstack(list(variables.values()))
    constraints = {}
    for block, span in spans(program.rows):
        body, limit = program.matrix[span] @ x, program.limit[span]
        constraints[block.name] = body == limit if block.equal else body <= limit
    capped = np.flatnonzero(np.isfinite(program.upper))
    bounds = [x >= 0] + ([x[capped] <= program.upper[capped]] if len(capped) else [])
    cones = []
    for entries, batch in groupby(program.cones, lambda cone: cone.shape[0]):
        stacked, side = sparse.vstack(list(batch), format="csr"), isqrt(entries)
        cones.append(
            cp.PSD(cp.reshape(stacked @ x, (stacked.shape[0] // entries, side, side), order="C"))
        )
    problem = cp.Problem(
        cp.Maximize(program.objective @ x), [*constraints.values(), *bounds, *cones]
    )
    return CvxpyModel(problem, variables, constraints, cones, program)


def _affine(what: str, expression: Any, variables: list[Any]) -> tuple[Sparse, FloatArray]:
    """Return the matrix and the constant of an expression, with a row for each of its entries."""
    if not expression.is_affine():
        raise unreadable(what, "it is not linear")
    for new in (x for x in expression.variables() if not any(x is own for own in variables)):
        raise unreadable(what, f"it has a new variable, {new.name()!r}")
    if any(parameter.value is None for parameter in expression.parameters()):
        raise unreadable(what, "a parameter in it has no value")
    values = [x.value for x in variables]
    try:
        for x in variables:
            x.save_value(np.zeros(x.shape))
        slopes = {x.id: slope for x, slope in expression.grad.items()}
        constant = np.ravel(expression.value, order="F")
    finally:
        for x, value in zip(variables, values, strict=True):
            x.save_value(value)
    parts = [
        sparse.csr_array(
            slopes[x.id] * sparse.eye_array(1) if x.size * len(constant) == 1 else slopes[x.id]
        )
        if x.id in slopes
        else sparse.csr_array((x.size, len(constant)))
        for x in variables
    ]
    matrix = sparse.csr_array(sparse.vstack(parts).T)
    matrix.eliminate_zeros()
    return matrix, constant


def additions_to(model: Any) -> tuple[ModelSource, list[Addition]]:
    """Return what a view, or a problem over its variables, was made from and what was added."""
    named = model.constraints if isinstance(model, CvxpyModel) else {}
    problem = model.problem if isinstance(model, CvxpyModel) else model
    made = next((x._made for x in problem.variables() if hasattr(x, "_made")), None)
    if made is None or made.origin is None:
        raise InputError("this CVXPY problem was not made by to_cvxpy")
    rows = {row.id: row for row in (*problem.constraints, *named.values())}
    for gone in made.constraints.keys() - {row.id for row in problem.constraints}:
        raise unreadable(f"the model without {made.constraints[gone]!r}", "its own parts must stay")
    sign = 1 if isinstance(problem.objective, cp.Maximize) else -1
    slopes, constant = _affine("the objective", sign * problem.objective.expr, made.variables)
    reward = made.origin.formulation.program.objective
    if constant.any() or not np.allclose(slopes.toarray()[0], reward, rtol=1e-12, atol=0):
        raise unreadable("the objective", "it is no longer the problem's reward")
    names, additions = {row.id: name for name, row in named.items()}, []
    for count, row in enumerate((x for at, x in rows.items() if at not in made.constraints), 1):
        name, equal = names.get(row.id, f"added_{count}"), isinstance(row, cp.constraints.Equality)
        if not equal and not isinstance(row, cp.constraints.Inequality):
            raise unreadable(f"the constraint {name!r}", "it is not made with <=, >= or ==")
        matrix, constant = _affine(f"the constraint {name!r}", row.expr, made.variables)
        for at, level in enumerate((0.0 - constant).tolist()):
            terms, label = matrix[[at]], f"{name}[{at}]" if len(constant) > 1 else name
            additions.append(
                Addition(label, terms.indices, terms.data, level if equal else None, level)
            )
    return made.origin, additions
